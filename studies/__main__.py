"""Run the studies on all cores and print their results. The exit status is 1 if any finds a fault."""

import argparse
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # there is already one process per core

from studies import calibration, oracle, scipy_sweep, stress

SIZES, GROUP_COUNTS = (5, 30, 1000), (5, 30, 1000)
CELLS = list(product(oracle.TRUTHS, SIZES, (False, True)))
STRESS_SAMPLE_COUNT = 50_000


def print_table(pool, function, count, seed, format_cell):
    """Print a row per family and a column per size, without and with censoring. Return the results."""
    outcomes = pool.map(partial(function, count=count, seed=seed), *zip(*CELLS, strict=True))
    results = dict(zip(CELLS, outcomes, strict=True))
    print(f"{'':18}" + "".join(f"{f'n={size}' + ' cens.' * censored:>16}" for _, size, censored in CELLS[:6]))
    for family in oracle.TRUTHS:
        print(
            f"{family:18}" + "".join(f"{format_cell(results[key]):>16}" for key in CELLS if key[0] == family)
        )
    return results


def run_ranks(pool, scale, seed):
    count = max(int(300 * scale), 20)
    print(f"\nRanks of the truth: p-values of uniformity, {count} simulations each")
    p_values = list(
        print_table(pool, calibration.compute_rank_p_value, count, seed, "{:.3f}".format).values()
    )
    pooled = list(pool.map(calibration.compute_pooled_rank_p_value, GROUP_COUNTS, [count] * 3, [seed] * 3))
    print("pooled rates, for 5, 30 and 1,000 groups:", *(f"{p:.3f}" for p in pooled))
    control_p_values = [
        calibration.compute_rank_p_value("weibull", 30, True, 300, seed, 3),
        calibration.compute_pooled_rank_p_value(5, 300, seed, 3),
    ]
    print(
        "deliberately wrong, with every value counted three times: weibull {:.1g}, pooled {:.1g}".format(
            *control_p_values
        )
    )
    limit = calibration.FALSE_POSITIVE_RATE / (len(p_values) + len(pooled))
    print(f"least p-value {min(p_values + pooled):.2g}; the test fails below {limit:.1g}")
    return min(p_values + pooled) > limit > max(control_p_values)


def run_coverage(pool, scale, seed):
    count = max(int(400 * scale), 20)
    print(
        f"\nCoverage of the default 95% intervals in %, least to most over the parameters, {count} "
        "samples each"
    )

    def format_cell(result):
        low, high = (f"{100 * extremum(result[0].values()):.0f}" for extremum in (min, max))
        return (low if low == high else f"{low}-{high}") + f" ({100 * result[1]:.0f})" * (result[1] < 0.995)

    print_table(pool, calibration.compute_coverage, count, seed, format_cell)
    print("In brackets: the share of samples that have a posterior, where some have none")
    pooled = pool.map(calibration.compute_pooled_coverage, GROUP_COUNTS, [count] * 3, [seed] * 3)
    print("pooled rates, for 5, 30 and 1,000 groups:", *(f"{100 * coverage:.1f}" for coverage in pooled))
    bands = pool.map(calibration.compute_size_band_coverage, [10, 2], [count] * 2, [seed] * 2)
    print(
        "small groups of higher rate, beta shapes 10 and 2:", *(f"{100 * coverage:.1f}" for coverage in bands)
    )
    return True


def run_stress_test(pool, scale, block_index):
    print("\nAwkward samples")
    total = Counter()
    seeds = range(
        block_index * STRESS_SAMPLE_COUNT,
        block_index * STRESS_SAMPLE_COUNT + int(STRESS_SAMPLE_COUNT * scale),
    )
    for seed, outcomes in zip(seeds, pool.map(stress.count_faults, seeds, chunksize=50), strict=True):
        total += outcomes
        for fault in (name for name in outcomes if name.startswith("FAULT")):
            print(f"  seed {seed}: {fault}", flush=True)
    for name, count in total.most_common():
        print(f"{count:>9,} {name}")
    return not any(name.startswith("FAULT") for name in total)


def run_scipy_sweep(pool, scale, seed):
    print("\nSciPy's continuous families")
    names = sorted(scipy_sweep.SHAPES)[:: max(round(1 / scale), 1)]
    verdicts = dict(zip(names, pool.map(scipy_sweep.classify_fit, names, [seed] * len(names)), strict=True))
    for verdict, count in Counter(verdicts.values()).most_common():
        matching_names = [name for name in names if verdicts[name] == verdict]
        print(
            f"{count:>9} {verdict}"
            + f": {', '.join(matching_names)}" * (verdict != scipy_sweep.ACCEPTABLE_VERDICTS[0])
        )
    return set(verdicts.values()) <= set(scipy_sweep.ACCEPTABLE_VERDICTS)


def run_program(name, pool, scale, seed):
    """Run a study that is a separate program, at its default size."""
    print(f"\npython -m studies.{name} --seed {seed}", flush=True)
    return not subprocess.call([sys.executable, "-m", f"studies.{name}", "--seed", str(seed)])


PROGRAMS = [
    "regression",
    "pooling",
    "mixed",
    "families",
    "checks",
    "averaging",
    "curves",
    "curve_intervals",
    "experiments",
]
STUDIES = {"ranks": run_ranks, "coverage": run_coverage, "awkward": run_stress_test, "sweep": run_scipy_sweep}
STUDIES |= {name: partial(run_program, name) for name in PROGRAMS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m studies", description=__doc__)
    parser.add_argument(
        "studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)}; all by default"
    )
    parser.add_argument(
        "--share",
        dest="scale",
        metavar="SHARE",
        type=float,
        default=1.0,
        help="of the simulations of the first four",
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"there is no study {min(unknown)!r}")
    with ProcessPoolExecutor() as workers:
        passed = [STUDIES[name](workers, options.scale, options.seed) for name in options.studies or STUDIES]
    sys.exit(not all(passed))
