"""Each row's weighted log likelihood as a function of the latent effects on its parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.inference.density import Derivatives
from posterity.inference.latent.sparse_design import DesignBlock
from posterity.measurements.data.summary import RowKind, Summary
from posterity.measurements.model.design_rows import DesignBuilder, DesignRows

_RELATIVE_STEP = 1e-3  # for differences, in units of the uncertainty that one row leaves in its predictor
_RELATIVE_RADIUS = 0.8  # in the same units, over which a corner of the density is rounded for Newton's method
_CDF_COST = 4.0  # density evaluations, for each row that needs a distribution function

type RowEffects = Sequence[np.ndarray | float]
"""For each of some parameters, what is added to its predictor: any axes, then points by rows."""


class RowPredictors(NamedTuple):
    """For each kind of row, every parameter's predictor without latent effects."""

    by_kind: list[list[np.ndarray]]


class RowLikelihood:
    """Arrays have the rows of all kinds in turn on their last axis.

    Attributes:
        parameters: the indices of those that have latent effects or a formula.
        constant: the part of the log likelihood that the values here leave out.
    """

    def __init__(self, builder: DesignBuilder, cells: Summary) -> None:
        specification = builder.specification
        with_effects = set(map(specification.get_parameter_index, specification.latent_blocks))
        with_formula = {k for k, t in enumerate(specification.terms) if t.coefficients and not t.is_constant}
        self.parameters = sorted(with_effects | with_formula)
        rows = [builder.build_rows(key, [*b.columns, b.get_weights()]) for key, b in cells.blocks.items()]
        self._rows, constants = zip(*(part.drop_constant_terms(rows) for part in rows), strict=True)
        self.constant = sum(
            float(values @ part.weights) for values, part in zip(constants, rows, strict=True)
        )
        self._edges = np.cumsum([0, *(len(part.weights) for part in rows)]).tolist()
        self.row_count, self.has_corner = self._edges[-1], specification.regularity is Regularity.NONSMOOTH
        roles = np.array([specification.family.parameters[index].role for index in self.parameters])
        self._max_widths = np.where(roles >= Role.LOCATION, 1e3, 1.0)
        self._widths = np.full(len(roles), 0.3)
        work = sum(len(part.weights) * (1 if part.kind is RowKind.EXACT else _CDF_COST) for part in rows)
        self.cost = work * (6 + 2 * self._rows[0].family.cost)

    @property
    def linear_axes(self) -> np.ndarray:
        spans = (self._rows[0].predictors[index].span for index in self.parameters)
        return np.array([axis for span in spans for axis in range(span.start, span.stop)], int)

    def build_trailing_blocks(self) -> list[DesignBlock]:
        """Return the design of the linear coordinates."""
        blocks = []
        for predictor, index in enumerate(self.parameters):
            matrices = [rows.predictors[index].get_matrix(len(rows.weights)) for rows in self._rows]
            blocks += [DesignBlock.from_matrix(np.hstack(matrices), predictor)] * bool(len(matrices[0]))
        return blocks

    def compute_predictors(self, points: np.ndarray) -> RowPredictors:
        return RowPredictors([rows.compute_predictors(points) for rows in self._rows])

    def compute_values(self, predictors: RowPredictors, effects: RowEffects) -> np.ndarray:
        parts = [
            rows.compute_log_probabilities(q) * rows.weights for rows, q in self._add(predictors, effects)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def differentiate(self, predictors: RowPredictors, effects: RowEffects) -> Derivatives:
        """Return each row's derivatives by the `parameters`, whose axes come first."""
        parts, steps = [], _RELATIVE_STEP * self._widths[None]
        for rows, q in self._add(predictors, effects):
            if self.has_corner:
                rows = replace(rows, smoothing_radius=_RELATIVE_RADIUS * float(self._widths[0]))
            shape = np.broadcast_shapes(*(np.shape(values) for values in q), rows.weights.shape)
            q = [np.broadcast_to(v, shape) if k in self.parameters else v for k, v in enumerate(q)]
            result = rows.differentiate_rows(q, self.parameters, steps)
            parts.append(
                [values * rows.weights for values in (result.value, result.gradient, result.hessian)]
            )
        joined = (
            same[0] if len(same) == 1 else np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)
        )
        return Derivatives(*joined)

    def adapt_steps(self, derivatives: Derivatives) -> None:
        """Scale the differences to the derivatives at one point."""
        curvature = np.abs(np.einsum("iipn->in", derivatives.hessian)).sum(axis=1)
        widths = np.sqrt(sum(np.abs(rows.weights).sum() for rows in self._rows) / curvature)
        self._widths = np.where(widths > 0, np.clip(widths, 1e-9, self._max_widths), self._widths)

    def _add(
        self, predictors: RowPredictors, effects: RowEffects
    ) -> list[tuple[DesignRows, list[np.ndarray]]]:
        pairs = []
        for rows, q, start, stop in zip(
            self._rows, predictors.by_kind, self._edges, self._edges[1:], strict=False
        ):
            q = list(q)
            for index, values in zip(self.parameters, effects, strict=True):
                if isinstance(values, np.ndarray):
                    q[index] = q[index] + values[..., start:stop]
            pairs.append((rows, q))
        return pairs
