"""The point estimates of the Student-t family under its default priors, for exact values.

`T` is the sum of `log(1 + ((x - loc) / s) ** 2)` over the rows, where `s = scale * sqrt(df)`.
"""

from math import log, pi

import numpy as np
from scipy import special

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.density import Derivatives
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.estimation.objective import Objective
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.heavy_tails import (
    AnalyticObjectives,
    TaylorExpansion,
    estimate_heavy_tailed,
)

_START = np.array([[log(4), log(0.9), 0.0]])  # standardized data have median 0, and quartiles 1.35 apart
_HEAVY_START = np.array([[log(1.5), log(0.6), 0.0]])
_MAX_BIMODAL_SIZE, _MAX_HEAVY_DEFICIT = 50, 0.6  # the deficit is in log likelihood, against the best so far
_MAX_DF_RATIO = 8.0  # of the MLE to the MAP, above which they may belong to different maxima
_NEARLY_NORMAL_DF, _INFINITE_LOG_DF = 40.0, 30.0
_MIN_DF, _MAX_DF = 0.6, 1e4  # a maximum outside this range is irregular
_ABSORBED_VALUE = 1e300


def estimate_student(model: Model) -> Estimates | None:
    return estimate_heavy_tailed(model, _estimate_analytically)


def _estimate_analytically(model: Model) -> tuple[Estimates, np.ndarray]:
    sample, groups = model.batch.sample, model.group_indices
    objectives = AnalyticObjectives(model, _expand_log_likelihood, _START.repeat(len(groups), axis=0))
    map_estimate = objectives.maximize(Objective.MAP, objectives.start)
    # Where the tails are no heavier than a normal distribution's, that limit is a maximum too.
    squares = np.square(sample.x - (mean := sample.mean(sample.x))[:, None])
    variance = sample.mean(squares)
    is_light = sample.mean(squares * squares) <= 3 * variance * variance
    normal_value = None
    if np.count_nonzero(is_light):
        normal_value = np.where(is_light, -sample.n * (np.log(variance) / 2 + 0.5 + LOG_SQRT_2PI), -np.inf)
    mle = _find_mle(objectives, groups, objectives.start, normal_value)
    # A short sample may have a second maximum at a small df, beside the normal limit or a large df.
    is_normal = is_light if normal_value is None else ~(mle.value > normal_value)
    may_be_bimodal = is_normal | (mle.point[:, 0] - map_estimate.point[:, 0] > log(_MAX_DF_RATIO))
    if len(short := (may_be_bimodal & (sample.n < _MAX_BIMODAL_SIZE)).nonzero()[0]):
        best_values = mle.value if normal_value is None else np.fmax(mle.value, normal_value)
        _search_heavy_tails(objectives, short, best_values[short], map_estimate.point[short], mle)
    if normal_value is not None:
        is_normal = ~(mle.value > normal_value)
        points = np.array([0 * mean + _INFINITE_LOG_DF, np.log(variance) / 2, mean]).T
        sds = np.sqrt([0 * mean, 0.5 / sample.n, variance / sample.n]).T
        mle.point[is_normal], mle.value[is_normal] = points[is_normal], normal_value[is_normal]
        mle.covariance_factor[is_normal] = sds[is_normal, None] * np.eye(3)
    is_invalid = objectives.mode.status + map_estimate.status + mle.status > 0
    is_invalid |= np.minimum(mle.point, map_estimate.point)[:, 0] < log(_MIN_DF)
    is_invalid |= (mle.point[:, 0] > log(_MAX_DF)) > is_normal
    estimates = objectives.build_estimates(mle, map_estimate)
    if normal_value is not None:
        estimates.mle.values[is_normal, 0], estimates.mle.se[is_normal, 0] = np.inf, np.nan
        status, signs = ConvergenceStatus.ASYMPTOTE * is_normal, is_normal[:, None] * np.eye(1, 3)
        estimates = estimates._replace(mle=estimates.mle._replace(status=status, divergence_sign=signs))
    return estimates, is_invalid


def _search_heavy_tails(
    objectives: AnalyticObjectives,
    group_indices: np.ndarray,
    best_values: np.ndarray,
    map_points: np.ndarray,
    mle: OptimizationResult,
) -> None:
    """Update `mle` for the groups that have a maximum at a small df above their `best_values`."""
    start = np.where(map_points[:, :1] < _HEAVY_START[0, 0], map_points, _HEAVY_START)
    values = objectives.expand_likelihood(group_indices, start).value
    if len(near := (values > best_values - _MAX_HEAVY_DEFICIT).nonzero()[0]):
        result = _find_mle(objectives, group_indices[near], start[near], best_values[near])
        is_higher = result.value > best_values[near] + 1e-6
        mle.put(group_indices[near[is_higher]], result.take(is_higher))


