"""AR(1) errors beside a formula for sigma and in curves, against dense multivariate normal densities."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.errors.PosterityWarning")

LEVELS = [0.025, 0.5, 0.975]


def simulate_series(ar1=0.6, unit_count=6, length=16):
    rng = np.random.default_rng(0)
    unit, step = np.divmod(np.arange(unit_count * length), length)
    errors = signal.lfilter([1], [1, -ar1], rng.normal(size=(unit_count, length))).ravel()
    table = pd.DataFrame({"unit": unit, "step": step, "x": step / 4, "noise": rng.uniform(1, 2, len(step))})
    table["y"] = 10 + (30 + 4 * rng.normal(size=unit_count)[unit]) * np.exp(-table.x / 2) + errors
    return table.sample(frac=0.9, random_state=0)  # shuffled, with gaps


def compute_dense_log_likelihood(table, values, mean, sd, ar1, loadings=0.0):
    step, unit, ones = table.step.to_numpy(), table.unit.to_numpy(), np.ones(len(table))
    covariance = np.outer(sd * ones, sd * ones) * ar1 ** np.abs(step[:, None] - step)
    covariance = (covariance + np.outer(loadings * ones, loadings * ones)) * (unit[:, None] == unit)
    return stats.multivariate_normal.logpdf(values, mean * ones, covariance)


@pytest.mark.parametrize("extra_term", ["", "+ (1 | unit)"])
def test_a_sigma_formula_has_the_dense_likelihood(extra_term):
    table = simulate_series()
    fit = po.fit([f"y ~ x + ar(step, by=unit) {extra_term}", "sigma ~ x"], data=table)
    mle = fit.mle
    sd = np.exp(mle["sigma_Intercept"] + mle["sigma_x"] * table.x)
    mean, between = mle["Intercept"] + mle["x"] * table.x, mle.get("sd_unit__Intercept", 0.0)
    expected = compute_dense_log_likelihood(table, table.y, mean, sd, mle["ar1"], between)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_a_prior_on_a_sigma_slope_is_in_that_slopes_units():
    table = simulate_series().assign(z=lambda rows: 100 * rows.noise)
    formulas, priors = ["y ~ x + ar(step, by=unit)", "sigma ~ z"], {"sigma_z": "normal(0.002, 0.001)"}
    serial = po.fit(formulas, data=table, priors=priors, fixed={"ar1": 0})
    independent = po.fit(["y ~ x", "sigma ~ z"], data=table, priors=priors)
    for name in independent.parameters:
        expected = independent[name]
        np.testing.assert_allclose(serial[name].ppf(LEVELS), expected.ppf(LEVELS), atol=0.07 * expected.std())


@pytest.mark.parametrize(
    ("ar1", "options"), [(0.6, {}), (-0.5, {"noise": "lognormal"}), (0.6, {"sigma": "noise"})]
)
def test_a_curve_has_the_dense_likelihood(ar1, options):
    table = simulate_series(ar1)
    table["y"] = table.y if ar1 > 0 else table.y[table.unit == 0].reindex(table.index)
    table = table.dropna()
    fit = po.fit_curve(
        "c + a*exp(-x/2)", "x", "y", data=table, formulas=["ar(step, by=unit)"], fixed={"c": 10}, **options
    )
    mean, values, jacobian = 10 + fit.mle["a"] * np.exp(-table.x / 2), table.y, 0.0
    if "noise" in options:
        mean, values, jacobian = np.log(mean), np.log(values), np.log(values).sum()
    sd = fit.mle.get("sigma", table.noise)
    expected = compute_dense_log_likelihood(table, values, mean, sd, fit.mle["ar1"]) - jacobian
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)
    assert np.sign(fit.mle["ar1"]) == np.sign(ar1)


def test_a_curve_with_random_effects_equals_the_linear_mixed_model():
    table = simulate_series().assign(decay=lambda rows: np.exp(-rows.x / 2))
    formulas = ["a ~ 1 + (1 | unit)", "y ~ ar(step, by=unit)"]
    curve = po.fit_curve("c + a*exp(-x/2)", "x", "y", data=table, formulas=formulas)
    linear = po.fit("y ~ decay + (0 + decay | unit) + ar(step, by=unit)", data=table)
    assert curve.log_likelihood == pytest.approx(linear.log_likelihood, abs=1e-4)
    expected = linear["ar1"]
    np.testing.assert_allclose(curve["ar1"].ppf(LEVELS), expected.ppf(LEVELS), atol=0.25 * expected.std())


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["a ~ ar(step, by=unit)"], "formula of its own"),
        (["a ~ noise", "ar(step, by=unit)"], "formula of a varies within one"),
        (["a ~ (1 | step)", "ar(step, by=unit)"], "step varies within one"),
        (["ar(step, by=unit) + log(noise)"], "terms beside ar"),
    ],
)
def test_unsupported_curves_are_refused(formulas, message):
    with pytest.raises(po.InputError, match=message):
        po.fit_curve("c + a*exp(-x/2)", "x", "y", data=simulate_series(), formulas=formulas)


def test_random_effects_on_sigma_are_refused():
    with pytest.raises(po.InputError, match="fixed terms"):
        po.fit(["y ~ x + ar(step, by=unit)", "sigma ~ (1 | unit)"], data=simulate_series())


def test_the_curve_command_takes_ar(command, tmp_path):
    simulate_series().to_csv(path := tmp_path / "series.csv", index=False)
    arguments = "--x", "x", "--y", "y", "--model", "c + a*exp(-x/2)", "--fix", "c=10", "--at", "1"
    assert "AR(1) in x" in command("curve", str(path), *arguments, "--formula", "ar(x, by=unit)").stdout


def test_the_checks_suggest_the_terms_that_combine_with_ar():
    rng, step = np.random.default_rng(0), np.arange(400.0)
    errors = signal.lfilter([1], [1, -0.7], rng.normal(size=400))
    table = {"step": step, "y": step / 50 + errors, "widening": errors * np.exp(step / 200)}
    curve = po.fit_curve("line", "step", "y", data=table)
    assert any('the formula "ar(step)"' in warning for warning in curve.warnings)
    assert any(
        '"sigma ~ step"' in warning for warning in po.fit("widening ~ step + ar(step)", data=table).warnings
    )
    assert po.fit(["widening ~ step + ar(step)", "sigma ~ step"], data=table).warnings == ()
