"""Plots in parameter space: the likelihood, the prior and the posterior."""

from collections.abc import Mapping, Sequence

import numpy as np

from posterity.belief import presentation
from posterity.display import GREY, Band, Figure, HeatMap, Line, Mark, Marker, Panel, Rule
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.plots.axes import Axis, build_posterior_axis, build_wide_axis
from posterity.measurements.plots.context import PlotContext
from posterity.measurements.plots.profiles import compute_profile
from posterity.measurements.posterior.surface import compute_surface

_COLORS = {"MLE": 1, "MAP": 2}
_MAX_CORNER_PARAMETERS = 6
_LOG_LIKELIHOOD_RANGE = 12  # the plotted range below the maximum
_MIN_AXIS_FRACTION = 0.3  # a posterior that spans less of an axis is plotted on zoomed axes
_DRAW_COUNT = 20_000
_BIN_COUNT = 60
_BANDWIDTH_IN_BINS = 2.0

type PointEstimates = Mapping[str, Mapping[str, float]]  # the MLE and the MAP, each by parameter


def build_likelihood_figure(context: PlotContext) -> Figure:
    """Return the profile likelihood and log likelihood of each parameter."""
    fit, panels = context.fit, []
    for name in fit:
        axis = build_wide_axis(fit, name, 401 if len(fit.parameters) == 1 else 61)
        x, log_likelihood = axis.values, compute_profile(context, name, axis.values)
        top, mle_rules = log_likelihood.max(), _build_estimate_rules({"MLE": fit.mle}, name, axis)
        bottom = max(top - _LOG_LIKELIHOOD_RANGE, log_likelihood[np.isfinite(log_likelihood)].min())
        relative = Line(x, np.exp(log_likelihood - top), filled=True)
        limits = (bottom, top + 0.05 * (top - bottom))
        panels += [
            Panel([relative, *mle_rules], "", name, "relative likelihood", axis.logarithmic),
            Panel(
                [Line(x, log_likelihood), *mle_rules],
                "",
                name,
                "log likelihood",
                axis.logarithmic,
                ylim=limits,
            ),
        ]
    caption = "How well each value explains the data, whatever the priors."
    caption += " The other parameters are set to their best at each point." * (len(panels) > 2)
    return Figure(panels, columns=2 if len(panels) <= 8 else 4, caption=caption)


def build_posterior_figure(context: PlotContext) -> Figure:
    """Return the prior, the likelihood and the posterior: curves for one parameter, heat maps for two."""
    fit, names = context.fit, context.fit.parameters
    if len(names) > 2:
        return build_corner_figure(context)
    axes = {name: build_wide_axis(fit, name, 401 if len(names) == 1 else 141) for name in names}
    surface = compute_surface(fit.model, fit.group_index, _get_values(axes), 0.0)
    product_title = "posterior" if fit.has_posterior else "prior × likelihood"
    surfaces: dict[str, tuple[np.ndarray, PointEstimates]] = {
        "prior": (surface.log_prior, {}),
        "likelihood": (surface.log_likelihood, {"MLE": fit.mle}),
        product_title: (surface.log_prior + surface.log_likelihood, {"MAP": fit.map, "MLE": fit.mle}),
    }
    panels = []
    for title, (log_values, estimates) in surfaces.items():
        heading = title
        if title == "posterior" and (zoomed := _build_zoomed_axes(fit, axes)):
            axes, heading = zoomed, "posterior, enlarged"
            surface = compute_surface(fit.model, fit.group_index, _get_values(axes), 0.0)
            log_values = surface.log_prior + surface.log_likelihood
        x, y = axes[names[0]], axes[names[-1]]
        densities = np.exp(log_values - log_values[np.isfinite(log_values)].max(initial=-1e300))
        if len(names) == 1:
            marks = [Line(x.values, densities, filled=True), *_build_estimate_rules(estimates, names[0], x)]
            panels.append(Panel(marks, heading, names[0], xlog=x.logarithmic, ylim=(0, 1.2), yticks={}))
        else:
            heat_map = HeatMap(
                x.values, y.values, densities, (0.5, context.level) if title == "posterior" else ()
            )
            panels.append(_build_joint_panel(heat_map, axes, estimates)._replace(title=heading))
    caption = "The posterior is the prior times the likelihood. Their peaks are the MAP and the MLE."
    return Figure(
        panels, caption=caption + _describe_contours(context) * (len(names) == 2 and fit.has_posterior)
    )


def _get_values(axes: Mapping[str, Axis]) -> dict[str, np.ndarray]:
    return {name: axis.values for name, axis in axes.items()}


def _build_zoomed_axes(fit: Fitted, axes: Mapping[str, Axis]) -> dict[str, Axis] | None:
    """Return axes that span only the posterior if it is too narrow to see on `axes`, otherwise None."""
    if fit.specification.grid is not None:
        return None
    zoomed = {name: build_posterior_axis(fit, name, len(axis.values)) for name, axis in axes.items()}
    fractions = [
        np.ptp(axes[name].values.searchsorted(zoomed[name].values)) / len(axes[name].values)
        for name in zoomed
    ]
    return zoomed if min(fractions) < _MIN_AXIS_FRACTION else None


