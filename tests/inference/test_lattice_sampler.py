import numpy as np
import pytest
from scipy import special, stats

from posterity.inference.density import FunctionDensity
from posterity.inference.latent.lattice_sample import estimate_tail_error
from posterity.inference.latent.lattice_sampler import draw_lattice_sample
from posterity.inference.latent.normal_lattice import generate_normal_lattice
from posterity.inference.latent.polynomial_extension import extend_polynomially
from posterity.inference.latent.scale_slices import ScaleSlices
from posterity.inference.optimization import maximize_density

PROBABILITIES = np.array([0.025, 0.5, 0.975])


@pytest.mark.parametrize("dimension", [1, 4, 40, 45])
def test_a_lattice_has_uncorrelated_standard_normal_scores(dimension):
    scores = generate_normal_lattice(2**13, dimension, is_nested=True)
    assert np.abs(scores @ scores.T / 2**13 - np.eye(dimension)).max() < 0.05


def test_a_quartic_is_recovered_and_noise_is_measured():
    rng = np.random.default_rng(0)
    scores, known, weights = rng.normal(size=(3, 4096)), slice(512), np.full(512, 1 / 512)
    x, y, z = 6 * np.tanh(scores / 6)
    expected = 2 + x * y * z - 0.3 * y**3 + 0.1 * x * x * y * z
    values, residual_sd = extend_polynomially(scores, known, expected[known], weights)
    assert np.std(values - expected) < 0.01 and residual_sd < 0.01
    noisy = expected[known] + rng.normal(0, 0.2, 512)
    assert extend_polynomially(scores, known, noisy, weights).residual_sd == pytest.approx(0.2, rel=0.25)


def test_the_tail_error_is_that_of_a_quantile_and_grows_with_heavy_weights_in_a_tail():
    points = np.random.default_rng(0).normal(size=(1, 2**14))
    even = estimate_tail_error(points, np.full(2**14, 2.0**-14))
    assert even == pytest.approx(np.sqrt(0.025 * 0.975 / 2**14) / stats.norm.pdf(1.96), rel=0.2)
    assert estimate_tail_error(points, special.softmax(np.maximum(points[0] - 2.5, 0) * 3)) > 2 * even


@pytest.mark.parametrize("point_cost", [1, 2e4])
@pytest.mark.parametrize("tail", [stats.loggamma(8), stats.gumbel_r(), stats.norminvgauss(2, 1.6)])
def test_a_skewed_coordinate_has_the_quantiles_and_the_integral_of_its_closed_form(tail, point_cost):
    scale = stats.loggamma(6)

    def compute_log_density(group_indices, coordinates):
        log_scale, skewed, dependent = coordinates
        conditional = stats.norm.logpdf(dependent, skewed, np.exp(log_scale / 2))
        return scale.logpdf(log_scale) + tail.logpdf(skewed) + conditional

    density = FunctionDensity(compute_log_density)
    with np.errstate(all="ignore"):
        mode = maximize_density(density, np.ones((1, 3)), np.ones((1, 3)))
        sample = draw_lattice_sample(density, ScaleSlices(density, mode, 0, maximize_density), point_cost)
    assert sample.error < 0.05 and abs(sample.log_integral) < 0.01
    for axis, expected in enumerate([scale, tail]):
        errors = sample.compute_marginal(axis)[0].ppf(PROBABILITIES) - expected.ppf(PROBABILITIES)
        assert np.abs(errors).max() < 0.07 * expected.std()
