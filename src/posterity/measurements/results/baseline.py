"""Contrasts of each group against one baseline group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from posterity import belief
from posterity.belief import Belief, check_level, presentation
from posterity.belief.labelled import LabelledBeliefs
from posterity.columns import Floats, Label
from posterity.display import (
    Cell,
    Page,
    Printable,
    Table,
    build_data_frame,
    build_label_column,
    format_probability,
)
from posterity.errors import Message, NoAnswerError, build_unknown_error
from posterity.measurements.results.protocols import GroupsResult, format_summary, index_by_name

if TYPE_CHECKING:
    import polars as pl

# A ratio is reported only if the baseline is at most this likely to be zero or negative.
_MAX_NONPOSITIVE_PROBABILITY = 1e-4
_MAX_ZERO_COUNT_PROBABILITY = 1e-18  # a count of zero would give the ratio a point mass at infinity
_PRINTED_ROWS = 20


class _ContrastSummary(NamedTuple):
    difference: Floats
    ratio: Floats
    prob_higher: float


@dataclass(frozen=True, eq=False, repr=False)
class BaselineContrast(Printable):
    """One quantity of each group, compared with that of the group `baseline`."""

    beliefs: LabelledBeliefs
    baseline: Label
    _summaries: dict[tuple[Label, bytes], _ContrastSummary] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of the quantity."""
        return self.beliefs.name

    @cached_property
    def labels(self) -> list[Label]:
        """The groups that have an answer, other than the baseline."""
        return [label for label in self.beliefs.keys() if label != self.baseline]  # noqa: SIM118

    def difference(self, label: Label) -> Belief:
        """Return the belief about the group minus the baseline."""
        return belief.difference(self.beliefs[label], self.beliefs[self.baseline])

    def ratio(self, label: Label) -> Belief:
        """Return the belief about the group divided by the baseline."""
        if not self._has_ratio:
            raise NoAnswerError(f"the {self.name} of {self.baseline!r} may be 0 or less; use the difference")
        return belief.ratio(self.beliefs[label], self.beliefs[self.baseline])

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per group: the difference and the ratio with their intervals, and `prob_higher`."""
        check_level(level)
        return build_data_frame(
            {"group": build_label_column(self.labels), **self.build_columns(self.labels, level)}
        )

    def build_page(self, level: float = 0.95) -> Page:
        table = self.build_table(level, _PRINTED_ROWS)
        return Page(f"Groups against {self.baseline}", "", [table], warnings=list(self.beliefs.warnings))

    def to_dict(self, level: float = 0.95) -> dict[Label, dict[str, Any]]:
        """Return the contrast of each group in plain Python values."""
        summaries = {label: self._summarize_group(label, level) for label in self.labels}
        return {
            label: {
                "difference": format_summary(summary.difference, level),
                "ratio": format_summary(summary.ratio, level),
                "prob_higher": summary.prob_higher,
            }
            for label, summary in summaries.items()
        }

    def build_table(self, level: float, max_rows: int) -> Table:
        rows: list[list[Cell]] = []
        is_discrete = self.beliefs[self.baseline].is_discrete
        for label in self.labels[:max_rows]:
            difference, ratio, prob_higher = self._summarize_group(label, level)
            cells = presentation.format_quantiles(
                difference, level, percent=self.beliefs.percent, discrete=is_discrete
            )
            cells += presentation.format_quantiles(ratio, level) if self._has_ratio else [None, None]
            rows.append([str(label), *cells, format_probability(min(max(prob_higher, 1e-300), 1 - 1e-15))])
        interval = presentation.format_headings(level)[1]
        headings = ["group", "difference", interval, "ratio", interval, "higher"]
        return Table(
            headings, rows, f"{self.name}, against {self.baseline}", omitted=len(self.labels) - len(rows)
        )

    def build_columns(self, labels: Sequence[Label], level: float) -> dict[str, Floats]:
        """Return arrays over `labels`, with NaN for the baseline and for groups without an answer."""
        compared, missing = set(self.labels), _ContrastSummary(np.full(3, np.nan), np.full(3, np.nan), np.nan)
        summaries = [
            self._summarize_group(label, level) if label in compared else missing for label in labels
        ]
        columns: dict[str, Floats] = {}
        for kind in ("difference", "ratio"):
            quantiles = np.reshape([getattr(summary, kind) for summary in summaries], (-1, 3)).T
            low, high = presentation.get_interval_limits(quantiles, level)
            columns |= {kind: quantiles[0], f"{kind} low": low, f"{kind} high": high}
        return columns | {"prob_higher": np.array([summary.prob_higher for summary in summaries])}

    @cached_property
    def _has_ratio(self) -> bool:
        baseline = self.beliefs[self.baseline]
        limit = _MAX_ZERO_COUNT_PROBABILITY if baseline.is_discrete else _MAX_NONPOSITIVE_PROBABILITY
        return bool(baseline.cdf(1e-300) < limit)

    def _summarize_group(self, label: Label, level: float) -> _ContrastSummary:
        probabilities = presentation.get_summary_probabilities(level)
        key = label, probabilities.tobytes()
        if key not in self._summaries:
            difference = self.difference(label)
            ratio = self.ratio(label).ppf(probabilities) if self._has_ratio else np.full(3, np.nan)
            self._summaries[key] = _ContrastSummary(
                difference.ppf(probabilities), ratio, float(difference.sf(0))
            )
        return self._summaries[key]


def compare_to_baseline(
    groups: GroupsResult, baseline: Label, answers: Sequence[LabelledBeliefs] = ()
) -> dict[str, BaselineContrast]:
    """Return by name a contrast for each of `answers` or, if there are none, for each parameter."""
    labels = {str(label): label for label in groups.labels}
    if baseline not in groups.labels:
        if str(baseline) not in labels:
            raise build_unknown_error("group", baseline, labels)
        baseline = labels[str(baseline)]
    answers = answers or [
        LabelledBeliefs(groups.labels, partial(_get_parameter_belief, groups, name), name=name)
        for name in groups.parameters
    ]
    for answer in answers:
        if baseline in answer.unanswered:
            raise NoAnswerError(
                Message(f"the baseline {baseline!r} has no answer: ", answer.unanswered[baseline])
            )
    return {name: BaselineContrast(answer, baseline) for name, answer in index_by_name(answers).items()}


def _get_parameter_belief(groups: GroupsResult, name: str, index: int) -> Belief:
    return groups[groups.labels[index]][name]
