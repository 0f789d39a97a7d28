"""Formulas as text. formulaic parses them, and every factor passes the checker before it is evaluated."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from posterity.columns import Between, ColumnLike, Label
from posterity.errors import InputError, RowError
from posterity.expressions import check_expression
from posterity.measurements.formula.functions import (
    BASES,
    CALLS,
    RESPONSE_CALLS,
    BinomialCounts,
    CodedLabels,
    ComparableDays,
    get_namespace,
)
from posterity.measurements.formula.spellings import translate_formula
from posterity.measurements.formula.variables import (
    Days,
    Labels,
    Rows,
    Values,
    Variable,
    find_complete_rows,
    read_variables,
)

MAX_COEFFICIENTS = 600

_MAX_CHARACTERS = 30_000
_MAX_CROSSINGS = 6  # a * b * ... of more factors has over a hundred terms
# A string, a name in backticks, or a name with dots, as R's data sets have them.
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|(?<![\w.])(?!np\.|contr\.)([^\W\d]\w*(?:\.\w+)+)""")
_BARE_CONTRAST = re.compile(r", (Treatment|Sum|Helmert|Diff|Poly|contr\.\w+)(?=[,)])")  # as in C(lot, Sum)

type TransformState = dict[str, Any]  # by the text of a call such as `center(x)`, what formulaic keeps of it
type FactorValues = Any  # an array, formulaic's wrapper of several, or what a call in `functions.py` returns


