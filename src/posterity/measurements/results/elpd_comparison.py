"""The result of `Comparison.cross_validate`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.columns import Label
from posterity.display import (
    Figure,
    Intervals,
    Page,
    Panel,
    Printable,
    Table,
    build_data_frame,
    build_records,
    draw_figure,
    format_number,
    format_quantity,
    write_report,
)
from posterity.errors import Message
from posterity.measurements.results.cross_validation import CrossValidation

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class ElpdComparison(Printable):
    """Models of the same rows, ranked by their leave-one-out elpd. `result[label]` is one model's own.

    Attributes:
        failures: by label, why other models could not be cross-validated.
    """

    _validations: Mapping[Label, CrossValidation]
    failures: Mapping[Label, str]

    def __getitem__(self, label: Label) -> CrossValidation:
        """Return the cross-validation of one model."""
        return self._validations[label]

    @cached_property
    def labels(self) -> list[Label]:
        """The models, the highest elpd first."""
        return sorted(self._validations, key=lambda label: -np.fmax(self[label].elpd, -np.inf))

    @property
    def best(self) -> Label:
        """The label of the model with the highest elpd."""
        return self.labels[0]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings of each model, and why any was not cross-validated."""
        warnings = [Message(f"{label}: ", text) for label in self.labels for text in self[label].warnings]
        failures = [
            Message(f"{label} is not cross-validated: ", text, code="undefined_estimand")
            for label, text in self.failures.items()
        ]
        return (*warnings, *failures)

    def table(self) -> pl.DataFrame:
        """Return a row per model: its elpd and its difference from the best, each with a standard error."""
        return build_data_frame(self._columns)

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as the plain data of the command's JSON."""
        return {
            "best": self.best,
            "models": list(build_records(self._columns)),
            "warnings": list(self.warnings),
        }

    def build_table(self) -> Table:
        names = ("elpd", "se", "difference", "difference_se", "effective_parameters")
        rows = [
            [str(row["model"]), *(format_number(row[name], 1) for name in names)]
            for row in build_records(self._columns)
        ]
        headings = ["model", "elpd", "se", "difference", "its se", "effective k"]
        return Table(headings, rows, "Leave-one-out cross-validation", has_full_labels=True)

    def build_page(self) -> Page:
        return Page(
            f"Leave-one-out cross-validation of {format_quantity(self[self.best].n, 'row')}",
            f"The highest expected log predictive density (elpd) is that of {self.best}.",
            [self.build_table()._replace(title="")],
            ["A difference of less than twice its standard error does not separate two models."],
            self.warnings,
            "comparison.cross_validate()",
        )

    def build_figure(self) -> Figure:
        differences, errors = (np.array(self._columns[name]) for name in ("difference", "difference_se"))
        shown = np.flatnonzero(np.isfinite(differences))
        differences, margins = differences[shown], 2 * np.nan_to_num(errors[shown])
        labels = [str(self.labels[index]) for index in shown]
        mark = Intervals(labels, differences, differences - margins, differences + margins)
        caption = "Each model's leave-one-out elpd less the highest, with two standard errors to each side."
        return Figure([Panel([mark], xlabel="difference in elpd")], caption=caption)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw each model's difference from the best."""
        return draw_figure(self.build_figure(), ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the ranking and the plot."""
        write_report(path, self.build_page(), [self.build_figure()])

    @cached_property
    def _columns(self) -> dict[str, list[Any]]:
        validations, best = [self[label] for label in self.labels], self[self.best]
        return {
            "model": self.labels,
            "elpd": [validation.elpd for validation in validations],
            "se": [validation.se for validation in validations],
            "difference": [validation.elpd - best.elpd for validation in validations],
            "difference_se": [validation.compute_difference_se(best) for validation in validations],
            "effective_parameters": [validation.effective_parameters for validation in validations],
        }
