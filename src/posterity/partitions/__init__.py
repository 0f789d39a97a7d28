"""Reduce columns to one summary, wherever their rows are stored: in memory, in files or in Dask."""

from collections.abc import Callable, Iterator

from posterity.columns import ColumnLike, align_series, is_dask
from posterity.partitions.arguments import PartitionCall, enable_caching, is_partitioned
from posterity.partitions.streams import (
    LazyColumn,
    Partition,
    Progress,
    RowSource,
    Shard,
    map_locally,
    tree_reduce,
)
from posterity.partitions.threads import get_core_count, imap_in_threads

__all__ = [
    "LazyColumn",
    "Partition",
    "Progress",
    "RowSource",
    "Shard",
    "enable_caching",
    "get_core_count",
    "imap_in_threads",
    "is_partitioned",
    "map_partitions",
    "reduce_partitions",
    "tree_reduce",
]


def reduce_partitions[S](summarize: Callable[..., S], /, **columns: ColumnLike) -> S:
    """Return the sum of `summarize(**partition)` over the partitions of the columns.

    Columns in memory are one partition, in which pandas indexes are aligned. Scalars and None are passed to
    every call unchanged; bind any other setting with `functools.partial`. A `Between` or a dict may hold
    columns. Partitions may be empty, and are added in order, as a balanced tree. A `RowError` is re-raised
    with the global row index, or with the file and line.
    """
    if not any(map(is_partitioned, columns.values())):
        return summarize(**align_series(columns))
    call, inputs = PartitionCall.from_arguments(summarize, columns)
    if any(map(is_dask, inputs.values())):
        from posterity.partitions.dask_columns import reduce_dask_columns

        return reduce_dask_columns(call, inputs)
    source = RowSource.from_columns(inputs)
    if source.scheduler:
        from posterity.partitions.cluster import reduce_on_cluster

        return reduce_on_cluster(call, inputs, source)
    return tree_reduce(map_locally(call, inputs, source))


def map_partitions[S](function: Callable[..., S], /, **columns: ColumnLike) -> Iterator[S]:
    """Yield `function(**partition)` for each partition of file columns, in order, using all cores."""
    call, inputs = PartitionCall.from_arguments(function, columns)
    source = RowSource.from_columns(inputs)
    if source.scheduler:
        from posterity.partitions.cluster import map_on_cluster

        return map_on_cluster(call, inputs, source)
    return map_locally(call, inputs, source)
