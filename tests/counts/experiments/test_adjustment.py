"""Covariates, ratios, strata and summary statistics, against tea-tasting and statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
import tea_tasting as tt
from scipy import stats

import posterity as po
from studies import experiment_designs as designs
from tests.counts.experiments.logs import DRUG, PATIENT, SLEEP, render_text, simulate_visits


def assert_matches_tea_tasting(test, expected, tolerance=0.01):
    difference, lift = test.difference("blue"), test.lift("blue")
    limits = expected.effect_size_ci_lower, expected.effect_size, expected.effect_size_ci_upper
    assert difference.ppf([0.025, 0.5, 0.975]) == pytest.approx(limits, abs=tolerance * difference.std())
    width = expected.rel_effect_size_ci_upper - expected.rel_effect_size_ci_lower
    relative_limits = expected.rel_effect_size_ci_lower, expected.rel_effect_size_ci_upper
    assert lift.interval() == pytest.approx(relative_limits, abs=tolerance * width)


def analyze_with_tea_tasting(log, metric):
    users = log.assign(rows=1, rows_before=1).groupby(["user", "arm"], as_index=False).sum(numeric_only=True)
    return tt.Experiment({"metric": metric}, variant="arm").analyze(users, control="control")["metric"]


def fit_regression(log, formula, **options):
    fit = smf.ols(formula, log.assign(blue=(log.arm == "blue") * 1.0)).fit(**options)
    return fit.params["blue"], fit.bse["blue"]


def test_cuped_matches_tea_tasting():
    log = simulate_visits().drop_duplicates("user")
    test = po.ab(log.revenue, by=log.arm, covariate=log.before)
    assert_matches_tea_tasting(test, analyze_with_tea_tasting(log, tt.Mean("revenue", "before")))
    assert test.variance_reduction == pytest.approx(log.revenue.corr(log.before) ** 2, abs=0.003)


def test_cuped_with_units_matches_tea_tasting():
    log = simulate_visits()
    expected = analyze_with_tea_tasting(log, tt.RatioOfMeans("revenue", "rows", "before", "rows_before"))
    assert_matches_tea_tasting(
        po.ab(log.revenue, by=log.arm, unit=log.user, covariate=log.before), expected, 0.02
    )


def test_ratio_matches_tea_tasting():
    log = simulate_visits()
    test = po.ab(log.revenue, per=log.orders, by=log.arm, unit=log.user)
    assert_matches_tea_tasting(
        test, analyze_with_tea_tasting(log, tt.RatioOfMeans("revenue", "orders")), 0.02
    )
    assert test.units == 3000 and "revenue per orders" in render_text(test)
    users = log.groupby(["user", "arm"], as_index=False).sum(numeric_only=True)
    assert po.ab(users.revenue, per=users.orders, by=users.arm).prob_best == pytest.approx(test.prob_best)


def test_several_covariates_with_missing_values_match_a_regression_with_indicators():
    log = simulate_visits().drop_duplicates("user")
    log = log.assign(before=log.before.where(log.user % 5 > 0), twice=2 * log.seconds, constant=0.1)
    test = po.ab(log.revenue, by=log.arm, covariate=log[["before", "seconds", "twice", "constant"]])
    filled = log.assign(is_new=log.before.isna(), before=log.before.fillna(0))
    estimate, error = fit_regression(filled, "revenue ~ blue + before + is_new + seconds", cov_type="HC2")
    assert test.difference("blue").mean() == pytest.approx(estimate, abs=1e-3 * error)
    assert (test.difference("blue").std(), test.units) == (pytest.approx(error, rel=3e-3), 3000)


def test_adjusted_arms_share_the_error_of_the_covariate_mean():
    rng, arm = np.random.default_rng(0), np.arange(2000) % 2
    before = rng.normal(20, 10, 2000)
    revenue = before + 10 * arm + rng.normal(0, 1, 2000)
    test = po.ab(revenue, by=arm, covariate=before)
    assert test[0].std() == pytest.approx((100 / 2000 + 1 / 1000) ** 0.5, rel=0.05)
    assert po.difference(test[1], test[0]).interval() == pytest.approx(
        test.difference(1).interval(), abs=1e-3
    )
    assert po.ratio(test[1], test[0]).interval() == pytest.approx(
        np.add(test.lift(1).interval(), 1), abs=2e-4
    )


@pytest.mark.filterwarnings("ignore:.*missing value")
@pytest.mark.parametrize("has_unit", [False, True])
def test_missing_metric_equals_dropping_its_rows(has_unit):
    log = simulate_visits(600)
    log = log.assign(seconds=(log.seconds + 1e8).where(log.index % 3 > 0))

    def run_test(rows, metrics):
        unit = rows.user if has_unit else None
        return po.ab(
            rows[metrics], by=rows.arm, unit=unit, covariate=rows.before, strata=rows.week, split="any"
        )

    expected = run_test(log.dropna(), "seconds").difference("blue").interval()
    assert run_test(log, ["revenue", "seconds"])["seconds"].difference("blue").interval() == pytest.approx(
        expected, abs=1e-5
    )


def test_strata_are_weighted_by_their_total_sizes():
    log = simulate_visits()
    log = log[(log.week > 0) | (log.arm == "control") | (log.user % 8 == 1)]
    cells = log.groupby(["arm", "week"]).revenue.agg(["mean", "sem"]).unstack()
    weights = log.week.value_counts(normalize=True).sort_index()
    test = po.ab(log.revenue, by=log.arm, strata=log.week, split="any")
    assert test["control"].median() == pytest.approx(cells["mean"].loc["control"] @ weights)
    assert test["control"].scale == pytest.approx((cells["sem"].loc["control"] ** 2 @ weights**2) ** 0.5)
    assert test.difference("blue").mean() == pytest.approx(np.array([1, -1]) @ cells["mean"] @ weights)


def test_units_that_span_strata_match_a_clustered_regression():
    log = simulate_visits().assign(revenue=lambda log: log.revenue + 30 * log.week)
    test = po.ab(log.revenue, by=log.arm, unit=log.user, strata=log.week, covariate=log.before)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": log.user}}
    estimate, error = fit_regression(log, "revenue ~ blue + C(week) + before", **clustered)
    assert test.difference("blue").mean() == pytest.approx(estimate, abs=0.02 * error)
    assert test.difference("blue").std() == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("option", ["strata", "segment"])
def test_ramped_test_is_compared_within_weeks(option):
    weeks = {option: ["wk1", "wk1", "wk2", "wk2"]}
    test = po.ab(
        [450, 40, 80, 630], [9000, 1000, 1000, 9000], by=["control", "new"] * 2, better="higher", **weeks
    )
    assert test.difference("new").mean() == pytest.approx(-0.01, abs=2e-4)
    assert test.decision().leader == "control" and "2 strata" in render_text(test)


def test_segments_imply_strata_below_a_p_value_of_one_in_a_thousand():
    for shift in range(100, 140, 4):
        sizes = np.array([[1000 + shift, 1000 - shift, 500], [1000, 1000, 500]])
        test = po.ab([50] * 6, sizes.ravel(), by=np.repeat([0, 1], 3), segment=list("abc") * 2, split="any")
        assert test.statistics.is_stratified == (stats.chi2_contingency(sizes).pvalue < 0.001)


def test_stratum_without_every_arm_is_left_out():
    log = simulate_visits()
    log = log[(log.week > 0) | (log.arm == "control")]
    with pytest.warns(po.PosterityWarning, match="1 stratum without rows of every arm: 0"):
        test = po.ab(log.bought, by=log.arm, strata=log.week, split="any")
    complete = log[log.week > 0]
    expected = po.ab(complete.bought, by=complete.arm, strata=complete.week, split="any")
    assert test.prob_best == pytest.approx(expected.prob_best)


def test_summary_statistics_match_the_rows():
    log = simulate_visits()
    cells = log.groupby(["arm", "week", "device"], as_index=False).before.agg(["mean", "std", "size"])
    summary = po.SummaryStatistics(mean=cells["mean"], sd=cells["std"], n=cells["size"])
    test = po.ab(summary, by=cells.arm, strata=cells.week, segment=cells.device, split="any")
    expected = po.ab(log.before, by=log.arm, strata=log.week, segment=log.device, split="any")
    for actual_scope, expected_scope in (test, expected), (test.segments["desk"], expected.segments["desk"]):
        assert actual_scope.prob_best == pytest.approx(expected_scope.prob_best, abs=1e-3)


def test_summary_statistics_match_welchs_test():
    test = po.ab(
        {"A": po.SummaryStatistics(mean=52.1, sd=30, n=4000), "B": po.SummaryStatistics(53.9, 31, 4100)}
    )
    expected = stats.ttest_ind_from_stats(52.1, 30, 4000, 53.9, 31, 4100, equal_var=False)
    assert test.prob_best["A"] == pytest.approx(expected.pvalue / 2, rel=0.01)


@pytest.mark.parametrize("denominator", ["orders", "bought"])
def test_metrics_of_one_test_are_joint(denominator):
    log = simulate_visits()
    log = log.assign(revenue=log[denominator] * (20 + log.seconds / 2))
    tests = po.ab(log[["revenue", denominator]], by=log.arm, unit=log.user)
    expected = po.ab(log.revenue, per=log[denominator], by=log.arm, unit=log.user)["blue"]
    ratio = po.ratio(tests["revenue"]["blue"], tests[denominator]["blue"])
    assert ratio.interval() == pytest.approx(expected.interval(), abs=0.25 * expected.std())
    across_arms = po.difference(tests["revenue"]["blue"], tests[denominator]["control"])
    assert across_arms.var() == pytest.approx(
        tests["revenue"]["blue"].var() + tests[denominator]["control"].var()
    )


@pytest.mark.parametrize("options", [{}, {"unit": PATIENT}, {"covariate": PATIENT}])
def test_lift_over_a_negative_baseline_has_the_sign_of_the_difference(options):
    values = np.array(SLEEP) / 10 + np.repeat([-10, -5], 10)
    test = po.ab(values, by=DRUG, **options)
    assert test.lift(2).median() == pytest.approx(5.158 / 9.925, abs=1e-3) and "lift of 2" in repr(test)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("simulate", [designs.simulate_returning_strata, designs.simulate_click_counts])
def test_intervals_cover_the_true_difference(simulate):
    rng = np.random.default_rng(0)
    errors = [
        test.difference(1).mean() / test.difference(1).std()
        for test, _ in (simulate(rng) for _ in range(150))
    ]
    assert np.std(errors) == pytest.approx(1, abs=0.15)


def test_rate_with_few_events_keeps_its_beta_posterior():
    log = simulate_visits().drop_duplicates("user")
    crashed = log.user.isin([1, 2, 3])
    test = po.ab(crashed, by=log.arm, covariate=log.before)
    assert test.prob_best == po.ab(crashed, by=log.arm).prob_best and "not adjusted" in render_text(test)
