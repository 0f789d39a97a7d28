"""From the user's formulas and table to linear terms, and to the columns that those terms read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, Label, TableLike
from posterity.columns.units import Unit, find_physical_units
from posterity.distributions.family import Family
from posterity.errors import InputError, Message, Option, RowError
from posterity.measurements.data import samples
from posterity.measurements.data.dataset import Columns, get_fixed_values, select_required_columns
from posterity.measurements.data.levels import EncodedLabels, combine_labels
from posterity.measurements.data.rows import EXPOSURE, PRECISION_WEIGHT, WEIGHT_COLUMNS, RowRules, is_scalar
from posterity.measurements.data.summary import Summary
from posterity.measurements.data.validation import validate_rows
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.grammar import (
    MAX_COEFFICIENTS,
    Factor,
    ModelFormula,
    build_size_error,
    parse_formula,
)
from posterity.measurements.formula.latent_terms import LatentKind, list_column_formulas, split_latent_terms
from posterity.measurements.formula.survey import PredictorSummary, build_designs
from posterity.measurements.formula.variables import (
    Days,
    Labels,
    Rows,
    Variable,
    find_usable_rows,
    read_variables,
    take_rows,
)
from posterity.measurements.model.formula_inputs import (
    check_response,
    check_targets,
    collect_formula_columns,
    list_column_names,
    parse_formulas_on_table,
)
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.linear import LinearTerm

if TYPE_CHECKING:
    from posterity.measurements.model.terms.latent_building import LatentSource

_ROW_INDEX = "index of the row"


def is_formula(x: object) -> bool:
    """Tell a formula, or a list of them, from values and from the name of a column."""
    if isinstance(x, list | tuple):
        return bool(len(x)) and is_formula(x[0])
    return isinstance(x, str) and "~" in x


def get_variable_key(name: str) -> str:
    """Return the name under which rows keep a variable itself."""
    return f"variable {name}"


@dataclass(frozen=True, eq=False)
class FormulaSet:
    """The formulas of one model, which encode its rows and those of any estimand or update.

    Attributes:
        terms: one for each formula, the main parameter's first.
        variables: those that a row must have to be used, which compared formulas share.
        spreads: the values that each of its own variables took.
        named_options: the data options that were names of columns, and so apply to a later table too.
        latent_sources: by the text of a formula, its random effects, smooths and `ar()`.
        latent_blocks: those on the parameters of `terms`.
        units: by name, the astropy or pint unit of each variable that had one, the response's included.
    """

    terms: tuple[LinearTerm, ...]
    variables: tuple[Variable, ...]
    spreads: Mapping[str, PredictorSummary]
    named_options: Mapping[str, ColumnLike]
    latent_sources: Mapping[str, Sequence[LatentSource]] = field(default_factory=dict)
    latent_blocks: tuple[LatentBlock, ...] = ()
    units: Mapping[str, Unit] = field(default_factory=dict)

    @property
    def grouping(self) -> tuple[str, ...]:
        """The columns that define the levels of the latent blocks."""
        return tuple(dict.fromkeys(name for block in self.latent_blocks for name in block.grouping))

    @property
    def has_levels(self) -> bool:
        return bool(self.latent_blocks)

    @property
    def response(self) -> Factor:
        return self.terms[0].design.formula.response

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(term.design.formula.text for term in self.terms))

    @property
    def has_design(self) -> bool:
        return any(term.columns for term in (*self.terms, *self.latent_blocks))

    @property
    def typical_row(self) -> dict[str, Label]:
        """The median of each number, and the commonest of each set of labels."""
        return {name: spread.format_value(spread.typical) for name, spread in self.spreads.items()}

    @property
    def aliases(self) -> dict[str, str]:
        """By its name in the data, the name under which the model knows each per-row column."""
        named = {**self.named_options.get("fixed", {}), EXPOSURE: self.named_options.get(EXPOSURE)}
        named[PRECISION_WEIGHT] = self.named_options.get("weights")
        return {column: name for name, column in named.items() if isinstance(column, str)}

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """About similar levels of a factor."""
        factors = {name: spread.values for name, spread in self.spreads.items() if not spread.is_number}
        return tuple(
            w
            for name, levels in factors.items()
            for w in columns.check_similar_labels(levels, f"levels of {name}")
        )

    def encode_rows(self, rules: RowRules, /, **given: ColumnLike) -> Summary:
        """Only the rows' indices go through validation, so a large design is not copied by it."""
        if self.response.function == "cbind":
            given["known"] = {**given["known"], "trials": self.response.evaluate_trials(given["x"])}
        rows, x = (
            read_variables(self.variables, given.pop("variables")),
            self.response.evaluate_response(given.pop("x")),
        )
        if not rows:
            return validate_rows(rules, x, **given)
        row_index = np.arange(float(len(next(iter(rows.values())))))
        if self.has_levels:
            given["pooled"] = self._encode_cells(rows, given.get("pooled"), len(row_index))
        is_complete = is_usable = find_usable_rows(rows, x, select_required_columns(given))
        if (weights := given.get("weights")) is not None and not is_scalar(weights):
            # The design knows nothing of rows without weight, which may have levels of their own.
            has_weight = np.nan_to_num(columns.read_numbers(weights, "weights")) != 0
            columns.check_same_length(**{"the data": row_index, "weights": has_weight})
            is_usable = is_usable if has_weight.all() else is_usable & has_weight
        if is_usable is not True:
            rows, row_index = (
                take_rows(rows, is_usable),
                np.where(is_complete, np.cumsum(is_usable) - 1.0, np.nan),
            )
        try:
            design = self._build_design(rows)
        except RowError as error:
            raise RowError(error.reason, int(np.argmax(row_index == error.row))) from None
        # Plots, marginal means and diagnostics need the variables themselves.
        kept = filter(self._is_predictor, rows)
        design |= {get_variable_key(v.name): self.spreads[v.name].to_coordinates(rows[v]) for v in kept}
        given["known"] = {**given["known"], _ROW_INDEX: row_index}
        summary = validate_rows(rules, x, **given)
        blocks = {}
        for key, block in summary.blocks.items():
            *validated, index = block.columns
            is_whole = len(index) == len(row_index) > samples.MAX_SAMPLE_ROWS
            selected = slice(None) if is_whole else index.astype(int)
            blocks[key] = block._replace(columns=validated + [column[selected] for column in design.values()])
        if leading_rows := summary.leading_rows:
            *validated, index = leading_rows.columns
            selected = index.astype(int)
            leading_rows = replace(leading_rows, columns=validated + [c[selected] for c in design.values()])
        column_names = (*summary.column_names[:-1], *design)
        return summary._replace(blocks=blocks, column_names=column_names, leading_rows=leading_rows)

    def encode_table(self, table: Mapping[str, ColumnLike]) -> dict[str, np.ndarray]:
        """Return the design columns for new rows of the variables. Dates may be given as days since 1970."""
        date_variables = [Variable(name) for name, spread in self.spreads.items() if spread.is_date]
        try:
            rows = read_variables(tuple(filter(self._is_predictor, self.variables)), table)
            for variable in date_variables:
                if isinstance(values := rows.get(variable), np.ndarray):
                    rows[variable] = values.view(Days)
            return self._build_design(rows)
        except RowError as error:
            raise InputError(error.reason) from None

    def encode_row(
        self, at: Mapping[str, ColumnLike], model_columns: Collection[str]
    ) -> dict[str, ColumnLike]:
        """Return one row with design columns in place of its variables, and the other `model_columns`."""
        terms = (*self.terms, *self.latent_blocks)
        other_columns = [name for name in model_columns if not any(name in term.columns for term in terms)]
        # A known column may come under its name in the data.
        aliases = self.aliases
        at = {aliases[name]: value for name, value in at.items() if name in aliases} | dict(at)
        if missing := [name for name in self.spreads if name not in at]:
            example = Option("at", self.typical_row | {name: at[name] for name in self.spreads if name in at})
            raise InputError(Message(f"the answer depends on {', '.join(missing)}; give, say, ", example))
        table = {name: [spread.validate_value(name, at[name])] for name, spread in self.spreads.items()}
        design = {key: float(values[0]) for key, values in self.encode_table(table).items()}
        return design | {name: at[name] for name in other_columns if name in at}

    def collect_table(self, table: object, options: Mapping[str, ColumnLike]) -> Columns:
        """Return the columns of a further table, given `fit`'s data options."""
        if not columns.is_table(table):
            raise InputError("a fit with a formula is updated with a table that has the same columns")
        return collect_formula_columns(self.response, self.variables, table, options, self.units)

    def _build_design(self, rows: Rows) -> dict[str, np.ndarray]:
        terms: tuple[LinearTerm | LatentBlock, ...] = (*self.terms, *self.latent_blocks)
        distinct = {tuple(term.columns): term for term in terms}.values()  # some share their columns
        return {key: values for term in distinct for key, values in term.encode_columns(rows).items()}

    def _is_predictor(self, variable: Variable) -> bool:
        """A column of numbers may be a predictor, and as labels a grouping factor too."""
        is_only_grouping = variable.name in self.grouping and variable not in self._predictors
        return variable.name in self.spreads and not is_only_grouping

    @cached_property
    def _predictors(self) -> set[Variable]:
        sources = (
            source for term in self.terms for source in self.latent_sources.get(term.design.formula.text, ())
        )
        designs = [*(term.design for term in self.terms), *(d for source in sources for d in source.designs)]
        return {variable for design in designs for variable in design.formula.variables}

    def _encode_cells(self, rows: Rows, pooled: object, row_count: int) -> EncodedLabels:
        """Label each row by its values of the `grouping` columns, followed by that of `pooled`."""
        labels = [cast(Labels, rows[Variable(name, True)]) for name in self.grouping]
        factors = [EncodedLabels(item.codes, item.distinct) for item in labels]
        if pooled is not None:
            factors.append(EncodedLabels(*columns.encode_labels(pooled, "pooled")))
            columns.check_same_length(**{"the data": np.empty(row_count), "pooled": factors[-1].codes})
        return combine_labels(factors, row_count)


