"""The specification of a curve whose arguments have formulas."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from math import log
from typing import cast

import numpy as np
from scipy import special

from posterity import columns
from posterity.columns import ColumnLike, DeferredTable, TableLike
from posterity.distributions.links import POSITIVE, REAL, UNIT, Link, Transform
from posterity.distributions.parameters import Parameter
from posterity.distributions.priors import NormalPrior, Prior
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.samples import RandomRows
from posterity.measurements.data.summary import Block, Summary
from posterity.measurements.formula.latent_terms import format_linear_terms
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.formulas import FormulaSet, get_variable_key
from posterity.measurements.model.priors import StandardizedPrior
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import Term, TermCache, TermContext, ZeroTerm
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.terms.curve_initialization import SearchedCurveTerm
from posterity.measurements.model.terms.curve_noise import MAX_SEARCH_ROWS, CurveRows
from posterity.measurements.model.terms.curve_starts import CurveStart, find_curve_starts
from posterity.measurements.model.terms.latent import LATENT_EFFECT, LatentBlock
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.units import Units
from posterity.numerics import Numeric

RESPONSE = "y value"  # the name of y among the columns, if it was given as an array

_PRIOR_RANGES = 3.0  # a default prior's sd is at least this many times the largest starting value
_MAX_LOG_SCALE = 2.0  # of an argument that is estimated as a logarithm


class CurveFormulaSet(FormulaSet):
    """Its first formula, `y ~ 1`, only names the response and holds any `ar()`."""

    @property
    def texts(self) -> list[str]:
        response, *other_formulas = super().texts
        return [*other_formulas, *(source.formula.text for source in self.latent_sources[response])]


@dataclass(frozen=True)
class _ArgumentPrior(StandardizedPrior):
    """The default for a coefficient of an argument's formula, described in the `argument`'s own units."""

    argument: Transform = field(default=Transform(REAL), kw_only=True)
    vague: bool = True

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        mean = 0 if self.is_slope else self.argument.shift
        qualifier = "per sd" if self.is_slope else "at the mean row"
        return f"normal({mean:.6g}, {self.sd * self.argument.scale:.4g}) {qualifier}"


@dataclass(frozen=True)
class _ValuePrior(Prior):
    """Normal in the value, in the user's units, of a coefficient whose coordinate is its logarithm."""

    mean: float
    sd: float
    vague: bool = True

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        return NormalPrior(self.mean, self.sd).logpdf(value, Transform(REAL))

    def log_normalizer(self, domain: Link, allowed: Link) -> float:
        return NormalPrior(self.mean, self.sd).log_normalizer(REAL, allowed)

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        low, high = special.ndtr((np.array(transform.domain) - self.mean) / self.sd)
        return np.asarray(self.mean + self.sd * special.ndtri(low + (high - low) * p))

    def scale_width(self, factor: float, link: Link) -> Prior:
        return replace(self, sd=self.sd * factor)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return NormalPrior(self.mean, self.sd).describe(name, Transform(REAL), allowed)


class _OffsetTerm(ZeroTerm):
    """The term of the noise's main parameter. It supplies the starting values of all the arguments."""

    supports_batches, max_grid_dimensions = False, 1
    starts: Sequence[Mapping[str, float]] = ()

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        return {name: np.full(len(level), q) for name, q in self.starts[fit_index].items()}