def _find_mle(
    objectives: AnalyticObjectives, group_indices: np.ndarray, q: np.ndarray, normal_value: np.ndarray | None
) -> OptimizationResult:
    """Search from `q` in 1 / df, in which the likelihood is nearly quadratic; in log df it levels off.

    A search that nears the normal limit without exceeding its `normal_value` ends with the value NaN.
    """
    start = q.copy()
    start[:, 0] = np.exp(-q[:, 0])
    limits = None if normal_value is None else np.full(len(q), 1 / _NEARLY_NORMAL_DF)

    def differentiate(rows: np.ndarray, points: np.ndarray) -> Derivatives:
        trial = q  # for the start, whose expansion may be stored
        if points is not start:
            trial = points.copy()
            trial[:, 0] = -np.log(points[:, 0])
        expansion = objectives.expand_likelihood(group_indices[rows], trial)
        derivatives = _convert_to_reciprocal(
            expansion, points[:, 0] if expansion.value.ndim else points[0, 0]
        )
        if limits is not None and normal_value is not None:
            if np.count_nonzero(is_absorbed := points[:, 0] < limits[rows]):  # make it look like a maximum
                derivatives.value[is_absorbed], derivatives.gradient[is_absorbed] = _ABSORBED_VALUE, 0
                derivatives.hessian[is_absorbed] = -np.eye(3)
            limits[rows[(derivatives.value > normal_value[rows]) > is_absorbed]] = -np.inf
        return derivatives

    result = objectives.maximize(Objective.LIKELIHOOD, start, differentiate=differentiate)
    result.covariance_factor[:, 0] /= -result.point[:, :1]
    result.point[:, 0] = -np.log(result.point[:, 0])
    result.value[result.value == _ABSORBED_VALUE] = np.nan
    return result


def _convert_to_reciprocal(expansion: TaylorExpansion, reciprocal: np.ndarray) -> Derivatives:
    """Apply the chain rule from log df to its `reciprocal`, 1 / df."""
    value, (by_df, *gradient), ((df_df, df_scale, df_loc), by_scale, by_loc) = expansion
    df_scale, df_loc = df_scale / -reciprocal, df_loc / -reciprocal
    hessian = (
        ((df_df + by_df) / (reciprocal * reciprocal), df_scale, df_loc),
        (df_scale, *by_scale[1:]),
        (df_loc, *by_loc[1:]),
    )
    return TaylorExpansion(value, (by_df / -reciprocal, *gradient), hessian).to_derivatives()


def _expand_log_likelihood(
    x: np.ndarray, weights: np.ndarray, n: np.ndarray, q: np.ndarray
) -> TaylorExpansion:
    """Return the log likelihood and its derivatives. `t_b` is that of `T` by `b = log s`, and so on."""
    log_df, log_scale, loc = q[0], q[1], q[2]  # unpacking an array is several times as slow
    half_df, s = np.exp(log_df) / 2, np.exp(log_scale + log_df / 2)
    y = (x - loc) / s
    squares = y * y
    reciprocal = np.reciprocal(squares + 1.0)
    squared = reciprocal * reciprocal
    terms = np.array([np.log1p(squares), reciprocal, squared, y * reciprocal, y * squared])
    sums = np.vecdot(terms.swapaxes(1, -1), weights.T)
    t, p, pp, yp, ypp = sums if sums.ndim > 1 else sums.tolist()
    t_b, t_loc = 2 * (p - n), -2 * yp / s
    t_bb, t_b_loc, t_loc_loc = 4 * (p - pp), 4 * ypp / s, 2 * (2 * pp - p) / (s * s)

    power = half_df + 0.5
    slope = half_df * (n * (special.psi(power) - special.psi(half_df)) - t)
    trigammas = special.zeta(2.0, np.array([power, half_df]))
    curvature = n * half_df * half_df * (trigammas[0] - trigammas[1])
    by_scale, scale_loc = -n - power * t_b, -power * t_b_loc
    df_scale, df_loc = -half_df * t_b - power * t_bb / 2, scale_loc / 2 - half_df * t_loc
    hessian = (
        (slope + curvature - half_df * t_b - power * t_bb / 4, df_scale, df_loc),
        (df_scale, -power * t_bb, scale_loc),
        (df_loc, scale_loc, -power * t_loc_loc),
    )
    log_normalizer = special.gammaln(power) - special.gammaln(half_df) - log(pi) / 2 - log_scale - log_df / 2
    gradient = slope + by_scale / 2, by_scale, -power * t_loc
    return TaylorExpansion(n * log_normalizer - power * t, gradient, hessian)
