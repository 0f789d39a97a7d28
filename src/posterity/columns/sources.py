"""Access to a column of any library. Data frame libraries are reached through narwhals."""

import reprlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Set, Sized
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from posterity.errors import InputError, Message

if TYPE_CHECKING:
    import narwhals as nw

type Floats = NDArray[np.float64]
type Codes = NDArray[np.int64]
# A sequence, an array, a series of a data frame library, a Dask collection or a `DeferredColumn`. These
# share no base class, and the libraries are optional.
type ColumnLike = Any
type Label = Any  # any hashable value


class ColumnKind(StrEnum):
    """The semantic type of a column. Booleans are labels."""

    NUMBER = "number"
    LABEL = "label"
    DATE = "date"
    DURATION = "duration"
    TEXT = "text"
    VECTOR = "vector"


class DeferredColumn(ABC):
    """A column that has not been read, and whose reader supplies its metadata."""

    @property
    @abstractmethod
    def kind(self) -> ColumnKind:
        """The kind of every partition."""

    @property
    @abstractmethod
    def declared_levels(self) -> tuple[Label, ...]:
        """The levels in the order that the file declares; empty if it declares none."""

    @abstractmethod
    def iter_partitions(self) -> Iterator[ColumnLike]:
        """Yield the values, one partition at a time."""


def get_library(value: object) -> str:
    """Return the name of the package that defines the type of `value`."""
    return type(value).__module__.partition(".")[0]


def is_dask(column: object) -> bool:
    """Return whether `column` is a Dask collection, without importing Dask."""
    return hasattr(type(column), "__dask_graph__") and hasattr(type(column), "to_delayed")


def is_missing(value: object) -> bool:
    """Return whether a scalar is None, NaN, NaT, pandas' NA or NumPy's masked constant."""
    if type(value) is str:
        return False
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def has_numpy_numbers(column: object) -> bool:
    """Return whether `column` has a real NumPy dtype, in which case it needs no adapter."""
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def wrap_series(column: ColumnLike) -> nw.Series[Any] | None:
    """Return `column` as a narwhals Series, or None if it is not a series of a data frame library."""
    library = get_library(column)
    if library in ("builtins", "numpy", "posterity") or is_dask(column):
        return None
    import narwhals as nw  # takes 50 ms, which callers with lists and arrays never pay

    if library == "pyarrow" and isinstance(column, sys.modules[library].Array):
        column = sys.modules[library].chunked_array([column])
    elif library == "pandas" and hasattr(column, "dtype") and not hasattr(column, "iloc"):
        is_multi_index = getattr(column, "nlevels", 1) > 1
        column = sys.modules[library].Series(column.to_flat_index() if is_multi_index else column)
    if library == "pyarrow" and str(getattr(column, "type", "")).startswith("extension<pandas.period"):
        column = column.to_pandas()  # Arrow itself exposes only the ordinals
    series = nw.from_native(column, pass_through=True, allow_series=True)
    return series if isinstance(series, nw.Series) else None


def get_values(column: ColumnLike, name: str, *, as_typed: bool = False) -> NDArray[Any] | list[Any]:
    """Return a one-dimensional array or a list.

    Args:
        name: the name of the column in error messages.
        as_typed: keep integers as integers when some are missing, instead of converting to floats.
    """
    if isinstance(column, list):
        return column
    _check_one_dimensional(column, name)
    if isinstance(column, np.ndarray) and hasattr(column, "mask"):
        values, mask = np.asarray(column), np.broadcast_to(column.mask, len(column))
        if values.dtype.kind in "fiub" and not as_typed:
            return np.where(mask, np.nan, values if values.dtype == np.float32 else values.astype(np.float64))
        return [None if is_masked else value for value, is_masked in zip(values, mask, strict=True)]
    if has_numpy_numbers(column):
        return np.asarray(column)
    if (series := wrap_series(column)) is not None:
        dtype = series.dtype
        # NumPy has no 128-bit integers.
        is_number = (dtype.is_integer() or dtype.is_float()) and "128" not in str(dtype)
        if (is_number and not as_typed) or ((is_number or dtype.is_boolean()) and not series.null_count()):
            return series.to_numpy()
        return series.to_list()
    if not hasattr(column, "__array__"):
        return list(column)
    array = np.asarray(column)
    return list(array) if array.dtype.kind in "OmM" else array


def get_first_partition(column: ColumnLike) -> ColumnLike:
    """Return an in-memory column unchanged, and the first non-empty partition of any other."""
    if isinstance(column, DeferredColumn):
        partitions = column.iter_partitions()
    elif is_dask(column):
        computed = (partition.compute() for partition in column.to_delayed())
        partitions = (list(rows) if isinstance(rows, Iterator) else rows for rows in computed)
    else:
        return column
    return next((partition for partition in partitions if len(partition)), [])


def check_same_length(**arrays: Sized | None) -> None:
    """Raise an `InputError` that names the columns if their lengths differ. None is ignored."""
    lengths = {name: len(array) for name, array in arrays.items() if array is not None}
    if len(set(lengths.values())) > 1:
        details = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"the columns must have the same number of rows, but {details}")


def describe_dropped_rows(row_count: int) -> tuple[str, ...]:
    """Return the warning about `row_count` rows dropped for missing values; no warning for 0."""
    if row_count == 1:
        return (Message("1 row with a missing value was left out", code="missing_values"),)
    return (
        (Message(f"{int(row_count):,} rows with missing values were left out", code="missing_values"),)
        if row_count
        else ()
    )


def _check_one_dimensional(column: ColumnLike, name: str) -> None:
    shape = getattr(column, "shape", None)
    if isinstance(shape, tuple) and len(shape) > 1:
        raise InputError(f"{name} must be one column, but is a table of shape {shape}; choose a column of it")
    if isinstance(column, Mapping):
        raise InputError(f"{name} must be a column of values, but is a mapping; pass one of its entries")
    if isinstance(column, Set) and not hasattr(column, "mapping"):  # a dict's keys are ordered
        raise InputError(f"{name} must be a column of values, but is a set, which drops repeats; use a list")
    is_iterable = hasattr(column, "__iter__") or hasattr(column, "__array__")
    if isinstance(column, str | bytes) or shape == () or not is_iterable:
        raise InputError(
            f"{name} must be a column of values, such as a list or an array, but is {reprlib.repr(column)}"
        )
