"""Lazy predictions for a Dask column or table, with the same partitions."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

import dask
import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, TableLike
from posterity.errors import InputError
from posterity.text.inputs.fields import Columns, Fields, select_columns

if TYPE_CHECKING:
    import pandas as pd
    from dask.delayed import Delayed


type ColumnsFunction = Callable[[Columns], np.ndarray]


def apply_lazily(function: ColumnsFunction, data: TableLike, fields: Fields) -> ColumnLike:
    """Return labels in the data's own kind of collection, and rows of numbers as a Dask array."""
    if not hasattr(data, "to_delayed"):
        raise InputError("to predict on Dask, put the columns in one Dask DataFrame")
    empty = function({field.name: [] for field in fields})
    apply = partial(_apply_to_partition, function, fields)
    if empty.ndim == 1 and hasattr(data, "loc"):
        name = None if columns.is_table(data) else data.name
        return data.map_partitions(_SeriesFunction(apply, name), meta=(name, empty.dtype))
    delayed_function = dask.delayed(apply, pure=False, traverse=False)  # puts the model in the graph once
    parts = [delayed_function(part) for part in _get_row_blocks(data)]
    if empty.ndim == 1 and not hasattr(data, "ndim"):
        from dask import bag

        return bag.from_delayed([part.tolist() for part in parts])
    from dask import array

    lengths = data.chunks[0] if isinstance(data, array.Array) else [np.nan] * len(parts)
    shapes = [(length, *empty.shape[1:]) for length in lengths]
    return array.concatenate(
        [array.from_delayed(*pair, meta=empty) for pair in zip(parts, shapes, strict=True)]
    )


def _get_row_blocks(data: TableLike) -> Iterable[Delayed]:
    """Return the parts, each with whole rows."""
    is_matrix = data.ndim == 2 if hasattr(type(data), "rechunk") else False
    return data.rechunk({1: -1}).to_delayed()[:, 0] if is_matrix else data.to_delayed()


def _apply_to_partition(function: ColumnsFunction, fields: Fields, part: TableLike) -> np.ndarray:
    return function(select_columns(part, fields))


class _SeriesFunction:
    """Dask names a task by hashing its function. This one has a name, so the model is not hashed."""

    def __init__(self, apply: Callable[[TableLike], np.ndarray], name: Hashable) -> None:
        self._apply, self._name, self._token = apply, name, uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, part: pd.Series | pd.DataFrame) -> pd.Series:
        import pandas as pd  # loaded already, since `part` is a pandas object

        return pd.Series(self._apply(part), index=part.index, name=self._name)
