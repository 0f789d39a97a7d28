"""The display functions that results call. Each imports its library lazily, to keep start-up fast."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from posterity.display.figures import Figure, Panel, as_figure
from posterity.display.pages import Page
from posterity.display.terminal import render_as_text
from posterity.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from matplotlib.axes import Axes

# A matplotlib `Axes` for a plot of one panel, and else a `Figure`. Where the number of panels depends on the
# model this is `Any`, because a union would make every caller narrow it.
type AxesOrFigure = Any

type Record = dict[str, Any]  # a result as plain data, as in the command's JSON
type TableColumns = Mapping[str, Any]  # by heading: a list, a tuple or an array


class Printable:
    """Gives a result its `repr`, `str` and notebook table from one `build_page` method.

    A dataclass needs `repr=False` to keep this `repr`.
    """

    __slots__ = ()

    def build_page(self) -> Page:
        """Return the result's text and tables as a record that can be rendered."""
        raise NotImplementedError

    def __repr__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # such as cp1252, which has no blocks
        text = render_as_text(self.build_page(), unicode=encoding.lower().startswith("utf"))
        return text.encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        from posterity.display.html import render_fragment

        return render_fragment(self.build_page())


def draw_figure(figure: Figure | Panel, ax: Axes | Sequence[Axes] | np.ndarray | None = None) -> AxesOrFigure:
    """Draw with matplotlib, on `ax` if given; returns the Axes of one panel, or the Figure of several.

    Several panels take one Axes each, as a sequence. A new figure becomes pyplot's current one, so
    notebooks, `plt.show()` and `plt.savefig()` work. With a non-interactive backend pyplot keeps only the
    latest, and earlier ones are freed with the last reference to them.
    """
    from posterity.display import plots

    return plots.draw_figure(as_figure(figure), ax)


def get_plot_format(path: str | os.PathLike[str]) -> str:
    """Return the image format given by the suffix of `path`: "png", "svg" or "pdf"."""
    suffix = os.path.splitext(path)[1][1:].lower()
    if suffix not in ("png", "svg", "pdf"):
        raise InputError(f"cannot tell the image format of {os.fspath(path)!r}: end it in .png, .svg or .pdf")
    return suffix


def save_plot(path: str | os.PathLike[str], figure: Figure | Panel) -> None:
    """Write a figure as PNG, SVG or PDF, by the file's suffix. The write is atomic."""
    from posterity.display import plots

    _write_bytes(path, plots.render_image(as_figure(figure), get_plot_format(path)))


def write_report(path: str | os.PathLike[str], page: Page, figures: Iterable[Figure | Panel] = ()) -> None:
    """Atomically write the page and its figures as one self-contained HTML file."""
    from posterity.display.html import render_report

    _write_bytes(path, render_report(page, [as_figure(figure) for figure in figures]).encode())


def build_data_frame(columns: TableColumns) -> pl.DataFrame:
    """Return a polars DataFrame of these columns."""
    import polars as pl

    return pl.DataFrame(dict(columns), strict=False)


def build_records(columns: TableColumns) -> list[Record]:
    """Return the rows of these columns as dictionaries."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def build_label_column(labels: Sequence[object]) -> list[object]:
    """Return labels for a table's column: as text, unless they are all of one scalar type."""
    is_homogeneous = len(set(map(type, labels))) == 1 and not isinstance(labels[0], tuple)
    return list(labels if is_homogeneous else map(str, labels))


def _write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    from posterity.atomic import write_atomically

    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