@dataclass
class CurveSpecification(Specification):
    """All its terms are linear, and its `CurveFamily` evaluates the curve.

    Attributes:
        plain: the same curve without formulas, whose search gives the starts and the default priors.
    """

    family: CurveFamily
    plain: Specification = field(kw_only=True)

    @staticmethod
    def from_specification(linear: Specification, plain: Specification) -> CurveSpecification:
        """`linear` is what `build_specification` gives for a `CurveFamily` and its formulas."""
        values = {f.name: getattr(linear, f.name) for f in fields(linear) if f.init}
        values["formulas"] = CurveFormulaSet(
            **{f.name: getattr(linear.formulas, f.name) for f in fields(FormulaSet)}
        )
        values["terms"] = [_OffsetTerm(t.parameter) if isinstance(t, ZeroTerm) else t for t in linear.terms]
        return CurveSpecification(**values, plain=plain)

    @property
    def curve(self) -> CurveTerm:
        return self.family.curve

    def evaluate_curve(self, q: Sequence[np.ndarray], units: Units) -> np.ndarray:
        return self.family.evaluate_curve(q)

    def initialize_terms(self, batch: Batch, data: Dataset, cache: TermCache) -> Specification:
        """Search for the curve, and give each argument a coordinate of order 1 about its result."""
        plain, curve, units = self.plain, cast(SearchedCurveTerm, self.curve), batch.units.take(0)
        context = TermContext(
            plain.family, plain.terms, plain.priors, plain.chosen, plain.fixed, batch, data, {}
        )
        by_name = dict(zip(self.family.names, self.terms, strict=True))
        terms, rows = {c.name: by_name[c.name] for c in curve.coefficients}, _sample_rows(batch, plain, curve)
        variables = map(get_variable_key, cast(FormulaSet, self.formulas).spreads)
        cell_columns = [name for name in (*variables, LATENT_EFFECT) if name in rows.known]
        random_arguments = {block.parameter.name for block in self.latent_blocks} & terms.keys()
        starts = find_curve_starts(curve, context, rows, terms, cell_columns, random_arguments)

        reference, arguments = starts[0].reference, dict[str, Parameter]()
        priors = {name: prior for name, prior in reference.priors.items() if name not in terms}
        for searched, values, unit in zip(
            reference.constrain_signs(),
            starts[0].arguments,
            _measure_units(curve, rows, starts[0], units, is_discrete=self.family.discrete),
            strict=True,
        ):
            term, prior = terms[searched.name], cast(NormalPrior, reference.priors[searched.name])
            is_shared = term.is_constant and searched.name not in random_arguments
            parameter = term.parameter._replace(search_range=REAL)
            if is_shared:  # a bound that the search imposed gives way to the user's prior
                parameter = term.parameter if term.coefficients[0].name in self.chosen else searched
            argument = _standardize_argument(parameter, values, unit)._replace(name=searched.name)
            arguments[searched.name] = argument
            priors |= _build_priors(term, argument, searched, prior, values)

        family = self.family.standardize_arguments(arguments, units, random_arguments)
        new_terms = [
            _replace_parameter(term, arguments.get(name))
            for name, term in zip(family.names, self.terms, strict=True)
        ]
        coefficients = {c.name: c for term in new_terms for c in term.coefficients}
        offset = next(term for term in new_terms if isinstance(term, _OffsetTerm))
        offset.residuals = [start.residuals for start in starts]
        offset.starts = [
            {
                name: float(np.nan_to_num(units.get_transform(coefficients[name]).to_coordinate(value)))
                for name, value in start.coefficients.items()
            }
            for start in starts
        ]
        standardized = replace(
            self,
            family=family,
            terms=new_terms,
            additive_terms=[
                _replace_parameter(term, arguments.get(term.parameter.name)) for term in self.additive_terms
            ],
            priors={
                name: prior if name in self.chosen else priors.get(name, prior)
                for name, prior in self.priors.items()
            },
        )
        return Specification.initialize_terms(standardized, batch, data, cache)


def validate_curve_formulas(
    formulas: object, choices: Sequence[str], response: str, data: TableLike | None
) -> list[str]:
    """Return the `response`'s formula, which takes any `ar()`, and then those that set one of `choices`."""
    texts = [formulas] if isinstance(formulas, str) else formulas
    example, serial = Option("formulas", [f"{choices[0]} ~ group"]), list[str]()
    if isinstance(texts, list | tuple):
        pattern = re.compile(rf"\s*(?:(?:`?{re.escape(response)}`?)?\s*~)?\s*(ar\s*\(.*\))\s*")
        matches = [isinstance(text, str) and pattern.fullmatch(text) for text in texts]
        serial = [match[1] for match in matches if match]
        texts = [text for text, match in zip(texts, matches, strict=True) if not match]
    if any(format_linear_terms(f"~ {term}") for term in serial):
        raise InputError(
            f"{' + '.join(serial)[:100]} has terms beside ar(); add those to a parameter's formula"
        )
    if not isinstance(texts, list | tuple) or not all(isinstance(t, str) and "~" in t for t in texts):
        raise InputError(Message(f"{formulas!r:.60} names no parameter and predictors; write ", example))
    sides = [text.partition("~") for text in texts]  # as in nlme, `a + b ~ g` is a formula for each
    texts = [f"{name}~{right}".strip() for left, _, right in sides for name in left.split("+")]
    names = [text.partition("~")[0].strip() for text in texts]
    for name in names:
        if name not in choices:
            raise build_unknown_error("parameter for a formula", name, choices)
        if names.count(name) > 1:
            raise InputError(f"{name} has several formulas; join their terms with + in one")
    if data is None:
        raise InputError("a formula needs its table; give data=, a DataFrame or a mapping of columns")
    return [" + ".join([f"`{response}` ~ 1", *serial]), *texts]


