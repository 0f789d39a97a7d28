"""Laplace's method on slices of one coordinate, the log scale of some latent variables."""

from collections.abc import Callable, Sequence
from math import asinh
from typing import NamedTuple

import numpy as np

from posterity.inference.density import Derivatives, LogDensity
from posterity.inference.optimization import OptimizationResult
from posterity.numerics import triangularize_factor

NEGLIGIBLE_LOG_MASS = 11.0  # below the heaviest slice's
_MODE_POSITION, _MIN_POSITION, _MAX_POSITION = asinh(1.0), 0.02, 30.0
_MAX_SPACING_SD = 0.3  # the most that the standard deviation of the log scale counts in spacing the slices
_MIN_SKEWED_SD = 0.15  # of the log scale; with a larger one, the upper tail needs more slices
_KNOTS_PER_SLICE = 16

type Optimizer = Callable[[LogDensity, np.ndarray, np.ndarray], OptimizationResult]


class ScaleAxis(NamedTuple):
    """The sliced coordinate by *position*: linear in a small scale, logarithmic in a large."""

    axis: int
    mode: float
    unit: float

    def to_coordinate(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(self.mode + self.unit * np.log(np.sinh(position)))

    def compute_log_jacobian(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(self.unit / np.tanh(position)))

    def insert_coordinate(
        self, position: np.ndarray, other_coordinates: Sequence[np.ndarray] | np.ndarray
    ) -> np.ndarray:
        inserted = self.to_coordinate(position) + (0 * other_coordinates[0] if len(other_coordinates) else 0)
        return np.array([*other_coordinates[: self.axis], inserted, *other_coordinates[self.axis :]])


class _SliceDensity(NamedTuple):
    """The density of the other coordinates, with one group for each position."""

    density: LogDensity
    scale: ScaleAxis
    positions: np.ndarray

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        points = self.scale.insert_coordinate(self.positions[group_indices, None], coordinates)
        return self.density.compute_values(0 * group_indices, list(points))

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        points = self.scale.insert_coordinate(self.positions[group_indices], points.T).T
        joint = self.density.compute_derivatives(0 * group_indices, points)
        other_coordinates = np.arange(points.shape[1]) != self.scale.axis
        return joint and Derivatives(
            joint.value,
            joint.gradient[:, other_coordinates],
            joint.hessian[:, other_coordinates][:, :, other_coordinates],
        )


class _LaplaceSlices(NamedTuple):
    """At increasing positions: the other coordinates' mode, its triangular factor and its log density."""

    position: np.ndarray
    mode: np.ndarray
    covariance_factor: np.ndarray
    log_density: np.ndarray

    @property
    def log_mass(self) -> np.ndarray:
        return np.asarray(self.log_density + compute_log_determinants(self.covariance_factor))


class ScaleSlices:
    """Normal approximations to the other coordinates, across the range of the scale, for group 0.

    Attributes:
        other_count: the number of coordinates beside the scale.
        diverges: the mass does not decrease as the scale grows, so there is no posterior.
    """

    def __init__(
        self, density: LogDensity, mode: OptimizationResult, scale_axis: int | None, maximize: Optimizer
    ) -> None:
        """Without a `scale_axis` the first coordinate is sliced. `maximize` runs over the other axes."""
        axis, (point,), (factor,) = scale_axis or 0, mode.point, mode.covariance_factor
        sd, other_coordinates = float(np.linalg.norm(factor[axis])), np.arange(len(point)) != axis
        self._density, self._maximize, self.other_count = density, maximize, len(point) - 1
        self.scale = ScaleAxis(axis, point[axis], sd / _MAX_SPACING_SD if scale_axis is None else 1.0)
        spacing = 0.85 * min(sd / self.scale.unit, _MAX_SPACING_SD)  # 1.2 standard deviations
        multiples = np.array([-4, -3, -2, -1, 0, 1, 2, 3, 4.5, *[6.5, 9] * (sd > _MIN_SKEWED_SD)])
        positions = _MODE_POSITION + spacing * multiples
        positions = np.unique(np.where(positions > spacing / 2, positions, _MIN_POSITION))
        slopes = factor[other_coordinates] @ factor[axis] / sd**2  # of the others' regression on the scale
        shifts = np.clip(self.scale.to_coordinate(positions) - point[axis], -3 * sd, 3 * sd)
        starts = point[other_coordinates] + np.outer(shifts * (sd < _MAX_SPACING_SD), slopes)
        conditional_factor = factor[other_coordinates] - np.outer(slopes, factor[axis])
        self._slices = self._compute_slices(positions, starts, triangularize_factor(conditional_factor[None]))
        self.diverges = not self._extend_slices()

    def interpolate_modes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return finer positions, and at each the log mass and the mode, as coordinates by positions."""
        slices, count = self._slices, len(self._slices.position)
        indices = np.arange(_KNOTS_PER_SLICE * (count - 1) + 1) / _KNOTS_PER_SLICE
        knots, log_mass = np.interp(indices, np.arange(count), slices.position), slices.log_mass
        log_mass = np.maximum(log_mass, log_mass.max() - 4 * NEGLIGIBLE_LOG_MASS) - (peak := log_mass.max())
        table = _interpolate_cubic(knots, slices.position, np.column_stack([log_mass, slices.mode])).T
        knots[0] *= knots[0] > _MIN_POSITION
        return knots, table[0] + peak, table[1:]

    def interpolate_factors(self, positions: np.ndarray) -> np.ndarray:
        """Return the triangular covariance factor of the other coordinates at each position."""
        factors = self._slices.covariance_factor
        indices = np.interp(positions, self._slices.position, np.arange(len(factors)))
        left = np.minimum(indices.astype(int), len(factors) - 2)
        return np.asarray(factors[left] + (indices - left)[:, None, None] * np.diff(factors, axis=0)[left])

    def _compute_slices(
        self, positions: np.ndarray, starts: np.ndarray, factor: np.ndarray
    ) -> _LaplaceSlices:
        density = _SliceDensity(self._density, self.scale, positions)
        modes, factors = starts, factor + np.zeros((len(positions), 1, 1))
        if self.other_count:
            result = self._maximize(density, starts, factors)
            # Triangular factors, unlike others, can be interpolated between the slices.
            modes, factors, values = (
                result.point,
                triangularize_factor(result.covariance_factor),
                result.value,
            )
        else:
            values = density.compute_values(np.arange(len(positions)), [])[:, 0]
        slices = _LaplaceSlices(
            positions, modes, factors, values + self.scale.compute_log_jacobian(positions)
        )
        failed = ~np.isfinite(slices.log_mass)
        slices.covariance_factor[failed], slices.log_density[failed] = factor[0], -1e300
        return slices

    def _extend_slices(self) -> bool:
        """Add slices until the mass is negligible at both ends, and return whether it ever is."""
        while True:
            slices, positions, log_mass = self._slices, self._slices.position, self._slices.log_mass
            is_open_below, is_open_above = log_mass[[0, -1]] > log_mass.max() - NEGLIGIBLE_LOG_MASS
            if is_open_above and positions[-1] > _MAX_POSITION:
                return False
            if not (is_open_above or (is_open_below and positions[0] > _MIN_POSITION)):
                return True
            end, inner = (-1, -2) if is_open_above else (0, 1)
            added = positions[end] + (positions[end] - positions[inner]) * np.array([1.3, 3.0])
            added = np.unique(np.maximum(added, _MIN_POSITION))
            starts = np.tile(slices.mode[end], (len(added), 1))
            new_slices = self._compute_slices(added, starts, slices.covariance_factor[[end]])
            order = np.argsort(np.append(positions, added))
            pairs = zip(slices, new_slices, strict=True)
            self._slices = _LaplaceSlices(*(np.concatenate(pair)[order] for pair in pairs))


def compute_log_determinants(triangular: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.diagonal(triangular, axis1=1, axis2=2)).sum(axis=1))


def _interpolate_cubic(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate each column by cubics, with the slopes of parabolas through neighbouring knots."""
    slopes = np.gradient(values, knots, axis=0, edge_order=2)
    left = np.clip(knots.searchsorted(x) - 1, 0, len(knots) - 2)
    width, rise = (knots[left + 1] - knots[left])[:, None], values[left + 1] - values[left]
    fraction, limit = (x - knots[left])[:, None] / width, 1 + np.abs(rise)
    start, end = (np.clip(slopes[side] * width - rise, -limit, limit) for side in (left, left + 1))
    bend = fraction * (1 - fraction) * (start * (1 - fraction) - end * fraction)
    return np.asarray(values[left] + fraction * rise + bend)
