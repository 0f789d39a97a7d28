"""Progress bars on standard error, shown only in a terminal and only for work that outlasts a delay."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING

from posterity.display.terminal import escape_controls

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

DELAY_SECONDS = 1.0


@dataclass(eq=False)
class _Task:
    description: str
    total: float | None
    completed: float = 0.0
    start_time: float = field(default_factory=time.monotonic)
    identifier: TaskID | None = None


class _Display:
    """The bars of all running tasks. A terminal has room for one such display, so all threads share it."""

    def __init__(self) -> None:
        self.tasks: list[_Task] = []
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._bars: Progress | None = None

    def add_task(self, task: _Task) -> None:
        with self._lock:
            self.tasks.append(task)
            if self._bars:
                self._add_bar(self._bars, task)
            elif not self._timer:
                self._timer = threading.Timer(DELAY_SECONDS, self._start)
                self._timer.daemon = True
                self._timer.start()

    def advance_task(self, task: _Task, amount: float) -> None:
        with self._lock:
            task.completed += amount
            if self._bars and task.identifier is not None:
                self._bars.update(task.identifier, completed=task.completed)

    def remove_task(self, task: _Task) -> None:
        with self._lock:
            self.tasks.remove(task)
            if self._bars and task.identifier is not None:
                self._bars.remove_task(task.identifier)
            task.identifier = None
            if not self.tasks and self._timer:
                self._timer.cancel()
                if self._bars:
                    self._bars.stop()
                self._timer = self._bars = None

    def _start(self) -> None:
        from rich import progress
        from rich.console import Console

        with self._lock:
            if threading.current_thread() is not self._timer:  # its tasks ended during the imports
                return
            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                get_time=time.monotonic,
            )
            for task in self.tasks:
                self._add_bar(self._bars, task)
            self._bars.start()

    @staticmethod
    def _add_bar(bars: Progress, task: _Task) -> None:
        description, completed = escape_controls(task.description), int(task.completed)
        task.identifier = bars.add_task(description, total=task.total, completed=completed)
        bars.tasks[-1].start_time = task.start_time


_display = _Display()


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a bar for the block, and erase it at the end.

        with show_progress("Reading", total=size) as advance:
            for batch in batches:
                advance(len(batch))

    `advance` may be called from any thread. Without a `total` the bar pulses beside the elapsed time, and is
    left out if another is running.
    """
    if not (sys.stderr and sys.stderr.isatty()) or (total is None and _display.tasks):
        yield lambda amount: None
        return
    task = _Task(description, total)
    _display.add_task(task)
    try:
        yield lambda amount: _display.advance_task(task, amount)
    finally:
        _display.remove_task(task)


def with_progress[**P, R](description: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function with `show_progress`. Warnings skip this wrapper's frame, unlike contextlib's."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call_with_progress(*arguments: P.args, **options: P.kwargs) -> R:
            with show_progress(description):
                return function(*arguments, **options)

        return call_with_progress

    return decorate
