"""Both routes of the conditional sampler, on a posterior that a fine grid integrates."""

import numpy as np
import pytest
from scipy import special, stats

from posterity.inference.latent.conditional_density import Conditionals
from posterity.inference.latent.conditional_sample import draw_conditional_sample

PROBABILITIES = [0.025, 0.5, 0.975]
SQUARES, COUNTS, NOISE = np.array([6.0, 2.5]), np.array([6, 9]), 0.2


class VarianceComponents:
    """Two log sds, and one linear coordinate whose spread is the first sd. It is skewed unless `is_exact`."""

    linear_count = 1

    def __init__(self, cost, is_exact, weight_noise):
        self.weight_noise, self.rng = weight_noise, np.random.default_rng(0)
        self.cost, self.is_exact, self.draw_count = cost, is_exact, 1 if is_exact else 4

    def describe_points(self, outer):
        sds = np.exp(np.minimum(outer, 30))
        return (outer - sds**2 / 2).sum(axis=1), (np.arcsinh(sds / [0.45, 0.2]).T - 1.44) / [[0.35], [0.6]]

    def convert_to_values(self, outer):
        return np.exp(np.minimum(outer, 30))

    def compute_log_density(self, outer):
        variances = np.exp(2 * np.minimum(outer, 30)) + NOISE
        return (
            self.describe_points(outer)[0]
            - (COUNTS * np.log(variances) + SQUARES / variances).sum(axis=1) / 2
        )

    def evaluate(self, outer, scores):
        z, sd = scores[..., 0], self.convert_to_values(outer[:, :1])
        log_ratios = 0 * z if self.is_exact else stats.loggamma.logpdf(z / 3 + 2.15, 9) - np.log(3)
        log_ratios -= 0 if self.is_exact else stats.norm.logpdf(z)
        log_ratios += self.rng.normal(-(self.weight_noise**2) / 2, self.weight_noise, z.shape)
        return Conditionals(self.compute_log_density(outer)[:, None] + log_ratios, 0 * sd, sd[..., None])


@pytest.mark.parametrize(
    ("cost", "is_exact", "weight_noise"), [(1e3, True, 0), (1e6, True, 0), (1e6, False, 0), (1e6, False, 0.3)]
)
def test_quantiles_and_the_integral_match_a_grid(cost, is_exact, weight_noise):
    density, axis = VarianceComponents(cost, is_exact, weight_noise), np.linspace(-12, 3, 601)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    log_masses = density.compute_log_density(grid) + 2 * np.log(axis[1] - axis[0])
    masses = special.softmax(log_masses).reshape(len(axis), -1)

    sample = draw_conditional_sample(density, np.log([0.9, 0.4]), np.diag([0.38, 0.65]))
    weights = special.softmax(sample.log_weights)
    assert sample.error < 0.05
    assert special.logsumexp(sample.log_weights) == pytest.approx(special.logsumexp(log_masses), abs=0.02)

    values = np.linspace(-10, 10, 2001)
    z = values[:, None] / np.exp(axis)
    conditional = stats.norm.cdf(z) if is_exact else stats.loggamma.cdf(np.clip(z / 3, -50, 50) + 2.15, 9)
    expected = [
        *(
            np.interp(PROBABILITIES, np.cumsum(m) - m / 2, np.exp(axis))
            for m in (masses.sum(1), masses.sum(0))
        ),
        np.interp(PROBABILITIES, conditional @ masses.sum(axis=1), values),
    ]
    points = np.vstack([np.exp(sample.outer), sample.linear])
    actual = np.quantile(points, PROBABILITIES, axis=1, weights=weights, method="inverted_cdf").T
    sds = np.sqrt(np.cov(points, aweights=weights).diagonal())
    assert (np.abs(actual - expected) < 0.05 * sds[:, None]).all()
