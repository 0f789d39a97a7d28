"""The marginals of the GEV family, from the grid of `gev_grid.py`, whose docstring has the notation."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from posterity.inference.grid.batched_quantiles import QuadratureNodes
from posterity.inference.grid.interpolation import build_interpolation_matrix, interpolate_linearly
from posterity.inference.grid.lattice import (
    MIN_LOG_DENSITY,
    REFINEMENT,
    Lattice,
    get_lattice,
    stretch_coordinate,
)
from posterity.inference.grid.marginals import Marginals, are_accurate, split_into_blocks
from posterity.measurements.posterior.families.gev_grid import GridResolution, ReducedGrid
from posterity.measurements.posterior.families.heavy_tails import HeavyTailedPosteriors
from posterity.measurements.posterior.families.log_gamma import (
    MIN_EXPONENT,
    build_log_gamma_rule,
    build_short_log_gamma_rule,
    compute_log_gamma_kernel,
    compute_log_gamma_peak,
)
from posterity.measurements.posterior.families.single_precision import choose_dtype, compute_log1p
from posterity.measurements.posterior.numerical import MarginalsAttempt

_NODES_PER_BLOCK = 6000  # of the groups that are evaluated together
_MIN_NODE_MASS = 1e-9  # relative to the largest node mass
_SMALL_XI = -0.32, 0.42  # in this range, theta moves the scale by less than the node spacing
_FINE_POINTS_PER_NODE = 8  # along `log r`; between them, interpolation is linear
_ADDED_LEVELS = 0, 0.7, 2.2  # by refinement; most groups that fail at first need little more
# By size class: the number of nodes along xi, then the lattices of a line and of the knots for xi, the log
# scale and loc. A lattice is its lower extent, upper extent and level.
_RESOLUTIONS = (
    (24, (7, 8, 0), (6, 6, 0.3), (7, 7, 0.4), (7, 7, 0)),
    (26, (7, 8, 0), (7, 7, 0.8), (8, 8, 0.9), (8, 8, 0.3)),
    (30, (7, 7, 0.4), (12, 10, 1.2), (9, 9, 1.5), (9, 9, 1.0)),
    (28, (8, 7, 0.8), (13, 12, 1.7), (10, 10, 2.2), (10, 10, 1.7)),
)


@cache
def _get_resolution(size_class: int, refinement: int) -> tuple[GridResolution, Lattice, Lattice]:
    """Return the resolution of the grid, and the knots for the log scale and for loc."""
    xi_count, *axes = _RESOLUTIONS[size_class]
    lines, xi_knots, scale_knots, loc_knots = (
        get_lattice(
            lower + growth * refinement, upper + growth * refinement, level + _ADDED_LEVELS[refinement]
        )
        for (lower, upper, level), growth in zip(axes, (1, 3, 3, 3), strict=True)
    )
    return (
        GridResolution(round(xi_count * REFINEMENT ** _ADDED_LEVELS[refinement]), lines, xi_knots),
        scale_knots,
        loc_knots,
    )


class GevPosteriors(HeavyTailedPosteriors):
    size_thresholds = 400, 60, 20

    def _try_fast_marginals(self, group_indices: np.ndarray, refinement: int) -> Iterator[MarginalsAttempt]:
        resolution, *all_knots = _get_resolution(self.get_size_class(group_indices), refinement)
        for grid in self._generate_grids(group_indices, resolution, refinement):
            marginals = [grid.xi_marginals]
            for compute_density, knots, center, width in zip(
                (_compute_scale_density, _compute_loc_density),
                all_knots,
                *_locate_marginals(grid),
                strict=True,
            ):
                log_density = np.fmax(np.log(compute_density(grid, knots, center, width)), MIN_LOG_DENSITY)
                marginals.append(Marginals(marginals[0].group_indices, knots, center, width, log_density))
            yield marginals, grid.is_resolved & are_accurate(marginals)

    def generate_nodes(self, group_indices: np.ndarray, refinement: int) -> Iterator[QuadratureNodes]:
        resolution = _get_resolution(self.get_size_class(group_indices), refinement)[0]
        theta_lattice = get_lattice(7, 5, 1 + refinement)
        for grid in self._generate_grids(group_indices, resolution, refinement):
            if not len(kept := (grid.is_resolved & are_accurate([grid.xi_marginals])).nonzero()[0]):
                continue
            xi, loc, log_scale, mass = (
                values[kept, ..., None] for values in (grid.xi, grid.loc, grid.log_scale, grid.mass)
            )
            shift, weights = build_log_gamma_rule(grid.n[kept, None, None, None], theta_lattice)
            coordinates = [
                self.model.coordinates[0].link.to_coordinate(xi),
                log_scale + xi * shift,
                loc + np.exp(log_scale) * (np.expm1(xi * shift) / xi),
            ]
            yield QuadratureNodes(grid.xi_marginals.group_indices[kept], coordinates, mass * weights)

    def _generate_grids(
        self, group_indices: np.ndarray, resolution: GridResolution, refinement: int
    ) -> Iterator[ReducedGrid]:
        block_size = _NODES_PER_BLOCK // (resolution.xi_count * len(resolution.lines))
        for block in split_into_blocks(len(group_indices), max(block_size, 1)):
            yield ReducedGrid(
                self.model, self.estimates.mode, group_indices[block], resolution, is_adaptive=refinement > 1
            )


def _locate_marginals(grid: ReducedGrid) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers and widths of the log scale and loc. Squared masses are robust to heavy tails."""
    weights = np.square(grid.mass).reshape(len(grid.n), -1)
    weights /= weights.sum(axis=1, keepdims=True)
    means = np.array([grid.log_scale, grid.loc]).reshape(2, *weights.shape)
    centers = np.vecdot(means, weights)
    means -= centers[..., None]
    slopes = np.array([grid.xi[:, grid.xi.shape[1] // 2, 0], np.exp(centers[0])])  # by the shift
    return centers, np.sqrt(2 * np.vecdot(means * means, weights) + slopes * slopes / grid.n)


def _compute_loc_density(
    grid: ReducedGrid, knots: Lattice, center: np.ndarray, width: np.ndarray
) -> np.ndarray:
    """Return the density at the knots. Each node gives loc a line along theta, with a known density."""
    n, dtype = grid.n, choose_dtype(grid.n.max())
    has_mass = grid.mass > _MIN_NODE_MASS
    groups, lines, _ = has_mass.nonzero()
    xi, inverse_scale = grid.xi[groups, lines, 0], np.exp(-grid.log_scale[has_mass])
    coefficients = np.array([width[groups], center[groups] - grid.loc[has_mass]]) * (xi * inverse_scale)
    xi_z = _get_knot_design(knots).astype(dtype) @ coefficients.astype(dtype)
    shift = compute_log1p(xi_z, (1 + xi_z).clip(1e-30, np.inf))
    shift *= (1 / xi).astype(dtype)
    kernels = compute_log_gamma_kernel(n[groups], shift, -xi)
    sums = _sum_by_group(kernels, grid.mass[has_mass] * inverse_scale, groups, len(n))
    return sums * (compute_log_gamma_peak(n) * width)[:, None]


def _compute_scale_density(
    grid: ReducedGrid, knots: Lattice, center: np.ndarray, width: np.ndarray
) -> np.ndarray:
    """Return the density at the knots, from lines along theta where xi is large, and else along `log r`."""
    n, is_small_xi = grid.n, (grid.xi > _SMALL_XI[0]) & (grid.xi < _SMALL_XI[1])
    z = (grid.log_scale - center[:, None, None]) / width[:, None, None]
    slopes = grid.xi[..., 0] / width[:, None]  # of z by the shift

    groups, lines = is_small_xi[..., 0].nonzero()
    shift, weights = build_short_log_gamma_rule(n[groups, None])
    curves = np.array([z[groups, lines], grid.log_scale_density[groups, lines]])
    fine_z, log_density = curves @ _get_line_interpolation(grid.lines)  # z decreases along a line
    log_density[:, 0] = log_density[:, -1] = MIN_LOG_DENSITY
    targets = (slopes[groups, lines, None] * shift)[:, None] - knots.z[::-1, None]
    log_density = interpolate_linearly(targets.reshape(-1, len(weights) * len(knots)), -fine_z, log_density)
    by_line = (
        np.exp(log_density.clip(MIN_EXPONENT, np.inf), dtype=np.float32).reshape(-1, len(weights)) @ weights
    )
    density = _sum_by_group(by_line.reshape(-1, len(knots)).T, width[groups], groups, len(n))[:, ::-1]

    is_selected, dtype = (grid.mass > _MIN_NODE_MASS) > is_small_xi, choose_dtype(n.max())
    groups, lines, _ = is_selected.nonzero()
    if len(groups):
        inverse_slopes = 1 / slopes[groups, lines]
        coefficients = np.array([inverse_slopes, -inverse_slopes * z[is_selected]], dtype)
        kernels = compute_log_gamma_kernel(n[groups], _get_knot_design(knots).astype(dtype) @ coefficients)
        sums = _sum_by_group(kernels, grid.mass[is_selected] * np.abs(inverse_slopes), groups, len(n))
        density += sums * compute_log_gamma_peak(n)[:, None]
    return density


def _sum_by_group(values: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return the weighted sums of `values`, from knots by nodes to groups by knots. `groups` is by node."""
    matrix = np.zeros((count, len(groups)), values.dtype)
    matrix[groups, np.arange(len(groups))] = weights
    return (matrix @ values.T).astype(float)


@cache
def _get_line_interpolation(lines: Lattice) -> np.ndarray:
    fine_t = np.linspace(lines.t[0], lines.t[-1], _FINE_POINTS_PER_NODE * len(lines))
    return build_interpolation_matrix(lines.z, stretch_coordinate(fine_t), 6)


@cache
def _get_knot_design(knots: Lattice) -> np.ndarray:
    return np.array([knots.z, np.ones(len(knots))]).T
