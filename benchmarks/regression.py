"""Formulas, beside Bambi, lifelines, statsmodels and glum. All data is simulated.

Our time is for the whole answer: MLE, MAP, standard errors and every 95% interval. Bambi's versions clash
with ours, so it runs in an environment of its own: give that Python as `--bambi`.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import posterity as po
from benchmarks.measurements import collect_estimates
from benchmarks.timing import (
    POSTERITY,
    check_installed,
    print_heading,
    print_row,
    time_call,
    time_calls,
    time_lifelines,
    time_processes,
)

_BAMBI_SCRIPT = """
import sys, time, bambi, pandas
data, times = pandas.read_csv(sys.argv[1]), []
for _ in range(3):  # the first run compiles
    start = time.perf_counter()
    bambi.Model(sys.argv[2], data, family=sys.argv[3]).fit(inference_method="nutpie", progressbar=False)
    times.append(time.perf_counter() - start)
print(min(times))
"""
_STATSMODELS_LOGIT_SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
print(smf.logit(sys.argv[2], pandas.read_csv(sys.argv[1])).fit(disp=0).summary())
"""
_STATSMODELS_MIXED_SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
print(smf.mixedlm("y ~ x", pandas.read_csv(sys.argv[1]), groups="subject").fit(reml=False).summary())
"""


def run(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(2027)
    print_heading("The whole posterior of a regression")
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as directory:
        warnings.simplefilter("ignore")
        _time_small_logistic(rng, Path(directory), options.bambi)
        _time_censored_weibull(rng, options.lifelines)
        _time_large_logistic(rng, Path(directory))
        _time_mixed_command(rng, Path(directory))


def time_bambi(python, path, formula, family):
    """Return Bambi's best warm time in the environment of this Python; None if there is none."""
    if not python:
        return None
    completed = subprocess.run(
        [python, "-c", _BAMBI_SCRIPT, path, formula, family], capture_output=True, text=True, check=True
    )
    return float(completed.stdout.split()[-1])


def _add_binary_response(table, rng):
    """Add `y`, drawn from a logistic model in the table's columns, and return the formula for it."""
    standard = ((table - table.mean()) / table.std()).to_numpy()
    log_odds = standard @ rng.normal(0, 1 / np.sqrt(table.shape[1]), table.shape[1]) - 0.8
    formula = "y ~ " + " + ".join(table)
    table["y"] = (rng.random(len(table)) < special.expit(log_odds)).astype(int)
    return formula


def _time_small_logistic(rng, directory, bambi):
    table = pd.DataFrame({f"x{k}": rng.normal(25, 5, 189) for k in range(3)})
    for k, proportion in enumerate([0.14, 0.35, 0.4, 0.07, 0.15]):
        table[f"d{k}"] = (rng.random(189) < proportion).astype(int)
    formula, path = _add_binary_response(table, rng), directory / "small.csv"
    table.to_csv(path, index=False)
    peer = time_bambi(bambi, path, formula, "bernoulli")
    measured = time_call(lambda: collect_estimates(po.fit(formula, "bernoulli", data=table)), repeat=20)
    print_row(
        "logistic, 189 rows, 9 coefficients; Bambi, nutpie", measured, peer, faster=200 if bambi else None
    )
    measured, peer_process = time_processes(
        [*POSTERITY, "fit", path, "--formula", formula, "--family", "bernoulli"],
        [sys.executable, "-c", _STATSMODELS_LOGIT_SCRIPT, path, formula],
        repeat=4,
    )
    print_row("the same by command; a statsmodels script", measured.seconds, peer_process.seconds, faster=2)


def _time_mixed_command(rng, directory):
    subject, x = np.repeat(np.arange(18), 10), np.tile(np.arange(10), 18)
    y, path = rng.normal(rng.normal(250, 37, 18)[subject] + 10 * x, 31), directory / "mixed.csv"
    pd.DataFrame({"y": y, "x": x, "subject": [f"s{index}" for index in subject]}).to_csv(path, index=False)
    measured, peer = time_processes(
        [*POSTERITY, "fit", path, "--formula", "y ~ x + (1 | subject)"],
        [sys.executable, "-c", _STATSMODELS_MIXED_SCRIPT, path],
        repeat=4,
    )
    print_row("a mixed model by command; a statsmodels script", measured.seconds, peer.seconds, faster=2)


def _time_censored_weibull(rng, lifelines_python):
    table = pd.DataFrame({"age": rng.normal(62, 9, 227), "sex": rng.integers(1, 3, 227)})
    table["grade"] = rng.integers(0, 3, 227)
    life = np.exp(6.3 - 0.007 * table.age + 0.4 * table.sex - 0.34 * table.grade) * rng.weibull(1.4, 227)
    limit = rng.uniform(100, 1300, 227)
    table["time"], table["died"] = np.minimum(life, limit), life <= limit
    formula, alive = "time ~ age + sex + grade", ~table.died
    measured = time_call(
        lambda: collect_estimates(po.fit(formula, "weibull", data=table, right_censored=alive))
    )
    statement = 'lifelines.WeibullAFTFitter().fit(table, "time", "died").summary'
    peer = time_lifelines(lifelines_python, statement, **table)
    print_row(
        "censored Weibull, 227 rows, 3 predictors; lifelines", measured, peer, faster=8 if peer else None
    )


def _time_large_logistic(rng, directory):
    table = pd.DataFrame({f"x{k}": rng.normal(size=10**6) for k in range(20)})
    x = table.to_numpy()
    formula = _add_binary_response(table, rng)
    y = table.y.to_numpy()

    def fit_with_glum():
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(x, y)
        return model.std_errors(x, y, robust=False)

    if check_installed("glum"):
        measured, peer = time_calls(
            lambda: collect_estimates(po.fit(formula, "bernoulli", data=table)), fit_with_glum, repeat=3
        )
        print_row("logistic, 1e6 rows by 20; glum, standard errors", measured, peer, faster=2)
    paths = [directory / f"part{k}.parquet" for k in range(3)]
    for path in paths:
        table.to_parquet(path)
    command = ["--formula", formula, "--family", "bernoulli"]
    one, three = time_processes(
        [*POSTERITY, "fit", paths[0], *command], [*POSTERITY, "fit", *paths, *command], repeat=1
    )
    print_row("the same from Parquet, by command", one.seconds)
    print_row("peak memory for 3e6 rows; that for 1e6", three.megabytes, one.megabytes, unit="MB", within=1.3)
