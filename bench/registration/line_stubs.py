"""Removal of the pieces of a printed line that stay where strokes cross it.

The network works on a reduced image, in which those pieces merge with the strokes.
"""

import cv2
import numpy as np

from ..ink import compute_ink_threshold
from ..interfaces import GrayscaleImage
from ..preprocessing.clutter_removal import dilate_mask

MIN_RUN_LENGTH = 0.06  # of the image's width; short enough for a slightly skewed line
MIN_LINE_LENGTH = 0.4  # of the image's width
MIN_ERASED_FRACTION = 0.5  # of a line, by the cleaning


def erase_line_stubs(scan: GrayscaleImage, cleaned: GrayscaleImage) -> GrayscaleImage:
    """Erase from `cleaned` the rest of each level line of `scan` that it mostly lacks."""
    ink, kept = (image <= compute_ink_threshold(image) for image in (scan, cleaned))
    run = np.ones((1, round(MIN_RUN_LENGTH * scan.shape[1]) | 1), np.uint8)
    runs = cv2.morphologyEx(ink.view(np.uint8), cv2.MORPH_OPEN, run)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(runs)
    result, paper = cleaned.copy(), np.median(cleaned[::8, ::8])
    for label in np.flatnonzero(stats[1:, cv2.CC_STAT_WIDTH] > MIN_LINE_LENGTH * scan.shape[1]) + 1:
        line = labels == label
        if kept[line].mean() < 1 - MIN_ERASED_FRACTION:
            thickness = stats[label, cv2.CC_STAT_AREA] / stats[label, cv2.CC_STAT_WIDTH]
            column = np.ones((round(thickness + 2) | 1, 1), np.uint8)
            crossings = cv2.morphologyEx(kept.view(np.uint8), cv2.MORPH_OPEN, column) > 0
            strokes = crossings | (kept & ~dilate_mask(line, 1))
            result[dilate_mask(line, 2) & ~dilate_mask(strokes, 1)] = paper
    return result
