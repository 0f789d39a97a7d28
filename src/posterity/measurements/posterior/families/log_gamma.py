"""The logarithm of a Gamma(n) variable, as which a scale integrates out of the Weibull and the GEV.

`shift` is the distance of that logarithm from its mode.
"""

from functools import cache

import numpy as np
from scipy import special

from posterity.inference.grid.lattice import Lattice
from posterity.numerics import Numeric

MIN_EXPONENT = -60  # its exponential times a small weight is not subnormal in float32
_MAX_SHIFT = 50  # avoids overflow in float32


def build_log_gamma_rule(n: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Return the `shift` of the quadrature nodes and their unnormalized weights, along the last axis."""
    shift = lattice.z / np.sqrt(n)
    return shift, np.exp(n * (shift - np.expm1(shift))) * lattice.weights


def build_short_log_gamma_rule(n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `shift` of five nodes along the last axis, and their weights, for a slowly varying function.

    They are Gauss-Hermite nodes for the cube root of the gamma variable, which is nearly normal.
    """
    (nodes, weights), variance = _get_hermite_rule(), 1 / (9 * n)
    return 3 * np.log(1 - variance + np.sqrt(variance) * nodes), weights


@cache
def _get_hermite_rule() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    return nodes, weights / weights.sum()


def compute_log_gamma_peak(n: np.ndarray) -> np.ndarray:
    """Return the density at `shift = 0`."""
    return np.exp(n * (np.log(n) - 1) - special.gammaln(n))


def compute_log_gamma_kernel(n: np.ndarray, shift: np.ndarray, tilt: Numeric = 0.0) -> np.ndarray:
    """Return the density over its peak, times `exp(tilt * shift)`. The result overwrites `shift`."""
    growth = np.exp(shift.clip(-np.inf, _MAX_SHIFT, out=shift))
    growth -= 1
    growth *= n.astype(shift.dtype)
    shift *= (n + tilt).astype(shift.dtype)
    shift -= growth
    return np.exp(shift.clip(MIN_EXPONENT, np.inf, out=shift), out=shift)
