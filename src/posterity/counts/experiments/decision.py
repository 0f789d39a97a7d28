"""One decision over all metrics: choose the leader once its expected loss is small and nothing blocks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, inf, log10
from numbers import Real
from typing import NamedTuple

import numpy as np

from posterity.belief.student import Student
from posterity.columns import Codes, Floats, Label
from posterity.counts.experiments import scorecard
from posterity.counts.experiments.contrasts import Contrasts
from posterity.counts.experiments.formatting import (
    MetricFormat,
    format_capped_probability,
    format_percentage,
    format_prob_best,
)
from posterity.counts.experiments.scorecard import GuardrailCheck
from posterity.counts.rates.ranking import DirectionOption
from posterity.display import Page, Printable, format_quantity
from posterity.errors import InputError, Message, format_names

DEFAULT_RELATIVE_THRESHOLD = 0.0025  # of the metric's size
GROWTH_FACTORS = np.geomspace(1.1, 1e12, 1400)  # steps of 2% in the sample size
MAX_COMPETITORS = 20  # arms whose expected losses enter the estimate of `more`
MAX_VIOLATIONS_SHOWN = 3
SINGLE_LOOK_PROBABILITY = 0.975  # a reader may take a leader with this prob_best for a clear one
CAUTIONS = {  # by warning code; they precede the advice
    "uneven_split": "The split between the arms is uneven: explain that before acting on this test.",
    "huge_values": "A few huge values decide this result: check them before acting on it.",
    "covariate_imbalance": "A covariate differs between the arms: explain that before acting on this test.",
}
DIRECTION_OPTIONS = Message(DirectionOption("better", "higher"), " or ", DirectionOption("better", "lower"))


@dataclass(frozen=True, eq=False, repr=False)
class Decision(Printable):
    """What to do about a test.

    Attributes:
        stop: whether the leader's expected loss is within the threshold, and no other metric blocks it.
        leader: the arm with the least expected loss on the first metric, among those not `excluded`.
        clear: whether the leader is ahead of each of those by anytime-valid evidence, and not blocked. A
            test may stop without that, when the arms are too close for the choice to matter.
        more: about how many more units, in all arms together, the test needs if the estimates stay the same.
        more_days: the same in days, if `decision` was told how long the test has run.
        excluded: the arms that are clearly worse than the baseline on another metric, beyond any guardrail.
        blocked_by: the metrics that exclude the best arm on the first metric, or delay choosing the leader.
        advice: the decision in a sentence.
        reason: the figures behind it.
    """

    stop: bool
    leader: Label
    clear: bool
    expected_loss: float
    threshold: float
    more: int
    more_days: int | None
    excluded: tuple[Label, ...]
    blocked_by: tuple[str, ...]
    advice: str
    reason: str
    warnings: tuple[str, ...]

    @property
    def choice(self) -> Label:
        """The arm to choose, or None if the test should go on."""
        return self.leader if self.stop else None

    def build_page(self) -> Page:
        return Page("", f"{self.advice} {self.reason}", warnings=self.warnings)

    def to_dict(self) -> dict[str, object]:
        """Return the attributes, as in the command's JSON."""
        return {"choice": self.choice} | {
            name: value for name, value in vars(self).items() if name != "warnings"
        }


class _Ranking(NamedTuple):
    """The best of some arms on the first metric. `leader` and `competitors` are indices into all arms."""

    leader: int
    competitors: Codes
    probabilities: Floats  # of being the best: the leader's, then the competitors'
    loss: float


