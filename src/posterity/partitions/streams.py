"""Columns that are read one partition at a time: the protocols of a reader, and local execution."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import Any, Protocol

from posterity.columns import ColumnLike, DeferredColumn
from posterity.errors import InputError, Message, RowError
from posterity.partitions.cache import ColumnCache, SpilledValues, SpillFile
from posterity.partitions.threads import imap_in_threads

# Takes the total amount of work, and returns a context that yields a callback for each completed amount.
type Progress = Callable[[float], AbstractContextManager[Callable[[float], None]]]
type PartitionFunction[S] = Callable[[dict[str, ColumnLike]], S]


class Partition(Protocol):
    """A batch of rows that fits in memory."""

    @property
    def size(self) -> float:
        """Its portion of the size of its shard."""

    def read_columns(self, requests: Mapping[str, Any]) -> dict[str, ColumnLike]:
        """Return these rows of each requested column."""

    def describe_error(self, row: int, reason: str) -> Message:
        """Return `reason` with the location of the row, such as "weights.csv, line 7"."""


class Shard(Protocol):
    """Rows that one worker can read independently, such as a file. It is cheap to pickle."""

    @property
    def size(self) -> float:
        """The amount of work, in bytes on disk."""

    def iter_partitions(self) -> Iterator[Partition]:
        """Yield one partition or more, in order. Each call starts from the beginning."""

    def split_shard(self) -> Sequence[Shard]:
        """Return the same rows as smaller shards, if that is possible."""


def ignore_progress(total: float) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda amount: None)


@dataclass(frozen=True, eq=False)
class RowSource:
    """The rows behind some lazy columns, and the address of the Dask scheduler that should read them."""

    shards: Sequence[Shard]
    scheduler: str | None = None
    progress: Progress = ignore_progress

    @staticmethod
    def from_columns(columns: Mapping[str, ColumnLike]) -> RowSource:
        """Return the source that all `columns` share."""
        sources = {column.source if isinstance(column, LazyColumn) else None for column in columns.values()}
        source = sources.pop()
        if sources or source is None:
            raise InputError(f"{' and '.join(columns)} must all be columns of the same files")
        return source

    @property
    def size(self) -> float:
        return sum(shard.size for shard in self.shards)

    def iter_partitions(self) -> Iterator[Partition]:
        return chain.from_iterable(shard.iter_partitions() for shard in self.shards)


class LazyColumn(DeferredColumn):
    """A column of a `RowSource`. `request` is passed to `Partition.read_columns`, and is cheap to pickle."""

    source: RowSource
    request: Any

    @property
    def cache(self) -> ColumnCache | None:
        """Where a pass keeps the partitions for later passes; None if reading them again is cheap."""
        return None


def get_requests(columns: Mapping[str, LazyColumn]) -> dict[str, Any]:
    return {name: column.request for name, column in columns.items()}


def process_partition[S](call: PartitionFunction[S], requests: Mapping[str, Any], partition: Partition) -> S:
    """Read a partition and apply `call` to it. A `RowError` is reported with the row's location."""
    try:
        return call(partition.read_columns(requests))
    except RowError as error:
        raise InputError(partition.describe_error(error.row, error.reason)) from None


def map_locally[S](
    call: PartitionFunction[S], columns: Mapping[str, LazyColumn], source: RowSource
) -> Iterator[S]:
    """Yield the result of `call` for each partition, in order, holding one per core plus one in memory."""
    caches = {
        name: column.cache for name, column in columns.items() if column.cache and column.cache.is_enabled
    }
    is_cacheable = len(caches) == len(columns)
    if is_cacheable and all(cache.partitions for cache in caches.values()):
        results = _map_cached(call, caches, source)
    else:
        results = _map_source(call, get_requests(columns), source, caches if is_cacheable else {})
    with source.progress(source.size) as report_progress:
        for size, result in results:
            yield result
            report_progress(size)


def _map_source[S](
    call: PartitionFunction[S],
    requests: Mapping[str, Any],
    source: RowSource,
    caches: Mapping[str, ColumnCache],
) -> Iterator[tuple[float, S]]:
    """Read the partitions. If the pass completes, `caches` receive them."""
    spill_file = SpillFile.create(source.size) if caches else None
    stored: dict[str, list[tuple[float, SpilledValues]]] = {name: [] for name in caches}

    def run_task(partition: Partition) -> tuple[float, S, dict[str, SpilledValues | None]]:
        handles: dict[str, SpilledValues | None] = {}

        def store_and_call(values: dict[str, ColumnLike]) -> S:
            handles.update(
                {name: spill_file.store_values(values[name]) for name in caches} if spill_file else {}
            )
            return call(values)

        return partition.size, process_partition(store_and_call, requests, partition), handles

    partition_count = 0
    for size, result, handles in imap_in_threads(run_task, source.iter_partitions()):
        partition_count += 1
        for name, handle in handles.items():
            stored[name] += [(size, handle)] if handle else []
        yield size, result
    for name, cache in caches.items():
        cache.partitions = stored[name] if len(stored[name]) == partition_count else []


def _map_cached[S](
    call: PartitionFunction[S], caches: Mapping[str, ColumnCache], source: RowSource
) -> Iterator[tuple[float, S]]:
    partitions = {name: cache.partitions for name, cache in caches.items()}
    sizes = [size for size, _ in next(iter(partitions.values()))]

    def run_task(index: int) -> tuple[float, S]:
        try:
            return sizes[index], call(
                {name: stored[index][1].load_values() for name, stored in partitions.items()}
            )
        except RowError as error:
            partition = next(islice(source.iter_partitions(), index, None))
            raise InputError(partition.describe_error(error.row, error.reason)) from None

    return imap_in_threads(run_task, iter(range(len(sizes))))


def tree_reduce[S](summaries: Iterable[S], add: Callable[[S, S], S] = operator.add) -> S:
    """Add `summaries` in order as a balanced tree, whose shape depends only on their number."""
    subtotals: list[S] = []
    for count, summary in enumerate(summaries, 1):
        while count % 2 == 0:
            summary, count = add(subtotals.pop(), summary), count // 2
        subtotals.append(summary)
    return reduce(lambda right, left: add(left, right), reversed(subtotals))
