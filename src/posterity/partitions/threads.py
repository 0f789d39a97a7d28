"""The thread pool."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future

_in_pool = ContextVar("in_pool", default=False)


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def run_in_background[S](tasks: Iterable[Callable[[], S]]) -> list[Future[S]]:
    """Start the tasks in order on one more thread, while the caller goes on with its own work."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1)
    futures = [pool.submit(copy_context().run, task) for task in tasks]
    pool.shutdown(wait=False)
    return futures


def imap_in_threads[T, S](function: Callable[[T], S], items: Iterable[T]) -> Iterator[S]:
    """Yield `function(item)` for each item, in order, working on all cores.

    An iterator is read only one item per core ahead, so it may be larger than memory. The threads inherit
    `np.errstate`. A single item, or a nested call, runs on the caller's thread.
    """
    prefetch_count = len(items) if isinstance(items, Sized) else get_core_count()
    items = iter(items)
    first_items = deque(islice(items, 2))
    is_single = len(first_items) < 2
    # Popping releases each item once it is used.
    items = chain((first_items.popleft() for _ in range(len(first_items))), items)
    if is_single or _in_pool.get() or get_core_count() < 2:
        yield from map(function, items)
        return

    from concurrent.futures import ThreadPoolExecutor

    def run_task(item: T) -> S:
        _in_pool.set(True)
        return function(item)

    pool = ThreadPoolExecutor(get_core_count())  # made per call, so that it never has to survive a fork
    running: deque[Future[S]] = deque()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, run_task, item))
            if len(running) > prefetch_count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
