"""Rates, pooling, categories and the commands about counts. All data is simulated."""

import argparse
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from nltk import lm
from scipy import optimize, special, stats
from statsmodels.stats.proportion import proportion_confint

import posterity as po
from benchmarks.timing import POSTERITY, print_heading, print_row, time_call, time_calls, time_processes

MILLION = 1_000_000


def run(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(2027)
    _time_one_rate(rng)
    _time_many_rates(rng, options.full)
    _time_categories(rng)
    with tempfile.TemporaryDirectory() as directory:
        _time_commands(rng, Path(directory), 50 * MILLION if options.full else 10 * MILLION)


def _time_one_rate(rng: np.random.Generator) -> None:
    print_heading("One rate, against SciPy")
    times = time_calls(lambda: po.rate(3, 10).interval(), lambda: stats.beta.interval(0.95, 4, 8))
    print_row("95% interval", *times)

    def find_shortest_interval() -> object:
        return optimize.fminbound(lambda q: np.ptp(stats.beta.ppf([q, q + 0.95], 4, 8)), 0, 0.05, xtol=1e-10)

    print_row(
        "shortest interval",
        *time_calls(lambda: po.rate(3, 10).interval(kind="hdi"), find_shortest_interval),
    )
    peer = partial(stats.betabinom.interval, 0.95, 1000, 4, 8)
    print_row(
        "interval of the next 1,000 trials", *time_calls(lambda: po.rate(3, 10).next(1000).interval(), peer)
    )

    def sample_difference() -> object:
        return np.quantile(rng.beta(6, 6, 20_000) - rng.beta(4, 8, 20_000), [0.025, 0.975])

    times = time_calls(lambda: po.difference(po.rate(5, 10), po.rate(3, 10)).interval(), sample_difference)
    print_row("interval of a difference; 20,000 draws each", *times)
    prior, likelihoods = {"a": 0.5, "b": 0.5}, [{"a": 0.5, "b": 0.51}] * 1200

    def compute_with_numpy() -> object:
        return special.softmax(
            np.log([[likelihood[cause] for cause in prior] for likelihood in likelihoods]).sum(axis=0)
        )

    print_row(
        "bayes, 1,200 observations; unchecked NumPy",
        *time_calls(lambda: po.bayes(prior, *likelihoods), compute_with_numpy),
    )


def _simulate_groups(rng: np.random.Generator, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    trials = np.ceil(trials).astype(np.int64)
    return rng.binomial(trials, rng.beta(2, 14, len(trials))), trials


def _fit_beta_binomial(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    def compute_negative_log_likelihood(log_parameters: np.ndarray) -> float:
        return -stats.betabinom.logpmf(successes, trials, *np.exp(log_parameters)).mean()

    a, b = np.exp(optimize.minimize(compute_negative_log_likelihood, [0.0, 0.0], method="L-BFGS-B").x)
    return (successes + a) / (trials + a + b)


def _time_many_rates(rng: np.random.Generator, full: bool) -> None:
    shapes = {"lognormal": rng.lognormal(3, 2, MILLION), "Pareto": 5 * rng.pareto(1.1, MILLION)}
    shapes["larger lognormal"] = rng.lognormal(5, 2, MILLION)  # a third of the pairs of counts are distinct
    cases = {name: _simulate_groups(rng, trials) for name, trials in shapes.items()}
    print_heading("Intervals of 1e6 groups, against statsmodels' proportion_confint")
    for name, (k, n) in cases.items():
        times = time_calls(
            lambda k=k, n=n: po.rate(k, n, prior="jeffreys").interval(),
            lambda k=k, n=n: proportion_confint(k, n, method="jeffreys"),
            budget=1,
        )
        print_row(f"{name} trials", *times, faster=10)

    print_heading("Pooled estimates, against maximising SciPy's betabinom likelihood")
    cases = {
        f"1e6 groups, {name} trials": counts for name, counts in list(cases.items())[: None if full else 1]
    }
    for name, (k, n) in {"20 groups": _simulate_groups(rng, rng.lognormal(3, 1, 20)), **cases}.items():
        times = time_calls(
            lambda k=k, n=n: po.rate(k, n, prior="pooled").mean(),
            lambda k=k, n=n: _fit_beta_binomial(k, n),
            budget=1,
        )
        print_row(name, *times, faster=10 if len(k) == MILLION else None)
    print_row(f"{name}, with intervals", time_call(lambda: po.rate(k, n, prior="pooled").interval()))
    if full:
        equal_rate_successes = rng.binomial(n, 0.1)
        seconds = time_call(lambda: po.rate(equal_rate_successes, n, prior="pooled").interval(), repeat=1)
        print_row("the same, when all rates are equal", seconds)


def _time_categories(rng: np.random.Generator) -> None:
    print_heading("Categories")
    frequencies = 1 / np.arange(1, 30_001)
    vocabulary = [f"w{rank}" for rank in range(len(frequencies))]
    words = " ".join(rng.choice(vocabulary, MILLION + 1, p=frequencies / frequencies.sum()).tolist()).split()
    contexts, next_words = words[:-1], words[1:]
    bigrams = list(zip(contexts, next_words, strict=True))

    def count_bigrams() -> object:
        return po.categories(next_words, given=contexts, possible=vocabulary, alpha=0.1)

    models = []

    def fit_nltk() -> None:
        models.append(lm.Lidstone(0.1, 2))
        models[-1].fit([bigrams], vocabulary)

    print_row(
        "counting 1e6 bigrams, against nltk.lm", *time_calls(count_bigrams, fit_nltk, budget=1), faster=20
    )
    table, model, count = count_bigrams(), models[0], 20_000
    times = time_calls(
        lambda: table.perplexity(next_words[:count], given=contexts[:count]),
        lambda: model.perplexity(bigrams[:count]),
    )
    print_row("perplexity of 20,000 bigrams, against nltk.lm", *times)
    times = time_calls(lambda: table.prob("w7", given="w9"), lambda: model.score("w7", ["w9"]))
    print_row("one probability, against nltk.lm", *times)
    print_row(
        "1e6 words, against collections.Counter",
        *time_calls(lambda: po.categories(words), lambda: Counter(words)),
    )


def _time_commands(rng: np.random.Generator, directory: Path, row_count: int) -> None:
    print_heading("Whole commands, against a script with SciPy or polars")
    script = [sys.executable, "-c", "from scipy import stats; print(stats.beta(4, 8).interval(0.95))"]
    peer, *measured = time_processes(
        script, [*POSTERITY, "rate", "3/10"], [*POSTERITY, "ab", "120/1000", "150/1000"]
    )
    for name, process in zip(("rate 3/10", "ab 120/1000 150/1000"), measured, strict=True):
        print_row(name, process.seconds, peer.seconds)

    visits = pl.DataFrame(
        {"shop": rng.integers(0, 1000, row_count), "bought": rng.binomial(1, 0.1, row_count)}
    )
    visits = visits.with_columns(variant=pl.col("shop") % 3)
    small, large = directory / "small.csv", directory / "large.csv"
    visits.head(row_count // 10).write_csv(small)
    visits.write_csv(large)
    totals = (
        f"import polars as pl; pl.scan_csv({str(large)!r}).group_by('shop').agg(pl.sum('bought'), pl.len())"
    )
    (peer,) = time_processes([sys.executable, "-c", totals + ".collect(engine='streaming')"])
    for name, options in {
        "rate": ["--successes", "bought", "--by", "shop", "--prior", "pooled"],
        "ab": ["--successes", "bought", "--by", "variant", "--split", "any", "--unit", "none"],
        "categories": ["--column", "shop"],
    }.items():
        small_run, large_run = time_processes(
            *([*POSTERITY, name, path, *options] for path in (small, large)), repeat=2
        )
        print_row(f"{name}, {row_count:,} rows; polars' group_by", large_run.seconds, peer.seconds)
        print_row("  time, against a tenth of the rows", large_run.seconds, small_run.seconds, within=11)
        print_row(
            "  memory, against a tenth of the rows",
            large_run.megabytes,
            small_run.megabytes,
            unit="MB",
            within=1.5,
        )
