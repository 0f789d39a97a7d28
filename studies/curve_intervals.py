"""Are a curve's intervals right? Fits of 3 to 8 parameters, beside long runs of emcee.

Each posterior is written out anew here, with the priors that the fit prints. The study fails if a median or
an interval's end is off by more than 0.05 posterior standard deviations without a warning that says so.

    python -m studies.curve_intervals --seed 0
"""

import argparse
import re
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import posterity as po
from posterity.expressions import Expression

_LEVELS = [0.025, 0.5, 0.975]
_MAX_ERROR = 0.05
_WALKER_COUNT, _STEP_COUNT = 200, 25_000
_PRIOR = re.compile(r"(log)?normal\((\S+), (\S+)\)(?: above (\S+)| below (\S+)| on \((\S+), (\S+)\))?")

# A formula, x, the true parameters in order of appearance, and the noise.
CURVES = {
    "saturation": ("v*x/(k + x)", np.geomspace(0.02, 1.1, 12), [210, 0.06], 10),
    "decay": ("c + a*exp(-k*x)", np.linspace(0, 10, 20), [1, 5, 0.45], 0.25),
    "dose and response": ("b + (t - b)/(1 + (e/x)**h)", np.geomspace(0.05, 12.5, 16), [0, 2.4, 4.5, 1], 0.02),
    "Richards": ("a/(1 + exp(b - k*x))**(1/d)", np.arange(1.0, 16), [700, 5.3, 0.76, 1.3], 12),
    "damped wave": ("c + a*exp(-x/t)*cos(w*x + p)", np.linspace(0, 9, 40), [1, 3, 4, 2.2, 0.6], 0.3),
    "two peaks": (
        "c + a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/t)**2)",
        np.linspace(0, 10, 60),
        [1, 5, 3.8, 0.9, 3, 6.1, 1.2],
        0.25,
    ),
}


def _compute_log_prior(prior_text: str, values: np.ndarray) -> np.ndarray:
    log, centre, width, above, below, low, high = _PRIOR.fullmatch(prior_text).groups()
    z = ((np.log(values) if log else values) - float(centre)) / float(width)
    inside = (values > float(above or low or "-inf")) & (values < float(below or high or "inf"))
    return np.where(inside, -(z**2) / 2 - (np.log(values) if log else 0), -np.inf)


def measure_max_error(name: str, seed: int) -> tuple[float, bool]:
    """Return the greatest distance of our quantiles from the sampler's in posterior sd, and if we warned."""
    import emcee

    (formula, x, truth, noise), rng = CURVES[name], np.random.default_rng(seed)
    curve = Expression(formula)
    names = [key for key in curve.names if key != "x"]
    y = curve(x=x, **dict(zip(names, truth, strict=True))) + rng.normal(0, noise, len(x))
    with warnings.catch_warnings(action="ignore"):
        fit = po.fit_curve(formula, x, y)
    mle, se = (np.array(list(key.values())) for key in (fit.mle, fit.se))
    is_logarithmic = mle > 2.5 * se  # walkers follow a long tail better in its logarithm

    def compute_log_posterior(points):
        values = dict(zip(fit.parameters, np.where(is_logarithmic, np.exp(points), points).T, strict=True))
        squares = ((y - curve(x=x, **{key: values[key][:, None] for key in names})) ** 2).sum(axis=1)
        log_density = -len(x) * np.log(values["sigma"]) - squares / values["sigma"] ** 2 / 2
        log_density += (
            sum(_compute_log_prior(fit.priors[key], values[key]) for key in values) + points @ is_logarithmic
        )
        return np.where(np.isnan(log_density), -np.inf, log_density)

    moves = [(emcee.moves.DEMove(), 0.6), (emcee.moves.StretchMove(), 0.4)]
    sampler = emcee.EnsembleSampler(
        _WALKER_COUNT, len(mle), compute_log_posterior, moves=moves, vectorize=True
    )
    start = mle + 0.01 * se * rng.normal(size=(_WALKER_COUNT, len(mle)))
    with np.errstate(all="ignore"):
        start = np.where(is_logarithmic, np.log(start), start)
        sampler.run_mcmc(
            start, _STEP_COUNT // 10, thin_by=10, rstate0=np.random.RandomState(seed).get_state()
        )
        draws = sampler.get_chain(discard=_STEP_COUNT // 100, flat=True)
        draws = np.where(is_logarithmic, np.exp(draws), draws)
    quantiles = np.transpose([fit[key].ppf(_LEVELS) for key in fit.parameters])
    errors = np.abs(quantiles - np.quantile(draws, _LEVELS, axis=0)) / draws.std(axis=0)
    return float(errors.max()), any(getattr(warning, "code", "") == "rough_grid" for warning in fit.warnings)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m studies.curve_intervals", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    with ProcessPoolExecutor() as pool:
        errors = list(pool.map(measure_max_error, CURVES, [seed] * len(CURVES)))
    for (name, (_, _, truth, _)), (error, warned) in zip(CURVES.items(), errors, strict=True):
        print(f"{name:<20}{len(truth) + 1} parameters: off by {error:.3f} sd" + ", with a warning" * warned)
    if any(error > _MAX_ERROR and not warned for error, warned in errors):
        raise SystemExit("The study failed.")


if __name__ == "__main__":
    main()
