"""Recognition of a crop in a pen that is wider than any in the network's training data.

The network takes such strokes for shadows, a logo or a dark ground.
"""

import math

import cv2
import numpy as np

from ..ink import compute_ink_threshold
from .contours import measure_pen_width
from .network import Mask, Segmentation

MIN_PEN_WIDTH = 8  # pixels at the network's resolution
MIN_INK_FRACTION = 0.1  # of the image's area
MIN_EXTENT = 0.7  # of the image's diagonal
MIN_LENGTH_RATIO = 1.25  # stroke length over extent; a smudge has less
MAX_BORDER_INK_FRACTION = 0.25  # a table or a shadow covers more of the border
MAX_BLOT_RADIUS = 1.6  # pen widths; the same are much wider than the strokes beside them
MAX_TONE_RATIO = 0.5  # the ink's grey over the paper's
MAX_PRINT_FRACTION = 0.8  # of the ink


def compute_border_mean(mask: Mask) -> float:
    """Return the fraction of the outermost pixels of `mask` that are set."""
    return float(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean())


def is_bold_crop(segmentation: Segmentation) -> bool:
    """Return whether dark, bold strokes of one width fill the image of `segmentation`."""
    image = segmentation.image
    is_ink = image <= compute_ink_threshold(image)
    area, ink = np.count_nonzero(is_ink), is_ink.view(np.uint8)
    if area < MIN_INK_FRACTION * ink.size or compute_border_mean(is_ink) > MAX_BORDER_INK_FRACTION:
        return False
    pen_width, extent = measure_pen_width(ink), math.hypot(*cv2.boundingRect(ink)[2:])
    return bool(
        pen_width >= MIN_PEN_WIDTH
        and extent > MIN_EXTENT * math.hypot(*ink.shape)
        and area / pen_width > MIN_LENGTH_RATIO * extent
        and image[is_ink].mean() < MAX_TONE_RATIO * image[~is_ink].mean()
        and cv2.distanceTransform(ink, cv2.DIST_L2, 3).max() < MAX_BLOT_RADIUS * pen_width
        and np.mean(segmentation.get_probability("text")[is_ink] > 0.5) < MAX_PRINT_FRACTION
    )
