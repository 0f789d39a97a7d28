"""A lazy column of files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.columns import Between, ColumnKind, ColumnLike
from posterity.columns.encoding import normalize_label
from posterity.columns.levels import merge_declared_levels
from posterity.partitions import LazyColumn, RowSource, map_partitions
from posterity.partitions.cache import ColumnCache
from posterity.tables.formats.base import TableFile
from posterity.tables.formats.requests import NUMERIC_CONVERSIONS, ColumnRequest
from posterity.tables.parsing.strings import strip_json_sources, to_strings

_ARRAY_KINDS = dict.fromkeys(NUMERIC_CONVERSIONS, ColumnKind.NUMBER) | {
    "dates": ColumnKind.DATE,
    "vectors": ColumnKind.VECTOR,
}


@dataclass(frozen=True, eq=False)
class FileColumn(LazyColumn):
    """A column of files. Pass it to a model, to `reduce_partitions` or to `map_partitions`."""

    source: RowSource
    name: str
    request: ColumnRequest
    files: Sequence[TableFile] = ()

    def replace_request(self, **changes: Any) -> FileColumn:
        """Return the column with these fields of its `ColumnRequest` changed."""
        return replace(self, request=replace(self.request, **changes))

    @property
    def kind(self) -> ColumnKind:
        return _ARRAY_KINDS.get(self.request.conversion, ColumnKind.LABEL)

    @cached_property
    def cache(self) -> ColumnCache | None:
        # Texts take as much space parsed as unparsed, and Parquet needs no parsing.
        is_compact = self.request.conversion in (*NUMERIC_CONVERSIONS, "dates", "labels", "codes")
        return (
            ColumnCache() if is_compact and any(file.encoding or file.sheet for file in self.files) else None
        )

    @cached_property
    def declared_levels(self) -> tuple[str, ...]:
        if self.request.conversion != "labels":
            return ()
        orders = (file.get_declared_levels(file.find_column(self.request.names[0])) for file in self.files)
        levels = (normalize_label(level.strip()) for level in merge_declared_levels(orders))
        return tuple(dict.fromkeys(self.request.replacements.get(level, level) for level in levels))

    def iter_partitions(self) -> Iterator[ColumnLike]:
        return map_partitions(_get_values, values=self)

    def load(self) -> ColumnLike:
        """Read the whole column into memory: as a NumPy array, a `Between` of arrays or a polars Series."""
        partitions = list(self.iter_partitions())
        if self.request.conversion not in _ARRAY_KINDS:
            import polars as pl

            if self.request.conversion == "rows":
                return pl.concat(map(strip_json_sources, partitions), how="vertical_relaxed")
            if self.request.conversion == "codes":
                dtype = getattr(pl, self.request.code_dtype)
                return pl.concat(pl.Series(partition, dtype=dtype) for partition in partitions)
            return pl.concat(map(to_strings, partitions))
        if not any(isinstance(partition, Between) for partition in partitions):
            return np.concatenate(partitions)
        low, high = (
            [getattr(partition, end, partition) for partition in partitions] for end in ("low", "high")
        )
        return Between(np.concatenate(low), np.concatenate(high))


def _get_values(values: ColumnLike) -> ColumnLike:
    return values