class Factor(NamedTuple):
    """A column, or an expression in columns.

    Attributes:
        source: checked Python in which variable k is called `v{k}`; empty for a plain column.
    """

    text: str
    variables: tuple[Variable, ...]
    source: str = ""

    @property
    def function(self) -> str:
        """The name of the outermost call, or ""."""
        return self.source.partition("(")[0]

    @property
    def is_column(self) -> bool:
        """Whether its values are those of one column, perhaps marked as labels."""
        return not self.source or self.variables[0].categorical

    @property
    def subject(self) -> str:
        """What a sentence calls it: the column in `C(y)`, `Surv(y, event)` or `cbind(y, n - y)`."""
        return self.variables[0].name if self.is_column or self.function in ("Surv", "cbind") else self.text

    def evaluate(self, rows: Rows, state: TransformState) -> FactorValues:
        """Return numbers, several columns of them, or a `CodedLabels`.

        Transforms such as `center` store the statistics of their first rows in `state`.
        """
        values = [rows[variable] for variable in self.variables]
        result = _evaluate_source(self, self.source, values, state) if self.source else values[0]
        return CodedLabels(result) if isinstance(result, Labels) else result

    def evaluate_response(self, columns: ColumnLike) -> ColumnLike:
        """Return the values to fit. A plain column stays as it is, so it may hold limits such as "<0.5"."""
        if not self.source:
            return columns
        rows, state = read_variables(self.variables, columns), dict[str, object]()
        result, present = self.evaluate(rows, state), find_complete_rows(rows)
        if state:
            raise InputError(f"{self.text} cannot be the response; use a column, or arithmetic on columns")
        if isinstance(result, CodedLabels):
            labels = np.array([*result.labels.distinct, None], object)
            return labels[np.where(present, result.labels.codes, -1)]
        if isinstance(result, Between):  # a missing limit is an open end, but a missing event is no row
            return (
                Between(*np.where(present, [result.low, result.high], np.nan))
                if self.function == "Surv"
                else result
            )
        result = result.successes if isinstance(result, BinomialCounts) else result
        self.check_finite(~np.isfinite(result) & present, result, rows)
        return np.where(present, result, np.nan)

    def evaluate_trials(self, columns: Mapping[str, ColumnLike]) -> np.ndarray:
        """Return the trials of a response `cbind(successes, failures)`."""
        return np.asarray(self.evaluate(read_variables(self.variables, columns), {}).trials)

    def get_level_order(self, columns: Mapping[str, ColumnLike]) -> Sequence[Label]:
        """Return the levels that a response `C(...)` lists, with any reference level first."""
        if self.function != "C":
            return ()
        _, contrasts, levels = self.evaluate(read_variables(self.variables, columns), {})
        base = getattr(contrasts, "base", None)
        first = [base] if isinstance(base, str | int | float) else []
        return tuple(dict.fromkeys([*first, *(levels or ())]))

    def check_finite(self, is_invalid: np.ndarray, values: np.ndarray, rows: Rows) -> None:
        """Raise a `RowError` for the first invalid row, such as one in which a logarithm has no value."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            condition = " and ".join(
                f"{v.name} is {rows[v][row : row + 1].tolist()[0]}" for v in self.variables
            )
            raise RowError(f"{self.text} is {values[row]} where {condition}; it must be finite", row)


class ModelFormula(NamedTuple):
    """The two sides of a formula. Each term is the indices of its factors, and the intercept has none.

    Attributes:
        offsets: the indices of the factors whose coefficient is 1. They are in no term.
        dot_columns: those that a dot stood for when it was parsed.
        has_pi_column: it was parsed with `pi` as a column, and not as the constant.
    """

    text: str
    response: Factor
    factors: tuple[Factor, ...]
    terms: tuple[tuple[int, ...], ...]
    offsets: tuple[int, ...] = ()
    dot_columns: tuple[str, ...] = ()
    has_pi_column: bool = False

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for factor in self.factors for variable in factor.variables))

    @property
    def predictors(self) -> str:
        return self.text.partition("~")[2].strip()


@lru_cache(maxsize=64)
def parse_formula(
    text: str, dot_columns: tuple[str, ...] = (), has_pi_column: bool = False, *, may_be_empty: bool = False
) -> ModelFormula:
    """Parse and check a formula.

    Args:
        dot_columns: the columns that a dot stands for.
        has_pi_column: the table has a column `pi`, so that name is not the constant.
        may_be_empty: accept a right side without terms, because latent terms were taken out of it.
    """
    from formulaic import Formula as Parsed
    from formulaic import SimpleFormula
    from formulaic.errors import FormulaicError

    if len(text) > _MAX_CHARACTERS:
        raise build_size_error(f"the formula has {len(text):,} characters")
    _check_formula_size(translated := translate_formula(text))
    try:
        parsed = Parsed(translated, _context={"__formulaic_variables_available__": dot_columns})
    except IndexError:  # formulaic takes the first character of a quoted name
        raise InputError(
            f"the formula {text[:200]!r} cannot be read; check for an empty name in backticks"
        ) from None
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        if "|" in text:
            raise _build_bar_error(text) from None
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"the formula {text[:200]!r} cannot be read: {reason}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if isinstance(right, tuple):
        raise _build_bar_error(text)
    if not (isinstance(left, SimpleFormula) and len(left) == 1 and len(left[0].factors) == 1):
        raise InputError(f'the formula {text[:200]!r} needs one column left of its ~, as in "y ~ x"')
    if not isinstance(right, SimpleFormula) or not (len(right) or may_be_empty):
        raise InputError(f'the formula {text[:200]!r} has no terms; for a constant write "y ~ 1"')
    if len(right) > MAX_COEFFICIENTS:
        raise build_size_error(f"the formula has {len(right):,} terms")
    used = [[factor for factor in term.factors if factor.expr != "1"] for term in right]
    distinct = {factor.expr: factor for term in used for factor in term}
    terms = tuple(tuple(list(distinct).index(factor.expr) for factor in term) for term in used)
    response = _build_factor(left[0].factors[0], has_pi_column)
    # formulaic leaves a dotted name, or that of a function, in the dot if the response is an expression.
    other_columns = tuple(name for name in dot_columns if all(name != v.name for v in response.variables))
    if response.source and other_columns != dot_columns:
        return parse_formula(text, other_columns, has_pi_column, may_be_empty=may_be_empty)
    factors = tuple(_build_factor(factor, has_pi_column) for factor in distinct.values())
    if misplaced := [factor.text for factor in factors if factor.function in RESPONSE_CALLS]:
        raise InputError(f"{misplaced[0]} is a response; write it left of the ~")
    offsets = tuple(k for k, factor in enumerate(factors) if factor.function == "offset")
    if any(len(term) > 1 and {*term} & {*offsets} for term in terms):
        raise InputError("an offset cannot interact; write the product inside it, as in offset(x * z)")
    terms = tuple(term for term in terms if not {*term} & {*offsets})
    return ModelFormula(text.strip(), response, factors, terms, offsets, dot_columns, has_pi_column)


def build_size_error(cause: str) -> InputError:
    return InputError(f"{cause}, and a fit can have at most {MAX_COEFFICIENTS} coefficients; use fewer")


def _build_bar_error(text: str) -> InputError:
    cause = f"the formula {text[:200]!r} holds | outside a random effect; "
    return InputError(cause + 'write each one in brackets, as in "y ~ x + (1 | group)"')


def _check_formula_size(text: str) -> None:
    """Products and powers of terms multiply out, so a short text could keep the parser busy for hours."""
    skeleton, count = re.subn(r"\{[^{}]*\}", "x", _QUOTED.sub("x", text))[0], 1
    while count:  # hide calls, whose operators are arithmetic, and the brackets within them
        skeleton, count = re.subn(r"[\w.]+\((?:[^()]|(?<![\w.])\([^()]*\))*\)", "x", skeleton)
    names = len(re.findall(r"[\w.]+", skeleton))
    powers = [int(power) for power in re.findall(r"(?:\*\*|\^)\s*(\d+)", skeleton)]
    crossings = max(map(len, re.findall(r"[*]*", re.sub(r"\*\*|[^*+]", "", skeleton))))
    if crossings > _MAX_CROSSINGS or any(
        power > 9 or min(names**power, 2**names) > 50_000 for power in powers
    ):
        raise build_size_error("the formula's interactions multiply out to too many terms")


def _build_factor(parsed: Any, has_pi_column: bool) -> Factor:
    text = parsed.expr
    if parsed.eval_method.value == "lookup":
        return Factor(text, (Variable(text),))
    source = _QUOTED.sub(lambda match: match[1] or f"Q({match[2] or match[3]!r})", text)
    source = _BARE_CONTRAST.sub(r"\g<0>()", source)
    check_expression(source, "the factor", calls=(*CALLS, "Q"), comparisons=True, literals=True)
    renamer = _ColumnRenamer(has_pi_column)
    source = ast.unparse(renamer.visit(ast.parse(source.strip(), mode="eval")))
    if not renamer.variables:
        raise InputError(
            f"the factor {text!r} uses no column; write arithmetic inside I(...), as in I(2 * x)"
        )
    return Factor(text, tuple(renamer.variables), source)


class _ColumnRenamer(ast.NodeTransformer):
    """Rename each column to `v{k}`, so that one called `scale` or `C` shadows no function."""

    def __init__(self, has_pi_column: bool) -> None:
        self.variables: list[Variable] = []
        self._has_pi_column = has_pi_column

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "pi" and not self._has_pi_column:
            return ast.Constant(np.pi)
        return self._rename_variable(Variable(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """A comparison counts as 0 or 1. NumPy's sum of two booleans would be their logical or."""
        _refuse_categorical_operands([node.left, node.right])
        has_comparison = any(isinstance(part, ast.Compare) for part in ast.walk(node.left))
        if has_comparison and isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.BinOp(ast.Constant(1.0), ast.Mult(), node.left)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        _refuse_categorical_operands([node.left, *node.comparators])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = ast.unparse(node.func)
        if name := _get_column_name(node):
            return self._rename_variable(Variable(name))
        if function in BASES:
            sizes = [
                *node.args[1:],
                *(keyword.value for keyword in node.keywords if keyword.arg in ("df", "degree")),
            ]
            if not all(
                isinstance(size, ast.Constant) and size.value in (None, *range(101)) for size in sizes
            ):
                raise InputError(f"the degree and df of {function} must be whole numbers up to 100")
        if function == "bs" and not any(keyword.arg == "extrapolation" for keyword in node.keywords):
            node.keywords.append(ast.keyword("extrapolation", ast.Constant("extend")))  # for `at` and updates
        first = [
            self._rename_variable(Variable(name, True))
            for name in map(_get_column_name, node.args[:1])
            if name and function == "C"
        ]
        node.args = [*first, *map(self.visit, node.args[len(first) :])]
        node.keywords = list(map(self.visit, node.keywords))
        return node

    def _rename_variable(self, variable: Variable) -> ast.expr:
        if variable not in self.variables:
            self.variables.append(variable)
        return ast.Name(f"v{self.variables.index(variable)}", ast.Load())


