"""The discrete Radon transform, as a feature for DMML in Soleimani et al. 2016.

That paper's settings are not known to us. We centre the ink by mass, scale it to a fixed spread and
project it at 24 angles. Each projection is summed into 16 bins, whose square roots are the feature.
"""

from collections.abc import Sequence
from typing import override

import cv2
import numpy as np

from bench.ink import compute_centroid_and_radius, find_ink
from bench.interfaces import Descriptor, FloatArray, GrayscaleImage, PositiveInt

from .networks.canvas import Canvas

CANVAS_SIZE = 64


class Drt(Descriptor):
    """Projections of the ink at evenly spaced angles: the discrete Radon transform."""

    process_safe = True

    angles: PositiveInt = 24
    bins: PositiveInt = 16

    @override
    def describe(self, image: GrayscaleImage) -> FloatArray:
        from skimage.transform import radon

        radius = compute_centroid_and_radius(find_ink(image))[2]
        square = Canvas(CANVAS_SIZE, CANVAS_SIZE, CANVAS_SIZE / 4 / max(radius, 1))(image).astype(
            np.float32
        )
        sinogram = radon(square, np.arange(self.angles) * 180 / self.angles, circle=False)
        binned = cv2.resize(sinogram, (self.angles, self.bins), interpolation=cv2.INTER_AREA)
        return np.asarray(np.sqrt(binned.clip(0) / max(binned.mean(), 1e-6)).ravel())

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("linear-svm", "dmml")
