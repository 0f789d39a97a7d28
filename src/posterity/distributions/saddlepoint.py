"""Asymptotic formulas that keep the beta and gamma distributions accurate for very large shapes."""

import numpy as np
from scipy import special

from posterity.numerics import Numeric

# From this shape on, r* is accurate to 1e-8, while SciPy's series are slow or truncated too early.
LARGE_SHAPE = 1e5


def log_minus_digamma(x: Numeric) -> np.ndarray:
    """Return `log(x) - digamma(x)`."""
    r = 1 / np.maximum(x, 100)
    series = r * (1 / 2 + r * (1 / 12 - r * r * (1 / 120 - r * r / 252)))
    return np.where(x < 100, np.log(x) - special.digamma(x), series)


def compute_r_star(
    offset: Numeric, deficit: Numeric, slope: Numeric, sd: Numeric, asymmetry: Numeric
) -> np.ndarray:
    """Return Barndorff-Nielsen's r*, the normal score of a point under a nearly normal density.

    Args:
        offset: the point minus the mode.
        deficit: the log density at the mode minus that at the point.
        slope: the derivative of `deficit`.
        sd: the standard deviation implied by the curvature at the mode.
        asymmetry: the third derivative of `deficit` at the mode, divided by the second.
    """
    signed_root = np.sign(offset) * np.sqrt(2 * np.maximum(deficit, 0))
    correction = np.where(
        np.abs(offset) < 1e-5, asymmetry * sd / 3, np.log(slope * sd / signed_root) / signed_root
    )
    return np.where(np.isfinite(correction), signed_root + correction, signed_root)


def compute_gamma_score(a: Numeric, ratio: Numeric) -> np.ndarray:
    """Return the normal score of `ratio` times the mean of a gamma distribution with a large shape `a`."""
    offset = np.clip(np.log(ratio), -1, 1)  # hundreds of standard deviations
    relative_offset = np.expm1(offset)
    return compute_r_star(offset, a * (relative_offset - offset), a * relative_offset, a**-0.5, 1)


def invert_gamma_score(a: Numeric, score: np.ndarray) -> np.ndarray:
    """Return the `ratio` at which `compute_gamma_score` is `score`."""
    # The score is nearly linear in the cube root of the ratio (Wilson-Hilferty).
    step = 1 / (3 * a**0.5)
    cube_root = 1 + score * step
    for _ in range(4):
        cube_root = cube_root + (score - compute_gamma_score(a, cube_root**3)) * step
    return np.where(np.isinf(score), np.maximum(score, 0), cube_root**3)
