"""Font fallback for plot text in any script, using the installed fonts."""

from collections.abc import Iterator
from functools import cache

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

DEFAULT_FONT = "DejaVu Sans"  # bundled with matplotlib


def apply_font_fallback(figure: Figure) -> None:
    """Assign fallback fonts to the texts of `figure`, and romanise unsupported characters."""
    for text in _iter_texts(figure):
        if text.get_text().isascii():
            continue
        families = {character: _find_font_family(character) for character in text.get_text()}
        if text.get_parse_math():  # mathtext has no font fallback
            families = {c: name if name == DEFAULT_FONT else None for c, name in families.items()}
        drawable = (
            character if families[character] else anyascii(character)
            for character in text.get_text()
        )
        text.set_text("".join(drawable))
        text.set_fontfamily([*dict.fromkeys([DEFAULT_FONT, *filter(None, families.values())])])


def _iter_texts(figure: Figure) -> Iterator[Text]:
    """Yield the texts that may hold user-supplied names. `findobj` would build every tick."""
    yield from figure.texts
    for legend in figure.legends:
        yield from legend.get_texts()
    for axes in figure.axes:
        yield from (axes.title, *axes.texts)


@cache
def _find_font_family(character: str) -> str | None:
    if character.isascii():
        return DEFAULT_FONT
    weights = {font.name: font.weight for font in font_manager.fontManager.ttflist}
    for family in [DEFAULT_FONT, *sorted(weights)]:
        if family.startswith("Last Resort"):  # has a placeholder glyph for every character
            continue
        weight = "normal" if family == DEFAULT_FONT else weights[family]  # or findfont warns
        file = font_manager.findfont(font_manager.FontProperties(family=[family], weight=weight))
        if font_manager.get_font(file).get_char_index(ord(character)):
            return family
    return None
