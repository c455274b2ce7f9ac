"""The frozen features of a scan. They depend on nothing learned, so all folds share them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bench.ink import scale_image
from bench.interfaces import FloatArray, GrayscaleImage, ImageSequence

from ..stroke.extractor import Analysis, FeatureSettings, StrokeExtractor
from ..stroke.layout import CHANNEL_COUNT, POINT_COUNT, VECTOR_DIM
from ..stroke.network import TARGET_STD
from ..stroke.pen_line import PenLine, estimate_normal_angles, rotate_offsets, sample_patches

PATCH_SIZE = 9  # samples along each edge of a patch
GRID = (np.indices((PATCH_SIZE, PATCH_SIZE), np.float32) - PATCH_SIZE // 2).reshape(2, -1, 1)
GRID_Y, GRID_X = GRID
VIEW_STD = 32  # pixels: the geometric mean of the skeleton's standard deviations in a view
MAX_VIEW_PIXELS = 40_000  # every view has about the same area, whatever its aspect ratio

RECORD_DTYPE = np.dtype(
    [
        ("vector", "f4", (VECTOR_DIM,)),  # the feature vector of `stroke`
        ("positions", "f4", (POINT_COUNT, 2)),
        ("std", "f4", (2,)),  # the unit of the positions in the view's pixels, as x and y
        ("view_shape", "i4", (2,)),
        ("view", "u1", (MAX_VIEW_PIXELS,)),  # row-major, padded with zeros
        ("channels", "u1", (POINT_COUNT, CHANNEL_COUNT)),  # square roots of the activations
        ("patches", "u1", (POINT_COUNT, 2 * PATCH_SIZE**2)),
    ]
)
type FrozenFeatures = NDArray[np.void]  # one RECORD_DTYPE element for each image


@dataclass(frozen=True)
class _CacheKey(FeatureSettings):
    """The key of a cached record. It is defined here, so that editing this file invalidates it."""

    process_safe = True


def extract_frozen_features(stroke: StrokeExtractor, images: ImageSequence) -> FrozenFeatures:
    """Return the records of `images`, computed with `stroke` or read from the cache."""
    settings = stroke.settings
    key = _CacheKey(settings.binarise, settings.weights_digest, settings.precision)
    return images.map(partial(_encode_record, stroke), key).view(RECORD_DTYPE)[:, 0]


def _encode_record(stroke: StrokeExtractor, image: GrayscaleImage) -> NDArray[np.uint8]:
    return build_record(stroke.analyse_image(image)).view(np.uint8)


def build_record(analysis: Analysis) -> FrozenFeatures:
    """Return the record of one scan's `analysis`, as an array of length 1."""
    line, activations = analysis
    scale = min(VIEW_STD / TARGET_STD, 0.97 * (MAX_VIEW_PIXELS / activations.view.size) ** 0.5)
    view = scale_image(_quantise_values(255 * activations.view), scale)
    full_contrast = _quantise_values(view * (255 / max(int(view.max()), 1)))
    channels = np.hstack(list(map(activations.sample_stage, range(len(activations.maps)))))
    row = (
        analysis.build_vector(),
        activations.positions,
        activations.std * scale,
        view.shape,
        np.pad(full_contrast.ravel(), (0, MAX_VIEW_PIXELS - view.size)),
        _quantise_values(48 * np.sqrt(channels)),
        _quantise_values(255 * _sample_aligned_patches(line, activations.points)),
    )
    return np.array([row], RECORD_DTYPE)


def _sample_aligned_patches(line: PenLine, points: FloatArray) -> FloatArray:
    """Sample a small and a large patch at the scan's resolution, aligned with the stroke."""
    sharp, smooth = line.blurred
    angles = estimate_normal_angles(sample_patches(smooth, points, 2 * GRID_X, 2 * GRID_Y))
    small = sample_patches(sharp, points, *rotate_offsets(1.2 * GRID_X, 2 * GRID_Y, angles))
    large = sample_patches(smooth, points, *rotate_offsets(2.5 * GRID_X, 7 * GRID_Y, angles))
    return np.vstack([small, large]).T


def _quantise_values(values: FloatArray) -> NDArray[np.uint8]:
    return np.asarray(np.rint(values).clip(0, 255), np.uint8)
