import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import posterity as po


def fit_pooled(successes, trials):
    return po.rate(successes, trials, prior="pooled")


def simulate_groups(groups, seed=0):
    rng = np.random.default_rng(seed)
    truth, trials = rng.beta(3, 12, groups), np.ceil(rng.lognormal(3, 1.5, groups)).astype(int)
    return truth, rng.binomial(trials, truth), trials


def integrate_first_group(k, n, x):
    strength, mean = np.exp(np.linspace(-8, 22, 121))[:, None], special.expit(np.linspace(-12, 10, 601))
    a, b = strength * mean, strength * (1 - mean)
    spread = np.sqrt(1 / a + 1 / b)
    logs = sum(special.betaln(a + s, b + t - s) - special.betaln(a, b) for s, t in zip(k, n, strict=True))
    weights = special.softmax(logs + np.log(mean * (1 - mean) * spread) - spread)
    is_kept = weights > 1e-9
    return weights[is_kept] @ special.betainc(a[is_kept, None] + k[0], b[is_kept, None] + n[0] - k[0], x)


@pytest.mark.parametrize(
    ("k", "n"),
    [
        ([3, 5], [10, 10]),
        ([0, 0, 0], [4, 5, 6]),
        ([2, 480], [2, 500]),
        ([0, 20, 0, 19, 1], [20] * 5),
        ([0, 1, 0, 3], [500, 800, 100, 2000]),
        simulate_groups(40)[1:],
    ],
)
def test_agrees_with_brute_force(k, n):
    rates, levels = fit_pooled(k, n), np.array([0.025, 0.5, 0.975])
    x = rates[0].ppf(levels)
    assert integrate_first_group(k, n, x) == pytest.approx(levels, abs=0.0015)
    assert rates.ppf(levels[:, None])[:, 0] == pytest.approx(x)
    assert (rates[0].rvs(20_000, rng=0) <= x[1]).mean() == pytest.approx(0.5, abs=0.015)
    assert not rates.warnings


def test_homogeneous_groups_keep_wide_intervals():
    low, high = fit_pooled([3, 5], [10, 10]).interval()
    assert (high - low > np.ptp(po.rate(8, 20).interval())).all()
    assert (fit_pooled([0, 0, 0], [4, 5, 6]).interval()[1] > 0.15).all()


def test_two_of_two_does_not_beat_480_of_500():
    assert fit_pooled([2, 480], [2, 500]).table()["group"].to_list() == [1, 0]


def test_many_groups_are_covered_and_estimated_better_than_by_raw_rates():
    truth, k, n = simulate_groups(20_000)
    rates = fit_pooled(k, n)
    low, high = rates.interval()
    assert ((low < truth) & (truth < high)).mean() == pytest.approx(0.95, abs=0.006)
    assert ((rates.mean() - truth) ** 2).sum() < 0.4 * ((k / n - truth) ** 2).sum()
    assert rates.new_group.interval() == pytest.approx(stats.beta(3, 12).interval(0.95), rel=0.05)


