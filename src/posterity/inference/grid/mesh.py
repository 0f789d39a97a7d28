"""Nested grids for a batch of groups, and the density evaluated on them.

A *line* is the nodes along one axis, for fixed nodes of the earlier axes. Each line has its own center and
width. A mesh is initialized from the curvature at the mode, and can adapt to a curved ridge or a funnel.

A `Mesh` holds the node positions, and a `Grid` is a mesh with the density evaluated on it.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from posterity.inference.density import DensityFunction
from posterity.inference.grid.lattice import MIN_LOG_DENSITY, Lattice, get_lattice
from posterity.numerics import triangularize_factor

type BatchIndex = np.ndarray | slice | list[int]

INITIAL_EXTENT = 9  # level-0 steps on each side of a new mesh: 15 standard deviations
# The next three limits are fractions of the total mass.
MAX_ROUGHNESS = 3e-3  # Fourier amplitude near the Nyquist frequency; the quadrature error is far smaller
MAX_INTERPOLATION_ERROR = 7e-5  # 0.001 standard deviations at a limit of a credible interval
MAX_EDGE_MASS = 1e-8  # on the outermost nodes
_MAX_EXPONENT = 20.0  # of a curved ridge or a funnel, so that distant lines stay finite
_UNRESOLVED_PENALTY = 20  # additional weight of a line's roughness when one node has all its mass


class MeshHints(NamedTuple):
    """Known features of a density's shape. Good hints save an adaptation pass; bad ones only cost time.

    Attributes:
        axes: the initial lattices.
        ridge_power: for a curved ridge. The later coordinates are linear in `exp(ridge_power * u)` of the
            first, rather than in `u`, until the exponent reaches `max_ridge_exponent`.
        funnel: `(axis, power)`; the last coordinate's width is proportional to `exp(power * u)` of that axis.
    """

    axes: tuple[Lattice, ...] = ()
    ridge_power: float = 0.0
    max_ridge_exponent: float = _MAX_EXPONENT
    funnel: tuple[int, float] | None = None


NO_HINTS = MeshHints()


@dataclass(frozen=True)
class Mesh:
    """Coordinate `a` is `centers[a] + widths[a] * z`; both vary by group and along the earlier axes."""

    group_indices: np.ndarray
    axes: tuple[Lattice, ...]
    centers: list[np.ndarray]
    widths: list[np.ndarray]
    pass_count: int = 0  # adaptation passes that led to this mesh
    evaluation_count: int = 0  # nodes per group evaluated in those passes

    @staticmethod
    def from_modes(
        group_indices: np.ndarray, modes: np.ndarray, covariance_factors: np.ndarray, hints: MeshHints
    ) -> Mesh:
        """Return the mesh for each group's normal approximation, modified by `hints`."""
        dims = modes.shape[1]
        axes = hints.axes or (get_lattice(INITIAL_EXTENT, INITIAL_EXTENT),) * dims
        cholesky = triangularize_factor(covariance_factors)
        centers: list[np.ndarray] = []
        widths: list[np.ndarray] = []
        regressors: list[np.ndarray] = []  # per earlier axis; the later centers are linear in these
        for a, axis in enumerate(axes):
            center, width = modes[:, a], cholesky[:, a, a]
            for b, regressor in enumerate(regressors):
                center = center[..., None] + cholesky[:, a, b].reshape(-1, *(1,) * (b + 1)) * regressor
                width = width[..., None]
            regressors.append(axis.z)
            if a == 0 and hints.ridge_power:
                rate = hints.ridge_power * width[:, None]
                regressors[0] = np.expm1(np.minimum(rate * axis.z, hints.max_ridge_exponent)) / rate
            if a == dims - 1 and hints.funnel:
                b, power = hints.funnel
                offset = (centers[b].T - modes[:, b]).T[..., None] + widths[b][..., None] * axes[b].z
                scale = np.exp(np.minimum(np.maximum(power * offset, -_MAX_EXPONENT), _MAX_EXPONENT))
                width = width * scale[(..., *(None,) * (a - b - 1))]
            centers.append(center)
            widths.append(width if width.shape == center.shape else width + np.zeros(center.shape))
        return Mesh(group_indices, axes, centers, widths)

    @property
    def cell_count(self) -> int:
        return prod(map(len, self.axes))

    def take(self, index: BatchIndex) -> Mesh:
        centers, widths = [center[index] for center in self.centers], [width[index] for width in self.widths]
        return Mesh(
            self.group_indices[index], self.axes, centers, widths, self.pass_count, self.evaluation_count
        )

    def compute_coordinates(self) -> list[np.ndarray]:
        """Return each coordinate at the nodes, with length 1 on the later axes, which do not affect it."""
        last = len(self.axes) - 1
        return [
            (center[..., None] + width[..., None] * axis.z)[(..., *(None,) * (last - a))]
            for a, (axis, center, width) in enumerate(zip(self.axes, self.centers, self.widths, strict=True))
        ]

    def compute_log_volumes(self) -> np.ndarray:
        """Return the log quadrature weight of each node."""
        log_volumes = np.zeros(())
        for axis, width in zip(self.axes, self.widths, strict=True):
            log_volumes = (log_volumes + np.log(width))[..., None] + axis.log_weights
        return log_volumes


