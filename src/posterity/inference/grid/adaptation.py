"""Adapt a mesh that exceeds its error limits: shift and rescale its lines, extend them, or add nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from posterity.inference.density import DensityFunction
from posterity.inference.grid.lattice import (
    MAX_EXTENT,
    MAX_NODES,
    REFINEMENT,
    STRETCH,
    Lattice,
    get_lattice,
    stretch_coordinate,
)
from posterity.inference.grid.mesh import MAX_EDGE_MASS, MAX_ROUGHNESS, Grid, Mesh

_MAX_MISALIGNMENT = 0.8  # in line widths; beyond it a line's error is attributed to position, not spacing
_FORCE_REFINEMENT_AFTER = 8  # passes; then every second pass refines, so that shifting cannot loop forever
_MAX_ALIGNMENT_PASSES = 3
_EXTENSION_STEPS = np.array([3, 8, 20])  # the possible extensions of an axis, in level-0 steps


class _LineMoments(NamedTuple):
    """The location and scale of the mass on each line of one axis, in units of the line's current width.

    Attributes:
        mass: the line's fraction of the group's mass.
        neighbor_mass: for a line without mass, `mass` of an adjacent line; otherwise zero.
    """

    location: np.ndarray
    log_scale: np.ndarray
    mass: np.ndarray
    neighbor_mass: np.ndarray

    @property
    def shift(self) -> np.ndarray:
        """The shift that aligns each line with its mass, in the format of `_rebuild_mesh`."""
        return np.stack([self.location, self.log_scale])


def adapt_mesh(grid: Grid, max_cells: int) -> Iterator[tuple[np.ndarray, Mesh | None]]:
    """Yield the rows of `grid` that need the same axes, with their new mesh, or None if none is better."""
    mesh, moments = grid.mesh, _compute_line_moments(grid)
    force_refinement = mesh.pass_count >= _FORCE_REFINEMENT_AFTER and mesh.pass_count % 2 == 1
    plans, should_shift = _plan_adaptation(grid, moments, force_refinement)
    distinct_plans, plan_indices = np.unique(plans, axis=1, return_inverse=True)
    for plan_index, plan in enumerate(distinct_plans.T):
        rows = np.flatnonzero(plan_indices.ravel() == plan_index)
        axes = _grow_axes(mesh.axes, plan.reshape(-1, 3).tolist(), max_cells)
        if axes == mesh.axes:
            unchanged = ~should_shift[:, rows].any(axis=0) | force_refinement
            if unchanged.any():
                yield rows[unchanged], None
            rows = rows[~unchanged]
        if len(rows):
            should_shift[-1] = True  # no line depends on the last axis, so shifting it needs no interpolation
            shifts = [
                lines.shift[:, rows] * is_shifted[rows].reshape(-1, *(1,) * a)
                for a, (lines, is_shifted) in enumerate(zip(moments, should_shift, strict=True))
            ]
            yield rows, _rebuild_mesh(mesh.take(rows), shifts, axes)


def resample_mesh(mesh: Mesh, size: int) -> Mesh:
    """Return a mesh with the same lines and extents, and about `size` nodes on each axis."""
    axes = []
    for axis in mesh.axes:
        level = np.log((size - 2) / (axis.lower_extent + axis.upper_extent)) / np.log(REFINEMENT)
        axes.append(get_lattice(axis.lower_extent, axis.upper_extent, level))
    return _rebuild_mesh(mesh, [np.zeros((2, *center.shape)) for center in mesh.centers], tuple(axes))


def align_grid_lines(grid: Grid, density: DensityFunction) -> Grid:
    """Return a grid in which the location of the mass varies smoothly between adjacent lines.

    Summation along each line does not require this, but interpolation across lines does.
    """
    if not grid.mesh.pass_count:
        return grid
    for _ in range(_MAX_ALIGNMENT_PASSES):
        moments = _compute_line_moments(grid)
        is_misaligned = [
            sum((mass * np.abs(np.diff(location, 2, dim, 0, 0))).sum() for dim in range(1, location.ndim))
            > 0.15 * len(location)
            for location, _, mass, _ in moments
        ]
        if not any(is_misaligned):
            break
        first_axis = is_misaligned.index(True)
        shifts = [lines.shift * (a >= first_axis) for a, lines in enumerate(moments)]
        aligned = Grid.from_density(density, _rebuild_mesh(grid.mesh, shifts, grid.mesh.axes))
        if not np.abs(aligned.log_integral - grid.log_integral).max() < 1e-3:
            break
        grid = aligned
    return grid


def _plan_adaptation(
    grid: Grid, moments: list[_LineMoments], force_refinement: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Decide how to change each axis of each group.

    Returns:
        The lower extension, upper extension and added refinement levels, of shape (3 * axes, groups), and
        whether to shift the lines, of shape (axes, groups).
    """
    axes, group_count = grid.mesh.axes, len(grid.mesh.group_indices)
    plans, should_shift = [], []
    # An outer axis appears rough while inner lines miss their mass, so those are corrected first.
    defer_refinement, defer_shift = np.zeros((2, group_count), bool)
    for a in reversed(range(len(axes))):
        location, log_scale, mass, neighbor_mass = (field.reshape(group_count, -1) for field in moments[a])
        misalignment = np.maximum(np.abs(location), 1.5 * np.abs(log_scale))
        is_misaligned = (misalignment > _MAX_MISALIGNMENT) & (not force_refinement)
        misaligned_errors = (grid.errors[a] * is_misaligned).sum(axis=2)
        aligned_errors = grid.errors[a].sum(axis=2) - misaligned_errors
        misaligned_roughness, roughness = misaligned_errors[2], aligned_errors[2]
        has_empty_lines = (neighbor_mass.sum(axis=1) > MAX_ROUGHNESS / 100) & (not force_refinement)

        shift = misaligned_roughness > MAX_ROUGHNESS / 3
        shift |= misaligned_errors[:2].max(axis=0) > MAX_EDGE_MASS / 3
        shift |= (mass * np.minimum(misalignment, 3)).sum(axis=1) > 0.5
        should_shift.append((shift | has_empty_lines) & ~defer_shift)

        refine = (roughness > 0.7 * MAX_ROUGHNESS) & ~defer_refinement
        added_levels = refine * (1 + (roughness > 10 * MAX_ROUGHNESS) + (axes[a].level >= 3))
        extensions = [
            _choose_extension(grid, a, side) * (aligned_errors[side] > MAX_EDGE_MASS / 2) for side in (0, 1)
        ]
        plans.append([*extensions, added_levels])

        defer_refinement |= (misaligned_roughness > 10 * MAX_ROUGHNESS) | has_empty_lines
        defer_shift |= misaligned_roughness > 12
    return np.array(plans[::-1]).reshape(-1, group_count), np.array(should_shift[::-1])


