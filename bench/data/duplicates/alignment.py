"""Affine alignment of two signatures, to measure the overlap of their strokes.

Two separate signatures never coincide, so a high overlap indicates a duplicate. The search within
a dataset uses this measure, and not `pairwise`: its result is part of every stored dataset hash.
"""

import cv2
import numpy as np

from ...ink import compute_centroid_and_radius, find_ink, scale_image
from ...interfaces import FloatArray, GrayscaleImage

NORMALISED_RADIUS = 70  # pixels; RMS distance of the ink from its centroid
MARGIN = 8  # empty pixels around the ink
MAX_SIDE = 1000  # pixels; reached only if a speck lies far from the writing
BLUR_KERNEL_SIZES = (15, 7, 3)  # widths of the Gaussian kernel, from coarse to fine
MIN_OVERLAP = 0.9  # below this, two images are different signatures


def _measure_radius(ink: GrayscaleImage) -> float:
    """Return the RMS distance of bright `ink` from its centroid, in pixels and at least 1."""
    return max(compute_centroid_and_radius(ink)[2], 1)


def scale_to_radius(ink: GrayscaleImage, radius: float = NORMALISED_RADIUS) -> GrayscaleImage:
    """Scale the bright `ink` to `radius`, and pad it by MARGIN."""
    factor = min(radius / _measure_radius(ink), MAX_SIDE / max(ink.shape))
    return np.pad(scale_image(ink, factor), MARGIN)


def _refine_overlap(fixed: GrayscaleImage, moving: GrayscaleImage, warp: FloatArray) -> float:
    """Return the correlation of two ink images under the best affine transform near `warp`.

    `warp` is a 2 x 3 matrix from the pixels of `fixed` to those of `moving`. A result below
    MIN_OVERLAP is only an upper bound, since the search stops there.
    """
    warp = warp.astype(np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)
    try:
        for kernel_size in BLUR_KERNEL_SIZES:
            overlap, warp = cv2.findTransformECC(  # type: ignore[call-overload]
                fixed, moving, warp, cv2.MOTION_AFFINE, criteria, None, kernel_size
            )
            if overlap < MIN_OVERLAP:  # a smaller kernel would only lower it
                break
    except cv2.error:  # raised if the iteration does not converge
        return 0.0
    return float(overlap)


def compute_aligned_overlap(first: GrayscaleImage, second: GrayscaleImage) -> float:
    """Return the overlap of two complete, upright signatures of any size and position."""
    inks = [find_ink(first), find_ink(second)]
    radius = min(NORMALISED_RADIUS, *map(_measure_radius, inks))
    fixed, moving = (scale_to_radius(ink, radius) for ink in inks)
    shift_y, shift_x, _ = np.subtract(
        compute_centroid_and_radius(moving), compute_centroid_and_radius(fixed)
    )
    return _refine_overlap(fixed, moving, np.array([[1, 0, shift_x], [0, 1, shift_y]], float))
