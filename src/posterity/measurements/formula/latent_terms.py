"""The terms of a formula that become latent blocks: `(x | g)` in lme4's grammar, `s(x)` and `ar(time)`."""

import re
from collections.abc import Iterator
from enum import Enum
from itertools import combinations
from typing import NamedTuple

from posterity.errors import InputError

DEFAULT_BASIS_SIZE, MAX_BASIS_SIZE = 20, 100
_MAX_CROSSED_FACTORS = 4
_INTERCEPTS = (("", "1"), ("+", "1"))
_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_TOKEN = re.compile(rf"{_QUOTED}|\|\||.", re.DOTALL)
_NAME = re.compile(r"`([^`]+)`|([^\W\d][\w.]*)")
_LABEL_CALL = re.compile(r"(?:C|factor|as\.factor|gr)\((.*)\)")
_INTERACTION_CALL = re.compile(r"interaction\(((?:[^()=]|\([^()]*\))*)\)")
_CALL = re.compile(r"(s|ar)\s*\((.*)\)", re.DOTALL)
_USAGES = {"s": "s(x), s(x, by=group) or s(x, k=30)", "ar": "ar(time) or ar(time, by=unit)"}
# How to write the terms of glmmTMB, nlme and mgcv.
_FOREIGN_CALLS = {
    "diag": "(x || group)",
    "us": "(x | group)",
    **dict.fromkeys(["ar1", "AR1", "corAR1", "corCAR1"], _USAGES["ar"]),
    **dict.fromkeys(["te", "ti", "t2"], "s(x) + s(z), or s(x, by=group)"),
}
_FOREIGN_CALL = re.compile(rf"(?<![\w.`])({'|'.join(_FOREIGN_CALLS)})\s*\(")


class LatentKind(Enum):
    RANDOM_EFFECTS = "random effects"
    SMOOTH = "smooth"
    AUTOREGRESSION = "autoregression"


class LatentFormula(NamedTuple):
    """One latent term.

    Attributes:
        text: as the user typed it.
        predictors: the right side of a formula for its columns.
        grouping: the columns whose combinations are its levels, or its series.
        by: for a smooth, the factor that has one for each level.
    """

    kind: LatentKind
    text: str
    predictors: str
    grouping: tuple[str, ...] = ()
    is_correlated: bool = False
    by: str = ""
    basis_size: int = DEFAULT_BASIS_SIZE


def split_latent_terms(text: str) -> tuple[str, tuple[LatentFormula, ...]]:
    """Return the formula without its latent terms, and those terms. A smooth leaves its linear part."""
    response, tilde, right = text.partition("~")
    if foreign := _FOREIGN_CALL.search(re.sub(_QUOTED, "", right)):
        raise InputError(f"a formula cannot call {foreign[1]}(); write {_FOREIGN_CALLS[foreign[1]]}")
    if not re.search(r"\||\b(s|ar)\s*\(", right):
        return text, ()
    if not _is_balanced(right):
        raise InputError(f"the brackets in the formula {text[:200]!r} do not match; add the missing one")
    if right.rstrip().endswith(("+", "-")):
        raise InputError(f"the formula {text[:200]!r} ends in {right.rstrip()[-1]}; add a term, or delete it")
    kept, latent = list[str](), list[LatentFormula]()
    for sign, term in _split_top_level(right, "+-"):
        parsed = list(_parse_term(term))
        if parsed and sign == "-":
            raise InputError(f"{term} cannot be subtracted from a formula; leave it out")
        latent += parsed
        if not parsed and (term or sign == "-"):
            kept.append(f"{sign or '+'} {term}")
        elif parsed and parsed[0].kind is LatentKind.SMOOTH:
            smooth = parsed[0]
            kept.append(f"+ {f'{_quote(smooth.by)} * ' * bool(smooth.by)}{smooth.predictors}")
    # mgcv needs `g` beside `s(x, by=g)`. Here the smooth's linear part has its intercepts already.
    implied = {f"+ {quote}{term.by}{quote}" for term in latent if term.by for quote in ("", "`")}
    kept = [term for term in kept if term not in implied]
    latent = list({term._replace(text=""): term for term in latent}.values())  # a repeated term counts once
    if sum(term.kind is LatentKind.AUTOREGRESSION for term in latent) > 1:
        raise InputError("a formula takes one ar() term; leave the others out")
    return f"{response}{tilde} 1 {' '.join(kept)}" if latent else text, tuple(latent)


