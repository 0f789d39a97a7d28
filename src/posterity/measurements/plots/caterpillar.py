"""The caterpillar plot: each level's random effect with its interval, in order of size."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from posterity.belief import presentation
from posterity.columns import Label
from posterity.display import GREY, Figure, Intervals, Mark, Panel, Points, Rule
from posterity.errors import NoAnswerError
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.pooled_groups import PooledGroups, format_level
from posterity.measurements.plots.model_notes import describe_link

_MAX_LABELLED_LEVELS = 40
_MAX_DRAWN_LEVELS = 200
_MAX_PANELS = 12


def build_caterpillar_figure(fit: Fitted, level: float) -> Figure:
    """Return a panel for each effect of each grouping factor."""
    return _build_figure(_build_panels(fit, level), level)


def build_grouped_caterpillar_figure(fits: Mapping[Label, Fitted], level: float) -> Figure:
    """Return the panels of the first groups of `by`."""
    usable = ((label, fit) for label, fit in fits.items() if fit.has_posterior)
    panels = [
        panel._replace(title=f"{label!s:.30}: {panel.title}")
        for label, fit in islice(usable, _MAX_PANELS + 1)
        for panel in _build_panels(fit, level)
    ]
    if not panels:
        raise NoAnswerError("no group has a posterior, so there are no random effects to draw")
    return _build_figure(panels, level)


def _build_figure(panels: list[Panel], level: float) -> Figure:
    caption = (
        f"Each level's random effect, which is its departure from the average level: median and "
        f"{presentation.format_headings(level)[1]}. Partial pooling shrinks a level with few rows towards 0."
    )
    caption += f" These are the first {_MAX_PANELS} panels." * (len(panels) > _MAX_PANELS)
    return Figure(panels[:_MAX_PANELS], caption=caption)


def _build_panels(fit: Fitted, level: float) -> list[Panel]:
    """The labelled panels of one factor share the order of its first effect, which shows correlations."""
    panels, beliefs = [], fit.level_beliefs
    for factor in beliefs.factors:
        first_order = None
        for name, groups in beliefs.list_effects(factor).items():
            quantiles = groups.compute_quantiles(level)
            order = np.argsort(quantiles[0], kind="stable")
            first_order = order if first_order is None else first_order
            unit = "" if name.endswith("Intercept") else f" per unit of {name}"
            axis_label = f"effect on {describe_link(fit.model.family, groups.block.parameter)}{unit}"
            if len(groups) <= _MAX_LABELLED_LEVELS:
                labels = [format_level(groups.labels[index]) for index in first_order[::-1]]
                marks: list[Mark] = [Rule(x=0), Intervals(labels, *quantiles[:, first_order[::-1]])]
                panel = Panel(marks, xlabel=axis_label)
            else:
                panel = _build_ranked_panel(groups, quantiles[:, order], order)._replace(ylabel=axis_label)
            panels.append(panel._replace(title=f"{name} by {factor}"))
    return panels


def _build_ranked_panel(groups: PooledGroups, quantiles: np.ndarray, order: np.ndarray) -> Panel:
    """Draw sorted `quantiles` against their rank, and name the two extreme levels."""
    count = len(groups)
    ranks = np.linspace(0, count - 1, min(count, _MAX_DRAWN_LEVELS)).round().astype(int)
    medians, lows, highs = quantiles[:, ranks]
    is_clear = (lows > 0) | (highs < 0)
    clear_count = np.count_nonzero((quantiles[1] > 0) | (quantiles[2] < 0))
    series = ((~is_clear, "", GREY), (is_clear, f"{clear_count:,} of {count:,} intervals exclude 0", 0))
    marks: list[Mark] = [
        Points(ranks[mask] + 1, medians[mask], label, color, low=lows[mask], high=highs[mask])
        for mask, label, color in series
        if mask.any()
    ]
    lowest, highest = (f"{format_level(groups.labels[index]):.20}" for index in order[[0, -1]])
    selection = f" ({len(ranks)} of {count:,}, evenly spaced)" * (len(ranks) < count)
    return Panel([*marks, Rule(y=0)], xlabel=f"rank{selection}; lowest is {lowest!r}, highest {highest!r}")
