"""Empirical against fitted distributions: probability plots, survival plots and return level plots."""

from collections.abc import Sequence
from math import inf

import numpy as np
from scipy import special

from posterity.display import Band, Figure, Line, Mark, Panel, Points, format_number
from posterity.errors import NoAnswerError
from posterity.measurements.plots import bands
from posterity.measurements.plots.bins import needs_log_axis
from posterity.measurements.plots.context import DATA_COLOR, PlotContext
from posterity.measurements.plots.empirical import (
    EmpiricalDistribution,
    RowIntervals,
    estimate_distribution,
)

_TAIL_PROBABILITIES = [10.0**-k for k in range(1, 10)]
_MAX_POINTS = 2000


def build_probability_figure(
    context: PlotContext, other_contexts: Sequence[PlotContext] = (), labels: Sequence[str] = ()
) -> Figure:
    """Return the probability plot, scaled so that a continuous fitted distribution is a straight line.

    Args:
        other_contexts: other fits to the same data or, if `labels` is given, fits to other groups.
    """
    if context.rows.column_names and context.draws.size:
        return _build_residual_probability_figure(context)
    family, origin, contexts = context.family, context.origin, [context, *other_contexts]
    points = [
        _select_points(fit_context.empirical, discrete=family.discrete)
        for fit_context in (contexts if labels else [context])
    ]
    ranges = [
        (x[0], x[-1]) if len(x) > 1 else fit_context.data_range
        for fit_context, (x, _) in zip(contexts, points, strict=False)
    ]
    low, high = np.min(ranges), np.max(ranges)
    logarithmic = bool(
        family.support == (0, inf) and not family.discrete and not origin and 0 < 4 * low < high
    )

    def transform_probabilities(probabilities: np.ndarray) -> np.ndarray:
        probabilities = np.clip(probabilities, 1e-12, 1 - 1e-12)
        if family.discrete or not context.draws.size:
            return np.asarray(special.ndtri(probabilities))
        values = context.compute_quantiles(probabilities.ravel(), context.central_draw).reshape(
            probabilities.shape
        )
        return np.log(values) if logarithmic else values

    marks: list[Mark] = []
    for color, fit_context in enumerate(contexts):
        grid = bands.build_plot_grid(fit_context, *ranges[color if labels else 0], logarithmic=logarithmic)
        label = labels[color] if labels else fit_context.fit.family if other_contexts else ""
        marks += fit_context.build_band(
            *bands.compute_probability_band(fit_context, "cdf", grid, transform_probabilities), label, color
        )
    for color, (x, p) in enumerate(points):
        marks.append(
            Points(
                x + origin,
                transform_probabilities(p),
                *(("", color) if labels else ("data", DATA_COLOR)),
                hollow=True,
            )
        )
    marks += bands.build_requested_marks(context, transform_probabilities)
    caption = "A probability plot: if the family is right, the dots follow its line."
    caption += " They allow for censoring and truncation." * (len(context.rows.blocks) > 1)
    plotted_probabilities = np.sort(
        np.concatenate([*(p for _, p in points), [p for p, _ in bands.get_requested_quantiles(context)]])
    )
    panel = Panel(
        marks, xlabel=context.label, xlog=logarithmic, xticks=bands.build_integer_ticks(context, low, high)
    )
    return Figure(
        [_add_probability_axis(panel, transform_probabilities, plotted_probabilities)], caption=caption
    )


