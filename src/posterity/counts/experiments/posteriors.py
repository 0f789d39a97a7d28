"""The posterior of each arm: beta for rates, and Student's t for all else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from posterity.belief import Belief, EmpiricalJoint
from posterity.belief.student import MultivariateStudent, Student
from posterity.columns import Codes, Floats, Label
from posterity.counts.experiments import best
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.shared_prior import (
    SHARED_PRIOR,
    SharedRates,
    draw_shared_rates,
    has_rare_events_in_unequal_arms,
)
from posterity.counts.experiments.statistics import ArmStatistics
from posterity.counts.rates.priors import RatePrior
from posterity.counts.rates.result import Rate
from posterity.display import format_quantity
from posterity.errors import InputError, Message, NoAnswerError

DEFAULT_PRIOR = RatePrior.from_argument("laplace")
MAX_ARMS_OF_MEANS = 500
NOISE_Z = 3  # standard errors within which a discrepancy is attributed to sampling
MIN_PRIOR_EFFECT = 0.02  # change in some `prob_best` from which the shared prior replaces the flat ones
MIN_RESIDUAL_FRACTION = 1e-12  # of the variance: below this, the covariates determine the metric
NORMAL_DF = 1e6  # stands for the degrees of freedom of a rate


@dataclass(frozen=True, eq=False)
class ArmPosteriors:
    """The posteriors of one metric.

    Attributes:
        marginals: the belief about each arm.
        conditionals: the same without the error that all arms share under regression adjustment, which
            cancels in a difference. They are independent unless `correlation` or `draws` is given.
        centers, standard_errors, degrees_of_freedom: the location and scale of `conditionals`.
        prior: the prior of a rate in words, or "flat" for Student's t.
        correlation: that of paired arms.
        draws: (arms, draws) from the joint posterior under the shared prior.
        effective_counts: the successes and trials behind beta posteriors.
    """

    marginals: Sequence[Belief]
    conditionals: Sequence[Belief]
    centers: Floats
    standard_errors: Floats
    degrees_of_freedom: Floats
    prior: str = "flat"
    correlation: Floats | None = None
    draws: Floats | None = None
    effective_counts: tuple[Floats, Floats] | None = None
    warnings: tuple[str, ...] = ()

    def compute_differences(self, arms: Codes | int, references: Codes | int) -> tuple[Floats, Floats]:
        """Return the centers of `arms` less those of `references`, and the standard errors of that."""
        first, second = self.standard_errors[arms], self.standard_errors[references]
        correlation = 0 if self.correlation is None else self.correlation[arms, references]
        variances = np.maximum(first**2 + second**2 - 2 * correlation * first * second, 0)
        return self.centers[arms] - self.centers[references], np.sqrt(variances)

    def rank_arms(self, sign: int, arms: Codes | None = None) -> tuple[Floats, Floats]:
        """Return the probability of being best and the expected loss of `arms` (default all) among them.

        `sign` is 1 if higher is better, and -1 if lower is.
        """
        arms = np.arange(len(self.centers)) if arms is None else arms
        if len(arms) == 1:
            return np.ones(1), np.zeros(1)
        if self.draws is not None:
            return best.rank_draws(sign * self.draws[arms])
        if self.correlation is not None:
            scales, correlation = self.standard_errors[arms], self.correlation[np.ix_(arms, arms)]
            df = float(self.degrees_of_freedom.min())
            return best.rank_paired(MultivariateStudent(sign * self.centers[arms], scales, correlation, df))
        return best.rank_independent([self.conditionals[arm] for arm in arms], sign)


def compute_posteriors(
    statistics: ArmStatistics, arms: list[Label], prior: RatePrior | None
) -> ArmPosteriors:
    """Return the posteriors; `prior` is that of a rate, if the caller gave one."""
    if statistics.profile.is_rate and statistics.correlation is None and not statistics.covariate_rank:
        return _compute_rate_posteriors(statistics, arms, prior)
    return _compute_student_posteriors(statistics, arms)


def _compute_rate_posteriors(
    statistics: ArmStatistics, arms: list[Label], prior: RatePrior | None
) -> ArmPosteriors:
    successes, trials, df = statistics.totals, statistics.weights, np.full(len(arms), NORMAL_DF)
    if statistics.is_stratified or (trials != statistics.unit_counts).any():
        df = np.maximum(statistics.degrees_of_freedom, 1)
        trials = _compute_effective_trials(statistics, df)
        successes = np.clip(statistics.estimates, 0, 1) * trials
    arm_prior = prior or DEFAULT_PRIOR
    arm_prior.check_proper(successes, trials, lambda index: f"arm {arms[index]!r}: ")
    array = arm_prior.compute_posterior(successes, trials)
    beliefs = [array.take(index) for index in range(len(arms))]
    counts = list(zip(map(int, statistics.totals), map(int, statistics.weights), strict=True))
    marginals = [
        Rate(belief, k, n, arm_prior.description, name=str(arm), origin=belief.origin)
        for belief, arm, (k, n) in zip(beliefs, arms, counts, strict=True)
    ]
    posteriors = ArmPosteriors(
        marginals,
        beliefs,
        array.mean(),
        array.std(),
        df,
        arm_prior.description,
        effective_counts=(successes, trials),
        warnings=arm_prior.warnings,
    )
    if (
        prior is None
        and trials.all()
        and has_rare_events_in_unequal_arms(statistics.totals, statistics.weights)
    ):
        draws = draw_shared_rates(successes, trials)
        changes = (best.rank_draws(sign * draws)[0] - posteriors.rank_arms(sign)[0] for sign in (1, -1))
        if any(np.abs(change).max() > MIN_PRIOR_EFFECT for change in changes):
            rates = SharedRates(EmpiricalJoint(draws), arms, counts)
            centers, errors = draws.mean(axis=1), draws.std(axis=1)
            return ArmPosteriors(
                rates, rates, centers, errors, df, SHARED_PRIOR, None, draws, (successes, trials)
            )
    return posteriors


def _compute_effective_trials(statistics: ArmStatistics, df: Floats) -> Floats:
    """Return the number of independent trials that would give the same interval (Korn and Graubard)."""
    rates, has_variance = statistics.estimates, statistics.variances * statistics.unit_counts > 1e-20
    widening = special.stdtrit(df, 0.975) / special.ndtri(0.975) if statistics.has_clusters else 1
    trials = divide_or_zero(rates * (1 - rates), statistics.variances * has_variance) / widening**2
    fallback = statistics.effective_counts
    if statistics.has_clusters and has_variance.any():
        # An arm without events says nothing about its design effect, and borrows that of the others.
        fallback = statistics.weights * trials.sum() / statistics.weights[has_variance].sum()
    return np.where(has_variance, trials, fallback)


def _compute_student_posteriors(statistics: ArmStatistics, arms: list[Label]) -> ArmPosteriors:
    _check_sample_sizes(statistics, arms)
    counts, correlation, warnings = statistics.unit_counts, statistics.correlation, []
    variances = statistics.variances * counts  # of one entry
    if (statistics.variances < MIN_RESIDUAL_FRACTION * statistics.unadjusted_variances).all():
        raise NoAnswerError(
            "the covariates determine the metric exactly; use only values from before the test"
        )
    if statistics.profile.is_rate:
        # As if one more row in each arm had the other outcome, so that unanimous outcomes leave uncertainty.
        widened = variances + counts / statistics.weights**2
        if correlation is not None:
            attenuation = np.sqrt(variances / widened)
            correlation = np.where(np.eye(len(arms)), 1, correlation * np.outer(attenuation, attenuation))
        variances = widened
    rounding_error = np.finfo(float).eps * np.minimum(counts, 1e4) * np.abs(statistics.estimates)
    is_constant = np.sqrt(variances) <= rounding_error
    if is_constant.all():
        raise NoAnswerError("within each arm all values are the same, so their variance cannot be estimated")
    if is_constant.any():
        variances = np.where(is_constant, np.average(variances, weights=counts * ~is_constant), variances)
        warnings.append(
            Message(
                f"all values of arm {arms[is_constant.argmax()]!r} are the same, so its variance is taken "
                "from the other arms",
                code="constant_arm",
            )
        )
    errors = np.sqrt(_stabilize_variances(variances, statistics) / counts)
    df = np.maximum(statistics.degrees_of_freedom, 1)
    df = df if correlation is None else np.full(len(arms), df.min())
    conditionals = [
        Student(*parameters, name=str(arm), percent=statistics.profile.is_rate)
        for arm, *parameters in zip(
            arms, statistics.estimates.tolist(), errors.tolist(), df.tolist(), strict=True
        )
    ]
    marginals = [
        replace(arm, scale=(arm.scale**2 + statistics.common_variance) ** 0.5) for arm in conditionals
    ]
    return ArmPosteriors(
        marginals,
        conditionals,
        statistics.estimates,
        errors,
        df,
        correlation=correlation,
        warnings=tuple(warnings),
    )


def _check_sample_sizes(statistics: ArmStatistics, arms: list[Label]) -> None:
    counts = statistics.unit_counts
    if len(arms) > MAX_ARMS_OF_MEANS:
        raise InputError(f"means are compared in up to {MAX_ARMS_OF_MEANS} arms, not {len(arms):,}")
    if counts.min() < 2:
        size = format_quantity(counts.min(), "unit" if statistics.has_clusters else "value")
        raise NoAnswerError(f"arm {arms[counts.argmin()]!r} has {size}; a standard error needs two or more")
    if not statistics.degrees_of_freedom.all():
        arm = arms[statistics.degrees_of_freedom.argmin()]
        raise NoAnswerError(
            f"the strata and covariates leave arm {arm!r} no degrees "
            "of freedom; use fewer of them, or give matched pairs as the unit"
        )


def _stabilize_variances(variances: Floats, statistics: ArmStatistics) -> Floats:
    """Move the variance of a smaller arm towards the pooled one, as far as skewness explains the difference.

    A small arm that has missed a long tail has both a low mean and a low variance, and would lose with
    false confidence. Arms of equal size, and data without significant skewness, are unchanged.
    """
    counts = statistics.unit_counts
    pooled = np.average(variances, weights=counts)
    unadjusted = max(np.average(statistics.unadjusted_variances * counts, weights=counts), pooled)
    skewness = max(abs(statistics.third_moment) / unadjusted**1.5 - NOISE_Z * np.sqrt(6 / counts.sum()), 0)
    limit = NOISE_Z * skewness * pooled / np.sqrt(counts)
    return variances + (1 - counts / counts.max()) * np.clip(pooled - variances, -limit, limit)
