"""Plain records of pages and figures, and how they render as text, plots and HTML.

Nothing here knows a result type. A result describes itself as a `Page` and as `Figure`s:

    class Answer(Printable):                      # gives repr, str and the notebook's HTML
        def build_page(self):
            median, interval = format_estimate(self.median, self.low, self.high)
            table = Table(["", "median", "95% interval", ""], [["mu", median, interval, Sketch(pdf)]])
            return Page("Normal fit", f"mu is about {median} ({interval}).", [table])

        def plot(self, ax=None):
            return draw_figure(Panel([Line(x, pdf, label="posterior"), Rule(x=self.median)]), ax)

Every string in a record is plain text: the renderers escape any markup in it.
matplotlib, Jinja2, rich and polars load only when a call needs them.
"""

from posterity.display.figures import (
    GREY,
    Band,
    Bars,
    Figure,
    HeatMap,
    Intervals,
    Line,
    Mark,
    Marker,
    Matrix,
    Panel,
    Points,
    Rule,
    SignedBars,
)
from posterity.display.pages import Cell, Page, Sketch, Table
from posterity.display.progress import show_progress
from posterity.display.results import (
    AxesOrFigure,
    Printable,
    Record,
    TableColumns,
    build_data_frame,
    build_label_column,
    build_records,
    draw_figure,
    get_plot_format,
    save_plot,
    write_report,
)
from posterity.display.rounding import (
    Number,
    format_estimate,
    format_interval,
    format_number,
    format_probability,
    format_quantity,
)
from posterity.display.terminal import escape_controls, render_as_text

__all__ = [
    "GREY",
    "AxesOrFigure",
    "Band",
    "Bars",
    "Cell",
    "Figure",
    "HeatMap",
    "Intervals",
    "Line",
    "Mark",
    "Marker",
    "Matrix",
    "Number",
    "Page",
    "Panel",
    "Points",
    "Printable",
    "Record",
    "Rule",
    "SignedBars",
    "Sketch",
    "Table",
    "TableColumns",
    "build_data_frame",
    "build_label_column",
    "build_records",
    "draw_figure",
    "escape_controls",
    "format_estimate",
    "format_interval",
    "format_number",
    "format_probability",
    "format_quantity",
    "get_plot_format",
    "render_as_text",
    "save_plot",
    "show_progress",
    "write_report",
]
