"""Initialise a curve on one group's rows: the least-squares search, and default priors around its result."""

import math
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.distributions.priors import FLAT, RECIPROCAL, NormalPrior, Prior
from posterity.distributions.sample import WeightedSample
from posterity.errors import InputError, Message, Option
from posterity.measurements.curves.covariance import compute_covariance_factor
from posterity.measurements.curves.dose_response import check_transition, check_trend
from posterity.measurements.curves.least_squares import LeastSquaresProblem
from posterity.measurements.curves.search import generate_trial_values
from posterity.measurements.model.terms.base import Term, TermContext
from posterity.measurements.model.terms.curve import CurveInitialization, CurveTerm
from posterity.measurements.model.terms.curve_noise import (
    MAX_SEARCH_ROWS,
    CurveRows,
    compute_residuals,
    search_rows,
)
from posterity.measurements.model.terms.curve_validation import (
    check_curve_rows,
    compute_dose_response_p_value,
)
from posterity.numerics import Numeric

# A default prior's sd is the larger of these multiples of the estimate's magnitude and standard error.
_PRIOR_MAGNITUDES, _PRIOR_STANDARD_ERRORS = 3.0, 50.0
_LOG_PRIOR_SD = 5.0  # of a default prior on a logarithm
_MAX_Z_TO_CONSTRAIN_SIGN = 20.0  # further from zero, no integration method reaches the reflected mode
_AMPLITUDE_RELATIVE_ERROR = 0.25  # above which an amplitude gets a prior on its logarithm
_SCALE_RELATIVE_ERROR = 0.15  # likewise for a positive nonlinear parameter

_SEARCH_WARNING = Message(
    "the residuals follow a pattern, so either this curve does not describe the data or the search missed "
    "its best fit; look at the plot, and try a ",
    Option("start"),
    code="search",
)


@dataclass(frozen=True)
class _LogScalePrior(NormalPrior):
    """Normal in the logarithm. It affects the posterior, but not the MAP."""

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric]:
        return 0.0, super().logpdf_on_link_scale(q, domain)[1]


class SearchedCurveTerm(CurveTerm):
    """A curve that finds its own starting values and default priors, once for each group."""

    def check_rows(self, low: np.ndarray, columns: Mapping[str, np.ndarray], is_used: np.ndarray) -> None:
        check_curve_rows(self, low, columns, is_used)

    def initialize(self, context: TermContext) -> tuple[Term, dict[str, Prior]]:
        if self.initialization or self.is_constant:
            return self, {}
        key = self, context.data.get_label(context.batch.groups[0])
        rows, fit = context.cache.get(key) or (_sample_rows(context, self), None)
        curve, priors = self.initialize_on_rows(context, rows, fit)
        context.cache[key] = rows, curve.initialization
        return curve, priors

    def initialize_on_rows(
        self, context: TermContext, rows: CurveRows, fit: CurveInitialization | None = None
    ) -> tuple[CurveTerm, dict[str, Prior]]:
        """Do as `initialize` on these `rows`. An earlier `fit` of them saves the search."""
        batch, family, curve = context.batch, context.family, copy(self)
        start = _choose_start(context, self)
        bounds = [c.search_range.intersect(context.priors[c.name].support) for c in self.coefficients]
        low, high = np.reshape(bounds, (-1, 2)).T
        problem = LeastSquaresProblem(self.evaluate_curve, rows.x, rows.y, np.sqrt(rows.weights), low, high)
        trial_values = generate_trial_values(problem, start)
        self.validate_function(problem.x, trial_values)
        if _is_constant(self, problem, trial_values):
            priors, sample = _make_constant(curve, context), batch.sample
        else:
            fit = fit or _search_curve(context, self, rows, problem, start)
            is_whole = rows.is_complete and batch.exact_only and not batch.summary.condensed
            is_likelihood = is_whole and family.is_gaussian and self.range == REAL
            curve.initialization = fit = fit._replace(is_likelihood=is_likelihood)
            priors = _constrain_and_build_priors(curve, fit, context.chosen)
            curve.residuals = [
                compute_residuals(context, self, rows, y) for y in problem.compute_curves(fit.minima.values)
            ]
            curve.warnings, sample = [_SEARCH_WARNING] * fit.minima.may_be_local, curve.residuals[0]
            if sample is not batch.sample:
                index = context.terms.index(self)
                curve.initial_levels = [
                    float(family.start(residuals)[index][0]) for residuals in curve.residuals
                ]
            # A grid is fast and exact in few dimensions, unless the linear parameters form a curved ridge.
            searched, linear = fit.minima.problem.nonlinear, fit.minima.problem.linear
            has_ridge = not is_likelihood and (len(linear) > 1 or not searched)
            curve.max_grid_dimensions = (3 if searched else 4) - has_ridge
        return curve, priors | _build_noise_priors(context, sample)


