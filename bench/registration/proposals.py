"""The candidates: everything on a page that might be handwriting."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ..ink import resized
from ..interfaces import GrayscaleImage
from ..preprocessing.boxes import Box
from ..preprocessing.clutter_removal import dilate_mask, select_components
from ..preprocessing.localisation import PAGE_AREA
from ..preprocessing.network import Mask, PixelMap, Segmentation
from ..preprocessing.stage import open_overview
from ..preprocessing.view import SIGNATURE_AREA, View
from .outline import MIN_POINT_COUNT, Outline, Points
from .parts import MarkGraph
from .search import PartIndex

MAX_TRACING_FACTOR = 2  # of the view's resolution
MIN_UNCERTAIN_FRACTION = 0.1  # of the handwriting's area; less is not searched
MIN_DARKNESS = 0.07  # above the paper's noise, as a fraction of its brightness
MIN_RELATIVE_DARKNESS = 0.45  # of the darkest pixel nearby, which excludes a stroke's blur
MAX_PRINT_SIZE_RATIO = 1.3  # a printed mark's shorter side, over the 90th percentile on its page
MAX_MARK_COUNT = 1500  # only the largest are searched


class Layer(NamedTuple):
    """The candidates in one selection of a view's ink."""

    parts: PartIndex
    is_handwriting: bool  # the network classified all of it so
    printed: Points  # the points of the scan that the view shows as print


class ScanInk:
    """The candidates in `scan` at two resolutions. They do not depend on the references."""

    def __init__(self, scan: GrayscaleImage) -> None:
        self._bounds = Box(0, 0, *scan.shape[::-1])
        overview, self.inversion = open_overview(scan, self._bounds)
        self.image = overview.scan  # with dark ink
        self.overview_layers = list(_iter_layers(overview))

    @cached_property
    def page_layers(self) -> list[Layer]:
        """The candidates at the resolution that suits a small signature on a whole page."""
        return list(_iter_layers(View(self.image, self._bounds, PAGE_AREA)))


def _iter_layers(view: View) -> Iterator[Layer]:
    printed = _locate_print(view)
    for index, outline in enumerate(_trace_ink(view)):
        if len(outline) >= MIN_POINT_COUNT:
            graph = MarkGraph(outline)
            yield Layer(PartIndex(graph, graph.list_parts()), index == 0, printed)


def _trace_ink(view: View) -> list[Outline]:
    """Return the outline of the handwriting in `view`, and then some with uncertain ink too.

    The network can take a neat, faint or sideways signature for print, and a long stroke for a
    line. Its masks only select the ink, which is traced at a higher resolution, since the letters
    of a small signature merge.
    """
    segmentation, handwriting = view.segmentation, view.handwriting.labels > 0
    additions = [_mask_uncertain_ink(segmentation)]
    if handwriting.size < 2 * SIGNATURE_AREA:  # on a page, ruled lines would join everything
        additions.append(select_components(mask_visible_ink(segmentation), handwriting))
    is_new, min_area = ~dilate_mask(handwriting, 1), MIN_UNCERTAIN_FRACTION * handwriting.sum()
    masks = [handwriting]
    masks += [
        handwriting | (each & is_new) for each in additions if (each & is_new).sum() > min_area
    ]
    factor = np.clip((view.scan.size / handwriting.size) ** 0.5, 1, MAX_TRACING_FACTOR)
    shape = np.multiply(handwriting.shape, factor)
    image = resized(view.scan, *shape)
    paper = cv2.resize(segmentation.paper, image.shape[::-1])
    is_ink = _threshold_darkness((paper - image) / (paper + 4))
    selections = (resized(mask * np.uint8(255), *shape) > 60 for mask in masks)
    return [Outline.from_mask(is_ink & selection, view.scan.shape) for selection in selections]


def _locate_print(view: View) -> Points:
    """Return the points of the scan that `view` shows as print."""
    segmentation = view.segmentation
    is_print = (segmentation.get_probability("text") > 0.5) & (segmentation.handwriting < 0.5)
    cells = np.argwhere(is_print & (segmentation.darkness > MIN_DARKNESS)) + 0.5
    rows, columns = (cells * np.divide(view.scan.shape, is_print.shape)).T
    return np.asarray(columns + 1j * rows, np.complex64)


def mask_visible_ink(segmentation: Segmentation) -> Mask:
    """Mask the marks in `segmentation`, except the surroundings of the sheet."""
    is_on_sheet = segmentation.get_probability("edges") < 0.5
    return np.asarray(_threshold_darkness(segmentation.darkness) & is_on_sheet)


def _threshold_darkness(darkness: PixelMap) -> Mask:
    darkness = darkness - np.median(darkness[::8, ::8])
    peaks = cv2.dilate(darkness, np.ones((5, 5), np.uint8))
    return np.asarray(darkness > np.maximum(MIN_DARKNESS, MIN_RELATIVE_DARKNESS * peaks))


def _mask_uncertain_ink(segmentation: Segmentation) -> Mask:
    """Mask the visible ink, except for lines and the page's body text."""
    visible = mask_visible_ink(segmentation) & (segmentation.get_probability("lines") < 0.5)
    count, components, stats, _ = cv2.connectedComponentsWithStats(visible.view(np.uint8))
    labels, areas = np.asarray(components, np.intp), stats[:, cv2.CC_STAT_AREA]
    text = segmentation.get_probability("text")
    is_print = np.bincount(labels[visible], text[visible], count) > areas / 2
    sides = stats[:, 2:4].min(axis=1)
    is_kept = areas > 2
    if np.count_nonzero(is_print) > 30:
        is_kept &= ~is_print | (sides > MAX_PRINT_SIZE_RATIO * np.quantile(sides[is_print], 0.9))
    is_kept[np.argsort(-areas * is_kept)[MAX_MARK_COUNT:]] = False
    return np.asarray(is_kept.take(labels) & visible)
