"""The fast kernels of the Student-t and GEV grids, against direct evaluation in float64."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import posterity as po
from posterity.measurements.posterior.families import gev_grid, single_precision, student_grid
from posterity.measurements.posterior.families.log_gamma import (
    build_short_log_gamma_rule,
    compute_log_gamma_kernel,
    compute_log_gamma_peak,
)


def test_density_keeps_its_relative_precision_beyond_the_range_of_float32():
    log_density = np.linspace(-340, 50, 1000)
    assert np.log(single_precision.compute_density(log_density)) == approx(log_density, rel=2e-7, abs=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log1p_keeps_its_relative_precision(dtype):
    x = np.concatenate([np.geomspace(1e-9, 1e30, 500), -np.geomspace(1e-9, 0.9, 500)]).astype(dtype)
    expected = np.log1p(x.astype(float))
    assert single_precision.compute_log1p(x.copy(), 1 + x) == approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("n", [5.0, 300.0, 1e6])
def test_log_gamma_pdf_matches_scipy(n):
    shift = np.linspace(-5, 5, 101) / np.sqrt(n)
    expected, n = stats.loggamma(n).pdf(np.log(n) + shift), np.array([n])
    actual = compute_log_gamma_kernel(n, shift.astype(single_precision.choose_dtype(n[0])))
    assert actual * compute_log_gamma_peak(n) == approx(expected, rel=1e-4)


@pytest.mark.parametrize("n", [8.0, 40.0, 1e4])
def test_short_log_gamma_rule_has_the_mean_and_variance(n):
    shift, weights = build_short_log_gamma_rule(np.array(n))
    expected = stats.loggamma(n, -np.log(n))
    assert shift @ weights == approx(expected.mean(), abs=2e-3 * expected.std())
    assert (shift - expected.mean()) ** 2 @ weights == approx(expected.var(), rel=5e-3)


@pytest.mark.parametrize("xi", [-0.7, 0.01, 0.8])
def test_condensed_gev_rows_give_the_direct_sums(xi):
    x = np.sort(stats.genextreme(-xi).rvs((2, 400), random_state=0))
    y, weights = (x - x[:, :1]) / np.ptp(x, axis=1)[:, None], np.ones(x.shape)
    y[1, 300:], weights[1, 301:] = 1, 0  # a shorter group, with padding
    with np.errstate(divide="ignore"):
        nodes, node_weights = gev_grid._condense_rows(y, weights, weights.sum(axis=1))
    assert nodes.shape[1] < 70
    for r in (3, 8, 12):
        actual, expected = (
            np.vecdot((1 + np.expm1(xi * r) * values) ** (-1 / xi), value_weights)
            for values, value_weights in ((nodes, node_weights), (y, weights))
        )
        assert actual == approx(expected, abs=1e-4)


@pytest.mark.parametrize("weights", [[1] * 13, [1, 2, 1, 0.5, 1, 1, 0, 0], [3, 2]])
def test_rows_that_share_a_logarithm_give_the_direct_sum(weights):
    weights, factors = np.array(weights, float), np.geomspace(1e-30, 1e12, 9)
    squares = np.random.default_rng(0).standard_cauchy((len(weights), 4)) ** 2
    expected = np.tensordot(weights, np.log1p(squares[..., None] * factors), 1)
    assert student_grid._compute_log_sums(squares, weights, factors) == approx(expected, rel=1e-12, abs=0)


@pytest.mark.filterwarnings("ignore:there is no MLE")
@pytest.mark.parametrize("size", [12, 40, 300, 1000])
@pytest.mark.parametrize("xi", [-0.3, 0.0, 0.4])
def test_gev_intervals_do_not_depend_on_the_precision(size, xi, monkeypatch):
    x = stats.genextreme(-xi, 30, 8).rvs(size, random_state=1)
    fit = po.fit(x, "gev")
    monkeypatch.setattr(single_precision, "_MAX_FLOAT32_SAMPLE_SIZE", 0)
    expected = po.fit(x, "gev")
    for name in fit.parameters:
        assert fit[name].interval() == approx(expected[name].interval(), abs=1e-4 * expected[name].std())
