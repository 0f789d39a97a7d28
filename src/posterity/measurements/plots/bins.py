"""Histogram bins, and the probability mass of the data in each."""

from math import inf

import numpy as np

from posterity.measurements.data.summary import RowKind
from posterity.measurements.plots.context import PlotContext
from posterity.measurements.plots.empirical import EmpiricalDistribution

_MAX_BINS = 60
_MAX_NATURAL_BINS = 40  # bins that the data define: their intervals, or one per count


def needs_log_axis(context: PlotContext) -> bool:
    """Return whether positive values are so skewed that most would fall in the first linear bin."""
    empirical, family = context.empirical, context.family
    positive = family.support == (0, inf) and not family.discrete and not context.origin
    return bool(
        positive
        and empirical.end.size
        and empirical.end[0] > 0
        and empirical.compute_quantile(0.9) > 12 * empirical.compute_quantile(0.5)
    )


def compute_bin_edges(context: PlotContext, *, logarithmic: bool) -> np.ndarray:
    """Return the edges of binned data, otherwise equal-width bins that exclude extreme outliers."""
    empirical, discrete = context.empirical, context.family.discrete
    if not empirical.end.size:
        return np.array(context.data_range)
    starts = np.where(empirical.start > -inf, empirical.start, empirical.end)
    interval_edges = np.union1d(starts, empirical.end)
    if (
        not discrete
        and (empirical.start < empirical.end).all()
        and 1 < len(interval_edges) <= _MAX_NATURAL_BINS
    ):
        return interval_edges
    right_censored = context.rows.blocks.get((RowKind.ABOVE, 1))
    bin_count = 2.2 * max(
        empirical.total_weight - (right_censored.weights.sum() if right_censored else 0), 1
    ) ** (1 / 3)
    low, high = starts[0], context.data_range[1] if empirical.tail_mass > 1e-9 else empirical.end[-1]
    if logarithmic:
        return np.geomspace(
            low if low > 0 else empirical.end[0], high, int(np.clip(bin_count, 4, _MAX_BINS)) + 1
        )
    lower, upper = empirical.compute_quantile(0.1), empirical.compute_quantile(0.9)
    interdecile_range = upper - lower or inf
    low, high = max(low, lower - 3 * interdecile_range), min(high, upper + 3 * interdecile_range)
    if high == low and not discrete:
        return low + np.array([-0.5, 0.5]) * _choose_single_bin_width(context, low)
    one_bin_per_count = discrete and high - low <= _MAX_NATURAL_BINS
    bin_count = (
        _MAX_BINS
        if one_bin_per_count
        else int(np.clip(bin_count * max(1, (high - low) / (2 * interdecile_range)), 4, _MAX_BINS))
    )
    # The width is a multiple of the resolution, so that all bins cover equally many rounded values.
    resolution = (
        1.0
        if discrete
        else _estimate_resolution(empirical.end[(empirical.end >= low) & (empirical.end <= high)])
    )
    width = (
        np.ceil((high - low + resolution) / bin_count / resolution) * resolution
        if resolution
        else (high - low) / bin_count * (1 + 1e-9)
    )
    start = low if empirical.start[0] < empirical.end[0] and not discrete else low - resolution / 2
    edges = start + width * np.arange(max(np.ceil((high - start) / width), 1) + 1)
    return edges if discrete else np.unique(np.clip(edges, *context.observable_range))


def compute_bin_masses(context: PlotContext, edges: np.ndarray) -> np.ndarray:
    """Return the empirical probability mass in each bin."""
    empirical, fit = context.empirical, context.fit
    summary = fit.analysis.data.summary
    is_condensed = summary.get_label(fit.model.batch.groups[fit.group_index]) in summary.condensed
    cdf = (
        np.interp(edges, empirical.end, empirical.compute_plotting_positions())
        if is_condensed
        else _compute_empirical_cdf(empirical, edges)
    )
    if edges[0] <= empirical.start[0]:
        cdf[0] = 0
    if edges[-1] >= empirical.end[-1]:
        cdf[-1] = empirical.mass.sum()
    return np.diff(cdf)


def _compute_empirical_cdf(empirical: EmpiricalDistribution, x: np.ndarray) -> np.ndarray:
    """Return the empirical CDF at `x`, with each mass uniform between its start and its end."""
    indices = empirical.end.searchsorted(x, "right")
    start, end, mass = (
        np.append(column, fill)[indices] for column, fill in zip(empirical[:3], (inf, inf, 0), strict=True)
    )
    fraction = np.clip(np.nan_to_num((x - start) / (end - start), nan=0), 0, 1)
    return np.asarray(np.append(0, np.cumsum(empirical.mass))[indices] + fraction * mass)


def _choose_single_bin_width(context: PlotContext, value: float) -> float:
    """Return the width of the only bin of constant data."""
    if (
        context.draws.size
        and 0
        < (density := context.evaluate_marginal("pdf", np.array([value]), context.central_draw).item())
        < inf
    ):
        return min(1 / density, 2 * (value - context.observable_range[0]))
    return 0.1 * abs(value) or 0.1


def _estimate_resolution(values: np.ndarray) -> float:
    """Return the step to which the sorted `values` are rounded, or 0 if there is none."""
    differences = np.diff(values)
    if not differences.size or differences.sum() > 1e4 * differences.min():
        return 0.0
    multiples = differences / differences.min()
    return float(differences.min()) if np.abs(np.round(multiples) - multiples).max() < 0.01 else 0.0
