"""Default priors for censored data under which the usual ones leave no posterior."""

from dataclasses import dataclass

import numpy as np

from posterity.distributions.links import Link, Transform
from posterity.distributions.parameters import Parameter, Role, build_vague_prior
from posterity.distributions.positive import Exponential, Weibull
from posterity.distributions.priors import FLAT, PowerPrior
from posterity.errors import Message, Option
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.main_parameter import ReparameterizedFamily
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.units import Units


@dataclass(frozen=True)
class _FlatFailureRatePrior(PowerPrior):
    """The prior on a scale that is flat in the failure rate, `scale ** -shape`."""

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return f"flat in 1/{name}^{-1 - self.power:g}"

    def format_argument(self) -> str:
        return "..."


def adapt_priors_to_censoring(
    specification: Specification, batch: Batch
) -> tuple[Specification, Message | None]:
    """Return the model for a batch with censored rows, and any warning about what its data lack."""
    kinds = {kind for kind, sign in batch.tables if sign > 0}
    if kinds == {RowKind.ABOVE}:
        return _adapt_to_no_failures(specification)
    if (
        kinds >= {RowKind.ABOVE, RowKind.BELOW}
        and batch.sum_weights(RowKind.EXACT, RowKind.BETWEEN).max() <= 1
    ):
        return _adapt_to_inspections(specification), None
    return specification, None


def _list_default_parameters(specification: Specification) -> list[Parameter]:
    """Return the family's parameters that have a coefficient with a default prior."""
    return [
        parameter
        for parameter, term in zip(specification.family.parameters, specification.terms, strict=True)
        if any(coefficient.name not in specification.chosen for coefficient in term.coefficients)
    ]


def _adapt_to_inspections(specification: Specification) -> Specification:
    """Make the defaults proper for rows that only say on which side of a limit a value lies.

    An absurdly wide distribution gives every such row about the same probability. However small that is, an
    improper prior on the spread puts infinite mass there.
    """
    improper = [
        parameter
        for parameter in _list_default_parameters(specification)
        if specification.parameter_priors[parameter.name].power is not None
    ]
    if not any(parameter.width_power == 1 for parameter in improper):
        return specification
    return specification.replace_default_priors({p.name: build_vague_prior(p, False) for p in improper})


def _adapt_to_no_failures(specification: Specification) -> tuple[Specification, Message | None]:
    """Handle a test in which every unit is still running (Weibayes).

    Under a prior that is flat in the failure rate, the lower bounds on the life are the classical ones.
    """
    family, terms = (
        specification.family,
        dict(zip(specification.family.names, specification.terms, strict=True)),
    )
    base = family.base if isinstance(family, ReparameterizedFamily) else family
    if type(base) not in (Exponential, Weibull):
        return specification, None
    life = next(parameter for parameter in family.parameters if parameter.role is not Role.SHAPE)
    life_term, shape_term = terms[life.name], terms.get("shape")
    if specification.chosen & {coefficient.name for coefficient in life_term.coefficients}:
        return specification, None
    if shape_term and shape_term.coefficients:
        cause = "no unit failed, so the data say nothing of the shape; for a lower bound on the life, give "
        return specification, Message(cause, Option("fixed", {"shape": ...}), code="no_failures")
    if not life_term.coefficients or (shape_term and shape_term.columns):
        return specification, None
    shape = (
        np.exp(shape_term.compute_predictor({}, {}, Units(np.zeros(()), np.ones(())))) if shape_term else 1
    )
    prior = FLAT if life.role is Role.RATE else _FlatFailureRatePrior(-1 - float(shape))
    if specification.parameter_priors[life.name] != prior:
        specification = specification.replace_default_priors({life.name: prior})
    text = "no unit failed, so the data only bound the life from below: "
    if life_term.is_constant:
        text += "trust that one-sided bound, which is the classical one (Weibayes); "
    return specification, Message(text, "medians and the other end come from the prior", code="no_failures")
