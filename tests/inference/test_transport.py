import numpy as np
import pytest
from scipy import special, stats

from posterity.inference.latent.normal_lattice import generate_normal_lattice
from posterity.inference.transport import TransportMap, compute_efficiency


def compute_curved_funnel_density(x):
    """A normalised density with a skewed axis, which bends and widens the other."""
    return stats.loggamma.logpdf(x[0], 2) + stats.norm.logpdf(x[1], 0.4 * x[0] ** 2, np.exp(x[0] / 2))


def test_a_fitted_map_samples_a_curved_funnel_efficiently_and_keeps_its_integral():
    scores = generate_normal_lattice(4096, 2)
    log_normal = stats.norm.logpdf(scores).sum(axis=0)
    points, log_jacobian = 3 * scores, 2 * np.log(3)
    efficiencies = []
    for _ in range(3):
        log_weights = compute_curved_funnel_density(points) + log_jacobian - log_normal
        efficiencies.append(compute_efficiency(log_weights))
        points, log_jacobian = TransportMap.from_sample(points, log_weights).apply(scores)
    assert efficiencies[0] < 0.3 and efficiencies[-1] > 0.8
    assert special.logsumexp(log_weights) - np.log(4096) == pytest.approx(0, abs=0.01)
