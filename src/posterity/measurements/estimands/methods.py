"""The evaluation of an estimand at one row or many, shared by `Fit`, `Groups` and `Comparison`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from posterity import columns
from posterity.belief import Belief
from posterity.belief.origin import Operand
from posterity.columns import ColumnLike, TableLike
from posterity.display.progress import with_progress
from posterity.errors import InputError, Message, NoAnswerError, warn
from posterity.measurements.data.rows import validate_number
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.rows.beliefs import RowBeliefs
from posterity.measurements.estimands.rows.mixtures import RowDistributions
from posterity.measurements.estimands.rows.names import validate_row_names
from posterity.measurements.estimands.rows.table import RowTable, parse_rows, renumber_rows
from posterity.numerics import FloatOrArray

type RowsLike = Mapping[str, ColumnLike] | Sequence[Mapping[str, object]] | TableLike | None

_MIN_BATCH_ROWS = 12  # fewer rows are computed one by one
_MAX_PROBED_ROWS = 50  # a table is refused if none of so many evenly spaced rows has an answer


class EstimandMethods(ABC):
    """Computes the posterior of an estimand. `QuantityMethods` adds the public methods."""

    @abstractmethod
    def compute_row_belief(self, estimand: Estimand) -> Belief[FloatOrArray]:
        """Return the posterior of `estimand` at its one row."""

    @with_progress("Answering")
    def build_row_operand(self, estimand: Estimand) -> Operand:
        """Return an operand with the origin of `compute_row_belief`'s result, for joint samples."""
        return self.compute_row_belief(estimand)

    def compute_belief(
        self,
        estimand: Estimand,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: str | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of `estimand` at one row, or at each row of a table."""
        if random_effects is not None:
            estimand = replace(estimand, random_effects=random_effects)
        if given is not None:
            given = validate_quantity("given", given, self.get_response_unit())
            estimand = replace(estimand, name=f"{estimand.name} (given > {given:.12g})", given=given)
        rows = parse_rows(at, self.get_predictor_units())
        if at is not None:
            validate_row_names(rows, self.list_row_variables(), self.list_response_names())
        if isinstance(rows, dict):
            return self.compute_row_belief(replace(estimand, at=rows))
        return self._compute_table_beliefs(estimand, rows)

    def get_response_unit(self) -> object:
        """Return the astropy, pint or time unit of the fitted values; None for plain numbers."""
        return None

    def get_predictor_units(self) -> Mapping[str, object]:
        """Return the astropy or pint units of the names in `at` that have one."""
        return {}

    def list_row_variables(self) -> dict[str, bool]:
        """Return the names in `at` that answers depend on, each with whether a row needs a value of it."""
        return {}

    def list_response_names(self) -> list[str]:
        """Return the columns from which a formula computes its response."""
        return []

    def compute_row_batches(
        self, estimand: Estimand, rows: RowTable
    ) -> list[tuple[np.ndarray, RowDistributions]]:
        """Return vectorised posteriors of some `rows`, with their indices. The caller does the rest."""
        return []

    def get_belief_warnings(self) -> tuple[str, ...]:
        """Return the warnings that every belief carries."""
        return ()

    def _compute_table_beliefs(self, estimand: Estimand, rows: RowTable) -> RowBeliefs:
        names = self.list_row_variables()
        variables = {name: rows.arrays[name] for name in names if name in rows.arrays}
        is_missing = rows.find_missing([name for name in variables if names[name]])
        complete = np.flatnonzero(~is_missing)
        if not len(complete):
            raise InputError(f"every row of at= lacks a value of {' or '.join(variables)}")
        batches = self._try_row_batches(estimand, rows, complete)
        build_member = partial(self._compute_belief_at_index, estimand, rows, is_missing)
        warnings = self.get_belief_warnings()
        if not batches or not batches[0][1].has_answers:  # then single rows raise any error
            index, first = _find_answered_row(build_member, complete)
            if first.shape:
                raise InputError("groups take one row in at=; ask once for each row, or choose one group")
            warnings = first.warnings
            if not batches and index != complete[0]:
                batches = self._try_row_batches(estimand, rows, np.append(index, complete[complete != index]))
        if missing_count := len(rows) - len(complete):
            text = (
                f"{missing_count:,} of the {len(rows):,} rows in at= lack a value, so their answers are NaN"
            )
            warn([warning := Message(text, code="missing_rows")])
            warnings += (warning,)
        return RowBeliefs(
            range(len(rows)),
            build_member,
            batches,
            "row",
            name=estimand.name,
            percent=estimand.percent,
            warnings=warnings,
            variables={} if rows.is_ragged else variables,
            build_operand=partial(self._build_operand_at_index, estimand, rows),
        )

    def _try_row_batches(
        self, estimand: Estimand, rows: RowTable, indices: np.ndarray
    ) -> list[tuple[np.ndarray, RowDistributions]]:
        """Return the batches of the rows at `indices`; none if the first of those rows has no answer."""
        if len(indices) < _MIN_BATCH_ROWS or rows.is_ragged:
            return []
        try:
            with np.errstate(all="ignore"), renumber_rows(indices):
                batches = self.compute_row_batches(estimand, rows.take(indices))
        except NoAnswerError as error:
            if isinstance(error, InputError):  # an unknown level
                raise
            return []
        return [(indices[selected], batch) for selected, batch in batches]

    def _build_operand_at_index(self, estimand: Estimand, rows: RowTable, index: int) -> Operand:
        return self.build_row_operand(replace(estimand, at=rows.get_row(index)))

    def _compute_belief_at_index(
        self, estimand: Estimand, rows: RowTable, is_missing: np.ndarray, index: int
    ) -> Belief:
        if is_missing[index]:
            raise NoAnswerError(f"row {index} of at= lacks a value")
        return self.compute_row_belief(replace(estimand, at=rows.get_row(index)))


def validate_quantity(name: str, value: object, unit: object, low: float = -inf) -> float:
    """Return one number above `low`, converted to `unit` if it has a unit of its own."""
    if unit is not None:
        value = columns.convert_unit(value, unit, name)
        value = getattr(value, "magnitude", value)  # of a pint quantity, which is no NumPy array
    return validate_number(name, value, low)


def _find_answered_row(build_member: Callable[[int], Belief], indices: np.ndarray) -> tuple[int, Belief]:
    """Return one of `indices` and its belief. If none has an answer, raise the error of the first."""
    errors = []
    for index in indices[:: len(indices) // _MAX_PROBED_ROWS + 1].tolist():
        try:
            return index, build_member(index)
        except NoAnswerError as error:
            if isinstance(error, InputError):  # an unknown level
                raise
            errors.append(error)
    raise errors[0]
