"""Choose the initial mesh and the cell limit of a model's adaptive grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import TypedDict

import numpy as np

from posterity.distributions.parameters import Role
from posterity.inference.grid.integration import MAX_CELLS
from posterity.inference.grid.lattice import get_lattice
from posterity.inference.grid.mesh import MeshHints
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.model import Model

_NANOSECONDS_PER_PASS = 3e8  # estimated from the families' declared costs, never measured
_MIN_CELLS = {1: 1500, 2: 10_000, 3: 40_000, 4: 250_000}  # by dimension, regardless of cost
# Sample sizes. A smaller sample has a more skewed posterior with heavier tails.
_SMALL_N, _MEDIUM_N, _LARGE_N = 25, 50, 500


class GridOptions(TypedDict):
    """Keyword arguments of `integrate_on_grid` and `GridPosterior`."""

    hints: MeshHints
    max_cells: int


@dataclass(frozen=True)
class GroupDensity:
    """The log posterior of a subset of a model's groups, reindexed from zero."""

    model: Model
    group_indices: np.ndarray

    def __call__(self, group_indices: np.ndarray, u: Sequence[np.ndarray]) -> np.ndarray:
        return self.model.compute_log_posterior(self.group_indices[group_indices], u)


def count_affordable_cells(model: Model) -> int:
    """Return the number of nodes that fit in the time budget of one pass."""
    return int(_NANOSECONDS_PER_PASS / model.likelihood.cost) + 1


def get_grid_options(model: Model) -> GridOptions:
    """Return an initial mesh that usually needs no refinement, and the maximum number of cells."""
    outer, dimension_count = model.coordinates[0], len(model.coordinates)
    n = model.batch.sum_weights(RowKind.EXACT, RowKind.BETWEEN).min()
    axes = [get_lattice(7, 7) if n > _MEDIUM_N else get_lattice(9, 9)] * dimension_count
    if n >= _LARGE_N:
        axes[0] = get_lattice(7, 8)
    elif outer.prior is outer.parameter.default_prior and outer.is_proper and not outer.is_direct:
        # These are df and xi, which are weakly identified.
        axes[0] = get_lattice(7, 10 if outer.link.high == inf else 7, 1 + (n < _SMALL_N))
        axes[1:2] = [get_lattice(7, 9, int(n < _MEDIUM_N))] * (dimension_count > 1)
    else:
        axes[0] = get_lattice(9, 9, int(n < _SMALL_N))

    ridge_power = outer.parameter.ridge_power if outer.parameter.role is Role.SHAPE else 0.0
    funnel = None
    if model.funnel and model.funnel.max_log_width is None and model.spread and model.spread.is_direct:
        funnel = model.funnel.axis, model.spread.parameter.width_power
    hints = MeshHints(tuple(axes), ridge_power, 10.0 if outer.is_direct else 1.0, funnel)
    return {
        "hints": hints,
        "max_cells": min(max(count_affordable_cells(model), _MIN_CELLS[dimension_count]), MAX_CELLS),
    }
