"""How each mark is drawn. A drawer returns its entries for the legend, as (label, artist) pairs."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from posterity.display import figures
from posterity.display.fonts import MUTED_TEXT_COLOR, TEXT_COLOR, prepare_label, set_ticks
from posterity.display.rounding import format_number

if TYPE_CHECKING:
    from matplotlib.artist import Artist


# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
_PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_SHAPES = "sXo^DvP"
_BLUES = LinearSegmentedColormap.from_list("blues", ["#ffffff", "#c4dff0", "#5aa5d2", "#0072b2", "#083d61"])
_MAX_VECTOR_POINTS = 2_000  # more points than this are rasterized, which keeps SVG and PDF files small
MAX_ANNOTATED_ROWS, MAX_LABELLED_ROWS = 15, 80  # rows of a matrix

type LegendEntries = list[tuple[str, Artist]]


def draw_mark(ax: Axes, mark: figures.Mark) -> LegendEntries:
    return [(text, artist) for text, artist in _DRAWERS[type(mark)](ax, mark) if text]


def compute_contour_levels(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, masses: Sequence[float]
) -> np.ndarray:
    """Return the contour levels of the density `z` that enclose each probability in `masses`."""
    widths = [np.diff(_compute_edges(axis)) for axis in (x, y)]
    order = np.argsort(z, axis=None)[::-1]
    cumulative_mass = np.cumsum((z * np.outer(*widths)).ravel()[order])
    return np.interp(np.asarray(masses) * cumulative_mass[-1], cumulative_mass, z.ravel()[order])


def _compute_edges(centres: np.ndarray) -> np.ndarray:
    return np.concatenate([centres[:1], (centres[1:] + centres[:-1]) / 2, centres[-1:]])


def _get_color(index: int) -> str:
    return "#8793a0" if index == figures.GREY else _PALETTE[index % len(_PALETTE)]


def _mask_non_finite(values: ArrayLike | None) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    return np.where(np.isfinite(array), array, np.nan)


def _draw_line(ax: Axes, line: figures.Line) -> LegendEntries:
    x, y, color = _mask_non_finite(line.x), _mask_non_finite(line.y), _get_color(line.color)
    if line.filled:
        ax.fill_between(x, 0, y, color=color, alpha=0.15, lw=0, step="post" if line.steps else None)
    # Once the colours run out, the dashes tell lines apart.
    dashes = "--" if line.dashed else ["-", ":", "-."][max(line.color, 0) // len(_PALETTE) % 3]
    style = "steps-post" if line.steps else "default"
    return [(line.label, ax.plot(x, y, color=color, lw=1.3 if line.dashed else 1.9, ls=dashes, ds=style)[0])]


def _draw_band(ax: Axes, band: figures.Band) -> LegendEntries:
    curves = _mask_non_finite(band.x), _mask_non_finite(band.low), _mask_non_finite(band.high)
    return [(band.label, ax.fill_between(*curves, color=_get_color(band.color), alpha=0.22, lw=0))]


def _draw_bars(ax: Axes, bars: figures.Bars) -> LegendEntries:
    x, heights = _mask_non_finite(bars.x), _mask_non_finite(bars.heights)
    style: dict[str, Any] = {
        "facecolor": _get_color(bars.color),
        "alpha": 0.38 if bars.color == figures.GREY else 0.65,
    }
    if x.size == heights.size + 1:
        centres, widths = (x[1:] + x[:-1]) / 2, np.diff(x)
    else:
        centres, widths = x, np.full(x.size, 0.8 * min(np.diff(np.unique(x)), default=1.0))
    if heights.size <= 200:
        ax.bar(centres, heights, widths, edgecolor="white", lw=0.7 if heights.size <= 80 else 0, **style)
    else:  # one outline for all: a patch for each bar would take seconds
        corners = np.column_stack([centres - widths / 2, centres + widths / 2]).repeat(2, axis=1).ravel()
        ax.fill_between(corners, 0, np.outer(heights, [0, 1, 1, 0]).ravel(), lw=0, **style)
    return [(bars.label, Patch(**style))]


def _draw_dots(
    ax: Axes, x: ArrayLike, y: ArrayLike, color: str, *, hollow: bool, size: float = 5.5
) -> Artist:
    x, y = _mask_non_finite(x), _mask_non_finite(y)
    face, is_rasterized = "none" if hollow else color, x.size > _MAX_VECTOR_POINTS
    return ax.plot(x, y, "o", ms=size, mfc=face, mec=color, mew=0.9 * hollow, rasterized=is_rasterized)[0]


def _draw_points(ax: Axes, points: figures.Points) -> LegendEntries:
    color, count = _get_color(points.color), np.size(points.x)
    if points.low is not None:
        ax.vlines(
            _mask_non_finite(points.x),
            _mask_non_finite(points.low),
            _mask_non_finite(points.high),
            color=color,
            lw=1,
            alpha=0.6,
        )
    size = 5.5 if count <= 100 else 4 if count <= _MAX_VECTOR_POINTS else 2
    dots = _draw_dots(ax, points.x, points.y, color, hollow=points.hollow, size=size)
    dots.set_alpha(0.9 if count <= 100 else 0.6)
    return [(points.label, dots)]


def _draw_heat_map(ax: Axes, heat_map: figures.HeatMap) -> LegendEntries:
    x, y, z = _mask_non_finite(heat_map.x), _mask_non_finite(heat_map.y), np.asarray(heat_map.z, dtype=float)
    finite_values = z[np.isfinite(z)]
    minimum, maximum = (min(finite_values.min(), 0), finite_values.max()) if finite_values.size else (0, 0)
    z = np.nan_to_num(z, nan=minimum, neginf=minimum, posinf=maximum)
    span = maximum - minimum or 1.0
    is_constant = np.ptp(z) <= 1e-9 * span  # such as a flat prior: pale, and no contours of rounding errors
    color_values, limits = (
        (z, (minimum, maximum)) if heat_map.label else ((z - minimum) / span, (0, 4 if is_constant else 1))
    )
    style: dict[str, Any] = {"cmap": _BLUES, "vmin": limits[0], "vmax": limits[1], "rasterized": True}
    is_2d = min(z.shape) > 1
    mesh = ax.pcolormesh(x, y, color_values.T, shading="gouraud" if is_2d else "nearest", **style)
    if is_2d and not is_constant:
        levels = np.unique([*heat_map.levels, *compute_contour_levels(x, y, z, heat_map.masses)])
        levels = levels[(levels > z.min()) & (levels < z.max())]
        if levels.size:
            ax.contour(x, y, z.T, levels, colors=TEXT_COLOR, linewidths=0.8, linestyles="solid", alpha=0.75)
    if heat_map.label:
        bar = ax.figure.colorbar(mesh, ax=ax)
        bar.outline.set_visible(False)
        bar.ax.tick_params(labelsize=8, colors=MUTED_TEXT_COLOR)
        text, keywords = prepare_label(heat_map.label, width=36, fontsize=9)
        bar.set_label(text, **keywords)
    ax.grid(False)
    return []


def _draw_marker(ax: Axes, marker: figures.Marker) -> LegendEntries:
    shape = _SHAPES[marker.color % len(_SHAPES)]
    # A solid cross is drawn over the other shapes, which are hollow, so that coincident markers both show.
    style: dict[str, Any] = (
        {"ms": 9, "mfc": _get_color(marker.color), "mec": "white", "mew": 0.8, "zorder": 6}
        if shape == "X"
        else {"ms": 11, "mfc": "#ffffffb0", "mec": _get_color(marker.color), "mew": 2, "zorder": 5}
    )
    x, y = _mask_non_finite(marker.x), _mask_non_finite(marker.y)
    return [(marker.label, ax.plot(x, y, shape, **style)[0])] if np.isfinite(x + y) else []


def _draw_rule(ax: Axes, rule: figures.Rule) -> LegendEntries:
    style = {"color": _get_color(rule.color), "lw": 1.2, "ls": "--" if rule.dashed else "-"}
    candidates = [(ax.axvline, _mask_non_finite(rule.x)), (ax.axhline, _mask_non_finite(rule.y))]
    return [
        (rule.label, draw(float(position), **style)) for draw, position in candidates if np.isfinite(position)
    ]


def _label_rows(ax: Axes, labels: Sequence[object], max_rows: int) -> np.ndarray:
    """Label the first rows from the top down, and return their positions."""
    rows = np.arange(min(len(labels), max_rows))
    set_ticks(ax.yaxis, rows, labels[: rows.size], color=TEXT_COLOR)
    ax.set_ylim(max(rows.size, 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(False, axis="y")
    if len(labels) > max_rows:
        note = f"first {max_rows} of {len(labels):,}"
        ax.annotate(note, (0, 0), (-4, -6), "axes fraction", "offset points", ha="right", va="top", size=8)
    return rows


def _draw_intervals(ax: Axes, mark: figures.Intervals) -> LegendEntries:
    rows, color = _label_rows(ax, mark.labels, mark.max_rows), _get_color(mark.color)
    centres, lows, highs = (
        _mask_non_finite(values)[rows] for values in (mark.centres, mark.lows, mark.highs)
    )
    arrow = {"arrowstyle": "->", "color": color, "lw": 2.4, "alpha": 0.55, "shrinkA": 0, "shrinkB": 0}
    for edge, ends in enumerate((mark.lows, mark.highs)):  # an open end is an arrow to the panel's edge
        for row in rows[np.isinf(np.asarray(ends, dtype=float)[rows]) & np.isfinite(centres)]:
            ax.annotate("", (edge, row), (centres[row], row), ax.get_yaxis_transform(), "data", arrow)
    ax.hlines(rows, np.fmin(lows, centres), np.fmax(highs, centres), color=color, lw=2.4, alpha=0.55)
    entries = [(mark.label, _draw_dots(ax, centres, rows, color, hollow=False, size=7))]
    if mark.observed is not None:
        observed = _draw_dots(ax, _mask_non_finite(mark.observed)[rows], rows, MUTED_TEXT_COLOR, hollow=True)
        entries.append((mark.observed_label, observed))
    return entries


def _draw_signed_bars(ax: Axes, bars: figures.SignedBars) -> LegendEntries:
    rows = _label_rows(ax, bars.labels, bars.max_rows)
    values = _mask_non_finite(bars.values)[rows]
    ax.barh(rows, values, 0.68, color=[_get_color(int(value < 0)) for value in values])
    ax.axvline(0, color=TEXT_COLOR, lw=0.8)
    sides = [(bars.positive, values > 0), (bars.negative, values < 0)]
    return [(text, Patch(color=_get_color(side))) for side, (text, mask) in enumerate(sides) if mask.any()]


def _draw_matrix(ax: Axes, matrix: figures.Matrix) -> LegendEntries:
    values = np.nan_to_num(_mask_non_finite(matrix.values))
    totals = np.abs(values).sum(axis=1) if matrix.totals is None else np.asarray(matrix.totals, float)
    shades = np.sqrt(np.abs(values) / np.where(totals, totals, 1)[:, None])  # rare confusions stay visible
    ax.imshow(shades, cmap=_BLUES, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    size = max(values.shape)
    for axis, labels in ((ax.xaxis, matrix.columns), (ax.yaxis, matrix.rows)):
        labels = labels if size <= MAX_LABELLED_ROWS else []
        style: dict[str, Any] = {"color": TEXT_COLOR, "fontsize": 9 if size <= 25 else 6.5, "width": 24}
        if axis is ax.xaxis and size * max((len(str(text)) for text in labels), default=0) > 40:
            angle = 40 if size <= 25 else 90
            style |= {"rotation": angle, "ha": "right", "va": "center", "rotation_mode": "anchor"}
        set_ticks(axis, range(len(labels)), labels, **style)
    if size <= MAX_ANNOTATED_ROWS:
        for row, column in np.argwhere(values):
            value, text_color = values[row, column], "white" if shades[row, column] > 0.6 else TEXT_COLOR
            text = format_number(int(value)) if value.is_integer() else format_number(value, digits=2)
            ax.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                color=text_color,
                fontsize=9 if size <= 8 else 7.5,
            )
    ax.tick_params(length=0, pad=6)
    ax.spines[:].set_visible(True)
    ax.grid(False)
    return []


_DRAWERS: dict[type, Callable[[Any, Any], LegendEntries]] = {
    figures.Line: _draw_line,
    figures.Band: _draw_band,
    figures.Bars: _draw_bars,
    figures.Points: _draw_points,
    figures.HeatMap: _draw_heat_map,
    figures.Marker: _draw_marker,
    figures.Rule: _draw_rule,
    figures.Intervals: _draw_intervals,
    figures.SignedBars: _draw_signed_bars,
    figures.Matrix: _draw_matrix,
}
