"""Censoring, truncation, thresholds, and what is known row by row."""

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import optimize, special, stats

import posterity as po
from studies import oracle


def maximize_with_scipy(compute_log_likelihood, start):
    options = {"xatol": 1e-10, "fatol": 1e-13, "maxiter": 5000}
    result = optimize.minimize(
        lambda v: -compute_log_likelihood(*v), start, method="Nelder-Mead", options=options
    )
    return [*result.x, -result.fun]


def get_mle_and_log_likelihood(fit):
    return [*fit.mle.values(), fit.log_likelihood]


def test_known_truncation():
    x = rng(0).normal(50, 5, 400)
    assert get_mle_and_log_likelihood(po.fit(x[x > 48], truncated=(48, None))) == approx(
        [49.95384, 4.97582, -626.427079], abs=5e-6
    )


@pytest.mark.filterwarnings("ignore:.*wide default prior")
def test_truncation_on_both_sides():
    x = rng(0).normal(50, 5, 400)
    x = x[(x > 45) & (x < 56)]
    fit = po.fit(x, truncated=(45, 56), priors={"mu": "normal(50, 100)", "sigma": "lognormal(2, 3)"})

    def compute_log_posterior(values):
        mu, sigma = values.values()
        squares = (x.var() + (x.mean() - mu) ** 2) / sigma**2
        log_density = stats.truncnorm((45 - mu) / sigma, (56 - mu) / sigma, mu, sigma).logpdf(50)
        log_density += (((50 - mu) / sigma) ** 2 - squares) / 2
        return (
            len(x) * log_density
            + stats.norm(50, 100).logpdf(mu)
            + stats.lognorm(3, 0, np.exp(2)).logpdf(sigma)
        )

    reference = oracle.BruteForce(
        {"mu": 50 + np.sinh(np.linspace(-7.3, 7.3, 500)), "sigma": np.geomspace(2, 1e9, 1000)},
        compute_log_posterior,
    )
    assert reference.measure_error(fit) < 0.003
    assert fit.log_evidence == approx(reference.log_evidence, abs=1e-3)
    for family in ("normal", "lognormal", "weibull"):
        assert po.fit(x, family, truncated=(45, 56)).log_evidence is None  # its priors come from the data


def test_a_very_narrow_interval_is_an_exact_value():
    x = rng(0).gamma(3, 2, 20)
    assert po.fit(po.Between(x, x + 1e-13), "gamma").mle == approx(po.fit(x, "gamma").mle)


def test_binned_counts():
    fit = po.fit(po.Between(range(8), range(1, 9)), "weibull", weights=[310, 290, 190, 110, 55, 28, 12, 5])
    assert get_mle_and_log_likelihood(fit) == approx([1.341736, 2.126023, -1622.766377], abs=1e-6)


def test_fixed_scale_per_row():
    generator = rng(0)
    s = generator.uniform(0.2, 3, 60)
    fit = po.fit(2 + s * generator.standard_t(4, 60), "student_t", fixed={"scale": s})
    assert fit.mle == approx({"df": 4.35822, "loc": 2.127016}, abs=5e-6)
    with pytest.raises(po.NoAnswerError, match="row to row"):
        fit.quantile(0.9)
    assert fit.quantile(0.5, at={"scale": 1}).interval() == approx(fit["loc"].interval(), abs=1e-3)


def test_censoring_truncation_and_weights_combined():
    generator = rng(1)
    x, entry, weights = (
        10 * generator.weibull(1.5, 120),
        generator.uniform(0, 3, 120),
        generator.integers(1, 4, 120),
    )
    x, entry, weights = (column[x > entry] for column in (x, entry, weights))
    kind = generator.integers(4, size=len(x))
    low = np.choose(kind, [x, x, np.nan * x, np.floor(x)])
    high = np.choose(kind, [x, np.inf * x, x, np.floor(x) + 1])

    def compute_log_likelihood(shape, scale):
        distribution = stats.weibull_min(shape, scale=scale)
        within = distribution.cdf(high) - distribution.cdf(np.fmax(low, entry))
        return weights @ (
            np.log(np.where(kind == 0, distribution.pdf(x), within)) - distribution.logsf(entry)
        )

    fit = po.fit(po.Between(low, high), "weibull", weights=weights, truncated=(entry, None))
    assert get_mle_and_log_likelihood(fit) == approx(
        maximize_with_scipy(compute_log_likelihood, [1.5, 10]), rel=1e-6
    )


def test_flags_and_between_agree():
    x = np.array([0.5, 0.5, 0.9, 1.4, 2.2, 3.0, 5.0])
    flagged = po.fit(x, "lognormal", left_censored=x == 0.5, right_censored=x == 5)
    between = po.fit(po.Between(np.where(x == 0.5, 0, x), np.where(x == 5, np.nan, x)), "lognormal")
    assert get_mle_and_log_likelihood(flagged) == approx(get_mle_and_log_likelihood(between))


