"""Detect a spread that shrinks to zero for some of the rows, because the model reproduces them exactly."""

import numpy as np

from posterity.errors import Message, Option
from posterity.inference.optimization import ConvergenceStatus
from posterity.measurements.data.summary import EXACT
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.formulas import get_variable_key
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.base import Term
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.units import Arrays

_COLLAPSED_LOG_WIDTH = -12.0  # on standardised data


def find_collapsed_spread(model: Model, estimates: Estimates) -> dict[int, Message]:
    """Return why a single group has no posterior, if its likelihood is unbounded and its mode has no spread.

    A normal prior on a log spread leaves such a posterior proper, but only at widths of rounding errors.
    """
    specification = model.specification
    if specification.supports_batches or estimates.mle.status[0] != ConvergenceStatus.UNBOUNDED:
        return {}
    coefficients = model.name_coefficients(
        model.group_indices, list(model.u_to_q(model.group_indices, estimates.mode.point).T[:, :, None])
    )
    for term in (term for term in specification.terms if term.parameter.width_power and term.coefficients):
        for rows in (rows for rows in model.batch.observations if rows.key == EXACT):
            predictor = term.compute_predictor(
                coefficients, rows.columns, model.batch.units.take(model.group_indices, 2)
            )
            is_collapsed = np.ravel(term.parameter.width_power * predictor < _COLLAPSED_LOG_WIDTH)
            if is_collapsed.any() and (term.columns or specification.latent_blocks):
                location = _describe_rows(model, term, rows.columns, is_collapsed)
                return {0: _explain_collapse(term.parameter.name, location)}
    return {}


def _describe_rows(model: Model, term: Term, columns: Arrays, is_collapsed: np.ndarray) -> str:
    formulas = model.specification.formulas
    if not (isinstance(term, LinearTerm) and formulas):
        return "within each group"
    conditions = []
    for name in dict.fromkeys(variable.name for variable in term.design.formula.variables):
        spread, key = formulas.spreads[name], get_variable_key(name)
        if key in columns and not spread.is_number:
            level = spread.values[int(np.ravel(columns[key])[is_collapsed.argmax()])]
            conditions.append(f"{name} is {spread.format_value(level)!r:.40}")
    return f"where {' and '.join(conditions)}" if conditions else "in some of the rows"


def _explain_collapse(name: str, location: str) -> Message:
    return Message(
        f"the values have no spread {location}, so {name} shrinks to zero and there is no posterior; "
        "if they were rounded, give each as an interval with Between(low, high), or else give ",
        Option("fixed", {name: ...}),
        " and no formula for it",
        code="improper",
        parameter=name,
    )
