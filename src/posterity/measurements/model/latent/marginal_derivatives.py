"""Derivatives of a likelihood with one random intercept integrated out, by Louis's identity.

Write an effect as its prior sd times a standard normal score. Given the score, a level is an ordinary
regression. The gradient is the posterior mean of that regression's over the score, and the Hessian is the
mean Hessian plus the covariance of the gradient.

Where a level has much data those two nearly cancel, which amplifies the error of the quadrature. So the score
is measured from an origin that follows its posterior as the coordinates move. That leaves the exact result
unchanged, and only the posterior's departure from normality in the covariance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity.inference.latent.level_nodes import LevelNodes
from posterity.measurements.model.design_rows import DesignRows
from posterity.measurements.model.latent.base import LevelRows

_MIN_CURVATURE = 0.1  # of a level's log posterior, as a fraction of the prior's, where it is a divisor


class MarginalDerivatives(NamedTuple):
    """At each point, by the coordinates and then by the log of the prior sd."""

    gradient: np.ndarray
    hessian: np.ndarray


def differentiate_marginal(
    data: Sequence[LevelRows],
    parameter_index: int,
    points: np.ndarray,
    prior_sd: np.ndarray,
    nodes: LevelNodes,
    counts: np.ndarray,
    step: float,
) -> MarginalDerivatives:
    """Differentiate the log likelihood of some levels.

    Args:
        parameter_index: that of the family's parameter to which the effects are added.
        counts: how many levels each one stands for.
        step: of the differences, for a family without analytic derivatives.
    """
    (effects, probabilities, *_), size, level_count = nodes, points.shape[1] + 1, len(counts)
    gradients, hessian = np.zeros((size, *effects.shape)), np.zeros((len(points), size, size))
    # By the effect: the first derivative, the second, and the mean mixed one with each coordinate.
    slopes, curvatures = np.zeros((2, *effects.shape))
    mixed = np.zeros((size, len(points), level_count))
    for part in data:
        rows, parameters = part.rows, list(dict.fromkeys([parameter_index, *part.rows.free_parameters]))
        first, second = _differentiate_rows(rows, points, part.expand_levels(effects), parameters, step)
        slopes += part.sum_by_level(first[0], level_count)
        curvatures += part.sum_by_level(second[0, 0], level_count)
        mean_second = np.einsum("ijnpr,npr->ijpr", second, part.expand_levels(probabilities))
        weighted_second = mean_second[:, :, :, None] * (part.expand_levels(counts) * rows.weights)
        predictors = [rows.predictors[parameter] for parameter in parameters]
        matrices = [predictor.get_matrix(len(part.levels)) for predictor in predictors]
        for i, ((span, *_), matrix) in enumerate(zip(predictors, matrices, strict=True)):
            gradients[span] += part.sum_by_level(matrix[:, None, None] * first[i], level_count)
            mixed[span] += part.sum_by_level(matrix[:, None] * mean_second[0, i], level_count)
            weighted_effects = np.einsum(
                "npr,npr->pr", second[0, i], part.expand_levels(probabilities * effects * counts)
            )
            hessian[:, span, -1] += (weighted_effects * rows.weights) @ matrix.T
            for j, other in enumerate(predictors):
                hessian[:, span, other.span] += (matrix * weighted_second[i, j]) @ matrices[j].T

    # The derivative of an effect by the log of the prior sd is the effect itself.
    gradients[-1], by_scale = slopes * effects, (curvatures * effects + slopes) * probabilities
    mixed[-1], hessian[:, -1] = by_scale.sum(axis=0), hessian[:, :, -1]
    hessian[:, -1, -1] = (by_scale * effects).sum(axis=0) @ counts

    prior_precision = prior_sd[:, None] ** -2.0
    precision = prior_precision - (curvatures * probabilities).sum(axis=0)
    divisor = np.maximum(precision, _MIN_CURVATURE * prior_precision)
    origin_slopes = mixed / divisor
    gradients += origin_slopes[:, None] * (slopes - effects * prior_precision)
    hessian += (origin_slopes * (counts * (2 * divisor - precision))).swapaxes(
        0, 1
    ) @ origin_slopes.transpose(1, 2, 0)
    means = np.einsum("cnpl,npl->cpl", gradients, probabilities)
    deviations = (gradients - means[:, None]) * np.sqrt(probabilities * counts)
    deviations = deviations.transpose(2, 0, 1, 3).reshape(len(points), size, -1)
    return MarginalDerivatives((means @ counts).T, hessian + deviations @ deviations.mT)


def _differentiate_rows(
    rows: DesignRows, points: np.ndarray, effects: np.ndarray, parameters: list[int], step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' derivatives by `parameters`, of which the first has the `effects` added."""
    q = rows.compute_predictors(points)
    q[parameters[0]] = q[parameters[0]] + effects
    by_row = rows.differentiate_rows(q, parameters, np.full((1, len(parameters)), step), with_values=False)
    first, second = by_row.gradient, by_row.hessian
    if not np.isfinite(second.sum()):
        is_finite = np.isfinite(second).all(axis=(0, 1))  # other nodes have no weight
        first, second = np.where(is_finite, first, 0), np.where(is_finite, second, 0)
    return first, second
