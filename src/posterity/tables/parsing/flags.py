"""Boolean columns, in any of the vocabularies in common use."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.columns import BOOLEAN_TOKENS, Floats, encode_labels
from posterity.errors import InputError, Message, RowError, warn
from posterity.tables.parsing.cells import (
    MISSING_TOKENS,
    format_names,
    normalize_name,
    parse_number,
    quote_text,
)
from posterity.tables.parsing.strings import Cells, to_strings

MISSING_KEY = ""  # the key of every spelling of a missing value


def _build_mapping(true_words: str, false_words: str, missing_value: float = math.nan) -> dict[str, float]:
    return (
        {MISSING_KEY: missing_value}
        | dict.fromkeys(true_words.split(","), 1.0)
        | dict.fromkeys(false_words.split(","), 0.0)
    )


_FAILED = "f,fail,failed,failure,dead,died,death,deceased,event,broken"
_RUNNING = (
    "s,susp,suspended,suspension,c,cens,censored,right censored,right-censored,alive,living,survived,"
    "survivor,running,working,in service,runout,run-out,run out,not failed,unfailed"
)
_NOT_DETECTED = "<,<=,u,uj,nd,n.d.,bdl,<lod,<loq,<mdl,<dl,not detected,nondetect,non-detect,censored"
_YES_NO = _build_mapping("1", "0") | BOOLEAN_TOKENS
_STATUS = _build_mapping(_FAILED, _RUNNING)
_STATUS_NAMES = {word for word in _STATUS if len(word) > 1} | {"status", "censor", "censoring"}
_REMARKS = _build_mapping(_NOT_DETECTED, "=,>,e,j,d,detect,detected", missing_value=0)

# For each meaning of a column, the codings that are in common use. Laboratories leave a remark blank beside
# an ordinary result, and mark an estimate with E or J.
_CODINGS = {
    "yes": (_YES_NO,),
    "failed": (_YES_NO, _STATUS),
    "above": (
        _YES_NO,
        _build_mapping(_RUNNING, _FAILED),
        _build_mapping(">,>=,+", "=,<,e,j", missing_value=0),
    ),
    "below": (_YES_NO, _REMARKS),
}
_FLAGS = {"failed": "--event", "above": "--right-censored", "below": "--left-censored"}
_DESCRIPTIONS = {
    "yes": "means yes",
    "failed": "means a failure",
    "above": "marks a value that is really higher, as of a unit still running",
    "below": "marks a value that is really lower, as of a non-detect",
}


def normalize_flag(cell: str | None, missing: Iterable[str] = ()) -> str:
    """Return a cell without what does not change its meaning: `2.0` is `2`, and `Dead ` is `dead`."""
    key = _canonicalize_cell(cell or "")
    return MISSING_KEY if key in MISSING_TOKENS or key in map(_canonicalize_cell, missing) else key


def is_yes_or_no(cells: Sequence[str]) -> bool:
    """Return whether there are cells, and all are 0, 1, words for those, or missing."""
    return bool(cells) and all(normalize_flag(cell) in _YES_NO for cell in cells)


def find_nondetect_mark(cells: Sequence[str]) -> str | None:
    """Return the mark of a non-detect, such as `<` or `U`, if the cells look like a laboratory's remarks."""
    marks = ("<", "u", "uj", "nd") if all(normalize_flag(cell) in _REMARKS for cell in cells) else ("<",)
    return next((cell.strip() for cell in cells if normalize_flag(cell) in marks), None)


def is_status_column(name: str, cells: Sequence[str]) -> bool:
    """Return whether a column with this `name` and these distinct `cells` looks like an event indicator."""
    keys = {normalize_flag(cell) for cell in cells} - {MISSING_KEY}
    has_status_name = not _STATUS_NAMES.isdisjoint(re.findall(r"[a-z]+", normalize_name(name)))
    codings = _CODINGS["failed"] if has_status_name else (_STATUS,)
    return any({coding.get(key) for key in keys} == {0, 1} for coding in codings)


def _canonicalize_cell(cell: str) -> str:
    value = parse_number(cell.replace(",", "."), ".")
    return normalize_name(cell) if value is None else f"{value + 0:.15g}"


