"""The predictive distribution of the number of running units that fail within a horizon."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from posterity.belief import Belief, DiscreteTable, Integers
from posterity.belief.origin import Derivation
from posterity.belief.sampling import StandardUniform
from posterity.distributions.links import POSITIVE
from posterity.errors import InputError, Message, NoAnswerError, Option
from posterity.measurements.data.summary import RowKind
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.predictions import MAX_MIXTURE_POINTS
from posterity.measurements.model.model import Model

_AGE_BIN_COUNT = 16  # each bin is represented by two ages that match its mean and variance
_MAX_EXACT_UNITS = 200  # above this, a binomial approximates the Poisson binomial distribution
_AGE_BIN_COUNT_IN_ROWS, _MAX_EXACT_UNITS_IN_ROWS = 5, 24  # the same two, for each of many rows

type _SurvivalFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Forecast(Estimand):
    """The number of running units that fail within `horizon`.

    The expected number of failures is an ordinary estimand. Conditional on it, the units fail independently,
    each with its posterior mean probability of failure.

    Attributes:
        ages: the current age of each unit; None for the right-censored rows of the fit.
    """

    ages: np.ndarray | None
    horizon: float

    def is_smooth(self, model: Model) -> bool:
        return False

    def validate_model(self, model: Model, group_index: int) -> None:
        super().validate_model(model, group_index)
        if model.specification.threshold is not None:
            raise NoAnswerError("a forecast needs a fit to whole lifetimes; leave out the threshold")
        if self.ages is None and model.batch.column_names:
            raise InputError(
                Message("the running units differ in more than age; give their ages, with ", Option("at"))
            )

    def build_operand(self, joint: FitDistribution) -> Belief:
        return self.build_belief(joint)

    def build_belief(self, joint: FitDistribution) -> Belief:
        ages, counts = self._count_units_by_age(joint)
        is_exact = counts.sum() <= _MAX_EXACT_UNITS and (counts % 1 == 0).all()
        unit_count, binned = round(counts.sum()), _bin_ages(ages, counts)
        if not unit_count:
            return DiscreteTable(np.zeros(1), np.ones(1), name=self.name)
        key = self.build_key(joint, partial(self._compute_expected_failures, *binned))
        expected = joint.build_belief(key, POSITIVE, self.name)
        ages, counts = (ages, counts) if is_exact else binned
        scores = np.linspace(-6, 6, 400 if is_exact else 3000)
        means, weights = expected.ppf_at_scores(scores), special.softmax(-(scores**2) / 2)
        probabilities = self._compute_conditional_probabilities(joint, ages, counts, expected, means)
        square_sums = counts @ probabilities**2
        origin = Derivation(partial(_evaluate_ppf, means, square_sums), (expected, StandardUniform()))
        if is_exact:
            pmf = _compute_poisson_binomial_pmf(np.repeat(probabilities, counts.astype(int), axis=0))
            return DiscreteTable(np.arange(unit_count + 1.0), weights @ pmf, name=self.name, origin=origin)
        sf = partial(_evaluate_sf, *_match_binomial(counts @ probabilities, square_sums), weights)
        logpmf, cdf = partial(_evaluate_logpmf, sf), partial(_evaluate_cdf, sf)
        return Integers(logpmf, cdf, sf, 0, unit_count, origin=origin)

    def build_failure_counts(self, joint: FitDistribution, population: Population) -> FailureCounts:
        """Return the distribution of the number of failures in each row of `population`, at each point."""
        ages, counts = self._count_units_by_age(joint)
        is_exact = counts.sum() <= _MAX_EXACT_UNITS_IN_ROWS and (counts % 1 == 0).all()
        ages, counts = (ages, counts) if is_exact else _bin_ages(ages, counts, _AGE_BIN_COUNT_IN_ROWS)
        means, square_sums = np.zeros((2, *population.logsf(self.horizon).shape))
        by_unit = []
        for age, count in zip(ages[:, None], counts, strict=True):
            probabilities = self._compute_failure_probabilities(age, population)
            means, square_sums = means + count * probabilities, square_sums + count * probabilities**2
            by_unit += [probabilities.ravel()] * int(count * is_exact)
        masses = None
        if is_exact:
            masses = _compute_poisson_binomial_pmf(np.reshape(by_unit, (len(by_unit), means.size)))
            masses = masses.reshape(*means.shape, -1)
        return FailureCounts(means, square_sums, masses, round(counts.sum()))

    def _count_units_by_age(self, joint: FitDistribution) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted distinct ages, and the number of units with each.

        Many rows are condensed to quadrature nodes, whose counts are fractional and may be negative.
        """
        if self.ages is not None:
            ages, counts = self.ages, np.ones(len(self.ages))
        elif table := joint.model.batch.tables.get((RowKind.ABOVE, 1)):
            ages, counts = table[0][joint.group_index], table[-1][joint.group_index]
        else:
            ages = counts = np.zeros(0)
        distinct, inverse = np.unique(ages[counts != 0], return_inverse=True)
        return distinct, np.bincount(inverse, counts[counts != 0])

    def _compute_failure_probabilities(self, ages: np.ndarray, population: Population) -> np.ndarray:
        start, end = (population.logsf(population.reshape_to_rows(ages + t)) for t in (0, self.horizon))
        return np.nan_to_num(-np.expm1(np.minimum(end - start, 0)), nan=1)

    def _compute_expected_failures(
        self, ages: np.ndarray, counts: np.ndarray, population: Population
    ) -> np.ndarray:
        terms = (n * self._compute_failure_probabilities(ages[[k]], population) for k, n in enumerate(counts))
        return cast(np.ndarray, sum(terms))

    def _compute_conditional_probabilities(
        self,
        joint: FitDistribution,
        ages: np.ndarray,
        counts: np.ndarray,
        expected: Belief,
        means: np.ndarray,
    ) -> np.ndarray:
        """Return failure probabilities of shape (ages, means), given that `expected` equals each mean."""
        points, weights = joint.posterior.select_points(MAX_MIXTURE_POINTS)
        probabilities = self._compute_failure_probabilities(ages, self.build_population(joint, points))[0]
        bins = np.searchsorted(expected.ppf_at_scores(np.linspace(-5, 5, 21)), counts @ probabilities)
        masses = np.bincount(bins, weights)
        bin_sums = np.array([np.bincount(bins, weights * row)[masses > 0] for row in probabilities])
        bin_means = bin_sums / masses[masses > 0]
        knots = np.append(0, counts @ bin_means)
        return np.array([np.interp(means, knots, np.append(0, row)) for row in bin_means])


