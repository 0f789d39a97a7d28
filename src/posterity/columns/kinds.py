"""Infer the kind of a column. Every model uses this one decision."""

from itertools import islice
from numbers import Number

import numpy as np

from posterity.columns.encoding import encode_labels
from posterity.columns.levels import get_declared_levels
from posterity.columns.sources import (
    ColumnKind,
    ColumnLike,
    DeferredColumn,
    get_first_partition,
    get_values,
    is_dask,
    is_missing,
    wrap_series,
)
from posterity.columns.time_text import infer_time_kind
from posterity.columns.times import TIME_DTYPES, Times, classify_time, convert_times
from posterity.errors import InputError

_SAMPLE_ROWS = 200  # non-missing values that decide the kind of a column without a dtype
_NUMPY_KINDS = dict.fromkeys("fiu", ColumnKind.NUMBER) | {
    "b": ColumnKind.LABEL,
    "M": ColumnKind.DATE,
    "m": ColumnKind.DURATION,
}
# Strings that recur are labels if they are short; with few distinct values they may be longer.
_MAX_LABEL_WORDS = 1.5
_MAX_PHRASE_WORDS = 4
_MAX_PHRASE_LEVELS = 12


def infer_kind(column: ColumnLike, *, detect_text: bool = False) -> ColumnKind:
    """Return the kind of a column, from its dtype or else from its first values.

    Of a Dask column of strings or objects, this computes the first partition.

    Args:
        detect_text: return TEXT instead of LABEL for strings that are long or mostly distinct, and instead of
            VECTOR for lists of tokens. Only a classifier can use text.
    """
    kind = column.kind if isinstance(column, DeferredColumn) else _infer_from_dtype(column)
    if kind is None:
        column = get_first_partition(column)
        kind = _infer_from_values(column)
    if not detect_text:
        return ColumnKind.LABEL if kind is ColumnKind.TEXT else kind
    if kind is ColumnKind.VECTOR and _has_tokens(get_first_partition(column)):
        return ColumnKind.TEXT
    return ColumnKind.TEXT if kind is ColumnKind.LABEL and _is_free_text(column) else kind


def read_times(column: ColumnLike, name: str) -> Times:
    """Return dates as datetime64[us] in UTC, or durations as timedelta64[us], with NaT for missing values.

    A column whose values are all missing gives dates.
    """
    kind = infer_kind(column)
    if kind in TIME_DTYPES:
        return convert_times(column, name, kind)
    codes, labels = encode_labels(column, name)
    if labels:
        raise InputError(f"{name} must hold dates or durations, but has {labels[0]!r:.60}")
    return np.full(len(codes), np.datetime64("NaT", "us"))


def _infer_from_dtype(column: ColumnLike) -> ColumnKind | None:
    if len(getattr(column, "shape", ())) == 2:
        return ColumnKind.VECTOR
    if isinstance(dtype := getattr(column, "dtype", None), np.dtype):
        return _NUMPY_KINDS.get(dtype.kind)
    series = wrap_series(getattr(column, "_meta", None) if is_dask(column) else column)
    if series is None:
        return None
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_numeric():
        return ColumnKind.NUMBER
    if dtype.is_temporal():
        return ColumnKind.DATE if dtype in (nw.Date, nw.Datetime) else ColumnKind.DURATION
    if dtype in (nw.List, nw.Array):
        return ColumnKind.VECTOR
    return ColumnKind.LABEL if dtype.is_boolean() else None


def _infer_from_values(column: ColumnLike) -> ColumnKind:
    sample = _sample_values(column)
    first = sample[0] if sample else None
    if isinstance(first, str):
        return infer_time_kind(value for value in sample if isinstance(value, str)) or ColumnKind.LABEL
    if time_kind := classify_time(first):
        return time_kind
    if isinstance(first, list | np.ndarray):
        return ColumnKind.VECTOR
    is_number = isinstance(first, Number) and not isinstance(first, bool)
    return ColumnKind.NUMBER if is_number and not _is_categorical(column) else ColumnKind.LABEL


def _sample_values(column: ColumnLike) -> list[object]:
    if (series := wrap_series(column)) is not None:
        head = series.head(_SAMPLE_ROWS)
        column = (series.drop_nulls().head(_SAMPLE_ROWS) if head.null_count() else head).to_list()
    present = (value for value in get_values(column, "a column") if not is_missing(value))
    return list(islice(present, _SAMPLE_ROWS))


def _is_categorical(column: ColumnLike) -> bool:
    if isinstance(column, DeferredColumn):
        return bool(get_declared_levels(column))
    series = wrap_series(getattr(column, "_meta", None) if is_dask(column) else column)
    return series is not None and str(series.dtype).startswith(("Categorical", "Enum"))


def _has_tokens(column: ColumnLike) -> bool:
    if len(getattr(column, "shape", ())) == 2:
        return False
    rows = (row for row in _sample_values(column) if isinstance(row, list | tuple | np.ndarray) and len(row))
    first = next(rows, None)
    return first is None or any(isinstance(value, str | bytes) for value in first)


def _is_free_text(column: ColumnLike) -> bool:
    codes, labels = encode_labels(get_first_partition(column), "a column")
    if any(isinstance(label, tuple | bytes) for label in labels):
        return True
    if _is_categorical(column) or not all(isinstance(label, str) for label in labels):
        return False
    if not 0 < 2 * len(labels) <= np.count_nonzero(codes >= 0):
        return True
    mean_words = sum(len(label.split()) for label in labels) / len(labels)
    return mean_words > (_MAX_PHRASE_WORDS if len(labels) <= _MAX_PHRASE_LEVELS else _MAX_LABEL_WORDS)
