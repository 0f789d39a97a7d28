"""One fit per group."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np

from posterity.belief import Belief
from posterity.belief.labelled import LabelledBeliefs
from posterity.columns import Between, CellValue, ColumnInput, Label, TableInput
from posterity.display import (
    AxesOrFigure,
    Figure,
    Page,
    Printable,
    draw_figure,
    write_report,
)
from posterity.display.progress import with_progress
from posterity.errors import build_unknown_error, warn
from posterity.measurements.estimands.means.marginal_beliefs import MarginalBeliefs
from posterity.measurements.estimands.sensitivity import PriorAlternatives
from posterity.measurements.plots.caterpillar import build_grouped_caterpillar_figure
from posterity.measurements.plots.context import PlotContext
from posterity.measurements.plots.multiple_fits import SHARED, build_groups_figure, build_ranking_figure
from posterity.measurements.posterior.analysis import solve_update
from posterity.measurements.results.baseline import BaselineContrast, compare_to_baseline
from posterity.measurements.results.cross_validation import CrossValidation
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.group_fits import QUANTILE_KEYS, GroupFits
from posterity.measurements.results.group_page import append_group_misfits, build_groups_page
from posterity.measurements.results.options import (
    AveragingOptions,
    ContrastKind,
    MarginalOptions,
    UpdateOptions,
)
from posterity.measurements.results.sensitivity import Sensitivity
from posterity.measurements.results.serialization import Record, serialize_groups

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

    from posterity.measurements.results.storage.writing import InputColumns, StoredSummary

_MAX_CURVES = 42  # in one plot


@dataclass(frozen=True, eq=False, repr=False)
class Groups(GroupFits, Printable):
    """A mapping from each label to its `Fit`. Those that could not be fitted are in `failed`.

    An estimand method returns the beliefs of all groups in the order of `labels`, indexable by label.
    """

    def to_dict(
        self, level: float = 0.95, answers: Sequence[LabelledBeliefs] = (), *, baseline: Label = None
    ) -> Record:
        """Return each group's estimates as the plain data of the command's JSON.

        Args:
            level: the probability of the credible intervals.
            answers: further beliefs to summarise, such as `groups.quantile(0.1)`.
            baseline: a label, to add the contrasts against that group.
        """
        return serialize_groups(self, level, answers, baseline=baseline)

    def compare_to(self, baseline: Label, *answers: LabelledBeliefs) -> dict[str, BaselineContrast]:
        """Return the differences and ratios of each group against a baseline group.

        Args:
            baseline: the label of that group.
            *answers: quantities to compare, such as `groups.mean()`; by default the parameters.

        Returns:
            A `BaselineContrast` for each quantity, by its name.
        """
        return compare_to_baseline(self, baseline, answers)

    def update(
        self,
        more: ColumnInput | TableInput | Between,
        y: ColumnInput | Between | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Groups:
        """Return the fits to these data and more, as `Fit.update` does. Labels in `by` may be new."""
        analysis = solve_update(self.analysis.specification, self.analysis.data, more, y, options)
        result = replace(self, analysis=analysis)
        warn(result.warnings)
        return result

    def sensitivity(
        self,
        questions: Callable[[Fit], Belief | Sequence[Belief]] | None = None,
        *,
        priors: PriorAlternatives = None,
        grid_sizes: Sequence[int] | None = None,
    ) -> dict[Label, Sensitivity]:
        """Return by label the `Fit.sensitivity` of each group that has a posterior."""
        return self._call_fits("sensitivity", questions, priors=priors, grid_sizes=grid_sizes)

    def estimate_means(self, column: str, **options: Unpack[MarginalOptions]) -> dict[Label, MarginalBeliefs]:
        """Return by label the `Fit.estimate_means` of each group that has a posterior."""
        return self._call_fits("estimate_means", column, **options)

    def estimate_contrasts(
        self,
        column: str,
        *,
        kind: ContrastKind = "difference",
        baseline: Hashable = None,
        **options: Unpack[MarginalOptions],
    ) -> dict[Label, MarginalBeliefs]:
        """Return by label the `Fit.estimate_contrasts` of each group that has a posterior."""
        return self._call_fits("estimate_contrasts", column, kind=kind, baseline=baseline, **options)

    @overload
    def estimate_slopes(
        self,
        column: str,
        *,
        by: None = None,
        at: Mapping[str, CellValue] | None = None,
        **options: Unpack[AveragingOptions],
    ) -> dict[Label, Belief]: ...
    @overload
    def estimate_slopes(
        self,
        column: str,
        *,
        by: str,
        at: Mapping[str, object] | None = None,
        **options: Unpack[AveragingOptions],
    ) -> dict[Label, MarginalBeliefs]: ...
    @overload
    def estimate_slopes(
        self, column: str, *, by: None = None, at: Mapping[str, object], **options: Unpack[AveragingOptions]
    ) -> dict[Label, Any]: ...
    def estimate_slopes(self, column: str, **options: Unpack[MarginalOptions]) -> dict[Label, Any]:
        """Return by label the `Fit.estimate_slopes` of each group that has a posterior."""
        return self._call_fits("estimate_slopes", column, **options)

    def get_random_effects(self, factor: str | None = None, level: float = 0.95) -> dict[Label, pl.DataFrame]:
        """Return by label the `Fit.get_random_effects` of each group that has a posterior."""
        return self._call_fits("get_random_effects", factor, level)

    def test_terms(self) -> dict[Label, pl.DataFrame]:
        """Return by label the `Fit.test_terms` of each group that has a posterior."""
        return self._call_fits("test_terms")

    @with_progress("Working through the groups")
    def _call_fits(self, method: str, *arguments: object, **options: object) -> dict[Label, Any]:
        fits = ((label, fit) for label, fit in self.items() if fit.has_posterior)
        return {label: getattr(fit, method)(*arguments, **options) for label, fit in fits}

    def cross_validate(self) -> dict[Label, CrossValidation]:
        """Return by label the `Fit.cross_validate` of each group that has a posterior."""
        return self._call_fits("cross_validate")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every group's model and posterior, without the rows, to one file that `load` reads."""
        self.write_model(path)

    @with_progress("Saving")
    def write_model(
        self, path: str | os.PathLike[str], name: str = "", inputs: InputColumns | None = None
    ) -> None:
        """Save this with the `name` of the response, and the `inputs` that the command read."""
        from posterity.measurements.results.storage.writing import check_can_save, write_fits

        check_can_save(self.analysis, self.values())
        summary, refusals = self.build_summary(name), self.analysis.refusals
        fits = {label: refusals[label] if label in refusals else self[label] for label in self.labels}
        write_fits(path, self.analysis, summary._replace(inputs=inputs or summary.inputs), fits)

    def build_summary(self, name: str = "") -> StoredSummary:
        from posterity.measurements.results.storage.writing import StoredSummary, list_input_columns

        return StoredSummary(self.build_page(name=name), {}, list_input_columns(self.analysis))

    def plot(
        self,
        parameter: str | None = None,
        *,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        log_x: bool | None = None,
    ) -> AxesOrFigure:
        """Draw the groups' curves, or else each one's median and interval, for one parameter or for each.

        In place of a parameter, "probability", "survival" or "return" draws the groups in one such plot,
        and "caterpillar" their random effects.
        """
        return draw_figure(self.replace_log_x(log_x).build_figure(parameter), ax)

    @with_progress("Writing the report")
    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the table and the plots."""
        write_report(path, self.build_page(), list(self.build_figures()))

    def build_figures(self, *, level: float = 0.95) -> Iterator[Figure]:
        """Yield any curves, if they can be drawn against one x, and then the parameters."""
        curve = self.analysis.specification.curve
        if curve and len(self) and len(curve.columns) == 1:
            from posterity.measurements.plots.curves import build_group_curves_figure

            contexts = {label: PlotContext(self[label], level=level) for label in islice(self, _MAX_CURVES)}
            with np.errstate(all="ignore"):
                figure = build_group_curves_figure(contexts, self.log_x)
            yield figure._replace(title=f"The first {_MAX_CURVES} groups" * (len(self) > _MAX_CURVES))
        yield self._build_parameter_figure(None, level)

    def build_figure(self, parameter: str | None = None, *, level: float = 0.95, name: str = "") -> Figure:
        if parameter is None:
            return next(self.build_figures(level=level))
        return self._build_parameter_figure(parameter, level, name)

    def _build_parameter_figure(self, parameter: str | None, level: float, response_name: str = "") -> Figure:
        if parameter in SHARED and parameter not in self.parameters and len(self):
            return build_groups_figure(self, str(parameter), level, response_name)
        if parameter in ("caterpillar", "forest") and parameter not in self.parameters:
            return build_grouped_caterpillar_figure(self, level)
        if parameter is not None and parameter not in self.parameters:
            raise build_unknown_error(
                "free parameter or kind of plot", parameter, [*self.parameters, *SHARED]
            )
        estimates = self.compute_estimates(level)
        names = self.parameters if parameter is None else [parameter]
        quantiles = {name: np.array([estimates[name][key] for key in QUANTILE_KEYS]) for name in names}
        return build_ranking_figure(self.labels, quantiles, level)

    append_misfits = append_group_misfits

    @with_progress("Summarising")
    def build_page(self, level: float = 0.95, *, name: str = "", top: int | None = 20) -> Page:
        return build_groups_page(self, level, name, top)
