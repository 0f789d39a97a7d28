"""The commands on large files, and on a Dask cluster of this machine.

Every command runs with its address space capped at 2 GB. --full takes 1e8 measurements and 2 GB of text, in
place of 1e7 and 100 MB. Training from a file against scikit-learn's out-of-core recipe is in the text suite.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import polars as pl
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

from benchmarks.text import write_texts
from benchmarks.timing import POSTERITY, print_heading, print_row, time_processes

CAPPED = ["sh", "-c", f'ulimit -v {2 * 10**9 // 1024} && exec "$@"', "capped", *POSTERITY]
WEIBULL = ["--column", "x", "--family", "weibull", "--json"]
MALLOC = {"MALLOC_TRIM_THRESHOLD_": 64 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}
COLUMNS = ["--text", "text", "--label", "label"]

_READ_AND_SORT = """
import sys
import polars as pl
for batch in pl.scan_parquet(sys.argv[1]).select("x").collect_batches(chunk_size=2**19):
    batch["x"].sort()
"""


def run(options: argparse.Namespace) -> None:
    row_count, megabytes = (10**8, 2000) if options.full else (10**7, 100)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        values = [
            _write_measurements(directory / f"{count}.parquet", count)
            for count in (row_count // 10, row_count)
        ]
        texts = [write_texts(directory / f"{size}.csv", size) for size in (megabytes // 10, megabytes)]
        _compare_with_polars(values[1], row_count)
        _measure_scaling(values, texts, directory)
        _compare_worker_counts(values, texts, directory, options.full)


def _compare_with_polars(path: Path, row_count: int) -> None:
    print_heading(f"{row_count:.0e} values from Parquet, against polars reading and sorting each batch")
    measured, peer = time_processes(
        [*CAPPED, "fit", path, *WEIBULL], [sys.executable, "-c", _READ_AND_SORT, path], repeat=2
    )
    fit = json.loads(measured.stdout)
    shape = fit["parameters"]["shape"]
    assert fit["n"] == row_count and abs(shape["mle"] - 1.7) < 5 * shape["se"]
    print_row("fit --family weibull", measured.seconds, peer.seconds, within=3)


def _measure_scaling(values: list[Path], texts: list[Path], directory: Path) -> None:
    print_heading("Ten times the rows, against a tenth of them")
    model = directory / "model"
    jobs = {
        "fit": (values, ["fit"], WEIBULL),
        "compare": (values, ["compare"], ["--column", "x"]),
        "rate": (values, ["rate"], ["--successes", "won", "--by", "arm"]),
        "ab": (values, ["ab"], ["--successes", "won", "--by", "arm"]),
        "categories": (values, ["categories"], ["--column", "arm"]),
        "train": (texts, ["train"], [*COLUMNS, "-o", model]),
        "predict": (texts, ["predict", model], ["-o", directory / "labelled.csv"]),
        "evaluate": (texts, ["evaluate", model], []),
    }
    time_processes(
        [*POSTERITY, "train", texts[0], *COLUMNS, "-o", model], repeat=1
    )  # compiles, unless cached
    for name, (paths, subcommand, arguments) in jobs.items():
        small, large = time_processes(*([*CAPPED, *subcommand, path, *arguments] for path in paths), repeat=1)
        print_row(f"{name}: time", large.seconds, small.seconds, within=11)
        print_row(f"{name}: peak memory", large.megabytes, small.megabytes, unit="MB", within=1.5)


def _compare_worker_counts(values: list[Path], texts: list[Path], directory: Path, full: bool) -> None:
    print_heading("Two single-threaded workers against one, whole command")
    # Several copies of a file make a job long enough to be worth a cluster.
    jobs = {
        "fit": (values, 5 if full else 10, WEIBULL),
        "train": (texts, 1 if full else 4, [*COLUMNS, "-o", directory / "model"]),
    }
    seconds, max_message_bytes = {}, {}
    files = {
        name: [shutil.copyfile(large, directory / f"{name}-{copy}") for copy in range(copies)]
        for name, ((_, large), copies, _) in jobs.items()
    }
    for workers in (1, 2):
        with _start_cluster(workers) as client:
            for name, ((small, _), _, options) in jobs.items():
                command = [*POSTERITY, name, *options, "--scheduler", client.scheduler.address]
                warm_up = [*command, small]
                _, result = time_processes(warm_up, [*command, *files[name]], repeat=1)
                seconds[name, workers] = result.seconds
                max_message_bytes[name] = max(client.run(_pop_max_message_bytes).values())
    for name, (_, copies, _) in jobs.items():
        print_row(f"{name}, {copies} copies of the file", seconds[name, 2], seconds[name, 1], faster=1.6)
        print_row("  the largest message that a worker sent", max_message_bytes[name] / 1e6, unit="MB")


@contextmanager
def _start_cluster(workers: int) -> Iterator[Client]:
    """Start workers on loopback, each pinned to one core, with the settings that the manual gives."""
    with (
        dask.config.set(
            {f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in MALLOC.items()}
        ),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            env={"POLARS_MAX_THREADS": "1"},
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for pid, core in zip(client.run(os.getpid).values(), sorted(os.sched_getaffinity(0)), strict=False):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})
        yield client


def _pop_max_message_bytes(dask_worker) -> int:
    """Return the most bytes sent at once since the last call."""
    log = dask_worker.transfer_outgoing_log
    return max((log.pop()["compressed"] for _ in range(len(log))), default=0)


def _write_measurements(path: Path, row_count: int) -> Path:
    """Write simulated lifetimes, with an experiment's arm and outcome, a million rows at a time."""
    rng, size = np.random.default_rng(0), 10**6

    def simulate_batch():
        arms = pl.Series(["A", "B"]).gather(rng.integers(2, size=size))
        return pl.DataFrame(
            {"x": 1000 * rng.weibull(1.7, size), "arm": arms, "won": rng.random(size) < 0.1}
        ).to_arrow()

    with pq.ParquetWriter(path, simulate_batch().schema, use_dictionary=["arm"]) as writer:
        for _ in range(row_count // size):
            writer.write_table(simulate_batch())
    return path
