"""The argument `at`: one row, or a table whose columns are encoded all at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, TableLike
from posterity.columns.units import Unit, convert_columns
from posterity.errors import InputError, RowError
from posterity.measurements.estimands.estimand import Estimand, TableRow
from posterity.measurements.model.model import Model

type Row = dict[str, object]

_ABSENT = object()  # stands for a key that one of a list of mappings lacks


@dataclass(frozen=True)
class RowTable:
    """Rows at which a question is asked.

    Attributes:
        constants: the values that all rows share.
        row_type: `TableRow` if the model may ignore some of the columns.
        is_ragged: some rows leave out a column, and so take its default.
    """

    arrays: Mapping[str, np.ndarray]
    constants: Mapping[str, object]
    row_type: type[Row]
    row_count: int
    is_ragged: bool = False

    @staticmethod
    def from_columns(
        values: Mapping[str, ColumnLike], constants: Mapping[str, object], row_type: type[Row], row_count: int
    ) -> RowTable:
        arrays = {name: _to_array(columns.get_values(column, str(name))) for name, column in values.items()}
        columns.check_same_length(**{str(name): array for name, array in arrays.items()})
        return RowTable(arrays, constants, row_type, row_count)

    def __len__(self) -> int:
        return self.row_count

    def get_row(self, index: int) -> Row:
        values = {name: array[index] for name, array in self.arrays.items() if array[index] is not _ABSENT}
        return self.row_type({**self.constants, **values})

    def take(self, indices: np.ndarray) -> RowTable:
        arrays = {name: array[indices] for name, array in self.arrays.items()}
        return replace(self, arrays=arrays, row_count=len(indices))

    def find_missing(self, names: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows that lack a value in one of these columns."""
        is_missing = np.zeros(len(self), bool)
        for name in self.arrays.keys() & names:
            array = self.arrays[name]
            is_object = array.dtype == object
            is_missing |= np.fromiter(map(columns.is_missing, array), bool) if is_object else array != array
        return is_missing

    def check_finite(self, names: Iterable[str]) -> None:
        """Raise `RowError` for the first row with an infinite value in one of these columns."""
        for name in names:
            if (
                name in self.arrays
                and (array := self.arrays[name]).dtype.kind == "f"
                and np.isinf(array).any()
            ):
                problem = f"{name} is infinite; correct it or mark it as missing"
                raise RowError(problem, int(np.isinf(array).argmax()))

    def encode_columns(self, estimand: Estimand, model: Model) -> dict[str, np.ndarray]:
        """Return what `estimand.resolve_columns` gives for each row, given that it is at the first.

        No row may have a missing value.

        Raises:
            RowError: for the first row with an invalid value.
        """
        specification, row_count = model.specification, len(self)
        first = estimand.resolve_columns(model)  # this validates the names
        encoded = {name: np.full(row_count, value) for name, value in first.items()}
        arrays = dict(self.arrays)
        if formulas := specification.formulas:
            arrays = {
                name: arrays[column] for column, name in formulas.aliases.items() if column in arrays
            } | arrays
            table: dict[str, ColumnLike] = {}
            for name, spread in formulas.spreads.items():
                if name not in arrays:
                    table[name] = [spread.validate_value(name, self.constants[name])] * row_count
                elif spread.is_number and isinstance(
                    arrays[name][0], int | float | np.number if spread.is_date else str
                ):
                    table[name] = [spread.validate_value(name, value) for value in arrays[name]]
                else:
                    table[name] = arrays[name]
            encoded |= formulas.encode_table(table)
        for name in [*specification.known_columns, *specification.defaults]:
            if name in arrays:
                values = encoded[name] = columns.read_numbers(arrays[name], name)
                low, high = specification.columns[name]
                if not (is_valid := (low < values) & (values < high)).all():
                    row = int(is_valid.argmin())
                    requirement = specification.columns[name].describe() if low > -np.inf else "finite"
                    raise RowError(f"{name} must be {requirement}, not {values[row]:g}", row)
        return encoded


def parse_rows(at: TableLike, units: Mapping[str, Unit] = {}) -> Row | RowTable:
    """Return one row as a dict, and several as a table. Quantities are converted to their `units`."""
    if at is None or isinstance(at, RowTable):
        return {} if at is None else at
    if isinstance(at, list | tuple) and at and all(isinstance(row, Mapping) for row in at):
        at = [convert_columns(row, units) for row in at] if units else at
        names = dict.fromkeys(name for row in at for name in row)
        arrays = {name: _to_array([row.get(name, _ABSENT) for row in at]) for name in names}
        return RowTable(arrays, {}, dict, len(at), is_ragged=any(len(row) < len(names) for row in at))
    if getattr(at, "ndim", 0) == 1 and hasattr(at, "to_dict"):  # a row of a pandas DataFrame
        return TableRow(at.to_dict())
    if isinstance(at, Mapping):
        values = dict(at)
    elif columns.is_table(at):
        values = {name: columns.get_column(at, name) for name in columns.get_column_names(at)}
    else:
        raise InputError(f'at must be a mapping such as {{"exposure": 2}}, or a table, not {at!r:.60}')
    values = convert_columns(values, units)
    varying = {name: value for name, value in values.items() if np.ndim(value)}
    row_type: type[Row] = dict if isinstance(at, Mapping) and not isinstance(at, TableRow) else TableRow
    if not varying:
        return row_type(values)
    if not (row_count := len(next(iter(varying.values())))):
        raise InputError("the table in at= has no rows")
    constants = {name: value for name, value in values.items() if name not in varying}
    return RowTable.from_columns(varying, constants, row_type, row_count)


@contextmanager
def renumber_rows(indices: np.ndarray) -> Iterator[None]:
    """Make a `RowError` about a selection of rows refer to the rows that it was selected from."""
    try:
        yield
    except InputError as error:
        # A formula drops the row's number from its errors, because a single question has none.
        if isinstance(cause := error if isinstance(error, RowError) else error.__context__, RowError):
            raise RowError(cause.reason, indices[cause.row]) from None
        raise


def _to_array(values: np.ndarray | list[object]) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))
