"""Side-by-side timing, and the rows in which every suite prints its figures.

print_heading("Weibull")
ours, peer = time_calls(lambda: po.fit(x, "weibull"), lambda: stats.weibull_min.fit(x, floc=0))
print_row("n=100, against SciPy", ours, peer, faster=5)
"""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

POSTERITY = [sys.executable, "-m", "posterity"]
missed_targets: list[str] = []

# Linux starts a child's peak memory at its parent's size, so a small process must spawn it.
_LAUNCHER = """
import os, resource, subprocess, sys, time
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, as the peers do
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
seconds = time.perf_counter() - start
print("\\n", seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="", file=sys.stderr)
sys.exit(status)
"""
_LIFELINES_TIMER = """
import json, sys, timeit, lifelines, pandas
table = pandas.DataFrame(json.load(sys.stdin))
print(min(timeit.repeat(sys.argv[1], number=1, repeat=7, globals=globals())))
"""


class Process(NamedTuple):
    """A whole process: its best wall time, its peak resident memory, and what it printed."""

    seconds: float
    megabytes: float
    stdout: str


def time_calls(*calls: Callable[[], object], repeat: int = 7, budget: float = 5.0) -> list[float]:
    """Return each call's minimum time in seconds. Runs are interleaved, so system load affects all alike.

    A call is repeated `repeat` times, or until it has used `budget` seconds; quick ones run more often.
    """
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeat):
        for call, durations in zip(calls, times, strict=True):
            deadline = time.perf_counter() + 0.02
            while sum(durations) < budget:
                start = time.perf_counter()
                call()
                durations.append(time.perf_counter() - start)
                if time.perf_counter() > deadline:
                    break
    return [min(durations) for durations in times]


def time_call(call: Callable[[], object], *, repeat: int = 7, budget: float = 5.0) -> float:
    """Return the minimum time of `call`, in seconds."""
    return time_calls(call, repeat=repeat, budget=budget)[0]


def time_processes(*commands: Sequence[object], repeat: int = 3) -> list[Process]:
    """Time whole processes in turn, such as `[*POSTERITY, "fit", path]`. One that fails raises."""
    rounds = [[_run_process(command) for command in commands] for _ in range(repeat)]
    return [
        min(runs)._replace(megabytes=max(run.megabytes for run in runs)) for runs in zip(*rounds, strict=True)
    ]


def check_installed(module: str, python: str | None = sys.executable) -> bool:
    """Return whether the interpreter `python` has the peer `module`; if not, print that it is skipped."""
    script = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    is_installed = python is not None and subprocess.run([python, "-c", script]).returncode == 0
    if not is_installed:
        print(f"  skipped: {module} is not installed" + (f" for {python}" if python else ""), flush=True)
    return is_installed


def time_lifelines(python: str | None, statement: str, **columns: np.ndarray) -> float | None:
    """Return the best time of `statement` on a `table` of `columns`, run by the interpreter `python`.

    lifelines pins an old pandas, so it has an environment of its own. The result is None without one.
    """
    if python is None or not check_installed("lifelines", python):
        return None
    table = json.dumps({name: values.tolist() for name, values in columns.items()})
    process = subprocess.run(
        [python, "-c", _LIFELINES_TIMER, statement], input=table, capture_output=True, text=True, check=True
    )
    return float(process.stdout)


def print_heading(title: str) -> None:
    """Print the header of a table."""
    print(f"\n{title}\n{_format_line('case', 'ours', 'peer', 'ratio', 'target', '')}", flush=True)


def print_row(
    case: str,
    measured: float,
    peer: float | None = None,
    *,
    unit: str = "s",
    faster: float | None = None,
    within: float | None = None,
    at_most: float | None = None,
    at_least: float | None = None,
) -> bool:
    """Print one figure beside its peer's and its target, and return whether the target is met.

    Args:
        unit: "s" for seconds, which are scaled to suit; any other is printed as given.
        faster: The target for `peer / ours`, the ratio that is printed by default.
        within: The limit for `ours / peer`, which is then the ratio printed.
        at_most, at_least: A target for our figure itself, in its unit.
    """
    ratio = math.nan if not (peer and measured) else peer / measured if within is None else measured / peer
    targets = {}
    if faster is not None:
        targets[f">= {faster:g}x"] = ratio >= faster
    if within is not None:
        targets[f"<= {within:g}x"] = ratio <= within
    if at_most is not None:
        targets[f"<= {_format_amount(at_most, unit)}"] = measured <= at_most
    if at_least is not None:
        targets[f">= {_format_amount(at_least, unit)}"] = measured >= at_least
    met = all(targets.values())
    if not met:
        missed_targets.append(case)
    has_ratio = math.isfinite(ratio) and (unit in ("s", "MB") or faster is not None or within is not None)
    cells = _format_amount(measured, unit), _format_amount(peer, unit), f"{ratio:,.2f}x" if has_ratio else ""
    print(
        _format_line(case, *cells, ", ".join(targets), ("met" if met else "MISSED") if targets else ""),
        flush=True,
    )
    return met


def _run_process(command: Sequence[object]) -> Process:
    arguments = [str(word) for word in command]
    completed = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *arguments], capture_output=True, text=True
    )
    if completed.returncode:
        raise RuntimeError(f"{' '.join(arguments)} exited with {completed.returncode}:\n{completed.stderr}")
    seconds, peak = completed.stderr.split()[-2:]
    return Process(
        float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, completed.stdout
    )


def _format_amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-4 else (value * 1e6, "us")
    return f"{value:,.0f} {unit}".strip() if abs(value) >= 1000 else f"{value:.4g} {unit}".strip()


def _format_line(case: str, measured: str, peer: str, ratio: str, target: str, verdict: str) -> str:
    return f"  {case:<52} {measured:>11} {peer:>11} {ratio:>10}  {target:<12} {verdict}".rstrip()