class FailureCounts(NamedTuple):
    """Poisson binomial distributions, with the methods of a `Population`.

    Attributes:
        means, square_sums: the sums over the units of their probabilities of failure, and of the squares.
        masses: with the counts on a last axis. If None, the binomial with the same two moments is used.
    """

    means: np.ndarray
    square_sums: np.ndarray
    masses: np.ndarray | None
    unit_count: int

    def take_rows(self, rows: np.ndarray) -> FailureCounts:
        rows = rows * (self.means.shape[1] > 1)  # the model may not depend on the row
        masses = None if self.masses is None else self.masses[:, rows]
        return FailureCounts(self.means[:, rows], self.square_sums[:, rows], masses, self.unit_count)

    def mean(self) -> np.ndarray:
        return self.means

    def std(self) -> np.ndarray:
        return np.asarray(np.sqrt(np.maximum(self.means - self.square_sums, 0)))

    def ppf(self, p: np.ndarray) -> np.ndarray:
        """Return the normal approximation, from which a search starts."""
        return np.asarray(np.clip(self.means + self.std() * special.ndtri(p), 0, self.unit_count).round())

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return 1 - self.sf(x)

    def sf(self, x: np.ndarray) -> np.ndarray:
        x = np.floor(x)
        if self.masses is None:
            trials, p = _match_binomial(self.means, self.square_sums)
            sf = np.where(trials > x, special.betainc(x + 1, trials - x, p), 0)
        else:
            sf = np.vecdot(self.masses, np.arange(self.unit_count + 1) > x[..., None])
        return np.select([x < 0, x >= self.unit_count], [1.0, 0.0], sf)


def _bin_ages(
    ages: np.ndarray, counts: np.ndarray, bin_count: int = _AGE_BIN_COUNT
) -> tuple[np.ndarray, np.ndarray]:
    """Return fewer ages and their counts, over which a smooth function has almost the same sum."""
    if len(ages) <= 4 * bin_count or counts.min() < 0:  # with signed counts a bin may have no variance
        return ages, counts
    by_rank = np.arange(len(ages)) * bin_count // len(ages)
    by_value = ((ages - ages[0]) / np.ptp(ages) * bin_count).astype(int)
    bins = np.unique(by_rank + by_value, return_inverse=True)[1]  # narrow in both rank and value
    total = np.bincount(bins, counts)
    mean = np.bincount(bins, counts * ages) / total
    sd = np.sqrt(np.bincount(bins, counts * (ages - mean[bins]) ** 2) / total)
    return np.maximum(np.append(mean - sd, mean + sd), ages[0]), np.tile(total / 2, 2)


def _compute_poisson_binomial_pmf(probabilities: np.ndarray) -> np.ndarray:
    """Return masses of shape (cases, units + 1), given `probabilities` of shape (units, cases)."""
    masses = np.zeros((len(probabilities) + 1, probabilities.shape[1]))
    masses[0] = 1
    for unit_count, probability in enumerate(probabilities, 1):
        failed = masses[:unit_count] * probability
        masses[:unit_count] -= failed
        masses[1 : unit_count + 1] += failed
    return masses.T


def _match_binomial(mean: np.ndarray, square_sum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the trials and probability of the binomial with a Poisson binomial's mean and variance."""
    probability = np.clip(np.nan_to_num(square_sum / mean), 1e-100, 1)
    return mean / probability, probability


def _evaluate_sf(trials: np.ndarray, p: np.ndarray, weights: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Return the survival function of a mixture of binomials."""

    def evaluate_count(count: float) -> float:
        return float(weights @ np.where(trials > count, special.betainc(count + 1, trials - count, p), 0))

    return np.array([evaluate_count(count) if count >= 0 else 1.0 for count in k])


def _evaluate_cdf(sf: _SurvivalFunction, k: np.ndarray) -> np.ndarray:
    return 1 - sf(k)


def _evaluate_logpmf(sf: _SurvivalFunction, k: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(sf(k - 1) - sf(k), 0))


def _evaluate_ppf(means: np.ndarray, square_sums: np.ndarray, mean: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the quantile `q` of the number of failures, given its expected value `mean`."""
    from scipy.stats import binom

    trials, _ = _match_binomial(mean, np.interp(mean, means, square_sums))
    trials = np.maximum(np.ceil(trials.clip(0, 1e15) - 1e-6), 1)
    return binom.ppf(q, trials, np.minimum(mean / trials, 1))
