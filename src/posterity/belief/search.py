"""Numerical search for the mode and the shortest interval of a distribution."""

import numpy as np

from posterity.belief.distribution import Distribution
from posterity.numerics import FloatOrArray


def bracket_maximum(points: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    """Return the point with the largest value, between its two neighbours among the sorted `points`."""
    best = int(np.argmax(values))
    return points[max(best - 1, 0)], points[best], points[min(best + 1, len(points) - 1)]


def find_mode(belief: Distribution, points: np.ndarray) -> float:
    """Return the mode, by repeatedly refining the grid around the best of the sorted `points`."""
    for _ in range(8):
        low, mode, high = bracket_maximum(points, np.nan_to_num(belief.logpdf(points), nan=-np.inf))
        points = np.unique([np.linspace(low, mode, 9), np.linspace(mode, high, 9)])
    return float(mode)


def find_shortest_interval(belief: Distribution, level: float) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the shortest interval with probability `level`, by searching over its lower tail mass."""
    tail_mass = 1 - level

    def get_fractions(count: int) -> np.ndarray:
        return np.linspace(0, 1, count + 1).reshape(-1, *(1,) * len(belief.shape))

    def get_limits(lower_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return belief.ppf(lower_mass), belief.isf(np.maximum(tail_mass - lower_mass, 0))

    low, high = get_limits(tail_mass * get_fractions(16))
    best = np.argmin(high - low, axis=0)
    first, last = tail_mass * np.maximum(best - 1, 0) / 16, tail_mass * np.minimum(best + 1, 16) / 16
    # The width decreases while the density at the lower limit is less than at the upper limit.
    sections, iterations = (2, 30) if belief.shape else (16, 7)
    for _ in range(iterations):
        step = (last - first) / sections
        low, high = get_limits(first + (last - first) * get_fractions(sections)[1:-1])
        decreasing_count = np.sum(belief.logpdf(low) < belief.logpdf(high), axis=0)
        first, last = first + step * decreasing_count, last - step * (sections - 1 - decreasing_count)
    return get_limits(np.where(first == 0, 0, np.where(last == tail_mass, tail_mass, (first + last) / 2)))
