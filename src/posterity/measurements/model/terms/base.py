"""The interface of a term, and the terms of a plain fit.

The likelihood, the estimands and the plots all reach a parameter through `Term.compute_predictor`, so a new
way of giving it a value is one subclass of `Term`.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from posterity.columns import ColumnLike
from posterity.distributions.family import Family
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE, Link
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.priors import FLAT, Prior
from posterity.distributions.sample import WeightedSample
from posterity.errors import InputError, Message, Option
from posterity.inference.grid.integration import MAX_GRID_DIMENSIONS
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.rows import EXPOSURE, is_scalar, validate_number
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.priors import move_to_link_scale
from posterity.measurements.model.terms.sparse_columns import SparseColumns
from posterity.measurements.model.units import Arrays, Units


class AffineMap(NamedTuple):
    """The map `shift + matrix @ z` from standardised coefficients to a term's own.

    Attributes:
        log_units: about how far a unit of each `z` moves some row's predictor; 0 if that has no known scale.
    """

    shift: np.ndarray
    matrix: np.ndarray
    inverse: np.ndarray
    log_units: np.ndarray

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Map points whose last axis is the coordinates."""
        return np.asarray(self.shift + points @ self.matrix.T)

    def invert(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self.shift) @ self.inverse.T)


class Jacobian(NamedTuple):
    """The predictor of a linear term is `offset + z @ matrix`, in its standardised coefficients `z`.

    Attributes:
        offset: one number, or one for each row.
        matrix: coefficients by rows. None stands for ones, so that the predictor is the same in every row.
        sparse: the same matrix, if it has a sparse form in which products are faster.
    """

    offset: float | np.ndarray = 0.0
    matrix: np.ndarray | None = None
    sparse: SparseColumns | None = None


type TermCache = dict[tuple[Term, Hashable], Any]
"""By term and group label, what a term computed from the rows; kept while their summary is refined."""


class TermContext(NamedTuple):
    """What a term may consult to initialise itself on the first group of `batch`."""

    family: Family
    terms: Sequence[Term]
    priors: Mapping[str, Prior]
    chosen: frozenset[str]
    fixed: Mapping[str, float]
    batch: Batch
    data: Dataset
    cache: TermCache


class Term:
    """A parameter's coordinate `q` on standardised data, from coefficients and from the columns of a row.

    Attributes:
        coefficients: what has to be estimated. Priors attach to these.
        columns: what is read from each row, with the values that each may take.
        defaults: the values of the columns that may be left out.
        fixed: the known values that hold for every row.
        is_constant: its one coefficient is the parameter itself, under any name and on any link scale. The
            family's hooks and the rules of properness then apply to that coefficient.
        is_linear: `compute_jacobian` is exact, which gives derivatives at the cost of a few evaluations.
        supports_batches: many groups can be evaluated together, because it keeps no state of one group's.
        max_grid_dimensions: with more free coefficients, a model with this term is not integrated on a grid.
        cost: roughly the nanoseconds that one evaluation adds to the density's.
        rounding: the rounding error that it puts into one log density, in units of the usual.
        standardization: from well-conditioned coordinates to the coefficients, if those are not.
        residuals: for each preliminary fit that `initialize` made, the values with its variation removed.
        warnings: about those fits.
    """

    coefficients: tuple[Parameter, ...] = ()
    columns: Mapping[str, Link] = {}
    defaults: Mapping[str, float] = {}
    fixed: Mapping[str, float] = {}
    is_constant = False
    is_linear = False
    supports_batches = True
    max_grid_dimensions = MAX_GRID_DIMENSIONS
    regularity = Regularity.SMOOTH
    cost = 0.0
    rounding = 1.0
    standardization: AffineMap | None = None
    residuals: Sequence[WeightedSample] = ()
    warnings: Sequence[Message] = ()

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        """Take the coefficients' coordinates, and the columns in the user's units. All arrays broadcast."""
        raise NotImplementedError

    def compute_jacobian(self, columns: Arrays, units: Units, row_count: int) -> Jacobian:
        """Return the rows' predictor as a linear function. The default suits a term without unknowns."""
        return Jacobian(self.compute_predictor({}, columns, units))

    def get_default_priors(self, parameter_prior: Prior) -> dict[str, Prior]:
        """Return the coefficients' priors, given the one that the parameter has in a plain fit."""
        return {coefficient.name: coefficient.default_prior or FLAT for coefficient in self.coefficients}

    def initialize(self, context: TermContext) -> tuple[Term, dict[str, Prior]]:
        """Return the term prepared for one group's rows, and any default priors that depend on them.

        It is called only for terms that do not support batches.
        """
        return self, {}

    def simplify_batch(self, batch: Batch, family: Family, data: Dataset) -> Batch:
        """Return the batch without any columns that `initialize` has shown to be irrelevant."""
        return batch

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        """Return starting coordinates by name, where the family guesses this `level` for the parameter.

        The guess was made on `residuals[fit_index]` of the term that has any. Omitted coordinates are 0.
        """
        return {}

    def guess_covariance_factor(self, fit_index: int) -> np.ndarray | None:
        """Return that of the coefficients' coordinates, if a preliminary fit has given one."""
        return None


