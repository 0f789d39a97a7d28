"""Arrays of beliefs, whose methods return arrays."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import overload

import numpy as np

from posterity.belief import presentation
from posterity.belief.base import Belief, Index, IntervalKind, Size
from posterity.belief.distribution import elementwise, unwrap_scalar
from posterity.belief.origin import Quantity
from posterity.columns import Floats
from posterity.display import Intervals, Page, Panel, Table
from posterity.errors import InputError
from posterity.numerics import FloatOrArray


class DelegatingBelief[V = FloatOrArray](Belief[V]):
    """A belief that delegates every method to other beliefs."""

    @abstractmethod
    def call_method(self, method: str, **options: object) -> FloatOrArray:
        """Return the result of calling `method(**options)` on the underlying beliefs."""

    @abstractmethod
    def call_method_at(self, method: str, x: np.ndarray) -> FloatOrArray:
        """Return the result of `method(x)`, where `x` broadcasts against the underlying beliefs."""

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of the density at `x`."""
        return self.call_method_at("logpdf", x)

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability that the quantity is at most `x`."""
        return self.call_method_at("cdf", x)

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability that the quantity exceeds `x`."""
        return self.call_method_at("sf", x)

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        """Return the value that has probability `q` below it."""
        return self.call_method_at("ppf", q)

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        """Return the value that has probability `q` above it."""
        return self.call_method_at("isf", q)

    def interval(self, level: float = 0.95, *, kind: IntervalKind = "central") -> tuple[V, V]:
        """Return the limits of a credible interval, as `Belief.interval` does."""
        low, high = self.call_method("interval", level=level, kind=kind)
        return unwrap_scalar(low), unwrap_scalar(high)

    def mean(self) -> V:
        """Return the posterior mean."""
        return self.call_method("mean")

    def var(self) -> V:
        """Return the posterior variance."""
        return self.call_method("var")

    def mode(self) -> V:
        """Return the posterior mode."""
        return self.call_method("mode")

    def entropy(self) -> V:
        """Return the entropy in nats."""
        return self.call_method("entropy")


@dataclass(frozen=True, eq=False, repr=False)
class BeliefStack(DelegatingBelief):
    """Beliefs with a common support that have no vectorised form, and are evaluated one at a time."""

    members: tuple[Belief, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.members),)

    def support(self) -> tuple[float, float]:
        return self.members[0].support()

    def take(self, index: Index) -> Belief:
        if np.ndim(index):
            return BeliefStack(tuple(self.members[i] for i in np.asarray(index)))
        return self.members[index]

    def call_method(self, method: str, **options: object) -> FloatOrArray:
        return np.transpose([getattr(member, method)(**options) for member in self.members])

    def call_method_at(self, method: str, x: np.ndarray) -> FloatOrArray:
        x = np.broadcast_to(x, np.broadcast_shapes(x.shape, self.shape))
        if len(self.members) == 1:
            return getattr(self.members[0], method)(x)
        return np.stack([getattr(member, method)(x[..., i]) for i, member in enumerate(self.members)], -1)


def stack_beliefs(beliefs: Belief[FloatOrArray]) -> BeliefStack:
    """Return an array of beliefs as a `BeliefStack` of single ones."""
    return BeliefStack(tuple(beliefs.take(i) for i in range(beliefs.shape[0])))


@dataclass(frozen=True, eq=False, repr=False)
class BeliefArray(DelegatingBelief[Floats]):
    """An array of independent beliefs. Its methods return arrays, and indexing gives one `Belief`.

    Attributes:
        distinct: the beliefs without duplicates; element `i` is distributed as `distinct.take(index[i])`.
        original_indices: each element's index in the array from which this one was taken, if any.
    """

    distinct: Belief[FloatOrArray]
    index: np.ndarray
    original_indices: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of beliefs, as a tuple."""
        return self.index.shape

    def support(self) -> tuple[float, float]:
        """Return the bounds of the support that the beliefs share."""
        return self.distinct.support()

    def take(self, index: Index) -> Belief[FloatOrArray]:
        original_indices = (self._positions if self.original_indices is None else self.original_indices)[
            index
        ]
        if np.ndim(index):
            return BeliefArray(
                self.distinct, self.index[index], original_indices=original_indices, origin=self.origin
            )
        # Groups with equal data share a distribution, but are independent quantities.
        return replace(
            self.distinct.take(self.index[index]), origin=Quantity((self.origin.token, int(original_indices)))
        )

    def __len__(self) -> int:
        return len(self.index)

    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int], /) -> BeliefArray: ...
    @overload
    def __getitem__(self, index: int | np.integer, /) -> Belief: ...
    def __getitem__(self, index: Index | slice | list[int]) -> Belief[FloatOrArray]:
        """Return the belief at an index, or an array of beliefs for a slice or several indices."""
        return self.take(self._positions[index])

    def __iter__(self) -> Iterator[Belief]:
        return map(self.take, range(len(self)))

    @elementwise
    def pmf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability of exactly `x`, for discrete beliefs."""
        return self.pdf(x) if self.take(0).is_discrete else 0 * self.cdf(x)

    def call_method(self, method: str, **options: object) -> FloatOrArray:
        return np.asarray(getattr(self.distinct, method)(**options)).take(self.index, axis=-1)

    def call_method_at(self, method: str, x: np.ndarray) -> FloatOrArray:
        if x.shape[-1:] in ((), (1,)):
            return getattr(self.distinct, method)(x).take(self.index, axis=-1)
        if len(self) not in (1, x.shape[-1]):
            raise InputError(
                f"give one value, or one for each of the {len(self):,} groups, not {x.shape[-1]:,}"
            )
        return getattr(self.distinct.take(self.index), method)(x)

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        """Return `size` samples of each belief, with the beliefs along the last axis."""
        sample_shape = () if size is None else tuple(np.atleast_1d(size))
        # In SciPy's convention, `size` includes the beliefs' own axis.
        if isinstance(size, tuple) and sample_shape[-1:] == self.shape:
            sample_shape = sample_shape[:-1]
        return self.distinct.take(self.index).rvs((*sample_shape, len(self)), rng=generator)

    def build_page(self) -> Page:
        displayed = range(min(len(self), presentation.MAX_TABLE_ROWS))
        rows = [[i, *presentation.format_cells(self.take(i))] for i in displayed]
        table = Table(["", *presentation.format_headings()], rows, omitted=len(self) - len(rows))
        return Page(self.name, tables=[table], warnings=self.warnings)

    def build_panel(self) -> Panel:
        mark = Intervals(range(len(self)), self.median(), *self.interval())
        return Panel([mark], xlabel=self.name, xpercent=self.percent)

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.arange(len(self))
