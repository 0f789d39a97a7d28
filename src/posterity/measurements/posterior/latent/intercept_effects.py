"""The posterior of the effects of a single random intercept."""

from functools import cached_property
from typing import cast

import numpy as np

from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.model.latent.base import MarginalLikelihood
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.posterior.latent.effect_regression import regress_effects
from posterity.measurements.posterior.latent.effects import BUDGET_NANOSECONDS, CHUNK_VALUES, EffectPosterior
from posterity.measurements.posterior.latent.levels import LevelMarginals, LevelPosteriors
from posterity.measurements.posterior.latent.scores import POINT_COUNT, get_point_scores

_MIN_SHARED_POINTS, _MAX_SHARED_POINTS = 2**8, 2**13  # distinct values of the coefficients among the points
_MAX_EXACT_NANOSECONDS = 1e9  # beyond it, the effects are drawn from their regression


class InterceptPosterior(EffectPosterior):
    """One random intercept, whose levels are independent given the coefficients, each with an exact table."""

    @cached_property
    def points(self) -> WeightedPoints:
        points, weights = self._shared_points
        repeats = POINT_COUNT // len(weights)
        return WeightedPoints(
            np.repeat(points.T, repeats, axis=1), np.repeat(weights / repeats, repeats), np.nan
        )

    def draw_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray | None = None
    ) -> np.ndarray:
        points, marginals = self._shared_points[0], cast(LevelPosteriors, self.get_marginals(block, 0))
        indices = np.arange(len(self.points.weights)) if indices is None else indices
        shared, inverse = np.unique(indices // (POINT_COUNT // len(points)), return_inverse=True)
        effects, distinct = np.empty((len(levels), 1, len(indices))), marginals.distinct[levels]
        cost = self._cost_per_level * len(np.unique(distinct)) * len(shared)
        if cost > _MAX_EXACT_NANOSECONDS and (regression := regress_effects(marginals, levels)):
            for part in split_into_blocks(len(levels), max(CHUNK_VALUES // (4 * len(indices)), 1)):
                scores = get_point_scores(levels[part, None], indices)
                rows = np.arange(len(levels))[part]
                effects[part, 0] = regression.compute_effects(rows, points[shared][inverse].T, scores)
            return effects
        size = max(CHUNK_VALUES // (40 * len(indices)), 1)
        for chunk in np.unique(distinct // size).tolist():
            members = np.flatnonzero(distinct // size == chunk)
            span = range(distinct[members].min(), distinct[members].max() + 1)
            with np.errstate(all="ignore"):
                conditionals = marginals.compute_conditionals(points[shared], span)
                conditionals = conditionals.take((slice(None), distinct[members] - span.start)).take(inverse)
                scores = get_point_scores(levels[members], indices[:, None])
                effects[members, 0] = conditionals.compute_quantiles(scores[..., None])[..., 0].T
        return effects

    @cached_property
    def _cost_per_level(self) -> float:
        """The nanoseconds that an average level's conditional posterior takes at one point."""
        likelihood = cast(MarginalLikelihood, self.model.likelihood)
        count = len(likelihood.level_index.counts)
        return likelihood.estimate_conditional_cost(range(count)) / count

    @cached_property
    def _shared_points(self) -> tuple[np.ndarray, np.ndarray]:
        marginals = cast(LevelPosteriors, self.get_marginals(self.blocks[0], 0))
        return marginals.select_points(
            np.clip(BUDGET_NANOSECONDS / self._cost_per_level, _MIN_SHARED_POINTS, _MAX_SHARED_POINTS)
        )

    def get_pooled_marginals(self, block: LatentBlock) -> LevelMarginals:
        specification = self.model.specification
        if block.parameter.name not in {**specification.priors, **specification.fixed}:
            return self.get_marginals(block, 0)
        return LevelPosteriors(self.model, self._get_posterior, self._estimates, reports_effects=False)

    def _build_marginals(self, block: LatentBlock, effect_index: int) -> LevelMarginals:
        return LevelPosteriors(self.model, self._get_posterior, self._estimates)
