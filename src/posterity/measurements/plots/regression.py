"""Plots of a regression: the effect of each predictor, the coefficients, and the residuals."""

from collections.abc import Callable
from typing import cast

import numpy as np

from posterity.columns import ColumnLike
from posterity.display import GREY, Figure, Intervals, Line, Mark, Panel, Points, Rule
from posterity.distributions.categorical import LevelFamily
from posterity.errors import NoAnswerError
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.data.summary import RowKind
from posterity.measurements.diagnostics.residuals import draw_scores
from posterity.measurements.diagnostics.row_order import is_sorted
from posterity.measurements.estimands.means.effects import encode_varied_rows
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.model.formulas import FormulaSet, get_variable_key
from posterity.measurements.model.link import compute_parameter_value, describe_predictor
from posterity.measurements.model.predictors import WeightedRows
from posterity.measurements.plots.context import PlotContext, RowColumns
from posterity.measurements.plots.densities import build_histogram_figure
from posterity.measurements.plots.empirical import PlottedRows, collect_tables

_MAX_POINTS = 1500
_MAX_PANELS = 12
_LOG_AXIS_RATIO = 8.0  # positive values that span this factor are drawn on a logarithmic axis


def _select_rows(context: PlotContext) -> PlottedRows:
    """Return a sample of the rows, repeated by weight. For counts, the lower bound is exclusive."""
    batch = context.fit.model.batch
    (tables, column_names), blocks = collect_tables(batch, context.fit.group_index), []
    for (kind, sign), table in tables.items():
        if sign < 0:
            continue
        first, last = table[0], table[kind.limit_count - 1]
        step = kind is RowKind.EXACT and context.family.discrete
        low = first - (np.inf if kind is RowKind.BELOW else step)
        high = last + (np.inf if kind is RowKind.ABOVE else 0)
        censored = np.full(len(first), kind is not RowKind.EXACT)
        blocks.append(np.array([low, high, censored, *table[kind.limit_count :]]))
    stacked = np.hstack(blocks)
    indices = _sample_indices(stacked[-1] * batch.summary.sample_fraction)
    low, high, censored, *columns = stacked[:-1, indices]
    return PlottedRows(low, high, censored > 0, dict(zip(column_names, columns, strict=True)))


def _sample_indices(weights: np.ndarray) -> np.ndarray:
    """Return each index as often as its weight, or `_MAX_POINTS` indices in proportion to `weights`."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(weights > 0))
    counts = np.maximum(np.round(weights[order]), 1)
    if counts.sum() > _MAX_POINTS:
        cumulative = weights[order].cumsum()
        counts = np.diff(np.round(cumulative * _MAX_POINTS / cumulative[-1]), prepend=0)
    return order.repeat(counts.astype(int))


def _select_rows_and_windows(context: PlotContext) -> tuple[PlottedRows, PlottedRows]:
    """Return a sample of the rows as `_select_rows` does, and the truncation window of each."""
    fit, batch, step = context.fit, context.fit.model.batch, context.family.discrete
    window = fit.analysis.data.carried.get("truncated")
    if window is not None or not context.rows.collect_windows().weights.size:
        rows = _select_rows(context)
        start, end = (
            np.full(len(rows.low), sign * np.inf if bound is None else bound - context.origin)
            for sign, bound in zip((-1, 1), window or (None, None), strict=True)
        )
        return rows, rows._replace(low=start - step, high=end)
    # Only the leading rows keep a value together with its own window. They hold no latent effects.
    leading = None if fit.specification.latent_blocks else batch.summary.leading_rows
    leading = leading and leading.select_groups(batch.groups[[fit.group_index]])
    if not (leading and leading.size) or (
        leading.get_weights().sum() < fit.n - 0.5 and is_sorted(fit.model, leading)
    ):
        raise NoAnswerError(
            'this fit does not keep each row with its own limits of truncation; use the kind "probability"'
        )
    leading = leading.take(_sample_indices(leading.get_weights()))
    low, high, start, end = leading.expand_limits()
    rows = PlottedRows(
        low - step, high, low < high, dict(zip(batch.column_names, leading.columns, strict=True))
    )
    return rows, rows._replace(low=start - step, high=end)


def _compute_ranks(context: PlotContext, rows: PlottedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitted CDF at the lower and the upper bound of each row."""
    q, ranks = _compute_parameters(context, context.central_draw, rows.columns), []
    for limit in (rows.low, rows.high):
        log_cdf = context.family.logcdf(context.units.standardize(limit)[None, :, None], *q)
        ranks.append(np.where(np.isinf(limit), limit > 0, np.nan_to_num(np.exp(log_cdf)[0, :, 0])))
    if context.family.atom:  # a lower bound of 0 includes the point mass
        ranks[0] = np.where(rows.low <= 0, 0, ranks[0])
    return ranks[0], ranks[1]


