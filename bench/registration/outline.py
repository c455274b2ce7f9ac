"""The contours of ink as oriented points, which is all that registration compares."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from ..ink import scale_image
from ..interfaces import Indices
from ..preprocessing.network import Mask
from ..preprocessing.stage import Page

type Points = NDArray[np.complex64]  # x + iy, with y downwards

INK_AREA = 30_000  # pixels, to which the bounding box of a crop's ink is reduced
MIN_COVERAGE = 40  # of 255; a reduced pixel with less ink is paper
MIN_POINT_COUNT = 50  # about 40 pixels of stroke; less cannot be matched
POINT_SPACING = 1.5  # pixels along a contour
TANGENT_STEP = 2  # contour pixels on each side of a point, which determine its direction


@dataclass(frozen=True)
class Outline:
    """Evenly spaced points on the contours of some marks, in pixels of their image."""

    points: Points
    directions: Points  # unit tangents, squared so that both edges of a stroke have one direction
    marks: Indices  # the connected component of each point
    spacing: float  # pixels between consecutive points

    @classmethod
    def from_mask(cls, mask: Mask, shape: tuple[int, ...]) -> Self:
        """Trace `mask`, which is a resized copy of an image of `shape`."""
        pixels = mask.view(np.uint8)
        contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        scale_y, scale_x = np.divide(shape, mask.shape).tolist()
        spacing = POINT_SPACING * scale_x
        if not contours:
            empty = np.empty(0, np.complex64)
            return cls(empty, empty, np.empty(0, np.intp), spacing)
        columns, rows = np.concatenate(contours).reshape(-1, 2).T
        counts = np.array([len(contour) for contour in contours])
        starts, lengths = (counts.cumsum() - counts).repeat(counts), counts.repeat(counts)
        offsets = np.arange(len(rows)) - starts
        points = ((columns + 0.5) * scale_x + 1j * (rows + 0.5) * scale_y).astype(np.complex64)
        after, before = (starts + (offsets + s) % lengths for s in (TANGENT_STEP, -TANGENT_STEP))
        tangents = points.take(after) - points.take(before)
        steps = np.abs(tangents)
        arc_lengths = steps.cumsum() / (2 * TANGENT_STEP)
        kept = np.flatnonzero(np.diff(arc_lengths // spacing, prepend=-1) * steps)
        labels = np.asarray(cv2.connectedComponents(pixels)[1], np.intp)[rows, columns]
        return cls(points[kept], np.square(tangents[kept] / steps[kept]), labels[kept], spacing)

    @classmethod
    def from_page(cls, page: Page) -> Outline:
        """Trace the ink of `page`."""
        mask = cv2.threshold(page.image, page.threshold, 255, cv2.THRESH_BINARY_INV)[1]
        left, top, width, height = cv2.boundingRect(mask)
        if not width:
            return cls.from_mask(mask > 0, mask.shape)
        ink = np.asarray(mask[top : top + height, left : left + width], np.uint8)
        reduced = scale_image(ink, min((INK_AREA / ink.size) ** 0.5, 2))
        return cls.from_mask(reduced > MIN_COVERAGE, ink.shape).translate(left, top)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def length(self) -> float:
        """The length of the strokes in pixels, which is half that of their contours."""
        return len(self) * self.spacing / 2

    @property
    def radius(self) -> float:
        """The RMS distance in pixels of the points from their centroid."""
        return max(float(self.points.std()), 1e-3)

    def select_points(self, indices: Indices | Mask) -> Outline:
        """Return the outline of the points at `indices`."""
        return Outline(
            self.points[indices], self.directions[indices], self.marks[indices], self.spacing
        )

    def translate(self, x: float, y: float) -> Outline:
        """Return this outline moved `x` pixels to the right and `y` down."""
        return replace(self, points=self.points + complex(x, y))

    def rotate(self, angle: float) -> Outline:
        """Return this outline rotated clockwise by `angle` radians about the origin."""
        phase = complex(np.exp(1j * angle))
        return replace(self, points=self.points * phase, directions=self.directions * phase**2)


def sample_evenly(count: int, sample_count: int) -> Indices:
    """Return `sample_count` evenly spaced indices below `count`, repeated if `count` is smaller."""
    return np.arange(sample_count) * count // sample_count


def normalise_points(points: Points) -> Points:
    """Centre each row of `points`, and scale it to an RMS radius of 1."""
    centred = points - points.mean(axis=-1, keepdims=True)
    radius = np.sqrt(np.square(np.abs(centred)).mean(axis=-1, keepdims=True))
    return np.asarray(centred / (radius + 1e-3))
