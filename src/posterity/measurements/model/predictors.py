"""The predictors of a formula or a curve under the user's names, and rows in which they are changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity import columns
from posterity.errors import InputError, build_unknown_error
from posterity.measurements.data.rows import SAMPLING_WEIGHT
from posterity.measurements.data.summary import Summary
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.formulas import get_variable_key
from posterity.measurements.model.specification import Specification

type ColumnArrays = dict[str, np.ndarray]


class WeightedRows(NamedTuple):
    """The named columns of some rows, without their responses."""

    columns: ColumnArrays
    weights: np.ndarray

    @staticmethod
    def from_batch(batch: Batch, group_index: int) -> WeightedRows:
        tables = [
            np.array([column[group_index] for column in table[kind.limit_count :]])
            for (kind, sign), table in batch.tables.items()
            if sign > 0
        ]
        *values, weights = np.hstack(tables)
        return WeightedRows(dict(zip(batch.column_names, values, strict=True)), weights).take(weights != 0)

    @staticmethod
    def from_summary(summary: Summary) -> WeightedRows:
        blocks = [
            [*block.columns[kind.limit_count :], block.get_weights()]
            for (kind, sign), block in summary.blocks.items()
            if sign > 0
        ]
        empty = [np.empty(0)] * (len(summary.column_names) + 1)
        *values, weights = (
            blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(empty, *blocks, strict=True))
        )
        named = dict(zip(summary.column_names, values, strict=True))
        return WeightedRows(
            named, weights * named.get(SAMPLING_WEIGHT, 1.0)
        )  # a batch's weights include these

    def take(self, index: np.ndarray | slice) -> WeightedRows:
        return WeightedRows(
            {name: column[index] for name, column in self.columns.items()}, self.weights[index]
        )


@dataclass(frozen=True)
class Predictors:
    """A row keeps each predictor as a number, or as the index of its level.

    Attributes:
        summaries: by name, the levels or the range of each predictor.
        keys: by name, the column in which rows keep it.
    """

    specification: Specification
    summaries: Mapping[str, PredictorSummary]
    keys: Mapping[str, str]

    @staticmethod
    def from_batch(specification: Specification, batch: Batch) -> Predictors:
        summaries, keys = dict[str, PredictorSummary](), dict[str, str]()
        if curve := specification.curve:
            for name, key in zip(curve.labels, curve.predictors, strict=True):
                if (x := batch.collect_column(key)) is not None:  # a constant curve is fitted without its x
                    summaries[name] = PredictorSummary(
                        float(x.mean()), (float(x.min()), float(x.max())), True
                    )
                    keys[name] = key
        if formulas := specification.formulas:
            summaries |= formulas.spreads
            keys |= {name: get_variable_key(name) for name in formulas.spreads}
        return Predictors(specification, summaries, keys)

    @property
    def estimated(self) -> dict[str, PredictorSummary]:
        """The `summaries` of the predictors whose effects are estimated, which excludes offsets."""
        return exclude_offsets(self.specification, self.summaries)

    def resolve_name(self, name: object) -> str:
        """Return the predictor's name, given that or a curve's own `x`, `x1`, ..."""
        if not self.summaries:
            raise InputError('this fit has no predictors; fit a formula such as "y ~ x", or a curve')
        for predictor, key in self.keys.items():
            if name == predictor or (name == key and name not in self.keys):
                return predictor
        raise build_unknown_error("predictor", name, self.summaries)

    def parse_value(self, name: str, value: object) -> object:
        """Return a label unchanged, and a number or a date as a float."""
        value = self.summaries[name].validate_value(name, value)
        return float(columns.read_numbers([value], name)[0]) if self.summaries[name].is_number else value

    def encode_rows(self, rows: WeightedRows, changes: Mapping[str, object]) -> ColumnArrays:
        """Return the columns that the terms read, after `changes` to predictors or to other known columns."""
        row_count, table = len(rows.weights), {}
        for name, summary in self.summaries.items():
            if name in changes:
                table[name] = np.full(row_count, changes[name], float if summary.is_number else object)
            elif summary.is_number:
                table[name] = rows.columns[self.keys[name]]
            else:
                table[name] = np.array(summary.values, object)[rows.columns[self.keys[name]].astype(int)]
        encoded = rows.columns | {self.keys[name]: values for name, values in table.items()}
        encoded |= {name: np.full(row_count, changes[name]) for name in changes.keys() - table.keys()}
        if formulas := self.specification.formulas:
            encoded |= formulas.encode_table(table)
        return {name: encoded[name] for name in self.specification.columns if name in encoded}


def exclude_offsets(
    specification: Specification, summaries: Mapping[str, PredictorSummary]
) -> dict[str, PredictorSummary]:
    """Return `summaries` without the variables that only offsets read."""
    formulas = (
        [term.design.formula for term in specification.formulas.terms] if specification.formulas else []
    )
    uses = {
        (v.name, k in f.offsets)
        for f in formulas
        for k, factor in enumerate(f.factors)
        for v in factor.variables
    }
    return {name: s for name, s in summaries.items() if (name, False) in uses or (name, True) not in uses}
