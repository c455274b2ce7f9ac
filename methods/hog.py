"""Histograms of oriented gradients, as Soleimani et al. 2016 compute them for DMML.

scikit-image's HOG folds directions onto 180 degrees and normalises by blocks, so it cannot give
this descriptor. We crop the scan to its ink first, so that margins make no difference.
"""

from collections.abc import Sequence
from typing import override

import cv2
import numpy as np

from bench.interfaces import Descriptor, FloatArray, GrayscaleImage, ImageSequence, PositiveInt

from .common.grid import get_cell_indices, scale_ink

PREWITT = np.array([[-1, 0, 1]] * 3, np.float32)


class Hog(Descriptor):
    """Histograms of oriented gradients on a grid (Soleimani et al. 2016)."""

    process_safe = True

    side: PositiveInt = 300  # of the longer edge
    cells: PositiveInt = 5  # per edge
    bins: PositiveInt = 16  # over 360 degrees

    @override
    def describe(self, image: GrayscaleImage) -> FloatArray:
        ink = scale_ink(image, self.side)
        gradient_x, gradient_y = (
            cv2.filter2D(ink, cv2.CV_32F, kernel, borderType=cv2.BORDER_CONSTANT).ravel()
            for kernel in (PREWITT, PREWITT.T)
        )
        edges = np.flatnonzero((gradient_x != 0) | (gradient_y != 0))
        gradient_x, gradient_y = gradient_x[edges], gradient_y[edges]
        # Bins are centred on the axes and diagonals, where gradients concentrate.
        direction = np.rint(np.arctan2(gradient_y, gradient_x) * self.bins / (2 * np.pi)).astype(
            int
        )
        cell = get_cell_indices(edges, ink.shape, self.cells)
        histogram = np.bincount(
            cell * self.bins + direction % self.bins,
            np.hypot(gradient_x, gradient_y),
            self.cells**2 * self.bins,
        )
        return np.asarray(np.log1p(10 * histogram / max(histogram.max(), 1)))

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        return [scale_ink(image, self.side) for image in images]

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("linear-svm", "dmml")