def test_ranks_are_uniform_when_truths_come_from_the_prior():
    rng, ranks, overconfident = np.random.default_rng(1), [], []
    for _ in range(400):
        mean, spread = rng.random(), rng.exponential()
        truth = rng.beta(1 / (spread**2 * (1 - mean)), 1 / (spread**2 * mean), 4)
        trials = rng.integers(1, 40, 4)
        successes = rng.binomial(trials, truth)
        if 1e-300 < truth[0] < 1:
            ranks.append(fit_pooled(successes, trials)[0].cdf(truth[0]))
            overconfident.append(po.rate(successes.sum(), trials.sum()).cdf(truth[0]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
    assert stats.kstest(overconfident, "uniform").pvalue < 1e-4


def test_prior_mle_matches_scipy():
    _, k, n = simulate_groups(60)
    compute_negative_log_likelihood = lambda logs: -stats.betabinom(n, *np.exp(logs)).logpmf(k).sum()  # noqa: E731
    best = optimize.minimize(
        compute_negative_log_likelihood, [1, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}
    )
    assert fit_pooled(k, n).prior_mle == pytest.approx(tuple(np.exp(best.x)), rel=1e-5)
    assert fit_pooled([2, 480], [2, 500]).prior_mle == (np.inf, np.inf)
    with pytest.raises(po.InputError, match="pooled"):
        _ = po.rate(k, n).prior_mle


@pytest.mark.parametrize("seed", range(40))
def test_random_counts_give_valid_intervals(seed):
    rng = np.random.default_rng(seed)
    groups = rng.choice([2, 3, 10, 100])
    n = np.floor(10 ** rng.uniform(*np.sort(rng.uniform(-1, 12, 2)), groups)).astype(int)
    truth = special.expit(rng.normal(rng.uniform(-15, 15), rng.choice([0, 1e-3, 0.3, 5]), groups))
    rates = fit_pooled(rng.binomial(n, truth), n)
    low, high = rates.interval(0.999)
    assert ((low >= 0) & (low < high) & (high <= 1)).all() and not rates.warnings
    assert ((low <= truth) & (truth <= high))[n * truth * (1 - truth) > 10].sum() >= 0.9 * (
        n * truth * (1 - truth) > 10
    ).sum()


def test_group_supports_all_belief_methods():
    rates = pickle.loads(pickle.dumps(fit_pooled(*simulate_groups(8)[1:])))
    group, draws = rates[2], rates.rvs(50_000, rng=0)[:, 2]
    assert (group.mean(), group.std()) == pytest.approx((draws.mean(), draws.std()), rel=0.02)
    assert group.entropy() == pytest.approx(-group.logpdf(draws[:4000]).mean(), abs=0.05)
    assert group.pdf(group.mode()) >= group.pdf(draws[:200]).max()
    assert group.next(30).pmf(5) == pytest.approx(stats.binom(30, draws).pmf(5).mean(), rel=0.02)
    assert np.ptp(group.interval(kind="hdi")) < np.ptp(group.interval())
    assert rates.entropy()[2] == group.entropy()


def test_pooled_groups_are_combined_through_their_common_prior():
    k, n = np.array([9, 11, 10, 12, 8, 10]), np.full(6, 100)
    log_odds, log_strength = np.meshgrid(np.linspace(-4.5, 0.5, 200), np.linspace(-1, 16, 200))
    mean, strength = special.expit(log_odds.ravel()), np.exp(log_strength.ravel())
    a, b, spread = mean * strength, (1 - mean) * strength, (strength * mean * (1 - mean)) ** -0.5
    logs = (
        stats.betabinom.logpmf(k[:, None], 100, a, b).sum(axis=0)
        + np.log(mean * (1 - mean) * spread)
        - spread
    )
    rng = np.random.default_rng(0)
    indices = rng.choice(len(a), 300_000, p=special.softmax(logs))
    differences = rng.beta(a[indices] + 12, b[indices] + 88) - rng.beta(a[indices] + 8, b[indices] + 92)
    rates = po.rate(k, n, prior="pooled")
    difference = po.difference(rates[3], rates[4])
    assert difference.interval() == pytest.approx(
        tuple(np.quantile(differences, [0.025, 0.975])), abs=0.04 * differences.std()
    )
    assert difference.std() < 0.9 * np.hypot(rates[3].std(), rates[4].std())
    assert po.difference(rates[2], rates[5]).std() > 0 == po.difference(rates[2], rates[-4]).std()


def test_prior_depends_on_size_where_rates_do():
    rng = np.random.default_rng(0)
    trials = rng.permutation(np.append(rng.integers(5, 21, 30), rng.integers(1000, 9000, 300)))
    truth = np.where(trials < 100, 0.1, 0.02)
    rates = fit_pooled(rng.binomial(trials, truth), trials)
    low, high = rates.interval()
    assert ((low < truth) & (truth < high))[trials < 100].mean() > 0.9 and "depend on size" in rates.prior
    assert rates.new_group.median() == pytest.approx(0.02, abs=0.001)
    small, large = int(trials.argmin()), int(trials.argmax())
    assert rates[small].interval() == pytest.approx((low[small], high[small]))
    assert rates.rvs(2000, rng=0).mean(axis=0) == pytest.approx(rates.mean(), rel=0.06)
    assert rates.cdf(low) == pytest.approx(0.025) and len(rates.table()) == 330 and repr(rates)
    assert po.difference(rates[small], rates[large]).mean() == pytest.approx(
        rates[small].mean() - 0.02, abs=1e-3
    )


def test_gradual_dependence_on_size_is_covered_at_both_ends():
    rng = np.random.default_rng(0)
    trials = np.ceil(10 ** rng.uniform(0.5, 4, 20_000)).astype(int)
    mean = special.expit(-1 - 0.3 * np.log(trials))
    truth = rng.beta(200 * mean, 200 * (1 - mean))
    low, high = fit_pooled(rng.binomial(trials, truth), trials).interval()
    for band in trials < 10, trials > 3000:
        assert ((low < truth) & (truth < high))[band].mean() == pytest.approx(0.95, abs=0.05)


def test_prior_ignores_size_where_rates_do():
    assert all(len(fit_pooled(*simulate_groups(300, seed)[1:]).bands.priors) == 1 for seed in range(30))
