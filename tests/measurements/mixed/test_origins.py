"""Random effects whose origin is far from the data: slopes on timestamps, and no common intercept."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.errors.PosterityWarning")


def simulate_growth(origin=0.0):
    rng = np.random.default_rng(0)
    g, step = np.divmod(np.arange(120), 8)
    y = 50 + 3 * rng.normal(size=15)[g] + rng.normal(2, 1, 15)[g] * step + rng.normal(size=120)
    return pd.DataFrame({"g": g, "t": step + origin, "z": rng.normal(size=120), "y": y})


@pytest.mark.parametrize("origin", [2e7, 2e10])
def test_the_origin_of_a_random_slope_changes_no_answer(origin, tmp_path):
    near, far = (po.fit("y ~ t + (t | g)", data=simulate_growth(shift)) for shift in (0.0, origin))
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-5)
    assert "singular" not in str(far)
    far.save(tmp_path / "far.fit")

    def compute_intervals(fit, t):
        beliefs = (
            fit["t"],
            fit["sd_g__t"],
            fit.estimate_icc("g"),
            fit.std(at={"t": t}),
            fit.mean(at={"t": t, "g": 3}),
        )
        return np.array(
            [belief.interval() for belief in (*beliefs, fit.mean(at={"t": t}, random_effects="new"))]
        )

    for fit in (far, po.load(tmp_path / "far.fit")):
        np.testing.assert_allclose(compute_intervals(fit, origin + 2), compute_intervals(near, 2), rtol=0.01)


@pytest.mark.parametrize(("origin", "slopes"), [(1e12, "t"), (1e8, "t + I(z + 1e8)")])
def test_an_origin_past_the_limit_is_refused_with_a_remedy_that_works(origin, slopes):
    table = simulate_growth(origin)
    with pytest.raises(po.InputError, match=r"write center\("):
        po.fit(f"y ~ t + ({slopes} | g)", data=table)
    expected = po.fit("y ~ t + (t | g)", data=simulate_growth()).log_likelihood
    assert po.fit("y ~ t + (center(t) | g)", data=table).log_likelihood == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("formula", ["y ~ 0 + (1 | g)", "y ~ (1 | g) - 1"])
def test_groups_without_a_common_intercept_vary_about_zero(formula):
    table = simulate_growth()
    fit, g = po.fit(formula, data=table), table.g.to_numpy()
    between, sigma = fit.mle["sd_g__Intercept"], fit.mle["sigma"]
    covariance = between**2 * (g[:, None] == g) + sigma**2 * np.eye(len(g))
    assert fit.log_likelihood == pytest.approx(stats.multivariate_normal.logpdf(table.y, cov=covariance))
    assert fit["sd_g__Intercept"].median() == pytest.approx(between, rel=0.1)  # the prior allows for the mean


def test_correlated_effects_need_no_fixed_terms():
    table = simulate_growth().assign(outcome=lambda rows: rows.y + 4 * rows.z > 57)
    fit = po.fit("outcome ~ (t | g) - 1", "bernoulli", data=table)
    assert fit.parameters == ["sd_g__Intercept", "sd_g__t", "cor_g__Intercept__t"]


def test_a_slope_without_an_intercept_is_saved(tmp_path):
    fit = po.fit("y ~ t + (0 + t | g)", data=simulate_growth())
    fit.save(tmp_path / "slope.fit")
    loaded = po.load(tmp_path / "slope.fit").predict_coefficient("t")
    np.testing.assert_allclose(loaded.interval(), fit.predict_coefficient("t").interval(), atol=0.1)
