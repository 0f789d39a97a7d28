"""What each Unicode character is to the tokenizer, in a table that fills as characters are met."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

# An entry holds the UTF-8 bytes of the character's normal form, then their number, then these flags.
WIDTH_SHIFT = 32
LETTER = 1 << 40  # joins the letters beside it
GLYPH = 1 << 41  # a word by itself
SYMBOL = 1 << 42  # a word by itself, if punctuation is kept
MARK = 1 << 43  # belongs to the character before it
NEEDS_NORMALIZATION = 1 << 44  # cannot be normalised one character at a time

# Joiners, direction marks, soft hyphens and variation selectors change only how a word is drawn.
_INVISIBLE = re.compile("[\xad\u034f\u061c\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
# Scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han and Yi.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u312f\u31f0-\u31ff\u3400-\ua48f\uf900-\ufaff"
    "\U00020000-\U0003ffff]"
)
_JAMO = re.compile("[\u1100-\u11ff]")  # letters that compose into Korean syllables

TABLE = np.zeros(0x110000, np.uint64)  # 0 until a character is met; threads that race write the same entry


def normalize_text(text: str) -> str:
    """Return the one spelling that represents all of a text's cases and Unicode forms."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold())


def encode_utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode_utf8(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def register_characters(text: str) -> None:
    """Give each of the text's characters its entry."""
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    _register_code_points(set(code_points[TABLE[code_points] == 0].tolist()))


def _register_code_points(code_points: Iterable[int]) -> None:
    for code_point in code_points:
        character = chr(code_point)
        normalized = normalize_text(character)
        in_place = len(normalized) == 1 and len(encode_utf8(normalized)) <= len(encode_utf8(character))
        is_simple = in_place and not _classify_character(normalized) & MARK and not _JAMO.match(normalized)
        output = normalized if is_simple else character
        encoded = int.from_bytes(encode_utf8(output), "little") | len(encode_utf8(output)) << WIDTH_SHIFT
        TABLE[code_point] = encoded | _classify_character(output) | (0 if is_simple else NEEDS_NORMALIZATION)


def _classify_character(character: str) -> int:
    if character == "\0":  # the boundary between two texts is a word of its own
        return GLYPH
    category = unicodedata.category(character)[0]
    if category in "LN" or character == "_":
        return GLYPH if _UNSPACED.match(character) else LETTER
    return {"M": MARK, "P": SYMBOL, "S": SYMBOL}.get(category, 0)


_register_code_points(range(128))
