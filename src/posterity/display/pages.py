"""The text and tables of a result."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posterity.display.rounding import Number, format_number, format_quantity


class Sketch(NamedTuple):
    """A sparkline of a density, for a table cell.

    Attributes:
        densities: The density at evenly spaced points, on any scale. About 48 points between the 0.1% and
            99.9% quantiles look good; for rows that should be compared, use the same points in each.
    """

    densities: ArrayLike

    def compute_bins(self, count: int) -> np.ndarray:
        """Return the mean density in each of `count` equal bins, scaled to a maximum of 1."""
        densities = np.asarray(self.densities, dtype=float).ravel()
        maximum = densities[np.isfinite(densities)].max(initial=0.0) or 1.0
        if not densities.size:
            return np.zeros(count)
        densities = np.nan_to_num(np.clip(densities, 0, maximum) / maximum)
        means = np.repeat(densities, count).reshape(count, -1).mean(axis=1)
        return means / (means.max() or 1.0)


type Cell = Any
"""Text, a `Number`, a plain int or float, a `Sketch`, or None for a blank; anything else goes by `str`."""


class Table(NamedTuple):
    """Rows of cells under column headings.

    Attributes:
        columns: The headings; "" leaves one blank.
        rows: One sequence of cells per row. Only the rows that are shown are looked at.
        title: A caption, for pages with several tables.
        max_rows: How many rows a terminal or notebook shows before "... and N more rows"; None shows all.
            A report shows up to 1,000.
        omitted: How many further rows exist that were not built; counted in that last line.
        has_full_labels: The first column holds names that users type. A terminal leaves out the sketches, or
            stacks the columns, before it shortens one.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    max_rows: int | None = 40
    omitted: int = 0
    has_full_labels: bool = False

    def format_rows(self, limit: int | None) -> tuple[list[list[str | Sketch]], str]:
        """Return the first `limit` rows as text, and a footer that counts the rest ("" if none)."""
        rows = [[_format_cell(cell) for cell in row] for row in self.rows[:limit]]
        omitted_count = len(self.rows) - len(rows) + self.omitted
        return rows, f"... and {format_quantity(omitted_count, 'more row')}" if omitted_count else ""


class Page(NamedTuple):
    """The text and tables of a result, in display order.

    Attributes:
        title: The analysis and its data, such as "Weibull fit to 120 values of hours".
        answer: One plain sentence with the answer.
        tables: The numbers.
        notes: Short facts worth knowing: the priors, the log likelihood, what was fixed.
        warnings: Warnings about the data, the model or the computation.
        reproduce: The call or command that gives this result; shown in reports only.
    """

    title: str
    answer: str = ""
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    reproduce: str = ""


def find_numeric_columns(rows: list[list[str | Sketch]], count: int) -> list[bool]:
    """Return whether each column holds numbers, and so is right-aligned."""
    return [any(isinstance(row[column], Number) for row in rows) for column in range(count)]


def _format_cell(cell: Cell) -> str | Sketch:
    if isinstance(cell, str | Sketch):
        return cell
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return format_number(cell)  # type: ignore[arg-type]
    return "" if cell is None else str(cell)
