"""Anytime-valid evidence that one arm is ahead of another: a mixture sequential probability ratio test.

The likelihood ratio of a positive effect to none, averaged over a fixed distribution of effect sizes, is an
e-process. By Ville's inequality it ever reaches `1 / alpha` with probability at most `alpha` if the arm is
not ahead, however often it is evaluated. An effect size is a log odds ratio for counts, and otherwise a
difference in standard deviations.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.columns import Codes, Floats
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.posteriors import ArmPosteriors

ALPHA = 0.05  # the probability of any false claim in a test
PRIMARY_ALPHA = 0.04  # the part of ALPHA for the first metric, if there are other metrics or segments

# Log-uniform, so that the boundary is nearly the same z for small tests of large effects and large tests of
# small ones. Effects outside the usual range have a small weight, so they are found too, but later.
EFFECT_SIZES = np.geomspace(1e-8, 10, 105)
_WEIGHTS = np.where(
    (EFFECT_SIZES > 0.001) & (EFFECT_SIZES < 2.5), 1, np.where(EFFECT_SIZES > 1e-4, 0.05, 0.01)
)
LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())


class Evidence(NamedTuple):
    """Standard normal test statistics, and the Fisher information about the effect size behind each."""

    z: Floats
    information: Floats

    def compute_log_e_values(self) -> Floats:
        """Return the log of the mixture likelihood ratio in favour of a positive effect."""
        drifts = np.sqrt(self.information)[..., None] * EFFECT_SIZES
        return np.logaddexp.reduce(LOG_WEIGHTS + drifts * (self.z[..., None] - drifts / 2), axis=-1)

    def is_significant(self, alpha: float) -> np.ndarray:
        """Return where a positive effect is established at the one-sided, anytime-valid level `alpha`."""
        return self.compute_log_e_values() >= -np.log(alpha)


def allocate_alpha(metric_count: int, segment_count: int) -> tuple[float, float, float]:
    """Split `ALPHA` into that of the first metric, of each other metric, and of each metric in a segment."""
    family_count = (metric_count > 1) + (segment_count > 0)
    if not family_count:
        return ALPHA, 0, 0
    family_alpha = (ALPHA - PRIMARY_ALPHA) / family_count
    return (
        PRIMARY_ALPHA,
        family_alpha / max(metric_count - 1, 1),
        family_alpha / max(metric_count * segment_count, 1),
    )


def compute_evidence(posteriors: ArmPosteriors, unit_counts: Floats, arms: Codes, other: int) -> Evidence:
    """Return the evidence that each of `arms` is higher than the arm `other`."""
    errors, df = posteriors.standard_errors, posteriors.degrees_of_freedom
    first, second = errors[arms] ** 2, errors[other] ** 2
    first_fraction = first / (first + second)
    pair_df = (
        compute_welch_df(first_fraction, df[arms], df[other]) if posteriors.correlation is None else df[arms]
    )
    if posteriors.effective_counts is not None:
        successes, trials = posteriors.effective_counts
        t, information = compare_counts(successes[arms], trials[arms], successes[other], trials[other])
    else:
        differences, difference_errors = posteriors.compute_differences(arms, other)
        first_count, second_count = unit_counts[arms], unit_counts[other]
        information = first_count * second_count / (first_count + second_count)
        # A small arm of a skewed metric often underestimates its variance, so take the pooled one if larger.
        pooled = (first * first_count**2 + second * second_count**2) / (first_count * second_count)
        t = divide_or_zero(differences, difference_errors * np.sqrt(np.maximum(pooled / (first + second), 1)))
    tail = np.maximum(special.stdtr(pair_df, -np.abs(t)), 1e-300)
    return Evidence(-np.sign(t) * special.ndtri(tail), information)


def compare_counts(
    successes: Floats, trials: Floats, other_successes: Floats, other_trials: Floats
) -> Evidence:
    """Return the signed root of the binomial likelihood ratio statistic, which suits rare events too."""
    total = trials + other_trials
    success_rate = divide_or_zero(successes + other_successes, total)
    failure_rate = divide_or_zero((trials - successes) + (other_trials - other_successes), total)
    deviance = sum(
        _compute_deviance(k, n * success_rate) + _compute_deviance(n - k, n * failure_rate)
        for k, n in ((successes, trials), (other_successes, other_trials))
    )
    sign = np.sign(successes * other_trials - other_successes * trials)
    information = success_rate * failure_rate * divide_or_zero(trials * other_trials, total)
    return Evidence(sign * np.sqrt(np.maximum(deviance, 0)), information)


def compute_welch_df(first_fraction: Floats, first_df: Floats, second_df: Floats) -> Floats:
    """Return the degrees of freedom of a difference whose first term has `first_fraction` of the variance."""
    return 1 / (first_fraction**2 / first_df + (1 - first_fraction) ** 2 / second_df)


def find_boundary(information: Floats, alpha: float) -> Floats:
    """Return the least z that is significant at each `information`."""
    low, high = np.zeros(np.shape(information)), np.full(np.shape(information), 64.0)
    for _ in range(30):
        middle = (low + high) / 2
        is_significant = Evidence(middle, information).is_significant(alpha)
        low, high = np.where(is_significant, low, middle), np.where(is_significant, middle, high)
    return high


def _compute_deviance(observed: Floats, expected: Floats) -> Floats:
    """Return the Poisson deviance, without cancellation between large counts."""
    excess = observed - expected
    return 2 * (special.xlog1py(observed, np.maximum(divide_or_zero(excess, expected), -1 + 1e-16)) - excess)
