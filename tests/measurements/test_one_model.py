"""A plain fit, `y ~ 1` and a constant curve are one model, and so have one answer."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import special, stats

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.errors.PosterityWarning")

LEVELS = np.array([0.05, 0.5, 0.95])
SAMPLERS = {
    "normal": stats.norm(10, 2),
    "logistic": stats.logistic(10, 2),
    "laplace": stats.laplace(10, 2),
    "cauchy": stats.cauchy(10, 1),
    "student_t": stats.t(4, 10, 2),
    "gumbel": stats.gumbel_r(10, 2),
    "gev": stats.genextreme(-0.1, 10, 2),
    "lognormal": stats.lognorm(0.5, scale=10),
    "weibull": stats.weibull_min(2, scale=10),
    "gamma": stats.gamma(3, scale=4),
    "exponential": stats.expon(scale=10),
    "beta": stats.beta(3, 5),
    "poisson": stats.poisson(4),
    "negative_binomial": stats.nbinom(3, 0.3),
}


def generate_rows(family, kind):
    rng = np.random.default_rng(sum(map(ord, family + kind)))
    y = SAMPLERS[family].rvs(25, random_state=rng)
    low, high = np.quantile(y, [0.2, 0.8], method="nearest")
    match kind:
        case "censored":
            return np.minimum(y, high), {"right_censored": y > high}
        case "truncated":
            return y[y > low], {"truncated": (low, None)}
        case "weighted":
            return y, {"weights": rng.integers(1, 4, len(y))}
    return y, {}


def fit_intercept(y, family, **options):
    return po.fit("y ~ 1", family, data={"y": y}, **options)


def get_warning_codes(fit):
    return sorted(warning.code for warning in fit.warnings)


def assert_same_posterior(actual, expected):
    assert actual.ppf(LEVELS) == approx(expected.ppf(LEVELS), abs=0.01 * np.ptp(expected.interval()))


@pytest.mark.parametrize("kind", ["exact", "censored", "truncated", "weighted"])
@pytest.mark.parametrize("family", SAMPLERS)
def test_an_intercept_is_the_plain_fit(family, kind):
    y, options = generate_rows(family, kind)
    plain, intercept = po.fit(y, family, **options), fit_intercept(y, family, **options)
    assert intercept.log_likelihood == approx(plain.log_likelihood, abs=1e-4, nan_ok=True)
    assert get_warning_codes(intercept) == get_warning_codes(plain)
    for name in set(plain) & set(intercept):
        assert intercept.mle[name] == approx(plain.mle[name], rel=1e-3, nan_ok=True)
        assert_same_posterior(intercept[name], plain[name])


@pytest.mark.parametrize("kind", ["exact", "censored", "weighted"])
@pytest.mark.parametrize(
    "family", ["normal", "logistic", "cauchy", "gumbel", "lognormal", "gamma", "poisson"]
)
def test_a_constant_curve_is_the_plain_fit(family, kind):
    y, options = generate_rows(family, kind)
    prior = "gamma(2, 1)" if family == "poisson" else None  # elsewhere the defaults nearly agree
    plain = po.fit(y, family, priors=prior, **options)
    x = np.arange(len(y)) % 5
    curve = po.fit_curve(lambda x, a: a + 0 * x, x, y, noise=family, priors={"a": prior}, **options)
    assert curve.log_likelihood == approx(plain.log_likelihood, abs=1e-4)
    assert get_warning_codes(curve) == get_warning_codes(plain)
    assert_same_posterior(curve.sf(y.mean(), at={"x": 1}), plain.sf(y.mean()))


def test_every_model_searches_for_several_modes():
    rng = np.random.default_rng(3)
    rng.normal(0, 0.05, 9), rng.normal(10, 3, 11)
    y = np.r_[rng.normal(10, 0.05, 12), rng.gumbel(30, 5, 18)]
    assert fit_intercept(y, "gev").log_likelihood == approx(-96.02, abs=0.005)

    y = np.array([-10.1, -10, -9.9, 0, 9.8, 10, 10.2])
    fit, location = fit_intercept(y, "cauchy", fixed={"scale": 0.3}), np.linspace(-15, 15, 30_001)
    log_likelihood = stats.cauchy.logpdf(y[:, None], location, 0.3).sum(axis=0)
    assert fit.log_likelihood == approx(log_likelihood.max(), abs=1e-4)
    assert fit["Intercept"].sf(0) == approx(special.softmax(log_likelihood)[location > 0].sum(), abs=2e-3)


def test_a_formula_bounds_the_life_when_no_unit_failed():
    fit = fit_intercept(np.full(20, 1000.0), "weibull", right_censored=[True] * 20, fixed={"shape": 2})
    scale = np.sqrt(20 * 1000**2 / -np.log(0.1))
    assert fit.quantile(0.1).ppf(0.1) == approx(scale * np.sqrt(-np.log(0.9)), rel=1e-3)


def test_a_formula_fits_units_that_were_inspected_once():
    rng = np.random.default_rng(0)
    age = rng.uniform(2, 20, 60)
    has_failed = 10 * rng.weibull(2, 60) < age
    options = {"left_censored": has_failed, "right_censored": ~has_failed}
    plain, intercept = po.fit(age, "weibull", **options), fit_intercept(age, "weibull", **options)
    assert_same_posterior(intercept.quantile(0.5), plain.quantile(0.5))


@pytest.mark.parametrize("counts", [[0, 0, 1], [0] * 12])
def test_a_poisson_intercept_has_the_plain_prior(counts):
    assert_same_posterior(fit_intercept(counts, "poisson").mean(), po.fit(counts, "poisson")["rate"])


def test_a_pooled_intercept_has_the_plain_prior():
    options = {"fixed": {"trials": [40, 55, 60, 35, 80, 45, 50, 65]}, "pooled": np.arange(8)}
    y = [0, 0, 1, 0, 2, 0, 0, 1]
    plain, intercept = po.fit(y, "binomial", **options), fit_intercept(y, "binomial", **options)
    assert plain["p"].median() == approx(0.009566, abs=5e-5)  # by quadrature over both parameters
    assert special.expit(intercept["Intercept"].ppf(LEVELS)) == approx(plain["p"].ppf(LEVELS), rel=0.01)


@pytest.mark.parametrize("create_table", [dict, pl.DataFrame, partial(pd.DataFrame, copy=False)])
def test_a_fit_keeps_its_own_copy_of_the_rows(create_table):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = 2 * x + rng.normal(size=len(x))
    fit, more = po.fit("y ~ x", data=create_table({"x": x, "y": y})), {"x": x[:10].copy(), "y": y[:10].copy()}
    x *= 1000
    y += 5
    assert fit.update(more).mle == approx(fit.mle, abs=1e-3)


def test_a_level_without_spread_has_no_posterior():
    table = {"y": [5, 5, 5, 5, 5, 4, 7, 6, 9, 5, 10, 13, 9, 12, 14], "g": np.repeat(list("abc"), 5)}
    with pytest.raises(po.NoAnswerError, match="g is 'a'"):
        po.fit(["y ~ g", "sigma ~ g"], data=table)["g[T.b]"]
    with pytest.raises(po.NoAnswerError, match="within each group"):
        po.fit(np.repeat([5.0, 7, 4, 9], 3), pooled=np.repeat([1, 2, 3, 4], 3))["mu"]


@pytest.mark.parametrize("family", ["exponential", "gpd"])
def test_the_fraction_above_a_threshold_depends_on_the_predictors(family):
    x = np.random.default_rng(0).integers(0, 2, 2000)
    v = np.random.default_rng(1).exponential(10 * (1 + x))
    fit = po.fit("v ~ x", family, data={"x": x, "v": v}, threshold=15)
    low, high = (fit.sf(35, at={"x": value}) for value in (0, 1))
    for value, fraction in enumerate([low, high]):
        excesses = v[(x == value) & (v > 15)] - 15
        expected = len(excesses) / np.sum(x == value) * np.exp(-20 / excesses.mean())
        assert fraction.median() == approx(expected, rel=0.03)
    if family == "exponential":  # the two rows then share no parameter
        assert po.derive(np.subtract, high, low).std() == approx(np.hypot(low.std(), high.std()), rel=0.04)


def test_grid_sizes_are_refused_without_a_grid():
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        fit = po.fit(rng.normal(size=24), pooled=np.arange(24) % 6)
    with pytest.raises(po.InputError, match="grid_sizes"):
        fit.sensitivity(grid_sizes=[30])
