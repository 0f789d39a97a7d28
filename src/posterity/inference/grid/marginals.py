"""The marginal distribution of one coordinate, computed from a grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity.belief.segments import Segments
from posterity.inference.grid.lattice import (
    MAX_EXTENT,
    MAX_NODES,
    MIN_LOG_DENSITY,
    REFINEMENT,
    STEP,
    Lattice,
    get_lattice,
    unstretch_coordinate,
)
from posterity.inference.grid.mesh import (
    MAX_INTERPOLATION_ERROR,
    MAX_ROUGHNESS,
    BatchIndex,
    Grid,
    to_log_density,
)

_MAX_MARGINAL_ERROR = 1.3 * MAX_INTERPOLATION_ERROR
_MAX_INTERPOLATION_POINTS = 1_000_000  # lines times knots
_GROUPS_PER_BLOCK = 40
_SEGMENTS_PER_STEP = 10  # per level-0 step


class Marginals(NamedTuple):
    """For each of `group_indices`, the log density of a coordinate at `center + width * axis.z`."""

    group_indices: np.ndarray
    axis: Lattice
    center: np.ndarray
    width: np.ndarray
    log_density: np.ndarray

    def take(self, index: BatchIndex | int) -> Marginals:
        return Marginals(
            self.group_indices[index],
            self.axis,
            self.center[index],
            self.width[index],
            self.log_density[index],
        )

    def to_segments(self) -> Segments:
        """Return each group's distribution of `z`."""
        subdivisions = max(3, round(_SEGMENTS_PER_STEP / REFINEMENT**self.axis.level))
        log_density = self.axis.interpolate_subdivided(self.log_density, subdivisions, preserve_area=True)
        return Segments.from_log_density(self.axis.subdivide_nodes(subdivisions), log_density)

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return quantiles of the coordinate, of shape (groups, levels)."""
        blocks = split_into_blocks(len(self.group_indices))
        z = np.concatenate([self.take(block).to_segments().ppf(levels) for block in blocks])
        return self.center[:, None] + self.width[:, None] * z


def split_into_blocks(count: int, size: int = _GROUPS_PER_BLOCK) -> list[slice]:
    """Split `count` groups into blocks whose arrays fit in the CPU cache and need no fresh memory pages."""
    return [slice(start, start + size) for start in range(0, count, size)]


def compute_outer_marginals(grid: Grid) -> Marginals:
    """Return the marginals of the outermost coordinate, which need no interpolation."""
    mesh = grid.mesh
    log_density = to_log_density(grid.masses[0], mesh.axes[0])
    return Marginals(mesh.group_indices, mesh.axes[0], mesh.centers[0], mesh.widths[0], log_density)


def compute_inner_marginals(grid: Grid, a: int) -> tuple[list[Marginals], np.ndarray]:
    """Return the marginals of coordinate `a > 0` as sums over its lines, and a mask of the failed groups."""
    aliasing_error = 3 * _estimate_aliasing(grid, a)
    marginals, error = _sum_lines(grid, a, high_resolution=False)
    failed = ~(error + aliasing_error < _MAX_MARGINAL_ERROR)
    if not failed.any():
        return [marginals], failed
    batches = [marginals.take(~failed)]
    if (retry_rows := np.flatnonzero(failed & (aliasing_error < _MAX_MARGINAL_ERROR / 2))).size:
        marginals, error = _sum_lines(grid.take(retry_rows), a, high_resolution=True)
        failed[retry_rows] = ~(error + aliasing_error[retry_rows] < _MAX_MARGINAL_ERROR)
        batches.append(marginals.take(~failed[retry_rows]))
    return [batch for batch in batches if len(batch.group_indices)], failed


def _sum_lines(grid: Grid, a: int, *, high_resolution: bool) -> tuple[Marginals, np.ndarray]:
    """Sum the lines of axis `a` on common knots. Also return the error as a fraction of the mass."""
    mesh, axis, group_count = grid.mesh, grid.mesh.axes[a], len(grid.log_integral)
    line_mass = grid.masses[a - 1].reshape(group_count, -1)
    centers, widths = mesh.centers[a].reshape(group_count, -1), mesh.widths[a].reshape(group_count, -1)
    log_density = to_log_density(grid.masses[a], axis).reshape(group_count, -1, axis.size)
    expected_total = line_mass.sum(axis=1)
    if group_count == 1:  # most lines of a large grid have negligible mass
        kept = (line_mass[0] > 1e-16).nonzero()[0]
        line_mass, centers, widths = line_mass.take(kept, 1), centers.take(kept, 1), widths.take(kept, 1)
        log_density = log_density.take(kept, 1)

    # Weight the lines by squared peak density, or the wide end of a funnel would set the scale.
    weights = (line_mass / widths) ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    center = np.vecdot(weights, centers)
    offsets = centers - center[:, None]
    width = np.sqrt(np.vecdot(weights, 2 * offsets * offsets + widths * widths))
    extent = max(max(other.lower_extent, other.upper_extent) for other in mesh.axes[: a + 1]) + 1
    level = max(other.level for other in mesh.axes[: a + 1])
    if high_resolution:
        max_z = ((np.abs(offsets) + 8 * widths) / width[:, None]).max(where=line_mass > 1e-9, initial=0)
        extent = int(min(max(float(unstretch_coordinate(max_z)) / STEP, extent + 2), MAX_EXTENT))
        max_refinement = min(MAX_NODES, _MAX_INTERPOLATION_POINTS / line_mass.size) / (2 * extent)
        level = int(np.clip(np.log(max_refinement) / np.log(REFINEMENT), 0, min(level, 4) + 3))
    knots = get_lattice(extent, extent, level)

    jacobian = width[:, None] / widths
    z = jacobian[..., None] * knots.z - (offsets / widths)[..., None]
    density = (jacobian[:, None] @ np.exp(_interpolate_lines(log_density, axis, z)))[:, 0]
    marginals = Marginals(
        mesh.group_indices, knots, center, width, np.maximum(np.log(density), MIN_LOG_DENSITY)
    )
    total, error = _integrate_with_error(marginals)
    return marginals, (error + np.abs(total - expected_total)) / expected_total


def are_accurate(marginals: Sequence[Marginals]) -> np.ndarray:
    """Return per group whether `marginals`, one per coordinate, meet the error limit and agree in total."""
    expected_total, max_error = _integrate_with_error(marginals[0])
    for marginal in marginals[1:]:
        total, error = _integrate_with_error(marginal)
        max_error = np.maximum(max_error, error + np.abs(total - expected_total))
    return max_error < _MAX_MARGINAL_ERROR * expected_total


def _integrate_with_error(marginals: Marginals) -> tuple[np.ndarray, np.ndarray]:
    """Return the total mass, and the error in mass due to truncation, interpolation or roughness."""
    knots, log_density = marginals.axis, marginals.log_density
    mass = np.exp(log_density) * knots.weights
    index = 0 if len(mass) == 1 else slice(None)  # NumPy scalars are faster than arrays of length one
    total, first_mass, last_mass, cosine, sine = mass[index].dot(knots.diagnostic_matrix).T
    error = knots.estimate_interpolation_error(log_density, mass) / 3.0 + 100 * (first_mass + last_mass)
    return total, np.maximum(error, np.hypot(cosine, sine) * (MAX_INTERPOLATION_ERROR / MAX_ROUGHNESS))


def _interpolate_lines(log_density: np.ndarray, axis: Lattice, z: np.ndarray) -> np.ndarray:
    """Interpolate each line at its row of `z`, which is overwritten. Beyond its ends it decays steeply."""
    interval = axis.compute_fractional_index(z)
    np.minimum(np.maximum(interval, 0, out=interval), axis.size - 2, out=interval)
    interval = interval.astype(np.intp)
    z -= axis.z.take(interval)
    z /= axis.spacings.take(interval)
    fraction = np.minimum(np.maximum(z, 0), 1)
    line_starts = np.arange(0, interval[..., 0].size * (axis.size - 1), axis.size - 1)
    interval += line_starts.reshape(*interval.shape[:-1], 1)
    constant, linear, quadratic, cubic = axis.fit_spline(log_density)
    values = cubic.take(interval)
    for coefficient in (quadratic, linear, constant):
        values *= fraction
        values += coefficient.take(interval)
    z -= fraction
    values -= 30 * np.abs(z, out=z)
    return values


def _estimate_aliasing(grid: Grid, a: int) -> np.ndarray:
    """Return the relative oscillation in a sum of lines whose centers are further apart than their widths."""
    mass, centers, widths = grid.masses[a - 1], grid.mesh.centers[a], grid.mesh.widths[a]
    amplitude = 0
    for dim in range(1, a + 1):
        later, earlier = (*[slice(None)] * dim, slice(1, None)), (*[slice(None)] * dim, slice(-1))
        overlap = widths[later] * widths[earlier] / (centers[later] - centers[earlier]) ** 2
        smaller_mass = np.minimum(mass[later], mass[earlier])
        amplitude += (smaller_mass * np.exp(-2 * np.pi**2 * overlap)).reshape(len(mass), -1).sum(axis=1)
    return np.asarray(amplitude / grid.masses[0].sum(axis=1))
