"""Points along the pen line, each with the shape around it and the pen's pressure on it.

All signatures are scaled to one size, and every measure is relative to the same signature's other
points. The pen, the paper and the resolution therefore have little effect.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.ink import compute_centroid_and_radius, compute_ink_threshold, estimate_paper_level
from bench.interfaces import FloatArray, GrayscaleImage, Indices

from ..common.skeleton import sample_farthest_points, thin_ink
from ..common.vectors import normalise_l2

POINT_COUNT = 128
TARGET_RADIUS = 96  # pixels: the RMS distance of the scaled ink from its centre
MAX_EDGE = 1500  # pixels along the scaled ink's longer edge
MARGIN = 20  # padding for the blurs
PATCH_RADIUS = 12  # of the pixels that determine a point's pressure; below MARGIN
LOW_THRESHOLD = 0.65  # of Otsu's threshold. Ink above it is retained if connected to darker ink.
DIRECTION_COUNT = 8
CELL_SIZE = 2  # pixels per cell of the maps of edge directions
# Rings of samples around a point, as in the DAISY descriptor: (radius, samples, blur) in pixels.
RINGS = ((0, 1, 2.5), (5, 6, 3), (11, 8, 5), (22, 8, 9))
POOLING = (1, 1, 2, 3)  # each ring's maps are downscaled by this factor, which speeds up its blur
# A photo is usually skewed, so each signature is described at each of these rotations.
ROTATIONS = np.radians([0, -7, 7], dtype=np.float32)


class Traits(NamedTuple):
    """Measurements of a whole signature. All but the first are in pixels of the scaled ink."""

    scan_radius: float  # the ink's radius in pixels of the scan
    line_length: float
    pen_width: float
    x_spread: float  # the unit of `Points.positions` without rotation
    y_spread: float


class Points(NamedTuple):
    """One signature, as POINT_COUNT points on its pen line."""

    ink: FloatArray  # the scaled signature, from 0 for paper to 1 for its darkest ink
    pixels: FloatArray  # [POINT_COUNT, 2]: x and y in `ink`
    positions: FloatArray  # [ROTATIONS, POINT_COUNT, 2]: in standard deviations from the centre
    shapes: FloatArray  # [ROTATIONS, POINT_COUNT, dim]: L2-normalised edge directions on the RINGS
    pressures: FloatArray  # [POINT_COUNT, 2]: the line's standardised weight and tone
    traits: Traits


def find_points(image: GrayscaleImage, pooling: Sequence[int] = POOLING) -> Points:
    """Sample points on the pen line in `image`, and describe each."""
    ink, mask, scan_radius = normalise_ink(image)
    rows, columns = np.divmod(thin_ink(mask), mask.shape[1])
    if not len(rows):  # a blank image
        rows = columns = np.array([MARGIN])
    skeleton = np.stack([columns, rows], axis=1).astype(np.float32)
    pixels = sample_farthest_points(skeleton, POINT_COUNT)
    skeleton_mask = np.zeros_like(ink)
    skeleton_mask[rows, columns] = 1
    pressures = _estimate_pressures(ink, skeleton_mask, pixels)
    positions, shapes = _standardise_positions(pixels), _describe_shapes(ink, pixels, pooling)
    pen_width = max(cv2.countNonZero(mask) / len(rows), 1)
    traits = Traits(scan_radius, len(rows), pen_width, *(pixels.std(axis=0) + 1))
    return Points(ink, pixels, positions, shapes, pressures, traits)


def normalise_ink(image: GrayscaleImage) -> tuple[FloatArray, GrayscaleImage, float]:
    """Return the anti-aliased ink at TARGET_RADIUS, its mask, and its radius in `image`."""
    level, paper = compute_ink_threshold(image), estimate_paper_level(image)
    if paper <= level:  # a crop so tight that most of it is ink
        paper = int(image.max())
    dark = (image <= level).view(np.uint8)
    left, top, width, height = cv2.boundingRect(dark)
    if not width or paper <= level:
        return np.zeros((2 * MARGIN,) * 2, np.float32), np.zeros((2 * MARGIN,) * 2, np.uint8), 1
    radius = max(compute_centroid_and_radius(dark[top : top + height, left : left + width])[2], 1)
    pad = round(radius / 10)
    crop = image[max(top - pad, 0) : top + height + pad, max(left - pad, 0) : left + width + pad]
    factor = min(TARGET_RADIUS / radius, MAX_EDGE / max(crop.shape))
    size = [max(1, round(edge * factor)) for edge in crop.shape[::-1]]
    darkness = (paper - crop.astype(np.float32)).clip(0)
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(darkness, size, interpolation=interpolation)
    ink = _blur_image(np.pad(resized, MARGIN), 0.7).clip(0)
    ink /= ink.max()
    mask = _threshold_hysteresis((ink * 255).astype(np.uint8))
    return ink * cv2.dilate(mask, np.ones((3, 3), np.uint8)), mask, radius


def _threshold_hysteresis(ink: GrayscaleImage) -> GrayscaleImage:
    """Return the mask of bright `ink`. Hysteresis keeps hairlines and rejects paper noise."""
    level = cv2.threshold(ink, 0, 255, cv2.THRESH_OTSU)[0]
    count, components = cv2.connectedComponents((ink > LOW_THRESHOLD * level).view(np.uint8))
    labels = cast(Indices, components)
    has_dark_ink = np.zeros(count, np.uint8)
    has_dark_ink[labels[ink > level]] = 1
    return np.asarray(has_dark_ink[labels])


def _standardise_positions(pixels: FloatArray) -> FloatArray:
    rotated = (pixels[:, 0] + 1j * pixels[:, 1]) * np.exp(-1j * ROTATIONS[:, np.newaxis])
    values = np.stack([rotated.real, rotated.imag], axis=2)
    return np.asarray((values - values.mean(1, keepdims=True)) / (values.std(1, keepdims=True) + 1))


def _describe_shapes(ink: FloatArray, pixels: FloatArray, pooling: Sequence[int]) -> FloatArray:
    gradients = cv2.Sobel(ink, -1, 1, 0), cv2.Sobel(ink, -1, 0, 1)
    magnitude, angle = cast(tuple[FloatArray, FloatArray], cv2.cartToPolar(*gradients))
    edges = np.nonzero(magnitude > 1e-3)
    magnitude, angle = magnitude[edges], angle[edges]
    maps = (_build_direction_maps(ink.shape, edges, magnitude, angle - by) for by in ROTATIONS)
    views = zip(maps, ROTATIONS, strict=True)
    return np.stack([_sample_rings(*view, pixels, pooling) for view in views])


def _build_direction_maps(
    size: tuple[int, ...], edges: tuple[Indices, ...], magnitudes: FloatArray, angles: FloatArray
) -> FloatArray:
    """Sum the `magnitudes` of `edges` per cell, as [rows, columns, DIRECTION_COUNT].

    A stroke's two edges count as one direction, so the maps hardly depend on its width.
    """
    fraction, direction = np.modf((angles + np.pi) * (DIRECTION_COUNT / np.pi))
    maps = np.zeros((*(edge // CELL_SIZE + 1 for edge in size), DIRECTION_COUNT), np.float32)
    cells = (edges[0] // CELL_SIZE * maps.shape[1] + edges[1] // CELL_SIZE) * DIRECTION_COUNT
    for step, weight in enumerate((1 - fraction, fraction)):
        bins = (direction.astype(int) + step) % DIRECTION_COUNT
        np.add.at(maps.ravel(), cells + bins, magnitudes * weight)
    return maps


def _sample_rings(
    maps: FloatArray, rotation: float, pixels: FloatArray, pooling: Sequence[int]
) -> FloatArray:
    """Sample the direction `maps` on the RINGS around each of the `pixels`."""
    parts = []
    for (radius, samples, blur), factor in zip(RINGS, pooling, strict=True):
        angles = np.arange(samples, dtype=np.float32) * (2 * np.pi / samples) + rotation
        x, y = pixels[:, :1] + radius * np.cos(angles), pixels[:, 1:] + radius * np.sin(angles)
        cell_size = CELL_SIZE * factor
        cells = (x + 0.5) / cell_size - 0.5, (y + 0.5) / cell_size - 0.5
        scale = 1 / factor
        pooled = maps if factor == 1 else cv2.resize(maps, None, None, scale, scale, cv2.INTER_AREA)
        sampled = cv2.remap(_blur_image(pooled, blur / cell_size), *cells, cv2.INTER_LINEAR)
        # A line's response falls in proportion to the blur, so this gives each ring equal weight.
        parts.append(np.sqrt(blur * sampled.reshape(len(pixels), -1).clip(0)))
    return normalise_l2(np.hstack(parts))


def _estimate_pressures(
    ink: FloatArray, skeleton_mask: FloatArray, pixels: FloatArray
) -> FloatArray:
    """Measure the line's weight and tone, which rise with pen pressure and fall with speed."""
    columns, rows = pixels.astype(int).T - PATCH_RADIUS
    size = 2 * PATCH_RADIUS + 1
    # Weighted sums over the patches equal a blur of the whole image, at a fraction of its cost.
    inks, lines = (
        sliding_window_view(image, (size, size))[rows, columns].reshape(len(pixels), -1)
        for image in (ink, skeleton_mask)
    )

    def compute_log_density(amounts: FloatArray, blur: float) -> FloatArray:
        radius = round(4 * blur)
        taps = cv2.getGaussianKernel(2 * radius + 1, blur, cv2.CV_32F)
        kernel = np.pad(np.outer(taps, taps), PATCH_RADIUS - radius).ravel()
        return np.asarray(np.log(amounts @ kernel / (lines @ kernel) + 1e-4))

    weight, tone = compute_log_density(inks, 3), compute_log_density(inks * lines, 1.5)
    values = np.stack([weight, tone], axis=1)
    return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-3))


def _blur_image(image: np.ndarray, sigma: float) -> FloatArray:
    return cast(FloatArray, cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT))
