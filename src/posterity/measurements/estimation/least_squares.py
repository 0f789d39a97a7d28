"""Estimates for a curve with normal noise, whose least-squares minimum is already the MLE."""

from collections.abc import Callable

import numpy as np

from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.measurements.curves.least_squares import FINAL_CONVERGENCE, minimize_squares, sum_squares
from posterity.measurements.estimation.convergence import select_best
from posterity.measurements.estimation.maximum import Estimates, Maximum, describe_maximum
from posterity.measurements.estimation.modes import collect_modes
from posterity.measurements.estimation.objective import Objective, maximize_objectives
from posterity.measurements.estimation.starts import Starts
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.curve import CurveTerm

MAX_ROUNDING = 1e4  # with more, differences of the density are too noisy to optimise or to slice by
_JUMP_LOG_DENSITY = 10.0  # a decrease over one standard deviation, where a normal density's is a half
_EXACT_FIT_RATIO = 8e-16  # of the residuals to the values, for a curve that fits them exactly


def estimate_least_squares(
    model: Model, curve: CurveTerm, starts: Starts, search: Callable[[Model, Starts], Estimates]
) -> Estimates:
    """Return the estimates from starts at the minima. Under a user's priors, `search` finds the rest."""
    mle = _compute_mle(model, curve)
    if mle.status[0] == ConvergenceStatus.UNBOUNDED:  # there is no noise, and so nothing to optimise
        first = starts.take([0])
        mode = OptimizationResult(
            first.point, np.zeros(1), first.covariance_factor, mle.status, mle.divergence_sign
        )
        return Estimates(mle, mle, mode, {})
    estimates = search(model, starts) if model.has_user_priors else _polish_minima(model, starts)
    # Prefer the observed information to the linearised curve's, if the optimiser found the same maximum.
    observed = estimates.mle
    is_same = (
        not (mle.status[0] or observed.status[0])
        and (np.abs(observed.values - mle.values) < 0.01 * mle.se).all()
    )
    return estimates._replace(mle=mle._replace(se=observed.se) if is_same else mle)


def reset_covariances_at_jumps(model: Model, modes: OptimizationResult, starts: Starts) -> None:
    """Between two rows a step's position has only its prior's curvature, which hides the nearby jumps."""
    for point, value, factor in zip(modes.point, modes.value, modes.covariance_factor, strict=True):
        points = np.vstack([point + factor.T, point - factor.T])
        decreases = value - model.compute_log_posterior(model.group_indices, list(points.T[:, None]))[0]
        if (decreases.reshape(2, -1) > _JUMP_LOG_DENSITY).all(axis=0).any():
            factor[:] = starts.covariance_factor[0]


def _polish_minima(model: Model, starts: Starts) -> Estimates:
    """Under the vague default priors, a minimum serves as the maximum wherever the optimiser fails."""
    values = model.compute_log_posterior(model.group_indices, list(starts.point.T[:, None]))[0]
    status = np.full(len(values), ConvergenceStatus.NO_PROGRESS.value)
    minima = OptimizationResult(starts.point, values, starts.covariance_factor, status, 0 * starts.point)
    objectives = [Objective.POSTERIOR, Objective.MAP, Objective.LIKELIHOOD]
    results = [minima.take(np.arange(len(values))) for _ in objectives]
    if model.specification.rounding < MAX_ROUNDING:
        for result, optimized in zip(results, maximize_objectives(model, starts, objectives), strict=True):
            has_converged = optimized.status == ConvergenceStatus.CONVERGED
            result.put(has_converged, optimized.take(has_converged))
    mode, best_map = (
        select_best(result, starts.group_index, prefer_converged=False) for result in results[:2]
    )
    modes = collect_modes(model, mode, results[0], starts.group_index)
    mle = describe_maximum(model, results[2].take([0]))
    return Estimates(mle, describe_maximum(model, best_map, with_errors=False), mode, modes)


def _compute_mle(model: Model, curve: CurveTerm) -> Maximum:
    """Return the MLE, with the standard errors of the linearised curve."""
    assert curve.initialization is not None
    minima, factors, noise, is_determined, _ = curve.initialization
    problem, values = minima.problem, minima.values[:1]
    if model.has_user_priors and ((values <= problem.low) | (values >= problem.high)).any():
        low, high = np.transpose([c.search_range for c in curve.coefficients])  # the MLE ignores the priors
        problem = problem._replace(low=low, high=high)
        values = problem.solve(
            minimize_squares(problem, values[:, problem.nonlinear], *FINAL_CONVERGENCE)[0]
        )[0]
    n, sigma, names = model.batch.n[0], 1.0, [coefficient.name for coefficient in curve.coefficients]
    by_name = dict(zip(names, values[0], strict=True))
    if model.spread:
        sigma = np.sqrt(sum_squares((problem.y - problem.compute_curves(values)) * problem.scale)[0] / n)
        sigma = by_name[model.spread.name] = sigma * (sigma > _EXACT_FIT_RATIO * np.abs(problem.y).max())
    errors = dict(zip(names, np.hypot.reduce(factors[0], axis=1) * sigma / noise, strict=True))
    values = np.array([[by_name[name] for name in model.names]])
    se = np.array([[errors.get(name, sigma / np.sqrt(2 * n)) for name in model.names]])
    q = np.transpose([c.value_to_q(0, value) for c, value in zip(model.coordinates, values.T, strict=True)])
    signs = -1.0 * (values == 0) * [coordinate is model.spread for coordinate in model.coordinates]
    if not sigma:
        return Maximum(
            values, se * np.nan, q, np.array([np.inf]), np.array([ConvergenceStatus.UNBOUNDED]), signs
        )
    log_likelihood = model.compute_log_likelihood(model.group_indices, list(q.T[:, :, None]))[:, 0]
    status = ConvergenceStatus.CONVERGED if is_determined else ConvergenceStatus.NO_PROGRESS
    return Maximum(values, se if is_determined else se * np.nan, q, log_likelihood, np.array([status]), signs)
