"""Does the 95% interval of the 99% quantile cover the truth, when `compare` averages it over the families?

python -m studies.averaging [--samples N] [--seed S]
"""

import argparse
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # there is already one process per core

import numpy as np
from scipy import stats

import posterity as po

SIZES, TARGET = (10, 30, 100), 0.9
TRUTHS = {
    "normal": lambda rng: stats.norm(100, rng.uniform(2, 25)),
    "weibull": lambda rng: stats.weibull_min(rng.uniform(0.8, 4), scale=100),
    "lognormal": lambda rng: stats.lognorm(rng.uniform(0.2, 1.2), scale=100),
    "gamma": lambda rng: stats.gamma(rng.uniform(1, 8), scale=20),
}


def measure_coverage(truth, size, samples, seed):
    """Return the coverage of the model-averaged interval, and that of the best family's interval."""
    rng, covered = np.random.default_rng([seed, size, list(TRUTHS).index(truth)]), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        for _ in range(samples):
            distribution = TRUTHS[truth](rng)
            comparison = po.compare(distribution.rvs(size, random_state=rng))
            intervals = (
                result.quantile(0.99).interval() for result in (comparison, comparison.fits[comparison.best])
            )
            covered.append([low <= distribution.ppf(0.99) <= high for low, high in intervals])
    return np.mean(covered, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=30, help="for each truth and size")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cells = [(*cell, options.samples, options.seed) for cell in product(TRUTHS, SIZES)]
    with ProcessPoolExecutor() as pool:
        coverages = np.array(list(pool.map(measure_coverage, *zip(*cells, strict=True))))
    print(f"Coverage in {options.samples} samples each: averaged (the best family alone)")
    print(f"{'':10}" + "".join(f"{f'n={size}':>14}" for size in SIZES))
    for truth, row in zip(TRUTHS, coverages.reshape(len(TRUTHS), len(SIZES), 2), strict=True):
        print(f"{truth:10}" + "".join(f"{f'{averaged:.0%} ({best:.0%})':>14}" for averaged, best in row))
    print(f"All together: {coverages[:, 0].mean():.1%} ({coverages[:, 1].mean():.1%})")
    p_values = stats.binom.cdf(np.round(coverages[:, 0] * options.samples), options.samples, TARGET)
    return int(p_values.min() < 0.01 / len(cells))  # a cell that is clearly below the target


if __name__ == "__main__":
    sys.exit(main())