@dataclass(frozen=True)
class FlagCoding:
    """What each cell of a column stands for: 1, 0 or NaN.

    Attributes:
        meaning: What a 1 says of a row: "yes", "failed", "above" or "below".
        values: The value of each key.
        other: The value of any other cell; None if that is an error.
    """

    meaning: str
    values: Mapping[str, float]
    other: float | None = None

    @staticmethod
    def from_known_words(
        meaning: str, name: str, batches: Iterable[Iterable[str]], missing: Iterable[str]
    ) -> FlagCoding:
        """Recognise a coding in common use, reading no more batches of cells than that takes."""
        candidates = list(_CODINGS[meaning])
        seen: dict[str, str] = {}
        for cells in batches:
            for cell in cells:
                key = normalize_flag(cell, missing)
                if not (remaining := [coding for coding in candidates if key in coding]):
                    # The cell is reported with its line when it is decoded.
                    return FlagCoding(meaning, candidates[0])
                candidates, seen[key] = remaining, cell
            # In a column with only "yes" and blanks, a blank may mean "no", so read on until a "no" is found.
            is_blank_unclear = seen.get(MISSING_KEY) == "" and 0 not in map(candidates[0].get, seen)
            if len(candidates) == 1 and not is_blank_unclear:
                return FlagCoding(meaning, candidates[0])
        words = [cell for key, cell in seen.items() if key != MISSING_KEY]
        if words:
            description = format_names(words) + (" and blanks" if MISSING_KEY in seen else "")
            raise InputError(
                f"column {quote_text(name)} has only {description}; {_describe_remedy(meaning, name)}"
            )
        return FlagCoding(meaning, candidates[-1])

    @staticmethod
    def from_true_values(
        meaning: str, name: str, true_words: str, batches: Iterable[Iterable[str]], missing: Iterable[str]
    ) -> FlagCoding:
        """Return the coding in which the comma-separated `true_words` are 1 and all other cells are 0."""
        true_keys = {_canonicalize_cell(word) for word in (true_words, *true_words.split(","))}
        false_cells: dict[str, str] = {}
        is_found = False
        for cells in batches:
            is_found = is_found or not true_keys.isdisjoint(map(_canonicalize_cell, cells))
            false_cells |= {
                normalize_flag(cell, missing): cell
                for cell in cells
                if _canonicalize_cell(cell) not in true_keys
            }
            false_cells.pop(MISSING_KEY, None)
            if is_found and false_cells:
                break
        if not is_found:
            reason = f"column {quote_text(name)} never has {quote_text(true_words)}"
            reason += f", only {format_names(list(false_cells.values()), 8)}" if false_cells else ""
            if len(false_cells) > 1:
                raise InputError(f"{reason}; choose among those")
            warn([Message(reason, code="ambiguous_input")])
        # If the column has a word for "no", a blank is a missing value. Otherwise the blank means "no".
        missing_value = math.nan if false_cells and meaning != "below" else 0.0
        return FlagCoding(meaning, {MISSING_KEY: missing_value} | dict.fromkeys(true_keys, 1.0), other=0.0)

    @staticmethod
    def from_value_labels(meaning: str, value_labels: Mapping[str, str]) -> FlagCoding | None:
        """Return the coding of numeric codes whose labels are all known words; None if they are not."""
        for mapping in _CODINGS[meaning]:
            values = {code: mapping.get(normalize_flag(label)) for code, label in value_labels.items()}
            known = {normalize_flag(code): value for code, value in values.items() if value is not None}
            if values and None not in values.values():
                return FlagCoding(meaning, {MISSING_KEY: math.nan} | known)
        return None

    def invert_flags(self) -> FlagCoding:
        flipped = {key: 1 - value for key, value in self.values.items()}
        return FlagCoding(self.meaning, flipped, None if self.other is None else 1 - self.other)

    def decode_cell(self, cell: str | None, missing: Iterable[str]) -> float | None:
        return self.values.get(
            _canonicalize_cell(cell or ""), self.values.get(normalize_flag(cell, missing), self.other)
        )


def decode_flags(cells: Cells, name: str, coding: FlagCoding, missing: tuple[str, ...]) -> Floats:
    """Return 1 for yes, 0 for no and NaN for missing values."""
    labels: list[Any]
    if isinstance(cells, list):
        codes, labels = encode_labels(cells, name)
    elif cells.dtype.is_integer() and not cells.has_nulls() and (cells.min(), cells.max()) == (0, 1):
        codes, labels = cells.to_numpy(), [0, 1]  # the common case, which needs no hash table
    else:
        codes, labels = encode_labels(to_strings(cells), name)
    values = [coding.decode_cell(cell, missing) for cell in (*map(str, labels), "")]
    if None in values:
        code = values.index(None)
        raise RowError(
            describe_unknown_flag(coding.meaning, name, labels[code]), int(np.argmax(codes == code))
        )
    return np.array(values)[codes]


def describe_unknown_flag(meaning: str, name: str, cell: str) -> str:
    """Say what to do about a cell that is neither yes nor no."""
    description, advice = f"{quote_text(cell)} in column {quote_text(name)}", _describe_remedy(meaning, name)
    if meaning in _FLAGS:
        return f"{_FLAGS[meaning]} must be true or false, or the like, and {description} is not; {advice}"
    return f"{description} is not yes or no, true or false, or a count; {advice}"


def _describe_remedy(meaning: str, name: str) -> str:
    example = f"{_FLAGS.get(meaning, '')} {shlex.quote(f'{name:.60}=VALUE')}".lstrip()
    return f"say which value {_DESCRIPTIONS[meaning]}, as in {example}"
