"""The types of users' columns and tables in public signatures.

They are structural, so that no data frame library has to be installed. Past the entry points, whose checks
are made at run time, the same values are `ColumnLike` and `TableLike`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from posterity.columns.frames import DeferredTable
from posterity.columns.sources import DeferredColumn

if TYPE_CHECKING:
    from datetime import date, timedelta


class SupportsColumnLookup(Protocol):
    def __getitem__(self, name: str, /) -> object: ...


class DataFrameLike(SupportsColumnLookup, Protocol):
    """A data frame of pandas, polars, Arrow or Dask, as distinct from a column or a mapping."""

    @property
    def columns(self) -> object: ...


class SeriesLike(Protocol):
    """A series of pandas or polars, as distinct from a data frame."""

    def to_list(self) -> object: ...


class DaskCollection(Protocol):
    def __dask_graph__(self) -> object: ...


type CellValue = str | float | np.generic | date | timedelta | None
type ColumnInput = Iterable[object] | DeferredColumn  # a string is the name of a column of `data`
type TableInput = SupportsColumnLookup | np.ndarray | DeferredTable
