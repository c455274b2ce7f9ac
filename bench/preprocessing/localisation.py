"""Localisation of the single signature on a page."""

from collections.abc import Sequence

import numpy as np

from ..errors import format_list
from .boxes import Box
from .clutter_removal import Artefact, detect_page_clutter
from .decoding import InvalidImageError
from .grouping import MIN_LENGTH_RATIO, MarkGroup, merge_groups
from .view import View

PAGE_AREA = 600_000  # pixels, to which a whole page is scaled for the search

# Sizes of handwriting, as fractions of the image diagonal.
MIN_CROP_SIZE = 0.5  # the image is a crop of the signature
MIN_LARGE_SIZE = 0.3  # a confident group of this size needs no page search
MIN_WORD_SIZE = 0.11  # with smaller words, adjacent signatures may merge
MIN_LEGIBLE_SIZE = 0.1  # from this size on, the overview can tell handwriting from print
MIN_SIGNATURE_SIZE, MIN_SQUARE_SIGNATURE_SIZE = 0.055, 0.08  # a signature on a printed page

# A name in Chinese, Japanese or Korean characters. An aspect is a width over a height.
MAX_CHARACTER_COUNT, MAX_CHARACTER_ASPECT, MAX_ROW_ASPECT = 4, 1.8, 6
MIN_CHARACTER_HEIGHT = 0.45  # of the row's height

# Confidence of a group on a printed page. Between these values, the overview decides.
LOW_CONFIDENCE, HIGH_CONFIDENCE = 0.65, 0.85
MIN_STRAY_LENGTH = 16  # stroke length in pixels; a page with less is reported as blank
BOX_HINT = "with --box X,Y,W,H in `show` or `verify`"


class RefusedPage(InvalidImageError):  # noqa: N818 (a documented name)
    """A page that does not contain exactly one signature.

    If it contains several pieces of handwriting, `boxes` has their bounding boxes.
    """

    def __init__(self, reason: str, boxes: Sequence[Box] = ()) -> None:
        super().__init__(reason)
        self.boxes = list(boxes)


def find_signature(overview: View, gap_factor: float) -> tuple[View, MarkGroup]:
    """Return the view in which the signature on `overview` was found, and its marks.

    `gap_factor` is as in `Handwriting.find_candidates`.
    """
    groups = overview.handwriting.find_candidates(gap_factor)
    if len(groups) == 1 and _is_unambiguous(overview, groups[0]):
        return overview, groups[0]
    page = View(overview.scan, overview.region, PAGE_AREA)
    weak_groups = page.handwriting.find_candidates(gap_factor)
    groups = page.handwriting.find_candidates(gap_factor, strict=True)
    clutter = detect_page_clutter(page.segmentation)
    if Artefact.TEXT in clutter:
        groups = [group for group in groups if not _is_possibly_printed(page, group)]
        groups = [group for group in groups if not _is_heading(page, group, overview)]
    elif not groups:  # without print, there is no logo to mistake for a bold or faint signature
        groups = weak_groups
    if Artefact.TEXT not in clutter and _is_row_of_characters(page, groups):
        return page, merge_groups(groups)
    boxes = [page.get_box(group).intersect(page.region) for group in groups or weak_groups]
    if len(groups) > 1:
        raise _make_multiple_signatures_error(boxes)
    if not groups:
        strays = ["stray marks"] if page.handwriting.length > MIN_STRAY_LENGTH else []
        raise _make_no_signature_error(clutter.words() or strays, boxes)
    return page, groups[0]


def _is_unambiguous(view: View, group: MarkGroup) -> bool:
    """Return whether `group` is so large and confident that no finer search is needed."""
    if view.get_relative_size(view.handwriting.words[0]) < MIN_WORD_SIZE:
        return False
    if (size := view.get_relative_size(group)) > MIN_CROP_SIZE:
        return True
    return size > MIN_LARGE_SIZE and group.is_confident and not _is_possibly_printed(view, group)


def _is_row_of_characters(view: View, groups: list[MarkGroup]) -> bool:
    """Return whether `groups` are the widely spaced characters of one name, in a crop of it."""
    if not 2 <= len(groups) <= MAX_CHARACTER_COUNT:
        return False
    row = merge_groups(groups)
    return (
        view.get_relative_size(row) > MIN_LARGE_SIZE
        and row.width < MAX_ROW_ASPECT * row.height
        and all(group.height > MIN_CHARACTER_HEIGHT * row.height for group in groups)
        and all(group.width < MAX_CHARACTER_ASPECT * group.height for group in groups)
    )


def _is_possibly_printed(view: View, group: MarkGroup) -> bool:
    """Return whether `group`, on a printed page, could be a logo, an initial or a punched hole."""
    min_size = MIN_SIGNATURE_SIZE if group.width > 1.3 * group.height else MIN_SQUARE_SIGNATURE_SIZE
    return (
        view.get_relative_size(group) < min_size
        or group.length < MIN_LENGTH_RATIO * group.diagonal
        or group.confidence < LOW_CONFIDENCE
    )


def _is_heading(page: View, group: MarkGroup, overview: View) -> bool:
    """Return whether `overview` classifies as print what the finer view `page` found as `group`.

    In the finer view, a heading can be larger than any font in the network's training data.
    """
    if group.confidence > HIGH_CONFIDENCE or page.get_relative_size(group) < MIN_LEGIBLE_SIZE:
        return False
    coarse = overview.segmentation
    scale = np.divide(coarse.image.shape, page.segmentation.image.shape)[::-1]
    left, top, right, bottom = np.rint(group.corners * np.tile(scale, 2)).astype(int)
    written, printed = (
        (coarse.darkness * probability)[top:bottom, left:right].sum()
        for probability in (coarse.handwriting, coarse.get_probability("text"))
    )
    return bool(printed > 2 * written)


def _make_multiple_signatures_error(boxes: list[Box]) -> RefusedPage:
    boxes = sorted(boxes, key=lambda box: (box.y, box.x))
    return RefusedPage(
        f"it holds {len(boxes)} pieces of handwriting, at {format_list(map(str, boxes), 40)}. "
        f"Crop it to one, or pick one {BOX_HINT}",
        boxes,
    )


def _make_no_signature_error(contents: list[str], weak_boxes: list[Box]) -> RefusedPage:
    if not contents:
        return RefusedPage("blank: no handwriting found")
    reason = f"unsigned: no handwriting found, only {', '.join(contents)}"
    if weak_boxes:
        reason += f". If the mark at {weak_boxes[0]} is a signature, pick it {BOX_HINT}"
    return RefusedPage(reason)
