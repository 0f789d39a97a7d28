"""Encode a column of labels as integer codes."""

import itertools
import reprlib
import unicodedata
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from posterity.columns.sources import (
    Codes,
    ColumnLike,
    Label,
    get_library,
    get_values,
    has_numpy_numbers,
    is_missing,
    wrap_series,
)
from posterity.errors import InputError, RowError

if TYPE_CHECKING:
    import polars as pl

_PREFIX_ROWS = 1000  # a low-cardinality column nearly always shows all its labels in this many rows
_MAX_COMPARED_LABELS = 4  # comparing a column with one string takes about a sixth of the time of hashing it
_MIN_ROWS_TO_COMPARE = 50_000


def encode_labels(column: ColumnLike, name: str) -> tuple[Codes, list[Label]]:
    """Return each row's index into the distinct labels (-1 if missing), and those labels.

    The labels are in order of first appearance; `sort_levels` gives the order for results. Strings are
    normalised to Unicode NFC and otherwise unchanged.
    """
    if _has_several_columns(column):
        raise InputError(
            f"{name} must be one column, but is a table or a list of columns; choose a column of it, or "
            "combine several into one label per row with list(zip(first, second))"
        )
    if (encoded := _encode_natively(column)) is not None:
        return _normalize_unicode(*encoded, name)
    values = get_values(column, name, as_typed=True)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iub" and len(values):
        codes, first_rows = _encode_integers(values)
        return codes, values[first_rows].tolist()
    rows = values if isinstance(values, list) else values.tolist()
    try:
        codes, labels = factorize_values(rows)
    except TypeError:
        row = next(row for row, value in enumerate(rows) if not _is_hashable(value))
        reason = f"{reprlib.repr(rows[row])} in {name} cannot be a label; use a string, a number or a tuple"
        raise RowError(reason, row) from None
    if not set(map(type, labels)) <= {str}:
        is_present = [not is_missing(label) for label in labels]
        if not all(is_present):
            codes = np.where(is_present, np.cumsum(is_present) - 1, -1)[codes]
        labels = list(map(_to_python_scalar, itertools.compress(labels, is_present)))
    return _normalize_unicode(codes, labels, name)


def factorize_values(values: list[Label]) -> tuple[Codes, list[Label]]:
    """Return each value's index into the distinct values, and those in order of first appearance."""
    indices: dict[Label, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(indices.__getitem__, values), np.int64, len(values)), list(indices)


def count_labels(column: ColumnLike) -> Counter[Label]:
    """Return the number of rows with each label."""
    codes, labels = encode_labels(column, "the labels")
    return Counter(dict(zip(labels, np.bincount(codes[codes >= 0]).tolist(), strict=True)))


def is_polars_text(column: ColumnLike) -> bool:
    """Return whether `column` is a polars Series of strings."""
    return get_library(column) == "polars" and str(getattr(column, "dtype", "")) == "String"


def to_categorical(series: pl.Series) -> pl.Series:
    """Cast polars strings to a Categorical whose categories no other column of the process shares."""
    import polars as pl

    if series.dtype != pl.String:
        return series
    dtype = pl.Categorical(pl.Categories.random())
    if (matched := _match_few_labels(series)) is not None:
        codes, labels = matched
        return pl.Series(series.name, labels, dtype).gather(codes.astype(np.uint32))
    return series.cast(dtype)


def _has_several_columns(column: ColumnLike) -> bool:
    if isinstance(column, list | tuple):
        return bool(column) and hasattr(column[0], "to_numpy") and hasattr(column[0], "__len__")
    return len(getattr(column, "shape", ())) == 2


def _match_few_labels(series: pl.Series) -> tuple[NDArray[np.uint8], list[str]] | None:
    """Encode strings by comparing them with each label of the first rows; None if there are other labels."""
    if len(series) < _MIN_ROWS_TO_COMPARE or series.has_nulls():
        return None
    labels = list(dict.fromkeys(series.head(_PREFIX_ROWS).to_list()))
    if len(labels) > _MAX_COMPARED_LABELS:
        return None
    codes, match_count = np.zeros(len(series), np.uint8), 0
    for code, label in enumerate(labels):
        is_match = series == label
        match_count += int(is_match.sum())
        if code:
            codes += is_match.to_numpy().view(np.uint8) * np.uint8(code)
    return (codes, labels) if match_count == len(series) else None


