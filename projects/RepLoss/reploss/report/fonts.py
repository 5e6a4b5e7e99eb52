"""Finds installed fonts for the letters that matplotlib's own lacks, such as Chinese."""

import logging
from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

NO_FONT = (
    "no installed font has all the letters of {}; install one that does, such as Noto Sans CJK for Chinese"
)


def undrawable(text: str) -> set[str]:
    """The letters that no installed font has."""
    return {letter for letter in _lacking(text) if _family_with(letter) is None}


def make_legible(figure: Figure) -> None:
    """Give each text the fonts that it needs. A letter that none has becomes its code, with a warning."""
    illegible = set()
    for text in figure.findobj(Text):
        words = text.get_text()
        if lacking := _lacking(words):
            families = sorted(filter(None, set(map(_family_with, lacking))))
            text.set_fontfamily([*text.get_fontfamily(), *families])
            if missing := undrawable(words):
                illegible.add(repr(words))
                text.set_text(words.translate({ord(letter): ascii(letter)[1:-1] for letter in missing}))
    if illegible:
        logging.getLogger(__name__).warning(
            "The plot shows codes: %s", NO_FONT.format(", ".join(sorted(illegible)))
        )


def _lacking(text: str) -> set[str]:
    if text.isascii():
        return set()
    paths = [
        font_manager.findfont(font_manager.FontProperties(family=[name])) for name in rcParams["font.family"]
    ]
    fonts = list(map(font_manager.get_font, paths))
    return {
        letter for letter in set(text) - {"\n"} if not any(font.get_char_index(ord(letter)) for font in fonts)
    }


@cache
def _family_with(letter: str) -> str | None:
    for font in _installed():
        if font.get_char_index(ord(letter)):
            font_manager.fontManager.addfont(str(font.fname))
            return font.family_name
    return None


@cache
def _installed() -> list[FT2Font]:
    """Read afresh, since matplotlib's stored list misses a font installed after its first run."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        # Last Resort has every letter, as a box.
        if font.scalable and "lastresort" not in font.family_name.replace(" ", "").lower():
            fonts.append(font)
    return sorted(fonts, key=lambda font: (font.style_name != "Regular", "Sans" not in font.family_name))
