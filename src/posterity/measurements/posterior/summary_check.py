"""Large data are fitted on quadrature nodes. Verify their log likelihood against that of all the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.columns.sources import Label
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import REAL
from posterity.errors import Message
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.nodes import Resolution
from posterity.measurements.data.summary import EXACT, BlockKey, Summary
from posterity.measurements.diagnostics.ranks import SAMPLE_ROW_COUNT, build_observations, sample_rows
from posterity.measurements.model.observations import Observations
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.units import Arrays, Units
from posterity.measurements.posterior.latent.levels import get_central_point
from posterity.measurements.posterior.solution import Solution

_MIN_ROWS_TO_CONDENSE = 400
_MIN_NANOSECONDS_TO_CONDENSE = 750  # the cost of evaluating the likelihood on all rows
_FINENESS_FACTOR = 4.0  # the factor by which each retry narrows the bins
_UNCONDENSED_FINENESS, _MAX_FINENESS = 16.0, 64.0  # from the first, all rows are kept if there are few enough
_MAX_UNCONDENSED_ROWS = 5_000_000
_MAX_DEFICIT = 1000.0  # in log likelihood; no summary error could make up a larger deficit to the best model
_MAX_EXACT_ORIGIN = 1e4  # in units of the spread; farther from zero, rounding moves the nodes noticeably
_CHUNK_ROWS = 32_768  # rows processed together, so that they fit in the CPU cache
_NONSMOOTH = (Regularity.NONSMOOTH, Regularity.UNKNOWN)  # their summary may be inaccurate away from the MLE
_APPROXIMATION_WARNING = Message(
    "the summary of these many rows does not quite reproduce their likelihood, which has a kink or a very "
    "narrow peak, so the answer is approximate",
    code="rough_summary",
)


type _Window = tuple[float, float] | None  # an interval of values that are kept exactly


class _Probe(NamedTuple):
    """Points at which to sum one group's log likelihood; each has the `q` of every coefficient.

    Attributes:
        sample_fraction: the fraction of its rows to return as a sample.
    """

    label: Label
    specification: Specification
    units: Units
    points: list[dict[str, np.ndarray]]
    sample_fraction: float


@dataclass(frozen=True)
class _Totals:
    by_probe: list[np.ndarray]
    samples: list[list[tuple[BlockKey, np.ndarray]]]

    def __add__(self, other: _Totals) -> _Totals:
        return _Totals(
            list(map(np.add, self.by_probe, other.by_probe, strict=False)),
            list(map(add, self.samples, other.samples, strict=False)),
        )


def choose_resolution(
    specifications: Sequence[Specification], *, is_grouped: bool = False
) -> dict[Label, Resolution]:
    """Return how to condense rows for these models; empty if they must stay as they are."""
    has_kink, cost = False, 0.0
    for specification in specifications:
        family, formulas = specification.family, specification.formulas
        if (family.discrete and family.regularity is Regularity.UNKNOWN) or (
            formulas and formulas.has_design
        ):
            return {}
        if specification.weight_type == "sampling":  # the sandwich covariance needs each row's score
            return {}
        # Only for a smooth density do nodes represent a level's rows at every value of its effect.
        is_smooth = specification.regularity is Regularity.SMOOTH
        if specification.latent_blocks and (
            is_grouped or not (is_smooth and specification.has_lone_intercept)
        ):
            return {}
        has_kink, cost = has_kink or family.regularity is Regularity.NONSMOOTH, max(cost, specification.cost)
    max_exact_rows = max(_MIN_ROWS_TO_CONDENSE, int(_MIN_NANOSECONDS_TO_CONDENSE / cost))
    return {None: Resolution(has_kink=has_kink, max_exact_rows=max_exact_rows)}


def has_quadratic_log_density(specification: Specification) -> bool:
    """Return whether the log density is a quadratic in the value alone, whose sum the nodes preserve."""
    family = specification.family
    is_plain = not (specification.columns or specification.additive_terms) and specification.threshold is None
    return is_plain and family.is_gaussian and family.support is REAL


def _is_exact(solution: Solution, summary: Summary) -> bool:
    """Return whether the nodes give the log likelihood of the rows, so that these need not be read again."""
    if summary.blocks.keys() != {EXACT} or not has_quadratic_log_density(solution.model.specification):
        return False
    units = solution.model.batch.units
    return not summary.column_names and bool((np.abs(units.origin) < _MAX_EXACT_ORIGIN * units.unit).all())


def check_summary(solutions: Sequence[Solution], data: Dataset) -> dict[Label, Resolution] | None:
    """Compare each summary's log likelihood with that of all its rows, and correct it by the difference.

    Returns:
        A finer resolution, if some difference is too large and that could help. Otherwise None.
    """
    if data.is_pooled:
        return None if all(_is_accurate_by_level(solution, data) for solution in solutions) else {}
    if all(_is_exact(solution, data.summary) for solution in solutions):
        return None
    summary, targets, probes = data.summary, [], []
    for solution in solutions:
        model = solution.model
        for group_index, group in enumerate(model.batch.groups):
            if (label := summary.get_label(group)) in summary.condensed:
                group_indices, points = np.array([group_index]), _select_probe_points(solution, group_index)
                coefficients = [
                    model.name_coefficients(group_indices, list(point[:, None, None])) for point in points
                ]
                sample_fraction = (
                    min(SAMPLE_ROW_COUNT / model.batch.n[group_index], 1) if model.batch.column_names else 0.0
                )
                units = model.batch.units.take(group_indices)
                probes.append(_Probe(label, model.specification, units, coefficients, sample_fraction))
                targets.append((solution, group_index, points))

    inaccurate, exact = [], data.sum_over_rows(partial(_evaluate_probes, probes))
    for (solution, group_index, points), probe, total, sample in zip(
        targets, probes, exact.by_probe, exact.samples, strict=True
    ):
        model = solution.model
        if probe.sample_fraction:
            solution.row_samples[group_index] = build_observations(sample, summary.column_names, probe.units)
        errors = total - model.compute_log_likelihood(np.array([group_index]), list(points.T[:, None]))[0]
        solution.log_likelihood_offset[group_index] += errors[0] if np.isfinite(errors[0]) else 0
        is_accurate = (
            np.abs(errors).max() < 1e-4 + 1e-10 * model.batch.n[group_index] * model.specification.rounding
        )
        if not is_accurate and (np.isfinite(total).any() or model.regularity is Regularity.UNKNOWN):
            solution.initial_warnings.append((group_index, _APPROXIMATION_WARNING))
            inaccurate.append((solution, group_index, probe.label))

    if summary.labels is None and not data.in_memory:  # do not reread files for a model that cannot win
        threshold = max(map(_get_max_log_likelihood, solutions), default=0.0) - _MAX_DEFICIT
        inaccurate = [entry for entry in inaccurate if _get_max_log_likelihood(entry[0]) >= threshold]
    windows: dict[Label, _Window] = {}
    for solution, group_index, label in inaccurate:
        windows[label] = _find_kink_window(solution, group_index) or windows.get(label)
    return _refine_resolution(summary, windows) if windows else None


def _is_accurate_by_level(solution: Solution, data: Dataset) -> bool:
    """Compare the log likelihood of the nodes with that of the rows, given one draw of the latent effects."""
    if solution.impossible_groups:
        return True
    model, point = solution.model, get_central_point(solution.model, solution.optimizer_estimates)
    coefficients = model.name_coefficients(model.group_indices, list(point.T[:, :, None]))
    effects = dict(zip(data.summary.labels or (), solution.latent_effects.tolist(), strict=True))
    total = partial(_sum_given_effects, model.specification, model.batch.units, coefficients, effects)
    return bool(abs(data.sum_over_rows(total) - total(data.summary)) < 1e-3 + 1e-10 * model.batch.n[0])


def _sum_given_effects(
    specification: Specification,
    units: Units,
    coefficients: Arrays,
    effects: Mapping[Label, float],
    rows: Summary,
) -> float:
    total, by_level = 0.0, np.array([effects[label] for label in rows.labels or ()])
    for key, block in rows.blocks.items():
        table = [column[None] for column in (*block.columns, by_level[block.codes], block.get_weights())]
        observed = Observations.from_table(
            key, table, (*rows.column_names, specification.latent_blocks[0].key), units
        )
        total += observed.compute_log_likelihood(specification, units, np.zeros(1, int), coefficients).item()
    return total


def _get_max_log_likelihood(solution: Solution) -> float:
    """Return the first group's maximum log likelihood, or -inf if it is not finite."""
    value = solution.optimizer_estimates.mle.log_density[0] + solution.log_likelihood_offset[0]
    return float(value) if np.isfinite(value) else -np.inf


