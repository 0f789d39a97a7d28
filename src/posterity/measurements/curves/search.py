"""Global least squares for any curve: rounds of random candidates, with local minimisation from the best."""

from collections.abc import Sequence

import numpy as np

from posterity.errors import InputError, Message, Option
from posterity.measurements.curves.candidates import (
    CandidateSampler,
    draw_from_data_scales,
    extract_residual_features,
)
from posterity.measurements.curves.canonical_form import canonicalize_values
from posterity.measurements.curves.least_squares import (
    FINAL_CONVERGENCE,
    LeastSquaresProblem,
    find_linear_parameters,
    minimize_squares,
    sum_squares,
)
from posterity.measurements.curves.local_minima import LocalMinima, Minima, select_diverse_rows
from posterity.measurements.curves.origin import check_origin
from posterity.measurements.curves.periodic import wrap_large_phases
from posterity.measurements.curves.ridges import may_have_ridges, minimize_along_ridges

_SUBSAMPLE_ROWS = 160  # on which candidates are ranked
_CANDIDATES_PER_PARAMETER = 400  # in the first round; the second has twice as many, later ones three times
_STARTS_PER_PARAMETER = 6  # likewise
_MAX_ROUNDS = 10
_BLOCK_SIZE = 16_000  # residuals per evaluation, which keeps the temporary arrays in cache


def search_minima(problem: LeastSquaresProblem, names: Sequence[str], start: np.ndarray) -> Minima:
    """Return the best minima. `start` is NaN where the user gave none."""
    minima = _search_globally(problem, names, start)
    check_origin(problem, minima, lambda shifted: _search_globally(shifted, names, np.nan * start))
    if minima is None:
        raise InputError(
            Message(
                "the curve returns NaN or infinity for some x at every set of parameters tried; check it at "
                "each x, or give a ",
                Option("start"),
                " where it is defined",
            )
        )
    return minima


def _search_globally(problem: LeastSquaresProblem, names: Sequence[str], start: np.ndarray) -> Minima | None:
    """Return the best minima, or None if the curve is undefined at every candidate."""
    linear = find_linear_parameters(problem.thin_rows(16), generate_trial_values(problem, start))
    problem = problem._replace(linear=linear)
    minima, start_point = LocalMinima(problem), problem.clip_points(start[problem.nonlinear])
    if not np.isnan(start_point).any():
        minima.minimize_from(start_point[None])
    needs_search = bool(problem.nonlinear) and not (minima and minima.is_good_fit())
    may_be_local = needs_search and _run_rounds(minima, start_point)
    if not minima:
        return None
    minima.scan_locations()
    if needs_search:  # a start that fits may name a frequency above the Nyquist frequency on purpose
        minima.remove_aliases()
    points = _refine_points(problem, minima.select_distinct_points())
    forms = [canonicalize_values(problem, values, names, start) for values in problem.solve(points)[0]]
    return Minima(problem, np.array([values for values, _ in forms]), forms[0][1], may_be_local)


def generate_trial_values(problem: LeastSquaresProblem, start: np.ndarray) -> np.ndarray:
    """Return 48 varied parameter vectors, at which to test the curve's linearity and broadcasting."""
    rng = np.random.default_rng(0)
    is_random = np.isnan(start) | (rng.random((48, 1)) < 0.7)
    return np.where(is_random, draw_from_data_scales(problem, 48, rng), start)


def _refine_points(problem: LeastSquaresProblem, points: np.ndarray) -> np.ndarray:
    """Merge the points that converge to one minimum, and minimise the best to full precision."""
    points = np.array([wrap_large_phases(problem, point) for point in points])
    if may_have_ridges(problem):
        points = np.array([minimize_along_ridges(problem, point) for point in points])
    if len(points) > 1:
        minima = LocalMinima(problem)
        minima.minimize_from(points)
        points = minima.select_distinct_points()
    points[:1] = minimize_squares(problem, points[:1], *FINAL_CONVERGENCE)[0]
    return points


def _run_rounds(minima: LocalMinima, start_point: np.ndarray) -> bool:
    """Search until there has been one round without improvement for each risk factor that holds.

    Return whether the global minimum may have been missed.
    """
    sampler, dimension = CandidateSampler(minima.problem, np.random.default_rng(0)), len(start_point)
    stalled_rounds = 0
    for round_number in range(1, _MAX_ROUNDS + 1):
        previous_cost = minima.costs.min(initial=np.inf)
        _run_round(minima, sampler, start_point, effort=dimension * min(round_number, 3))
        if minima:
            stalled_rounds = stalled_rounds + 1 if minima.compute_deviance(previous_cost) < 1 else 0
            is_poor_fit, is_rarely_hit = not minima.is_good_fit(), minima.count_best_hits() < 3
            risk_factors = [dimension > 3, is_rarely_hit, is_poor_fit, is_poor_fit and dimension > 2]
            if stalled_rounds >= sum([*risk_factors, minima.has_lack_of_fit(), minima.is_aliased()]):
                break
        sampler.update_weights()
    return bool(minima) and (minima.has_lack_of_fit() or (is_poor_fit and is_rarely_hit))


