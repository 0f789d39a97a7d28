"""The distribution of an arbitrary function of the coordinates.

Sorting the nodes would give a step CDF, with steps of a sizable fraction of a standard deviation. Instead
the grid is interpolated along the axis on which the function varies fastest (the *main axis*), and the mass
of each short segment is spread over the interval of values that the function takes on it.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief.segments import integrate_segments
from posterity.belief.tabulation import WeightedIntervals
from posterity.inference.density import DensityFunction
from posterity.inference.grid.lattice import MIN_LOG_DENSITY, REFINEMENT, Lattice
from posterity.inference.grid.mesh import MAX_INTERPOLATION_ERROR, Grid

type CoordinateFunction = Callable[[Sequence[np.ndarray]], np.ndarray]

_TARGET_NODES = 40_000  # smaller grids are cheap, so they are subdivided further
_MAX_SUBDIVIDED_NODES = 4_000_000
_MIN_SEGMENT_MASS = 1e-15  # as a fraction of the total


class LatticeDensity(NamedTuple):
    """One group's coordinates and log density (with respect to each axis's `z`) on a product of lattices.

    Attributes:
        exact_log_density: the log density of the coordinates at arbitrary points, if it is available.
        log_jacobian: the smooth term that converts `exact_log_density` to `log_density`.
    """

    axes: tuple[Lattice, ...]
    coordinates: list[np.ndarray]
    log_density: np.ndarray
    exact_log_density: CoordinateFunction | None = None
    log_jacobian: np.ndarray = np.zeros(())

    @staticmethod
    def from_grid(grid: Grid, index: int, density: DensityFunction) -> LatticeDensity:
        mesh = grid.mesh.take([index])
        log_weights = _compute_outer_sum([axis.log_weights for axis in mesh.axes])
        log_density = np.maximum(grid.log_mass[index] - log_weights, MIN_LOG_DENSITY)
        max_log_mass = grid.log_integral[index] - np.log(grid.masses[0][index].sum())
        log_jacobian = (mesh.compute_log_volumes()[0] - log_weights - max_log_mass)[..., :1]

        def compute_log_density(points: Sequence[np.ndarray]) -> np.ndarray:
            return density(mesh.group_indices, [values[None] for values in points[: len(mesh.axes)]])[0]

        coordinates = [values[0] for values in mesh.compute_coordinates()]
        return LatticeDensity(mesh.axes, coordinates, log_density, compute_log_density, log_jacobian)

    def append_axis(self, other: LatticeDensity) -> LatticeDensity:
        """Return the joint density with `other`, which is independent and has a single coordinate."""
        coordinates = [values[..., None] for values in self.coordinates]
        coordinates.append(other.coordinates[0].reshape(*(1,) * len(self.axes), -1))
        log_density = self.log_density[..., None] + other.log_density
        log_jacobian = self.log_jacobian[..., None] + other.log_density
        axes = self.axes + other.axes
        return LatticeDensity(axes, coordinates, log_density, self.exact_log_density, log_jacobian)

    def compute_masses(self) -> np.ndarray:
        mass = np.exp(self.log_density + _compute_outer_sum([axis.log_weights for axis in self.axes]))
        return mass / mass.sum()

    def compute_intervals(self, function: CoordinateFunction, total_mass: float) -> WeightedIntervals:
        """Return short intervals of the values of `function`, with masses that sum to `total_mass`."""
        reduced, values = self, function(self.coordinates)
        while len(reduced.axes) > 1 and values.shape[len(reduced.axes) - 1] == 1:
            reduced = reduced._marginalize_last_axis()
        dims, mass = len(reduced.axes), reduced.compute_masses()
        values = np.broadcast_to(values.reshape(values.shape[:dims]), mass.shape)
        main_axis, subdivisions = reduced._plan_subdivisions(values, mass)

        log_density, coordinates = reduced._subdivide_axes(subdivisions, main_axis, mass)
        # `function` does not depend on the marginalized coordinates, so any value will do for them.
        unused = [np.full((1,) * dims, np.median(c)) for c in self.coordinates[dims : len(self.axes)]]
        values = np.moveaxis(
            np.broadcast_to(function(coordinates + unused), log_density.shape), main_axis, -1
        )

        nodes = [axis.subdivide_nodes(count) for axis, count in zip(reduced.axes, subdivisions, strict=True)]
        log_weights = [
            np.log(np.gradient(z)) if count > 1 else axis.log_weights
            for a, (z, axis, count) in enumerate(zip(nodes, reduced.axes, subdivisions, strict=True))
            if a != main_axis
        ]
        log_density = np.ascontiguousarray(np.moveaxis(log_density, main_axis, -1))
        mass, tilt = integrate_segments(log_density + _compute_outer_sum([*log_weights, np.zeros(1)]))
        mass *= np.diff(nodes[main_axis])
        kept = mass > _MIN_SEGMENT_MASS * mass.sum()
        return WeightedIntervals(
            values[..., :-1][kept], values[..., 1:][kept], mass[kept] * (total_mass / mass.sum()), tilt[kept]
        )

    def _subdivide_axes(
        self, subdivisions: list[int], main_axis: int, mass: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the log density and coordinates with each axis refined by its entry of `subdivisions`."""
        log_density, log_jacobian, coordinates = self.log_density, self.log_jacobian, self.coordinates
        order = sorted((a for a, count in enumerate(subdivisions) if count > 1), key=subdivisions.__getitem__)
        # Interpolation loses mass beside a boundary of the support, so then the density is re-evaluated.
        is_rough = np.zeros(mass.shape, bool)
        for a in order if self.exact_log_density else ():
            is_rough |= self._find_rough_lines(a, mass)
        reevaluate = is_rough.any()
        slacks = [
            np.subtract(*np.percentile(np.broadcast_to(c, mass.shape)[mass > 0.1 * mass.max()], [75, 25]))
            for c in coordinates
        ]
        has_mass = is_rough & (mass > 1e-4 / mass.size)
        for a in order:
            axis, count = self.axes[a], subdivisions[a]
            log_density = _interpolate_along(log_density, axis, a, count, preserve_area=a == main_axis)
            coordinates = [
                _interpolate_along(values, axis, a, count, slack=slack)
                for values, slack in zip(coordinates, slacks, strict=True)
            ]
            if reevaluate:
                log_jacobian = _interpolate_along(log_jacobian, axis, a, count)
                interval = np.minimum(np.arange(log_density.shape[a]) // count, axis.size - 2)
                has_mass = has_mass.take(interval, a) | has_mass.take(interval + 1, a)
        if reevaluate and self.exact_log_density:
            log_jacobian, *points = (
                np.broadcast_to(values, has_mass.shape)[has_mass] for values in (log_jacobian, *coordinates)
            )
            log_density = log_density.copy()
            log_density[has_mass] = np.nan_to_num(
                self.exact_log_density(points) + log_jacobian, nan=MIN_LOG_DENSITY, posinf=MIN_LOG_DENSITY
            ).clip(MIN_LOG_DENSITY)
        return log_density, coordinates

    def _find_rough_lines(self, a: int, mass: np.ndarray) -> np.ndarray:
        """Return a mask of the fewest lines along axis `a` without which interpolation is accurate."""
        log_density, mass = np.moveaxis(self.log_density, a, -1), np.moveaxis(mass, a, -1)
        errors = np.asarray(self.axes[a].estimate_interpolation_error(log_density, mass))
        ascending = np.sort(errors, axis=None)
        excess = ascending[ascending.cumsum() > MAX_INTERPOLATION_ERROR]
        return np.expand_dims(errors >= excess.min(initial=np.inf), a)

    def _marginalize_last_axis(self) -> LatticeDensity:
        log_density = np.log(np.exp(self.log_density) @ self.axes[-1].weights)
        coordinates = [values[..., 0] for values in self.coordinates[:-1]]
        return LatticeDensity(self.axes[:-1], coordinates, log_density)

    def _plan_subdivisions(self, values: np.ndarray, mass: np.ndarray) -> tuple[int, list[int]]:
        """Return the main axis, and the number of subdivisions per interval of each axis."""
        # Variation is measured in normal scores, so that it is invariant under monotone transformations.
        ranks = np.unique(values, return_inverse=True)[1].reshape(mass.shape)
        rank_mass = np.bincount(ranks.ravel(), mass.ravel())
        scores = special.ndtri(np.clip(np.cumsum(rank_mass) - rank_mass / 2, 1e-9, 1 - 1e-9))[ranks]
        rms_steps = []
        for a in range(mass.ndim):
            interval_mass = np.sqrt(np.delete(mass, 0, a) * np.delete(mass, -1, a))
            rms_steps.append(np.sqrt((np.diff(scores, axis=a) ** 2 * interval_mass).sum()))
        slopes = [rms_step / axis.step for rms_step, axis in zip(rms_steps, self.axes, strict=True)]
        main_axis = int(np.argmax(slopes))
        main_slope, size = max(slopes[main_axis], 1e-9), mass.shape[main_axis]
        # An extremum of the function along a line gives the sum over lines a cusp, which needs more lines.
        signs = np.sign(np.diff(values, axis=main_axis))
        extremum_mass = np.take(mass, range(1, size - 1), main_axis)[
            np.diff(signs, axis=main_axis) != 0
        ].sum()
        # An integer-valued function with steps about as wide as the intervals is constant on only some.
        constant_mass = np.take(mass, range(size - 1), main_axis)[signs == 0].sum()
        is_step_function = constant_mass > (1e-3 if (values == np.floor(values)).all() else 0.5)
        oversampling = 1.5 if is_step_function or extremum_mass < 1e-3 else 3 if extremum_mass < 0.02 else 9
        counts = [int(np.ceil(oversampling * rms_step / main_slope + 1e-9)) for rms_step in rms_steps]
        counts[main_axis] = max(2, round(max(7, 2 * oversampling) / REFINEMENT ** self.axes[main_axis].level))
        if is_step_function:
            counts[main_axis] *= 32  # a discontinuity is located only to within one segment
        while prod(counts) * mass.size * 2**mass.ndim <= _TARGET_NODES * oversampling**2 / 2:
            counts = [2 * count for count in counts]
        while prod(counts) * mass.size > _MAX_SUBDIVIDED_NODES and max(counts) > 1:
            counts[int(np.argmax(counts))] -= 1
        return main_axis, counts


def _compute_outer_sum(vectors: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(sum(np.ix_(*vectors)))


def _interpolate_along(
    values: np.ndarray,
    axis: Lattice,
    dim: int,
    subdivisions: int,
    *,
    slack: float = 1.0,
    preserve_area: bool = False,
) -> np.ndarray:
    """Apply `axis.interpolate_subdivided` along dimension `dim`, unless `values` is broadcast along it."""
    if values.shape[dim] == 1:
        return values
    lines = np.ascontiguousarray(np.moveaxis(values, dim, -1))
    lines = axis.interpolate_subdivided(lines, subdivisions, slack=slack, preserve_area=preserve_area)
    return np.moveaxis(lines, -1, dim)