class TableWithResponse(DeferredTable):
    """The user's table, with values that were given apart from it as the column `name`."""

    def __init__(self, table: TableLike, name: str, values: ColumnLike) -> None:
        self._table, self._name, self._values = table, name, values

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*columns.get_column_names(self._table), self._name]))

    def get_column(self, name: str, *, as_labels: bool = False) -> ColumnLike:
        return (
            self._values if name == self._name else columns.get_column(self._table, name, as_labels=as_labels)
        )


def _sample_rows(batch: Batch, plain: Specification, curve: CurveTerm) -> CurveRows:
    blocks = {
        key: Block(None, [column[0] for column in table[:-1]], table[-1][0])
        for key, table in batch.tables.items()
    }
    summary = Summary(blocks, None, batch.column_names, np.array([batch.n, batch.n_below_threshold]))
    return CurveRows.from_summary(
        RandomRows.from_rows(summary, MAX_SEARCH_ROWS).to_summary(), curve, plain.family
    )


def _measure_units(
    curve: CurveTerm, rows: CurveRows, start: CurveStart, units: Units, *, is_discrete: bool
) -> Iterable[float]:
    """Yield the change in each argument that moves the curve by as much as the values vary.

    Both are measured on the link scale of the noise, where counts and proportions vary by about 1.
    """
    transform, data_sd = curve.get_transform(units), 1.0
    if not is_discrete and curve.range != UNIT:
        y = transform.to_coordinate(rows.y)
        data_sd = _compute_rms(y - np.mean(y[np.isfinite(y)]), rows.weights) or 1.0
    for index, (values, error) in enumerate(zip(start.arguments, start.reference.errors, strict=True)):
        magnitude = float(np.abs(values).mean())
        step = 1e-4 * np.fmin(error, np.fmax(magnitude, 1e-3 * error))
        step = max(step, 1e-12 * magnitude) if np.isfinite(step) else 1e-6 * (magnitude or 1.0)
        change = step * (np.arange(len(start.arguments)) == index)[:, None]
        before, after = (
            transform.to_coordinate(curve.evaluate_curve(rows.x, list(start.arguments + sign * change)))
            for sign in (-1, 1)
        )
        slope = _compute_rms(np.broadcast_to(after - before, rows.y.shape) / (2 * step), rows.weights)
        yield data_sd / slope if slope else magnitude or 1.0


def _compute_rms(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the root mean square of the finite `values`, or 0 if there are none."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return 0.0
    return float(np.sqrt(np.average(np.square(values[is_finite]), weights=weights[is_finite])))


def _standardize_argument(parameter: Parameter, values: np.ndarray, unit: float) -> Parameter:
    """An argument of one sign becomes a logarithm about `values`, so that no result depends on its units."""
    center = float(values.mean())
    if parameter.search_range in (POSITIVE, Link(high=0.0)) and center:
        parameter = parameter._replace(domain=parameter.search_range, search_range=REAL)
    if parameter.domain == REAL:
        return parameter._replace(origin=center, unit=unit, typical_scale=1.0)
    origin = float(parameter.domain.to_coordinate(center))
    return parameter._replace(origin=origin, typical_scale=min(unit / abs(center), _MAX_LOG_SCALE))


def _build_priors(
    term: Term, argument: Parameter, searched: Parameter, plain: NormalPrior, values: np.ndarray
) -> dict[str, Prior]:
    """Carry the `plain` curve's default prior on `searched` over to a term's coefficients."""
    magnitude = float(np.abs(values).max())
    if searched.domain == argument.domain != REAL:
        return {c.name: replace(plain, mean=0.0) for c in term.coefficients}
    sd = max(plain.sd * (1.0 if searched.domain == REAL else magnitude), _PRIOR_RANGES * magnitude)
    if argument.domain != REAL:
        return {c.name: _ValuePrior(float(values.mean()), sd) for c in term.coefficients}
    sd /= argument.unit
    if not isinstance(term, LinearTerm):
        return {c.name: NormalPrior(0.0, sd, argument.search_range, vague=True) for c in term.coefficients}
    transform = Transform(REAL, argument.origin, argument.unit)
    return {
        name: _ArgumentPrior(sd, is_slope=cast(StandardizedPrior, prior).is_slope, argument=transform)
        for name, prior in term.get_default_priors(plain).items()
    }


def _replace_parameter(term: Term, argument: Parameter | None) -> Term:
    """Return a copy of `term` that sets the standardised `argument`, if there is one."""
    term = copy(term)
    if argument is None:
        return term
    term.parameter = argument._replace(name=term.parameter.name)
    if term.is_constant:
        term.coefficients = (argument._replace(name=term.coefficients[0].name),)
    if isinstance(term, LatentBlock):
        term.sds = [sd._replace(origin=log(argument.unit)) for sd in term.sds]
        term.coefficients = tuple(c for c in (*term.sds, *term.correlations) if c.name not in term.fixed)
    return term
