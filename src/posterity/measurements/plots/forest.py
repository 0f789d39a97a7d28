"""The forest plot: unpooled and pooled estimates per group, then the average group and a new group."""

import numpy as np

from posterity.belief import presentation
from posterity.display import Figure, Intervals, Line, Mark, Panel, Points, Rule
from posterity.display.figures import GREY
from posterity.distributions.links import POSITIVE
from posterity.measurements.estimands.latent.pooled_groups import PooledGroups

_MAX_ROWS = 40
_UNPOOLED_OFFSET = 0.24  # from the pooled interval, as a fraction of the row height
_LOG_AXIS_RATIO = 30.0  # the axis is logarithmic if the maximum exceeds the minimum by this factor
_CAPTION = (
    "Pooling draws each group towards the average, the more so the less its own data say. The interval for "
    "a new group adds the differences between groups to the uncertainty of their average."
)


def build_forest_figure(groups: PooledGroups, level: float, name: str) -> Figure:
    """Return the groups in data order or, above `_MAX_ROWS` groups, a selection evenly spaced in rank."""
    posteriors, (order, quantiles) = groups.marginals, groups.rank_levels(level)
    show_all = len(groups) <= _MAX_ROWS
    ranks = np.argsort(order) if show_all else np.linspace(0, len(groups) - 1, _MAX_ROWS).round().astype(int)
    probabilities = presentation.get_summary_probabilities(level)
    average = _compute_average_quantiles(groups, probabilities)
    new_group = groups.get_belief(None).ppf(probabilities)
    labels = [*(str(groups.labels[index]) for index in order[ranks]), "the average group", "a new group"]
    pooled = np.column_stack([quantiles[:, ranks], average, new_group])
    summary_rows = np.where(np.arange(len(labels)) < len(ranks), np.nan, pooled)
    unpooled = posteriors.compute_unpooled_quantiles(posteriors.distinct[order[ranks]], probabilities)

    rows, interval = np.arange(len(ranks)) + _UNPOOLED_OFFSET, presentation.format_headings(level)[1]
    line_breaks = np.full(len(rows), np.nan)
    group_rows = np.where(np.isnan(summary_rows), pooled, np.nan)
    marks: list[Mark] = [
        Rule(x=average[0]),
        Line(np.column_stack([*unpooled[1:], line_breaks]).ravel(), np.repeat(rows, 3), color=GREY),
        Points(unpooled[0], rows, label="by itself", color=GREY),
        Intervals(labels, group_rows[0], group_rows[1], group_rows[2], f"pooled: median and {interval}"),
        Intervals(labels, summary_rows[0], summary_rows[1], summary_rows[2], color=1),
    ]
    # Limit the axis: the unpooled interval of a small group can be wide enough to compress the others.
    low, high = np.nanmin([*pooled[1], *unpooled[0]]), np.nanmax([*pooled[2], *unpooled[0]])
    logarithmic = posteriors.transform.domain == POSITIVE and high > _LOG_AXIS_RATIO * low > 0
    scale = np.log if logarithmic else np.asarray
    margin = np.ptp(scale([low, high])) * np.array([-0.5, 0.5])
    limits = np.clip(
        scale([np.nanmin([*unpooled[1], low]), np.nanmax([*unpooled[2], high])]),
        *(scale([low, high]) + margin),
    )
    limits = np.exp(limits + margin / 15) if logarithmic else limits + margin / 15
    title = "" if show_all else f"{_MAX_ROWS} of the {len(groups):,} groups, evenly spaced in rank"
    label = f"{groups.name} of {name}" if name else groups.name
    return Figure(
        [Panel(marks, title, label, xlog=logarithmic, xlim=(limits[0], limits[1]))], caption=_CAPTION
    )


def _compute_average_quantiles(groups: PooledGroups, probabilities: np.ndarray) -> np.ndarray:
    """Return the posterior quantiles for a group whose offset is zero."""
    posteriors = groups.marginals
    model = groups.joint_distribution.effects.model
    name = posteriors.parameter.name
    if name in model.names and not posteriors.reports_effects:
        return np.asarray(groups.joint_distribution.solution.get_marginal(0, name).ppf(probabilities))
    return np.asarray(
        posteriors.transform.to_value(
            posteriors.compute_shared_predictor([0 * probabilities] * len(model.names))
        )
    )
