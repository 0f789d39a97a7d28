"""The result of fitting one family to one set of measurements."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from posterity.belief import Belief, check_level, presentation
from posterity.belief.base import Seed
from posterity.columns import Between, ColumnInput, TableInput
from posterity.display import AxesOrFigure, Page, Printable, build_data_frame, draw_figure, write_report
from posterity.display.progress import with_progress
from posterity.errors import warn
from posterity.measurements.data.rows import validate_number
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.estimand_checks import add_warnings, check_extrapolation, check_tail
from posterity.measurements.estimands.inverse import Inverse
from posterity.measurements.estimands.latent.pooled_groups import DEFAULT_MAX_ROWS, RankDirection
from posterity.measurements.estimands.leave_one_out import leave_one_out
from posterity.measurements.estimands.methods import RowsLike
from posterity.measurements.estimands.rows.table import parse_rows
from posterity.measurements.estimands.sensitivity import PriorAlternatives, compute_shifts
from posterity.measurements.model.predictors import Predictors
from posterity.measurements.plots import pages
from posterity.measurements.plots.caterpillar import build_caterpillar_figure
from posterity.measurements.plots.context import PlotContext
from posterity.measurements.plots.forest import build_forest_figure
from posterity.measurements.plots.mixed_sections import add_mixed_section
from posterity.measurements.plots.page_sections import (
    add_curve_section,
    add_formula_section,
    add_pooling_section,
    format_title,
)
from posterity.measurements.posterior.analysis import solve_update
from posterity.measurements.results.cross_validation import CrossValidation
from posterity.measurements.results.inference_data import build_inference_data
from posterity.measurements.results.options import PlotOptions, UpdateOptions
from posterity.measurements.results.regression_methods import RegressionMethods
from posterity.measurements.results.sensitivity import Sensitivity
from posterity.measurements.results.serialization import Record, serialize_fit
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes
    from xarray import DataTree

    from posterity.measurements.plots.gallery import Gallery, PlotBuilder
    from posterity.measurements.results.storage.writing import InputColumns, StoredSummary


@dataclass(frozen=True, eq=False, repr=False)
class Fit(RegressionMethods, Printable):
    """Point estimates and the whole posterior of any model. `fit[name]` is the `Belief` about one parameter.

    With a formula, estimands need the predictors as `at=`. With random effects, they are about the
    population of all groups, unless `at=` names a group or `random_effects=` says otherwise.

    Attributes:
        log_x: whether the plots of a curve have a logarithmic x axis; None leaves it to the spacing of x.
    """

    log_x: bool | None = None

    @property
    def formulas(self) -> list[str]:
        """The formulas as they were given; empty for a fit without any."""
        return self.specification.formulas.texts if self.specification.formulas else []

    @property
    def label(self) -> str:
        """The name of this model in a comparison."""
        return self.specification.label or self.family

    @with_progress("Answering")
    def compute_belief(
        self,
        estimand: Estimand,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: str | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of `estimand`, with the warnings that concern this estimand alone."""
        belief = super().compute_belief(estimand, given, at, random_effects)
        warnings = list(check_tail(self, estimand, belief)) if given is None else []
        if at is not None and not isinstance(estimand, Inverse):
            predictors = Predictors.from_batch(self.specification, self.model.batch)
            rows = parse_rows(at, self.get_predictor_units())
            warnings += check_extrapolation(predictors.estimated, rows, predictors.keys)
        return add_warnings(belief, warnings)

    def update(
        self,
        more: ColumnInput | TableInput | Between,
        y: ColumnInput | Between | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Self:
        """Return the fit to these data and more, equal to fitting them all at once.

        Args:
            more: values; for a formula a table; for a curve its x.
            y: for a curve, the new responses.
            **options: `fit`'s data options for the new rows: `weights`, `right_censored`, `left_censored`,
                `truncated`, `exposure`, `pooled`, and `fixed` for what is known row by row. The threshold,
                and truncation or exposure given as single numbers, carry over.
        """
        result = self.from_analysis(solve_update(self.analysis.specification, self.data, more, y, options))
        warn(result.warnings)
        return result

    def sensitivity(
        self,
        questions: Callable[[Fit], Belief | Sequence[Belief]] | None = None,
        *,
        priors: PriorAlternatives = None,
        grid_sizes: Sequence[int] | None = None,
    ) -> Sensitivity:
        """Return how far each posterior moves under other priors and on other grids.

        Args:
            questions: a function from a fit to a belief or a list of beliefs, such as
                `lambda fit: fit.quantile(0.1)`. They are reported before the parameters.
            priors: alternatives, each "flat", "wider", "narrower" or a mapping as for `fit`.
            grid_sizes: numbers of nodes per axis.
        """
        return Sensitivity(self.family, compute_shifts(self, questions, priors, grid_sizes))

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per parameter: its MLE, standard error, MAP, median, credible interval and prior.

        Args:
            level: the probability of the credible intervals.
        """
        check_level(level)
        probabilities = presentation.get_summary_probabilities(level)
        quantiles = np.transpose(
            [self[name].ppf(probabilities) if self.has_posterior else [np.nan] * 3 for name in self]
        )
        median, (low, high) = quantiles[0], presentation.get_interval_limits(quantiles, level)
        estimates = {name: list(getattr(self, name).values()) for name in ("mle", "se", "map")}
        posterior = {"median": median, "low": low, "high": high, "prior": list(self.priors.values())}
        return build_data_frame({"parameter": self.parameters, **estimates, **posterior})

    def to_dict(
        self,
        level: float = 0.95,
        answers: Sequence[Belief] = (),
        *,
        better: RankDirection = "higher",
    ) -> Record:
        """Return the estimates and the posterior summaries as the plain data of the command's JSON.

        Args:
            level: the probability of the credible intervals.
            answers: further beliefs to summarise, such as `fit.quantile(0.1)`.
            better: the end from which pooled groups are ranked.
        """
        return serialize_fit(self, level, answers, better=better)

    def cross_validate(self) -> CrossValidation:
        """Return the leave-one-out cross-validation: each row predicted from all others, its group included.

        Raises:
            InputError: for a loaded fit, which has no rows.
        """
        result = CrossValidation(leave_one_out(self))
        warn(result.warnings)
        return result

    def to_arviz(
        self, *, draws: int = 1000, chains: int = 4, rng: Seed = 0, pointwise: bool | None = None
    ) -> DataTree:
        """Return independent posterior draws as ArviZ's inference data. Needs the extra `arviz`.

        Args:
            draws: the number in each chain.
            chains: the number of chains that the draws are divided into.
            rng: a seed or a NumPy generator.
            pointwise: whether to add each row's log likelihood, observed value and posterior predictive
                draws. By default they are added where possible.
        """
        return build_inference_data(self, draws, chains, rng, pointwise)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its posterior, without the rows, to a file that `load` reads.

        Raises:
            InputError: if the model holds a Python function of your own.
        """
        self.write_model(path)

    @with_progress("Saving")
    def write_model(
        self, path: str | os.PathLike[str], name: str = "", inputs: InputColumns | None = None
    ) -> None:
        """Save this with the `name` of the response, and the `inputs` that the command read."""
        from posterity.measurements.results.storage.writing import check_can_save, write_fits

        check_can_save(self.analysis, [self])
        summary = self.build_summary(name)
        write_fits(path, self.analysis, summary._replace(inputs=inputs or summary.inputs), self)

    def build_summary(self, name: str = "") -> StoredSummary:
        from posterity.measurements.results.storage.writing import StoredSummary, list_input_columns

        inputs = list_input_columns(self.analysis)._replace(by=None)
        return StoredSummary(self.build_page(name=name), self.to_dict(), inputs)

    @with_progress("Plotting")
    def plot(
        self,
        kind: str | None = None,
        *,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        log_x: bool | None = None,
        **marks: Unpack[PlotOptions],
    ) -> AxesOrFigure:
        """Draw the fit with matplotlib.

        Args:
            kind: "fit" (the default), "probability", "survival", "return", "likelihood", "posterior",
                "overlay", "marginals", "corner", "sensitivity" or "overview"; or a parameter's name.
                Formulas add "effects", "coefficients" and "residuals"; curves "residuals"; random effects
                and pooling "caterpillar" and "forest".
            ax: the axes to draw on, one for each panel.
            log_x: whether a curve has a logarithmic x axis; by default the spacing of x decides.
            **marks: `quantile`, `return_level` or `limit`, each a number or several to mark; and `per_year`.

        Returns:
            The `Axes` of a plot with one panel, and otherwise the `Figure`.
        """
        return draw_figure(self.replace_log_x(log_x).build_gallery(**marks).build_figure(kind), ax)

    @with_progress("Writing the report")
    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the answer, the plots, the priors and the warnings."""
        write_report(path, self.build_page(), self.build_gallery().report())

    @with_progress("Summarising")
    def build_page(
        self,
        level: float = 0.95,
        *,
        name: str = "",
        answers: Sequence[Belief] = (),
        top: int = DEFAULT_MAX_ROWS,
        better: RankDirection = "higher",
    ) -> Page:
        """`top` and `better` choose the rows in the tables of pooled groups and random effects."""
        specification = self.specification
        page = pages.build_fit_page(self, format_title(self, name), level, answers)
        if specification.formulas:
            page = add_formula_section(page, self, specification.formulas, level, bool(answers))
        if self.r_squared is not None:
            scope = " (marginal, without the random effects)" * self.is_mixed
            page = page._replace(notes=[*page.notes, f"R-squared{scope}: {self.r_squared:.4g}."])
        if specification.curve:
            page = add_curve_section(page, specification, name, pages.list_data_options(self))
        if specification.latent_blocks:
            page = add_mixed_section(page, self, level, top, better)
        return add_pooling_section(page, self, level, bool(answers), top, better) if self.is_pooled else page

    def get_plot_builders(self) -> dict[str, PlotBuilder]:
        """Return by kind the plots that the terms add to those of the gallery, or replace them with."""
        from posterity.measurements.plots import curves, regression
        from posterity.measurements.plots.gallery import KINDS

        builders: dict[str, PlotBuilder] = {"sensitivity": lambda _: self.sensitivity().build_figure()}
        if self.specification.formulas:
            builders["fit"] = builders["effects"] = regression.build_effects_figure
            builders["residuals"] = regression.build_residual_figure
            builders["coefficients"] = regression.build_coefficient_figure
        if self.specification.curve:
            builders["fit"] = partial(curves.build_curve_figure, log_x=self.log_x)
            builders.pop("effects", None)
            builders["residuals"] = partial(curves.build_residual_figure, log_x=self.log_x)
        if self.is_mixed:
            builders["caterpillar"] = lambda context: build_caterpillar_figure(self, context.level)
            if (formulas := self.specification.formulas) and not (
                formulas.spreads or self.specification.curve
            ):
                builders["fit"] = builders["caterpillar"]
        if self.is_pooled:
            builders["forest"] = lambda context: build_forest_figure(self.groups, context.level, context.name)
            if self.has_posterior and not self.groups.marginals.reports_effects:
                builders |= {"fit": builders["forest"], "histogram": KINDS["fit"]}
        return builders

    def build_gallery(
        self,
        *,
        name: str = "",
        level: float = 0.95,
        per_year: float | None = None,
        quantile: ArrayLike = (),
        return_level: ArrayLike = (),
        limit: ArrayLike = (),
    ) -> Gallery:
        from posterity.measurements.plots.gallery import Gallery

        quantiles = [(p, self.quantile(p)) for p in np.ravel(quantile).tolist()]
        for years in np.ravel(return_level).tolist():
            belief = self.return_level(years, per_year=per_year)
            quantiles.append((1 - 1 / (years * (per_year or 1)), belief))
        limits = [validate_number("a limit", x) for x in np.ravel(limit).tolist()]
        context = PlotContext(self, name, level, per_year, marked_quantiles=quantiles, limits=limits)
        return Gallery(context, format_title(self, name), self.get_plot_builders())
