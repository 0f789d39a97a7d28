"""The plot kinds of a fit, and the selection of plots for its report."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from posterity.display import Figure, Panel
from posterity.distributions.named import EXTREME_VALUE_FAMILIES
from posterity.errors import InputError, NoAnswerError, build_unknown_error
from posterity.measurements.plots import densities, parameters, probability
from posterity.measurements.plots.context import PlotContext

type PlotBuilder = Callable[[PlotContext], Figure]

_MAX_PROFILED_PARAMETERS = 4  # in a report; each profile point is an optimization

KINDS: dict[str, PlotBuilder] = {
    "fit": densities.build_histogram_figure,
    "probability": probability.build_probability_figure,
    "survival": probability.build_survival_figure,
    "return": probability.build_return_level_figure,
    "likelihood": parameters.build_likelihood_figure,
    "posterior": parameters.build_posterior_figure,
    "overlay": parameters.build_overlay_figure,
    "marginals": parameters.build_marginals_figure,
    "corner": parameters.build_corner_figure,
}
_KIND_ALIASES = {
    **dict.fromkeys(["data", "density", "histogram", "hist", "pdf", "curve"], "fit"),
    **dict.fromkeys(["qq", "pp", "prob"], "probability"),
    **dict.fromkeys(["sf", "reliability", "kaplanmeier"], "survival"),
    **dict.fromkeys(["returnlevel", "returnlevels", "returnperiod"], "return"),
    **dict.fromkeys(["loglikelihood", "loglik", "profile"], "likelihood"),
    **dict.fromkeys(["prior", "bayes", "surface", "heatmap", "priorposterior"], "posterior"),
    **dict.fromkeys(["tri", "update", "priorlikelihoodposterior"], "overlay"),
    **dict.fromkeys(["pairs", "pair", "joint"], "corner"),
    **dict.fromkeys(["marginal", "parameters"], "marginals"),
    **dict.fromkeys(["all", "summary"], "overview"),
    **dict.fromkeys(["forest", "ranef", "randomeffects", "dot"], "caterpillar"),
}


class Gallery:
    """The plots of one fit. `extra_builders` adds plot kinds to `KINDS` or overrides them."""

    def __init__(self, context: PlotContext, title: str, extra_builders: Mapping[str, PlotBuilder]) -> None:
        self.context, self.title = context, title
        self.kinds: dict[str, PlotBuilder] = {**KINDS, **extra_builders, "overview": self._build_overview}
        primary_kinds = {
            builder: kind for kind, builder in reversed(self.kinds.items()) if kind in extra_builders
        }
        self._extra_kinds = [
            kind for kind in reversed(primary_kinds.values()) if kind not in (*KINDS, "sensitivity")
        ]

    def build_figure(self, kind: str | None = None) -> Figure:
        """Return the plot of this `kind`. A parameter name selects that parameter's overlay plot."""
        figure = self._build_figure(self._resolve_kind(kind))
        return figure._replace(title=figure.title or self.title)

    def report(self, first: str | None = None) -> Iterator[Figure]:
        """Yield the plot of kind `first`, then the other plots that apply to the fit."""
        yield self.build_figure(first)
        context, fit = self.context, self.context.fit
        kinds = ["fit", *self._extra_kinds, *["probability"] * (len(context.empirical.end) > 2)]
        kinds += (
            ["return"]
            if fit.family in EXTREME_VALUE_FAMILIES or context.per_year
            else ["survival"] * context.rows.right_censored
        )
        parameter_count = len(fit.parameters)
        can_profile = parameter_count <= _MAX_PROFILED_PARAMETERS
        if fit.specification.chosen and can_profile:
            kinds.append("overlay")
        if parameter_count == 2:
            kinds.append("marginals")
        kinds.append("posterior")
        if can_profile:
            kinds.append("likelihood")
        for kind in kinds:
            if kind != self._resolve_kind(first):
                with suppress(NoAnswerError):  # such as a probability plot of a family without a CDF
                    yield self._build_figure(kind)

    def _build_overview(self, context: PlotContext) -> Figure:
        data_kind = "survival" if context.rows.right_censored and not context.rows.column_names else "fit"
        posterior_kind = "posterior" if len(context.fit.parameters) <= 2 else "marginals"
        panels: list[Panel] = []
        kinds = {"data": data_kind, "probability plot": "probability", "posterior": posterior_kind}
        for heading, kind in kinds.items():
            with suppress(NoAnswerError):
                kind_panels = self._build_figure(kind).panels[-1 if kind == "posterior" else 0 :]
                panels += [panel._replace(title=panel.title or heading) for panel in kind_panels if panel]
        return Figure(panels)

    def _build_figure(self, kind: str) -> Figure:
        with np.errstate(all="ignore"):
            return (
                self.kinds[kind](self.context)
                if kind in self.kinds
                else parameters.build_overlay_figure(self.context, [kind])
            )

    def _resolve_kind(self, name: object) -> str:
        if isinstance(name, str) and name in self.context.fit:
            return name
        key = "".join(filter(str.isalnum, str("fit" if name is None else name).lower())).removesuffix("plot")
        kind = key if key in self.kinds else _KIND_ALIASES.get(key, key)
        if kind == "caterpillar" and kind not in self.kinds:
            raise InputError(
                f'a {name} plot shows random effects, and this fit has none; add a term such as "(1 | group)"'
            )
        if kind not in self.kinds:
            raise build_unknown_error("kind of plot", name, [*self.kinds, *self.context.fit.parameters[:10]])
        return kind