def _sample_rows(context: TermContext, curve: CurveTerm) -> CurveRows:
    summary = context.data.sample_group(context.batch.groups[0], MAX_SEARCH_ROWS)
    return CurveRows.from_summary(summary, curve, context.family)


def _search_curve(
    context: TermContext,
    curve: CurveTerm,
    rows: CurveRows,
    problem: LeastSquaresProblem,
    start: np.ndarray,
) -> CurveInitialization:
    names = [coefficient.name for coefficient in curve.coefficients]
    if curve.start.keys() >= {*names} and not np.isfinite(problem.compute_curves(start[None])).all():
        raise InputError(
            f"the curve returns NaN or infinity at the start {curve.start}; start where it is defined"
        )
    # A sample of the rows could miss a trend that all of them show.
    p_value = compute_dose_response_p_value(context, curve, rows) if rows.is_complete else 0.0
    check_trend(p_value)
    minima, noise = search_rows(context, curve, rows, problem, start)
    check_transition(p_value, problem.x[0], problem.compute_curves(minima.values[:1])[0])
    curve.validate_function(problem.x, minima.values)
    factors, is_determined = zip(
        *(compute_covariance_factor(minima.problem, values, noise) for values in minima.values), strict=True
    )
    kept = [k for k in range(len(factors)) if k == 0 or is_determined[k]]  # drop unidentified modes
    minima = minima._replace(values=minima.values[kept])
    return CurveInitialization(minima, np.array(factors)[kept], noise, is_determined[0], False)


def _is_constant(curve: CurveTerm, problem: LeastSquaresProblem, values: np.ndarray) -> bool:
    """Return whether the curve is just its one coefficient, at the data and beyond them."""
    if len(curve.coefficients) != 1 or curve.parameter.log_base != math.e:
        return False
    with suppress(InputError):
        tables = (problem._replace(x=x).compute_curves(values) for x in (problem.x, 1.7 * problem.x + 0.3))
        return all((curve_values == values).all() for curve_values in tables)
    return False


def _make_constant(curve: CurveTerm, context: TermContext) -> dict[str, Prior]:
    """Make the curve's coefficient the family's parameter, as in a plain fit, and return its prior."""
    name, sample = curve.coefficients[0].name, context.batch.sample
    curve.coefficients = (curve.parameter._replace(name=name, domain=curve.range, default_prior=FLAT),)
    curve.is_constant, curve.regularity = True, Regularity.SMOOTH
    level = float(
        np.nan_to_num(context.family.start(sample)[context.family.names.index(curve.parameter.name)][0])
    )
    width = _LOG_PRIOR_SD
    if curve.range == REAL:
        (origin,), (unit,) = context.batch.units
        sd = max(float(sample.compute_moments(sample.x)[1][0]), 1.0)
        width = max(
            _PRIOR_MAGNITUDES * abs(level + origin / unit), _PRIOR_STANDARD_ERRORS * sd / np.sqrt(sample.n[0])
        )
    return {name: NormalPrior(level, width, vague=True)}


def _choose_start(context: TermContext, curve: CurveTerm) -> np.ndarray:
    """Return the user's start, or else the medians of their priors or their function's defaults."""
    chosen = {name: context.priors[name] for name in context.chosen}
    medians = {name: prior.ppf(0.5) for name, prior in chosen.items() if _is_informative(prior)}  # type: ignore[call-arg]
    given = {**curve.function.defaults, **medians, **curve.start}
    return np.array([given.get(coefficient.name, np.nan) for coefficient in curve.coefficients], float)


def _is_informative(prior: Prior) -> bool:
    """A uniform prior gives only bounds, and its middle means nothing."""
    if prior.distribution is None:
        return False
    low, middle, high = prior.logpdf(prior.ppf(np.array([0.1, 0.5, 0.9])))  # type: ignore[call-arg]
    return not low == middle == high


