"""The shortcuts that large or repeated computations take, against closed forms and brute force."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import posterity as po
from posterity.inference.latent import lattice_sampler

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
LEVELS = np.array([0.025, 0.5, 0.975])


def test_cross_validation_of_many_rows_matches_students_t():
    y = np.append(np.random.default_rng(0).normal(size=2999), 7)  # the last row is influential
    means = (y.sum() - y) / 2999
    variances = (y @ y - y**2 - 2999 * means**2) / 2998
    expected = stats.t.logpdf(y, 2998, means, np.sqrt(variances * (1 + 1 / 2999)))
    result = po.fit(y).cross_validate()
    assert result.pointwise == approx(expected, abs=0.002)
    assert result.elpd == approx(expected.sum(), abs=0.01)


def test_quantiles_of_negative_binomial_groups_match_single_fits():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat([0.7, 8, 400], 300) * rng.gamma(3, 1 / 3, 900))
    beliefs = po.fit(counts, "negative_binomial", by=np.arange(900) // 60).quantile(0.9)
    assert sum(len(indices) for indices, _ in beliefs.batches) > 10
    for group in (0, 5, 10):
        values = beliefs[group].ppf(LEVELS)
        assert beliefs.cdf(values[:, None])[:, group] == approx(beliefs[group].cdf(values), abs=0.006)


def test_quantile_above_a_threshold_in_a_regression_matches_simulation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    fit = po.fit("y ~ x", "gpd", data={"x": x, "y": rng.exponential(np.exp(x / 3))}, threshold=0.5)
    belief = fit.quantile(0.99, at={"x": 1})
    expected = np.quantile(po.derive(lambda a, b: a + 0 * b, belief, po.rate(1, 2)).rvs(10**5, 0), LEVELS)
    assert belief.ppf(LEVELS) == approx(expected, abs=0.05 * belief.std())


def test_large_curve_matches_brute_force():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 2000)
    y = rng.normal(5 * np.exp(-x))
    priors = {"a": "uniform(0, 20)", "k": "uniform(0, 9)", "sigma": "loguniform(0.1, 10)"}
    fit = po.fit_curve("a * exp(-k * x)", x, y, priors=priors)
    a, k = np.linspace(4.4, 5.6, 200)[:, None], np.linspace(0.85, 1.15, 400)
    basis = np.exp(-k[:, None] * x)
    log_density = -1000 * np.log(y @ y - 2 * a * (basis @ y) + a**2 * np.vecdot(basis, basis))
    mass = np.exp(log_density - log_density.max()).sum(axis=0)
    expected = np.interp(LEVELS, (mass.cumsum() - mass / 2) / mass.sum(), k)
    assert fit["k"].ppf(LEVELS) == approx(expected, abs=0.005 * fit["k"].std())


def test_split_plot_discards_an_overfitted_transport_map(monkeypatch):
    rng, verdicts, check = np.random.default_rng(0), [], lattice_sampler._is_improvement
    monkeypatch.setattr(
        lattice_sampler, "_is_improvement", lambda *a: verdicts.append(check(*a)) or verdicts[-1]
    )
    plot, dose = np.divmod(np.arange(270), 6)
    data = {"plot": plot, "dose": dose, "kind": plot % 3, "y": rng.normal(1.4 * rng.normal(size=45)[plot])}
    fit = po.fit("y ~ C(kind) * C(dose) + (1 | plot)", data=data)
    assert verdicts == [False]
    # In a balanced design, the residual variance depends only on the deviations within the plots.
    within = data["y"].reshape(15, 3, 6) - data["y"].reshape(15, 3, 6).mean(axis=2, keepdims=True)
    expected = np.sqrt(np.square(within - within.mean(axis=0)).sum() / stats.chi2.isf(LEVELS, 210))
    assert fit["sigma"].ppf(LEVELS) == approx(expected, abs=0.08 * fit["sigma"].std())


def test_means_of_many_levels_match_students_t():
    level = np.arange(400) % 40
    y = np.random.default_rng(0).normal(level / 10 + 5)
    fit = po.fit("y ~ C(level)", data={"y": y, "level": level}, priors="flat")
    means = np.bincount(level, y) / 10
    expected = stats.t(359, means[7], np.sqrt(np.square(y - means[level]).sum() / 3590))
    belief = fit.estimate_means("level")[7]
    assert belief.ppf(LEVELS) == approx(expected.ppf(LEVELS), abs=0.003 * expected.std())
    clipped = po.derive(lambda mean: np.maximum(mean, expected.ppf(0.01)), belief)
    assert clipped.ppf(0.001) == approx(expected.ppf(0.01), abs=0.01 * expected.std())
