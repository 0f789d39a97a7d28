"""Plots of several fits: groups, and candidate families."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from posterity.display import Figure, Intervals, Mark, Panel, SignedBars
from posterity.errors import NoAnswerError
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.plots import densities, probability
from posterity.measurements.plots.context import MAX_SERIES, PlotContext

_MAX_GROUPS = 40
_MAX_FAMILIES = 4


SHARED = {
    "probability": probability.build_probability_figure,
    "survival": probability.build_survival_figure,
    "return": probability.build_return_level_figure,
}


def build_ranking_figure(
    labels: Sequence[object], quantiles: Mapping[str, np.ndarray], level: float
) -> Figure:
    """Return a panel per quantity. Each array in `quantiles` has three rows: medians, lows and highs."""
    medians = next(iter(quantiles.values()))[0]
    order = np.argsort(-medians, kind="stable")
    title = f"Each group's median and {100 * level:.6g}% interval"
    if len(order) > _MAX_GROUPS:
        ranked_count = max(int(np.count_nonzero(~np.isnan(medians))), _MAX_GROUPS)
        order = order[np.round(np.linspace(0, ranked_count - 1, _MAX_GROUPS)).astype(int)]
        title += f" ({_MAX_GROUPS} of {len(medians):,})"
    row_labels = [str(labels[index]) for index in order]
    return Figure(
        [build_interval_panel(name, row_labels, *values[:, order]) for name, values in quantiles.items()],
        title=title,
    )


def build_comparison_figures(fits: Sequence[Fitted], name: str) -> Iterator[Figure]:
    """Yield the histogram and the probability plot of the best fits."""
    best, *other_contexts = (PlotContext(fit, name, at_mle=True) for fit in fits[:_MAX_FAMILIES])
    titles = {
        densities.build_histogram_figure: "The data under the best families",
        probability.build_probability_figure: "",
    }
    for build_figure, title in titles.items():
        with np.errstate(all="ignore"):
            figure = build_figure(best, other_contexts)
        yield figure._replace(title=title)


def build_groups_figure(fits: Mapping[Hashable, Fitted], kind: str, level: float, name: str) -> Figure:
    """Return the data and fits of the first `MAX_SERIES` groups in one plot. `kind` is a key of `SHARED`."""
    labels = list(islice(fits, MAX_SERIES))
    first, *other_contexts = (PlotContext(fits[label], name, level) for label in labels)
    if first.rows.column_names:
        raise NoAnswerError(
            f"the rows differ in {first.rows.describe_columns()}, so plot each group's fit by itself"
        )
    with np.errstate(all="ignore"):
        figure = SHARED[kind](first, other_contexts, list(map(str, labels)))
    suffix = f" (the first {len(labels)} of {len(fits):,})" * (len(fits) > len(labels))
    return figure._replace(title=f"{first.family.title} fit to each group, with {first.band_label}s{suffix}")


def build_best_family_figure(winners: Sequence[str]) -> Figure:
    """Return a bar chart of the number of groups in which each family is the best."""
    families, wins = zip(*Counter(winners).most_common(), strict=True)
    ticks = {float(tick): str(tick) for tick in range(wins[0] + 1)} if wins[0] < 8 else None
    return Figure(
        [Panel([SignedBars(families, wins)], xlabel="groups in which it is the best", xticks=ticks)]
    )


def build_interval_panel(
    name: str, labels: list[str], medians: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> Panel:
    """Return a panel of intervals. Extreme bounds are drawn as infinite so that they do not set the axis."""
    marks: list[Mark] = [Intervals(labels, medians, lows, highs)]
    finite = np.isfinite(medians) & np.isfinite(lows) & np.isfinite(highs)
    if not finite.any():
        return Panel(marks, xlabel=name)
    min_median, max_median = medians[finite].min(), medians[finite].max()
    logarithmic = bool(lows[finite].min() > 0 and highs[finite].max() / 50 > np.median(lows[finite]))
    if logarithmic:
        low, high = min_median / 1e4, min(max_median, 1e300) * 1e4
    else:
        margin = 3 * (np.median((highs - lows)[finite]) + max_median - min_median)
        low, high = min_median - margin, max_median + margin
    marks = [
        Intervals(labels, medians, np.where(lows < low, -np.inf, lows), np.where(highs > high, np.inf, highs))
    ]
    return Panel(marks, xlabel=name, xlog=logarithmic)
