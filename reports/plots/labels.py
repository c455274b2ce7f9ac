"""Row names as plot text. Only a study's explicit LaTeX name is parsed, and needs no TeX."""

import re
import textwrap
from contextlib import suppress

from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

from bench.io.text import replace_control_characters

from ..views import get_segments
from .font_subset import SUBSET_FONT

MATH = re.compile(r"((?<!\\)\$.+?(?<!\\)\$)")
# Only the citing document knows a citation's number, so a plot omits it.
CITATION = re.compile(r"[~\s]*\\\w*cite\w*\*?(\[[^]]*\])*\{[^}]*\}")
MATH_FONTS = {"textbf": "mathbf", "textit": "mathit", "emph": "mathit", "texttt": "mathtt"}
FONT_COMMAND = re.compile(
    rf"{MATH.pattern}|\\({'|'.join(MATH_FONTS)}|textsc|textrm)\{{([^{{}}]*)\}}"
)
REPLACEMENTS = {"---": "\N{EM DASH}", "--": "\N{EN DASH}", "~": " ", "\\ ": " ", "\\,": " "}


def wrap_text(text: str, width: int) -> str:
    """Wrap the literal `text` at `width` characters."""
    return textwrap.fill(replace_control_characters(text), width)


def set_name(label: Text, name: str, width: int) -> None:
    """Set `label` to `name`, wrapped at `width`. Unsupported LaTeX gives the plain name."""
    label.set_text(wrap_text(name, width))
    segments = get_segments(name)
    if not any(is_latex for _, is_latex in segments):
        return
    with suppress(ValueError):
        source = "".join(
            _convert_latex(text) if is_latex else text.replace("$", r"\$")
            for text, is_latex in segments
        )
        source = replace_control_characters(source)
        MathTextParser("path").parse(source)
        formulas = iter(MATH.findall(source))
        wrapped = textwrap.fill(MATH.sub(_make_placeholder, source), width, break_long_words=False)
        label.set(text=re.sub("\0\1*", lambda _: next(formulas), wrapped), parse_math=True)
        # mathtext has no font fallback, so it needs the whole font.
        label.set_fontfamily([name for name in label.get_fontfamily() if name != SUBSET_FONT])


def _make_placeholder(formula: re.Match[str]) -> str:
    """Return an unbreakable string with about as many characters as `formula` renders."""
    return "\0" + "\1" * len(re.sub(r"\\[a-zA-Z]+|[${}^_ ]", "", formula[0]))


def _convert_latex(source: str) -> str:
    """Convert `source` to mathtext. Raise ValueError for an unsupported text-mode command."""
    parts = MATH.split(FONT_COMMAND.sub(_convert_font, CITATION.sub("", source)))
    for index in range(0, len(parts), 2):  # the odd indices are formulas
        text = parts[index]
        if re.search(r"\\[^&%#_${} ,]", text):
            raise ValueError(f"unsupported command in {source!r}")
        for old, new in REPLACEMENTS.items():
            text = text.replace(old, new)
        parts[index] = re.sub(r"\\([&%#_{}])|[{}]", r"\1", text)
    return "".join(parts)


def _convert_font(match: re.Match[str]) -> str:
    """Set each word of a font command in the equivalent math font, if there is one."""
    formula, command, text = match.groups()
    if formula:  # mathtext parses the commands inside it
        return formula
    if command not in MATH_FONTS or "$" in text:
        return text
    return re.sub(r"(?<![\\\w])[^\W_]+", rf"$\\{MATH_FONTS[command]}{{\g<0>}}$", text)
