"""Read a column as an array of floats, with NaN for missing values."""

import reprlib
from collections.abc import Sequence
from functools import cache
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.columns.kinds import infer_kind
from posterity.columns.sources import ColumnLike, Floats, get_values, is_missing, wrap_series
from posterity.columns.times import TIME_DTYPES, convert_times, to_days
from posterity.errors import RowError

_NOT_REAL = np.complexfloating | np.timedelta64  # instances of Number that float() would silently accept
_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.int64}
_BLOCK_SIZE = 8192  # values per block, so that temporary arrays stay in the CPU cache


def read_numbers(column: ColumnLike, name: str) -> Floats:
    """Return the column as floats. Durations are in days, and dates in days since 1970-01-01.

    A float32 becomes the shortest decimal that it represents, so that 0.1 is not above a threshold of 0.1.
    The result may share memory with `column`, so do not write to it. `name` is used in error messages.
    """
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "fiub":
        return _to_float64(column)
    # A temporal dtype is converted without creating a Python object per row.
    has_dtype = hasattr(column, "dtype") or hasattr(column, "chunks")
    if has_dtype and (kind := infer_kind(column)) in TIME_DTYPES:
        return to_days(convert_times(column, name, kind))
    values = get_values(column, name)
    if not isinstance(values, list):
        if values.dtype.kind in "fiub":
            return _to_float64(values)
    elif set(map(type, values)) <= _PLAIN_TYPES:
        try:
            return np.array(values, dtype=np.float64)
        except OverflowError:
            pass  # the loop below reports the row
    elif (kind := infer_kind(values)) in TIME_DTYPES:
        return to_days(convert_times(values, name, kind))
    return np.array([_to_float(value, name, row) for row, value in enumerate(values)], dtype=np.float64)


def read_flags(column: ColumnLike, name: str) -> Floats:
    """Return a column of booleans, or of 0 and 1, as floats."""
    values = read_numbers(column, name)
    is_invalid = (values != 0) & (values != 1) & ~np.isnan(values)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise RowError(f"{name} must be true or false (1 or 0), but is {values[row]:g}", row)
    return values


def read_vectors(column: ColumnLike, name: str) -> NDArray[np.floating]:
    """Return a matrix, or a column of equally long lists, as rows of floats; a missing row is all NaN."""
    series = wrap_series(column)
    if series is not None and series.implementation.is_polars() and hasattr(series.dtype, "shape"):
        column = column.to_numpy()
    if isinstance(column, np.ndarray) and column.ndim == 2 and column.dtype.kind in "fiub":
        return np.ma.filled(column if column.dtype.kind == "f" else column.astype(np.float64), np.nan)
    rows: Sequence[Any] | NDArray[Any] = get_values(column, name)
    present_rows = [row for row, value in enumerate(rows) if not is_missing(value)]
    width = np.size(rows[present_rows[0]]) if present_rows else 0
    matrix = np.full((len(rows), width), np.nan)
    for row in present_rows:
        try:
            matrix[row] = np.asarray(rows[row], np.float64).reshape(width)
        except TypeError, ValueError:
            reason = f"{reprlib.repr(rows[row])} in {name} is not a list of {width} numbers"
            raise RowError(reason, row) from None
    return matrix


def _to_float(value: Any, name: str, row: int) -> float:
    if is_missing(value):
        return np.nan
    if isinstance(value, np.float32):
        return _to_float64(np.array([value])).item()
    is_real = isinstance(value, Number | np.bool_) and not isinstance(value, _NOT_REAL)
    if is_real or (isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "fiub"):
        try:
            return float(value)
        except TypeError, ValueError, OverflowError:
            pass
    text = reprlib.repr(str(value) if isinstance(value, str) else value)
    remedy = "; convert the text to numbers first" if isinstance(value, str) else ""
    raise RowError(f"{text} in {name} is not a real number{remedy}", row)


def _to_float64(values: NDArray[Any]) -> Floats:
    """Convert to float64. A float32 that is the nearest one to a short decimal becomes that decimal."""
    if values.dtype != np.float32:
        return values.astype(np.float64, copy=False)
    result = np.empty(len(values))
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(values), _BLOCK_SIZE):
            block, decimals = values[start : start + _BLOCK_SIZE], result[start : start + _BLOCK_SIZE]
            exponents = (block.view(np.uint32) >> 23).astype(np.intp)  # includes the sign, which "wrap" drops
            factor, divisor = (scale.take(exponents, mode="wrap") for scale in _get_decimal_scales())
            np.divide(np.rint(block * factor / divisor) * divisor, factor, out=decimals)
            np.copyto(decimals, block, where=decimals.astype(np.float32) != block)
    return result


@cache
def _get_decimal_scales() -> tuple[Floats, Floats]:
    """For each float32 exponent, return the finest power of ten that it resolves, as factor and divisor."""
    spacing = 2.0 ** (np.arange(256) - 150)  # the exponent bias is 127, and the mantissa has 23 bits
    decimal_places = np.floor(-np.log10(spacing))
    return 10 ** np.maximum(decimal_places, 0), 10 ** np.maximum(-decimal_places, 0)
