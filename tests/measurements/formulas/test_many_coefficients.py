"""Designs with so many coefficients that their marginals are sliced in reduced frames."""

import numpy as np
import pytest
from scipy import special, stats

import posterity as po
from posterity.distributions.named import get_family
from posterity.inference import sliced_marginals
from posterity.inference.scale_mixture import ScaleMixturePosterior
from posterity.measurements.data import samples
from posterity.measurements.model import normal_sums
from posterity.measurements.model.terms import sparse_columns
from posterity.measurements.posterior import conditionally_normal

LEVELS = [0.025, 0.5, 0.975]


def simulate_levels(level_count, row_count, seed=0):
    rng = np.random.default_rng(seed)
    codes, x = np.arange(row_count) % level_count, rng.normal(size=row_count)
    predictor = rng.normal(0, 0.5, level_count)[codes] + x / 3
    return rng, codes, predictor, {"g": [f"l{code:03}" for code in codes], "x": x}


def get_quantiles(fit):
    return np.array([fit[name].ppf(LEVELS) for name in fit.parameters])


def assert_quantiles_match(actual, expected, tolerance=0.025):
    sd = np.ptp(expected, axis=1, keepdims=True) / 3.92
    assert np.abs((actual - expected) / sd).max() < tolerance


@pytest.mark.filterwarnings("ignore:the data contradict")  # 34 rows leave 3 degrees of freedom
@pytest.mark.parametrize(("level_count", "row_count"), [(150, 600), (30, 34), (80, 3000)])
def test_a_normal_model_with_many_levels_has_student_t_marginals(level_count, row_count, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLE_ROWS", 2000)
    rng, codes, predictor, data = simulate_levels(level_count, row_count)
    y = predictor + rng.normal(size=row_count)
    fit = po.fit("y ~ g + x", data=data | {"y": y})
    design = np.c_[np.ones(row_count), codes[:, None] == np.arange(1, level_count), data["x"]]
    estimates, (squares,), *_ = np.linalg.lstsq(design, y)
    degrees = row_count - level_count - 1
    covariance = squares / degrees * np.linalg.inv(design.T @ design)
    expected = estimates[:, None] + np.sqrt(np.diag(covariance))[:, None] * stats.t.ppf(LEVELS, degrees)
    sigma = np.sqrt(squares / stats.chi2.isf(LEVELS, degrees))
    assert_quantiles_match(get_quantiles(fit), np.vstack([expected, sigma]), 0.003)
    assert fit.log_likelihood == pytest.approx(-row_count / 2 * (np.log(2 * np.pi * squares / row_count) + 1))

    row, at = design[3], {"g": "l003", "x": data["x"][3]}
    for belief, noise in ((fit.mean(at=at), 0), (fit.predict(at=at), squares / degrees)):
        expected = stats.t.ppf(LEVELS, degrees, row @ estimates, np.sqrt(row @ covariance @ row + noise))
        assert_quantiles_match(belief.ppf(LEVELS)[None], expected[None], 0.04 if noise else 0.025)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("lognormal", {}),
        ("normal", {"fixed": {"sigma": 1.1}}),
        ("normal", {"weights": "w", "weight_type": "precision"}),
        ("normal", {"weights": "w", "weight_type": "sampling"}),
        ("lognormal", {"weights": "w", "weight_type": "sampling", "priors": {"x": "normal(0.3, 0.05)"}}),
        ("normal", {"priors": {"x": "normal(0.3, 0.05)", "sigma": "uniform(0, 10)"}}),
    ],
)
def test_scale_mixture_agrees_with_slices(family, options, monkeypatch):
    rng, _, predictor, data = simulate_levels(25, 300)
    data["w"] = rng.uniform(1, 2, 300)
    y = predictor + rng.normal(size=300)
    data["y"] = np.exp(y) if family == "lognormal" else y
    exact = po.fit("y ~ g + x", family, data=data, **options)
    assert isinstance(exact.posterior, ScaleMixturePosterior)
    for module in (normal_sums, conditionally_normal, sliced_marginals):
        monkeypatch.setattr(module, "MAX_FULL_FRAME_DIMS", 100)
    sliced = po.fit("y ~ g + x", family, data=data, **options)
    assert_quantiles_match(get_quantiles(exact), get_quantiles(sliced))
    assert exact.log_likelihood == pytest.approx(sliced.log_likelihood, nan_ok=True)
    assert exact.posterior.log_integral == pytest.approx(sliced.posterior.log_integral, abs=0.05)


