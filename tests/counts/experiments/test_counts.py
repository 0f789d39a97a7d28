import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import posterity as po
from posterity.belief import Beta
from posterity.belief.student import Student


def compute_prob_higher(a, b, c, d):
    """P(Beta(c, d) > Beta(a, b)) for a whole number c, as a finite sum."""
    beta = mpmath.beta
    return sum(beta(a + i, b + d) / ((d + i) * beta(1 + i, d) * beta(a, b)) for i in range(c))


@pytest.mark.parametrize(
    "counts",
    [
        ((0, 0), (0, 0)),
        ((120, 1000), (150, 1000)),
        ((200, 1000), (90, 1000)),
        ((900, 1000), (200, 1000)),
        ((3, 10**12), (8, 10**12)),
        ((10**11, 10**12), (1, 10)),
        ((10**12, 10**12), (0, 10)),
        ((1, 2), (30, 10**9)),
    ],
)
def test_two_arms_equal_the_finite_sum(counts):
    (a, b), (c, d) = ((k + 1, n - k + 1) for k, n in counts)
    with mpmath.workdps(60):
        prob_higher = compute_prob_higher(a, b, c, d)
        loss = compute_prob_higher(a, b, c + 1, d) * c / (c + d) - compute_prob_higher(a + 1, b, c, d) * a / (
            a + b
        )
    test = po.ab(dict(zip("AB", counts, strict=True)), split="any")
    assert test.prob_best["B"] == pytest.approx(float(prob_higher), rel=1e-7, abs=0)
    assert test.expected_loss["A"] == pytest.approx(float(loss), rel=1e-7, abs=0)


@st.composite
def draw_counts(draw):
    trials = int(10 ** draw(st.floats(-1, 12)))
    return draw(st.integers(0, trials)), trials


@given(draw_counts(), draw_counts(), st.sampled_from(["laplace", "jeffreys", (0.01, 0.01)]))
def test_swapping_successes_and_failures_swaps_the_winner(first, second, prior):
    test = po.ab({"A": first, "B": second}, prior=prior, split="any")
    mirror = po.ab(
        {name: (n - k, n) for name, (k, n) in zip("BA", (first, second), strict=True)},
        prior=prior,
        split="any",
    )
    assert test.prob_best == pytest.approx(mirror.prob_best, rel=1e-6, abs=1e-280)
    assert test.expected_loss == pytest.approx(mirror.expected_loss, rel=1e-6, abs=1e-280)


def test_iteration_and_membership_use_the_arm_labels():
    test = po.ab({"A": (120, 1000), "B": (150, 1000)})
    assert list(test) == ["A", "B"]
    assert "B" in test
    assert "C" not in test


def test_huge_counts_reach_the_normal_limit():
    test = po.ab({"A": (5 * 10**11, 10**12), "B": (5 * 10**11 + 3 * 10**6, 10**12)})
    assert test.prob_best["A"] == pytest.approx(stats.norm.sf(3e-6 / np.sqrt(0.5e-12)), rel=1e-7)


def test_several_arms_agree_with_sampling():
    counts = {"a": (1, 5), "b": (30, 100), "c": (3100, 10_000), "d": (0, 1), "e": (5, 100_000)}
    test = po.ab(counts, split="any")
    draws = np.transpose([test[arm].rvs(400_000, rng=seed) for seed, arm in enumerate(counts)])
    best = draws.max(axis=1, keepdims=True)
    assert list(test.prob_best.values()) == pytest.approx((draws == best).mean(axis=0), abs=0.003)
    assert list(test.expected_loss.values()) == pytest.approx((best - draws).mean(axis=0), abs=0.002)


def test_equal_arms_have_equal_prob_best():
    test = po.ab(dict.fromkeys(range(300), (0, 0)))
    assert test.prob_best[7] == pytest.approx(1 / 300)
    assert test.expected_loss[7] == pytest.approx(300 / 301 - 1 / 2)


def test_lift():
    test = po.ab({"A": (120, 1000), "B": (150, 1000)})
    lift = test.lift("B", "A")
    assert lift.sf(0) == pytest.approx(test.prob_best["B"], rel=1e-8)
    assert lift.mean() == pytest.approx(151 / 1002 * 1001 / 120 - 1)
    draws = test["B"].rvs(400_000, rng=0) / test["A"].rvs(400_000, rng=1) - 1
    assert lift.interval() == pytest.approx(tuple(np.quantile(draws, [0.025, 0.975])), abs=0.003)
    assert po.ab({"A": (0, 10), "B": (1, 10)}).lift("B", "A").mean() == np.inf


