"""Grouping of the connected handwriting marks on a page into signature candidates."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..interfaces import FloatArray, Indices
from .network import Mask, Segmentation

MIN_MARK_PROBABILITY = 0.9  # a mark is handwriting if any of its pixels exceeds this
MIN_CONFIDENCE = 0.4  # textures and printed ornaments rarely reach this
MAX_PEN_RATIO = 0.05  # pen width over diagonal; a logo or a picture has more
MIN_DIAGONAL = 20  # pixels at the network's resolution; a smaller group is a dot
MIN_LENGTH_RATIO = 1.4  # stroke length over diagonal; a dash or a tick has less
MIN_SPARSE_LENGTH_RATIO = 0.9  # the same ratio for words with wide gaps between them
MINOR_LENGTH_RATIO = 0.2  # a mark this much shorter than its neighbour is an accent or underline
# Maximum gaps between the parts of one signature, in heights of the writing.
WORD_GAP, FLOURISH_GAP, ROW_GAP, ACCENT_GAP = 3.0, 1.0, 0.35, 1.0
MAX_WORD_GAP = 70  # pen widths; this limits WORD_GAP for tall writing
LETTER_GAP_FACTOR = 0.15  # the fraction of those gaps between the letters of a word
MAX_WORDS = 6  # large words in one row; a signature in two rows has half as many
MAX_ROWS = 2  # of wide words in one signature; upright characters may take one more
MAX_CHARACTER_HEIGHT = 45  # pen widths; the parts of a Chinese character lie in rows too
MAX_THICKNESS_RATIO = 2.8  # a signature's thickness over the mean height of its marks
DOMINANT_LENGTH_RATIO = 0.45  # a group with this fraction in one mark is one signature
MAX_MARKS = 400  # only the longest are grouped


@dataclass(frozen=True)
class MarkGroup:
    """Handwriting marks that lie close together."""

    marks: Indices  # their labels in `Handwriting.labels`
    corners: FloatArray  # left, top, right and bottom
    length: float  # of the strokes
    ink: float  # its area, in which a pale pixel counts less than a dark one
    confident_ink: float  # the part of that area above MIN_MARK_PROBABILITY
    has_word: bool = False  # whether a part of it could be a signature alone

    @property
    def width(self) -> float:
        return float(self.corners[2] - self.corners[0])

    @property
    def height(self) -> float:
        return float(self.corners[3] - self.corners[1])

    @property
    def diagonal(self) -> float:
        return math.hypot(self.width, self.height)

    @property
    def confidence(self) -> float:
        """The fraction of the ink that is handwriting with high probability."""
        return self.confident_ink / self.ink

    @property
    def is_candidate(self) -> bool:
        """Whether it is more than a dot, a dash or a tick."""
        min_ratio = MIN_SPARSE_LENGTH_RATIO if self.has_word else MIN_LENGTH_RATIO
        return self.diagonal >= MIN_DIAGONAL and self.length >= min_ratio * self.diagonal

    @property
    def is_confident(self) -> bool:
        """Whether it consists of thin strokes with a high handwriting probability."""
        is_thin = self.ink < MAX_PEN_RATIO * self.diagonal * self.length
        return is_thin and self.confidence > MIN_CONFIDENCE


class Handwriting:
    """The connected marks of handwriting in a segmentation."""

    def __init__(self, segmentation: Segmentation) -> None:
        self.segmentation = segmentation
        is_background = cv2.blur(segmentation.get_probability("edges"), (15, 15)) > 0.3
        self._has_background = bool(is_background.mean() > 0.01)
        mask = ((segmentation.handwriting > 0.5) & ~is_background).view(np.uint8)
        count, components, stats, _ = cv2.connectedComponentsWithStats(mask)
        self.labels = np.asarray(components, np.int32)
        lengths = np.zeros(count)
        for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            column, row = map(int, contour.reshape(-1, 2)[0])
            lengths[self.labels[row, column]] += cv2.arcLength(contour, True) / 2
        written = mask.view(np.bool_)
        labels, darkness = self.labels[written], segmentation.darkness[written]
        darkness /= np.quantile(darkness, 0.95).clip(0.01) if len(darkness) else 1
        is_confident = segmentation.handwriting[written] > MIN_MARK_PROBABILITY
        ink = np.bincount(labels, darkness, count)
        confident_ink = np.bincount(labels, darkness * is_confident, count)
        corners = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(float)
        longest = sorted(np.flatnonzero(confident_ink), key=lambda n: -lengths[n])[:MAX_MARKS]
        self.marks = {
            n: MarkGroup(np.array([n]), corners[n], lengths[n], ink[n], confident_ink[n])
            for n in longest
        }
        self.length = float(lengths[longest].sum())
        self.pen = max(1, ink[longest].sum() / max(self.length, 1))
        self.words = _merge_neighbours(list(self.marks.values()), self.pen, LETTER_GAP_FACTOR)

    def get_mask(self, group: MarkGroup) -> Mask:
        """Return the pixel mask of `group`."""
        return np.isin(self.labels, group.marks, kind="table")

    def find_candidates(self, gap_factor: float, strict: bool = False) -> list[MarkGroup]:
        """Return the groups that could be signatures, longest first.

        A `gap_factor` above 1 allows larger gaps within a group. If `strict`, only confident groups
        count. A group that is minor relative to the longest is omitted.
        """
        words = [word for word in self.words if not (strict and self._is_false_positive(word))]
        groups = words
        while len(merged := _merge_neighbours(groups, self.pen, gap_factor)) < len(groups):
            groups = merged
        if any(map(self._is_text_block, groups)):
            groups = words
        groups = [g for g in groups if g.is_candidate and (g.is_confident or not strict)]
        return [group for group in groups if group.length >= MINOR_LENGTH_RATIO * groups[0].length]

    def _is_false_positive(self, word: MarkGroup) -> bool:
        """Return whether `word` is more likely a solid emblem or the texture of a tabletop."""
        height, width = self.labels.shape
        at_border = min(*word.corners[:2], width - word.corners[2], height - word.corners[3]) < 3
        is_bold = word.ink > 1.5 * MAX_PEN_RATIO * word.diagonal * word.length
        is_solid = is_bold and word.diagonal > 2 * MIN_DIAGONAL
        is_uncertain = word.confidence < MIN_CONFIDENCE / 2
        return is_uncertain or is_solid or (at_border and self._has_background)

    def _is_text_block(self, group: MarkGroup) -> bool:
        """Return whether `group` has more words, or more rows of them, than a name does."""
        marks = [self.marks[label] for label in group.marks]
        if max(mark.length for mark in marks) > DOMINANT_LENGTH_RATIO * group.length:
            return False
        words = [word for word in self.words if word.marks[0] in group.marks]
        large = [w for w in words if w.is_candidate and w.length > words[0].length / 4]
        wide = [word for word in large if word.width > 1.5 * word.height]
        if _count_rows(large) > MAX_ROWS + 1:
            return True
        thickness = min(cv2.minAreaRect(cv2.findNonZero(self.get_mask(group).view(np.uint8)))[1])
        if thickness < MAX_CHARACTER_HEIGHT * self.pen:
            return False
        mean_height = np.average([m.height for m in marks], weights=[m.ink for m in marks])
        max_words = MAX_WORDS // 2 if wide and _count_rows(large) > 1 else MAX_WORDS
        return bool(
            thickness > MAX_THICKNESS_RATIO * mean_height
            or len(large) > max_words
            or _count_rows(wide) > MAX_ROWS
        )


def _count_rows(words: list[MarkGroup]) -> int:
    """Return the maximum number of `words` that are vertically disjoint."""
    rows, bottom = 0, -1.0
    for word in sorted(words, key=lambda word: word.corners[3]):
        if word.corners[1] >= bottom:
            rows, bottom = rows + 1, word.corners[3]
    return rows


def _merge_neighbours(parts: list[MarkGroup], pen: float, gap_factor: float) -> list[MarkGroup]:
    """Merge the neighbouring `parts`, and sort the groups by descending length."""
    if len(parts) < 2:
        return parts
    labels = np.arange(len(parts))
    for first, second in np.argwhere(np.triu(_compute_adjacency(parts, pen, gap_factor), 1)):
        labels[labels == labels[second]] = labels[first]
    merged = [
        merge_groups([parts[n] for n in np.flatnonzero(labels == g)]) for g in np.unique(labels)
    ]
    return sorted(merged, key=lambda part: -part.length)


def _compute_adjacency(parts: list[MarkGroup], pen: float, gap_factor: float) -> Mask:
    """Return a matrix of whether each two `parts` belong to one signature."""
    corners = np.array([part.corners for part in parts])
    lengths = np.array([part.length for part in parts])
    before = corners[:, None, :2] - corners[None, :, 2:]
    gap_x, gap_y = np.maximum(before, before.swapaxes(0, 1)).transpose(2, 0, 1)
    heights = corners[:, 3] - corners[:, 1]
    sizes = np.maximum(heights, (corners[:, 2] - corners[:, 0]) / 4)  # a flourish is low but wide
    taller, lower = np.maximum.outer(heights, heights), np.minimum.outer(heights, heights)
    row_gap = (2 * gap_factor - 1) * ROW_GAP * np.minimum.outer(sizes, sizes)
    word_gap = np.clip(MAX_WORD_GAP * pen, FLOURISH_GAP * taller, WORD_GAP * taller)
    in_a_row = (gap_x < gap_factor * word_gap) & (gap_y < 0)
    stacked = (gap_y < row_gap) & (gap_x < gap_factor * lower)
    near = in_a_row | stacked if gap_factor >= 1 else in_a_row & (gap_y < -0.5 * lower)
    # A minor mark joins only its nearest neighbour, so that it cannot link two signatures.
    simple = np.array([not part.is_candidate for part in parts])
    minor = lengths[:, None] < np.where(simple, 1, MINOR_LENGTH_RATIO)[:, None] * lengths
    gaps = np.where(minor, np.maximum(gap_x, gap_y), np.inf)
    gaps[~near & (gaps > gap_factor * ACCENT_GAP * sizes)] = np.inf
    near &= ~(minor | minor.T)
    joining = np.flatnonzero(np.isfinite(gaps.min(axis=1)))
    near[joining, gaps[joining].argmin(axis=1)] = True
    return np.asarray(near | near.T)


def merge_groups(parts: list[MarkGroup]) -> MarkGroup:
    """Return one group with all the marks of `parts`."""
    corners = np.array([part.corners for part in parts])
    return MarkGroup(
        np.concatenate([part.marks for part in parts]),
        np.concatenate([corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)]),
        sum(part.length for part in parts),
        sum(part.ink for part in parts),
        sum(part.confident_ink for part in parts),
        any(part.is_candidate for part in parts),
    )