class ParsedFormulas:
    """Formulas with their designs fixed on one table, ready to be set on any family.

    Attributes:
        columns: what `collect_columns` gives, and the formulas' `variables`.
        response: that of the first formula.
    """

    _units: Mapping[str, Unit] = {}

    def __init__(
        self,
        texts: Sequence[str],
        table: TableLike,
        options: Mapping[str, ColumnLike],
        weight_type: str | None = None,
    ) -> None:
        """The first formula names the response; `options` are `fit`'s data options."""
        from posterity.measurements.model.terms.latent_building import LatentSource

        if table is None:
            raise InputError("a formula needs its table; give data=, a DataFrame or a mapping of columns")
        if not all(map(is_formula, texts)):
            example = '["flow ~ year", "scale ~ year"]'
            raise InputError(f"give each formula as a string with a ~, such as {example}")
        self._named_options = {name: value for name, value in options.items() if list_column_names(value)}
        reserved = {name for value in options.values() for name in list_column_names(value)}
        linear_texts, latent = zip(*map(split_latent_terms, texts), strict=True)
        grouping = [Variable(name, True) for terms in latent for term in terms for name in term.grouping]
        reserved |= {variable.name for variable in grouping}
        parsed = self._parse_texts(linear_texts, table, reserved, list(map(bool, latent)))
        formulas = tuple(
            formula._replace(text=text.strip()) for formula, text in zip(parsed, texts, strict=True)
        )
        response = linear_texts[0].partition("~")[0]
        column_texts = {term: list_column_formulas(response, term) for terms in latent for term in terms}
        formulas += tuple(
            parse_formula(text, (), parsed[0].has_pi_column)
            for same in column_texts.values()
            for text in same
        )
        self.response = formulas[0].response
        self.variables = tuple(
            dict.fromkeys([*(v for formula in formulas for v in formula.variables), *grouping])
        )
        self._are_frequencies = weight_type not in WEIGHT_COLUMNS
        self.columns, designs, self._spreads = self._read_table(formulas, table, options)
        self.designs: dict[str, Design] = dict(zip(texts, designs, strict=False))
        remaining = iter(designs[len(texts) :])
        sources = {
            term: LatentSource(term, [next(remaining) for _ in same]) for term, same in column_texts.items()
        }
        self._latent_sources = {
            text.strip(): [sources[term] for term in dict.fromkeys(terms)]
            for text, terms in zip(texts, latent, strict=True)
        }

    @property
    def predictor_names(self) -> set[str]:
        """The columns that an estimand may name in `at`: all but the times of `ar()`."""
        sources = [source for same in self._latent_sources.values() for source in same]
        designs = [d for s in sources if s.formula.kind is not LatentKind.AUTOREGRESSION for d in s.designs]
        names = {v.name for design in (*self.designs.values(), *designs) for v in design.formula.variables}
        return names.union(*(source.formula.grouping for source in sources))

    def _parse_texts(
        self, texts: Sequence[str], table: TableLike, reserved: set[str], are_latent: Sequence[bool]
    ) -> tuple[ModelFormula, ...]:
        return parse_formulas_on_table(texts, table, reserved, are_latent)

    def _read_table(
        self, formulas: tuple[ModelFormula, ...], table: TableLike, options: Mapping[str, ColumnLike]
    ) -> tuple[Columns, list[Design], dict[str, PredictorSummary]]:
        """Return the columns, and what they determine. A loaded fit overrides this and `_parse_texts`."""
        given = collect_formula_columns(formulas[0].response, self.variables, table, options)
        response = given["x"] if self.response.source else {self.response.text: given["x"]}
        self._units = find_physical_units({**given["variables"], **response})
        return given, *build_designs(
            formulas,
            given["variables"],
            given["x"],
            given.get("weights"),
            required=select_required_columns(given),
            are_frequencies=self._are_frequencies,
        )

    def build_terms(self, texts: Sequence[str], family: Family, main: str) -> FormulaSet:
        """Set the first formula on the parameter `main`, and each other on the one that it names."""
        from posterity.measurements.model.terms.latent_building import build_latent_blocks

        fixed, designs = get_fixed_values(self.columns), [self.designs[text] for text in texts]
        if not family.levels:
            check_response(designs[0].formula.response, self.columns["x"], family)
        main_names = family.main_names or [main]
        other_names = [design.formula.response.text for design in designs[1:]]
        if family.levels and other_names:
            raise InputError(f"the {family.name} family takes one formula; leave out {texts[1]!r:.60}")
        check_targets([*main_names, *other_names], family.names, fixed)
        parameters = dict(zip(family.names, family.parameters, strict=True))
        values = {name: value for name, value in fixed.items() if name not in parameters}
        is_unprefixed = not (family.levels and family.main_names)  # else each is prefixed by its level
        terms = (
            *(LinearTerm(parameters[name], designs[0], is_unprefixed, values, main) for name in main_names),
            *(
                LinearTerm(parameters[name], d, False, values)
                for name, d in zip(other_names, designs[1:], strict=True)
            ),
        )
        names = [name for term in terms for name in term.names]
        if len(names) > MAX_COEFFICIENTS:
            raise build_size_error(f"the formula makes {len(names)} columns")
        for name in {name for name in names if name in parameters or names.count(name) > 1}:
            raise InputError(
                f"{name} is also a parameter of {family.name}; write I({name}) or rename the column"
            )
        sources = {text.strip(): self._latent_sources[text.strip()] for text in texts}
        blocks = tuple(
            block
            for term in terms
            for block in build_latent_blocks(term, sources[term.design.formula.text], self._spreads, fixed)
        )
        for formula, column_designs in (source for same in sources.values() for source in same):
            designs += column_designs if formula.kind is not LatentKind.AUTOREGRESSION else ()
        used = {variable.name for design in designs for variable in design.formula.variables}
        spreads = {name: spread for name, spread in self._spreads.items() if name in used}
        return FormulaSet(terms, self.variables, spreads, self._named_options, sources, blocks, self._units)
