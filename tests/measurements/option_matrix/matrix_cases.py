"""Every model structure against every option: each cell matches an independent route or is an InputError.

The reference is a likelihood written with scipy.stats. It integrates pooled effects by the trapezoidal rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import posterity as po

STRUCTURES = ["plain", "formula", "curve", "pooled", "formula+pooled"]
POOLED_STRUCTURES = STRUCTURES[3:]
# It takes the route of all mixed models, but has one effect per level, which the reference can integrate.
RANDOM_SLOPE = "formula+random_slope"
ROW_COUNT, LEVEL_COUNT, SLOPE, BETWEEN = 60, 6, 0.5, 0.6
EFFECT_NODES = np.linspace(-6, 6, 61)
EFFECT_LOG_WEIGHTS = stats.norm.logpdf(EFFECT_NODES) + np.log(0.2)

each_structure = pytest.mark.parametrize("structure", STRUCTURES)


@dataclass(frozen=True)
class Case:
    """A family with data options, and its likelihood as a function of the linear predictor `eta`.

    Attributes:
        main_name: the parameter that `eta` sets, which is `exp(eta)` if `has_log_link`.
        true_values: the other parameters.
        simulate: maps a generator and `eta` to columns.
        logpdf: maps columns, `eta` and the other parameters to the log likelihood of each row.
    """

    family: object
    main_name: str
    true_values: dict
    simulate: Callable
    logpdf: Callable
    options: dict = field(default_factory=dict)
    has_log_link: bool = False


def simulate_normal(rng, eta):
    return {"y": rng.normal(eta, 0.7)}


def simulate_censored(rng, eta):
    y = rng.normal(eta, 0.7)
    return {"y": np.clip(y, 0.3, 1.8), "left": y < 0.3, "right": y > 1.8}


def compute_censored_logpdf(rows, eta, sigma):
    y, normal = rows["y"], stats.norm
    tail = normal.logcdf(np.where(rows["left"], y - eta, eta - y) / sigma)
    return np.where(rows["left"] | rows["right"], tail, normal.logpdf(y, eta, sigma))


def simulate_truncated(rng, eta):
    low = rng.uniform(-1, 0.5, len(eta))
    return {"y": stats.truncnorm.rvs((low - eta) / 0.7, np.inf, eta, 0.7, random_state=rng), "low": low}


def simulate_exposure(rng, eta):
    exposure = rng.uniform(0.5, 2, len(eta))
    return {"y": rng.poisson(exposure * np.exp(eta)), "time": exposure}


def simulate_cured(rng, eta):
    y = np.where(rng.random(len(eta)) < 0.3, np.inf, rng.lognormal(eta, 0.7))
    return {"y": np.minimum(y, 30), "right": y > 30}


def compute_cured_logpdf(rows, eta, sigma, p_cured):
    log_y = np.log(rows["y"])
    survival = np.log(p_cured + (1 - p_cured) * stats.norm.sf(log_y, eta, sigma))
    return np.where(
        rows["right"], survival, np.log1p(-p_cured) + stats.norm.logpdf(log_y, eta, sigma) - log_y
    )


def compute_mixture_logpdf(rows, eta, weight_1, gap_2):
    first = np.log(weight_1) + stats.norm.logpdf(rows["y"], eta, 0.7)
    return np.logaddexp(first, np.log1p(-weight_1) + stats.norm.logpdf(rows["y"], eta + gap_2, 0.7))


def simulate_exceedances(rng, eta):
    excess = rng.exponential(np.exp(eta))
    return {"y": np.where(rng.random(len(eta)) < special.expit(eta), 10 + excess, 9.0)}


NORMAL = Case(
    "normal",
    "mu",
    {"sigma": 0.7},
    simulate_normal,
    lambda rows, eta, sigma: stats.norm.logpdf(rows["y"], eta, sigma),
)
CASES = {
    "no_option": NORMAL,
    "weights": replace(
        NORMAL,
        simulate=lambda rng, eta: simulate_normal(rng, eta) | {"count": rng.integers(0, 3, len(eta))},
        logpdf=lambda rows, eta, sigma: rows["count"] * stats.norm.logpdf(rows["y"], eta, sigma),
        options={"weights": "count"},
    ),
    "fixed_per_row": replace(
        NORMAL,
        true_values={},
        simulate=lambda rng, eta: simulate_normal(rng, eta) | {"se": rng.uniform(0.5, 0.9, len(eta))},
        logpdf=lambda rows, eta: stats.norm.logpdf(rows["y"], eta, rows["se"]),
        options={"fixed": {"sigma": "se"}},
    ),
    "censored": replace(
        NORMAL,
        simulate=simulate_censored,
        logpdf=compute_censored_logpdf,
        options={"left_censored": "left", "right_censored": "right"},
    ),
    "truncated": replace(
        NORMAL,
        simulate=simulate_truncated,
        logpdf=lambda rows, eta, sigma: (
            stats.norm.logpdf(rows["y"], eta, sigma) - stats.norm.logsf(rows["low"], eta, sigma)
        ),
        options={"truncated": ("low", None)},
    ),
    "threshold": Case(
        "exponential",
        "rate",
        {},
        simulate_exceedances,
        lambda rows, eta: np.where(rows["y"] > 10, stats.expon.logpdf(rows["y"], 10, np.exp(eta)), 0),
        {"threshold": 10},
        has_log_link=True,
    ),
    "exposure": Case(
        "poisson",
        "rate",
        {},
        simulate_exposure,
        lambda rows, eta: stats.poisson.logpmf(rows["y"], rows["time"] * np.exp(eta)),
        {"exposure": "time"},
        has_log_link=True,
    ),
    "zeros": Case(
        "poisson",
        "rate",
        {"p_zero": 0.3},
        lambda rng, eta: {"y": rng.poisson(np.exp(eta)) * (rng.random(len(eta)) > 0.3)},
        lambda rows, eta, p_zero: np.logaddexp(
            np.where(rows["y"] == 0, np.log(p_zero), -np.inf),
            np.log1p(-p_zero) + stats.poisson.logpmf(rows["y"], np.exp(eta)),
        ),
        {"zeros": True},
        has_log_link=True,
    ),
    "cured": Case(
        "lognormal",
        "mu",
        {"sigma": 0.7, "p_cured": 0.3},
        simulate_cured,
        compute_cured_logpdf,
        {"cured": True, "right_censored": "right"},
    ),
    "mixture": Case(
        po.mixture("normal", 2),
        "mu_1",
        {"weight_1": 0.5, "gap_2": 8},
        lambda rng, eta: {"y": rng.normal(eta + 8 * (rng.random(len(eta)) < 0.5), 0.7)},
        compute_mixture_logpdf,
        {"fixed": {"sigma_1": 0.7, "sigma_2": 0.7}},
    ),
}
MODEL_OPTIONS = ("threshold", "zeros", "cured")
CELLS = [
    (s, name) for s in (*STRUCTURES, RANDOM_SLOPE) for name in CASES if (s, name) != ("curve", "threshold")
]
# A pooled posterior without a closed form takes about a second, and `fit` and `update` compute it for their
# warnings. `compare` does not, so the remaining pooled cells reach `by` and lazy input through it.
FAST_CELLS = [
    (structure, name)
    for structure, name in CELLS
    if structure in STRUCTURES[:3] or name in ("no_option", "weights", "fixed_per_row")
]
UPDATE_CELLS = [*FAST_CELLS, ("pooled", "truncated"), ("formula+pooled", "exposure")]


@cache
def simulate_table(structure, case_name="no_option", seed=0):
    rng = np.random.default_rng(seed)
    x, level = rng.uniform(-1, 1, ROW_COUNT), np.arange(ROW_COUNT) % LEVEL_COUNT
    effects = BETWEEN * np.linspace(-1.5, 1.5, LEVEL_COUNT)
    design = np.sign(x) if structure == RANDOM_SLOPE else float("pooled" in structure)
    eta = 1 + SLOPE * x * has_slope(structure) + effects[level] * design
    return pd.DataFrame({"x": x, "design": design, "level": level, **CASES[case_name].simulate(rng, eta)})


def simulate_sites(structure, case_name="no_option"):
    tables = [simulate_table(structure, case_name, seed).assign(site=site) for seed, site in enumerate("AB")]
    return pd.concat(tables, ignore_index=True)


def has_slope(structure):
    return structure not in ("plain", "pooled")


def get_response(structure):
    if structure == RANDOM_SLOPE:
        return "y ~ x + (0 + design | level)"
    return "y ~ x" if has_slope(structure) else "y"


def get_pooling_option(structure):
    return {"pooled": "level"} if "pooled" in structure else {}


def fit_table(structure, table, case_name="no_option", **options):
    case = CASES[case_name]
    options = case.options | options | get_pooling_option(structure)
    if structure == "curve":
        curve = "exp(a + b * x)" if case.has_log_link or case.family == "lognormal" else "a + b * x"
        return po.fit_curve(curve, "x", "y", data=table, noise=case.family, **options)
    return po.fit(get_response(structure), case.family, data=table, **options)


@cache
def fit_cell(structure, case_name="no_option", seed=0):
    return fit_table(structure, simulate_table(structure, case_name, seed), case_name)


def update_fit(fit, structure, table, case_name="no_option", **options):
    """Pass the columns themselves, as only the update of a formula takes a table."""
    if "formula" in structure:
        return fit.update(table)

    def resolve(value):
        if isinstance(value, dict):
            return {name: resolve(item) for name, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(resolve, value))
        return table[value] if isinstance(value, str) else value

    options |= {k: v for k, v in CASES[case_name].options.items() if k not in MODEL_OPTIONS}
    options |= get_pooling_option(structure)
    return fit.update(*([table.x] if structure == "curve" else []), table.y, **resolve(options))


def get_coefficient_names(structure):
    """Return the names of the intercept and of any slope, in the normal model."""
    return ["a", "b"] if structure == "curve" else ["Intercept", "x"] if has_slope(structure) else ["mu"]


def get_true_values(structure):
    values = dict(zip(get_coefficient_names(structure), [1, SLOPE], strict=False)) | {"sigma": 0.7}
    return values | ({"between": BETWEEN} if "pooled" in structure else {})


def convert_to_reference(structure, case, values):
    """Return a fit's parameters under the reference's names; `intercept` is on the link scale."""
    values = {"between" if name.startswith("sd_") else name: value for name, value in values.items()}
    if has_slope(structure):
        intercept, slope = (values.pop(name) for name in get_coefficient_names(structure))
        return values | {"intercept": intercept, "slope": slope}
    if "mu_2" in values:
        values["gap_2"] = values.pop("mu_2") - values["mu_1"]
    if case.family == "exponential":
        return {
            "intercept": np.log(values.pop("mean") if "mean" in values else 1 / values.pop("rate"))
        } | values
    main = values.pop(case.main_name)
    return values | {"intercept": np.log(main) if case.has_log_link else main}


def compute_level_log_likelihoods(case, table, values):
    """Return the log likelihood by parameter point, level and effect node; one node without `between`."""
    values = {name: np.reshape(value, (-1, 1, 1)) for name, value in values.items()}
    rows = {name: table[name].to_numpy()[:, None] for name in table}
    eta = values.pop("intercept") + values.pop("slope", 0) * rows["x"]
    if "between" in values:
        eta = eta + values.pop("between") * EFFECT_NODES * rows["design"]
    membership = np.arange(LEVEL_COUNT)[:, None] == rows["level"].T
    return membership @ case.logpdf(rows, eta, **values)


def compute_log_likelihood(case, table, values):
    by_level = compute_level_log_likelihoods(case, table, values)
    log_weights = EFFECT_LOG_WEIGHTS if "between" in values else 0
    return special.logsumexp(by_level + log_weights, axis=2).sum(axis=1)


def maximize_log_likelihood(structure, case_name, fixed):
    """Return the reference's maximum and its value, searching from the true values."""
    case, table = CASES[case_name], simulate_table(structure, case_name)
    start = {"intercept": 1} | case.true_values | ({"slope": SLOPE} if has_slope(structure) else {})
    start |= {"between": BETWEEN} if "pooled" in structure or structure == RANDOM_SLOPE else {}
    names = [name for name in start if name not in fixed]
    steps = 1e-6 * np.vstack([np.zeros(len(names)), np.eye(len(names))])

    def compute_loss_and_gradient(point):
        loss = -compute_log_likelihood(case, table, dict(zip(names, (point + steps).T, strict=True)) | fixed)
        return loss[0], (loss[1:] - loss[0]) / 1e-6

    limits = {"intercept": (-3, 5), "slope": (-3, 3), "gap_2": (4, 12), "between": (0, 2)}
    bounds = [limits.get(name, (0.2, 3) if "sigma" in name else (0.01, 0.99)) for name in names]
    result = optimize.minimize(compute_loss_and_gradient, [start[k] for k in names], jac=True, bounds=bounds)
    return dict(zip(names, result.x, strict=True)) | fixed, -result.fun


