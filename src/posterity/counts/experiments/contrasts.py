"""The numbers of an A/B test of one metric. `result` adds the ways to display them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np

from posterity.belief import Belief, difference, lift
from posterity.belief.combined import Ratio
from posterity.belief.deriving import derive_belief
from posterity.belief.origin import Derivation
from posterity.belief.student import Student
from posterity.columns import Codes, Floats, Label
from posterity.counts.experiments.joint import JointPosterior
from posterity.counts.experiments.posteriors import ArmPosteriors
from posterity.counts.experiments.sequential import Evidence, compute_evidence
from posterity.counts.experiments.statistics import ArmStatistics
from posterity.errors import InputError

type Direction = Literal["higher", "lower"]

MAX_ARMS_SHOWN = 20
MAX_SIGN_ERROR = 0.001  # a lift is shown only if the sign of the baseline is at least this certain


class Metric(NamedTuple):
    """What the caller specified about a metric.

    Attributes:
        name: "" for a single metric without one.
        quantile: the probability, if a quantile is compared in place of the mean.
        denominator: for a ratio, the name of `per`, or "" if it has none.
        guardrail: the largest tolerable relative worsening.
    """

    name: str
    better: Direction | None = None
    quantile: float | None = None
    denominator: str | None = None
    guardrail: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Contrasts:
    """The arms of a test, and how they compare.

    Attributes:
        labels: the arms, in order of first appearance.
        baseline: the arm that tables and plots measure changes from.
        alpha: this test's part of the 5% probability of a false `clear` in the whole experiment.
        notes: how the data were analysed.
        segments: the test within each segment that has enough data for one.
        thin_segments: the other segments.
    """

    metric: Metric
    labels: list[Label]
    baseline: Label
    joint: JointPosterior
    metric_index: int
    best_probabilities: Floats
    losses: Floats
    alpha: float
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    segments: Mapping[Label, Self]
    thin_segments: tuple[Label, ...]

    @property
    def name(self) -> str:
        """The name of the metric, or ""."""
        return self.metric.name

    @property
    def better(self) -> Direction | None:
        """The direction. Without one, `prob_best` and `expected_loss` are about the highest arm."""
        return self.metric.better

    @property
    def sign(self) -> int:
        """-1 if lower is better, else 1."""
        return -1 if self.better == "lower" else 1

    @property
    def statistics(self) -> ArmStatistics:
        return self.joint.statistics.metrics[self.metric_index]

    @property
    def posteriors(self) -> ArmPosteriors:
        return self.joint.posteriors[self.metric_index]

    @property
    def is_rate(self) -> bool:
        """Whether the outcomes are yes and no."""
        return self.statistics.profile.is_rate

    @property
    def paired(self) -> bool:
        """Whether some unit was observed in several arms."""
        return self.posteriors.correlation is not None

    @property
    def unit_counts(self) -> Floats:
        """The independent observations in each arm. A ratio counts those with a zero denominator too."""
        is_ratio = self.metric.denominator is not None
        return self.statistics.assigned_counts if is_ratio else self.statistics.unit_counts

    @property
    def units(self) -> int:
        """The number of independent observations in all arms: units, rows or trials."""
        return self.statistics.total_units if self.paired else int(self.unit_counts.sum())

    @property
    def variance_reduction(self) -> float:
        """The fraction of the variance of the arms' estimates that the covariates remove."""
        if not self.statistics.covariate_rank or not self.statistics.unadjusted_variances.any():
            return 0.0
        return float(1 - self.statistics.variances.sum() / self.statistics.unadjusted_variances.sum())

    @property
    def prob_best(self) -> dict[Label, float]:
        """The probability that each arm has the highest mean; the lowest, if lower is better."""
        return dict(zip(self.labels, self.best_probabilities.tolist(), strict=True))

    @property
    def expected_loss(self) -> dict[Label, float]:
        """How far each arm is expected to fall short of the best: what choosing it costs per row."""
        return dict(zip(self.labels, self.losses.tolist(), strict=True))

    @property
    def best(self) -> Label:
        """The arm with the greatest `prob_best`."""
        return self.labels[self.best_probabilities.argmax()]

    @property
    def has_lift(self) -> bool:
        """Whether the sign of the baseline is certain enough for a relative change to be meaningful."""
        baseline = self.posteriors.marginals[self.labels.index(self.baseline)]
        return bool(min(baseline.cdf(0), baseline.sf(0)) < MAX_SIGN_ERROR)

    def __getitem__(self, arm: Label) -> Belief:
        """Return the posterior of one arm's rate, mean, ratio or quantile."""
        if arm not in self.labels:
            raise KeyError(f"there is no arm {arm!r}; the first are {self.labels[:5]}")
        return replace(
            self.joint.get_marginal(self.metric_index, self.labels.index(arm)), warnings=self.warnings
        )

    def __iter__(self) -> Iterator[Label]:
        """Iterate over the labels of the arms, which also serves `in`."""
        return iter(self.labels)

    def difference(self, arm: Label, baseline: Label = None) -> Belief:
        """Return the posterior of the absolute treatment effect: the arm's value less the baseline's.

        Args:
            arm: the label of the arm.
            baseline: the arm to compare it with; by default the test's own `baseline`.
        """
        index, baseline_index, baseline = self._resolve_pair(arm, baseline)
        posteriors = self.posteriors
        if self.paired:
            center, error = posteriors.compute_differences(index, baseline_index)
            belief: Belief = Student(float(center), float(error), float(posteriors.degrees_of_freedom[index]))
        else:
            belief = difference(posteriors.conditionals[index], posteriors.conditionals[baseline_index])
        origin = Derivation(np.subtract, (self[arm], self[baseline]))
        return replace(
            belief, name=f"{arm} - {baseline}", percent=self.is_rate, warnings=self.warnings, origin=origin
        )

    def lift(self, arm: Label, baseline: Label = None) -> Belief:
        """Return the posterior of the relative effect: `difference` over the baseline's absolute value.

        Args:
            arm: the label of the arm.
            baseline: the arm to compare it with; by default the test's own `baseline`.
        """
        index, baseline_index, baseline = self._resolve_pair(arm, baseline)
        name, treated, control = f"lift of {arm} over {baseline}", self[arm], self[baseline]
        sign = -1 if self.posteriors.centers[baseline_index] < 0 else 1
        origin = Derivation(partial(_compute_lift, sign), (treated, control))
        if self.paired:
            return derive_belief(origin=origin, name=name, percent=True, warnings=self.warnings)
        if not (isinstance(treated, Student) and isinstance(control, Student)):
            conditionals = (
                replace(self.posteriors.conditionals[i], name=str(self.labels[i]))
                for i in (index, baseline_index)
            )
            belief = lift(*conditionals, name=name)
            return replace(
                belief, origin=origin, warnings=tuple(dict.fromkeys(self.warnings + belief.warnings))
            )
        # With an error common to both arms, treated = slope * control + a residual independent of control.
        slope = self.statistics.common_variance / control.scale**2
        scale = (treated.scale**2 - slope * self.statistics.common_variance) ** 0.5
        residual = Student(sign * (treated.centre - slope * control.centre), scale, treated.df)
        return Ratio(
            residual,
            control,
            sign * (1 - slope),
            name=name,
            percent=True,
            warnings=self.warnings,
            origin=origin,
        )

    def compute_evidence(self, arms: Codes, other: int) -> Evidence:
        """Return the sequential evidence that the arms at these indices are better than the arm `other`."""
        evidence = compute_evidence(self.posteriors, self.statistics.unit_counts, arms, other)
        return evidence._replace(z=self.sign * evidence.z)

    def get_count_columns(self) -> dict[str, Floats]:
        """Return the sizes of the arms, by the names of their columns in `table`."""
        statistics = self.statistics
        if self.metric.denominator is not None:
            return {"units": self.unit_counts}
        counts = (
            {"successes": statistics.totals, "trials": statistics.weights}
            if self.is_rate
            else {"rows": statistics.weights}
        )
        return counts | ({"units": self.unit_counts} if statistics.has_clusters else {})

    def get_columns(self, level: float = 0.95) -> dict[str, np.ndarray | list[Label]]:
        """Return the columns of `table`."""
        marginals = self.posteriors.marginals
        low, high = np.transpose([belief.interval(level) for belief in marginals])
        return {
            "arm": list(self.labels),
            **{name: counts.astype(np.int64) for name, counts in self.get_count_columns().items()},
            "mean": self.posteriors.centers.copy(),
            "median": np.array([belief.median() for belief in marginals]),
            "low": low,
            "high": high,
            "prob_best": self.best_probabilities.copy(),
            "expected_loss": self.losses.copy(),
        }

    def get_leading_indices(self, limit: int) -> list[int]:
        """Return the indices of the `limit` arms that are most probably the best, in ascending order."""
        return sorted(np.lexsort((self.losses, -self.best_probabilities))[:limit].tolist())

    def get_treatments(self, limit: int = MAX_ARMS_SHOWN) -> list[Label]:
        """Return the `limit` leading arms other than the baseline, in the order of `labels`."""
        order = np.lexsort((self.losses, -self.best_probabilities))
        leading = order[order != self.labels.index(self.baseline)][:limit]
        return [self.labels[index] for index in sorted(leading)]

    def _resolve_pair(self, arm: Label, baseline: Label) -> tuple[int, int, Label]:
        baseline = self.baseline if baseline is None else baseline
        index, baseline_index = find_arm(arm, self.labels), find_arm(baseline, self.labels)
        if index == baseline_index:
            raise InputError(f"a comparison takes two arms, but both are {arm!r}")
        return index, baseline_index, baseline


def find_arm(arm: Label, labels: list[Label]) -> int:
    """Return the index of `arm` in `labels`."""
    if arm not in labels:
        raise InputError(f"there is no arm {arm!r}; the arms are {labels!r:.200}")
    return labels.index(arm)


def _compute_lift(sign: int, treated: Floats, control: Floats) -> Floats:
    return sign * (treated / control - 1)
