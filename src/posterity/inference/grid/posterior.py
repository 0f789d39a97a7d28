"""One group's joint posterior on adaptive grids, one per mode."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.belief.segments import Segments
from posterity.belief.tabulation import WeightedIntervals
from posterity.inference.density import DensityFunction
from posterity.inference.grid.adaptation import align_grid_lines, resample_mesh
from posterity.inference.grid.derived import CoordinateFunction, LatticeDensity
from posterity.inference.grid.draws import draw_from_mesh, spread_over_mesh
from posterity.inference.grid.integration import MAX_CELLS, integrate_on_grid
from posterity.inference.grid.marginals import Marginals
from posterity.inference.grid.mesh import NO_HINTS, Grid, MeshHints
from posterity.inference.posterior import DENSE_SAMPLE_SIZE, MIN_POINT_WEIGHT, Posterior

_KERNEL_DEGREES_OF_FREEDOM = 8  # of the Student-t kernels in the partition of unity
_MIN_MODE_WEIGHT = 1e-12


@dataclass(frozen=True)
class _PartitionedDensity:
    """Group 0 of `density`, split by a smooth partition of unity into one component per mode.

    It is a `DensityFunction` whose group indices are mode indices.
    """

    density: DensityFunction
    modes: np.ndarray
    whitening_matrices: np.ndarray
    mode_log_densities: np.ndarray

    def __call__(self, mode_indices: np.ndarray, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        log_density = self.density(0 * mode_indices, coordinates)
        if len(self.modes) == 1:
            return log_density
        degrees = _KERNEL_DEGREES_OF_FREEDOM
        log_kernels = np.empty((len(self.modes), *log_density.shape))
        for log_kernel, mode, whitening, mode_log_density in zip(
            log_kernels, self.modes, self.whitening_matrices, self.mode_log_densities, strict=True
        ):
            offsets = [values - center for values, center in zip(coordinates, mode, strict=True)]
            squared_distance = sum(
                sum(entry * offset for entry, offset in zip(row, offsets, strict=True)) ** 2
                for row in whitening
            )
            exponent = (degrees + len(mode)) / 2
            log_kernel[...] = mode_log_density - exponent * np.log1p(squared_distance / degrees)
        selected_kernels = log_kernels[mode_indices, np.arange(len(mode_indices))]
        return log_density + selected_kernels - np.logaddexp.reduce(log_kernels, axis=0)


class GridPosterior(Posterior):
    """A posterior on one adapted mesh per mode.

    Attributes:
        edge_mass, roughness: as in `GridIntegrals`, averaged with the modes' masses as weights.
    """

    def __init__(
        self,
        density: DensityFunction,
        modes: np.ndarray,
        covariance_factors: np.ndarray,
        mode_log_densities: np.ndarray,
        *,
        hints: MeshHints = NO_HINTS,
        max_cells: int = MAX_CELLS,
    ) -> None:
        """Integrate group 0 of `density`, given its distinct modes.

        `hints` and `max_cells` are passed to `integrate_on_grid`.
        """
        # With a single mode the whitening matrices are never read, so the inversion is skipped.
        whitening_matrices = np.linalg.pinv(covariance_factors, 0) if len(modes) > 1 else covariance_factors
        self._density = _PartitionedDensity(density, modes, whitening_matrices, mode_log_densities)
        self._integrals = integrate_on_grid(
            self._density, modes, covariance_factors, hints=hints, max_cells=max_cells, keep_grids=True
        )
        self.log_integral = float(np.logaddexp.reduce(self._integrals.log_integral))
        self._mode_weights = np.exp(self._integrals.log_integral - self.log_integral)
        self.edge_mass = float(self._mode_weights @ self._integrals.edge_mass)
        self.roughness = float(self._mode_weights @ self._integrals.roughness)

    def get_quadrature_rule(self) -> tuple[np.ndarray, np.ndarray]:
        points, weights = [], []
        for component, mode_weight in self._build_components():
            mass = mode_weight * component.compute_masses()
            kept = mass > MIN_POINT_WEIGHT
            points.append([np.broadcast_to(values, mass.shape)[kept] for values in component.coordinates])
            weights.append(mass[kept])
        return np.concatenate(points, axis=1), np.concatenate(weights) / sum(map(np.sum, weights))

    def compute_marginal(self, a: int) -> tuple[Segments, float, float]:
        batches = self._integrals.marginals[a]
        if sum(len(batch.group_indices) for batch in batches) < len(self._mode_weights):
            return super().compute_marginal(a)
        if len(self._mode_weights) == 1:
            return extract_marginal(batches[0], 0)
        components = [
            (self._mode_weights[mode_index], *extract_marginal(batch, index))
            for batch in batches
            for index, mode_index in enumerate(batch.group_indices)
        ]
        component_knots = [origin + scale * segments.knots for _, segments, origin, scale in components]
        knots = np.unique(np.concatenate(component_knots))
        component_masses = [
            weight * segments.compute_masses((knots - origin) / scale)
            for weight, segments, origin, scale in components
        ]
        return Segments.from_masses(knots, np.sum(component_masses, axis=0)), 0.0, 1.0

    def compute_intervals(
        self, function: CoordinateFunction, auxiliary: LatticeDensity | None
    ) -> list[WeightedIntervals]:
        return [
            (component.append_axis(auxiliary) if auxiliary else component).compute_intervals(function, weight)
            for component, weight in self._build_components()
        ]

    def draw_samples(self, size: int, rng: np.random.Generator) -> np.ndarray:
        sampled_modes = rng.choice(
            len(self._mode_weights), size, p=self._mode_weights / self._mode_weights.sum()
        )
        samples = np.empty((self._density.modes.shape[1], size))
        with np.errstate(all="ignore"):
            for grid in self._grids:
                for index, mode_index in enumerate(grid.mesh.group_indices):
                    in_mode = sampled_modes == mode_index
                    if count := int(np.count_nonzero(in_mode)):
                        mesh, log_mass = grid.mesh.take([index]), grid.log_mass[index]
                        samples[:, in_mode] = draw_from_mesh(self._density, mesh, log_mass, count, rng)
        return samples

    def get_dense_sample(self, size: int = DENSE_SAMPLE_SIZE) -> tuple[np.ndarray, np.ndarray]:
        points, weights = [], []
        with np.errstate(all="ignore"):
            for grid in self._grids:
                for index, mode_index in enumerate(grid.mesh.group_indices):
                    if count := int(size * (mode_weight := self._mode_weights[mode_index]) ** 0.5):
                        sample = spread_over_mesh(
                            self._density, grid.mesh.take([index]), grid.log_mass[index], count
                        )
                        is_kept = sample[1] > MIN_POINT_WEIGHT
                        points.append(sample[0][:, is_kept])
                        weights.append(mode_weight * sample[1][is_kept])
        return np.hstack(points), np.concatenate(weights) / sum(map(np.sum, weights))

    def resample_grid(self, size: int) -> GridPosterior:
        """Return this posterior evaluated on grids of about `size` nodes per axis."""
        resampled = copy(self)
        resampled._grids = [
            Grid.from_density(self._density, resample_mesh(grid.mesh, size)) for grid in self._grids
        ]
        resampled._integrals = self._integrals._replace(marginals=[[] for _ in self._integrals.marginals])
        return resampled

    @cached_property
    def _grids(self) -> list[Grid]:
        with np.errstate(all="ignore"):
            return [align_grid_lines(grid, self._density) for grid in self._integrals.grids]

    def _build_components(self) -> list[tuple[LatticeDensity, float]]:
        """Return the density and the weight of each mode that has non-negligible mass."""
        return [
            (LatticeDensity.from_grid(grid, index, self._density), self._mode_weights[mode_index])
            for grid in self._grids
            for index, mode_index in enumerate(grid.mesh.group_indices)
            if self._mode_weights[mode_index] > _MIN_MODE_WEIGHT
        ]


def extract_marginal(marginals: Marginals, index: int) -> tuple[Segments, float, float]:
    """Return row `index` of `marginals` in the format of `Posterior.compute_marginal`."""
    marginal = marginals.take(index)
    return marginal.to_segments(), float(marginal.center), float(marginal.width)
