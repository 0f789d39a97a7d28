"""Refuse a curve whose parameters leave the floating-point range because x is far from zero.

In a*exp(k*x) over calendar years, a is about exp(-2000*k), which underflows once |k| exceeds 0.35. The search
then stops at the overflow boundary, or never approaches it. A second search with the origin at the first x
finds the true rate.
"""

from collections.abc import Callable

import numpy as np

from posterity.errors import InputError
from posterity.measurements.curves.covariance import compute_covariance_factor
from posterity.measurements.curves.least_squares import LeastSquaresProblem, sum_squares
from posterity.measurements.curves.local_minima import Minima

_MIN_RELATIVE_OFFSET = 3.0  # min |x| over the range of x, below which no plausible rate overflows
_MAX_MAGNITUDE = 1e285  # `compute_basis` overflows at 1e290
_STANDARD_ERRORS = 3.0  # the posterior must be representable this far from the minimum


def check_origin(
    problem: LeastSquaresProblem,
    minima: Minima | None,
    search: Callable[[LeastSquaresProblem], Minima | None],
) -> None:
    """Raise `InputError` if the best fit needs an origin nearer the data. `minima` is None if none exist."""
    first, last = problem.x[0, [0, -1]]
    if not max(first, -last) > _MIN_RELATIVE_OFFSET * (last - first) > 0:
        return
    is_representable = False
    if minima is not None:
        points, is_identified = _build_confidence_points(minima)
        amplitudes = np.abs(minima.problem.solve(points)[0][:, list(minima.problem.linear)])
        columns = np.abs(minima.problem.compute_basis(points)[1])
        is_representable = bool((amplitudes < _MAX_MAGNITUDE).all() and (columns < _MAX_MAGNITUDE).all())
        is_representable &= bool(columns.any(axis=-1).all())
        if not minima.problem.nonlinear or (is_representable and is_identified and not minima.may_be_local):
            return
    shifted = search(_shift_x(problem, -first))
    if shifted is None or not _overflows_at_distance(shifted, first):
        return
    if minima is not None:
        deviance = len(problem.y) * np.log(_compute_cost(minima) / _compute_cost(shifted))
        if deviance < (1 if is_representable else -4):
            return
    raise InputError(
        f"x runs from {first:.12g} to {last:.12g}, so far from 0 that this curve's parameters overflow; "
        f"subtract an origin, in the data or by writing (x {'-' if first > 0 else '+'} {abs(first):.12g}) "
        "for x in the curve's expression"
    )


def _shift_x(problem: LeastSquaresProblem, shift: float) -> LeastSquaresProblem:
    return problem._replace(x=np.vstack([problem.x[:1] + shift, problem.x[1:]]))


def _compute_cost(minima: Minima) -> float:
    problem = minima.problem
    return float(sum_squares((problem.y - problem.compute_curves(minima.values[:1])) * problem.scale)[0])


def _build_confidence_points(minima: Minima) -> tuple[np.ndarray, bool]:
    """Return points on the axes of the best minimum's confidence ellipsoid, and whether it is identified."""
    problem, values = minima.problem, minima.values[0]
    noise_sd = np.sqrt(_compute_cost(minima) / max(len(problem.y) - len(values), 1))
    factor, is_identified = compute_covariance_factor(problem, values, noise_sd or 1e-16 * problem.y_norm)
    axis_ends = values + _STANDARD_ERRORS * np.vstack([factor.T, -factor.T])
    return problem.clip_points(axis_ends[:, problem.nonlinear]), is_identified


def _overflows_at_distance(minima: Minima, distance: float) -> bool:
    """Return whether the curve overflows `distance` to either side of the data, as only exponentials do."""
    values = minima.problem.solve(_build_confidence_points(minima)[0])[0]
    curves = [_shift_x(minima.problem, shift).compute_curves(values) for shift in (distance, -distance)]
    return bool((np.abs(curves) / _MAX_MAGNITUDE > np.abs(minima.problem.y).max()).any())