def _constrain_and_build_priors(
    curve: CurveTerm, initialization: CurveInitialization, chosen: frozenset[str]
) -> dict[str, Prior]:
    """Keep `curve` to one of its equivalent forms, and return vague default priors around its fit."""
    minima = initialization.minima
    best, symmetries, names = minima.values[0], minima.symmetries, [c.name for c in curve.coefficients]
    errors = np.hypot.reduce(initialization.covariance_factors[0], axis=1)
    coefficients, defaults = [], dict[str, Prior]()
    for k, (coefficient, value, error) in enumerate(zip(curve.coefficients, best, errors, strict=True)):
        side = POSITIVE if value > 0 else Link(high=0.0)
        if (
            k in symmetries.signs
            and 0 < abs(value) < _MAX_Z_TO_CONSTRAIN_SIGN * error
            and coefficient.search_range == REAL
        ):
            coefficient = coefficient._replace(search_range=side)
        if (period := symmetries.periods.get(k, 0)) > 8 * error:
            coefficient = coefficient._replace(search_range=Link(value - period / 2, value + period / 2))
        prior = NormalPrior(
            value,
            max(_PRIOR_MAGNITUDES * abs(value), _PRIOR_STANDARD_ERRORS * error),
            coefficient.search_range,
            vague=True,
        )
        is_log_scale = _is_uncertain_amplitude(initialization, k, error) or _is_uncertain_scale(
            initialization, k, error
        )
        if is_log_scale and coefficient.name not in chosen:
            coefficient = coefficient._replace(domain=side, search_range=REAL)
            width = max(_LOG_PRIOR_SD, _PRIOR_STANDARD_ERRORS * error / abs(value))
            prior = _LogScalePrior(float(side.to_coordinate(value)), width, vague=True)
        coefficients.append(coefficient)
        defaults[coefficient.name] = prior

    curve.coefficients, curve.rounding = tuple(coefficients), _estimate_rounding(initialization)
    # For two exchangeable terms, impose an order on the pair of parameters that is best separated.
    pairs = [
        max(swap, key=lambda pair: np.ptp(best[[*pair]]) / errors[[*pair]].sum()) for swap in symmetries.swaps
    ]
    curve.ordered = [(names[i], names[j]) if best[i] < best[j] else (names[j], names[i]) for i, j in pairs]
    return defaults


def _build_noise_priors(context: TermContext, residuals: WeightedSample) -> dict[str, Prior]:
    """Return a vague proper prior, about the family's guess, on any scale of the noise."""
    return {
        term.parameter.name: NormalPrior(
            float(np.nan_to_num(guess, neginf=-36.0)[0]), _LOG_PRIOR_SD, vague=True
        )
        for term, guess in zip(context.terms, context.family.start(residuals), strict=False)
        if term.is_constant and context.priors[term.parameter.name] is RECIPROCAL
    }


def _is_uncertain_amplitude(initialization: CurveInitialization, k: int, error: float) -> bool:
    """Return whether a linear parameter has a certain sign but uncertain magnitude, as a in a*exp(k*year).

    Its magnitude then only compensates for the other parameters. A flat prior would favour those that need
    it large, so the posterior would depend on the origin of x; a prior flat in its logarithm does not.
    """
    problem, value = initialization.minima.problem, abs(initialization.minima.values[0, k])
    if k not in problem.linear or not initialization.is_determined:
        return False
    conditional_error = np.hypot.reduce(initialization.covariance_factors[0, k, : len(problem.linear)])
    return bool(error > _AMPLITUDE_RELATIVE_ERROR * value and 10 * conditional_error < min(error, 2 * value))


def _is_uncertain_scale(initialization: CurveInitialization, k: int, error: float) -> bool:
    """Return whether a parameter must be positive and has a large relative error, as a high ec50 does.

    A flat prior would put most of the mass on large values, where the likelihood is nearly constant.
    """
    problem, best = initialization.minima.problem, initialization.minima.values[0]
    if (
        k in problem.linear
        or not initialization.is_determined
        or not error > _SCALE_RELATIVE_ERROR * best[k] > 0
    ):
        return False
    negated = np.where(np.arange(len(best)) == k, -best, best)
    return bool(problem.low[k] == 0 or np.isnan(problem.compute_curves(negated[None])).any())


def _estimate_rounding(initialization: CurveInitialization) -> float:
    """Return `Term.rounding`, which is large under cancellation, as in a line over timestamps."""
    problem, best = initialization.minima.problem, initialization.minima.values[0]
    curves = problem.compute_curves(best * (1 + 1e-9 * np.eye(len(best) + 1, len(best), -1))) * problem.scale
    size = max(np.abs(curves[0]).max(), np.nan_to_num(np.abs(curves - curves[0]), posinf=0).max() * 1e9)
    return float(np.clip(size / initialization.noise / 100, 1, 1e8))
