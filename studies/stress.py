"""Stress test on random ill-conditioned samples: every fit must be correct or carry a warning."""

import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import posterity as po
from studies import oracle

SIZES = [1, 2, 3, 5, 10, 30, 100, 1000, 20_000]
SIZE_PROBABILITIES = [0.01, 0.02, 0.03, 0.1, 0.2, 0.3, 0.25, 0.08, 0.01]
PROBABILITIES = np.array([0.025, 0.5, 0.975])
TIMEOUT_SECONDS = 20.0
BOUNDED_LIKELIHOODS = {
    "normal",
    "lognormal",
    "logistic",
    "loglogistic",
    "laplace",
    "gumbel",
    "gamma",
    "weibull",
}
CORRUPTIONS = ["nothing", "ties", "outliers", "censoring", "gross outliers", "tied ending", "two populations"]
SCIPY_FITS = {
    "normal": (stats.norm, {}),
    "student_t": (stats.t, {}),
    "cauchy": (stats.cauchy, {}),
    "logistic": (stats.logistic, {}),
    "gumbel": (stats.gumbel_r, {}),
    "gev": (stats.genextreme, {}),
    "gpd": (stats.genpareto, {"floc": 0}),
    "gamma": (stats.gamma, {"floc": 0}),
    "weibull": (stats.weibull_min, {"floc": 0}),
    "loglogistic": (stats.fisk, {"floc": 0}),
    "beta": (stats.beta, {"floc": 0, "fscale": 1}),
}


class Case(NamedTuple):
    family: str
    truth: dict
    x: np.ndarray
    is_censored: np.ndarray | None
    unit: float

    def fit(self, unit):
        return po.fit(
            self.x * unit, self.family, right_censored=self.is_censored, **oracle.get_fit_options(self.family)
        )


