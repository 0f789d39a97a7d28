"""Translate a formula as it is typed in R into the spelling that the parser takes."""

import re
from typing import NamedTuple

from posterity.errors import InputError
from posterity.measurements.formula.logic import COMPARISONS, translate_logic

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|`[^`]+`|[\w.]+|\*\*|%%|%in%|[<>=!]=|&&|\|\||::|\s+|.""", re.DOTALL)
_NAME = re.compile(r"`.*|[^\W\d][\w.]*", re.DOTALL)
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")
_EXPONENT = re.compile(rf"(?:-\s*)?(?:{_NUMBER.pattern}|\([-+*/.\d\s]+\))(?![\w.])")
_ARITHMETIC_OPERATORS = frozenset("+-*/")
_FUNCTIONS = {"ifelse": "where", "pmin": "minimum", "pmax": "maximum"} | dict.fromkeys(
    ("factor", "as.factor", "ordered", "as.ordered", "as.character", "relevel"), "C"
)
_WITHIN_CALLS = {"TRUE": "True", "FALSE": "False", "^": "**", "%%": "%"}
_ADVICE = {
    "ns": "for a natural cubic spline write cr(x, df=4), whose df counts the intercept",
    "as.numeric": "a numeric column needs no conversion; convert any other before the fit",
    "as.integer": "a numeric column needs no conversion; convert any other before the fit",
    "strata": 'for a shape that differs by stratum, add a second formula such as "shape ~ g"',
    "cluster": "for rows that share a group, write (1 | g)",
    "frailty": "for rows that share a group, write (1 | g)",
    "Error": "for rows that share a group, write (1 | g)",
    "interaction": "write a:b",
    "mean": "to subtract a column's mean write center(x)",
    "sd": "to standardise a column write scale(x)",
    "lag": "add the lagged column to the table, or for autocorrelated errors write ar(time)",
    "diff": "add the differences to the table as a column",
    "rcs": "for a restricted cubic spline write cr(x, df=4), whose df counts the intercept",
    "pspline": "for a penalised spline write s(x)",
    "cut": "write a comparison such as I(x > 3), or bin the column before the fit",
}
_CONTRASTS = {name: f"contr.{name}" for name in ("sum", "helmert", "treatment", "poly", "SAS")}
_RESPONSE_OPERATORS = COMPARISONS | {"+", "-", "*", "/", "!"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}


class _Bracket(NamedTuple):
    """An open bracket: the index of its operand's first token, and the text that will close it."""

    start: int
    closing: str
    is_call: bool


def translate_formula(text: str) -> str:
    """Return `text` with R's functions, constants and powers replaced.

    A power of a single factor becomes arithmetic. As an interaction of the factor with itself it would
    vanish.
    """
    tokens = _wrap_response(_TOKEN.findall(text))
    output, brackets, operand_start, index = list[str](), list[_Bracket](), None, 0
    while index < len(tokens):
        token, next_index = tokens[index], _skip_spaces(tokens, index + 1)
        following = tokens[next_index] if next_index < len(tokens) else ""
        is_in_call, index = any(bracket.is_call for bracket in brackets), index + 1
        if following == "::" and _NAME.fullmatch(token):  # a package's name
            index = next_index + 1
        elif token == "$":
            raise InputError("a formula names the columns of its table alone; write x in place of table$x")
        elif _NAME.fullmatch(token) and following == "(":
            _refuse_unknown_call(token, "".join(output), is_in_call)
            is_list = token == "c" and is_in_call
            brackets.append(_Bracket(len(output), "]" if is_list else ")", True))
            output.append("[" if is_list else f"{_FUNCTIONS.get(token, token)}(")
            operand_start, index = None, next_index + 1
        elif token in _CLOSING:
            brackets.append(_Bracket(len(output), _CLOSING[token], token != "("))
            output.append(token)
            operand_start = None
        elif token in _CLOSING.values() and brackets:
            bracket = brackets.pop()
            is_single = (
                operand_start is not None and not "".join(output[bracket.start + 1 : operand_start]).strip()
            )
            opening, *inner = output[bracket.start :]
            operand_start = bracket.start if bracket.is_call or is_single or _is_arithmetic(inner) else None
            if opening == "(" and not is_in_call and not (COMPARISONS - {"%in%"}).isdisjoint(inner):
                opening, is_in_call = "I(", True
            closing = bracket.closing if token == ")" else token
            output[bracket.start :] = [
                _format_call(opening, inner, closing) if is_in_call else "".join([opening, *inner, closing])
            ]
        elif is_in_call:
            is_reference = token == "ref" and following == "=" and output[brackets[-1].start] == "C("
            output.append("contrasts" if is_reference else _WITHIN_CALLS.get(token, token))
        elif (
            token in ("^", "**")
            and operand_start is not None
            and (exponent := _EXPONENT.match("".join(tokens[next_index:])))
        ):
            output[operand_start:] = [f"I({''.join(output[operand_start:]).strip()} ** {exponent[0]})"]
            index = next_index + len(_TOKEN.findall(exponent[0]))
        else:
            if not token.isspace():
                operand_start = len(output) if _NAME.fullmatch(token) else None
            output.append(token)
    return "".join(output)


def _is_arithmetic(tokens: list[str]) -> bool:
    """Return whether a bracket's contents, such as `x - 5` or `x - z`, would be a single factor as terms."""
    operators = _ARITHMETIC_OPERATORS.intersection(tokens)
    operands = [t for t in tokens if not (t.isspace() or t in operators or _NUMBER.fullmatch(t))]
    return all(map(_NAME.match, operands)) and (len(operands) == 1 or operators == {"-"})


def _wrap_response(tokens: list[str]) -> list[str]:
    """Put arithmetic left of the ~ in `I()`. As operators on terms, `after - before` would leave `after`."""
    end, depth = tokens.index("~") if "~" in tokens else 0, 0
    is_bracketed = "".join(tokens[:end]).lstrip().startswith("(")
    for token in tokens[:end]:
        depth += (token in _CLOSING) - (token in _CLOSING.values())
        if token in _RESPONSE_OPERATORS and (not depth or is_bracketed):
            return ["I", "(", *tokens[:end], ")", *tokens[end:]]
    return tokens


def _format_call(opening: str, inner: list[str], closing: str) -> str:
    """Return a bracket within a call, or the call itself, as Python."""
    comma = inner.index(",") if "," in inner else len(inner)
    first, second = "".join(inner[:comma]), "".join(inner[comma + 1 :]).strip()
    if opening == "log(" and (base := re.fullmatch(r"(?:base\s*=\s*)?(2|10)", second)):
        return f"log{base[1]}({first})"
    if opening == "C(" and second in _CONTRASTS:
        return f"C({first}, {_CONTRASTS[second]})"
    return opening + translate_logic(inner) + closing


def _skip_spaces(tokens: list[str], index: int) -> int:
    return index + (index < len(tokens) and tokens[index].isspace())


def _refuse_unknown_call(function: str, preceding: str, is_in_call: bool) -> None:
    if function in _ADVICE:
        raise InputError(f"a formula cannot call {function}(); {_ADVICE[function]}")
    if function == "offset" and (is_in_call or not preceding.rstrip().endswith(("+", "~"))):
        raise InputError("an offset is a term of its own, added with +, as in y ~ x + offset(log(hours))")
