"""A weighted sample on a lattice: its subsets, its smoothed marginals, and the error of their tails."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from posterity.belief.segments import Segments
from posterity.inference.weighted_points import WeightedPoints

_KNOT_SCORES = np.arange(-4.5, 4.6, 0.25)  # finer knots would show the noise of the weights
_FINE_SCORES, _MAX_SMOOTHED_SCORE, _BANDWIDTH = np.arange(-3.2, 3.21, 0.05), 2.8, 0.5
_TAIL_PROBABILITY, DENSITY_AT_INTERVAL_END = 0.025, 0.05845  # of a standard normal, beyond a 95% interval
_INTERVAL_POINT_COUNT = 2**10  # enough to tell which points lie in a tail


@dataclass(frozen=True)
class LatticeSample(WeightedPoints):
    """Weighted points of which every second, every fourth and so on are evenly spread too."""

    def select_points(self, count: float) -> tuple[np.ndarray, np.ndarray]:
        selected = get_stride(len(self.weights), count)
        points, weights = self.coordinates[:, selected], self.weights[selected]
        has_mass = weights > 1e-9 * weights.sum()
        return points[:, has_mass], weights[has_mass] / weights[has_mass].sum()

    def compute_marginal(self, axis: int) -> tuple[Segments, float, float]:
        order = np.argsort(self.coordinates[axis])
        values, weights = self.coordinates[axis][order], self.weights[order]
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf))  # points may share some coordinates
        values, weights = values[starts], np.add.reduceat(weights, starts)
        cdf = np.cumsum(weights) - weights / 2
        quantiles, levels = np.interp(special.ndtr(_FINE_SCORES), cdf, values), special.ndtr(_KNOT_SCORES)
        # Where points are dense, smoothing the quantile function removes much of their discreteness.
        is_smoothed = np.abs(_KNOT_SCORES) < _MAX_SMOOTHED_SCORE
        knots = np.where(is_smoothed, _get_smoother() @ quantiles, np.interp(levels, cdf, values))
        # In the tails they are sparse, and a narrow segment there would be a false spike of the density.
        widths, (first, last) = np.diff(knots), np.flatnonzero(is_smoothed)[[0, -1]]
        widths = np.maximum(widths, 0.05 * np.median(np.abs(widths)))
        widths[:first], widths[last:] = (
            np.maximum(widths[:first], widths[first]),
            np.maximum(widths[last:], widths[last - 1]),
        )
        totals, middle = np.cumulative_sum(widths, include_initial=True), len(knots) // 2
        knots, is_known = totals + knots[middle] - totals[middle], (levels > cdf[0]) & (levels < cdf[-1])
        return Segments.from_masses(knots[is_known], np.diff(levels[is_known])), 0.0, 1.0


def get_stride(total: int, count: float) -> slice:
    """Return the slice that takes, of `total` points, the next power of two from `count` up."""
    stride = 2 ** int(np.log2(max(total / count, 1)))
    return slice(stride // 2, None, stride)


def estimate_tail_error(points: np.ndarray, weights: np.ndarray) -> float:
    """Return the standard error of the worst end of any coordinate's 95% interval, for random `points`.

    It is in posterior standard deviations, and grows where a few heavy `weights` make up a tail. `points` are
    coordinates by points, and `weights` sum to one.
    """
    subset, squares = get_stride(len(weights), _INTERVAL_POINT_COUNT), weights * weights
    order = np.argsort(points[:, subset], axis=1)
    cdf, axes = np.cumsum(weights[subset][order], axis=1), np.arange(len(points))
    low, high = (
        points[:, subset][axes, order[axes, (cdf < level * cdf[:, -1:]).sum(axis=1)], None]
        for level in (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
    )
    in_tail = np.maximum((points <= low) @ squares, (points >= high) @ squares).max(initial=0)
    variance = (1 - 2 * _TAIL_PROBABILITY) * in_tail + _TAIL_PROBABILITY**2 * squares.sum()
    return float(np.sqrt(variance) / DENSITY_AT_INTERVAL_END)


@cache
def _get_smoother() -> np.ndarray:
    """Return the matrix of a local cubic regression from `_FINE_SCORES` to `_KNOT_SCORES`."""
    offsets = _FINE_SCORES - np.clip(_KNOT_SCORES, -_MAX_SMOOTHED_SCORE, _MAX_SMOOTHED_SCORE)[:, None]
    roots = np.exp(-np.square(offsets / _BANDWIDTH) / 4 - np.square(_FINE_SCORES) / 16)
    return np.asarray(np.linalg.pinv(offsets[..., None] ** np.arange(4) * roots[..., None])[:, 0] * roots)
