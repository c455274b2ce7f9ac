"""From a hypothesis on a page to an upright crop with the signature alone."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from ..ink import compute_ink_threshold
from ..interfaces import GrayscaleImage
from ..preprocessing import clutter_removal
from ..preprocessing.boxes import Box
from ..preprocessing.clutter_removal import Artefact, dilate_mask, select_components
from ..preprocessing.grouping import MIN_MARK_PROBABILITY
from ..preprocessing.network import Mask, segment_page
from ..preprocessing.stage import Page, RefusedPage, build_page
from ..preprocessing.view import View
from .line_stubs import erase_line_stubs
from .outline import MIN_POINT_COUNT, Outline, Points
from .parts import MarkGraph
from .proposals import mask_visible_ink
from .scan import Registration
from .search import Hypothesis, complete_part
from .template import Template

CROP_MARGIN, BOX_MARGIN = 0.15, 0.03  # as fractions of the signature's diagonal
MAX_SLANT = math.radians(20)  # a signature this close to an axis of its page is cleaned unrotated
SEED_RADIUS = 3  # pixels of the crop's view, within which ink belongs to a point of the page
OTHER_AREAS = (28_000, 140_000)  # pixels, at which the network looks for print again
MIN_COVERAGE = 0.8  # of the proposed points; with less, the network may have missed strokes


def compute_box(points: Points, margin: float = BOX_MARGIN) -> Box:
    """Return the bounding box of `points`. `margin` is a fraction of its diagonal."""
    width, height = float(np.ptp(points.real)), float(np.ptp(points.imag))
    padding = 2 + margin * math.hypot(width, height)
    corner = points.real.min() - padding, points.imag.min() - padding
    return Box(*map(round, (*corner, width + 2 * padding, height + 2 * padding)))


class UprightCrop:
    """The surroundings of `outline` in `scan`, rotated clockwise by `angle` radians.

    A multiple of a right angle preserves every pixel.
    """

    def __init__(self, scan: GrayscaleImage, outline: Outline, angle: float) -> None:
        self._phase = complex(np.exp(1j * angle))
        box = compute_box(outline.points * self._phase, CROP_MARGIN)
        self._origin = complex(box.x, box.y)
        # OpenCV's coordinates are those of pixel centres.
        shift = (0.5 + 0.5j) * (self._phase - 1) - self._origin
        cosine, sine = self._phase.real, self._phase.imag
        warp = np.array([[cosine, -sine, shift.real], [sine, cosine, shift.imag]])
        source = compute_box(outline.points, CROP_MARGIN).intersect(Box(0, 0, *scan.shape[::-1]))
        sample = np.ascontiguousarray(scan[source.slices][::4, ::4])
        min_paper_level = min(compute_ink_threshold(sample) + 1, int(sample.max()))
        paper_pixels = sample[sample >= min_paper_level]
        self.paper = int(np.median(paper_pixels))
        size, fill = (box.width, box.height), (self.paper,)
        warped = cv2.warpAffine(scan, warp, size, flags=cv2.INTER_CUBIC, borderValue=fill)
        self.image = np.asarray(warped, np.uint8)

    def to_scan_points(self, points: Points) -> Points:
        """Convert `points` of this crop to coordinates of the scan."""
        return (points + self._origin) / self._phase

    def mask_points(self, points: Points, shape: tuple[int, ...]) -> Mask:
        """Mask the `points` of the scan in a resized copy of this crop that has `shape`."""
        moved, mask = points * self._phase - self._origin, np.zeros(shape, np.bool_)
        cells = np.array([moved.imag, moved.real]).T * np.divide(shape, self.image.shape)
        rows, columns = cells[((cells >= 0) & (cells < shape)).all(axis=1)].astype(np.intp).T
        mask[rows, columns] = True
        return mask


def crop_hypothesis(
    image: GrayscaleImage, template: Template, hypothesis: Hypothesis, printed: Points | None = None
) -> Registration | None:
    """Crop `hypothesis` from `image`, clean it and match it again. Return None if it is blank.

    `printed` has the points of `image` that a coarser view classified as print. They are removed if
    that lowers the cost.
    """
    graph, part, match = hypothesis
    slant = math.remainder(match.angle, math.pi / 2)
    slant *= abs(slant) < MAX_SLANT  # the network knows level print best
    crop = UprightCrop(image, hypothesis.outline, match.angle - slant)
    others = graph.outline.points[~np.isin(graph.outline.marks, list(part))]
    exclusions = [others] if printed is None else [others, np.concatenate([others, printed])]
    results = []
    for page in _iter_cleanings(crop, template, hypothesis.outline.points, exclusions, slant):
        if len(outline := Outline.from_page(page)) >= MIN_POINT_COUNT:
            results.append((template.match_outline(outline, slant).cost, page, outline))
    if not results:
        return None
    cost, page, outline = min(results, key=lambda result: result[0])
    page = replace(page, box=compute_box(crop.to_scan_points(outline.points)))
    if abs(slant) > 1e-6:
        page = replace(page, image=UprightCrop(page.image, outline, slant).image)
    return Registration(page, match.degrees, cost, is_searched=True)


def _iter_cleanings(
    crop: UprightCrop, template: Template, proposed: Points, exclusions: list[Points], slant: float
) -> Iterator[Page]:
    """Yield the signature at the `proposed` points of `crop`, without each of `exclusions`.

    The network runs again, since it is more accurate on a large, upright signature.
    """
    view = View(crop.image, Box(0, 0, *crop.image.shape[::-1]))
    segmentation, shape = view.segmentation, view.segmentation.image.shape
    proposal = crop.mask_points(proposed, shape)
    seeds = dilate_mask(proposal, SEED_RADIUS)
    is_confident = segmentation.handwriting > MIN_MARK_PROBABILITY
    writing = select_components(view.handwriting.labels > 0, seeds | is_confident)
    readings = [writing]
    if dilate_mask(writing, SEED_RADIUS)[proposal].mean() < MIN_COVERAGE:
        readings.append(writing | (mask_visible_ink(segmentation) & seeds))
    clutter = clutter_removal.detect_page_clutter(segmentation) & (Artefact.TEXT | Artefact.LINES)
    masks = [dilate_mask(crop.mask_points(p, shape), SEED_RADIUS) & ~seeds for p in exclusions]
    if Artefact.TEXT in clutter:
        masks.append(masks[-1] | _mask_print_at_other_scales(crop.image, shape))
    for writing, excluded in product(readings, {m.tobytes(): m for m in masks}.values()):
        signature = _select_signature(writing & ~excluded, seeds, crop.image.shape, template, slant)
        if signature is not None:
            removed = clutter | clutter_removal.detect_clutter(segmentation, signature)
            other_ink = excluded | (writing & ~signature)
            cleaned = clutter_removal.extract_signature(
                crop.image, segmentation, signature, removed, other_ink
            )
            if Artefact.LINES in removed:
                cleaned = erase_line_stubs(crop.image, cleaned)
            with suppress(RefusedPage):
                yield build_page(cleaned, removed, view.region, crop.paper)


def _mask_print_at_other_scales(image: GrayscaleImage, shape: tuple[int, ...]) -> Mask:
    """Mask the print in `image`, resized to `shape`. One scale misses some next to a stroke."""
    mask = np.zeros(shape, np.bool_)
    for area in OTHER_AREAS:
        segmentation = segment_page(image, area)
        excess = segmentation.get_probability("text") - 2 * segmentation.handwriting
        mask |= cv2.resize(excess, shape[::-1]) > 0.2
    return mask


def _select_signature(
    writing: Mask, seeds: Mask, shape: tuple[int, ...], template: Template, slant: float
) -> Mask | None:
    """Mask the marks of `writing` that lie on `seeds`, and the adjacent ones that belong to them.

    Both masks are resized copies of an image of `shape`. The result is None if there are too few.
    """
    outline = Outline.from_mask(writing, shape)
    count, components = cv2.connectedComponents(writing.view(np.uint8))
    labels = np.asarray(components, np.intp)
    seeded_areas, areas = (
        np.bincount(labels[m], minlength=count) for m in (writing & seeds, writing)
    )
    marks = outline.marks[(3 * seeded_areas > areas).take(outline.marks)]
    if len(marks) < MIN_POINT_COUNT:
        return None
    part = complete_part(template, MarkGraph(outline), frozenset(marks.tolist()), slant)
    return np.isin(labels, list(part))
