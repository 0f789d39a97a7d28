"""The posterior predictive distribution of the number of successes in future trials."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from posterity.belief import logit_beta
from posterity.belief.base import Belief, Size
from posterity.belief.discrete import DiscreteTable, Integers
from posterity.belief.origin import Derivation
from posterity.belief.quadrature import build_quadrature_rule, map_blocks
from posterity.belief.sampling import StandardUniform
from posterity.errors import InputError
from posterity.numerics import FloatOrArray, Numeric

MAX_TRIALS = 1e15  # floats represent integers exactly up to 9e15
_MAX_TABULATED_TRIALS = 50_000
# Quadrature panel edges, in standard deviations from the mode of a binomial likelihood.
_EDGE_SCORES = np.array([-38, -24, -16, -11, -8, -6, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 6, 8, 11, 16, 24, 38])


class Probability(Belief[FloatOrArray]):
    """A belief about the success probability of a trial."""

    @property
    def pseudo_counts(self) -> tuple[FloatOrArray, FloatOrArray] | None:
        """The two parameters, if this is a beta distribution."""
        return None

    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def next(self, trials: int = 1) -> Belief:
        """Return the belief about the number of successes in the next `trials` trials."""
        return predict_successes(trials, self)


def predict_successes(trials: object, probability: Belief) -> Successes:
    """Return the belief about the number of successes in `trials` trials."""
    if not (
        isinstance(trials, int | float | np.integer | np.floating)
        and 0 <= trials <= MAX_TRIALS
        and trials % 1 == 0
    ):
        raise InputError(f"the number of trials must be a whole number from 0 to 1e15, not {trials!r:.40}")
    if probability.shape:
        raise InputError("this takes a single belief; choose one group by indexing")
    mixture = _BinomialMixture(float(trials), probability)
    name = f"successes in {int(mixture.trials):,} trial{'s' * (trials != 1)}"
    functions = mixture.logpmf, mixture.cdf, mixture.sf
    origin = Derivation(mixture.conditional_ppf, (probability, StandardUniform()))
    return Successes(
        *functions,
        high=mixture.trials,
        probability=probability,
        name=name,
        warnings=probability.warnings,
        origin=origin,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Successes(Integers):
    """The number of successes in `high` trials."""

    probability: Belief

    def mean(self) -> float:
        return self.high * self.probability.mean()

    def var(self) -> float:
        mean = self.probability.mean()
        return self.high * (mean * (1 - mean) + (self.high - 1) * self.probability.var())

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return generator.binomial(int(self.high), self.probability.rvs(size, rng=generator))


def log_binomial(successes: Numeric, trials: Numeric, t: Numeric) -> np.ndarray:
    """Return the binomial log pmf, given the log odds `t` of a success."""
    density = logit_beta.logpdf(successes + 1, trials - successes + 1, t)
    return density - special.log_expit(t) - special.log_expit(-t) - np.log1p(trials)


def log_beta_binomial(successes: Numeric, trials: Numeric, a: Numeric, b: Numeric) -> np.ndarray:
    """Return the beta-binomial log pmf.

    It is computed as likelihood times prior over posterior at the posterior mode, to avoid cancellation.
    """
    posterior = a + successes, b + (trials - successes)
    t = np.log(posterior[0] / posterior[1])
    return (
        log_binomial(successes, trials, t)
        + logit_beta.logpdf(a, b, t)
        - logit_beta.logpdf_at_mode(*posterior)
    )


@dataclass(frozen=True, eq=False)
class _BinomialMixture:
    """The binomial distribution, averaged over a belief about its success probability."""

    trials: float
    probability: Belief

    def logpmf(self, k: np.ndarray) -> np.ndarray:
        if self._pseudo_counts:
            return log_beta_binomial(k, self.trials, *self._pseudo_counts)
        return np.log(self._average(k, lambda k, t: np.exp(log_binomial(k, self.trials, t))))

    def cdf(self, k: np.ndarray) -> np.ndarray:
        if self._table:
            return self._table.cdf(k)
        return self._average(k, lambda k, t: logit_beta.cdf(self.trials - k, k + 1, -t))

    def sf(self, k: np.ndarray) -> np.ndarray:
        if self._table:
            return self._table.sf(k)
        return self._average(k, lambda k, t: logit_beta.cdf(k + 1, self.trials - k, t))

    def conditional_ppf(self, probability: np.ndarray, q: np.ndarray) -> np.ndarray:
        """Return the binomial quantiles at `q`, given the success `probability`."""
        from scipy.stats import binom

        return np.asarray(binom.ppf(q, self.trials, np.clip(probability, 0, 1)))

    @property
    def _pseudo_counts(self) -> tuple[FloatOrArray, FloatOrArray] | None:
        return self.probability.pseudo_counts if isinstance(self.probability, Probability) else None

    @cached_property
    def _table(self) -> DiscreteTable | None:
        if self.trials > (_MAX_TABULATED_TRIALS if self._pseudo_counts else 50):
            return None
        values = np.arange(self.trials + 1)
        return DiscreteTable(values, np.exp(self.logpmf(values)))

    def _average(self, k: np.ndarray, function: Callable[..., np.ndarray]) -> np.ndarray:
        """Average over the probability, with panels that resolve both its belief and the likelihood."""

        def average_block(k: np.ndarray) -> np.ndarray:
            k, knots = k[:, None], self.probability.knots
            a, b = k + 1, self.trials - k + 1
            likelihood_edges = special.expit(np.log(a / b) + np.sqrt(1 / a + 1 / b) * _EDGE_SCORES)
            edges = np.sort(np.hstack([np.broadcast_to(knots, (len(k), len(knots))), likelihood_edges]))
            probabilities, weights = (
                self.probability.nodes
                if self.probability.is_discrete
                else build_quadrature_rule(self.probability, edges)
            )
            log_odds = special.logit(np.clip(probabilities, 1e-300, 1 - 1e-16))
            return (weights * function(k, log_odds)).sum(axis=1)

        return map_blocks(average_block, 32, k)
