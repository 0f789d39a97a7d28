"""A/B tests on simulated data: coverage, false positives at one look and at many, and the power of plans.

The exit status is 1 if a figure misses its target by more than sampling explains.
"""

import argparse
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import posterity as po
from posterity.counts.experiments.scorecard import get_verdict
from studies import experiment_designs as designs

COVERAGE_RANGE = 0.93, 0.97
MAX_FALSE_POSITIVE_RATE = 0.065
POWER_TOLERANCE = 0.03
LIFT = 0.1
DAY_COUNT, UNITS_PER_DAY, RATE = 28, 1410, 0.04  # per arm: 28 days reach the size planned for a lift of 10%

COVERAGE_DESIGNS = {
    "CUPED, 1,000 users per arm": designs.simulate_cuped,
    "  3 covariates, 30% new users": partial(designs.simulate_cuped, covariate_count=3, missing_fraction=0.3),
    "  30% new users, unequal units": partial(designs.simulate_cuped, missing_fraction=0.3, has_unit=True),
    "  100 users per arm": partial(designs.simulate_cuped, user_count=200),
    "  a rate": designs.simulate_adjusted_rate,
    "ratio, unequal units": designs.simulate_ratio,
    "  with a covariate": partial(designs.simulate_ratio, has_covariate=True),
    "clicks of views per user": designs.simulate_click_counts,
    "  20 users per arm": partial(designs.simulate_click_counts, user_count=40),
    "median": partial(designs.simulate_quantile, quantile=0.5),
    "p95": designs.simulate_quantile,
    "  unequal units": partial(designs.simulate_quantile, has_unit=True),
    "  and a covariate": partial(designs.simulate_quantile, has_unit=True, has_covariate=True),
    "strata of a ramp: mean": designs.simulate_ramp,
    "  rate": partial(designs.simulate_ramp, kind="rate"),
    "  median": partial(designs.simulate_ramp, kind="median"),
    "strata, covariate, returning units": designs.simulate_returning_strata,
    "summary statistics": designs.simulate_summaries,
}
NULL_DESIGNS = {
    "returning users, 1,000 per arm": designs.simulate_conversions,
    "  with a long tail of visits": partial(designs.simulate_conversions, size_sigma=1.3),
    "  their revenue": designs.simulate_visit_revenue,
    "clicks of views per user": designs.simulate_click_counts,
    **{
        f"revenue, sigma {sigma}": partial(designs.simulate_sparse_revenue, sigma=sigma)
        for sigma in (1, 1.5, 2)
    },
    **{
        f"revenue, sigma {sigma}, 1,000 and 9,000": partial(
            designs.simulate_sparse_revenue, sigma=sigma, sizes=(1000, 9000)
        )
        for sigma in (1, 1.5)
    },
    "normal, 10 per arm": designs.simulate_small_samples,
    "normal, 10 pairs": partial(designs.simulate_small_samples, is_paired=True),
    **{
        f"rate {rate:g}, 99,000 and 1,000": partial(designs.simulate_rare_events, rate=rate)
        for rate in (1e-5, 1e-4, 2e-3)
    },
}
NEGATIVE_CONTROLS = {
    "returning users without unit=": partial(designs.simulate_conversions, has_unit=False),
    "rate 1e-05 with flat priors": partial(designs.simulate_rare_events, rate=1e-5, prior="laplace"),
}
SEQUENTIAL_DESIGNS = {
    "a rate": {},
    "  1,000-fold growth, 100 looks": {"look_sizes": np.geomspace(1e3, 1e6, 100).astype(int)},
    "  10 arms": {"arm_count": 10},
    "skewed revenue, split 1 to 9": {"is_skewed": True, "split": (1, 9)},
    "20 metrics": {"is_skewed": True, "metric_count": 20},
    "10 segments": {"is_skewed": True, "segment_count": 10},
}
PLANS = [
    {"rate": 0.04, "lift": 0.1},
    {"rate": 0.3, "lift": -0.2, "power": 0.9},
    {"rate": 0.001, "lift": 3},
    {"rate": 0.1, "difference": 0.4},
    {"rate": 0.5, "lift": 0.005},
    {"mean": 50, "sd": 30, "lift": 0.1},
    {"sd": 2, "difference": 3},
    {"rate": 0.04, "lift": 0.1, "arms": 5},
    {"rate": 0.04, "lift": 0.5, "split": (9, 1)},
    {"sd": 30, "difference": 5, "correlation": 0.7},
]


