"""Decisions: expected loss, directions, guardrails, the scorecard and sequential validity."""

import pickle
import re

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.counts.experiments import sequential
from studies import experiments as study
from tests.counts.experiments.logs import HEART_ATTACKS, render_text, simulate_visits


def test_decision_stops_when_the_loss_is_within_the_threshold():
    test = po.ab({"A": (120, 1000), "B": (150, 1000)}, better="higher")
    loss = test.expected_loss["B"]
    assert (test.decision(1.01 * loss).choice, test.decision(0.99 * loss).choice) == ("B", None)
    assert test.decision().threshold == pytest.approx(0.0025 * 0.135, rel=0.01)
    assert "threshold of 0.10 points" in render_text(test.decision(0.001))
    tie = po.ab({"A": (10**6, 10**7), "B": (10**6 + 9, 10**7)}, better="higher").decision()
    assert tie.stop and not tie.clear and "No arm is clearly ahead" in tie.advice


def test_additional_sample_size_is_sufficient_and_tight():
    def scale_test(factor):
        return po.ab(
            {
                "A": (round(400 * factor), round(1e4 * factor)),
                "B": (round(415 * factor), round(1e4 * factor)),
            },
            better="higher",
        )

    decision = scale_test(1).decision(days=7)
    factor = 1 + decision.more / 20_000
    assert scale_test(1.02 * factor).decision().stop and not scale_test(0.85 * factor).decision().stop
    assert decision.more_days == pytest.approx(7 * (factor - 1), abs=2)


def simulate_rates(size=20_000, **rates_by_metric):
    """Return metrics with exactly these rates in the arms control, new and bold, and the column of arms."""
    arm_count = len(next(iter(rates_by_metric.values())))
    rng = np.random.default_rng(0)
    metrics = {
        name: np.concatenate([rng.permutation(size) < round(rate * size) for rate in rates])
        for name, rates in rates_by_metric.items()
    }
    return metrics, np.repeat(["control", "new", "bold"][:arm_count], size)


def run_rates(guardrails=None, better=None, **rates_by_metric):
    metrics, arm = simulate_rates(**rates_by_metric)
    return po.ab(
        metrics, by=arm, better=better or {"bought": "higher", "crashed": "lower"}, guardrails=guardrails
    )


def test_no_decision_without_a_direction(tmp_path):
    undirected, lower = po.ab(HEART_ATTACKS), po.ab(HEART_ATTACKS, better="lower")
    with pytest.raises(po.InputError, match="better="):
        undirected.decision()
    undirected.report(tmp_path / "test.html")
    for text in render_text(undirected), (tmp_path / "test.html").read_text(encoding="utf-8"):
        assert "placebo has the highest rate" in text and not re.search("[Cc]hoos|chosen|best", text)
    assert "decision" not in undirected.to_dict() and lower.to_dict()["decision"]["choice"] == "aspirin"
    assert lower.best == "aspirin" and "Choose aspirin" in render_text(lower)
    mirror = po.ab({arm: (n - k, n) for arm, (k, n) in HEART_ATTACKS.items()})
    assert lower.prob_best == pytest.approx(mirror.prob_best, rel=1e-6)
    assert lower.expected_loss == pytest.approx(mirror.expected_loss, rel=1e-6)


@pytest.mark.parametrize("guardrails", [None, {"crashed": 0.05}])
def test_arm_that_triples_crashes_is_not_chosen(guardrails):
    tests = run_rates(guardrails, bought=(0.10, 0.11), crashed=(0.01, 0.03))
    decision = tests.decision()
    assert (decision.choice, decision.clear, decision.excluded) == ("control", False, ("new",))
    assert decision.blocked_by == ("crashed",) and "Choose new" not in render_text(tests)


def test_guardrail_must_hold_with_probability_95_percent():
    rates = {"bought": (0.10, 0.12), "crashed": (0.05, 0.05)}
    limit = run_rates(**rates)["crashed"].lift("new").ppf(0.95)
    passed, pending = (run_rates({"crashed": factor * limit}, **rates).decision() for factor in (1.01, 0.5))
    assert (passed.choice, passed.clear, passed.blocked_by) == ("new", True, ())
    assert (pending.choice, pending.clear, pending.leader, pending.blocked_by) == (
        None,
        False,
        "new",
        ("crashed",),
    )
    assert pending.more == pytest.approx(3 * 40_000, rel=0.15)  # half the margin needs four times the units
    assert run_rates({"crashed": 0.99 * limit}, **rates).decision().choice is None


def test_guardrail_tolerates_a_clear_worsening_within_its_limit():
    rates = {"bought": (0.10, 0.12), "crashed": (0.20, 0.23)}
    assert run_rates(**rates).decision().choice == "control"
    assert run_rates({"crashed": 0.25}, **rates).decision().choice == "new"


def test_guardrail_on_a_metric_where_higher_is_better():
    rates = {"bought": (0.10, 0.12), "retained": (0.50, 0.47)}
    choices = [
        run_rates({"retained": limit}, "higher", **rates).decision().choice for limit in (0.1, 0.06, 0)
    ]
    assert choices == ["new", None, "control"]


def test_probable_harm_delays_the_choice():
    decision = run_rates(bought=(0.10, 0.12), crashed=(0.010, 0.013)).decision()
    assert (decision.choice, decision.leader, decision.excluded) == (None, "new", ())


def test_next_best_arm_replaces_an_excluded_one():
    decision = run_rates(bought=(0.10, 0.14, 0.12), crashed=(0.01, 0.03, 0.01)).decision()
    assert (decision.choice, decision.clear, decision.excluded) == ("bold", True, ("new",))


