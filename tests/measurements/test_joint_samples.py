"""`rvs` of an array of beliefs, against the covariance matrices of least squares."""

import numpy as np
import pytest
from pytest import approx

import posterity as po


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    return {"x": x, "y": x + rng.normal(size=60), "g": np.tile(["a", "b", "c"], 20)}


@pytest.mark.filterwarnings("ignore::posterity.errors.ExtrapolationWarning")
@pytest.mark.parametrize("row_count", [3, 20])
@pytest.mark.parametrize(("method", "residual_variance"), [("mean", 0), ("predict", 1)])
def test_samples_at_rows_share_the_coefficients(data, row_count, method, residual_variance):
    x = np.linspace(-8, 12, row_count)
    design, rows = np.vander(data["x"], 2), np.vander(x, 2)
    covariance = rows @ np.linalg.solve(design.T @ design, rows.T) + residual_variance * np.eye(row_count)
    sd = np.sqrt(np.diag(covariance))
    beliefs = getattr(po.fit("y ~ x", data=data), method)(at={"x": x})
    samples = beliefs.rvs(8000, rng=0)
    assert np.corrcoef(samples.T) == approx(covariance / np.outer(sd, sd), abs=0.05)
    assert (samples <= beliefs.ppf(0.9)).mean(axis=0) == approx(0.9, abs=0.02)


def test_samples_have_the_requested_shape_and_nan_at_missing_rows(data):
    with pytest.warns(po.PosterityWarning, match="lack a value"):
        beliefs = po.fit("y ~ x", data=data).mean(at={"x": [1, np.nan, 2]})
    assert np.isnan(beliefs.rvs(rng=0)).tolist() == [False, True, False]
    assert [beliefs.rvs(size).shape for size in (0, 4, (2, 5))] == [(0, 3), (4, 3), (2, 5, 3)]
    np.testing.assert_array_equal(beliefs.rvs(4, rng=1), beliefs.rvs(4, rng=1))


def test_marginal_means_are_sampled_jointly_and_separate_groups_independently(data):
    contrasts = po.fit("y ~ g", data=data).estimate_contrasts("g")
    assert abs(np.corrcoef(contrasts.rvs(8000, rng=0).T)[0, 1]) == approx(0.5, abs=0.05)
    means = po.fit(data["y"], by=data["g"]).mean()
    assert np.corrcoef(means.rvs(8000, rng=0).T) == approx(np.eye(3), abs=0.05)