def measure_coverage(simulate, count, seed):
    """Return how often the 95% intervals of the difference, the lift and arm 1 hold the truth."""
    rng, ranks = np.random.default_rng(seed), []
    for _ in range(count):
        test, (control, treated) = simulate(rng, lift=LIFT)
        ranks.append(
            [test.difference(1).cdf(treated - control), test.lift(1).cdf(LIFT), test[1].cdf(treated)]
        )
    return np.mean(np.abs(np.array(ranks) - 0.5) < 0.475, axis=0)


def measure_false_positives(simulate, count, seed):
    """Return the fraction of A/A tests in which either arm has a `prob_best` of 97.5% at one look."""
    rng = np.random.default_rng(seed)
    return np.mean([max(simulate(rng)[0].prob_best.values()) > 0.975 for _ in range(count)])


def simulate_looks(
    rng, look_sizes=None, arm_count=2, split=None, is_skewed=False, metric_count=1, segment_count=0
):
    """Yield the tests of all metrics of an A/A experiment at each look."""
    if not is_skewed:
        sizes = UNITS_PER_DAY * np.arange(1, DAY_COUNT + 1) if look_sizes is None else look_sizes
        successes = rng.binomial(np.diff(sizes, prepend=0), RATE, (arm_count, len(sizes))).cumsum(axis=1)
        for counts, size in zip(successes.T, sizes, strict=True):
            yield [po.ab({arm: (k, size) for arm, k in enumerate(counts)}, better="higher")]
        return
    row_count = 14_000
    arm = rng.choice(arm_count, row_count, p=split and np.divide(split, sum(split)))
    values = (rng.random((metric_count, row_count)) < 0.2) * rng.lognormal(3, 1, (metric_count, row_count))
    for stop in range(1000, row_count + 1, 1000):
        segment = np.arange(stop) % segment_count if segment_count else None
        metrics = dict(enumerate(values[:, :stop]))
        yield list(po.ab(metrics, by=arm[:stop], segment=segment, better="higher", split="any").values())


def measure_sequential_errors(options, count, seed):
    """Return the rates at which A/A tests at some look have: a clear decision; any claim; 97.5% anywhere."""
    rng, outcomes = np.random.default_rng(seed), np.zeros((count, 3), bool)
    for outcome in outcomes:
        for tests in simulate_looks(rng, **options):
            secondary_tests = [*tests[1:], *(segment for test in tests for segment in test.segments.values())]
            is_clear = tests[0].decision().clear
            outcome |= [
                is_clear,
                is_clear or any(get_verdict(test, 1) != "unclear" for test in secondary_tests),
                any(max(test.prob_best.values()) > 0.975 for test in (tests[0], *secondary_tests)),
            ]
    return outcomes.mean(axis=0)


def simulate_planned_test(plan, size_factor, rng):
    """Return a test of the planned size times `size_factor`, in which the last arm has the planned change."""
    sizes = np.ceil(size_factor * np.array(list(plan.sizes.values()))).astype(int)
    truths = (plan.baseline or 0) + plan.difference * (np.arange(len(sizes)) == len(sizes) - 1)
    options = {"better": "higher" if plan.difference > 0 else "lower", "split": "any"}
    if plan.sd is None:
        return po.ab(dict(enumerate(zip(rng.binomial(sizes, truths), sizes, strict=True))), **options)
    arm = np.repeat(np.arange(len(sizes)), sizes)
    covariate, noise = rng.normal(size=(2, len(arm)))
    values = truths[arm] + plan.sd * (plan.correlation * covariate + (1 - plan.correlation**2) ** 0.5 * noise)
    return po.ab(values, by=arm, covariate=covariate if plan.correlation else None, **options)


def measure_power(plan, count, seed, size_factor=1.0):
    """Return the fraction of tests in which the right arm reaches `prob_best`, and in which it is `clear`."""
    rng, winner = np.random.default_rng(seed), len(plan.sizes) - 1
    tests = [simulate_planned_test(plan, size_factor, rng) for _ in range(count)]
    is_clear = [
        decision.clear and decision.leader == winner for decision in (test.decision() for test in tests)
    ]
    return np.mean([test.prob_best[winner] >= 0.975 for test in tests]), np.mean(is_clear)


def measure_plan(options, count, seed):
    """Return the power of a plan, that of `clear` at 2.5 times its size, and that of the sequential plan."""
    fixed, sequential = po.plan(**options), po.plan(**options, sequential=True)
    powers = measure_power(fixed, count, seed)[0], measure_power(fixed, count, seed, 2.5)[1]
    return fixed, sequential, (*powers, measure_power(sequential, count, seed)[1])


