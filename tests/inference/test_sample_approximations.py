"""Approximations that save evaluations of a density, each against the exact values."""

import numpy as np
import pytest

from posterity.inference.moment_matching import tilt_weights
from posterity.inference.polynomial_surrogate import approximate_log_density


def compute_gamma_log_density(points, shape):
    """Return that of correlated logarithms of gamma variables, which approach a normal as `shape` grows."""
    u = np.cumsum(points, axis=1) / np.sqrt(shape * points.shape[1])
    return shape * (u - np.exp(u)).sum(axis=1)


@pytest.mark.parametrize("dimension", [1, 3, 6])
def test_a_nearly_normal_density_is_evaluated_at_few_points(dimension):
    points, sizes = np.random.default_rng(0).normal(size=(2**15, dimension)), []
    actual = approximate_log_density(
        lambda x: sizes.append(len(x)) or compute_gamma_log_density(x, 500), points
    )
    assert actual == pytest.approx(compute_gamma_log_density(points, 500), abs=0.01)
    assert sum(sizes) < 0.1 * len(points)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: -np.abs(x).sum(axis=1),
        lambda x: np.where(x[:, 0] > 2, -np.inf, -np.square(x).sum(axis=1)),
        lambda x: np.where(x[:, 0] > 3, -np.inf, -np.square(x).sum(axis=1)),
    ],
)
def test_corners_and_boundaries_are_kept(log_density):
    points = np.random.default_rng(0).normal(size=(2**15, 2))
    assert approximate_log_density(log_density, points) == pytest.approx(log_density(points), abs=1e-9)


def test_tilted_weights_reproduce_the_mean_and_covariance():
    rng = np.random.default_rng(0)
    target, target_weights = np.cumsum(rng.gamma(5, size=(4, 5000)), axis=0), rng.dirichlet([9] * 5000)
    weights = tilt_weights(target[:, :200], np.full(200, 1 / 200), target, target_weights)
    assert target[:, :200] @ weights == pytest.approx(target @ target_weights)
    expected = np.cov(target, aweights=target_weights, ddof=0)
    assert np.cov(target[:, :200], aweights=weights, ddof=0) == pytest.approx(expected)


def test_unreachable_moments_give_no_weights():
    target, weights = np.random.default_rng(0).normal(size=(2, 100)), np.full(100, 0.01)
    with np.errstate(all="ignore"):
        assert tilt_weights(target + 10, weights, target, weights) is None
