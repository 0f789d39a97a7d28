"""Adaptive importance sampling, for posteriors of any shape: curved, funnel-shaped or multimodal.

The proposal is a Student-t mixture, fitted to the posterior by weighted EM and extended by new components
where the importance weights are largest. Points come from a randomized quasi-Monte Carlo lattice rule in
independently shifted batches, and the variance between the batches estimates the error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.inference.density import PointDensity
from posterity.inference.weighted_points import WeightedPoints

BATCH_COUNT = 8
MONITORED_LEVELS = np.array([0.025, 0.5, 0.975])  # the quantiles whose error is estimated
TOLERANCE = 0.006  # standard error in posterior standard deviations; 0.02 is over three standard errors

_KOROBOV_MULTIPLIER = 17797  # its powers generate a good lattice rule for any power-of-two size
_NORMAL_SCORES = np.linspace(-8, 8, 641)
_PILOT_SIZE = 2**12
_MIN_SAMPLE_SIZE = 2**11
_MAX_SAMPLE_ELEMENTS = 2**23  # points times coordinates
_MAX_ADAPTATION_ROUNDS = 20
_MAX_STALLED_ROUNDS = 3  # consecutive rounds without improvement; doubled below `_LOW_EFFICIENCY`
_TARGET_EFFICIENCY = 0.7
_LOW_EFFICIENCY = 0.3
_EM_ITERATIONS = 3


def compute_lattice_generator(size: int, dims: int) -> np.ndarray:
    """Return the generating vector of a Korobov lattice rule with `size` points."""
    return np.array([pow(_KOROBOV_MULTIPLIER, k, size) for k in range(dims)])


def generate_lattice_points(size: int, dims: int, batches: int = BATCH_COUNT, seed: int = 0) -> np.ndarray:
    """Return randomly shifted lattice points in the unit cube, of shape (batches, size, dims)."""
    points = np.arange(size)[:, None] * compute_lattice_generator(size, dims) % size / size
    points = points + np.random.default_rng(seed).random((batches, 1, dims))
    points -= points >= 1
    # The tent transform makes any integrand periodic.
    return np.clip(1 - np.abs(2 * points - 1), 1e-15, 1 - 1e-15)


@cache
def _tabulate_log_scales(degrees: float) -> np.ndarray:
    """Return the log scale of the Student-t as a normal scale mixture, at each of `_NORMAL_SCORES`."""
    return np.log(degrees / 2 / special.gammainccinv(degrees / 2, special.ndtr(_NORMAL_SCORES))) / 2


def transform_to_student(uniform: np.ndarray, degrees: float) -> np.ndarray:
    """Map points of the unit cube to a standard Student-t. The last coordinate determines the scale."""
    normal = special.ndtri(uniform)
    log_scale = np.interp(normal[..., -1:], _NORMAL_SCORES, _tabulate_log_scales(degrees))
    return normal[..., :-1] * np.exp(log_scale)


def compute_student_log_density(squared_distance: np.ndarray, dims: int, degrees: float) -> np.ndarray:
    """Return the log density of a standard multivariate Student-t at `squared_distance` from the origin."""
    exponent = (degrees + dims) / 2
    constant = special.gammaln(exponent) - special.gammaln(degrees / 2) - dims / 2 * np.log(np.pi * degrees)
    return constant - exponent * np.log1p(squared_distance / degrees)


def choose_degrees_of_freedom(dims: int) -> float:
    """Heavy tails bound the weights, but in high dimensions they put most points at the wrong radius."""
    return max(5.0, dims - 4.0)


def estimate_quantile_error(mass_below: np.ndarray, batch_mass: np.ndarray) -> np.ndarray:
    """Return the largest standard error of some quantiles, in standard deviations of a normal variable.

    Args:
        mass_below: each batch's mass below each quantile, of shape (..., batches, quantiles).
        batch_mass: each batch's total mass, of shape (..., batches).
    """
    total = batch_mass.sum(axis=-1)[..., None]
    level = mass_below.sum(axis=-2) / total
    residuals = mass_below - batch_mass[..., None] * level[..., None, :]
    variance = (residuals**2).sum(axis=-2) * BATCH_COUNT / (BATCH_COUNT - 1)
    normal_density = np.exp(-(special.ndtri(np.clip(level, 0.01, 0.99)) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.nan_to_num(np.sqrt(variance) / total / normal_density, nan=np.inf).max(axis=-1)


def compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return approximate quantiles at `MONITORED_LEVELS`, from a subsample of a few thousand values."""
    subsample = slice(None, None, len(values) // 8000 * 2 + 1)
    order = np.argsort(values[subsample])
    cumulative = np.cumsum(weights[subsample][order])
    return values[subsample][order[cumulative[:-1].searchsorted(MONITORED_LEVELS * cumulative[-1])]]


@dataclass(frozen=True)
class ImportanceSample(WeightedPoints):
    """Weighted points in `BATCH_COUNT` consecutive, independent batches of equal size."""

    def estimate_error(self, values: np.ndarray) -> float:
        """Return the largest standard error of the quantiles of `values` at `MONITORED_LEVELS`."""
        weights = self.weights.reshape(BATCH_COUNT, 1, -1)
        is_below = values.reshape(BATCH_COUNT, -1, 1) <= compute_weighted_quantiles(values, self.weights)
        return float(estimate_quantile_error((weights @ is_below)[:, 0], weights.sum(axis=(1, 2))))

    @property
    def efficiency(self) -> float:
        """The effective sample size divided by the sample size."""
        return float(np.nan_to_num(self.effective_size / len(self.weights)))


class Proposal(NamedTuple):
    """A Student-t mixture: each component's weight, center and factor of its scale matrix."""

    weights: np.ndarray
    centers: np.ndarray
    covariance_factors: np.ndarray

    @property
    def degrees_of_freedom(self) -> float:
        return choose_degrees_of_freedom(self.centers.shape[1])

    def draw_sample(self, log_density: PointDensity, size: int, seed: int = 0) -> ImportanceSample:
        """Draw `size` points from the mixture, with importance weights for the target `log_density`."""
        dims = self.centers.shape[1]
        uniform = generate_lattice_points(size // BATCH_COUNT, dims + 2, seed=seed).reshape(size, -1)
        components = np.cumsum(self.weights)[:-1].searchsorted(uniform[:, 0])
        points = transform_to_student(uniform[:, 1:], self.degrees_of_freedom)
        for component, (center, factor) in enumerate(zip(self.centers, self.covariance_factors, strict=True)):
            rows = np.flatnonzero(components == component)
            points[rows] = points[rows] @ factor.T + center
        coordinates = np.ascontiguousarray(points.T)
        log_terms = [log_term for log_term, _ in self._evaluate_components(coordinates)]
        max_term = reduce(np.maximum, log_terms)
        log_correction = np.log(sum(np.exp(term - max_term) for term in log_terms))
        log_weights = log_density(points) - max_term - log_correction
        log_weights[~np.isfinite(log_weights)] = -np.inf
        weights = np.exp(log_weights - log_weights.max())
        log_integral = float(log_weights.max() + np.log(weights.mean()))
        return ImportanceSample(coordinates, weights / weights.sum(), log_integral)

    def refit(self, sample: ImportanceSample, new_component_count: int) -> Proposal:
        """Add up to `new_component_count` components at the points of largest weight, then run EM."""
        points, dims = sample.coordinates, len(sample.coordinates)
        heaviest = np.argsort(sample.weights)[::-1][: 10 * dims]
        responsibilities, _ = self._compute_responsibilities(points[:, heaviest])
        parents, first_ranks = np.unique(responsibilities.argmax(axis=0), return_index=True)
        selected = np.argsort(first_ranks)[:new_component_count]
        mixture = Proposal(
            np.append(self.weights, self.weights[parents[selected]] / 4),
            np.vstack([self.centers, points[:, heaviest[first_ranks[selected]]].T]),
            np.concatenate([self.covariance_factors, self.covariance_factors[parents[selected]]]),
        )
        # Truncate the weights, or every component would collapse onto the few largest.
        weights = np.minimum(sample.weights, sample.weights[heaviest[dims]])
        effective_counts = weights * (weights.sum() / (weights @ weights))
        for _ in range(_EM_ITERATIONS):
            mixture = mixture._run_em_step(points, effective_counts)
        return mixture

    def _evaluate_components(self, coordinates: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each component's weighted log density and squared Mahalanobis distance at the points."""
        for weight, center, factor in zip(*self, strict=True):
            whitened = np.linalg.inv(factor) @ (coordinates - center[:, None])
            squared_distance = np.einsum("dn,dn->n", whitened, whitened)
            log_density = compute_student_log_density(squared_distance, len(center), self.degrees_of_freedom)
            yield np.log(weight) - np.linalg.slogdet(factor)[1] + log_density, squared_distance

    def _compute_responsibilities(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return responsibilities and squared Mahalanobis distances, of shape (components, points)."""
        log_terms, squared_distances = map(
            np.array, zip(*self._evaluate_components(coordinates), strict=True)
        )
        return special.softmax(log_terms, axis=0), squared_distances

    def _run_em_step(self, points: np.ndarray, counts: np.ndarray) -> Proposal:
        """Refit to `points` with frequency weights `counts`, shrinking towards the current components."""
        responsibilities, squared_distances = self._compute_responsibilities(points)
        responsibilities *= counts
        dims, degrees = len(points), self.degrees_of_freedom
        latent_precisions = (degrees + dims) / (degrees + squared_distances)
        prior_count = dims * dims / 4
        centers, factors = [], []
        for responsibility, precision, old_center, old_factor in zip(
            responsibilities, latent_precisions, self.centers, self.covariance_factors, strict=True
        ):
            point_weights = responsibility * precision
            center = (points @ point_weights + old_center) / (point_weights.sum() + 1)
            # Whitening first preserves precision in the directions of small variance.
            whitened = np.linalg.inv(old_factor) @ (points - center[:, None])
            scatter = (whitened * point_weights) @ whitened.T + prior_count * np.eye(dims)
            centers.append(center)
            factors.append(old_factor @ np.linalg.cholesky(scatter / (responsibility.sum() + prior_count)))
        # The added constant keeps the components in the tails from vanishing.
        weights = responsibilities.sum(axis=1) / counts.sum() + 0.05 / len(centers)
        return Proposal(weights / weights.sum(), np.array(centers), np.array(factors))


def adapt_proposal(log_density: PointDensity, proposal: Proposal, max_points: float) -> Proposal:
    """Refit `proposal` until it is efficient, stops improving, or has used `max_points` evaluations."""
    best_proposal, best_efficiency, stalled_rounds = proposal, 0.0, 0
    size = _choose_sample_size(max_points / 8, _PILOT_SIZE)
    for round_index in range(int(np.clip(max_points / size, 2, _MAX_ADAPTATION_ROUNDS))):
        sample = proposal.draw_sample(log_density, size, seed=round_index + 1)
        stalled_rounds = 0 if sample.efficiency > 1.03 * best_efficiency else stalled_rounds + 1
        if sample.efficiency > 0.9 * best_efficiency:  # prefer later proposals, which cover the tails better
            best_proposal, best_efficiency = proposal, max(best_efficiency, sample.efficiency)
        stall_limit = _MAX_STALLED_ROUNDS * (2 if best_efficiency < _LOW_EFFICIENCY else 1)
        if best_efficiency > _TARGET_EFFICIENCY or stalled_rounds >= stall_limit or not sample.efficiency:
            break
        try:
            proposal = proposal.refit(sample, new_component_count=2 if round_index else 0)
        except np.linalg.LinAlgError:
            break
    return best_proposal


def draw_accurate_sample(
    log_density: PointDensity, proposal: Proposal, max_points: float
) -> tuple[ImportanceSample, float]:
    """Return a sample large enough to meet `TOLERANCE` if `max_points` allows, and its standard error."""
    max_size = _choose_sample_size(max_points, _MAX_SAMPLE_ELEMENTS // proposal.centers.shape[1])
    size, best = min(8 * _PILOT_SIZE, max_size), None
    while True:
        sample = proposal.draw_sample(log_density, size)
        largest_errors = np.sort([sample.estimate_error(values) for values in sample.coordinates])[-3:]
        error = float(np.sqrt(np.mean(largest_errors**2)))
        if best is None or not error > best[1]:
            best = sample, error
        if error < TOLERANCE or size == max_size or not sample.efficiency:
            return best
        # A larger sample reaches tails that the pilot samples missed.
        if sample.efficiency < _LOW_EFFICIENCY and size <= 32 * _PILOT_SIZE:
            proposal = proposal.refit(sample, new_component_count=3)
        size = min(size * (2 if error < 1.5 * TOLERANCE else 4), max_size)


def _choose_sample_size(*limits: float) -> int:
    """Return the largest power of two within all `limits`, but at least `_MIN_SAMPLE_SIZE`."""
    return 2 ** int(np.log2(max(min(limits), _MIN_SAMPLE_SIZE)))
