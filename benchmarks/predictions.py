"""Questions at 10,000 rows, beside NumPy's quantiles over 4,000 draws of the same quantity.

All data is simulated. Our time is for the first question to a fit, from the table of rows to every median
and 95% interval. NumPy is timed on `np.quantile` alone, with its draws already in memory. The error is the
largest among 20 rows, against each row asked by itself, in that belief's standard deviations.
"""

import argparse
import time
from functools import partial
from operator import methodcaller

import numpy as np

import posterity as po
from benchmarks.timing import print_heading, print_row, time_call

_ROW_COUNT, _DRAW_COUNT, _CHECKED_ROWS = 10_000, 4000, 20
_PROBABILITIES = np.array([0.025, 0.5, 0.975])
_SIMULATORS = {
    "normal": lambda eta, rng: eta + rng.normal(size=eta.shape),
    "weibull": lambda eta, rng: np.exp(eta) * rng.weibull(2, eta.shape),
    "bernoulli": lambda eta, rng: 1.0 * (eta + rng.logistic(size=eta.shape) > 0),
    "poisson": lambda eta, rng: 1.0 * rng.poisson(np.exp(eta + 1)),
}
# A description, the family, its options, a simulator, and the question with its arguments.
_OTHER_ESTIMANDS = [
    ("student_t, sf(2)", "student_t", {}, lambda eta, rng: eta + rng.standard_t(4, eta.shape), ("sf", 2)),
    ("poisson, quantile(0.9)", "poisson", {}, _SIMULATORS["poisson"], ("quantile", 0.9)),
    ("weibull, forecast of 3 units", "weibull", {}, _SIMULATORS["weibull"], ("forecast", [0.5, 1, 2], 1)),
    ("weibull, derive", "weibull", {}, _SIMULATORS["weibull"], ("derive", "exp(Intercept + x0) * shape")),
    (
        "gpd with a threshold, sf(2)",
        "gpd",
        {"threshold": 0.5},
        lambda eta, rng: rng.exponential(np.exp(eta)),
        ("sf", 2),
    ),
]


def run(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(2027)
    print_heading(f"A median and interval at each of {_ROW_COUNT:,} rows, from 500 rows and 5 predictors")
    for family, simulate in _SIMULATORS.items():
        data, rows = ({f"x{k}": rng.normal(size=size) for k in range(5)} for size in (500, _ROW_COUNT))
        data["y"] = simulate(sum(data.values()) / 3, rng)
        refit = partial(po.fit, "y ~ .", family, data=data)
        eta = np.transpose(list(rows.values())) @ rng.normal(1 / 3, 0.05, (len(rows), _DRAW_COUNT))
        for estimand, draws in (("predict", simulate(eta, rng)), ("mean", eta)):
            fits = [refit() for _ in range(4)]

            def compute(fits=fits, estimand=estimand, rows=rows):
                beliefs = getattr(fits.pop(), estimand)(at=rows)
                return beliefs, beliefs.ppf(_PROBABILITIES[:, None])

            beliefs, quantiles = compute()
            measured = min(_time_once(compute) for _ in range(3))
            peer = time_call(partial(np.quantile, draws, _PROBABILITIES, axis=1), repeat=2, budget=2)
            print_row(f"{family}, {estimand}; NumPy", measured, peer, faster=2)
            errors = [
                np.abs(quantiles[:, k] - beliefs[k].ppf(_PROBABILITIES)).max() / beliefs[k].std()
                for k in range(_CHECKED_ROWS)
            ]
            print_row("  the largest error", max(errors), unit="sd", at_most=0.05)
    print_heading("Other questions at the same rows, beside NumPy's time for the last mean")
    for description, family, fit_options, simulate, call in _OTHER_ESTIMANDS:
        data["y"] = simulate(sum(data[name] for name in rows) / 3, rng)
        compute_other = methodcaller(*call, at=rows)
        fits = [po.fit("y ~ .", family, data=data, **fit_options) for _ in range(2)]
        measured = min(
            _time_once(lambda f=fit, compute=compute_other: compute(f).ppf(_PROBABILITIES[:, None]))
            for fit in fits
        )
        print_row(f"{description}; NumPy", measured, peer, faster=2)


def _time_once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
