"""The log likelihood of one group whose terms are all linear."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.inference.density import Derivatives, stack_points
from posterity.measurements.data.chunks import CHUNK_ROW_COUNT
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.design_rows import DesignBuilder, DesignRows
from posterity.measurements.model.likelihood import Likelihood, SearchDerivatives

RELATIVE_STEP = 3e-4  # for differences, in units of the uncertainty that one row leaves in its predictor
_RELATIVE_STEP_AT_CORNERS = 0.5
_MAX_STEP_REUSE_DISTANCE = 0.1  # in standardised coefficients
_CDF_COST = 4  # density evaluations, for each row that needs a distribution function


class Quadratic(NamedTuple):
    """A second-order expansion about `center`."""

    derivatives: Derivatives
    center: np.ndarray

    def evaluate(self, points: np.ndarray) -> Derivatives:
        offsets, at_center = points - self.center, self.derivatives
        change = offsets @ at_center.hessian[0]
        value = at_center.value + np.vecdot(at_center.gradient + change / 2, offsets)
        return Derivatives(value, at_center.gradient + change, at_center.hessian)


class DesignLikelihood(Likelihood):
    """The sum over `rows`, and for large data a `remainder` that stands for the rows that were left out.

    Attributes:
        steps: of the differences in each free parameter.
    """

    has_derivatives = True

    def __init__(self, builder: DesignBuilder, rows: list[DesignRows], total_weight: float) -> None:
        self.builder, self.rows, self._total_weight = builder, rows, total_weight
        self.remainder: Quadratic | None = None
        specification, free = builder.specification, rows[0].free_parameters
        roles = np.array([rows[0].family.parameters[index].role for index in free])
        self._spans = [rows[0].predictors[index].span for index in free]
        self._max_widths = np.where(roles >= Role.LOCATION, 1e3, 1.0)
        self._has_corner = (roles >= Role.LOCATION) & (specification.regularity is Regularity.NONSMOOTH)
        self._relative_steps = np.where(self._has_corner, _RELATIVE_STEP_AT_CORNERS, RELATIVE_STEP)
        self.steps = self._relative_steps
        self._last_search: tuple[np.ndarray, np.ndarray] | None = None  # its points and their steps

    @staticmethod
    def from_batch(builder: DesignBuilder, batch: Batch) -> DesignLikelihood:
        rows = [
            builder.build_rows(key, [column[0, first : first + CHUNK_ROW_COUNT] for column in table])
            for key, table in batch.tables.items()
            for first in range(0, table[-1].shape[1], CHUNK_ROW_COUNT)
        ]
        return DesignLikelihood(builder, rows, float(batch.n[0]))

    @property
    def cost(self) -> float:
        specification = self.builder.specification
        row_cost = specification.cost + (
            self.rows[0].family.cost - specification.family.cost if self.rows else 0
        )
        return sum(
            len(r.weights) * (2 + row_cost * (1 if r.kind is RowKind.EXACT else _CDF_COST)) for r in self.rows
        )

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        stacked = stack_points(coordinates)
        points = stacked.reshape(-1, len(coordinates))
        total = reduce(add, (rows.compute_values(points) for rows in self.rows), np.zeros(len(points)))
        if self.remainder:
            total += self.remainder.evaluate(points).value
        return total.reshape(stacked.shape[:-1])

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives:
        return self.differentiate(points, np.tile(self.steps, (len(points), 1)))

    def differentiate(self, points: np.ndarray, steps: np.ndarray) -> Derivatives:
        parts = [rows.compute_derivatives(points, steps) for rows in self.rows]
        return reduce(add, [*parts, self.remainder.evaluate(points)] if self.remainder else parts)

    def start_search(self, search_count: int) -> SearchDerivatives:
        steps = np.tile(self.steps, (search_count, 1))

        def differentiate_and_adapt(searches: np.ndarray, points: np.ndarray) -> Derivatives:
            derivatives = self.differentiate(points, steps[searches])
            is_finite = derivatives.finite[:, None]
            steps[searches] = np.where(is_finite, self._choose_steps(derivatives.hessian), steps[searches])
            self._last_search = points, steps[searches]
            return derivatives

        return differentiate_and_adapt

    def adapt(self, points: np.ndarray, tolerance: float) -> None:
        if self._last_search and not self._has_corner.any():
            distances = np.abs(self._last_search[0] - points[0]).max(axis=1)
            if distances.min() < _MAX_STEP_REUSE_DISTANCE:
                self.steps = self._last_search[1][distances.argmin()]
                return
        for _ in range(8):
            derivatives, previous = self.differentiate(points[:1], self.steps[None]), self.steps
            if derivatives.finite[0]:
                self.steps = self._choose_steps(derivatives.hessian)[0]
            if np.abs(np.log(self.steps / previous)).max() < (0.3 if self._has_corner.any() else 2):
                break

    def smooth_corners(self) -> Iterator[DesignLikelihood]:
        """Yield this likelihood with the corner of its density rounded off ever less."""
        width = self.steps[self._has_corner].max(initial=0) / _RELATIVE_STEP_AT_CORNERS
        for radius in width * np.geomspace(0.1, 1e-7, 7) if width else ():
            smoothed = _FixedStepLikelihood(self.builder, self.rows, self._total_weight)
            smoothed.rows = [replace(rows, smoothing_radius=radius) for rows in self.rows]
            smoothed.remainder, smoothed.steps = (
                self.remainder,
                np.where(self._has_corner, radius / 30, self.steps),
            )
            yield smoothed

    def _choose_steps(self, hessians: np.ndarray) -> np.ndarray:
        """Return a small part of the distance at which one row notices its predictor move."""
        diagonal = np.abs(hessians.diagonal(axis1=1, axis2=2))
        curvature = np.transpose([diagonal[:, span].max(axis=1) for span in self._spans])
        widths = np.minimum(np.sqrt(self._total_weight / curvature), self._max_widths)
        return np.asarray(np.maximum(widths * self._relative_steps, 1e-13))


class _FixedStepLikelihood(DesignLikelihood):
    def start_search(self, search_count: int) -> SearchDerivatives:
        return self.compute_derivatives
