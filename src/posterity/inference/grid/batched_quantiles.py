"""The distribution of a function of the coordinates, vectorized over many groups.

Sorted nodes give only a step CDF, but their quadrature of any smooth function is nearly exact. So the step
CDF is used only to choose a smooth transformation that makes the values nearly standard normal. The density
of the transformed values is a short series of Hermite functions, whose coefficients are such quadratures.
Groups whose series has not converged are omitted from the result.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite import hermvander
from scipy import special

from posterity.inference.grid.lattice import get_lattice
from posterity.inference.grid.mesh import Grid

_BINS = np.linspace(-7, 7, 281)  # normal scores
_BIN_WIDTH = _BINS[1] - _BINS[0]
_TABLE_BINS = slice(24, -24, 2)  # the outermost bins are omitted, since they absorb all the mass beyond them
_COMPLETE_SCORE = 4.5  # a table that extends to this normal score omits only negligible mass
_KNOTS = np.linspace(-3, 3, 31)  # where the series is evaluated; beyond them its correction is constant
_MATCHED_SCORES = 0.9 * np.array([-3, -1, 1, 3])  # where the Johnson transform matches the step CDF
_BANDWIDTH = 0.38  # of the Gaussian kernel that smooths the step CDF, in standard deviations
_LONG_SERIES_TERMS = 20
_SHORT_SERIES_TERMS = 16  # the difference from the long series estimates the error
_MAX_LOST_MASS = 1e-5  # fraction on the outermost nodes or with undefined values
_MIN_NODE_MASS = 1e-8


class JohnsonTransform(NamedTuple):
    """Per group, the Johnson SU map `origin + scale * sinh(shift + rate * s)` of a normal score `s`."""

    origin: np.ndarray
    scale: np.ndarray
    shift: np.ndarray
    rate: np.ndarray

    @staticmethod
    def from_quantiles(quantiles: np.ndarray) -> JohnsonTransform:
        """Match `quantiles` at `_MATCHED_SCORES` (Slifker and Shapiro 1980).

        Tails that are too light for the SU family are clipped near its limit, the shifted lognormal.
        """
        (lower, middle, upper), inner_score = np.diff(quantiles, axis=1).T, _MATCHED_SCORES[2]
        tail_ratio, skew = (upper + lower) / middle / 2, (upper - lower) / middle / 2
        tail_ratio = np.maximum(tail_ratio, np.hypot(skew, 1.01))
        rate = np.arccosh(tail_ratio) / (2 * inner_score)
        shift = np.arctanh(skew / np.sqrt(tail_ratio * tail_ratio - 1))
        scale = middle / (2 * np.cosh(shift) * np.sinh(rate * inner_score))
        origin = quantiles[:, 1] - scale * np.sinh(shift - rate * inner_score)
        return JohnsonTransform(*(parameter[:, None] for parameter in (origin, scale, shift, rate)))

    def to_values(self, scores: np.ndarray) -> np.ndarray:
        return self.origin + self.scale * np.sinh(self.shift + self.rate * scores)

    def to_scores(self, values: np.ndarray) -> np.ndarray:
        return (np.arcsinh((values - self.origin) / self.scale) - self.shift) / self.rate


class QuantileTables(NamedTuple):
    """For each of `group_indices`, increasing quantiles (`values`) and their normal `scores`."""

    group_indices: np.ndarray
    values: np.ndarray
    scores: np.ndarray

    def interpolate_values(self, scores: np.ndarray) -> np.ndarray:
        """Return quantiles at `scores` of shape (rows, groups); NaN beyond the end of an incomplete table."""
        return self._mask_out_of_range(scores, _interpolate_rows(scores.T, self.scores, self.values).T)

    def interpolate_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the inverse of `interpolate_values`."""
        scores = _interpolate_rows(values.T, self.values, self.scores).T
        return self._mask_out_of_range(scores, scores)

    def _mask_out_of_range(self, scores: np.ndarray, results: np.ndarray) -> np.ndarray:
        first, last = self.scores[:, 0], self.scores[:, -1]
        is_below = (scores <= first) & (first > -_COMPLETE_SCORE)
        is_above = (scores >= last - 1e-12) & (last < _COMPLETE_SCORE)
        return np.where(is_below | is_above, np.nan, results)


