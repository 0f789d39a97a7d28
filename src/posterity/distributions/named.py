"""The registry of families by name."""

from posterity.distributions import composed, discrete, extremes, location, pearson, positive, uniform
from posterity.distributions.categorical import Categorical, Ordinal
from posterity.distributions.family import Family
from posterity.errors import InputError, build_unknown_error

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        location.Normal(),
        positive.LogNormal(),
        location.StudentT(),
        location.Cauchy(),
        location.Laplace(),
        location.Logistic(),
        extremes.Gumbel(),
        extremes.GEV(),
        extremes.GPD(),
        positive.Exponential(),
        positive.GammaFamily(),
        positive.Weibull(),
        positive.LogLogistic(),
        positive.BetaFamily(),
        uniform.Uniform(),
        discrete.Poisson(),
        discrete.NegativeBinomial(),
        discrete.Bernoulli(),
        discrete.Geometric(),
        discrete.Binomial(),
    )
}

# Their threshold or skew is weakly identified in most samples, so `compare` omits them by default.
OPT_IN_FAMILIES: dict[str, Family] = {
    family.name: family for family in (composed.Weibull3(), pearson.Pearson3(), pearson.LogPearson3())
}
_ALL_FAMILIES = FAMILIES | OPT_IN_FAMILIES | {"ordinal": Ordinal(), "categorical": Categorical()}
EXCEEDANCE_FAMILIES = ("gpd", "exponential")  # for values above a threshold
EXTREME_VALUE_FAMILIES = ("gev", "gumbel", "gpd", "pearson3", "log_pearson3")

_FOREIGN_NAMES = {  # those of R's glm, glmmTMB and brms, of statsmodels and of SciPy
    "gaussian": "normal",
    "quasipoisson": "negative_binomial, which allows for overdispersion",
    "quasibinomial": "binomial with (1 | row) for overdispersion, or beta for proportions",
    "nbinom2": "negative_binomial",
    "cumulative": "ordinal",
    "multinomial": "categorical",
    "ols": "normal",
    "logit": "bernoulli for logistic regression",  # the nearest name, logistic, is a continuous family
    "probit": "bernoulli with the link probit",
    "cox": "weibull, a parametric model with proportional hazards",
    "t": "student_t",
    "nbinom": "negative_binomial",
    "negbin": "negative_binomial",
    "genextreme": "gev, whose xi is SciPy's -c",
    "genpareto": "gpd",
    "lp3": "log_pearson3",
}


def get_family(name: str) -> Family:
    """Return the family called `name`, ignoring letter case."""
    if family := _ALL_FAMILIES.get(name) or _ALL_FAMILIES.get(name.strip().lower().replace("-", "_")):
        return family
    if equivalent := _FOREIGN_NAMES.get(name.strip().lower()):
        raise InputError(f"there is no family {name!r}; use {equivalent}")
    if name.startswith(("scipy.", "stats.")):
        raise InputError(f"there is no family {name!r:.60}; pass fit SciPy's object itself, without quotes")
    raise build_unknown_error("family", name, _ALL_FAMILIES)
