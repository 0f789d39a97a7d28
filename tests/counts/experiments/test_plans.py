"""Sample sizes, against formulas and simulated power."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import posterity as po
from posterity.counts.experiments.sequential import ALPHA, compare_counts
from studies import experiments as study
from tests.counts.experiments.logs import render_text


def test_plans_equal_the_textbook_sizes():
    assert po.plan(rate=0.04, lift=0.10).size == pytest.approx(39_470, abs=5)
    assert po.plan(rate=0.96, difference=-0.004, per_day=5000).days == 16
    textbook = sm.stats.TTestIndPower().solve_power(0.05, power=0.9, alpha=0.01)
    assert po.plan(mean=20, sd=4, lift=-0.01, power=0.9, prob_best=0.995).size == pytest.approx(
        textbook, abs=4
    )


def test_split_and_correlation_scale_the_size():
    equal = po.plan(sd=30, difference=1)
    unequal = po.plan(sd=30, difference=1, split={"new": 0.1, "control": 0.9})
    assert unequal.total == pytest.approx(equal.total / (4 * 0.1 * 0.9), rel=1e-3)
    assert unequal.sizes == {"new": unequal.size, "control": 9 * unequal.size}
    assert po.plan(sd=30, difference=1, correlation=-0.6).size == pytest.approx(0.64 * equal.size, rel=1e-3)
    assert po.plan(rate=0.04, lift=0.1, correlation=0.6).size == pytest.approx(0.64 * 39_473, abs=1)
    assert po.plan(mean=-10, sd=4, lift=0.1).difference == 1


def test_more_arms_need_more_units_in_each():
    plans = [po.plan(rate=0.04, lift=0.1, arms=count, per_day=1000) for count in (2, 3, 10)]
    assert plans[0].size == 39_473 < plans[1].size < plans[2].size
    assert plans[2].total == 10 * plans[2].size and plans[2].days == np.ceil(plans[2].total / 1000)


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 0.1, "difference": 0.4},
        {"sd": 2, "difference": 3},
        {"rate": 0.2, "lift": 0.1, "arms": 4},
        {"rate": 0.1, "lift": 1, "split": (4, 1)},
    ],
)
def test_plan_reaches_its_power(options):
    assert study.measure_power(po.plan(**options), 300, seed=0)[0] == pytest.approx(0.81, abs=0.06)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"rate": rate, "lift": lift}
            for rate, lift in [(0.04, 0.1), (1e-4, 0.2), (0.5, 0.005), (0.3, -0.3)]
        ),
        *({"sd": 1, "difference": difference} for difference in (0.003, 0.1, 1.5)),
        {"rate": 0.04, "lift": 0.1, "arms": 10},
    ],
)
def test_sequential_size_is_at_most_two_and_a_half_times_the_fixed_one(options):
    assert 1.5 < po.plan(**options, sequential=True).size / po.plan(**options).size <= 2.5


def test_sequential_plan_reaches_its_power():
    plan = po.plan(rate=0.04, lift=0.1, sequential=True)
    assert study.measure_power(plan, 400, seed=0)[1] == pytest.approx(0.82, abs=0.05)
    assert "however often" in render_text(plan) and plan.to_dict()["sequential"]


@pytest.mark.parametrize("split", [(9, 1), (1, 9), (99, 1), (1, 99)])
@pytest.mark.parametrize(("rate", "lift"), [(0.04, 0.5), (0.04, -0.3), (0.001, 3), (0.9, 0.05)])
def test_unequal_plans_give_clear_its_power(rate, lift, split):
    """The power is summed over the binomial quantiles of both arms' counts."""
    levels = (np.arange(120) + 0.5) / 120
    for factor, is_sequential in (2.5, False), (1, True):
        plan = po.plan(rate=rate, lift=lift, split=split, sequential=is_sequential)
        control, treated = np.ceil(factor * np.array(list(plan.sizes.values())))
        evidence = compare_counts(
            stats.binom.ppf(levels, treated, rate * (1 + lift))[:, None],
            treated,
            stats.binom.ppf(levels, control, rate),
            control,
        )
        assert evidence._replace(z=evidence.z * np.sign(lift)).is_significant(ALPHA / 2).mean() >= 0.8
