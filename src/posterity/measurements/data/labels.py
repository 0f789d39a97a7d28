"""Match the user's labels to the levels that a model was fitted with."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from posterity.columns import Label


def match_levels(labels: Sequence[Label], levels: Sequence[Label]) -> list[int]:
    """Return each label's index in `levels`, or -1. A number matches its text, unless that is ambiguous."""
    indices = {key: index for index, level in enumerate(levels) for key in (str(level), level)}
    values = list[Decimal | None]()  # the levels as numbers, parsed only if a label has no exact match

    def match_label(label: Label) -> int:
        index = indices.get(label, indices.get(str(label), -1))
        if index >= 0 or (value := _parse_numeric_label(label)) is None:
            return index
        if not values:
            values.extend(map(_parse_numeric_label, levels))
        if values.count(value) != 1:
            return -1
        index = values.index(value)
        return -1 if isinstance(label, str) and isinstance(levels[index], str) else index

    return list(map(match_label, labels))


def describe_unknown_level(name: str, label: Label, levels: Sequence[Label]) -> str:
    return f"{name} has no level {label!r:.40}; the data had {', '.join(map(repr, levels[:20]))}"


def _parse_numeric_label(label: Label) -> Decimal | None:
    try:
        value = Decimal(str(label))
    except InvalidOperation:
        return None
    return value if value.is_finite() else None
