"""Completion of printed lines that the network detects only in part.

The network has a limited receptive field. Next to a signature with a similar pen, it misclassifies
segments of a line as an underline.
"""

from dataclasses import replace

import cv2
import numpy as np

from ..interfaces import FloatArray
from .network import CLUTTER_CLASSES, Mask, Segmentation

MIN_LINE_LENGTH = 0.45  # of the image's width
MAX_ANGLE = np.radians(8)
MAX_PEAKS = 100  # of the Hough transform
MIN_LINE_PROBABILITY = 0.12  # mean of the network's output along a line
MAX_DEVIATION = 0.45  # pixels; most of a printed line is this straight, and handwriting rarely is
CROSSING_INK_RATIO = 1.35  # ink relative to the line's own, where a stroke crosses it
MIN_OVERHANG = 4  # pixels by which a printed line runs past each end of the writing
TIGHT_CROP_FRACTION = 0.93  # of the image height, covered by the writing


def complete_lines(segmentation: Segmentation) -> Segmentation:
    """Mark long, straight lines in `segmentation` as lines, except where strokes cross them."""
    writing = segmentation.handwriting > 0.5
    line_area = np.count_nonzero(segmentation.get_probability("lines") > MIN_LINE_PROBABILITY)
    min_area = MIN_LINE_LENGTH * writing.shape[1]
    if line_area < min_area or not writing.any() or is_tight_crop(writing):
        return segmentation
    printed = np.zeros_like(writing)
    for path in _find_line_candidates(segmentation):
        printed |= _mask_uncrossed_line(segmentation, path)
    strokes = writing & ~printed
    if not strokes.any() or not is_spanning_line(printed, strokes):
        return segmentation
    clutter = segmentation.clutter.copy()
    clutter[CLUTTER_CLASSES.index("lines")][printed] = 1
    return replace(segmentation, handwriting=segmentation.handwriting * ~printed, clutter=clutter)


def _find_line_candidates(segmentation: Segmentation) -> list[FloatArray]:
    """Find nearly horizontal dark paths. Each has a row coordinate for every column."""
    smooth = cv2.GaussianBlur(segmentation.darkness, (0, 0), 0.8)
    ridges = smooth >= cv2.dilate(smooth, np.ones((3, 1), np.uint8))
    ridges &= segmentation.handwriting + segmentation.get_probability("lines") > 0.4
    columns = np.arange(ridges.shape[1])
    low, high = np.pi / 2 - MAX_ANGLE, np.pi / 2 + MAX_ANGLE
    votes = int(0.6 * MIN_LINE_LENGTH * len(columns))
    peaks = cv2.HoughLines(
        ridges.view(np.uint8), 1, np.pi / 1440, votes, min_theta=low, max_theta=high
    )
    paths: list[FloatArray] = []
    for distance, angle in [] if peaks is None else peaks.reshape(-1, 2)[:MAX_PEAKS]:
        path = (distance - columns * np.cos(angle)) / np.sin(angle)
        if all(np.abs(path - other).mean() > 3 for other in paths):
            paths.append(path)
    return paths


def _mask_uncrossed_line(segmentation: Segmentation, path: FloatArray) -> Mask:
    """Mask the pixels of a printed line near `path` that no stroke crosses. It may be empty."""
    line, columns = np.zeros(segmentation.image.shape, np.bool_), np.arange(len(path))
    rows = (np.rint(path).astype(int) + np.arange(-4, 5)[:, None]).clip(0, len(line) - 1)
    darkness = segmentation.darkness[rows, columns]
    darkness = (darkness - np.median(darkness[[0, -1]])).clip(1e-6)  # subtract the paper noise
    tones, weights = darkness[3:6].max(axis=0), darkness.sum(axis=0)
    inked = tones > np.quantile(tones, 1 - MIN_LINE_LENGTH / 2) / 2
    probability = segmentation.get_probability("lines")[rows[4], columns]
    if inked.mean() < MIN_LINE_LENGTH or probability[inked].mean() < MIN_LINE_PROBABILITY:
        return line
    uncrossed = inked & (weights < CROSSING_INK_RATIO * np.quantile(weights[inked], 0.35))
    centres = (rows * darkness).sum(axis=0) / weights
    offsets = centres - np.polyval(np.polyfit(columns[uncrossed], centres[uncrossed], 1), columns)
    if np.mean(np.abs(offsets[uncrossed]) < MAX_DEVIATION) > 0.85:
        line[rows[:, uncrossed], columns[uncrossed]] = darkness[:, uncrossed] > tones[uncrossed] / 8
    return line


def is_spanning_line(lines: Mask, writing: Mask) -> bool:
    """Return whether `lines` extend beyond both ends of `writing`, or cross the entire image."""
    for axis, coordinates in enumerate(np.nonzero(writing)):
        line = np.flatnonzero(lines.any(1 - axis))
        first, last = np.quantile(coordinates, [0.03, 0.97])
        start, end = max(first - MIN_OVERHANG, 2), min(last + MIN_OVERHANG, lines.shape[axis] - 3)
        if len(line) > max(end - start, 0) / 2 and line[0] <= start and line[-1] >= end:
            return True
    return False


def is_tight_crop(writing: Mask) -> bool:
    """Return whether `writing` fills the image height. A stroke may then span the image."""
    return bool(np.ptp(np.flatnonzero(writing.any(axis=1))) > TIGHT_CROP_FRACTION * len(writing))
