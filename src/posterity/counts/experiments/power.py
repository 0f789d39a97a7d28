"""The sample size at which a planned effect is detected with a given probability."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, inf, sqrt

import numpy as np
from scipy import special

from posterity.belief.successes import log_beta_binomial
from posterity.columns import Floats
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.sequential import (
    PRIMARY_ALPHA,
    compare_counts,
    compute_welch_df,
    find_boundary,
)
from posterity.numerics import find_first_integer

DEFAULT_PROB_BEST, DEFAULT_POWER = 0.975, 0.8
MAX_SEQUENTIAL_FACTOR = 2.5  # at this multiple of a default plan, `clear` has the default power
MAX_UNITS = 1e15
MIN_EVENTS_FOR_NORMAL = 100  # expected in an arm; with fewer, the power is summed over all counts
MAX_ENUMERATED_COUNTS = 1_000_000  # pairs of counts in that sum
SIMULATED_TESTS = 1024  # quasi-random tests from which the power with several arms is averaged

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(32)
NORMAL_NODES, NORMAL_WEIGHTS = _NODES, _WEIGHTS / _WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class PowerAnalysis:
    """A test in which arm 0 has the effect `difference`, and the other arms equal the baseline.

    Attributes:
        relative_sizes: the size of each arm over that of the smallest.
        rate, sd: the baseline's rate, or else the standard deviation of a unit's value.
        residual_fraction: the fraction of the variance that the covariate leaves.
        prob_best: what arm 0 must reach; None if it must be `clear`.
    """

    relative_sizes: Floats
    rate: float | None
    sd: float | None
    difference: float
    residual_fraction: float
    power: float
    prob_best: float | None

    def find_size(self) -> float:
        """Return the units in the smallest arm, or infinity if that is above `MAX_UNITS`."""
        if self.rate is None or self.prob_best is None or self.relative_sizes.max() == 1:
            return self._find_nominal_size()
        size = self._find_nominal_size()
        if self.prob_best < DEFAULT_PROB_BEST or self.power < DEFAULT_POWER:
            return size
        # With few events in the small arm, `prob_best` is reached early by chance or through the prior.
        sequential_size = replace(self, prob_best=None, power=DEFAULT_POWER).find_size()
        return max(size, float(np.ceil(sequential_size / MAX_SEQUENTIAL_FACTOR)))

    def _find_nominal_size(self) -> float:
        spread = sqrt(self._variances[0] + self._variances[1:].max())
        if self.rate is not None and self.relative_sizes.max() > 1:
            # The variance of a rate changes with the rate, which cancels only between arms of equal size.
            successes, trials = self.relative_sizes * self._rates, self.relative_sizes
            unit_z = np.abs(compare_counts(successes[:1], trials[:1], successes[1:], trials[1:]).z).min()
            spread = abs(self.difference) * sqrt(self.residual_fraction) / unit_z if unit_z else inf
        z_power = float(special.ndtri(self.power))
        critical_z = 3.5 if self.prob_best is None else self._find_critical_z(self.prob_best)
        if not abs(self.difference) * sqrt(MAX_UNITS) > (critical_z + z_power) * spread:
            return inf
        size = max(ceil(((critical_z + z_power) * spread / self.difference) ** 2), 2)
        if self.prob_best is None:
            return self._search_size(self._compute_sequential_power, 2, 16 * size + 1000)
        if self.rate is None:
            return self._search_size(
                lambda n: self._compute_t_power(n, spread, critical_z), size, 4 * size + 1000
            )
        events = size * self.relative_sizes * self._rare_rates
        is_exact_possible = (
            len(events) == 2
            and self.residual_fraction == 1
            and np.prod(4 * events + 50) < MAX_ENUMERATED_COUNTS
        )
        if events.min() >= MIN_EVENTS_FOR_NORMAL or not is_exact_possible:
            return size
        return self._search_size(self._compute_exact_power, max(size // 2, 2), 4 * size + 1000)

    @property
    def _rates(self) -> Floats:
        assert self.rate is not None
        return self.rate + self.difference * (np.arange(len(self.relative_sizes)) == 0)

    @property
    def _rare_rates(self) -> Floats:
        return self._rates if self._rates[:2].sum() < 1 else 1 - self._rates

    @property
    def _variances(self) -> Floats:
        """The variance of each arm's estimate when the smallest arm has one unit."""
        unit_variances = self._rates * (1 - self._rates) if self.sd is None else self.sd**2
        return unit_variances * self.residual_fraction / self.relative_sizes

    def _search_size(self, compute_power: Callable[[float], float], start: float, limit: float) -> float:
        def is_sufficient(sizes: Floats, _: np.ndarray) -> np.ndarray:
            return np.array([size >= 2 and not compute_power(size) < self.power for size in sizes])

        return float(find_first_integer(is_sufficient, 1, start, limit)[0])

    def _find_critical_z(self, prob_best: float) -> float:
        """Return the z that a two-arm test would need, to be as demanding as `prob_best` among all arms."""
        if len(self.relative_sizes) == 2:
            return float(special.ndtri(prob_best))
        from scipy.optimize import brentq
        from scipy.stats import qmc

        errors = np.sqrt(self._variances / (self._variances[0] + self._variances[1:].max()))
        competitors = special.ndtri(qmc.Sobol(len(errors) - 1, rng=0).random(SIMULATED_TESTS)) * errors[1:]
        # For each draw of the other arms' estimates, find the estimate with which arm 0 reaches prob_best.
        low = competitors.max(axis=1) - 1
        high = low + 2 - special.ndtri((1 - prob_best) / len(errors))
        for _ in range(14):
            middle = (low + high) / 2
            margins = (middle[:, None] + errors[0] * NORMAL_NODES)[:, :, None] - competitors[:, None]
            is_reached = special.ndtr(margins / errors[1:]).prod(axis=2) @ NORMAL_WEIGHTS >= prob_best
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        required, error = (low + high) / 2, max(errors[0], 1e-9)
        effect = brentq(lambda effect: special.ndtr((effect - required) / error).mean() - self.power, -50, 50)
        return float(effect - special.ndtri(self.power))

    def _compute_t_power(self, size: float, spread: float, critical_z: float) -> float:
        """Cochran's approximation to the Behrens-Fisher quantile, against a noncentral t."""
        pair = [0, 1 + int(self._variances[1:].argmax())]
        variance_fractions, df = self._variances[pair] / spread**2, size * self.relative_sizes[pair] - 1
        critical_t = variance_fractions @ special.stdtrit(df, special.ndtr(critical_z))
        noncentrality = min(abs(self.difference) / spread * sqrt(size), 1e5)
        return float(
            1 - special.nctdtr(compute_welch_df(variance_fractions[0], *df), noncentrality, critical_t)
        )

    def _compute_exact_power(self, size: float) -> float:
        """Return the probability that the better of two arms reaches `prob_best`, summed over all counts."""
        order = np.argsort(self._rare_rates)
        rates, sizes = self._rare_rates[order], np.ceil(size * self.relative_sizes[order])
        counts = [
            np.arange(min(n * p + 8 * sqrt(n * p) + 8, n) // 1 + 1) for n, p in zip(sizes, rates, strict=True)
        ]
        low_counts, high_counts = counts
        with np.errstate(all="ignore"):
            # Under uniform priors, P(high > low) is a beta-binomial distribution function of high's count.
            log_terms = log_beta_binomial(
                high_counts, sizes[1] + 1, low_counts[:, None] + 1, sizes[0] - low_counts[:, None] + 1
            )
        low_pmf, high_pmf = (
            np.diff(special.betaincc(k + 1, np.maximum(n - k, 1e-300), p), prepend=0)
            for k, n, p in zip(counts, sizes, rates, strict=True)
        )
        return float(low_pmf @ (np.cumsum(np.exp(log_terms), axis=1) >= self.prob_best) @ high_pmf)

    def _compute_sequential_power(self, size: float) -> float:
        """Return the probability that arm 0 is `clear` at one look, with `PRIMARY_ALPHA`."""
        sizes, variances = size * self.relative_sizes, self._variances / size
        pair_variances, alpha = variances[0] + variances[1:], PRIMARY_ALPHA / len(sizes)
        if self.rate is not None and self.residual_fraction == 1:
            successes = sizes * self._rates
            expected_z, information = compare_counts(successes[:1], sizes[:1], successes[1:], sizes[1:])
            # The skewness of few counts shifts the statistic by up to a sixth of its value.
            skewness = np.abs(1 - 2 * self._rates) / np.sqrt(np.maximum(sizes**2 * variances, 1))
            shift = abs(skewness[0] - skewness[1:]) / 6
            margins = np.abs(expected_z) - shift - find_boundary(information, alpha)
            noise = np.maximum(self._compute_z_variances(sizes, expected_z) - 1, 0)
        else:
            df = compute_welch_df(variances[0] / pair_variances, sizes[0] - 1, sizes[1:] - 1)
            boundary = find_boundary(sizes[0] * sizes[1:] / (sizes[0] + sizes[1:]), alpha)
            critical_t = np.minimum(-special.stdtrit(df, special.ndtr(-boundary)), 1e100)
            pooled = (variances[0] * sizes[0] ** 2 + variances[1:] * sizes[1:] ** 2) / (sizes[0] * sizes[1:])
            critical_t = critical_t * np.sqrt(
                np.maximum(pooled / pair_variances, 1)
            )  # as in compute_evidence
            margins = abs(self.difference) / np.sqrt(pair_variances) - np.abs(critical_t)
            noise = critical_t**2 / (2 * df)  # the standard error is itself estimated
        shared = variances[0] / pair_variances  # the comparisons with all other arms share arm 0's error
        scores = (margins + np.sqrt(shared) * NORMAL_NODES[:, None]) / np.sqrt(
            np.maximum(1 - shared + noise, 1e-2)
        )
        return float(NORMAL_WEIGHTS @ special.ndtr(scores).prod(axis=1))

    def _compute_z_variances(self, sizes: Floats, expected_z: Floats) -> Floats:
        """Return the variance of `compare_counts` for arm 0 against each other arm, by the delta method."""
        rates = np.clip(self._rates, 1e-300, 1 - 1e-16)
        pooled = special.logit((sizes[0] * rates[0] + sizes[1:] * rates[1:]) / (sizes[0] + sizes[1:]))
        log_odds, count_variances = special.logit(rates), sizes * rates * (1 - rates)
        first = (log_odds[0] - pooled) ** 2 * count_variances[0]
        return divide_or_zero(first + (log_odds[1:] - pooled) ** 2 * count_variances[1:], expected_z**2)
