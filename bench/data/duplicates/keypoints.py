"""Corresponding points of two centre lines, from local descriptors.

The points are whitened, which removes any stretch or shear, and each descriptor is aligned with its
stroke, which removes the rotation.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ...interfaces import FloatArray
from .centre_line import CentreLine, ComplexArray, to_coordinates

SOURCE_COUNT, TARGET_COUNT = 64, 320  # keypoints; the sources are a prefix of the targets
GRID_SIZE, GRID_SCALE = 96, 14  # cells of the descriptors' grid: in all, and per whitened unit
# Where a descriptor samples the grid, in whitened units: three rings of eight.
SAMPLE_OFFSETS = np.outer([0.2, 0.45, 0.8], np.exp(2j * np.pi * np.arange(8) / 8))


@dataclass(frozen=True)
class Keypoints:
    """Descriptors at a sample of the points of a centre line."""

    points: ComplexArray
    whitened: ComplexArray  # the same points, with zero mean and unit covariance
    directions: ComplexArray  # the normals in the whitened frame
    descriptors: FloatArray  # a row for each of `directions`, and then for each opposite

    @classmethod
    def from_line(cls, line: CentreLine) -> Self:
        """Describe the density and orientation of the strokes around each keypoint of `line`."""
        coordinates = to_coordinates(line.points - line.points.mean())
        variances, axes = np.linalg.eigh(np.cov(coordinates.T))
        whitening = axes / np.sqrt(variances + 0.01 * variances.sum()) @ axes.T
        whitened = coordinates @ whitening @ [1, 1j]
        tangents = to_coordinates(1j * line.normals) @ whitening @ [1, 1j]
        directions = -1j * tangents / abs(tangents)
        grid = _draw_grid(whitened, directions**2, abs(tangents) / abs(tangents).mean())

        whitened, directions = whitened[:TARGET_COUNT], directions[:TARGET_COUNT]
        cells = _to_cells(whitened[:, None] + directions[:, None] * SAMPLE_OFFSETS.ravel())
        samples = cv2.remap(grid, cells, None, cv2.INTER_LINEAR)
        orientations = (samples[..., 1] + 1j * samples[..., 2]) * directions[:, None].conj() ** 2
        values = np.stack([samples[..., 0], orientations.real, orientations.imag], 1, dtype="f4")
        values = values.reshape(len(values), -1, SAMPLE_OFFSETS.shape[1])
        values /= np.sqrt(np.square(values).sum(axis=(1, 2), keepdims=True)) + 1e-6
        opposites = np.roll(values, values.shape[2] // 2, axis=2)
        descriptors = np.concatenate([values, opposites]).reshape(2 * len(values), -1)
        return cls(line.points[:TARGET_COUNT], whitened, directions, descriptors)

    def match_points(self, target: Self) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates of mutually consistent matches, here and in `target`."""
        similarity = self.descriptors[: min(SOURCE_COUNT, len(self.points))] @ target.descriptors.T
        is_opposite, nearest = np.divmod(similarity.argmax(axis=1), len(target.points))
        rotations = target.directions[nearest] / self.directions[:SOURCE_COUNT]
        rotations *= 1 - 2 * is_opposite
        # Each match implies a rigid transform. The one that predicts most other matches is kept.
        source_offsets, target_offsets = (
            points - points[:, None]
            for points in (self.whitened[:SOURCE_COUNT], target.whitened[nearest])
        )
        errors = abs(target_offsets - rotations[:, None] * source_offsets)
        agrees = errors < 0.15 + 0.4 * abs(source_offsets)
        agrees &= abs(rotations - rotations[:, None]) < 0.6
        selected = np.flatnonzero(agrees[agrees.sum(axis=1).argmax()])
        matched = nearest[selected]
        return to_coordinates(self.points[selected]), to_coordinates(target.points[matched])


def _to_cells(whitened: ComplexArray) -> FloatArray:
    """Return the grid coordinates of the `whitened` points, with x and y in a new last axis."""
    coordinates = np.stack([whitened.real, whitened.imag], -1, dtype="f4")
    return np.asarray(coordinates * GRID_SCALE + GRID_SIZE / 2)


def _draw_grid(
    whitened: ComplexArray, orientations: ComplexArray, lengths: FloatArray
) -> FloatArray:
    """Return the blurred stroke length and complex orientation per cell, as three channels."""
    columns, rows = np.rint(_to_cells(whitened)).clip(0, GRID_SIZE - 1).astype(np.intp).T
    channels = [
        np.bincount(rows * GRID_SIZE + columns, lengths * weights, GRID_SIZE**2)
        for weights in (1, orientations.real, orientations.imag)
    ]
    grid = np.stack(channels, 1, dtype="f4").reshape(GRID_SIZE, GRID_SIZE, 3)
    return np.asarray(cv2.GaussianBlur(grid, (0, 0), 0.11 * GRID_SCALE), np.float32)
