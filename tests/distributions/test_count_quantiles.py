"""Quantiles of count families at many parameter values."""

import numpy as np
import pytest
from scipy import special, stats

import posterity as po
from posterity.distributions.discrete import Poisson
from posterity.distributions.named import get_family


@pytest.mark.parametrize("log_mean_sd", [0.02, 3])
def test_many_quantiles_match_scipy(log_mean_sd):
    rng = np.random.default_rng(0)
    p, log_mean = rng.uniform(0.001, 0.999, 3000), rng.normal(4, log_mean_sd, 3000)
    mean, size = np.exp(log_mean), rng.uniform(0.5, 20, 3000)
    with np.errstate(all="ignore"):
        poisson = get_family("poisson").ppf(p, log_mean)
        negative_binomial = get_family("negative_binomial").ppf(p, log_mean, np.log(size))
        binomial = get_family("binomial").ppf(p, log_mean - 4, 500.0)
    assert (poisson == stats.poisson.ppf(p, mean)).all()
    assert (negative_binomial == stats.nbinom.ppf(p, size, size / (size + mean))).all()
    assert (binomial == stats.binom.ppf(p, 500, special.expit(log_mean - 4))).all()


def test_quantile_of_a_large_rate_matches_the_closed_form_in_few_evaluations(monkeypatch):
    rng = np.random.default_rng(0)
    years = rng.uniform(0.2, 5, 100)
    counts = rng.poisson(300 * years)
    fit, sizes, logcdf = po.fit(counts, "poisson", exposure=years), [], Poisson.logcdf
    monkeypatch.setattr(
        Poisson, "logcdf", lambda self, x, *q: sizes.append(np.size(x)) or logcdf(self, x, *q)
    )
    belief, k = fit.quantile(0.99), np.arange(330, 360)
    # The quantile is at most k if the rate is at most the one at which the cdf at k is 0.99.
    expected = stats.gamma(counts.sum() + 0.5, scale=1 / years.sum()).cdf(special.gammainccinv(k + 1, 0.99))
    assert belief.cdf(k) == pytest.approx(expected, abs=1e-3)
    assert sum(sizes) < 200_000
