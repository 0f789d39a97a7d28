"""Inverse prediction for many readings. The quantiles of x are smooth in the reading, so few are computed."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import polynomial

from posterity.belief import Belief, presentation
from posterity.errors import NoAnswerError

_NODE_COUNT = 5  # of each interpolating polynomial; the middle one is left out to estimate its error
_TOLERANCE = 0.005  # as a fraction of the interval's width, which is about four standard deviations


def summarize_readings(
    invert: Callable[[float], Belief], readings: np.ndarray, level: float
) -> tuple[np.ndarray, list[str]]:
    """Return the median and the interval of x as three rows, and the solved readings' warnings.

    A reading without an answer gets NaN.
    """
    distinct, inverse = np.unique(readings, return_inverse=True)
    probabilities = presentation.get_summary_probabilities(level)
    table, is_solved = np.full((len(distinct), 3), np.nan), np.zeros(len(distinct), bool)
    warnings, pending = list[str](), [np.arange(len(distinct))]

    def solve_readings(indices: np.ndarray) -> None:
        for index in indices[~is_solved[indices]].tolist():
            is_solved[index] = True
            try:
                belief = invert(float(distinct[index]))
            except NoAnswerError:
                continue
            table[index] = belief.ppf(probabilities)
            warnings.extend(belief.warnings)

    while pending:
        indices = pending.pop()
        if len(indices) <= _NODE_COUNT:
            solve_readings(indices)
            continue
        ranks = np.linspace(0, len(indices) - 1, _NODE_COUNT).round().astype(int)
        solve_readings(indices[ranks])
        positions = (distinct[indices] - distinct[indices[0]]) / np.ptp(distinct[indices])
        if (values := _interpolate_quantiles(positions, ranks, table[indices[ranks]])) is None:
            pending += [indices[: ranks[2] + 1], indices[ranks[2] :]]
        else:
            table[indices] = values
    return table[inverse].T, warnings


@np.errstate(all="ignore")
def _interpolate_quantiles(positions: np.ndarray, nodes: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the quantiles at all `positions`; None unless a polynomial of lower degree agrees."""
    if not np.isfinite(values).all():
        return None
    vandermonde = polynomial.polyvander(positions, _NODE_COUNT - 1)
    quartic = vandermonde @ np.linalg.lstsq(vandermonde[nodes], values)[0]
    kept = [0, 1, 3, 4]
    cubic = vandermonde[:, :-1] @ np.linalg.lstsq(vandermonde[nodes[kept], :-1], values[kept])[0]
    widths = np.ptp(values, axis=1).min()
    is_accurate = (np.abs(quartic - cubic) < _TOLERANCE * widths).all()
    return (
        quartic
        if is_accurate and np.allclose(quartic[nodes], values, rtol=0, atol=_TOLERANCE * widths)
        else None
    )
