"""The effects of any latent blocks, as a mixture over clusters of the variance components."""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from posterity.distributions.links import REAL, Transform
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.clustering import cluster_points
from posterity.inference.latent.conditionals import ConditionalPosteriors
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.model.latent.charts import Chart
from posterity.measurements.model.latent.system import ConditionalEffects, MixedLikelihood
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.posterior.latent.effects import BUDGET_NANOSECONDS, CHUNK_VALUES, EffectPosterior
from posterity.measurements.posterior.latent.levels import LevelMarginals
from posterity.measurements.posterior.latent.mixed import MixedSample
from posterity.measurements.posterior.latent.scores import POINT_COUNT, get_point_scores

_MIN_ANCHORS, _MAX_ANCHORS, _MAX_ANCHOR_VALUES = 12, 512, 2**23
_MAX_UNSHARED_LEVELS = 16  # so few keep the rank of a table low, and get the same draws as single rows
_MAX_SKEWNESS = 1.2
_TABLE_SCORES = np.linspace(-7, 7, 29)


class _Anchors(NamedTuple):
    """The points at which the effects' conditional posterior is computed, for the points nearest to each.

    Attributes:
        nearest: the index of each point's anchor.
        offsets: of each point's linear coordinates from those of its anchor, as points by coordinates.
    """

    conditionals: ConditionalEffects
    nearest: np.ndarray
    offsets: np.ndarray