def test_metric_without_a_direction_is_reported_but_does_not_block():
    decision = run_rates(better={"bought": "higher"}, bought=(0.10, 0.12), crashed=(0.01, 0.03)).decision()
    assert decision.choice == "new" and "crashed rate is clearly higher" in decision.reason


def test_scorecard_as_table_plot_and_report(tmp_path):
    metrics, arm = simulate_rates(bought=(0.10, 0.12, 0.10), crashed=(0.01, 0.03, 0.01))
    metrics["balance"] = np.resize([-1.0, 1.0], len(arm))  # a mean of zero has no lift
    tests = po.ab(
        metrics, by=arm, better={"bought": "higher", "crashed": "lower"}, guardrails={"crashed": 0.5}
    )
    table = tests.table()
    assert table["verdict"].to_list()[:6] == [None, "better", "unclear", None, "worse", "unclear"]
    assert table["guardrail_status"].to_list()[3:6] == [None, "fail", "pass"]
    crashes = table.row(4, named=True)
    assert (crashes["lift_low"], crashes["lift_high"]) == pytest.approx(
        tests["crashed"].lift("new").interval()
    )
    assert table["lift"][7] is None and table["difference"][7] == pytest.approx(0, abs=1e-6)
    lifts, differences = tests.plot().axes
    assert len(lifts.get_yticklabels()) == 4 and differences.get_xlabel() == "difference in mean balance"
    assert [row["verdict"] for row in tests.to_dict()["scorecard"]][:2] == ["better", "unclear"]
    assert repr(pickle.loads(pickle.dumps(tests))) == repr(tests)
    tests.report(tmp_path / "test.html")
    assert "Scorecard" in (tmp_path / "test.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("information", [0.01, 30, 1e7])
def test_e_value_has_mean_one_without_an_effect(information):
    z = np.linspace(-10, 40, 2001)
    log_e_values = sequential.Evidence(z, np.full(len(z), information)).compute_log_e_values()
    mean = np.trapezoid(np.exp(log_e_values + stats.norm.logpdf(z)), z)
    reachable = sequential.EFFECT_SIZES * information**0.5 < 40  # larger effects lie beyond the grid of z
    assert mean == pytest.approx(np.exp(sequential.LOG_WEIGHTS) @ reachable, abs=0.02)


def test_boundary_is_rarely_crossed_in_continuous_monitoring():
    rng, information = np.random.default_rng(0), np.geomspace(1, 1e8, 2000)
    z = (
        np.cumsum(rng.normal(0, np.diff(information, prepend=0) ** 0.5, (1000, 2000)), axis=1)
        / information**0.5
    )
    is_crossed = np.abs(z) >= sequential.find_boundary(information, sequential.ALPHA / 2)
    assert 0.02 < is_crossed.any(axis=1).mean() < 0.055
    assert (np.abs(z) > 1.96).any(axis=1).mean() > 0.8


def test_statistic_of_counts_is_the_root_of_the_g_test():
    expected = stats.chi2_contingency([[9, 991], [30, 8970]], correction=False, lambda_=0).statistic
    assert sequential.compare_counts(*np.array([[9.0], [1000], [30], [9000]])).z ** 2 == pytest.approx(
        expected
    )


def test_error_budgets_of_all_metrics_and_segments_sum_to_five_percent():
    log = simulate_visits(400)
    tests = po.ab(
        log[["bought", "revenue", "seconds"]], by=log.arm, unit=log.user, segment=log.device
    ).values()
    assert sum(scope.alpha for test in tests for scope in (test, *test.segments.values())) == pytest.approx(
        0.05
    )


def test_daily_looks_at_equal_arms_are_rarely_clear():
    clear_rate, _, naive_rate = study.measure_sequential_errors({}, 40, seed=0)
    assert clear_rate <= 0.05 and naive_rate > 0.12


def test_harm_in_the_baseline_is_reported():
    metrics, arm = simulate_rates(bought=(0.10, 0.12), crashed=(0.01, 0.03))
    tests = po.ab(
        metrics, by=np.where(arm == "new", "new", "old"), better={"bought": "higher", "crashed": "lower"}
    )
    assert (
        tests["bought"].baseline == "new"
        and "on crashed it is clearly worse than old" in tests.decision().reason
    )


def test_decision_reports_a_clear_worsening_that_a_guardrail_tolerates():
    row = np.arange(20_000)
    metrics = {"bought": np.r_[row < 2000, row < 2600], "crashed": np.r_[row < 200, row < 600]}
    better = {"bought": "higher", "crashed": "lower"}
    arm = np.repeat(["control", "new"], 20_000)
    decision = po.ab(metrics, by=arm, better=better, guardrails={"crashed": 5}).decision()
    assert decision.choice == "new" and "tolerates a worsening of 500%" in decision.reason


@pytest.mark.parametrize(("better", "sign"), [("higher", 1), ("lower", -1)])
@pytest.mark.parametrize("improvement", [5, 0.05, -0.05])
def test_guardrail_of_a_baseline_whose_sign_is_uncertain(better, sign, improvement):
    def summarize_arms(*means):
        return [po.SummaryStatistics(mean, 1, 500) for mean in means]

    metrics = {"sales": summarize_arms(10, 11), "profit": summarize_arms(0.01, 0.01 + sign * improvement)}
    tests = po.ab(
        metrics,
        by=["control", "new"],
        better={"sales": "higher", "profit": better},
        guardrails={"profit": 0.5},
    )
    control, change = stats.t.rvs(499, 0.01, 500**-0.5, (2, 200_000), random_state=0)
    change += sign * improvement - control
    expected = np.mean(sign * change > -0.5 * np.abs(control))
    assert tests.table()["prob_within_guardrail"][-1] == pytest.approx(expected, abs=0.005)
    assert tests.decision().choice == ("new" if improvement == 5 else None)