def _build_points(rows: PlottedRows, x: np.ndarray, y: np.ndarray, name: str) -> list[Mark]:
    series = ((~rows.censored, name, False), (rows.censored, "censored", True))
    return [Points(x[mask], y[mask], label, GREY, hollow) for mask, label, hollow in series if mask.any()]


def _compute_parameters(context: PlotContext, draws: np.ndarray, columns: RowColumns) -> list[np.ndarray]:
    if not draws.size:
        raise NoAnswerError("there is neither a posterior nor an MLE to draw")
    return context.compute_parameters(draws, columns)


def _compute_central_values(context: PlotContext, q: list[np.ndarray]) -> np.ndarray:
    """Return the median response, of shape (rows, draws); for a discrete family, the main parameter.

    For a response with levels it is the probability of the last.
    """
    if isinstance(context.family, LevelFamily):
        return np.asarray(np.exp(context.family.logpdf(context.family.scores[-1], *q))[0])
    if not context.family.discrete:
        return context.origin + context.evaluate_ppf(np.full((1, 1), 0.5), q)
    main = _get_formulas(context).terms[0].parameter
    return np.asarray(
        compute_parameter_value(context.family, main, q[context.family.names.index(main.name)])[0]
    )


def _get_formulas(context: PlotContext) -> FormulaSet:
    return cast(FormulaSet, context.fit.specification.formulas)


def _describe_central_value(context: PlotContext) -> str:
    formulas = _get_formulas(context)
    response, main = formulas.response.text, formulas.terms[0].parameter.name
    if context.family.levels:
        return f"probability of {context.family.levels[-1]!s:.40}"
    return f"{main} of {response}" if context.family.discrete else f"median {response}"


def build_effects_figure(context: PlotContext) -> Figure:
    """Return a panel for each predictor, with the others at their typical values."""
    formulas, rows = _get_formulas(context), _select_rows(context)
    if not formulas.spreads:
        return build_histogram_figure(context) if context.family.levels else build_coefficient_figure(context)
    panels = [_build_effect_panel(context, rows, name) for name in list(formulas.spreads)[:_MAX_PANELS]]
    subject = "probability of each level" if context.family.levels else _describe_central_value(context)
    caption = f"The {context.band_label} holds the true {subject}."
    if len(formulas.spreads) > 1:
        typical = ", ".join(f"{name} = {value!s:.30}" for name, value in formulas.typical_row.items())
        caption += f" Each panel holds the other predictors at typical values ({typical:.300})"
        partial = ". The dots are partial residuals: the data moved there, each keeping its rank"
        caption += partial * (not context.family.discrete) + "."
    return Figure(panels, caption=caption)


