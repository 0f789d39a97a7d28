"""Grid approximation on the user's `grid`: evaluate every cell, and estimate by the best one."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from posterity.belief.segments import Segments
from posterity.errors import InputError, Message
from posterity.inference.posterior import Posterior
from posterity.inference.weighted_points import WeightedPoints, create_weighted_points
from posterity.measurements.estimation.maximum import Estimates, Maximum
from posterity.measurements.model.coordinates import Coordinate
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.posteriors import Posteriors
from posterity.measurements.posterior.surface import (
    Surface,
    compute_cell_edges,
    compute_log_cell_volumes,
    compute_surface,
)

_MAX_EDGE_MASS = 0.01  # with more mass in an outermost cell, the grid truncates the posterior


@dataclass(frozen=True)
class _CellPosterior(WeightedPoints):
    """Weighted points whose marginals spread each point's mass over its cell."""

    marginals: list[Segments]

    def compute_marginal(self, axis: int) -> tuple[Segments, float, float]:
        return self.marginals[axis], 0.0, 1.0


class UserGridPosteriors(Posteriors):
    """The posterior of a single group over the cells. `estimates` holds the best cells."""

    def __init__(self, model: Model, estimates: Estimates) -> None:
        grid_estimates, cells, warnings = _evaluate_grid(model, estimates)
        super().__init__(model, grid_estimates, {}, partial(_get_cells, cells))
        self.warnings += [(0, Message(text, code="textbook_grid")) for text in warnings]


def _get_cells(cells: Posterior, *_: object) -> Posterior:
    return cells


def _evaluate_grid(model: Model, estimates: Estimates) -> tuple[Estimates, Posterior, list[str]]:
    """Return the best cells, the posterior over the cells, and warnings about the grid."""
    axes = model.specification.grid or {}
    surface = compute_surface(model, 0, axes, 0.0)
    log_posterior = surface.log_likelihood + surface.log_prior
    if not np.isfinite(log_posterior).any():
        raise InputError(
            "the data or the priors rule out every cell of the grid; move the grid, or leave it out"
        )
    order = [list(axes).index(coordinate.name) for coordinate in model.coordinates]
    log_posterior = np.where(np.isnan(log_posterior), -np.inf, log_posterior)
    best_cells = [
        np.unravel_index(np.argmax(values), log_posterior.shape)
        for values in (surface.log_likelihood, log_posterior)
    ]

    def build_maximum(cell: tuple[np.intp, ...]) -> Maximum:
        values = np.array([[axes[c.name][cell[k]] for c, k in zip(model.coordinates, order, strict=True)]])
        return estimates.mle._replace(values=values, log_density=surface.log_likelihood[cell][None])

    nonzero_cells = np.nonzero(surface.posterior > 1e-18)
    points = np.array(
        [
            _values_to_u(c, axes[c.name])[nonzero_cells[k]]
            for c, k in zip(model.coordinates, order, strict=True)
        ]
    )
    log_constant = sum(coordinate.log_normalizer for coordinate in model.coordinates)
    weighted = create_weighted_points(
        points, (log_posterior + compute_log_cell_volumes(axes))[nonzero_cells] - log_constant
    )
    masses = [surface.posterior.sum(axis=tuple(set(order) - {k})) for k in order]
    marginals = [
        _build_histogram(c, axes[c.name], mass) for c, mass in zip(model.coordinates, masses, strict=True)
    ]
    posterior = _CellPosterior(weighted.coordinates, weighted.weights, weighted.log_integral, marginals)
    warnings = [
        text
        for c, k, mass in zip(model.coordinates, order, masses, strict=True)
        for text in _check_axis(c, surface, mass, [int(cell[k]) for cell in best_cells])
    ]
    mle, map_estimate = map(build_maximum, best_cells)
    return estimates._replace(mle=mle, map=map_estimate), posterior, warnings


def _values_to_u(coordinate: Coordinate, values: np.ndarray) -> np.ndarray:
    """Return the coordinates of values, after clipping them to the interior of the range."""
    margin, (low, high) = 1e-9 * np.diff(values).min(), coordinate.link
    clipped = np.clip(values, np.nextafter(low + margin, np.inf), np.nextafter(high - margin, -np.inf))
    return coordinate.value_to_u(0, clipped)


def _build_histogram(coordinate: Coordinate, axis: np.ndarray, mass: np.ndarray) -> Segments:
    edges = _values_to_u(coordinate, compute_cell_edges(axis))
    has_width = np.diff(edges) > 0
    return Segments.from_masses(np.append(edges[:-1][has_width], edges[1:][has_width][-1]), mass[has_width])


def _check_axis(
    coordinate: Coordinate, surface: Surface, mass: np.ndarray, best_indices: list[int]
) -> list[str]:
    name, axis = coordinate.name, surface.axes[coordinate.name]
    open_ends = [
        end
        for end, is_interior in (
            (0, axis[0] > coordinate.link.low),
            (len(axis) - 1, axis[-1] < coordinate.link.high),
        )
        if is_interior
    ]
    if any(end in best_indices for end in open_ends):
        return [
            f"the best cell is on the edge of the grid for {name}, so the answer may lie outside it; "
            "widen the grid"
        ]
    warnings = []
    if any(mass[end] > _MAX_EDGE_MASS for end in open_ends):
        warnings.append(f"the edge of the grid for {name} cuts off part of the posterior; widen the grid")
    spacing = np.diff(compute_cell_edges(axis))[np.argmax(mass)]
    if spacing > np.sqrt(mass @ (axis - mass @ axis) ** 2):
        warnings.append(
            f"the grid for {name} is too coarse: its spacing of {spacing:.3g} is wider than the "
            "posterior's standard deviation, so the best cell reflects the spacing; add points, or leave the "
            "grid out"
        )
    return warnings
