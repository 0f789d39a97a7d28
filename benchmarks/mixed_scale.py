"""A normal mixed model with 10,000 groups, from Parquet, on Dask and in memory. All data is simulated.

Each case is a whole process, which gives the intervals of all coefficients and variance components. It runs
on 2 million rows and on 10 million; --full takes 10 million and 100 million, which do not run in memory.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import Process, print_heading, print_row, time_processes

FORMULA = "y ~ x + (x | g)"
GROUP_COUNT = 10_000
ROW_GROUP_SIZE = 500_000

_FIT_TABLE = f"""
import json, sys
import posterity as po
{{read_table}}
print(json.dumps(po.fit({FORMULA!r}, data=table).table().to_dicts()))
"""
_READERS = {
    "Parquet": "from posterity.tables import open_table; table = open_table(sys.argv[1])",
    "Dask": "import dask.dataframe as dd; table = dd.read_parquet(sys.argv[1], split_row_groups=True)",
    "in memory": "import polars as pl; table = pl.read_parquet(sys.argv[1])",
}


def run(options: argparse.Namespace) -> None:
    row_counts = (10**7, 10**8) if options.full else (2 * 10**6, 10**7)
    with tempfile.TemporaryDirectory() as directory:
        paths = [_write_rows(Path(directory) / f"{count}.parquet", count) for count in row_counts]
        names = [name for name in _READERS if not (options.full and name == "in memory")]
        commands = {
            name: [sys.executable, "-c", _FIT_TABLE.format(read_table=_READERS[name])] for name in names
        }
        results = {
            name: time_processes(*([*command, path] for path in paths), repeat=1)
            for name, command in commands.items()
        }
    print_heading(f"{FORMULA} on {row_counts[1]:,} rows, against {row_counts[0]:,}")
    for name, (small, large) in results.items():
        print_row(f"{name}: time", large.seconds, small.seconds, within=row_counts[1] / row_counts[0])
        limit = None if name == "in memory" else 1.5
        print_row(f"{name}: peak memory", large.megabytes, small.megabytes, unit="MB", within=limit)
    *other_sources, reference = results
    for name in other_sources:
        difference = _measure_difference(results[name][1], results[reference][1])
        print_row(f"{name} against {reference}: largest difference", difference, unit="se", at_most=0.001)


def _measure_difference(first: Process, second: Process) -> float:
    """Return the largest difference in an MLE, a median or an interval's end, in standard errors."""
    pairs = zip(json.loads(first.stdout), json.loads(second.stdout), strict=True)
    keys = "mle", "median", "low", "high"
    return max(
        abs(actual[key] - expected[key]) / expected["se"] for actual, expected in pairs for key in keys
    )


def _write_rows(path: Path, row_count: int) -> Path:
    """The groups are interleaved, so that every batch holds all of them."""
    rng = np.random.default_rng(0)
    intercepts, slopes = rng.normal(5, 1, GROUP_COUNT), rng.normal(2, 0.5, GROUP_COUNT)
    with pq.ParquetWriter(path, pa.schema({"y": pa.float64(), "x": pa.float64(), "g": pa.int64()})) as writer:
        for _ in range(row_count // ROW_GROUP_SIZE):
            g, x = rng.integers(GROUP_COUNT, size=ROW_GROUP_SIZE), rng.normal(size=ROW_GROUP_SIZE)
            writer.write_table(pa.table({"y": rng.normal(intercepts[g] + slopes[g] * x), "x": x, "g": g}))
    return path
