"""Find the levels of an ordinal or categorical response, in one pass over the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from posterity import columns
from posterity.columns import Between, ColumnLike, Label
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import PointMassMixture
from posterity.distributions.family import Family
from posterity.errors import InputError, Message, Option
from posterity.measurements.data.dataset import Columns, is_truncated
from posterity.measurements.data.labels import match_levels
from posterity.measurements.data.rows import is_scalar
from posterity.measurements.formula.grammar import Factor
from posterity.measurements.formula.variables import Variable, find_complete_rows, read_variables
from posterity.measurements.model.formulas import ParsedFormulas
from posterity.partitions import enable_caching, reduce_partitions

MAX_RESPONSE_LEVELS = 30


@dataclass(frozen=True)
class _ObservedLevels:
    """The labels of the usable rows, and any order that the formula gives them; `a + b` is that of both."""

    labels: frozenset[Label]
    order: Sequence[Label]

    def __add__(self, other: _ObservedLevels) -> _ObservedLevels:
        return _ObservedLevels(self.labels | other.labels, self.order)


def bind_response_levels(family: Family, given: Columns, formulas: ParsedFormulas | None) -> Family:
    """Return an ordinal or categorical `family` with the levels of the response, and any other unchanged."""
    if isinstance(family, PointMassMixture) and isinstance(family.inner, LevelFamily):
        raise InputError(f"each {family.inner.name} level has its own probability; leave out zeros and cured")
    if not isinstance(family, LevelFamily):
        return family
    _check_options(family, given)
    response = formulas.response if formulas else Factor("the data", ())
    variables = formulas.variables if formulas else ()
    inputs = {"x": given["x"], "table": given.get("variables", {}), "weights": given.get("weights")}
    enable_caching(**inputs)
    observed = reduce_partitions(partial(_find_levels, response, variables), **inputs)
    _check_level_count(observed.labels, response.text)
    if len(observed.labels) < 2:
        raise InputError(f"the {family.name} family needs two levels or more, and {response.text} has fewer")
    column = given["x"][response.variables[0].name] if response.source else given["x"]
    declared = columns.get_declared_levels(column) if response.is_column else ()
    levels = columns.sort_levels(observed.labels, declared)
    ranks = dict(zip(levels, match_levels(levels, observed.order), strict=True))
    levels.sort(key=lambda level: (ranks[level] < 0, ranks[level]))
    bound = family.with_levels(levels, has_formula=formulas is not None)
    if len(bound.main_names) > 1 and given.get("pooled") is not None:
        cause = " gives each group one offset, but categorical levels need one each; write y ~ (1 | group)"
        raise InputError(Message(Option("pooled"), cause))
    if family.is_ordered and bound.values is None and not (declared or min(ranks.values()) >= 0):
        name = response.variables[0].name if formulas else "y"
        raise InputError(
            f"the levels of {response.text} have no declared order; list them from lowest to highest in a "
            f"formula, as in C({name}, levels={levels!r:.200}) ~ {'...' if formulas else '1'}, or use an "
            "ordered categorical column"
        )
    return bound


def _check_options(family: LevelFamily, given: Columns) -> None:
    if isinstance(given["x"], Between):
        raise InputError(f"the {family.name} family takes one level in each row, not limits")
    options = [name for name in ("right_censored", "left_censored") if given.get(name) is not None]
    if not family.is_ordered and (options := options + ["truncated"] * is_truncated(given)):
        raise InputError(Message("categorical levels have no order; leave out ", Option(options[0])))


def _check_level_count(labels: frozenset[Label], name: str) -> None:
    if len(labels) > MAX_RESPONSE_LEVELS:
        raise InputError(
            f"{name} has more than {MAX_RESPONSE_LEVELS} levels; merge some, or fit them as numbers with "
            "another family"
        )


def _find_levels(
    response: Factor,
    variables: tuple[Variable, ...],
    x: ColumnLike,
    table: Mapping[str, ColumnLike],
    weights: ColumnLike,
) -> _ObservedLevels:
    values = response.evaluate_response(x)
    if isinstance(values, Between):
        raise InputError(f"{response.text} gives limits, but each row must have one level")
    codes, labels = columns.encode_labels(values, response.text)
    rows = read_variables(variables, table)
    if weights is not None and not is_scalar(weights):
        rows[Variable("weights")] = np.where(columns.read_numbers(weights, "weights") > 0, 1, np.nan)
    columns.check_same_length(**{response.text: codes} | {v.name: column for v, column in rows.items()})
    used = np.unique(codes[(codes >= 0) & find_complete_rows(rows)]).tolist()
    observed = frozenset(_normalize_level(labels[code]) for code in used)
    _check_level_count(observed, response.text)
    return _ObservedLevels(observed, response.get_level_order(x))


def _normalize_level(label: Label) -> Label:
    """A column of whole numbers with missing values is often stored as floats."""
    return int(label) if isinstance(label, float) and label.is_integer() else label
