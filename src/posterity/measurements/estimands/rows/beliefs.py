"""The beliefs about one estimand at the rows of a table."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from posterity.belief import Belief, presentation
from posterity.belief.labelled import LabelledBeliefs
from posterity.belief.origin import Operand
from posterity.display import Table, build_data_frame, build_label_column, format_number
from posterity.display.progress import with_progress
from posterity.errors import NoAnswerError
from posterity.measurements.estimands.rows.mixtures import RowDistributions
from posterity.measurements.estimands.rows.table import renumber_rows
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl

_MOMENTS = ("mean", "var")


@dataclass(frozen=True, eq=False, repr=False)
class RowBeliefs(LabelledBeliefs):
    """A belief for each row, labelled by the row's index.

    Attributes:
        variables: the columns of the table that the answers depend on.
        build_operand: returns the origin of the belief at an index, faster than `build_member` does.
    """

    variables: Mapping[str, np.ndarray] = field(default_factory=dict)
    build_operand: Callable[[int], Operand] = field(kw_only=True)

    @cached_property
    def unanswered(self) -> dict[Hashable, str]:
        """By index, the reason for each row that has no answer."""
        reasons = dict(super().unanswered)
        if len(refused := self._refused_indices):
            reasons |= dict.fromkeys(refused.tolist(), str(self._get_member(int(refused[0]))))
        return reasons

    @cached_property
    def _refused_indices(self) -> np.ndarray:
        """The batched rows that have no answer, which need not be asked one by one."""
        parts = [indices[getattr(batch, "refused_rows", slice(0))] for indices, batch in self.batches]
        return np.concatenate([np.zeros(0, int), *parts])

    def call_method_at(self, method: str, x: np.ndarray) -> FloatOrArray:
        if len(self._refused_indices) and x.shape[-1:] in ((), (1,), self.shape):
            x = np.broadcast_to(x, np.broadcast_shapes(x.shape, self.shape)).astype(float)
            x[..., self._refused_indices] = np.nan
        return super().call_method_at(method, x)

    @with_progress("Answering")
    def call_method(self, method: str, **options: object) -> FloatOrArray:
        if method not in _MOMENTS:
            return super().call_method(method, **options)
        values = np.full(len(self), np.nan)
        for indices, batch in self.batches:
            values[indices] = cast(RowDistributions, batch).moments[_MOMENTS.index(method)]
        for index in np.setdiff1d(np.flatnonzero(np.isnan(values)), self._refused_indices).tolist():
            if isinstance(member := self._get_member(index), Belief):
                values[index] = getattr(member, method)()
        return values

    def _get_operand(self, index: int) -> Operand:
        return self.build_operand(index)

    def _get_member(self, index: int) -> Belief | NoAnswerError:
        with renumber_rows(np.array([index])):
            return super()._get_member(index)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per row of `at`, with its index, its variables, and its median and interval."""
        summary = super().table(level)
        variables = build_data_frame(
            {
                f"at {name}" if name in summary.columns else name: _to_column(values)
                for name, values in self.variables.items()
            }
        )
        return summary.select(self.heading, *variables.get_columns(), *summary.columns[1:])

    def build_table(self, level: float = 0.95, max_rows: int = presentation.MAX_TABLE_ROWS) -> Table:
        """Return the first `max_rows` answers beside their variables, with sketches unless batched."""
        indices = cast(list[int], self.keys())
        if self.batches:
            quantiles = self.compute_summary(level).T
            style = {
                "percent": self.percent,
                "discrete": cast(RowDistributions, self.batches[0][1]).is_discrete,
            }
            rows = [
                [str(k), *presentation.format_quantiles(quantiles[k], level, **style)]
                for k in indices[:max_rows]
            ]
            headings = [self.heading, *presentation.format_headings(level)[:2]]
            table = Table(headings, rows, self.name, omitted=len(indices) - len(rows))
        else:
            table = super().build_table(level, max_rows)
        return table._replace(
            columns=[self.heading, *self.variables, *table.columns[1:]],
            rows=[
                [row[0], *(_format_value(values[index]) for values in self.variables.values()), *row[1:]]
                for index, row in zip(indices, table.rows, strict=False)
            ],
        )


def _to_column(values: np.ndarray) -> np.ndarray | list[object]:
    return build_label_column(values.tolist()) if values.dtype == object else values


def _format_value(value: object) -> object:
    return format_number(float(value)) if isinstance(value, float | np.floating) else str(value)
