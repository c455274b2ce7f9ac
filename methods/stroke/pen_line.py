"""The pen line: its skeleton, the texture along it and the turning angles of its contours."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from bench.ink import find_ink, scale_image
from bench.interfaces import FloatArray, GrayscaleImage

from ..common.skeleton import thin_ink
from .layout import DIRECTION_COUNT, PART_SIZES, PATCH_SIZE, TURN_BIN_EDGES, TURN_SCALES

MAX_STROKE_WIDTH = 16  # pixels. A wider stroke would fill the patches, so the scan is downscaled.
MAX_EDGE = 3000  # pixels along the ink's longer edge
MAX_PATCHES = 12_000
MARGIN = 8  # padding for the blur
GRID = (np.indices((PATCH_SIZE, PATCH_SIZE), np.float32) - PATCH_SIZE // 2).reshape(2, -1, 1)
GRID_Y, GRID_X = GRID
UPPER_TRIANGLE = np.triu_indices(PATCH_SIZE**2)


@dataclass(frozen=True)
class PenLine:
    """A signature's ink, with its contours, its skeleton and its mean width in pixels."""

    ink: GrayscaleImage
    contours: list[FloatArray]  # each closed, as [points, 2]
    skeleton: FloatArray  # [points, 2] as x, y; never empty
    width: float

    @cached_property
    def blurred(self) -> tuple[FloatArray, FloatArray]:
        """The ink scaled to [0, 1], after Gaussian blurs with sigma 0.75 and 1.5."""
        kernels = (cv2.getGaussianKernel(*size, cv2.CV_32F) for size in ((7, 0.75), (13, 1.5)))
        sharp, smooth = (cv2.sepFilter2D(self.ink, cv2.CV_32F, k / 255, k) for k in kernels)
        return cast(FloatArray, sharp), cast(FloatArray, smooth)


