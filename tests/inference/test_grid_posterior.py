"""Optimization and integration of densities with known results, independent of families and data."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from posterity.belief.tabulated import Tabulated
from posterity.distributions.links import REAL
from posterity.inference.density import FunctionDensity
from posterity.inference.grid.integration import integrate_on_grid
from posterity.inference.grid.lattice import Lattice
from posterity.inference.grid.posterior import GridPosterior
from posterity.inference.modes import select_distinct_modes
from posterity.inference.optimization import ConvergenceStatus, maximize_density
from posterity.inference.sliced_posterior import SlicedPosterior

LEVELS = np.array([0.025, 0.5, 0.975])


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def build_posterior(compute_log_density, starts):
    starts = np.array(starts, float)
    maxima = select_distinct_modes(
        maximize_density(
            FunctionDensity(compute_log_density), starts, np.full(starts.shape, 0.3), logarithmic=False
        )
    )
    return GridPosterior(compute_log_density, maxima.point, maxima.covariance_factor, maxima.value)


def compute_max_score_error(belief, cdf):
    return np.abs(special.ndtri(cdf(belief.ppf(LEVELS))) - special.ndtri(LEVELS)).max()


def build_marginal_belief(posterior, a):
    segments, origin, scale = posterior.compute_marginal(a)
    return Tabulated(segments, REAL, origin, scale)


def test_maximize_density_reports_each_convergence_status():
    def compute_log_density(group_indices, u):
        (x,), case = u, group_indices[:, None]
        return np.choose(case, [3 * x - np.exp(x), -np.exp(-x), x, np.where(x < 1, x, -np.inf)])

    maxima = maximize_density(FunctionDensity(compute_log_density), np.zeros((4, 1)), np.ones((4, 1)))
    assert maxima.status.tolist() == [
        ConvergenceStatus.CONVERGED,
        ConvergenceStatus.ASYMPTOTE,
        ConvergenceStatus.UNBOUNDED,
        ConvergenceStatus.NO_PROGRESS,
    ]
    assert (maxima.point[0, 0], maxima.sd[0, 0]) == approx((np.log(3), 3**-0.5))


def test_a_batch_of_skewed_densities():
    shapes = np.geomspace(0.3, 1e4, 50)
    integrals = integrate_on_grid(
        lambda group_indices, u: shapes[group_indices, None] * u[0] - np.exp(u[0]),
        np.log(shapes)[:, None],
        shapes[:, None, None] ** -0.5,
    )
    assert integrals.log_integral == approx(special.gammaln(shapes), abs=1e-5)
    for marginals in integrals.marginals[0]:
        quantiles = marginals.center[:, None] + marginals.width[:, None] * marginals.to_segments().ppf(LEVELS)
        assert stats.loggamma(shapes[marginals.group_indices, None]).cdf(quantiles) - LEVELS == approx(
            0, abs=1e-4
        )


def test_mesh_adapts_to_a_thin_curved_ridge():
    posterior = build_posterior(
        lambda group_indices, u: -(u[0] ** 2) / 2 - (u[1] - u[0] ** 2) ** 2 / 2e-6, [[0.3, 0]]
    )
    assert posterior.log_integral == approx(np.log(2 * np.pi * 1e-3), abs=1e-5)
    assert build_marginal_belief(posterior, 1).ppf(LEVELS[1:]) == approx(
        stats.chi2(1).ppf(LEVELS[1:]), abs=0.002 * 2**0.5
    )
    samples = posterior.draw_samples(5000, np.random.default_rng(0))
    assert stats.kstest(samples[0], "norm").pvalue > 0.01


def test_mesh_adapts_to_a_funnel():
    posterior = build_posterior(
        lambda group_indices, u: -(u[0] ** 2) / 18 - u[0] / 2 - u[1] ** 2 * np.exp(-u[0]) / 2, [[0, 0.1]]
    )
    assert posterior.log_integral == approx(np.log(6 * np.pi), abs=1e-4)
    assert compute_max_score_error(build_marginal_belief(posterior, 0), stats.norm(0, 3).cdf) < 1e-3


def test_modes_are_weighted_by_their_mass():
    def compute_log_density(group_indices, u):
        return np.logaddexp(-(u[1] ** 2) / 2, -((u[1] - 500) ** 2) / 0.02 + np.log(5)) - u[0] ** 2 / 2

    posterior = build_posterior(compute_log_density, [[0, 0.3], [1, 1], [0, 499.9]])
    assert build_marginal_belief(posterior, 1).cdf(250) == approx(2 / 3, abs=1e-5)
    points, weights = posterior.get_quadrature_rule()
    assert weights @ points[1] == approx(500 / 3, rel=1e-5)


def test_derived_quantity_with_a_minimum_at_the_mode():
    posterior = build_posterior(lambda group_indices, u: -(u[0] ** 2 + (u[1] - u[0]) ** 2) / 2, [[0.3, 0]])
    belief = posterior.derive_belief(lambda u: u[0] ** 2 + (u[1] - u[0]) ** 2)
    assert belief.ppf(LEVELS) == approx(stats.chi2(2).ppf(LEVELS), abs=0.002 * stats.chi2(2).std())


def test_six_log_gamma_coordinates_meet_the_error_estimate():
    posterior = SlicedPosterior(
        lambda group_indices, u: sum(4 * x - np.exp(x) for x in u),
        np.full((1, 6), np.log(4)),
        np.eye(6)[None] / 2,
    )
    assert posterior.log_integral == approx(6 * np.log(6), abs=2e-3)
    assert compute_max_score_error(build_marginal_belief(posterior, 3), stats.loggamma(4).cdf) < 0.02
    assert posterior.error < 0.02


@pytest.mark.parametrize("level", [0, 9])
def test_a_lattice_reproduces_a_parabola_in_memory_that_is_linear_in_its_nodes(level):
    lattice = Lattice(9, 7, level)
    tracemalloc.start()
    values = lattice.interpolate_subdivided(np.outer([1, 2], -((lattice.z - 1) ** 2)), 4, slack=1e9)
    error = lattice.estimate_interpolation_error(-(lattice.z**2), lattice.weights)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    expected = np.outer([1, 2], -((lattice.subdivide_nodes(4) - 1) ** 2))
    assert values[:, 4:-4] == pytest.approx(expected[:, 4:-4], abs=1e-7)
    assert error < 1e-7
    assert retained_bytes < 50_000 + 500 * lattice.size