def build_survival_figure(
    context: PlotContext, other_contexts: Sequence[PlotContext] = (), labels: Sequence[str] = ()
) -> Figure:
    """Return the empirical and fitted survival functions of one fit, or of several groups."""
    logarithmic = all(
        needs_log_axis(fit_context) and fit_context.data_range[0] > 0
        for fit_context in (context, *other_contexts)
    )
    marks: list[Mark] = []
    for color, fit_context in enumerate([context, *other_contexts]):
        empirical, (low, high) = fit_context.empirical, fit_context.data_range
        from_zero = fit_context.family.support.low == 0 and low < 0.3 * high and not logarithmic
        x = bands.build_plot_grid(fit_context, 0.0 if from_zero else low, high, logarithmic=logarithmic)
        marks += fit_context.build_band(
            *bands.compute_probability_band(fit_context, "sf", x), labels[color] if labels else "", color
        )
        corners = np.column_stack([np.maximum(empirical.start, x[0]), empirical.end]).ravel()
        survival = (1 - np.cumsum(np.append(0, empirical.mass))).repeat(2)
        style = ("", color) if labels else ("data", DATA_COLOR)
        marks.append(Line(np.concatenate([x[:1], corners, [high]]) + fit_context.origin, survival, *style))
    marks += bands.build_requested_marks(context, lambda p: 1 - p)
    condition = f", among those above {format_number(context.origin, digits=12)}" * bool(context.origin)
    panel = Panel(
        marks, xlabel=context.label, ylabel=f"share above{condition}", xlog=logarithmic, ypercent=True
    )
    panel = panel._replace(xticks=None if other_contexts else bands.build_integer_ticks(context, x[0], x[-1]))
    return Figure([panel], caption="The share that outlasts each value; the steps are the data's own.")


def build_return_level_figure(
    context: PlotContext, other_contexts: Sequence[PlotContext] = (), labels: Sequence[str] = ()
) -> Figure:
    """Return the return level against the return period, for one fit or for several groups."""
    if context.rows.column_names:
        raise NoAnswerError(
            f'return levels differ with {context.rows.describe_columns()}; use the kind "probability"'
        )
    # As in `return_level`, the default is one row per year, unless there is a threshold.
    per_year = context.per_year or (1 if context.fit.specification.threshold is None else None)
    requested_periods = np.array([1 / (1 - p) for p, _ in context.marked_quantiles])  # periods, in rows
    marks: list[Mark] = []
    for color, fit_context in enumerate([context, *other_contexts]):
        fit = fit_context.fit
        spacing = 1 + float(fit.model.batch.n_below_threshold[fit.group_index]) / fit.n  # rows per exceedance
        max_period = max(10 * fit.n * spacing, 1000, 1.5 * requested_periods.max(initial=0))
        periods = np.union1d(
            np.geomspace(1.05 * spacing, max_period, 50),
            requested_periods[requested_periods > 1.05 * spacing],
        )
        lines = bands.compute_return_level_band(fit_context, periods, spacing, requested_periods)
        marks += fit_context.build_band(
            periods / (per_year or 1), lines, labels[color] if labels else "", color
        )
        x, p = _select_points(fit_context.empirical, discrete=fit_context.family.discrete)
        style = ("", color) if labels else ("data", DATA_COLOR)
        marks.append(Points(spacing / (1 - p) / (per_year or 1), x + fit_context.origin, *style, hollow=True))
    for period, (_, belief) in zip(
        requested_periods / (per_year or 1), context.marked_quantiles, strict=True
    ):
        low, median, high = bands.summarize_belief(context, belief)
        marks.append(
            Points(
                [period],
                [median],
                bands.format_belief_label(context, belief),
                bands.REQUESTED_COLOR,
                low=[low],
                high=[high],
            )
        )
    maxima = [
        np.nanmax(np.asarray(mark.y), initial=-inf) for mark in marks if isinstance(mark, Line | Points)
    ]
    top = max(maxima + [bands.summarize_belief(context, belief)[2] for _, belief in context.marked_quantiles])
    bottom = min(fit_context.data_range[0] + fit_context.origin for fit_context in (context, *other_contexts))
    # Limit the y axis, since the band of a heavy tail would compress the other marks.
    top += 0.6 * (top - bottom)
    band_overflows = any(np.nanmax(np.asarray(mark.high)) > top for mark in marks if isinstance(mark, Band))
    limits = (bottom - 0.03 * (top - bottom), top) if band_overflows and top > bottom else None
    unit = "years" if per_year else "rows of data"
    panel = Panel(marks, xlabel=f"return period in {unit}", ylabel=context.label, xlog=True, ylim=limits)
    return Figure([panel], caption="The level that is exceeded once in each period, on average.")


