"""The result of `Fit.cross_validate`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.display import (
    Figure,
    Page,
    Panel,
    Points,
    Printable,
    Table,
    build_data_frame,
    draw_figure,
    format_number,
    format_quantity,
    write_report,
)
from posterity.errors import NoAnswerError
from posterity.measurements.data.input_rows import InputRows
from posterity.measurements.data.summary import MAX_POSITIONED_ROWS
from posterity.measurements.estimands.leave_one_out import LeaveOneOut

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

_MAX_PLOTTED_ROWS = 5000


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Printable):
    """Leave-one-out cross-validation: how well a model predicts each of its rows from all the others."""

    _result: LeaveOneOut

    @property
    def n(self) -> int:
        """The number of rows that were predicted."""
        return round(self._result.rows.weights.sum())

    @property
    def elpd(self) -> float:
        """The expected log pointwise predictive density: the sum over the rows. Higher is better."""
        return float(self._result.rows.weights @ self._result.log_densities)

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from the variation between the rows."""
        with np.errstate(invalid="ignore"):
            deviations = self._result.log_densities - self.elpd / self.n
        return float(np.sqrt(self._result.rows.weights @ deviations**2))

    @property
    def effective_parameters(self) -> float:
        """How much higher the log density is of rows that were fitted; known as p_loo."""
        return float(self._result.rows.weights @ self._result.fitted_log_densities - self.elpd)

    @property
    def refit_count(self) -> int:
        """The number of rows that were so influential that the model was fitted again without each."""
        return int(self._result.is_refitted.sum())

    @property
    def pointwise(self) -> np.ndarray:
        """Each fitted row's part of `elpd`, in the order of the input. A weight multiplies it."""
        if not self._result.rows.is_ordered:
            raise NoAnswerError(
                f"a fit keeps the order of at most {MAX_POSITIONED_ROWS:,} rows, and none through "
                "a comparison by group or an update of one group; fit those rows directly, or use elpd"
            )
        return np.asarray(self._result.rows.weights * self._result.log_densities)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Warnings about influential rows, whose predictions are inaccurate."""
        return self._result.warnings

    def compute_difference_se(self, other: CrossValidation) -> float:
        """Return the standard error of `elpd - other.elpd`; NaN if the rows of the two cannot be paired."""
        rows, other_rows = self._result.rows, other._result.rows
        has_same_order = rows.is_ordered == other_rows.is_ordered and (
            rows.is_ordered or rows.summary.column_names == other_rows.summary.column_names
        )
        if not (has_same_order and np.array_equal(_list_responses(rows), _list_responses(other_rows))):
            return np.nan
        with np.errstate(invalid="ignore"):
            differences = self._result.log_densities - other._result.log_densities
            return float(np.sqrt(rows.weights @ (differences - (self.elpd - other.elpd) / self.n) ** 2))

    def table(self) -> pl.DataFrame:
        """Return a row per fitted row: its index among them, its `elpd`, and whether it was refitted."""
        pointwise = self.pointwise
        return build_data_frame(
            {"row": np.arange(len(pointwise)), "elpd": pointwise, "refitted": self._result.is_refitted}
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as the plain data of the command's JSON."""
        names = ("elpd", "se", "effective_parameters", "n", "refit_count")
        return {name: getattr(self, name) for name in names} | {"warnings": list(self.warnings)}

    def build_table(self) -> Table:
        cells = [
            format_number(self.elpd, self.se),
            format_number(self.se, self.se),
            format_number(self.effective_parameters, 1),
        ]
        return Table(
            ["elpd", "se", "effective parameters", "refits"],
            [[*cells, self.refit_count]],
            "Leave-one-out cross-validation",
        )

    def build_page(self) -> Page:
        answer = (
            f"The expected log predictive density (elpd) is {format_number(self.elpd, self.se)}, with a "
            f"standard error of {format_number(self.se, self.se)}."
        )
        note = (
            "Each row is predicted from all the others. Of models for the same rows, a higher elpd is better."
        )
        title = f"Leave-one-out cross-validation of {format_quantity(self.n, 'row')}"
        return Page(
            title,
            answer,
            [self.build_table()._replace(title="")],
            [note],
            self.warnings,
            "fit.cross_validate()",
        )

    def build_figure(self) -> Figure:
        """Return each row's elpd against its index, or against its rank where the order was not kept."""
        values, is_ordered = self._result.log_densities, self._result.rows.is_ordered
        values = values if is_ordered else np.sort(values)
        lowest = np.argsort(values)[:100]
        shown = np.union1d(lowest, np.arange(0, len(values), len(values) // _MAX_PLOTTED_ROWS + 1))
        panel = Panel(
            [Points(shown, values[shown])],
            xlabel="row" if is_ordered else "rank",
            ylabel="log predictive density",
        )
        return Figure(
            [panel], caption="Each row, predicted from all the others. The lowest are the most surprising."
        )

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw each row's log predictive density."""
        return draw_figure(self.build_figure(), ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the summary and the plot."""
        write_report(path, self.build_page(), [self.build_figure()])


def _list_responses(rows: InputRows) -> np.ndarray:
    """Return each row's weight, and its value or first limit."""
    values = {key: block.columns[0][:, None] for key, block in rows.summary.blocks.items() if key[1] > 0}
    return np.column_stack([rows.weights, rows.gather(values)])
