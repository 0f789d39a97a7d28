"""Choose one canonical parameter vector among those that give the same curve."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from posterity.measurements.curves.least_squares import LeastSquaresProblem, sum_squares

_EQUALITY_TOLERANCE = 1e-6  # the distance between two equal curves, relative to `y_norm`
_MAX_ROWS = 40  # at which curves are compared
_ORDERED_NAMES = [("bottom", "top"), ("low", "high"), ("lower", "upper"), ("min", "max"), ("ymin", "ymax")]


class Symmetries(NamedTuple):
    """The transformations of the parameters, by index, that leave the curve unchanged.

    Attributes:
        signs: one parameter from each set that can be negated jointly.
        periods: the period of each phase.
        swaps: for each two exchangeable terms, the pairs of parameters that are exchanged.
    """

    signs: list[int]
    periods: dict[int, float]
    swaps: list[list[tuple[int, int]]]


def canonicalize_values(
    problem: LeastSquaresProblem, values: np.ndarray, names: Sequence[str], start: np.ndarray
) -> tuple[np.ndarray, Symmetries]:
    """Return the canonical values that give the same curve as `values`, and the curve's symmetries.

    The canonical values are those nearest to `start`, which is NaN where the user gave none. Ties go to `top`
    above `bottom`, the lowest frequencies, the fewest negative values, the smallest phases, and exchangeable
    terms in increasing order.
    """
    nonlinear = np.array(problem.nonlinear, int)
    # An alias gives the same curve at the rows. Only a true symmetry also does between them.
    at_rows, between_rows = _CurveMatcher(problem, values, 0.0), _CurveMatcher(problem, values, 0.37)
    if not len(nonlinear) or not at_rows.match_points(values[None, nonlinear])[0]:
        return values, Symmetries([], {}, [])
    is_phase, is_periodic = np.zeros(len(values), bool), np.zeros(len(values), bool)
    is_phase[nonlinear] = _find_periods(values[nonlinear], between_rows) > 0
    for _ in range(3 * len(nonlinear)):
        point = values[nonlinear]
        periods = _find_periods(point, at_rows)
        is_periodic[nonlinear] = periods > 0
        variants = _generate_variants(point, periods)
        variants = variants[(variants == problem.clip_points(variants)).all(axis=1)]
        solutions, residuals = at_rows.problem.solve(variants)
        equivalents = np.vstack([values, solutions[sum_squares(residuals) <= at_rows.tolerance]])
        # A discontinuity can move between the thinned rows undetected, so compare on all rows too.
        curves = problem.compute_curves(equivalents) * problem.scale
        equivalents = equivalents[sum_squares(curves - curves[0]) <= at_rows.tolerance * len(problem.y)]
        best = equivalents[_select_canonical(equivalents, names, start, nonlinear, is_phase, is_periodic)]
        if np.array_equal(best[nonlinear], point):
            break
        values = best

    has_same_magnitude = np.abs(equivalents[:, nonlinear]) == np.abs(point)
    reflections = equivalents[has_same_magnitude[:, ~is_phase[nonlinear]].all(axis=1)]
    negated_sets = [np.flatnonzero((reflection * values < 0) & ~is_phase) for reflection in reflections]
    signs = {int(min(indices, key=lambda k: k not in nonlinear)) for indices in negated_sets if len(indices)}
    permutations = _list_permutations(len(point))
    swaps = [
        [(int(nonlinear[i]), int(nonlinear[j])) for i, j in enumerate(order) if i < j]
        for order in (permutations[at_rows.match_points(point[permutations])] if len(permutations) else ())
    ]
    phase_periods = {
        int(k): float(period) for k, period in zip(nonlinear, periods, strict=True) if period and is_phase[k]
    }
    return values, Symmetries(sorted(signs), phase_periods, swaps)


class _CurveMatcher:
    """Tests which points give the curve of `values`, on thinned rows shifted by `offset` of their spacing."""

    def __init__(self, problem: LeastSquaresProblem, values: np.ndarray, offset: float) -> None:
        x = problem.x + offset * np.diff(problem.x, append=problem.x[:, -1:])
        thinned = problem._replace(x=x).thin_rows(_MAX_ROWS)
        self.problem = thinned._replace(y=thinned.compute_curves(values[None])[0])
        self.tolerance = (_EQUALITY_TOLERANCE * self.problem.y_norm) ** 2

    def match_points(self, points: np.ndarray) -> np.ndarray:
        return sum_squares(self.problem.compute_residuals(points)) <= self.tolerance


def _select_canonical(
    equivalents: np.ndarray,
    names: Sequence[str],
    start: np.ndarray,
    nonlinear: np.ndarray,
    is_phase: np.ndarray,
    is_periodic: np.ndarray,
) -> int:
    """Return the index of the canonical row of `equivalents`."""
    lowercase = [name.lower() for name in names]
    pairs = [(lowercase.index(a), lowercase.index(b)) for a, b in _ORDERED_NAMES if {a, b} <= {*lowercase}]
    is_negative = (equivalents < 0) & ~is_phase
    sort_keys = [  # most significant first
        np.nansum(np.abs(equivalents - start) / (np.abs(equivalents) + np.abs(start)), axis=1).round(6),
        sum((equivalents[:, a] > equivalents[:, b] for a, b in pairs), np.zeros(len(equivalents))),
        np.abs(equivalents[:, is_periodic & ~is_phase]).sum(axis=1).astype(np.float32),  # aliased frequencies
        is_negative[:, nonlinear].sum(axis=1),
        is_negative.sum(axis=1),
        np.abs(equivalents[:, is_periodic]).sum(axis=1),
        *equivalents[:, nonlinear].T,
    ]
    return int(np.lexsort(sort_keys[::-1])[0])


def _find_periods(point: np.ndarray, matcher: _CurveMatcher) -> np.ndarray:
    """Return for each parameter the smallest shift that leaves the curve unchanged, or 0 if there is none.

    A phase is in radians, cycles or degrees, or it is a delay whose period another parameter sets.
    """
    sizes = np.abs(point)
    shifts = np.concatenate([[2 * np.pi, 1, 360], sizes, 1 / sizes, 2 * np.pi / sizes, 2 * np.pi * sizes])
    shifts = np.sort(np.concatenate([shifts, shifts / 2]))
    # A shift is a period if it and a multiple of it preserve the curve, and a fraction of it does not.
    offsets = np.multiply.outer([1, 7, 0.37], shifts)[..., None, None] * np.eye(len(point))
    matches = matcher.match_points((point + offsets).reshape(-1, len(point)))
    at_shift, at_multiple, at_fraction = matches.reshape(offsets.shape[:-1])
    is_period = at_shift & at_multiple & ~at_fraction
    return np.where(is_period.any(axis=0), shifts[is_period.argmax(axis=0)], 0.0)


def _generate_variants(point: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return `point` with signs flipped, with terms exchanged, and with each phase wrapped to near zero."""
    signs = _list_sign_flips(len(point))
    variants = [point * signs, point[_list_permutations(len(point))]]
    for k in np.flatnonzero(periods):
        wrapped = point * signs
        wrapped[:, k] -= periods[k] * np.round(wrapped[:, k] / periods[k])
        shift = periods[k] * np.eye(len(point))[k]
        variants += [wrapped + multiple * shift for multiple in (0, 1, -1, 0.5, -0.5)]
    return np.vstack(variants)


@cache
def _list_sign_flips(dimension: int) -> np.ndarray:
    """Return the sign vectors with at most two negative entries."""
    subsets = [subset for size in range(3) for subset in combinations(range(dimension), size)]
    return np.array([[-1.0 if k in subset else 1.0 for k in range(dimension)] for subset in subsets])


@cache
def _list_permutations(dimension: int) -> np.ndarray:
    """Return the permutations that exchange two terms of up to three parameters each."""
    pairs = list(combinations(range(dimension), 2))
    swaps = [[pair] for pair in pairs] + [[a, b] for a, b in combinations(pairs, 2) if not {*a} & {*b}]
    swaps += [[(i + k, j + k) for k in range(3)] for i, j in pairs if i + 3 <= j <= dimension - 3]
    permutations = np.tile(np.arange(dimension), (len(swaps), 1))
    for permutation, swap in zip(permutations, swaps, strict=True):
        for i, j in swap:
            permutation[[i, j]] = j, i
    return permutations
