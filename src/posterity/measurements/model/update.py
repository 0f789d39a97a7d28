"""Check the further rows of an update against the model, and collect them as its first rows were."""

from collections.abc import Mapping

from posterity import columns
from posterity.columns import ColumnLike, TableLike
from posterity.errors import InputError, Message, Option
from posterity.measurements.curves.inputs import CurveInputs
from posterity.measurements.data.dataset import Columns, Dataset, collect_columns
from posterity.measurements.data.rows import is_scalar
from posterity.measurements.model.building import convert_fixed_units, validate_fixed
from posterity.measurements.model.curve_formulas import RESPONSE, TableWithResponse
from posterity.measurements.model.formulas import FormulaSet
from posterity.measurements.model.specification import Specification


def collect_update(
    specification: Specification,
    data: Dataset,
    more: ColumnLike,
    y: ColumnLike,
    options: Mapping[str, ColumnLike],
) -> Columns:
    """Return the columns of an update. Values that were known row by row must be given for the new rows."""
    formulas, curve = specification.formulas, specification.curve
    named_options = dict(formulas.named_options) if formulas else {}
    if not data.is_grouped:
        named_options.pop("by", None)
    options = {**data.carried, **named_options, **options}
    fixed = {**named_options.get("fixed", {}), **validate_fixed(options.pop("fixed", None))}
    if curve:
        if y is not None:
            x = columns.convert_unit(more, curve.x_unit, "x")
            fixed |= CurveInputs.from_x(x, y, expected_labels=curve.labels, square_axis=curve.x_axis).columns
            y = columns.convert_unit(y, data.unit, "y")
            more = _collect_curve_table(formulas, options.pop("data", None), y) if formulas else y
        elif not (
            formulas
            and fixed.keys() >= {*curve.predictors}
            and formulas.response.variables[0].name != RESPONSE
        ):
            table = ", data=table" * bool(formulas)
            raise InputError(f"a curve is updated with both columns: update(x, y{table})")
        if (sigma := options.pop("sigma", None)) is not None:
            fixed["noise_sigma" if "sigma" in curve.function.names else "sigma"] = columns.convert_unit(
                sigma, data.unit, "sigma"
            )
    elif y is not None:
        raise InputError("only a curve is updated with two columns; give the options of an update by name")
    else:
        fixed = convert_fixed_units(fixed, specification.family, data.unit)
    has_trials = formulas is not None and formulas.response.function == "cbind"
    _check_fixed(specification, fixed | {"trials": ()} if has_trials else fixed)
    # Summaries add up column by column, so the new columns take the order of the earlier ones.
    ordered = {name: fixed[name] for name in data.summary.column_names if name in fixed}
    options["fixed"] = ordered | specification.fixed | fixed
    return (
        formulas.collect_table(more, options)
        if formulas
        else collect_columns(more, unit=data.unit, **options)
    )


def _collect_curve_table(formulas: FormulaSet, table: TableLike | None, y: ColumnLike) -> TableLike:
    if table is None:
        raise InputError("the formulas need their columns too: update(x, y, data=table), or update(table)")
    return TableWithResponse(table, formulas.response.variables[0].name, y)


def _check_fixed(specification: Specification, fixed: Mapping[str, ColumnLike]) -> None:
    per_row = specification.known_columns
    for name, value in fixed.items():
        if name not in per_row and not (is_scalar(value) and specification.fixed.get(name) == value):
            raise InputError(
                f"{name} was not known row by row, so an update cannot change it; fit all the data anew"
            )
    for name in per_row:
        if name not in fixed:
            advice = "give it for the new rows with ", Option("fixed", {name: ...})
            raise InputError(Message(f"{name} was known row by row; ", *advice))
