"""Least squares along ridges that are too ill-conditioned for axis-aligned finite differences.

In sin(2*pi*f*x + phase) over timestamps, a change of f is offset by a change of phase a million times larger,
and differences along each parameter lose that direction to rounding. Differences along an estimate of the
direction improve the estimate, so a few iterations find it.
"""

import numpy as np

from posterity.measurements.curves.least_squares import LeastSquaresProblem, compute_jacobian, sum_squares

_MIN_RELATIVE_OFFSET = 300.0  # max |x| over the range of x, above which such ridges occur
_STEP_EFFECT = 1e-3  # target change of the residuals per finite-difference step, relative to `y_norm`
_MAX_WHITENING_ITERATIONS = 6
_MAX_CONDITION_NUMBER = 1.1  # of the Jacobian in a basis that counts as whitened
_MAX_GAUSS_NEWTON_ITERATIONS = 12
_STEP_FRACTIONS = np.array([1.0, 0.5, 0.1])  # of a Gauss-Newton step, evaluated in one batch


def may_have_ridges(problem: LeastSquaresProblem) -> bool:
    first, last = problem.x[0, [0, -1]]
    return len(problem.nonlinear) > 1 and max(first, -last) > _MIN_RELATIVE_OFFSET * (last - first)


def whiten_parameters(
    problem: LeastSquaresProblem, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a basis of the parameters, as columns, in which the Jacobian is orthonormal, and that Jacobian.

    The linear parameters' columns come first. Return None if the Jacobian is rank-deficient or not finite.
    """
    unprojected, target_effect = problem._replace(linear=()), _STEP_EFFECT * problem.y_norm
    norms = np.linalg.norm(compute_jacobian(problem, values), axis=1)
    steps = np.diag(target_effect / norms)[:, [*problem.linear, *problem.nonlinear]]
    for _ in range(_MAX_WHITENING_ITERATIONS):
        differences = unprojected.compute_residuals(values + steps.T) - unprojected.compute_residuals(
            values - steps.T
        )
        derivatives = differences.T / (2 * target_effect)
        if not np.isfinite(derivatives).all() or np.linalg.matrix_rank(derivatives) < len(values):
            break
        orthonormal, triangle = np.linalg.qr(derivatives)
        steps = steps @ np.linalg.inv(triangle)
        if np.linalg.cond(triangle) < _MAX_CONDITION_NUMBER:
            return steps / target_effect, orthonormal
    return None


def minimize_along_ridges(problem: LeastSquaresProblem, point: np.ndarray) -> np.ndarray:
    """Refine `point` by Gauss-Newton steps in the whitened basis."""
    for _ in range(_MAX_GAUSS_NEWTON_ITERATIONS):
        (values,), (residuals,) = problem.solve(point[None])
        if (whitened := whiten_parameters(problem, values)) is None:
            break
        basis, orthonormal = whitened
        trials = values - np.outer(_STEP_FRACTIONS, basis @ (residuals @ orthonormal))
        trials = problem.clip_points(trials[:, problem.nonlinear])
        costs = sum_squares(problem.compute_residuals(trials))
        if not costs.min() < (1 - 1e-8) * sum_squares(residuals):
            break
        point = trials[costs.argmin()]
    return point
