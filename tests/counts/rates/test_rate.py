import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import integrate, stats

import posterity as po
from posterity.belief import Beta, DiscreteTable, Gamma


def approx_relative(value, rel=1e-7):
    return pytest.approx(value, rel=rel, abs=0)


def test_rule_of_succession():
    assert po.rate(1, 1).mean() == approx_relative(2 / 3)
    assert po.rate(2, 2).mean() == approx_relative(3 / 4)
    sunrise = po.rate(1_826_213, 1_826_213)
    assert sunrise.mean() == float(Fraction(1_826_214, 1_826_215))
    assert sunrise.next().pmf(0) == approx_relative(1 / 1_826_215)
    assert sunrise.next(10**6).pmf(10**6) == approx_relative(1_826_214 / 2_826_214)
    assert "100%" not in repr(sunrise)


def test_one_in_n_event_is_missed_in_n_trials_one_time_in_e():
    assert po.rate(10**9, 10**12).next(1000).pmf(0) == approx_relative(1 / np.e, 1e-3)


@pytest.mark.parametrize(
    ("prior", "shapes"),
    [
        ("laplace", (4, 8)),
        ("Jeffreys", (3.5, 7.5)),
        ("haldane", (3, 7)),
        ((2, 5), (5, 12)),
        ("beta(2, .5)", (5, 7.5)),
    ],
)
def test_beta_priors(prior, shapes):
    assert po.rate(3, 10, prior=prior).interval() == approx_relative(stats.beta(*shapes).interval(0.95))


def test_counts_at_which_scipy_inverts_the_interval():
    assert po.rate(999, 10**9).interval() == approx_relative((9.38973e-7, 1.062921e-6), 1e-6)


def test_uniform_prior_has_the_most_entropy():
    assert po.rate(0, 0).entropy() == pytest.approx(0)
    assert max(po.rate(0, 0, prior=prior).entropy() for prior in ("jeffreys", (1.1, 1), (2, 2))) < -1e-3


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (10, 10), ([1, 0], [2, 2])])
def test_haldane_needs_a_success_and_a_failure(successes, trials):
    with pytest.raises(po.NoAnswerError, match="jeffreys"):
        po.rate(successes, trials, prior="haldane")


def test_posterior_can_be_a_prior():
    assert po.rate(4, 5, prior=po.rate(3, 10)).interval() == po.rate(7, 15).interval()


@pytest.mark.parametrize(("successes", "trials"), [(0, 0), (3, 10), (900, 1000), (10**8, 10**9)])
def test_prior_that_is_not_a_beta(successes, trials):
    from posterity.counts.rates.general_prior import UpdatedPrior

    tabulated_beta = UpdatedPrior(Beta(1.0, 1.0), 2000.0, 10_000.0)
    actual = po.rate(successes, trials, prior=po.ratio(tabulated_beta, DiscreteTable(np.ones(1), np.ones(1))))
    exact = po.rate(successes + 2000, trials + 10_000)
    assert actual.interval() == pytest.approx(exact.interval(), abs=1e-4 * exact.std())
    assert (actual.mean(), actual.std()) == approx_relative((exact.mean(), exact.std()), 1e-5)
    assert actual.next(20).pmf(3) == approx_relative(exact.next(20).pmf(3), 1e-4)


def test_prior_is_truncated_to_unit_interval():
    with pytest.warns(po.PosterityWarning, match="cut off"):
        actual = po.rate(3, 10, prior=Gamma(2.0, 4.0))
    mass = [integrate.quad(lambda p: p**4 * (1 - p) ** 7 * np.exp(-4 * p), 0, end)[0] for end in (0.3, 1)]
    assert actual.cdf(0.3) == approx_relative(mass[0] / mass[1])
    with pytest.raises(po.InputError, match="0 to 1"):
        po.rate(3, 10, prior=Gamma(200.0, 4.0))


def test_discrete_prior():
    coin = po.rate(3, 3, prior=DiscreteTable(np.array([0.5, 1]), np.array([0.8, 0.2])))
    assert coin.pdf(1) == approx_relative(2 / 3)
    assert coin.next(2).pmf([0, 2]) == approx_relative([1 / 12, 3 / 4])


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series, pa.array])
def test_array_input_gives_array_output(column):
    k, n = np.array([3, 0, 3, 5000]), np.array([10, 4, 10, 10**10])
    rates, expected = po.rate(column(k.tolist()), column(n.tolist())), stats.beta(k + 1, n - k + 1)
    assert np.array(rates.interval()) == approx_relative(np.array(expected.interval(0.95)))
    x = expected.ppf([0.1, 0.2, 0.3, 0.4])
    assert rates.cdf(x) == approx_relative([0.1, 0.2, 0.3, 0.4])
    assert rates.sf(0.3) == approx_relative(expected.sf(0.3))
    assert rates.next(6).pmf(2) == approx_relative(stats.betabinom(6, k + 1, n - k + 1).pmf(2), 1e-4)
    assert rates.rvs(7, rng=0).shape == (7, 4)
    assert [rate.mean() for rate in rates] == approx_relative(expected.mean())
    assert rates[-1].trials == 10**10