def make_decision(
    tests: Sequence[Contrasts], threshold: float | None = None, days: float | None = None
) -> Decision:
    """Decide by the first test, subject to the others."""
    primary, secondaries = tests[0], [test for test in tests[1:] if test.better]
    _check_arguments(primary, threshold, days)
    threshold = compute_default_threshold(primary) if threshold is None else float(threshold)
    is_excluded = np.zeros(len(primary.labels), bool)
    for test in secondaries:
        is_excluded |= scorecard.find_violations(test)
    unrestricted = _rank_arms(primary, np.arange(len(is_excluded)))
    ranking = _rank_arms(primary, np.flatnonzero(~is_excluded))
    leader, has_competitors = primary.labels[ranking.leader], len(ranking.competitors) > 0
    failed = _find_checks(secondaries, primary.labels[unrestricted.leader], "fail")
    pending = _find_checks(secondaries, leader, "pending")
    stop = ranking.loss <= threshold and not pending
    competitors = ranking.competitors if has_competitors else np.flatnonzero(is_excluded)
    clear = not pending and _is_clearly_ahead(primary, ranking.leader, competitors)

    more, more_days = 0, None if days is None else 0
    if not stop:
        growths = [check.growth for check in pending]
        if ranking.loss > threshold:
            growths.append(_estimate_growth(primary, ranking.leader, ranking.competitors, threshold))
        more = _round_up((max(growths) - 1) * max(primary.units, 1))
        duration = format_quantity(more, "more unit")
        if days is not None:
            more_days = _round_up((max(growths) - 1) * days)
            duration = f"{format_quantity(more_days, 'more day')} ({duration})"
        advice = f"Keep testing, for about {duration} if the estimates stay as they are."
    elif not has_competitors:
        advice = f"Keep {leader}."
    else:
        advice = (
            "No arm is clearly ahead, but choosing now risks little. " * (not clear) + f"Choose {leader}."
        )

    reasons = _describe_checks([*failed, *pending], primary.baseline)
    if has_competitors:
        reasons.append(_describe_ranking(primary, ranking, threshold, stop=stop))
        if ranking.probabilities[0] >= SINGLE_LOOK_PROBABILITY and not clear and not pending:
            reasons.append(
                "A clear lead takes more evidence, so that it holds however often the test is checked."
            )
    elif not failed:
        reasons.append(f"It leads on {primary.name}, and every other arm is clearly worse on another metric.")
    reasons += _describe_side_effects(tests, leader)
    codes = [getattr(warning, "code", "") for warning in primary.warnings]
    return Decision(
        stop=stop,
        leader=leader,
        clear=clear,
        expected_loss=ranking.loss,
        threshold=threshold,
        more=more,
        more_days=more_days,
        excluded=tuple(primary.labels[index] for index in np.flatnonzero(is_excluded)),
        blocked_by=tuple(dict.fromkeys(check.metric for check in (*failed, *pending))),
        advice=" ".join([*(CAUTIONS[code] for code in codes if code in CAUTIONS), advice]),
        reason=" ".join(reasons),
        warnings=tuple(dict.fromkeys(warning for test in tests for warning in test.warnings)),
    )


def compute_default_threshold(test: Contrasts) -> float:
    """Return a negligible loss: a quarter of a percent of the metric's size.

    That size is the rate of the rarer outcome, or the mean. It is the standard deviation where that is
    less or the values take both signs, as the mean then depends on an arbitrary origin.
    """
    statistics = test.statistics
    if test.is_rate:
        successes, trials = statistics.totals.sum(), statistics.weights.sum()
        return DEFAULT_RELATIVE_THRESHOLD * float((min(successes, trials - successes) + 1) / (trials + 2))
    counts = statistics.unit_counts
    variances = (
        statistics.unadjusted_variances
        if statistics.unadjusted_variances.any()
        else test.posteriors.standard_errors**2
    )
    sd = float(np.sqrt(np.average(variances * counts, weights=counts)))
    mean = abs(float(np.average(statistics.estimates, weights=statistics.weights)))
    has_both_signs = statistics.profile.minimum < 0 < statistics.profile.maximum
    return DEFAULT_RELATIVE_THRESHOLD * (sd if has_both_signs or not mean else min(mean, sd))


def _check_arguments(primary: Contrasts, threshold: float | None, days: float | None) -> None:
    for name, value in ("threshold", threshold), ("days", days):
        if value is not None and not (isinstance(value, Real) and 0 < value < inf):
            raise InputError(f"{name} must be a number above zero, not {value!r:.40}")
    if primary.better is None:
        subject = f"the direction of {primary.name}" if primary.name else "a direction"
        raise InputError(Message(f"a decision needs {subject}; give ", DIRECTION_OPTIONS))


def _rank_arms(test: Contrasts, arms: Codes) -> _Ranking:
    probabilities, losses = test.best_probabilities, test.losses
    if len(arms) < len(test.labels):
        probabilities, losses = test.posteriors.rank_arms(test.sign, arms)
    order = np.lexsort((-probabilities, losses))
    return _Ranking(int(arms[order[0]]), arms[order[1:]], probabilities[order], float(losses[order[0]]))


