"""Reduce Dask arrays, series and bags where their partitions are, with the current scheduler."""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.utils import key_split

from posterity.columns import ColumnKind, ColumnLike, check_same_length, infer_kind, is_dask
from posterity.columns.alignment import has_index
from posterity.columns.times import AMBIGUOUS_TIME, convert_times, find_date_order
from posterity.errors import InputError, RowError
from posterity.partitions.streams import LazyColumn, PartitionFunction, tree_reduce

type Blocks = dict[str, list[Delayed]]

_SHUFFLE_TASK = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")  # their row order differs between runs


@dataclass(frozen=True)
class _Subtotal:
    """The summary of some rows, or their first error.

    Attributes:
        row_count: gives an error its global row index.
        is_aligned: whether the columns have equal lengths in every partition.
        index_differences: for each pair of Series whose pandas indexes differ in some partition, the
            difference of their checksums. It sums to 0 if one index is a permutation of the other.
    """

    row_count: int
    summary: Any = None
    error: RowError | None = None
    is_aligned: bool = True
    index_differences: tuple[tuple[tuple[str, str], int], ...] = ()

    def __add__(self, other: _Subtotal) -> _Subtotal:
        row_count = self.row_count + other.row_count
        if not (self.is_aligned and other.is_aligned):
            return _Subtotal(row_count, is_aligned=False)
        if self.error:
            return _Subtotal(row_count, error=self.error)
        if other.error:
            return _Subtotal(row_count, error=RowError(other.error.reason, self.row_count + other.error.row))
        differences = dict(self.index_differences)
        for pair, difference in other.index_differences:
            differences[pair] = differences.get(pair, 0) + difference
        return _Subtotal(
            row_count, self.summary + other.summary, index_differences=tuple(differences.items())
        )


def reduce_dask_columns[S](call: PartitionFunction[S], columns: dict[str, ColumnLike]) -> S:
    """Return the sum of the results of `call` over the partitions. Rows are matched by position."""
    for name, column in columns.items():
        if isinstance(column, LazyColumn):
            raise InputError(f"{name} is a column of a file, which cannot be combined with Dask columns")
        if getattr(column, "ndim", 1) != 1:
            raise InputError(f"{name} must be one column, but has {column.ndim} dimensions; choose a column")
    _check_same_shuffles(columns)
    blocks = _get_blocks({name: column for name, column in columns.items() if is_dask(column)})
    # Columns of one table have equal partitions. Trying that first saves a pass to count their rows.
    may_be_aligned = len(blocks) == len(columns) and len({len(column) for column in blocks.values()}) == 1
    total = _compute_total(call, blocks) if may_be_aligned else None
    if total is None or not total.is_aligned:
        blocks = _align_blocks(columns, blocks)
        total = _compute_total(call, blocks)
    if total.error and getattr(total.error.reason, "code", "") == AMBIGUOUS_TIME:
        total = _compute_total(
            call, {name: _parse_dates(name, columns[name], blocks[name]) for name in blocks}
        )
    if total.error:
        raise total.error
    for (first, second), difference in total.index_differences:
        if difference % 2**64 == 0:
            raise InputError(
                f"{first} and {second} have the same index in another order, and Dask columns are matched by "
                "position; pass columns of one frame"
            )
    return total.summary


def _parse_dates(name: str, column: ColumnLike, blocks: list[Delayed]) -> list[Delayed]:
    """Convert text dates with the order of day and month that any partition determines."""
    if infer_kind(column) is not ColumnKind.DATE:
        return blocks
    orders = set(dask.compute(*map(dask.delayed(find_date_order), blocks))) - {None}
    if len(orders) != 1:
        return blocks
    convert_block = partial(convert_times, name=name, kind=ColumnKind.DATE, day_first=orders.pop())
    return list(map(dask.delayed(convert_block), blocks))


def _check_same_shuffles(columns: dict[str, ColumnLike]) -> None:
    """Reject columns that are matched by position although only some of them were shuffled."""
    if len(columns) < 2:
        return
    shuffles = {name: _find_shuffles(name, column) for name, column in columns.items()}
    shuffled = max(shuffles, key=lambda name: len(shuffles[name]))
    for name, operations in shuffles.items():
        if operations != shuffles[shuffled]:
            raise InputError(
                f"{shuffled} comes from a shuffled frame (shuffle, merge, set_index, sort_values), but "
                f"{name} does not, so their rows may be in different orders; add it to the frame "
                "before the shuffle, and pass the frame's own columns"
            )


