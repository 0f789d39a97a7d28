"""Data that a curve cannot describe: impossible rows, and a response that does not depend on the dose."""

from collections.abc import Mapping
from copy import copy, deepcopy

import numpy as np
from scipy import special

from posterity.distributions.links import REAL, UNIT
from posterity.errors import Message, Option, RowError
from posterity.measurements.curves.dose_response import compute_trend_p_value
from posterity.measurements.curves.least_squares import LeastSquaresProblem
from posterity.measurements.curves.search import generate_trial_values
from posterity.measurements.data.rows import PRECISION_WEIGHT
from posterity.measurements.model.terms.base import TermContext
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.terms.curve_noise import CurveRows, get_count_denominators, get_known_scale

_PROBE_ROWS = 16  # whose scales set the trial parameter values


def check_curve_rows(
    curve: CurveTerm, low: np.ndarray, columns: Mapping[str, np.ndarray], is_used: np.ndarray
) -> None:
    """Raise `RowError` for a negative dose, or for a value that is impossible whatever the parameters.

    Args:
        low: the lower limit of each row's value.
    """
    if curve.function.is_dose_response and not curve.function.dose_scale:
        doses = columns[curve.predictors[0]]
        for index in np.flatnonzero(is_used & (doses < 0))[:1]:
            cause = f"a dose cannot be negative, but x is {doses[index]:g}; for logarithms of doses, add "
            raise RowError(Message(cause, Option("dose_scale", "log10")), index)
    indices = np.flatnonzero(is_used & (low > curve.range.low)) if curve.range != REAL else np.empty(0, int)
    if not len(indices):
        return
    x = np.array([columns[name][indices] for name in curve.columns])
    for index in indices[_find_structural_zeros(curve, x, low[indices])][:1]:
        location = ", ".join(f"{columns[name][index]:g}" for name in curve.predictors)
        raise RowError(
            f"the curve is {curve.range.low:g} at x = {location} for all parameter values, so under this "
            f"noise the value {low[index]:g} is impossible there; drop the row, mark it as left-censored, "
            "or add a baseline to the curve",
            index,
        )


def _find_structural_zeros(curve: CurveTerm, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the indices of the rows at which every trial curve that is defined equals `curve.range.low`."""
    curve = copy(curve)
    curve.function = deepcopy(curve.function)  # validation changes its state, and threads share it
    low, high = np.reshape([coefficient.search_range for coefficient in curve.coefficients], (-1, 2)).T
    probe = LeastSquaresProblem(curve.evaluate_curve, x, y, np.ones(len(y)), low, high).thin_rows(_PROBE_ROWS)
    trial_values = generate_trial_values(probe, np.full(len(low), np.nan))
    curve.validate_function(probe.x, trial_values)
    indices, was_zero = np.arange(len(y)), np.zeros(len(y), bool)
    for values in trial_values:
        curve_values = np.broadcast_to(
            curve.evaluate_curve(x[:, indices], list(values[:, None])), indices.shape
        )
        was_zero[indices] |= curve_values == curve.range.low
        indices = indices[(curve_values == curve.range.low) | np.isnan(curve_values)]
        if not len(indices):
            break
    return indices[was_zero[indices]]


def compute_dose_response_p_value(context: TermContext, curve: CurveTerm, rows: CurveRows) -> float:
    """Return the p-value of the trend test that suits the noise, or 0 if the model needs no trend."""
    has_free_ec50 = any(coefficient.name == "ec50" for coefficient in curve.coefficients)
    if not (curve.function.is_dose_response and has_free_ec50) or "ec50" in context.chosen:
        return 0.0
    doses, y, counts = rows.x[0], rows.y, rows.weights
    if context.family.discrete:  # the score test of the binomial or the Poisson model
        denominators = get_count_denominators(context, rows) + np.zeros(len(y))
        mean = (counts @ y) / (counts @ denominators)
        variance = mean * (1 - mean) if curve.range == UNIT else mean
        return compute_trend_p_value(doses, y / denominators, counts, variance / denominators)
    precisions = rows.known.get(PRECISION_WEIGHT, 1.0)
    if (scale := get_known_scale(context, curve, rows)) is not None:
        return compute_trend_p_value(
            doses, y, counts, np.broadcast_to(scale**2, y.shape), precisions=precisions
        )
    # An outlier or skewed noise can mask a trend in the values, but not in their normal scores.
    level_indices = np.unique(y, return_inverse=True)[1]
    level_counts = np.bincount(level_indices, counts)
    scores = special.ndtri((np.cumsum(level_counts) - level_counts / 2) / counts.sum())[level_indices]
    return min(compute_trend_p_value(doses, values, counts, precisions=precisions) for values in (y, scores))
