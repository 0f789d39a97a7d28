"""Design-based inference for survey weights.

The weighted likelihood gives the estimate, but its curvature is not that estimate's precision. The sandwich
(linearisation) covariance is, for independently sampled rows. So the likelihood is replaced by the Student-t
density of the estimate, and the rest of the engine turns that into Wald intervals and joint beliefs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.links import Link, Transform
from posterity.distributions.priors import Prior
from posterity.errors import Message, NoAnswerError, Option
from posterity.inference.density import Derivatives, differentiate_numerically, split_points, stack_points
from posterity.measurements.data.rows import SAMPLING_WEIGHT
from posterity.measurements.estimation.estimates import search_estimates
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.estimation.starts import Starts
from posterity.measurements.model.design_likelihood import DesignLikelihood
from posterity.measurements.model.likelihood import Likelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import compute_log_probabilities
from posterity.numerics import Numeric

_SCORE_STEP = 1e-3  # in standard deviations
_MIN_VARIANCE_RATIO = 1e-8  # to the model-based one; a level with a single row has a score of exactly zero


class Sandwich(NamedTuple):
    """The covariance of the weighted estimates, on their link scales and in the order of the model's axes."""

    covariance: np.ndarray
    degrees_of_freedom: float


@dataclass(frozen=True)
class _LinkFlatPrior(Prior):
    """The default prior, under which a credible interval is the Wald interval on the link scale."""

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        return np.asarray(0 * value - transform.domain.log_jacobian(transform.domain.to_coordinate(value)))

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric]:
        return 0.0, 0.0

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return "flat on the link scale"


