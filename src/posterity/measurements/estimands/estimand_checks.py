"""Warnings about one estimand: predictors far outside the data, and a tail that the data contradict."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from posterity import columns
from posterity.belief import Belief
from posterity.belief.labelled import LabelledBeliefs
from posterity.display import format_number, format_quantity
from posterity.errors import InputError, Message, Option, warn
from posterity.measurements.diagnostics.tails import TailCounts, Tails, find_tail_misfits
from posterity.measurements.estimands.estimand import Estimand, Quantile, TailProbability
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.rows.table import RowTable
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.posterior.analysis import Analysis
from posterity.measurements.posterior.solution import Solution
from posterity.numerics import FloatOrArray

_MAX_EXTRAPOLATION = 1.0  # beyond the data, in widths of their range
_MAX_TAIL = 0.05
_MIN_GROUP_SIZE = 100  # among many groups, the tail of a smaller one can hardly be contradicted
_COMPARE_REMEDY = "let compare rank other families"


def add_warnings[B: Belief[FloatOrArray]](belief: B, warnings: Iterable[str]) -> B:
    """Issue `warnings`, and return `belief` with them."""
    warn(warnings := tuple(warnings))
    return replace(belief, warnings=(*belief.warnings, *warnings)) if warnings else belief


def check_extrapolation(
    summaries: Mapping[str, PredictorSummary],
    at: Mapping[str, object] | RowTable,
    keys: Mapping[str, str] = {},
) -> Iterator[Message]:
    """Yield a warning per numeric predictor. `keys` are the predictors' other names in `at`."""
    for name, summary in summaries.items():
        if not summary.is_number:
            continue
        x, (low, high) = _read_values(at, name, keys.get(name, name)), summary.values
        distances = np.nan_to_num(np.maximum(low - x, x - high))
        if distances.max(initial=0) > _MAX_EXTRAPOLATION * (high - low):
            value, start, end = map(summary.format_value, (float(x[distances.argmax()]), low, high))
            yield Message(
                f"{name} = {value} is far outside the data, which range from {start} to {end}; the interval "
                "of this extrapolation assumes that the model's form holds there, so compare other forms or "
                "add data nearer to it",
                code="extrapolation",
            )


def _read_values(at: Mapping[str, object] | RowTable, *names: str) -> np.ndarray:
    """Return the numbers that one row or a table has under any of `names`."""
    values: object = []
    for name in names:
        if not isinstance(at, RowTable):
            values = at.get(name, values)
        elif at.is_ragged:
            values = [row[name] for row in map(at.get_row, range(len(at))) if name in row] or values
        else:
            values = at.arrays.get(name, at.constants.get(name, values))
    try:
        return columns.read_numbers(values if np.ndim(values) else [values], names[0])  # type: ignore[arg-type]
    except InputError:  # text that only the formula interprets, such as "true"
        return np.empty(0)


def check_tail(
    fit: Fitted, estimand: Estimand, belief: Belief, remedy: str = _COMPARE_REMEDY
) -> Iterator[Message]:
    """Yield a warning if the estimand is about a tail in which the data contradict the fit."""
    if not (fit.has_rows and isinstance(estimand, Quantile | TailProbability)):
        return
    if belief.shape and not (fit.model.batch.column_names and isinstance(estimand, Quantile)):
        return  # each row of `at` has another tail
    is_known = isinstance(estimand, Quantile)
    tails = _locate_tails(
        fit.solution, np.array([fit.group_index]), estimand, np.nan if is_known else belief.median()
    )
    for counts in _find_misfits(fit.solution, tails).values():
        yield _describe_tail(fit, estimand, belief, tails, counts, remedy)


