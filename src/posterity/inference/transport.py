"""A triangular transport map from independent normal scores to a weighted sample's distribution.

Each coordinate is a shift plus a scale times a skewed function of its own score. The shift and the log scale
are low-order polynomials in the earlier scores, so the map follows curved ridges and funnels.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

_GRID = np.linspace(-12, 12, 481)  # scores at which a coordinate's own function is tabulated
_QUANTILE_SCORES = np.linspace(-3, 3, 13)
_SATURATION_SCORE = 3.5  # polynomials level off beyond it, where no sample supports them
_MIN_POINTS_PER_FEATURE = 8  # effective points
_TRUNCATED_COUNT = 4
_RIDGE_PENALTY = 4.0  # in effective points


class _Component(NamedTuple):
    """The polynomial coefficients of one coordinate, and its own function and log slope on `_GRID`."""

    shift: np.ndarray
    log_scale: np.ndarray
    values: np.ndarray
    log_slopes: np.ndarray


class TransportMap(NamedTuple):
    """The first `given_count` coordinates are scores already, and pass through unchanged."""

    components: list[_Component]
    given_count: int = 0

    @staticmethod
    def from_sample(points: np.ndarray, log_weights: np.ndarray, given_count: int = 0) -> TransportMap:
        """Fit `points`, as coordinates by points. The map errs towards a wider distribution."""
        # A few extreme weights show that a region was missed, but not its shape.
        log_weights = np.minimum(
            log_weights, max(np.sort(log_weights)[-_TRUNCATED_COUNT], log_weights.max() - 20)
        )
        weights = _temper_weights(log_weights, min(len(log_weights) / 8, 40 + 10 * len(points)))
        size, scores, components = 1 / (weights @ weights), points.copy(), []
        for axis in range(given_count, len(points)):
            features = _build_features(scores[:axis], size / _MIN_POINTS_PER_FEATURE)
            shift = _regress(features, points[axis], weights, size)
            residuals = points[axis] - shift @ features
            magnitudes = np.abs(residuals)
            magnitudes /= weights @ magnitudes
            linear = features[: axis + 1]
            log_scale = 1.3 * _regress(linear, np.log(magnitudes + 0.2), weights, size / 4)
            residuals *= np.exp(-log_scale @ linear)
            components.append(_Component(shift, log_scale, *_fit_quantile_function(residuals, weights)))
            scores[axis] = np.interp(residuals, components[-1].values, _GRID)
        return TransportMap(components, given_count)

    def apply(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points at `scores`, both as coordinates by points, and the log Jacobian at each."""
        points, log_jacobian = scores.copy(), np.zeros(scores.shape[1])
        positions = (np.clip(scores, _GRID[0], _GRID[-1] - 1e-9) - _GRID[0]) / (_GRID[1] - _GRID[0])
        indices = positions.astype(int)
        for axis, (shift, log_scale, values, log_slopes) in enumerate(self.components, self.given_count):
            features, index = _build_features(scores[:axis], len(shift)), indices[axis]
            log_scales = log_scale @ features[: len(log_scale)]
            transformed = values[index] + (positions[axis] - index) * np.diff(values)[index]
            points[axis] = shift @ features + np.exp(log_scales) * transformed
            log_jacobian += log_scales + log_slopes[index]
        return points, log_jacobian


def compute_efficiency(log_weights: np.ndarray) -> float:
    """Return Kish's effective sample size as a fraction of the sample size."""
    weights = np.exp(log_weights - log_weights.max())
    return float(np.nan_to_num(weights.mean() ** 2 / np.mean(weights * weights)))


def _temper_weights(log_weights: np.ndarray, min_size: float) -> np.ndarray:
    """Return normalised weights, raised to a power that leaves `min_size` effective points."""
    power = 1.0
    while power > 1e-3 and compute_efficiency(power * log_weights) * len(log_weights) < min_size:
        power *= 0.7
    return np.asarray(special.softmax(power * log_weights))


def _build_features(scores: np.ndarray, max_count: float) -> np.ndarray:
    """Return a constant and the scores; then squares, products and cubes, while within `max_count`."""
    x = _SATURATION_SCORE * np.tanh(scores / _SATURATION_SCORE)
    count, features = len(x), [np.ones((1, scores.shape[1])), scores]
    if 1 + 2 * count <= max_count:
        features.append(x * x - 0.85)
    if 1 + 3 * count + count * (count - 1) / 2 <= max_count:
        features += [*(x[index] * x[:index] for index in range(count)), x * (x * x - 2)]
    return np.concatenate(features)


def _regress(features: np.ndarray, values: np.ndarray, weights: np.ndarray, size: float) -> np.ndarray:
    penalty = np.full(len(features), _RIDGE_PENALTY / size)
    penalty[0] = 0
    weighted = features * weights
    return np.asarray(np.linalg.solve(weighted @ features.T + np.diag(penalty), weighted @ values))


def _fit_quantile_function(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return on `_GRID` a smooth quantile function by normal score, and the log slope of each interval."""
    order = np.argsort(values)
    levels = np.cumsum(weights[order]) - weights[order] / 2
    quantiles = np.interp(special.ndtr(_QUANTILE_SCORES), levels, values[order])
    slopes = np.diff(quantiles) / np.diff(_QUANTILE_SCORES)
    # A sample that does not reach a tail understates its slope, so no tail is lighter than the middle.
    floors = np.median(slopes) * np.where(np.abs(_QUANTILE_SCORES[1:] + _QUANTILE_SCORES[:-1]) > 4, 0.7, 0.3)
    log_slopes = _get_smoother() @ np.log(np.maximum(slopes, floors + 1e-12))
    table = np.cumulative_sum(np.exp(log_slopes) * np.diff(_GRID), include_initial=True)
    middle = np.abs(_QUANTILE_SCORES) < 1
    return table + np.mean((quantiles - np.interp(_QUANTILE_SCORES, _GRID, table))[middle]), log_slopes


@cache
def _get_smoother() -> np.ndarray:
    """Return the matrix of a local linear regression from the intervals of `_QUANTILE_SCORES` to `_GRID`."""
    known, targets = ((x[1:] + x[:-1]) / 2 for x in (_QUANTILE_SCORES, _GRID))
    offsets = known - np.clip(targets, -_SATURATION_SCORE, _SATURATION_SCORE)[:, None]
    kernel = np.exp(-np.square(offsets / 0.8) / 2 - np.square(known) / 8)
    first, second = ((kernel * offsets**power).sum(axis=1, keepdims=True) for power in (1, 2))
    rows = kernel * (second - first * offsets)
    return np.asarray(rows / rows.sum(axis=1, keepdims=True))
