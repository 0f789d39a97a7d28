"""The joint posterior of a model's coefficients and its latent effects, as columns over weighted points."""

from collections.abc import Callable

import numpy as np

from posterity.inference.posterior import Posterior
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.data.levels import FactorLevels
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.posterior.latent.levels import LevelMarginals
from posterity.measurements.posterior.latent.scores import get_point_scores

BUDGET_NANOSECONDS = 3e8  # for the conditional posteriors
CHUNK_VALUES = 2**21


class EffectPosterior:
    """Effects are on the link scale, for standardised data. The same point always gets the same draw."""

    def __init__(self, model: Model, get_posterior: Callable[[], Posterior], estimates: Estimates) -> None:
        self.model, self._get_posterior, self._estimates = model, get_posterior, estimates
        self.blocks = [block for block in model.specification.latent_blocks if block.effect_names]
        self._marginals: dict[tuple[LatentBlock, int], LevelMarginals] = {}

    @property
    def points(self) -> WeightedPoints:
        """The posterior of the model's coordinates."""
        raise NotImplementedError

    def get_levels(self, block: LatentBlock) -> FactorLevels:
        assert self.model.batch.level_table is not None
        return self.model.batch.level_table.encode_factor(block.grouping)

    def draw_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return these levels' effects as levels by effects by points, for all points or some `indices`."""
        raise NotImplementedError

    def draw_marginal_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray
    ) -> np.ndarray:
        """Return `draw_effects` for quantities that each involve one level of a factor.

        The levels may share their random numbers, which gives a matrix of such quantities a low rank.
        """
        return self.draw_effects(block, levels, indices)

    def draw_new_effects(self, block: LatentBlock) -> np.ndarray:
        """Return the effects of one level without data, as effects by points."""
        model, coordinates = self.model, self.points.coordinates
        axes = [model.names.index(coefficient.name) for coefficient in block.coefficients]
        q = np.array([model.coordinates[axis].u_to_q(0, coordinates[axis]) for axis in axes])
        factors = block.compute_covariance_factors(
            q.T.reshape(coordinates.shape[1], -1), model.batch.units.take(0)
        )
        unknowns = -1 - 10_000 * self.blocks.index(block) - np.arange(len(block.effect_names))
        scores = get_point_scores(unknowns[:, None], np.arange(len(factors)))
        return np.nan_to_num(block.basis @ np.matvec(factors, scores.T).T)

    def get_marginals(self, block: LatentBlock, effect_index: int) -> LevelMarginals:
        """Return the posteriors of one effect of every level, in the units of the coefficients."""
        if (block, effect_index) not in self._marginals:
            self._marginals[block, effect_index] = self._build_marginals(block, effect_index)
        return self._marginals[block, effect_index]

    def get_pooled_marginals(self, block: LatentBlock) -> LevelMarginals:
        """Return the posteriors of each level's main parameter, or of its effect if that varies by row."""
        return self.get_marginals(block, 0)

    def _build_marginals(self, block: LatentBlock, effect_index: int) -> LevelMarginals:
        raise NotImplementedError
