"""The interface of a log likelihood, and the one that evaluates any terms."""

from collections.abc import Callable, Sequence

import numpy as np

from posterity.inference.density import Derivatives, split_points, stack_points
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import AffineMap

_CDF_COST = 10  # density evaluations, for each row that needs a distribution function

type SearchDerivatives = Callable[[np.ndarray, np.ndarray], Derivatives | None]
"""Takes the indices of some of a batch of optimisations, and a point for each."""


class Likelihood:
    """A `LogDensity` of the standardised coefficients, in the order of the model's axes.

    Attributes:
        is_local: it is an approximation that holds only around the mode that it was built or adapted at.
        error: of its values, from numerical integration.
        quantile_error: that it leaves in an interval's end, in posterior standard deviations.
        cost: roughly the nanoseconds that one point takes.
    """

    is_local = has_derivatives = False
    error = quantile_error = 0.0

    @property
    def cost(self) -> float:
        raise NotImplementedError

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        raise NotImplementedError

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        return None

    def start_search(self, search_count: int) -> SearchDerivatives:
        """Return `compute_derivatives` for a batch of optimisations. It may adapt itself as they move."""
        return self.compute_derivatives

    def adapt(self, points: np.ndarray, tolerance: float) -> None:
        """Prepare for evaluations around the first of `points`, with an `error` within `tolerance` at all."""


class TermLikelihood(Likelihood):
    """Evaluates the terms for every row, or the family's sufficient statistics, for a batch of groups."""

    def __init__(
        self,
        specification: Specification,
        batch: Batch,
        names: Sequence[str],
        standardization: AffineMap | None,
    ) -> None:
        self._specification, self._batch = specification, batch
        self._names, self._standardization = names, standardization

    @property
    def cost(self) -> float:
        return 100 + self._specification.cost * self._batch.count_evaluations(_CDF_COST)

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        if self._standardization:
            coordinates = split_points(self._standardization.apply(stack_points(coordinates)))
        coefficients, total = dict(zip(self._names, coordinates, strict=True)), None
        for rows in self._batch.observations:
            term = rows.compute_log_likelihood(
                self._specification, self._batch.units, group_indices, coefficients
            )
            total = term if total is None else total + term
        return np.asarray(total)
