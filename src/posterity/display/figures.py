"""The plots of a result: a figure consists of panels, and a panel of marks.

A mark's `color` is an index into a colour-blind-safe palette (0 blue, 1 orange, 2 green, 3 pink, ...) or
`GREY`. Marks with a `label` appear in the panel's legend, and marks with the same label share one entry.
Marks are drawn in the order given. Non-finite values are not drawn.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

GREY = -1


class Line(NamedTuple):
    """A curve through points. With `steps`, each y holds until the next x; `filled` shades down to 0."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    color: int = 0
    dashed: bool = False
    steps: bool = False
    filled: bool = False


class Band(NamedTuple):
    """The shaded area between two curves; either may be a single number, such as 0."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    color: int = 0


class Bars(NamedTuple):
    """Vertical bars: a histogram if `x` holds one edge more than there are heights, else centred on `x`."""

    x: ArrayLike
    heights: ArrayLike
    label: str = ""
    color: int = GREY


class Points(NamedTuple):
    """Dots, `hollow` for those of another kind (such as censored). `low` and `high` add error bars."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    color: int = 0
    hollow: bool = False
    low: ArrayLike | None = None
    high: ArrayLike | None = None


class HeatMap(NamedTuple):
    """Values on a 2-D grid, darker where larger.

    Attributes:
        x, y: Increasing axes, evenly spaced or not.
        z: Values of shape (len(x), len(y)), so that `z[i, j]` belongs to `x[i]`, `y[j]`.
        masses: For a density: draw the contours that enclose these probabilities, such as (0.5, 0.95).
        levels: Draw contours at these values.
        label: If given, a colour bar with this label is added.
    """

    x: ArrayLike
    y: ArrayLike
    z: ArrayLike
    masses: Sequence[float] = ()
    levels: Sequence[float] = ()
    label: str = ""


class Marker(NamedTuple):
    """One highlighted point, such as the MLE. Each colour has its own shape, so overlaps stay visible."""

    x: float
    y: float
    label: str = ""
    color: int = 1


class Rule(NamedTuple):
    """A line across the whole panel: vertical at `x`, or horizontal at `y`."""

    x: float | None = None
    y: float | None = None
    label: str = ""
    color: int = GREY
    dashed: bool = True


class Intervals(NamedTuple):
    """One labelled row per item, first on top: a dot at its centre on a line from low to high.

    Attributes:
        observed: A second, hollow dot per row, such as the raw rate; `observed_label` names it.
        max_rows: Only this many of the first rows are drawn, and the panel says so.
    """

    labels: Sequence[object]
    centres: ArrayLike
    lows: ArrayLike
    highs: ArrayLike
    label: str = ""
    color: int = 0
    observed: ArrayLike | None = None
    observed_label: str = "observed"
    max_rows: int = 60


class Matrix(NamedTuple):
    """A shaded table of counts, first row on top. Small ones show their numbers; huge ones no labels.

    A cell is shaded by its fraction of the row's total, which is the row's sum unless `totals` gives it.
    """

    values: ArrayLike
    rows: Sequence[object]
    columns: Sequence[object]
    totals: ArrayLike | None = None


class SignedBars(NamedTuple):
    """Labelled horizontal bars from zero, first on top; `positive` and `negative` name the two sides."""

    labels: Sequence[object]
    values: ArrayLike
    positive: str = ""
    negative: str = ""
    max_rows: int = 60


type Mark = Line | Band | Bars | Points | HeatMap | Marker | Rule | Intervals | Matrix | SignedBars


class Panel(NamedTuple):
    """One pair of axes and the marks on it.

    Attributes:
        xlim, ylim: The range shown; an end that is None follows the data.
        xticks, yticks: A mapping from position to text, in place of the usual ticks; `{}` for none.
        xpercent, ypercent: Write the usual ticks, which are fractions, as percentages.
    """

    marks: Sequence[Mark]
    title: str = ""
    xlabel: str = ""
    ylabel: str = ""
    xlog: bool = False
    ylog: bool = False
    xlim: tuple[float | None, float | None] | None = None
    ylim: tuple[float | None, float | None] | None = None
    xticks: Mapping[float, str] | None = None
    yticks: Mapping[float, str] | None = None
    xpercent: bool = False
    ypercent: bool = False


class Figure(NamedTuple):
    """Panels in a grid, filled row by row. Wherever a figure is expected, a `Panel` is accepted.

    Attributes:
        panels: None leaves an empty cell, as above the diagonal of a corner plot.
        columns: Panels per row; by default up to three, and two for four panels.
        title: A heading over all the panels.
        caption: How to read the figure; shown under it in reports.
    """

    panels: Sequence[Panel | None]
    columns: int | None = None
    title: str = ""
    caption: str = ""


def as_figure(figure: Figure | Panel) -> Figure:
    return Figure([figure]) if isinstance(figure, Panel) else figure
