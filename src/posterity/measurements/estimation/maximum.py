"""Turn the optimiser's results into an MLE or a MAP, or into the reason why there is none."""

from typing import NamedTuple

import numpy as np

from posterity.distributions.categorical import Ordinal
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.measurements.data.summary import EXACT
from posterity.measurements.estimation.convergence import (
    MAX_STANDARD_ERROR,
    classify_results,
    get_coordinate_scales,
    is_outside_search_range,
    select_best,
)
from posterity.measurements.estimation.objective import Objective, maximize_objective
from posterity.measurements.estimation.recovery import (
    refine_without_derivatives,
    restart_from_scattered_points,
    restart_from_wide_points,
    select_irregular_maximum,
)
from posterity.measurements.estimation.starts import Starts
from posterity.measurements.model.model import Model

_MIN_CUTPOINT_DIFFERENCE = 0.01  # times the number of rows; a single row keeps it above 1


class Maximum(NamedTuple):
    """One objective's maximum for each group, in the user's values, as groups by coordinates.

    Attributes:
        q: where it was found, or the last point on the way to it.
        log_density: the maximum itself, less the model's constants.
    """

    values: np.ndarray
    se: np.ndarray
    q: np.ndarray
    log_density: np.ndarray
    status: np.ndarray
    divergence_sign: np.ndarray

    def replace_groups(self, group_indices: np.ndarray, other: Maximum) -> None:
        for field, values in zip(self, other, strict=True):
            field[group_indices] = values[group_indices]


class Estimates(NamedTuple):
    """`mode` is the highest mode of each posterior, and `modes` lists them all where there are several."""

    mle: Maximum
    map: Maximum
    mode: OptimizationResult
    modes: dict[int, OptimizationResult]

    def get_modes(self, group_index: int) -> OptimizationResult:
        return self.modes.get(group_index) or self.mode.take(slice(group_index, group_index + 1))


def select_maximum(
    model: Model, objective: Objective, results: OptimizationResult, starts: Starts, interior: np.ndarray
) -> Maximum:
    """Choose among the searches for an objective, and make up for those that failed.

    Args:
        interior: a point of high posterior density for each group; NaN where there is none.
    """
    best = select_best(classify_results(model, objective, results), starts.group_index, prefer_converged=True)
    batch, regularity, is_mle = model.batch, model.regularity, objective is Objective.LIKELIHOOD
    if is_mle and not (batch.exact_only or model.specification.fixed or batch.column_names):
        _mark_vanishing_spread(model, best)
    if is_mle and isinstance(model.family, Ordinal):
        _mark_merged_cutpoints(model, best)
    needs_check = regularity in (Regularity.NONSMOOTH, Regularity.UNKNOWN)
    if model.specification.latent_blocks or not (best.status.any() or needs_check):
        return describe_maximum(model, best, with_errors=is_mle)

    if not model.likelihood.is_local:
        _restart_failed_searches(model, objective, best, starts, interior)
    if is_mle and model.family.discrete and EXACT in batch.tables and not batch.exact_only:
        # Zeros beside censored counts favour an infinite mean, but their probability stays under 1.
        only_zeros = batch.tables[EXACT][0].max(axis=1) == 0
        best.status[only_zeros & (best.status == ConvergenceStatus.UNBOUNDED)] = ConvergenceStatus.ASYMPTOTE
    has_stalled = best.status == ConvergenceStatus.NO_PROGRESS
    if regularity is Regularity.UNKNOWN:
        point = np.where(np.isnan(interior), starts.point[:1], interior)[0]
        best = select_irregular_maximum(model, objective, best, results, starts, point)
    elif regularity is Regularity.NONSMOOTH:  # the search saw only the smoothed shape
        near = np.flatnonzero(has_stalled | (best.status == ConvergenceStatus.CONVERGED))
        refine_without_derivatives(model, objective, best, starts, near)
        best.status[near] = ConvergenceStatus.CONVERGED
    elif not is_mle or regularity is Regularity.BOUNDED or (model.family.discrete and model.family.link):
        refine_without_derivatives(model, objective, best, starts, np.flatnonzero(has_stalled))
    else:  # a smooth likelihood stops a search only at the boundary of its support
        best.status[has_stalled] = ConvergenceStatus.UNBOUNDED
    return describe_maximum(model, best)