def _build_effect_panel(context: PlotContext, rows: PlottedRows, name: str) -> Panel:
    formulas = _get_formulas(context)
    spread: PredictorSummary = formulas.spreads[name]
    median_columns = {
        key: np.median(rows.columns[key])
        for key in context.fit.specification.columns
        if key in rows.columns and key != EXPOSURE
    }

    def compute_varied_parameters(draws: np.ndarray, values: ColumnLike) -> list[np.ndarray]:
        return _compute_parameters(
            context, draws, median_columns | encode_varied_rows(formulas, name, values)
        )

    predictor, marks = rows.columns.get(get_variable_key(name)), list[Mark]()
    binary = predictor is not None and spread.is_number and np.isin(predictor, spread.values).all()
    x: np.ndarray = np.arange(len(spread.values))
    if spread.is_number:
        x = np.linspace(spread.values[0], spread.values[1], 2 if binary else 100)
    q = compute_varied_parameters(context.draws, x if spread.is_number else spread.values)
    ticks = None
    if binary or not spread.is_number:
        ticks = {
            float(position): f"{spread.format_value(value)!s:.20}"
            for position, value in zip(x, spread.values, strict=True)
        }
    xlim = (1.5 * x[0] - x[1] / 2, 1.5 * x[-1] - x[-2] / 2) if ticks and len(x) > 1 else None
    panel = Panel([], xlabel=name + " (year)" * spread.is_date, xlim=xlim, xticks=ticks)
    if isinstance(context.family, LevelFamily):
        marks = _build_level_marks(context, context.family, _to_axis_units(x, spread), q, is_curve=not ticks)
        return panel._replace(marks=marks, ylabel="probability", ylim=(0, None))
    fitted = _compute_central_values(context, q)
    fitted = np.broadcast_to(fitted, (len(x), context.draws.shape[1]))
    plotted = [fitted[:, 0]]
    y = None
    if predictor is not None:
        y = _compute_adjusted_responses(context, rows, predictor, spread, compute_varied_parameters)
    if predictor is not None and y is not None:
        offsets = np.random.default_rng(0).uniform(-0.12, 0.12, len(predictor))
        jitter = (binary or not spread.is_number) * offsets
        label = "data" if len(formulas.spreads) == 1 else "partial residuals"
        marks += _build_points(rows, _to_axis_units(predictor + jitter * np.diff(x)[0], spread), y, label)
        plotted.append(y[np.isfinite(y)])
    if spread.is_number and not binary:
        marks += context.build_band_from_draws(_to_axis_units(x, spread), fitted)
    else:
        low, median, high = context.summarize_draws(fitted)
        marks.append(Points(x, median, "fit", 0, False, low, high))
    values, continuous = np.concatenate(plotted), not context.family.discrete
    logarithmic = (
        formulas.terms[0].is_logarithmic and np.nanmax(values) > _LOG_AXIS_RATIO * np.nanmin(values) > 0
    )
    ylabel = formulas.response.text if continuous and len(plotted) > 1 else _describe_central_value(context)
    return panel._replace(marks=marks, ylabel=ylabel, ylog=bool(continuous and logarithmic))


def _build_level_marks(
    context: PlotContext, family: LevelFamily, x: np.ndarray, q: list[np.ndarray], *, is_curve: bool
) -> list[Mark]:
    """Return each level's probability: a curve with its band, or points with intervals side by side."""
    marks = list[Mark]()
    shifts = np.linspace(-0.2, 0.2, len(family.levels)) * np.diff(x)[0]
    for color, (level, score, shift) in enumerate(zip(family.levels, family.scores, shifts, strict=True)):
        log_probabilities = np.where(np.isnan(q[0]), np.nan, family.logpdf(score, *q))[0]
        draws, label = (
            np.broadcast_to(np.exp(log_probabilities), (len(x), context.draws.shape[1])),
            f"{level!s:.20}",
        )
        if is_curve:
            marks += context.build_band_from_draws(x, draws, label=label, color=color)
        else:
            low, median, high = context.summarize_draws(draws)
            marks.append(Points(x + shift, median, label, color, False, low, high))
    return marks


def _to_axis_units(x: np.ndarray, spread: PredictorSummary) -> np.ndarray:
    """Return `x`, with dates converted from days since 1970 to years."""
    return 1970 + x / 365.2425 if spread.is_date else x


