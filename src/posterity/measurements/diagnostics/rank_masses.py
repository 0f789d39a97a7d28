"""The observed and expected probability mass in each range of ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.measurements.diagnostics.likelihood_ratios import CELL_COUNT
from posterity.measurements.diagnostics.ranks import Ranks

RANGE_STARTS, RANGE_ENDS = np.triu_indices(CELL_COUNT + 1, 1)  # every pair of cut indices
_MAX_ITERATIONS = 200
_MIN_MASS = 5e-4  # masses are clipped to this, so that one outlier does not outweigh a broad misfit

# For each row kind: the fraction of each row in each cell, and the row weights.
type _CellFractions = list[tuple[np.ndarray, np.ndarray]]


class RankMasses(NamedTuple):
    """The cumulative mass of the observed values at each cut, of shape (groups, cuts).

    Attributes:
        observed: censored rows are distributed by Turnbull's algorithm.
        imputed: censored rows are distributed by the model, so it deviates only where the data require.
    """

    cuts: np.ndarray
    observed: np.ndarray
    imputed: np.ndarray
    expected: np.ndarray

    @staticmethod
    def from_ranks(ranks: Sequence[Ranks], cuts: np.ndarray) -> RankMasses:
        values, windows = (
            [(rows.compute_cell_fractions(cuts), rows.weights) for rows in ranks if rows.key[1] == sign]
            for sign in (1, -1)
        )
        n, truncated = (
            sum(weights.sum(axis=1, keepdims=True) for _, weights in rows) for rows in (values, windows)
        )
        windows.append((np.diff(cuts)[:, None], np.maximum(n - truncated, 0)))  # untruncated rows
        density = np.ones((len(cuts), CELL_COUNT))
        observed = _distribute_weights(values, density) / n
        expected = _distribute_weights(windows, density) / n
        imputed = observed
        for _ in range(_MAX_ITERATIONS):
            density = np.maximum(
                density * observed * n / np.maximum(_distribute_weights(windows, density), 1e-300), 1e-12
            )
            observed, previous = _distribute_weights(values, density) / n, observed
            if not np.abs(observed - previous).max() > 1e-5:
                break
        cdfs = np.zeros((3, *cuts.shape))
        np.cumsum([observed, imputed, expected], axis=2, out=cdfs[..., 1:])
        return RankMasses(cuts, *cdfs)

    def compare_ranges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each range's imputed mass, its expected mass, and their Kullback-Leibler divergence."""
        mass, probability = (
            np.clip(cdf[:, RANGE_ENDS] - cdf[:, RANGE_STARTS], _MIN_MASS, 1 - _MIN_MASS)
            for cdf in (self.imputed, self.expected)
        )
        return (
            mass,
            probability,
            special.rel_entr(mass, probability) + special.rel_entr(1 - mass, 1 - probability),
        )


def _distribute_weights(rows: _CellFractions, density: np.ndarray) -> np.ndarray:
    """Return the weight per cell when each row is distributed over its rank interval by `density`."""
    total = 0 * density
    for fractions, weights in rows:
        total += (
            (weights / np.maximum(np.vecdot(fractions, density[:, None]), 1e-300))[:, None] @ fractions
        )[:, 0]
    return np.asarray(total * density)
