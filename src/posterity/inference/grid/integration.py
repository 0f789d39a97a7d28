"""Integrate a batch of unimodal log densities, adapting each mesh until it meets the error limits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from posterity.inference.density import DensityFunction
from posterity.inference.grid.adaptation import adapt_mesh
from posterity.inference.grid.marginals import (
    Marginals,
    compute_inner_marginals,
    compute_outer_marginals,
    split_into_blocks,
)
from posterity.inference.grid.mesh import MAX_EDGE_MASS, MAX_ROUGHNESS, NO_HINTS, Grid, Mesh, MeshHints

MAX_GRID_DIMENSIONS = 4
MAX_CELLS = 2_000_000
_BLOCK_CELLS = 16_000  # nodes evaluated together; malloc maps fresh pages for every larger array
_MAX_PASSES = 30
_MAX_FULL_PASSES = 4  # limit on the evaluations of all passes, as a multiple of `max_cells`
_RETRY_CELLS = 4000  # multiplied by four for each dimension


class GridIntegrals(NamedTuple):
    """Each group's integral, marginals and error diagnostics.

    Attributes:
        edge_mass: the fraction of the mass on the outermost nodes; it stays large if the integral diverges.
        roughness: the fraction of the mass that the node spacing does not resolve.
        marginals: for each coordinate, batches that together contain each group at most once.
        lacks_marginal: whether some coordinate of the group has no accurate marginal on any mesh tried.
        grids: the final grids, if `keep_grids` was set.
    """

    log_integral: np.ndarray
    edge_mass: np.ndarray
    roughness: np.ndarray
    marginals: list[list[Marginals]]
    lacks_marginal: np.ndarray
    grids: list[Grid]


def integrate_on_grid(
    density: DensityFunction,
    modes: np.ndarray,
    covariance_factors: np.ndarray,
    *,
    hints: MeshHints = NO_HINTS,
    max_cells: int = MAX_CELLS,
    keep_grids: bool = False,
) -> GridIntegrals:
    """Integrate each group, given its approximate mode and a factor `F` of its covariance `F @ F.T`."""
    group_count, dims = modes.shape
    result = GridIntegrals(
        log_integral=np.zeros(group_count),
        edge_mass=np.zeros(group_count),
        roughness=np.zeros(group_count),
        marginals=[[] for _ in range(dims)],
        lacks_marginal=np.zeros(group_count, bool),
        grids=[],
    )
    retries: list[list[int]] = [[] for _ in range(dims)]
    mesh = Mesh.from_modes(np.arange(group_count), modes, covariance_factors, hints)
    for grid, edge_mass, roughness in refine_grids(density, mesh, max_cells):
        group_indices = grid.mesh.group_indices
        result.log_integral[group_indices] = grid.log_integral
        result.edge_mass[group_indices] = edge_mass
        result.roughness[group_indices] = roughness
        result.marginals[0].append(compute_outer_marginals(grid))
        for a in range(1, dims):
            marginals, failed = compute_inner_marginals(grid, a)
            result.marginals[a] += marginals
            if failed.any():
                is_too_rough = roughness > 3 * MAX_ROUGHNESS  # another axis order would fail too
                result.lacks_marginal[group_indices[failed & is_too_rough]] = True
                retries[a] += group_indices[failed & ~is_too_rough].tolist()
        if keep_grids:
            result.grids.append(grid)

    # An inner coordinate's marginal is a sum over lines, which fails if they are too far apart. Integrate
    # those groups again with that coordinate outermost, where its marginal needs no interpolation.
    for a, rows in enumerate(retries):
        if rows:
            order = [a, *range(a), *range(a + 1, dims)]
            mesh = Mesh.from_modes(
                np.array(rows), modes[rows][:, order], covariance_factors[rows][:, order], NO_HINTS
            )
            _retry_marginal(density, mesh, a, min(max_cells, _RETRY_CELLS * 4**dims), result)
    return result


def _retry_marginal(
    density: DensityFunction, mesh: Mesh, a: int, max_cells: int, result: GridIntegrals
) -> None:
    """Integrate on `mesh`, whose first axis is coordinate `a`, and add the accurate marginals to `result`."""

    def reordered_density(group_indices: np.ndarray, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        return density(group_indices, [*coordinates[1 : a + 1], coordinates[0], *coordinates[a + 1 :]])

    for grid, edge_mass, roughness in refine_grids(reordered_density, mesh, max_cells, _MAX_PASSES // 2):
        group_indices = grid.mesh.group_indices
        is_accurate = np.abs(grid.log_integral - result.log_integral[group_indices]) < 1e-3
        is_accurate &= (edge_mass < 100 * MAX_EDGE_MASS) & (roughness < 2 * MAX_ROUGHNESS)
        result.lacks_marginal[group_indices[~is_accurate]] = True
        if is_accurate.any():
            result.marginals[a].append(compute_outer_marginals(grid).take(is_accurate))


def refine_grids(
    density: DensityFunction, mesh: Mesh, max_cells: int, max_passes: int = _MAX_PASSES
) -> Iterator[tuple[Grid, np.ndarray, np.ndarray]]:
    """Yield `(grid, edge_mass, roughness)` in batches that contain each group exactly once.

    Each grid meets the error limits, cannot be improved, or has used its budget of passes or evaluations.
    """
    pending = [mesh]
    while pending:
        mesh = pending.pop()
        group_count, block_size = len(mesh.group_indices), max(_BLOCK_CELLS // mesh.cell_count, 1)
        if group_count > block_size:
            pending += [mesh.take(block) for block in split_into_blocks(group_count, block_size)]
            continue
        grid = Grid.from_density(density, mesh)
        edge_mass, roughness = grid.summarize_errors()
        has_budget = mesh.pass_count < max_passes and mesh.evaluation_count < _MAX_FULL_PASSES * max_cells
        retry = ((edge_mass > MAX_EDGE_MASS) | (roughness > MAX_ROUGHNESS)) & has_budget
        if retry.any():
            failed_rows = np.flatnonzero(retry)
            for rows, adapted in adapt_mesh(grid if retry.all() else grid.take(failed_rows), max_cells):
                if adapted is None:
                    retry[failed_rows[rows]] = False
                else:
                    pending.append(adapted)
        if not retry.any():
            yield grid, edge_mass, roughness
        elif not retry.all():
            yield grid.take(~retry), edge_mass[~retry], roughness[~retry]
