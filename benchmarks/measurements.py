"""Fits, groups, comparisons, curves and their commands. All data is simulated.

Our time is always for the whole answer: MLE, MAP, standard errors and every 95% interval.
"""

import argparse
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import iminuit
import numpy as np
from iminuit import Minuit
from scipy import optimize, special, stats

import posterity as po
from benchmarks.timing import (
    POSTERITY,
    print_heading,
    print_row,
    time_call,
    time_calls,
    time_lifelines,
    time_processes,
)
from studies import oracle
from studies.stress import SCIPY_FITS

_SCIPY_FAMILIES = SCIPY_FITS | {
    "lognormal": (stats.lognorm, {"floc": 0}),
    "laplace": (stats.laplace, {}),
    "exponential": (stats.expon, {"floc": 0}),
    "uniform": (stats.uniform, {}),
}
_SCIPY_SCRIPT = """
import sys, pandas, scipy.stats
print(scipy.stats.weibull_min.fit(pandas.read_csv(sys.argv[1]).x, floc=0))
"""
_MILLION_GROUPS_SCRIPT = """
import numpy, posterity
posterity.fit(numpy.random.default_rng(0).normal(size=6_000_000), by=numpy.arange(6_000_000) // 6).table()
"""
_TIMED_FAMILIES, _SAMPLE_COUNT = ("weibull", "student_t", "gev"), 25


