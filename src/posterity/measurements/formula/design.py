"""From a formula and rows to design columns. Levels, centres and knots are fixed once, and then kept."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from posterity.columns import Label, sort_levels
from posterity.errors import InputError, NoAnswerError, RowError
from posterity.measurements.data.labels import describe_unknown_level, match_levels
from posterity.measurements.formula.cells import CellTable, DesignColumn
from posterity.measurements.formula.functions import CodedLabels
from posterity.measurements.formula.grammar import (
    MAX_COEFFICIENTS,
    Factor,
    FactorValues,
    ModelFormula,
    TransformState,
    build_size_error,
)
from posterity.measurements.formula.variables import Labels, Rows

_MIN_LEVELS_FOR_BYTES = 64  # the indicator columns of such a factor take one byte per row, not eight


class EmptyCellError(NoAnswerError, InputError):
    """A row has a combination of levels that the data lacked, in a model with their interaction."""


class _FactorShape(NamedTuple):
    """All that the names and coding of the columns depend on, of one factor."""

    text: str
    levels: tuple[Label, ...] = ()
    contrasts: Any = None
    columns: tuple[Hashable, ...] = ()  # the names of several columns of numbers
    spans_constant: bool = False  # those columns add up to 1, as a full basis of splines does
    type_key: str = ""  # keeps 1, 1.0 and True apart in the cache


@dataclass(frozen=True)
class Design:
    """A formula's columns, named and coded as formulaic does it.

    Attributes:
        levels: of each factor; empty for numbers.
        states: the state of each factor's transforms.
        constant_term: the term whose columns add up to 1 in every row, if there is one.
        incomplete_terms: the interactions that lack some cell, and so some columns.
    """

    formula: ModelFormula
    columns: tuple[DesignColumn, ...]
    levels: tuple[tuple[Label, ...], ...]
    states: tuple[TransformState, ...]
    constant_term: int | None = None
    incomplete_terms: tuple[CellTable, ...] = ()

    @staticmethod
    def from_rows(formula: ModelFormula, rows: Rows, orders: Mapping[str, Sequence[Label]]) -> Design:
        """Fix the design on complete rows. `orders` holds the declared order of any column's levels."""
        states: tuple[TransformState, ...] = tuple({} for _ in formula.factors)
        shapes = tuple(
            _get_factor_shape(factor, factor.evaluate(rows, state), orders.get(factor.variables[0].name, []))
            for factor, state in zip(formula.factors, states, strict=True)
        )
        for shape in (shapes[k] for k in formula.offsets):
            if len(shape.columns) > 1:
                raise InputError(f"{shape.text} has {len(shape.columns)} columns; give an offset one column")
        columns = _build_columns(formula.terms, _HashableShapes(shapes))
        widths = [len(shape.levels) or len(shape.columns) * shape.spans_constant for shape in shapes]
        counts = Counter(column.term for column in columns)
        constant_term = next(
            (t for t, factors in enumerate(formula.terms) if counts[t] == prod(widths[k] for k in factors)),
            None,
        )
        design = Design(formula, columns, tuple(shape.levels for shape in shapes), states, constant_term)
        return design._remove_empty_cells(rows)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def constant(self) -> np.ndarray | None:
        """Mark the columns of `constant_term` with 1."""
        if self.constant_term is None:
            return None
        return np.array([float(column.term == self.constant_term) for column in self.columns])

    def get_cell_table(self, term: int) -> CellTable:
        factors = tuple(k for k in self.formula.terms[term] if self.levels[k])
        complete = CellTable(term, factors, np.ones([len(self.levels[k]) for k in factors], bool))
        return next((table for table in self.incomplete_terms if table.term == term), complete)

    def evaluate(self, rows: Rows) -> list[Any]:
        """Return each column, for complete rows. The intercept is the number 1."""
        values = {
            k: self._evaluate_factor(k, rows)
            for k in range(len(self.levels))
            if k not in self.formula.offsets
        }

        for table in self.incomplete_terms:
            if not (is_observed := table.is_observed[tuple(values[k] for k in table.factors)]).all():
                row, factors = is_observed.argmin(), self.formula.factors
                cell = " and ".join(
                    f"{factors[k].text} {self.levels[k][values[k][row]]!r:.40}" for k in table.factors
                )
                raise EmptyCellError(
                    f"no fitted row had {cell}, so their interaction is unknown; fit without it"
                )

        def select_column(k: int, selector: Any) -> Any:
            return selector[values[k]] if self.levels[k] else values[k][selector]

        return [
            reduce(np.multiply, [select_column(*item) for item in column.parts] or [1.0])
            for column in self.columns
        ]

    def evaluate_offset(self, rows: Rows) -> np.ndarray:
        """Return the sum of the formula's offsets, for complete rows."""
        return reduce(np.add, (self._evaluate_factor(k, rows)[0] for k in self.formula.offsets))

    def remove_intercept(self) -> Design:
        """Return this without the first column of `constant`, for a family that has cutpoints."""
        if self.constant is None:
            return self
        first = int(self.constant.argmax())
        return replace(self, columns=self.columns[:first] + self.columns[first + 1 :], constant_term=None)

    def _remove_empty_cells(self, rows: Rows) -> Design:
        """Return this without the columns of an interaction that only cells without rows would determine."""
        design = self
        for term, factors in enumerate(self.formula.terms):
            if sum(bool(self.levels[k]) for k in factors) < 2:
                continue
            table = self.get_cell_table(term)
            table.is_observed[:] = False
            table.is_observed[tuple(self._evaluate_factor(k, rows) for k in table.factors)] = True
            if not table.is_observed.all():
                aliased = table.find_aliased_columns(design.columns)
                columns = tuple(column for index, column in enumerate(design.columns) if index not in aliased)
                design = replace(design, columns=columns, incomplete_terms=(*design.incomplete_terms, table))
        return design

    def _evaluate_factor(self, k: int, rows: Rows) -> Any:
        """Return a factor's columns of numbers, or each row's level."""
        factor, levels = self.formula.factors[k], self.levels[k]
        result = factor.evaluate(rows, self.states[k])
        if levels:
            return _encode_levels(factor, result, levels)
        if isinstance(result, CodedLabels):
            raise RowError(f"{factor.text} must be a number, not {result.labels.tolist()[0]!r:.40}", 0)
        columns = list(_get_numeric_columns(result).values())
        for column in columns if factor.source else ():
            factor.check_finite(~np.isfinite(column), column, rows)
        return columns


