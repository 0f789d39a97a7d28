"""Text for matplotlib: shown as typed, in a font that has its characters."""

import textwrap
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from matplotlib import font_manager

from posterity.display.terminal import escape_controls, shorten_text

if TYPE_CHECKING:
    from matplotlib.axis import Axis


TEXT_COLOR, MUTED_TEXT_COLOR = "#1f2933", "#5f6b78"
MAX_TICK_WIDTH = 32
_FONT = "DejaVu Sans"  # comes with matplotlib


def prepare_texts(texts: Iterable[object], *, width: int = 60, lines: int = 1) -> tuple[list[str], list[str]]:
    """Return the escaped texts, in at most `lines` lines of `width` columns, and their font families.

    A character that no installed font has is written as its code point, which unlike an empty box keeps
    labels apart.
    """
    escaped = [shorten_text(escape_controls(text), width * lines) for text in texts]
    families = {char: _find_font_family(char) for char in sorted(set("".join(escaped))) if not char.isascii()}
    replacements = {
        ord(char): _format_code_point(char) for char, family in families.items() if family is None
    }
    escaped = [shorten_text(text.translate(replacements), width * lines) for text in escaped]
    if lines > 1:
        escaped = [textwrap.fill(text, width) for text in escaped]
    required_families = dict.fromkeys([_FONT, *filter(None, families.values())])
    return [text.replace("$", r"\$") for text in escaped], list(required_families)


def prepare_label(text: str, *, width: int, lines: int = 2, **style: Any) -> tuple[str, dict[str, Any]]:
    """Return one escaped text and its matplotlib keywords."""
    [text], families = prepare_texts([text], width=width, lines=lines)
    return text, {"fontfamily": families, "color": TEXT_COLOR, "usetex": False, **style}


def set_ticks(axis: Axis, positions: Iterable[float], texts: Iterable[object], **style: Any) -> None:
    """Replace the ticks of `axis` with `texts` at `positions`."""
    labels, families = prepare_texts(texts, width=style.pop("width", MAX_TICK_WIDTH))
    axis.set_ticks(list(positions), labels, fontfamily=families, usetex=False, **style)
    axis.set_ticks([], minor=True)


def _format_code_point(char: str) -> str:
    return "" if unicodedata.category(char) == "Cf" else f"<{ord(char):04X}>"


@cache
def _find_font_family(char: str) -> str | None:
    for family in _list_font_families():
        if ord(char) in _read_code_points(family):
            return family
    return None


@cache
def _list_font_families() -> list[str]:
    """Return the installed families that have a regular face: `_FONT` first, then the sans-serif ones."""
    names = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
    }
    return sorted(names, key=lambda name: (name != _FONT, "Sans" not in name, "Mono" in name, name))


@cache
def _read_code_points(family: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    except OSError, RuntimeError:  # damaged, or removed since matplotlib listed it
        return frozenset()
    return frozenset(font.get_charmap())
