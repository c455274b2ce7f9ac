"""Generated cheques, letters and photos that hold a real signature among other handwriting."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import RandomState

from bench.ink import compute_ink_threshold, estimate_paper_level, scale_image
from bench.interfaces import GrayscaleImage
from bench.preprocessing.corruptions import corrupt_image

from .camera import render_security_pattern
from .handwriting import compute_bounds, generate_block_letters, generate_cursive, render_strokes
from .held_out import render_letter
from .noise import choose_option, sample_noise_field
from .printing import HELD_OUT_FONTS, paste_patch, render_words

# The signature, the signatures of other people, and the source of randomness.
type Renderer = Callable[[GrayscaleImage, Sequence[GrayscaleImage], RandomState], GrayscaleImage]


def rotate_scan(scan: GrayscaleImage, degrees: float) -> GrayscaleImage:
    """Rotate `scan` anticlockwise, on a canvas that holds all of it."""
    height, width = scan.shape
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    size = np.abs(warp[:, :2]) @ (width, height)
    warp[:, 2] += (size - (width, height)) / 2
    paper = (estimate_paper_level(scan),)
    return np.asarray(cv2.warpAffine(scan, warp, size.astype(int).tolist(), borderValue=paper))


def _paste_scan(
    page: GrayscaleImage, scan: GrayscaleImage, size: float, x: float, y: float
) -> None:
    """Multiply `page` by `scan`, centred at `x` and `y`. Its ink gets a diagonal of `size`."""
    mask = cv2.dilate((scan <= compute_ink_threshold(scan)).view(np.uint8), np.ones((5, 5)))
    left, top, width, height = cv2.boundingRect(mask)
    darkness = (255 - scan * (255 / estimate_paper_level(scan))).clip(0).astype(np.uint8) * mask
    ink = darkness[top : top + height, left : left + width]
    ink = scale_image(ink, size / np.hypot(width, height))
    _paste_ink(page, ink, x - ink.shape[1] / 2, y - len(ink) / 2)


def _paste_ink(page: GrayscaleImage, ink: GrayscaleImage, left: float, top: float) -> None:
    layer = np.zeros_like(page)
    paste_patch(layer, ink, left, top)
    cv2.multiply(page, 255 - layer, dst=page, scale=1 / 255)


def _write_words(
    page: GrayscaleImage, rng: RandomState, left: float, right: float, y: float
) -> None:
    """Write generated words on `page` from `left` to about `right`, on the baseline `y`."""
    generate = choose_option(rng, [generate_cursive, generate_cursive, generate_block_letters])
    while left < right - 120:
        strokes = generate(rng)
        low, high = compute_bounds(strokes)
        size = high - low
        scale = min(rng.uniform(55, 85) / size.imag, (right - left) / size.real)
        shape = int(size.imag * scale) + 12, int(size.real * scale) + 12
        placed = [(stroke - low) * scale + 6 + 6j for stroke in strokes]
        ink = (200 * render_strokes(rng, placed, shape, 3)[0]).astype(np.uint8)
        _paste_ink(page, ink, left, y + 12 - shape[0])
        left += shape[1] + rng.uniform(15, 50)


def render_rotation(
    scan: GrayscaleImage, others: Sequence[GrayscaleImage], rng: RandomState
) -> GrayscaleImage:
    """Return `scan` at a uniformly random angle."""
    return rotate_scan(scan, rng.uniform(0, 360))


def render_cheque(
    scan: GrayscaleImage, others: Sequence[GrayscaleImage], rng: RandomState
) -> GrayscaleImage:
    """Return a filled-in cheque at 300 dpi, with `scan` on or near its signing line."""
    shape, font = (1000, 2200), choose_option(rng, HELD_OUT_FONTS)
    layer = (render_security_pattern(rng, shape) * rng.uniform(0, 25)).astype(np.uint8)
    paste_patch(layer, render_words(rng, font, 70, 700), 80, 50)
    paste_patch(layer, render_words(rng, font, 50, 1100), 300, 910)
    fields = [(1600, 2100, 160), (260, 1550, 310), (1750, 2100, 310), (260, 1900, 450)]
    for left, right, y in [*fields, (260, 950, 770), (1350, 2100, 770)]:
        layer[y : y + 3, left:right] = 220
        paste_patch(layer, render_words(rng, font, 32, 110), left - 150, y - 30)
    page = np.asarray(245 - layer.clip(max=235), np.uint8)
    for left, right, y in fields:
        _write_words(page, rng, left + 20, right, y)
    _paste_scan(page, others[0], rng.uniform(350, 500), 600, 700)
    _paste_scan(page, scan, rng.uniform(430, 600), rng.uniform(1650, 1800), rng.uniform(680, 740))
    return corrupt_image(rotate_scan(page, rng.normal(0, 1)), "jpeg", rng.randint(2**31))


def render_signed_letter(
    scan: GrayscaleImage, others: Sequence[GrayscaleImage], rng: RandomState
) -> GrayscaleImage:
    """Return an A4 letter at 300 dpi with `scan`, a second signature and a handwritten date.

    One in two lies sideways or upside down.
    """
    page = render_letter([], rng.randint(2**31))
    last_row = int(np.flatnonzero((page < 128).any(axis=1))[-1])
    sizes, y = rng.uniform(350, 600, 2), last_row - 150
    _paste_scan(page, scan, sizes[0], 1680, y)
    _paste_scan(page, others[0], sizes[1], 1680 - sizes.sum() / 2 - rng.uniform(30, 300), y)
    _write_words(page, rng, 1720 + sizes[0] / 2, 2420, y + 40)
    turned = np.rot90(page, choose_option(rng, [0, 0, 0, 1, 2, 3]))
    return corrupt_image(np.ascontiguousarray(turned), "jpeg", rng.randint(2**31))


def render_slip_photo(
    scan: GrayscaleImage, others: Sequence[GrayscaleImage], rng: RandomState
) -> GrayscaleImage:
    """Return a photo of a slip on a wooden table, with `scan` and a part of a neighbour."""
    shape = (1300, 1700)
    slip = np.full((620, 900), 235, np.uint8)
    _paste_scan(slip, scan, rng.uniform(420, 560), 380, 310)
    _paste_scan(slip, others[0], 500, rng.uniform(900, 1000), rng.uniform(100, 500))
    padded = np.pad(slip, ((340, 340), (400, 400)))
    warp = cv2.getRotationMatrix2D((850, 650), rng.normal(0, 25), 1)
    sheet, mask = (
        cv2.warpAffine(each, warp, shape[::-1]) for each in (padded, np.sign(padded) * 1.0)
    )
    grain = sample_noise_field(rng, shape, rng.uniform(25, 70), choose_option(rng, [3, 8]))
    veins = np.exp(-6 * np.sin(rng.uniform(2, 5) * grain) ** 2)
    table = rng.uniform(110, 200) * (1 - rng.uniform(0.3, 0.6) * veins)
    photo = sheet + (1 - mask) * table + rng.normal(0, 2, shape)
    lit = corrupt_image(photo.clip(0, 255).astype(np.uint8), "light", rng.randint(2**31))
    return corrupt_image(lit, "jpeg", rng.randint(2**31))


RENDERERS: dict[str, Renderer] = {
    "rotation": render_rotation,
    "cheque": render_cheque,
    "letter": render_signed_letter,
    "slip": render_slip_photo,
}
