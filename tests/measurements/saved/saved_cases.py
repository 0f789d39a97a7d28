"""One fit of every kind, each with a row at which to ask about it. All data is simulated."""

import datetime

import numpy as np
from numpy.random import default_rng as rng
from scipy import stats

import posterity as po


def simulate_table(size=90):
    generator = rng(0)
    x, lot, site = (
        generator.uniform(1, 9, size),
        np.array(["a", "b", "c"] * (size // 3)),
        np.arange(size) % 10,
    )
    eta = 0.2 * x + 0.5 * (lot == "b") + generator.normal(0, 0.5, 10)[site] - 1
    hours = generator.uniform(1, 3, size)
    return {
        "x": x,
        "lot": lot,
        "site": site,
        "hours": hours,
        "time": np.arange(size),
        "day": [datetime.date(2024, 1, 1) + datetime.timedelta(3 * k) for k in range(size)],
        "y": eta + generator.normal(0, 0.5, size),
        "life": np.exp(eta) * generator.weibull(2, size),
        "count": generator.poisson(hours * np.exp(eta)),
        "passed": 1 * (eta + generator.logistic(size=size) > 0),
        "grade": np.array(["low", "mid", "top"])[np.digitize(eta + generator.logistic(size=size), [-0.5, 1])],
        "rate": 10 * x / (3 + x) + generator.normal(0, 0.4, size),
    }


TABLE = simulate_table()
ROW = {"x": 4.0, "lot": "b"}


def fit_table(formula, family="normal", **options):
    return lambda: po.fit(formula, family, data=TABLE, **options)


def fit_rates(formula):
    return lambda: po.fit_curve("michaelis_menten", "x", "rate", data=TABLE, formulas=[formula])


CASES = {
    "plain": (fit_table("life", "weibull", right_censored=TABLE["life"] > 2), {}),
    "conjugate": (fit_table("count", "poisson", exposure="hours"), {"exposure": 2}),
    "bounded": (fit_table("x", "uniform"), {}),
    "priors": (fit_table("y", priors={"mu": "uniform(0, 0.4)"}, fixed={"sigma": 0.9}), {}),
    "known_column": (fit_table("y", fixed={"sigma": "hours"}), {"sigma": 2}),
    "mixture": (lambda: po.fit(TABLE["y"] + 6 * TABLE["passed"], po.mixture()), {}),
    "zeros": (lambda: po.fit(TABLE["life"] * TABLE["passed"], "gamma", zeros=True), {}),
    "scipy": (fit_table("life", stats.rayleigh), {}),
    "threshold": (fit_table("life", "gpd", threshold=0.5), {}),
    "threshold_formula": (fit_table("life ~ x", "exponential", threshold=0.5), {"x": 4.0}),
    "formula": (fit_table("life ~ scale(x) * C(lot, Sum)", "gamma"), ROW),
    "bases": (
        fit_table("y ~ bs(x, df=4) + poly(hours, 2) + day"),
        {"x": 4.0, "hours": 2, "day": "2024-03-01"},
    ),
    "dot": (lambda: po.fit("y ~ log(x) + .", data={name: TABLE[name] for name in ("y", "lot", "x")}), ROW),
    "two_formulas": (fit_table(["y ~ x", "sigma ~ lot"]), ROW),
    "precision": (
        fit_table("y ~ x", weights="hours", weight_type="precision"),
        {"x": 4.0, "precision_weight": 3},
    ),
    "sampling": (fit_table("y ~ x", weights="hours", weight_type="sampling"), {"x": 4.0}),
    "empty_cell": (
        fit_table("y ~ lot * C(site > 0)", weights=1 * ((TABLE["site"] > 0) | (TABLE["lot"] != "c"))),
        {"lot": "b", "site": 0},
    ),
    "offset": (fit_table("count ~ x + offset(log(hours))", "poisson"), {"x": 4.0, "hours": 2}),
    "link": (fit_table("passed ~ x", "bernoulli", link="cloglog"), {"x": 4.0}),
    "ordinal": (fit_table("C(grade, levels=['low', 'mid', 'top']) ~ x + lot", "ordinal"), ROW),
    "categorical": (fit_table("grade ~ x", "categorical"), {"x": 4.0}),
    "curve": (lambda: po.fit_curve("michaelis_menten", "x", "rate", data=TABLE), {"x": 4.0}),
    "curve_noise": (lambda: po.fit_curve("a * x**b", "x", "life", data=TABLE, noise="lognormal"), {"x": 4.0}),
    "curve_formulas": (fit_rates("vmax ~ lot"), ROW),
    "curve_random_effects": (fit_rates("vmax ~ 1 + (1 | site)"), {"x": 4.0, "site": 3}),
    "pooled": (fit_table("y", pooled="site"), {"group": 3}),
    "pooled_formula": (
        fit_table("count ~ x", "poisson", pooled="site", exposure="hours"),
        {"x": 4.0, "hours": 2},
    ),
    "mixed": (fit_table("y ~ x + (x | site) + (1 | lot)"), {"x": 4.0, "site": 3}),
    "nested": (
        lambda: po.fit("y ~ (1 | site) + (1 | time)", data=TABLE | {"time": TABLE["time"] % 30}),
        {"site": 3},
    ),
    "meta_analysis": (fit_table("y", fixed={"sigma": TABLE["hours"] / 4}, pooled="time"), {"sigma": 0.5}),
    "smooth": (fit_table("rate ~ s(x)"), {"x": 4.0}),
    "autoregression": (fit_table("y ~ x + ar(time)"), {"x": 4.0}),
}


def ask_questions(fit, at):
    """Return some beliefs that every kind of fit has."""
    if fit.model.family.levels:
        return [fit.pmf("top", at=at)]
    if fit.specification.threshold is not None:
        return [fit.sf(2, at=at), fit.mean(given=1, at=at)]
    return [
        fit.mean(at=at),
        fit.cdf(2 if fit.family == "uniform" else 5 * (fit.family == "curve") + 0.5, at=at),
    ]
