"""A density in one whitened frame for each linear combination: the coordinates in which it is sliced.

A frame's first axis is the combination. A full frame costs the cube of the dimension on every slice, so with
many coordinates the frame spans only the few directions in which the density departs from a normal one as
the combination moves. The other directions then contribute only their volume.
"""

from typing import NamedTuple, Protocol

import numpy as np

from posterity.inference.density import DerivativeFunction, Derivatives, PointDensity

_PROBE_DISTANCES = -3.0, 3.0, -1.5, 1.5  # in standard deviations; each adds one axis to a reduced frame
_MIN_MODE_SHIFT = 0.003  # in standard deviations; an axis along which the mode moves less is unused


class FrameDensity(Protocol):
    """A log density of the coordinates `z` in the frames of some combinations, with its mode at zero."""

    def compute_values(self, combinations: np.ndarray, z: np.ndarray, /) -> np.ndarray:
        """Take `z` of shape (combinations, points, axes)."""

    def compute_derivatives(self, combinations: np.ndarray, z: np.ndarray, /) -> Derivatives:
        """Take one point for each of `combinations`."""


class FullFrameDensity(NamedTuple):
    """The density at `mode + frames @ z`."""

    log_density: PointDensity
    derivatives: DerivativeFunction
    mode: np.ndarray
    frames: np.ndarray

    def compute_values(self, combinations: np.ndarray, z: np.ndarray, /) -> np.ndarray:
        points = z @ self.frames[combinations].mT + self.mode
        return self.log_density(points.reshape(-1, len(self.mode))).reshape(z.shape[:2])

    def compute_derivatives(self, combinations: np.ndarray, z: np.ndarray, /) -> Derivatives:
        frames = self.frames[combinations]
        full = self.derivatives(np.matvec(frames, z) + self.mode)
        return Derivatives(full.value, np.vecmat(full.gradient, frames), frames.mT @ full.hessian @ frames)


class ReducedFrameDensity(FrameDensity, Protocol):
    """An approximation to the density in frames of few axes."""

    def compute_complement_log_volume(self, combinations: np.ndarray, z: np.ndarray, /) -> np.ndarray:
        """Return the log volume of the directions outside each frame at one point, minus that at the mode."""


class Expansion(Protocol):
    """A density about its mode, in whitened coordinates, as a standard normal one plus a residual.

    Attributes:
        row_count: the number of values that it holds for each axis of a frame.
    """

    row_count: int

    def compute_residual_gradients(self, directions: np.ndarray, distances: tuple[float, ...]) -> np.ndarray:
        """Return the residual's gradient along unit vectors, of shape (directions, dims, distances)."""

    def restrict(self, frames: np.ndarray, *, is_exact: bool) -> ReducedFrameDensity:
        """Take `frames` of shape (combinations, dims, axes). Unless `is_exact`, rows are sampled."""


def build_full_frames(directions: np.ndarray) -> np.ndarray:
    """Return for each unit vector an orthogonal matrix with that first column (a Householder reflection)."""
    sign = np.where(directions[:, :1] < 0, -1.0, 1.0)
    normal = directions + sign * np.eye(directions.shape[1])[0]
    reflection = normal[:, :, None] * normal[:, None] / np.abs(normal[:, :1, None])
    return (reflection - np.eye(directions.shape[1])) * sign[..., None]


def build_reduced_frames(expansion: Expansion, directions: np.ndarray) -> np.ndarray:
    """Return for each unit vector orthonormal columns: itself, then those that the conditional mode takes.

    Columns that are not needed are zero, so that the density is exactly normal along their axes.
    """
    gradients = expansion.compute_residual_gradients(directions, _PROBE_DISTANCES)
    gradients = np.nan_to_num(gradients, posinf=0, neginf=0)
    gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1)
    gradients -= directions[..., None] * (directions[:, None] @ gradients)
    axes, shifts, mixing = np.linalg.svd(gradients, full_matrices=False)
    signs = np.where(mixing @ np.arange(1.0, len(_PROBE_DISTANCES) + 1) < 0, -1, 1)  # the SVD's are arbitrary
    return np.concatenate(
        [directions[..., None], axes * (signs * (shifts > _MIN_MODE_SHIFT))[:, None]], axis=2
    )
