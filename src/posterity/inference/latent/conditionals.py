"""The posteriors of latent variables, given points of the other coordinates."""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief.segments import integrate_segments

MAX_SCORE = 7.5  # beyond this normal score a probability has no digits left
_MAX_DISTANCE = 100.0  # standard deviations; the tables of `find_positions` must lie within it


class ConditionalPosteriors(NamedTuple):
    """Arrays are points by latent variables.

    Attributes:
        table: standardised values along one more axis, and their normal scores. None for normal posteriors.
    """

    mean: np.ndarray
    sd: np.ndarray
    table: tuple[np.ndarray, np.ndarray] | None = None

    @staticmethod
    def from_log_density(knots: np.ndarray, log_density: np.ndarray) -> ConditionalPosteriors:
        """Take the log density at `knots` that increase along the last axis."""
        log_density = np.fmax(log_density - log_density.max(axis=-1, keepdims=True), -200)
        widths, midpoints = np.diff(knots), (knots[..., 1:] + knots[..., :-1]) / 2
        mass = integrate_segments(log_density)[0] * widths
        mass /= mass.sum(axis=-1, keepdims=True)
        mean = np.vecdot(mass, midpoints)[..., None]
        sd = np.sqrt(np.vecdot(mass, (midpoints - mean) ** 2 + widths**2 / 12))[..., None]
        standardized = np.clip(np.nan_to_num((knots - mean) / sd), -_MAX_DISTANCE, _MAX_DISTANCE)
        cdf = np.cumulative_sum(np.nan_to_num(mass), axis=-1, include_initial=True)
        return ConditionalPosteriors(mean[..., 0], sd[..., 0], (standardized, convert_to_scores(cdf)))

    def take(self, index: np.ndarray | tuple[slice, np.ndarray]) -> ConditionalPosteriors:
        table = self.table and (self.table[0][index], self.table[1][index])
        return ConditionalPosteriors(self.mean[index], self.sd[index], table)

    def compute_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the normal scores of `values`, which have one more axis."""
        standardized = (values - self.mean[..., None]) / self.sd[..., None]
        if self.table is None:
            return standardized
        return interpolate_table(self.table[1], find_positions(standardized, self.table[0]))

    def compute_quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Invert `compute_scores`."""
        if self.table is not None:
            scores = interpolate_table(self.table[0], find_positions(scores, self.table[1]))
        return self.mean[..., None] + self.sd[..., None] * scores


def convert_to_scores(cdf: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(special.ndtri(np.clip(cdf, 0, 1)), -MAX_SCORE, MAX_SCORE))


def interpolate_table(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Read each row of `table`, along its last axis, at fractional indices."""
    size = table.shape[-1]
    left = np.minimum(positions.astype(int), size - 2)
    flat_index = left + np.arange(0, table.size, size).reshape(*table.shape[:-1], 1)
    start = table.take(flat_index)
    return np.asarray(start + (positions - left) * (table.take(flat_index + 1) - start))


def find_positions(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Invert `interpolate_table` for a table with increasing rows."""
    size, rows = table.shape[-1], np.arange(table[..., 0].size).reshape(*table.shape[:-1], 1)
    row_offsets = 3 * _MAX_DISTANCE * rows  # so that all rows together make one increasing sequence
    queries = np.clip(values, table[..., :1] + 1e-6, table[..., -1:] - 1e-6) + row_offsets
    positions = np.interp(queries, (table + row_offsets).ravel(), np.arange(table.size)) - size * rows
    return np.asarray(np.fmin(np.fmax(positions, 0), size - 1))
