"""Arithmetic that a user typed: one checker on Python's `ast`, and an evaluator that only walks the tree."""

import ast
import keyword
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NoReturn

import numpy as np

from posterity.errors import InputError

MAX_CHARACTERS = 2000  # ten times the longest model in NIST's collection
MAX_DEPTH = 100  # a sum of k terms is k deep; this keeps every walk far from Python's limit on recursion


def _wrap_special_function(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return function


_UNARY_FUNCTIONS = (
    "abs sign sqrt cbrt square exp exp2 expm1 log log2 log10 log1p floor ceil "
    "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
)
_BINARY_FUNCTIONS = ["minimum", "maximum", "power", "hypot", "arctan2", "heaviside", "logaddexp"]
_SPECIAL_FUNCTIONS = ["erf", "erfc", "expit", "logit", "gamma", "gammaln", "ndtr", "ndtri"]
_ALIASES = {"ln": "log", "min": "minimum", "max": "maximum", "pow": "power", "lgamma": "gammaln"}
_ALIASES |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}

# Each function with its number of arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY_FUNCTIONS.split()},
    **{name: (getattr(np, name), 2) for name in _BINARY_FUNCTIONS},
    **{name: (_wrap_special_function(name), 1) for name in _SPECIAL_FUNCTIONS},
    "where": (np.where, 3),
    "clip": (np.clip, 3),
}
_FUNCTIONS |= {alias: _FUNCTIONS[name] for alias, name in _ALIASES.items()}
FUNCTIONS: Mapping[str, Callable[..., Any]] = {name: function for name, (function, _) in _FUNCTIONS.items()}

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
_IDENTIFIER = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*)")


class Expression:
    """An expression such as `a * exp(-k * x)`, called with a number or an array for each of its `names`.

    `^` is a power, `pi` is the constant, and so is an `e` that is only ever raised to a power. Any word can
    be a name, even `lambda`; one with other characters goes in backticks. A comparison gives 0 or 1. The
    arithmetic is NumPy's on floats, so it overflows to infinity and cannot take long.

    Attributes:
        names: the variables, in the order in which they first appear.
    """

    def __init__(self, text: str, description: str = "the expression", *, comparisons: bool = False) -> None:
        self.text, self.description = text, description
        source, originals = _translate_to_python(text)
        self._tree = _Checker(text, description, (), comparisons, False).parse(source)
        variables = list(_iter_variables(self._tree))
        operations = [node for node in ast.walk(self._tree) if isinstance(node, ast.BinOp)]
        bases = [node.left for node in operations if isinstance(node.op, ast.Pow)]
        constants = {"pi": np.pi}
        if all(node in bases for node in variables if node.id == "e"):
            constants["e"] = np.e
        self._constants = constants
        self._ids = {originals.get(n.id, n.id): n.id for n in variables if n.id not in constants}
        self.names = tuple(self._ids)

    def __call__(self, /, **values: Any) -> Any:
        """Return the value. Names that the expression does not use are ignored."""
        if missing := [name for name in self.names if name not in values]:
            raise InputError(
                f"{self.description} {self.text!r} uses {missing[0]!r}, which is not one of: "
                + ", ".join(values)
            )
        namespace = {key: np.asarray(values[name], float) for name, key in self._ids.items()}
        with np.errstate(all="ignore"):
            return _evaluate(self._tree, self._constants | namespace)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"


def check_expression(
    text: str,
    description: str = "the expression",
    *,
    calls: Collection[str] = (),
    comparisons: bool = False,
    literals: bool = False,
) -> tuple[str, ...]:
    """Refuse Python source that is more than arithmetic, and return the names of its variables.

    This is for text that another library will evaluate. Numbers, names, arithmetic and `FUNCTIONS` (also
    after `np.`) always pass, unless the numbers alone overflow.

    Args:
        calls: further functions, as they are written, such as "C" or "np.round".
        comparisons: allow `<`, `==` and the like, joined by `&`, `|` and `~`.
        literals: allow strings, True, False and None in comparisons, and those, lists of them and keywords
            as arguments of `calls`.
    """
    tree = _Checker(text, description, calls, comparisons, literals).parse(text)
    return tuple(dict.fromkeys(node.id for node in _iter_variables(tree)))


