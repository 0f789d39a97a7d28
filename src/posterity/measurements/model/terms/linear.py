"""The term of a formula: a sum of coefficients times design columns."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from math import inf
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.columns import ColumnLike
from posterity.distributions.categorical import DirichletPrior
from posterity.distributions.hooks import Regularity
from posterity.distributions.link_functions import ImpliedPrior
from posterity.distributions.links import REAL
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.priors import FLAT, NormalPrior, Prior
from posterity.distributions.sample import WeightedSample
from posterity.errors import InputError
from posterity.measurements.data.chunks import sum_over_chunks
from posterity.measurements.data.rows import validate_number
from posterity.measurements.data.summary import BlockKey, Summary
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.variables import Rows
from posterity.measurements.model.priors import StandardizedPrior, move_to_link_scale
from posterity.measurements.model.terms.base import (
    AffineMap,
    ConstantTerm,
    Jacobian,
    KnownTerm,
    Term,
    TermContext,
    ZeroTerm,
)
from posterity.measurements.model.terms.basis import Basis, Moments, mark_level
from posterity.measurements.model.terms.sparse_columns import SparseColumns
from posterity.measurements.model.units import Arrays, Units

_SLOPE_SD = 2.5  # on a log or log-odds scale; Gelman, Jakulin, Pittau and Su (2008) argue for this size
_MAX_SLOPE_SD = 10.0
_MAX_KURTOSIS = 30.0  # below it a sample of the rows gives a standard deviation to 2%
_LEAST_SQUARES_ROLES = (Role.LOCATION, Role.LOG_LOCATION, Role.SCALE)


class MeanPredictor(NamedTuple):
    """A term's value in the mean row, `constant + center @ coefficients`.

    The likelihood takes both the term and the `cutpoints` with it subtracted, which decorrelates them.
    """

    cutpoints: list[str]
    constant: float
    center: np.ndarray


class LinearTerm(Term):
    """Sets a location itself, or else the logarithm or the log odds of its parameter.

    Attributes:
        names: of the coefficient of each design column, free or fixed.
        keys: the name of each design column among a row's columns; None for the intercept.
        offset_key: the name of the column that holds the sum of the formula's offsets, if it has any.
        is_main: it sets the family's main parameter.
        mean_predictor: for a term without an intercept, if `initialize` has centred its columns.
    """

    is_linear, supports_batches, max_grid_dimensions = True, False, 1
    mean_predictor: MeanPredictor | None = None
    _basis: Basis  # these three are set by `initialize`
    _origin: float | np.ndarray
    _slopes: list[np.ndarray]

    def __init__(
        self,
        parameter: Parameter,
        design: Design,
        is_main: bool,
        fixed: Mapping[str, ColumnLike],
        key_prefix: str = "",
    ) -> None:
        """Terms with the same `key_prefix` share their columns. By default it is the parameter's name."""
        design = design if parameter.has_intercept else design.remove_intercept()
        self.parameter, self.design, self.is_main = parameter, design, is_main
        self.names = [name if is_main else f"{parameter.name}_{name}" for name in design.names]
        self._key_prefix, key_prefix = key_prefix, f"{key_prefix or parameter.name} ~ "
        self.keys = [key_prefix + column.name if column.parts else None for column in design.columns]
        self.offset_key = f"{key_prefix}offset()" if design.formula.offsets else None
        self.fixed = {
            name: validate_number(f"fixed {name}", fixed[name]) for name in self.names if name in fixed
        }
        self._free = [index for index, name in enumerate(self.names) if name not in self.fixed]
        self.coefficients = tuple(Parameter(self.names[index], Role.OTHER) for index in self._free)
        self.columns = dict.fromkeys(filter(None, [*self.keys, self.offset_key]), REAL)
        self.cost = 0.1 * len(self.keys)
        constant = design.constant if parameter.has_intercept else None
        is_level_free = constant is not None and constant[self._free].sum() == constant.sum()
        self._constant = constant[self._free] if constant is not None and is_level_free else None

    @property
    def is_logarithmic(self) -> bool:
        """Whether its exponential is the parameter, or the parameter's odds."""
        parameter = self.parameter
        return parameter.domain != REAL or parameter.role is Role.LOG_LOCATION or parameter.link == "logit"

    def fix_coefficients(self, values: Mapping[str, float]) -> LinearTerm:
        """Return this, before it is initialised, with those of its coefficients in `values` fixed too."""
        return LinearTerm(
            self.parameter, self.design, self.is_main, {**self.fixed, **values}, self._key_prefix
        )

    def simplify(self) -> Term:
        """Return the equivalent term of a plain fit if there is only an intercept, and else this one."""
        if self.columns or (not self.names and self.parameter.has_intercept):  # zero in the user's units
            return self
        if not self.names:
            return ZeroTerm(self.parameter)
        parameter = self.parameter
        intercept = parameter._replace(name=self.names[0], default_prior=FLAT, fixed_value=None)
        if parameter.domain != REAL:
            diverges = parameter.flat_prior_diverges and parameter.role is Role.SHAPE
            intercept = intercept._replace(domain=REAL, search_range=REAL, flat_prior_diverges=diverges)
        return (
            KnownTerm(intercept, *self.fixed.values()) if self.fixed else ConstantTerm(parameter, intercept)
        )

    def encode_columns(self, rows: Rows) -> dict[str, np.ndarray]:
        columns = {key: x for key, x in zip(self.keys, self.design.evaluate(rows), strict=True) if key}
        return columns | {self.offset_key: self.design.evaluate_offset(rows)} if self.offset_key else columns

    def get_design_columns(self, columns: Arrays) -> list[float | np.ndarray]:
        """Return the column that each of `names` multiplies."""
        return [columns[key] if key else 1.0 for key in self.keys]

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        _, shift, scale = units.get_transform(self.parameter)
        total = columns[self.offset_key] - shift if self.offset_key else -shift
        for name, column in zip(self.names, self.get_design_columns(columns), strict=True):
            total = total + (self.fixed[name] if name in self.fixed else coefficients[name]) * column
        return np.asarray(total / scale)

    def compute_jacobian(self, columns: Arrays, units: Units, row_count: int) -> Jacobian:
        if not self.coefficients:
            return super().compute_jacobian(columns, units, row_count)
        design = self.get_design_columns(columns)
        _, shift, scale = units.get_transform(self.parameter)
        offset = (self._sum_fixed(design) + (self._origin - shift)) / scale
        offset = offset + columns[self.offset_key] / scale if self.offset_key else offset
        return Jacobian(offset, *self._basis.standardize([design[index] for index in self._free], row_count))

    def get_default_priors(self, parameter_prior: Prior) -> dict[str, Prior]:
        """The level at the predictors' means gets the plain fit's prior. If that is proper, so are all."""
        slope_sd = _SLOPE_SD if self.is_logarithmic or self.parameter.link else inf
        level, implied = (
            StandardizedPrior(is_slope=False),
            move_to_link_scale(parameter_prior, self.parameter.domain),
        )
        if isinstance(implied, NormalPrior):
            slope_sd = min(slope_sd, _MAX_SLOPE_SD, inf if implied.vague else implied.sd)
            level = replace(level, mean=implied.mean, sd=implied.sd)
        elif isinstance(implied, ImpliedPrior) and not implied.is_flat:
            level = replace(level, implied=implied)
        is_level = mark_level(self._constant, len(self._free))
        is_shared = isinstance(implied, DirichletPrior)
        return {
            self.names[index]: level
            if carries_level
            else StandardizedPrior(slope_sd, column=self.design.columns[index].name * is_shared)
            for index, carries_level in zip(self._free, is_level, strict=True)
        }

    def initialize(self, context: TermContext) -> tuple[Term, dict[str, Prior]]:
        if self.standardization or not self.coefficients:
            return self, {}
        term, batch = copy(self), context.batch
        units = batch.units.take(0)
        other_terms = [
            other for other in context.terms if other is not self and not self.parameter.has_intercept
        ]
        if cutpoints := [
            other.coefficients[0].name for other in other_terms if all(t.is_constant for t in other_terms)
        ]:
            term._constant = np.zeros(len(self._free))
        term._basis, moments = term._choose_basis(context)
        _, shift, scale = units.get_transform(self.parameter)
        known_mean = self._sum_fixed(moments.mean) + (moments.mean[-1] if self.offset_key else 0)
        term._origin, priors = 0.0 if term._constant is None else shift - known_mean, dict[str, Prior]()
        if cutpoints:
            term.mean_predictor = MeanPredictor(cutpoints, float(known_mean), term._basis.center)
            for name in cutpoints:
                if isinstance(prior := context.priors[name], ImpliedPrior):
                    priors[name] = StandardizedPrior(is_slope=False, implied=prior)

        observed = [rows for rows in batch.observations if rows.key[1] > 0]
        columns = {key: np.concatenate([rows.columns[key][0] for rows in observed]) for key in self.columns}
        x = np.concatenate([np.mean(rows.limits, axis=0)[0] for rows in observed])
        offset, design, sparse = term.compute_jacobian(columns, units, len(x))
        assert design is not None
        # A sample of the rows may lack a rare level, whose column is 1 where it is not 0.
        largest, mixing = (
            np.maximum(design.max(axis=1), -design.min(axis=1)),
            np.abs(term._basis.mixing).max(axis=0),
        )
        log_units = np.maximum(np.where(largest < 0.5, mixing, largest) / 3, 1)
        term.standardization = AffineMap(
            term._origin * (np.zeros(len(design)) if self._constant is None else self._constant),
            scale * term._basis.to_coefficients,
            term._basis.from_coefficients / scale,
            log_units * (self.parameter.role is not Role.OTHER),
        )
        term._slopes = [np.zeros(len(design))]
        if self.is_main and not context.family.discrete and self.parameter.role in _LEAST_SQUARES_ROLES:
            weights = np.concatenate([rows.weights[0] for rows in observed])
            slopes, residuals = self._fit_least_squares(x, weights, offset, design, sparse)
            # Outliers or a second population can spoil least squares, and a bounded support can exclude them.
            fit_count = 1 if context.family.regularity is Regularity.SMOOTH else 2
            term._slopes, term.residuals = [slopes, *term._slopes], [residuals, batch.sample][:fit_count]
        return term, priors

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        if self.standardization is None:
            return {}
        z = np.tile(self._slopes[fit_index if self.residuals else 0], (len(level), 1))
        z += np.outer(np.nan_to_num(level), self._basis.level)
        return dict(zip((c.name for c in self.coefficients), self.standardization.apply(z).T, strict=True))

    def _sum_fixed(self, design: Sequence[float | np.ndarray] | np.ndarray) -> float | np.ndarray:
        return sum((value * design[self.names.index(name)] for name, value in self.fixed.items()), 0.0)

    def _choose_basis(self, context: TermContext) -> tuple[Basis, Moments]:
        """Standardise on the batch's rows, unless they are a sample that misrepresents some column."""
        summary = context.batch.summary
        compute_moments = partial(self._compute_moments, summary.column_names)
        tables = context.batch.tables.items()
        moments = reduce(
            add, (compute_moments(key, [column[0] for column in table]) for key, table in tables)
        )
        if summary.sample_fraction == 1:
            return Basis.from_moments(self.design, self._free, self._constant, moments), moments
        if is_representative(summary, self.columns):
            with suppress(InputError):  # columns that are collinear in the sample may not be in all the rows
                return Basis.from_moments(self.design, self._free, self._constant, moments), moments
        moments = context.data.sum_over_rows(partial(sum_over_chunks, compute_moments, Moments()))
        return Basis.from_moments(self.design, self._free, self._constant, moments), moments

    def _compute_moments(
        self, column_names: Sequence[str], key: BlockKey, table: list[np.ndarray]
    ) -> Moments:
        if key[1] < 0:
            return Moments()
        columns = dict(zip(column_names, table[key[0].limit_count : -1], strict=True))
        offsets = [columns[self.offset_key]] if self.offset_key else []
        return Moments.from_columns(self.get_design_columns(columns) + offsets, table[-1])

    def _fit_least_squares(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        offset: float | np.ndarray,
        design: np.ndarray,
        sparse: SparseColumns | None,
    ) -> tuple[np.ndarray, WeightedSample]:
        """Regress the values, or their logarithms, on the design. Return the slopes and the residuals."""
        y = (np.log(np.maximum(x, 1e-3 * np.abs(x).mean())) if self.is_logarithmic else x) - offset
        if self._constant is not None:
            y = y - y @ weights / weights.sum()
        products = sparse.sum_outer_products(weights, sparse) if sparse else design * weights @ design.T
        ridge = 1e-9 * weights.sum() * np.eye(len(design))  # a sample of the rows may lack a level
        slopes = np.linalg.solve(products + ridge, design @ (weights * y))
        fitted = offset + slopes @ design
        residuals = x * np.exp(-fitted) if self.is_logarithmic else x - fitted
        order = np.argsort(residuals)
        return slopes / np.log(self.parameter.log_base), WeightedSample(
            residuals[None, order], weights[None, order]
        )


def is_representative(sample: Summary, column_names: Collection[str]) -> bool:
    """Return whether a sample shows how these columns vary, as it does not for a rare level or outliers."""
    for (kind, _), block in sample.blocks.items():
        if block.weights is not None and not block.weights.max() < 5 * block.weights.mean():
            return False
        for name, column in zip(sample.column_names, block.columns[kind.limit_count :], strict=True):
            if name in column_names:
                squares = (column - column.mean()) ** 2
                if not len(squares) * (squares @ squares) < _MAX_KURTOSIS * squares.sum() ** 2:
                    return False
    return True
