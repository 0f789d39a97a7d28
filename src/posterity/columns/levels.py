"""The order of a column's levels, whose first is the reference level or the baseline."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from posterity.columns.encoding import normalize_label
from posterity.columns.sources import (
    ColumnLike,
    DeferredColumn,
    Label,
    has_numpy_numbers,
    is_dask,
    wrap_series,
)

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_DIGIT_RUN = re.compile(r"([0-9]+)")


def get_declared_levels(column: ColumnLike) -> tuple[Label, ...]:
    """Return the levels that a whole column declares, in order and including unused ones; () if none.

    A pandas or Dask categorical, an Arrow dictionary, a polars Enum and their Parquet files declare levels,
    as do value labels in a statistics file. A polars Categorical does not: its order is process-wide state.
    """
    if isinstance(column, DeferredColumn):
        return column.declared_levels
    if is_dask(column):
        if str(getattr(column, "dtype", "")) != "category":
            return ()
        if hasattr(column, "cat") and not column.cat.known:
            import dask

            read_levels = dask.delayed(get_declared_levels)
            return merge_declared_levels(dask.compute(*map(read_levels, column.to_delayed())))
        column = column._meta
    series = None if has_numpy_numbers(column) else wrap_series(column)
    if series is None:
        return ()
    import narwhals as nw

    native = series.to_native()
    if isinstance(series.dtype, nw.Enum):
        return tuple(map(normalize_label, series.dtype.categories))
    if series.dtype != nw.Categorical or series.implementation.is_polars():
        return ()
    if hasattr(getattr(native, "dtype", None), "categories"):
        return tuple(map(normalize_label, native.dtype.categories.tolist()))
    chunks = series.to_frame().to_arrow().column(0).chunks
    return merge_declared_levels(
        [list(map(normalize_label, chunk.dictionary.to_pylist())) for chunk in chunks]
    )


def merge_declared_levels(orders: Iterable[Sequence[Label]]) -> tuple[Label, ...]:
    """Combine the level orders of several partitions or files.

    Partitions that inferred their own categories each have a sorted subset, so their union is sorted too.
    """
    distinct_orders = list(dict.fromkeys(map(tuple, orders)))
    union = tuple(dict.fromkeys(level for order in distinct_orders for level in order))
    if len(distinct_orders) > 1 and all(list(order) == _sort_values(order) for order in distinct_orders):
        return tuple(_sort_values(union))
    return union


def sort_levels(
    labels: Iterable[Label], declared: Sequence[Label] = (), *, natural: bool = False
) -> list[Label]:
    """Return `labels` in `declared` order, followed by the undeclared ones in sorted order.

    Strings that are all numerals sort by value, so that codes have one order as text and as numbers.

    Args:
        natural: compare digits within strings by value, so that "batch 9" precedes "batch 10". This is for
            listings; a reference level follows the plain order, as in R and formulaic.
    """
    labels = list(labels)
    if all(isinstance(label, str) and _NUMERAL.fullmatch(label) for label in labels):
        labels.sort(key=lambda label: (Decimal(label), label))
    elif natural and all(isinstance(label, str) for label in labels):
        labels.sort(key=_get_natural_key)
    else:
        labels = _sort_values(labels)
    if len(declared):
        ranks = {level: rank for rank, level in enumerate(declared)}
        labels.sort(key=lambda label: ranks.get(label, len(ranks)))
    return labels


def _sort_values(labels: Sequence[Label]) -> list[Label]:
    try:
        return sorted(labels)
    except TypeError:  # mixed types
        return sorted(labels, key=lambda label: (str(label), repr(label)))


def _get_natural_key(label: str) -> tuple[list[str], str]:
    pieces = _DIGIT_RUN.split(label)
    return [piece.rjust(30, "0") if index % 2 else piece for index, piece in enumerate(pieces)], label
