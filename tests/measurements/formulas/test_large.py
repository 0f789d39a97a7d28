"""Large data are read in passes and thinned; the answers must be those of all the rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special

import posterity as po
from posterity.measurements.data import samples
from posterity.measurements.estimation import local_likelihood

PROBABILITIES = np.array([0.025, 0.5, 0.975])


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 40_000
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.random(n), "g": rng.choice(list("ab"), n)})
    frame.loc[31_000:31_011, "g"] = "rare"
    frame["y"] = 1 * (rng.random(n) < special.expit(frame.x - frame.z))
    lifetimes = np.exp(0.5 * frame.x) * rng.weibull(2, n)
    return frame.assign(life=lifetimes.clip(upper=1.5), running=lifetimes > 1.5)


@pytest.mark.parametrize("terms", ["x + z", "x + z + g"])
def test_mle_uses_all_rows_in_memory_and_on_dask(terms, table):
    exact = smf.logit(f"y ~ {terms}", table).fit(disp=0)
    for rows in (table, dd.from_pandas(table, npartitions=3)):
        fit = po.fit(f"y ~ {terms}", "bernoulli", data=rows)
        assert fit.mle == approx(dict(exact.params), abs=1e-5)
        assert fit.se == approx(dict(exact.bse), rel=1e-3)
        assert (fit.n, fit.log_likelihood) == (len(table), approx(exact.llf, abs=1e-3))


def test_thinning_keeps_the_skewed_posterior_of_a_rare_level(table, monkeypatch):
    def compute_quantiles():
        fit = po.fit("life ~ x + g", "weibull", data=table[20_000:], right_censored="running")
        return np.array([fit[name].ppf(PROBABILITIES) for name in fit]), np.array(
            [[fit[name].std()] for name in fit]
        )

    thinned, _ = compute_quantiles()
    monkeypatch.setattr(local_likelihood, "MAX_ROWS_IN_FULL", np.inf)
    monkeypatch.setattr(samples, "MAX_SAMPLE_ROWS", 10**6)
    unthinned, sd = compute_quantiles()
    assert np.abs((thinned - unthinned) / sd).max() < 0.01


def test_a_rare_level_with_one_outcome_has_no_mle(table):
    with pytest.warns(po.PosterityWarning, match=r"g\[T.rare\] goes to infinity"):
        fit = po.fit("y ~ x + g", "bernoulli", data=table.assign(y=table.y.where(table.g != "rare", 1)))
    assert fit["g[T.rare]"].interval()[0] > 1
