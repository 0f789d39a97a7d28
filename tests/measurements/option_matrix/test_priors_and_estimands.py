"""Every model structure against grids, priors and estimands."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

from tests.measurements.option_matrix.matrix_cases import (
    NORMAL,
    assert_same_posterior,
    build_priors,
    compute_log_likelihood,
    convert_to_reference,
    each_structure,
    fit_cell,
    fit_table,
    fit_with_priors,
    get_row,
    get_true_values,
    simulate_sites,
    simulate_table,
)

# Small samples raise warnings that other files test.
pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


def compute_log_densities(structure, points):
    """Return the reference's log likelihood and log prior at points given by parameter."""
    values = convert_to_reference(structure, NORMAL, points)
    log_prior = sum(prior.logpdf(points[name]) for name, prior in build_priors(structure).items())
    return compute_log_likelihood(NORMAL, simulate_table(structure), values), log_prior


@cache
def sample_reference_posterior(structure):
    """Return importance draws of `mu` at x = 0.5 in a new level and of `sigma`, and their weights."""
    fit = fit_with_priors(structure)  # it only centres the proposal
    uniform = stats.qmc.Sobol(len(fit.parameters) + 1, rng=0).random(2048).T
    points, log_proposal = {}, 0
    for name, u in zip(fit.parameters, uniform, strict=False):
        median, sd = fit[name].median(), 1.3 * fit[name].std()
        is_scale = name in ("sigma", "between")
        proposal = stats.lognorm(sd / median, scale=median) if is_scale else stats.norm(median, sd)
        points[name] = proposal.ppf(u)
        log_proposal += proposal.logpdf(points[name])
    weights = special.softmax(sum(compute_log_densities(structure, points)) - log_proposal)
    values = convert_to_reference(structure, NORMAL, points)
    mu = (
        values["intercept"]
        + 0.5 * values.get("slope", 0)
        + values.get("between", 0) * special.ndtri(uniform[-1])
    )
    return points, mu, weights


def assert_matches_draws(belief, draws, weights):
    probabilities = [weights[draws <= quantile].sum() for quantile in belief.ppf([0.1, 0.5, 0.9])]
    assert probabilities == pytest.approx([0.1, 0.5, 0.9], abs=0.025)


@each_structure
def test_priors_give_the_reference_posterior(structure):
    points, _, weights = sample_reference_posterior(structure)
    for name, draws in points.items():
        assert_matches_draws(fit_with_priors(structure)[name], draws, weights)


@each_structure
def test_grid_gives_its_best_cells(structure):
    grid = {name: value + np.linspace(-0.3, 0.3, 4) for name, value in get_true_values(structure).items()}
    fit = fit_table(structure, simulate_table(structure), priors=build_priors(structure), grid=grid)
    points = dict(zip(grid, (axis.ravel() for axis in np.meshgrid(*grid.values())), strict=True))
    log_likelihood, log_prior = compute_log_densities(structure, points)
    for actual, log_density in [(fit.mle, log_likelihood), (fit.map, log_likelihood + log_prior)]:
        assert actual == pytest.approx({name: axis[log_density.argmax()] for name, axis in points.items()})
    assert fit.log_likelihood == pytest.approx(log_likelihood.max(), abs=1e-4)


@each_structure
def test_by_combines_with_grid_priors_and_fixed(structure):
    values = get_true_values(structure)
    grid = {name: value + np.linspace(-0.4, 0.4, 9) for name, value in values.items() if name != "sigma"}
    priors = {name: build_priors(structure)[name] for name in grid}
    options = {"grid": grid, "priors": priors, "fixed": {"sigma": 0.8}}
    groups = fit_table(structure, simulate_sites(structure), by="site", **options)
    assert_same_posterior(groups["B"], fit_table(structure, simulate_table(structure, seed=1), **options))


ESTIMANDS = {
    "mean": (lambda fit, **where: fit.mean(**where), lambda mu, sigma: mu),
    "std": (lambda fit, **where: fit.std(**where), lambda mu, sigma: sigma),
    "quantile": (
        lambda fit, **where: fit.quantile(0.1, **where),
        lambda mu, sigma: stats.norm.ppf(0.1, mu, sigma),
    ),
    "cdf": (lambda fit, **where: fit.cdf(1, **where), lambda mu, sigma: stats.norm.cdf(1, mu, sigma)),
    "sf_given": (
        lambda fit, **where: fit.sf(2, given=1, **where),
        lambda mu, sigma: stats.norm.sf(2, mu, sigma) / stats.norm.sf(1, mu, sigma),
    ),
    "return_level": (
        lambda fit, **where: fit.return_level(50, **where),
        lambda mu, sigma: stats.norm.isf(0.02, mu, sigma),
    ),
    "derive": (lambda fit, **where: fit.derive("sigma ** 2", at=where["at"]), lambda mu, sigma: sigma**2),
}


@each_structure
@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_estimand_matches_the_reference_posterior(structure, estimand):
    compute_belief, compute_value = ESTIMANDS[estimand]
    points, mu, weights = sample_reference_posterior(structure)
    fit, row = fit_with_priors(structure), get_row(structure)
    belief = compute_belief(fit, at=row, random_effects="new" if fit.is_mixed else None)
    assert_matches_draws(belief, compute_value(mu, points["sigma"]), weights)
    if structure == "pooled" and estimand != "derive":
        total_sd = np.hypot(points["sigma"], points["between"])
        assert_matches_draws(compute_belief(fit, at=row), compute_value(points["mu"], total_sd), weights)


@each_structure
def test_predictions_match_the_reference_posterior(structure):
    points, mu, weights = sample_reference_posterior(structure)
    fit, row, population = fit_with_priors(structure), get_row(structure), stats.norm(mu, points["sigma"])
    assert fit.predict(at=row).cdf(0.5) == pytest.approx(weights @ population.cdf(0.5), abs=0.005)
    failure_probability = weights @ (1 - population.sf(1.5) / population.sf(1))
    forecast = fit.forecast([1] * 10, 0.5, at=row, random_effects="new" if fit.is_mixed else None)
    assert forecast.mean() == pytest.approx(10 * failure_probability, rel=0.01)


@each_structure
def test_sensitivity_equals_a_fit_with_the_other_prior(structure):
    row, expected = get_row(structure), fit_with_priors(structure)
    result = fit_cell(structure).sensitivity(
        lambda fit: fit.mean(at=row), priors=[build_priors(structure)], grid_sizes=[]
    )
    medians = result.table().filter(kind="prior")["median"].to_list()
    beliefs = [expected.mean(at=row), *(expected[name] for name in expected)]
    assert medians == pytest.approx([belief.median() for belief in beliefs], abs=0.01)
