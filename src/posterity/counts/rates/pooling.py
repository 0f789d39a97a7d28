"""A hierarchical beta-binomial model of the groups' rates.

The rates are taken to come from one beta(a, b), of unknown mean and strength (`a + b`). A priori the mean
is uniform, and `sqrt(1 / a + 1 / b)`, about the spread of the groups' log odds, is exponential with mean 1,
which suits rare events as well as common ones. Intervals include the uncertainty of both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, nan
from typing import Any

import numpy as np
from scipy import special

from posterity.belief import Beta, JointDistribution, Probability
from posterity.belief.quadrature import map_blocks
from posterity.belief.successes import log_beta_binomial
from posterity.counts.rates.mixture import BetaMixture, BetaPriors, match_beta_moments
from posterity.errors import Message
from posterity.inference.density import FunctionDensity
from posterity.inference.grid.posterior import GridPosterior
from posterity.inference.modes import select_distinct_modes
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult, maximize_density

MAX_LOG_GAMMA_TRIALS = 1e7  # trials beyond which a sum of log gamma functions would lose too many digits
MIN_STIRLING_ARGUMENT = 5e3  # from here on, one term of Stirling's series is exact
BLOCK_SIZE = 30_000  # terms of the likelihood that are held in memory together
# When the logarithms of a and b are known to within this, their uncertainty only widens a group's
# posterior a little, and one beta distribution with the same mean and variance can stand for the mixture.
NARROW_LOG_SD = 0.07

type GroupKey = tuple[int | str, int, int]


class BetaBinomialLikelihood:
    """The beta-binomial log likelihood, up to a constant. It needs only how often each count occurs."""

    def __init__(self, successes: np.ndarray, trials: np.ndarray, frequencies: np.ndarray) -> None:
        is_small = trials < MAX_LOG_GAMMA_TRIALS
        self.large = successes[~is_small], trials[~is_small], frequencies[~is_small]
        self.terms = float(frequencies @ np.where(is_small, trials + 1, np.sqrt(trials)))
        self.histograms = []
        for counts in (successes, trials - successes, trials):
            values, index = np.unique(counts[is_small], return_inverse=True)
            self.histograms.append((values, np.bincount(index, frequencies[is_small])))

    def __call__(self, rows: np.ndarray, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """Return its value at the log strength and the log odds of the mean."""
        strength = np.exp(coordinates[0])
        a, b = strength * special.expit(coordinates[1]), strength * special.expit(-coordinates[1])
        successes, failures, trials = (
            _sum_terms(lambda x, values=values: _compute_log_rising_factorial(x, values), weights, start)
            for start, (values, weights) in zip((a, b, strength), self.histograms, strict=True)
        )
        k, n, frequencies = self.large
        large = _sum_terms(lambda a, b: log_beta_binomial(k, n, a, b), frequencies, a, b)
        return np.asarray(successes + failures - trials + large)

    def compute_log_posterior(self, rows: np.ndarray, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        log_strength, log_odds = coordinates
        log_mean_prior = special.log_expit(log_odds) + special.log_expit(-log_odds)
        log_spread = -(log_strength + log_mean_prior) / 2
        return self(rows, coordinates) + log_mean_prior + log_spread - np.exp(log_spread)


def _compute_log_rising_factorial(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return `log(x (x + 1) ... (x + count - 1))` for a column of `x`, without large terms cancelling."""
    terms, large = np.empty((len(x), len(count))), x[:, 0] >= MIN_STIRLING_ARGUMENT
    terms[~large] = special.gammaln(x[~large] + count) - special.gammaln(x[~large])
    x, total = x[large], x[large] + count
    terms[large] = (total - 0.5) * np.log1p(count / x) + count * (np.log(x) - 1) - count / (12 * x * total)
    return terms


