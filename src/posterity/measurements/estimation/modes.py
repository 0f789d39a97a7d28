"""Find every mode of each posterior that holds mass."""

from collections.abc import Iterator

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.inference.modes import select_distinct_modes
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.measurements.estimation.convergence import select_best
from posterity.measurements.estimation.objective import Objective, maximize_objective
from posterity.measurements.estimation.recovery import (
    refine_without_derivatives,
    restart_from_scattered_points,
    restart_from_wide_points,
)
from posterity.measurements.estimation.starts import Starts, concatenate_starts, find_prior_medians
from posterity.measurements.model.building import MAX_PARAMETERS
from posterity.measurements.model.model import Model


def find_starts_at_priors(model: Model, starts: Starts) -> Starts:
    """Return starts at the medians of the user's priors, if far from the data, and at their modes."""
    first, medians = starts.take(model.group_indices), find_prior_medians(model, model.group_indices)
    user_axes = [axis for axis, c in enumerate(model.coordinates) if c.prior.distribution is not None]
    distant = [axis for axis in user_axes if (np.abs(medians - first.point) > 3 * first.sd)[:, axis].any()]
    # Without derivatives, which holding a coefficient loses, a search among many would be too slow.
    is_small = len(model.coordinates) <= MAX_PARAMETERS and not model.standardization
    parts = [first.take(slice(0))]
    for moved in [[axis] for axis in distant if is_small] + [distant] * (len(distant) > is_small):
        points = first.point.copy()
        points[:, moved] = medians[:, moved]
        other_axes = [axis for axis in range(points.shape[1]) if axis not in moved]
        if (
            other_axes and is_small
        ):  # optimise the other coordinates first, or the search returns to the same mode
            q = model.u_to_q(model.group_indices, points)
            held = model.hold_coefficients({model.names[axis]: q[:, axis] for axis in moved})
            start = Starts(
                model.group_indices,
                points[:, other_axes],
                first.sd[:, other_axes, None] * np.eye(len(other_axes)),
            )
            points[:, other_axes] = maximize_objective(held, start, Objective.POSTERIOR).point
        parts.append(first._replace(point=points))
    return concatenate_starts(
        parts + [start for axis in user_axes for start in _start_at_modes(model, first, axis)]
    )


def find_modes(
    model: Model, results: OptimizationResult, starts: Starts
) -> tuple[OptimizationResult, dict[int, OptimizationResult]]:
    """Return the highest mode of each group, and all the modes of those that have several."""
    mode = select_best(results, starts.group_index, prefer_converged=False)
    if mode.status.any():
        objective, can_restart = Objective.POSTERIOR, not model.likelihood.is_local
        if can_restart and model.regularity < Regularity.NONSMOOTH:
            restart_from_wide_points(model, objective, mode, starts)
        if can_restart and not (model.standardization and np.isfinite(mode.value[0])):
            stalled = np.flatnonzero(mode.status == ConvergenceStatus.NO_PROGRESS)
            restart_from_scattered_points(model, objective, mode, starts, stalled)
        stalled = np.flatnonzero(mode.status == ConvergenceStatus.NO_PROGRESS)
        if model.regularity is not Regularity.NONSMOOTH and not model.specification.latent_blocks:
            refine_without_derivatives(model, objective, mode, starts, stalled)
        mode.covariance_factor[stalled] = starts.covariance_factor[
            stalled
        ]  # integrators find their own widths
    return mode, collect_modes(model, mode, results, starts.group_index)


def collect_modes(
    model: Model, highest: OptimizationResult, results: OptimizationResult, group_indices: np.ndarray
) -> dict[int, OptimizationResult]:
    """Return the distinct modes of the groups that have several. Of others, `highest` gets the heaviest."""
    modes: dict[int, OptimizationResult] = {}
    if len(group_indices) == model.group_count:
        return modes
    converged = np.flatnonzero(results.status == ConvergenceStatus.CONVERGED)
    converged_groups = group_indices[converged]
    distances = np.abs(results.point[converged] - highest.point[converged_groups])
    distant_results = converged[
        (distances > 0.3 * np.minimum(highest.sd[converged_groups], results.sd[converged])).any(axis=1)
    ]
    for index in np.unique(group_indices[distant_results]).tolist():
        candidates = highest.take([index]).concatenate(
            results.take(distant_results[group_indices[distant_results] == index])
        )
        log_width = model.compute_log_funnel_width(
            np.full(len(candidates.value), index), list(candidates.point.T)
        )
        distinct = select_distinct_modes(candidates._replace(value=candidates.value - log_width))
        if len(distinct.value) > 1:
            modes[index] = distinct
        elif highest.status[index] == ConvergenceStatus.CONVERGED:
            highest.put([index], distinct)
    return modes


def _start_at_modes(model: Model, first: Starts, axis: int) -> Iterator[Starts]:
    """Yield a start on each mode of a prior that may have several, or a narrow one."""
    coordinate = model.coordinates[axis]
    for values in coordinate.prior.find_modes():
        mode, beside = coordinate.value_to_u(model.group_indices, np.tile(values, (model.group_count, 1))).T
        points, factors = first.point.copy(), first.covariance_factor.copy()
        points[:, axis] = mode
        factors[:, axis] *= np.fmin(np.abs(beside - mode) / first.sd[:, axis], 1)[:, None]
        yield Starts(first.group_index, points, factors).take(np.isfinite(mode))
