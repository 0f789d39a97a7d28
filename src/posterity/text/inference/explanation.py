"""The words behind one prediction."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity import columns
from posterity.columns import Label, TableLike
from posterity.display import (
    Page,
    Panel,
    Printable,
    Record,
    SignedBars,
    Table,
    build_data_frame,
    draw_figure,
    format_number,
    format_probability,
)
from posterity.errors import InputError, Message, RowError, warn
from posterity.text.inference.predictor import BasePredictor, RowEvidence
from posterity.text.inputs.batch import Cells, RowBatch
from posterity.text.inputs.fields import Fields, InputField, get_source_fields, is_single_text, select_columns
from posterity.text.inputs.sparse import is_sparse
from posterity.text.kernels.compilation import Floats
from posterity.text.kernels.tokenizer import BOUNDARY

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes


RECURRING_KEY = "(its labels in training)"

_MAX_SHOWN_WORDS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Printable, Mapping[str, float]):
    """A mapping from each word to its evidence, strongest first.

    Evidence is the natural log of the odds for `label` against `runner_up`. That of the words, plus `prior`,
    is the whole log odds, before `TextClassifier` allows for random labels. A pair's evidence is shared
    between its two words. In a table, words are named with their column, as in "subject: refund", and any
    other column has one entry. So has a text that recurred in training, for the labels that it had there.

    For multi-label data, `runner_up` is the absence of the label.

    Attributes:
        unknown: The words that were in no training text. Their characters may still carry evidence.
    """

    label: Label
    probability: float
    runner_up: Label
    runner_up_probability: float
    prior: float
    _evidence: dict[str, float]
    unknown: tuple[str, ...]
    warnings: tuple[str, ...]

    def __getitem__(self, word: str) -> float:
        """Return one word's evidence, in natural log odds."""
        return self._evidence[word]

    def __iter__(self) -> Iterator[str]:
        return iter(self._evidence)

    def __len__(self) -> int:
        return len(self._evidence)

    def table(self) -> pl.DataFrame:
        """Return a polars DataFrame of the words, their evidence, and their fraction of all of it by size."""
        return build_data_frame(
            {"word": list(self), "evidence": list(self.values()), "share": self._compute_fractions()}
        )

    def to_dict(self) -> Record:
        """Return everything as plain values."""
        names = ("label", "probability", "runner_up", "runner_up_probability", "prior", "unknown", "warnings")
        return {**{name: getattr(self, name) for name in names}, "evidence": dict(self)}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the strongest words as bars, and return the matplotlib Axes."""
        return draw_figure(self.build_figure(), ax)

    def build_figure(self) -> Panel:
        words, values = ["(prior)", *self], [self.prior, *self.values()]
        bars = SignedBars(
            words, values, f"for {self.label}", f"for {self.runner_up}", max_rows=_MAX_SHOWN_WORDS + 1
        )
        return Panel([bars], f"{self.label}: {format_probability(self.probability)}", "evidence (log odds)")

    def build_page(self) -> Page:
        answer = (
            f"{self.label}, with probability {format_probability(self.probability)}; "
            f"next is {self.runner_up}, with {format_probability(self.runner_up_probability)}."
        )
        rows = [
            [
                word,
                format_number(value, 0.1),
                format_probability(fraction),
                str(self.label if value >= 0 else self.runner_up),
            ]
            for (word, value), fraction, _ in zip(
                self.items(), self._compute_fractions(), range(_MAX_SHOWN_WORDS), strict=False
            )
        ]
        tables = [Table(["word", "evidence", "share", "favours"], rows, omitted=len(self) - len(rows))]
        notes = [f"Evidence is in log odds of the two; the prior adds {format_number(self.prior, 0.1)}."]
        if self.unknown:
            more = (
                f" and {len(self.unknown) - _MAX_SHOWN_WORDS:,} more"
                if len(self.unknown) > _MAX_SHOWN_WORDS
                else ""
            )
            notes.append(f"Not seen in training: {' '.join(self.unknown[:_MAX_SHOWN_WORDS])}{more}")
        return Page("The evidence for the prediction", answer, tables if rows else [], notes, self.warnings)

    def _compute_fractions(self) -> Floats:
        sizes = np.abs(list(self.values()))
        sizes = np.isinf(sizes) * 1.0 if np.isinf(sizes).any() else sizes
        return sizes / (sizes.sum() or 1.0)


def explain_row(predictor: BasePredictor, row: TableLike, label: Label | None) -> Explanation:
    cells = _read_row(row, predictor)
    evidence = predictor.compute_evidence(cells, None if label is None else predictor.find_label(label))
    totals, unknown = _sum_by_name(predictor, cells, evidence)
    prior = evidence.log_odds - sum(totals.values())  # includes the intercepts of the linear views
    if evidence.recurring_log_odds is not None:
        totals[RECURRING_KEY] = evidence.recurring_log_odds
    warnings = (
        ()
        if evidence.is_known or totals
        else (Message("no word was known, so this is the class prior", code="unknown_values"),)
    )
    warn(warnings)
    return Explanation(
        predictor.classes.tolist()[evidence.label_index],
        evidence.probability,
        evidence.alternative,
        evidence.alternative_probability,
        prior if np.isfinite(prior) else evidence.bias,
        dict(sorted(totals.items(), key=lambda item: -abs(item[1]))),
        unknown,
        warnings,
    )


def _sum_by_name(
    predictor: BasePredictor, cells: Cells, evidence: RowEvidence
) -> tuple[dict[str, float], tuple[str, ...]]:
    """Return the evidence of each word and of each other field, and the words that were not in training."""
    totals: dict[str, float] = {}
    unknown: dict[str, None] = {}
    for index, values in evidence.contributions:
        field = predictor.fields[index]
        names = _name_cells(field, cells[index], is_single_text(predictor.fields))
        if field.kind == "text":
            is_new = ~predictor.vocabularies[index].has_keys(cells[index].keys())
            unknown |= dict.fromkeys(compress(names, is_new))
            rows = zip(names[:-1], values.tolist(), is_new, strict=False)  # the last token is the boundary
        else:
            rows = zip(names, [float(values.sum())], [True], strict=True)
        for name, value, is_optional in rows:
            if evidence.is_known and (value or not is_optional):
                totals[name] = totals.get(name, 0.0) + value
    return totals, tuple(unknown)


def _read_row(row: TableLike, predictor: BasePredictor) -> Cells:
    fields = get_source_fields(predictor.fields)
    try:
        batch = RowBatch.from_columns(predictor.schema, select_columns(_wrap_row(row, fields), fields))
    except RowError as error:
        raise InputError(error.reason) from None
    if len(batch) != 1 or batch.missing[0]:
        raise InputError(f"explain takes one text, or one row of a table, not {reprlib.repr(row)}")
    return batch.read_span(range(1), predictor.keep_short_tokens)


def _wrap_row(row: TableLike, fields: Fields) -> TableLike:
    if is_sparse(row):
        return row.reshape(1, -1) if row.ndim == 1 else row
    if hasattr(row, "keys") and getattr(row, "ndim", 1) == 1:  # a mapping, or a row of pandas
        return {name: [value] for name, value in row.items()}
    if columns.is_table(row):
        return row
    if len(fields) > 1:
        names = ", ".join(field.name for field in fields)
        raise InputError(f"this model reads a table, so explain takes one row: a mapping with {names}")
    return {fields[0].name: [row]}


def _name_cells(field: InputField, cells: Any, is_only_text: bool) -> list[str]:
    """Name each token of a text, or the one value of any other field."""
    prefix = "" if is_only_text else f"{field.name}: "
    match field.kind:
        case "text":
            return [prefix + word for word in cells.decode_words()]
        case "embedding":
            return [prefix + "(embedding)"]
        case "vector" | "sparse":
            return [field.name]
        case "category":
            value = cells.decode_words()[0]
        case _ if np.isnan(cells[0, 0]):
            value = BOUNDARY
        case "date":
            value = str(np.datetime64(round(86400 * cells[0, 0]), "s")).removesuffix("T00:00:00")
        case _:
            value = f"{cells[0, 0]:g}"
    return [f"{field.name} is missing" if value == BOUNDARY else f"{field.name} = {value}"]