def _compute_line_moments(grid: Grid) -> list[_LineMoments]:
    """Locate every line's mass, however small, by moments of the squared mass, which discount the tails."""
    log_mass, mesh, moments = grid.log_mass, grid.mesh, []
    for a, axis in reversed(list(enumerate(mesh.axes))):
        max_log_mass = log_mass.max(axis=-1)
        has_mass = max_log_mass > -1e12  # below this, rounding error dominates the line's shape
        mass = np.exp(log_mass - np.where(has_mass, max_log_mass, 0)[..., None])
        total, first, second = np.moveaxis(mass**2 @ axis.t[:, None] ** np.arange(3), -1, 0)
        mean = first / total
        sd = np.sqrt(np.maximum(2 * (second / total - mean**2), (0.3 * axis.step) ** 2))
        location = stretch_coordinate(mean)
        scale = (stretch_coordinate(mean + sd) - stretch_coordinate(mean - sd)) / 2
        is_truncated = np.maximum(mass[..., 0], mass[..., -1]) > 0.3
        scale = np.where(is_truncated, np.maximum(scale, np.abs(location) / 2), scale)
        log_mass = np.where(has_mass, max_log_mass + np.log(mass.sum(axis=-1)), -np.inf)
        line_mass = np.exp(log_mass)
        line_mass /= line_mass.sum(axis=tuple(range(1, line_mass.ndim)), keepdims=True)
        lines = _LineMoments(
            np.where(has_mass, location, 0), np.where(has_mass, np.log(scale), 0.5), line_mass, 0 * line_mass
        )
        if not has_mass.all():
            lines = _fill_empty_lines(lines, has_mass, mesh.centers[a], mesh.widths[a])
        moments.append(lines)
    return moments[::-1]


def _fill_empty_lines(
    lines: _LineMoments, has_mass: np.ndarray, centers: np.ndarray, widths: np.ndarray
) -> _LineMoments:
    """Give each line without mass the absolute location and scale of the nearest line that has some."""
    center, log_width = centers + widths * lines.location, np.log(widths) + lines.log_scale
    neighbor_mass = lines.neighbor_mass
    for dim in range(has_mass.ndim - 1, 0, -1):
        size = has_mass.shape[dim]
        node = np.arange(size).reshape(-1, *(1,) * (has_mass.ndim - dim - 1))
        before = np.maximum.accumulate(np.where(has_mass, node, -2 * size), dim)
        after = np.flip(np.minimum.accumulate(np.flip(np.where(has_mass, node, 3 * size), dim), dim), dim)
        nearest = np.where(node - before < after - node, before, after)
        has_mass = (nearest >= 0) & (nearest < size)
        nearest = np.where(has_mass, nearest, node)
        center, log_width, mass = (
            np.take_along_axis(values, nearest, dim) for values in (center, log_width, lines.mass)
        )
        neighbor_mass = neighbor_mass + mass * (np.abs(nearest - node) == 1)
    return _LineMoments((center - centers) / widths, log_width - np.log(widths), lines.mass, neighbor_mass)


