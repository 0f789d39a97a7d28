"""The one check of the names in `at`."""

from collections.abc import Collection, Mapping

from posterity.errors import build_unknown_error
from posterity.measurements.estimands.estimand import TableRow
from posterity.measurements.estimands.rows.table import RowTable


def validate_row_names(
    rows: Mapping[str, object] | RowTable, variables: Mapping[str, bool], response_names: Collection[str] = ()
) -> None:
    """Refuse a name that is not among the model's `variables`, unless `rows` are a table of data.

    A data frame is such a table, and so are columns that include one of the `response_names`. Its other
    columns are allowed, except one that differs from an absent variable only in case.

    Args:
        variables: the result of `list_row_variables`.
    """
    if isinstance(rows, RowTable):
        names = [*rows.arrays, *rows.constants]
        is_table = rows.row_type is TableRow or not rows.arrays.keys().isdisjoint(response_names)
    else:
        names, is_table = list(rows), isinstance(rows, TableRow)
    absent = {
        str(name).casefold() for name, is_needed in variables.items() if is_needed and name not in names
    }
    for name in names:
        if name not in variables and (not is_table or str(name).casefold() in absent):
            raise build_unknown_error("predictor or per-row value", name, list(variables) or ["none"])
