"""Table cells and plot marks for a belief, alone or as part of a larger result."""

from collections.abc import Iterable
from math import inf
from typing import Any, Self

import numpy as np

from posterity.belief.distribution import Distribution
from posterity.display import (
    Band,
    Bars,
    Cell,
    Line,
    Mark,
    Number,
    Page,
    Panel,
    Rule,
    Sketch,
    Table,
    format_estimate,
    format_number,
)
from posterity.numerics import FloatOrArray, Numeric

MAX_TABLE_ROWS = 20  # displayed for an array of beliefs
_MAX_TURNING_POINTS = 10  # a plotted density with more has sampling noise
_BANDWIDTH_FRACTION, _MAX_NOISE_FRACTION = 0.05, 0.2  # of the plotted range, and of the highest density
_MAX_BARS = 200
_INFINITY_THRESHOLD = 1e290  # tabulated beliefs store infinity as a value above this


class OneSidedLevel(float):
    """A credible level that requests a one-sided bound; `side` is "lower" or "upper"."""

    side: str

    def __new__(cls, level: float, side: str = "lower") -> Self:
        bound = super().__new__(cls, level)
        bound.side = side
        return bound


def to_central_level(level: float) -> float:
    """Return the level of the central interval that shares a limit with this one."""
    return abs(2 * level - 1) if isinstance(level, OneSidedLevel) else level


def get_summary_probabilities(level: float) -> np.ndarray:
    """Return the probabilities of the median and both limits; a one-sided level uses only one limit."""
    tail = 1 - level if isinstance(level, OneSidedLevel) else (1 - level) / 2
    return np.array([0.5, tail, 1 - tail if isinstance(level, OneSidedLevel) else (1 + level) / 2])


def get_interval_limits(values: Iterable[Numeric], level: float) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the limits from quantiles at `get_summary_probabilities`, with NaN for an open side."""
    (_, low, high), side = values, getattr(level, "side", "")
    return low * np.nan if side == "upper" else low, high * np.nan if side == "lower" else high


def format_headings(level: float = 0.95) -> list[str]:
    """Return the column headings for `format_cells`."""
    return [
        "median",
        f"{100 * level:.6g}% " + (f"{level.side} bound" if isinstance(level, OneSidedLevel) else "interval"),
        "",
    ]


def format_cells(
    belief: Distribution, level: float = 0.95, *, over: tuple[float, float] | None = None
) -> list[Cell]:
    """Return a belief's median, interval and density sketch, rounded according to its uncertainty.

    Args:
        over: the x range of the sketch; pass the same range for rows that are compared.
    """
    values = belief.ppf(get_summary_probabilities(level)).tolist()
    return [
        *format_quantiles(values, level, percent=belief.percent, discrete=belief.is_discrete),
        build_sketch(belief, over),
    ]


def format_quantiles(
    values: Iterable[float], level: float, *, percent: bool = False, discrete: bool = False
) -> list[Cell]:
    """Return the median and interval as text, given the quantiles at `get_summary_probabilities`."""
    median, low, high = (x * inf if abs(x) > _INFINITY_THRESHOLD else x for x in values)
    if discrete and not percent:
        median_text, *limits = (format_number(int(x) if x % 1 == 0 else x) for x in (median, low, high))
    else:
        median_text, interval_text = format_estimate(median, low, high, percent=percent)
        limits = list(map(Number, interval_text.split(" to ")))
    return [
        median_text,
        limits[level.side == "upper"] if isinstance(level, OneSidedLevel) else Number(" to ".join(limits)),
    ]


def compute_plot_range(*beliefs: Distribution) -> tuple[float, float]:
    """Return an x range that covers the bulk of all `beliefs`, truncating heavy tails."""
    quantiles = [belief.ppf([0.001, 0.1, 0.9, 0.999]) for belief in beliefs]
    low, lower, upper, high = np.clip(quantiles, -1e300, 1e300).T
    margin = 3 * (upper - lower) + np.array([belief.is_discrete for belief in beliefs])
    return float(np.maximum(low, lower - margin).min()), float(np.minimum(high, upper + margin).max())


def build_sketch(belief: Distribution, over: tuple[float, float] | None = None) -> Sketch:
    """Return a sparkline of the density. It shows bin masses, so that a narrow peak is not missed."""
    low, high = over or compute_plot_range(belief)
    if belief.is_discrete and low % 1 == 0 and high % 1 == 0:
        return Sketch(belief.pdf(np.round(np.linspace(low - 0.49, high + 0.49, 16))))
    return Sketch(np.diff(belief.cdf(np.linspace(low, high, 17))))


def build_marks(belief: Distribution, *, label: str = "", color: int = 0, level: float = 0.95) -> list[Mark]:
    """Return the density as a curve with its interval shaded, or as bars if it is discrete."""
    low, high = compute_plot_range(belief)
    if belief.is_discrete:
        values = belief.nodes[0]
        values = values[(values >= low) & (values <= high)]
        if len(values) <= _MAX_BARS:
            return [Bars(values, belief.pdf(values), label, color)]
        x = values[np.linspace(0, len(values) - 1, _MAX_BARS).astype(int)]
    else:
        margin = 0.05 * (high - low)
        start, stop = np.clip([low - margin, high + margin], *belief.support())
        x = np.linspace(start, stop, 160)
        first, last = np.isinf(belief.pdf(x[[0, -1]]))
        x = x[int(first) : len(x) - int(last)]  # omit poles, which would dominate the y axis
    low, high = get_interval_limits(belief.ppf(get_summary_probabilities(level)), level)
    x = np.union1d(x, np.clip([end for end in (low, high) if not np.isnan(end)], x[0], x[-1]))
    density = belief.pdf(x) if belief.is_discrete else _smooth_density(x, belief.pdf(x))
    inside = ~((x < low) | (x > high))
    band_label = "" if label else format_headings(level)[1]
    return [Band(x[inside], 0, density[inside], band_label, color), Line(x, density, label, color)]


@np.errstate(all="ignore")
def _smooth_density(x: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Remove sampling noise by local quadratic regression. A smooth or sharply peaked curve is unchanged."""
    steps = np.diff(density)
    is_rising = steps[np.abs(steps) > 1e-3 * density.max()] > 0
    if np.count_nonzero(np.diff(is_rising)) <= _MAX_TURNING_POINTS:
        return density
    distances = (x - x[:, None]) / (_BANDWIDTH_FRACTION * np.ptp(x))
    root_weights = np.exp(-(distances**2) / 4)
    designs = distances[..., None] ** np.arange(3) * root_weights[..., None]
    smoothed = np.maximum(np.vecdot(np.linalg.pinv(designs)[:, 0], root_weights * density), 0)
    return smoothed if np.abs(smoothed - density).max() < _MAX_NOISE_FRACTION * density.max() else density


def build_panel(belief: Distribution, level: float = 0.95, **options: Any) -> Panel:
    """Return the plot of one belief; `options` are further fields of `Panel`."""
    marks = [*build_marks(belief, level=level), Rule(x=belief.ppf(0.5), label="median")]
    ylabel = "probability" if belief.is_discrete else "density"
    return Panel(marks, xlabel=belief.name, ylabel=ylabel, ylim=(0, None), xpercent=belief.percent, **options)


def build_page(belief: Distribution, level: float = 0.95) -> Page:
    """Return the page of one belief."""
    table = Table(["", *format_headings(level)], [[belief.name, *format_cells(belief, level)]])
    return Page("", tables=[table], warnings=belief.warnings)