def describe_maximum(model: Model, result: OptimizationResult, *, with_errors: bool = True) -> Maximum:
    """Put maxima into the user's terms: infinite where they diverge, and NaN where nothing can be said."""
    groups, point, sd, status = model.group_indices, result.point, result.sd, result.status
    se = sd.copy() if with_errors else np.nan * sd
    for axis, coordinate in enumerate(model.coordinates if with_errors else ()):
        se[:, axis] *= np.exp(coordinate.compute_log_jacobian(groups, point[:, axis]))
    values, q, log_density = model.u_to_values(groups, point), model.u_to_q(groups, point), result.value
    if np.count_nonzero(status):
        diverges, is_unbounded = result.divergence_sign != 0, status == ConvergenceStatus.UNBOUNDED
        limits = model.u_to_values(groups, np.where(diverges, result.divergence_sign * np.inf, 0))
        values = np.where(diverges, limits, values)
        is_outside = is_outside_search_range(model, Objective.LIKELIHOOD, result)
        is_on_boundary = is_unbounded & (is_outside | ~diverges.any(axis=1))
        is_undetermined = ~diverges & (status == ConvergenceStatus.ASYMPTOTE)[:, None]
        is_undetermined &= sd > MAX_STANDARD_ERROR * get_coordinate_scales(model)
        values[is_on_boundary[:, None] | is_undetermined | (log_density == -np.inf)[:, None]] = np.nan
        se[diverges | is_undetermined | (status > ConvergenceStatus.ASYMPTOTE)[:, None]] = np.nan
        log_density = np.where(is_on_boundary, np.nan, np.where(is_unbounded, np.inf, log_density))
    return Maximum(values, se, q, log_density, status, result.divergence_sign)


def _restart_failed_searches(
    model: Model, objective: Objective, best: OptimizationResult, starts: Starts, interior: np.ndarray
) -> None:
    # A search that failed from its start may succeed from the posterior's mode.
    failed = np.flatnonzero((best.status > ConvergenceStatus.ASYMPTOTE) & np.isfinite(interior).all(axis=1))
    if len(failed) and model.regularity is not Regularity.NONSMOOTH:
        result = maximize_objective(model, starts.take(failed)._replace(point=interior[failed]), objective)
        succeeded = classify_results(model, objective, result).status <= ConvergenceStatus.ASYMPTOTE
        best.put(failed[succeeded], result.take(succeeded))
    if model.regularity < Regularity.NONSMOOTH:
        restart_from_wide_points(model, objective, best, starts)
    restart_from_scattered_points(model, objective, best, starts, np.flatnonzero(best.value == -np.inf))


def _mark_merged_cutpoints(model: Model, best: OptimizationResult) -> None:
    """Where a group has no row at some level, the MLE is on the boundary at which two cutpoints meet."""
    axes = [model.names.index(name) for name in model.family.names if name in model.names]
    differences = np.diff(model.u_to_q(model.group_indices, best.point)[:, axes])
    is_merged = (differences < _MIN_CUTPOINT_DIFFERENCE / model.batch.n[:, None]).any(axis=1)
    best.status[is_merged & (best.status == ConvergenceStatus.CONVERGED)] = ConvergenceStatus.NO_PROGRESS


def _mark_vanishing_spread(model: Model, best: OptimizationResult) -> None:
    """Where one value would suit every censored row, the likelihood levels off before the search can tell."""
    if (spread := model.spread) and spread.natural.domain == POSITIVE and spread.is_direct:
        overlap = np.subtract(*model.batch.find_extremes())
        vanishes = (overlap >= 0) & np.isfinite(overlap) & (best.status != ConvergenceStatus.UNBOUNDED)
        best.divergence_sign[vanishes] = 0
        best.divergence_sign[vanishes, model.coordinates.index(spread)] = -np.sign(
            spread.parameter.width_power
        )
        has_density = EXACT in model.batch.tables
        best.status[vanishes] = ConvergenceStatus.UNBOUNDED if has_density else ConvergenceStatus.ASYMPTOTE
