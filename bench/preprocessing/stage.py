"""The page stage: from a scan or a photo to the signature alone, dark on clean paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ..ink import SegmentedImage, compute_ink_threshold, estimate_paper_level, scale_image
from ..interfaces import GrayscaleImage
from .bold_crops import compute_border_mean, is_bold_crop
from .boxes import Box
from .clutter_removal import Artefact as Artefact
from .clutter_removal import extract_signature
from .contours import measure_pen_width
from .decoding import InvalidImageError, read_grayscale
from .localisation import RefusedPage as RefusedPage
from .localisation import find_signature
from .view import View

MIN_CONTRAST = 16  # grey levels between ink and paper
MIN_INK_AREA = 16  # pixels


@dataclass(frozen=True)
class Page:
    """A signature, dark on clean paper. If nothing was removed, `image` is the scan itself."""

    image: GrayscaleImage
    removed: Artefact
    box: Box  # where the signature lies in the scan
    pen: float  # the strokes' mean width in pixels
    tone: float  # the ink's mean grey
    paper: int  # the paper's grey in the scan
    threshold: int  # the maximum grey in `image` that is ink
    origin: tuple[int, int] = (0, 0)  # x and y in the scan of the top left corner of `image`


def clean_page(image: GrayscaleImage | str | Path, box: Sequence[int] | None = None) -> Page:
    """Find the one signature on a page, and remove everything else.

    Args:
        image: A file, or an array of 8-bit grey pixels.
        box: X, Y, width and height in pixels. Only this part of the page is read.

    Raises:
        RefusedPage: The page contains no handwriting, or several pieces of it.
        InvalidImageError: The file cannot be read. It is the base class of RefusedPage.
    """
    scan = read_grayscale(Path(image)) if isinstance(image, str | Path) else image
    if not (isinstance(scan, np.ndarray) and scan.ndim == 2 and scan.dtype == "u1" and scan.size):
        raise InvalidImageError(
            "a page must be a file, or a two-dimensional array of 8-bit grey pixels"
        )
    bounds = Box(0, 0, scan.shape[1], scan.shape[0])
    region = bounds if box is None else Box(*map(int, box)).intersect(bounds)
    if not region.width or not region.height:
        raise RefusedPage(f"the box lies outside its {bounds.width} x {bounds.height} pixels")
    original = scan if region == bounds else scan[region.slices].copy()
    if isinstance(scan, SegmentedImage):  # another program's preprocessing has already cleaned it
        return wrap_scan(original)

    (view, removed), paper = open_overview(scan, region), estimate_paper_level(original)
    if not removed and is_bold_crop(view.segmentation):
        page = build_page(original, removed, region, paper)
        ink_box = Box(*cv2.boundingRect((original <= page.threshold).view(np.uint8)))
        return replace(page, box=ink_box.translate(*region[:2]), origin=region[:2])
    # An explicit `box` defines one signature, so larger gaps are allowed within it.
    view, signature = find_signature(view, gap_factor=1 if box is None else 2)
    removed |= view.detect_clutter(signature)
    if not removed:
        signature_box = view.get_box(signature).intersect(region)
        return replace(build_page(original, removed, signature_box, paper), origin=region[:2])
    for _ in range(2):  # the first zoom may show that the signature extends beyond its box
        if not (zoomed := view.zoom_in(signature, region)):
            break
        view, signature = zoomed
        removed |= view.detect_clutter(signature)
    mask = view.handwriting.get_mask(signature)
    isolated_image = extract_signature(
        view.scan[view.region.slices], view.segmentation, mask, removed
    )
    page = build_page(isolated_image, removed, view.get_box(signature).intersect(region), paper)
    return replace(page, origin=view.region[:2])


def open_overview(scan: GrayscaleImage, region: Box) -> tuple[View, Artefact]:
    """Return a view of `region` with dark ink, and DARK_GROUND if `scan` was inverted for it."""
    view = View(scan, region)
    if _is_possibly_inverted(view.segmentation.image) and not is_bold_crop(view.segmentation):
        inverted = View(255 - scan, region)
        if inverted.handwriting.length >= view.handwriting.length:
            return inverted, Artefact.DARK_GROUND
    return view, Artefact.NOTHING


def wrap_scan(scan: GrayscaleImage) -> Page:
    """Wrap `scan` as a Page without preprocessing. Raise RefusedPage if it is blank."""
    return build_page(
        scan, Artefact.NOTHING, Box(0, 0, *scan.shape[::-1]), estimate_paper_level(scan)
    )


def _is_possibly_inverted(image: GrayscaleImage) -> bool:
    """Return whether the thin marks on a dark page are mostly lighter than their background."""
    if estimate_paper_level(image) >= 200:
        return False
    is_light = image > compute_ink_threshold(image)
    if is_light.mean() > 0.45 and compute_border_mean(is_light) > 0.6:
        return False  # the light marks are the gaps between bold strokes
    downscaled = scale_image(image, 0.5)
    marks = downscaled.astype(np.float32) - cv2.medianBlur(downscaled, 11)
    return bool((marks * marks * marks).sum() > 0)


def build_page(image: GrayscaleImage, removed: Artefact, box: Box, paper: int) -> Page:
    """Measure the ink of the cleaned `image`. Raise RefusedPage if it is blank."""
    threshold = compute_ink_threshold(image)
    mask = np.asarray(cv2.threshold(image, threshold, 1, cv2.THRESH_BINARY_INV)[1], np.uint8)
    area = cv2.countNonZero(mask)
    if area < MIN_INK_AREA or area == image.size:
        raise RefusedPage("blank: no ink found")
    tone = cv2.sumElems(image * mask)[0] / area  # five times as fast as a masked cv2.mean
    background = (cv2.sumElems(image)[0] - tone * area) / (image.size - area)
    if background - tone < MIN_CONTRAST:
        raise RefusedPage("blank, or the ink is too faint to tell from the paper")
    return Page(image, removed, box, measure_pen_width(mask), tone, paper, threshold)
