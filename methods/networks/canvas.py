"""Preprocessing of a scan into a network's input: the ink is inverted, scaled and centred."""

import json
import math
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from bench.ink import compute_centroid_and_radius, find_ink, resized
from bench.interfaces import GrayscaleImage, ImageSequence, StateDict

Sizing = Literal["shared", "each", "stretch"]
Centre = Literal["mass", "box"]
DEFAULT_COVERAGE = 0.9  # fraction of the learning images that fit the canvas at its scale
MAX_SAMPLE_SIZE = 2000  # enough images to estimate a quantile
SCALES_PER_OCTAVE = 8  # coarse steps let folds agree on a scale, and so share their cached inputs


@dataclass(frozen=True)
class Canvas:
    """Draws a scan's ink, bright on zero. Oversize ink is downscaled, never cropped."""

    process_safe = True

    height: int
    width: int
    scale: float = 1.0  # canvas pixels per scan pixel
    # "shared" uses `scale`. "each" makes every scan as large as possible. "stretch" also
    # changes its aspect ratio to fill the canvas.
    sizing: Sizing = "shared"
    centre: Centre = "mass"

    @classmethod
    def from_images(
        cls, images: ImageSequence, height: int, width: int, cover: float = DEFAULT_COVERAGE
    ) -> Self:
        """Return a `height` x `width` canvas, scaled so the fraction `cover` of `images` fits."""
        max_scales = (np.array([height, width]) / _measure_ink_sizes(images)).min(axis=1)
        steps = np.round(SCALES_PER_OCTAVE * np.log2(np.quantile(max_scales, 1 - cover)))
        return cls(height, width, float(2 ** (steps / SCALES_PER_OCTAVE)))

    def trim_margins(self, images: ImageSequence, step: int) -> Self:
        """Reduce each side to the ink's 98th percentile, rounded up to a multiple of `step`."""
        required_size = np.quantile(_measure_ink_sizes(images), 0.98, axis=0) * self.scale
        height, width = (np.ceil(required_size / step).astype(int) * step).tolist()
        return replace(self, height=min(self.height, height), width=min(self.width, width))

    def __call__(self, image: GrayscaleImage) -> GrayscaleImage:
        ink = find_ink(image)
        if self.sizing == "stretch":
            ink = resized(ink, self.height, self.width)
        else:
            max_scale = min(self.height / ink.shape[0], self.width / ink.shape[1])
            ink = _rescale_ink(
                ink, min(max_scale, self.scale) if self.sizing == "shared" else max_scale
            )
        rows, columns = ink.shape
        row, column = rows / 2, columns / 2
        if self.centre == "mass":
            row, column, _ = compute_centroid_and_radius(ink)
        top = min(max(round(self.height / 2 - row), 0), self.height - rows)
        left = min(max(round(self.width / 2 - column), 0), self.width - columns)
        canvas = np.zeros((self.height, self.width), np.uint8)
        canvas[top : top + rows, left : left + columns] = ink
        return canvas

    def draw_images(self, images: ImageSequence) -> NDArray[np.uint8]:
        """Draw `images` into an array [images, height, width], cached per image."""
        return images.map(self, self)

    def state(self) -> StateDict:
        """Serialise the fields as one array, for an extractor's state."""
        fields = {
            "height": self.height,
            "width": self.width,
            "scale": self.scale,
            "sizing": self.sizing,
            "centre": self.centre,
        }
        return {"canvas": np.frombuffer(json.dumps(fields).encode(), np.uint8)}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        """Deserialise the canvas in an extractor's `state`."""
        fields = json.loads(state["canvas"].tobytes())
        # Models of format 1 also have the key "margin", which is always zero.
        return cls(*(fields[key] for key in ("height", "width", "scale", "sizing", "centre")))


@dataclass(frozen=True)
class _InkSize:
    process_safe = True

    def __call__(self, image: GrayscaleImage) -> NDArray[np.int64]:
        return np.array(find_ink(image).shape)


def _measure_ink_sizes(images: ImageSequence) -> NDArray[np.int64]:
    sample = images.select_subset(range(0, len(images), math.ceil(len(images) / MAX_SAMPLE_SIZE)))
    return sample.map(_InkSize(), _InkSize())


def _rescale_ink(ink: GrayscaleImage, factor: float) -> GrayscaleImage:
    """Scale `ink` by `factor`, first by exact halving, which is many times faster in OpenCV."""
    height, width = ink.shape[0] * factor, ink.shape[1] * factor
    while factor <= 0.5:
        if any(odd := (ink.shape[0] % 2, ink.shape[1] % 2)):
            ink = cast(
                GrayscaleImage, cv2.copyMakeBorder(ink, 0, odd[0], 0, odd[1], cv2.BORDER_CONSTANT)
            )
        ink, factor = resized(ink, ink.shape[0] / 2, ink.shape[1] / 2), factor * 2
    return resized(ink, height, width)
