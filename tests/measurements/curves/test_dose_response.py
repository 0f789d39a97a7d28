"""Logarithmic doses, data without a dose response, and rows that a curve cannot produce."""

import dask.array as da
import numpy as np
import polars as pl
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import stats

import posterity as po
from posterity.measurements.curves.dose_response import compute_trend_p_value

LOG_DOSES = np.repeat(np.arange(-10, -3.5, 0.5), 3)
RESPONSES = 100 / (1 + 10 ** (-7 - LOG_DOSES)) + rng(0).normal(0, 3, 39)
DILUTIONS = np.repeat(100 / 3.0 ** np.arange(9), 3)
ABSORPTION = "a*(exp(-k*x) - exp(-m*x))"


def simulate_dilutions(seed, effect=0):
    return (rng(seed).normal(100, 3, 27) - effect * DILUTIONS / (DILUTIONS + 1)).round(1)


def simulate_absorption(times):
    return 10 * (np.exp(-0.2 * times) - np.exp(-1.5 * times)) * rng(0).lognormal(0, 0.1, len(times))


def test_negative_doses_raise_an_error_that_names_dose_scale():
    with pytest.raises(po.InputError, match=r'row 1 .*-10.*dose_scale="log10"'):
        po.fit_curve("hill", LOG_DOSES, RESPONSES)


@pytest.mark.parametrize(("dose_scale", "base"), [("log10", 10), ("log2", 2), ("ln", np.e)])
def test_logarithmic_doses_give_the_fit_to_the_doses(dose_scale, base):
    x = LOG_DOSES * np.log(10) / np.log(base)
    fit = po.fit_curve("hill", x, RESPONSES, dose_scale=dose_scale)
    expected = po.fit_curve("hill", 10**LOG_DOSES, RESPONSES)
    assert fit.mle["ec50"] == approx(9.8113e-8, rel=1e-4)
    assert fit["ec50"].interval() == approx(expected["ec50"].interval(), rel=0.005)
    assert fit.curve(x[18]).median() == approx(expected.curve(1e-7).median(), abs=0.05)
    assert base ** fit.inverse(50).median() == approx(expected.inverse(50).median(), rel=0.005)


def test_an_update_keeps_the_dose_scale():
    first = po.fit_curve("hill", LOG_DOSES[::2], RESPONSES[::2], dose_scale="log10")
    assert first.update(LOG_DOSES[1::2], RESPONSES[1::2]).mle["ec50"] == approx(9.8113e-8, rel=1e-4)


def test_the_command_names_and_takes_dose_scale(command, tmp_path):
    pl.DataFrame({"log_dose": LOG_DOSES, "y": RESPONSES}).write_csv(tmp_path / "assay.csv")
    arguments = ["curve", tmp_path / "assay.csv", "--x", "log_dose", "--y", "y", "--model", "hill"]
    assert "--dose-scale log10" in command(*arguments).stderr
    result = command(*arguments, "--dose-scale", "log10", "--json").json()
    assert result["parameters"]["ec50"]["mle"] == approx(9.8113e-8, rel=1e-4)


@pytest.mark.parametrize("seed", [0, 8, 12, 30])
def test_a_constant_response_has_no_answer(seed):
    with pytest.raises(po.NoAnswerError, match="no dose response"):
        po.fit_curve("hill", DILUTIONS, simulate_dilutions(seed))


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("seed", range(2))
def test_an_effect_of_under_three_noise_sd_is_fitted(seed):
    fit = po.fit_curve("hill", DILUTIONS, simulate_dilutions(seed, effect=8))
    assert fit.mle["top"] - fit.mle["bottom"] == approx(8, abs=5)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_four_binomial_rows_can_show_a_dose_response():
    fixed = {"trials": 20, "bottom": 0, "top": 1}
    fit = po.fit_curve("hill", [1, 3, 10, 30], [3, 9, 8, 16], noise="binomial", fixed=fixed)
    assert 3 < fit["ec50"].median() < 15


def test_other_groups_are_fitted_when_one_has_no_dose_response():
    y = np.r_[simulate_dilutions(8), simulate_dilutions(1, effect=90)]
    with pytest.warns(po.PosterityWarning, match="no dose response"):
        groups = po.fit_curve("hill", np.tile(DILUTIONS, 2), y, by=np.repeat(["inactive", "active"], 27))
    assert groups["active"].mle == approx(po.fit_curve("hill", DILUTIONS, y[27:]).mle)
    with pytest.raises(po.NoAnswerError, match="no dose response"):
        groups["inactive"]


def test_the_trend_test_at_two_doses_is_the_t_test():
    y = rng(5).normal(np.repeat([0, 1], 6), 1)
    p_value = compute_trend_p_value(np.repeat([1, 10], 6), y, np.ones(12))
    assert p_value == approx(stats.ttest_ind(y[:6], y[6:]).pvalue, abs=0.015)


@pytest.mark.parametrize("variances", [None, np.full(27, 9.0)])
def test_the_trend_test_is_uniform_under_the_null_hypothesis(variances):
    samples = rng(6).normal(100, 3, (200, 27))
    p_values = [compute_trend_p_value(DILUTIONS, y, np.ones(27), variances) for y in samples]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("noise", ["lognormal", "gamma", "poisson"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, 4)], ids=["numpy", "dask"])
def test_a_positive_value_where_the_curve_is_always_zero_names_its_row(noise, wrap):
    times = np.array([8, 6, 4, 3, 2, 1, 0, 0.5, 12])
    y = np.ceil(simulate_absorption(times) + 0.01)
    with pytest.raises(po.InputError, match=r"row 7 .*curve is 0 at x = 0"):
        po.fit_curve(ABSORPTION, wrap(times), wrap(y), noise=noise)


def test_a_left_censored_value_where_the_curve_is_zero_is_accepted():
    times = np.array([0, 0.25, 0.5, 1, 2, 3, 4, 6, 8, 12])
    y = np.maximum(simulate_absorption(times), 0.05)
    fit = po.fit_curve(ABSORPTION, times, y, noise="lognormal", left_censored=times == 0)
    expected = po.fit_curve(ABSORPTION, times[1:], y[1:], noise="lognormal")
    assert fit.mle == approx(expected.mle, rel=1e-4)


def test_nanomolar_doses_have_an_mle_under_lognormal_noise():
    doses = np.tile(10 ** np.linspace(-3, 3, 12), 2)
    y = np.random.default_rng(0).lognormal(np.log(10 + 100 / (1 + 1 / doses)), 0.03)
    unscaled, molar = (po.fit_curve("hill", doses * unit, y, noise="lognormal") for unit in (1, 1e-9))
    assert molar.mle["ec50"] * 1e9 == pytest.approx(unscaled.mle["ec50"], rel=1e-5)


def test_the_trend_test_uses_precision_weights():
    doses, y, sigma = 10**LOG_DOSES, RESPONSES / 1e4, np.full(39, 3e-4)
    weighted = po.fit_curve("hill", doses, y, sigma=1, weights=sigma**-2, weight_type="precision")
    assert weighted.mle == approx(po.fit_curve("hill", doses, y, sigma=sigma).mle, rel=1e-4)
