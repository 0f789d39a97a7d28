"""Simulation-based calibration of regressions: the ranks of the truths must be uniform."""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy import special, stats

import posterity as po
from studies.calibration import check_p_values, simulate_rank_p_value

COEFFICIENTS = {"Intercept": ("normal", 0.5, 0.5), "lot[T.B]": ("normal", 0, 0.5), "x": ("normal", 0, 0.5)}
AT = {"x": 1.5, "lot": "B"}

# By family: the priors of its other parameters, and the distribution at a linear predictor and those.
MODELS = {
    "normal": ({"sigma": ("lognormal", 0, 0.4)}, lambda eta, sigma: stats.norm(eta, sigma)),
    "weibull": (
        {"shape": ("lognormal", 0.7, 0.4)},
        lambda eta, k: stats.weibull_min(k, scale=np.exp(eta)),
    ),
    "gamma": ({"shape": ("lognormal", 1.1, 0.4)}, lambda eta, k: stats.gamma(k, scale=np.exp(eta) / k)),
    "gev": (
        {"scale": ("lognormal", 0, 0.4), "xi": ("normal", 0.1, 0.1)},
        lambda eta, scale, xi: stats.genextreme(-xi, eta, scale),
    ),
    "bernoulli": ({}, lambda eta: stats.bernoulli(special.expit(eta))),
    "negative_binomial": (
        {"size": ("lognormal", 1.1, 0.4)},
        lambda eta, size: stats.nbinom(size, size / (size + np.exp(eta))),
    ),
}


def simulate_ranks(family, rows, rng, overconfidence=1):
    """Draw truths and data, and return the rank of each parameter and of the share above 0.5 at `AT`.

    Lives are censored, and `overconfidence` counts every row that many times, which is wrong on purpose.
    """
    other_priors, distribution = MODELS[family]
    priors = {name: "{}({}, {})".format(*prior) for name, prior in (COEFFICIENTS | other_priors).items()}
    truths = {
        name: getattr(rng, kind)(*numbers) for name, (kind, *numbers) in (COEFFICIENTS | other_priors).items()
    }
    intercept, lot, slope, *other_truths = truths.values()
    data = {"x": rng.normal(size=rows), "lot": np.resize(["A", "B"], rows)}
    y = distribution(intercept + lot * (data["lot"] == "B") + slope * data["x"], *other_truths).rvs(
        random_state=rng
    )
    limit = rng.uniform(1, 5, rows) if family == "weibull" else np.inf
    options = {"priors": priors, "right_censored": y > limit, "weights": overconfidence}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        fit = po.fit("y ~ lot + x", family, data=data | {"y": np.minimum(y, limit)}, **options)
        tail_rank = fit.sf(0.5, at=AT).cdf(
            distribution(intercept + lot + slope * AT["x"], *other_truths).sf(0.5)
        )
    return [*(fit[name].cdf(truth) for name, truth in truths.items()), tail_rank]


compute_rank_p_value = partial(simulate_rank_p_value, simulate_ranks)


def main():
    parser = argparse.ArgumentParser(prog="python -m studies.regression", description=__doc__)
    parser.add_argument("--size", type=int, default=80, help="data sets for each family")
    parser.add_argument("--rows", type=int, default=40, help="in each data set")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"p-values that the ranks are uniform, from {options.size} data sets of {options.rows} rows")
    p_values = []
    for family in MODELS:
        p_values.append(compute_rank_p_value(family, options.rows, options.size, options.seed))
        print(f"  {family:<36}{p_values[-1]:.3f}", flush=True)
    control_p_value = compute_rank_p_value(
        "bernoulli", options.rows, options.size, options.seed, overconfidence=10
    )
    print(f"  {'every row counted ten times':<36}{control_p_value:.3g}")
    check_p_values(p_values)


if __name__ == "__main__":
    main()
