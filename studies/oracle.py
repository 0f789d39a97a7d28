"""Each family as SciPy has it, and its posterior by brute force, sharing no code with the package."""

import numpy as np
from scipy import special, stats

SCIPY = {
    "normal": lambda mu, sigma: stats.norm(mu, sigma),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "student_t": lambda df, loc, scale: stats.t(df, loc, scale),
    "cauchy": lambda loc, scale: stats.cauchy(loc, scale),
    "laplace": lambda loc, scale: stats.laplace(loc, scale),
    "logistic": lambda loc, scale: stats.logistic(loc, scale),
    "gumbel": lambda loc, scale: stats.gumbel_r(loc, scale),
    "gev": lambda loc, scale, xi: stats.genextreme(-xi, loc, scale),
    "gpd": lambda scale, xi: stats.genpareto(xi, 0, scale),
    "exponential": lambda rate: stats.expon(0, 1 / rate),
    "gamma": lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    "weibull": lambda shape, scale: stats.weibull_min(shape, 0, scale),
    "loglogistic": lambda shape, scale: stats.fisk(shape, 0, scale),
    "beta": lambda alpha, beta: stats.beta(alpha, beta),
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "poisson": lambda rate: stats.poisson(rate),
    "negative_binomial": lambda mean, size: stats.nbinom(size, size / (size + mean)),
    "bernoulli": lambda p: stats.bernoulli(p),
    "geometric": lambda p: stats.geom(p),
    "binomial": lambda p, trials=12: stats.binom(trials, p),
}

TRUTHS = {
    "normal": {"mu": 10.0, "sigma": 2.0},
    "lognormal": {"mu": 1.0, "sigma": 0.7},
    "student_t": {"df": 4.0, "loc": 10.0, "scale": 2.0},
    "cauchy": {"loc": 10.0, "scale": 2.0},
    "laplace": {"loc": 10.0, "scale": 2.0},
    "logistic": {"loc": 10.0, "scale": 2.0},
    "gumbel": {"loc": 10.0, "scale": 2.0},
    "gev": {"loc": 10.0, "scale": 2.0, "xi": 0.1},
    "gpd": {"scale": 2.0, "xi": 0.15},
    "exponential": {"rate": 0.5},
    "gamma": {"shape": 2.5, "rate": 0.5},
    "weibull": {"shape": 1.7, "scale": 20.0},
    "loglogistic": {"shape": 3.0, "scale": 20.0},
    "beta": {"alpha": 2.0, "beta": 5.0},
    "uniform": {"low": 2.0, "high": 9.0},
    "poisson": {"rate": 3.7},
    "negative_binomial": {"mean": 6.0, "size": 2.0},
    "bernoulli": {"p": 0.35},
    "geometric": {"p": 0.25},
    "binomial": {"p": 0.35},
}

COUNTS = ("poisson", "negative_binomial", "bernoulli", "geometric", "binomial")


def get_fit_options(family):
    """Return the options that a family needs besides its data."""
    return {"fixed": {"trials": 12}} if family == "binomial" else {}


def simulate(family, size, rng, /, **overrides):
    return SCIPY[family](**TRUTHS[family] | overrides).rvs(size, random_state=rng).astype(float)


def compute_log_density(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution, "logpmf") else distribution.logpdf(x)


def compute_log_likelihood(family, values, x, is_censored=None):
    """Sum over `x`; where `is_censored` is true the real value is beyond the one recorded."""
    distribution = SCIPY[family](**values)
    is_censored = np.zeros(len(x), bool) if is_censored is None else is_censored
    rows, counts = np.unique(np.column_stack([x, is_censored]), axis=0, return_counts=True)
    with np.errstate(all="ignore"):
        if not any(map(np.ndim, values.values())):
            return (
                compute_log_density(distribution, x[~is_censored]).sum()
                + distribution.logsf(x[is_censored]).sum()
            )
        return sum(
            count * (distribution.logsf(value) if censored else compute_log_density(distribution, value))
            for (value, censored), count in zip(rows, counts, strict=True)
        )


def compute_default_log_prior(family, name, value):
    if name in ("shape", "alpha", "beta"):
        return stats.lognorm(5).logpdf(value)
    if name == "size":
        return stats.lognorm(2.5).logpdf(value)
    if name == "df":
        return np.where(value > 0.5, stats.lognorm(1.5, scale=np.exp(1.6)).logpdf(value), -np.inf)
    if name == "xi":
        return stats.truncnorm(-2, 4, 0, 0.5).logpdf(value)
    if name in ("sigma", "scale", "mean", "rate"):
        return -np.log(value) * (0.5 if family == "poisson" else 1)
    return 0 * value


class BruteForce:
    """The posterior on a dense rectangular grid, each point standing for the cell around it."""

    def __init__(self, edges, log_posterior):
        self.edges = edges
        midpoints = [
            np.sqrt(e[1:]) * np.sqrt(e[:-1]) if e[0] > 0 else (e[1:] + e[:-1]) / 2 for e in edges.values()
        ]
        widths = [
            m * np.diff(np.log(e)) if e[0] > 0 else np.diff(e)
            for m, e in zip(midpoints, edges.values(), strict=True)
        ]
        self.values = dict(zip(edges, np.ix_(*midpoints), strict=True))
        with np.errstate(all="ignore"):
            log_mass = log_posterior(self.values) + sum(np.ix_(*map(np.log, widths)))
        log_mass = np.where(np.isfinite(log_mass), log_mass, -np.inf)
        self.log_evidence = special.logsumexp(log_mass)
        self.mass = np.exp(log_mass - self.log_evidence)

    @classmethod
    def from_fit(cls, fit, log_posterior, size):
        """Build a grid that covers the posterior of `fit` and extends well beyond it."""
        edges = {}
        for name in fit.parameters:
            low, high = fit[name].support()
            quantiles = fit[name].ppf(special.ndtr(np.linspace(-5, 5, size)))
            margins = (quantiles[-1] - quantiles[0]) * np.geomspace(0.02, 5, size // 10)
            points = np.concatenate(
                [
                    quantiles[0] - margins,
                    quantiles,
                    quantiles[-1] + margins,
                    np.linspace(*quantiles[[size // 4, -size // 4]], size // 4),
                ]
            )
            edges[name] = np.unique(points[(points > max(low, -1e150)) & (points < min(high, 1e150))])
        return cls(edges, log_posterior)

    def cdf(self, name, x):
        axis = list(self.edges).index(name)
        mass = self.mass.sum(axis=tuple(k for k in range(self.mass.ndim) if k != axis))
        scores = special.ndtri(np.clip(np.append(0, np.cumsum(mass)), 1e-15, 1 - 1e-15))
        return special.ndtr(np.interp(x, self.edges[name], scores))

    def measure_error(self, fit):
        """Return the largest error of a median or a limit of a 95% interval, as a normal score."""
        probabilities = np.array([0.025, 0.5, 0.975])
        return max(
            np.abs(
                special.ndtri(self.cdf(name, fit[name].ppf(probabilities))) - special.ndtri(probabilities)
            ).max()
            for name in fit.parameters
        )


def build_default_posterior(fit, x, is_censored=None, size=None):
    """Return the brute-force posterior of the same data."""

    def compute_log_posterior(values):
        prior = sum(compute_default_log_prior(fit.family, name, value) for name, value in values.items())
        return prior + compute_log_likelihood(fit.family, values, x, is_censored)

    return BruteForce.from_fit(
        fit, compute_log_posterior, size or {1: 2000, 2: 300, 3: 70}[len(fit.parameters)]
    )