def check_group_tails(analysis: Analysis, estimand: Estimand, beliefs: LabelledBeliefs) -> Iterator[Message]:
    """Yield one warning for all the groups whose data contradict the estimand's tail."""
    if not isinstance(estimand, Quantile | TailProbability):
        return
    large = {s: np.flatnonzero(s.model.batch.n >= _MIN_GROUP_SIZE) for s in analysis.solutions}
    if not (test_count := sum(map(len, large.values()))):
        return
    is_known, misfits = isinstance(estimand, Quantile), {}
    medians = {} if is_known else dict(zip(beliefs.labels, np.ravel(beliefs.median()), strict=True))
    for solution, indices in large.items():
        labels = [analysis.data.get_label(group) for group in solution.model.batch.groups[indices]]
        tails = _locate_tails(solution, indices, estimand, np.array([medians.get(k, np.nan) for k in labels]))
        for index, counts in _find_misfits(solution, tails, test_count).items():
            fit = Fitted(analysis, solution, index)
            misfits[labels[indices.searchsorted(index)]] = (
                fit,
                tails.take(tails.group_indices == index),
                counts,
            )
    if labels := [label for label in beliefs.labels if label in misfits and label not in beliefs.unanswered]:
        (fit, tails, counts), other_count = misfits[labels[0]], len(labels) - 1
        suffix = f" and {format_quantity(other_count, 'other')}" if other_count else ""
        subject = f"in the group {labels[0]!r:.40}{suffix}, "
        warning = _describe_tail(fit, estimand, beliefs[labels[0]], tails, counts, _COMPARE_REMEDY)
        yield Message(subject, warning, code="tail")


def _locate_tails(
    solution: Solution, indices: np.ndarray, estimand: Quantile | TailProbability, medians: FloatOrArray
) -> Tails:
    """Return the tails that are worth a test. `medians` are those of answers that are probabilities."""
    batch = solution.model.batch
    probabilities = np.broadcast_to(estimand.p if isinstance(estimand, Quantile) else medians, len(indices))
    below, above = probabilities, 1 - probabilities
    if isinstance(estimand, TailProbability) and estimand.is_upper:
        below, above = above, below
    odds_below = batch.n_below_threshold[indices] / batch.n[indices]
    below, above = np.where(odds_below > 0, 1.0, below), above * (1 + odds_below)
    tails = Tails(indices, np.minimum(above, below), above < below)
    warnings = (solution.warnings.get(index, ()) for index in indices.tolist())
    is_misfit = np.array([any(w.code == "misfit" for w in listed) for listed in warnings], bool)
    return tails.take((tails.probabilities > 0) & (tails.probabilities <= _MAX_TAIL + 1e-12) & ~is_misfit)


def _find_misfits(solution: Solution, tails: Tails, test_count: int = 1) -> dict[int, TailCounts]:
    if not len(tails.group_indices):
        return {}
    with np.errstate(all="ignore"):
        estimates, samples = solution.optimizer_estimates, solution.row_samples
        return find_tail_misfits(solution.model, estimates, samples, tails, test_count)


def _describe_tail(
    fit: Fitted, estimand: Estimand, belief: Belief, tails: Tails, counts: TailCounts, remedy: str
) -> Message:
    """`tails` and `counts` are those of the fit's group alone."""
    batch, tail, is_upper = fit.model.batch, float(tails.probabilities[0]), bool(tails.is_upper[0])
    limit = f"their own fitted {format_number(100 * (1 - tail if is_upper else tail), tail * 10)}% quantile"
    tail_remedy: tuple[str | Option, ...] = ()
    if not batch.column_names:
        value = estimand.x if isinstance(estimand, TailProbability) else belief.median()
        limit = value if isinstance(value, str) else format_number(float(value), digits=4)
        is_whole = not (batch.n_below_threshold[fit.group_index] or batch.summary.is_truncated)
        if is_upper and is_whole and not fit.model.family.discrete:
            quantiles = batch.raw_sample.quantiles(np.array([1 - min(100 * tail, 0.2)]))
            threshold = Option("threshold", float(f"{quantiles[0, fit.group_index]:.6g}"))
            tail_remedy = ("fit the tail alone with the family gpd and ", threshold, ", or ")
    if fit.specification.weight_type == "sampling":  # `compare` refuses these weights
        remedy = "try another family"
    observed = f"about {counts.observed:,.0f}" if counts.observed >= 0.5 else "none"
    return Message(
        f"the data contradict this tail of the fit: {observed} of {counts.total:,.0f} ",
        f"values are {'above' if is_upper else 'below'} {limit}, ",
        f"where it expects {format_number(float(counts.expected), digits=2)}; ",
        *tail_remedy,
        remedy,
        code="tail",
    )
