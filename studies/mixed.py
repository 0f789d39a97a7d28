"""Mixed models with few groups, small groups, rare binary outcomes and unbalanced crossed designs.

The first table compares medians and interval ends with a long run of Hamiltonian Monte Carlo. The second is
simulation-based calibration: over data sets drawn from the priors, the ranks of the truths must be uniform.
"""

import argparse
import warnings

import numpy as np

import posterity as po
from studies.calibration import compute_min_p_value
from studies.mixed_reference import SCENARIOS, HamiltonianSampler, Scenario, simulate_table

PROBABILITIES = [0.025, 0.5, 0.975]
MAX_ERROR = 0.07  # in posterior standard deviations
BATCH_COUNT = 8  # of chains, whose differences measure the reference's own error


def fit_scenario(scenario: Scenario, table):
    fixed = {"sigma": 1} if scenario.family == "normal" else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.PosterityWarning)
        return po.fit(scenario.formula, scenario.family, data=table, priors=scenario.priors, fixed=fixed)


def measure_errors(scenario, rng, iteration_count):
    """Return each name's largest error and the reference's standard error, and whether the fit warned."""
    table, _ = simulate_table(scenario, rng)
    draws = HamiltonianSampler(scenario, table).draw_values(rng, iteration_count)
    fit, sd = fit_scenario(scenario, table), draws.std(axis=(0, 1))
    errors = np.transpose([fit[name].ppf(PROBABILITIES) for name in scenario.names])
    errors -= np.quantile(draws, PROBABILITIES, axis=(0, 1))
    batches = [np.quantile(draws[:, k::BATCH_COUNT], PROBABILITIES, axis=(0, 1)) for k in range(BATCH_COUNT)]
    noise = np.std(batches, axis=0).max(axis=0) / np.sqrt(BATCH_COUNT - 1)
    is_flagged = any(getattr(warning, "code", "") == "rough_grid" for warning in fit.warnings)
    return np.abs(errors).max(axis=0) / sd, noise / sd, is_flagged


def simulate_ranks(scenario, rng):
    table, truths = simulate_table(scenario, rng)
    fit = fit_scenario(scenario, table)
    return [fit[name].cdf(truth) for name, truth in truths.items()]


def main():
    parser = argparse.ArgumentParser(prog="python -m studies.mixed", description=__doc__)
    parser.add_argument("--size", type=int, default=40, help="data sets for the ranks of each scenario")
    parser.add_argument("--iterations", type=int, default=1500, help="of each of the reference's 64 chains")
    parser.add_argument("--seed", type=int, default=0)
    options, has_fault = parser.parse_args(), False
    print(
        f"{'largest error in posterior sds':<34}{'parameters':>12}{'effects':>10}{'reference se':>14}  warned"
    )
    for index, (title, scenario) in enumerate(SCENARIOS.items() if options.iterations else ()):
        errors, noise, is_flagged = measure_errors(
            scenario, np.random.default_rng([options.seed, index]), options.iterations
        )
        has_fault |= not is_flagged and (errors[:-2] > MAX_ERROR + 2 * noise[:-2]).any()
        cells = f"{errors[:-2].max():>12.3f}{errors[-2:].max():>10.3f}{noise.max():>14.3f}"
        print(f"  {title:<32}{cells}  {'yes' if is_flagged else 'no'}", flush=True)
    print(f"\n{f'ranks in {options.size} data sets':<34}{'p-value':>12}{'in the 95% interval':>22}")
    for index, (title, scenario) in enumerate(SCENARIOS.items() if options.size else ()):
        rng = np.random.default_rng([options.seed, index, 1])
        ranks = np.transpose([simulate_ranks(scenario, rng) for _ in range(options.size)])
        p_value, coverage = compute_min_p_value(ranks), np.mean(np.abs(ranks - 0.5) < 0.475)
        has_fault |= p_value < 0.01 / len(SCENARIOS)
        print(f"  {title:<32}{p_value:>12.2g}{coverage:>22.1%}", flush=True)
    raise SystemExit(bool(has_fault))


if __name__ == "__main__":
    main()
