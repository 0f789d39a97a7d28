"""Weights that give a few points the mean and covariance of a large sample (exponential tilting)."""

import numpy as np
from scipy import special

_MAX_ITERATIONS, _TOLERANCE = 12, 1e-7


def count_moments(dimension: int) -> int:
    """Return the number of distinct means and covariances."""
    return dimension * (dimension + 3) // 2


def tilt_weights(
    points: np.ndarray, weights: np.ndarray, target_points: np.ndarray, target_weights: np.ndarray
) -> np.ndarray | None:
    """Return the weights nearest to `weights` that match the target's moments; None if none are found.

    The average of a quadratic function is then exact. Points are given as coordinates by points.
    """
    mean = target_points @ target_weights
    factor = np.linalg.qr((target_points.T - mean) * np.sqrt(target_weights)[:, None], mode="r")
    try:
        whitened = np.linalg.solve(factor.T, points - mean[:, None])
        i, j = np.tril_indices(len(points))
        features = np.vstack([whitened, whitened[i] * whitened[j] - (i == j)[:, None]])
        log_weights = np.log(weights)
        for _ in range(_MAX_ITERATIONS):  # Newton's method on the dual problem
            weights = special.softmax(log_weights)
            residuals = features @ weights
            if np.abs(residuals).max() < _TOLERANCE:
                return np.asarray(weights)
            centered = features - residuals[:, None]
            log_weights = (
                log_weights - np.linalg.solve((centered * weights) @ centered.T, residuals) @ features
            )
    except np.linalg.LinAlgError:
        pass
    return None