class QuadratureNodes(NamedTuple):
    """A product quadrature rule for each of `group_indices`. The arrays broadcast, with groups on axis 0."""

    group_indices: np.ndarray
    coordinates: list[np.ndarray]
    mass: np.ndarray

    @staticmethod
    def from_grid(grid: Grid) -> QuadratureNodes:
        return QuadratureNodes(grid.mesh.group_indices, grid.mesh.compute_coordinates(), grid.masses[-1])

    def compute_mass_fraction(self, mask: np.ndarray) -> np.ndarray:
        """Return the fraction of each group's mass on the nodes in `mask`, shaped to broadcast."""
        axes = tuple(range(1, self.mass.ndim))
        return np.asarray((self.mass * mask).sum(axes, keepdims=True) / self.mass.sum(axes, keepdims=True))

    def thin_axes(self) -> QuadratureNodes:
        """Keep every second node of each axis with over 20, which suffices for a smooth expectation."""
        index = (slice(None), *(slice(None, None, 1 + (size > 20)) for size in self.mass.shape[1:]))
        coordinates = [values[index] for values in self.coordinates]
        return QuadratureNodes(self.group_indices, coordinates, self.mass[index])

    def append_normal_axis(self, refinement: int) -> QuadratureNodes:
        """Append an independent standard normal coordinate, with `refinement` additional lattice levels."""
        axis = get_lattice(6, 6, 1.5 + refinement)
        coordinates = [values[..., None] for values in self.coordinates]
        coordinates.append(axis.z.reshape(*(1,) * self.mass.ndim, -1))
        normal_mass = np.exp(-(axis.z**2) / 2) * axis.weights
        return QuadratureNodes(self.group_indices, coordinates, self.mass[..., None] * normal_mass)

    def compute_quantile_tables(self, values: np.ndarray, max_error: float) -> QuantileTables:
        """Tabulate `values` for the groups whose error is below `max_error` standard deviations."""
        count, mass = len(self.mass), self.mass
        total = mass.reshape(count, -1).sum(axis=1)
        edge_mass = sum(mass.take([0, -1], a).reshape(count, -1).sum(axis=1) for a in range(1, mass.ndim))
        if unused_axes := tuple(a for a in range(1, mass.ndim) if values.shape[a] == 1):
            mass = mass.sum(axis=unused_axes, keepdims=True)
        values, mass = np.broadcast_to(values, mass.shape).reshape(count, -1), mass.reshape(count, -1)
        kept = np.flatnonzero((1 / total) @ mass > _MIN_NODE_MASS * count**0.5)
        values, mass = values.take(kept, 1), mass.take(kept, 1) / total[:, None]

        transform = JohnsonTransform.from_quantiles(_estimate_matched_quantiles(values, mass))
        node_scores = transform.to_scores(values)
        lost_mass = np.vecdot(np.isnan(node_scores), mass) + edge_mass / total
        scores, error = _compute_table_scores(_bin_linearly(node_scores, mass))
        is_accurate = (error < max_error) & (lost_mass < _MAX_LOST_MASS)
        quantiles = transform.to_values(_BINS[_TABLE_BINS])
        return QuantileTables(self.group_indices[is_accurate], quantiles[is_accurate], scores[is_accurate])


def concatenate_tables(tables: Sequence[QuantileTables]) -> QuantileTables:
    return QuantileTables(*map(np.concatenate, zip(*tables, strict=True)))


