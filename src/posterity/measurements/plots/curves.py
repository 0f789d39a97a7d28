"""Plots of a fitted curve: the curve with its data, and the residuals."""

from collections.abc import Hashable, Mapping, Sequence
from math import inf
from typing import NamedTuple, cast

import numpy as np

from posterity.display import GREY, Band, Figure, Line, Mark, Panel, Points, Rule, format_number
from posterity.errors import InputError, NoAnswerError
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.plots.context import DATA_COLOR, MAX_SERIES, PlotContext
from posterity.measurements.plots.curve_series import CurveSeries, select_rows, split_series
from posterity.measurements.plots.empirical import PlottedRows
from posterity.numerics import FloatOrArray

_MAX_FOREGROUND_POINTS = 200  # more points are drawn in grey behind the curve, which they would hide
_MAX_CURVES = 4 * MAX_SERIES


class _PredictorAxis(NamedTuple):
    """The x axis. A logarithmic axis plots x = 0 at `zero`, left of the smallest positive value."""

    label: str
    log: bool
    zero: float | None
    grid: np.ndarray

    @staticmethod
    def from_values(x: np.ndarray, label: str, log: bool | None) -> _PredictorAxis:
        levels = np.unique(x[x > 0])
        if log is None:  # detect geometric spacing, such as a dilution series
            geometric = len(levels) > 3 and levels[-1] > 20 * levels[0] and np.median(levels) < levels[-1] / 5
            log = bool(geometric and x.min() >= 0)
        if not log:
            return _PredictorAxis(label, False, None, np.linspace(x.min(), x.max(), 400))
        if x.min() < 0 or not len(levels):
            raise InputError(f"a logarithmic axis needs {label} to be positive, and it reaches {x.min():g}")
        zero = levels[0] / max((levels[-1] / levels[0]) ** 0.15, 4) if x.min() == 0 else None
        return _PredictorAxis(label, True, zero, np.geomspace(zero or levels[0], levels[-1], 400))

    def compute_positions(self, x: np.ndarray) -> np.ndarray:
        return x if self.zero is None else np.where(x == 0, self.zero, x)

    def build_panel(self, marks: list[Mark], ylabel: str) -> Panel:
        ticks = None
        if self.zero is not None:
            low, high = 2 * self.zero, self.grid[-1]
            decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
            positions = np.outer(decades, [1, 3] if len(decades) <= 4 else [1]).ravel()
            ticks = {self.zero: "0"} | {
                tick: format_number(float(tick)) for tick in positions if low < tick <= 1.01 * high
            }
        return Panel(marks, xlabel=self.label, ylabel=ylabel, xlog=self.log, xticks=ticks)


def build_curve_figure(context: PlotContext, log_x: bool | None) -> Figure:
    """Return the curve with its bands or, with several predictors, observed against fitted values."""
    has_formulas = context.fit.specification.formulas is not None
    if has_formulas and (series := split_series(context)):
        return _build_series_figure(series, log_x)
    rows, curve, marks = select_rows(context), _get_curve(context), list[Mark]()
    if has_formulas or len(curve.columns) > 1:
        x = _compute_fitted_values(context, rows)
        axis = _PredictorAxis("fitted value", False, None, np.empty(0))
        marks.append(Line([x.min(), x.max()], [x.min(), x.max()], "fit"))
        caption = "Each value against its fitted one: the dots should follow the line."
    else:
        axis = _PredictorAxis.from_values(_get_x(context, rows), curve.labels[0], log_x)
        x = axis.compute_positions(_get_x(context, rows))
        caption = "The inner band holds the true curve."
        marks += _build_bands(context, axis.grid) if context.draws.size else []
    points = _build_points(context, rows, x, _compute_y(context, rows))
    marks = marks + points if len(x) <= _MAX_FOREGROUND_POINTS else points + marks
    return Figure([axis.build_panel(marks, _get_y_label(context))], caption=caption)


def build_residual_figure(context: PlotContext, log_x: bool | None) -> Figure:
    """Return the residuals against each predictor."""
    rows, curve, panels = select_rows(context), _get_curve(context), []
    residuals = _compute_y(context, rows) - _compute_fitted_values(context, rows)
    for name, label in zip(curve.predictors, curve.labels, strict=True):
        x = rows.columns[name]
        axis = _PredictorAxis.from_values(x, label, log_x)
        marks = [
            Rule(y=0),
            *_build_points(context, rows, axis.compute_positions(x), residuals, rows.residual_label),
        ]
        panels.append(axis.build_panel(marks, f"{_get_y_label(context)} less the curve"))
    return Figure(panels, caption="Residuals should scatter about zero, with no trend or wave.")


def build_group_curves_figure(contexts: Mapping[Hashable, PlotContext], log_x: bool | None) -> Figure:
    """Return each group's curve and points, with at most `MAX_SERIES` groups per panel."""
    series = [part for label, context in contexts.items() for part in split_series(context, str(label))]
    if not series:
        raise NoAnswerError("the curves depend on several columns, so plot each group's fit by itself")
    return _build_series_figure(series, log_x)


