"""Detection of clutter on a page, and removal of everything except the signature."""

from enum import IntFlag
from typing import cast

import cv2
import numpy as np

from ..interfaces import GrayscaleImage
from .network import CLUTTER_CLASSES, Mask, PixelMap, Segmentation
from .straight_lines import is_spanning_line, is_tight_crop

LIGHTING_TOLERANCE = 0.07  # relative variation of the paper's brightness on an evenly lit page
MIN_CONTRAST = 0.35  # relative to the ink; no method treats a fainter mark as ink
MIN_CLUTTER_PROBABILITY = 0.8
MIN_CLUTTER_FRACTION = 0.03  # of the signature's area; less does not trigger cleaning
MIN_SPECK_COUNT = 4  # outside the bounding box of the writing
MIN_CLUTTER_AREA = 200  # pixels of one kind of clutter on a whole page
# A line beyond this darkness ratio to the ink, or its inverse, is another pen.
TONE_RATIO_LIMIT = 0.7
MAX_DOT_GAP = 16  # pixels at the network's resolution, between a stroke and its dot


class Artefact(IntFlag):
    """The kinds of artefact that the page stage can remove."""

    NOTHING = 0
    DARK_GROUND = 1
    UNEVEN_LIGHT = 2
    EDGES = 4
    LINES = 8
    SPECKS = 16
    TEXT = 32

    def words(self) -> list[str]:
        """Return the name of each flag that is set, such as `uneven light`."""
        return [str(kind.name).lower().replace("_", " ") for kind in self]


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Return `mask` widened by `radius` pixels on each side."""
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    return cv2.dilate(mask.view(np.uint8), kernel).view(np.bool_)


def _compute_contrast(segmentation: Segmentation, signature: Mask) -> PixelMap:
    """Return each pixel's darkness, scaled so that paper noise is 0 and the writer's ink is 1."""
    paper = segmentation.darkness[::4, ::4][~signature[::4, ::4]]
    noise_level = float(np.median(paper)) if len(paper) else 0
    ink = float(np.quantile(segmentation.darkness[signature], 0.9))
    return (segmentation.darkness - noise_level) / max(ink - noise_level, 0.01)


def select_components(mask: Mask, seeds: Mask) -> Mask:
    """Return the connected components of `mask` that contain any of `seeds`."""
    count, components = cv2.connectedComponents(mask.view(np.uint8))
    labels = np.asarray(components, np.intp)
    is_seeded = np.bincount(labels[seeds & mask], minlength=count) > 0
    return np.asarray(is_seeded[labels])


def _count_components(mask: Mask) -> int:
    return cv2.connectedComponents(mask.view(np.uint8))[0] - 1


def detect_page_clutter(segmentation: Segmentation) -> Artefact:
    """Return each kind of clutter that `segmentation` contains anywhere."""
    areas = np.count_nonzero(segmentation.clutter > 0.6, axis=(1, 2))
    present = (
        kind for kind, area in zip(CLUTTER_CLASSES, areas, strict=True) if area > MIN_CLUTTER_AREA
    )
    return Artefact(sum(Artefact[kind.upper()] for kind in present))


def detect_clutter(segmentation: Segmentation, signature: Mask) -> Artefact:
    """Return the clutter that is present besides `signature` with high confidence.

    The network can misclassify part of a stroke as print. So a mark that touches the signature is
    no evidence, unless it is a line that the writer's pen cannot have drawn.
    """
    contrast = _compute_contrast(segmentation, signature)
    visible = contrast > MIN_CONTRAST
    near, far = dilate_mask(signature, 1), ~dilate_mask(signature, MAX_DOT_GAP)
    ink = visible & signature
    off_page = segmentation.get_probability("edges") > 0.5
    eligible = (segmentation.handwriting < 0.1) & ~near
    lines, text, _, specks = (segmentation.clutter > MIN_CLUTTER_PROBABILITY) & eligible
    lines &= visible
    detached = visible & ~select_components(visible, signature)
    # A tabletop is too wide to count as a mark, so it appears as dim paper.
    brightest = np.quantile(segmentation.paper[::3, ::3], 0.99)
    dim = segmentation.paper < (1 - LIGHTING_TOLERANCE) * brightest
    evidence = {
        Artefact.LINES: lines
        if _is_printed_line(segmentation, lines & ~detached, ink)
        else lines & detached,
        Artefact.TEXT: text & detached & (not _is_aligned_with_ink(text & visible, ink)),
        Artefact.EDGES: off_page & ~near & (detached | dim),
        Artefact.SPECKS: specks & detached & far,
    }
    min_area = MIN_CLUTTER_FRACTION * np.count_nonzero(ink)
    removed = Artefact(sum(k for k, mask in evidence.items() if np.count_nonzero(mask) > min_area))
    # A speck outside the writing is tiny, but enlarges the box that a method crops to.
    speck_threshold = segmentation.get_probability("text").clip(0.2)
    is_speck = segmentation.get_probability("specks") > speck_threshold
    specks_outside = (contrast > MIN_CONTRAST / 2) & is_speck
    left, top, width, height = cv2.boundingRect(signature.view(np.uint8))
    specks_outside[top : top + height, left : left + width] = False
    if _count_components(specks_outside & ~off_page & far) >= MIN_SPECK_COUNT:
        removed |= Artefact.SPECKS
    if np.mean(dim & ~dilate_mask(off_page | signature, 4)) > 0.02:
        removed |= Artefact.UNEVEN_LIGHT
    return removed


def _is_printed_line(segmentation: Segmentation, lines: Mask, ink: Mask) -> bool:
    """Return whether `lines`, which touch the writer's `ink`, cannot be the writer's strokes."""
    if not lines.any() or not ink.any():
        return False
    line_tone, ink_tone = (np.quantile(segmentation.darkness[mask], 0.9) for mask in (lines, ink))
    is_other_tone = not TONE_RATIO_LIMIT < line_tone / ink_tone < 1 / TONE_RATIO_LIMIT
    criteria = is_spanning_line(lines, ink), is_other_tone
    return all(criteria) if is_tight_crop(ink) else any(criteria)


def _is_aligned_with_ink(text: Mask, ink: Mask) -> bool:
    """Return whether `text` has the row and height of `ink`, as a neatly written word does."""
    if not text.any() or not ink.any():
        return False
    text_rows, ink_rows = np.nonzero(text)[0], np.nonzero(ink)[0]
    shift, spread = text_rows.mean() - ink_rows.mean(), text_rows.std() - ink_rows.std()
    return bool(abs(shift) < ink_rows.std() and abs(spread) < ink_rows.std() / 2)


def _compute_keep_mask(segmentation: Segmentation, signature: Mask, removed: Artefact) -> Mask:
    """Mask the signature, its anti-aliased edges, and adjacent marks that may be handwriting."""
    visible = _compute_contrast(segmentation, signature) > MIN_CONTRAST
    probabilities = segmentation.clutter.copy()
    probabilities[[Artefact[kind.upper()] not in removed for kind in CLUTTER_CLASSES]] = 0
    lines, touching = (
        probabilities[CLUTTER_CLASSES.index("lines")],
        select_components(visible, signature),
    )
    touching_lines = (lines > 0.5) & touching & ~signature
    if not _is_printed_line(segmentation, touching_lines, visible & signature):
        # Erase a printed box, but not a straight stroke inside.
        lines[dilate_mask(touching, 1)] = 0
    probability = probabilities.max(axis=0)
    clutter = probability > 0.5
    uncertain = (segmentation.handwriting > 0.03) | (segmentation.clutter.max(axis=0) > 0.5)
    marks = signature | (segmentation.handwriting > 0.35) | (visible & uncertain & ~clutter)
    gap = MAX_DOT_GAP // 3 if Artefact.SPECKS in removed else MAX_DOT_GAP
    dots = marks & dilate_mask(signature, gap) & ~select_components(marks, probability > 0.3)
    strokes = marks & select_components(dilate_mask(marks, 1), signature | dots)
    return strokes | (dilate_mask(strokes, 1) & ~clutter)


def _estimate_lighting(segmentation: Segmentation, keep_mask: Mask) -> PixelMap:
    """Estimate the paper's brightness from the unmarked pixels nearby."""
    marked = dilate_mask(keep_mask | (segmentation.clutter.max(axis=0) > 0.5), 1)
    weight = np.where(marked, np.float32(1e-4), np.float32(1))
    paper = np.where(marked, segmentation.paper, segmentation.image)
    return cast(
        PixelMap, cv2.GaussianBlur(paper * weight, (0, 0), 3) / cv2.GaussianBlur(weight, (0, 0), 3)
    )


def extract_signature(
    image: GrayscaleImage,
    segmentation: Segmentation,
    signature: Mask,
    removed: Artefact,
    other_ink: Mask | None = None,
) -> GrayscaleImage:
    """Replace all of `image` except `signature` with uniform paper.

    If `removed` includes UNEVEN_LIGHT, the lighting is divided out and the paper becomes white.
    Otherwise the signature's pixels are unchanged. Adjacent marks are kept, unless they are in
    `other_ink`.
    """
    keep_mask, size = _compute_keep_mask(segmentation, signature, removed), image.shape[::-1]
    lighting = _estimate_lighting(segmentation, keep_mask)
    if other_ink is not None:
        keep_mask &= ~dilate_mask(other_ink, 2) | dilate_mask(signature, 1)
    if Artefact.UNEVEN_LIGHT in removed:
        paper = 255
        image = cast(
            GrayscaleImage,
            cv2.divide(image, cv2.resize(lighting.clip(1), size), scale=255, dtype=cv2.CV_8U),
        )
    else:
        paper = round(float(np.median(lighting[keep_mask])))
    return np.where(cv2.resize(keep_mask * np.uint8(255), size) > 110, image, np.uint8(paper))
