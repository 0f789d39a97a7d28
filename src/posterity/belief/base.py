"""`Belief`: the distribution of one quantity, which every model returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, nan
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from posterity.belief import presentation
from posterity.belief.distribution import Distribution, unwrap_scalar
from posterity.belief.origin import Derivation, Quantity
from posterity.belief.quadrature import build_quadrature_rule
from posterity.belief.search import find_mode, find_shortest_interval
from posterity.columns import Floats
from posterity.display import Page, Panel, Printable, draw_figure
from posterity.errors import InputError
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Size = int | tuple[int, ...] | None  # of random samples, as in SciPy
type IntervalKind = Literal["central", "hdi", "lower", "upper"]
type Seed = int | np.random.Generator | None
type Index = int | np.integer | np.ndarray  # into an array of beliefs


def check_level(level: object) -> None:
    """Raise `InputError` unless `level` is a probability."""
    if not (isinstance(level, (float, int, np.floating)) and 0 <= level <= 1):
        raise InputError(f"the level of an interval is a probability such as 0.95, not {level!r}")


def create_generator(rng: Seed) -> np.random.Generator:
    """Return a NumPy generator for the user's `rng` argument."""
    try:
        return np.random.default_rng(rng)
    except TypeError, ValueError:
        raise InputError(f"rng must be a seed such as 0, or a NumPy generator, not {rng!r:.60}") from None


@dataclass(frozen=True, eq=False, repr=False)
class Belief[V = float](Printable, Distribution[V]):
    """The posterior distribution of one quantity, with the method names of a frozen SciPy distribution.

    Summaries such as `median` are floats. In an array of beliefs, such as `Rates` or `LabelledBeliefs`,
    they are arrays: the type parameter `V` is their type. Any belief can be the prior of another fit.

    Attributes:
        origin: identifies the quantity, so that dependent beliefs are combined through their joint
            distribution. The default is a new quantity, independent of all others.
    """

    origin: Quantity | Derivation = field(default_factory=Quantity, kw_only=True)

    def take(self, index: Index) -> Belief[FloatOrArray]:
        """Return the beliefs at `index`, if this is an array of beliefs."""
        raise InputError("this is a single belief, which has no groups to choose from")

    def median(self) -> V:
        """Return the posterior median."""
        median: FloatOrArray = self.ppf(0.5)
        return unwrap_scalar(median)

    def interval(self, level: float = 0.95, *, kind: IntervalKind = "central") -> tuple[V, V]:
        """Return a credible interval.

        Args:
            level: its probability, such as 0.95.
            kind: "central" is equal-tailed; "hdi" is the highest density interval, the shortest single
                one; "lower" and "upper" are one-sided, with the bound of the support on the other side.

        Returns:
            The lower and the upper limit.
        """
        check_level(level)
        low: FloatOrArray
        high: FloatOrArray
        if kind == "central":
            probabilities = np.array([(1 - level) / 2, (1 + level) / 2])
            limits = self.ppf(probabilities.reshape(2, *(1,) * len(self.shape)))
            low, high = limits[0], limits[1]
        elif kind == "hdi":
            low, high = self._find_shortest_interval(level) if 0 < level < 1 else self.interval(level)
        elif kind == "lower":
            low, high = self.ppf(1 - level), np.full(self.shape, self.support()[1])
        elif kind == "upper":
            low, high = np.full(self.shape, self.support()[0]), self.ppf(level)
        else:
            raise InputError(f"the kind of an interval is 'central', 'hdi', 'lower' or 'upper', not {kind!r}")
        return unwrap_scalar(low), unwrap_scalar(high)

    def mode(self) -> V:
        """Return the posterior mode: the value of highest density."""
        return unwrap_scalar(find_mode(self, self.knots))

    def mean(self) -> V:
        """Return the posterior mean: infinite if it diverges in one tail, and NaN if in both."""
        left, right = (index <= 1 for index in self.get_tail_indices())
        if left or right:
            return unwrap_scalar(nan if left and right else inf if right else -inf)
        return unwrap_scalar(self.expect(lambda x: x))

    def var(self) -> V:
        """Return the posterior variance, which is infinite if it diverges in either tail."""
        if min(self.get_tail_indices()) <= 2:
            return unwrap_scalar(inf)
        mean: FloatOrArray = self.mean()
        return unwrap_scalar(self.expect(lambda x: (x - mean) ** 2))

    def std(self) -> V:
        """Return the posterior standard deviation."""
        variance: FloatOrArray = self.var()
        return unwrap_scalar(np.sqrt(variance))

    def entropy(self) -> V:
        """Return the entropy in nats."""
        return unwrap_scalar(-self.expect(lambda x: np.nan_to_num(self.logpdf(x), posinf=0, neginf=0)))

    def expect(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """Return the expectation of a smooth `function` of the quantity, assuming that it exists."""
        if self.shape:
            raise InputError("expect takes a single belief; choose one group by indexing")
        points, weights = self.nodes
        has_mass = weights > 0
        return float(weights[has_mass] @ function(points[has_mass]) / weights.sum())

    @overload
    def rvs(self, size: None = None, random_state: Seed = None, *, rng: Seed = None) -> V: ...
    @overload
    def rvs(self, size: int | tuple[int, ...], random_state: Seed = None, *, rng: Seed = None) -> Floats: ...
    def rvs(self, size: Size = None, random_state: Seed = None, *, rng: Seed = None) -> FloatOrArray:
        """Return random samples.

        Args:
            size: the number or the shape of the samples; by default one.
            random_state: SciPy's name for `rng`.
            rng: a seed or a NumPy generator.
        """
        if rng is not None and random_state is not None:
            raise InputError("rng and random_state mean the same; give one of them")
        lengths = () if size is None else size if isinstance(size, tuple | list) else (size,)
        if not all(isinstance(length, int | np.integer) and length >= 0 for length in lengths):
            raise InputError(f"size must be a whole number of draws, or a tuple of them, not {size!r:.60}")
        return self._draw_samples(size, create_generator(random_state if rng is None else rng))

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the density with its median and 95% credible interval, and return the matplotlib axes."""
        return draw_figure(self.build_panel(), ax)

    def build_panel(self) -> Panel:
        """Return the panel that `plot` draws."""
        return presentation.build_panel(self)

    def build_page(self) -> Page:
        return presentation.build_page(self)

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted points and their probabilities: a quadrature rule for this distribution."""
        return build_quadrature_rule(self, self.knots)

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return unwrap_scalar(self.ppf(generator.random(self.shape if size is None else size)))

    def _find_shortest_interval(self, level: float) -> tuple[FloatOrArray, FloatOrArray]:
        return find_shortest_interval(self, level)
