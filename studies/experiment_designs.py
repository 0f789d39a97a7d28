"""Simulated experiments whose true effects are known.

Each `simulate_` function takes a generator, and returns a test of the arms 0 and 1 together with the true
value of each arm. In arm 1 the metric is multiplied by `1 + lift`.
"""

import numpy as np
from scipy import special

import posterity as po

RATE_SHAPES = 0.5, 3  # users' conversion rates follow this beta distribution
MEAN_RATE = RATE_SHAPES[0] / sum(RATE_SHAPES)


def draw_visits(rng, user_count=2000, size_sigma=None):
    """Return the user and the arm of each visit. Visits per user are geometric, or lognormal."""
    sizes = rng.geometric(0.15, user_count)
    if size_sigma is not None:
        sizes = np.ceil(rng.lognormal(1, size_sigma, user_count)).astype(int)
    user = np.repeat(np.arange(user_count), sizes)
    return user, user % 2


def scale_truth(value, lift):
    return value, value * (1 + lift)


def simulate_conversions(rng, lift=0.0, size_sigma=None, has_unit=True):
    user, arm = draw_visits(rng, size_sigma=size_sigma)
    bought = rng.random(len(user)) < rng.beta(*RATE_SHAPES, user[-1] + 1)[user] * (1 + lift * arm)
    return po.ab(bought, by=arm, unit=user if has_unit else None, split="any"), scale_truth(MEAN_RATE, lift)


def simulate_visit_revenue(rng, lift=0.0):
    user, arm = draw_visits(rng)
    bought = rng.random(len(user)) < rng.beta(*RATE_SHAPES, user[-1] + 1)[user]
    revenue = bought * rng.lognormal(3, 1, len(user)) * (1 + lift * arm)
    return po.ab(revenue, by=arm, unit=user), scale_truth(MEAN_RATE * np.exp(3.5), lift)


def simulate_sparse_revenue(rng, lift=0.0, sigma=1.0, sizes=(1000, 1000)):
    """Revenue that is 95% zeros, and otherwise lognormal."""
    arm = np.repeat([0, 1], sizes)
    revenue = (rng.random(len(arm)) < 0.05) * rng.lognormal(3, sigma, len(arm)) * (1 + lift * arm)
    return po.ab(revenue, by=arm, split="any"), scale_truth(0.05 * np.exp(3 + sigma**2 / 2), lift)


def simulate_small_samples(rng, lift=0.0, is_paired=False):
    subject, arm = np.tile(np.arange(10), 2), np.repeat([0, 1], 10)
    values = 20 * (1 + lift * arm) + rng.normal(size=20) + is_paired * rng.normal(0, 3, 10)[subject]
    return po.ab(values, by=arm, unit=subject if is_paired else None), scale_truth(20, lift)


def simulate_click_counts(rng, lift=0.0, user_count=2000):
    """One row per user, with clicks and views; users differ in both."""
    views, arm = 1 + rng.poisson(rng.gamma(1, 40, user_count)), np.arange(user_count) % 2
    clicks = rng.binomial(views, np.minimum(rng.beta(1, 9, user_count) * (1 + lift * arm), 1))
    return po.ab(clicks, views, by=arm), scale_truth(0.1, lift)


def simulate_cuped(rng, lift=0.0, user_count=2000, covariate_count=1, missing_fraction=0.0, has_unit=False):
    """Skewed revenue and its earlier values. New users have none, and spend half as much."""
    user = draw_visits(rng, user_count, size_sigma=1)[0] if has_unit else np.arange(user_count)
    is_new = rng.random(user_count) < missing_fraction
    level = rng.lognormal(3, 0.8, user_count) * np.where(is_new, 0.5, 1)
    before = np.where(is_new, np.nan, level * rng.gamma(8, 1 / 8, (covariate_count, user_count)))
    revenue = level[user] * rng.gamma(4, 1 / 4, len(user)) * (1 + lift * (user % 2))
    covariates = dict(enumerate(before[:, user]))
    test = po.ab(revenue, by=user % 2, unit=user if has_unit else None, covariate=covariates)
    return test, scale_truth(np.exp(3.32) * (1 - missing_fraction / 2), lift)


