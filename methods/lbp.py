"""Local binary patterns over a grid, after Vargas et al. 2011.

Each cell has a histogram of the 58 uniform patterns and one bin for the rest, at two radii. Only
pixels that touch ink count, so blank paper adds nothing.
"""

from collections.abc import Sequence
from typing import override

import cv2
import numpy as np

from bench.interfaces import Descriptor, FloatArray, GrayscaleImage, ImageSequence, PositiveInt

from .common.grid import get_cell_indices, scale_ink

PATTERN_COUNT = 59
RADII = (1, 2)


class Lbp(Descriptor):
    """Histograms of local binary patterns on a grid."""

    process_safe = True

    side: PositiveInt = 200  # of the longer edge
    cells: PositiveInt = 3  # per edge

    @override
    def describe(self, image: GrayscaleImage) -> FloatArray:
        from skimage.feature import local_binary_pattern

        ink = np.pad(scale_ink(image, self.side), max(RADII))
        near_ink = np.flatnonzero(cv2.dilate(ink, np.ones((3, 3), np.uint8)))
        offsets = get_cell_indices(near_ink, ink.shape, self.cells) * PATTERN_COUNT
        histograms = []
        for radius in RADII:
            patterns = local_binary_pattern(ink, 8, radius, "nri_uniform").ravel()[near_ink]
            bins = offsets + patterns.astype(int)
            histograms.append(np.bincount(bins, minlength=self.cells**2 * PATTERN_COUNT))
        return np.asarray(np.sqrt(np.concatenate(histograms) / max(len(near_ink), 1)))

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        return [scale_ink(image, self.side) for image in images]