def _translate_to_python(text: str) -> tuple[str, dict[str, str]]:
    """Return the text with placeholders for names that Python rejects or normalises, and the originals."""
    placeholders: dict[str, str] = {}

    def replace(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name[0] != "_":
            return name
        return placeholders.setdefault(name, f"_{len(placeholders)}")

    source = _IDENTIFIER.sub(replace, text).replace("^", "**").replace("−", "-")
    return source, {placeholder: name for name, placeholder in placeholders.items()}


class _Checker:
    def __init__(
        self, text: str, description: str, calls: Collection[str], comparisons: bool, literals: bool
    ):
        self.text, self.description, self.calls, self.literals = text, description, calls, literals
        self.operators = _ARITHMETIC | _LOGIC if comparisons else _ARITHMETIC

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.description} {self.text[:200]!r} {reason}")

    def parse(self, source: str) -> ast.expr:
        if len(self.text) > MAX_CHARACTERS:
            self.refuse(f"is longer than {MAX_CHARACTERS} characters; shorten it")
        try:
            with warnings.catch_warnings(action="ignore"):  # Python's own advice on source such as "1if"
                tree = ast.parse(source.strip(), mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            self.refuse("cannot be read; check its brackets, and write every product with *, as in 2*x")
        self.visit(tree, 0)
        return tree

    def visit(self, node: ast.expr, depth: int) -> bool:
        """Check a node and all below it, and return whether it holds a variable."""
        if depth > MAX_DEPTH:
            self.refuse(f"has more than {MAX_DEPTH} operations inside one another; simplify it")
        if isinstance(node, ast.Name) and not node.id.startswith("__"):
            return True
        if self.literals and "Q" in self.calls and _is_quoted_name(node):
            return True
        varies = [self.visit(operand, depth + 1) for operand in self.get_operands(node)]
        if not any(varies):
            self.check_constant(node)
        return any(varies)

    def get_operands(self, node: ast.expr) -> list[ast.expr]:
        """Return the parts of a node that are expressions themselves, if the node is allowed."""
        match node:
            case ast.Constant(value) if type(value) in (int, float):
                return []
            case ast.Attribute() if _is_pi(node):
                return []
            case ast.BinOp(left, op, right) if type(op) in self.operators:
                return [left, right]
            case ast.UnaryOp(op, operand) if type(op) in self.operators:
                return [operand]
            case ast.Compare(left, ops, comparators) if all(type(op) in self.operators for op in ops):
                return [side for side in (left, *comparators) if not self.is_literal(side)]
            case ast.Call():
                return self.get_arguments(node)
            case ast.BinOp(op=ast.BitXor()):
                self.refuse("holds ^; write a power with **")
        self.refuse("may hold only numbers, names, + - * / ** and mathematical functions such as exp(x)")

    def get_arguments(self, call: ast.Call) -> list[ast.expr]:
        dotted_name = _get_dotted_name(call.func)
        if dotted_name in self.calls:
            if call.keywords and not (
                self.literals and all(keyword_node.arg for keyword_node in call.keywords)
            ):
                self.refuse(f"must give the arguments of {dotted_name} in order, without names")
            call_arguments = [*call.args, *(keyword_node.value for keyword_node in call.keywords)]
            return [argument for argument in call_arguments if not self.is_setting(argument)]
        name = _get_function_name(call)
        if name not in _FUNCTIONS:
            known = sorted({*_FUNCTIONS, *self.calls})
            if matches := get_close_matches(name.lower(), known, 1, 0.7):
                self.refuse(f"calls {dotted_name}, which is not known; did you mean {matches[0]}?")
            self.refuse(
                f"calls {dotted_name or 'something'} as a function; write a product with *, "
                f"or use one of: {', '.join(known)}"
            )
        if call.keywords or len(call.args) != _FUNCTIONS[name][1]:
            self.refuse(f"must give {name} {_FUNCTIONS[name][1]} argument(s), without names")
        return call.args

    def is_setting(self, node: ast.expr) -> bool:
        """Whether an argument is a literal, or one of `calls` on plain constants, like Treatment("a")."""
        if self.literals and isinstance(node, ast.Call) and _get_dotted_name(node.func) in self.calls:
            call_arguments = [*node.args, *(keyword_node.value for keyword_node in node.keywords)]
            return all(
                isinstance(argument, ast.Constant) for argument in call_arguments
            ) and not _is_quoted_name(node)
        return self.is_literal(node)

    def is_literal(self, node: ast.expr) -> bool:
        if self.literals and isinstance(node, ast.List | ast.Tuple):
            unsigned = [item.operand if isinstance(item, ast.UnaryOp) else item for item in node.elts]
            return all(isinstance(item, ast.Constant) for item in unsigned)
        return self.literals and isinstance(node, ast.Constant) and isinstance(node.value, str | bool | None)

    def check_constant(self, node: ast.expr) -> None:
        """Refuse numbers that overflow, as 9**9**9 does: as Python integers they would take for ever."""
        try:
            with np.errstate(all="ignore"):
                finite = np.isfinite(_evaluate(node, {}))
        except KeyError, OverflowError, TypeError, ValueError:
            finite = False
        if not finite:
            self.refuse(f"holds {ast.unparse(node)[:60]}, which is not a finite number")


def _get_dotted_name(node: ast.expr) -> str:
    """Return a name such as "exp" or "np.exp", or nothing for any other node."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(module), name):
            return f"{module}.{name}"
    return ""


def _get_function_name(call: ast.Call) -> str:
    return _get_dotted_name(call.func).removeprefix("np.")


def _is_quoted_name(node: ast.expr) -> bool:
    """Whether this is Q("a column"), a formula's way to name any column."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str())], []):
            return True
    return False


def _is_pi(node: ast.expr) -> bool:
    return _get_dotted_name(node) == "np.pi"


def _iter_variables(node: ast.AST) -> Iterator[ast.Name]:
    """Yield the variables from left to right."""
    if isinstance(node, ast.Name):
        yield node
    elif not isinstance(node, ast.Attribute):
        parts = [*node.args, *node.keywords] if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        for part in parts:
            yield from _iter_variables(part)


def _evaluate(node: Any, namespace: Mapping[str, Any]) -> Any:
    """Evaluate a tree that has been checked."""
    node_type = type(node)
    if node_type is ast.Name:
        return namespace[node.id]
    if node_type is ast.BinOp:
        return _apply(node.op, _evaluate(node.left, namespace), _evaluate(node.right, namespace))
    if node_type is ast.Constant:
        return float(node.value)
    if node_type is ast.UnaryOp:
        return _apply(node.op, _evaluate(node.operand, namespace))
    if node_type is ast.Call:
        return FUNCTIONS[_get_function_name(node)](
            *(_evaluate(argument, namespace) for argument in node.args)
        )
    if node_type is ast.Compare:
        sides, result = [_evaluate(side, namespace) for side in (node.left, *node.comparators)], 1.0
        for op, left, right in zip(node.ops, sides, sides[1:], strict=False):
            result = result * _apply(op, left, right)
        return result
    if _is_pi(node):
        return np.pi
    raise TypeError(f"{node_type.__name__} has no value")


def _apply(op: ast.AST, *operands: Any) -> Any:
    node_type = type(op)
    return (
        _ARITHMETIC[node_type](*operands) if node_type in _ARITHMETIC else _LOGIC[node_type](*operands) * 1.0
    )
