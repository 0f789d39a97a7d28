"""Suggest a better model from the way in which the data deviate from the fit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.errors import Message, Option
from posterity.measurements.data.summary import RowKind
from posterity.measurements.diagnostics.likelihood_ratios import CUTS
from posterity.measurements.diagnostics.rank_masses import RANGE_ENDS, RANGE_STARTS, RankMasses
from posterity.measurements.diagnostics.ranks import Ranks
from posterity.measurements.model.model import Model

BINARY_RESPONSE_REMEDY = "all values are 0 or 1: use bernoulli, which with a formula is logistic regression"

# The families to suggest for data that are more right-skewed, more left-skewed, or heavier-tailed.
_ALTERNATIVE_FAMILIES = {
    "normal": ("lognormal gamma pearson3", "weibull pearson3", "student_t"),
    "logistic": ("lognormal gamma pearson3", "weibull pearson3", "student_t"),
    "laplace": ("lognormal gamma pearson3", "weibull pearson3", "student_t"),
    "student_t": ("lognormal gev", "weibull pearson3", "laplace"),
    "cauchy": ("lognormal gev", "student_t", "student_t"),
    "uniform": ("normal gamma", "normal weibull", "normal"),
    "lognormal": ("log_pearson3 weibull3", "weibull gamma", "loglogistic"),
    "loglogistic": ("lognormal log_pearson3", "weibull gamma", "log_pearson3"),
    "weibull": ("lognormal gamma weibull3", "gamma log_pearson3", "loglogistic"),
    "weibull3": ("lognormal log_pearson3", "log_pearson3", "loglogistic"),
    "gamma": ("lognormal log_pearson3", "weibull", "loglogistic"),
    "exponential": ("weibull gamma lognormal",) * 3,
    "gumbel": ("gev log_pearson3", "gev", "gev"),
    "gev": ("log_pearson3 lognormal", "pearson3 weibull", "student_t loglogistic"),
    "gpd": ("lognormal weibull", "weibull gamma", "lognormal"),
    "pearson3": ("log_pearson3 gev", "gev", "student_t"),
    "log_pearson3": ("gev", "gev", "loglogistic"),
}
_POSITIVE_FAMILIES = {"lognormal", "gamma", "weibull", "weibull3", "loglogistic", "log_pearson3"}
_LATE_CUT_INDICES = np.searchsorted(CUTS, [0.69, 0.89])  # bound the last part of a life test's visible range
_OUTLIER_TAILS = (1e-3, 0.01)  # outliers are in the first tail, with few other values in the second
_MIN_KELLY_SKEWNESS = 0.2  # computed from the deciles; the value for a lognormal with sigma 0.3
_MIN_ZERO_COUNT = 2.5  # one or two zeros may result from rounding
_MAX_SMALL_COUNT = 30  # larger integers beside many zeros may be rounded amounts
_MAX_REPORTED_DISPERSION = 4  # ranks round to 1 past 8 sd, so larger values are underestimated


class _MixtureOption(Option):
    def format_for_python(self) -> str:
        return f'po.mixture("{self.value}", 2)'

    def format_for_command(self) -> str:
        return f"--family {self.value} --components 2"


class MisfitFeatures(NamedTuple):
    """How one group's values deviate from its fit, mostly measured on the normal scores of their ranks.

    Attributes:
        dispersion: the root mean square of the scores, divided by its expected value.
        skew, kurtosis: those of the scores, minus their expected values.
        bimodal: a central range is nearly empty, with many values on each side.
        cure_fraction: failures stopped while many units were still right-censored.
        outliers: a few values are extreme, and the rest are concentrated.
        max_count: the largest value if all are non-negative integers, and else infinity.
    """

    dispersion: float
    skew: float
    kurtosis: float
    bimodal: bool
    cure_fraction: bool
    outliers: bool
    extra_zeros: bool
    positive: bool
    max_count: float


def compute_misfit_features(
    model: Model,
    group_indices: np.ndarray,
    ranks: Sequence[Ranks],
    masses: RankMasses,
    zero_fractions: np.ndarray,
) -> Iterator[MisfitFeatures]:
    """Yield the features of each group. `zero_fractions` has two rows: observed and expected."""
    midpoints = np.clip((masses.expected[:, 1:] + masses.expected[:, :-1]) / 2, 1e-10, 1 - 1e-10)
    observed, expected = (_compute_moments(special.ndtri(midpoints), np.diff(cdf)) for cdf in masses[2:])
    dispersion = observed[0] / expected[0]
    if len(ranks) == 1 and not model.family.discrete:  # the cells are too coarse for a reported factor
        scores = special.ndtri(np.clip(ranks[0].low / 2 + ranks[0].high / 2, 1e-16, 1 - 1e-16))
        dispersion = np.sqrt(np.vecdot(scores**2, ranks[0].weights) / ranks[0].weights.sum(axis=1))

    range_mass, range_probability, divergence = masses.compare_ranges()
    bimodal = np.minimum(masses.observed[:, RANGE_STARTS], 1 - masses.observed[:, RANGE_ENDS]) > 0.1
    bimodal &= (
        (range_probability > 0.15)
        & (range_mass < 0.5 * range_probability)
        & (divergence > 0.4 * divergence.max(axis=1)[:, None])
    )
    late_observed, late_expected = (
        np.diff(cdf[:, _LATE_CUT_INDICES])[:, 0] for cdf in (masses.observed, masses.expected)
    )
    cure_fraction = (late_observed < 0.6 * late_expected) & (masses.observed[:, _LATE_CUT_INDICES[1]] < 0.95)
    cure_fraction &= (RowKind.ABOVE, 1) in model.batch.tables
    extreme_mass, tail_mass = (
        np.vecdot(np.diff(masses.imputed), np.abs(midpoints - 0.5) > 0.5 - tail) for tail in _OUTLIER_TAILS
    )
    outliers = (
        (extreme_mass > 0.5 * tail_mass)
        & (extreme_mass > 1e-6)
        & (extreme_mass < 0.1)
        & (observed[2] - expected[2] > 2)
    )
    skew, kurtosis = (observed - expected)[1:]
    if model.family.support.low < 0 and not model.batch.column_names:
        # Extreme values are not outliers if the central 80% is skewed in the same direction.
        low, median, high = model.batch.raw_sample.quantiles(np.array([0.1, 0.5, 0.9]))[:, group_indices]
        skewed_body = np.sign(skew) * (high + low - 2 * median) > _MIN_KELLY_SKEWNESS * (high - low)
        outliers, kurtosis = outliers & ~skewed_body, kurtosis * ~skewed_body
    extra_zeros = zero_fractions[0] > 1.1 * zero_fractions[1] + (0.01 if model.family.discrete else 0.05)
    extra_zeros &= zero_fractions[0] * model.batch.n[group_indices] > _MIN_ZERO_COUNT
    values = model.batch.raw_sample.x[group_indices]
    positive = values[:, 0] > 0
    max_count = np.where((values[:, 0] >= 0) & (values % 1 == 0).all(axis=1), values[:, -1], np.inf)
    fields = dispersion, skew, kurtosis, bimodal.any(axis=1), cure_fraction, outliers, extra_zeros, positive
    return map(MisfitFeatures._make, zip(*(field.tolist() for field in (*fields, max_count)), strict=True))


def _compute_moments(scores: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the root mean square, the skewness and the kurtosis of each group's `scores`."""
    centred = scores - np.vecdot(scores, masses)[:, None]
    second, third, fourth = (np.vecdot(centred**power, masses) for power in (2, 3, 4))
    return np.array([np.sqrt(np.vecdot(scores**2, masses)), third / second**1.5, fourth / second**2])


