"""Posteriors represented by weighted points: an importance sample, or the textbook grid."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from posterity.belief.tabulation import WeightedIntervals, build_segments
from posterity.inference.grid.derived import CoordinateFunction, LatticeDensity
from posterity.inference.posterior import MIN_POINT_WEIGHT, Posterior

_AUXILIARY_SAMPLE_SIZE, _MAX_AUXILIARY_DRAWS = 2**16, 2**20  # effective and actual, over all points
_MIN_STRATA = 4  # of the auxiliary variable, for each point


@dataclass(frozen=True)
class WeightedPoints(Posterior):
    """`coordinates` of shape (coordinates, points), with `weights` that sum to one."""

    coordinates: np.ndarray
    weights: np.ndarray
    log_integral: float
    error: float = field(default=0.0, kw_only=True)

    def get_quadrature_rule(self) -> tuple[np.ndarray, np.ndarray]:
        kept = self.weights > MIN_POINT_WEIGHT
        return self.coordinates[:, kept], self.weights[kept] / self.weights[kept].sum()

    def draw_samples(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.coordinates[:, rng.choice(len(self.weights), size, p=self.weights)]

    def compute_intervals(
        self, function: CoordinateFunction, auxiliary: LatticeDensity | None
    ) -> list[WeightedIntervals]:
        points, weights = self.get_quadrature_rule()
        coordinates = list(points)
        if auxiliary:
            # Each point gets its own stratified draws. Shared nodes would give a step function as the
            # distribution of a quantity that depends mostly on the auxiliary variable.
            count = min(_AUXILIARY_SAMPLE_SIZE / self.effective_size, _MAX_AUXILIARY_DRAWS / len(weights))
            count = max(int(count), _MIN_STRATA)
            levels = (np.arange(count) + np.random.default_rng(0).random((len(weights), 1))) / count
            draws = build_segments([auxiliary.compute_intervals(lambda u: u[0], 1.0)]).ppf(levels.ravel())
            coordinates = [*points[:, :, None], draws.reshape(levels.shape)]
            weights = np.outer(weights, np.full(count, 1 / count))
        values = np.broadcast_to(function(coordinates), weights.shape).ravel()
        return [WeightedIntervals.from_points(values, weights.ravel())]

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size."""
        return float(1 / (self.weights @ self.weights))


def create_weighted_points(coordinates: np.ndarray, log_weights: np.ndarray) -> WeightedPoints:
    """Normalize `log_weights`, whose exponentials sum to the integral. Non-finite entries get weight zero."""
    log_weights = np.where(np.isfinite(log_weights), log_weights, -np.inf)
    log_integral = float(special.logsumexp(log_weights))
    return WeightedPoints(coordinates, np.exp(log_weights - log_integral), log_integral)