class MixedEffectPosterior(EffectPosterior):
    """Any blocks. Given the coefficients, the effects are jointly normal, or approximately so."""

    @cached_property
    def points(self) -> WeightedPoints:
        sample, indices = self._sample, self._sample_indices
        weights = sample.weights[indices]
        return WeightedPoints(sample.coordinates[:, indices], weights / weights.sum(), np.nan)

    def draw_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray | None = None
    ) -> np.ndarray:
        indices = np.arange(len(self.points.weights)) if indices is None else indices
        return self._draw_effects(block, levels, indices, shares_scores=False)

    def draw_marginal_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray
    ) -> np.ndarray:
        return self._draw_effects(block, levels, indices, shares_scores=len(levels) > _MAX_UNSHARED_LEVELS)

    def _draw_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray, *, shares_scores: bool
    ) -> np.ndarray:
        anchors, position = self._anchors, self._likelihood.blocks.index(block)
        structure = self._likelihood.design.structure
        factorization, scale, mean, slopes, *_ = anchors.conditionals
        is_eliminated = position < structure.eliminated_count
        restricted, unknowns = factorization.select_levels(levels if is_eliminated else levels[:0])
        effect_count, level_count = structure.shapes[position]
        requested = (
            structure.offsets[position] + np.arange(effect_count) * level_count + levels[:, None]
        ).ravel()
        rows = (sorter := np.argsort(unknowns))[np.searchsorted(unknowns, requested, sorter=sorter)]
        if shares_scores and is_eliminated:  # such levels are independent, given the other blocks
            unknowns = unknowns - unknowns % level_count * (unknowns < factorization.eliminated_size)

        # The points of each anchor become the columns of one right side.
        nearest = anchors.nearest[self._sample_indices[indices]]
        order, counts = np.argsort(nearest, kind="stable"), np.bincount(nearest, minlength=len(scale))
        ranks = np.arange(len(order)) - (np.cumsum(counts) - counts)[nearest[order]]
        members = np.zeros((len(scale), counts.max()), int)
        members[nearest[order], ranks] = order
        effects = np.empty((len(requested), len(indices)))
        for chunk in split_into_blocks(
            members.shape[1], max(CHUNK_VALUES // (len(scale) * len(unknowns)), 1)
        ):
            selected, is_used = members[:, chunk], np.arange(counts.max())[chunk] < counts[:, None]
            scores = get_point_scores(unknowns[:, None], indices[selected][:, None])
            draws = (
                restricted.apply_factors(restricted.solve_backward(scores))[:, rows] * scale[:, None, None]
            )
            offsets = anchors.offsets[self._sample_indices[indices[selected]]]
            if block.grouping:  # a smooth's effects matter only in their sum, which is nearly normal
                draws = self._correct_deviations(block, requested, draws)
            draws += mean[:, requested, None] + slopes[:, requested] @ offsets.mT
            effects[:, selected[is_used]] = draws.swapaxes(0, 1)[:, is_used]
        return np.nan_to_num(effects.reshape(len(levels), effect_count, -1))

    def _correct_deviations(
        self, block: LatentBlock, unknowns: np.ndarray, deviations: np.ndarray
    ) -> np.ndarray:
        """Give normal `deviations`, as anchors by `unknowns` by draws, the true variance and skewness."""
        if (cumulants := self._anchors.conditionals.standardized_cumulants) is None:
            return deviations
        shape = len(deviations), -1, len(block.basis), deviations.shape[2]
        standardized = (np.linalg.inv(block.basis) @ deviations.reshape(shape)).reshape(deviations.shape)
        variances, (extra, third) = self._standardized_variances[:, unknowns], cumulants[:, :, unknowns]
        sds = np.sqrt(variances + extra)[..., None]
        scores = _skew_scores(standardized / np.sqrt(variances)[..., None], third[..., None] / sds**3)
        return np.asarray(block.basis @ (sds * scores).reshape(shape)).reshape(deviations.shape)

    @property
    def _likelihood(self) -> MixedLikelihood:
        return cast(MixedLikelihood, self.model.likelihood)

    @property
    def _sample(self) -> MixedSample:
        return cast(MixedSample, self._get_posterior())

    @cached_property
    def _sample_indices(self) -> np.ndarray:
        """The point of the posterior's sample behind each of `points`. A large system gets fewer repeats."""
        weights, is_large = self._sample.weights, self._likelihood.design.value_count > 2**18
        return np.repeat(
            np.flatnonzero(weights > 1e-6 / len(weights)),
            1 if is_large else max(POINT_COUNT // len(weights), 1),
        )

    @cached_property
    def _anchors(self) -> _Anchors:
        likelihood, sample = self._likelihood, self._sample
        value_count = likelihood.design.value_count + likelihood.design.structure.offsets[-1] * len(
            likelihood.linear_axes
        )
        count = min(BUDGET_NANOSECONDS / likelihood.effect_cost, _MAX_ANCHOR_VALUES / value_count)
        w, linear = sample.working_points, likelihood.linear_axes
        with np.errstate(all="ignore"):
            features = np.nan_to_num(sample.compute_features(w))
        count = int(np.clip(count, _MIN_ANCHORS, min(_MAX_ANCHORS, 160 * len(features)))) or 1
        nearest, centers = cluster_points(features, sample.weights, w, count)
        with np.errstate(all="ignore"):
            points, factors, _ = Chart(self.model, likelihood, is_signed=False).convert(centers)
            conditionals = likelihood.condition_effects(points, factors)
        return _Anchors(conditionals, nearest, (w - centers[nearest])[:, linear])

    @cached_property
    def _variances(self) -> np.ndarray:
        """Those of the normal approximation at each anchor."""
        conditionals = self._anchors.conditionals
        return np.asarray(
            conditionals.factorization.compute_variances() * np.square(conditionals.scale)[:, None]
        )

    @cached_property
    def _standardized_variances(self) -> np.ndarray:
        """The `_variances` of the standardised columns' effects, in a model that is not normal."""
        blocks, conditionals = self._likelihood.blocks, self._anchors.conditionals
        if not any(block.columns for block in blocks if block.grouping):
            return self._variances
        return conditionals.factorization.map_effects(
            [np.eye(len(b.basis)) for b in blocks]
        ).compute_variances()

    @cached_property
    def _moments(self) -> tuple[np.ndarray, ...]:
        """Each anchor's mass, and for its points the first three cumulants of every effect."""
        anchors, weights = self._anchors, self._sample.weights
        _, scale, mean, slopes, cumulants, _ = anchors.conditionals
        extra, third = np.zeros((2, *mean.shape)) if cumulants is None else cumulants
        variances = self._variances + extra
        masses = np.bincount(anchors.nearest, weights, len(scale))
        for index in np.flatnonzero(masses > 1e-200).tolist():
            offsets = anchors.offsets[is_member := anchors.nearest == index]
            covariance = offsets.T * weights[is_member] @ offsets / masses[index]
            variances[index] += np.vecdot(slopes[index] @ covariance, slopes[index])
        is_kept = (masses > 1e-200) & np.isfinite(variances.sum(axis=1) + mean.sum(axis=1))
        return masses[is_kept] / masses[is_kept].sum(), mean[is_kept], variances[is_kept], third[is_kept]

    def _build_marginals(self, block: LatentBlock, effect_index: int) -> LevelMarginals:
        level_count = len(self.get_levels(block).labels)
        start = self._likelihood.design.structure.offsets[self._likelihood.blocks.index(block)]
        return _NormalMixtures(self, block, effect_index, start + effect_index * level_count, level_count)


class _NormalMixtures(LevelMarginals):
    def __init__(
        self,
        posterior: MixedEffectPosterior,
        block: LatentBlock,
        effect_index: int,
        start: int,
        level_count: int,
    ) -> None:
        scale = posterior.model.batch.units.take(0).get_transform(block.parameter).scale
        super().__init__(block.parameter, np.arange(level_count), Transform(REAL, 0.0, scale))
        self._posterior, self._block, self._effect_index, self._start = posterior, block, effect_index, start

    def _count_mixture_components(self) -> int:
        return len(self._posterior._moments[0])

    def _compute_mixture(self, levels: range | None) -> tuple[ConditionalPosteriors, np.ndarray]:
        if levels is None:
            points, weights = self._posterior._sample.select_points(2**12)
            model = self._posterior.model
            q = {c.name: c.u_to_q(0, u) for c, u in zip(model.coordinates, points, strict=True)}
            sd = self._block.compute_sds(q, model.batch.units.take(0))[self._effect_index] + 0 * weights
            return ConditionalPosteriors(0 * sd[:, None], sd[:, None]), weights
        weights, mean, variances, third = self._posterior._moments
        span = slice(self._start + levels.start, self._start + levels.stop)
        sd, table = np.sqrt(variances[:, span]), None
        if third[:, span].any():
            values = _skew_scores(_TABLE_SCORES, (third[:, span] / sd**3)[..., None])
            table = values, _TABLE_SCORES + 0 * values
        return ConditionalPosteriors(mean[:, span], sd, table), weights


def _skew_scores(scores: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Map normal scores to a shifted lognormal of mean 0, variance 1 and about this `skewness`."""
    shape = np.copysign(np.clip(np.abs(skewness) / 3, 1e-6, _MAX_SKEWNESS / 3), skewness)
    return np.asarray(
        np.expm1(shape * scores - shape * shape / 2) / np.copysign(np.sqrt(np.expm1(shape * shape)), shape)
    )