def test_deduplicated_groups_keep_their_posteriors():
    rng = np.random.default_rng(0)
    n = np.ceil(rng.lognormal(3, 4, 20_000)).astype(int)
    k = rng.binomial(n, rng.random(len(n)))
    rates = po.rate(k, n, prior="jeffreys")
    assert np.array_equal(rates.mean(), (k + 0.5) / (n + 1))
    assert np.abs(stats.beta(k + 0.5, n - k + 0.5).cdf(rates.interval()[0]) - 0.025).max() < 1e-7


def test_result_is_independent_of_later_input_mutation():
    k = np.array([1.0, 2.0])
    rates = po.rate(k, 5)
    k[:] = 5
    assert rates[0].successes == 1


def test_outcomes_and_groups():
    assert po.rate([True, False, True]).mean() == po.rate(2, 3).mean()
    rates = po.rate([2, 400, 80], [2, 410, 90], by=["new", "old", "old"])
    assert (rates.labels, rates["old"].successes, rates["old"].trials) == (["new", "old"], 480, 500)
    assert rates.table()["group"].to_list() == ["old", "new"]
    assert repr(pickle.loads(pickle.dumps(rates))) == repr(rates)
    assert [label.get_text() for label in rates.plot().get_yticklabels()] == ["old", "new"]


def test_missing_values_are_counted():
    with pytest.warns(po.PosterityWarning, match="2 rows") as caught:
        rates = po.rate([1, None, 1, 0], by=["a", "a", None, "a"])
    assert (len(caught), rates["a"].trials) == (1, 2)
    with pytest.warns(po.PosterityWarning, match="keeps its index"):
        kept = po.rate([1, None, 2], [4, 4, 4])
    assert kept.mean() == approx_relative([2 / 6, 1 / 2, 3 / 6]) and "1 row" in kept.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((11, 10), "^11 successes in 10 trials"),
        ((-1, 5), "whole number"),
        ((0.3, 10), "not a share"),
        ((3, np.inf), "whole number"),
        ((3, 1e16), "1e15"),
        ((np.nan, 5), "must be numbers"),
        (("3", 10), "not a real number"),
        ((3,), "trials too"),
        (([1, 7], [5, 5]), "row 2.*impossible"),
        (([1, 2.5], [5, 5]), "row 2.*whole"),
        (([0, 1, 2],), "row 3.*0 or 1"),
        (([1, 2], [5, 5, 5]), "same number of rows"),
        (([], []), "no rows"),
        (([None],), "no rows"),
    ],
)
def test_invalid_counts_raise(arguments, message):
    with pytest.raises(po.InputError, match=message):
        po.rate(*arguments)


@pytest.mark.parametrize(
    "prior", ["flat?", (1,), (-1, 1), (1, np.nan), (10**400, 1), ("1", "1"), None, 3, "pooled"]
)
def test_invalid_priors_raise(prior):
    with pytest.raises(po.InputError, match="prior"):
        po.rate(3, 10, prior=prior)


def test_page_title_has_rule_of_succession():
    assert "2/3" in repr(po.rate(1, 1)).splitlines()[0]
    assert "1,826,214/1,826,215" in repr(po.rate(1_826_213, 1_826_213))


def test_labelled_series_are_matched_and_name_the_groups():
    rates = po.rate(pd.Series({"a": 10, "b": 40}), pd.Series({"b": 50, "a": 500}))
    assert (rates.labels, rates["a"].successes, rates["a"].trials) == (["a", "b"], 10, 500)


def test_ranking_where_lower_is_better():
    k, n, by = [0, 5, 30], [2, 500, 100], ["lucky", "sound", "faulty"]
    rates = po.rate(k, n, by=by, better="lower")
    table = rates.table(above=0.1)
    assert table["group"].to_list() == ["sound", "faulty", "lucky"] and "sound ranks first" in repr(rates)
    assert table["prob_above"][2] == approx_relative(0.9**3)
    assert "best" not in repr(po.rate(k, n, by=by)) + po.rate(k, n, by=by).build_panel().title
