"""Credible bands and marks, computed from the same estimands as the printed results so that they agree."""

from collections.abc import Callable
from math import inf
from typing import Literal

import numpy as np

from posterity.belief import Belief
from posterity.display import Line, Mark, Points, Rule, format_estimate, format_number
from posterity.errors import NoAnswerError
from posterity.measurements.plots.context import PlotContext

REQUESTED_COLOR = 1  # orange
_KNOT_COUNT = 20  # exact evaluations per band; the other points are interpolated
_MAX_INTEGER_TICKS = 12

type Scale = Callable[[np.ndarray], np.ndarray]


def build_plot_grid(
    context: PlotContext, low: float, high: float, *, logarithmic: bool, margin: float = 0.05
) -> np.ndarray:
    """Return evaluation points from `low` to `high`, extended to the requested quantiles and limits."""
    marked = [*(belief.median() for _, belief in context.marked_quantiles), *context.limits]
    minimum, maximum = context.observable_range
    included = [low, high, *(x - context.origin for x in marked if minimum < x - context.origin < maximum)]
    return context.build_grid(min(included), max(included), logarithmic=logarithmic, margin=margin)


def compute_probability_band(
    context: PlotContext, function: Literal["cdf", "sf"], x: np.ndarray, scale: Scale = np.asarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return x values and the band lines of `function` on `scale`; a step function if discrete."""
    if _can_use_estimands(context):
        get_belief = getattr(context.unchecked_fit, function)
        given = _get_lower_limit(context, context.fit.specification.threshold)
        limits = np.array(context.limits) - context.origin
        x = x if context.family.discrete else np.union1d(x, limits[(limits > x[0]) & (limits < x[-1])])
        lines = _interpolate_band(
            x,
            limits,
            lambda value: scale(summarize_belief(context, get_belief(value + context.origin, given=given))),
        )
    elif context.draws.size:
        lines = scale(context.compute_band_lines(context.evaluate_marginal(function, x)))
    else:
        lines = np.empty((0, len(x)))
    if context.family.discrete:
        x, lines = np.append(x, x[-1] + 1).repeat(2)[1:-1], lines.repeat(2, axis=1)
    return x + context.origin, lines


def compute_return_level_band(
    context: PlotContext, periods: np.ndarray, spacing: float, requested_periods: np.ndarray
) -> np.ndarray:
    """Return the band lines of the return level at `periods`, which are measured in rows.

    Args:
        spacing: the number of rows per fitted value, which is 1 unless there is a threshold.
    """
    if _can_use_estimands(context):
        given = _get_lower_limit(context, None)
        lines = _interpolate_band(
            periods,
            requested_periods,
            lambda period: summarize_belief(
                context, context.unchecked_fit.quantile(1 - 1 / period, given=given)
            ),
        )
        return np.round(lines) if context.family.discrete else lines
    if not context.draws.size:
        return np.empty((0, len(periods)))
    quantiles = context.compute_quantiles(
        1 - spacing / periods, context.draws[:, : 200 if context.family.discrete else None]
    )
    return context.compute_band_lines(quantiles) + context.origin


def get_requested_quantiles(context: PlotContext) -> list[tuple[float, Belief]]:
    """Return the requested quantiles, with probabilities conditional on exceeding any threshold."""
    if context.rows.column_names or not np.isinf(context.truncation_window).all():
        return []
    exceedance_rate = context.fit.n / (
        context.fit.n + float(context.fit.model.batch.n_below_threshold[context.fit.group_index])
    )
    return [(1 - (1 - p) / exceedance_rate, belief) for p, belief in context.marked_quantiles]


def build_requested_marks(context: PlotContext, scale: Scale | None = None) -> list[Mark]:
    """Mark the requested limits and quantiles. A quantile is at y = `scale(p)`, or else a vertical rule."""
    marks: list[Mark] = [
        Rule(x=limit, label=f"limit {format_number(limit, digits=12)}") for limit in context.limits
    ]
    if scale is None or not get_requested_quantiles(context):
        return marks + [
            Rule(quantile.median(), None, format_belief_label(context, quantile), REQUESTED_COLOR)
            for _, quantile in context.marked_quantiles
        ]
    for p, belief in get_requested_quantiles(context):
        (low, median, high), y = summarize_belief(context, belief), float(scale(np.array(p)))
        marks += [
            Line([low, high], [y, y], "", REQUESTED_COLOR),
            Points([median], [y], format_belief_label(context, belief), REQUESTED_COLOR),
        ]
    return marks


def summarize_belief(context: PlotContext, belief: Belief) -> np.ndarray:
    """Return the lower bound of the credible interval, the median and the upper bound."""
    return np.asarray(belief.ppf(context.band_probabilities), float)


def format_belief_label(context: PlotContext, belief: Belief) -> str:
    low, median, high = summarize_belief(context, belief).tolist()
    return "{}: {} ({})".format(belief.name, *format_estimate(median, low, high))


def build_integer_ticks(context: PlotContext, low: float, high: float) -> dict[float, str] | None:
    """Return integer ticks for a short range of counts, where the default ticks would be fractional."""
    if not context.family.discrete or high - low >= 2 * _MAX_INTEGER_TICKS:
        return None
    step = 1 + (high - low >= _MAX_INTEGER_TICKS)
    return {float(tick): str(tick) for tick in range(int(low // step * step), int(high) + 1, step)}


def _can_use_estimands(context: PlotContext) -> bool:
    """Return whether the fit's estimand methods give the plotted curve. If not, draws are used."""
    return (
        not context.at_mle
        and context.fit.has_posterior
        and not context.rows.column_names
        and context.truncation_window[1] == inf
    )


def _get_lower_limit(context: PlotContext, default: float | None) -> float | None:
    """Return the lower truncation limit, or `default` if there is none."""
    return context.truncation_window[0] + context.origin if context.truncation_window[0] > -inf else default


def _interpolate_band(
    x: np.ndarray, required_x: np.ndarray, evaluate: Callable[[float], np.ndarray]
) -> np.ndarray:
    """Return three band lines over `x`, interpolated between evenly spaced knots and `required_x`."""
    from scipy.interpolate import PchipInterpolator

    knots = np.round(np.linspace(0, len(x) - 1, _KNOT_COUNT if len(x) > 2 * _KNOT_COUNT else len(x))).astype(
        int
    )
    knot_values, last_error = {}, None
    for index in np.union1d(knots, np.flatnonzero(np.isin(x, required_x))).tolist():
        try:
            knot_values[index] = evaluate(float(x[index]))
        except NoAnswerError as error:  # such as a return level that may be below the threshold
            last_error = error
    if not knot_values and last_error:
        raise last_error
    indices, knot_lines = np.array(list(knot_values)), np.array(list(knot_values.values())).T
    positions = np.log(x) if x[0] > 0 and x[-1] - x[len(x) // 2] > 1.5 * (x[len(x) // 2] - x[0]) else x
    lines = np.full((3, len(x)), np.nan)
    for line, knot_line in zip(lines, knot_lines, strict=True):
        if (finite := np.isfinite(knot_line)).sum() > 1:
            line[:] = PchipInterpolator(positions[indices[finite]], knot_line[finite], extrapolate=False)(
                positions
            )
        line[indices] = knot_line
    return lines
