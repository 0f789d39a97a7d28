"""Tables of named columns."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from posterity.columns.limits import Between
from posterity.columns.sources import ColumnLike, DeferredColumn, Label, get_library, is_dask
from posterity.errors import InputError, format_names

# A data frame of any library that narwhals knows, a Dask frame, an astropy table, a record array, a mapping
# of columns or a `DeferredTable`.
type TableLike = Any

_LABEL_OPTIONS = ("by", "pooled")


class DeferredTable(ABC):
    """A table whose columns have not been read."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The names of the columns."""

    @abstractmethod
    def get_column(self, name: str, *, as_labels: bool = False) -> DeferredColumn:
        """Return a column as its inferred kind, or with `as_labels` as codes that stay distinct."""


def is_table(data: object) -> bool:
    """Return whether `data` has named columns."""
    return _find_column_names(data) is not None


def get_column_names(data: TableLike) -> list[Label]:
    """Return the names of a table's columns."""
    names = _find_column_names(data)
    if names is None:
        raise InputError(f"data must be a DataFrame or a mapping of columns, but is {reprlib.repr(data)}")
    return names


def get_column(data: TableLike, name: Hashable, *, as_labels: bool = False) -> ColumnLike:
    """Return a column in its library's own type. A column of Dask or of files stays lazy.

    Args:
        as_labels: the values will be used as labels, so a file's `1.1` and `1.10` must stay distinct.
    """
    if isinstance(data, DeferredTable):
        return data.get_column(str(name), as_labels=as_labels)
    names = get_column_names(data)
    if name not in names:
        raise InputError(
            f"the data have no column {name!r:.60}; they have {format_names(map(repr, names), 40)}"
        )
    if names.count(name) > 1:
        raise InputError(f"the data have several columns called {name!r:.60}; rename all but one")
    if get_library(data) == "polars" and hasattr(data, "collect"):
        raise InputError("the data are a polars LazyFrame; select the columns and call .collect() first")
    column = data[name]
    if get_library(data) == "pyarrow" and b"_PL_CATEGORICAL" in b"".join(data.field(name).metadata or ()):
        return column.cast(column.type.value_type)  # from a polars Categorical, which declares no order
    return column


def map_columns(
    function: Callable[[str, ColumnLike], ColumnLike], name: str, value: ColumnLike
) -> ColumnLike:
    """Return `function(name, value)`, or apply it to each limit of a `Between` and each entry of a dict."""
    if isinstance(value, Between):
        return Between(
            map_columns(function, f"{name}.low", value.low), map_columns(function, f"{name}.high", value.high)
        )
    if isinstance(value, dict):
        return {key: map_columns(function, f"{name}[{key!r}]", entry) for key, entry in value.items()}
    return function(name, value)


def resolve_column_names(data: TableLike | None, value: ColumnLike, *, as_labels: bool = False) -> ColumnLike:
    """Replace each string in `value`, which may be a `Between` or a dict, with that column of `data`."""
    if data is None:
        return value

    def resolve_name(_: str, entry: ColumnLike) -> ColumnLike:
        return get_column(data, entry, as_labels=as_labels) if isinstance(entry, str) else entry

    return map_columns(resolve_name, "", value)


def resolve_options(data: TableLike | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Replace column names in the data options of a fit. `by` and `pooled` are read as labels."""
    resolved = {
        option: resolve_column_names(data, value, as_labels=option in _LABEL_OPTIONS)
        for option, value in options.items()
    }
    if isinstance(resolved.get("truncated"), list | tuple):
        resolved["truncated"] = tuple(resolve_column_names(data, limit) for limit in resolved["truncated"])
    return resolved


def _find_column_names(data: TableLike) -> list[Label] | None:
    if isinstance(data, Mapping):
        return list(data)
    if isinstance(data, DeferredTable):
        return list(data.names)
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    if get_library(data) in ("builtins", "posterity"):
        return None
    if hasattr(type(data), "colnames"):  # astropy
        return list(data.colnames)
    import narwhals as nw

    if is_dask(data):
        data = getattr(data, "_meta", None)
    if get_library(data) == "pyarrow" and hasattr(data, "column_names"):
        return list(data.column_names)  # narwhals takes no RecordBatch
    if nw.dependencies.is_pandas_like_dataframe(data):
        return list(data.columns)  # narwhals rejects duplicate names, even among unused columns
    frame = nw.from_native(data, pass_through=True)
    return frame.collect_schema().names() if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None
