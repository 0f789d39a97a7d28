"""Extract the columns from a call's arguments, and substitute one partition of each."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass

import numpy as np

from posterity.columns import Between, ColumnLike, is_dask, map_columns
from posterity.partitions.streams import LazyColumn


def is_partitioned(column: object) -> bool:
    """Return whether a column (or one in a `Between` or a dict) is stored in files or in Dask."""
    if column is None or type(column) is np.ndarray:
        return False
    if isinstance(column, Between):
        return is_partitioned(column.low) or is_partitioned(column.high)
    if isinstance(column, dict):
        return any(map(is_partitioned, column.values()))
    return isinstance(column, LazyColumn) or is_dask(column)


def enable_caching(**columns: ColumnLike) -> None:
    """Have the next pass over these file columns store them for later passes. Other values are ignored."""

    def enable_cache(_: str, column: object) -> None:
        if isinstance(column, LazyColumn) and column.cache:
            column.cache.is_enabled = True

    map_columns(enable_cache, "", columns)


@dataclass(frozen=True)
class _Placeholder:
    name: str


@dataclass(frozen=True)
class PartitionCall[S]:
    """A function and its arguments, with a named placeholder for each column."""

    function: Callable[..., S]
    arguments: dict[str, ColumnLike]

    @staticmethod
    def from_arguments(
        function: Callable[..., S], arguments: dict[str, ColumnLike]
    ) -> tuple[PartitionCall[S], dict[str, ColumnLike]]:
        """Return the call, and the extracted columns by the names of their placeholders."""
        columns: dict[str, ColumnLike] = {}

        def extract_column(name: str, value: object) -> object:
            if not _is_column(value):
                return value
            columns[name] = list(value) if isinstance(value, Iterator) else value
            return _Placeholder(name)

        template = {name: map_columns(extract_column, name, value) for name, value in arguments.items()}
        return PartitionCall(function, template), columns

    def __call__(self, partition: Mapping[str, ColumnLike]) -> S:
        def substitute_column(_: str, value: object) -> object:
            return partition[value.name] if isinstance(value, _Placeholder) else value

        return self.function(**map_columns(substitute_column, "", self.arguments))


def _is_column(value: object) -> bool:
    if is_partitioned(value):
        return True
    is_scalar = isinstance(value, str | bytes | Mapping | Set) or getattr(value, "shape", None) == ()
    return hasattr(value, "__iter__") and not is_scalar
