"""Leave-one-out cross-validation by importance sampling, with a refit for each influential row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.display.progress import with_progress
from posterity.distributions.hooks import Regularity
from posterity.errors import InputError, Message, NoAnswerError
from posterity.inference.moment_matching import count_moments, tilt_weights
from posterity.inference.posterior import DENSE_SAMPLE_SIZE
from posterity.measurements.data.input_rows import InputRows, collect_input_rows
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.pointwise import Draws, PointwiseLikelihood
from posterity.measurements.posterior.analysis import solve_model

_BUDGET_EVALUATIONS, _REFIT_EVALUATIONS = 3e7, 1e7
_SMALL_SAMPLE_SIZE = 2**12  # for many rows, since weighting each point costs a pass over them
# The sampling error of the elpd is about sqrt(dimension / points), however many rows there are.
_POINTS_PER_DIMENSION, _MIN_POINTS_RANGE = 8, (64, 512)
_POINTS_PER_MOMENT, _MIN_TILTED_POINTS = 6, 256
_MAX_TILTED_INFLUENCE = 0.02  # a row's contribution to the effective number of parameters
_INFLUENTIAL_EVALUATIONS = 2**21  # the other rows get these, or as many points as without tilting
# A row is refitted if its importance weights keep less than this share of the effective sample size.
_MIN_EFFICIENCY = 0.05
_MAX_REFITS, _MAX_REFITTED_ROWS = 30, 1_000_000  # the latter over all refits together


class LeaveOneOut(NamedTuple):
    """Arrays have an entry for each of `rows`, and describe one repeat of it.

    Attributes:
        log_densities: of each row, given all the other rows.
        fitted_log_densities: the same, given all the rows.
    """

    rows: InputRows
    log_densities: np.ndarray
    fitted_log_densities: np.ndarray
    is_refitted: np.ndarray
    warnings: tuple[Message, ...]


def collect_fitted_rows(fit: Fitted) -> InputRows:
    """Return the rows of `fit`, if they are observations with a likelihood."""
    data = fit.analysis.data
    if fit.specification.weight_type == "sampling":
        raise InputError(
            "a fit with sampling weights has no likelihood of its rows; test_terms() compares its terms"
        )
    rows = collect_input_rows(data, data.get_label(fit.model.batch.groups[fit.group_index]))
    if (rows.weights % 1).any() and not rows.summary.condensed:
        raise InputError("rows are left out one at a time, so the weights must be whole numbers")
    return rows


@np.errstate(all="ignore")
@with_progress("Cross-validating")
def leave_one_out(fit: Fitted) -> LeaveOneOut:
    rows = collect_fitted_rows(fit)
    likelihood = PointwiseLikelihood(fit, rows)
    count = _count_points(likelihood)
    draws = likelihood.get_draws(DENSE_SAMPLE_SIZE if count > _SMALL_SAMPLE_SIZE else _SMALL_SAMPLE_SIZE)
    log_densities, fitted_log_densities, efficiencies = _estimate_rows(likelihood, draws, count)
    is_refitted = np.zeros(rows.row_count, bool)
    efficiencies[_find_support_limits(likelihood, draws.thin(count))] = 0

    influential = np.flatnonzero(efficiencies < _MIN_EFFICIENCY)
    influential = influential[efficiencies[influential].argsort()]
    refit_count = 0 if rows.summary.condensed else min(_MAX_REFITS, _MAX_REFITTED_ROWS // rows.row_count)
    for row in influential[:refit_count].tolist():
        if (value := _refit_without_row(fit, rows, row)) is not None:
            log_densities[row], is_refitted[row] = value, True
    unresolved, warnings = influential[~is_refitted[influential]], []
    if len(unresolved):
        example = f", such as the row at index {unresolved[0]}," if rows.is_ordered else ""
        text = (
            f"{len(unresolved):,} of the rows{example} decide the fit so much that their predictions "
            "from the others are unreliable, so the elpd is too high; add rows like them, or use fewer terms"
        )
        warnings.append(Message(text, code="influential_rows"))
    return LeaveOneOut(rows, log_densities, fitted_log_densities, is_refitted, tuple(warnings))


def _estimate_rows(likelihood: PointwiseLikelihood, dense: Draws, max_points: int) -> np.ndarray:
    """Return `_average_likelihoods`, using fewer points for independent rows that have little influence.

    Such a row's likelihood is nearly quadratic in the coefficients, so a few points with the posterior's
    mean and covariance average it accurately.
    """
    fit, rows, draws = likelihood.fit, likelihood.rows, dense.thin(max_points)
    count = max(_POINTS_PER_MOMENT * count_moments(len(draws.points)), _MIN_TILTED_POINTS)
    if fit.specification.latent_blocks or 2 * count > len(draws.weights):
        return _average_likelihoods(likelihood, draws)
    subset = dense.thin(count)
    if (weights := tilt_weights(subset.points, subset.weights, dense.points, dense.weights)) is None:
        return _average_likelihoods(likelihood, draws)
    estimates = _average_likelihoods(likelihood, Draws(subset.points, weights))
    estimates[2] = 1.0
    if len(influential := np.flatnonzero(~(estimates[1] - estimates[0] < _MAX_TILTED_INFLUENCE))):
        dense = dense.thin(max(len(draws.weights), _INFLUENTIAL_EVALUATIONS // len(influential)))
        selected = PointwiseLikelihood(fit, rows.select_rows(influential))
        estimates[:, influential] = _average_likelihoods(selected, dense)
    return estimates


def _average_likelihoods(likelihood: PointwiseLikelihood, draws: Draws) -> np.ndarray:
    """Return each row's log density without it and with it, and the efficiency of its importance weights."""
    log_sums = np.full((3, likelihood.rows.row_count), -np.inf)
    for part in draws.split(likelihood.rows.row_count):
        values, log_weights = likelihood.compute_log_likelihoods(part), np.log(part.weights)
        ratios, ratio_sums = _exponentiate(log_weights - values)
        densities, density_sums = _exponentiate(log_weights + values)
        terms = [
            ratio_sums + np.log(ratios.sum(axis=1)),
            2 * ratio_sums + np.log(np.vecdot(ratios, ratios)),
            density_sums + np.log(densities.sum(axis=1)),
        ]
        log_sums = np.logaddexp(log_sums, terms)
    efficiencies = np.nan_to_num(np.exp(2 * log_sums[0] - log_sums[1])) * (draws.weights @ draws.weights)
    return np.array([-log_sums[0], log_sums[2], efficiencies])