def _refine_resolution(summary: Summary, windows: Mapping[Label, _Window]) -> dict[Label, Resolution] | None:
    """Return the next resolution to try: narrower bins, and in the end the rows themselves."""
    if not summary.resolution or (fineness := summary.resolution[None].fineness) >= _MAX_FINENESS:
        return None
    if fineness >= _UNCONDENSED_FINENESS and summary.counts.sum() <= _MAX_UNCONDENSED_ROWS:
        return {}
    default = summary.resolution[None]._replace(fineness=fineness * _FINENESS_FACTOR)
    return {None: default} | {label: default._replace(window=window) for label, window in windows.items()}


def _select_probe_points(solution: Solution, group_index: int) -> np.ndarray:
    """Return the `q` of the MLE and, unless the posterior is sure to lie around it, of each mode."""
    model, estimates = solution.model, solution.optimizer_estimates
    has_mle = np.isfinite(estimates.mle.log_density[group_index])
    if has_mle and not (
        group_index in estimates.modes or model.has_user_priors or model.regularity in _NONSMOOTH
    ):
        return estimates.mle.q[[group_index]]
    modes = estimates.modes.get(group_index) or estimates.mode.take([group_index])
    points = model.u_to_q(np.full(len(modes.value), group_index), modes.point)
    if not has_mle:
        return points
    group_indices = np.array([group_index])
    displaced = model.u_to_q(group_indices, modes.point[:1] + modes.covariance_factor[:1].sum(axis=2))
    is_finite = np.isfinite(model.compute_log_likelihood(group_indices, list(displaced.T[:, None]))[0])
    return np.vstack([estimates.mle.q[group_index], points, displaced[is_finite]])


