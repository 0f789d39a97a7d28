"""Figures drawn with matplotlib. Every style is set on the artist, so the user's settings are left alone."""

import io
import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.figure
import numpy as np
from matplotlib import ticker, transforms

from posterity.display.figures import Figure, Intervals, Matrix, Panel, SignedBars
from posterity.display.fonts import (
    MAX_TICK_WIDTH,
    MUTED_TEXT_COLOR,
    TEXT_COLOR,
    prepare_label,
    prepare_texts,
    set_ticks,
)
from posterity.display.marks import MAX_LABELLED_ROWS, LegendEntries, draw_mark
from posterity.display.rounding import format_number
from posterity.display.terminal import measure_width
from posterity.errors import InputError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis


_FRAME_COLOR, _GRID_COLOR = "#b8c0c9", "#e9edf1"
_CHARACTERS_PER_INCH = 11
_MAX_LEGEND_ENTRIES = 16
_HEADLESS_GID = "posterity-headless"  # marks our figures under a non-interactive pyplot backend
_WITHOUT_TEX: Any = {"text.usetex": False}  # TeX may not be installed, and would read % as a comment
_METADATA_WITHOUT_DATE: dict[str, dict[str, None]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


@matplotlib.rc_context(_WITHOUT_TEX)
def draw_figure(
    figure: Figure, ax: Axes | Sequence[Axes] | np.ndarray | None = None
) -> Axes | matplotlib.figure.FigureBase:
    """Draw on the given Axes, one for each panel, or else on a new figure."""
    panels = [panel for panel in figure.panels if panel is not None]
    if ax is None:
        axes = _draw_panels(_create_canvas(_compute_size(figure)), figure)
    else:
        axes = list(np.asarray(ax, object).flat)
        if len(axes) != len(panels):
            raise InputError(
                f"this plot has {len(panels)} panels and ax= holds {len(axes)}; pass one Axes for each, "
                "or leave ax out"
            )
        for panel_ax, panel in zip(axes, panels, strict=True):
            _draw_panel(
                panel_ax, panel._replace(title=panel.title or figure.title) if len(axes) == 1 else panel
            )
    return axes[0] if len(axes) == 1 else axes[0].figure


@matplotlib.rc_context(_WITHOUT_TEX)
def render_image(figure: Figure, image_format: str) -> bytes:
    """Return the figure as the content of a "png", "svg" or "pdf" file."""
    canvas = matplotlib.figure.Figure(_compute_size(figure), layout="constrained")
    _draw_panels(canvas, figure)
    content = io.BytesIO()
    canvas.savefig(
        content,
        format=image_format,
        dpi=150,
        facecolor="white",
        metadata=_METADATA_WITHOUT_DATE[image_format],
    )
    return content.getvalue()


def _create_canvas(size: tuple[float, float]) -> matplotlib.figure.Figure:
    if threading.current_thread() is not threading.main_thread():  # pyplot is not thread-safe
        return matplotlib.figure.Figure(size, layout="constrained")
    from matplotlib import pyplot
    from matplotlib._pylab_helpers import Gcf
    from matplotlib.backends import BackendFilter, backend_registry

    canvas = pyplot.figure(figsize=size, layout="constrained")
    if pyplot.get_backend().lower() in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE):
        # These have no window to close them. A closed figure can still be changed and saved.
        for manager in Gcf.get_all_fig_managers():
            if manager.canvas.figure.get_gid() == _HEADLESS_GID:
                pyplot.close(manager.canvas.figure)
        canvas.set_gid(_HEADLESS_GID)
    return canvas


def _get_grid_shape(figure: Figure) -> tuple[int, int]:
    count = len(figure.panels)
    columns = figure.columns or (2 if count == 4 else min(count, 3))
    return math.ceil(count / columns), columns


