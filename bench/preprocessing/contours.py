"""Stroke length and width, measured from the contours of a mask."""

import cv2
import numpy as np

from ..interfaces import FloatArray, GrayscaleImage


def measure_contour_lengths(mask: GrayscaleImage) -> FloatArray:
    """Return the contour length of each connected component of `mask`, including its holes.

    That is about twice the length of the component's strokes.
    """
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return np.zeros(0)
    parents = hierarchy.reshape(-1, 4)[:, 3]
    components = np.where(parents < 0, np.arange(len(contours)), parents)
    lengths = np.bincount(components, [len(contour) for contour in contours], len(contours))
    return lengths[parents < 0].astype(float)


def measure_pen_width(mask: GrayscaleImage) -> float:
    """Return the mean width in pixels of the strokes in `mask`."""
    return max(1, 2 * cv2.countNonZero(mask) / max(float(measure_contour_lengths(mask).sum()), 1))