def _find_kink_window(solution: Solution, group_index: int) -> _Window:
    """Return the interval that contains the non-differentiable point of a family's density."""
    model, estimates = solution.model, solution.optimizer_estimates
    if model.regularity is not Regularity.NONSMOOTH or model.names[-1] != "loc":
        return None
    centers = (
        model.u_to_values(model.group_indices, estimates.mode.point)[group_index, -1],
        estimates.mle.values[group_index, -1],
    )
    margin = model.batch.units.unit[group_index] * 20 / np.sqrt(model.batch.n[group_index])  # standard errors
    return min(centers) - margin, max(centers) + margin


def _evaluate_probes(probes: Sequence[_Probe], rows: Summary) -> _Totals:
    """Return the log likelihood of these rows at each point of each probe, and the samples."""
    index_by_label = {label: group for group, label in enumerate(rows.labels or [None])}
    totals, first_group = [np.zeros(len(probe.points)) for probe in probes], np.zeros(1, int)
    samples: list[list[tuple[BlockKey, np.ndarray]]] = [[] for _ in probes]
    for key, block in rows.blocks.items():
        if block.group is not None:
            block = block.take(np.argsort(block.group))
        offsets = block.find_group_offsets(len(index_by_label))
        for (label, specification, units, points, sample_fraction), total, sample in zip(
            probes, totals, samples, strict=True
        ):
            if (group := index_by_label.get(label)) is not None:
                for start in range(offsets[group], offsets[group + 1], _CHUNK_ROWS):
                    chunk = block.take(slice(start, min(start + _CHUNK_ROWS, offsets[group + 1])))
                    table = [column[None] for column in (*chunk.columns, chunk.get_weights())]
                    if sample_fraction and not rows.condensed:
                        sample.append((key, sample_rows(table, sample_fraction)))
                    observed = Observations.from_table(key, table, rows.column_names, units)
                    total += [
                        observed.compute_log_likelihood(specification, units, first_group, q).item()
                        for q in points
                    ]
    return _Totals(totals, samples)
