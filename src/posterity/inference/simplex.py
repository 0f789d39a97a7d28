"""SciPy's Nelder-Mead search, for a maximum at which the density has no derivatives."""

import numpy as np

from posterity.inference.density import PointDensity


def maximize_with_simplex(
    log_density: PointDensity, start: np.ndarray, covariance_factor: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the maximum near `start` and its value, even at a corner or on a boundary of the support."""
    from scipy.optimize import minimize

    def compute_loss(offset: np.ndarray) -> float:
        value = float(log_density((start + covariance_factor @ offset)[None])[0])
        return -value if np.isfinite(value) else np.inf

    dimension, rng = len(start), np.random.default_rng(0)
    best, lowest_loss, stall_count = np.zeros(dimension), np.inf, 0
    for size in (1.0, 0.1, 3.0) * 2:  # a simplex collapses against a boundary, so restart it rotated
        rotation = np.linalg.qr(rng.normal(size=(dimension, dimension))).Q
        simplex = best + size * np.vstack([np.zeros(dimension), rotation])
        options = {"initial_simplex": simplex, "xatol": 1e-8, "fatol": 1e-10, "adaptive": dimension > 2}
        result = minimize(compute_loss, best, method="Nelder-Mead", options=options)
        improvement, best, lowest_loss = lowest_loss - result.fun, result.x, result.fun
        stall_count = 0 if improvement > 1e-7 else stall_count + 1
        if stall_count == min(max(dimension - 1, 1), 3):
            break
    return start + covariance_factor @ best, -lowest_loss
