"""What every way of integrating out a block with one effect per level provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posterity.inference.density import stack_points
from posterity.inference.latent.conditionals import ConditionalPosteriors
from posterity.measurements.model.design_rows import DesignBuilder, DesignRows
from posterity.measurements.model.likelihood import Likelihood
from posterity.measurements.model.terms.latent import LatentBlock

BLOCK_SIZE = 30_000  # values worked on together, so that they stay in the cache


@dataclass(frozen=True)
class LevelRows:
    """Rows of one kind, sorted by `levels`, which holds the index of each one's level."""

    rows: DesignRows
    levels: np.ndarray

    def select_levels(self, start: int, stop: int) -> LevelRows:
        """Return the rows of these levels, which are numbered from zero again."""
        index = slice(*self.levels.searchsorted([start, stop]))
        return LevelRows(self.rows.take(index), self.levels[index] - start)

    def expand_levels(self, values: np.ndarray) -> np.ndarray:
        """Turn a last axis of levels into one of rows."""
        return values.take(self.levels, axis=-1)

    def sum_by_level(self, values: np.ndarray, level_count: int) -> np.ndarray:
        """Turn a last axis of rows into the weighted sum over each level."""
        starts, sums = self._starts, values * self.rows.weights
        if len(starts) < len(self.levels):
            sums = np.add.reduceat(sums, starts, axis=-1)
        if len(starts) == level_count:
            return np.asarray(sums)
        totals = np.zeros((*sums.shape[:-1], level_count))
        totals[..., self.levels[starts]] = sums
        return totals

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.levels, prepend=-1))


class LevelIndex(NamedTuple):
    """Levels with equal rows have equal posteriors, so the likelihood keeps one of each set.

    Attributes:
        observed: the indices in the summary of the levels that have rows.
        distinct: for each of those, the index of its set.
        counts: how many levels each set has.
    """

    observed: np.ndarray
    distinct: np.ndarray
    counts: np.ndarray


class MarginalLikelihood(Likelihood):
    """The likelihood with the latent effects integrated out. Levels are numbered as the distinct ones.

    Its methods take standardised coefficients as points by coordinates.

    Attributes:
        hyperparameter_span: where the block's own coefficients are among the coordinates.
    """

    is_local = True

    def __init__(self, block: LatentBlock, builder: DesignBuilder, level_index: LevelIndex) -> None:
        self.block, self.level_index, self._units = block, level_index, builder.units
        self.hyperparameter_span = builder.spans[block]

    def compute_prior_sd(self, points: np.ndarray) -> np.ndarray:
        return self.block.compute_covariance_factors(points[:, self.hyperparameter_span], self._units)[
            :, 0, 0
        ]

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        stacked = stack_points(coordinates)
        points = stacked.reshape(-1, len(coordinates))
        return self.integrate_effects(points, self.compute_prior_sd(points)).reshape(stacked.shape[:-1])

    def integrate_effects(self, points: np.ndarray, prior_sd: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute_conditionals(
        self, points: np.ndarray, prior_sd: np.ndarray, levels: range
    ) -> ConditionalPosteriors:
        """Return the posteriors of some adjacent levels' effects."""
        raise NotImplementedError

    def compute_moments(
        self, points: np.ndarray, prior_sd: np.ndarray, levels: range
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return those posteriors' means and standard deviations, at about the cost of the likelihood."""
        return self.compute_conditionals(points, prior_sd, levels)[:2]

    def estimate_conditional_cost(self, levels: range) -> float:
        """Return roughly the nanoseconds that `compute_conditionals` takes at one point."""
        raise NotImplementedError
