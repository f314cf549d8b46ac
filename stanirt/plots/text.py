"""Wrap, escape and select fonts for labels, so that they are rendered verbatim."""

import textwrap
import unicodedata
from functools import cache

import matplotlib
from matplotlib import font_manager

JAPANESE_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans JP",
    "Hiragino Sans",
    "Yu Gothic",
    "Meiryo",
    "IPAexGothic",
    "IPAGothic",
    "TakaoGothic",
    "Arial Unicode MS",
)


def compute_text_width(text: str) -> int:
    """Return the width of the longest line in columns. A wide East Asian character takes two."""
    return max(sum(map(_get_character_width, line)) for line in text.split("\n"))


def format_label(label: object, max_width: int = 40) -> str:
    """Wrap a label to `max_width` columns and at most three lines, and escape mathtext."""
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    width = compute_text_width(text)
    if width > max_width:
        # textwrap counts characters, so convert the limit from columns.
        characters_per_line = max_width * len(text) // max(len(text), width)
        lines = textwrap.wrap(text, max(4, characters_per_line))
        if len(lines) > 3:
            lines = [*lines[:2], f"…{lines[-1]}"]
        text = "\n".join(lines)
    return text.replace("$", r"\$")


def list_font_families() -> list[str]:
    """Return matplotlib's configured font families, followed by fallbacks for Japanese."""
    return [*matplotlib.rcParams["font.family"], *_find_japanese_fonts()]


def _get_character_width(character: str) -> int:
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


@cache
def _find_japanese_fonts() -> list[str]:
    installed_fonts = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in JAPANESE_FONTS if name in installed_fonts]
