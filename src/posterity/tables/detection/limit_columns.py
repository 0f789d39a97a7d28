"""Find the column that holds the detection limits of laboratory results."""

import re
from collections.abc import Sequence

from posterity.tables.detection.profile import ColumnProfile
from posterity.tables.parsing.cells import normalize_name

_LIMIT_NAME = re.compile(
    r"(?:.*[ _(])?(?:l?lo[dq]|mdl|mrl|pql|lor)(?:[ _()].*)?|(?:dl|rl)(?: ?\(.*)?"
    r"|.*(?:detect|report|quanti).*limit(?!.*(?:type|unit|name|code)).*|.*limit.of.(?:detect|report|quanti).*"
)


def is_limit_name(name: str) -> bool:
    """Recognise a name under which laboratories give detection limits."""
    return bool(_LIMIT_NAME.fullmatch(normalize_name(name))) or normalize_name(name) == "limit"


def find_limit_columns(
    result: int, names: Sequence[str], profiles: Sequence[ColumnProfile]
) -> dict[str, bool]:
    """Return the columns that may hold a column's limits, and whether each surely is about its blanks."""
    numeric = [
        index for index, profile in enumerate(profiles) if profile.is_numeric and not profile.is_row_id
    ]
    limits = [index for index in numeric if index != result and is_limit_name(names[index])]
    results = [index for index in numeric if index not in limits]

    def is_named_after(limit: int, index: int) -> bool:
        return _split_words(names[index])[:1] in ([word] for word in _split_words(names[limit]))

    if matching := [limit for limit in limits if is_named_after(limit, result)]:
        return {names[limit]: True for limit in matching}
    candidates = {}
    for limit in limits:
        if not any(is_named_after(limit, index) for index in results):
            follows = max((index for index in results if index < limit), default=result) == result
            # A bare "limit" on every row could be a speed limit, beside a speed that was not measured.
            candidates[names[limit]] = follows and (
                normalize_name(names[limit]) != "limit" or profiles[limit].has_missing
            )
    return candidates


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", normalize_name(name))
