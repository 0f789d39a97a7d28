"""The base class of the methods that compute the posteriors of a batch of groups."""

from collections.abc import Callable, Iterator

import numpy as np

from posterity.belief import Belief
from posterity.errors import Message
from posterity.inference.grid.batched_quantiles import QuadratureNodes
from posterity.inference.grid.integration import refine_grids
from posterity.inference.grid.lattice import get_lattice
from posterity.inference.grid.mesh import Mesh
from posterity.inference.optimization import OptimizationResult
from posterity.inference.posterior import Posterior
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.grid_options import get_grid_options

type GroupWarning = tuple[int, Message]  # a group's index, and a warning about it
type Integrator = Callable[[Model, OptimizationResult, int], Posterior]
"""Takes a group's modes and index, and returns its posterior over `u`; `NoAnswerError` if there is none."""


class Posteriors:
    """Methods are called with NumPy's warnings off, and only for groups that are not in `failures`.

    Attributes:
        failures: by group index, why there is no posterior. A subclass adds those that it detects.
        warnings: about the accuracy of the integration.
    """

    def __init__(
        self, model: Model, estimates: Estimates, failures: dict[int, Message], integrate: Integrator
    ) -> None:
        self.model, self.estimates, self.failures = model, estimates, failures
        self._integrate_group = integrate
        self.warnings: list[GroupWarning] = []

    def get_joint(self, group_index: int) -> Posterior:
        """Return a group's joint posterior over all the model's coordinates."""
        return self._integrate_group(self.model, self.estimates.get_modes(group_index), group_index)

    def generate_nodes(self, group_indices: np.ndarray, refinement: int) -> Iterator[QuadratureNodes]:
        """Yield quadrature rules for unimodal groups, in chunks. Some groups may be omitted.

        A higher `refinement` gives more nodes.
        """
        mode, options = self.estimates.mode, get_grid_options(self.model)
        axes = tuple(
            get_lattice(lattice.lower_extent, lattice.upper_extent, max(lattice.level, 1) + refinement)
            for lattice in options["hints"].axes
        )
        hints = options["hints"]._replace(axes=axes)
        mesh = Mesh.from_modes(
            group_indices, mode.point[group_indices], mode.covariance_factor[group_indices], hints
        )
        return (
            QuadratureNodes.from_grid(grid)
            for grid, *_ in refine_grids(self.model.compute_log_posterior, mesh, options["max_cells"])
        )

    def get_marginal(self, group_index: int, axis: int) -> Belief:
        """Return a group's marginal posterior of the coefficient on `axis`."""
        return self.model.coordinates[axis].build_belief(
            group_index, *self.get_joint(group_index).compute_marginal(axis)
        )

    def compute_quantiles(self, axis: int, probabilities: np.ndarray) -> np.ndarray:
        """Return one coefficient's quantiles as groups by probabilities; arbitrary for `failures`."""
        undefined = np.nan * probabilities
        return np.array(
            [
                undefined
                if group_index in self.failures
                else self.get_marginal(group_index, axis).ppf(probabilities)
                for group_index in range(self.model.group_count)
            ]
        )

    def compute_log_integral(self, group_index: int) -> float:
        """Return the logarithm of the integral of likelihood times prior, less the model's constants."""
        return self.get_joint(group_index).log_integral