@given(*[st.floats(0, 3) | st.floats(0, 9)] * 4, st.sampled_from([po.difference, po.ratio]))
@settings(max_examples=40)
def test_fast_quantiles_match_full_integral(a, b, c, d, combine):
    for pair in (
        (Beta(10**a, 10**b), Beta(10**c, 10**d)),
        (Student(20 * a, b + 0.1, 50 + 9 * c), Student(20 * d, c + 0.1, 50.0)),
    ):
        belief, tails = combine(*pair), [0.001, 0.025, 0.5, 0.975]
        assert belief.cdf(belief.ppf(tails)) == pytest.approx(tails, rel=2e-5)


@pytest.mark.filterwarnings("ignore:.*too near zero")
def test_underflowing_baseline_warns():
    assert "too near zero" in repr(po.ab({"A": (0, 10), "B": (1, 10)}, prior=(1e-3, 1e-3)))


def test_prior_that_is_not_a_beta():
    prior = po.rate([3, 5, 4], [30, 40, 20], prior="pooled").new_group
    test = po.ab({"A": (4, 50), "B": (9, 50)}, prior=prior)
    difference = po.difference(test["B"], test["A"])
    assert test.prob_best["B"] == pytest.approx(difference.sf(0), rel=1e-5)


def test_rows_are_summed_by_arm():
    test = po.ab([1, 0, 1, 1, 0], by=list("xxyyy"))
    assert test.prob_best == po.ab({"x": (1, 2), "y": (2, 3)}).prob_best
    assert test.table()["trials"].to_list() == [2, 3]


