"""The interface of a log density, and derivatives by central differences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple, Protocol, cast

import numpy as np

_DIFFERENCE_STEP = 0.02  # in standard deviations: far above rounding error, and well inside the mode


@dataclass(frozen=True)
class Derivatives:
    """A log density to second order at each of some points. Those of independent rows add."""

    value: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray

    def __add__(self, other: Derivatives) -> Derivatives:
        return Derivatives(
            self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian
        )

    @property
    def finite(self) -> np.ndarray:
        return np.isfinite(self.value + self.gradient.sum(axis=1) + self.hessian.sum(axis=(1, 2)))


type DensityFunction = Callable[[np.ndarray, Sequence[np.ndarray]], np.ndarray]
"""The signature of `LogDensity.compute_values`."""

type PointDensity = Callable[[np.ndarray], np.ndarray]
"""One group's log density at each row of an array of points by coordinates."""

type DerivativeFunction = Callable[[np.ndarray], Derivatives]
"""A `PointDensity` with its derivatives."""


class LogDensity(Protocol):
    """A batch of unnormalised log densities over unbounded coordinates, one for each group."""

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        """Take one array per coordinate. Their first axis follows `group_indices`; the others broadcast."""

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        """Take one point per group. None makes the caller take finite differences of the values."""


class FunctionDensity(NamedTuple):
    """A `LogDensity` made from plain functions."""

    function: DensityFunction
    derivative_function: DerivativeFunction | None = None

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        return self.function(group_indices, coordinates)

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        return self.derivative_function(points) if self.derivative_function else None


def factor_inverse(curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return triangular `factor`s with `factor @ factor.T` inverting each matrix, and which are definite.

    An indefinite matrix has its eigenvalues replaced by their magnitudes, so a Newton step still ascends.
    """
    try:
        return np.linalg.inv(np.linalg.cholesky(curvature)).mT, np.ones(len(curvature), bool)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(curvature)
        magnitudes = np.abs(eigenvalues)
        magnitudes = np.maximum(magnitudes, 1e-12 * magnitudes.max(axis=1, keepdims=True) + 1e-200)
        # Triangular factors vary continuously with the matrix, which interpolation between them needs.
        upper = np.linalg.qr(np.sqrt(magnitudes)[..., None] * eigenvectors.mT, mode="r")
        upper *= np.sign(np.diagonal(upper, axis1=1, axis2=2))[..., None]
        return np.linalg.inv(upper), eigenvalues[:, 0] > 0


@cache
def get_stencil(dimension: int, order: int = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return unit offsets, the first being zero, and the weights of central differences of `order` 2 or 4.

    The weights are offsets by coordinates for the gradient, and have one more axis for the Hessian.
    """
    multiples, first, second = {
        2: ([1, -1], [1 / 2, -1 / 2], [1, 1]),
        4: ([-2, -1, 1, 2], np.array([1, -8, 8, -1]) / 12, np.array([-1, 16, 16, -1]) / 12),
    }[order]
    axes, pairs = np.eye(dimension), list(combinations(range(dimension), 2))
    directions = np.array([*axes, *(axes[i] + axes[j] for i, j in pairs)])
    offsets = np.vstack([np.zeros(dimension), np.kron(directions, np.c_[multiples])])
    slopes, curvatures = (np.kron(np.eye(len(directions)), np.c_[weights]) for weights in (first, second))
    slopes, curvatures = (np.vstack([-weights.sum(axis=0), weights]) for weights in (slopes, curvatures))
    hessian = curvatures[:, :dimension, None] * axes
    for direction, (i, j) in enumerate(pairs, dimension):
        mixed = (curvatures[:, direction] - curvatures[:, i] - curvatures[:, j]) / 2
        hessian[:, i, j] = hessian[:, j, i] = mixed
    return offsets, slopes[:, :dimension].copy(), hessian


def differentiate_numerically(log_density: PointDensity, covariance_factor: np.ndarray) -> DerivativeFunction:
    """Return central differences of a density whose covariance is near that of `covariance_factor`."""
    step_factor = _DIFFERENCE_STEP * covariance_factor
    steps = get_stencil(len(step_factor))[0] @ step_factor.T
    return partial(_compute_differences, log_density, steps, np.linalg.inv(step_factor))  # can be pickled


def _compute_differences(
    log_density: PointDensity, steps: np.ndarray, whitening: np.ndarray, points: np.ndarray
) -> Derivatives:
    dimension = len(whitening)
    _, gradient_weights, hessian_weights = get_stencil(dimension)
    values = log_density((points[:, None] + steps).reshape(-1, dimension)).reshape(len(points), -1)
    differences = values - values[:, :1]
    hessian = whitening.T @ np.tensordot(differences, hessian_weights, 1) @ whitening
    return Derivatives(values[:, 0], differences @ gradient_weights @ whitening, hessian)


def concatenate_derivatives(parts: Sequence[Derivatives]) -> Derivatives:
    if len(parts) == 1:
        return parts[0]
    return Derivatives(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def mask_derivatives(derivatives: Derivatives, is_kept: bool | np.ndarray) -> Derivatives:
    """Return `derivatives` with zeros at the points that are not kept."""
    if is_kept is True or np.all(is_kept):
        return derivatives
    mask = np.asarray(is_kept)
    return Derivatives(
        np.where(mask, derivatives.value, 0),
        np.where(mask[..., None], derivatives.gradient, 0),
        np.where(mask[..., None, None], derivatives.hessian, 0),
    )


def stack_points(coordinates: Sequence[np.ndarray]) -> np.ndarray:
    """Return one array whose last axis is the coordinates."""
    if not isinstance(coordinates, np.ndarray) and len({np.shape(array) for array in coordinates}) > 1:
        coordinates = np.broadcast_arrays(*coordinates)
    stacked = np.asarray(coordinates)
    return stacked.transpose(*range(1, stacked.ndim), 0)


def split_points(points: np.ndarray) -> Sequence[np.ndarray]:
    """Invert `stack_points`, without a copy."""
    return cast(Sequence[np.ndarray], points.transpose(-1, *range(points.ndim - 1)))