def assert_is_maximum(fit, structure, case_name="no_option", fixed=None):
    """`fixed` uses the names of the normal model."""
    fixed = fixed or {}
    renames = dict(zip(get_coefficient_names(structure), ["intercept", "slope"], strict=False))
    expected, log_likelihood = maximize_log_likelihood(
        structure, case_name, {renames.get(name, name): value for name, value in fixed.items()}
    )
    actual = convert_to_reference(structure, CASES[case_name], fit.mle | fixed)
    assert actual == pytest.approx(expected, abs=3e-3)
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)


def get_row(structure):
    return {"x": 0.5} if has_slope(structure) else {}


def assert_same_belief(actual, expected, tolerance=0.02):
    """Compare three quantiles, to within `tolerance` times the width of the 80% interval."""
    quantiles = expected.ppf([0.1, 0.5, 0.9])
    assert actual.ppf([0.1, 0.5, 0.9]) == pytest.approx(quantiles, abs=tolerance * np.ptp(quantiles))


def assert_same_fit(actual, expected):
    assert actual.n == expected.n
    assert actual.mle == pytest.approx(expected.mle, abs=1e-3)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)


def assert_same_posterior(actual, expected):
    assert_same_fit(actual, expected)
    assert actual.priors == expected.priors
    for name in expected:
        assert_same_belief(actual[name], expected[name])


def build_priors(structure):
    """Return priors that are narrow enough to move the posterior."""
    priors = {"sigma": stats.lognorm(0.2, scale=0.9), "between": stats.lognorm(0.3, scale=0.4)}
    return {name: priors.get(name, stats.norm(0.8, 0.2)) for name in get_true_values(structure)}


@cache
def fit_with_priors(structure):
    return fit_table(structure, simulate_table(structure), priors=build_priors(structure))
