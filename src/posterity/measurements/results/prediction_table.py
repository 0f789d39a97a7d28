"""The columns that `posterity predict` adds to a table, from a fit or from groups."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from warnings import catch_warnings

import numpy as np

from posterity import columns
from posterity.belief import Belief, presentation
from posterity.columns import ColumnLike, TableLike
from posterity.distributions.categorical import LevelFamily
from posterity.errors import NoAnswerError, PosterityWarning
from posterity.measurements.data.labels import match_levels
from posterity.measurements.data.levels import EncodedLabels, combine_labels
from posterity.measurements.estimands.estimand import TableRow
from posterity.measurements.estimands.rows.beliefs import RowBeliefs
from posterity.measurements.estimands.rows.inverse import summarize_readings
from posterity.measurements.estimands.rows.table import RowTable, renumber_rows
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.groups import Groups

_CHUNK_ROWS = 50_000


class EstimandCall(NamedTuple):
    """A method of a fit with its arguments, and the names of the columns of its median and interval."""

    method: str
    arguments: tuple[float | str, ...]
    headings: tuple[str, str, str]
    options: Mapping[str, Any] = {}


class PredictionRequest(NamedTuple):
    """What to compute at each row.

    Attributes:
        calls: the estimands beside the next value and the mean.
        options: the keywords for the next value, the mean and each level.
    """

    level: float = 0.95
    calls: Sequence[EstimandCall] = ()
    options: Mapping[str, Any] = {}


class Predictions(NamedTuple):
    """Columns by heading, with NaN or None where a row has no answer, and how many rows lack one and why."""

    columns: dict[str, np.ndarray]
    blank_counts: Counter[str]
    warnings: dict[str, str]  # the first of each code


def predict_rows(
    result: Fit | Groups,
    values: Mapping[str, ColumnLike],
    constants: Mapping[str, object],
    labels: ColumnLike,
    row_count: int,
    request: PredictionRequest,
) -> Predictions:
    """Answer at each row of `values`. For groups, `labels` say which fit each row gets."""
    family = result.analysis.specification.family
    calls = _list_calls(isinstance(family, LevelFamily), request)
    headings = [heading for call in calls for heading in call.headings]
    level_headings = [f"probability_{level}" for level in family.levels]
    table = {heading: np.full(row_count, np.nan) for heading in (*level_headings, *headings)}
    rows, blank_counts = RowTable.from_columns(values, constants, TableRow, row_count), Counter[str]()
    warnings: dict[str, str] = {}
    for fit, selected in _assign_fits(result, labels, row_count, blank_counts):
        complete = _select_complete_rows(fit, rows, selected, blank_counts)
        for indices in (
            complete[start : start + _CHUNK_ROWS] for start in range(0, len(complete), _CHUNK_ROWS)
        ):
            at: TableLike = rows.take(indices) if rows.arrays else TableRow(constants)
            with renumber_rows(indices):
                for heading, level in zip(level_headings, family.levels, strict=True):
                    probability = fit.pmf(level, at=at, **request.options)
                    table[heading][indices] = probability.mean()
                    warnings = _index_warnings(probability.warnings) | warnings
                for call in calls:
                    try:
                        belief: Belief = getattr(fit, call.method)(*call.arguments, at=at, **call.options)
                    except NoAnswerError as error:
                        if call.method != _MEAN.method:
                            raise
                        blank_counts[f"the mean has no answer: {error}"] += len(indices)
                        continue
                    warnings = _index_warnings(belief.warnings) | warnings
                    quantiles = belief.ppf(presentation.get_summary_probabilities(request.level)[:, None])
                    if isinstance(belief, RowBeliefs) and (reasons := belief.unanswered):
                        reason = f"{call.headings[0]} has no answer, as in one row: "
                        known = (text for text in blank_counts if text.startswith(reason))
                        blank_counts[next(known, reason + next(iter(reasons.values())))] += len(reasons)
                    for heading, column in zip(call.headings, quantiles, strict=True):
                        table[heading][indices] = column
    if level_headings:
        probabilities = np.array([table[heading] for heading in level_headings])
        choices = np.where(np.isnan(probabilities[0]), len(level_headings), probabilities.argmax(axis=0))
        predicted = np.array([*map(str, family.levels), None], object)[choices]
        table = {"predicted": predicted, "probability": probabilities.max(axis=0), **table}
    return Predictions(table, +blank_counts, warnings)


_NEXT_VALUE = EstimandCall("predict", (), ("predicted", "low", "high"))
_MEAN = EstimandCall("mean", (), ("mean", "mean_low", "mean_high"))
_NO_INVERSE = "the curve does not reach the reading, or reaches it at several x"


def invert_rows(
    result: Fit | Groups,
    values: Mapping[str, ColumnLike],
    constants: Mapping[str, object],
    labels: ColumnLike,
    readings: Mapping[str, np.ndarray],
    request: PredictionRequest,
) -> Predictions:
    """Return the x of a curve behind each of `readings`, which are by the heading of their medians.

    `request.options` are the keywords of `inverse`.
    """
    row_count = len(next(iter(readings.values())))
    rows, blank_counts = RowTable.from_columns(values, constants, TableRow, row_count), Counter[str]()
    for y in readings.values():
        RowTable({"the reading": y}, {}, dict, row_count).check_finite(["the reading"])
    tables, warnings = {name: np.full((3, row_count), np.nan) for name in readings}, dict[str, str]()
    encoded = (columns.encode_labels(array, name) for name, array in rows.arrays.items())
    cells = combine_labels(
        [EncodedLabels(codes + 1, [None, *names]) for codes, names in encoded], row_count
    ).codes
    for fit, selected in _assign_fits(result, labels, row_count, blank_counts):
        complete = _select_complete_rows(fit, rows, selected, blank_counts)
        for indices in (complete[part] for part in _split_by_code(cells[complete])):
            invert = partial(fit.inverse, at=rows.get_row(indices[0]), **request.options)
            for name, y in readings.items():
                present = indices[~np.isnan(y[indices])]
                with renumber_rows(indices), catch_warnings(action="ignore", category=PosterityWarning):
                    tables[name][:, present], raised = summarize_readings(invert, y[present], request.level)
                warnings = _index_warnings(raised) | warnings
                blank_counts["a value is missing"] += len(indices) - len(present)
                blank_counts[_NO_INVERSE] += int(np.isnan(tables[name][0, present]).sum())
    table = {
        heading: column
        for name in tables
        for heading, column in zip(list_headings(name), tables[name], strict=True)
    }
    return Predictions(table, +blank_counts, warnings)


def list_headings(name: str) -> tuple[str, str, str]:
    return name, f"{name}_low", f"{name}_high"


def _list_calls(has_levels: bool, request: PredictionRequest) -> list[EstimandCall]:
    defaults = [call._replace(options=request.options) for call in (_NEXT_VALUE, _MEAN)]
    return [*([] if has_levels else defaults), *request.calls]


def _index_warnings(warnings: Sequence[str]) -> dict[str, str]:
    return {getattr(warning, "code", "") or warning: warning for warning in reversed(warnings)}


def _select_complete_rows(
    fit: Fit, rows: RowTable, selected: np.ndarray, blank_counts: Counter[str]
) -> np.ndarray:
    """Return those of `selected` that have every value that `fit` needs, and count the others."""
    names, candidates = (
        [name for name, is_needed in fit.list_row_variables().items() if is_needed],
        rows.take(selected),
    )
    with renumber_rows(selected):
        candidates.check_finite(names)
    is_missing = candidates.find_missing(names)
    blank_counts["a value is missing"] += int(is_missing.sum())
    return np.asarray(selected[~is_missing])


def _split_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct value."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def _assign_fits(
    result: Fit | Groups, labels: ColumnLike, row_count: int, blank_counts: Counter[str]
) -> Iterator[tuple[Fit, np.ndarray]]:
    """Yield each fit with the indices of its rows, and count the rows that have none."""
    if isinstance(result, Fit):
        yield result, np.arange(row_count)
        return
    codes, distinct = columns.encode_labels(labels, "the groups")
    indices = np.array([*match_levels(distinct, result.labels), -1])[codes]
    for rows in _split_by_code(indices):
        label = result.labels[indices[rows[0]]]
        if indices[rows[0]] < 0:
            blank_counts["the group is missing, or is not one of the model's"] += len(rows)
        elif label in result.analysis.refusals or not result[label].has_posterior:
            blank_counts["the group has no posterior"] += len(rows)
        else:
            yield result[label], rows