def test_result_prints_plots_and_reports(tmp_path):
    test = pickle.loads(pickle.dumps(po.ab({"<b>A</b>": (1, 10**6), "B": (9 * 10**5, 10**6)})))
    assert "> 99.9999%" in repr(test) and " 0%" not in repr(test) and "100%" not in repr(test)
    assert len(test.plot().axes) == 2
    assert test.plot("lift").get_xlabel() == "relative change"
    test.report(tmp_path / "test.html")
    assert "&lt;b&gt;A" in (tmp_path / "test.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.ab({"A": (1, 2)}), "from 2"),
        (lambda: po.ab(dict.fromkeys(range(10_001), (1, 2))), "10,000"),
        (lambda: po.ab({}), "give the arms"),
        (lambda: po.ab([(1, 2), (1, 3)]), "give the arms"),
        (lambda: po.ab({"A": (1, 2), "B": (11, 10)}), "arm 'B'.*impossible"),
        (lambda: po.ab({"A": (1, 2), "B": (None, 10)}), "arm 'B'"),
        (lambda: po.ab({"A": (1, 2), "B": 0.3}), "arm 'B'.*pair"),
        (lambda: po.ab({"A": (1, 2), "B": (1, 3)}, prior="pooled"), "independent"),
        (lambda: po.ab({"A": (1, 2), "B": (1, 3)}).lift("C", "A"), "no arm 'C'"),
        (lambda: po.ab({"A": (1, 2), "B": (1, 3)}).lift("A", "A"), "two arms"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(po.InputError, match=message):
        call()


def test_rows_of_counts_are_units_from_twenty_per_arm():
    rng = np.random.default_rng(0)
    views, arm = 1 + rng.poisson(rng.gamma(1, 40, 40)), np.arange(40) % 2
    views[arm == 1] *= 3  # the split is even in rows, but not in trials
    clicks = rng.binomial(views, rng.beta(1, 9, 40))
    test = po.ab(clicks, views, by=arm)
    assert test.prob_best == pytest.approx(po.ab(clicks, views, by=arm, unit=np.arange(40)).prob_best)
    assert test.units == 40 and "Each row counts as one unit" in repr(test)
    with pytest.warns(po.PosterityWarning, match="uneven.* trials"):
        test = po.ab(clicks[:39], views[:39], by=arm[:39])
    totals = {a: (clicks[a:39:2].sum(), views[a:39:2].sum()) for a in (0, 1)}
    assert test.prob_best == po.ab(totals, split="any").prob_best and "fewer than 20 rows" in repr(test)


def test_trials_of_a_long_frequency_table_are_independent():
    frequencies = np.tile([10, 90, 12, 88], 15)
    is_success = np.arange(60) % 2 == 0
    arm = np.arange(60) // 2 % 2
    test = po.ab(frequencies * is_success, frequencies, by=arm)
    assert test.prob_best == po.ab({0: (150, 1500), 1: (180, 1500)}).prob_best
    assert "frequency table" in repr(test)


def test_daily_totals_are_stratified_by_day():
    day, arm = np.repeat(np.arange(28), 2), np.arange(56) % 2
    trials = np.where((day < 14) == arm, 100, 900)
    successes = trials * (np.where(day < 14, 5, 8) - arm) // 100
    assert po.ab(successes, trials, by=arm, segment=day).difference(1).mean() == pytest.approx(
        -0.01, abs=2e-4
    )


def test_arm_of_units_without_events_is_not_ranked_higher():
    clicks, views = np.zeros(2000), np.full(2000, 40)
    clicks[[1, 3]] = 1
    expected = po.ab({0: (0, 40_000), 1: (2, 40_000)}).prob_best
    assert po.ab(clicks, views, by=np.arange(2000) % 2).prob_best == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("successes", [(0, 0), (99_000, 1000)])
def test_unequal_arms_without_events_show_no_difference(successes):
    test = po.ab({"A": (successes[0], 99_000), "B": (successes[1], 1000)}, split="any", better="lower")
    assert test.prob_best["B"] == pytest.approx(0.5, abs=0.01) and not test.decision().clear
    assert test.difference("B").sf(0) == pytest.approx(0.5, abs=0.01) and "shared by the arms" in repr(test)


@pytest.mark.parametrize("events", [(3, 0), (3, 1), (60, 2)])
def test_shared_prior_matches_quadrature(events):
    # The smaller arm's share of the summed rates is uniform a priori, and the events are binomial given it.
    fraction = np.linspace(0, 1, 200_001)[1:-1]
    exposure_fraction = 1000 * fraction / (1000 * fraction + 99_000 * (1 - fraction))
    density = stats.binom.pmf(events[1], sum(events), exposure_fraction)
    counts = {"A": (events[0], 99_000), "B": (events[1], 1000)}
    test = po.ab(counts, split="any")
    assert test.prob_best["B"] == pytest.approx(density[fraction > 0.5].sum() / density.sum(), abs=0.006)
    assert test["B"].mean() == pytest.approx(
        (sum(events) + 1) * np.average(exposure_fraction, weights=density) / 1000, rel=0.03
    )
    assert po.ab(dict(reversed(counts.items())), split="any").prob_best == test.prob_best


@pytest.mark.parametrize(
    ("counts", "prior"),
    [
        ({"A": (0, 12_000), "B": (1, 10_000)}, None),
        ({"A": (1200, 99_000), "B": (15, 1000)}, None),
        ({"A": (300, 1000), "B": (3, 10)}, None),
        ({"A": (0, 99_000), "B": (0, 1000)}, "laplace"),
    ],
)
def test_independent_priors_are_kept_unless_events_are_rare_and_arms_unequal(counts, prior):
    test = po.ab(counts, prior=prior, split="any")
    (a, b), (c, d) = ((k + 1, n - k + 1) for k, n in counts.values())
    assert test.prob_best["B"] == pytest.approx(float(compute_prob_higher(a, b, c, d)), rel=1e-7)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("has_strata", [False, True])
def test_metrics_of_a_frequency_table_are_joint_as_in_repeated_rows(has_strata, monkeypatch):
    monkeypatch.setattr("posterity.counts.experiments.moments.MAX_FREQUENCY_PRODUCTS", 80)
    counts = np.array([700, 60, 240, 30, 650, 50, 300, 20, 500, 90, 400, 10, 550, 70, 370, 25])
    arms, weeks = np.tile(np.repeat(["A", "B"], 4), 2), np.repeat([1, 2], 8)
    metrics = {"clicked": [False, True, True, True] * 4, "bought": [False, False, True, None] * 4}
    table = po.ab(metrics, counts, by=arms, strata=weeks if has_strata else None)
    rows = po.ab(
        {name: np.repeat(outcomes, counts) for name, outcomes in metrics.items()},
        by=arms.repeat(counts),
        strata=weeks.repeat(counts) if has_strata else None,
    )
    actual, expected = (po.ratio(tests["bought"]["A"], tests["clicked"]["A"]) for tests in (table, rows))
    assert actual.interval() == pytest.approx(expected.interval(), rel=1e-4)
    assert table["bought"].prob_best == pytest.approx(rows["bought"].prob_best)
