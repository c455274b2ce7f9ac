"""Simulation of a second pen, and of a scan at a low resolution."""

from collections.abc import Sequence

import cv2
import numpy as np

from bench.ink import compute_ink_threshold, scale_image
from bench.interfaces import FloatArray, GrayscaleImage
from bench.methods.any_source.points import normalise_ink
from bench.methods.common.skeleton import thin_ink

MARKER_WIDTHS = (4.5, 9)  # pixels of the scaled ink, in which a ballpoint's line has about 3
COARSE_RADII = (26, 60)  # pixels: signatures about 100 to 230 pixels wide
JPEG_QUALITIES = (50, 75, 95, None)  # None gives a binary image


def redraw_with_marker(
    scan: GrayscaleImage, width: float, random: np.random.Generator
) -> GrayscaleImage:
    """Redraw the skeleton of `scan` as a saturated line of `width` pixels of the scaled ink.

    Unlike dilation, this replaces the pressure pattern with noise. It also fills small loops, and
    displaces the line by about a pixel.
    """
    mask = normalise_ink(scan)[1]
    background = np.ones_like(mask)
    background.flat[thin_ink(mask)] = 0

    def draw_noise(cell_size: int) -> FloatArray:
        shape = [edge // cell_size + 2 for edge in mask.shape]
        noise = random.standard_normal(shape, np.float32)
        return np.asarray(cv2.resize(noise, mask.shape[::-1], interpolation=cv2.INTER_CUBIC))

    rows, columns = np.indices(mask.shape, np.float32)
    distances = cv2.remap(
        cv2.distanceTransform(background, cv2.DIST_L2, 5),
        columns + draw_noise(24),
        rows + draw_noise(24),
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    coverage = (width / 2 * (1 + 0.08 * draw_noise(16)) - distances + 0.5).clip(0, 1)
    darkness = cv2.GaussianBlur(coverage, (0, 0), 0.8) * (225 + 6 * draw_noise(16))
    return np.asarray((255 - darkness).clip(0, 255), np.uint8)


def simulate_coarse_scans(
    scans: Sequence[GrayscaleImage], ink_radius: float, random: np.random.Generator
) -> list[GrayscaleImage]:
    """Downscale and encode all `scans` alike. Their typical radius is `ink_radius` pixels."""
    factor = min(np.exp(random.uniform(*np.log(COARSE_RADII))) / ink_radius, 1)
    quality = JPEG_QUALITIES[random.integers(len(JPEG_QUALITIES))]
    return [encode_scan(scale_image(scan, factor), quality) for scan in scans]


def encode_scan(scan: GrayscaleImage, quality: int | None) -> GrayscaleImage:
    """Return `scan` after JPEG compression at `quality`, or binarised if that is None."""
    if quality is None:
        return np.where(scan > compute_ink_threshold(scan), 255, 0).astype(np.uint8)
    encoded = cv2.imencode(".jpg", scan, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