def _build_series_figure(series: Sequence[CurveSeries], log_x: bool | None) -> Figure:
    shown, first = series[:_MAX_CURVES], series[0]
    curve, panels = _get_curve(first.context), []
    label = curve.labels[curve.predictors.index(first.predictor)]
    axis = _PredictorAxis.from_values(np.concatenate([part.x for part in shown]), label, log_x)
    for panel_indices in np.array_split(np.arange(len(shown)), -(-len(shown) // MAX_SERIES)):
        marks = list[Mark]()
        for color, part in enumerate(shown[index] for index in panel_indices.tolist()):
            context, rows, x = part.context, part.rows, axis.compute_positions(part.x)
            if context.draws.size:
                grid = axis.grid[
                    (axis.grid >= x.min() - abs(x.min()) * 1e-9)
                    & (axis.grid <= x.max() + abs(x.max()) * 1e-9)
                ]
                low, median, high = context.summarize_draws(part.draw_curves(grid))
                marks += [Band(grid, low, high, color=color), Line(grid, median, part.label, color)]
            y = _compute_y(context, rows)
            masks = {False: ~rows.censored, True: rows.censored}
            marks += [
                Points(x[mask], y[mask], "", color, is_open) for is_open, mask in masks.items() if mask.any()
            ]
        panels.append(axis.build_panel(marks, _get_y_label(first.context)))
    omitted = f" These are the first {len(shown)} of {len(series):,}." * (len(series) > len(shown))
    return Figure(panels, caption=f"Each group's curve, with its {first.context.band_label}.{omitted}")


def _get_x(context: PlotContext, rows: PlottedRows) -> np.ndarray:
    return rows.columns[_get_curve(context).predictors[0]]


def _compute_y(context: PlotContext, rows: PlottedRows) -> np.ndarray:
    """Return the plotted responses: the limit of a censored value, or the midpoint of an interval."""
    low, high = rows.low, rows.high
    y = np.where(low == -inf, high, np.where(high == inf, low, low / 2 + high / 2))
    return _divide_by_trials(context, y, rows.columns) / rows.columns.get(EXPOSURE, 1.0)


def _divide_by_trials(context: PlotContext, y: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return binomial counts as proportions, and other responses unchanged."""
    trials = columns.get("trials", context.fit.specification.fixed.get("trials", 1.0))
    return y / trials if context.family.discrete else y


def _build_points(
    context: PlotContext, rows: PlottedRows, x: np.ndarray, y: np.ndarray, name: str = "data"
) -> list[Mark]:
    sigma = rows.columns.get("sigma", context.fit.specification.fixed.get("sigma"))
    errors = None if "sigma" in _get_curve(context).function.names else sigma
    points, color = list[Mark](), DATA_COLOR if len(x) <= _MAX_FOREGROUND_POINTS else GREY
    for mask, label in ((~rows.censored, name), (rows.censored, "censored")):
        if mask.any():
            whiskers = (
                [None, None]
                if errors is None
                else [limit[mask] for limit in _compute_error_bars(context, y, errors)]
            )
            points.append(Points(x[mask], y[mask], label, color, label == "censored", *whiskers))
    return points


def _compute_error_bars(context: PlotContext, y: np.ndarray, sigma: FloatOrArray) -> list[np.ndarray]:
    """Return the limits one `sigma` below and above `y`. That of lognormal noise is on the log scale."""
    if context.family.name != "lognormal":
        return [y - sigma, y + sigma]
    return [y * np.exp(-sigma), y * np.exp(sigma)]


def _build_bands(context: PlotContext, grid: np.ndarray) -> list[Mark]:
    q, draw_count = _compute_grid_parameters(context, grid), context.draws.shape[1]
    marks = context.build_band_from_draws(grid, _evaluate_curve(context, q))
    # New points have no band without a posterior, or if their noise depends on a per-row column.
    if draw_count == 1 or len(context.rows.column_names) > 1:
        return marks
    predictions = context.evaluate_ppf((np.arange(draw_count) + 0.5)[None] / draw_count, q)
    low, _, high = context.summarize_draws(_divide_by_trials(context, predictions, {}))
    return [Band(grid, low, high, f"{context.band_label} of new points", GREY), *marks]


def _compute_grid_parameters(context: PlotContext, grid: np.ndarray) -> list[np.ndarray]:
    columns = {name: grid if name == "x" else np.ones(1) for name in context.rows.column_names}
    return context.compute_parameters(context.draws, columns)


def _compute_fitted_values(context: PlotContext, rows: PlottedRows) -> np.ndarray:
    if context.draws.size:
        draw = context.central_draw
    elif context.fit.log_likelihood == inf:  # the curve interpolates the data
        draw = context.fit.solution.estimates.mle.q.T
    else:
        raise NoAnswerError("there is no fitted curve to set the points against")
    columns = {name: column for name, column in rows.columns.items() if name != EXPOSURE}
    return _evaluate_curve(context, context.compute_parameters(draw, columns))[:, 0]


def _evaluate_curve(context: PlotContext, q: list[np.ndarray]) -> np.ndarray:
    """Return the curve's values, of shape (rows, draws)."""
    return np.asarray(context.fit.specification.evaluate_curve(q, context.units)[0])


def _get_curve(context: PlotContext) -> CurveTerm:
    return cast(CurveTerm, context.fit.specification.curve)


def _get_y_label(context: PlotContext) -> str:
    name = context.name or _get_curve(context).y_label
    if EXPOSURE in context.rows.column_names:
        return f"{name} per unit of exposure"
    return f"share of {name}" if context.family.name == "binomial" else name