def _find_checks(tests: Sequence[Contrasts], arm: Label, status: scorecard.Status) -> list[GuardrailCheck]:
    """Return the checks of `arm` that have this status; the baseline has none."""
    checks = [scorecard.check_guardrail(test, arm, len(tests)) for test in tests if arm != test.baseline]
    return [check for check in checks if check.status == status]


def _is_clearly_ahead(test: Contrasts, leader: int, competitors: Codes) -> bool:
    """A false claim must beat the truly best arm, so a union bound over the possible leaders suffices."""
    evidence = test.compute_evidence(competitors, leader)
    return bool(evidence._replace(z=-evidence.z).is_significant(test.alpha / len(test.labels)).all())


def _describe_checks(checks: Sequence[GuardrailCheck], baseline: Label) -> list[str]:
    sentences = []
    for metric, arm, limit, probability, status, _ in checks[:MAX_VIOLATIONS_SHOWN]:
        guardrail = "" if limit is None else f"the guardrail of {format_percentage(limit)}"
        if status == "fail":
            excess = f", by more than {guardrail}" if guardrail else ""
            sentences.append(
                f"Arm {arm} is ruled out: on {metric} it is clearly worse than {baseline}{excess}."
            )
        elif guardrail:
            shown = format_capped_probability(probability, 1 - probability)
            sentences.append(
                f"On {metric}, arm {arm} is within {guardrail} with probability {shown}, and needs 95%."
            )
        else:
            shown = format_capped_probability(1 - probability, probability)
            sentences.append(f"On {metric}, arm {arm} is worse than {baseline} with probability {shown}.")
    if remaining := checks[MAX_VIOLATIONS_SHOWN:]:
        sentences.append(
            f"Further metrics block the choice: {format_names(check.metric for check in remaining)}."
        )
    return sentences


def _describe_ranking(test: Contrasts, ranking: _Ranking, threshold: float, *, stop: bool) -> str:
    metric = MetricFormat.from_test(test)
    subject = "Arm" if len(ranking.probabilities) == len(test.labels) else "Of the remaining arms,"
    loss, limit = (metric.format_loss(value, threshold) for value in (ranking.loss, threshold))
    return (
        f"{subject} {test.labels[ranking.leader]} has the {metric.superlative} {metric.quantity} with "
        f"probability {format_prob_best(ranking.probabilities, 0)}. "
        f"Choosing it {'is' if stop else 'now is'} expected to lose {loss}, against a threshold of {limit}."
    )


def _describe_side_effects(tests: Sequence[Contrasts], leader: Label) -> list[str]:
    """Report the clear changes in other metrics that cannot block the leader."""
    sentences, baseline = [], tests[0].baseline
    arm = tests[0].get_treatments(1)[0] if leader == baseline else leader
    for test in tests[1:]:
        verdict = scorecard.get_verdict(test, arm)
        if leader == baseline and verdict == "better":
            sentences.append(
                f"But on {test.name} it is clearly worse than {arm}. It is the baseline, which no metric can "
                "rule out: if another arm is the control, give that as the baseline."
            )
        elif leader != baseline and verdict == "worse" and test.metric.guardrail:
            sentences.append(
                f"On {test.name} it is clearly worse than {baseline}, and the guardrail tolerates a "
                f"worsening of {format_percentage(test.metric.guardrail)}."
            )
        elif verdict in ("higher", "lower"):
            sentences.append(
                f"The {MetricFormat.from_test(test).quantity} is clearly {verdict} in {arm} than in "
                f"{baseline}, but has no direction and so does not affect the decision."
            )
    return sentences


def _estimate_growth(test: Contrasts, leader: int, competitors: Codes, threshold: float) -> float:
    """Return the factor on the sample size that brings the leader's expected loss within `threshold`."""
    differences, errors = test.posteriors.compute_differences(leader, competitors)
    nearest = np.argsort(np.abs(differences) / errors)[:MAX_COMPETITORS, None]
    df = test.posteriors.degrees_of_freedom.min() * GROWTH_FACTORS
    shortfalls = Student(-np.abs(differences)[nearest], errors[nearest] / np.sqrt(GROWTH_FACTORS), df)
    return float(
        GROWTH_FACTORS[np.count_nonzero(shortfalls.compute_positive_part_mean().sum(axis=0)[:-1] > threshold)]
    )


def _round_up(count: float) -> int:
    """Round a positive count up to two significant digits."""
    step = 10 ** max(floor(log10(max(count, 1))) - 1, 0)
    return max(ceil(count / step), 1) * step
