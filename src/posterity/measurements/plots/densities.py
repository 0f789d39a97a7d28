"""The histogram of the data, with fitted densities."""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from posterity.display import GREY, Bars, Figure, Line, Mark, Panel, Points, Rule, format_probability
from posterity.distributions.categorical import LevelFamily
from posterity.measurements.plots import bands
from posterity.measurements.plots.bins import compute_bin_edges, compute_bin_masses, needs_log_axis
from posterity.measurements.plots.context import PlotContext

_MAX_PMF_POINTS = 60  # a longer probability mass function is drawn as a line


def build_histogram_figure(context: PlotContext, other_contexts: Sequence[PlotContext] = ()) -> Figure:
    """Return the histogram with one fit and its band, or with a line per fit if `other_contexts` is given."""
    empirical, discrete, origin = context.empirical, context.family.discrete, context.origin
    logarithmic = needs_log_axis(context)
    edges = compute_bin_edges(context, logarithmic=logarithmic)
    x = bands.build_plot_grid(context, edges[0], edges[-1], logarithmic=logarithmic, margin=0.1)
    padding = 0.5 if discrete else 0 if logarithmic else 1e-5 * (x[1] - x[0])  # so that a tick at 0 shows
    limits = (x[0] - padding + origin, x[-1] + padding + origin)
    marks, max_bar_height = _build_bars(context, edges, x[0], np.log10 if logarithmic else np.asarray)
    y_max = max_bar_height
    for color, fit_context in enumerate([context, *other_contexts]):
        if not fit_context.draws.size:
            continue
        densities = fit_context.evaluate_marginal("pdf", x) * (x[:, None] * np.log(10) if logarithmic else 1)
        lower, median, upper = fit_context.summarize_draws(densities)
        if discrete and len(x) <= _MAX_PMF_POINTS and not other_contexts:
            label = f"fit, with {fit_context.band_label}" if densities.shape[1] > 1 else "MLE"
            marks.append(Points(x, median, label, low=lower, high=upper))
        elif discrete and len(x) <= _MAX_PMF_POINTS:  # side by side, so that none hides another
            marks.append(
                Points(x + 0.16 * (color - len(other_contexts) / 2), median, fit_context.fit.family, color)
            )
        else:
            marks += fit_context.build_band_from_draws(
                x + origin, densities, label=fit_context.fit.family if other_contexts else "", color=color
            )
        # A density may be infinite at a bound of its support, so the y axis clips its peak.
        upper = np.nan_to_num(upper, posinf=0)
        y_max = max(y_max, min(upper.max(), 2 * max(max_bar_height, np.quantile(upper, 0.95))))
    if empirical.tail_mass > 1e-9:
        marks.append(
            Rule(
                x=context.data_range[1] + origin,
                label=f"{format_probability(empirical.tail_mass)} lie beyond this",
            )
        )
    ylabel = "probability" if discrete else "share per decade" if logarithmic else "density"
    marks = marks + bands.build_requested_marks(context)
    ticks = bands.build_integer_ticks(context, x[0], x[-1])
    if isinstance(family := context.family, LevelFamily):
        ticks = {float(k): f"{level!s:.20}" for k, level in zip(family.scores, family.levels, strict=True)}
    panel = Panel(
        marks, "", context.label, ylabel, logarithmic, xlim=limits, ylim=(0, 1.1 * y_max), xticks=ticks
    )
    caption = "The bars are the data, and the fit should run through their tops."
    caption += " Censored values are spread over where they may lie." * context.rows.censored
    caption += " The fit is an average over the rows' known values." * bool(context.rows.column_names)
    return Figure([panel], caption=caption)


def _build_bars(
    context: PlotContext, edges: np.ndarray, left: float, scale: Callable[[ArrayLike], np.ndarray]
) -> tuple[list[Mark], float]:
    """Return the histogram's marks and maximum height. Left-censored mass extends down to `left`."""
    empirical = context.empirical
    if not empirical.end.size:
        return [], 0.0
    masses, limit = compute_bin_masses(context, edges), empirical.end[0]
    left_censored_mass = empirical.mass[0] * (
        empirical.start[0] == -inf and not context.family.discrete and left < limit
    )
    hidden_mass = empirical.mass.sum() - masses.sum() - left_censored_mass
    heights = masses / np.diff(scale(edges))
    label = "data" + f" ({format_probability(hidden_mass)} out of view)" * bool(hidden_mass > 1e-3)
    single_counts = context.family.discrete and edges[1] - edges[0] == 1  # drawn as separate bars
    marks: list[Mark] = [Bars(edges[:-1] + 0.5 if single_counts else edges + context.origin, heights, label)]
    if not left_censored_mass:
        return marks, float(heights.max())
    x = np.array([left, left, limit, limit]) + context.origin
    height = left_censored_mass / (scale(limit) - scale(left))
    label = f"{format_probability(left_censored_mass)} lie below {limit + context.origin:.6g}"
    marks.append(Line(x, [0, height, height, 0], label, GREY, dashed=True, filled=True))
    return marks, max(float(heights.max()), height)