def _compute_size(figure: Figure) -> tuple[float, float]:
    """Return the width and height in inches, large enough for every labelled row."""
    rows, columns = _get_grid_shape(figure)
    width = {1: 7.2, 2: 4.9, 3: 3.7}.get(columns, 2.8)
    default_height = 4.4 if len(figure.panels) == 1 else min(3.6, 0.9 * width)
    heights = []
    for panel in filter(None, figure.panels):
        height = default_height
        for mark in panel.marks:
            if isinstance(mark, Intervals | SignedBars):
                count = min(len(mark.labels), mark.max_rows)
                height = 1.5 + 0.32 * min(count, 8) + 0.19 * max(count - 8, 0)
                label_width = max((measure_width(str(text)) for text in mark.labels[:count]), default=0)
                width = max(width, 2.8 + min(label_width, MAX_TICK_WIDTH) / _CHARACTERS_PER_INCH)
            elif isinstance(mark, Matrix):
                count = len(mark.rows) if len(mark.rows) <= MAX_LABELLED_ROWS else 20
                height = 3.6 + min(0.2 * count, 2 + 0.07 * count)
                width = max(width, min(height + 0.4, 14 / columns))
        heights.append(height)
    return columns * width, rows * max(heights) + 0.35 * bool(figure.title)


def _draw_panels(canvas: matplotlib.figure.Figure, figure: Figure) -> list[Axes]:
    title, panels = figure.title, list(figure.panels)
    if len(panels) == 1 and panels[0] and not panels[0].title:
        title, panels = "", [panels[0]._replace(title=title)]
    canvas.set_layout_engine("constrained", w_pad=0.1, h_pad=0.1)
    if title:
        title_width = int(canvas.get_figwidth() * _CHARACTERS_PER_INCH * 0.8)
        text, style = prepare_label(title, width=title_width, fontsize=12.5, fontweight="bold")
        canvas.suptitle(text, x=0.012, ha="left", **style)
    grid, axes = canvas.add_gridspec(*_get_grid_shape(figure)), []
    for index, panel in enumerate(panels):
        if panel is not None:
            axes.append(canvas.add_subplot(grid[index]))
            _draw_panel(axes[-1], panel)
    return axes


def _draw_panel(ax: Axes, panel: Panel) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(_FRAME_COLOR)
    ax.tick_params(which="both", color=_FRAME_COLOR, labelcolor=MUTED_TEXT_COLOR, labelsize=9)
    ax.set_axisbelow(True)
    ax.grid(True, color=_GRID_COLOR, lw=0.7)
    inches = np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi
    if panel.xlog:
        ax.set_xscale("log", nonpositive="clip")
    if panel.ylog:
        ax.set_yscale("log", nonpositive="clip")
    _set_numeric_ticks(ax.xaxis, panel.xpercent, max_ticks=int(inches[0] * 1.3) + 1 + panel.xpercent)
    _set_numeric_ticks(ax.yaxis, panel.ypercent, max_ticks=int(inches[1] * 2) + 1)

    entries = [entry for mark in panel.marks for entry in draw_mark(ax, mark)]

    if not panel.ylog and not ax.yaxis_inverted() and ax.dataLim.y0 == 0 < ax.dataLim.y1:
        ax.set_ylim(bottom=0, auto=None)  # a density's axis starts at 0
    for axis, ticks, limits, set_limits in (
        (ax.xaxis, panel.xticks, panel.xlim, ax.set_xlim),
        (ax.yaxis, panel.yticks, panel.ylim, ax.set_ylim),
    ):
        if ticks is not None:
            view_start, view_stop = axis.get_view_interval()
            set_ticks(axis, ticks.keys(), ticks.values())
            set_limits(view_start, view_stop, auto=None)  # ticks beyond the data must not stretch the view
        if limits is not None:
            lower_bound = 0 if axis.get_scale() == "log" else -math.inf
            ends = [end if end is not None and lower_bound < end < math.inf else None for end in limits]
            if ends[0] != ends[1]:
                set_limits(*ends)
    for text, set_text, length, font in (
        (panel.title, ax.set_title, inches[0] * 0.9, {"fontsize": 11, "fontweight": "bold"}),
        (panel.xlabel, ax.set_xlabel, inches[0] * 1.1, {"fontsize": 10}),
        (panel.ylabel, ax.set_ylabel, inches[1] * 1.1, {"fontsize": 10}),
    ):
        if text:
            text, style = prepare_label(
                text, width=max(int(length * _CHARACTERS_PER_INCH), 16), lines=3, **font
            )
            set_text(text, **style)
    if entries:
        _draw_legend(ax, entries, below=any(isinstance(mark, Intervals | SignedBars) for mark in panel.marks))


