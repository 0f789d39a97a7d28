"""Further attempts for searches that failed: other starts, and methods that need no derivatives."""

from functools import partial
from math import inf, nan

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE
from posterity.distributions.parameters import Role
from posterity.inference.density import PointDensity
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.inference.simplex import maximize_with_simplex
from posterity.measurements.estimation.convergence import classify_results, lacks_spread, select_best
from posterity.measurements.estimation.objective import Objective, evaluate_objective, maximize_objective
from posterity.measurements.estimation.starts import Starts, scatter_starts
from posterity.measurements.model.design_likelihood import DesignLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.base import KnownTerm

_VALUE_TOLERANCE = 1e-6  # in a log density
_PROBE_DISTANCE = 0.1  # standard deviations from a maximum, at which its curvature is checked


def restart_from_wide_points(
    model: Model, objective: Objective, best: OptimizationResult, starts: Starts
) -> None:
    """Search again, for each failure, from a distribution that covers any outlier. Keep what is higher.

    A search that diverged from a poor start ends low. One that diverged for good reason does not.
    """
    has_failed = (best.status != ConvergenceStatus.CONVERGED) & ~lacks_spread(model)
    if model.regularity is Regularity.HEAVY_TAILED:
        # Among ten values or more, no outlier can make a tail look infinitely light.
        is_light_tailed = (best.status == ConvergenceStatus.ASYMPTOTE) & (best.divergence_sign[:, 0] > 0)
        has_failed &= ~is_light_tailed | (model.batch.n < 10)
    if not len(failed := np.flatnonzero(has_failed)):
        return
    points = np.zeros((len(failed), len(model.coordinates)))
    if model.standardization:
        points = (
            model.q_to_u(failed, model.standardization.apply(points))
            if not model.frame
            else points + model.frame.shift
        )
    if (spread := model.spread) and spread.is_direct and spread.natural.domain == POSITIVE:
        axis = model.coordinates.index(spread)
        if spread.parameter.role is Role.SCALE:
            points[:, axis] = np.log1p(np.abs(model.batch.sample.x[failed]).max(axis=1))
        elif spread.parameter.width_power < 0:
            points[:, axis] = -1.0
    result = maximize_objective(model, starts.take(failed)._replace(point=points), objective)
    result = classify_results(model, objective, result)
    is_higher = ~(result.value <= best.value[failed] + _VALUE_TOLERANCE) & (result.value > -inf)
    best.put(failed[is_higher], result.take(is_higher))


def restart_from_scattered_points(
    model: Model, objective: Objective, best: OptimizationResult, starts: Starts, group_indices: np.ndarray
) -> None:
    """Replace these groups' results, where that helps, by searches from points around their starts."""
    for index in group_indices.tolist():
        scattered = scatter_starts(
            model, partial(evaluate_objective, model, objective, index), starts.take([index])
        )
        results = best.take([index]).concatenate(maximize_objective(model, scattered, objective))
        prefer_converged = objective is not Objective.POSTERIOR
        best.put([index], select_best(results, 0 * results.status, prefer_converged=prefer_converged))


def refine_without_derivatives(
    model: Model, objective: Objective, best: OptimizationResult, starts: Starts, group_indices: np.ndarray
) -> None:
    """Continue these groups' searches to the top of a corner or a boundary. They stay marked as stalled."""
    for index in group_indices[np.isfinite(best.value[group_indices])].tolist():
        evaluate = partial(evaluate_objective, model, objective, index)
        if model.regularity is Regularity.NONSMOOTH and isinstance(model.likelihood, DesignLikelihood):
            # A simplex is too slow for many coefficients, so follow the maximum as the corner sharpens.
            start = Starts.from_result(model, best)
            model.likelihood.adapt(model.standardize_points(model.u_to_working(best.point)), 0.0)
            for smoothed in model.likelihood.smooth_corners():
                result = maximize_objective(
                    model.replace_likelihood(smoothed), start, objective, tolerance=1e-4
                )
                start = start._replace(point=result.point)
            best.point[index], best.value[index] = start.point[0], evaluate(start.point)[0]
        else:
            factor = starts.covariance_factor[index]
            best.point[index], best.value[index] = maximize_with_simplex(evaluate, best.point[index], factor)
        best.status[index], best.divergence_sign[index] = ConvergenceStatus.NO_PROGRESS, 0


