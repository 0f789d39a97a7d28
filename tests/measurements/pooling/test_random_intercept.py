import numpy as np
import pytest
from scipy import special, stats

import posterity as po
from posterity.distributions.named import get_family
from posterity.inference.density import differentiate_numerically

PROBABILITIES = np.array([0.025, 0.5, 0.975])
SIMULATORS = {
    "bernoulli": lambda rng, eta: rng.binomial(1, special.expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta + 5)),  # each level's effect is nearly determined
    "negative_binomial": lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta + 2))),
    "weibull": lambda rng, eta: np.exp(eta) * rng.weibull(1.5, len(eta)),
}


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("family", SIMULATORS)
def test_derivatives_of_the_marginal_likelihood_match_differences(family):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(12), 8), rng.normal(size=96)
    y = SIMULATORS[family](rng, 0.4 * x + rng.normal(size=12)[group])
    censored = (y > 2) & (family == "weibull")
    fit = po.fit("y ~ x + (1 | g)", family, data={"y": y, "x": x, "g": group}, right_censored=censored)
    (solution,) = fit.analysis.solutions
    model, mode = solution.model, solution.optimizer_estimates.mode
    center, factor = model.u_to_working(mode.point), model.frame.inverse @ mode.covariance_factor[0]
    points = model.standardize_points(center + rng.normal(0, 0.7, (3, len(factor))) @ factor.T)
    model.likelihood.adapt(points, 1e-8)
    actual = model.likelihood.compute_derivatives(np.zeros(3, int), points)
    expected = differentiate_numerically(
        lambda z: model.likelihood.compute_values(np.zeros(1, int), list(z.T[:, None]))[0], factor
    )(points)
    assert actual.value == pytest.approx(expected.value, abs=1e-6)
    assert np.abs((actual.gradient - expected.gradient) @ factor).max() < 1e-3
    assert np.abs(factor.T @ (actual.hessian - expected.hessian) @ factor).max() < 0.02


@pytest.mark.parametrize("size", [0.05, 3.0, 1e4])
def test_the_negative_binomial_kernel_differs_from_the_density_by_a_constant(size):
    family, x, log_means = get_family("negative_binomial"), np.array([0, 1, 7, 900.0]), np.c_[[-9, 0, 6.0]]
    expected = stats.nbinom.logpmf(x, size, size / (size + np.exp(log_means)))
    actual = family.get_kernel(900).logpdf(x, log_means, np.log(size)) - x - special.gammaln(x + 1)
    assert actual == pytest.approx(expected, rel=1e-7, abs=1e-8)
    below, middle, above = (family.logpdf(x, log_means + step, np.log(size)) for step in (-1e-3, 0, 1e-3))
    slope, curvature = family.differentiate_logpdf(x, log_means, np.log(size))
    assert slope == pytest.approx((above - below) / 2e-3, rel=1e-5, abs=1e-5)
    assert curvature == pytest.approx((above + below - 2 * middle) / 1e-6, rel=1e-4, abs=1e-4)


def test_the_long_tail_of_the_degrees_of_freedom_matches_brute_force():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.7, (15, 1)) + rng.standard_t(4, (15, 8))
    priors = {"df": stats.lognorm(1.2, scale=8), "scale": stats.lognorm(1), "between": stats.halfnorm()}
    groups = np.repeat(np.arange(15), 8)
    fit = po.fit(y.ravel(), "student_t", pooled=groups, fixed={"loc": 0}, priors=priors)

    log_dfs, log_scales = np.linspace(-0.5, 7, 46), np.linspace(-0.8, 0.7, 25)
    effects, betweens = np.linspace(-4, 4, 81), np.arange(0.1, 2, 0.06)
    rows = stats.t(np.exp(log_dfs)[:, None, None], effects, np.exp(log_scales)[:, None])
    by_level = np.exp([rows.logpdf(values[:, None, None, None]).sum(axis=0) for values in y])
    log_mass = np.log(by_level @ stats.norm.pdf(effects[:, None], 0, betweens)).sum(axis=0) - betweens**2 / 2
    log_mass += stats.norm.logpdf(log_dfs, np.log(8), 1.2)[:, None, None] - log_scales[:, None] ** 2 / 2
    mass = special.softmax(log_mass).sum(axis=(1, 2))
    expected = np.interp(special.ndtri(PROBABILITIES), special.ndtri(np.cumsum(mass)[:-1]), log_dfs[:-1])
    expected += np.diff(log_dfs)[0] / 2
    assert np.log(fit["df"].ppf(PROBABILITIES)) == pytest.approx(expected, abs=0.05 * np.ptp(expected) / 3.92)


@pytest.mark.filterwarnings("ignore:the data contradict", "ignore:the prior on Intercept")
def test_the_median_of_an_effect_is_accurate_where_its_variance_may_vanish():
    y, sd = np.array([1.9, 0.2, -0.3, 0.1, -0.2, 0.3, 0.0, -0.1] * 3), np.geomspace(1e-4, 5, 2000)[:, None]
    fit = po.fit(
        "y ~ 1 + (1 | g)",
        data={"y": y, "g": range(24)},
        fixed={"sigma": 1},
        priors={"Intercept": "normal(0, 1e-4)", "sd_g__Intercept": "halfnormal(1)"},
    )
    weights = sd * stats.norm.pdf(sd) * stats.norm.pdf(y, 0, np.hypot(1, sd)).prod(axis=1, keepdims=True)
    shrinkage, effect = sd**2 / (1 + sd**2), fit["r_g[0,Intercept]"]
    cdf = stats.norm.cdf(effect.median(), shrinkage * y[0], np.sqrt(shrinkage))
    assert np.average(cdf, weights=weights) == pytest.approx(0.5, abs=0.01)