class ConstantTerm(Term):
    """The same unknown value for every row."""

    is_constant = is_linear = True

    def __init__(self, parameter: Parameter, coefficient: Parameter | None = None) -> None:
        """The `coefficient` may differ from the `parameter` in its name, and in being on the link scale."""
        self.parameter, self.coefficients = parameter, (coefficient or parameter,)

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        return coefficients[self.coefficients[0].name]

    def compute_jacobian(self, columns: Arrays, units: Units, row_count: int) -> Jacobian:
        return Jacobian()

    def get_default_priors(self, parameter_prior: Prior) -> dict[str, Prior]:
        (coefficient,) = self.coefficients
        if coefficient.domain != self.parameter.domain:
            parameter_prior = move_to_link_scale(parameter_prior, self.parameter.domain)
        return {coefficient.name: parameter_prior}

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        return {self.coefficients[0].name: level}


class ZeroTerm(Term):
    """The predictor of a parameter that has neither an intercept nor columns."""

    is_linear = True

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        return np.zeros(units.unit.shape)


class KnownTerm(Term):
    """The same known value for every row."""

    is_linear = True

    def __init__(self, parameter: Parameter, value: float) -> None:
        self.parameter, self.fixed = parameter, {parameter.name: value}

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        value = np.full(units.unit.shape, self.fixed[self.parameter.name])
        return units.get_transform(self.parameter).to_coordinate(value)


class ColumnTerm(Term):
    """A known value for each row."""

    is_linear = True

    def __init__(self, parameter: Parameter) -> None:
        self.parameter, self.columns = parameter, {parameter.name: parameter.domain}

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        return units.get_transform(self.parameter).to_coordinate(columns[self.parameter.name])


class ExposureTerm(Term):
    """An offset: the logarithm of each row's time at risk, which is added to a log rate."""

    is_linear = True
    columns: Mapping[str, Link] = {EXPOSURE: POSITIVE}
    defaults: Mapping[str, float] = {EXPOSURE: 1.0}

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        return np.log(columns.get(EXPOSURE, 1.0))


def create_term(
    parameter: Parameter, fixed: Mapping[str, ColumnLike], family_name: str = "the model"
) -> Term:
    """Return the term that the user means by what `fixed` has, or lacks, for a parameter."""
    name = parameter.name
    if not parameter.has_intercept:
        return ZeroTerm(parameter)
    if name in fixed:
        value = fixed[name]
        if is_scalar(value) or value is None or isinstance(value, str):
            return KnownTerm(parameter, validate_number(f"fixed {name}", value, *parameter.domain))
        return ColumnTerm(parameter)
    if parameter.role is Role.KNOWN:
        advice = Option("fixed", {name: ...})
        alternative = ", or for outcomes of 0 and 1 use bernoulli" * (name == "trials")
        raise InputError(Message(f"{family_name} needs {name} to be known: give ", advice, alternative))
    return ConstantTerm(parameter)
