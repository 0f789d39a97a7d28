"""Read a column of outcomes: numbers, booleans, or words for yes and no."""

from typing import NamedTuple

import numpy as np

from posterity.columns.encoding import encode_labels
from posterity.columns.kinds import infer_kind
from posterity.columns.numeric import read_numbers
from posterity.columns.sources import ColumnKind, ColumnLike, Floats, get_values
from posterity.errors import RowError

BOOLEAN_TOKENS = dict.fromkeys(("yes", "y", "true", "t"), 1.0) | dict.fromkeys(("no", "n", "false", "f"), 0.0)


class Outcomes(NamedTuple):
    """The values, with NaN where one is missing. `is_boolean` says that they were not given as numbers."""

    values: Floats
    is_boolean: bool


def read_outcomes(column: ColumnLike, name: str) -> Outcomes:
    """Return a column of numbers unchanged, and one of booleans or of `BOOLEAN_TOKENS` as 1 and 0."""
    if not (hasattr(column, "dtype") or hasattr(column, "chunks")):
        column = get_values(column, name)  # an iterator can be read only once
    if infer_kind(column) is not ColumnKind.LABEL:
        return Outcomes(read_numbers(column, name), False)
    if str(getattr(column, "dtype", "")).lower().startswith("bool"):
        return Outcomes(read_numbers(column, name), True)
    codes, labels = encode_labels(column, name)
    tokens = [str(label).strip().lower() for label in labels]
    if all(token in BOOLEAN_TOKENS for token in tokens):
        return Outcomes(np.array([*map(BOOLEAN_TOKENS.get, tokens), np.nan])[codes], True)
    for code, label in enumerate(labels):
        if isinstance(label, str) and tokens[code] not in BOOLEAN_TOKENS:
            raise RowError(
                f"{label!r:.60} in {name} is not a real number, nor yes or no; convert the text to numbers "
                f"first, or to booleans, as in column == {label!r:.60}",
                int(np.argmax(codes == code)),
            )
    return Outcomes(read_numbers(column, name), False)