def _encode_natively(column: ColumnLike) -> tuple[Codes, list[Label]] | None:
    """Encode strings with their own library's hash table, for which narwhals has no common method."""
    series = None if has_numpy_numbers(column) else wrap_series(column)
    if series is None:
        return None
    import narwhals as nw

    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    native = series.to_native()
    if series.implementation.is_polars():
        return _encode_polars(native)
    if series.implementation.is_pyarrow():
        if series.dtype != nw.String:
            return encode_labels(native.cast(native.type.value_type), "the labels")
        encoded = native.dictionary_encode().combine_chunks()
        return np.asarray(encoded.indices.fill_null(-1), np.int64), encoded.dictionary.to_pylist()
    if native.dtype == object:  # narwhals infers String from the first rows only
        return None
    codes, labels = native.factorize()
    return codes.astype(np.int64, copy=False), labels.tolist()


def _encode_polars(series: pl.Series) -> tuple[Codes, list[Label]]:
    """No step uses polars' thread pool, which deadlocks in a forked process."""
    if is_polars_text(series) and (matched := _match_few_labels(series)) is not None:
        return matched[0].astype(np.int64), matched[1]
    series = to_categorical(series)
    if series.null_count() == len(series):
        return np.full(len(series), -1), []
    if not series.has_nulls():
        codes, first_rows = _encode_integers(series.to_physical().to_numpy())
        return codes, series.gather(first_rows).to_list()
    is_present = series.is_not_null()
    codes = np.full(len(series), -1)
    codes[is_present.to_numpy()], labels = _encode_polars(series.filter(is_present))
    return codes, labels


def _encode_integers(values: NDArray[np.integer]) -> tuple[Codes, Codes]:
    """Return codes in order of first appearance, and the first row of each code."""
    row_count = len(values)
    minimum, maximum = int(values.min()), int(values.max())
    if maximum - minimum <= 2 * row_count and maximum < 2**63:  # dense enough for a lookup table: no sort
        slots, slot_count = values.astype(np.int64, copy=False) - minimum, maximum - minimum + 1
    else:
        distinct, slots = np.unique(values, return_inverse=True)
        slot_count = len(distinct)
    first_row_of_slot = np.full(slot_count, row_count)
    for stop in (min(_PREFIX_ROWS, row_count), row_count):
        np.minimum.at(first_row_of_slot, slots[:stop], np.arange(stop))
        if first_row_of_slot.max() < row_count:
            break
    first_rows = np.sort(first_row_of_slot[first_row_of_slot < row_count])
    code_of_slot = np.empty(slot_count, np.int64)
    code_of_slot[slots[first_rows]] = np.arange(len(first_rows))
    return code_of_slot.take(slots), first_rows


def _to_python_scalar(label: Label) -> Label:
    if isinstance(label, np.datetime64 | np.timedelta64) and isinstance(label.item(), int):
        microseconds = label.astype(f"{label.dtype.kind}8[us]")  # Python's datetime has no nanoseconds
        return microseconds.item() if microseconds == label else label
    if isinstance(label, np.float32):
        return float(str(label))
    return label.item() if isinstance(label, np.generic) else label


def _normalize_unicode(codes: Codes, labels: list[Label], name: str) -> tuple[Codes, list[Label]]:
    """Normalise strings to NFC, and merge the labels that become equal."""
    text = "\n".join([label for label in labels if isinstance(label, str)])
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = next(code for code, label in enumerate(labels) if text[error.start] in str(label))
        reason = f"{labels[code]!a:.60} in {name} is not valid Unicode; read it in its own encoding"
        raise RowError(reason, int(np.argmax(codes == code))) from None
    if unicodedata.is_normalized("NFC", text):
        return codes, labels
    new_codes, labels = factorize_values(list(map(normalize_label, labels)))
    return np.append(new_codes, -1)[codes], labels


def normalize_label(label: Label) -> Label:
    """Return a string in Unicode NFC, and any other label unchanged."""
    return unicodedata.normalize("NFC", label) if type(label) is str else label


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
