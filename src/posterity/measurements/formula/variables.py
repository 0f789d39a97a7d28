"""The columns that a formula reads, as numbers, dates or labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from posterity.columns import (
    Between,
    ColumnKind,
    ColumnLike,
    Label,
    check_same_length,
    encode_labels,
    infer_kind,
    read_numbers,
)
from posterity.errors import InputError, Message, RowError
from posterity.measurements.data.rows import is_scalar

_NUMERIC_KINDS = (ColumnKind.NUMBER, ColumnKind.DATE, ColumnKind.DURATION)


class Variable(NamedTuple):
    """A column by name. Within `C(...)` it is `categorical`, whatever it holds."""

    name: str
    categorical: bool = False


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of labels: each row's index into `distinct`, or -1. A formula can only compare it."""

    codes: np.ndarray
    distinct: list[Label]

    __array_ufunc__ = None  # so that NumPy rejects arithmetic

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: np.ndarray | slice) -> Labels:
        return Labels(self.codes[index], self.distinct)

    def __eq__(self, label: object) -> Any:
        return np.array([*(item == label for item in self.distinct), False], bool)[self.codes]

    def __ne__(self, label: object) -> Any:
        return ~(self == label)

    def tolist(self) -> list[Label]:
        return [None if code < 0 else self.distinct[code] for code in self.codes.tolist()]

    def get_observed_levels(self) -> list[Label]:
        """Return the labels that some row has."""
        return [self.distinct[code] for code in np.flatnonzero(np.bincount(self.codes + 1)[1:])]


class Days(np.ndarray):
    """Dates and times, as days since 1970."""


type RowMask = np.ndarray | Literal[True]
type Values = np.ndarray | Labels
type Rows = Mapping[Variable, Values]


def read_variables(
    variables: tuple[Variable, ...], columns: Mapping[str, ColumnLike]
) -> dict[Variable, Values]:
    rows = {variable: _read_variable(columns[variable.name], variable) for variable in variables}
    check_same_length(**{variable.name: values for variable, values in rows.items()})
    return rows


def find_complete_rows(rows: Rows) -> RowMask:
    """Return a mask of the rows that have every variable; plain True if all have."""
    present: RowMask = True
    for variable, values in rows.items():
        if isinstance(values, Labels):
            present = present & (values.codes >= 0) if values.codes.min(initial=0) < 0 else present
        elif not np.isfinite(values.sum()):
            if (is_infinite := np.isinf(values)).any():
                raise RowError(
                    f"{variable.name} is infinite; correct it or mark it as missing",
                    int(is_infinite.argmax()),
                )
            present = present & ~np.isnan(np.asarray(values))
    return present


def find_usable_rows(rows: Rows, response: ColumnLike, required: Mapping[str, ColumnLike]) -> RowMask:
    """Return a mask of the rows that have every variable and a response; plain True if all have.

    Args:
        required: by name, further columns of numbers that a row must have, such as an exposure.
    """
    combined = dict(rows)
    if (values := _read_response(response)) is not None:
        combined = {Variable("the data"): values, **rows}
    lengths = {variable.name: column for variable, column in combined.items()}
    check_same_length(**lengths)
    present = find_complete_rows(combined)
    for name, column in required.items():
        has_value = ~np.isnan(read_numbers(column, name))
        check_same_length(**{"the data": next(iter(lengths.values()), has_value), name: has_value})
        present = present if has_value.all() else present & has_value
    return present


def _read_response(response: ColumnLike) -> Values | None:
    """Return a column that is missing where `response` is, or None if that cannot be."""
    if isinstance(response, Between):
        if any(limit is None or is_scalar(limit) for limit in (response.low, response.high)):
            return None
        low, high = read_numbers(response.low, "low"), read_numbers(response.high, "high")
        check_same_length(low=low, high=high)
        return np.where((low > -np.inf) | (high < np.inf), 0.0, np.nan)
    if response is None:
        return None
    if infer_kind(response) in _NUMERIC_KINDS:
        return read_numbers(response, "the data")
    return Labels(*encode_labels(response, "the data"))


def take_rows(rows: Rows, index: np.ndarray | slice) -> dict[Variable, Values]:
    return {variable: values[index] for variable, values in rows.items()}


def concatenate_rows(first: Rows, second: Rows) -> Rows:
    combined: dict[Variable, Values] = {}
    for variable, values in first.items():
        other_values = second[variable]
        if not len(values) or not len(other_values):
            combined[variable] = values if len(values) else other_values
        elif isinstance(values, Labels) or isinstance(other_values, Labels):
            combined[variable] = Labels(
                *encode_labels(values.tolist() + other_values.tolist(), variable.name)
            )
        else:
            combined[variable] = np.concatenate([values, other_values]).view(type(values))
    return combined


def _read_variable(column: ColumnLike, variable: Variable) -> Values:
    name, kind = variable.name, infer_kind(column)
    if kind is ColumnKind.VECTOR:
        raise InputError(f"{name} holds several numbers in each row; give each a column of its own")
    if kind is not ColumnKind.LABEL and not variable.categorical:
        try:
            values = read_numbers(column, name)
        except RowError as error:
            if kind is ColumnKind.NUMBER:
                raise
            cause = Message(
                error.reason, f"; for labels write C({name})", code=getattr(error.reason, "code", "")
            )
            raise RowError(cause, error.row) from None
        return values.view(Days) if kind is ColumnKind.DATE else values
    codes, labels = encode_labels(column, name)
    if not variable.categorical and all(isinstance(label, bool) for label in labels):
        return np.append(labels, np.nan)[codes]
    return Labels(codes, labels)