def _select_points(
    empirical: EmpiricalDistribution, *, discrete: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return values and plotting positions, thinned evenly in normal score to at most `_MAX_POINTS`."""
    p = empirical.compute_plotting_positions(discrete=discrete)
    x, p = empirical.end[p < 1 - 1e-9], p[p < 1 - 1e-9]
    if len(p) <= _MAX_POINTS:
        return x, p
    scores = special.ndtri(p)
    indices = np.unique(scores.searchsorted(np.linspace(scores[0], scores[-1], _MAX_POINTS)))
    return x[indices], p[indices]


def _add_probability_axis(panel: Panel, scale: bands.Scale, p: np.ndarray) -> Panel:
    """Return `panel` with non-overlapping probability ticks on a y axis that spans the sorted `p`."""
    extremes = p[[0, -1]] if len(p) else np.array([0.1, 0.9])
    bottom, top = scale(special.expit(special.logit(extremes) + np.array([-0.7, 0.7])))
    bottom, top = bottom - 0.02 * (top - bottom), top + 0.02 * (top - bottom)
    candidates = [
        0.5,
        *(candidate for tail in [*_TAIL_PROBABILITIES, 0.25] for candidate in (tail, 1 - tail)),
    ]
    candidates += [factor * tail for tail in _TAIL_PROBABILITIES for factor in (2, 5, 3)]
    ticks: dict[float, str] = {}
    for candidate, position in zip(candidates, scale(np.array(candidates)).tolist(), strict=True):
        in_range = bottom <= position <= top and extremes[0] / 3 < candidate < 1 - (1 - extremes[1]) / 3
        if in_range and all(abs(position - other) > (top - bottom) / 14 for other in ticks):
            ticks[position] = f"{format_number(100 * candidate, digits=10)}%"
    return panel._replace(ylabel="share below", yticks=ticks, ylim=(bottom, top))


def _build_residual_probability_figure(context: PlotContext) -> Figure:
    """Return the normal probability plot of quantile residuals, for rows with different distributions."""
    discrete, rng = context.family.discrete, np.random.default_rng(0)

    def to_normal_scores(intervals: RowIntervals) -> RowIntervals:
        exact = intervals.low == intervals.high
        limits = intervals.low - discrete * exact, intervals.high
        columns = context.rows.name_columns(intervals.columns)
        low, high = (context.evaluate_rows("cdf", x, context.central_draw, columns)[:, 0] for x in limits)
        if context.family.atom:  # a lower bound of 0 includes the point mass
            low = np.where(intervals.low <= 0, 0, low)
        if (discrete or context.family.atom) and exact.all():  # randomized quantile residuals
            low = high = low + (high - low) * rng.random(len(low))
        low, high = (special.ndtri(np.clip(rank, 1e-15, 1 - 1e-15)) for rank in (low, high))
        high = np.where(intervals.high < inf, np.maximum(high, low + 1e-9 * ~exact), inf)
        return intervals._replace(low=np.where(intervals.low > -inf, low, -inf), high=high)

    rows = context.rows._replace(
        blocks={key: to_normal_scores(intervals) for key, intervals in context.rows.blocks.items()}
    )
    x, p = _select_points(estimate_distribution(rows))
    low, high = special.ndtr(rows.get_truncation_window())
    scores = special.ndtri(p)
    marks: list[Mark] = [
        Line(special.ndtri(low + p * (high - low)), scores, "fit"),
        Points(x, scores, "data", DATA_COLOR, hollow=True),
    ]
    caption = "Each row is ranked within its own fitted distribution, so the dots should follow the line."
    return Figure(
        [_add_probability_axis(Panel(marks, xlabel="residual, as a normal score"), special.ndtri, p)],
        caption=caption,
    )
