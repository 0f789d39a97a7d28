"""Simulation-based calibration with truths drawn from the prior, and coverage at fixed truths."""

import warnings

import numpy as np
from scipy import stats

import posterity as po
from studies import oracle

FALSE_POSITIVE_RATE = 0.01  # the probability that a correct engine fails a test of ranks anywhere


def build_priors(family):
    """Return proper priors around the usual truths, as SciPy distributions."""
    overrides = {
        "p": stats.beta(3, 4),
        "xi": stats.uniform(-0.3, 0.8),
        "low": stats.uniform(0, 4),
        "high": stats.uniform(6, 6),
    }
    return {
        name: overrides.get(name)
        or (stats.norm(value, 1) if name in ("mu", "loc") else stats.lognorm(0.4, scale=value))
        for name, value in oracle.TRUTHS[family].items()
    }


def simulate_and_fit(family, truths, size, censored, rng, **options):
    """Simulate a sample for each truth, and fit them all as groups. Censoring hides about a third."""
    count = len(next(iter(truths.values())))
    x = oracle.SCIPY[family](**truths).rvs((size, count), random_state=rng).astype(float)
    limit = np.full(x.shape, np.inf)
    if censored:  # limits that do not depend on the truth, or they would be data too
        limit = np.maximum(*(oracle.simulate(family, x.shape, rng) for _ in range(2)))
    by = np.tile(np.arange(count), size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        options |= {"right_censored": (x > limit).ravel(), "by": by, **oracle.get_fit_options(family)}
        return po.fit(np.minimum(x, limit).ravel(), family, **options)


def compute_rank_p_value(family, size, censored, count, seed=0, overconfidence=1):
    """Return the Bonferroni-corrected p-value, over the parameters, that the truths' ranks are uniform.

    `overconfidence` counts every value that many times, which gives a deliberately wrong posterior.
    """
    rng, priors = np.random.default_rng([seed, size, censored]), build_priors(family)
    truths = {name: prior.rvs(count, random_state=rng) for name, prior in priors.items()}
    fits = simulate_and_fit(family, truths, size, censored, rng, priors=priors, weights=overconfidence)
    ranks = [[fits[k][name].cdf(truth) for k, truth in enumerate(values)] for name, values in truths.items()]
    return compute_min_p_value(ranks)


def compute_min_p_value(ranks):
    """Test each parameter's ranks for uniformity, and return the minimum p-value, Bonferroni-corrected."""
    return min(1.0, len(ranks) * min(map(compute_uniformity_p_value, ranks)))


def simulate_rank_p_value(simulate_ranks, case, size, count, seed=0, overconfidence=1):
    """Return `compute_min_p_value` of `count` calls `simulate_ranks(case, size, rng, overconfidence)`."""
    rng = np.random.default_rng([seed, size])
    ranks = [simulate_ranks(case, size, rng, overconfidence) for _ in range(count)]
    return compute_min_p_value(np.transpose(ranks))


def check_p_values(p_values):
    """Exit with status 1 if a p-value is below `FALSE_POSITIVE_RATE`, after a Bonferroni correction."""
    if min(p_values) < FALSE_POSITIVE_RATE / len(p_values):
        raise SystemExit("The study failed.")


def compute_uniformity_p_value(ranks):
    """Test the ranks for bias, and folded about the middle for a wrong width."""
    folded = 2 * np.abs(np.array(ranks) - 0.5)
    return 2 * min(stats.kstest(values, "uniform").pvalue for values in (ranks, folded))


def compute_coverage(family, size, censored, count, seed=0):
    """Return each parameter's coverage by the default interval, and the fraction that have a posterior."""
    truths = {name: np.full(count, value) for name, value in oracle.TRUTHS[family].items()}
    estimates = simulate_and_fit(
        family, truths, size, censored, np.random.default_rng([seed, size, censored, 1])
    ).compute_estimates()
    has_posterior = ~np.isnan(next(iter(estimates.values()))["low"])
    covered = {
        name: (statistics["low"] <= truths[name]) & (truths[name] <= statistics["high"])
        for name, statistics in estimates.items()
    }
    return {name: float(is_covered[has_posterior].mean()) for name, is_covered in covered.items()}, float(
        has_posterior.mean()
    )


def compute_pooled_rank_p_value(groups, count, seed=0, overconfidence=1):
    """The same test for one group's pooled rate, with the hyperprior that `rate` uses."""
    rng, ranks = np.random.default_rng([seed, groups]), []
    while len(ranks) < count:
        mean, spread = rng.random(), rng.exponential()
        truth = rng.beta(1 / (spread**2 * (1 - mean)), 1 / (spread**2 * mean), groups)
        trials = rng.integers(1, 40, groups)
        successes = rng.binomial(trials, truth)
        if 1e-300 < truth[0] < 1:  # past these a float cannot hold the truth
            rates = po.rate(successes * overconfidence, trials * overconfidence, prior="pooled")
            ranks.append(rates[0].cdf(truth[0]))
    return min(1.0, compute_uniformity_p_value(ranks))


def compute_size_band_coverage(shape, count, seed=0):
    """Return the coverage for 30 groups of 5 to 20 trials near 10%, beside 300 of thousands near 2%."""
    rng, is_covered = np.random.default_rng([seed, 2]), []
    means = np.repeat([0.1, 0.02], [30, 300])
    for _ in range(count):
        trials = np.r_[rng.integers(5, 21, 30), rng.integers(1000, 5000, 300)]
        truth = rng.beta(shape, shape * (1 - means) / means)
        low, high = po.rate(rng.binomial(trials, truth), trials, prior="pooled").interval()
        is_covered.append(np.mean(((low <= truth) & (truth <= high))[:30]))
    return float(np.mean(is_covered))


def compute_pooled_coverage(groups, count, seed=0):
    """Return the coverage of pooled 95% intervals for rates that come from Beta(3, 12)."""
    rng, is_covered = np.random.default_rng([seed, groups, 1]), []
    for _ in range(count):
        truth, trials = rng.beta(3, 12, groups), rng.integers(1, 100, groups)
        low, high = po.rate(rng.binomial(trials, truth), trials, prior="pooled").interval()
        is_covered.append(np.mean((low <= truth) & (truth <= high)))
    return float(np.mean(is_covered))
