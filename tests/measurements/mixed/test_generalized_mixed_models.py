"""Mixed models of other families, against brute-force quadrature and Hamiltonian Monte Carlo."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import posterity as po
from studies import mixed

pytestmark = pytest.mark.filterwarnings("ignore:the data contradict")
SCORES = np.linspace(-5.5, 5.5, 111)

# By family: the distribution, given the linear predictor and the other parameters.
DISTRIBUTIONS = {
    "bernoulli": lambda eta, values: stats.bernoulli(special.expit(eta)),
    "poisson": lambda eta, values: stats.poisson(np.exp(eta)),
    "weibull": lambda eta, values: stats.weibull_min(values["shape"], scale=np.exp(eta)),
    "student_t": lambda eta, values: stats.t(4, eta, values["scale"]),
}


def simulate_table(family):
    rng, group = np.random.default_rng(3), np.repeat(np.arange(14), 7)
    x = rng.normal(size=len(group))
    eta = 0.3 + 0.5 * x + 0.8 * rng.normal(size=14)[group] + 0.9 * rng.normal(size=14)[group] * x
    y = DISTRIBUTIONS[family](eta, {"shape": 1.3, "scale": 1.0}).rvs(random_state=rng)
    is_censored = (y > 4) & (family == "weibull")
    return {"g": group, "x": x, "y": np.where(is_censored, 4, y), "censored": is_censored}


def integrate_effects(family, table, values):
    """Return the log likelihood by the trapezoidal rule over each group's two scores."""
    first, second = (axis.ravel()[:, None] for axis in np.meshgrid(SCORES, SCORES))
    correlation = values.get("cor_g__Intercept__x", 0)
    slopes = values["x"] + values["sd_g__x"] * (correlation * first + np.sqrt(1 - correlation**2) * second)
    rows = DISTRIBUTIONS[family](
        values["Intercept"] + values.get("sd_g__Intercept", 0) * first + slopes * table["x"], values
    )
    with np.errstate(all="ignore"):
        terms = rows.logpmf(table["y"]) if hasattr(rows.dist, "pmf") else rows.logpdf(table["y"])
        terms = np.where(table["censored"], rows.logsf(table["y"]), terms)
    log_weights = stats.norm.logpdf(first) + stats.norm.logpdf(second) + 2 * np.log(SCORES[1] - SCORES[0])
    return special.logsumexp(terms.reshape(-1, 14, 7).sum(axis=2) + log_weights, axis=0).sum()


def fit_table(family, table, terms):
    fixed = {"df": 4} if family == "student_t" else None
    return po.fit(f"y ~ x + {terms}", family, data=table, right_censored="censored", fixed=fixed)


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_the_mle_of_random_slopes_maximizes_the_exact_likelihood(family):
    table = simulate_table(family)
    fit = fit_table(family, table, "(x | g)")
    assert fit.log_likelihood == pytest.approx(integrate_effects(family, table, fit.mle), abs=0.005)
    for name in ("x", "sd_g__x"):
        below, above = (
            integrate_effects(family, table, fit.mle | {name: fit.mle[name] + step * fit.se[name]})
            for step in (-0.02, 0.02)
        )
        assert abs(above - below) / 0.04 < 0.02


def test_one_scalar_slope_is_integrated_exactly():
    table = simulate_table("bernoulli")
    fit = fit_table("bernoulli", table, "(0 + x | g)")
    assert fit.log_likelihood == pytest.approx(integrate_effects("bernoulli", table, fit.mle), abs=2e-5)


def test_a_crossed_posterior_matches_hamiltonian_monte_carlo():
    scenario = mixed.Scenario("bernoulli", 90, (30, 6))
    errors, noise, is_flagged = mixed.measure_errors(scenario, np.random.default_rng(0), 300)
    assert (errors < 0.05 + 3 * noise).all() and noise.max() < 0.07
    assert not is_flagged


