"""`SlicedPosterior` and Newton's method, against densities whose marginals are known exactly."""

import numpy as np
import pytest
from scipy import special, stats

from posterity.inference.density import Derivatives, FunctionDensity, differentiate_numerically
from posterity.inference.optimization import ConvergenceStatus, maximize_density
from posterity.inference.sliced_posterior import MAX_QUANTILE_ERROR, SlicedPosterior

LEVELS = np.array([0.025, 0.5, 0.975])


def maximize(compute_derivatives, start, logarithmic=False):
    def compute_values(rows, coordinates):
        points = np.stack(np.broadcast_arrays(*coordinates), axis=-1)
        return compute_derivatives(points.reshape(-1, len(start))).value.reshape(points.shape[:-1])

    density = FunctionDensity(compute_values, compute_derivatives)
    return maximize_density(density, start[None], np.ones((1, len(start))), logarithmic=logarithmic)


def build_posterior(log_density, *starts, **options):
    with np.errstate(all="ignore"):
        compute_derivatives = differentiate_numerically(log_density, 0.3 * np.eye(len(starts[0])))
        maxima = [maximize(compute_derivatives, np.array(start, float)) for start in starts]
    modes, covariance_factors = (
        np.concatenate([getattr(maximum, field) for maximum in maxima])
        for field in ("point", "covariance_factor")
    )
    return SlicedPosterior(
        lambda _, u: log_density(np.array(u)[:, 0].T)[None], modes, covariance_factors, **options
    )


def compute_quantiles(posterior, a):
    segments, origin, scale = posterior.compute_marginal(a)
    return origin + scale * segments.ppf(LEVELS)


def test_skewed_and_correlated_coordinates_and_functions_of_them():
    """Running sums of the logarithms of independent gamma variables."""
    shapes = np.array([4.0, 9, 6, 20, 5, 12])

    def log_density(points):
        logs = np.diff(points, prepend=0)
        return logs @ shapes - np.exp(logs).sum(axis=1)

    posterior = build_posterior(log_density, np.cumsum(np.log(shapes)))
    assert posterior.error < 0.02
    assert posterior.log_integral == pytest.approx(special.gammaln(shapes).sum(), abs=0.01)
    first, total = stats.loggamma(4), stats.gamma(13)
    assert compute_quantiles(posterior, 0) == pytest.approx(first.ppf(LEVELS), abs=0.02 * first.std())
    belief = posterior.derive_belief(lambda u: np.exp(u[0]) + np.exp(u[1] - u[0]))
    assert belief.ppf(LEVELS) == pytest.approx(total.ppf(LEVELS), abs=0.02 * total.std())
    assert posterior.derive_belief(lambda u: 1.0 * (u[0] > 1)).mean() == pytest.approx(first.sf(1), abs=0.005)
    assert stats.kstest(posterior.draw_samples(1000, np.random.default_rng(0))[0], first.cdf).pvalue > 0.001


def test_small_linear_regression_has_student_t_marginals():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(14, 5)), rng.normal(size=14)
    posterior = build_posterior(
        lambda p: -14 * p[:, 0] - ((y - p[:, 1:] @ x.T) ** 2).sum(axis=1) * np.exp(-2 * p[:, 0]) / 2,
        np.zeros(6),
    )
    coefficients, (residual_sum_of_squares,), *_ = np.linalg.lstsq(x, y)
    for a, variance in enumerate(np.diag(np.linalg.inv(x.T @ x)) * residual_sum_of_squares / 9):
        exact = stats.t(9, coefficients[a], np.sqrt(variance))
        assert compute_quantiles(posterior, a + 1) == pytest.approx(exact.ppf(LEVELS), abs=0.02 * exact.std())


def test_two_modes_are_weighted_by_their_mass():
    def log_density(p):
        return np.logaddexp(np.log(3) - ((p - 3) ** 2).sum(axis=1) / 2, -((p + 3) ** 2).sum(axis=1) / 2)

    posterior = build_posterior(log_density, [3] * 5, [-3] * 5)
    exact = [stats.norm.ppf(0.1, -3), stats.norm.ppf(1 / 3, 3), stats.norm.isf(0.025 / 0.75, 3)]
    assert compute_quantiles(posterior, 2) == pytest.approx(exact, abs=0.02 * 2.8)


def test_truncation_near_the_mode():
    posterior = build_posterior(
        lambda p: np.where(p[:, 0] > -0.5, -(p**2).sum(axis=1) / 2, -np.inf), [0.1] * 5
    )
    exact = stats.truncnorm(-0.5, np.inf)
    assert compute_quantiles(posterior, 0) == pytest.approx(exact.ppf(LEVELS), abs=0.02 * exact.std())


def test_error_is_reported_when_the_budget_is_too_small():
    def compute_funnel_log_density(p):
        return -(p[:, 0] ** 2) / 18 - 7 * p[:, 0] - (p[:, 1:] ** 2).sum(axis=1) * np.exp(-2 * p[:, 0]) / 2

    posterior = SlicedPosterior(
        lambda _, u: compute_funnel_log_density(np.array(u)[:, 0].T)[None],
        np.zeros((2, 8)),
        np.eye(8) + np.zeros((2, 1, 1)),
        cost=1e6,
    )
    assert posterior.error > MAX_QUANTILE_ERROR


def build_logistic_derivatives(x, y):
    def compute_derivatives(points):
        z = points @ x.T
        p = special.expit(z)
        hessian = -np.einsum("kn,ni,nj->kij", p * (1 - p), x, x)
        return Derivatives(special.log_expit((2 * y - 1) * z).sum(axis=1), (y - p) @ x, hessian)

    return compute_derivatives


def test_newton_on_sums_over_batches_finds_the_maximum():
    import statsmodels.api as sm

    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 4))
    y = 1.0 * (rng.random(300) < special.expit(x[:, 0]))
    first, second = build_logistic_derivatives(x[:100], y[:100]), build_logistic_derivatives(x[100:], y[100:])
    maximum = maximize(lambda points: first(points) + second(points), np.full(4, 3.0), logarithmic=True)
    exact = sm.Logit(y, x).fit(disp=0)
    assert maximum.status[0] == ConvergenceStatus.CONVERGED
    assert maximum.point[0] == pytest.approx(exact.params, abs=1e-7)
    assert maximum.sd[0] == pytest.approx(exact.bse, rel=1e-4)


def test_newton_reports_an_asymptote_under_separation():
    x = np.column_stack([np.ones(8), [0, 0, 0, 0, 1, 1, 1, 1]])
    maximum = maximize(
        build_logistic_derivatives(x, np.array([0, 1, 0, 1, 1, 1, 1, 1])), np.zeros(2), logarithmic=True
    )
    assert maximum.status[0] == ConvergenceStatus.ASYMPTOTE
    assert maximum.divergence_sign[0].tolist() == [0, 1]