@dataclass(frozen=True)
class Grid:
    """A mesh with the density evaluated on it.

    Attributes:
        log_mass: the log of each node's mass, relative to the largest in its group.
        masses: for each axis, the masses summed over the later axes.
        errors: for each axis, an array of shape (3, groups, lines): the mass on each line's first node, that
            on its last node, and its roughness, as fractions of the group's mass.
        log_integral: the log of each group's integral.
    """

    mesh: Mesh
    log_mass: np.ndarray
    masses: list[np.ndarray]
    errors: list[np.ndarray]
    log_integral: np.ndarray

    @staticmethod
    def from_density(density: DensityFunction, mesh: Mesh) -> Grid:
        log_mass = mesh.compute_log_volumes()
        log_mass += density(mesh.group_indices, mesh.compute_coordinates())
        flat = log_mass.reshape(len(mesh.group_indices), -1)
        max_log_mass = flat.max(axis=1)
        if not np.isfinite(max_log_mass).all():
            flat[~np.isfinite(flat)] = -np.inf  # overflow, far from any mass
            max_log_mass = np.maximum(flat.max(axis=1), -1e300)
        flat -= max_log_mass[:, None]
        mass, masses, errors = np.exp(log_mass), [], []
        for axis in mesh.axes[::-1]:
            masses.append(mass)
            mass, line_errors = _sum_lines_with_errors(mass, axis)
            if axis.level > 2 and mass.ndim > 1:
                # Roughness at this level means a non-differentiable point or a boundary of the support.
                # The resulting errors differ between lines and partly cancel.
                line_errors[2] /= min(axis.level / 2, 3) * (mass.ndim - 1)
            errors.append(line_errors)
        # The outermost axis is also interpolated, which needs a finer spacing than summation does.
        outer_axis, outer_roughness = mesh.axes[0], errors[-1][2, :, 0]
        error = outer_axis.estimate_interpolation_error(to_log_density(masses[-1], outer_axis), masses[-1])
        errors[-1][2, :, 0] = np.maximum(outer_roughness, error * (MAX_ROUGHNESS / MAX_INTERPOLATION_ERROR))
        relative_errors = [line_errors / mass[:, None] for line_errors in errors[::-1]]
        return Grid(mesh, log_mass, masses[::-1], relative_errors, max_log_mass + np.log(mass))

    def take(self, index: BatchIndex) -> Grid:
        masses, errors = [mass[index] for mass in self.masses], [error[:, index] for error in self.errors]
        return Grid(self.mesh.take(index), self.log_mass[index], masses, errors, self.log_integral[index])

    def summarize_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's edge mass and roughness, maximized over the axes."""
        largest = self.errors[0][..., 0]
        for line_errors in self.errors[1:]:
            largest = np.maximum(largest, line_errors.sum(axis=2))
        return np.maximum(largest[0], largest[1]), largest[2]


def to_log_density(mass: np.ndarray, axis: Lattice) -> np.ndarray:
    """Convert masses at the nodes of `axis` (the last array axis) to a log density per unit of `z`."""
    return np.maximum(np.log(mass), MIN_LOG_DENSITY) - axis.log_weights


def _sum_lines_with_errors(mass: np.ndarray, axis: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Sum over the last axis. Also return the lines' unnormalized errors, laid out as in `Grid.errors`."""
    sums = axis.diagnostic_matrix.T @ mass.reshape(-1, axis.size).T
    power = sums[3] * sums[3] + sums[4] * sums[4]
    # Roughness is the Fourier amplitude near the Nyquist frequency. A small amplitude implies a far smaller
    # error in the sum, but the sum of a line whose mass is on one node can be entirely wrong.
    concentration = np.square(power / (sums[0] * sums[0] + 1e-300))
    sums[3] = np.sqrt(power) * (1 + _UNRESOLVED_PENALTY * concentration)
    return sums[0].reshape(mass.shape[:-1]), sums[1:4].reshape(3, len(mass), -1)
