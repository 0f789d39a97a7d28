"""The result of `estimate_means`, `estimate_contrasts` and `estimate_slopes`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.belief import Belief, presentation
from posterity.belief.labelled import LabelledBeliefs
from posterity.columns import Label
from posterity.display import Intervals, Mark, Page, Panel, Rule, Table, build_data_frame, build_label_column

if TYPE_CHECKING:
    import polars as pl

COEFFICIENT = "coefficient"  # the heading of results by coefficient

_MAX_TABLE_ROWS = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalBeliefs(LabelledBeliefs):
    """Joint beliefs by label. With several `headings`, a label is a tuple with one part for each.

    Attributes:
        note: says which rows were averaged.
        null_value: the value of no effect, which the plot marks.
        build_unlisted: returns the belief for a label that is not in `labels`, such as a reversed pair.
    """

    headings: Sequence[str]
    note: str = ""
    null_value: float | None = None
    build_unlisted: Callable[[Hashable], Belief | None] | None = None

    def __getitem__(self, label: Hashable) -> Belief:
        """Return the belief for one label. Of contrasts, any ordered pair of levels is a label."""
        if label not in self._index_by_label and self.build_unlisted:
            return self.build_unlisted(label) or super().__getitem__(label)
        return super().__getitem__(label)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per label, with its median and interval."""
        estimates = super().table(level).drop(self.heading)
        parts = zip(*map(self._split_label, self.labels), strict=True)
        # A predictor may be called `low`, or `median`.
        names = [f"{name}_level" if name in estimates.columns else name for name in self.headings]
        return build_data_frame(dict(zip(names, map(build_label_column, parts), strict=True))).hstack(
            estimates
        )

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """Return the name, and for each label its parts, median and interval."""
        quantiles = self.compute_summary(level)
        limits = np.transpose(presentation.get_interval_limits(quantiles, level)).tolist()
        estimates = [
            {
                "label": dict(zip(self.headings, self._split_label(label), strict=True)),
                "median": median,
                "interval": interval,
            }
            for label, median, interval in zip(self.labels, quantiles[0].tolist(), limits, strict=True)
        ]
        return {"name": self.name, "estimates": estimates}

    def build_table(self, level: float = 0.95, max_rows: int = _MAX_TABLE_ROWS) -> Table:
        table = super().build_table(level, max_rows)
        rows = [
            [*map(str, self._split_label(label)), *row[1:]]
            for label, row in zip(self.keys(), table.rows, strict=False)
        ]
        return table._replace(columns=[*self.headings, *table.columns[1:]], rows=rows)

    def list_notes(self) -> list[str]:
        """Return the `note`, and why some labels have no answer."""
        reasons = {str(reason): label for label, reason in reversed(self.unanswered.items())}
        notes = [f"No answer for {self._format_label(label)}: {reason}." for reason, label in reasons.items()]
        return [self.note] * bool(self.note) + notes[:3]

    def build_page(self) -> Page:
        return Page("", tables=[self.build_table()], notes=self.list_notes(), warnings=self.warnings)

    def build_panel(self, level: float = 0.95) -> Panel:
        marks: list[Mark] = [] if self.null_value is None else [Rule(x=self.null_value)]
        marks.append(Intervals(list(map(self._format_label, self.labels)), *self.compute_summary(level)))
        return Panel(marks, xlabel=self.name, xlog=self.null_value == 1)

    def _split_label(self, label: Label) -> tuple[Hashable, ...]:
        return tuple(label) if len(self.headings) > 1 else (label,)

    def _format_label(self, label: Hashable) -> str:
        if self.headings == [COEFFICIENT]:  # its name already says which predictor it belongs to
            return str(label)
        parts = zip(self.headings, self._split_label(label), strict=True)
        return ", ".join(f"{heading} {part}" for heading, part in parts).replace(", against ", " against ")