def suggest_remedy(model: Model, features: MisfitFeatures) -> Message:
    """Return the change of model or data that `features` suggest."""
    family, specification = model.family, model.specification
    pairs = zip(family.parameters, specification.terms, strict=True)
    fixed = [
        (parameter, term.parameter.name)
        for parameter, term in pairs
        if not term.coefficients
        and parameter.has_intercept
        and parameter.role is not Role.KNOWN
        and parameter.fixed_value is None
    ]
    fixed_scales = [name for parameter, name in fixed if parameter.width_power == 1]
    if fixed_scales and not 0.9 < features.dispersion < 1.1 and not features.outliers:
        factor = (
            f"about {features.dispersion:.2g}"
            if features.dispersion < _MAX_REPORTED_DISPERSION
            else f"over {_MAX_REPORTED_DISPERSION}"
        )
        return Message(
            f"they scatter {factor} times as widely as the known {fixed_scales[0]} allows: "
            f"correct it, or leave {fixed_scales[0]} to be estimated"
        )
    if fixed and not features.outliers:
        return Message(f"check the known {fixed[0][1]}, or leave it to be estimated")
    if family.discrete:
        return _suggest_count_remedy(model, features)
    if features.max_count == 1:
        return Message(BINARY_RESPONSE_REMEDY)
    if features.extra_zeros and not family.atom:
        if features.max_count <= _MAX_SMALL_COUNT:
            return Message("they look like counts: try poisson or negative_binomial")
        return Message("the zeros are a class of their own: try ", Option("zeros", True))
    alternatives = _suggest_families(model, features)
    if features.cure_fraction and "p_cured" not in family.names:
        suffix = f", or {alternatives}" if alternatives else ""
        return Message("some units may never fail: try ", Option("cured", True), suffix)
    if features.bimodal and not features.outliers and family.name in _ALTERNATIVE_FAMILIES:
        mixture = _MixtureOption(
            "family", "normal" if family.regularity is Regularity.BOUNDED else family.name
        )
        return Message("they may mix two populations: fit each by itself, or try ", mixture)
    if features.outliers:
        return Message(
            "a few lie far from the rest: check them", f", or try {alternatives}" * bool(alternatives)
        )
    return Message(f"try {alternatives}, or " * bool(alternatives), "let compare rank other families")