def build_overlay_figure(context: PlotContext, names: Sequence[str] = ()) -> Figure:
    """Return the prior, the likelihood and the posterior on one pair of axes, for each parameter."""
    fit, panels = context.fit, list[Panel]()
    for name in names or fit.parameters:
        belief = fit[name]
        coarse, logarithmic = build_wide_axis(fit, name, 401 if len(fit.parameters) == 1 else 101)
        x = np.union1d(coarse, np.clip(build_posterior_axis(fit, name, 200).values, coarse[0], coarse[-1]))
        prior = fit.model.coordinates[fit.solution.axes[name]].compute_log_prior(fit.group_index, x)
        curves = [
            ("prior", x, prior, GREY),
            ("likelihood", coarse, compute_profile(context, name, coarse), 1),
        ]
        marks: list[Mark] = []
        for label, grid, log_values, color in [*curves, ("posterior", x, belief.logpdf(x), 0)]:
            densities = np.nan_to_num(
                np.exp(log_values - log_values[np.isfinite(log_values)].max(initial=-1e300)), posinf=0
            )
            densities /= np.trapezoid(densities, np.log(grid) if logarithmic else grid)
            marks.append(
                Line(grid, densities, label * (not panels), color, dashed=color != 0, filled=color == 0)
            )
        panels.append(Panel(marks, "", name, "density", logarithmic, ylim=(0, None), yticks={}))
    caption = "The posterior lies between the prior and the likelihood. Each is scaled to the same area."
    caption += " In the likelihood the other parameters are at their best." * (len(fit.parameters) > 1)
    return Figure(panels, caption=caption)


def build_marginals_figure(context: PlotContext) -> Figure:
    """Return the marginal posterior of each parameter."""
    panels = [
        _build_marginal_panel(context, name, legend=not index) for index, name in enumerate(context.fit)
    ]
    return Figure(panels, caption="Each parameter's posterior, with the others integrated out.")


def build_corner_figure(context: PlotContext) -> Figure:
    """Return the marginal posteriors on the diagonal, and the pairwise joint posteriors below it."""
    fit, names = context.fit, context.fit.parameters
    if len(names) > _MAX_CORNER_PARAMETERS:  # the panels would be too small to read
        return build_marginals_figure(context)
    draws, panels = fit.sample(context.limit_draw_count(_DRAW_COUNT), rng=0), list[Panel | None]()
    edges = {name: build_posterior_axis(fit, name, _BIN_COUNT + 1) for name in names}
    for row, y in enumerate(names):
        for x in names[:row]:
            heat_map = _build_heat_map(draws[x], draws[y], edges[x].values, edges[y].values, context.level)
            estimates = {"MAP": fit.map, "MLE": fit.mle}
            panels.append(
                _build_joint_panel(heat_map, {x: edges[x], y: edges[y]}, estimates, legend=row == 1)
            )
        panels += [_build_marginal_panel(context, y, legend=not row), *[None] * (len(names) - row - 1)]
    caption = "Each parameter's posterior, and each pair's." + _describe_contours(context)
    return Figure(panels, columns=len(names), caption=caption)


def _describe_contours(context: PlotContext) -> str:
    return f" The contours hold 50% and {100 * context.level:.6g}%."


def _build_estimate_rules(estimates: PointEstimates, name: str, axis: Axis) -> list[Mark]:
    return [
        Rule(axis.mask_outside(estimate[name]), None, label, _COLORS[label], label == "MLE")
        for label, estimate in estimates.items()
    ]


def _build_joint_panel(
    heat_map: HeatMap, axes: Mapping[str, Axis], estimates: PointEstimates, *, legend: bool = True
) -> Panel:
    (x_name, x), (y_name, y) = axes.items()
    markers = [
        Marker(
            x.mask_outside(estimate[x_name]), y.mask_outside(estimate[y_name]), label * legend, _COLORS[label]
        )
        for label, estimate in estimates.items()
    ]
    return Panel([heat_map, *markers], "", x_name, y_name, x.logarithmic, y.logarithmic)


def _build_marginal_panel(context: PlotContext, name: str, *, legend: bool) -> Panel:
    belief, (x, logarithmic) = context.fit[name], build_posterior_axis(context.fit, name, 200)
    limits, interval = (x[0], x[-1]), np.clip(belief.interval(context.level), x[0], x[-1])
    x = np.union1d(x, interval)
    densities = belief.pdf(x) * (x if logarithmic else 1)  # so that areas are probabilities on either scale
    inside = (x >= interval[0]) & (x <= interval[1])
    marks: list[Mark] = [
        Band(x[inside], 0, densities[inside], presentation.format_headings(context.level)[1] * legend),
        Line(x, densities),
        Rule(x=belief.median(), label="median" * legend),
    ]
    return Panel(marks, "", name, "density", logarithmic, xlim=limits, ylim=(0, None), yticks={})


def _build_heat_map(
    x: np.ndarray, y: np.ndarray, x_edges: np.ndarray, y_edges: np.ndarray, level: float
) -> HeatMap:
    """Return the smoothed 2-D histogram of draws, with contours. It holds counts: bins may be log-spaced."""
    counts = np.histogram2d(x, y, [x_edges, y_edges])[0]
    # Strong correlation reduces the bandwidth, since smoothing would widen the ridge.
    bin_indices = [np.searchsorted(edges, values) for edges, values in ((x_edges, x), (y_edges, y))]
    conditional_sd = np.sqrt(1 - np.nan_to_num(np.corrcoef(bin_indices[0], bin_indices[1])[0, 1]) ** 2)
    bandwidth = max(_BANDWIDTH_IN_BINS * conditional_sd * (_DRAW_COUNT / len(x)) ** (1 / 6), 0.5)
    kernel = np.exp(-((np.subtract.outer(np.arange(_BIN_COUNT), np.arange(_BIN_COUNT)) / bandwidth) ** 2) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    smoothed = kernel @ counts @ kernel.T
    order = np.argsort(smoothed, axis=None)[::-1]
    enclosed = np.cumsum(counts.ravel()[order]) / len(x)
    levels = np.interp([0.5, level], enclosed, smoothed.ravel()[order])
    centres = [edges[1:] / 2 + edges[:-1] / 2 for edges in (x_edges, y_edges)]
    return HeatMap(centres[0], centres[1], smoothed, levels=levels.tolist())
