"""Exponentials and logarithms for the families' large grids. NumPy vectorizes them only in float32.

The rounding errors are independent between nodes. They move a quantile by about 1e-5 standard deviations,
a hundredth of the tolerance of the quadrature.
"""

import numpy as np

from posterity.inference.grid.lattice import MIN_LOG_DENSITY

_FLOAT32_EPSILON = 2.0**-23
_MAX_FLOAT32_SAMPLE_SIZE = 1000  # the error in a log density is about 2e-7 times the sample size


def choose_dtype(sample_size: float) -> type[np.floating]:
    """Return the narrowest dtype that is accurate for the log density of `sample_size` values."""
    return np.float32 if sample_size <= _MAX_FLOAT32_SAMPLE_SIZE else np.float64


def compute_density(log_density: np.ndarray) -> np.ndarray:
    """Return `exp(max(log_density, MIN_LOG_DENSITY / 2))` in float64, with float32's relative error."""
    root = np.multiply(log_density, 0.25, dtype=np.float32)  # the fourth root is within float32's range
    np.exp(root.clip(MIN_LOG_DENSITY / 8, np.inf, out=root), out=root)  # `np.maximum` is twice as slow
    density = root.astype(np.float64)
    density *= density
    density *= density
    return density


def compute_log1p(x: np.ndarray, one_plus_x: np.ndarray) -> np.ndarray:
    """Return `log1p(x)` at the speed of `log`, by correcting for the rounding of `one_plus_x`.

    `x` is overwritten.
    """
    if x.dtype == np.float64:  # the rounding is negligible
        return np.log(one_plus_x, out=x)
    x -= (buffer := one_plus_x - 1)
    x.clip(-_FLOAT32_EPSILON, _FLOAT32_EPSILON, out=x)  # the correction matters only near 1
    x += np.log(one_plus_x, out=buffer)
    return x