@pytest.mark.filterwarnings("ignore:the prior on x")
def test_a_prior_that_is_not_normal_is_not_replaced_by_a_normal_one():
    rng, _, predictor, data = simulate_levels(25, 300)
    data["y"] = predictor + rng.normal(size=300)
    likelihood = po.fit("y ~ g + x", data=data)["x"]
    location = likelihood.median() + 0.1
    fit = po.fit("y ~ g + x", data=data, priors={"x": f"student_t(3, {location}, 0.05)"})
    grid = np.linspace(*likelihood.ppf([1e-9, 1 - 1e-9]), 4000)
    cumulative = np.cumsum(likelihood.pdf(grid) * stats.t.pdf(grid, 3, location, 0.05))
    expected = np.interp(LEVELS, cumulative / cumulative[-1], grid)
    assert_quantiles_match(fit["x"].ppf(LEVELS)[None], expected[None], 0.04)


@pytest.mark.parametrize("formulas", [["y ~ g + x"], ["y ~ 0 + C(g, Sum) + x", "sigma ~ x"]])
def test_sparse_products_give_the_dense_result(formulas, monkeypatch):
    rng, _, predictor, data = simulate_levels(70, 1400)
    family = "poisson" if len(formulas) == 1 else "normal"
    data["y"] = rng.poisson(5 * np.exp(predictor)) if family == "poisson" else rng.normal(predictor)
    data["x"] = data["x"] + 1e7
    sparse = po.fit(formulas, family, data=data)
    assert sparse.model.likelihood.rows[0].predictors[0].sparse
    monkeypatch.setattr(sparse_columns, "_MIN_COLUMN_COUNT", 1000)
    dense = po.fit(formulas, family, data=data)
    assert sparse.log_likelihood == pytest.approx(dense.log_likelihood, abs=1e-6)
    assert_quantiles_match(get_quantiles(sparse), get_quantiles(dense))


def test_contrasts_of_skewed_levels_match_a_convolution():
    rng, codes, _, data = simulate_levels(40, 1600)
    y = (rng.random(1600) < 0.12) | (np.arange(1600) < 40)
    names = ["Intercept", *(f"g[T.l{level:03}]" for level in range(1, 40))]
    fit = po.fit("y ~ g", "bernoulli", data=data | {"y": y}, priors=dict.fromkeys(names, "flat"))
    successes = np.bincount(codes, y)
    log_odds = special.logit(rng.beta(successes, 40 - successes, (200_000, 40)))
    log_odds[:, 1:] -= log_odds[:, :1]
    assert_quantiles_match(get_quantiles(fit), np.quantile(log_odds, LEVELS, axis=0).T, 0.04)


@pytest.mark.parametrize(
    ("family", "priors"), [("poisson", None), ("weibull", None), ("poisson", {"x": "uniform(0.3, 1)"})]
)
def test_reduced_frames_agree_with_full_frames(family, priors, monkeypatch):
    rng, _, predictor, data = simulate_levels(26, 390)
    data["y"] = (
        rng.poisson(2 * np.exp(predictor)) if family == "poisson" else np.exp(predictor) * rng.weibull(2, 390)
    )
    reduced = get_quantiles(po.fit("y ~ g + x", family, data=data, priors=priors))
    monkeypatch.setattr(sliced_marginals, "MAX_FULL_FRAME_DIMS", 100)
    assert_quantiles_match(reduced, get_quantiles(po.fit("y ~ g + x", family, data=data, priors=priors)))


@pytest.mark.parametrize(("name", "known"), [("bernoulli", ()), ("binomial", (7.0,)), ("poisson", ())])
def test_analytic_derivatives_match_differences(name, known):
    family, x, q = get_family(name), np.array([[0.0], [1.0]]), np.linspace(-4, 4, 9)
    before, center, after = (family.logpdf(x, q + step, *known) for step in (-1e-3, 0, 1e-3))
    slope, curvature = family.differentiate_logpdf(x, q, *known)
    np.testing.assert_allclose(slope, (after - before) / 2e-3, atol=1e-4)
    np.testing.assert_allclose(curvature, (after + before - 2 * center) / 1e-6, atol=1e-4)
