"""Beliefs about a discrete quantity, such as a count."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Unpack

import numpy as np
from scipy import special

from posterity.belief.base import Belief
from posterity.belief.distribution import elementwise
from posterity.belief.origin import BeliefFields
from posterity.belief.search import bracket_maximum
from posterity.numerics import FloatOrArray, find_first_integer

_MAX_BINS = 4096
_ROUNDING_TOLERANCE = 1e-12  # keeps rounding in a cumulative sum from shifting a quantile by one value


class Discrete(Belief):
    """A belief whose `pdf` is a probability mass, and whose intervals cover at least their level."""

    is_discrete = True

    def _find_shortest_interval(self, level: float) -> tuple[FloatOrArray, FloatOrArray]:
        values, masses = self.nodes
        cumulative = np.cumsum(masses) / masses.sum()
        preceding = np.concatenate([[0], cumulative[:-1]])
        last = np.searchsorted(cumulative, preceding + level - _ROUNDING_TOLERANCE)
        first = np.flatnonzero(last < len(values))
        last = last[first]
        best = np.lexsort((preceding[first] - cumulative[last], values[last] - values[first]))[0]
        return values[first[best]], values[last[best]]


@dataclass(frozen=True, eq=False, repr=False)
class DiscreteTable(Discrete):
    """Distinct sorted `values` with their `masses`, which sum to one."""

    values: np.ndarray
    masses: np.ndarray
    tail_indices: tuple[float, float] = (inf, inf)  # of the tails before truncation

    @staticmethod
    def from_points(
        values: np.ndarray,
        masses: np.ndarray,
        tail_indices: tuple[float, float] = (inf, inf),
        **fields: Unpack[BeliefFields],
    ) -> DiscreteTable:
        """Build a table from unsorted, possibly repeated `values` with unnormalised `masses`."""
        distinct, inverse = np.unique(values.ravel(), return_inverse=True)
        totals = np.bincount(inverse, masses.ravel())
        return DiscreteTable(distinct, totals / totals.sum(), tail_indices, **fields)

    def get_tail_indices(self) -> tuple[float, float]:
        return self.tail_indices

    def support(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        index = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return np.where(np.isnan(x), x, np.log(self.masses[index] * (self.values[index] == x)))

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), x, self._cdf_table[np.searchsorted(self.values, x, side="right")])

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), x, self._sf_table[np.searchsorted(self.values, x, side="right")])

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        index = np.searchsorted(self._cdf_table[1:-1], q * (1 - _ROUNDING_TOLERANCE))
        return np.where((q >= 0) & (q <= 1), self.values[np.where(q == 1, -1, index)], np.nan)

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        index = np.searchsorted(-self._sf_table[1:-1], -q * (1 + _ROUNDING_TOLERANCE))
        return np.where((q >= 0) & (q <= 1), self.values[np.where(q == 0, -1, index)], np.nan)

    def mode(self) -> float:
        return float(self.values[np.argmax(self.masses)])

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values, self.masses

    @cached_property
    def _cdf_table(self) -> np.ndarray:
        sums = np.concatenate([[0], np.cumsum(self.masses)])
        return sums / sums[-1]

    @cached_property
    def _sf_table(self) -> np.ndarray:
        sums = np.concatenate([np.cumsum(self.masses[::-1])[::-1], [0]])
        return sums / sums[0]


@dataclass(frozen=True, eq=False, repr=False)
class Integers(Discrete):
    """A distribution on the integers from `low` to `high`, defined by functions.

    Attributes:
        logpmf_function, cdf_function, sf_function: each must be picklable, and receives a one-dimensional
            float array of integers within the support.
        tail_index: the order from which moments diverge in the right tail.
    """

    logpmf_function: Callable[[np.ndarray], np.ndarray]
    cdf_function: Callable[[np.ndarray], np.ndarray]
    sf_function: Callable[[np.ndarray], np.ndarray]
    low: float = 0.0
    high: float = inf
    tail_index: float = inf

    def support(self) -> tuple[float, float]:
        return float(self.low), float(self.high)

    def get_tail_indices(self) -> tuple[float, float]:
        return inf, self.tail_index

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        in_support = (x >= self.low) & (x <= self.high) & (x % 1 == 0)
        return _fill_masked(np.where(np.isnan(x), x, -inf), in_support, self.logpmf_function, x)

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        in_range = (x >= self.low) & (x < self.high)
        return _fill_masked(
            np.where(np.isnan(x), x, x >= self.high), in_range, self.cdf_function, np.floor(x)
        )

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        in_range = (x >= self.low) & (x < self.high)
        return _fill_masked(np.where(np.isnan(x), x, x < self.low), in_range, self.sf_function, np.floor(x))

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self._search_quantiles(lambda k, q: self.cdf(k) >= q * (1 - _ROUNDING_TOLERANCE), q, q_high=1)

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        return self._search_quantiles(lambda k, q: self.sf(k) <= q * (1 + _ROUNDING_TOLERANCE), q, q_high=0)

    def mode(self) -> float:
        points = np.union1d(self.nodes[0], [end for end in self.support() if end < inf])
        while True:
            low, mode, high = bracket_maximum(points, self.logpdf(points))
            if high - low <= max(2, 1e-14 * high):
                return float(mode)
            points = np.unique(np.round(np.linspace(low, high, 33)))

    def entropy(self) -> float:
        _, masses, widths = self._bins
        return float(-special.xlogy(masses, masses / widths).sum())

    def expect(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        midpoints, masses, _ = self._bins
        return float(masses @ function(midpoints) / masses.sum())

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        midpoints, masses, _ = self._bins
        return np.round(midpoints), masses

    @property
    def is_binned(self) -> bool:
        """Whether some of `nodes` stand for several integers."""
        return bool(self._bins[2].max() > 1)

    @cached_property
    def _bins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The midpoints, masses and widths of bins of integers; of width 1 if there are few enough."""
        first, lower, median, upper = self.ppf([1e-16, 0.25, 0.5, 0.75])
        last = min(self.isf(1e-16), 1e150)
        if last - first < _MAX_BINS:
            values = np.arange(first, last + 1)
            return values, self.pdf(values), np.ones(len(values))
        scale = max(upper - lower, 1) / 2
        asinh_range = np.arcsinh((np.array([first - 1, last]) - median) / scale)
        edges = np.unique(
            np.round(median + scale * np.sinh(np.linspace(asinh_range[0], asinh_range[1], _MAX_BINS)))
        )
        midpoints, widths = (edges[:-1] + 1 + edges[1:]) / 2, np.diff(edges)
        return midpoints, (self.pdf(np.floor(midpoints)) + self.pdf(np.ceil(midpoints))) / 2 * widths, widths

    def _search_quantiles(
        self, predicate: Callable[..., np.ndarray], q: np.ndarray, q_high: float
    ) -> np.ndarray:
        """Return for each `q` the first integer that satisfies `predicate`; `high` if `q` is `q_high`."""
        quantiles = np.where(q == q_high, float(self.high), np.nan)
        is_valid = (q >= 0) & (q <= 1) & (q != q_high)
        levels = q[is_valid]
        quantiles[is_valid] = find_first_integer(
            lambda k, index: predicate(k, levels[index]), levels.size, self.low, self.high
        )
        return quantiles


def _fill_masked(
    result: np.ndarray, mask: np.ndarray, function: Callable[..., np.ndarray], x: np.ndarray
) -> np.ndarray:
    """Set `result[mask] = function(x[mask])`, evaluating each distinct value once."""
    if np.any(mask):
        distinct, index = np.unique(np.asarray(x)[mask], return_inverse=True)
        result[mask] = np.asarray(function(distinct))[index]
    return result