def _run_round(minima: LocalMinima, sampler: CandidateSampler, start_point: np.ndarray, effort: int) -> None:
    """Rank new candidates and mutations of the best minima, and minimise from a diverse few of each."""
    problem, detrended = minima.problem, _detrend_response(minima.problem)
    candidates = _draw_candidates(
        sampler, [detrended, *minima.residuals[:1]], start_point, _CANDIDATES_PER_PARAMETER * effort
    )
    groups = [np.arange(len(candidates))]
    if minima and len(start_point) > 1:
        groups = np.split(groups[0], [len(candidates) // 3])
        candidates[groups[1]] = _mutate_minima(minima, sampler, candidates[groups[1]])
    candidates = problem.clip_points(candidates)

    subsample = _subsample_rows(problem, minima.residuals[0] if minima else detrended, sampler.rng)
    ranking_problem = subsample or problem
    blocks = np.array_split(candidates, len(candidates) * len(ranking_problem.y) // _BLOCK_SIZE + 1)
    residuals = np.vstack([ranking_problem.compute_residuals(block) for block in blocks])
    costs, starts = sum_squares(residuals), []
    starts_per_group = (_STARTS_PER_PARAMETER * effort + 4) // len(groups)
    for group in groups:
        best = group[np.argsort(costs[group])[: len(group) // 4]]
        best = best[costs[best] < np.inf]
        starts += list(best[select_diverse_rows(residuals[best], 0.1 * costs[best], starts_per_group)])
    if starts:
        minima.minimize_from(candidates[starts], subsample)


def _draw_candidates(
    sampler: CandidateSampler, residual_vectors: list[np.ndarray], start_point: np.ndarray, count: int
) -> np.ndarray:
    """Return random points, with some entries from features of the residuals and some from `start_point`."""
    rng, x, candidates = sampler.rng, sampler.problem.x[0], sampler.draw_points(count)
    features = np.concatenate([extract_residual_features(x, residuals) for residuals in residual_vectors])
    if len(features):
        uses_feature = rng.random(candidates.shape) < 0.3 / len(start_point)
        candidates = np.where(uses_feature, rng.choice(features, candidates.shape), candidates)
    if len(start_point) > 1:
        sampler.set_cancelling_pairs(candidates[::8])
    return np.where(np.isnan(start_point) | (rng.random(candidates.shape) < 0.5), candidates, start_point)


def _mutate_minima(minima: LocalMinima, sampler: CandidateSampler, donors: np.ndarray) -> np.ndarray:
    """Return copies of the best minima with up to three parameters perturbed or taken from `donors`."""
    rng, (count, dimension) = sampler.rng, donors.shape
    elite = minima.points[select_diverse_rows(minima.residuals, 0.1 * minima.costs, 4)]
    parents = elite[np.minimum(rng.geometric(0.5, count), len(elite)) - 1]
    is_mutated = rng.random(donors.shape).argsort(axis=1) < rng.integers(1, min(dimension, 4), (count, 1))
    mutations = np.where(rng.random(donors.shape) < 0.3, sampler.perturb_points(parents), donors)
    return np.where(is_mutated, mutations, parents)


def _detrend_response(problem: LeastSquaresProblem) -> np.ndarray:
    """Return the weighted residuals of a straight line in the first predictor."""
    x, y = (column - column.mean() for column in (problem.x[0], problem.y))
    return (y - x * (x @ y) / (x @ x or 1.0)) * problem.scale


def _subsample_rows(
    problem: LeastSquaresProblem, residuals: np.ndarray, rng: np.random.Generator
) -> LeastSquaresProblem | None:
    """Return an importance-weighted systematic sample of the rows, or None if there are few rows.

    Half of the sample is drawn where `residuals` are large, so that it covers a narrow peak.
    """
    if len(problem.y) <= _SUBSAMPLE_ROWS * 1.5:
        return None
    energy = np.convolve(residuals, np.ones(5), "same") ** 2
    probabilities = np.minimum(_SUBSAMPLE_ROWS / 2 * (1 / len(energy) + energy / (energy.sum() or 1.0)), 1)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(probabilities) + rng.random()), prepend=0))
    return problem.select_rows(rows, 1 / probabilities[rows])
