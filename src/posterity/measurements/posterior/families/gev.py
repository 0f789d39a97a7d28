"""The point estimates of the GEV family under its default priors, for exact values."""

import numpy as np

from posterity.distributions.sample import WeightedSample
from posterity.inference.optimization import ConvergenceStatus
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.estimation.objective import Objective
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.heavy_tails import (
    AnalyticObjectives,
    TaylorExpansion,
    estimate_heavy_tailed,
)

_MIN_ABS_XI = 1e-4  # closer to zero, cancellation ruins the second derivatives
# The profile likelihood has a term `d log d`, where `d = 1 + xi`. It is convex for `d` under this over n.
_CONVEX_RANGE = 0.3
_CORNER_OFFSET = 1e-7  # keeps the largest value inside the support, where `xi` tends to -1


def estimate_gev(model: Model) -> Estimates | None:
    return estimate_heavy_tailed(model, _estimate_analytically)


def _estimate_analytically(model: Model) -> tuple[Estimates, np.ndarray]:
    sample = model.batch.sample
    loc, log_scale, xi = model.family.start(sample)
    objectives = AnalyticObjectives(
        model, _expand_log_likelihood, np.array([xi + _MIN_ABS_XI, log_scale, loc]).T
    )
    limits = np.full((model.group_count, 3), -np.inf)
    limits[:, 0] = _CONVEX_RANGE / sample.n - 1
    mle = objectives.maximize(Objective.LIKELIHOOD, objectives.start, limits)
    map_estimate = objectives.maximize(Objective.MAP, objectives.start, limits)
    is_invalid = (np.abs(mle.point[:, 0]) < _MIN_ABS_XI) | (objectives.mode.status > 0)
    is_invalid |= map_estimate.point[:, 0] > model.coordinates[0].link.high
    if not np.count_nonzero(mle.status + map_estimate.status):
        return objectives.build_estimates(mle, map_estimate), is_invalid

    # A search that passed its limit is on the way to xi = -1, beyond which the likelihood is unbounded.
    lacks_mle, is_corner = (result.point[:, 0] < limits[:, 0] for result in (mle, map_estimate))
    is_invalid |= ((mle.status > 0) > lacks_mle) | ((map_estimate.status > 0) > is_corner)
    is_invalid |= is_corner > lacks_mle  # the MAP may then have a maximum near the MLE
    map_estimate.point[is_corner] = _find_corner_map(sample)[is_corner]
    estimates = objectives.build_estimates(mle, map_estimate)
    estimates.mle.values[lacks_mle] = estimates.mle.se[lacks_mle] = mle.value[lacks_mle] = np.nan
    return estimates._replace(
        mle=estimates.mle._replace(status=ConvergenceStatus.UNBOUNDED * lacks_mle),
        map=estimates.map._replace(status=ConvergenceStatus.NO_PROGRESS * is_corner),
    ), is_invalid


def _find_corner_map(sample: WeightedSample) -> np.ndarray:
    """Return the `q` of the MAP at xi = -1, where the distance below the largest value is exponential."""
    maximum, xi = sample.x[:, -1], np.full(len(sample.n), _CORNER_OFFSET - 1)
    scale = (maximum - sample.mean(sample.x)) * sample.n / (sample.n + 1)
    return np.array([xi, np.log(scale), maximum - scale]).T


def _expand_log_likelihood(
    x: np.ndarray, weights: np.ndarray, n: np.ndarray, q: np.ndarray
) -> TaylorExpansion:
    """Return the log likelihood and its derivatives, by the chain rule through the Gumbel variable `g`."""
    xi, log_scale, loc = q[0], q[1], q[2]
    inverse_scale, residuals = np.exp(-log_scale), x - loc
    xi_z = residuals * (xi * inverse_scale)
    by_loc, g = inverse_scale / (1 + xi_z), np.log1p(xi_z) / xi
    by_scale = by_loc * residuals
    # The derivatives of g by xi, and minus those by the log scale and by loc; then g itself, and 1.
    factors = np.empty((5, *x.shape))
    factors[0], factors[1], factors[2], factors[3], factors[4] = (by_scale - g) / xi, by_scale, by_loc, g, 1
    products = ((factors * weights).T.mT @ factors.T).T
    hazard = ((factors * (weights * np.exp(-g))).T.mT @ factors.T).T
    # In `moments`, each row is weighted by the derivative of its log density by g.
    sums, moments = products[4], hazard - (1 + xi) * products
    xi_xi = -(moments[1, 1] + 2 * moments[4, 0]) / xi - 2 * sums[0] - hazard[0, 0]
    xi_scale, xi_loc = moments[1, 1] + sums[1] + hazard[0, 1], moments[1, 2] + sums[2] + hazard[0, 2]
    scale_loc = moments[4, 2] - xi * moments[1, 2] - hazard[1, 2]
    hessian = (
        (xi_xi, xi_scale, xi_loc),
        (xi_scale, moments[4, 1] - xi * moments[1, 1] - hazard[1, 1], scale_loc),
        (xi_loc, scale_loc, -xi * moments[2, 2] - hazard[2, 2]),
    )
    gradient = moments[4, 0] - sums[3], -moments[4, 1] - n, -moments[4, 2]
    return TaylorExpansion(-n * log_scale - (1 + xi) * sums[3] - hazard[4, 4], gradient, hessian)
