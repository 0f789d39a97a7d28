"""The false positive rate and the power of all the checks of a fit together."""

import argparse
import warnings
from contextlib import suppress
from functools import partial

import numpy as np

import posterity as po
from posterity.measurements.diagnostics.structure import MISFIT_CODES
from studies import oracle, residual_checks

SIZES = (5, 20, 100, 1000)
LIFETIMES = ("weibull", "lognormal", "gamma", "exponential")
SLOW = ("student_t", "gev", "gpd", "uniform", "laplace", "cauchy", "negative_binomial")


def has_misfit_warning(x, family, *, checks_tail=False, **options):
    """Return whether a fit, or any one of its groups, has a warning from any check."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        try:
            result = po.fit(x, family, **options)
        except po.InputError:
            return False
        outputs = list(result.values()) if "by" in options else [result]
        if checks_tail and not isinstance(x, str) and "fixed" not in options:
            with suppress(po.NoAnswerError):
                outputs.append(result.quantile(0.99))
    codes = {getattr(warning, "code", "") for output in outputs for warning in output.warnings}
    return not codes.isdisjoint({*MISFIT_CODES, "tail"})


def simulate_plain(rng, n):
    family = str(rng.choice([name for name in oracle.TRUTHS if name not in SLOW or rng.random() < 0.2]))
    return oracle.simulate(family, n, rng), family, oracle.get_fit_options(family)


def simulate_lifetimes(rng, n):
    family = str(rng.choice(LIFETIMES))
    return oracle.simulate(family, n, rng), family, oracle.SCIPY[family](**oracle.TRUTHS[family])


def simulate_censored(rng, n):
    x, family, truth = simulate_lifetimes(rng, n)
    end = truth.ppf(rng.choice([0.1, 0.5, 0.9])) * (2 * rng.random(n) if rng.random() < 0.5 else 1)
    return np.minimum(x, end), family, {"right_censored": x > end}


def simulate_non_detects(rng, n):
    x, family, truth = simulate_lifetimes(rng, n)
    limit = truth.ppf(rng.choice([0.2, 0.6], n))
    return np.maximum(x, limit), family, {"left_censored": x < limit}


def simulate_truncated(rng, n):
    _, family, truth = simulate_lifetimes(rng, n)
    entry = 0.6 * (rng.random(n) if rng.random() < 0.5 else 1)
    return truth.ppf(rng.uniform(entry, 1, n)), family, {"truncated": (truth.ppf(entry), None)}


def simulate_inspected(rng, n):
    x, family, truth = simulate_lifetimes(rng, n)
    step = truth.std() * rng.choice([0.2, 1])
    return po.Between(np.floor(x / step) * step, np.ceil(x / step) * step), family, {}


def simulate_rounded(rng, n):
    values, counts = np.unique(np.round(rng.normal(50, rng.choice([1, 2, 10]), n)), return_counts=True)
    return values, "normal", {"weights": counts}


def simulate_known_errors(rng, n, understated=1):
    errors = rng.lognormal(0, 0.7, n)
    return rng.normal(5, understated * errors), "normal", {"fixed": {"sigma": errors}}


def simulate_exposed(rng, n):
    years = rng.uniform(0.2, 5, n)
    return rng.poisson(rng.choice([0.1, 3, 300]) * years), "poisson", {"exposure": years}


def simulate_groups(rng, n):
    family = str(rng.choice(["normal", "weibull", "poisson"]))
    return oracle.simulate(family, 20 * n, rng), family, {"by": np.arange(20 * n) % 20}


def simulate_cured(rng, n):
    hours = np.where(rng.random(n) < 0.7, np.inf, 50 * rng.weibull(1.5, n))
    return np.minimum(hours, 150), "weibull", {"right_censored": hours > 150}


def simulate_early_failures(rng, n):
    hours = np.where(rng.random(n) < 0.1, rng.exponential(5, n), 100 * rng.weibull(4, n))
    return np.minimum(hours, 80), "weibull", {"right_censored": hours > 80}


WELL_SPECIFIED = {
    "any named family": simulate_plain,
    "right-censored": simulate_censored,
    "non-detects": simulate_non_detects,
    "truncated": simulate_truncated,
    "known within limits": simulate_inspected,
    "rounded, with weights": simulate_rounded,
    "known errors": simulate_known_errors,
    "counts with exposure": simulate_exposed,
    "any of 20 groups": simulate_groups,
}
MISSPECIFIED = {
    "lognormal(0, 0.5) as normal": lambda rng, n: (rng.lognormal(0, 0.5, n), "normal", {}),
    "t with 3 df as normal": lambda rng, n: (rng.standard_t(3, n), "normal", {}),
    "humps 4 sd apart as normal": lambda rng, n: (rng.normal(4 * rng.integers(2, size=n)), "normal", {}),
    "one value 10 sd out": lambda rng, n: (np.append(rng.normal(size=n - 1), 10), "normal", {}),
    "lognormal as Weibull": lambda rng, n: (rng.lognormal(0, 1, n), "weibull", {}),
    "Weibull shape 2 as exponential": lambda rng, n: (rng.weibull(2, n), "exponential", {}),
    "twice Poisson's variance": lambda rng, n: (rng.negative_binomial(3, 0.5, n), "poisson", {}),
    "20% extra zeros": lambda rng, n: (rng.poisson(4, n) * (rng.random(n) > 0.2), "poisson", {}),
    "errors 3 times too small": lambda rng, n: simulate_known_errors(rng, n, 3),
    "70% never fail": simulate_cured,
    "10% early failures, censored": simulate_early_failures,
}
SLIGHTLY_MISSPECIFIED = {
    "t with 50 df as normal": lambda rng, n: (rng.standard_t(50, n), "normal", {}),
    "gamma shape 500 as normal": lambda rng, n: (rng.gamma(500, 1, n), "normal", {}),
    "rounded to half an sd": lambda rng, n: (np.round(rng.normal(50, 2, n)), "normal", {}),
    "1.05 times Poisson's variance": lambda rng, n: (rng.negative_binomial(60, 1 / 1.05, n), "poisson", {}),
    "errors 3% too small": lambda rng, n: simulate_known_errors(rng, n, 1.03),
}


def measure_warning_rate(simulate, n, repeats, seed=0, *, checks_tail=False):
    """Return the fraction of simulated samples of size `n` that get a warning from any check."""
    rng = np.random.default_rng([seed, n])
    cases = (simulate(rng, n) for _ in range(repeats))
    return float(
        np.mean(
            [
                has_misfit_warning(x, family, checks_tail=checks_tail, **options)
                for x, family, options in cases
            ]
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200, help="samples for each rate of false alarms")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the tables whose titles contain this text")
    args = parser.parse_args()
    studies = {
        "false alarms in plain fits": (WELL_SPECIFIED, SIZES, args.size),
        "false alarms in regressions": (residual_checks.WELL_SPECIFIED, SIZES[1:], args.size),
        "power in plain fits": (MISSPECIFIED, SIZES, max(args.size // 4, 1)),
        "power in regressions": (residual_checks.MISSPECIFIED, SIZES[1:], max(args.size // 4, 1)),
        "alarms at slight departures": (SLIGHTLY_MISSPECIFIED, (10_000, 1_000_000), max(args.size // 50, 1)),
    }
    for title, (cases, sizes, repeats) in studies.items():
        if args.only not in title:
            continue
        print(f"\n| {title}, in {repeats:,} samples | " + " | ".join(f"n = {n:,}" for n in sizes) + " |")
        print("|---" * (len(sizes) + 1) + "|")
        for name, simulate in cases.items():
            measure = partial(measure_warning_rate, seed=args.seed, checks_tail=cases is WELL_SPECIFIED)
            rates = [f"{measure(simulate, n, repeats):.1%}" for n in sizes]
            print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
