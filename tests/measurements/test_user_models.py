"""SciPy's families, the user's own densities, and curves."""

import math
import pickle

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import optimize, stats

import posterity as po
from studies import scipy_sweep


def test_loc_stays_at_zero_unless_it_has_a_prior():
    x = rng(0).gamma(2, 3, 25)
    fit = po.fit(x, stats.gamma)
    assert fit.mle == approx({"a": 1.884902, "scale": 3.000311}, abs=1e-6)
    assert fit.fixed == {"loc": 0}
    assert po.fit(x, "gamma").mle == approx({"shape": 1.884902, "rate": 1 / 3.000311}, abs=1e-6)
    assert "loc" in po.fit(x, stats.gamma, priors={"loc": "normal(0, 1)"}).mle


@pytest.mark.parametrize(
    "name", ["skewnorm", "rice", "johnsonsb", "pareto", "triang", "laplace", "uniform", "nakagami"]
)
def test_likelihood_is_at_least_scipys(name):
    assert scipy_sweep.classify_fit(name) in scipy_sweep.ACCEPTABLE_VERDICTS


def test_a_density_that_vanishes_at_its_center_gets_the_best_interval_between_values():
    assert scipy_sweep.classify_fit("dweibull", seed=47) == "at least as high"


def test_a_scipy_family_gives_the_named_ones_posterior():
    x, priors = rng(1).gumbel(5, 2, 30), {"loc": "normal(0, 20)", "scale": "halfnormal(5)"}
    named_fit, scipy_fit = (
        po.fit(x, family, priors=priors, right_censored=x > 8) for family in ("gumbel", stats.gumbel_r)
    )
    assert scipy_fit.log_evidence == approx(named_fit.log_evidence, abs=1e-4)
    assert scipy_fit.quantile(0.9).interval() == approx(named_fit.quantile(0.9).interval(), rel=1e-4)


def test_a_discrete_scipy_family():
    x = stats.zipf(2.5).rvs(200, random_state=0)
    expected = optimize.minimize_scalar(
        lambda a: -stats.zipf(a).logpmf(x).sum(), bounds=(1.1, 9), options={"xatol": 1e-9}
    )
    assert po.fit(x, stats.zipf).mle == approx({"a": expected.x}, rel=1e-6)


def test_a_users_density():
    x, priors = rng(2).normal(5e4, 300, 30), {"a": "uniform(0, 1e6)", "b": "loguniform(1, 1e5)"}
    fit = pickle.loads(pickle.dumps(po.fit(x, lambda x, a, b: stats.norm.logpdf(x, a, b), priors=priors)))
    named = po.fit(x)
    assert list(fit.mle.values()) == approx([x.mean(), x.std()])
    assert fit["a"].interval() == approx(named["mu"].interval(), abs=0.05)
    assert fit.derive(lambda a, b: b / a).median() == approx(
        named.derive(lambda mu, sigma: sigma / mu).median(), rel=1e-4
    )
    with pytest.raises(po.NoAnswerError, match="distribution function"):
        fit.quantile(0.5)


@pytest.mark.parametrize(
    ("logpdf", "message"),
    [
        (lambda x, a: 1 / 0, "raised ZeroDivisionError"),
        (lambda x, a: -math.log(a) - x / a, "broadcast"),
        (lambda x, a: np.sum(-np.log(a) - x / a), "does not broadcast"),
        (lambda x, a: np.log(a - 5) - x, "returns NaN at a="),
        (lambda x, a: "no", "real numbers"),
        (lambda x, a, b: x, "b has none"),
    ],
)
def test_invalid_logpdf_error_names_the_cause(logpdf, message):
    with pytest.raises(po.InputError, match=message):
        po.fit([1.0, 2.0, 4.0], logpdf, priors={"a": "uniform(0, 10)"})


def saturation(x, b1, b2):
    return b1 * (1 - np.exp(-b2 * x))


@pytest.mark.parametrize("start", [None, [1, 1], {"b1": 100}])
def test_poor_start_reaches_the_optimum(start):
    x = np.array([1.0, 2, 3, 5, 7, 10, 14])
    y = saturation(x, 210, 0.55) + rng(3).normal(0, 6, 7)
    expected = optimize.curve_fit(saturation, x, y, [200, 0.5], xtol=1e-14, ftol=1e-14)[0]
    fit = po.fit_curve(saturation, x, y, start=start)
    assert list(fit.mle.values()) == approx(
        [*expected, np.std(y - saturation(x, *expected), mean=0)], rel=1e-6
    )


def compute_linear_posterior(design, y, sigma=None):
    expected, squares = np.linalg.lstsq(design, y)[:2]
    errors, df = np.sqrt(np.diag(np.linalg.inv(design.T @ design))), len(y) - len(expected)
    if sigma:
        return stats.norm(expected, sigma * errors)
    return stats.t(df, expected, np.sqrt(squares / df) * errors)


def compute_max_quantile_error(fit, exact):
    levels = np.array([[0.025], [0.5], [0.975]])
    quantiles = np.hstack([fit[name].ppf(levels) for name in fit if name != "sigma"])
    return np.abs((quantiles - exact.ppf(levels)) / exact.std()).max()


@pytest.mark.parametrize("sigma", [None, 0.5])
def test_a_line_over_calendar_years(sigma):
    x = np.arange(1990.0, 2015)
    y = 0.1 * (x - 2000) + rng(4).normal(0, 0.5, 25)
    fit = po.fit_curve(lambda x, a, b: a + b * x, x, y, sigma=sigma)
    assert compute_max_quantile_error(fit, compute_linear_posterior(np.vander(x, 2, True), y, sigma)) < 0.002
    centered = compute_linear_posterior(np.vander(x - 2020, 2, True), y, sigma)
    assert fit.curve(2020).interval() == approx(
        [end[0] for end in centered.interval(0.95)], abs=0.003 * centered.std()[0]
    )
    assert not fit.warnings


