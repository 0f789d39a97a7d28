"""Quantile metrics, against NumPy, asymptotic formulas and the cluster bootstrap."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.counts.experiments.histograms import MAX_BINS, Histogram, QuantileFunction
from tests.counts.experiments.logs import render_text, simulate_visits


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.95])
def test_quantile_matches_numpy_and_its_asymptotic_error(quantile):
    values = stats.lognorm(1).ppf((np.arange(8000) + 0.5) / 8000)
    test = po.ab({"A": values, "B": 1.1 * values}, quantile=quantile)
    error = (quantile * (1 - quantile) / 8000) ** 0.5 / stats.lognorm(1).pdf(stats.lognorm(1).ppf(quantile))
    assert test["A"].median() == pytest.approx(np.quantile(values, quantile))
    assert test["A"].std() == pytest.approx(error, rel=0.03)
    assert test.lift("B").median() == pytest.approx(0.1, abs=1e-3)


def test_units_widen_the_interval_as_the_cluster_bootstrap_does():
    log, rng = simulate_visits(), np.random.default_rng(0)
    test = po.ab(log.seconds, by=log.arm, unit=log.user, quantile=0.8)
    blue = log[log.arm == "blue"]
    weights = (rng.poisson(1, 3000)[blue.user] for _ in range(400))
    replicates = [np.quantile(blue.seconds, 0.8, weights=weight, method="inverted_cdf") for weight in weights]
    assert test["blue"].std() == pytest.approx(np.std(replicates), rel=0.2)
    assert test["blue"].std() > 1.25 * po.ab(log.seconds, by=log.arm, quantile=0.8, split="any")["blue"].std()
    adjusted = po.ab(log.seconds, by=log.arm, unit=log.user, quantile=0.8, covariate=log.before)
    assert adjusted.difference("blue").std() < 0.8 * test.difference("blue").std()


def test_stratified_quantile_is_that_of_the_reweighted_rows():
    log = simulate_visits().assign(seconds=lambda log: log.seconds * (1 + log.week))
    log = log[(log.week > 0) | (log.arm == "control") | (log.user % 8 == 1)]
    test = po.ab(log.seconds, by=log.arm, strata=log.week, quantile=0.5, split="any")
    blue = log[log.arm == "blue"]
    weights = blue.week.map(log.week.value_counts() / blue.week.value_counts())
    expected = np.quantile(blue.seconds, 0.5, weights=weights, method="inverted_cdf")
    assert test["blue"].median() == pytest.approx(expected, abs=0.1 * test["blue"].std())


def test_each_segment_has_its_own_quantile():
    log = simulate_visits().assign(seconds=lambda log: log.seconds * np.where(log.device == "desk", 5, 1))
    tests = po.ab(
        log[["bought", "seconds"]], by=log.arm, unit=log.user, segment=log.device, quantile={"seconds": 0.9}
    )
    desk = log[log.device == "desk"]
    expected = po.ab(desk.seconds, by=desk.arm, unit=desk.user, quantile=0.9)
    assert tests["seconds"].segments["desk"]["blue"].interval() == pytest.approx(expected["blue"].interval())
    assert tests["bought"].is_rate and "p90" in render_text(tests)


def test_ties_at_the_quantile_give_no_false_winner():
    rng, arm = np.random.default_rng(0), np.arange(4000) % 2
    tests = [po.ab(rng.integers(1, 11, 4000), by=arm, quantile=0.5) for _ in range(30)]  # between 5 and 6
    assert max(max(test.prob_best.values()) for test in tests) < 0.975
    sparse = po.ab((rng.random(4000) < 0.1) * rng.lognormal(size=4000), by=arm, quantile=0.5, better="lower")
    assert sparse.prob_best[0] == pytest.approx(0.5) and sparse[0].median() == 0 and repr(sparse)


@pytest.mark.parametrize("offset", [0, -3, 1e9])
def test_histogram_is_bounded_accurate_and_independent_of_partitions(offset):
    values = np.random.default_rng(0).lognormal(size=200_000) + offset
    whole = Histogram.from_values(values)
    merged = reduce(add, map(Histogram.from_values, np.split(values, [0, 10, 50_000, 120_000])))
    assert len(whole.counts) <= MAX_BINS and np.array_equal(whole.counts, merged.counts)
    for probability in 0.01, 0.5, 0.99:
        quantile = QuantileFunction.from_histogram(merged).evaluate(probability)
        assert (values <= quantile).mean() == pytest.approx(probability, abs=3e-5)
