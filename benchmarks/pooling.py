"""Partial pooling, beside Bambi and statsmodels. All data is simulated.

Our time is for the whole answer: the MLE, the MAP, and the 95% interval of every parameter and every group.
Bambi's versions clash with ours, so it runs in an environment of its own: give that Python as `--bambi`.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.measurements import collect_estimates
from benchmarks.regression import time_bambi
from benchmarks.timing import POSTERITY, print_heading, print_row, time_call, time_calls, time_processes

STATSMODELS = """
import sys, pandas, statsmodels.formula.api as smf
data = pandas.read_csv(sys.argv[1])
print(smf.mixedlm("y ~ 1", data, groups="batch").fit(reml=False).summary())
"""


def run(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(2027)
    print_heading("The whole posterior of a pooled fit")
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as directory:
        warnings.simplefilter("ignore")
        _time_batches(rng, Path(directory) / "batches.csv", options.bambi)
        _time_regression(rng)
        _time_many_groups(rng)


def _fit_pooled(x, family="normal", **options):
    fit = po.fit(x, family, **options)
    return collect_estimates(fit), fit.groups.build_columns()


def _fit_statsmodels(formula, table):
    import statsmodels.formula.api as smf

    fit = smf.mixedlm(formula, table, groups="batch").fit(reml=False)
    return fit.conf_int(), fit.random_effects


def _time_batches(rng, path, bambi):
    batch = np.repeat(np.arange(6), 5)
    table = pd.DataFrame(
        {"y": rng.normal(rng.normal(1500, 40, 6)[batch], 50), "batch": np.array([*"ABCDEF"])[batch]}
    )
    table.to_csv(path, index=False)
    peer = time_bambi(bambi, path, "y ~ 1 + (1 | batch)", "gaussian")
    measured = time_call(lambda: _fit_pooled(table.y, pooled=table.batch), repeat=30)
    print_row("6 batches of 5; Bambi, nutpie", measured, peer, faster=200 if bambi else None)
    print_row("the same; statsmodels' MixedLM", measured, time_call(lambda: _fit_statsmodels("y ~ 1", table)))
    measured, peer_process = time_processes(
        [*POSTERITY, "fit", path, "--column", "y", "--pooled", "batch"],
        [sys.executable, "-c", STATSMODELS, path],
        repeat=4,
    )
    print_row("the same by command; a statsmodels script", measured.seconds, peer_process.seconds, faster=2)


def _time_regression(rng):
    table = pd.DataFrame({"batch": rng.integers(200, size=2000), "x": rng.normal(size=2000)})
    table["y"] = rng.normal(0.4 * table.x + rng.normal(0, 0.7, 200)[table.batch])
    measured, peer = time_calls(
        lambda: _fit_pooled("y ~ x", data=table, pooled="batch"),
        lambda: _fit_statsmodels("y ~ x", table),
        repeat=3,
    )
    print_row("a line, 2,000 rows in 200 groups; MixedLM", measured, peer)
    table["y"] = table.y > 0
    measured = time_call(lambda: _fit_pooled("y ~ x", "bernoulli", data=table, pooled="batch"), repeat=2)
    print_row("the same, logistic", measured)


def _time_many_groups(rng, groups=100_000):
    product = np.repeat(np.arange(groups), rng.geometric(0.1, groups))
    stars = np.clip(np.round(rng.normal(rng.normal(3.8, 0.5, groups)[product])), 1, 5)
    print_row(
        "1e6 star ratings of 1e5 products", time_call(lambda: _fit_pooled(stars, pooled=product), repeat=1)
    )
    hours = rng.lognormal(0, 1, groups)
    counts = rng.poisson(hours * rng.lognormal(0, 0.5, groups))
    measured = time_call(
        lambda: _fit_pooled(counts, "poisson", exposure=hours, pooled=np.arange(groups)), repeat=1
    )
    print_row("incidents per exposure at 1e5 sites", measured)