def _refuse_categorical_operands(operands: Sequence[ast.expr]) -> None:
    for operand in operands:
        if isinstance(operand, ast.Call) and ast.unparse(operand.func) == "C":
            raise InputError(
                f"{ast.unparse(operand)[:60]} cannot be an operand of arithmetic or of a comparison; "
                'use the column without C() or factor(), as in I(g == "a")'
            )


def _get_column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


def _evaluate_source(
    factor: Factor, source: str, values: Sequence[Values], state: TransformState
) -> FactorValues:
    from formulaic.utils.stateful_transforms import stateful_eval

    names = {f"v{k}": item if isinstance(item, Labels) else np.asarray(item) for k, item in enumerate(values)}
    if "'" in source:
        names |= {
            f"v{k}": item.view(ComparableDays) for k, item in enumerate(values) if isinstance(item, Days)
        }
    try:
        with np.errstate(all="ignore"):
            result = stateful_eval(source, get_namespace() | names, None, state, None)
        if type(result) is np.ndarray and result.dtype == object:  # `where` was given labels
            raise TypeError("its values are not numbers")
        return result
    except InputError:
        raise
    except (TypeError, ValueError, ArithmeticError, AttributeError, IndexError) as error:
        for variable, item in zip(factor.variables, values, strict=True):
            if isinstance(item, Labels) and not variable.categorical:
                raise InputError(
                    f"{factor.text} needs numbers, but {variable.name} holds text "
                    f"such as {item.distinct[0]!r:.40}"
                ) from None
        raise InputError(f"{factor.text} cannot be evaluated: {error}") from None


def evaluate_transform(factor: Factor, call: str, rows: Rows, state: TransformState) -> np.ndarray:
    """Return the value of one transform within a factor, by its key in `state`."""
    return np.asarray(
        _evaluate_source(factor, call, [rows[variable] for variable in factor.variables], state)
    )