def test_counts_are_censored_strictly_and_truncated_inclusively():
    x = np.array([1, 1, 2, 3, 4, 4])

    def compute_log_likelihood(rate):
        distribution = stats.poisson(rate)
        return distribution.logpmf(x[:4]).sum() + 2 * distribution.logsf(4) - 6 * distribution.logsf(0)

    fit = po.fit(x, "poisson", right_censored=x == 4, truncated=(1, None))
    assert get_mle_and_log_likelihood(fit) == approx(
        maximize_with_scipy(compute_log_likelihood, [3]), rel=1e-6
    )


def test_exposure_scales_the_mean():
    generator = rng(2)
    time = generator.uniform(0.5, 20, 70)
    x = generator.negative_binomial(2, 2 / (2 + 0.8 * time))
    expected = maximize_with_scipy(
        lambda mean, size: stats.nbinom(size, size / (size + mean * time)).logpmf(x).sum(), [1, 2]
    )
    assert get_mle_and_log_likelihood(po.fit(x, "negative_binomial", exposure=time)) == approx(
        expected, rel=1e-6
    )


@pytest.mark.filterwarnings("ignore:.*(no finite MLE|decides the answer)")
def test_the_only_failure_is_the_last():
    hours, running = [410, 620, 700, 880, 950], [True, True, True, True, False]
    assert "no finite MLE" in po.fit(hours, "weibull", right_censored=running).warnings[0]
    fit = po.fit(hours, "weibull", right_censored=running, priors={"shape": "lognormal(1, 0.5)"})
    assert fit.mle["shape"] == np.inf
    # Given the shape k, sum((hours / scale) ** k) is exponential.
    k = np.exp(1 + 0.5 * special.ndtri((np.arange(4000) + 0.5) / 4000))
    weight = 1 / ((np.array(hours)[:, None] / 950) ** k).sum(axis=0)
    cdf = [
        weight @ np.exp(-((950 / scale) ** k) / weight) / weight.sum() for scale in fit["scale"].interval()
    ]
    assert cdf == approx([0.025, 0.975], abs=1e-4)


def test_few_failures_give_a_finite_interval_but_no_mean():
    hours, failed = [230, 334, 423, 990, 1009, 1510, 300, 900, 1500, 2050], [1] * 6 + [0] * 4
    fit = po.fit(
        hours, "weibull", right_censored=np.logical_not(failed), weights=[1] * 6 + [700, 600, 350, 50]
    )
    assert 0 < fit["scale"].interval()[0] < fit["scale"].interval()[1] < np.inf
    assert fit["scale"].mean() == np.inf


def test_threshold_results_are_on_the_original_scale():
    x = 100 + rng(3).exponential(10, 5000)
    fit, excesses = po.fit(x, "exponential", threshold=125), x[x > 125] - 125
    assert fit.n == len(excesses)
    assert fit.mle["rate"] == approx(1 / excesses.mean())
    rate, exceedance = (
        stats.gamma(len(excesses), scale=1 / excesses.sum()),
        stats.beta(len(excesses) + 1, 5001 - len(excesses)),
    )
    exceedance_quantiles = exceedance.ppf((np.arange(2000) + 0.5) / 2000)
    level = fit.return_level(100, per_year=50)
    cdf = [rate.sf(np.log(5000 * exceedance_quantiles) / (y - 125)).mean() for y in level.interval()]
    assert cdf == approx([0.025, 0.975], abs=2e-4)
    assert fit.sf(125).interval() == approx(exceedance.interval(0.95), rel=1e-3)
    assert po.fit(x, "gpd", threshold=125).predictive.support()[0] == 125
    with pytest.raises(po.NoAnswerError, match="under the threshold"):
        fit.quantile(0.5)


@pytest.mark.filterwarnings("ignore:.*wide default prior")
def test_prior_dominated_truncated_fit_warns():
    fit = po.fit(5 + rng(4).exponential(1, 30), truncated=(5, None))
    assert any("leans on the wide default prior" in warning for warning in fit.warnings)


@pytest.mark.parametrize(("low", "high"), [([1, 1, 1], [2, 2, 2]), ([1, 2, 2], [2, 3, 3])])
@pytest.mark.filterwarnings("ignore:.*(sigma goes to 0|improper|no single MAP)")
def test_intervals_that_share_a_point_have_no_spread(low, high):
    fit = po.fit(po.Between(low, high))
    assert fit.mle["sigma"] == 0 and "sigma goes to 0" in fit.warnings[0]
    assert fit.has_posterior == (max(low) == min(high))
