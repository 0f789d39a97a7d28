"""Physical units of astropy and pint, and the unit of dates and durations."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from posterity.columns.kinds import infer_kind
from posterity.columns.limits import Between
from posterity.columns.numeric import read_numbers
from posterity.columns.sources import ColumnKind, ColumnLike, get_library, has_numpy_numbers, is_dask
from posterity.errors import InputError

type Unit = Any  # an astropy or pint unit, or one of `TIME_UNITS`

TIME_UNITS = {ColumnKind.DATE: "days since 1970", ColumnKind.DURATION: "days"}
_UNIT_ATTRIBUTES = {"astropy": "unit", "pint": "units"}


def get_unit(column: ColumnLike) -> Unit | None:
    """Return the unit of a column, a scalar or a `Between`; None for plain numbers."""
    if isinstance(column, Between):
        unit = get_unit(column.low)
        return get_unit(column.high) if unit is None else unit
    if attribute := _UNIT_ATTRIBUTES.get(get_library(column)):
        return getattr(column, attribute, None)
    if column is None or has_numpy_numbers(column) or isinstance(column, float | int | Iterator):
        return None
    if is_dask(column) and not hasattr(column, "dtype"):  # a bag, whose kind would cost a computation
        return None
    try:
        return TIME_UNITS.get(infer_kind([column] if _is_scalar(column) else column))
    except InputError:  # not a column; the reader reports that under the argument's name
        return None


def convert_unit(column: ColumnLike, unit: Unit | None, name: str) -> ColumnLike:
    """Convert a column, a scalar or a `Between` to `unit`. Plain numbers are taken to be in it already."""
    if isinstance(column, Between):
        return Between(convert_unit(column.low, unit, name), convert_unit(column.high, unit, name))
    source_unit = None if unit is None else get_unit(column)
    if source_unit is None:
        return column
    is_time = isinstance(source_unit, str) or isinstance(unit, str)
    if type(source_unit) is type(unit) and source_unit == unit:
        return read_numbers([column], name).item() if is_time and _is_scalar(column) else column
    try:
        converted = None if is_time else column.to(unit)
    except TypeError, ValueError:  # the base classes of pint's and astropy's errors
        converted = None
    if converted is None:
        raise InputError(f"{name} is in {source_unit}, which cannot be converted to {unit}")
    # Conversion drops the mask of an astropy MaskedColumn.
    return np.ma.array(np.asarray(converted), mask=column.mask) if np.ma.isMA(column) else converted


def find_physical_units(table: Mapping[str, ColumnLike]) -> dict[str, Unit]:
    """Return, by name, the unit of each column that has one from astropy or pint."""
    names = [name for name, column in table.items() if get_library(column) in _UNIT_ATTRIBUTES]
    return {name: unit for name in names if (unit := get_unit(table[name])) is not None}


def convert_columns(table: Mapping[str, ColumnLike], units: Mapping[str, Unit]) -> dict[str, ColumnLike]:
    """Return `table` with each column or scalar that is named in `units` as plain numbers in that unit."""
    converted = dict(table)
    for name in find_physical_units({name: table[name] for name in units if name in table}):
        quantity = convert_unit(table[name], units[name], name)
        converted[name] = getattr(quantity, "magnitude", getattr(quantity, "value", quantity))
    return converted


def _is_scalar(value: object) -> bool:
    is_column = any(hasattr(value, name) for name in ("__iter__", "iter_partitions", "to_delayed"))
    return isinstance(value, str) or not is_column
