"""The CPU time of the manual's calls, at random sizes up to 10,000 rows and on random simulated data.

Prints each call that takes over a second, and then how time and peak memory grow with a tenfold size.
Each result is asked a random third of its questions. `--seed` draws other sizes, data and questions, and
`--full` asks every question at 10,000 rows. Calls are source text, as for `timeit`, in `latency_cases.py`.
"""

import argparse
import compileall
import contextlib
import math
import resource
import signal
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import posterity as po
from benchmarks import latency_cases as cases
from benchmarks.timing import POSTERITY, print_heading, print_row

MAX_SECONDS, TIMEOUT_SECONDS = 1.0, 3
MIN_ROWS, MAX_ROWS = 40, 10_000
MAX_GROWTH = 15  # for a tenfold size: n log n, and cache misses
MIN_GROWTH_SECONDS, MIN_GROWTH_MEGABYTES = 0.02, 2.0  # smaller baselines are mostly noise


class CpuTimeout(BaseException):
    """Not an `Exception`, so that the code under test cannot catch it."""


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        print_heading(f"Calls over {MAX_SECONDS:g} s of CPU time; each is stopped at {TIMEOUT_SECONDS} s")
        warm_up()
        seconds = []
        for index, (constructor, questions) in enumerate(cases.CALLS):
            rng = np.random.default_rng([options.seed, index])
            row_count = MAX_ROWS if options.full else draw_row_count(rng)
            variables = cases.simulate_variables(row_count, rng)
            selected = [question for question in questions if options.full or rng.random() < 1 / 3]
            seconds += time_case(constructor, selected, variables)
        rng = np.random.default_rng(options.seed)
        seconds += time_commands(
            cases.simulate_variables(MAX_ROWS if options.full else draw_row_count(rng), rng)
        )
        slow_count, median = sum(value > MAX_SECONDS for value in seconds), np.nanmedian(seconds)
        print(f"  {slow_count} of {len(seconds)} calls; the median call takes {1e3 * median:.0f} ms")
        print_heading("Time and peak memory at ten times the size, beside those at the size")
        for source, dimension, size in cases.GROWTH:
            print_growth(source, dimension, size)


def draw_row_count(rng: np.random.Generator) -> int:
    """Return a log-uniform size, or for a quarter of the calls the largest."""
    return min(round(MIN_ROWS * (MAX_ROWS / MIN_ROWS) ** rng.uniform(0, 4 / 3)), MAX_ROWS)


def warm_up() -> None:
    """Import the libraries and compile the kernels that posterity loads on first use."""
    variables = cases.simulate_variables(100, np.random.default_rng(0))
    for source in cases.WARM_UP:
        eval(source, variables)


def time_case(constructor: str, questions: list[str], variables: dict[str, Any]) -> list[float]:
    """Time `constructor`, and then each of the `questions` about its result, which they call `fit`."""
    label = f"{constructor}, n={variables['n']:,}"
    variables["fit"], seconds = time_source(constructor, variables)
    times = {label: seconds}
    if variables["fit"] is not None:
        times |= {f"{label}: {question}": time_source(question, variables)[1] for question in questions}
    for name, seconds in times.items():
        if seconds > MAX_SECONDS:
            print_row(name, seconds, at_most=MAX_SECONDS)
    return list(times.values())


def time_source(source: str, variables: dict[str, Any]) -> tuple[object, float]:
    """Return the value of `source` and its CPU time. The value is None after a timeout or a refusal."""
    start, value = time.process_time(), None
    with contextlib.suppress(CpuTimeout, po.NoAnswerError), limit_cpu_time(TIMEOUT_SECONDS):
        try:
            result = eval(source, variables)
            if isinstance(result, po.Belief):  # beliefs are lazy
                result.median(), result.interval()
            value = result
        except po.InputError as error:
            print(f"  refused: {source}, n={variables['n']:,}: {error}")
    return value, time.process_time() - start


@contextlib.contextmanager
def limit_cpu_time(seconds: float) -> Iterator[None]:
    def raise_timeout(*_: object) -> None:
        raise CpuTimeout

    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def time_commands(variables: dict[str, Any]) -> list[float]:
    """Time whole processes, with their start-up. An installed package has its bytecode, so compile that."""
    compileall.compile_dir(po.__path__[0], quiet=1)
    pl.DataFrame(variables["data"]).with_columns(text=pl.Series(variables["texts"])).write_csv("data.csv")
    times = []
    for command in cases.COMMANDS:
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        limit = f'ulimit -t {TIMEOUT_SECONDS}; exec "$@" {command}'
        process = subprocess.run(["sh", "-c", limit, "sh", *POSTERITY], capture_output=True, text=True)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
        label = f"posterity {command}, n={variables['n']:,}"
        if process.returncode > 0:
            print(f"  refused: {label}: {process.stderr.strip()}")
        if times[-1] > MAX_SECONDS:
            print_row(label, times[-1], at_most=MAX_SECONDS)
    return times


def print_growth(source: str, dimension: str, size: int) -> None:
    """Compare `source` at `size` and at ten times that. With more levels, each keeps its 20 rows."""
    seconds, megabytes = [], []
    for count in (size, 10 * size):
        row_count, level_count = (count, None) if dimension == "rows" else (20 * count, count)
        variables = cases.simulate_variables(row_count, np.random.default_rng(0), level_count)
        value, duration = time_source(source, variables)
        seconds.append(duration)
        if value is None:
            print_row(f"{source}, {count:,} {dimension}: no result", duration, at_most=MAX_SECONDS)
            return
        tracemalloc.start()  # it sees NumPy's arrays, and slows the call, which is therefore repeated
        time_source(source, variables)
        megabytes.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    print(f"  {source}")
    for (small, large), unit, floor in (
        (seconds, "s", MIN_GROWTH_SECONDS),
        (megabytes, "MB", MIN_GROWTH_MEGABYTES),
    ):
        limit = math.ceil(MAX_GROWTH * max(floor / small, 1))
        print_row(f"  {10 * size:,} {dimension}, beside {size:,}", large, small, unit=unit, within=limit)
