"""Read and reduce the shards of files on the workers of a Dask cluster."""

import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from posterity import __version__
from posterity.errors import InputError
from posterity.partitions.streams import (
    LazyColumn,
    PartitionFunction,
    RowSource,
    Shard,
    get_requests,
    process_partition,
    tree_reduce,
)

if TYPE_CHECKING:
    from distributed import Client, Future


CONNECT_TIMEOUT_SECONDS = 20  # for the scheduler, and then for its first worker
MAX_SHARDS_PER_TASK = 16
MIN_TASKS_PER_THREAD = 8  # so that the workers finish together


def reduce_on_cluster[S](
    call: PartitionFunction[S], columns: Mapping[str, LazyColumn], source: RowSource
) -> S:
    """Return the sum of the results of `call`. Only summaries are transferred, and the workers add them."""
    with _connect_client(source) as (client, shards), source.progress(source.size) as report_progress:
        from distributed import as_completed

        function = _broadcast_function(client, partial(process_partition, call, get_requests(columns)))
        tasks = _group_shards(shards, sum(client.nthreads().values()))
        leaves = client.map(_reduce_shards, tasks, function=function, pure=False)
        sizes = {
            leaf.key: sum(shard.size for shard in task) for leaf, task in zip(leaves, tasks, strict=True)
        }
        # Additions have priority, and finished summaries are released, so that they do not accumulate.
        total: Any = tree_reduce(leaves, partial(client.submit, operator.add, pure=False, priority=1))
        finished = as_completed(leaves, loop=client.loop)
        del leaves
        for leaf in finished:
            if leaf.status == "error":
                leaf.result()
            report_progress(sizes[leaf.key])
        return total.result()


def map_on_cluster[S](
    call: PartitionFunction[S], columns: Mapping[str, LazyColumn], source: RowSource
) -> Iterator[S]:
    """Yield the call's result for each partition, in order, with two tasks per thread in flight."""
    with _connect_client(source) as (client, shards), source.progress(source.size) as report_progress:
        function = _broadcast_function(client, partial(process_partition, call, get_requests(columns)))
        prefetch_count = 2 * sum(client.nthreads().values())
        pending = deque(shards)
        running: deque[tuple[float, Future]] = deque()
        while pending or running:
            while pending and len(running) <= prefetch_count:
                shard = pending.popleft()
                running.append((shard.size, client.submit(_map_shard, function, shard, pure=False)))
            size, future = running.popleft()
            yield from future.result()
            report_progress(size)


@contextmanager
def _connect_client(source: RowSource) -> Iterator[tuple[Client, list[Shard]]]:
    """Yield a client, and the small shards into which the workers have split the source."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--scheduler needs the dask extra: run pip install ".[dask]" in a clone of posterity, '
            "here and on every worker"
        ) from None
    address = source.scheduler
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({error}); start one with `dask scheduler`"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"the scheduler has no workers; start one with `dask worker {address}`"
            ) from None
        try:
            _check_versions(client)
            splits = client.gather([client.submit(shard.split_shard, pure=False) for shard in source.shards])
            yield client, [shard for split in splits for shard in split]
        except distributed.KilledWorker:
            raise InputError("one batch killed several workers in turn; give them more memory") from None
        except distributed.CancelledError, distributed.comm.CommClosedError:
            raise InputError(f"lost the scheduler at {address}; start it again and repeat") from None


def _check_versions(client: Client) -> None:
    """A worker that cannot import a task would leave the command waiting, so check first."""

    def get_version() -> str | None:
        try:
            return __import__("posterity").__version__
        except ImportError:
            return None

    versions = {
        "the scheduler": client.run_on_scheduler(get_version),
        **client.run(get_version, on_error="ignore"),
    }
    for node, remote_version in versions.items():
        if remote_version != __version__:
            installed = f"posterity {remote_version}" if remote_version else "no posterity"
            raise InputError(
                f"{node} has {installed}; install version {__version__} on the scheduler and on every worker"
            )


def _broadcast_function(client: Client, function: Callable[..., object]) -> Future:
    """Send `function` as a task, which unlike scattered data survives the loss of its worker."""
    return client.submit(lambda: function, pure=False)


def _group_shards(shards: list[Shard], thread_count: int) -> list[list[Shard]]:
    """Group shards into tasks. A power of two per task preserves the reduction tree, and so the sum."""
    length = 1
    while length < MAX_SHARDS_PER_TASK and len(shards) >= 2 * length * MIN_TASKS_PER_THREAD * thread_count:
        length *= 2
    return [shards[start : start + length] for start in range(0, len(shards), length)]


def _reduce_shards[S](shards: list[Shard], function: Callable[..., S]) -> S:
    return tree_reduce(function(partition) for shard in shards for partition in shard.iter_partitions())


def _map_shard[S](function: Callable[..., S], shard: Shard) -> list[S]:
    return [function(partition) for partition in shard.iter_partitions()]