def format_linear_terms(text: str) -> str:
    """Return the right side of a formula without its latent terms; "" if only an intercept remains."""
    terms = _split_top_level(text.partition("~")[2], "+-")
    kept = [(sign, term) for sign, term in terms if not list(_parse_term(term))]
    if len(kept) == len(terms):
        return text.partition("~")[2].strip()
    return " ".join(f"{sign} {term}" for sign, term in kept if (sign, term) not in _INTERCEPTS).lstrip("+ ")


def _split_top_level(text: str, separators: str | tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the parts between `separators` outside brackets and quotes, each with the one before it."""
    parts, separator, current, depth = [], "", "", 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if not depth and token in tuple(separators):
            parts.append((separator, current.strip()))
            separator, current = token, ""
        else:
            current += token
    return [part for part in [*parts, (separator, current.strip())] if part != ("", "")]


def _parse_term(term: str) -> Iterator[LatentFormula]:
    inner = _strip_brackets(term)
    sides = _split_top_level(inner, ("|", "||")) if inner != term else []
    if len(sides) == 2 and sides[0][1] and not sides[0][0]:
        (_, predictors), (bar, factors) = sides
        _check_effects(predictors, term)
        for grouping in _expand_grouping(factors, term):
            yield LatentFormula(LatentKind.RANDOM_EFFECTS, term, predictors, grouping, bar == "|")
    elif len(sides) == 3:
        raise InputError(
            f"{term[:100]} would correlate the effects of several formulas, but those are independent; "
            f"write ({sides[0][1][:60]} | {sides[2][1][:60]})"
        )
    elif (call := _CALL.fullmatch(term)) and _is_balanced(call[2]):
        yield _parse_call(call[1], call[2], term)
    elif (len(sides) > 1 or len(_split_top_level(term, ("|", "||"))) > 1) or re.search(
        r"(^|[:*/])\s*(\([^()]*\||(s|ar)\s*\()", term
    ):
        raise InputError(
            f"the term {term[:100]!r} cannot be read; add each random effect, smooth or ar() by itself, "
            'as in "y ~ x + (1 | site) + s(age, by=sex)"'
        )


def _check_effects(predictors: str, term: str) -> None:
    """Refuse a left side of | that would add no effect."""
    parts = _split_top_level(predictors, "+-:*")
    if any(part == "." or re.match(r"offset\s*\(", part) for _, part in parts):
        raise InputError(f"{term[:100]} cannot hold a dot or an offset; name the slopes, as in (x | group)")
    if all(part == "0" or sign == "-" for sign, part in parts):
        raise InputError(f"{term[:100]} has no effects; for a random intercept write (1 | group)")
    if any(_CALL.fullmatch(part) for _, part in parts):
        raise InputError(f"{term[:100]} cannot hold s() or ar(); give those the option by=group")


def _strip_brackets(text: str) -> str:
    while text.startswith("(") and text.endswith(")") and _is_balanced(text[1:-1]):
        text = text[1:-1].strip()
    return text


def _is_balanced(text: str) -> bool:
    depth = 0
    for token in _TOKEN.findall(text):
        if (depth := depth + (token == "(") - (token == ")")) < 0:
            return False
    return not depth


def _expand_grouping(text: str, term: str) -> Iterator[tuple[str, ...]]:
    """Yield the factors that `a`, `a:b`, `a/b`, `a * b` or `a + b` stands for."""
    text = _INTERACTION_CALL.sub(lambda call: f"({call[1].replace(',', ':')})", text)
    for _, summand in _split_top_level(text, "+") or [("", "")]:
        crossed = [_parse_names(part, term) for _, part in _split_top_level(summand, "*") if "*" in summand]
        if len(crossed) > _MAX_CROSSED_FACTORS:
            raise InputError(f"{term[:100]} multiplies out to too many factors; list those that you need")
        if len(crossed) > 1:
            subsets = (c for size in range(len(crossed)) for c in combinations(crossed, size + 1))
            yield from (sum(subset, ()) for subset in subsets)
            continue
        outer: tuple[str, ...] = ()
        for _, nested in _split_top_level(summand, "/") or [("", "")]:
            outer += _parse_names(nested, term)
            yield outer


def _parse_names(text: str, term: str) -> tuple[str, ...]:
    """Return the columns of `a:b`, or of `b %in% a`."""
    text = ":".join(reversed(_strip_brackets(text).split("%in%")))
    return tuple(_parse_name(name, term) for _, name in _split_top_level(text, ":") or [("", "")])


def _parse_name(text: str, term: str) -> str:
    call = _LABEL_CALL.fullmatch(text)
    if not (name := _NAME.fullmatch(call[1].strip() if call else text)):
        bare = text.strip("\"'")
        remedy = f"; write `{bare[:60]}`" * bool(re.fullmatch(r"\w[\w .-]*", bare) and not bare.isdecimal())
        raise InputError(f"the groups of {term[:100]} must be named by a column, not {text[:60]!r}{remedy}")
    return name[1] or name[2]


def _quote(name: str) -> str:
    return f"C({name})" if name.isidentifier() else f"C(`{name}`)"


def _parse_call(function: str, arguments: str, term: str) -> LatentFormula:
    parts = [part for _, part in _split_top_level(arguments, ",")]
    options = {m[1]: m[2] for part in parts[1:] if (m := re.fullmatch(r"(\w+)\s*=\s*(.+)", part))}
    allowed = {"by", "k"} if function == "s" else {"by"}
    if options.get("bs", "").strip("\"'") == "re":
        raise InputError(f"{term[:100]} is a random effect; write (1 | {parts[0][:60]})")
    if function == "s" and options.get("bs", "").strip("\"'") == "cr":  # mgcv's name for this basis
        allowed.add("bs")
    is_column = bool(
        parts and _NAME.search(parts[0]) and not re.search(r"[=|]", re.sub(_QUOTED, "", parts[0]))
    )
    if not is_column or len(options) != len(parts) - 1 or options.keys() - allowed:
        raise InputError(f"{term[:100]} cannot be read; write {_USAGES[function]}")
    is_atom = len(_split_top_level(parts[0], "+-*/:^")) == 1
    predictor = parts[0] if is_atom else f"I({parts[0]})"
    if function == "ar":
        series = tuple(_parse_name(name, term) for _, name in _split_top_level(options.get("by", ""), ":"))
        return LatentFormula(LatentKind.AUTOREGRESSION, term, predictor, series)
    size = options.get("k", str(DEFAULT_BASIS_SIZE))
    if not (size.isdecimal() and 3 <= int(size[:9]) <= MAX_BASIS_SIZE):
        raise InputError(f"k in {term[:100]} must be a whole number from 3 to {MAX_BASIS_SIZE}")
    by = _parse_name(options["by"], term) if "by" in options else ""
    return LatentFormula(LatentKind.SMOOTH, term, predictor, by=by, basis_size=int(size))


def list_column_formulas(response: str, term: LatentFormula) -> list[str]:
    """Return the formulas whose design columns a latent term reads."""
    if term.kind is LatentKind.RANDOM_EFFECTS:
        return [f"{response} ~ {term.predictors}"]
    return [f"{response} ~ 0 + {right}" for right in [term.predictors, *[_quote(term.by)] * bool(term.by)]]
