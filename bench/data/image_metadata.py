"""Per-image metadata: hashes, size, intensities, thumbnail and the kinds of removed clutter."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from ..ink import compute_centroid_and_radius, find_ink, scale_image
from ..interfaces import GrayscaleImage
from ..preprocessing.decoding import InvalidImageError, hash_pixels
from ..preprocessing.stage import Page, clean_page, wrap_scan
from .pins import is_pinned

THUMBNAIL_SIZE = 32

METADATA_DTYPE = np.dtype(
    [
        ("scan_hash", "S32"),  # of the pixels in the file
        ("hash", "S32"),  # of the pixels that methods get
        ("removed", "u1"),
        ("height", "i4"),
        ("width", "i4"),
        ("paper", "f4"),
        ("tone", "f4"),
        ("pen", "f4"),
        ("extent", "f4"),  # the diagonal of the ink's box
        ("thumbnail", "u1", (THUMBNAIL_SIZE**2,)),
    ]
)


def try_compute_metadata(
    read: Callable[[], GrayscaleImage], skip_preprocessing: bool = False
) -> NDArray[np.void] | str:
    """Return a metadata row for the scan that `read` returns, or the reason it is unusable.

    A pinned scan bypasses the page stage, as does any with `skip_preprocessing`.
    """
    try:
        scan = read()
        scan_hash = hash_pixels(scan)
        page = wrap_scan(scan) if skip_preprocessing or is_pinned(scan_hash) else clean_page(scan)
    except InvalidImageError as error:
        return str(error)
    return np.array([_build_row(scan, scan_hash, page)], METADATA_DTYPE)


def _build_row(scan: GrayscaleImage, scan_hash: str, page: Page) -> tuple[object, ...]:
    hashes = scan_hash, hash_pixels(page.image) if page.removed else scan_hash
    ink = find_ink(page.image, page.threshold)
    measurements = page.paper, page.tone, page.pen, np.hypot(*ink.shape)
    return *hashes, int(page.removed), *scan.shape, *measurements, make_thumbnail(ink).ravel()


def make_thumbnail(ink: GrayscaleImage) -> GrayscaleImage:
    """Normalise `ink` by its moments, to be robust to margins, scale and dust."""
    ink = scale_image(ink, min(1, 256 / max(ink.shape)))
    row, column, _ = compute_centroid_and_radius(ink)
    moments = cv2.moments(ink)
    side = 4 * THUMBNAIL_SIZE
    scale_y, scale_x = (
        side / (4.5 * max((moments[name] / max(moments["m00"], 1)) ** 0.5, 1))
        for name in ("mu02", "mu20")
    )
    shift_x, shift_y = side / 2 - scale_x * column, side / 2 - scale_y * row
    warp = np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y]])
    warped = cv2.warpAffine(ink, warp, (side, side))
    thumbnail = cv2.resize(warped, (THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail * (255 / max(int(thumbnail.max()), 1)), np.uint8)