@pytest.mark.filterwarnings("ignore:the prior on x")
@pytest.mark.parametrize("family", ["poisson", "weibull"])
def test_marginal_estimands_mix_over_the_effects(family):
    table = simulate_table(family)
    known = {"Intercept": 1.0, "sd_g__Intercept": 0.8, "sd_g__x": 0.5, "cor_g__Intercept__x": 0.3}
    known |= {"shape": 6.0} if family == "weibull" else {}
    fit = po.fit("y ~ x + (x | g)", family, data=table, fixed=known, priors={"x": "normal(0.5, 1e-5)"})
    scores = np.linspace(-8, 8, 2001)
    weights, sd = special.softmax(-(scores**2) / 2), np.sqrt(0.64 + 4 * 0.3 * 0.8 * 0.5 + 4 * 0.25)
    groups, at = DISTRIBUTIONS[family](2 + sd * scores, known), {"x": 2}
    mean = weights @ groups.mean()
    assert fit.mean(at=at).median() == pytest.approx(mean, rel=1e-3)
    assert fit.std(at=at).median() == pytest.approx(
        np.sqrt(weights @ (groups.var() + groups.mean() ** 2) - mean**2), rel=1e-2
    )
    assert fit.sf(20, at=at).median() == pytest.approx(weights @ groups.sf(20), rel=1e-3)
    assert fit.predict(at=at).sf(20) == pytest.approx(weights @ groups.sf(20), abs=0.01)
    assert fit.mean(at=at, random_effects="zero").median() == pytest.approx(groups.mean()[1000], rel=1e-3)
    if family == "weibull":
        expected = optimize.brentq(lambda value: weights @ groups.cdf(value) - 0.1, 1e-3, 100)
        assert fit.quantile(0.1, at=at).median() == pytest.approx(expected, rel=1e-3)


def test_random_effects_are_refused_where_there_are_none():
    for result in (po.fit([1.0, 2, 4]), po.fit([1.0, 2, 4, 3, 5, 9], by=[*"aaabbb"])):
        with pytest.raises(po.InputError, match="no random effects"):
            result.mean(random_effects="new")


def test_the_effects_of_a_small_factor_match_hamiltonian_monte_carlo_with_rare_outcomes():
    scenario = mixed.Scenario("bernoulli", 100, (8, 4), intercept=-2.5)
    errors, noise, _ = mixed.measure_errors(scenario, np.random.default_rng(1), 600)
    assert (errors < 0.06 + 2 * noise).all() and noise.max() < 0.07


@pytest.mark.parametrize("terms", ["(1 | a/b)", "(1 | a) + (1 | b) + (1 | a:b)"])
def test_a_cell_with_large_counts_has_the_interval_of_its_rows_alone(terms):
    """Each effect is 20 times as uncertain as their sum, so any noise in one's correction would show."""
    rng, cells = np.random.default_rng(0), np.repeat(np.arange(18), 4)
    y = rng.poisson(np.exp(7 + rng.normal(0, 0.7, 6)[cells // 3] + rng.normal(0, 0.7, 18)[cells]))
    fit = po.fit(f"y ~ 1 + {terms}", "poisson", data={"y": y, "a": cells // 3, "b": cells % 3})
    for cell in (3, 10, 17):
        expected = stats.gamma(y[cells == cell].sum(), scale=1 / 4)
        interval = fit.mean(at={"a": cell // 3, "b": cell % 3}).interval()
        assert interval == pytest.approx(expected.interval(0.95), abs=0.08 * expected.std())


def test_the_skewed_interval_of_a_row_does_not_depend_on_the_origin_of_a_slope():
    table = simulate_table("poisson")
    fits = {x: po.fit("y ~ x + (x | g)", "poisson", data=table | {"x": table["x"] + x}) for x in (0, 2000)}
    for group in range(4):
        expected, actual = (fit.mean(at={"x": x + 0.5, "g": group}) for x, fit in fits.items())
        assert actual.interval() == pytest.approx(expected.interval(), abs=0.02 * expected.std())
