"""Measure posterity beside its peers. A suite is a module of this package with `run(options)`."""

import argparse
import os
import platform
import warnings
from importlib import import_module, metadata
from pathlib import Path

from benchmarks import timing
from posterity import PosterityWarning

SUITES = [
    "measurements",
    "regression",
    "predictions",
    "pooling",
    "mixed",
    "curves",
    "counts",
    "experiments",
    "text",
    "files",
    "scale",
    "mixed_scale",
    "latency",
]
_PACKAGES = ["posterity", "numpy", "scipy", "polars", "numba", "pandas", "scikit-learn", "dask"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument(
        "--corpora",
        type=Path,
        metavar="DIRECTORY",
        help="one directory per corpus, with train.csv and test.csv",
    )
    parser.add_argument("--nist", type=Path, metavar="DIRECTORY", help="NIST's nonlinear regression problems")
    parser.add_argument(
        "--bambi", metavar="PYTHON", help="the Python of an environment with Bambi and nutpie"
    )
    parser.add_argument("--lifelines", metavar="PYTHON", help="the Python of an environment with lifelines")
    parser.add_argument("--seed", type=int, default=0, help="of the random sizes in the latency suite")
    parser.add_argument("--full", action="store_true", help="also run the largest, slowest cases")
    options = parser.parse_args()
    for suite in options.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
    if options.corpora and not options.corpora.is_dir():
        parser.error(f"there is no directory {options.corpora}")

    print(_describe_hardware())
    print(
        ", ".join([f"Python {platform.python_version()}", *(f"{p} {metadata.version(p)}" for p in _PACKAGES)])
    )
    warnings.simplefilter("ignore", PosterityWarning)
    for suite in options.suites or SUITES:
        print(f"\n== {suite} ==", flush=True)
        import_module(f"benchmarks.{suite}").run(options)
    print(
        "\nMissed: " + "; ".join(timing.missed_targets)
        if timing.missed_targets
        else "\nNo target was missed."
    )


def _describe_hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = names[0] if names else platform.machine()
    return f"{processor}, {core_count} cores, {memory_gib:.0f} GiB, {platform.system()}"


if __name__ == "__main__":
    main()
