"""Ridge regressions that extend log importance weights from a few evaluations to many points."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement, islice
from math import comb
from typing import NamedTuple

import numpy as np

from posterity.inference.latent.ridge import saturate_scores, solve_ridge

_PENALTIES = 10.0 ** np.arange(-7, 3)  # in effective points
_MAX_FEATURES, _REPLICATE_COUNT = 400, 16
_MIN_RESIDUAL_FRACTION = 0.05  # of an observation's variance, however great its leverage
_SKEW_DEGREE, _MAX_LINEAR_PENALTY = 3, 10.0  # the simplest fit in the linear scores
_MAX_CENTERS = 200  # of radial basis functions
_BLOCK_SIZE = 2**10  # points whose features are built together
_MIN_GAIN = 1e-4  # in the residual variance; a larger set of features must reduce it by this much

type FeatureBuilder = Callable[..., np.ndarray]


class RidgeFit(NamedTuple):
    """Attributes:
    coefficients: those of the fit, then rows of their errors in replicates of a wild bootstrap.
    residuals, variance: of leaving each observation out, and their weighted mean square.
    """

    build_features: FeatureBuilder
    coefficients: np.ndarray
    residuals: np.ndarray
    variance: float

    def predict(self, *scores: np.ndarray) -> np.ndarray:
        """Return a row for each row of `coefficients`. The `scores` are coordinates by points."""
        blocks = (slice(start, start + _BLOCK_SIZE) for start in range(0, scores[0].shape[1], _BLOCK_SIZE))
        features = (self.build_features(*(part[:, block] for part in scores)) for block in blocks)
        return np.concatenate([self.coefficients @ part for part in features], axis=1)


def fit_outer_weights(features: np.ndarray, values: np.ndarray, weights: np.ndarray) -> RidgeFit:
    """Fit a polynomial in the `features`, with radial basis functions if they predict better."""
    builders: list[FeatureBuilder] = [partial(_build_monomials, degree=0), _build_additive_features]
    degrees = (degree for degree in (2, 3, 4) if comb(len(features) + degree, degree) <= _MAX_FEATURES)
    builders += [partial(_build_monomials, degree=degree) for degree in degrees]
    fits = [fit for build in builders if (fit := _fit_ridge(build, [features], values, weights, 1))]
    best, count = min(fits, key=lambda fit: fit.variance), min(int(len(values) * 0.6), _MAX_CENTERS)
    if best.variance < 10 * _MIN_GAIN or count < 8:
        return best
    centers = _select_centers(features, weights, count)
    for length in np.array([1.0, 2.2]) * np.sqrt(len(features)):
        build = partial(_build_radial_features, centers=centers, length=length)
        fit = _fit_ridge(build, [features], values, weights, 1, max_ratio=1.0)
        best = fit if fit and fit.variance < best.variance - _MIN_GAIN else best
    return best


def fit_linear_weights(
    outer: np.ndarray, linear: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> RidgeFit:
    """Fit the differences among the draws of each point. `values` and `weights` are points by draws."""
    best, scores = None, [outer.repeat(values.shape[1], axis=1), linear]
    for degree in range(1, 7):
        build = partial(_build_linear_features, degree=degree)
        fit = _fit_ridge(build, scores, values.ravel(), weights.ravel(), values.shape[1])
        if fit is None:
            break
        # Skewness that is lost in the noise still moves an interval's ends, and the bootstrap must see that.
        best = best if best and degree > _SKEW_DEGREE and best.variance - _MIN_GAIN < fit.variance else fit
        if degree >= _SKEW_DEGREE and best.variance < 10 * _MIN_GAIN:
            break
    assert best is not None
    return best


def _fit_ridge(
    build_features: FeatureBuilder,
    scores: list[np.ndarray],
    values: np.ndarray,
    weights: np.ndarray,
    group_size: int,
    max_ratio: float = 0.6,
) -> RidgeFit | None:
    """Choose the penalty by leave-one-out error. Groups of several adjacent values get their own intercepts.

    Returns:
        None if there are more than `max_ratio` features for each value.
    """
    feature_count = len(build_features(*(part[:, :1] for part in scores)))
    if feature_count > min(
        max(max_ratio * (len(values) - len(values) // group_size * (group_size > 1)), 1), _MAX_FEATURES
    ):
        return None
    table, weights = np.vstack([build_features(*scores), values]), weights / weights.sum()
    leverages = np.zeros(len(values))
    if group_size > 1:
        fractions = weights.reshape(-1, group_size)
        fractions = fractions / fractions.sum(axis=1, keepdims=True)
        grouped, leverages = table.reshape(len(table), -1, group_size), fractions.ravel()
        grouped -= np.vecdot(grouped, fractions)[..., None]
    path = solve_ridge(table[:-1], table[-1], weights, _PENALTIES * (weights @ weights), leverages)
    variances = np.square(path.residuals) @ weights
    index = variances[(_PENALTIES <= _MAX_LINEAR_PENALTY) | (group_size == 1)].argmin()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_REPLICATE_COUNT, len(values)))
    unbiased = path.residuals[index] * np.sqrt(np.maximum(1 - path.leverages[index], _MIN_RESIDUAL_FRACTION))
    errors = path.inverses[index] * ((signs * (weights * unbiased)) @ path.rotated.T)
    coefficients = np.vstack([path.coefficients[index], errors]) @ path.basis
    return RidgeFit(build_features, coefficients, path.residuals[index], float(variances[index]))


def _build_monomials(features: np.ndarray, degree: int) -> np.ndarray:
    """Those of higher degrees are smaller, so that the penalty shrinks them more."""
    monomials: dict[tuple[int, ...], np.ndarray] = {(): np.full(features.shape[1], 30.0)}
    scaled = features / 4
    for order in range(1, degree + 1):
        for axes in combinations_with_replacement(range(len(features)), order):
            monomials[axes] = monomials[axes[:-1]] * scaled[axes[-1]]
    return np.array(list(monomials.values()))


def _build_additive_features(features: np.ndarray) -> np.ndarray:
    squares = features * features
    return np.vstack([_build_monomials(features, 1), squares, squares * features / 4])


def _build_radial_features(features: np.ndarray, centers: np.ndarray, length: float) -> np.ndarray:
    """Return inverse multiquadrics beside a quadratic."""
    squares = (-2 * centers.T) @ features
    squares += np.vecdot(centers.T, centers.T)[:, None] + length**2
    squares += np.vecdot(features.T, features.T)
    return np.concatenate([_build_monomials(features, 2), 10 * length / np.sqrt(squares, out=squares)])


def _select_centers(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Repeatedly take the point that is farthest from those taken, allowing for its weight."""
    distances, selected, scales = np.ones(len(weights)) * np.inf, [int(weights.argmax())], weights**0.5
    for _ in range(count - 1):
        distances = np.minimum(distances, np.square(points - points[:, selected[-1], None]).sum(axis=0))
        selected.append(int((distances * scales).argmax()))
    return points[:, selected]


def _build_linear_features(outer: np.ndarray, linear: np.ndarray, degree: int) -> np.ndarray:
    """Return functions of the `linear` scores, of about unit variance. Each `degree` adds some."""

    def generate_groups() -> Iterator[list[np.ndarray]]:
        yield [np.zeros((1, linear.shape[1]))]
        x, z = saturate_scores(outer), saturate_scores(linear)
        yield [z]
        yield [squares := (z * z - 0.95) / 1.3, z * (z * z - 2.7) / 2]
        yield [*(column * z for column in x), z * squares.sum(axis=0) / np.sqrt(len(z) + 4)]
        yield [
            *(column * z[:axis] for axis, column in enumerate(z[:24])),
            *(column * squares for column in x),
        ]
        yield [
            *(column * np.delete(squares, axis, 0) for axis, column in enumerate(z[:12])),
            *((column * column - 0.95) / 1.3 * z for column in x),
            np.square(squares) / 2 - 0.5,
        ]

    return np.concatenate([part for group in islice(generate_groups(), degree) for part in group])
