"""The covariance of a curve's parameters at a least-squares minimum, from the linearised curve."""

import numpy as np

from posterity.measurements.curves.least_squares import LeastSquaresProblem, compute_jacobian, sum_squares
from posterity.measurements.curves.ridges import may_have_ridges, whiten_parameters

# A parameter is unidentified if less than this fraction of its Jacobian column is orthogonal to the others.
_NONLINEAR_RANK_TOLERANCE = 1e-7
_LINEAR_RANK_TOLERANCE = 1e-12  # these columns have no finite-difference error


def compute_covariance_factor(
    problem: LeastSquaresProblem, values: np.ndarray, noise_sd: float
) -> tuple[np.ndarray, bool]:
    """Return a square root of the covariance matrix, and whether the data identify every parameter.

    An unidentified parameter gets a standard error of about its own magnitude.
    """
    if may_have_ridges(problem) and (whitened := whiten_parameters(problem, values)):
        return whitened[0] * noise_sd, True
    derivatives, order = compute_jacobian(problem, values), [*problem.linear, *problem.nonlinear]
    magnitudes, dimension = np.where(values == 0, 1.0, np.abs(values)), len(values)
    max_slopes = np.nan_to_num(np.abs(derivatives).max(axis=1), nan=0, posinf=0)
    column_scales = np.where(max_slopes > 0, max_slopes, 1 / magnitudes)
    scaled = np.nan_to_num(derivatives / column_scales[:, None], posinf=0, neginf=0)[order]
    augmented = np.vstack([scaled.T, np.zeros((dimension, dimension))])
    tolerances = np.where(np.isin(order, problem.linear), _LINEAR_RANK_TOLERANCE, _NONLINEAR_RANK_TOLERANCE)
    pivots = np.abs(np.diagonal(np.linalg.qr(augmented, mode="r")))
    is_identified = pivots > tolerances * np.linalg.norm(scaled, axis=1)
    for k in np.flatnonzero(max_slopes == 0).tolist():
        magnitudes[k] = _measure_plateau(problem, values, k, magnitudes[k], noise_sd)
    augmented[-dimension:] = np.diag(~is_identified * (noise_sd / magnitudes / column_scales)[order])
    factor = np.empty((dimension, dimension))
    factor[order] = np.linalg.inv(np.linalg.qr(augmented, mode="r")) * noise_sd / column_scales[order, None]
    return factor, bool(is_identified.all())


def _measure_plateau(
    problem: LeastSquaresProblem, values: np.ndarray, index: int, max_step: float, noise_sd: float
) -> float:
    """Return how far a parameter with zero derivative, such as a step's location, moves at constant cost."""
    steps = max_step * np.geomspace(1e-14, 1, 60)
    offsets = np.multiply.outer([1, -1], steps).reshape(-1, 1) * np.eye(len(values))[index]
    costs = sum_squares(problem._replace(linear=()).compute_residuals(np.vstack([values, values + offsets])))
    raises_cost = (costs[1:] - costs[0] > noise_sd**2).reshape(2, -1).all(axis=0)
    return float(steps[raises_cost.argmax()] if raises_cost.any() else max_step)