def _estimate_matched_quantiles(values: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Return approximate quantiles at `_MATCHED_SCORES`, of shape (groups, 4), from a subsample of nodes."""
    stride, rows = values.shape[1] // 700 * 2 + 1, np.arange(len(values))[:, None]
    order = np.argsort(values[:, ::stride], axis=1) * stride + values.shape[1] * rows
    sorted_mass = mass.take(order)
    cumulative = np.cumsum(sorted_mass, axis=1)
    cdf = (cumulative - sorted_mass / 2) / cumulative[:, -1:]
    interval = _find_intervals(cdf, special.ndtr(_MATCHED_SCORES)[None])
    start, end = special.ndtri(cdf[rows, [interval, interval + 1]])
    low, high = values.take(order[rows, [interval, interval + 1]])
    return low + np.nan_to_num((_MATCHED_SCORES - start) / (end - start)).clip(0, 1) * (high - low)


def _compute_table_scores(bin_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normal score of the CDF at each of `_TABLE_BINS`, and each group's error."""
    smoothed_cdf = (bin_mass @ _get_smoothing_matrix()).clip(1e-15, 1 - 1e-15)
    initial_scores = special.ndtri(smoothed_cdf) * np.sqrt(1 + _BANDWIDTH**2)
    cdfs = _bin_linearly(initial_scores, bin_mass) @ _get_series_cdf_matrix()
    long_cdf, short_cdf = cdfs.reshape(len(bin_mass), 2, -1).swapaxes(0, 1)
    knot_scores = special.ndtri(long_cdf.clip(1e-6, 1 - 1e-6))
    error = (np.abs(long_cdf - short_cdf) * np.exp(knot_scores**2 / 2))[:, np.abs(_KNOTS) < 2.3].max(axis=1)
    # Offset the groups to disjoint ranges, so that one call of `np.interp` handles them all.
    offsets = 10.0 * np.arange(len(bin_mass))[:, None]
    initial_scores = initial_scores[:, _TABLE_BINS]
    queries = initial_scores.clip(_KNOTS[0], _KNOTS[-1]) + offsets
    corrections = np.interp(queries, (_KNOTS + offsets).ravel(), np.nan_to_num(knot_scores - _KNOTS).ravel())
    scores = np.maximum.accumulate(initial_scores + corrections, axis=1) + 1e-9 * _BINS[_TABLE_BINS]
    return scores, error * np.sqrt(2 * np.pi)


def _find_intervals(knots: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the index of the interval of each row of `knots` that contains, or is nearest to, each `x`."""
    return np.array([np.count_nonzero(knots[:, 1:-1] < column[:, None], axis=1) for column in x.T]).T


def _interpolate_rows(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate each row linearly between its `knots`, with constant extrapolation."""
    rows, interval = np.arange(len(x))[:, None], _find_intervals(knots, x)
    start, low = knots[rows, interval], values[rows, interval]
    fraction = np.clip((x - start) / (knots[rows, interval + 1] - start), 0, 1)
    return low + fraction * (values[rows, interval + 1] - low)


def _bin_linearly(scores: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Split each node's mass between the two `_BINS` nearest to its score."""
    size = len(_BINS)
    position = np.fmin(np.fmax((scores - _BINS[0]) / _BIN_WIDTH, 0), size - 1.001)
    index = position.astype(np.intp)
    upper_mass = (position - index) * mass
    index += size * np.arange(len(scores))[:, None]
    total, moved_up = (
        np.bincount(index.ravel(), weights.ravel(), size * len(scores)) for weights in (mass, upper_mass)
    )
    return (total - np.diff(moved_up, prepend=0)).reshape(-1, size)


@cache
def _get_smoothing_matrix() -> np.ndarray:
    """Return the linear map from bin masses to the kernel-smoothed CDF at the bins."""
    return special.ndtr((_BINS - _BINS[:, None]) / _BANDWIDTH)


@cache
def _get_series_cdf_matrix() -> np.ndarray:
    """Return the linear map from bin masses to the CDF at `_KNOTS`: the long series, then the short one."""
    orders, midpoints = np.arange(_LONG_SERIES_TERMS), np.arange(-9, 9, 0.01) + 0.005
    norms = np.sqrt(2.0**orders * special.factorial(orders) * np.sqrt(np.pi))

    def evaluate_basis(s: np.ndarray) -> np.ndarray:
        return hermvander(s, _LONG_SERIES_TERMS - 1) * np.exp(-s * s / 2)[:, None] / norms

    # Binning twice adds a variance of `_BIN_WIDTH**2 / 3`, which this factor removes.
    basis = evaluate_basis(_BINS) * (1 + _BIN_WIDTH**2 / 6 * (2 * orders + 1 - _BINS[:, None] ** 2))
    integrals = 0.01 * (midpoints < np.append(_KNOTS, np.inf)[:, None]) @ evaluate_basis(midpoints)
    matrices = []
    for term_count in (_LONG_SERIES_TERMS, _SHORT_SERIES_TERMS):
        cdf = basis[:, :term_count] @ integrals[:, :term_count].T
        # The part of a bin's mass that the truncated series misses is spread normally around that bin.
        matrices.append(cdf[:, :-1] + (1 - cdf[:, -1:]) * special.ndtr(_KNOTS - _BINS[:, None]))
    return np.hstack(matrices)
