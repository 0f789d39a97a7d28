"""Warnings about a test's assumptions, and the input that is refused."""

import numpy as np
import pytest

import posterity as po
from tests.counts.experiments.logs import DRUG, HEART_ATTACKS, PATIENT, SLEEP, simulate_visits

SUMMARY = po.SummaryStatistics(mean=52.1, sd=30, n=4000)


def test_sample_ratio_mismatch_warns_unless_split_is_given():
    counts = {"A": (400, 10_000), "B": (330, 8000)}
    with pytest.warns(po.PosterityWarning, match="uneven"):
        assert "uneven" in po.ab(counts, better="higher").decision().advice
    with pytest.warns(po.PosterityWarning, match="uneven"):
        po.ab(counts, split={"A": 0.9, "B": 0.1})
    assert not po.ab(counts, split={"B": 4, "A": 5}).warnings + po.ab(counts, split="any").warnings
    user = np.append(np.arange(2000), np.arange(0, 2000, 2))  # one arm brings its users back
    assert not po.ab(user % 7, by=user % 2, unit=user).warnings


def test_few_units_in_both_arms_warn():
    log = simulate_visits()
    log.loc[:9, "arm"] = "blue"
    with pytest.warns(po.PosterityWarning, match="more than one arm"):
        po.ab(log.revenue, by=log.arm, unit=log.user)