def _sum_terms(
    term: Callable[..., np.ndarray], weights: np.ndarray, *parameters: np.ndarray
) -> np.ndarray | float:
    """Return the weighted sum of the terms at each point, without holding all terms of all points."""
    if not len(weights):
        return 0.0
    flat = (parameter.reshape(-1, 1) for parameter in parameters)
    sums = map_blocks(lambda *part: term(*part) @ weights, BLOCK_SIZE // len(weights), *flat)
    return sums.reshape(parameters[0].shape)


@dataclass(frozen=True, eq=False)
class HierarchicalPrior(JointDistribution):
    """The common prior that is learnt from each distinct pair of counts, with the groups' `frequencies`.

    That prior ties the groups' rates together, so it is their `JointDistribution`. A group's key
    is `(index, successes, trials)`.
    """

    successes: np.ndarray
    trials: np.ndarray
    frequencies: np.ndarray
    covers_tails = True

    def compute_posterior(self, successes: np.ndarray | float, trials: np.ndarray | float) -> Probability:
        """Return the belief about groups of the pool; counts of zero give that about a new group."""
        priors = self._hyperposterior[0]
        mixture = BetaMixture(priors, successes, trials)
        logs = np.log([priors.strength * priors.success, priors.strength * priors.failure])
        log_sds = np.sqrt((logs - (logs @ priors.weight)[:, None]) ** 2 @ priors.weight)
        return mixture.approximate_by_beta() if log_sds.max() < NARROW_LOG_SD / 2 else mixture

    def count_dimensions(self, keys: Sequence[GroupKey]) -> int:
        return len(keys) + 2

    def draw_samples(
        self, keys: Sequence[GroupKey], scores: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Draw one of the priors, then its mean, and then each group's rate under it."""
        priors = self._hyperposterior[0]
        (*group_ranks, prior_rank, mean_rank) = special.ndtr(scores.clip(-8, 8))
        prior_indices = np.searchsorted(np.cumsum(priors.weight)[:-1], prior_rank)
        _, strength, success, failure, variance = (field[prior_indices] for field in priors)
        mean = Beta(
            *match_beta_moments(success, failure, np.maximum(variance, 1e-14 * success * failure))
        ).ppf(mean_rank)
        a = strength * np.maximum(mean, 1e-15 * success)
        b = strength * np.maximum(1 - mean, 1e-15 * failure)
        return [Beta(a + k, b + (n - k)).ppf(rank) for (_, k, n), rank in zip(keys, group_ranks, strict=True)]

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._hyperposterior[1]

    @cached_property
    def mle(self) -> tuple[float, float]:
        """The most likely beta prior: infinite if the groups differ no more than chance would make them."""
        if not ((self.successes > 0) & (self.successes < self.trials)).any():
            return nan, nan  # all or nothing in every group: the likelihood has no maximum
        with np.errstate(all="ignore"):
            modes = self._find_modes(self._likelihood, tolerance=1e-7, min_step_size=0.005)
            overall_log_odds = special.logit(
                self.frequencies @ self.successes / (self.frequencies @ self.trials)
            )
            binomial_log_likelihood = self._likelihood(
                np.zeros(1), [np.array([80.0]), np.array([overall_log_odds])]
            )[0]
        best = modes.take(int(np.nanargmax(modes.value)))
        if (
            best.status != ConvergenceStatus.CONVERGED
            or best.value < binomial_log_likelihood + 1e-8 + 1e-13 * self._likelihood.terms
        ):
            return inf, inf
        a, b = np.exp(best.point[0]) * special.expit([best.point[1], -best.point[1]])
        return float(a), float(b)

    @cached_property
    def _likelihood(self) -> BetaBinomialLikelihood:
        return BetaBinomialLikelihood(self.successes, self.trials, self.frequencies)

    def _find_modes(self, log_density: Callable[..., np.ndarray], **options: Any) -> OptimizationResult:
        """Start from a weak prior at the typical group's rate, and two stronger ones at the overall rate."""
        k, n, frequencies = self.successes, self.trials, self.frequencies
        overall_odds = (frequencies @ k + 1) / (frequencies @ (n - k) + 1)
        weights = frequencies / (n + 1 + overall_odds + 1 / overall_odds)
        typical_odds = (weights @ k + overall_odds / (1 + overall_odds)) / (
            weights @ (n - k) + 1 / (1 + overall_odds)
        )
        weak_strength = 2 + typical_odds + 1 / typical_odds
        starts = np.log(
            [
                [weak_strength, typical_odds],
                [np.sqrt(weak_strength * (n.max() + 1)), overall_odds],
                [n.max() + 1, overall_odds],
            ]
        )
        initial_scales = np.ones((3, 2)) / np.sqrt(frequencies.sum())
        return maximize_density(
            FunctionDensity(log_density), starts, initial_scales, term_count=self._likelihood.terms, **options
        )

    @cached_property
    def _hyperposterior(self) -> tuple[BetaPriors, tuple[str, ...]]:
        log_density = self._likelihood.compute_log_posterior
        with np.errstate(all="ignore"):
            modes = select_distinct_modes(self._find_modes(log_density))
            grid = GridPosterior(log_density, modes.point, modes.covariance_factor, modes.value)
            points, weights = grid.get_quadrature_rule()
        warning = Message(
            "the common prior could not be integrated accurately, so the pooled intervals are rough",
            code="rough_grid",
        )
        is_rough = grid.edge_mass > 1e-3 or grid.roughness > 0.05
        return _compress_grid(points[0], points[1], weights), (warning,) if is_rough else ()


def _compress_grid(log_strength: np.ndarray, log_odds: np.ndarray, weight: np.ndarray) -> BetaPriors:
    """Merge the grid's nodes into fewer priors.

    A line is the nodes of one strength, and a run is neighbours on a line whose means are close. Each run
    becomes one prior, which keeps the variance of their means.
    """

    def average_by_run(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
        return np.bincount(runs, weight * values) / np.bincount(runs, weight)

    def compute_run_variance(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
        return average_by_run((values - average_by_run(values, runs)[runs]) ** 2, runs)

    strength, success, failure = np.exp(log_strength), special.expit(log_odds), special.expit(-log_odds)
    line = np.unique(log_strength, return_inverse=True)[1]
    # If a line's priors are narrower than the spread of their means, their sum would have a spike at each
    # mean. Such a line becomes a single run, which is smooth.
    is_multimodal = compute_run_variance(success, line) > 2 * average_by_run(
        success * failure / (strength + 1), line
    )
    is_single_run = is_multimodal | (compute_run_variance(log_odds, line) < NARROW_LOG_SD**2)
    offset = (log_odds - average_by_run(log_odds, line)[line]) / (NARROW_LOG_SD * 12**0.5)
    run = np.unique(line + 1j * np.where(is_single_run[line], 0, np.round(offset)), return_inverse=True)[1]
    weights = np.bincount(run, weight)
    is_kept = weights > 1e-8
    fields = [
        *(average_by_run(values, run) for values in (strength, success, failure)),
        compute_run_variance(success, run),
    ]
    return BetaPriors(weights[is_kept] / weights[is_kept].sum(), *(field[is_kept] for field in fields))
