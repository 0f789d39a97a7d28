"""Collect the columns that formulas read, and check their response and targets against a family."""

from collections.abc import Mapping, Sequence

from posterity import columns
from posterity.columns import ColumnLike, TableLike
from posterity.columns.units import Unit, convert_unit
from posterity.distributions.family import Family
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.data.dataset import Columns, collect_columns
from posterity.measurements.formula.grammar import Factor, ModelFormula, parse_formula
from posterity.measurements.formula.variables import Variable
from posterity.partitions import is_partitioned


def collect_formula_columns(
    response: Factor,
    variables: Sequence[Variable],
    table: TableLike,
    options: Mapping[str, ColumnLike],
    units: Mapping[str, Unit] = {},
) -> Columns:
    """Return the response, the variables and the data `options`. Columns are converted to their `units`."""

    def get_column(name: str, as_labels: bool) -> ColumnLike:
        return convert_unit(columns.get_column(table, name, as_labels=as_labels), units.get(name), name)

    values = {v.name: get_column(v.name, v.categorical) for v in response.variables}
    x = None if response.source else values[response.text]
    given = collect_columns(x, **columns.resolve_options(table, options))
    if response.function == "cbind":
        if "trials" in given["known"]:
            raise InputError(
                Message(f"{response.text} gives the trials; leave out ", Option("fixed", {"trials": ...}))
            )
        given["known"]["trials"] = values[response.variables[0].name]  # `encode_rows` puts their values here
    numeric = {variable.name for variable in variables if not variable.categorical}
    given["variables"] = {v.name: get_column(v.name, v.name not in numeric) for v in variables}
    return given | {"x": values} if response.source else given


def list_column_names(option: object) -> list[str]:
    if isinstance(option, dict | tuple):
        parts = list(option.values()) if isinstance(option, dict) else option if len(option) == 2 else ()
        return [part for part in parts if isinstance(part, str)]
    return [option] if isinstance(option, str) else []


def parse_formulas_on_table(
    texts: Sequence[str], table: TableLike, reserved: set[str], are_latent: Sequence[bool]
) -> tuple[ModelFormula, ...]:
    """A dot stands for every column that neither the response nor an option uses.

    Args:
        are_latent: whether each text had latent terms, and so may have no others.
    """
    names = columns.get_column_names(table)
    other_names = tuple(name for name in names if isinstance(name, str) and name not in reserved)
    formulas = list[ModelFormula]()
    for text, is_latent in zip(texts, are_latent, strict=True):
        formulas.append(
            parse_formula(text, other_names if "." in text else (), "pi" in names, may_be_empty=is_latent)
        )
        other_names = tuple(
            name for name in other_names if all(name != v.name for v in formulas[0].response.variables)
        )
    return tuple(formulas)


def check_targets(targets: list[str], parameters: list[str], fixed: Mapping[str, ColumnLike]) -> None:
    for index, name in enumerate(targets):
        if name not in parameters:
            raise build_unknown_error(
                "parameter for a further formula", name, [p for p in parameters if p != targets[0]]
            )
        if name in targets[:index]:
            raise InputError(
                f"{name} has two formulas, since the first sets {targets[0]}; give each parameter one"
            )
        if name in fixed:
            raise InputError(Message(f"{name} has a formula, so leave out ", Option("fixed", {name: ...})))


def check_response(response: Factor, values: ColumnLike, family: Family) -> None:
    """Refuse a response that a family of numbers cannot take."""
    if response.function == "cbind" and "trials" not in family.names:
        raise InputError(
            Message(f"{response.text} is successes and failures; give ", Option("family", "binomial"))
        )
    if response.function == "C":
        advice = Option("family", "ordinal"), " or ", Option("family", "categorical")
        raise InputError(Message(f"{response.text} cannot be the response of {family.name}; give ", *advice))
    if (
        not (family.support.high == 1 and family.discrete)
        or response.source
        or is_partitioned(values)
        or columns.infer_kind(values) is not columns.ColumnKind.LABEL
    ):
        return
    last = max(columns.encode_labels(values, response.text)[1], key=str, default=None)
    if isinstance(last, str):
        raise InputError(
            f"{response.text} holds words; say which is 1, as in I({response.text} == {last!r:.40})"
        )
