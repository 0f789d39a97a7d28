"""How each arm compares with the baseline on a metric, and whether that metric permits choosing it."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from posterity.belief import Belief, check_level
from posterity.belief.deriving import derive_belief
from posterity.belief.origin import Derivation
from posterity.columns import Codes, Floats, Label
from posterity.counts.experiments.contrasts import Contrasts
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.sequential import Evidence, find_boundary

GUARDRAIL_PROBABILITY = 0.95  # with which an arm must be within a guardrail
SUSPICION_LEVEL = 0.025  # one-sided and per look, shared by the metrics that have no guardrail

type Verdict = Literal["better", "worse", "higher", "lower", "unclear"]
type Status = Literal["pass", "pending", "fail"]


class GuardrailCheck(NamedTuple):
    """Whether a secondary metric permits choosing an arm over the baseline.

    Attributes:
        limit: the tolerable relative worsening, or None if no guardrail was given.
        probability: that the arm is within `limit`; without one, that it is no worse than the baseline.
        status: "fail" is anytime-valid evidence of a violation. "pending" blocks the choice for now.
        growth: while pending, the factor on the sample size that would settle it at the present estimates.
    """

    metric: str
    arm: Label
    limit: float | None
    probability: float
    status: Status
    growth: float


class CredibleInterval(NamedTuple):
    """A central credible interval with its median."""

    low: float
    median: float
    high: float

    @staticmethod
    def from_belief(belief: Belief, level: float) -> CredibleInterval:
        """Return the interval that has probability `level`."""
        check_level(level)
        return CredibleInterval(*belief.ppf([(1 - level) / 2, 0.5, (1 + level) / 2]).tolist())

    @property
    def uncertainty(self) -> float:
        """The shorter half of the interval, which sets the number of digits shown."""
        return min(self.median - self.low, self.high - self.median)


class ScorecardRow(NamedTuple):
    """One arm against the baseline on one metric.

    Attributes:
        lift: None if the baseline may be zero.
        check: None for the first metric, and for one without a direction.
    """

    test: Contrasts
    arm: Label
    difference: CredibleInterval
    lift: CredibleInterval | None
    prob_positive: float
    verdict: Verdict
    check: GuardrailCheck | None


def build_scorecard(tests: Sequence[Contrasts], arms: Sequence[Label], level: float) -> list[ScorecardRow]:
    """Compare `arms`, which exclude the baseline, on every metric."""
    rows, secondary_count = [], sum(test.better is not None for test in tests[1:])
    for test, arm in product(tests, arms):
        difference = test.difference(arm)
        lift = CredibleInterval.from_belief(test.lift(arm), level) if test.has_lift else None
        check = check_guardrail(test, arm, secondary_count) if test.better and test is not tests[0] else None
        interval = CredibleInterval.from_belief(difference, level)
        rows.append(
            ScorecardRow(test, arm, interval, lift, float(difference.sf(0)), get_verdict(test, arm), check)
        )
    return rows


def get_verdict(test: Contrasts, arm: Label) -> Verdict:
    """Return the anytime-valid verdict on `arm` against the baseline, allowing for all comparisons."""
    evidence = test.compute_evidence(np.array([test.labels.index(arm)]), test.labels.index(test.baseline))
    if not evidence._replace(z=np.abs(evidence.z)).is_significant(_get_one_sided_alpha(test))[0]:
        return "unclear"
    if test.better is None:
        return "higher" if evidence.z[0] > 0 else "lower"
    return "better" if evidence.z[0] > 0 else "worse"


def find_violations(test: Contrasts) -> np.ndarray:
    """Return for each arm whether it is clearly worse than the baseline, by more than any guardrail."""
    return _compute_violation(test, np.arange(len(test.labels))).is_significant(_get_one_sided_alpha(test))


def check_guardrail(test: Contrasts, arm: Label, secondary_count: int) -> GuardrailCheck:
    """Check `arm` on a metric that has a direction; `secondary_count` is the number of such metrics."""
    limit, index = test.metric.guardrail, np.array([test.labels.index(arm)])
    violation, alpha = _compute_violation(test, index), _get_one_sided_alpha(test)
    probability = _compute_prob_within(test, arm, limit or 0)
    if limit is None:
        is_passed = violation.z[0] < -special.ndtri(SUSPICION_LEVEL / secondary_count)
    else:
        is_passed = probability >= GUARDRAIL_PROBABILITY
    status: Status = "fail" if violation.is_significant(alpha)[0] else "pass" if is_passed else "pending"
    growth = 1.0
    if status == "pending":
        z = special.ndtri(probability)
        target = (
            special.ndtri(GUARDRAIL_PROBABILITY) if z > 0 else find_boundary(violation.information, alpha)[0]
        )
        growth = float(np.clip((target / max(abs(z), 1e-6)) ** 2, 1.1, 1e12))
    return GuardrailCheck(test.name, arm, limit, probability, status, growth)


def _compute_prob_within(test: Contrasts, arm: Label, limit: float) -> float:
    """Return the probability that `arm` worsens the baseline by at most `limit` times its absolute value."""
    if limit and not test.has_lift:  # a ratio to the baseline would change sign with it
        origin = Derivation(partial(_compute_margin, test.sign, limit), (test[arm], test[test.baseline]))
        return float(derive_belief(origin=origin, name="margin").sf(0))
    change = test.lift(arm) if limit else test.difference(arm)
    return float(change.cdf(limit) if test.better == "lower" else change.sf(-limit))


def _compute_margin(sign: int, limit: float, treated: Floats, control: Floats) -> Floats:
    return sign * (treated - control) + limit * np.abs(control)


def _compute_violation(test: Contrasts, arms: Codes) -> Evidence:
    """Return the evidence that the arms are worse than the baseline by more than the guardrail."""
    baseline, posteriors = test.labels.index(test.baseline), test.posteriors
    evidence, estimates = test.compute_evidence(arms, baseline), test.statistics.estimates
    worsening = test.sign * (estimates[baseline] - estimates[arms])
    limit = test.metric.guardrail or 0
    # The statistic for a difference of zero is rescaled to the part of the worsening beyond the limit. The
    # limit is relative to the baseline, so the baseline's error enters it too.
    excess_fraction = np.maximum(1 - divide_or_zero(limit * abs(estimates[baseline]), np.abs(worsening)), 0)
    errors = posteriors.compute_differences(arms, baseline)[1]
    limit_error = limit * posteriors.standard_errors[baseline]
    return evidence._replace(z=-evidence.z * excess_fraction * divide_or_zero(errors, errors + limit_error))


def _get_one_sided_alpha(test: Contrasts) -> float:
    return test.alpha / (2 * (len(test.labels) - 1))
