"""Means, units, pairs and segments, against independent calculations."""

import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import integrate, stats

import posterity as po
from posterity.belief.student import Student
from studies import experiment_designs as designs
from studies import experiments as study
from tests.counts.experiments.logs import DRUG, PATIENT, SLEEP, render_text, simulate_visits


@pytest.mark.parametrize("df", [1, 2.5, 9, 1e9])
def test_student_equals_scipy(df):
    actual, expected, x = Student(3.0, 2.0, df), stats.t(df, 3, 2), np.array([-40, 0, 3, 8.5])
    for method in ("logpdf", "cdf", "sf"):
        assert getattr(actual, method)(x) == pytest.approx(getattr(expected, method)(x), rel=1e-6)
    assert actual.ppf([0, 1e-9, 0.5, 0.9, 1]) == pytest.approx(expected.ppf([0, 1e-9, 0.5, 0.9, 1]))
    assert actual.compute_positive_part_mean() == (
        np.inf if df == 1 else pytest.approx(expected.expect(lambda x: x, lb=0))
    )


def test_small_samples_match_behrens_fisher():
    test = po.ab({1: SLEEP[:10], 2: SLEEP[10:]})
    a, b = (stats.t(9, np.mean(x), stats.sem(x)) for x in (SLEEP[:10], SLEEP[10:]))
    assert test[1].interval() == pytest.approx(a.interval(0.95))
    prob_higher = integrate.quad(lambda x: b.pdf(x) * a.cdf(x), -np.inf, np.inf)[0]
    loss = integrate.quad(lambda x: a.sf(x) * b.cdf(x), -np.inf, np.inf)[0]
    assert (test.prob_best[2], test.expected_loss[2]) == pytest.approx((prob_higher, loss), rel=1e-6)
    assert test.difference(2, 1).sf(0) == pytest.approx(prob_higher, rel=1e-6)
    assert test.prob_best == po.ab(SLEEP, by=DRUG).prob_best


@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 1e-3), (1e12, -1e15)])
def test_several_means_agree_with_sampling(better, scale, shift):
    rng = np.random.default_rng(1)
    samples = {
        arm: rng.normal(arm / 10, 1 + arm, n) * scale + shift for arm, n in enumerate([2000, 6, 40, 300])
    }
    test, sign = po.ab(samples, better=better, split="any"), 1 if better == "higher" else -1
    draws = sign * np.transpose([test[arm].rvs(200_000, rng=arm) for arm in samples])
    shortfalls = (draws.max(axis=1, keepdims=True) - draws) / scale
    assert list(test.prob_best.values()) == pytest.approx((shortfalls == 0).mean(axis=0), abs=0.004)
    assert np.array(list(test.expected_loss.values())) / scale == pytest.approx(
        shortfalls.mean(axis=0), abs=0.01
    )


def test_paired_design_matches_paired_t_test():
    test, expected = po.ab(SLEEP, by=DRUG, unit=PATIENT), stats.ttest_rel(SLEEP[10:], SLEEP[:10])
    difference = test.difference(2, 1)
    assert (difference.median(), *difference.interval()) == pytest.approx((1.58, 0.7001, 2.4599), abs=1e-4)
    assert test.prob_best[1] == pytest.approx(expected.pvalue / 2)
    assert po.ab(SLEEP, by=DRUG, unit=PATIENT, better="lower").prob_best[2] == pytest.approx(
        expected.pvalue / 2
    )
    assert test.paired and "paired" in render_text(test)


def test_three_paired_arms_follow_a_multivariate_t():
    rng = np.random.default_rng(2)
    wide = rng.normal(50, 10, (12, 1)) + rng.normal([0, 0.3, 0.5], 1, (12, 3))
    test = po.ab(wide.ravel(), by=np.tile(range(3), 12), unit=np.repeat(range(12), 3))
    draws = stats.multivariate_t(wide.mean(axis=0), np.cov(wide.T) / 12, df=11).rvs(300_000, random_state=5)
    shortfalls = draws.max(axis=1, keepdims=True) - draws
    assert list(test.prob_best.values()) == pytest.approx((shortfalls == 0).mean(axis=0), abs=0.005)
    assert list(test.expected_loss.values()) == pytest.approx(shortfalls.mean(axis=0), abs=0.004)
    lifts = np.quantile(draws[:, 2] / draws[:, 0] - 1, [0.025, 0.975])
    assert test.lift(2, 0).interval() == pytest.approx(tuple(lifts), abs=3e-4)
    assert po.difference(test[2], test[0]).interval() == pytest.approx(
        test.difference(2, 0).interval(), abs=0.01
    )


def test_paired_rates_depend_on_discordant_pairs():
    before, after = [1] * 400 + [0] * 400 + [1] * 20 + [0] * 40, [1] * 400 + [0] * 420 + [1] * 40
    test = po.ab(before + after, by=np.repeat(["old", "new"], 860), unit=np.tile(range(860), 2))
    assert test.prob_best["old"] == pytest.approx(stats.norm.sf(20 / 60**0.5), abs=0.002)
    assert po.ab(before * 2, by=np.repeat([0, 1], 860), unit=np.tile(range(860), 2)).prob_best[0] == 0.5


