"""Decide whether data show a dose response, by a multiple contrast test for a monotone trend.

Under a constant response a Hill curve's ec50 and slope are not identified, so the likelihood ratio has no
chi-squared distribution. This test takes the largest of many sigmoid contrasts, and simulates its null
distribution.
"""

import numpy as np
from scipy import special

from posterity.errors import NoAnswerError

_SIGNIFICANCE_LEVEL = 0.05
_STEP_SIGNIFICANCE_LEVEL = 0.001  # if the fitted curve is a step, as most curves fitted to noise are
_MAX_MIDPOINTS = 16
_RELATIVE_WIDTHS = np.array([0.01, 0.08, 0.25])  # of the sigmoids, as fractions of the range of dose ranks
_SIMULATION_COUNT = 4000


def check_trend(p_value: float) -> None:
    """Raise `NoAnswerError` unless the trend with this `p_value` is significant."""
    if p_value > _SIGNIFICANCE_LEVEL:
        raise NoAnswerError(
            f"no dose response: y neither rises nor falls with x beyond its noise (p = {p_value:.2g}), so "
            "there is no ec50 to estimate; test a wider range of doses"
        )


def check_transition(p_value: float, doses: np.ndarray, fitted: np.ndarray) -> None:
    """Raise `NoAnswerError` if a marginal trend has fewer than two doses between the curve's plateaus."""
    fractions = (fitted - fitted.min()) / np.ptp(fitted)
    if p_value > _STEP_SIGNIFICANCE_LEVEL and len(np.unique(doses[np.abs(fractions - 0.5) < 0.45])) < 2:
        raise NoAnswerError(
            f"no dose response: the best curve is a step that barely exceeds the noise (p = {p_value:.2g}), "
            "so there is no ec50 to estimate; add replicates, or test a wider range of doses"
        )


def compute_trend_p_value(
    doses: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    variances: np.ndarray | None = None,
    *,
    precisions: np.ndarray | float = 1.0,
) -> float:
    """Return the p-value for the null hypothesis that the mean of `y` is the same at all `doses`.

    Args:
        counts: the frequency weight of each row.
        variances: the known variance of each row under the null hypothesis; None to estimate a common one.
        precisions: the precision weights, which divide either kind of variance.
    """
    levels, ranks = np.unique(doses, return_inverse=True)
    if len(levels) < 2 or not np.ptp(y):
        return 1.0
    weights = counts * precisions / (1.0 if variances is None else variances)
    midpoints = np.linspace(0.5, len(levels) - 1.5, min(len(levels) - 1, _MAX_MIDPOINTS))
    widths = _RELATIVE_WIDTHS[:, None, None] * (len(levels) - 1)
    sigmoids = special.expit((ranks - midpoints[:, None]) / widths).reshape(-1, len(y))
    contrasts, residuals = (
        (values - np.average(values, axis=-1, weights=weights, keepdims=True)) * np.sqrt(weights)
        for values in (sigmoids, y)
    )
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
    statistic, df = np.abs(contrasts @ residuals).max(), counts.sum() - 1
    if variances is None:  # the statistic is then a correlation
        statistic = min(statistic / np.linalg.norm(residuals), 1.0)
        single_p_value = special.betainc((df - 1) / 2, 0.5, 1 - statistic**2)
    else:
        single_p_value = 2 * special.ndtr(-statistic)
    if (bound := len(contrasts) * single_p_value) < _STEP_SIGNIFICANCE_LEVEL:  # Bonferroni
        return float(bound)

    # Simulate the noise in the span of the contrasts. The rest of it adds only to the residual norm.
    left, singular, _ = np.linalg.svd(contrasts, full_matrices=False)
    rank, rng = np.count_nonzero(singular > 1e-8), np.random.default_rng(0)
    noise = rng.standard_normal((rank, _SIMULATION_COUNT))
    simulated = np.abs((left * singular)[:, :rank] @ noise).max(axis=0)
    if variances is None:
        simulated /= np.sqrt((noise**2).sum(axis=0) + rng.gamma(max(df - rank, 0) / 2, 2, _SIMULATION_COUNT))
    return float(np.mean(simulated >= statistic - 1e-9))
