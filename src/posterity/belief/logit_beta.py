"""The beta distribution on the logit scale, `t = log(p / (1 - p))`.

On that scale both tails keep full precision and the density is log-concave. Swapping `a` with `b` and `t`
with `-t` gives the upper tail. Arguments broadcast; callers suppress NumPy's floating-point warnings.
"""

import numpy as np
from scipy import special

from posterity.belief.quadrature import map_blocks
from posterity.distributions.saddlepoint import LARGE_SHAPE, compute_r_star
from posterity.distributions.special import log_gamma_peak
from posterity.numerics import Numeric

_BLOCK_SIZE = 16_000  # quantiles solved together, so that the temporaries stay in the CPU cache
_MAX_LOGIT = 600.0  # beyond this exp(t) nears overflow, and the log density is linear in t


def logpdf_at_mode(a: Numeric, b: Numeric) -> np.ndarray:
    """Return the log density at the mode, `t = log(a / b)`."""
    return log_gamma_peak(a) + log_gamma_peak(b) - log_gamma_peak(a + b)


def log_density_deficit(a: Numeric, b: Numeric, t: Numeric) -> np.ndarray:
    """Return the log density at the mode minus that at `t`."""
    offset = t - np.log(a / b)
    clipped = np.minimum(np.maximum(offset, -_MAX_LOGIT), _MAX_LOGIT)
    p, q = a / (a + b), b / (a + b)
    # The floors only matter where the smaller of p and q is lost to rounding.
    left = np.maximum(np.log1p(q * np.expm1(-clipped)), np.log(p))
    right = np.maximum(np.log1p(p * np.expm1(clipped)), np.log(q))
    return a * (left + np.maximum(clipped - offset, 0)) + b * (right + np.maximum(offset - clipped, 0))


def logpdf(a: Numeric, b: Numeric, t: Numeric) -> np.ndarray:
    """Return the log density of `t`."""
    return logpdf_at_mode(a, b) - log_density_deficit(a, b, t)


def logpdf_derivative(a: Numeric, b: Numeric, t: Numeric) -> np.ndarray:
    """Return the derivative of the log density."""
    return a * special.expit(-t) - b * special.expit(t)


def cdf(a: Numeric, b: Numeric, t: Numeric) -> np.ndarray:
    """Return the probability below `t`."""
    a, b, t = np.broadcast_arrays(a, b, t)
    is_large = np.minimum(a, b) >= LARGE_SHAPE
    is_regular = ~(is_large | (t > 7) | (t < -_MAX_LOGIT))
    tail = np.ones(t.shape)
    tail[is_regular] = special.betainc(a[is_regular], b[is_regular], special.expit(t[is_regular]))
    underflows = is_regular & (tail < 1e-240)  # SciPy's intermediate products underflow here
    if underflows.any() or not is_regular.all():
        for mask, method in (
            (underflows, _far_tail_cdf),
            (is_large, _saddlepoint_cdf),
            (~is_large & (t > 7), lambda a, b, t: special.betaincc(b, a, special.expit(-t))),
            (~is_large & (t > _MAX_LOGIT), lambda a, b, t: -np.expm1(logpdf(a, b, t) - np.log(b))),
            (~is_large & (t < -_MAX_LOGIT), lambda a, b, t: np.exp(logpdf(a, b, t)) / a),
        ):
            if mask.any():
                tail[mask] = method(a[mask], b[mask], t[mask])
    return tail


def cdf_and_sf(a: Numeric, b: Numeric, t: Numeric) -> tuple[np.ndarray, np.ndarray]:
    """Return the cdf and sf at `t`, from one evaluation of the incomplete beta function."""
    left = t < np.log(a / b)
    outer = cdf(np.where(left, a, b), np.where(left, b, a), np.where(left, t, -t))
    return np.where(left, outer, 1 - outer), np.where(left, 1 - outer, outer)


def ppf(a: Numeric, b: Numeric, q: Numeric) -> np.ndarray:
    """Return the `t` that has probability `q` below it."""
    a, b, q = np.broadcast_arrays(a, b, q)
    is_lower = q <= 0.5
    reflected = (np.where(is_lower, *pair).ravel() for pair in ((a, b), (b, a), (q, 1 - q)))
    t = map_blocks(_solve_lower_quantile, _BLOCK_SIZE, *reflected, threads=True)
    return np.where(is_lower, 1, -1) * t.reshape(q.shape)


