"""Each level's random intercept as a polynomial in the shared coefficients and one normal score.

The conditional posteriors are computed at about a hundred points, and regressed on those points.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from posterity.measurements.posterior.latent.levels import LevelPosteriors

_SD_DEGREE, _SHAPE_DEGREE = 4, 3  # in the shrinkage, and in the normal score
_POINTS_PER_FEATURE = 5
_SHAPE_POINT_COUNT = 5
_SHAPE_SCORES = np.linspace(-3, 3, 13)
_MAX_RESIDUAL = 0.12  # in conditional sds; residuals are uncorrelated, so they change a variance by 1.4%


class _Features(NamedTuple):
    """Standardises the coordinates, and the shrinkage `sd / (sd + typical_sd)` of the effects."""

    marginals: LevelPosteriors
    typical_sd: float
    centers: np.ndarray
    scales: np.ndarray

    def compute_variables(self, points: np.ndarray) -> np.ndarray:
        """Return the shrinkage, then the other coordinates, as variables by points."""
        sds = _compute_prior_sds(self.marginals, points)
        coefficients = np.delete(points, _find_sd_axes(self.marginals), axis=0)
        variables = np.vstack([1 / (1 + self.typical_sd / sds), coefficients])
        return np.asarray((variables - self.centers) / self.scales)

    def compute_bases(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the regressors of the coefficient of each Hermite polynomial of the score."""
        shrinkage, *coefficients = variables = self.compute_variables(points)
        powers = hermite_e.hermevander(shrinkage, _SD_DEGREE).T
        first = np.vstack([powers, variables[1:], *(shrinkage * coefficient for coefficient in coefficients)])
        return [first, first[: len(powers) + len(coefficients)], *[powers[:3]] * (_SHAPE_DEGREE - 1)]


class EffectRegression(NamedTuple):
    """`coefficients` are levels by regressors."""

    features: _Features
    coefficients: np.ndarray

    def compute_effects(self, levels: np.ndarray, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return levels by points. `points` are coordinates by points, to which `scores` broadcast."""
        bases = self.features.compute_bases(points)
        parts = np.split(self.coefficients[levels], np.cumsum([len(basis) for basis in bases[:-1]]), axis=1)
        terms = np.moveaxis(hermite_e.hermevander(scores, _SHAPE_DEGREE), -1, 0)
        return np.asarray(
            sum(part @ basis * term for part, basis, term in zip(parts, bases, terms, strict=True))
        )


@np.errstate(all="ignore")
def regress_effects(marginals: LevelPosteriors, levels: np.ndarray) -> EffectRegression | None:
    """Return the regression with a row for each of `levels`; None if it is not accurate."""
    rows, weights = marginals.select_points(_POINTS_PER_FEATURE * (2 * len(marginals.model.names) + 12))
    points, root_weights = rows.T, np.sqrt(weights)[:, None]
    sds = _compute_prior_sds(marginals, points)
    features = _Features(marginals, float(weights @ sds), np.zeros(()), np.ones(()))
    variables = features.compute_variables(points)
    centers = (variables @ weights)[:, None]
    scales = np.sqrt(np.square(variables - centers) @ weights)[:, None]
    features = features._replace(centers=centers, scales=np.where(scales > 1e-12, scales, 1))

    distinct = marginals.distinct[levels]
    span = range(distinct.min(), distinct.max() + 1)
    means, conditional_sds = marginals.compute_moments(rows, span)
    shapes = _interpolate_shapes(marginals, points, weights, sds, span)
    coefficients, squares = [], np.zeros(len(span))
    for basis, values in zip(features.compute_bases(points), [means, *conditional_sds * shapes], strict=True):
        if not (np.isfinite(basis).all() and np.isfinite(values).all()):
            return None
        coefficients.append(np.linalg.pinv(basis.T * root_weights, 1e-6) @ (values * root_weights))
        squares += weights @ np.square(values - basis.T @ coefficients[-1])
    if not (squares < _MAX_RESIDUAL**2 * (weights @ conditional_sds**2))[distinct - span.start].all():
        return None
    return EffectRegression(features, np.vstack(coefficients).T[distinct - span.start])


def _interpolate_shapes(
    marginals: LevelPosteriors, points: np.ndarray, weights: np.ndarray, sds: np.ndarray, span: range
) -> np.ndarray:
    """Return the Hermite coefficients of the standardised quantiles, as degrees by points by levels.

    They need whole tables and depend mostly on `sds`, so they are computed at a few values of those.
    """
    order = sds.argsort()
    probabilities = special.ndtr(np.linspace(-2.4, 2.4, _SHAPE_POINT_COUNT))
    chosen = order[np.unique(weights[order].cumsum()[:-1].searchsorted(probabilities))]
    anchors = np.repeat((points @ weights)[:, None], len(chosen), axis=1)
    axes = _find_sd_axes(marginals)
    anchors[axes] = points[axes][:, chosen]
    mean, sd, _ = conditionals = marginals.compute_conditionals(anchors.T, span)
    standardized = (conditionals.compute_quantiles(_SHAPE_SCORES) - mean[..., None]) / sd[..., None]
    root_density = np.exp(-(_SHAPE_SCORES**2) / 4)
    design = hermite_e.hermevander(_SHAPE_SCORES, _SHAPE_DEGREE) * root_density[:, None]
    shapes = (standardized * root_density) @ np.linalg.pinv(design).T
    interpolation = np.array([np.interp(sds, sds[chosen], row) for row in np.eye(len(chosen))])
    return np.asarray(interpolation.T @ np.moveaxis(shapes, -1, 0)[1:])


def _find_sd_axes(marginals: LevelPosteriors) -> list[int]:
    names = [coefficient.name for coefficient in marginals.likelihood.block.coefficients]
    return [axis for axis, name in enumerate(marginals.model.names) if name in names]


def _compute_prior_sds(marginals: LevelPosteriors, points: np.ndarray) -> np.ndarray:
    return marginals.compute_conditionals(points.T, None).sd[:, 0]
