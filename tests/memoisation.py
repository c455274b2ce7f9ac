"""In-memory caches for pure, expensive functions that many tests call on the same pixels.

Each wrapper calls the real function on a miss. Worker processes and subprocesses are unaffected.
"""

from dataclasses import replace
from functools import lru_cache, wraps
from pathlib import Path

from bench.data import image_metadata
from bench.data.synthetic import SyntheticSource
from bench.ink import SegmentedImage
from bench.preprocessing.decoding import hash_pixels, read_grayscale
from bench.preprocessing.stage import clean_page
from bench.registration import scan as registration_input

_generate_image = lru_cache(maxsize=2048)(SyntheticSource.read_image)
_unchanged_pages = {}  # by pixel hash; each `Page` is stored without its image


@wraps(SyntheticSource.read_image)
def _read_synthetic_image(source, path):
    return _generate_image(source, path).copy()


def _clean_page(image, box=None):
    """Call `clean_page`, unless it has already returned the same pixels unchanged."""
    scan = read_grayscale(Path(image)) if isinstance(image, str | Path) else image
    if box is not None or isinstance(scan, SegmentedImage):
        return clean_page(scan, box)
    if page := _unchanged_pages.get(key := hash_pixels(scan)):
        return replace(page, image=scan)
    page = clean_page(scan)
    if page.image is scan:
        _unchanged_pages[key] = replace(page, image=None)
    return page


def install_memoisation(patch):
    """Install the wrappers with `patch`, a `pytest.MonkeyPatch`."""
    patch.setattr(SyntheticSource, "read_image", _read_synthetic_image)
    for module in (image_metadata, registration_input):
        patch.setattr(module, "clean_page", _clean_page)
