"""The abstract univariate distribution on which `Belief` builds its summaries."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, wraps
from math import inf
from typing import ClassVar, Protocol, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.columns import Floats
from posterity.errors import InputError
from posterity.numerics import FloatOrArray, Numeric, Scalar

# Normal scores of the quadrature panel edges: dense in the bulk, sparser out to a tail of 1e-284.
_POSITIVE_SCORES = np.concatenate([np.arange(1, 21) / 3, [7, 7.5, 8, 9, 10, 11, 12], np.arange(14, 37, 2)])
KNOT_SCORES = np.concatenate([-_POSITIVE_SCORES[::-1], [0], _POSITIVE_SCORES])


def unwrap_scalar(values: Numeric) -> FloatOrArray:
    """Return a Python float for a scalar, and an array as it is."""
    return values if getattr(values, "ndim", 0) else float(values)


class _BoundElementwiseMethod[V](Protocol):
    @overload
    def __call__(self, x: Scalar, /) -> V: ...
    @overload
    def __call__(self, x: ArrayLike, /) -> Floats: ...


class ElementwiseMethod(Protocol):
    """The type of a method that returns the distribution's `V` for a number, and an array for an array."""

    def __get__[V](
        self, instance: Distribution[V], owner: type | None = None, /
    ) -> _BoundElementwiseMethod[V]: ...


def elementwise[D](method: Callable[[D, np.ndarray], Numeric]) -> ElementwiseMethod:
    """Decorate a method of one float array to accept any array-like, and return a float for a scalar.

    Floating-point warnings are suppressed, since infinities are normal at the bounds of the support.
    """

    @wraps(method)
    def wrapper(self: D, x: ArrayLike) -> FloatOrArray:
        try:
            values = np.asarray(x, dtype=float)
        except TypeError, ValueError:
            raise InputError(f"{method.__name__} takes a number or an array of them, not {x!r:.60}") from None
        with np.errstate(all="ignore"):
            return unwrap_scalar(method(self, values))

    return cast(ElementwiseMethod, wrapper)


@dataclass(frozen=True, eq=False, repr=False)
class Distribution[V = FloatOrArray](ABC):
    """A named univariate distribution.

    A subclass of `Belief` is a frozen dataclass (`eq=False, repr=False`) that implements `support`, `logpdf`,
    `cdf`, `sf` and `ppf`, the last four with `@elementwise`. It overrides `isf` for upper tails below 1e-16,
    `get_tail_indices` if a tail is heavy, and any other method that has a closed form.

    Attributes:
        name: the quantity's label in tables and plots.
        percent: whether values are displayed as percentages.
        warnings: the warnings of the result that it came from.
    """

    is_discrete: ClassVar[bool] = False

    _: KW_ONLY
    name: str = "value"
    percent: bool = False
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def support(self) -> tuple[float, float]:
        """Return the lower and upper bound of the support."""

    @elementwise
    @abstractmethod
    def logpdf(self, x: ArrayLike, /) -> FloatOrArray:
        """Return the logarithm of the density at `x`."""

    @elementwise
    @abstractmethod
    def cdf(self, x: ArrayLike, /) -> FloatOrArray:
        """Return the cumulative distribution function: the probability that the quantity is at most `x`."""

    @elementwise
    @abstractmethod
    def sf(self, x: ArrayLike, /) -> FloatOrArray:
        """Return the survival function: the probability of exceeding `x`, accurate even when it is tiny."""

    @elementwise
    @abstractmethod
    def ppf(self, q: ArrayLike, /) -> FloatOrArray:
        """Return the quantile function: the value that has probability `q` below it."""

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        """Return the inverse survival function: the value that has probability `q` above it."""
        return self.ppf(1 - q)

    @elementwise
    def pdf(self, x: np.ndarray) -> np.ndarray:
        """Return the density at `x`."""
        return np.exp(self.logpdf(x))

    @elementwise
    def logcdf(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of `cdf`."""
        cdf, sf = self.cdf_and_sf(x)
        return np.where(cdf < 0.5, np.log(cdf), np.log1p(-sf))

    @elementwise
    def logsf(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of `sf`."""
        cdf, sf = self.cdf_and_sf(x)
        return np.where(sf < 0.5, np.log(sf), np.log1p(-cdf))

    @elementwise
    def pmf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability mass function at `x`.

        Raises:
            InputError: if the quantity is continuous.
        """
        if not self.is_discrete:
            raise InputError(f"pmf is for discrete quantities, and {self.name} is continuous; use pdf or cdf")
        return self.pdf(x)

    @elementwise
    def logpmf(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of `pmf`."""
        return self.logpdf(x) if self.is_discrete else np.log(self.pmf(x))

    def cdf_and_sf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `cdf(x)` and `sf(x)` together."""
        return self.cdf(x), self.sf(x)

    def get_tail_indices(self) -> tuple[float, float]:
        """Return the orders from which moments diverge in the left and the right tail.

        A tail whose mass decays as `|x| ** -k` has index `k`; a lighter tail has index infinity.
        """
        return inf, inf

    @property
    def shape(self) -> tuple[int, ...]:
        """Empty for a single belief; otherwise the shape of the array of independent beliefs."""
        return ()

    def ppf_at_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the quantiles at `ndtr(scores)`, accurate in both tails; `scores` is one-dimensional."""
        tail_masses, is_lower = special.ndtr(-np.abs(scores)), scores <= 0
        quantiles = np.empty(len(scores))
        quantiles[is_lower] = self.ppf(tail_masses[is_lower])
        quantiles[~is_lower] = self.isf(tail_masses[~is_lower])
        return quantiles

    def approximate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Return an approximation to `ppf_at_scores`, which a subclass may compute more cheaply."""
        return self.ppf_at_scores(scores)

    @cached_property
    def knots(self) -> np.ndarray:
        """Sorted quadrature panel edges that span the distribution; the density is smooth between them."""
        with np.errstate(all="ignore"):
            quantiles = self.approximate_quantiles(KNOT_SCORES)
            bulk = quantiles[np.abs(KNOT_SCORES) <= 3]
            uniform = np.linspace(bulk[0], bulk[-1], 24)[1:-1]  # quantiles alone skip the gaps between modes
        points = np.concatenate([quantiles, uniform, self.support()])
        return np.unique(points[np.abs(points) < 1e300])

    @property
    @abstractmethod
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted points and their probabilities: a quadrature rule for this distribution."""
