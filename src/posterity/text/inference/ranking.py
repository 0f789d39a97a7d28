"""Predictions as the columns of a table, for the commands."""

from typing import NamedTuple

import numpy as np
import polars as pl

from posterity.columns import ColumnLike
from posterity.text.inference.evaluation import get_indicators
from posterity.text.inference.familiarity import MIN_FAMILIARITY, FamiliarityFunction
from posterity.text.inference.multilabel import DEFAULT_THRESHOLD, MultiLabelPredictor
from posterity.text.inference.predictor import BasePredictor
from posterity.text.inference.single_label import Predictor
from posterity.text.inputs.batch import Cells, InputSchema, LabelledRows, RowBatch
from posterity.text.inputs.fields import Columns
from posterity.text.kernels.compilation import Floats, Ints, Mask

_DEFAULT_SEPARATOR = ";"


class RankedRows(NamedTuple):
    table: pl.DataFrame
    unknown_count: int  # of rows with nothing known in them
    warnings: tuple[str, ...]


class Ranker(NamedTuple):
    predictor: BasePredictor
    schema: InputSchema
    top: int | None  # by default one label, or for multi-label data all that meet their threshold
    min_probability: float | None  # a label with a lower probability is left out
    familiarity: FamiliarityFunction | None  # if there is one, an unfamiliar row gets no label

    def rank_rows(self, data: Columns) -> RankedRows:
        batch = RowBatch.from_columns(self.schema, data)
        results = self.predictor.map_spans(batch, self._score_span)
        return RankedRows(self._build_table(results), int((results[:, 0] == 0).sum()), batch.warnings)

    def find_mistakes(self, data: Columns, labels: ColumnLike) -> tuple[pl.DataFrame, Ints]:
        """Return the predictions that differ from the rows' labels, and the indices of those rows."""
        rows = LabelledRows.from_columns(self.schema, data, labels, None)
        classes = self.predictor.classes.tolist()
        results = self.predictor.map_spans(rows.batch, self._score_span)
        if self.predictor.is_multilabel:
            truth, has_untrained = get_indicators(rows, slice(None), classes)
            is_wrong = (self._select_labels(results) != truth).any(axis=1) | has_untrained
        else:
            is_wrong = results[:, 2] != rows.find_classes(classes)
        return self._build_table(results[is_wrong]), np.flatnonzero(rows.is_kept)[is_wrong]

    def _score_span(self, span: slice, cells: Cells) -> Floats:
        """Return whether each row is known and its familiarity; then the top classes and their probabilities.

        For multi-label data, the probabilities of all labels take the place of those.
        """
        predictor = self.predictor
        scores, is_known = predictor.compute_scores(cells)
        probabilities = predictor.calibrate(cells, scores, is_known)
        familiarity = (
            self.familiarity(cells, (scores, is_known)) if self.familiarity else np.ones(len(is_known))
        )
        if not isinstance(predictor, Predictor):
            return np.column_stack([is_known, familiarity, probabilities])
        keys = predictor.apply_thresholds(probabilities)
        best = (
            keys.argmax(axis=1)[:, None]
            if (self.top or 1) == 1
            else np.lexsort((-scores, -keys))[:, : self.top]
        )
        return np.column_stack([is_known, familiarity, best, np.take_along_axis(probabilities, best, axis=1)])

    def _build_table(self, results: Floats) -> pl.DataFrame:
        columns = (
            self._build_label_sets(results) if self.predictor.is_multilabel else self._build_ranks(results)
        )
        return pl.DataFrame(
            [*columns, pl.Series("familiarity", results[:, 1])] if self.familiarity else columns
        )

    def _build_ranks(self, results: Floats) -> list[pl.Series]:
        familiarity, best, probabilities = results[:, 1], *np.hsplit(results[:, 2:], 2)
        names, columns = pl.Series(self.predictor.classes.tolist(), strict=False), []
        for rank in range(best.shape[1]):
            suffix = f"_{rank + 1}" if rank else ""
            labels = names.gather(best[:, rank].astype(np.int64)).alias(f"predicted{suffix}")
            blank = np.flatnonzero(
                (probabilities[:, rank] < (self.min_probability or 0)) | (familiarity < MIN_FAMILIARITY)
            )
            columns.append(labels.scatter(blank, None) if len(blank) else labels)
            columns.append(pl.Series(f"probability{suffix}", probabilities[:, rank]).round_sig_figs(6))
        return columns

    def _build_label_sets(self, results: Floats) -> list[pl.Series]:
        names = np.array(list(map(str, self.predictor.classes)), object)
        separator = self.schema.label_separator
        joined = [(separator or _DEFAULT_SEPARATOR).join(names[row]) for row in self._select_labels(results)]
        probabilities = (
            pl.Series(f"probability_{name}", column)
            for name, column in zip(names, results[:, 2:].T, strict=True)
        )
        return [
            pl.Series("predicted", joined, pl.String),
            *(column.round_sig_figs(6) for column in probabilities),
        ]

    def _select_labels(self, results: Floats) -> Mask:
        assert isinstance(self.predictor, MultiLabelPredictor)
        threshold = DEFAULT_THRESHOLD if self.min_probability is None else self.min_probability
        is_selected = self.predictor.select_labels(results[:, 2:], threshold) & (
            results[:, 1:2] >= MIN_FAMILIARITY
        )
        if self.top:
            is_selected &= (
                np.argsort(np.argsort(np.where(is_selected, -results[:, 2:], 1), kind="stable")) < self.top
            )
        return is_selected
