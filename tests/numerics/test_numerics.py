"""Root finding, quadrature and matrix factors, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from posterity.numerics import (
    find_first_integer,
    get_gauss_legendre_rule,
    integrate_adaptive,
    solve_quantiles,
    triangularize_factor,
)


def test_find_first_integer_matches_poisson_ppf():
    rng = np.random.default_rng(0)
    rate, q = 10 ** rng.uniform(-2, 7, 200), rng.random(200)
    actual = find_first_integer(lambda k, index: stats.poisson.cdf(k, rate[index]) >= q[index], 200, 0)
    np.testing.assert_array_equal(actual, stats.poisson.ppf(q, rate))


def test_find_first_integer_respects_bounds():
    actual = find_first_integer(lambda k, _: k >= 7, 3, [-5, 9, 0], [20, 20, 4])
    assert actual.tolist() == [7, 9, 4]
    assert find_first_integer(lambda k, _: k < 0, 1, 0).tolist() == [np.inf]


@pytest.mark.parametrize("with_density", [True, False])
def test_solve_quantiles_converges_from_poor_start(with_density):
    distribution, scores = stats.gamma(0.3, scale=1e6), np.linspace(-6, 6, 25)

    def evaluate(x, _):
        return (
            distribution.cdf(x),
            distribution.sf(x),
            distribution.logpdf(x) if with_density else np.full(len(x), np.nan),
        )

    with np.errstate(all="ignore"):
        actual = solve_quantiles(evaluate, scores, np.ones(25), (0, np.inf))
    np.testing.assert_allclose(
        actual, distribution.ppf(special.ndtr(scores)), rtol=1e-6 if with_density else 1e-3
    )


def test_gauss_legendre_rule_is_exact_for_polynomials():
    nodes, weights = get_gauss_legendre_rule(4)
    assert weights @ nodes**7 == pytest.approx(1 / 8, rel=1e-14)


def test_adaptive_tolerance_is_relative_per_integrand():
    totals = integrate_adaptive(
        lambda x: np.array([np.sqrt(x), 1e-30 * np.exp(-50 * x)]), np.array([0.0, 1.0])
    )
    np.testing.assert_allclose(totals, [2 / 3, 1e-30 / 50], rtol=1e-8)


def test_triangularize_factor_matches_cholesky_and_handles_ill_conditioning():
    factor = np.random.default_rng(1).normal(size=(5, 3, 4))
    assert triangularize_factor(factor) == pytest.approx(np.linalg.cholesky(factor @ factor.mT))
    assert triangularize_factor(np.array([[[1, 0], [1, 1e-12]]]))[0, 1, 1] == pytest.approx(
        1e-12, rel=1e-6, abs=0
    )


@pytest.mark.parametrize("error_scale", [0, 3, 1e6])
def test_find_first_integer_does_not_depend_on_the_guess(error_scale):
    rng = np.random.default_rng(0)
    threshold = np.floor(np.exp(rng.uniform(-1, 14, 300)))
    guess, sizes = np.rint(threshold + error_scale * rng.normal(size=300)), []

    def is_reached(k, index):
        sizes.append(len(k))
        return k >= threshold[index]

    for high in (np.inf, 1000, 0):
        actual = find_first_integer(is_reached, 300, 0, high, guess)
        assert actual.tolist() == np.minimum(threshold, high).tolist()
    assert error_scale or sum(sizes) <= 2 * 2 * 300
