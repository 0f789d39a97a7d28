"""Regressions and series for `studies.checks`. Each function returns the arguments of `po.fit`."""

import numpy as np
from scipy import signal, special


def simulate_series(rng, n, correlation):
    """Return a stationary AR(1) series of unit variance."""
    innovations = rng.normal(size=n + 100) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], innovations)[100:]


def simulate_predictors(rng, n):
    return {"t": np.arange(n), "x": rng.lognormal(0, 0.7, n), "g": np.resize(["a", "b"], n)}


def simulate_linear(rng, n):
    data = simulate_predictors(rng, n)
    return "y ~ t + x + g", "normal", {"data": data | {"y": rng.normal(data["x"] + data["t"] / n)}}


def simulate_sorted(rng, n):
    x = rng.normal(size=n)
    y = rng.normal(x)
    if rng.random() < 0.5:
        return np.sort(y), "normal", {}
    return "y ~ x", "normal", {"data": {"x": x[y.argsort()], "y": np.sort(y)}}


def simulate_factorial(rng, n):
    data = {"a": np.arange(n) % 2, "b": np.arange(n) // 2 % 2}
    return "y ~ C(a) * C(b)", "normal", {"data": data | {"y": np.round(rng.normal(3 * data["a"], 3))}}


def simulate_counts(rng, n):
    x = rng.normal(size=n)
    if rng.random() < 0.5:
        return "y ~ x", "poisson", {"data": {"x": x, "y": rng.poisson(np.exp(1 + x))}}
    return "y ~ x", "bernoulli", {"data": {"x": x, "y": rng.random(n) < special.expit(x)}}


def simulate_life_test(rng, n):
    x = rng.uniform(-1, 1, n)
    hours = np.exp(x) * rng.weibull(2, n)
    return "y ~ x", "weibull", {"data": {"x": x, "y": np.minimum(hours, 1.5)}, "right_censored": hours > 1.5}


def simulate_panel(rng, n, slope_sd=0.0):
    t, g = np.arange(n) % 5, np.arange(n) // 5
    y = rng.normal(rng.normal(size=n)[g] + rng.normal(1, slope_sd, n)[g] * t)
    return "y ~ t + (1 | g)", "normal", {"data": {"t": t, "g": g, "y": y}}


def simulate_late_entry(rng, n, mean=lambda x: x):
    """Left-truncated lifetimes, each censored a fixed time after its entry."""
    x, entry = rng.uniform(-1, 1, n), rng.uniform(0, 1.5, n)
    scale = np.exp(mean(x))
    age = scale * np.sqrt((entry / scale) ** 2 + rng.exponential(size=n))
    data = {"x": x, "y": np.minimum(age, entry + 1)}
    return "y ~ x", "weibull", {"data": data, "truncated": (entry, None), "right_censored": age > entry + 1}


def simulate_survey(rng, n, mean=lambda x: x):
    """Rows that were sampled with a probability that depends on both the response and a predictor."""
    x, z = rng.uniform(-1, 1, (2, 20 * n))
    y = rng.normal(mean(x) + z, np.exp(x / 2))
    probability = 0.1 + special.expit(2 * x * y)
    rows = np.flatnonzero(1.1 * rng.random(20 * n) < probability)[:n]
    data = {"x": x[rows], "z": z[rows], "y": y[rows]}
    return "y ~ x + z", "normal", {"data": data, "weights": 1 / probability[rows], "weight_type": "sampling"}


def simulate_interaction(rng, n):
    data = {"x": rng.normal(size=n), "g": np.resize(["a", "b"], n)}
    return "y ~ x + g", "normal", {"data": data | {"y": rng.normal(data["x"] * (data["g"] == "b"))}}


def simulate_count_series(rng, n):
    return rng.poisson(np.exp(2 + 0.3 * simulate_series(rng, n, 0.9))), "negative_binomial", {}


def simulate_trend(rng, n, formula="y ~ t"):
    return formula, "normal", {"data": {"t": np.arange(n), "y": simulate_series(rng, n, 0.8)}}


def simulate_line(rng, n, mean=lambda x: x, sd=lambda x: 1, outlier=0):
    x = rng.uniform(0, 4, n)
    return "y ~ x", "normal", {"data": {"x": x, "y": rng.normal(mean(x), sd(x)) + outlier * (x == x.max())}}


WELL_SPECIFIED = {
    "linear, three predictors": simulate_linear,
    "sorted by value": simulate_sorted,
    "factorial, rounded": simulate_factorial,
    "Poisson or logistic": simulate_counts,
    "censored Weibull regression": simulate_life_test,
    "left-truncated Weibull regression": simulate_late_entry,
    "informative survey weights": simulate_survey,
    "random intercepts": simulate_panel,
    "AR(1) with ar(t)": lambda rng, n: simulate_trend(rng, n, "y ~ t + ar(t)"),
}
MISSPECIFIED = {
    "AR(1) at 0.8, with a trend": simulate_trend,
    "AR(1) at 0.5, plain": lambda rng, n: (simulate_series(rng, n, 0.5), "normal", {}),
    "x squared as a line": lambda rng, n: simulate_line(rng, n, mean=np.square),
    "sd rising fivefold": lambda rng, n: simulate_line(rng, n, sd=lambda x: 1 + x),
    "the last row 10 sd out": lambda rng, n: simulate_line(rng, n, outlier=10),
    "a slope in one of two groups only": simulate_interaction,
    "counts with an AR(1) rate": simulate_count_series,
    "x squared as a line, left-truncated": lambda rng, n: simulate_late_entry(rng, n, np.square),
    "x squared as a line, in a survey": lambda rng, n: simulate_survey(rng, n, lambda x: 3 * x**2),
    "slopes that differ by group": lambda rng, n: simulate_panel(rng, n, 0.7),
}
