"""Simulation-based calibration of composite families: the ranks of the truths must be uniform."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import stats

import posterity as po
from studies.calibration import check_p_values, compute_min_p_value

SIZE = 80
FRACTION_PRIOR = stats.beta(4, 6)


def build_lognormal_prior(value):
    return stats.lognorm(0.3, scale=value)


def simulate_extra_zeros(rng, rate, p_zero):
    return rng.poisson(rate, SIZE) * (rng.random(SIZE) > p_zero), "poisson", {"zeros": True}


def simulate_amounts(rng, shape, rate, p_zero):
    return rng.gamma(shape, 1 / rate, SIZE) * (rng.random(SIZE) > p_zero), "gamma", {"zeros": True}


def simulate_cured(rng, shape, scale, p_cured):
    lifetimes, end = np.where(rng.random(SIZE) < p_cured, np.inf, scale * rng.weibull(shape, SIZE)), 40
    return np.minimum(lifetimes, end), "weibull", {"cured": True, "right_censored": lifetimes > end}


def simulate_weibull3(rng, shape, scale, loc):
    return loc + scale * rng.weibull(shape, SIZE), "weibull3", {}


def simulate_log_pearson3(rng, mean, sd, skew):
    return 10 ** stats.pearson3(skew, mean, sd).rvs(SIZE, random_state=rng), "log_pearson3", {}


def simulate_two_normals(rng, weight_1, mu_1, sigma_1, mu_2, sigma_2):
    first, second = rng.normal(mu_1, sigma_1, SIZE), rng.normal(mu_2, sigma_2, SIZE)
    return np.where(rng.random(SIZE) < weight_1, first, second), po.mixture("normal", 2), {}


PRIORS = {
    simulate_extra_zeros: {"rate": build_lognormal_prior(2.5), "p_zero": FRACTION_PRIOR},
    simulate_amounts: {
        "shape": build_lognormal_prior(2),
        "rate": build_lognormal_prior(0.5),
        "p_zero": FRACTION_PRIOR,
    },
    simulate_cured: {
        "shape": build_lognormal_prior(1.7),
        "scale": build_lognormal_prior(20),
        "p_cured": FRACTION_PRIOR,
    },
    simulate_weibull3: {
        "shape": build_lognormal_prior(2.5),
        "scale": build_lognormal_prior(20),
        "loc": stats.norm(100, 5),
    },
    simulate_log_pearson3: {
        "mean": stats.norm(3, 1),
        "sd": build_lognormal_prior(0.25),
        "skew": stats.norm(0, 0.4),
    },
    simulate_two_normals: {
        "weight_1": FRACTION_PRIOR,
        "mu_1": stats.norm(0, 0.5),
        "sigma_1": build_lognormal_prior(1),
        "mu_2": stats.norm(6, 0.5),
        "sigma_2": build_lognormal_prior(1),
    },
}


def simulate_ranks(simulate, seed, overconfidence=1):
    rng, priors = np.random.default_rng(seed), PRIORS[simulate]
    truths = {name: prior.rvs(random_state=rng) for name, prior in priors.items()}
    x, family, options = simulate(rng, **truths)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        fit = po.fit(x, family, priors=priors, weights=overconfidence, **options)
    return [fit[name].cdf(truth) for name, truth in truths.items()]


def compute_rank_p_value(simulate, count, seed=0, overconfidence=1, mapper=map):
    """Return the minimum p-value over the parameters, Bonferroni-corrected."""
    seeds = [[seed, k] for k in range(count)]
    ranks = np.transpose(
        list(mapper(partial(simulate_ranks, simulate, overconfidence=overconfidence), seeds))
    )
    return compute_min_p_value(ranks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m studies.families", description=__doc__)
    parser.add_argument("--size", type=int, default=150, help="simulations of each model")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    p_values = []
    with ProcessPoolExecutor() as pool:
        for model in PRIORS:
            p_values.append(compute_rank_p_value(model, args.size, args.seed, 1, pool.map))
            print(f"{model.__name__.removeprefix('simulate_'):14} p = {p_values[-1]:.3f}")
        control_p_value = compute_rank_p_value(simulate_amounts, args.size, args.seed, 3, pool.map)
    print(f"deliberately wrong, with every value counted three times: p = {control_p_value:.1g}")
    check_p_values(p_values)
