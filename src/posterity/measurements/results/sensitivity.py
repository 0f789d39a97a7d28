"""The result of a sensitivity analysis, as text, a table and a plot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from posterity.belief import presentation
from posterity.display import (
    AxesOrFigure,
    Cell,
    Figure,
    Page,
    Printable,
    Rule,
    Table,
    build_data_frame,
    draw_figure,
    format_number,
)
from posterity.errors import Message
from posterity.measurements.estimands.sensitivity import Shift
from posterity.measurements.plots.multiple_fits import build_interval_panel

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

_SMALL_SHIFT, _LARGE_SHIFT = 0.1, 0.5  # in posterior standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Printable):
    """A prior sensitivity analysis: how far a fit's posteriors move under other priors and grids."""

    family: str
    rows: tuple[Shift, ...]

    def get_largest_shift(self, kind: str) -> Shift | None:
        """Return the largest shift among the changes of this kind, "prior" or "grid"."""
        return max(
            (row for row in self.rows if row.kind == kind and not row.note),
            key=lambda row: row.shift,
            default=None,
        )

    @property
    def verdicts(self) -> tuple[str, ...]:
        """One sentence on the sensitivity to the prior, and one on that to the grid."""
        verdicts = []
        for kind in ("prior", "grid"):
            if (row := self.get_largest_shift(kind)) is None:
                continue
            if row.shift < _SMALL_SHIFT:
                verdicts.append(
                    f"Another {kind} would hardly change this: nothing moves by more than "
                    f"{max(row.shift, 0.01):.2f} posterior sd."
                )
            else:
                verdict = "matters a little" if row.shift < _LARGE_SHIFT else "matters"
                verdicts.append(
                    f"The {kind} {verdict}: {row.parameter} moves by {row.shift:.2f} posterior sd "
                    f"under {row.change}."
                )
        return tuple(verdicts)

    def to_dict(self) -> dict[str, object]:
        """Return the shifts and the verdicts as the plain data of the command's JSON."""
        return {"verdicts": self.verdicts, "changes": [row._asdict() for row in self.rows]}

    def table(self) -> pl.DataFrame:
        """Return a row for each change and parameter."""
        return build_data_frame(dict(zip(Shift._fields, zip(*self.rows, strict=True), strict=True)))

    def build_page(self) -> Page:
        rows: dict[str, list[list[Cell]]] = {}
        for row in self.rows:
            cells: list[Cell] = ["no answer"] + [None] * 3
            if not row.note:
                mode = None if np.isnan(row.map) else format_number(row.map, (row.high - row.low) / 8)
                cells = [*presentation.format_quantiles([row.median, row.low, row.high], 0.95), mode]
                cells.append(None if row.kind == "as fitted" else format_number(row.shift, 0.1))
            rows.setdefault(row.parameter, []).append([row.change, *cells])
        headings = [*presentation.format_headings()[:2], "MAP", "shift"]
        notes = ["A shift is the furthest that the MAP, the median or an end moves, in posterior sds."]
        notes += dict.fromkeys(
            Message(f"Under {row.change}, ", row.note, ".") for row in self.rows if row.note
        )
        tables = [Table([parameter, *headings], parameter_rows) for parameter, parameter_rows in rows.items()]
        return Page(f"Sensitivity of the {self.family} fit", " ".join(self.verdicts), tables, notes)

    def plot(self, *, ax: Axes | Sequence[Axes] | None = None) -> AxesOrFigure:
        """Draw each parameter's interval under each change."""
        return draw_figure(self.build_figure(), ax)

    def build_figure(self) -> Figure:
        panels = []
        for name in dict.fromkeys(row.parameter for row in self.rows):
            rows = [row for row in self.rows if row.parameter == name]
            labels = [row.change + " (no answer)" * bool(row.note) for row in rows]
            medians, lows, highs = np.array([(row.median, row.low, row.high) for row in rows]).T
            panel = build_interval_panel(name, labels, medians, lows, highs)
            panels.append(panel._replace(marks=[Rule(x=medians[0]), *panel.marks]))
        title = "Medians and 95% intervals under other priors and grids"
        return Figure(panels, columns=min(len(panels), 2), title=title, caption=" ".join(self.verdicts))