@pytest.mark.parametrize("count", [3, 4, 11])
def test_many_parameters_match_the_linear_models_closed_form(count):
    generator = rng(count)
    design = generator.normal(size=(60, count)) + generator.normal(size=(60, 1))
    y, names = (
        design @ np.arange(count) + generator.normal(size=60),
        [f"b{k}" for k in range(count)],
    )
    scope = {}
    exec(
        f"def f(x, {', '.join(names)}): return " + " + ".join(f"b{k} * x[:, {k}]" for k in range(count)),
        scope,
    )
    fit = po.fit_curve(scope["f"], design, y)
    assert compute_max_quantile_error(fit, compute_linear_posterior(design, y)) < (
        0.002 if count == 3 else 0.03
    )
    assert not fit.warnings


def test_thirteen_parameters_are_refused_in_favour_of_a_sampler():
    with pytest.raises(po.InputError, match="PyMC"):
        po.fit_curve(lambda x, a, b, c, d, e, f, g, h, i, j, k, m: a + x, range(20), range(20))


def test_student_noise_ignores_outliers():
    x = np.linspace(0, 10, 40)
    y = 1 + 2 * x + rng(5).normal(0, 0.1, 40)
    y[[3, 30, 38]] += [30, -50, -80]
    fit = po.fit_curve(lambda x, a, b: a + b * x, x, y, noise="student_t")
    assert fit["b"].interval() == approx((2, 2), abs=0.03)


def test_a_width_that_is_squared_keeps_its_sign():
    x = np.linspace(400, 700, 40)
    y = 3e-6 * np.exp(-(((x - 560) / 25) ** 2)) + rng(6).normal(0, 3e-7, 40)
    fit = po.fit_curve(lambda x, top, at, width: top * np.exp(-(((x - at) / width) ** 2)), x, y, sigma=3e-7)
    assert fit["width"].interval() == approx((25, 25), abs=6)
    assert fit.mle["at"] == approx(560, abs=3)


def test_curves_update_and_take_large_data():
    x = rng(7).uniform(0, 10, 60_000)
    y = saturation(x, 210, 0.55) + rng(8).normal(0, 6, len(x))
    expected = optimize.curve_fit(saturation, x, y, [200, 0.5], xtol=1e-14, ftol=1e-14)[0]
    fit = po.fit_curve(saturation, x[:50], y[:50]).update(x[50:], y[50:])
    assert list(fit.mle.values())[:2] == approx(expected, rel=1e-6)
    assert fit.predict(4.0).std() == approx(6, rel=0.02)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, a: a * math.exp(x), "broadcast"),
        (lambda x, a: a * np.log(x - 2), "NaN"),
    ],
)
def test_invalid_curve_error_names_the_cause(function, message):
    with pytest.raises(po.InputError, match=message):
        po.fit_curve(function, [1, 2, 3, 4], [1, 2, 3, 5])


def test_discrete_scipy_families_with_a_whole_shape():
    assert po.fit([3, 7, 5], stats.binom, fixed={"n": 20}).mle == approx({"p": 0.25})
    x = rng(0).negative_binomial(0.35, 0.05, 200)
    assert po.fit(x, stats.nbinom).mle["n"] == approx(0.391616, abs=1e-6)


def test_a_line_over_timestamps():
    x = np.linspace(0, 10, 30)
    y = 2 * x + rng(9).normal(0, 0.5, 30)
    plain, timestamp_fit = (po.fit_curve(lambda x, a, b: a + b * x, x + offset, y) for offset in (0, 1.7e9))
    assert timestamp_fit["b"].interval() == approx(plain["b"].interval(), abs=0.01 * plain.se["b"])
    assert timestamp_fit.mle["b"] == approx(plain.mle["b"], abs=0.01 * plain.se["b"])


@pytest.mark.filterwarnings("ignore:.*(no finite MLE|improper)")
def test_a_curve_through_exact_points_has_no_noise():
    fit = po.fit_curve(lambda x, a, b: a + b * x, [1, 2, 3, 4, 5], [3, 5, 7, 9, 11])
    assert fit.mle == approx({"a": 1, "b": 2, "sigma": 0}) and fit.log_likelihood == np.inf


@pytest.mark.filterwarnings("ignore:.*wide default prior")
def test_scipy_shapes_avoid_catastrophic_cancellation():
    x = stats.exponnorm(1.5, scale=3).rvs(100, random_state=21)
    fit = po.fit(x, stats.exponnorm)
    assert fit["scale"].interval()[0] < fit.mle["scale"] < fit["scale"].interval()[1]


def test_annotations_of_user_functions_are_not_evaluated():
    """With deferred annotations, a function may name a type that is imported only for type checking."""

    def logpdf(x: Array, mu: Array):  # noqa: F821
        return stats.norm.logpdf(x, mu)

    def line(x: Array, slope: Array):  # noqa: F821
        return slope * x

    def double(mu: Array):  # noqa: F821
        return 2 * mu

    fit = po.fit([1.0, 2.0, 3.0], logpdf, priors={"mu": stats.uniform(-20, 40)})
    assert fit.derive(double).median() == approx(4, abs=1e-3)
    assert po.fit_curve(line, [1, 1, 2, 2], [2.9, 3.1, 5.9, 6.1]).mle["slope"] == approx(3)
