"""An ASCII subset of matplotlib's default font, with which a plot renders almost twice as fast.

The whole font has 6,000 glyphs, and matplotlib parses its tables again for every PDF.
"""

import io
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager

from bench.io.files import replace_file

DEFAULT_FONT_FILE = "DejaVuSans.ttf"
SUBSET_FONT = "sigbench ASCII"
CODE_POINTS = (*range(32, 127), ord("\N{MINUS SIGN}"))
FAMILY_NAME_IDS = (1, 16)  # in a font's `name` table


def get_font_families() -> list[str]:
    """Return `font.family`, preceded by the subset unless the user has configured another font."""
    families = list(matplotlib.rcParams["font.family"])
    file = Path(font_manager.findfont(font_manager.FontProperties()))
    is_default = file.name == DEFAULT_FONT_FILE
    return [SUBSET_FONT, *families] if is_default and _register_subset(str(file)) else families


@cache
def _register_subset(font_file: str) -> bool:
    """Register the subset of `font_file`. Return False if matplotlib's cache cannot hold it."""
    path = Path(matplotlib.get_cachedir(), f"sigbench-ascii-{matplotlib.__version__}.ttf")
    try:
        if not path.exists():
            replace_file(path, _build_subset(font_file))
        font_manager.fontManager.addfont(path)
    except OSError, RuntimeError:  # the latter for a corrupt file
        return False
    return True


def _build_subset(font_file: str) -> bytes:
    from fontTools import subset

    options = subset.Options(glyph_names=True, notdef_outline=True, name_IDs=["*"])
    options.drop_tables += ["FFTM", "MATH"]
    font, subsetter = subset.load_font(font_file, options), subset.Subsetter(options)
    subsetter.populate(unicodes=CODE_POINTS)
    subsetter.subset(font)
    for record in font["name"].names:
        if record.nameID in FAMILY_NAME_IDS:
            record.string = SUBSET_FONT
    font.save(buffer := io.BytesIO())
    return buffer.getvalue()
