"""The spelling of categorical levels and of labels, which differs between sources of the same data."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from posterity import columns
from posterity.columns import Label
from posterity.errors import Message
from posterity.text.kernels.compilation import Ints
from posterity.text.kernels.tokenizer import wrap_token_lists
from posterity.text.kernels.vocabulary import Vocabulary

_BOOLEANS = columns.BOOLEAN_TOKENS | {"1": 1.0, "0": 0.0}
# Unknown levels get a warning if they fill more than five rows and a fraction of the rows that training makes
# implausible. It takes this many training rows per level, as a column of identifiers always has new levels.
_MIN_UNKNOWN_ROWS, _MIN_ROWS_PER_LEVEL = 6, 10
_MIN_UNKNOWN_FRACTION, _MAX_UNKNOWN_FRACTION = 0.1, 0.5


def spell_level(value: Label) -> str:
    """Spell a level as a file would, so that 3, 3.0 and "3" are equal, and so are True and "true"."""
    text = str(value)
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return text.lower() if text in ("True", "False", "TRUE", "FALSE") else text


def map_class_indices(classes: Sequence[Label]) -> dict[Label, int]:
    """Map each class, and also its spellings as a string, to its index. Labels from a file are strings."""
    indices: dict[Label, int] = {}
    for keys in (map(spell_level, classes), map(str, classes), classes):
        indices.update(zip(keys, range(len(classes)), strict=True))
    return indices


class LevelMatcher:
    """Maps other spellings of a trained column's levels, such as `Free` for `free` or 1 for True, to them."""

    def __init__(self, vocabulary: Vocabulary, row_count: float) -> None:
        self._vocabulary = vocabulary
        levels_per_row = (
            len(vocabulary.keys) - 1
        ) / row_count  # bounds Good and Turing's share of new levels
        self._is_closed = _MIN_ROWS_PER_LEVEL * levels_per_row <= 1
        self._max_unknown_fraction = min(_MIN_UNKNOWN_FRACTION + 5 * levels_per_row, _MAX_UNKNOWN_FRACTION)

    def match_levels(self, levels: list[str], codes: Ints, name: str) -> tuple[list[str], tuple[str, ...]]:
        """Return `levels` in the spelling of training, and a warning if many rows have unknown ones."""
        tokens = wrap_token_lists([[level] for level in levels])
        is_known = self._vocabulary.has_keys(tokens.keys()[tokens.bounds[:-1]])
        matched = list(levels)
        for index in np.flatnonzero(~is_known).tolist():
            if (spelling := self._spellings.get(columns.fold_label(levels[index]))) is not None:
                matched[index], is_known[index] = spelling, True
        present = codes[codes >= 0]
        unknown = present[~is_known[present]]
        is_plausible = len(unknown) < _MIN_UNKNOWN_ROWS or len(unknown) <= self._max_unknown_fraction * len(
            present
        )
        if is_plausible or not self._is_closed:
            return matched, ()
        return matched, (
            Message(
                f"many values of the column {name}, such as {levels[unknown[0]]!r:.60}, were not in "
                "training and give no evidence; code the column as it was in training",
                code="unknown_values",
            ),
        )

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The trained levels by their folded spelling."""
        spellings = {
            columns.fold_label(level): level for level in self._vocabulary.to_tokens().decode_words()[1:]
        }
        if not spellings.keys() <= _BOOLEANS.keys():
            return spellings
        by_meaning = {_BOOLEANS[folded]: level for folded, level in spellings.items()}
        aliases = {
            alias: by_meaning[meaning] for alias, meaning in _BOOLEANS.items() if meaning in by_meaning
        }
        return aliases | spellings
