"""Special functions for log densities that stay accurate for very large shapes and counts."""

import numpy as np
from scipy import special

from posterity.distributions.saddlepoint import LARGE_SHAPE, compute_gamma_score, invert_gamma_score
from posterity.numerics import Numeric

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
# For large shapes, SciPy truncates the series of the gamma cdf too early below a probability of 3e-6.
_MIN_SCIPY_GAMMA_CDF = 1e-5


def log_gamma_peak(a: Numeric) -> np.ndarray:
    """Return `a log(a) - a - log(gamma(a))`: the maximum log density of `log(y)` for `y ~ Gamma(a)`."""
    log_a = np.log(a)
    r = 1 / np.maximum(a, 20)
    series = r * (1 / 12 - r * r * (1 / 360 - r * r * (1 / 1260 - r * r / 1680)))
    return np.where(a < 20, a * (log_a - 1) - special.gammaln(a), log_a / 2 - LOG_SQRT_2PI - series)


def log_gamma_kernel(a: Numeric, offset: Numeric) -> np.ndarray:
    """Return `log(y**a * exp(-y) / gamma(a))` at `log(y) = log(a) + offset`."""
    return log_gamma_peak(a) + a * (offset - np.expm1(offset))


def log_beta_kernel(a: Numeric, b: Numeric, log_p: Numeric, log_q: Numeric) -> np.ndarray:
    """Return `log(p**a * q**b / beta(a, b))`, where `q = 1 - p`."""
    a_offset, b_offset = log_p + np.log1p(b / a), log_q + np.log1p(a / b)
    return log_gamma_kernel(a, a_offset) + log_gamma_kernel(b, b_offset) - log_gamma_peak(a + b)


def log_expit(z: Numeric) -> np.ndarray:
    """Return `-log(1 + exp(-z))`; several times faster than SciPy's on large arrays."""
    return np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z)))


def log_complement(log_p: Numeric) -> np.ndarray:
    """Return `log(1 - p)`."""
    return np.log(-np.expm1(log_p))


def log_hazard_cdf(log_hazard: Numeric) -> np.ndarray:
    """Return `log(1 - exp(-h))` from the logarithm of the cumulative hazard `h`."""
    return np.where(log_hazard < -36, log_hazard, log_complement(-np.exp(log_hazard)))


def correct_gamma_cdf(a: Numeric, y: Numeric, cdf: np.ndarray) -> np.ndarray:
    """Return SciPy's `cdf = gammainc(a, y)`, recomputed in the lower tail of a large shape `a`."""
    is_inaccurate = (a >= LARGE_SHAPE) & (cdf < _MIN_SCIPY_GAMMA_CDF)
    if not np.count_nonzero(is_inaccurate):
        return cdf
    with np.errstate(all="ignore"):
        return np.where(is_inaccurate & (cdf > 0), special.ndtr(compute_gamma_score(a, y / a)), cdf)


def compute_gamma_quantile(a: Numeric, p: Numeric) -> np.ndarray:
    """Return the quantile at `p` of the gamma distribution with shape `a` and rate 1."""
    quantile = special.gammaincinv(a, p)
    is_inaccurate = (a >= LARGE_SHAPE) & (p < _MIN_SCIPY_GAMMA_CDF)
    if not np.count_nonzero(is_inaccurate):
        return quantile
    with np.errstate(all="ignore"):
        return np.where(is_inaccurate, a * invert_gamma_score(a, special.ndtri(p)), quantile)


def log_gamma_cdf(a: Numeric, log_y: Numeric) -> np.ndarray:
    """Return the logarithm of the regularised lower incomplete gamma function, even where `y` underflows."""
    y = np.exp(log_y)
    direct = np.asarray(np.log(correct_gamma_cdf(a, y, special.gammainc(a, y))))
    if not np.any(log_y < -36):
        return direct
    return np.where(log_y < -36, a * log_y - special.gammaln(a + 1), direct)


def log_gamma_sf(a: Numeric, log_y: Numeric) -> np.ndarray:
    """Return the logarithm of the regularised upper incomplete gamma function."""
    y = np.exp(log_y)
    direct = np.asarray(np.log(special.gammaincc(a, y)))
    if not (np.any(log_y < -36) or np.any((direct < -700) & (a > 0))):
        return direct
    large_y = (a - 1) * log_y - y - special.gammaln(a) - np.log1p((1 - a) / y)
    small_y = log_complement(a * log_y - special.gammaln(a + 1))
    return np.where(log_y < -36, small_y, np.where((direct < -700) & (y < np.inf), large_y, direct))