def run(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(2027)
    iminuit._core.MnPrint.global_level = -1  # it reports each failure on standard output
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        time_estimands = partial(_time_estimands, lifelines_python=options.lifelines)
        for run_section in (
            _time_small_fits,
            _time_large_fits,
            _time_families,
            _time_groups,
            time_estimands,
            _time_other_calls,
            _time_commands,
        ):
            run_section(rng)


def fit_with_intervals(x, family, **options):
    return collect_estimates(po.fit(x, family, **options))


def collect_estimates(fit):
    return fit.mle, fit.map, fit.se, [fit[name].interval() for name in fit.parameters]


def build_minuit_cost(family, x):
    """Return a NumPy negative log likelihood for iminuit, its starting values and its limits."""
    n, positive = len(x), (1e-9, None)

    def weibull(shape, scale):
        z = x / scale
        return (z**shape).sum() - (shape - 1) * np.log(z).sum() - n * np.log(shape / scale)

    def student_t(df, loc, scale):
        constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(df * np.pi) / 2
        return (df + 1) / 2 * np.log1p(((x - loc) / scale) ** 2 / df).sum() - n * (constant - np.log(scale))

    def gev(loc, scale, xi):
        inside = 1 + xi * (x - loc) / scale
        if scale <= 0 or inside.min() <= 0:
            return 1e30
        logs = np.log(inside)
        return n * np.log(scale) + (1 + 1 / xi) * logs.sum() + np.exp(-logs / xi).sum()

    if family == "weibull":
        return weibull, (1, x.mean()), [positive, positive]
    if family == "student_t":
        return student_t, (5, np.median(x), x.std()), [positive, None, positive]
    return gev, (x.mean() - 0.45 * x.std(), 0.78 * x.std(), 0.05), [None, positive, None]


def fit_with_minuit(family, x):
    cost, start, limits = build_minuit_cost(family, x)
    minuit = Minuit(cost, *start)
    minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, limits
    minuit.migrad()
    return minuit.minos(cl=0.95) if minuit.valid else minuit  # a failure counts with the time that it took


def fit_with_scipy(family, x):
    distribution, fixed_parameters = _SCIPY_FAMILIES[family]
    return distribution.fit(x, **fixed_parameters)


def time_on_samples(samples, *functions, **options):
    """Time each function on each sample, side by side, and return its mean."""
    return np.mean([time_calls(*(partial(f, x=x) for f in functions), **options) for x in samples], axis=0)


def simulate_sample(family, size, rng):
    """Return a sample from `family` with random parameters."""
    unit = 10 ** rng.uniform(0, 2)
    if family == "weibull":
        return unit * rng.weibull(rng.uniform(0.8, 4), size)
    if family == "student_t":
        return unit * (rng.normal() + rng.standard_t(rng.uniform(2, 8), size))
    return unit * stats.genextreme(-rng.uniform(-0.2, 0.35), rng.uniform(2, 6)).rvs(size, random_state=rng)


def _time_small_fits(rng):
    print_heading(
        f"The whole answer, against iminuit's migrad + minos; {_SAMPLE_COUNT} samples per range of n"
    )
    for family in _TIMED_FAMILIES:
        fit_with_intervals(simulate_sample(family, 50, rng), family)  # the first call imports
        for min_size, max_size in ((12, 16), (20, 40), (80, 160), (500, 1000)):
            samples = [
                simulate_sample(family, rng.integers(min_size, max_size + 1), rng)
                for _ in range(_SAMPLE_COUNT)
            ]
            calls = [
                (partial(fit_with_intervals, x, family), partial(fit_with_minuit, family, x)) for x in samples
            ]
            times = sorted((time_calls(*pair, repeat=2) for pair in calls), key=lambda t: t[1] / t[0])
            print_row(
                f"{family}, n={min_size} to {max_size}: the median ratio",
                *times[_SAMPLE_COUNT // 2],
                faster=2,
            )
            print_row("  the worst", *times[0])


def _time_large_fits(rng):
    print_heading("A million values, against SciPy's MLE alone and iminuit")
    for family in _TIMED_FAMILIES:
        x = simulate_sample(family, 1_000_000, rng)
        calls = (
            partial(function, family=family)
            for function in (fit_with_intervals, fit_with_scipy, fit_with_minuit)
        )
        measured, scipy, minuit = time_on_samples([x], *calls, repeat=3, budget=2)
        print_row(f"{family}; SciPy", measured, scipy, faster=50 if family == "weibull" else 300)
        print_row(f"{family}; iminuit", measured, minuit, faster=20)
    x = rng.weibull(1.7, 10_000_000)
    tracemalloc.start()
    fit_with_intervals(x, "weibull")
    print_row(
        "memory for 1e7 values, the data's included",
        (tracemalloc.get_traced_memory()[1] + x.nbytes) / 1e6,
        x.nbytes / 1e6,
        unit="MB",
        within=3,
    )
    tracemalloc.stop()


def _time_families(rng):
    print_heading("Every family, against SciPy's MLE alone where it has one")
    for family in oracle.TRUTHS:
        for size in (100, 10_000, 1_000_000):
            samples = [oracle.simulate(family, size, rng) for _ in range(4 if size == 100 else 1)]
            calls = [partial(fit_with_intervals, family=family, **oracle.get_fit_options(family))]
            if family in _SCIPY_FAMILIES and size < 1_000_000:
                calls.append(partial(fit_with_scipy, family))
            print_row(f"{family}, n={size:,}", *time_on_samples(samples, *calls, repeat=2, budget=0.3))


def _time_groups(rng):
    print_heading("300 groups of 25 to 41 values, against a loop of iminuit")
    for family in _TIMED_FAMILIES:
        samples = [simulate_sample(family, size, rng) for size in rng.integers(25, 42, 300)]
        fit = partial(po.fit, np.concatenate(samples), family, by=np.repeat(range(300), [*map(len, samples)]))
        measured, peer = time_calls(
            lambda fit=fit: fit().table(),
            lambda f=family, samples=samples: [fit_with_minuit(f, x) for x in samples],
            repeat=3,
        )
        print_row(family, measured, peer, faster=20 if family == "weibull" else 10)
        groups = fit()
        quantile_seconds = time_call(lambda groups=groups: groups.quantile(0.1).table(), repeat=2)
        print_row("  the 10% quantile of each; their fit", quantile_seconds, measured, within=1)

    print_heading("Normal groups of 6")
    x, by = rng.normal(size=120_000), np.arange(120_000) // 6
    measured, groups = time_call(lambda: po.fit(x, by=by).table()), po.fit(x, by=by)
    print_row("20,000 groups", measured, at_most=0.22)
    print_row(
        "  the 10% quantile of each; their fit",
        time_call(lambda: groups.quantile(0.1).table()),
        measured,
        within=1,
    )
    (million,) = time_processes([sys.executable, "-c", _MILLION_GROUPS_SCRIPT], repeat=1)
    print_row("a million groups, the whole process", million.seconds)
    print_row("  its peak memory", million.megabytes, unit="MB", at_most=1000)


def _time_estimands(rng, lifelines_python):
    import emcee
    import surpyval

    print_heading("Censoring, return levels and the choice of family")
    for size in (100, 1000, 100_000):
        life, limit = 20 * rng.weibull(1.7, size), rng.uniform(0, 50, size)
        x, running = np.minimum(life, limit), life > limit
        measured, peer = time_calls(
            partial(fit_with_intervals, x, "weibull", right_censored=running),
            partial(surpyval.Weibull.fit, x, running.astype(int)),
        )
        statement = "lifelines.WeibullFitter().fit(table.hours, table.failed)"
        peer = min(peer, time_lifelines(lifelines_python, statement, hours=x, failed=~running) or peer)
        print_row(f"censored Weibull, n={size:,}; lifelines or surpyval", measured, peer, faster=5)

    x = oracle.simulate("gev", 65, rng)
    cost, start, _ = build_minuit_cost("gev", x)

    def log_posterior(v):
        return -cost(*v) - np.log(v[1]) - 2 * v[2] ** 2 if v[1] > 0 and -1 < v[2] < 2 else -np.inf

    def run_emcee(steps):
        sampler = emcee.EnsembleSampler(16, 3, log_posterior)
        sampler.run_mcmc(start + 0.01 * rng.normal(size=(16, 3)), steps)
        return sampler

    def fit_return_level():
        fit = po.fit(x, "gev")
        return collect_estimates(fit), fit.return_level(100).interval()

    autocorrelation_time = run_emcee(5000).get_autocorr_time(discard=500).max()
    print_row(
        "GEV and its 100-year level; emcee, 1,000 effective",
        *time_calls(fit_return_level, lambda: run_emcee(int(autocorrelation_time * (1000 / 16 + 5)))),
        faster=100,
    )

    x = oracle.simulate("gamma", 100_000, rng)
    families = list(po.compare(x).fits)
    print_row(
        "compare, n=100,000; a loop of SciPy's fits",
        *time_calls(lambda: po.compare(x).table(), lambda: [fit_with_scipy(f, x) for f in families]),
        faster=20,
    )


def _time_other_calls(rng):
    print_heading("Other calls")
    x = oracle.simulate("weibull", 100, rng)
    fit = po.fit(x, "weibull")
    calls = {
        "quantile": lambda: fit.quantile(0.1).interval(),
        "sf": lambda: fit.sf(30).interval(),
        "derive": lambda: fit.derive(lambda shape, scale: scale * special.gamma(1 + 1 / shape)).interval(),
        "predictive": lambda: fit.predict().interval(),
        "sample, 1,000 draws": lambda: fit.sample(1000),
        "update": lambda: collect_estimates(fit.update(x)),
        "surface": fit.surface,
        "sensitivity": fit.sensitivity,
        "a fit with string priors": lambda: fit_with_intervals(
            x, "weibull", priors={"shape": "gamma(4, 2)", "scale": "normal(20, 9)"}
        ),
        "a fit of a user's density": lambda: fit_with_intervals(
            x, lambda x, a: -np.log(a) - x / a, priors={"a": "loguniform(1, 1e3)"}
        ),
    }
    for name, call in calls.items():
        print_row(f"{name}, n=100", time_call(call))
    print_row(
        "compare, n=100; a loop of SciPy's fits",
        *time_calls(
            lambda: po.compare(x), lambda: [fit_with_scipy(f, x) for f in _SCIPY_FAMILIES if f != "beta"]
        ),
    )
    for size in (100, 100_000):
        x = stats.nakagami(3).rvs(size, random_state=rng)
        print_row(
            f"scipy.stats.nakagami, n={size:,}; its own fit",
            *time_calls(
                partial(fit_with_intervals, x, stats.nakagami), partial(stats.nakagami.fit, x, floc=0)
            ),
        )

    def curve(x, a, b):
        return a * (1 - np.exp(-b * x))

    for size in (30, 100_000):
        x = rng.uniform(0, 10, size)
        y = curve(x, 200, 0.5) + rng.normal(0, 6, size)
        print_row(
            f"fit_curve, n={size:,}; curve_fit from a good start",
            *time_calls(
                lambda x=x, y=y: collect_estimates(po.fit_curve(curve, x, y)),
                partial(optimize.curve_fit, curve, x, y, [150, 1]),
            ),
        )


def _time_commands(rng):
    print_heading("Whole processes, against a pandas + SciPy script")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "x.csv")
        for size in (100, 1_000_000):
            np.savetxt(path, 20 * rng.weibull(1.7, size), "%.8g", header="x", comments="")
            commands = (
                [*POSTERITY, "fit", path, "--family", "weibull"],
                [sys.executable, "-c", _SCIPY_SCRIPT, path],
            )
            measured, peer, comparison = time_processes(*commands, [*POSTERITY, "compare", path], repeat=4)
            print_row(
                f"posterity fit, {size:,} rows",
                measured.seconds,
                peer.seconds,
                faster=4 if size == 100 else 2,
            )
            print_row(f"posterity compare, {size:,} rows", comparison.seconds)