def _suggest_families(model: Model, features: MisfitFeatures) -> str:
    """Return up to two families that deviate from the fitted one as the data do, joined by "or"."""
    right_skewed, left_skewed, heavy_tailed = _ALTERNATIVE_FAMILIES.get(model.family.name, ("",) * 3)
    # The standard error of a skewness is half that of a kurtosis, and skewed data have some kurtosis too.
    symmetric = features.outliers or abs(features.kurtosis) > 2 * abs(features.skew) + 2 * features.skew**2
    candidates = (
        (heavy_tailed if features.kurtosis > 0 else "")
        if symmetric
        else right_skewed
        if features.skew > 0
        else left_skewed
    )
    if symmetric and features.kurtosis < 0 and model.family.support.low < 0:
        candidates = "normal uniform"
    names = [name for name in candidates.split() if features.positive or name not in _POSITIVE_FAMILIES]
    return " or ".join([name for name in names if name != model.family.name][:2])


def _suggest_count_remedy(model: Model, features: MisfitFeatures) -> Message:
    name = model.family.name
    zero_inflated = features.extra_zeros and "p_zero" not in model.family.names
    zeros_suffix = (", or ", Option("zeros", True), " for the extra zeros") if zero_inflated else ()
    if features.dispersion < 1 and not zero_inflated:
        return Message("they vary less than it allows: try binomial, or normal")
    if name.startswith(("poisson", "geometric")):
        return Message("they vary more than it allows: try negative_binomial", *zeros_suffix)
    if name.startswith("binomial"):
        remedy = (
            ("add a predictor, or (1 | row) with a column that numbers the rows",)
            if model.specification.formulas
            else ("try scipy.stats.betabinom, or ", Option("pooled"))
        )
        return Message("the probability differs from row to row: ", *remedy)
    if zero_inflated:
        return Message("there are extra zeros: try ", Option("zeros", True))
    return Message("they may mix several populations, or lack a predictor")
