"""Simulation-based calibration of pooled fits: the ranks of the truths must be uniform."""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy import special, stats

import posterity as po
from studies.calibration import check_p_values, simulate_rank_p_value

BETWEEN = stats.halfnorm(scale=0.8)


def _simulate_batches(rng, location, sigma):
    return {"x": rng.normal(location, sigma), "family": "normal"}


def _simulate_studies(rng, location):
    errors = rng.uniform(0.2, 1.2, len(location))
    return {"x": rng.normal(location, errors), "fixed": {"sigma": errors}}


def _simulate_incidents(rng, location):
    hours = rng.uniform(0.2, 3, len(location))
    return {"x": rng.poisson(np.exp(location) * hours), "family": "poisson", "exposure": hours}


def _simulate_lifetimes(rng, location, shape):
    lifetimes, limit = np.exp(location) * rng.weibull(shape, len(location)), rng.uniform(1, 4, len(location))
    return {"x": np.minimum(lifetimes, limit), "family": "weibull", "right_censored": lifetimes > limit}


def _simulate_outcomes(rng, location, x):
    data = {"x": rng.normal(size=len(location))}
    data["y"] = rng.random(len(location)) < special.expit(location + x * data["x"])
    return {"x": "y ~ x", "family": "bernoulli", "data": data}


# By case: how to draw data, the rows in a group, and the priors. The first is the main parameter's.
CASES = {
    "batches, normal": (_simulate_batches, 4, {"mu": stats.norm(0, 1), "sigma": stats.lognorm(0.4)}),
    "meta-analysis": (_simulate_studies, 1, {"mu": stats.norm(0, 1)}),
    "incidents per exposure, Poisson": (_simulate_incidents, 1, {"rate": stats.lognorm(0.7)}),
    "censored lives, Weibull": (
        _simulate_lifetimes,
        4,
        {"scale": stats.lognorm(0.5), "shape": stats.lognorm(0.3, scale=2)},
    ),
    "a formula, Bernoulli": (_simulate_outcomes, 6, {"Intercept": stats.norm(0, 1), "x": stats.norm(0, 0.7)}),
}


def simulate_ranks(case, groups, rng, overconfidence=1):
    """Draw truths and data, and return the rank of each parameter, of the first group and of a new one.

    `overconfidence` counts every row that many times, which is wrong on purpose.
    """
    simulate, rows, priors = CASES[case]
    priors = priors | {"between": BETWEEN}
    truths = {name: prior.rvs(random_state=rng) for name, prior in priors.items()}
    (main, location), *other_truths, (_, between) = truths.items()
    is_logarithmic, effects = main in ("rate", "scale"), rng.normal(0, between, groups + 1)
    locations = effects + (np.log(location) if is_logarithmic else location)
    group = np.repeat(np.arange(groups), rows)
    options = simulate(rng, locations[group], **dict(other_truths))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        fit = po.fit(**options, pooled=group, priors=priors, weights=overconfidence)
    group_truths = effects if main == "Intercept" else np.exp(locations) if is_logarithmic else locations
    shared = [fit[name].cdf(truth) for name, truth in truths.items()]
    return [*shared, fit.groups[0].cdf(group_truths[0]), fit.new_group.cdf(group_truths[-1])]


compute_rank_p_value = partial(simulate_rank_p_value, simulate_ranks)


def main():
    parser = argparse.ArgumentParser(prog="python -m studies.pooling", description=__doc__)
    parser.add_argument("--size", type=int, default=100, help="data sets for each cell")
    parser.add_argument("--groups", type=int, nargs="+", default=[4, 30], help="in each data set")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"p-values that the ranks are uniform, from {options.size} data sets each")
    print(f"  {'groups':<36}" + "".join(f"{groups:>9}" for groups in options.groups))
    rows = {case: (case, 1) for case in CASES} | {"every row counted four times": ("meta-analysis", 4)}
    case_p_values = []
    for title, (case, overconfidence) in rows.items():
        p_values = [
            compute_rank_p_value(case, groups, options.size, options.seed, overconfidence)
            for groups in options.groups
        ]
        print(f"  {title:<36}" + "".join(f"{p:>9.2g}" for p in p_values), flush=True)
        case_p_values += p_values if overconfidence == 1 else []
    check_p_values(case_p_values)


if __name__ == "__main__":
    main()