def _compute_adjusted_responses(
    context: PlotContext,
    rows: PlottedRows,
    predictor: np.ndarray,
    spread: PredictorSummary,
    compute_varied_parameters: Callable[[np.ndarray, ColumnLike], list[np.ndarray]],
) -> np.ndarray | None:
    """Return each response or censoring limit, adjusted to typical values of the other predictors."""
    if len(_get_formulas(context).spreads) == 1:
        y = np.where(np.isinf(rows.high), rows.low, rows.high) + context.origin
        trials = rows.columns.get("trials", context.fit.fixed.get("trials", 1.0))
        return y / rows.columns.get(EXPOSURE, 1.0) / trials
    if context.family.discrete:
        return None
    low, high = _compute_ranks(context, rows)
    rank = np.clip(np.where(np.isinf(rows.high), low, high), 1e-12, 1 - 1e-12)
    values = predictor if spread.is_number else [spread.values[int(code)] for code in predictor]
    q = compute_varied_parameters(context.central_draw, values)
    return context.origin + context.evaluate_ppf(rank[:, None], q)[:, 0]


def build_coefficient_figure(context: PlotContext) -> Figure:
    """Return the coefficients of each formula. Those of numeric predictors are per standard deviation."""
    fit, panels = context.fit, []
    probabilities = [0.5, (1 - context.level) / 2, (1 + context.level) / 2]
    columns, weights = WeightedRows.from_batch(fit.model.batch, fit.group_index)
    for term in _get_formulas(context).terms:
        pairs = [
            (name, key)
            for name, key in zip(term.names, term.keys, strict=True)
            if name in fit and (key or len(term.keys) == 1)
        ]
        if not pairs:
            continue
        labels, quantiles = [], []
        for name, key in pairs:
            sd = None
            if key and not np.isin(columns[key], (-1, 0, 1)).all():
                deviations = columns[key] - np.average(columns[key], weights=weights)
                sd = np.sqrt(np.average(deviations**2, weights=weights))
            labels.append(name if sd is None else f"{name} (per sd)")
            quantiles.append(fit[name].ppf(probabilities) * (sd or 1))
        subject = "level" if context.family.levels else term.parameter.name
        medians, lows, highs = np.transpose(quantiles)
        marks: list[Mark] = [Rule(x=0), Intervals(labels, medians, lows, highs, max_rows=100)]
        panels.append(
            Panel(marks, xlabel=f"change in {describe_predictor(context.family, term.parameter, subject)}")
        )
    if not panels:
        raise NoAnswerError("the formulas have no free coefficient to draw")
    return Figure(panels, caption=f"Each coefficient's median and {100 * context.level:.6g}% interval.")


def build_residual_figure(context: PlotContext) -> Figure:
    """Return quantile residuals (Dunn and Smyth 1996), which are standard normal if the model is right."""
    rows, windows = _select_rows_and_windows(context)
    low, high = _compute_ranks(context, rows)
    floor, ceiling = _compute_ranks(context, windows)
    low, high = np.maximum(low, floor), np.minimum(high, ceiling)
    score = draw_scores((low - floor) / (ceiling - floor), (high - floor) / (ceiling - floor))
    fitted = np.broadcast_to(
        _compute_central_values(context, _compute_parameters(context, context.central_draw, rows.columns))[
            :, 0
        ],
        score.shape,
    )
    marks = [*_build_points(rows, fitted, score, rows.residual_label), Rule(y=0), Rule(y=-1.96), Rule(y=1.96)]
    if len(score) >= 40:
        bins = np.array_split(np.argsort(fitted), min(len(score) // 20, 12))
        marks.append(
            Line(
                [np.median(fitted[indices]) for indices in bins],
                [score[indices].mean() for indices in bins],
                "running mean",
                1,
            )
        )
    caption = (
        "If the model is right, the dots show no trend or funnel, and 95% lie between the outer lines. "
        "A censored value or a count is placed at random among the ranks that it could have."
    )
    logarithmic = bool(
        _get_formulas(context).terms[0].parameter.domain.high > 1
        and not context.family.levels
        and fitted.max() > _LOG_AXIS_RATIO * fitted.min() > 0
    )
    panel = Panel(
        marks,
        xlabel=f"fitted {_describe_central_value(context)}",
        ylabel="residual (normal score)",
        xlog=logarithmic,
    )
    return Figure([panel], caption=caption)