def simulate_adjusted_rate(rng, lift=0.0):
    propensity, arm = rng.beta(*RATE_SHAPES, 4000) / 2, np.arange(4000) % 2
    bought = rng.random(4000) < propensity * (1 + lift * arm)
    return po.ab(bought, by=arm, covariate=rng.binomial(20, propensity)), scale_truth(MEAN_RATE / 2, lift)


def simulate_ratio(rng, lift=0.0, has_covariate=False):
    """Revenue per order, from sessions of which most have no order."""
    user, arm = draw_visits(rng, size_sigma=1)
    level = rng.lognormal(3, 0.6, user[-1] + 1)
    orders = rng.poisson(0.4, len(user))
    revenue = level[user] * rng.gamma(2 * orders, 0.5) * (1 + lift * arm)
    before = (level * rng.gamma(8, 1 / 8, len(level)))[user] if has_covariate else None
    return po.ab(revenue, per=orders, by=arm, unit=user, covariate=before), scale_truth(np.exp(3.18), lift)


def simulate_quantile(rng, lift=0.0, quantile=0.95, has_unit=False, has_covariate=False):
    """Lognormal latencies, of which half the log variance is between users."""
    user = draw_visits(rng, size_sigma=1)[0] if has_unit else np.arange(4000)
    level = rng.normal(0, 0.6, user[-1] + 1)
    seconds = np.exp(level[user] + rng.normal(0, 0.6, len(user))) * (1 + lift * (user % 2))
    options = {"unit": user if has_unit else None, "covariate": level[user] if has_covariate else None}
    truth = np.exp(0.6 * 2**0.5 * special.ndtri(quantile))
    return po.ab(seconds, by=user % 2, quantile=quantile, **options), scale_truth(truth, lift)


def simulate_ramp(rng, lift=0.0, kind="mean"):
    """Four equal weeks, over which arm 1 goes from 10% to 70% of the users and the metric rises by half."""
    week, trend = np.repeat(np.arange(4), 1500), np.array([1, 1.1, 1.3, 1.5])
    arm = (rng.random(len(week)) < np.array([0.1, 0.3, 0.5, 0.7])[week]) * 1
    scale = trend[week] * (1 + lift * arm)
    options = {"by": arm, "strata": week, "split": "any"}
    if kind == "rate":
        return po.ab(rng.random(len(week)) < 0.08 * scale, **options), scale_truth(0.08 * trend.mean(), lift)
    values = scale * rng.lognormal(0, 1, len(week))
    if kind == "median":
        grid = np.linspace(1, 1.5, 2001)
        truth = np.interp(0.5, special.ndtr(np.log(grid[:, None] / trend)).mean(axis=1), grid)
        return po.ab(values, quantile=0.5, **options), scale_truth(truth, lift)
    return po.ab(values, **options), scale_truth(np.exp(0.5) * trend.mean(), lift)


def simulate_returning_strata(rng, lift=0.0):
    """Users of unequal size who return in several weeks, with a covariate that some lack."""
    user, arm = draw_visits(rng, size_sigma=1)
    week, level = np.arange(len(user)) % 4, rng.lognormal(0, 0.6, user[-1] + 1)
    values = level[user] * (1 + week / 3) * rng.exponential(size=len(user)) * (1 + lift * arm)
    before = np.where(rng.random(len(level)) < 0.3, np.nan, level * rng.gamma(8, 1 / 8, len(level)))[user]
    test = po.ab(values, by=arm, unit=user, strata=week, covariate=before)
    return test, scale_truth(1.5 * np.exp(0.18), lift)


def simulate_summaries(rng, lift=0.0):
    samples = [rng.lognormal(0, 1, 1000) * scale for scale in (1, 1 + lift)]
    summaries = [po.SummaryStatistics(sample.mean(), sample.std(ddof=1), len(sample)) for sample in samples]
    return po.ab(dict(enumerate(summaries))), scale_truth(np.exp(0.5), lift)


def simulate_rare_events(rng, lift=0.0, rate=1e-4, prior=None):
    truths, sizes = scale_truth(rate, lift), (99_000, 1000)
    counts = {arm: (rng.binomial(size, truths[arm]), size) for arm, size in enumerate(sizes)}
    return po.ab(counts, split="any", prior=prior), truths
