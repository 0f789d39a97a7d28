"""A specification solved for its data: enough to answer questions, and to solve again with more rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.display.progress import with_progress
from posterity.distributions.hooks import Regularity
from posterity.errors import InputError, Message, NoAnswerError
from posterity.measurements.data.dataset import Columns, Dataset
from posterity.measurements.data.summary import Summary
from posterity.measurements.model.batch import Batch, split_into_batches
from posterity.measurements.model.building import build_exceedance_specification
from posterity.measurements.model.censoring_priors import adapt_priors_to_censoring
from posterity.measurements.model.latent.moment_rules import choose_moment_rules
from posterity.measurements.model.model import Model
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import TermCache
from posterity.measurements.model.terms.random_effects import check_confounded_factors
from posterity.measurements.posterior.solution import Solution
from posterity.measurements.posterior.summary_check import (
    check_summary,
    choose_resolution,
    has_quadratic_log_density,
)


@dataclass(frozen=True)
class Analysis:
    """Every model is solved here, whatever its terms.

    Attributes:
        solutions: one for each batch of groups.
        refusals: why some groups could not be fitted, by label; the label is None without groups.
    """

    specification: Specification
    data: Dataset
    solutions: list[Solution]
    refusals: dict[Any, str]

    @cached_property
    def exceedance(self) -> Analysis | None:
        """The logistic model of which rows exceed the threshold, if that depends on predictors or levels."""
        specification, indicators = build_exceedance_specification(self.specification), self.data.indicators
        return solve_model(specification, indicators) if specification and indicators else None

    @cached_property
    def locations(self) -> dict[Any, tuple[Solution, int]]:
        """By label, the solution of each fitted group and its index in that solution's batch."""
        return {
            label: (solution, group_index)
            for solution in self.solutions
            for group_index, label in enumerate(
                map(self.data.get_label, solution.model.batch.groups.tolist())
            )
            if label not in self.refusals
        }


def read_dataset(specification: Specification, given: Columns) -> Dataset:
    resolution = choose_resolution([specification], is_grouped=given.get("by") is not None)
    has_limits = any(given.get(name) is not None for name in ("right_censored", "left_censored", "truncated"))
    moment_rules = choose_moment_rules(specification, given)
    is_read_again = has_limits or not (moment_rules or has_quadratic_log_density(specification))
    with np.errstate(all="ignore"):
        rules = specification.get_row_rules()
        data = Dataset.from_columns(
            rules, resolution, given, is_read_again=is_read_again, moment_rules=moment_rules
        )
        if logistic := build_exceedance_specification(specification):
            return replace(data, indicators=Dataset.from_columns(logistic.get_row_rules(), {}, given))
    return data


def solve_model(specification: Specification, data: Dataset) -> Analysis:
    return solve_models([specification], data)[0]


def solve_models(specifications: Sequence[Specification], data: Dataset) -> list[Analysis]:
    """Estimate on the summary, check it against every row, and repeat with a finer one if needed."""
    cache: TermCache = {}
    with np.errstate(all="ignore"):
        while True:
            analyses = [_solve_on_summary(specification, data, cache) for specification in specifications]
            if not (data.summary.condensed and data.summary.resolution):
                return analyses
            solutions = [solution for analysis in analyses for solution in analysis.solutions]
            if (resolution := check_summary(solutions, data)) is None:
                return analyses
            data = data.resummarize(resolution)


@with_progress("Fitting")
def solve_update(
    specification: Specification, data: Dataset, more: Any, y: Any, options: Mapping[str, Any]
) -> Analysis:
    """Solve for `data` and the further rows, which are given as to `Fit.update`."""
    from posterity.measurements.model.update import collect_update

    given = collect_update(specification, data, more, y, options)
    with np.errstate(all="ignore"):
        data = data.append_rows(choose_resolution([specification], is_grouped=data.is_grouped), given)
    return solve_model(specification, data)