def trace_line(image: GrayscaleImage, binarise: bool) -> PenLine:
    """Find the pen line in `image`. With `binarise`, all ink pixels become 255."""
    ink = find_ink(image)
    if binarise:
        ink = np.where(ink > 0, np.uint8(255), np.uint8(0))
    padded = np.pad(ink, MARGIN)
    contours = _find_contours(padded)
    # Thinning is slow on thick ink, so first estimate the width as area over half the perimeter.
    width = 2 * int(np.count_nonzero(ink)) / max(sum(map(len, contours)), 1)
    if (excess := max(width / MAX_STROKE_WIDTH, max(ink.shape) / MAX_EDGE)) > 1:
        padded = np.pad(scale_image(ink, 1 / excess), MARGIN)
        contours = _find_contours(padded)
    pixels = thin_ink(padded)
    if not len(pixels):
        return PenLine(padded, contours, np.full((1, 2), MARGIN, np.float32), 1)
    rows, columns = np.divmod(pixels[:: 1 + len(pixels) // MAX_PATCHES], padded.shape[1])
    skeleton = np.stack([columns, rows], axis=1).astype(np.float32)
    return PenLine(padded, contours, skeleton, np.count_nonzero(padded) / len(pixels))


def _find_contours(ink: GrayscaleImage) -> list[FloatArray]:
    contours = cv2.findContours(ink, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return [points[:, 0].astype(np.float32) for points in contours]


def compute_textures(line: PenLine) -> dict[str, FloatArray]:
    """Return log-covariances of the patches centred on the skeleton of `line`, by part name."""
    (sharp, smooth), skeleton = line.blurred, line.skeleton
    coarse = sample_patches(smooth, skeleton, 3 * GRID_X, 3 * GRID_Y)
    quadrants = (skeleton > np.median(skeleton, axis=0)) @ np.array([1, 2])
    offsets = rotate_offsets(2 * GRID_X, 4 * GRID_Y, estimate_normal_angles(coarse))
    aligned = sample_patches(sharp, skeleton, *offsets)
    quarters = [coarse.compress(quadrants == index, axis=1) for index in range(4)]
    return {
        "fine": _pool_log_covariance(sample_patches(sharp, skeleton, 1.5 * GRID_X, 1.5 * GRID_Y)),
        "coarse": _pool_log_covariance(coarse),
        # The pen's direction is unknown, so each patch is also included rotated by 180 degrees.
        "aligned": _pool_log_covariance(np.hstack([aligned, aligned[::-1]])),
        "quarters": np.concatenate(list(map(_pool_log_covariance, quarters))),
    }


def sample_patches(
    image: FloatArray, centres: FloatArray, dx: FloatArray, dy: FloatArray
) -> FloatArray:
    """Sample `image` at the offsets `dx` and `dy` from each of the `centres`.

    The offsets have a row for each sample. The result is [samples, centres], since NumPy is
    several times faster along the long axis.
    """
    x, y = np.ascontiguousarray(centres.T)
    return cast(FloatArray, cv2.remap(image, x + dx, y + dy, cv2.INTER_LINEAR))


def rotate_offsets(
    dx: FloatArray, dy: FloatArray, angles: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Rotate the offsets `dx` and `dy` by each of the `angles`."""
    cos, sin = np.cos(angles), np.sin(angles)
    return cos * dx - sin * dy, sin * dx + cos * dy


def estimate_normal_angles(patches: FloatArray) -> FloatArray:
    """Return the angle of the stroke's normal, from the structure tensor of each of `patches`."""
    size = math.isqrt(len(patches))
    squares = patches.reshape(size, size, -1)
    dx = squares[1:-1, 2:] - squares[1:-1, :-2]
    dy = squares[2:, 1:-1] - squares[:-2, 1:-1]
    sine, cosine = 2 * dx * dy, dx**2 - dy**2
    return np.asarray(np.arctan2(sine.sum(axis=(0, 1)), cosine.sum(axis=(0, 1))) / 2)


def _pool_log_covariance(patches: FloatArray) -> FloatArray:
    """Return the matrix logarithm of the covariance, as a vector with the same Frobenius norm."""
    count = max(patches.shape[1], 1)
    centred = patches - patches.sum(axis=1, keepdims=True) / count
    values, vectors = np.linalg.eigh((centred @ centred.T / count).astype(np.float64))
    logarithm = (vectors * np.log(values.clip(0) + 1e-5)) @ vectors.T
    rows, columns = UPPER_TRIANGLE
    return np.asarray(logarithm[rows, columns] * np.where(rows == columns, 1, 2**0.5))


def compute_turn_histograms(line: PenLine) -> FloatArray:
    """Return a joint histogram of contour direction and turning angle for each of TURN_SCALES.

    Each bin holds a square root, so that Euclidean distances are Hellinger distances.
    """
    contours = [contour for contour in line.contours if len(contour) > 4 * line.width]
    if not contours:
        return np.zeros(PART_SIZES["turns"])
    points: NDArray[Any] = np.concatenate(contours).view(np.complex64).ravel()
    sizes = np.array([len(contour) for contour in contours], np.int32)
    start, size = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)
    index = np.arange(len(points)) - start

    def shift_points(steps: int) -> NDArray[np.complex64]:
        shifted = index + np.repeat(steps % sizes, sizes)  # one division per contour, not per point
        return np.asarray(points.take(start + shifted - size * (shifted >= size)))

    for _ in range(2):  # smooths the aliasing of the contours
        points = (shift_points(-1) + points + shift_points(1)) / 3
    histograms, edges = [], np.array(TURN_BIN_EDGES)[:, None]
    for scale in TURN_SCALES:
        steps = max(1, round(scale * line.width))
        incoming, outgoing = points - shift_points(-steps), shift_points(steps) - points
        direction = np.rint(np.angle(incoming + outgoing) * DIRECTION_COUNT / (2 * np.pi))
        turn = (np.angle(outgoing * incoming.conj()) >= edges).sum(axis=0)
        bins = direction.astype(int) % DIRECTION_COUNT * (len(edges) + 1) + turn
        histograms.append(np.bincount(bins, minlength=DIRECTION_COUNT * (len(edges) + 1)))
    return np.asarray(np.sqrt(np.concatenate(histograms) / len(points)))
