"""The terms of weights that are not frequencies. Such a row counts once, and keeps its weight in a column."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE, Link
from posterity.distributions.parameters import Parameter
from posterity.distributions.priors import NormalPrior, Prior
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.data.dataset import Columns, is_truncated
from posterity.measurements.data.rows import PRECISION_WEIGHT, SAMPLING_WEIGHT, WEIGHT_TYPES
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.terms.base import Term, TermContext, ZeroTerm
from posterity.measurements.model.units import Arrays, Units


class PrecisionTerm(Term):
    """An offset to the dispersion parameter, which divides a row's variance by its weight."""

    is_linear = True
    columns: Mapping[str, Link] = {PRECISION_WEIGHT: POSITIVE}
    defaults: Mapping[str, float] = {PRECISION_WEIGHT: 1.0}

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter
        self.supports_batches = not isinstance(parameter.default_prior, NormalPrior)

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        return np.asarray(np.log(columns.get(PRECISION_WEIGHT, 1.0)) / (-2 * self.parameter.width_power))

    def compute_mean_offset(self, batch: Batch) -> float:
        observed = [rows for rows in batch.observations if rows.key[1] > 0]
        total = sum(
            np.vdot(self.compute_predictor({}, rows.columns, batch.units), rows.weights) for rows in observed
        )
        return float(total / batch.n.sum())

    def initialize(self, context: TermContext) -> tuple[Term, dict[str, Prior]]:
        """Apply a proper default prior at the geometric mean weight, so that their scale has no effect."""
        priors: dict[str, Prior] = {}
        term = context.terms[context.family.names.index(self.parameter.name)]
        if term.is_constant and isinstance(prior := context.priors[term.coefficients[0].name], NormalPrior):
            priors[term.coefficients[0].name] = replace(
                prior, mean=prior.mean - self.compute_mean_offset(context.batch)
            )
        return self, priors


class SamplingWeightTerm(ZeroTerm):
    """It only declares the column. `Batch` weights the rows by it, and `sandwich.py` finds the covariance."""

    supports_batches = False
    columns: Mapping[str, Link] = {SAMPLING_WEIGHT: POSITIVE}
    defaults: Mapping[str, float] = {SAMPLING_WEIGHT: 1.0}


def validate_weight_type(weight_type: object, given: Columns) -> str | None:
    if weight_type is None:
        return None
    if not isinstance(weight_type, str) or weight_type not in WEIGHT_TYPES:
        raise build_unknown_error("type of weights", weight_type, WEIGHT_TYPES)
    if given.get("weights") is None:
        raise InputError(
            Message(Option("weight_type", weight_type), " says what weights are; give ", Option("weights"))
        )
    return weight_type


def create_weight_terms(weight_type: str | None, family: Family, main: str, given: Columns) -> list[Term]:
    """Return the additive terms that weights of this type need. `main` is the family's main parameter."""
    option = Option("weight_type", weight_type)
    if weight_type == "precision":
        dispersions = [
            p for p in family.parameters if p.width_power and p.domain == POSITIVE and p.name != main
        ]
        if len(dispersions) != 1:
            cause = f" divides the variance, which {family.name} has no separate parameter for; "
            raise InputError(
                Message(option, cause, "for repeated rows give ", Option("weight_type", "frequency"))
            )
        return [PrecisionTerm(*dispersions)]
    if weight_type != "sampling":
        return []
    if family.regularity in (Regularity.NONSMOOTH, Regularity.BOUNDED):
        raise InputError(
            Message(option, f" needs a smooth likelihood, which {family.name} lacks; choose another family")
        )
    if is_truncated(given):
        remedy = "; for estimates without design-based intervals, scale the weights to a mean of 1 and give "
        parts = " cannot be combined with ", Option("truncated"), remedy, Option("weight_type", "frequency")
        raise InputError(Message(option, *parts))
    return [SamplingWeightTerm(family.parameters[0])]
