"""Discrete beliefs, against SciPy."""

import pickle

import numpy as np
import pytest
from scipy import stats

from posterity import InputError
from posterity.belief import Beta, DiscreteTable, Integers

LEVELS = [1e-6, 0.025, 0.4, 0.975]


def make_integers(distribution, **fields):
    return Integers(distribution.logpmf, distribution.cdf, distribution.sf, **fields)


CASES = [
    (Beta(4.0, 8.0).next(20), stats.betabinom(20, 4, 8)),
    (make_integers(stats.poisson(3.5)), stats.poisson(3.5)),
    (make_integers(stats.geom(1e-4), low=1), stats.geom(1e-4)),
    (DiscreteTable(np.arange(13.0), stats.binom(12, 0.3).pmf(np.arange(13))), stats.binom(12, 0.3)),
]


@pytest.mark.parametrize(("actual", "expected"), CASES)
def test_matches_scipy(actual, expected):
    x = [-1, 0, 1, 2.5, 7, 20, 30000]
    for method, points in [("pmf", x), ("cdf", x), ("sf", x), ("ppf", LEVELS), ("isf", LEVELS)]:
        assert getattr(actual, method)(points) == pytest.approx(getattr(expected, method)(points), abs=1e-13)
    for method in ("mean", "std", "entropy"):
        assert getattr(actual, method)() == pytest.approx(getattr(expected, method)(), rel=1e-4)
    assert actual.mode() == np.argmax(expected.pmf(np.arange(30)))
    assert actual.rvs(4000, rng=1).mean() == pytest.approx(expected.mean(), abs=expected.std() / 16)
    assert actual.plot().get_ylabel() == "probability"


def test_shortest_interval_covers_most_probable_values():
    distribution = stats.betabinom(20, 4, 8)
    by_probability = np.argsort(-distribution.pmf(np.arange(21)))
    covered = by_probability[: np.searchsorted(np.cumsum(distribution.pmf(by_probability)), 0.9) + 1]
    assert Beta(4.0, 8.0).next(20).interval(0.9, kind="hdi") == (covered.min(), covered.max())


def test_concentrated_prior_gives_binomial():
    assert Beta(3e14, 7e14).next(10).pmf(3) == pytest.approx(stats.binom(10, 0.3).pmf(3), rel=1e-10)


def test_trial_count_above_tabulation_limit():
    predictive, k = Beta(4.0, 8.0).next(200_000), np.arange(200_001)
    masses = stats.betabinom(200_000, 4, 8).pmf(k)
    assert predictive.cdf([3, 60_000]) == pytest.approx(np.cumsum(masses)[[3, 60_000]], rel=1e-7, abs=0)
    assert predictive.sf(199_000) == pytest.approx(masses[199_001:].sum(), rel=1e-7, abs=0)
    assert Beta(4.0, 8.0).next(10**12).median() == pytest.approx(1e12 * stats.beta(4, 8).median())
    assert pickle.loads(pickle.dumps(predictive)).median() == np.searchsorted(np.cumsum(masses), 0.5)


def test_zero_trials_give_zero_successes():
    assert Beta(4.0, 8.0).next(0).interval() == (0, 0)


@pytest.mark.parametrize("trials", [-1, 2.5, np.nan, 1e16, 10**400, "3", None])
def test_rejects_invalid_trial_count(trials):
    with pytest.raises(InputError, match="whole number"):
        Beta(4.0, 8.0).next(trials)
