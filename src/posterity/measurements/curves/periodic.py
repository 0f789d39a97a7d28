"""Aliased frequencies and unwrapped phases, which give a periodic curve many equally good minima."""

from itertools import product

import numpy as np

from posterity.measurements.curves.least_squares import LeastSquaresProblem, minimize_squares, sum_squares

_VARIATION_ROWS = 1600  # on which a curve's variation is measured
_PHASE_SCAN_ROWS = 100
_MIN_CYCLES_TO_WRAP = 1e6  # beyond this many cycles, rounding hides a phase's period from `canonical_form`
_FREQUENCY_UNITS = (1.0, 2.0, np.pi, 2 * np.pi, 360.0)  # a frequency parameter's value at 1 cycle per unit x
_PHASE_FRACTIONS = np.arange(6) / 12  # of a cycle; the amplitude's sign covers the other half
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_oscillation_ratios(problem: LeastSquaresProblem, points: np.ndarray) -> np.ndarray:
    """Return each curve's total variation with two more x between rows, over that at the rows alone.

    It is 1 for a curve that the rows resolve, and about 1.3 or more above the Nyquist frequency.
    """
    x = problem.x[:, :_VARIATION_ROWS]
    # The offsets differ from row to row, so that no frequency is an alias at the added x too.
    jitter = 0.3 * (np.arange(x.shape[1] - 1) * _GOLDEN_RATIO % 1)
    offsets = np.column_stack([0 * jitter, 0.18 + jitter, 0.82 - jitter[::-1]])
    refined_x = (x[:, :-1, None] + np.diff(x)[..., None] * offsets).reshape(len(x), -1)
    curves = problem._replace(x=refined_x).compute_curves(problem.solve(points)[0])
    refined, coarse = (np.abs(np.diff(part)).sum(axis=1) for part in (curves, curves[:, ::3]))
    return np.nan_to_num(refined / coarse, nan=1.0)


def compute_roughness(problem: LeastSquaresProblem, points: np.ndarray) -> np.ndarray:
    """Return each curve's summed absolute slope at the rows: among aliases, it rises with the frequency."""
    values, step = problem.solve(points)[0], np.zeros((len(problem.x), 1))
    step[0] = 1e-3 * _get_median_spacing(problem)
    differences = problem._replace(x=problem.x + step).compute_curves(values) - problem.compute_curves(values)
    return np.nansum(np.abs(differences), axis=1)


def fold_frequencies(problem: LeastSquaresProblem, point: np.ndarray) -> np.ndarray:
    """Return starts with a parameter of `point` folded below the Nyquist frequency of the median spacing.

    The parameters' roles are unknown, so each is tried as a frequency and as a period in each usual unit.
    Folding changes the phase, so every other parameter is scanned as one, and the best of each scan is kept.
    """
    sampling_rate, starts = 1 / _get_median_spacing(problem), []
    thinned = problem.thin_rows(_PHASE_SCAN_ROWS)
    for k, unit, exponent in product(range(len(point)), _FREQUENCY_UNITS, (1, -1)):
        frequency = np.abs(point[k]) ** exponent / unit
        if not sampling_rate / 2 < frequency < np.inf:
            continue
        frequency = np.abs(frequency - sampling_rate * np.round(frequency / sampling_rate))
        folded = point.copy()
        folded[k] = np.copysign((frequency * unit) ** exponent, point[k])
        shifts = np.outer([2 * np.pi, 1, 360, 1 / frequency], _PHASE_FRACTIONS).ravel()
        offsets = shifts[:, None, None] * np.delete(np.eye(len(point)), k, axis=0)
        trials = problem.clip_points(np.vstack([folded, *(folded + offsets)]))
        starts.append(trials[sum_squares(thinned.compute_residuals(trials)).argmin()])
    return np.reshape(starts, (-1, len(point)))


def wrap_large_phases(problem: LeastSquaresProblem, point: np.ndarray) -> np.ndarray:
    """Reduce any phase of more than `_MIN_CYCLES_TO_WRAP` cycles modulo its period, and minimise again."""
    sizes = np.abs(point[point != 0])  # of a period or a frequency, if the phase is a delay
    for k, period in product(range(len(point)), [2 * np.pi, 360, *sizes, *1 / sizes, *2 * np.pi / sizes]):
        if abs(point[k]) < _MIN_CYCLES_TO_WRAP * period:
            continue
        trials = np.tile(point, (3, 1))
        trials[:, k] = point[k] % period + period * np.array([0, 1, 0.37])
        wrapped, at_period, at_fraction = problem.compute_residuals(trials)
        tolerance = (1e-6 * problem.y_norm) ** 2
        if sum_squares(at_period - wrapped) < tolerance < 1e-6 * sum_squares(at_fraction - wrapped):
            point = minimize_squares(problem, trials[:1], 1e-6, 20)[0][0]
    return point


def _get_median_spacing(problem: LeastSquaresProblem) -> float:
    """Return the median distance between distinct neighbouring values of the first predictor, or 1."""
    spacings = np.diff(problem.x[0])
    return float(np.quantile(spacings[spacings > 0], 0.5, method="lower")) if spacings.any() else 1.0
