"""The centre line of a signature's strokes, which does not depend on the pen's width or on blur.

Points and directions are complex numbers, x + iy.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...interfaces import FloatArray, GrayscaleImage, Indices

type ComplexArray = NDArray[np.complex128]

MIN_SIGMA, SIGMA_PER_WIDTH = 0.9, 0.33  # of the blur that gives a stroke a single ridge
MIN_RIDGE_STRENGTH = 0.2  # relative to the 90th percentile of all ridge points
SAMPLE_SIZE = 300  # points that represent a line in its statistics
MIN_SEGMENT_LENGTH = 12  # pixels; limits the weight of an isolated point


@dataclass(frozen=True)
class CentreLine:
    """About one point per pixel of stroke length, at subpixel precision, in a shuffled order."""

    points: ComplexArray
    normals: ComplexArray  # of length 1 and either sign
    stroke_width: float  # pixels

    @classmethod
    def from_ink(cls, ink: GrayscaleImage) -> Self:
        """Find the ridges of bright `ink`: its maxima along the direction of highest curvature."""
        stroke_width = _estimate_stroke_width(ink)
        sigma = max(MIN_SIGMA, SIGMA_PER_WIDTH * stroke_width)
        blurred = cv2.GaussianBlur(ink.astype(np.float32), (0, 0), sigma)
        rows, columns = np.nonzero(ink > 0.1 * ink.max())
        dx, dy, dxx, dyy, dxy = (
            cv2.Sobel(blurred, -1, x_order, y_order)[rows, columns].astype(float) / gain
            for x_order, y_order, gain in ((1, 0, 8), (0, 1, 8), (2, 0, 4), (0, 2, 4), (1, 1, 4))
        )
        anisotropy = (dyy - dxx) / 2 - 1j * dxy
        normals = np.exp(0.5j * np.angle(anisotropy))
        strength = np.abs(anisotropy) - (dxx + dyy) / 2  # minus the Hessian's lower eigenvalue
        offsets = normals * (dx * normals.real + dy * normals.imag) / strength.clip(1e-6)
        is_ridge = (np.abs(offsets) < 0.6) & (strength > 0)
        if is_ridge.any():
            is_ridge &= strength > MIN_RIDGE_STRENGTH * np.quantile(strength[is_ridge], 0.9)
        order = np.random.default_rng(0).permutation(np.flatnonzero(is_ridge))
        points = columns + 1j * rows + offsets - complex(*ink.shape[::-1]) / 2
        return cls(points[order], normals[order], stroke_width)

    def find_nearest(self, points: ComplexArray) -> Indices:
        """Return the index of the nearest point of this line for each of `points`."""
        return np.asarray(self._tree.query(to_coordinates(points))[1], np.intp)

    def is_inside_hull(self, points: ComplexArray) -> NDArray[np.bool_]:
        """Flag the `points` that are within a pixel of this line's convex hull."""
        hull = cv2.convexHull(to_coordinates(self.points).astype(np.float32))
        corners = hull[:, 0] @ [1, 1j]
        edge_directions = np.exp(1j * np.angle(np.roll(corners, -1) - corners))
        return np.asarray((((points[:, None] - corners) / edge_directions).imag > -1).all(axis=1))

    @cached_property
    def detail_weights(self) -> FloatArray:
        """The inverse of the stroke length collinear with each of the first SAMPLE_SIZE points."""
        points, normals = (
            to_coordinates(values[:SAMPLE_SIZE]).astype(np.float32)
            for values in (self.points, self.normals)
        )
        projections = normals @ points.T
        is_collinear = abs(projections - projections.diagonal()[:, None]) < 1
        is_collinear &= abs(normals @ normals.T) > 0.97
        lengths = is_collinear.mean(axis=1) * len(self.points)
        return np.asarray(1 / lengths.clip(MIN_SEGMENT_LENGTH))

    @property
    def segment_count(self) -> float:
        """About how many straight segments would trace the line to within a pixel."""
        return float(self.detail_weights.mean()) * len(self.points)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(to_coordinates(self.points), balanced_tree=False)


def to_coordinates(points: ComplexArray) -> FloatArray:
    """Return `points` as [points, 2], with the columns x and y."""
    return np.ascontiguousarray(points).view(float).reshape(-1, 2)


def _estimate_stroke_width(ink: GrayscaleImage) -> float:
    """Return twice the area of `ink` over its perimeter, which is its total variation."""
    gradients = (cv2.Sobel(ink, cv2.CV_32F, *orders) for orders in ((1, 0), (0, 1)))
    return 16 * float(ink.sum()) / max(float(cv2.magnitude(*gradients).sum()), 1)