def generate_case(seed):
    """Draw a family and its parameters, then corrupt the sample with ties, outliers, censoring or a shift."""
    rng = np.random.default_rng(seed)
    family = str(rng.choice(list(oracle.TRUTHS)))
    truth = dict(oracle.TRUTHS[family])
    for name in sorted(truth.keys() - {"low", "high"}):
        spread = np.exp(rng.normal(0, 0.8))
        truth[name] = {"p": rng.uniform(0.02, 0.98), "xi": rng.uniform(-0.5, 0.8)}.get(
            name, truth[name] * spread
        )
    size = rng.choice(SIZES, p=SIZE_PROBABILITIES)
    x, is_censored = oracle.simulate(family, size, rng, **truth), None
    unitless = family in oracle.COUNTS or family == "beta"
    corruption = rng.choice(CORRUPTIONS)
    if corruption == "ties" and not unitless:
        step = np.subtract(*oracle.SCIPY[family](**truth).ppf([0.75, 0.25])) * rng.choice([0.1, 0.5, 2])
        x = np.ceil(x / step) * step
    elif corruption == "outliers" and family not in ("beta", "bernoulli", "binomial"):
        x[: 1 + size // 50] *= rng.choice([10, 1000])
    elif corruption == "censoring":
        limit = oracle.simulate(family, size, rng, **truth)
        x, is_censored = np.minimum(x, limit), x > limit
    elif corruption == "gross outliers" and not unitless:  # a tight sample, and a few codes such as 999
        size = max(size, rng.choice([100, 1000]))
        x = rng.normal(50, rng.choice([0.01, 1]), size)
        x[: rng.choice([1, 3, 10])] = rng.choice([0.001, 999, 99_999])
    elif (
        corruption == "tied ending" and not unitless
    ):  # some failures are found only when the test is stopped
        end = np.quantile(x, rng.uniform(0.1, 0.7))
        x, is_censored = np.minimum(x, end), (x > end) & (rng.random(size) > rng.choice([0.05, 0.3]))
    elif corruption == "two populations" and not unitless:
        x = x + (rng.random(size) < rng.uniform(0.2, 0.8)) * np.ptp(x) * 10 ** rng.uniform(0, 2)
    return Case(family, truth, x, is_censored, 1.0 if unitless else 10 ** rng.uniform(-9, 9))


def convert_units(values, family, unit):
    """Convert parameter values for data that were multiplied by `unit`."""
    if family == "lognormal":
        return values | {"mu": values["mu"] + np.log(unit)}
    powers = {"mu": 1, "sigma": 1, "loc": 1, "scale": 1, "low": 1, "high": 1, "rate": -1}
    return {name: value * unit ** powers.get(name, 0) for name, value in values.items()}


def count_faults(seed):
    """Return the counts of the faults and of the other outcomes of one case."""
    sample, counts = generate_case(seed), Counter(fits=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", po.PosterityWarning)
        try:
            start_time = time.process_time()
            fit = sample.fit(sample.unit)
            quantiles = {name: fit[name].ppf(PROBABILITIES) for name in fit.parameters if fit.has_posterior}
            counts["FAULT: hang"] += time.process_time() - start_time > TIMEOUT_SECONDS
        except po.InputError:
            return counts + Counter(refused=1)
        except Exception as error:
            return counts + Counter([f"FAULT: crash ({type(error).__name__})"])
        warnings.simplefilter("ignore")
        counts["with a warning"] += bool(fit.warnings)
        counts["without a posterior"] += not fit.has_posterior
        counts["approximate, and said so"] += any("approximate" in warning for warning in fit.warnings)
        counts["FAULT: interval out of order"] += not all((q[1:] >= q[:-1]).all() for q in quantiles.values())
        counts += _count_engine_faults(sample, fit)
        if not _get_computation_warnings(fit):
            counts += _count_unwarned_faults(sample, fit)
        if not any("approximate" in warning for warning in fit.warnings) and fit.has_posterior:
            counts += _count_posterior_faults(sample, fit, quantiles, seed)
        if (
            seed % 10 == 1
            and sample.family in SCIPY_FITS
            and sample.is_censored is None
            and 10 <= fit.n <= 1000
        ):
            counts += _compare_with_scipy(sample, fit)
    return +counts


def _get_computation_warnings(fit):
    """Return the warnings about the computation. A misfit warning does not excuse a numerical error."""
    return [warning for warning in fit.warnings if getattr(warning, "code", "") != "misfit"]


def _count_engine_faults(sample, fit):
    counts, codes = Counter(), {getattr(warning, "code", "") for warning in fit.warnings}
    exact = sample.x if sample.is_censored is None else sample.x[~sample.is_censored]
    counts["FAULT: a search failed"] += "search" in codes
    if sample.family in BOUNDED_LIKELIHOODS and len(np.unique(exact)) > 2:
        counts["FAULT: no answer, though one exists"] += bool(codes & {"no_mle", "improper"})
    if fit.has_posterior and np.isfinite(fit.log_likelihood) and fit.n <= 30 and "local_mle" not in codes:
        draws = fit.sample(30, rng=0)
        log_likelihoods = oracle.compute_log_likelihood(
            sample.family, draws, sample.x * sample.unit, sample.is_censored
        )
        counts["FAULT: the posterior beats the MLE"] += bool(
            np.any(log_likelihoods > fit.log_likelihood + 1e-3)
        )
    return counts


def _count_unwarned_faults(sample, fit):
    family, x, counts = sample.family, sample.x * sample.unit, Counter()
    errors = () if family == "uniform" else fit.se.values()  # its estimates lie on the data's extremes
    counts["FAULT: unexplained NaN"] += not np.isfinite(
        [*fit.mle.values(), *errors, fit.log_likelihood]
    ).all()
    counts["FAULT: unexplained NaN"] += bool(np.isnan(list(fit.map.values())).any())
    if len(x) <= 100 and family != "uniform":
        tolerance = 1e-6 * (1 + abs(fit.log_likelihood))
        reference = oracle.compute_log_likelihood(family, fit.mle, x, sample.is_censored)
        at_truth = oracle.compute_log_likelihood(
            family, convert_units(sample.truth, family, sample.unit), x, sample.is_censored
        )
        counts["FAULT: wrong log likelihood"] += bool(
            np.isfinite(reference) and abs(reference - fit.log_likelihood) > tolerance
        )
        counts["FAULT: the truth beats the MLE"] += bool(at_truth > fit.log_likelihood + tolerance)
    return counts


def _count_posterior_faults(sample, fit, quantiles, seed):
    counts = Counter()
    if seed % 10 == 0:
        unscaled = sample.fit(1.0)
        converted = convert_units(quantiles, sample.family, 1 / sample.unit)
        usable = [
            name
            for name, q in quantiles.items()
            if unscaled.has_posterior and 1e-200 < np.abs(q).min() <= np.abs(q).max() < 1e200
        ]
        errors = [
            np.abs(special.ndtri(unscaled[name].cdf(converted[name])) - special.ndtri(PROBABILITIES)).max()
            for name in usable
        ]
        counts["refitted in other units"] += 1
        counts["FAULT: the units matter"] += not unscaled.has_posterior or not max(errors, default=0) < 0.02
    checkable = seed % 50 == 2 and len(quantiles) < 3 and 10 <= fit.n <= 30 and not fit.warnings
    if (
        checkable and max(fit[name].isf(1e-4) for name in quantiles) < 1e150
    ):  # brute force cannot reach further
        counts["checked by brute force"] += 1
        counts["FAULT: wrong posterior"] += (
            not oracle.build_default_posterior(
                fit, sample.x * sample.unit, sample.is_censored, 100
            ).measure_error(fit)
            < 0.02
        )
    return counts


def _compare_with_scipy(sample, fit):
    (family, fixed), x, counts = SCIPY_FITS[sample.family], sample.x * sample.unit, Counter()
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        try:
            reference = family.fit(x, **fixed)
        except ValueError, RuntimeError:
            return Counter({"fitted by SciPy too": 1})
        log_likelihood = family.logpdf(x, *reference).sum()
    counts["fitted by SciPy too"] += 1
    if not _get_computation_warnings(fit):
        counts["SciPy silently short by over 0.1"] += (
            not recorded_warnings and not log_likelihood > fit.log_likelihood - 0.1
        )
        # With an end of the support on a data point the likelihood has a pole, which is no maximum.
        distances = np.abs(np.subtract(family.support(*reference), [x.min(), x.max()])) / reference[-1]
        is_at_pole = sample.family in ("gev", "gpd") and (
            distances[1] < 1e-3 or (sample.family == "gev" and distances[0] < 1e-3)
        )
        is_at_pole |= (
            sample.family == "student_t" and reference[-1] < 1e-3 * np.diff(np.unique(x)).min()
        )  # or on ties
        counts["FAULT: SciPy finds a higher maximum"] += bool(
            not is_at_pole and log_likelihood > fit.log_likelihood + 1e-4
        )
    return counts
