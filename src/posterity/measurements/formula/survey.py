"""The first pass over the data, which fixes a design. Large data are represented by a subsample."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from posterity.columns import (
    ColumnLike,
    Label,
    align_series,
    get_declared_levels,
    is_missing,
    read_numbers,
    sort_levels,
)
from posterity.errors import InputError
from posterity.measurements.data.rows import is_scalar
from posterity.measurements.formula.design import Design, check_level_count
from posterity.measurements.formula.grammar import MAX_COEFFICIENTS, ModelFormula
from posterity.measurements.formula.transform_states import (
    ROW_WEIGHT,
    repeat_weighted_rows,
    standardize_on_all_rows,
)
from posterity.measurements.formula.variables import (
    Days,
    Labels,
    Rows,
    Values,
    concatenate_rows,
    find_usable_rows,
    read_variables,
    take_rows,
)
from posterity.partitions import enable_caching, is_partitioned, reduce_partitions

_MAX_SAMPLE_ROWS = 2**15  # in the subsample, which places the knots of splines


class PredictorSummary(NamedTuple):
    """The values that a predictor took: its mode or its median, and its levels or its range."""

    typical: Label
    values: tuple[Label, ...]
    is_number: bool = False
    is_date: bool = False

    def format_value(self, value: Label) -> Label:
        """Return a value as the user would write it."""
        if self.is_date:
            return str(np.datetime64(round(value * 86_400), "s")).removesuffix("T00:00:00")
        if not self.is_number:
            return value
        low, high = self.values  # keep the digits that tell values in this range apart
        value = round(value, 3 - int(np.floor(np.log10(high - low or 1))))
        return int(value) if value % 1 == 0 else value

    def to_coordinates(self, values: Values) -> np.ndarray:
        """Return numbers as they are, and for labels their indices in `values`."""
        if not isinstance(values, Labels):
            return np.asarray(values) if self.is_number else np.searchsorted(self.values, values) * 1.0
        indices = {label: k for k, label in enumerate(self.values)}
        return np.array([*(indices.get(label, -1.0) for label in values.distinct), -1.0])[values.codes]

    def validate_value(self, name: str, value: Label) -> Label:
        """Check one value from `at=`, which in the command may be a number as text."""
        if self.is_number and not self.is_date and isinstance(value, str):
            with suppress(ValueError):
                value = float({"true": "1", "false": "0"}.get(value.lower(), value))
        if is_missing(value) or np.ndim(value) or (self.is_date and isinstance(value, int | float)):
            raise InputError(
                f"{name} must be one value such as {self.format_value(self.typical)!r}, not {value!r:.40}"
            )
        return value


@dataclass(frozen=True)
class Survey:
    """A subsample of the complete rows; `a + b` is the survey of both.

    Attributes:
        rows: every `stride`-th row.
        extremes: rows with the least and greatest of each variable, and one in each cell of each term.
    """

    formulas: tuple[ModelFormula, ...]
    rows: Rows
    extremes: Rows
    stride: int = 1

    def __add__(self, other: Survey) -> Survey:
        stride = max(self.stride, other.stride)
        rows = concatenate_rows(
            *(take_rows(survey.rows, slice(None, None, stride // survey.stride)) for survey in (self, other))
        )
        return _subsample_rows(self.formulas, rows, concatenate_rows(self.extremes, other.extremes), stride)

    def summarize_variables(self, orders: Mapping[str, Sequence[Label]]) -> dict[str, PredictorSummary]:
        summaries = {}
        for variable, values in self.rows.items():
            extremes = self.extremes[variable]
            if isinstance(values, Labels) and isinstance(extremes, Labels):
                levels = tuple(sort_levels(extremes.get_observed_levels(), orders.get(variable.name, ())))
                counts = Counter(dict(zip(values.distinct, np.bincount(values.codes).tolist(), strict=False)))
                summaries[variable.name] = PredictorSummary(max(levels, key=counts.__getitem__), levels)
            elif variable.name not in summaries and variable != ROW_WEIGHT:
                sample = np.sort(np.asarray(values)[:: len(values) // 2000 + 1])
                limits = float(np.min(np.asarray(extremes))), float(np.max(np.asarray(extremes)))
                summaries[variable.name] = PredictorSummary(
                    float(sample[len(sample) // 2]), limits, True, isinstance(values, Days)
                )
        return summaries


def build_designs(
    formulas: tuple[ModelFormula, ...],
    columns: dict[str, ColumnLike],
    response: ColumnLike,
    weights: ColumnLike = None,
    *,
    required: Mapping[str, ColumnLike] = {},
    are_frequencies: bool = True,
) -> tuple[list[Design], dict[str, PredictorSummary]]:
    """Fix the design of each formula on the rows that have a weight and that `find_usable_rows` accepts."""
    inputs = {"columns": columns, "response": response, "weights": weights, "required": dict(required)}
    read_rows = partial(_read_complete_rows, formulas, are_frequencies)
    if is_partitioned(columns):
        enable_caching(**inputs)
        survey = reduce_partitions(partial(_survey_partition, formulas, read_rows), **inputs)
    else:
        # Without variables, as in `y ~ 1`, the response is not read: it may be partitioned.
        rows = read_rows(**align_series(inputs)) if columns else {}
        survey = Survey(formulas, rows, rows)
    if survey.rows and not _count_rows(survey.rows):
        raise InputError("no row has a value in every column of the formula")
    rows = survey.rows if survey.stride == 1 else concatenate_rows(survey.rows, survey.extremes)
    orders = {name: get_declared_levels(column) for name, column in columns.items()}
    designs = [Design.from_rows(formula, rows, orders) for formula in formulas]
    is_exact = ROW_WEIGHT not in rows or repeat_weighted_rows(designs, rows)
    if survey.stride > 1 or not is_exact:
        standardize_on_all_rows(designs, read_rows, inputs)
    summaries = survey.summarize_variables(orders)
    for name, value in _find_typical_cell(designs, rows).items():
        summaries[name] = summaries[name]._replace(typical=value)
    return designs, summaries


def _find_typical_cell(designs: Sequence[Design], rows: Rows) -> dict[str, Label]:
    """Return the commonest joint value of the variables whose separate modes may be an empty cell."""
    factors = [d.formula.factors[k] for d in designs for table in d.incomplete_terms for k in table.factors]
    variables = list(dict.fromkeys(variable for factor in factors for variable in factor.variables))
    cells = Counter(zip(*(rows[variable].tolist() for variable in variables), strict=True))
    return {
        v.name: value for cell, _ in cells.most_common(1) for v, value in zip(variables, cell, strict=True)
    }


def _count_rows(rows: Rows) -> int:
    return max(map(len, rows.values()), default=0)


def _read_complete_rows(
    formulas: Sequence[ModelFormula],
    are_frequencies: bool,
    columns: Mapping[str, ColumnLike],
    response: ColumnLike,
    weights: ColumnLike,
    required: Mapping[str, ColumnLike],
) -> Rows:
    rows = read_variables(tuple(variable for formula in formulas for variable in formula.variables), columns)
    if weights is not None and not is_scalar(weights):
        values = read_numbers(weights, "weights")  # validation refuses negative and infinite ones
        rows[ROW_WEIGHT] = np.where(values == 0, np.nan, np.where(np.isinf(values) | (values < 0), 1, values))
    present = find_usable_rows(
        rows, response if response is None else formulas[0].response.evaluate_response(response), required
    )
    if not are_frequencies:
        rows.pop(ROW_WEIGHT, None)
    return rows if present is True else take_rows(rows, present)


def _survey_partition(
    formulas: tuple[ModelFormula, ...], read_rows: Callable[..., Rows], **inputs: ColumnLike
) -> Survey:
    rows = read_rows(**inputs)
    return _subsample_rows(formulas, rows, rows, 1)


def _subsample_rows(formulas: tuple[ModelFormula, ...], rows: Rows, extremes: Rows, stride: int) -> Survey:
    step = 2 ** (_count_rows(rows) // _MAX_SAMPLE_ROWS).bit_length()
    required_rows: list[np.ndarray | list[np.intp]] = []
    if _count_rows(extremes):
        required_rows += [[v.argmin(), v.argmax()] for v in extremes.values() if not isinstance(v, Labels)]
        required_rows += [
            np.unique(v.codes, return_index=True)[1][: 2 * MAX_COEFFICIENTS]
            for v in extremes.values()
            if isinstance(v, Labels)
        ]
        for formula in formulas:
            required_rows += _find_cell_rows(formula, extremes)
    index = np.unique(np.concatenate([np.empty(0, int), *required_rows]))
    # An index array copies, whereas a slice would keep the whole partition alive.
    return Survey(
        formulas,
        take_rows(rows, np.arange(0, _count_rows(rows), step)),
        take_rows(extremes, index),
        stride * step,
    )


def _find_cell_rows(formula: ModelFormula, rows: Rows) -> Iterator[np.ndarray]:
    """Yield for each term the index of one row in each combination of its factors' levels."""
    labels = {}
    for k, factor in enumerate(formula.factors):
        if factor.function == "C" or (not factor.source and isinstance(rows[factor.variables[0]], Labels)):
            labels[k] = factor.evaluate(rows, {}).labels
            check_level_count(factor, labels[k].get_observed_levels())
    for term in formula.terms:
        if parts := [labels[k] for k in term if k in labels]:
            cells = reduce(
                lambda codes, part: codes * len(part.distinct) + part.codes, parts, np.zeros(1, int)
            )
            yield np.unique(cells, return_index=True)[1]