def _find_shuffles(name: str, column: ColumnLike) -> frozenset[str]:
    """Return the names of the operations that reordered the rows of `column`."""
    if not is_dask(column):
        return frozenset()
    if not type(column).__module__.startswith("dask.dataframe"):
        # An array or a bag that was made from a frame has its own copy of the frame's shuffle.
        if any(_SHUFFLE_TASK.match(key_split(key)) for key in column.dask):
            raise InputError(
                f"{name} was taken out of a shuffled frame, so its rows may be in another order than those "
                "of the other columns; pass the frame's own columns, or call .persist() on the frame first"
            )
        return frozenset()
    from dask.dataframe.dask_expr._merge import Merge
    from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues, ShuffleBase

    operations = column.expr.find_operations((ShuffleBase, Merge, BaseSetIndexSortValues))
    return frozenset(operation._name for operation in operations)


def _get_blocks(columns: dict[str, ColumnLike]) -> Blocks:
    """Return each column's partitions, such that the tasks which the columns share run once.

    Optimised separately, each column would get its own shuffle, and so its own row order.
    """
    if len(columns) < 2:
        return {name: list(column.to_delayed()) for name, column in columns.items()}
    if all(hasattr(column, "loc") for column in columns.values()):
        from dask.dataframe import concat
        from dask.dataframe.dask_expr._expr import are_co_aligned

        if are_co_aligned(*(column.expr for column in columns.values())):
            frame = concat([column.to_frame(name=name) for name, column in columns.items()], axis=1)
            partitions = frame.to_delayed()
            return {name: [partition[name] for partition in partitions] for name in columns}
    return {name: list(column.to_delayed(optimize_graph=False)) for name, column in columns.items()}


def _compute_total(call: PartitionFunction[object], blocks: Blocks) -> _Subtotal:
    names = list(blocks)

    def compute_subtotal(*values: ColumnLike) -> _Subtotal:
        partition = {name: _materialize(value) for name, value in zip(names, values, strict=True)}
        row_count = len(partition[names[0]])
        if any(len(value) != row_count for value in partition.values()):
            return _Subtotal(row_count, is_aligned=False)
        try:
            return _Subtotal(row_count, call(partition), index_differences=_compare_indexes(partition))
        except RowError as error:
            return _Subtotal(row_count, error=error)

    task = dask.delayed(compute_subtotal, pure=False)
    subtotals = [task(*partition) for partition in zip(*blocks.values(), strict=True)]
    return tree_reduce(subtotals, dask.delayed(operator.add, pure=False)).compute()


def _compare_indexes(partition: dict[str, ColumnLike]) -> tuple[tuple[tuple[str, str], int], ...]:
    """Return order-independent checksum differences between the first pandas index and unequal ones."""
    indexes = {name: column.index for name, column in partition.items() if has_index(column)}
    if len(indexes) < 2:
        return ()
    from pandas.util import hash_pandas_object

    (first_name, first), *other_indexes = indexes.items()
    return tuple(
        ((first_name, name), int(hash_pandas_object(first).sum()) - int(hash_pandas_object(index).sum()))
        for name, index in other_indexes
        if not index.equals(first)
    )


def _align_blocks(columns: dict[str, ColumnLike], blocks: Blocks) -> Blocks:
    """Split every column at the partition boundaries of all, so that no partitions have to be joined."""
    (lengths,) = dask.compute({name: _get_lengths(columns[name], blocks[name]) for name in blocks})
    check_same_length(
        **{name: range(sum(lengths[name])) if name in blocks else columns[name] for name in columns}
    )
    starts = {name: [0, *accumulate(lengths[name])] for name in blocks}
    ranges = list(pairwise(sorted(set().union(*starts.values())))) or [(0, 0)]

    def slice_column(name: str, start: int, stop: int) -> Delayed:
        if name not in blocks:
            return dask.delayed(_slice_rows(columns[name], start, stop), traverse=False)
        block = int(np.searchsorted(starts[name][:-1], start, side="right")) - 1
        offset = starts[name][block]
        return dask.delayed(_slice_rows)(blocks[name][block], start - offset, stop - offset)

    return {name: [slice_column(name, start, stop) for start, stop in ranges] for name in columns}


def _get_lengths(column: ColumnLike, blocks: list[Delayed]) -> Sequence[int | Delayed]:
    chunks = getattr(column, "chunks", None)
    if isinstance(chunks, tuple) and np.isfinite(chunks[0]).all():
        return chunks[0]
    return [dask.delayed(_count_rows)(block) for block in blocks]


def _materialize(block: ColumnLike) -> ColumnLike:
    return list(block) if isinstance(block, Iterator) else block


def _count_rows(block: ColumnLike) -> int:
    return sum(1 for _ in block) if isinstance(block, Iterator) else len(block)


def _slice_rows(column: ColumnLike, start: int, stop: int) -> ColumnLike:
    return (column.iloc if has_index(column) else _materialize(column))[start:stop]
