"""A baseline that shows the error rate reached without using the shape of the strokes."""

from typing import override

import cv2
import numpy as np

from bench.ink import find_ink
from bench.interfaces import Descriptor, FloatArray, GrayscaleImage


class Blind(Descriptor):
    """The ink's width, height, area and tone alone. A useful method must beat it."""

    process_safe = True

    @override
    def describe(self, image: GrayscaleImage) -> FloatArray:
        ink = find_ink(image)
        area = max(cv2.countNonZero(ink), 1)
        return np.array([*np.log([*ink.shape, area]), cv2.sumElems(ink)[0] / area / 255])