def select_irregular_maximum(
    model: Model,
    objective: Objective,
    best: OptimizationResult,
    results: OptimizationResult,
    starts: Starts,
    interior: np.ndarray,
) -> OptimizationResult:
    """For one group's likelihood of unknown shape, let a corner or a boundary compete, but not a pole.

    Args:
        best, results: the best of the searches that converged, and all of them.
        interior: a point of high posterior density.
    """
    evaluate = partial(evaluate_objective, model, objective, 0)
    maxima = [best] if _is_regular(evaluate, best) else []
    highest = np.argsort(-np.nan_to_num(results.value, nan=-inf))[:2]
    candidates = [results.take([k]) for k in highest if results.value[k] > best.value[0] + _VALUE_TOLERANCE]
    candidates += [] if maxima else [best.take([0])]
    if candidates and (point := _propose_fallback_point(model)) is not None:
        # It may be on the very boundary of the support, so step inside.
        candidates.append(best.take([0])._replace(point=(point + 1e-10 * (interior - point))[None]))
    for candidate in candidates:
        refine_without_derivatives(model, objective, candidate, starts, model.group_indices)
        result = maximize_objective(model, starts.take([0])._replace(point=candidate.point), objective)
        if result.value[0] > candidate.value[0] - 1e-7 and _is_regular(evaluate, result):
            candidate = result
        elif _is_pole(evaluate, candidate, interior):
            candidate.status[0] = ConvergenceStatus.UNBOUNDED
        maxima.append(classify_results(model, objective, candidate))
    return max(
        maxima, key=lambda maximum: (maximum.status[0] != ConvergenceStatus.UNBOUNDED, maximum.value[0])
    )


def _propose_fallback_point(model: Model) -> np.ndarray | None:
    terms, units = zip(model.family.names, model.specification.terms, strict=True), model.batch.units
    known = {
        name: float(t.compute_predictor({}, {}, units)[0]) for name, t in terms if isinstance(t, KnownTerm)
    }
    guess = model.family.propose_fallback_start(model.batch.sample, known)
    if guess is None:
        return None
    point = np.array([c.q_to_u(0, np.asarray(guess.get(c.natural.name, nan))) for c in model.coordinates])
    return point if np.isfinite(point).all() else None


def _is_regular(evaluate: PointDensity, maximum: OptimizationResult) -> bool:
    """Return whether the density has an asymptote, or decreases as its curvature says, unlike at a corner."""
    if maximum.status[0] != ConvergenceStatus.CONVERGED:
        return bool(maximum.status[0] == ConvergenceStatus.ASYMPTOTE)
    steps = _PROBE_DISTANCE * np.vstack([maximum.covariance_factor[0].T, -maximum.covariance_factor[0].T])
    decreases = maximum.value[0] - evaluate(maximum.point[0] + steps)
    ratios = decreases.reshape(2, -1).sum(axis=0) / _PROBE_DISTANCE**2
    return bool((decreases > 0).all() and (np.abs(np.log(ratios)) < 0.7).all())


def _is_pole(evaluate: PointDensity, maximum: OptimizationResult, interior: np.ndarray) -> bool:
    """Return whether even a tiny step inwards from the maximum loses much density."""
    nearby = maximum.point[0] + np.array([[1e-5], [1e-7]]) * (interior - maximum.point[0])
    return bool(0.05 < maximum.value[0] - evaluate(nearby).max() < inf)