def _saddlepoint_cdf(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> np.ndarray:
    offset, sd = t - np.log(a / b), np.sqrt(1 / a + 1 / b)
    odds_change = np.expm1(offset)
    slope = a * b * odds_change / (a + b + a * odds_change)
    return special.ndtr(compute_r_star(offset, log_density_deficit(a, b, t), slope, sd, (b - a) / (a + b)))


def _far_tail_cdf(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Return the cdf by its continued fraction, which needs only a few terms in the far tail."""
    x, fraction = special.expit(t), np.ones(len(t))
    for m in (3, 2, 1, 0):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1) * fraction)
        if m:
            fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m) * fraction)
    return np.exp(logpdf(a, b, t) - np.log(a * fraction))


def _solve_lower_quantile(a: np.ndarray, b: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Solve `log(cdf(t)) = log(q)`. The left side is concave, so Newton's method converges."""
    z = special.ndtri(q)
    t = np.where(np.isfinite(z), _approximate_quantile(a, b, z), z)
    # For large shapes the Cornish-Fisher expansion needs no refinement.
    active = np.flatnonzero(np.isfinite(z) & (np.minimum(a, b) < 30 * np.maximum(1 + z * z, 4)))
    a, b, target = a[active], b[active], np.log(q[active])
    mode_logpdf = logpdf_at_mode(a, b)
    for _ in range(100):
        if not active.size:
            break
        current = t[active]
        tail = cdf(a, b, current)
        log_density = mode_logpdf - log_density_deficit(a, b, current)
        slope = logpdf_derivative(a, b, current)
        log_tail = np.where(tail > 1e-305, np.log(tail), log_density - np.log(slope))
        hazard = np.where(tail > 1e-305, np.exp(log_density - log_tail), slope)
        residual = target - log_tail
        halley = 0.5 * residual * (slope / hazard - 1)
        # Apply Halley's correction only near the root.
        t[active] = current + residual / hazard / np.where(np.abs(halley) < 0.3, 1 + halley, 1)
        keep = np.abs(residual) > 3e-4 * np.minimum(1, hazard)
        active, a, b, target, mode_logpdf = active[keep], a[keep], b[keep], target[keep], mode_logpdf[keep]
    return t


def _approximate_quantile(a: np.ndarray, b: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the Cornish-Fisher expansion of the quantile; only its normal term where it would diverge."""
    k2, k3, k4, k5, k6 = (
        a_term + sign * b_term
        for a_term, b_term, sign in zip(
            _approximate_polygammas(a), _approximate_polygammas(b), (1, -1, 1, -1, 1), strict=True
        )
    )
    sd = np.sqrt(k2)
    g1, g2, g3, g4 = k3 / (k2 * sd), k4 / (k2 * k2), k5 / (k2 * k2 * sd), k6 / (k2 * k2 * k2)
    z2, g1_squared = z * z, g1 * g1
    even = g1 * (z2 - 1) / 6 + g3 * ((z2 - 6) * z2 + 3) / 120
    even += g1 * (g1_squared * ((12 * z2 - 53) * z2 + 17) / 324 - g2 * ((z2 - 5) * z2 + 2) / 24)
    odd = g2 * (z2 - 3) / 24 - g1_squared * (2 * z2 - 5) / 36 + g4 * ((z2 - 10) * z2 + 15) / 720
    odd -= g2 * g2 * ((3 * z2 - 24) * z2 + 29) / 384 + g1 * g3 * ((2 * z2 - 17) * z2 + 21) / 180
    odd += g1_squared * (
        g2 * ((14 * z2 - 103) * z2 + 107) / 288 - g1_squared * ((252 * z2 - 1688) * z2 + 1511) / 7776
    )
    converges = 8 * np.minimum(a, b) > np.maximum(z2, 3)
    return special.digamma(a) - special.digamma(b) + sd * (z + np.where(converges, even + z * odd, 0))


def _approximate_polygammas(x: np.ndarray) -> list[np.ndarray]:
    """Return polygamma of orders 1 to 5 by one recurrence step and Stirling's series; rough for small x."""
    inverse, shifted_inverse = 1 / x, 1 / (x + 1)
    inverse_power, shifted_power, factorial, polygammas = inverse, np.ones_like(x), 1, []
    for order in range(1, 6):
        inverse_power = inverse_power * inverse
        shifted_power = shifted_power * shifted_inverse
        factorial = factorial * order
        value = inverse_power + shifted_power * (
            1 / order + shifted_inverse * (0.5 + shifted_inverse * ((order + 1) / 12))
        )
        polygammas.append((-1) ** (order + 1) * factorial * value)
    return polygammas
