"""The numerical interface of one fit per group: estimates, estimands and warnings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np

from posterity import columns
from posterity.belief import Belief, check_level, presentation
from posterity.belief.labelled import LabelledBeliefs
from posterity.columns import Label
from posterity.display import (
    build_data_frame,
    build_label_column,
)
from posterity.errors import (
    InputError,
    Message,
    NoAnswerError,
    build_unknown_error,
    get_warning_categories,
    warn,
)
from posterity.measurements.estimands.curve import CurveMethods
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.estimand_checks import (
    add_warnings,
    check_extrapolation,
    check_group_tails,
)
from posterity.measurements.estimands.methods import RowsLike
from posterity.measurements.estimands.rows.table import parse_rows
from posterity.measurements.model.predictors import exclude_offsets
from posterity.measurements.posterior.analysis import Analysis
from posterity.measurements.posterior.solution import Solution
from posterity.measurements.results.fit import Fit
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl

QUANTILE_KEYS = ("median", "low", "high")
_STATISTICS = ("mle", "se", "map", *QUANTILE_KEYS)


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(CurveMethods[LabelledBeliefs], Mapping[Label, Fit]):
    """The fitted groups by label. `Groups` adds pages, plots and the methods that call each `Fit`."""

    analysis: Analysis
    log_x: bool | None = None
    fit_type: ClassVar[type[Fit]] = Fit

    def __post_init__(self) -> None:
        if not self.analysis.data.labels:
            raise InputError("there are no values to fit: the data are empty, or every label is missing")

    @property
    def family(self) -> str:
        """The name of the distribution family, or "curve"."""
        specification = self.analysis.specification
        return "curve" if specification.curve else specification.family.name

    @property
    def parameters(self) -> list[str]:
        """The names of the free parameters."""
        return self.analysis.specification.free

    @property
    def failed(self) -> dict[Label, str]:
        """The error message of each group that could not be fitted."""
        return dict(self.analysis.refusals)

    @cached_property
    def labels(self) -> list[Label]:
        """Every group, fitted or not: in declared order, or else sorted."""
        data = self.analysis.data
        return columns.sort_levels(data.labels or (), data.declared_order, natural=True)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Counts of the groups with errors or warnings. Each group's own are in its fit and in `table`."""
        warnings = [*self.analysis.data.warnings, *columns.check_similar_labels(self.labels, "groups")]
        by_label = self._warnings_by_label
        warned = "has a warning" if len(by_label) == 1 else "have warnings"
        categories = {category for text in by_label.values() for category in get_warning_categories(text)}
        for predicate, messages, code in (
            ("could not be fitted", self.analysis.refusals, "failed_groups"),
            (warned, by_label, "several_categories" if len(categories) > 1 else ""),
        ):
            if messages:
                label = next(label for label in self.labels if label in messages)
                summary = f"{len(messages):,} of {len(self.labels):,} groups {predicate} (see the table)"
                warnings.append(Message(f"{summary}; {label!r}: ", messages[label], code=code))
        return tuple(warnings)

    def __getitem__(self, label: Label) -> Fit:
        """Return the fit of one group, or raise `NoAnswerError` if it could not be fitted."""
        if label in self.analysis.refusals:
            raise FailedGroupError(
                Message(f"the group {label!r} could not be fitted: ", self.analysis.refusals[label])
            )
        if label not in self.analysis.locations:
            raise build_unknown_error("group", label, map(repr, self.labels))
        return self.fit_type(self.analysis, *self.analysis.locations[label], self.log_x)

    def __iter__(self) -> Iterator[Label]:
        return (label for label in self.labels if label in self.analysis.locations)

    def __len__(self) -> int:
        return len(self.analysis.locations)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def compute_row_belief(self, estimand: Estimand) -> LabelledBeliefs:
        from posterity.measurements.estimands.batched import compute_batched_beliefs

        with np.errstate(all="ignore"):
            results = [
                (solution, compute_batched_beliefs(estimand, solution))
                for solution in self.analysis.solutions
            ]
        batches = [
            (self._label_indices[s.model.batch.groups[batch.group_indices]], batch)
            for s, batch in results
            if batch
        ]
        beliefs = LabelledBeliefs(
            self.labels,
            partial(self._compute_group_belief, estimand),
            batches,
            name=estimand.name,
            percent=estimand.percent,
            warnings=self.warnings,
        )
        if len(beliefs.unanswered) == len(self.labels):
            raise NoAnswerError(beliefs.unanswered[self._first_label])
        undefined = [
            label
            for label in beliefs.unanswered
            if label in self.analysis.locations and self[label].has_posterior
        ]
        if not undefined:
            return beliefs
        summary = f"the {estimand.name} has no answer in {len(undefined):,} of the groups; {undefined[0]!r}: "
        warn([warning := Message(summary, beliefs.unanswered[undefined[0]], code="undefined_estimand")])
        return replace(beliefs, warnings=(*beliefs.warnings, warning))

    def compute_belief(
        self,
        estimand: Estimand,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: str | None = None,
    ) -> Belief[FloatOrArray]:
        belief, specification = (
            super().compute_belief(estimand, given, at, random_effects),
            self.analysis.specification,
        )
        summaries = exclude_offsets(
            specification, specification.formulas.spreads if specification.formulas else {}
        )
        warnings = list(check_extrapolation(summaries, parse_rows(at, self.get_predictor_units())))
        if given is None and self.fit_type.has_rows:
            warnings += check_group_tails(self.analysis, estimand, cast(LabelledBeliefs, belief))
        return add_warnings(belief, warnings)

    def get_predictor_units(self) -> Mapping[str, object]:
        return self[self._first_label].get_predictor_units()

    def list_row_variables(self) -> dict[str, bool]:
        return self[self._first_label].list_row_variables()

    def list_response_names(self) -> list[str]:
        return self[self._first_label].list_response_names()

    @property
    def _first_label(self) -> Label:
        """That of a fitted group, if there is one."""
        return next(iter(self), self.labels[0])

    def _compute_group_belief(self, estimand: Estimand, index: int) -> Belief:
        return self[self.labels[index]].compute_row_belief(estimand)

    def compute_estimates(self, level: float = 0.95) -> dict[str, dict[str, np.ndarray]]:
        """Return, by parameter, an array over `labels` for each of mle, se, map, median, low and high."""
        check_level(level)
        probabilities = presentation.get_summary_probabilities(level)

        def compute_statistics(solution: Solution) -> np.ndarray:
            mle, mode = solution.estimates.mle, solution.estimates.map
            points = np.stack([mle.values, mle.se, mode.values], axis=2)
            by_parameter = [
                np.hstack([points[:, axis], solution.compute_quantiles(name, probabilities)])
                for name, axis in solution.axes.items()
            ]
            return np.stack(by_parameter, axis=1)

        statistics = self._gather_values(compute_statistics, (len(self.parameters), len(_STATISTICS)))
        return {
            name: dict(zip(_STATISTICS, statistics[:, index].T, strict=True))
            for index, name in enumerate(self.parameters)
        }

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per group, with its size, each parameter's estimates, and any warning or error."""
        n = np.empty(len(self.labels))
        n[self._label_indices] = self.analysis.data.group_sizes
        table = {"group": build_label_column(self.labels), "n": n if (n % 1).any() else n.astype(int)}
        for name, estimates in self.compute_estimates(level).items():
            estimates["low"], estimates["high"] = presentation.get_interval_limits(
                [estimates[k] for k in QUANTILE_KEYS], level
            )
            table |= {f"{name}_{statistic}": values for statistic, values in estimates.items()}
        table["log_likelihood"] = self._gather_values(lambda solution: solution.log_likelihood, ())
        messages = self._warnings_by_label | self.analysis.refusals
        table["warning"] = [str(messages[label]) if label in messages else None for label in self.labels]
        return build_data_frame(table).cast({"warning": str})

    @cached_property
    def _warnings_by_label(self) -> dict[Label, str]:
        """The warnings of each fitted group that has any, joined into one message."""
        return {
            label: Message(*[part for warning in warnings for part in ("; ", warning)][1:])
            for label, warnings in self.generate_warnings()
            if label not in self.analysis.refusals
        }

    def generate_warnings(self) -> Iterator[tuple[Label, list[Message]]]:
        for solution in self.analysis.solutions:
            for group_index, warnings in solution.warnings.items():
                yield self.analysis.data.get_label(solution.model.batch.groups[group_index]), warnings

    @cached_property
    def _label_indices(self) -> np.ndarray:
        """The index in `labels` of each of the summary's groups."""
        if self.labels == self.analysis.data.labels:
            return np.arange(len(self.labels))
        index_by_label = {label: k for k, label in enumerate(self.labels)}
        return np.array([index_by_label[label] for label in self.analysis.data.labels or ()])

    def _gather_values(
        self, compute_values: Callable[[Solution], np.ndarray], shape: tuple[int, ...]
    ) -> np.ndarray:
        """Return the values of all the solutions in the order of `labels`, with NaN for failed groups."""
        values = np.full((len(self.labels), *shape), np.nan)
        for solution in self.analysis.solutions:
            values[self._label_indices[solution.model.batch.groups]] = compute_values(solution)
        return values


class FailedGroupError(NoAnswerError, KeyError):
    """Raised for a label whose group could not be fitted, and so is not in the mapping."""

    __str__ = NoAnswerError.__str__