def _get_numeric_columns(result: FactorValues) -> dict[Hashable, np.ndarray]:
    """Return a factor's columns by name; a single one is called None."""
    plain = getattr(result, "__wrapped__", result)
    if isinstance(plain, dict):
        return {name: np.asarray(column, float) for name, column in plain.items()}
    array = np.asarray(plain, float)
    if array.ndim == 1:
        return {None: array}
    names = getattr(getattr(result, "__formulaic_metadata__", None), "column_names", None)
    return dict(zip(names or range(array.shape[1]), array.T, strict=True))


def _encode_levels(factor: Factor, result: FactorValues, levels: Sequence[Label]) -> np.ndarray:
    if isinstance(result, CodedLabels):
        labels = result.labels
    else:  # numbers, given for a column of labels that look like numbers
        distinct, codes = np.unique(result, return_inverse=True)
        labels = Labels(codes, [int(x) if x % 1 == 0 else x for x in distinct.tolist()])
    level_indices = match_levels(labels.distinct, levels)
    codes = np.array(level_indices, int)[labels.codes]
    if codes.min(initial=0) < 0:
        row = int(codes.argmin())
        raise RowError(describe_unknown_level(factor.text, labels.tolist()[row], levels), row)
    return codes


def _get_factor_shape(factor: Factor, result: FactorValues, order: Sequence[Label]) -> _FactorShape:
    if not isinstance(result, CodedLabels):
        columns = _get_numeric_columns(result)
        spans_constant = len(columns) > 1 and np.allclose(sum(columns.values()), 1)
        return _FactorShape(
            factor.text,
            columns=tuple(name for name in columns if name is not None),
            spans_constant=spans_constant,
        )
    observed = result.labels.get_observed_levels()
    check_level_count(factor, observed)
    if result.levels is not None:
        ranks = dict(zip(observed, match_levels(observed, result.levels), strict=True))
        if unlisted := [level for level, rank in ranks.items() if rank < 0]:
            raise InputError(
                f"the levels of {factor.text} lack {unlisted[0]!r:.40}; add it, or leave out its rows"
            )
        order = sorted(ranks, key=ranks.__getitem__)
    levels, contrasts = tuple(sort_levels(observed, order)), result.contrasts
    if isinstance(base := getattr(contrasts, "base", None), str | int | float):
        (index,) = match_levels([base], levels)
        contrasts = contrasts if index < 0 else replace(contrasts, base=levels[index])
    if len(levels) < 2:
        raise InputError(
            f"{factor.text} is {levels[0]!r:.40} in every row, so it can have no effect; leave it out"
        )
    return _FactorShape(factor.text, levels, contrasts, type_key=repr((levels, contrasts)))