def _solve_on_summary(specification: Specification, data: Dataset, cache: TermCache) -> Analysis:
    summary, solutions = data.summary, []
    batches, refusals = (
        _split_pooled(specification, data) if data.is_pooled else _split(specification, summary)
    )
    for batch in batches:
        try:
            solution = _solve_batch(specification, batch, data, cache)
        except (InputError, NoAnswerError) as error:
            if not data.is_grouped or len(batch.groups) > 1:
                raise
            refusals[data.get_label(batch.groups[0])] = error.args[0]
            continue
        solutions.append(solution)
        for group_index, reason in solution.impossible_groups.items():
            refusals[data.get_label(batch.groups[group_index])] = reason
    # Nodes stay accurate for a smooth family when new data move its parameters, so an update does not
    # need the rows. Any other family may then find a narrow peak between the nodes.
    is_smooth = specification.regularity is Regularity.SMOOTH
    is_own_source = len(data.sources) == 1 and isinstance(data.sources[0], Summary) and not summary.condensed
    if not is_own_source and (not summary.condensed or (is_smooth and summary.sample_fraction == 1)):
        data = replace(data, sources=(summary,))
    return Analysis(specification, data, solutions, refusals)


def _solve_batch(specification: Specification, batch: Batch, data: Dataset, cache: TermCache) -> Solution:
    warnings = []
    if not batch.exact_only:
        specification, warning = adapt_priors_to_censoring(specification, batch)
        warnings += [warning] if warning else []
    if not specification.supports_batches:
        specification = specification.initialize_terms(batch.moment_batch or batch, data, cache)
        for term in specification.all_terms:
            batch = term.simplify_batch(batch, specification.family, data)
            warnings += term.warnings
        if batch.level_table:
            warnings += check_confounded_factors(specification.latent_blocks, batch.level_table)
    return Solution(Model(specification, batch), data, warnings)


def _split(specification: Specification, summary: Summary) -> tuple[Iterable[Batch], dict[Any, str]]:
    usable, refusals = _find_usable_groups(summary)
    return split_into_batches(
        specification.family, summary, usable, one_group_per_batch=not specification.is_batched
    ), refusals


def _split_pooled(specification: Specification, data: Dataset) -> tuple[Iterable[Batch], dict[Any, str]]:
    """Return one batch for each group of `by`, with all the levels of that group."""
    from posterity.measurements.model.latent.marginalization import attach_moments, merge_levels

    batches, refusals = [], dict[Any, str]()
    for group_index, label in enumerate(data.labels if data.labels is not None else [None]):
        levels, moments = data.summary, data.moments
        if data.is_grouped:
            moments = moments and moments.select_levels(label)
            levels = moments.to_summary() if moments else levels.select_levels(label)
        usable, reasons = _find_usable_groups(levels)
        if levels.refusals:
            level, reason = next(iter(levels.refusals.items()))
            refusals[label] = Message(f"in the group {level!r:.60}, ", reason)
        elif not len(usable):
            refusals[label] = next(iter(reasons.values()), _explain_empty(0, 0, levels.missing_count))
        else:
            batches.append(merge_levels(specification.family, levels, specification.grouping))
            batches[-1].groups = np.array([group_index])
            if moments and levels.sample_fraction < 1:
                attach_moments(batches[-1], specification.family, moments, specification.grouping)
    return batches, refusals


def _find_usable_groups(summary: Summary) -> tuple[np.ndarray, dict[Any, str]]:
    """Return the indices of the groups that have rows to fit, and by label why the others are refused."""
    refusals, is_usable = dict(summary.refusals), np.zeros(summary.counts.shape[1], bool)
    for (_, sign), block in summary.blocks.items():
        is_usable[0 if block.group is None else block.group] |= sign > 0
    for group in (~is_usable).nonzero()[0].tolist():
        weight, weight_under_threshold = summary.counts[:, group]
        refusals.setdefault(
            summary.get_label(group), _explain_empty(weight, weight_under_threshold, summary.missing_count)
        )
    if summary.refusals:
        is_usable &= [label not in refusals for label in summary.labels or [None]]
    return is_usable.nonzero()[0], refusals


def _explain_empty(weight: float, weight_under_threshold: float, missing_count: int) -> str:
    if weight_under_threshold:
        return "no value exceeds the threshold; lower it"
    if weight:
        return "the limits of the values span the whole range of the family, so they say nothing"
    cause = "missing" if missing_count else "of weight zero"
    return f"there are no values to fit: the data are empty, or all {cause}"