def _choose_extension(grid: Grid, a: int, side: int) -> np.ndarray:
    """Return the level-0 steps after which a tail is negligible at its decay rate; `side` 0 is the lower."""
    mass = grid.masses[a].reshape(len(grid.log_integral), -1, grid.mesh.axes[a].size).sum(axis=1)
    outermost, adjacent = (mass[:, 0], mass[:, 1]) if side == 0 else (mass[:, -1], mass[:, -2])
    decay_rate = np.maximum(np.log(adjacent / outermost), 1e-3) * REFINEMENT ** grid.mesh.axes[a].level
    required_steps = np.log(outermost / mass.sum(axis=1) / (0.1 * MAX_EDGE_MASS)) / decay_rate
    steps = _EXTENSION_STEPS[_EXTENSION_STEPS[:-1].searchsorted(required_steps)]
    return np.where(decay_rate > 0.1, steps, _EXTENSION_STEPS[1])


def _grow_axes(axes: tuple[Lattice, ...], plan: list[list[int]], max_cells: int) -> tuple[Lattice, ...]:
    """Apply `plan`, dropping refinements from the largest axis first until the mesh fits in `max_cells`."""
    extents = [
        (min(axis.lower_extent + lower, MAX_EXTENT), min(axis.upper_extent + upper, MAX_EXTENT))
        for axis, (lower, upper, _) in zip(axes, plan, strict=True)
    ]
    levels = [axis.level + added_levels for axis, (*_, added_levels) in zip(axes, plan, strict=True)]
    while True:
        sizes = np.sum(extents, axis=1) * REFINEMENT ** np.array(levels) + 2
        if sizes.prod() <= max_cells and sizes.max() <= MAX_NODES:
            return tuple(get_lattice(*extent, level) for extent, level in zip(extents, levels, strict=True))
        refined_axes = [a for a, axis in enumerate(axes) if levels[a] > axis.level]
        if not refined_axes:
            return axes
        levels[max(refined_axes, key=sizes.__getitem__)] -= 1


def _rebuild_mesh(mesh: Mesh, shifts: list[np.ndarray], axes: tuple[Lattice, ...]) -> Mesh:
    """Shift each line, and interpolate the inner lines' centers and widths to the new outer nodes.

    Args:
        shifts: for each axis, the lines' locations stacked on their log scales, as in `_LineMoments`.
    """
    tables = [
        np.stack([center + width * location, np.log(width) + log_scale, location, log_scale])
        for center, width, (location, log_scale) in zip(mesh.centers, mesh.widths, shifts, strict=True)
    ]
    for a, (old_axis, new_axis) in enumerate(zip(mesh.axes[:-1], axes, strict=False)):
        location, log_scale = tables[a][2:]
        if old_axis is not new_axis or location.any() or log_scale.any():
            z = location[..., None] + np.exp(log_scale)[..., None] * new_axis.z
            tables[a + 1 :] = [_interpolate_table(table, a + 2, old_axis, z) for table in tables[a + 1 :]]
    centers = [table[0] for table in tables]
    widths = [np.exp(np.clip(table[1], -300, 300)) for table in tables]
    evaluation_count = mesh.evaluation_count + mesh.cell_count
    return Mesh(mesh.group_indices, axes, centers, widths, mesh.pass_count + 1, evaluation_count)


def _interpolate_table(table: np.ndarray, dim: int, axis: Lattice, z: np.ndarray) -> np.ndarray:
    """Interpolate or extrapolate a table of `_rebuild_mesh` to `z` along its dimension `dim`."""
    z = np.nan_to_num(z).reshape(1, *z.shape, *(1,) * (table.ndim - z.ndim - 1))
    index = axis.compute_fractional_index(z)
    interval = np.clip(index, 0, axis.size - 2).astype(int)
    fraction = np.clip((z - axis.z[interval]) / axis.spacings[interval], 0, 1)
    lines, values = np.moveaxis(table, dim, -1), np.zeros(1)
    # Lines far from the mass have arbitrary positions, so the slack is the lower quartile of the increments.
    slack = np.sort(np.abs(np.diff(lines)))[..., axis.size // 4, None]
    for coefficient in axis.fit_spline(lines, slack)[::-1]:
        values = values * fraction + np.take_along_axis(np.moveaxis(coefficient, -1, dim), interval, dim)
    # Extrapolate with geometrically growing increments, which suits a linear or a logarithmic ridge.
    for nodes, overshoot in (([0, 1, 2], -index), ([-1, -2, -3], index - (axis.size - 1))):
        if (overshoot > 0).any():
            end, second, third = (table.take([node], dim) for node in nodes)
            growth = np.nan_to_num((end - second) / (second - third)).clip(0.1, np.exp(axis.step / STRETCH))
            rate = np.log(growth) + 1e-9
            steps = np.clip(overshoot, 0, 25 * REFINEMENT**axis.level)
            change = (end - second) * growth * np.expm1(rate * steps) / np.expm1(rate)
            # Limit the log widths (odd rows): noise must not compound, and too wide overstates the mass.
            trend = 4 * np.abs(end - table.take([axis.size // 2], dim))[1::2]
            change[1::2] = np.clip(change[1::2], -trend, np.minimum(trend, 3))
            values += change
    return values
