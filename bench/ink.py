"""Ink segmentation and resizing, shared by all methods."""

from typing import cast

import cv2
import numpy as np

from .interfaces import GrayscaleImage


class SegmentedImage(np.ndarray):
    """A grayscale image whose background is already 255, so that every other pixel is ink."""


def estimate_paper_level(image: GrayscaleImage) -> int:
    """Return the background intensity of `image`: its median, since most pixels are paper."""
    step = max(1, min(image.shape) // 48)
    return int(np.median(image[::step, ::step]))


def compute_ink_threshold(image: GrayscaleImage) -> int:
    """Return the maximum intensity in `image` that is classified as ink."""
    if isinstance(image, SegmentedImage):
        return 254
    return int(cv2.threshold(image, 0, 255, cv2.THRESH_OTSU)[0])


def find_ink(image: GrayscaleImage, threshold: int | None = None) -> GrayscaleImage:
    """Return the ink of `image`, bright on a background of zero and cropped to its bounding box.

    Otsu's threshold removes the paper. Intensities are relative to the paper's, so a darker
    scan of the same signature gives the same ink. A caller that already has the result of
    `compute_ink_threshold` can pass it as `threshold`.
    """
    if threshold is None:
        threshold = compute_ink_threshold(image)
    mask = cv2.threshold(image, threshold, 255, cv2.THRESH_BINARY_INV)[1]
    left, top, width, height = cv2.boundingRect(mask)
    if width == 0:
        return np.zeros((1, 1), np.uint8)
    paper = estimate_paper_level(image)
    if paper <= threshold:  # a crop so tight that most of it is ink
        paper = int(image.max())
    box = np.s_[top : top + height, left : left + width]
    intensities = cv2.convertScaleAbs(image[box], alpha=-255 / max(paper, 1), beta=255)
    return cast(GrayscaleImage, cv2.bitwise_and(intensities, mask[box], dst=intensities))


def resized(image: GrayscaleImage, height: float, width: float) -> GrayscaleImage:
    """Resize `image` to `height` by `width` pixels, each rounded and at least 1.

    Downscaling uses area averaging, so that a thin stroke fades but never vanishes.
    """
    size = (max(1, round(width)), max(1, round(height)))
    is_downscale = size[0] * size[1] < image.size
    interpolation = cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR
    return cast(GrayscaleImage, cv2.resize(image, size, interpolation=interpolation))


def scale_image(image: GrayscaleImage, factor: float) -> GrayscaleImage:
    """Resize `image` by `factor` along both axes."""
    return resized(image, image.shape[0] * factor, image.shape[1] * factor)


def compute_centroid_and_radius(ink: GrayscaleImage) -> tuple[float, float, float]:
    """Return the centroid (row, column) of bright `ink`, and its RMS radius about the centroid."""
    moments = cv2.moments(ink)
    mass = max(moments["m00"], 1)
    radius = ((moments["mu20"] + moments["mu02"]) / mass) ** 0.5
    return moments["m01"] / mass, moments["m10"] / mass, radius
