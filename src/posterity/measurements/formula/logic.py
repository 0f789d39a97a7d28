"""R's logical operators within a formula's calls, whose precedence differs from that of Python's."""

import re
from collections.abc import Sequence
from itertools import groupby

COMPARISONS = frozenset(["<", ">", "<=", ">=", "==", "!=", "%in%"])

_CONNECTIVES = {"&": "&", "&&": "&", "|": "|", "||": "|"}
_COLUMN = re.compile(r"`[^`]+`|[^\W\d][\w.]*")
_LIST_ITEM = re.compile(r""""[^"]*"|'[^']*'|[^,\s]+""")


def translate_logic(tokens: Sequence[str]) -> str:
    """Return the contents of one bracket as Python. Each nested bracket is a single token."""
    parts = []
    for is_separator, group in groupby(tokens, lambda token: token in (",", "=")):
        argument = list(group)
        parts.append("".join(argument) if is_separator else _translate_argument(argument))
    return "".join(parts)


def _translate_argument(tokens: Sequence[str]) -> str:
    if _CONNECTIVES.keys().isdisjoint(tokens):
        return _translate_operand(tokens)
    parts = []
    for is_connective, group in groupby(tokens, _CONNECTIVES.__contains__):
        operand = list(group)
        if is_connective:
            parts.append(" ".join(_CONNECTIVES[token] for token in operand))
        elif _COLUMN.fullmatch(text := _translate_operand(operand).strip()):
            parts.append(f"({text} != 0)")  # a column of flags is read as numbers
        else:
            parts.append(text if COMPARISONS.isdisjoint(operand) and "!" not in operand else f"({text})")
    return " ".join(parts)


def _translate_operand(tokens: Sequence[str]) -> str:
    significant = [token for token in tokens if not token.isspace()]
    if significant[:1] == ["!"]:
        return f"({_translate_operand(tokens[tokens.index('!') + 1 :])}) == 0"
    if significant[-2:-1] == ["%in%"]:
        subject, values = "".join(significant[:-2]), significant[-1]
        items = _LIST_ITEM.findall(values[1:-1]) if values.startswith("[") else [values]
        return " | ".join(f"({subject} == {item})" for item in items)
    return "".join(tokens)