def check_level_count(factor: Factor, observed: list[Label]) -> None:
    if len(observed) <= MAX_COEFFICIENTS:
        return
    non_numeric = [label for label in observed if isinstance(label, str) and label.strip("+-.0123456789eE ")]
    if not factor.source and 0 < len(non_numeric) < len(observed) / 10:
        raise InputError(
            f"{factor.text} holds {non_numeric[0]!r:.40}, which is not a number; "
            "correct it or mark it missing"
        )
    cause = f"{factor.text} has more than {MAX_COEFFICIENTS} levels; for so many groups write "
    raise InputError(f"{cause}(1 | {factor.variables[0].name})")


class _HashableShapes(tuple[_FactorShape, ...]):
    """Shapes as a key of the cache, although contrasts cannot be hashed."""

    def __hash__(self) -> int:
        return hash(
            tuple((shape.text, shape.columns, shape.spans_constant, shape.type_key) for shape in self)
        )


@lru_cache(maxsize=64)
def _build_columns(terms: tuple[tuple[int, ...], ...], shapes: _HashableShapes) -> tuple[DesignColumn, ...]:
    """Let formulaic name and code the columns of one dummy row. It only looks the factors up."""
    import pandas as pd
    from formulaic import SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.types import Factor as Named
    from formulaic.parser.types import Term
    from formulaic.transforms import C

    if not terms:
        return ()
    min_column_count = sum(
        np.prod([max(len(shapes[k].levels) - 1, len(shapes[k].columns), 1.0) for k in t]) for t in terms
    )
    if min_column_count > MAX_COEFFICIENTS:
        raise build_size_error(f"the formula makes {min_column_count:,.0f} columns or more")
    one, context = np.ones(1), dict[str, object]()
    for text, levels, contrasts, columns, *_ in shapes:
        first = pd.Series(levels[:1], dtype=object)
        context[text] = (
            C(first, contrasts, levels=list(levels)) if levels else dict.fromkeys(columns, one) or one
        )
    looked_up = [[Named(shapes[k].text, eval_method="lookup") for k in term] for term in terms]
    formula = SimpleFormula([Term(factors or [Named("1", eval_method="literal")]) for factors in looked_up])
    try:
        spec = formula.get_model_matrix(pd.DataFrame(index=[0]), context=context, output="numpy").model_spec
    except (FormulaicError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"the formula's contrasts cannot be used: {error}") from None
    factor_indices = {shape.text: k for k, shape in enumerate(shapes)}

    def list_factor_columns(scoped: Any) -> list[tuple[int, int | np.ndarray]]:
        k = factor_indices[scoped.factor.factor.expr]
        if not shapes[k].levels:
            return [(k, selector) for selector in range(len(shapes[k].columns) or 1)]
        coding = spec.encoder_state[shapes[k].text][1]["contrasts"].get_coding_matrix(scoped.reduced)
        coding = np.asarray(coding, float)
        if len(coding) >= _MIN_LEVELS_FOR_BYTES and np.isin(coding, (-1, 0, 1)).all():
            coding = coding.astype(np.int8)
        return [(k, values) for values in coding.T]

    def iter_products(structure: Any) -> Iterator[tuple[tuple[int, int | np.ndarray], ...]]:
        for scoped in structure.scoped_terms:  # the first factor changes fastest
            yield from (
                parts[::-1] for parts in product(*map(list_factor_columns, list(scoped.factors)[::-1]))
            )

    design_columns = (
        DesignColumn(name, term, parts)
        for term, structure in enumerate(spec.structure)
        for name, parts in zip(structure.columns, iter_products(structure), strict=True)
    )
    repeats = [[k for k in term if _repeats_lower_term(k, term, terms, shapes)] for term in terms]
    return tuple(
        column
        for column in design_columns
        if column.numeric_parts.isdisjoint((k, 0) for k in repeats[column.term])
    )


def _repeats_lower_term(
    factor: int, term: tuple[int, ...], terms: tuple[tuple[int, ...], ...], shapes: Sequence[_FactorShape]
) -> bool:
    """Return whether a term summed over a full basis is within another term, such as the intercept."""
    if not shapes[factor].spans_constant:
        return False
    rest = {*term} - {factor}
    for other in terms:
        # Of two bases that span the same columns, the first stays whole.
        is_earlier = terms.index(other) < terms.index(term)
        extra = (shapes[k] for k in {*other} - rest)
        is_candidate = other != term and rest <= {*other} and len(other) <= len(term)
        if is_candidate and all(shape.levels or (shape.spans_constant and is_earlier) for shape in extra):
            return True
    return False
