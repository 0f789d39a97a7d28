"""The closed form for exact normal or lognormal values: a level enters only by its mean and its precision."""

from collections.abc import Sequence

import numpy as np

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.conditionals import ConditionalPosteriors
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.latent.base import BLOCK_SIZE, LevelIndex, LevelRows, MarginalLikelihood
from posterity.measurements.model.terms.latent import LatentBlock

_LEVEL_COST = 12.0  # nanoseconds for one level at one point
_MIN_LEVELS_TO_MERGE = 20  # of one precision, for each coefficient


class NormalMarginalLikelihood(MarginalLikelihood):
    """Arrays here are levels by points, since there are often few levels."""

    def __init__(
        self, block: LatentBlock, builder: DesignBuilder, level_index: LevelIndex, data: LevelRows
    ) -> None:
        super().__init__(block, builder, level_index)
        rows, counts = data.rows, level_index.counts
        (mu, sigma), (x,), is_lognormal = rows.predictors, rows.limits, rows.family.support.low == 0
        self._mu_span, self._sigma_span = mu.span, sigma.span
        x, weights = np.log(x) if is_lognormal else x, rows.weights * counts[data.levels]
        self._total_weight = weights.sum()
        self._constant = -weights @ (LOG_SQRT_2PI + sigma.offset + is_lognormal * x)
        # A row's residual is `[1, z] @ table`. Its precision is `precision` over the square of a free sigma.
        table = np.vstack([x - mu.offset, -mu.get_matrix(len(x))])
        precision = np.exp(-2 * np.asarray(sigma.offset)) + 0 * x
        self._precision = data.sum_by_level(precision, len(counts))
        self._means = (data.sum_by_level(table * precision, len(counts)) / self._precision).T
        within = table - self._means.T[:, data.levels]
        self._within_products = (within * (weights * precision)) @ within.T
        self._merged = _merge_levels(self._precision, self._means, counts)

    @staticmethod
    def is_applicable(data: Sequence[LevelRows]) -> bool:
        """Rows may have their own known `sigma`, but a formula for it leaves no summary of a level."""
        rows = data[0].rows
        is_exact = len(data) == 1 and rows.kind is RowKind.EXACT
        return is_exact and rows.family.is_gaussian and rows.predictors[1].matrix is None

    @property
    def cost(self) -> float:
        size = len(self._within_products)
        return (_LEVEL_COST + size / 4) * len(self._merged[0]) + size**2

    def integrate_effects(self, points: np.ndarray, prior_sd: np.ndarray) -> np.ndarray:
        coefficients, log_sigma = self._split_points(points)
        inverse_variance = np.exp(-2 * log_sigma)
        deviance = (coefficients * (self._within_products @ coefficients)).sum(axis=0) * inverse_variance
        variance_ratio = prior_sd * prior_sd * inverse_variance
        for block in split_into_blocks(len(self._merged[0]), max(BLOCK_SIZE // 2 // len(points), 1)):
            precision, means, counts = (part[block] for part in self._merged)
            inflation = precision[:, None] * variance_ratio + 1  # of the variance of a level's mean
            squares = np.square(means @ coefficients)
            squares /= inflation
            deviance += precision @ squares * inverse_variance + counts @ np.log(inflation, out=inflation)
        return np.asarray(self._constant - self._total_weight * log_sigma - deviance / 2)

    def compute_conditionals(
        self, points: np.ndarray, prior_sd: np.ndarray, levels: range
    ) -> ConditionalPosteriors:
        coefficients, log_sigma = self._split_points(points)
        span = slice(levels.start, levels.stop)
        precision = self._precision[span, None] * np.exp(-2 * log_sigma)
        variance = 1 / (precision + prior_sd**-2.0)
        return ConditionalPosteriors(
            (variance * precision * (self._means[span] @ coefficients)).T, np.sqrt(variance).T
        )

    def estimate_conditional_cost(self, levels: range) -> float:
        return _LEVEL_COST * len(levels)

    def _split_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `[1, z]` for `mu`, and the logarithm of a free `sigma`, or zero."""
        coefficients = np.ones((len(self._within_products), len(points)))
        coefficients[1:] = points.T[self._mu_span]
        return coefficients, points.T[self._sigma_span].sum(axis=0)


def _merge_levels(precision: np.ndarray, means: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return fewer levels with the same likelihood; their means are scaled to stand for their `counts`.

    Of levels with one precision, only their number and the sums of products of their means matter.
    """
    means, size = means * np.sqrt(counts)[:, None], means.shape[1]
    if len(means) < _MIN_LEVELS_TO_MERGE * size:
        return precision, means, counts
    distinct, inverse, frequencies = np.unique(precision, return_inverse=True, return_counts=True)
    is_common = frequencies >= _MIN_LEVELS_TO_MERGE * size
    is_kept = ~is_common[inverse]
    parts = [(precision[is_kept], means[is_kept], counts[is_kept])]
    for index in np.flatnonzero(is_common):
        members = inverse == index
        triangle = np.linalg.qr(means[members], mode="r")
        parts.append((np.full(size, distinct[index]), triangle, np.full(size, counts[members].sum() / size)))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