def _set_numeric_ticks(axis: Axis, percent: bool, *, max_ticks: int) -> None:
    axis.get_offset_text().set(fontsize=8, color=MUTED_TEXT_COLOR)
    if axis.get_scale() == "log":
        axis.set_major_locator(_RoundLogLocator(max_ticks + 1))
        axis.set_minor_formatter(ticker.NullFormatter())
    else:
        axis.set_major_locator(ticker.MaxNLocator(max(max_ticks, 3), steps=[1, 2, 5, 10]))
    if percent:
        axis.set_major_formatter(lambda value, _: f"{format_number(round(100 * value, 13), digits=10)}%")
    elif axis.get_scale() == "log":
        axis.set_major_formatter(lambda value, _: _format_log_tick(value))


def _format_log_tick(value: float) -> str:
    """Write a large round number as 3e8: in full, its zeros would run into the next tick."""
    mantissa, _, exponent = f"{value:.11e}".partition("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    if value >= 1e5 and len(mantissa) <= int(exponent) - 1:
        return f"{mantissa}e{int(exponent)}"
    return format_number(value, digits=12)


class _RoundLogLocator(ticker.Locator):
    """Round ticks on a log axis, whether it spans a few percent or many decades."""

    def __init__(self, max_ticks: int) -> None:
        self.max_ticks = max(max_ticks, 4)
        self.decades = ticker.LogLocator(numticks=self.max_ticks)

    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        decades = math.log10(high) - math.log10(low) if low > 0 else math.inf
        if decades < 0.9:
            ticks = np.asarray(
                ticker.MaxNLocator(self.max_ticks - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
            )
            return ticks[ticks > 0]
        steps = (1, 2, 5) if 3 * decades <= self.max_ticks else (1, 3) if decades < 2.2 else (1,)
        return ticker.LogLocator(subs=steps, numticks=self.max_ticks + 3).tick_values(low, high)

    def nonsingular(self, low: float, high: float) -> tuple[float, float]:
        self.decades.set_axis(self.axis)
        return self.decades.nonsingular(low, high)


def _draw_legend(ax: Axes, entries: LegendEntries, *, below: bool) -> None:
    # Results drawn one after another on the same Axes share a legend.
    artists: dict[str, tuple[Artist, ...]] = (
        vars(ax).setdefault("_posterity_legend", {}) if ax.legend_ else {}
    )
    vars(ax)["_posterity_legend"] = artists
    for text, artist in entries:
        artists[text] = (*artists.get(text, ()), artist)
    names = list(artists)[:_MAX_LEGEND_ENTRIES]
    texts, families = prepare_texts(names, width=40)
    placement: dict[str, Any] = {"loc": "best", "ncols": 1 + (len(names) > 8)}
    if below:  # labelled rows fill the panel
        anchor_transform = ax.transAxes + transforms.ScaledTranslation(0, -0.48, ax.figure.dpi_scale_trans)
        placement = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": anchor_transform,
            "ncols": 2,
        }
    # The texts go in afterwards, as matplotlib drops those that begin with an underscore.
    legend = ax.legend(
        [artists[name] for name in names],
        ["-"] * len(names),
        prop={"family": families, "size": 9},
        edgecolor="none",
        framealpha=0.7,
        handlelength=1.5,
        borderaxespad=0.2,
        **placement,
    )
    for artist_text, text in zip(legend.get_texts(), texts, strict=True):
        artist_text.set(text=text, color=TEXT_COLOR, usetex=False)
