"""Formulas as JSON, and back: their texts, and what their designs took from the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from posterity.columns import ColumnLike, TableLike
from posterity.container import require
from posterity.measurements.data.dataset import Columns
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.formula.cells import CellTable, DesignColumn
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.grammar import ModelFormula, parse_formula
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.model.formulas import FormulaSet, ParsedFormulas
from posterity.measurements.results.storage.values import (
    Json,
    check_type,
    decode_number,
    decode_texts,
    decode_value,
    encode_value,
)


def encode_formulas(formulas: FormulaSet) -> Json:
    designs = {term.design.formula.text: term.design for term in formulas.terms}
    dot_columns = [list(design.formula.dot_columns) for design in designs.values()]
    sources = (source for same in formulas.latent_sources.values() for source in same)
    latent_designs = {design.formula.text: design for source in sources for design in source.designs}
    variables = {
        name: {"typical": encode_value(spread.typical), "values": encode_value(list(spread.values))}
        | {"is_number": spread.is_number, "is_date": spread.is_date}
        for name, spread in formulas.spreads.items()
    }
    pooled = formulas.named_options.get("pooled")
    return {
        "texts": list(designs),
        "dot_columns": dot_columns,
        "has_pi_column": formulas.terms[0].design.formula.has_pi_column,
        "designs": list(map(_encode_design, designs.values())),
        "latent_designs": {text: _encode_design(design) for text, design in latent_designs.items()},
        "variables": variables,
        "aliases": formulas.aliases,
        "pooled_column": pooled if isinstance(pooled, str) else None,
    }


class StoredFormulas(ParsedFormulas):
    """The texts are parsed and checked as a user's are, so they can hold only arithmetic."""

    def __init__(self, encoded: Json, given: Columns) -> None:
        self._encoded, self._given = encoded, given
        self.texts = decode_texts(encoded["texts"], "a formula")
        aliases = {check_type(name, str, "a name"): column for column, name in encoded["aliases"].items()}
        pooled = encoded["pooled_column"] and check_type(encoded["pooled_column"], str, "a column's name")
        super().__init__(
            self.texts, {}, {"exposure": aliases.pop(EXPOSURE, None), "fixed": aliases, "pooled": pooled}
        )

    def _parse_texts(
        self, texts: Sequence[str], table: TableLike, reserved: set[str], are_latent: Sequence[bool]
    ) -> tuple[ModelFormula, ...]:
        dots = (tuple(decode_texts(names, "a column's name")) for names in self._encoded["dot_columns"])
        has_pi_column = check_type(self._encoded.get("has_pi_column", True), bool, "a flag")
        return tuple(
            parse_formula(text, names, has_pi_column, may_be_empty=is_latent)
            for text, names, is_latent in zip(texts, dots, are_latent, strict=True)
        )

    def _read_table(
        self, formulas: tuple[ModelFormula, ...], table: TableLike, options: Mapping[str, ColumnLike]
    ) -> tuple[Columns, list[Design], dict[str, PredictorSummary]]:
        latent = (self._encoded["latent_designs"][formula.text] for formula in formulas[len(self.texts) :])
        designs = list(map(_decode_design, formulas, [*self._encoded["designs"], *latent], strict=True))
        spreads = {name: _decode_variable(entry) for name, entry in self._encoded["variables"].items()}
        needed = {variable.name for formula in formulas[: len(self.texts)] for variable in formula.variables}
        require(needed <= spreads.keys(), "it lacks a variable of its formulas")
        # The times of ar() are no predictor, and a summary of them only words errors about rows.
        default_summaries = {
            variable.name: PredictorSummary(0.0, (0.0, 1.0), True) for variable in self.variables
        }
        return (
            self._given,
            designs,
            spreads | {k: v for k, v in default_summaries.items() if k not in spreads},
        )


def _decode_variable(encoded: Json) -> PredictorSummary:
    if not encoded["is_number"]:
        levels = tuple(decode_value(encoded["values"]))
        require(decode_value(encoded["typical"]) in set(levels), "a factor lacks its commonest level")
        return PredictorSummary(decode_value(encoded["typical"]), levels)
    low, high = (decode_number(value, "a predictor's range", -1e300, 1e300) for value in encoded["values"])
    typical = decode_number(encoded["typical"], "a predictor's median", low, high)
    return PredictorSummary(typical, (low, high), True, bool(encoded["is_date"]))


def _encode_design(design: Design) -> Json:
    formula = design.formula
    return {
        "factors": [
            {"text": factor.text, "levels": encode_value(list(levels)), "state": encode_value(state)}
            for factor, levels, state in zip(formula.factors, design.levels, design.states, strict=True)
        ],
        "constant_term": design.constant_term,
        "incomplete_terms": [
            {"term": table.term, "is_observed": table.is_observed.tolist()}
            for table in design.incomplete_terms
        ],
        "columns": [
            {"name": name, "term": term, "parts": [[k, np.asarray(part).tolist()] for k, part in parts]}
            for name, term, parts in design.columns
        ],
    }


def _decode_design(formula: ModelFormula, encoded: Json) -> Design:
    factors = encoded["factors"]
    require([f.text for f in formula.factors] == [f["text"] for f in factors], "a formula has other factors")
    levels = tuple(tuple(decode_value(factor["levels"])) for factor in factors)
    require(all(len(set(labels)) == len(labels) for labels in levels), "a factor has a level twice")

    def decode_part(index: int, part: Json) -> tuple[int, int | np.ndarray]:
        if not levels[index]:
            return index, check_type(part, int, "a column's index")
        coding = np.array(part, float)
        require(coding.shape == (len(levels[index]),) and np.isfinite(coding).all(), "a coding is malformed")
        return index, coding

    columns = tuple(
        DesignColumn(
            check_type(column["name"], str, "a name"),
            range(len(formula.terms))[column["term"]],
            tuple(decode_part(*part) for part in column["parts"]),
        )
        for column in encoded["columns"]
    )
    states = tuple(
        check_type(decode_value(factor["state"]), dict, "a transform's state") for factor in factors
    )
    terms = range(len(formula.terms))
    design = Design(
        formula, columns, levels, states, encoded["constant_term"] and terms[encoded["constant_term"]]
    )
    require(design.constant is None or design.constant.any(), "a design's constant term has no columns")
    tables = []
    for entry in encoded["incomplete_terms"]:
        term, is_observed = terms[entry["term"]], np.array(entry["is_observed"], bool)
        factor_indices = tuple(k for k in formula.terms[term] if levels[k])
        require(
            is_observed.shape == tuple(len(levels[k]) for k in factor_indices),
            "a table of cells is malformed",
        )
        tables.append(CellTable(term, factor_indices, is_observed))
    return replace(design, incomplete_terms=tuple(tables))
