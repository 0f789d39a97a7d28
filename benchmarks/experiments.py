"""A/B tests, against sampling and against tea-tasting. All data is simulated."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import posterity as po
from benchmarks.timing import POSTERITY, print_heading, print_row, time_call, time_calls, time_processes

ROW_COUNT, USER_COUNT = 10_000_000, 1_000_000
METRICS = ["bought", "clicks", "revenue", "seconds", "pages"]

# tea-tasting takes one row per unit, so polars first sums the log by user.
PEER_SOURCE = f"""
import polars as pl, tea_tasting as tt

def analyze(log):
    sums = pl.len().alias("rows"), pl.sum("before", *{METRICS})
    users = log.group_by("user_id").agg(pl.first("arm"), *sums).with_columns(rows_before="rows")
    metrics = {{name: tt.RatioOfMeans(name, "rows", "before", "rows_before") for name in {METRICS}}}
    return tt.Experiment(metrics, variant="arm").analyze(users.collect(engine="streaming"), control="control")
"""
PEER_SCRIPT = PEER_SOURCE + "import sys; print(analyze(pl.scan_parquet(sys.argv[1])))"


def run(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(2027)
    _time_counts(rng)
    log = _simulate_log(rng)
    _time_in_memory(log)
    with tempfile.TemporaryDirectory() as directory:
        _time_files(log, Path(directory))


def _time_counts(rng: np.random.Generator) -> None:
    print_heading("A/B tests, against only drawing 20,000 beta samples per arm")
    cases = {
        "120/1000 and 150/1000": [(120, 1000), (150, 1000)],
        "0/10 and 1/12": [(0, 10), (1, 12)],
        "8502/44700 and 8279/45489": [(8502, 44_700), (8279, 45_489)],
        "1e11/1e12 and 1.00001e11/1e12": [(10**11, 10**12), (10**11 + 10**6, 10**12)],
        "100 arms": [(k, 1000) for k in rng.binomial(1000, rng.beta(20, 140, 100))],
    }
    for name, arms in cases.items():
        times = time_calls(
            lambda arms=arms: po.ab(dict(enumerate(arms)), split="any").prob_best,
            lambda arms=arms: [rng.beta(k + 1, n - k + 1, 20_000) for k, n in arms],
        )
        print_row(name, *times, faster=1 if len(arms) == 2 else None)
    print_heading("The interval of a lift, against that of 20,000 draws per arm")
    for trials in np.round(10 ** rng.uniform([2, 3, 5], [3, 5, 7])).astype(int):
        a, b = rng.binomial(trials, rng.uniform(0.02, 0.3), 2)
        test = po.ab({"A": (a, trials), "B": (b, trials)})

        def sample_lift(a: int = a, b: int = b, n: int = trials) -> object:
            lifts = rng.beta(b + 1, n - b + 1, 20_000) / rng.beta(a + 1, n - a + 1, 20_000)
            return np.quantile(lifts, [0.025, 0.975])

        times = time_calls(lambda test=test: test.lift("B", "A").interval(), sample_lift)
        print_row(f"{a} and {b} of {trials}", *times, faster=1)


def _simulate_log(rng: np.random.Generator) -> pl.DataFrame:
    user, user_effect = rng.integers(0, USER_COUNT, ROW_COUNT), rng.lognormal(0, 0.7, USER_COUNT)
    bought = rng.random(ROW_COUNT) < 0.05 * user_effect[user]
    return pl.DataFrame(
        {
            "user_id": user,
            "arm": pl.Series(["control", "new"]).gather(rng.integers(0, 2, USER_COUNT)[user]),
            "before": np.round(user_effect * rng.gamma(8, 1, USER_COUNT), 2)[user],
            "bought": bought,
            "clicks": rng.poisson(2 * user_effect[user]),
            "revenue": np.round(bought * rng.lognormal(3, 1, ROW_COUNT), 2),
            "seconds": np.round(rng.lognormal(0, 1, ROW_COUNT), 2),
            "pages": rng.geometric(0.3, ROW_COUNT),
        }
    )


def _time_in_memory(log: pl.DataFrame) -> None:
    print_heading(
        f"Five metrics and a covariate, {ROW_COUNT:,} rows of {USER_COUNT:,} users, against tea-tasting"
    )
    peer: dict = {}
    exec(PEER_SOURCE, peer)

    def analyze() -> object:
        tests = po.ab(log[METRICS], by=log["arm"], unit=log["user_id"], covariate=log["before"])
        return tests.table()

    print_row(
        "a polars frame",
        *time_calls(analyze, lambda: peer["analyze"](log.lazy()), repeat=5, budget=15),
        faster=2,
    )
    seconds = time_call(
        lambda: po.ab(log["seconds"], by=log["arm"], unit=log["user_id"], quantile=0.95), repeat=2
    )
    print_row("p95 of one metric, by user", seconds)


def _time_files(log: pl.DataFrame, directory: Path) -> None:
    print_heading("The same from Parquet, as whole processes")
    options = ["--by=arm", "--unit=user_id", "--covariate=before", *(f"--metric={name}" for name in METRICS)]
    id_columns = {"text ids": "user-" + pl.col("user_id").cast(pl.String), "integer ids": pl.col("user_id")}
    for name, ids in id_columns.items():
        log.with_columns(user_id=ids).write_parquet(path := directory / "log.parquet")
        measured, peer = time_processes(
            [*POSTERITY, "ab", path, *options], [sys.executable, "-c", PEER_SCRIPT, path]
        )
        print_row(name, measured.seconds, peer.seconds, faster=2)
        print_row("  memory", measured.megabytes, peer.megabytes, unit="MB")
    copies = [directory / f"copy{index}.parquet" for index in range(4)]
    for copy in copies:
        path.copy(copy)
    (large_run,) = time_processes([*POSTERITY, "ab", *copies, *options], repeat=1)
    print_row(
        "memory with four times the rows, of the same users",
        large_run.megabytes,
        measured.megabytes,
        unit="MB",
        within=1.5,
    )
