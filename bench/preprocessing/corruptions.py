"""Synthetic corruptions of a clean scan, for measuring robustness to real-world pages."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from numpy.random import RandomState  # its streams are frozen, unlike Generator's

from ..folds import Corruption
from ..ink import estimate_paper_level, scale_image
from ..interfaces import GrayscaleImage

SUBPIXEL_BITS = 4  # fractional bits of OpenCV's drawing coordinates


def corrupt_image(image: GrayscaleImage, corruption: Corruption, seed: int) -> GrayscaleImage:
    """Apply `corruption` to `image`. `seed` determines its position, strength and angle."""
    return CORRUPTIONS[corruption](image, RandomState(seed))


def pad_with_paper(image: GrayscaleImage) -> GrayscaleImage:
    """Pad `image` with a margin of its paper level."""
    margin = max(image.shape) // 8
    return np.pad(image, margin, constant_values=estimate_paper_level(image))


def _draw_polyline(
    page: GrayscaleImage, corners: np.ndarray, random: RandomState
) -> GrayscaleImage:
    """Draw a slightly rotated line through `corners`, given as fractions of the page size."""
    size = np.array(page.shape[::-1])
    rotation = cv2.getRotationMatrix2D((size / 2).tolist(), random.uniform(-2, 2), 1)
    points = np.column_stack([corners * size, np.ones(len(corners))]) @ rotation.T
    width = max(1, round(max(size) * random.uniform(0.002, 0.005)))
    form = np.full_like(page, 255)
    fixed_point = [np.rint(points * 2**SUBPIXEL_BITS).astype(np.int32)]
    tone = random.randint(0, 130)
    cv2.polylines(form, fixed_point, False, (tone,), width, cv2.LINE_AA, SUBPIXEL_BITS)
    return cast(GrayscaleImage, cv2.multiply(page, form, scale=1 / 255))


def _add_box(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    left, top = random.uniform(0.03, 0.09, 2)
    right, bottom = 1 - random.uniform(0.03, 0.09), random.uniform(0.75, 0.95)
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return _draw_polyline(pad_with_paper(image), np.array(corners), random)


def _add_line(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    row = random.uniform(0.52, 0.72)
    ends = [(random.uniform(0, 0.07), row), (1 - random.uniform(0, 0.07), row)]
    return _draw_polyline(pad_with_paper(image), np.array(ends), random)


def _add_specks(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    page = pad_with_paper(image)
    for centre in random.rand(random.randint(20, 60), 2) * page.shape[::-1]:
        radius = round(max(page.shape) * random.uniform(0.0005, 0.002))
        cv2.circle(page, centre.astype(int).tolist(), radius, (random.randint(0, 120),), -1)
    return page


def _make_ramp(shape: tuple[int, ...], angle: float) -> np.ndarray:
    """Return a linear ramp from 0 to 1 across `shape`, in the direction `angle`."""
    rows, columns = (np.arange(edge, dtype=np.float32) for edge in shape)
    projection = rows[:, None] * np.float32(np.sin(angle)) + columns * np.float32(np.cos(angle))
    return np.asarray((projection - projection.min()) / max(float(np.ptp(projection)), 1))


def _apply_uneven_light(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    """Multiply `image` by a brightness ramp and a soft-edged shadow."""
    ramp, shadow_ramp = (
        _make_ramp(image.shape, angle) for angle in random.uniform(0, 2 * np.pi, 2)
    )
    shade = ((shadow_ramp - random.uniform(0.3, 0.7)) / 0.08).clip(0, 1)
    light = 0.95 * (1 - random.uniform(0.2, 0.4) * ramp) * (1 - random.uniform(0.1, 0.35) * shade)
    return np.asarray(image * light + 0.5, np.uint8)


def _add_dark_edge(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    page = pad_with_paper(image)
    angle = random.randint(4) * np.pi / 2 + random.uniform(-0.04, 0.04)
    border = _make_ramp(page.shape, angle) < random.uniform(0.03, 0.08)
    page[border] = random.randint(10, 70) + random.randint(0, 12, np.count_nonzero(border))
    return page


def _compress_jpeg(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, random.randint(40, 71)])
    return cast(GrayscaleImage, cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))


def _rotate_page(image: GrayscaleImage, random: RandomState) -> GrayscaleImage:
    page = pad_with_paper(image)
    size, degrees = page.shape[::-1], random.uniform(1, 3) * random.choice([-1, 1])
    rotation = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
    return cast(
        GrayscaleImage, cv2.warpAffine(page, rotation, size, borderMode=cv2.BORDER_REPLICATE)
    )


CORRUPTIONS: dict[Corruption, Callable[[GrayscaleImage, RandomState], GrayscaleImage]] = {
    "box": _add_box,
    "line": _add_line,
    "specks": _add_specks,
    "light": _apply_uneven_light,
    "edge": _add_dark_edge,
    "jpeg": _compress_jpeg,
    "rotation": _rotate_page,
    "half-resolution": lambda image, _: scale_image(image, 0.5),
}