@pytest.mark.parametrize("outlier_count", [1, 3, 8])
@pytest.mark.parametrize("with_units", [False, True])
def test_decisive_outliers_warn(outlier_count, with_units):
    rng = np.random.default_rng(3)
    revenue, user = (rng.random(40_000) < 0.05) * rng.lognormal(3, 1, 40_000), np.arange(40_000) // 2
    options = {"by": user % 2, "unit": user if with_units else None}
    assert not po.ab(revenue, **options).warnings
    revenue[2 : 4 * outlier_count : 4] = 50_000
    with pytest.warns(po.PosterityWarning, match="huge values decide"):
        assert "huge values" in po.ab(revenue, better="higher", **options).decision().advice


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.ab([1, np.inf, 2, 3], by=[0, 0, 1, 1]), "row 2"),
        (lambda: po.ab([1, 2, 3], by=[0, 0, 1, 1]), "same number"),
        (lambda: po.ab([1, 2, 3, 4], by=[0, 0, 1, 1], unit=[1]), "same number"),
        (lambda: po.ab([None] * 4, by=[0, 0, 1, 1]), "no rows"),
        (lambda: po.ab([], by=[], unit=[]), "no rows"),
        (lambda: po.ab([1, 2], by=[0, 0]), "from 2"),
        (lambda: po.ab([1, 2], [1, 1], by=[0, 1]), "impossible"),
        (lambda: po.ab({"A": (1, 2), "B": [1, 2, 3]}), "pair"),
        (lambda: po.ab(HEART_ATTACKS, unit=[1, 2]), "by="),
        (lambda: po.ab(HEART_ATTACKS, better="less"), "'lower'"),
        (lambda: po.ab(HEART_ATTACKS, baseline="control"), "no arm"),
        (lambda: po.ab(HEART_ATTACKS, split={"aspirin": 1}), "each of the 2 arms"),
        (lambda: po.ab(HEART_ATTACKS, split={"aspirin": 1, "placebo": 0}), "above zero"),
        (lambda: po.ab({"x": SLEEP}, by=DRUG, better={"y": "lower"}), "metrics are"),
        (lambda: po.ab(np.arange(2000), by=np.arange(2000) % 2, segment=np.arange(2000)), "segments"),
        (lambda: po.ab(HEART_ATTACKS).decision(0), "above zero"),
        (lambda: po.ab({"A": (52.1, 30, 4000), "B": (53.9, 31, 4100)}), r"SummaryStatistics.*list"),
        (lambda: po.ab({"A": SUMMARY, "B": (1, 2)}), "every arm as SummaryStatistics"),
        (lambda: po.ab({"A": SUMMARY, "B": po.SummaryStatistics(1, -1, 9)}), "arm 'B': sd must be"),
        (lambda: po.ab({"A": SUMMARY, "B": po.SummaryStatistics(1, None, 9)}), "arm 'B': sd is missing"),
        (lambda: po.ab({"A": SUMMARY, "B": po.SummaryStatistics(1, 1, 2.5)}), "arm 'B': n must be"),
        (lambda: po.ab({"A": SUMMARY, "B": SUMMARY}, quantile=0.5), "quantile needs the individual"),
        (lambda: po.ab([SUMMARY] * 2, by=[0, 1], covariate=[1, 2]), "covariate needs the individual"),
        (lambda: po.ab([1, 2], [5, 5], by=[0, 1], per=[1, 1]), "per needs the individual"),
        (lambda: po.ab([1, 2], [5, 5], by=[0, 1], covariate=[1, 2]), "rows that are units"),
        (lambda: po.ab(SLEEP, by=DRUG, quantile=95), "between 0 and 1"),
        (lambda: po.ab(SLEEP, by=DRUG, quantile=0.5, per=DRUG), "not both"),
        (lambda: po.ab(SLEEP, by=DRUG, per=SLEEP), "row 2.*0 or more"),
        (lambda: po.ab(SLEEP, by=DRUG, covariate=["x"] * 20), "strata"),
        (lambda: po.ab(SLEEP, by=DRUG, covariate=[np.inf] * 20), "row 1.*covariate is inf"),
        (lambda: po.ab(SLEEP, by=DRUG, covariate=[1, 2]), "same number"),
        (lambda: po.ab(SLEEP, by=DRUG, prior="jeffreys"), "prior is for rates"),
        (lambda: po.ab({1: SLEEP, "1": SLEEP}, by=DRUG), "differ as text"),
        (lambda: po.ab({None: SLEEP, "B": SLEEP}), "cannot be None"),
        (lambda: po.ab({"x": SLEEP}, by=DRUG, name="y"), "single metric"),
        (lambda: po.ab({"x": SLEEP}, by=DRUG, better="lower", guardrails={"x": 0.1}), "first metric"),
        (lambda: po.ab({"x": SLEEP, "y": SLEEP}, by=DRUG, guardrails={"y": 0.1}), "needs a direction"),
        (lambda: po.ab({"x": SLEEP, "y": SLEEP}, by=DRUG, better="lower", guardrails={"y": -1}), "0 or more"),
        (lambda: po.plan(rate=0.1, lift=0.1, arms=1), "from 2"),
        (lambda: po.plan(rate=0.1, lift=0.1, arms=3, split=[1, 2]), "one for each arm"),
        (lambda: po.plan(rate=0.1, lift=0.1, split=0.9), "share of each arm"),
        (lambda: po.plan(rate=0.1, lift=0.1, correlation=1), "between -1 and 1"),
        (lambda: po.plan(rate=0.1, lift=0.1, sequential=True, prob_best=0.99), "one look"),
        (lambda: po.plan(rate=4, lift=0.1), "between 0 and 1"),
        (lambda: po.plan(rate=0.2, lift=10), "0.1"),
        (lambda: po.plan(rate=0.2, lift=0), "so small"),
        (lambda: po.plan(mean=3, lift=0.1), "sd="),
        (lambda: po.plan(sd=3, lift=0.1), "change to find"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(po.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("values", "unit"),
    [([5, 5, 7, 7], None), ([1, 2, 3, None], None), ([1, 2, 3, 4], "aabc"), ([1, 2, 4, 5], "abab")],
)
def test_data_without_variance_raise(values, unit):
    with pytest.raises(po.NoAnswerError):
        po.ab(values, by=[0, 0, 1, 1], unit=unit and list(unit))


def test_covariate_affected_by_the_treatment_warns():
    log = simulate_visits()
    with pytest.warns(po.PosterityWarning, match="covariate differs"):
        po.ab(log.revenue, by=log.arm, unit=log.user, covariate=log.before + 2 * (log.arm == "blue"))


def test_outlier_that_the_covariate_predicts_does_not_warn():
    rng = np.random.default_rng(0)
    before, arm = np.append(rng.normal(10, 3, 1999), 5000), np.arange(2000) % 2
    revenue = before + rng.normal(0, 1, 2000)
    with pytest.warns(po.PosterityWarning, match="huge values"):
        po.ab(revenue, by=arm)
    assert not po.ab(revenue, by=arm, covariate=before).warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": SLEEP}, "determine the metric"),
        ({"strata": DRUG}, "no stratum"),
        ({"strata": PATIENT}, "matched pairs"),
        ({"quantile": 0.9}, "needs 50 or more"),
    ],
)
def test_design_without_residual_information_has_no_answer(options, message):
    with pytest.raises(po.NoAnswerError, match=message):
        po.ab(SLEEP, by=DRUG, **options)


def test_error_about_an_arm_names_a_similar_label():
    with pytest.raises(po.NoAnswerError, match=r"has 1 value.*'NEW' and 'new'"):
        po.ab([1.5, 2, 3, 4, 5], by=["old", "old", "new", "new", "NEW"])