def measure_stopping(lift, count, seed):
    """Decide every day until told to stop. Return the mean days, choices of each arm, and relative loss."""
    rng, truths, outcomes = np.random.default_rng(seed), RATE * np.array([1, 1 + lift]), []
    for _ in range(count):
        for day, (a, b) in enumerate(rng.binomial(UNITS_PER_DAY, truths, (DAY_COUNT, 2)).cumsum(axis=0), 1):
            size = day * UNITS_PER_DAY
            if (decision := po.ab({0: (a, size), 1: (b, size)}, better="higher").decision()).stop:
                break
        outcomes.append(
            [day, decision.choice == 0, decision.choice == 1, (truths.max() - truths[decision.leader]) / RATE]
        )
    return np.mean(outcomes, axis=0)


def print_row(name, fractions):
    print(f"  {name:<52}" + "".join(f"{fraction:>9.1%}" for fraction in fractions), flush=True)


def run_coverage(pool, count, seed):
    print(f"Coverage of 95% intervals in {count:,} tests: the difference, the lift, one arm")
    noise, has_passed = 3 * (0.05 * 0.95 / count) ** 0.5, True
    results = pool.map(partial(measure_coverage, count=count, seed=seed), COVERAGE_DESIGNS.values())
    for name, fractions in zip(COVERAGE_DESIGNS, results, strict=True):
        print_row(name, fractions)
        has_passed &= all(
            COVERAGE_RANGE[0] - noise < fraction < COVERAGE_RANGE[1] + noise for fraction in fractions[:2]
        )
    return has_passed


def run_false_positives(pool, count, seed):
    print(f"A/A tests in which an arm passes 97.5% at one look, of {count:,}")
    cases = NULL_DESIGNS | {
        f"deliberately wrong: {name}": design for name, design in NEGATIVE_CONTROLS.items()
    }
    fractions = list(pool.map(partial(measure_false_positives, count=count, seed=seed), cases.values()))
    for name, fraction in zip(cases, fractions, strict=True):
        print_row(name, [fraction])
    limit = max(MAX_FALSE_POSITIVE_RATE, 0.05 + 3 * (0.05 * 0.95 / count) ** 0.5)
    return max(fractions[: len(NULL_DESIGNS)]) < limit < min(fractions[len(NULL_DESIGNS) :])


def run_sequential(pool, count, seed):
    count = max(count // 5, 10)
    print(
        f"A/A tests, of {count:,}, that at some look have: a clear decision; any clear claim; 97.5% anywhere"
    )
    limit, has_passed = 0.05 + 2 * (0.05 * 0.95 / count) ** 0.5, True
    results = pool.map(
        partial(measure_sequential_errors, count=count, seed=seed), SEQUENTIAL_DESIGNS.values()
    )
    for name, fractions in zip(SEQUENTIAL_DESIGNS, results, strict=True):
        print_row(name, fractions)
        has_passed &= fractions[1] < limit
    return has_passed


def run_power(pool, count, seed):
    print(f"Power in {count:,} tests: of the plan; of clear at 2.5x its size; at the sequential size")
    tolerance, has_passed = max(POWER_TOLERANCE, 3 * (0.16 / count) ** 0.5), True
    results = pool.map(partial(measure_plan, count=count, seed=seed), PLANS)
    for options, (fixed, sequential, powers) in zip(PLANS, results, strict=True):
        name = ", ".join(f"{key}={value}" for key, value in options.items())
        print_row(f"{name}: {sequential.size / fixed.size:.2f}x", powers)
        has_passed &= min(powers) > fixed.power - tolerance
    return has_passed


def run_stopping(pool, count, seed):
    count, lifts = max(count // 5, 10), [0, 0.02, 0.05, 0.1]
    print(
        f"Stopping on expected loss within {DAY_COUNT} days, in {count:,} tests: chose A; chose B; mean loss"
    )
    for lift, (days, *fractions) in zip(
        lifts, pool.map(partial(measure_stopping, count=count, seed=seed), lifts), strict=True
    ):
        print_row(f"true lift {lift:.0%}, {days:.1f} days on average", fractions)
    return True


SECTIONS = {
    "coverage": run_coverage,
    "false-positives": run_false_positives,
    "sequential": run_sequential,
    "power": run_power,
    "stopping": run_stopping,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m studies.experiments", description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="all by default")
    parser.add_argument("--size", type=int, default=1000, help="simulated tests in each case (1000)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, help="processes; one per core by default")
    options = parser.parse_args()
    with ProcessPoolExecutor(
        options.workers, initializer=warnings.simplefilter, initargs=("ignore", po.PosterityWarning)
    ) as pool:
        results = [SECTIONS[name](pool, options.size, options.seed) for name in options.sections or SECTIONS]
    return not all(results)


if __name__ == "__main__":
    sys.exit(int(main()))