class StudentLikelihood(Likelihood):
    """A multivariate Student-t density of the standardised coefficients, which is 0 at its `center`."""

    has_derivatives = is_local = True

    def __init__(self, center: np.ndarray, covariance_factor: np.ndarray, degrees: float) -> None:
        self._center, self.degrees, self._whitening = center, degrees, np.linalg.inv(covariance_factor)
        self._exponent = (degrees + len(center)) / 2

    @property
    def cost(self) -> float:
        return 20.0 + len(self._center) ** 2 / 10

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        whitened = (stack_points(coordinates) - self._center) @ self._whitening.T
        return np.asarray(-self._exponent * np.log1p(np.vecdot(whitened, whitened) / self.degrees))

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives:
        whitened = (points - self._center) @ self._whitening.T
        total = (self.degrees + np.vecdot(whitened, whitened))[:, None]
        slope = whitened @ self._whitening / total
        hessian = (
            2 * slope[:, None] * slope[..., None] - self._whitening.T @ self._whitening / total[..., None]
        )
        value = self.compute_values(group_indices, split_points(points))
        return Derivatives(value, -2 * self._exponent * slope, 2 * self._exponent * hessian)

    def differentiate_normal(self, points: np.ndarray) -> Derivatives:
        """Return the derivatives of the normal log density that has the same centre and scale matrix."""
        whitened = (points - self._center) @ self._whitening.T
        hessian = -self._whitening.T @ self._whitening
        return Derivatives(np.vecdot(whitened, whitened) / -2, -whitened @ self._whitening, hessian[None])

    def compute_log_mixing_density(self, log_ratios: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the log density of the log of the gamma variable that multiplies that normal's precision."""
        whitened = (points - self._center) @ self._whitening.T
        log_values = log_ratios + np.log((self.degrees + np.vecdot(whitened, whitened)) / 2)
        return np.asarray(self._exponent * log_values - np.exp(log_values) - special.gammaln(self._exponent))


def apply_sandwich(model: Model, estimates: Estimates) -> tuple[Model, Estimates, Sandwich]:
    """Return the design-based model of one group, given the `estimates` under its weighted likelihood."""
    mle, specification, row_count = estimates.mle, model.specification, float(model.batch.n[0])
    degrees = row_count - len(model.names) + bool(model.spread)
    if mle.status[0] or degrees < 1:
        cause = " needs a finite MLE and more rows than coefficients; merge rare levels, or use fewer terms"
        raise NoAnswerError(Message(Option("weight_type", "sampling"), cause))
    matrix = model.standardization.matrix if model.standardization else np.eye(len(model.names))
    center = model.standardization.invert(mle.q)[0] if model.standardization else mle.q[0]
    factor = _compute_covariance_factor(model, center, estimates)
    q_factor, se = matrix @ factor, np.empty_like(mle.se)
    for axis, coordinate in enumerate(model.coordinates):
        domain, shift, scale = coordinate.get_transform(0)
        slope = scale * np.exp(domain.log_jacobian(shift + scale * mle.q[0, axis]))
        se[0, axis] = slope * np.linalg.norm(q_factor[axis])

    priors = {
        k: p if k in specification.chosen else _LinkFlatPrior() for k, p in specification.priors.items()
    }
    design_based = Model(replace(specification, priors=priors), model.batch)
    design_based.likelihood, design_based.funnel = StudentLikelihood(center, factor, degrees), None
    start = Starts.from_result(model, estimates.mode)  # the user's priors may exclude the MLE
    if not model.has_user_priors:
        start = Starts(model.group_indices, design_based.q_to_u(model.group_indices, mle.q), q_factor[None])
    estimates = search_estimates(design_based, start)._replace(
        mle=mle._replace(se=se, log_density=np.zeros(1))
    )
    return design_based, estimates, Sandwich(q_factor @ q_factor.T, degrees)


def _compute_covariance_factor(model: Model, center: np.ndarray, estimates: Estimates) -> np.ndarray:
    """Return a factor of the sandwich covariance of the standardised coefficients, at their MLE `center`."""
    if isinstance(model.likelihood, DesignLikelihood):
        scores, hessian = _differentiate_design(model, model.likelihood, center)
    else:
        scores, hessian = _differentiate_terms(model, center, estimates)
    observations, row_count = model.batch.observations, model.batch.n[0]
    # Equal rows are merged, so each total is a multiple of one row's weight, which has a mean of 1.
    totals = np.concatenate([rows.weights[0] for rows in observations])
    weights = np.concatenate([rows.columns[SAMPLING_WEIGHT][0] for rows in observations])
    weights = weights * (np.sum(totals / weights) / row_count)
    try:
        bread_factor = np.linalg.inv(np.linalg.cholesky(-hessian)).T
    except np.linalg.LinAlgError:
        raise NoAnswerError("the weighted likelihood has no distinct maximum; use fewer terms") from None
    whitened = bread_factor.T @ scores * np.sqrt(totals * weights * row_count / (row_count - 1))
    meat = whitened @ whitened.T + _MIN_VARIANCE_RATIO * np.eye(len(center))
    return np.asarray(bread_factor @ np.linalg.cholesky(meat))


def _differentiate_design(
    model: Model, likelihood: DesignLikelihood, center: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's score, as coefficients by rows, and the Hessian of their weighted sum."""
    likelihood.adapt(center[None], 0.0)
    scores, hessian = [], np.zeros((len(center), len(center)))
    for rows in DesignLikelihood.from_batch(likelihood.builder, model.batch).rows:
        free, row_count = rows.free_parameters, len(rows.weights)
        by_row = rows.differentiate_rows(rows.compute_predictors(center[None]), free, likelihood.steps[None])
        hessian += rows.apply_chain_rule(by_row, len(center)).hessian[0]
        scores.append(np.zeros((len(center), row_count)))
        for parameter, gradient in zip(free, by_row.gradient, strict=True):
            predictor = rows.predictors[parameter]
            scores[-1][predictor.span] = predictor.get_matrix(row_count) * gradient
    return np.hstack(scores), hessian


def _differentiate_terms(
    model: Model, center: np.ndarray, estimates: Estimates
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for any terms, by differences along the axes of the posterior's covariance."""
    mode = estimates.mode
    after, before = (
        model.standardize_points(
            model.u_to_working(mode.point + sign * _SCORE_STEP * mode.covariance_factor[0].T)
        )
        for sign in (1, -1)
    )
    steps = (after - before) / 2
    differences = _evaluate_rows(model, center + steps) - _evaluate_rows(model, center - steps)
    log_likelihood = partial(_evaluate_total, model)
    hessian = differentiate_numerically(log_likelihood, steps.T / _SCORE_STEP)(center[None]).hessian[0]
    return np.linalg.solve(steps, differences.T / 2), hessian


def _evaluate_total(model: Model, points: np.ndarray) -> np.ndarray:
    return np.asarray(model.likelihood.compute_values(model.group_indices, list(points.T[:, None]))[0])


def _evaluate_rows(model: Model, points: np.ndarray) -> np.ndarray:
    """Return each row's log likelihood, as rows by `points` of the standardised coefficients."""
    q = model.standardization.apply(points) if model.standardization else points
    coefficients, values = dict(zip(model.names, q.T[:, None], strict=True)), []
    for rows in model.batch.observations:
        limits, parameters = rows.compute_arguments(
            model.specification, model.batch.units, model.group_indices, coefficients
        )
        values.append(compute_log_probabilities(model.family, rows.key[0], limits, parameters)[0])
    return np.vstack(values)
