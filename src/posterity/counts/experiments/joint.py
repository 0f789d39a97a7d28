"""The joint posterior of all metrics and arms of a test, for `difference`, `ratio` and `derive`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from posterity.belief import Belief, Gamma, JointDistribution
from posterity.belief.origin import Quantity, SearchAxis
from posterity.belief.sampling import transform_scores
from posterity.belief.student import Student
from posterity.columns import Floats
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.posteriors import ArmPosteriors
from posterity.counts.experiments.statistics import ExperimentStatistics, to_correlation

type Key = tuple[int, int]  # the indices of a metric and an arm

RANK_TOLERANCE = 1e-6  # rates that are more closely correlated than this count as one


@dataclass(frozen=True, eq=False)
class JointPosterior(JointDistribution):
    """Joins the marginals by the correlation of their estimates.

    Rates follow a Gaussian copula. Given them, means follow a multivariate t whose centre is linear in the
    rates, so that a ratio such as revenue per purchase stays precise although a rate's posterior is skewed.
    """

    statistics: ExperimentStatistics
    posteriors: dict[int, ArmPosteriors]  # by metric index
    covers_tails = True

    def get_marginal(self, metric: int, arm: int) -> Belief:
        """Return the belief about one arm, marked as dependent on those that it is correlated with."""
        marginal = self.posteriors[metric].marginals[arm]
        if self.posteriors[metric].draws is not None:
            return marginal  # its source is the draws under the shared prior
        arms_are_dependent = (
            self.statistics.covariance.full is not None or self.statistics.common_covariance.any()
        )
        return replace(
            marginal, origin=Quantity((self.token, None if arms_are_dependent else arm), (metric, arm), self)
        )

    def count_dimensions(self, keys: Sequence[Key]) -> int:
        return len(keys) + 1

    def draw_samples(self, keys: Sequence[Key], scores: Floats, rng: np.random.Generator) -> list[Floats]:
        marginals = [self.posteriors[metric].marginals[arm] for metric, arm in keys]
        correlation, values = self._compute_correlation(keys), np.empty((len(keys), scores.shape[1]))
        students = {index: belief for index, belief in enumerate(marginals) if isinstance(belief, Student)}
        means, rates = list(students), [index for index in range(len(keys)) if index not in students]
        rate_correlation = correlation[np.ix_(rates, rates)]
        standardized = _compute_matrix_root(rate_correlation) @ scores[: len(rates)]
        for row, index in enumerate(rates):
            statistics, arm = self.statistics.metrics[keys[index][0]], keys[index][1]
            values[index] = transform_scores(marginals[index], standardized[row])
            standardized[row] = divide_or_zero(
                values[index] - statistics.estimates[arm], np.sqrt(statistics.variances[arm])
            )
        if means:
            cross = correlation[np.ix_(means, rates)]
            slopes = cross @ np.linalg.pinv(rate_correlation, RANK_TOLERANCE, hermitian=True)
            noise = (
                _compute_matrix_root(correlation[np.ix_(means, means)] - slopes @ cross.T)
                @ scores[len(rates) : -1]
            )
            df = min(belief.df for belief in students.values())
            deviations = slopes @ standardized + noise / np.sqrt(
                transform_scores(Gamma(df / 2, df / 2), scores[-1])
            )
            for (index, belief), deviation in zip(students.items(), deviations, strict=True):
                values[index] = belief.centre + belief.scale * deviation
        return list(values)

    def get_search_axes(self, keys: Sequence[Key]) -> list[SearchAxis]:
        marginals = [self.posteriors[metric].marginals[arm] for metric, arm in keys]
        medians = [marginal.median() for marginal in marginals]

        def vary_marginal(index: int, x: Floats) -> list[Floats]:
            return [x if other == index else np.full(len(x), median) for other, median in enumerate(medians)]

        return [
            SearchAxis(marginal, partial(vary_marginal, index)) for index, marginal in enumerate(marginals)
        ]

    def _compute_correlation(self, keys: Sequence[Key]) -> Floats:
        """Combine each arm's own error with the common one, each at the scale that the posteriors use."""
        metrics, arms = np.transpose(keys)
        conditional = to_correlation(self.statistics.covariance.select(arms, metrics))
        for metric in set(metrics.tolist()):
            if (paired := self.posteriors[metric].correlation) is not None:
                rows = np.flatnonzero(metrics == metric)
                conditional[np.ix_(rows, rows)] = paired[np.ix_(arms[rows], arms[rows])]
        common = to_correlation(self.statistics.common_covariance)[np.ix_(metrics, metrics)]
        conditional_errors = np.array([self.posteriors[metric].standard_errors[arm] for metric, arm in keys])
        common_errors = np.sqrt([self.statistics.metrics[metric].common_variance for metric in metrics])
        return to_correlation(
            conditional * np.outer(conditional_errors, conditional_errors)
            + common * np.outer(common_errors, common_errors)
        )


def _compute_matrix_root(covariance: Floats) -> Floats:
    """Return a square root of `covariance`, with the direction of greatest variance first."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1]
