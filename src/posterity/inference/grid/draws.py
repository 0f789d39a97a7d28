"""Samples from a density, with its grid as the proposal distribution."""

from itertools import batched, product

import numpy as np
from scipy import special

from posterity.inference.density import DensityFunction
from posterity.inference.grid.adaptation import resample_mesh
from posterity.inference.grid.lattice import STRETCH, stretch_coordinate
from posterity.inference.grid.mesh import Mesh
from posterity.inference.polynomial_surrogate import approximate_log_density

_FINE_MESH_NODES = {1: 20, 2: 1000, 3: 250, 4: 70}  # per axis, by dimension: resolves a thin, curved ridge
_TEMPERING_EXPONENT = 0.8  # flattens the proposal, so that no part of a cell is proposed too rarely
_MAX_BATCH_POINTS = 2**17  # the proposals of several iterations are evaluated together, up to this many
# By dimension, inverse powers of the root of x ** dimension = x + 1, whose multiples are evenly spread.
_KRONECKER_STEPS = {
    1: (),
    2: (0.6180339887,),
    3: (0.7548776662, 0.5698402910),
    4: (0.8191725134, 0.6710436067, 0.5497004779),
}


def draw_from_mesh(
    density: DensityFunction, mesh: Mesh, log_mass: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the final states of `count` short independence Metropolis chains.

    A proposal is uniform within a cell that is chosen by `log_mass`.
    """
    dims = len(mesh.axes)
    fine_mesh = resample_mesh(mesh, max(_FINE_MESH_NODES[dims], *log_mass.shape[:-1], 0))
    probabilities = np.exp(_TEMPERING_EXPONENT * log_mass.ravel())
    probabilities /= probabilities.sum()
    samples, log_weights = np.zeros((dims, count)), np.full(count, -np.inf)

    def draw_proposals() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return proposals, minus their log proposal density, and the log thresholds for accepting them."""
        cells = rng.choice(len(probabilities), count, p=probabilities)
        nodes = zip(mesh.axes, np.unravel_index(cells, log_mass.shape), strict=True)
        t = np.array([axis.t[node] + axis.step * rng.uniform(-0.5, 0.5, count) for axis, node in nodes])
        proposals, log_jacobian = _interpolate_coordinates(fine_mesh, t)
        return proposals, log_jacobian - np.log(probabilities[cells]), np.log(rng.random(count))

    for iterations in batched(range(4 * dims + 4), _MAX_BATCH_POINTS // (count + 1) + 1, strict=False):
        steps = [draw_proposals() for _ in iterations]
        log_densities = _approximate_density(density, mesh, np.hstack([step[0] for step in steps]))
        for (proposals, log_volume, thresholds), log_density in zip(
            steps, np.split(log_densities, len(steps)), strict=True
        ):
            proposal_log_weights = log_density + log_volume
            accepted = proposal_log_weights - log_weights > thresholds
            samples[:, accepted], log_weights[accepted] = (
                proposals[:, accepted],
                proposal_log_weights[accepted],
            )
    return samples


def spread_over_mesh(
    density: DensityFunction, mesh: Mesh, log_mass: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return an importance sample that is stratified over the cells and within each, and its weights."""
    dims = len(mesh.axes)
    fine_mesh = resample_mesh(mesh, max(_FINE_MESH_NODES[dims], *log_mass.shape[:-1], 0))
    probabilities = np.exp(_TEMPERING_EXPONENT * log_mass.ravel())
    probabilities /= probabilities.sum()
    levels, edges = (np.arange(count) + 0.5) / count, np.cumsum(probabilities)
    cells = edges[:-1].searchsorted(levels)
    # The last axis continues the stratification, and the others follow a low-discrepancy sequence.
    offsets = [*(np.arange(count) * step % 1 for step in _KRONECKER_STEPS[dims])]
    offsets.append(1 - (edges[cells] - levels) / probabilities[cells])
    nodes = zip(mesh.axes, np.unravel_index(cells, log_mass.shape), offsets, strict=True)
    t = np.array([axis.t[node] + axis.step * (offset - 0.5) for axis, node, offset in nodes])
    points, log_jacobian = _interpolate_coordinates(fine_mesh, t)
    log_density = _approximate_density(density, mesh, points)
    log_weights = log_density + log_jacobian - np.log(probabilities[cells])
    return points, special.softmax(np.where(np.isfinite(log_weights), log_weights, -np.inf))


def _approximate_density(density: DensityFunction, mesh: Mesh, points: np.ndarray) -> np.ndarray:
    return approximate_log_density(lambda x: density(mesh.group_indices, list(x.T[:, None]))[0], points.T)


def _interpolate_coordinates(mesh: Mesh, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map `t` to coordinates by multilinear interpolation of the lines. Also return the log Jacobian."""
    coordinates, log_jacobian = stretch_coordinate(t), np.log(np.cosh(t / STRETCH)).sum(axis=0)
    brackets: list[list[tuple[np.ndarray, np.ndarray]]] = []  # per axis, both adjacent nodes with weights
    for a, axis in enumerate(mesh.axes):
        center, log_width = np.zeros((2, t.shape[1]))
        for corner in product(*brackets):
            line: tuple[int | np.ndarray, ...] = (0, *(node for node, _ in corner))
            weight = np.prod([node_weight for _, node_weight in corner], axis=0)
            center += weight * mesh.centers[a][line]
            log_width += weight * np.log(mesh.widths[a][line])
        index = axis.compute_fractional_index(coordinates[a])
        lower = np.clip(index, 0, axis.size - 2).astype(int)
        brackets.append([(lower, 1 - (index - lower)), (lower + 1, index - lower)])
        coordinates[a] = center + np.exp(log_width) * coordinates[a]
        log_jacobian += log_width
    return coordinates, log_jacobian
