"""Levels, links, offsets and precision weights in mixed models, against quadrature and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import posterity as po

GROUP_COUNT, GROUP_SIZE = 12, 10


@pytest.fixture(scope="module")
def table():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
    x, w = rng.normal(size=len(g)), rng.uniform(1, 3, len(g))
    predictor = x + 1.3 * rng.normal(size=GROUP_COUNT)[g]
    columns = {
        "rating": np.digitize(predictor + rng.logistic(size=len(g)), [-0.5, 1]),
        "count": rng.poisson(w * np.exp(predictor / 2)),
        "y": predictor + rng.normal(size=len(g)) / np.sqrt(w),
    }
    return pd.DataFrame({"g": g, "x": x, "w": w, **columns})


def integrate_groups(probabilities, weights):
    """Take the rows' probabilities at each node of the random effects, and return the log likelihood."""
    return np.log(
        probabilities.reshape(GROUP_COUNT, GROUP_SIZE, -1).prod(axis=1) @ weights / weights.sum()
    ).sum()


@pytest.mark.parametrize(("link", "cdf"), [("logit", special.expit), ("probit", special.ndtr)])
def test_an_ordinal_random_intercept_matches_quadrature(table, link, cdf):
    fit = po.fit("rating ~ x + (1 | g)", "ordinal", data=table, link=link)
    mle, (nodes, weights), rating = fit.mle, special.roots_hermitenorm(120), table.rating.to_numpy()[:, None]
    cutpoints = np.array([-np.inf, mle["cutpoint_1"], mle["cutpoint_2"], np.inf])
    predictor = mle["x"] * table.x.to_numpy()[:, None] + mle["sd_g__Intercept"] * nodes
    probabilities = cdf(cutpoints[rating + 1] - predictor) - cdf(cutpoints[rating] - predictor)
    assert fit.log_likelihood == approx(integrate_groups(probabilities, weights), abs=1e-4)
    assert sum(fit.pmf(level, at={"x": 1}).mean() for level in range(3)) == approx(1, abs=5e-3)


def test_categorical_random_intercepts_are_close_to_quadrature(table):
    fit = po.fit("rating ~ x + (1 | g)", "categorical", data=table)
    mle, (nodes, weights), x = fit.mle, special.roots_hermitenorm(40), table.x.to_numpy()[:, None]
    effects = [grid.ravel() for grid in np.meshgrid(nodes, nodes)]
    log_odds = [
        mle[f"{k}_Intercept"] + mle[f"{k}_x"] * x + mle[f"sd_g__{k}_Intercept"] * effect
        for k, effect in enumerate(effects, 1)
    ]
    probabilities = special.softmax([0 * log_odds[0], *log_odds], axis=0)[table.rating, table.index]
    assert fit.log_likelihood == approx(
        integrate_groups(probabilities, np.outer(weights, weights).ravel()), abs=0.15
    )


def test_an_offset_equals_exposure(table):
    offset = po.fit("count ~ x + offset(log(w)) + (1 | g)", "poisson", data=table)
    exposure = po.fit("count ~ x + (1 | g)", "poisson", data=table, exposure="w")
    assert offset.mle == approx(exposure.mle, abs=1e-4)


def test_precision_weights_divide_only_the_residual_variance(table):
    fit = po.fit("y ~ x + (1 | g)", data=table, weights="w", weight_type="precision")
    mle, is_same_group = fit.mle, np.equal.outer(table.g.to_numpy(), table.g.to_numpy())
    covariance = mle["sd_g__Intercept"] ** 2 * is_same_group + np.diag(mle["sigma"] ** 2 / table.w)
    expected = stats.multivariate_normal.logpdf(table.y, mle["Intercept"] + mle["x"] * table.x, covariance)
    assert (fit.log_likelihood, fit.n) == approx((expected, len(table)))