@pytest.mark.parametrize("metric", ["bought", "revenue"])
def test_units_give_the_errors_of_a_clustered_regression(metric):
    log = simulate_visits()
    design = sm.add_constant((log.arm == "blue") * 1.0)
    expected = sm.OLS(log[metric] * 1.0, design).fit(cov_type="cluster", cov_kwds={"groups": log.user})
    difference = po.ab(log[metric], by=log.arm, unit=log.user).difference("blue")
    assert difference.mean() == pytest.approx(expected.params.iloc[1], abs=0.02 * difference.std())
    assert difference.std() == pytest.approx(expected.bse.iloc[1], rel=0.01)


def test_units_with_one_row_each_and_units_with_counts():
    log = simulate_visits(400)
    by_row_alone = po.ab(log.bought, by=log.arm, split="any")
    assert po.ab(log.bought, by=log.arm, unit=log.index, split="any").prob_best == by_row_alone.prob_best
    summed = log.groupby(["user", "arm"], as_index=False).bought.agg(["sum", "size"])
    by_row = po.ab(log.bought, by=log.arm, unit=log.user).prob_best
    assert po.ab(summed["sum"], summed["size"], by=summed.arm, unit=summed.user).prob_best == pytest.approx(
        by_row
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda user: user * 7_919_000_001_237 - 2**62,
        lambda user: user * 1.0,
        lambda user: [f"u{label}" for label in user],
        lambda user: pl.Series([f"{label // 2:0{1 + 5 * (label % 2)}}" for label in user]),  # 7 beside 000007
        lambda user: pd.Series(user).astype("category"),
    ],
)
def test_unit_ids_may_have_any_type(encode):
    log = simulate_visits(500)
    expected = po.ab(log.revenue, by=log.arm, unit=log.user)
    test = po.ab(log.revenue, by=log.arm, unit=encode(log.user.to_numpy()))
    assert (test.units, test.prob_best) == (500, pytest.approx(expected.prob_best))


@pytest.mark.parametrize("with_units", [False, True])
def test_segment_matches_test_of_its_rows(with_units):
    log = simulate_visits().assign(device=lambda log: log.device.where(log.index > 0, "watch"))

    def run_test(rows, **options):
        return po.ab(
            rows.revenue, by=rows.arm, unit=rows.user if with_units else None, split="any", **options
        )

    test = run_test(log, segment=log.device)
    assert test.prob_best == pytest.approx(run_test(log).prob_best)
    assert test.segments["desk"].prob_best == pytest.approx(run_test(log[log.device == "desk"]).prob_best)
    assert (
        test.thin_segments == ("watch",)
        and "false winners" in render_text(test)
        and "no more than" in render_text(test)
    )
    assert test.plot("segments").get_yticklabels()[0].get_text() == "all"
    log.loc[(log.device == "desk") & (log.arm == "blue"), "revenue"] += 5
    assert "by more than chance" in render_text(run_test(log, segment=log.device))


@pytest.mark.parametrize("control", ["control", "Control", "control_v1"])
def test_control_is_the_baseline(control):
    test = po.ab({"blue": (12, 100), control: (15, 100)})
    assert test.baseline == control and f"lift of blue over {control}" in render_text(test)
    assert po.ab({"blue": (12, 100), control: (15, 100)}, baseline="blue").lift(control).median() > 0


def test_untreated_arm_is_the_baseline():
    assert po.ab([1, 0, 1, 1], by=[True, False, False, True]).baseline is False


def test_constant_arm_uses_pooled_variance():
    with pytest.warns(po.PosterityWarning, match="are the same"):
        test = po.ab({"A": [0.1] * 7, "B": [0.1, 0.1, 0.1, 0.2, 0.3, 0.0, 0.1]})
    assert 0.5 < test.prob_best["B"] < 0.8


@pytest.mark.parametrize(
    "counts", [[(8502, 44700), (8279, 45489)], [(1, 10**6), (9 * 10**5, 10**6)], [(3, 10**8), (9, 10**8)]]
)
def test_page_has_no_scientific_notation(counts):
    assert not re.search(r"\de[-+]?\d", repr(po.ab(dict(zip("AB", counts, strict=True)))))


def test_lift_is_not_shown_over_a_baseline_near_zero():
    test = po.ab(SLEEP, by=DRUG)
    assert (
        "lift" not in repr(test)
        and test.plot("lift").get_title(loc="left") + test.plot("lift").get_title() == "Difference from 1"
    )


def test_returning_users_keep_the_false_positive_rate():
    assert study.measure_false_positives(designs.simulate_conversions, 300, seed=0) == pytest.approx(
        0.05, abs=0.03
    )
    assert (
        study.measure_false_positives(partial(designs.simulate_conversions, has_unit=False), 100, seed=0)
        > 0.15
    )


@pytest.mark.filterwarnings("ignore:a few huge values")
def test_small_arm_does_not_lose_by_missing_the_long_tail():
    simulate = partial(designs.simulate_sparse_revenue, sigma=1.5, sizes=(1000, 9000))
    assert study.measure_false_positives(simulate, 200, seed=0) < 0.07


def test_samples_are_converted_to_one_unit():
    from astropy import units

    test = po.ab({"A": [1.0, 2.0, 3.0] * units.kg, "B": [2000.0, 3000.0, 4000.0] * units.g})
    assert test.difference("B", "A").median() == pytest.approx(1)
    assert "are in kg" in render_text(test)
    durations = np.array([1, 2, 3, 4, 5, 9], "timedelta64[h]")
    assert "are in days" in render_text(po.ab(durations, by=list("aaabbb")))


def test_mapping_for_an_arm_points_to_summary_statistics():
    with pytest.raises(po.InputError, match="SummaryStatistics"):
        po.ab({arm: {"mean": 5, "sd": 1, "n": 100} for arm in "AB"})