def _count_points(likelihood: PointwiseLikelihood) -> int:
    min_points = np.clip(_POINTS_PER_DIMENSION * likelihood.dimension, *_MIN_POINTS_RANGE)
    return int(np.clip(_BUDGET_EVALUATIONS / likelihood.cost, min_points, DENSE_SAMPLE_SIZE))


def _exponentiate(log_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values over each row's maximum, and the logarithms of those maxima."""
    maxima = np.clip(log_values.max(axis=1), -1e300, 1e300)
    return np.exp(log_values - maxima[:, None]), maxima


def _find_support_limits(likelihood: PointwiseLikelihood, draws: Draws) -> list[int]:
    """Return the rows that may cut the posterior off. No weight reaches what such a row excludes."""
    family = likelihood.fit.model.family
    if family.regularity < Regularity.BOUNDED and family.name not in ("gev", "gpd"):
        return []
    try:
        ranks = likelihood.compute_ranks(next(draws.split(likelihood.rows.row_count))).mean(axis=1)
    except NoAnswerError:  # the user's own density may have no distribution function
        return []
    return [int(ranks.argmin()), int(ranks.argmax())]


def _refit_without_row(fit: Fitted, rows: InputRows, row: int) -> float | None:
    """Return the row's log predictive density; None if the other rows give no posterior."""
    summary = rows.leave_out(row)
    data = replace(fit.analysis.data, sources=(summary,), summary=summary, is_grouped=False, input_sources=())
    try:
        refit = Fitted.from_analysis(solve_model(fit.analysis.specification, data))
        is_dependent = bool(refit.specification.latent_blocks)
        likelihood = PointwiseLikelihood(refit, rows if is_dependent else rows.select_rows(np.array([row])))
        size = np.clip(_REFIT_EVALUATIONS // rows.row_count, _SMALL_SAMPLE_SIZE, DENSE_SAMPLE_SIZE)
        draws = likelihood.get_draws(int(size)).thin(_count_points(likelihood))
    except InputError, NoAnswerError:
        return None
    parts = draws.split(likelihood.rows.row_count)
    values = np.concatenate([likelihood.compute_log_likelihoods(part)[row * is_dependent] for part in parts])
    return float(special.logsumexp(values, b=draws.weights))
