"""Clutter of kinds and fonts that training excludes, for adding to real scans.

Each function draws on a layer that is as large as the page. It shares no drawing with the
generator, apart from text rendering.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import RandomState

from bench.ink import find_ink, scale_image
from bench.interfaces import GrayscaleImage
from bench.preprocessing.corruptions import corrupt_image, pad_with_paper

from .noise import choose_option
from .printing import HELD_OUT_FONTS, Layer, paste_patch, render_words

A4 = (3508, 2480)


def _draw_line(layer: Layer, start: tuple[float, float], end: tuple[float, float]) -> None:
    thickness = max(1, round(max(layer.shape) / 450))
    cv2.line(
        layer,
        (int(start[0]), int(start[1])),
        (int(end[0]), int(end[1])),
        (255,),
        thickness,
        cv2.LINE_AA,
    )


def _draw_typed_name(rng: RandomState, layer: Layer) -> None:
    height, width = layer.shape
    font, size = choose_option(rng, HELD_OUT_FONTS), layer.size**0.5 * rng.uniform(0.06, 0.09)
    for top in (0.04, rng.uniform(0.62, 0.78)):
        paste_patch(layer, render_words(rng, font, size, 0.6 * width), 0.1 * width, top * height)


def _draw_comb_field(rng: RandomState, layer: Layer) -> None:
    """Draw a form's row of cells, one for each letter."""
    height, width = layer.shape
    y = height * rng.uniform(0.58, 0.72)
    _draw_line(layer, (0.02 * width, y), (0.98 * width, y))
    for x in np.linspace(0.02 * width, 0.98 * width, rng.randint(10, 20)):
        _draw_line(layer, (x, y), (x, y - 0.04 * width))


def _draw_staves(rng: RandomState, layer: Layer) -> None:
    height, width = layer.shape
    top, gap = rng.uniform(0.25, 0.45) * height, rng.uniform(0.05, 0.08) * height
    for y in top + gap * np.arange(5):
        _draw_line(layer, (0, y), (width, y + 0.01 * width))


def _draw_dot_grid(rng: RandomState, layer: Layer) -> None:
    step = int(max(layer.shape) / rng.uniform(15, 25))
    for y in range(rng.randint(step), len(layer), step):
        for x in range(step // 2, layer.shape[1], step):
            cv2.circle(layer, (x, y), max(1, step // 22), (255,), -1, cv2.LINE_AA)


def _draw_qr_code(rng: RandomState, layer: Layer) -> None:
    code = 255 - cv2.QRCodeEncoder.create().encode(str(rng.rand()))
    side = max(layer.shape) // 6
    patch = np.asarray(cv2.resize(code, (side, side), interpolation=cv2.INTER_NEAREST), np.uint8)
    paste_patch(layer, patch, choose_option(rng, [0, layer.shape[1] - side]), len(layer) - side)


def _draw_watermark(rng: RandomState, layer: Layer) -> None:
    """Draw large, pale letters across the page."""
    height, width = layer.shape
    text = render_words(rng, choose_option(rng, HELD_OUT_FONTS), width / 6, width)
    paste_patch(layer, text // 4, (width - text.shape[1]) / 2, (height - len(text)) / 2)
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(10, 30), 1)
    layer[:] = cv2.warpAffine(layer, rotation, (width, height))


def _make_clutter_generator(
    draw: Callable[[RandomState, Layer], None],
) -> Callable[[GrayscaleImage, int], GrayscaleImage]:
    def add_clutter(scan: GrayscaleImage, seed: int) -> GrayscaleImage:
        sheet, rng = pad_with_paper(scan), RandomState(seed)
        layer = np.zeros_like(sheet)
        draw(rng, layer)
        return (sheet * (1 - layer * (rng.uniform(0.5, 0.95) / 255))).astype(np.uint8)

    return add_clutter


def _simulate_photo(scan: GrayscaleImage, seed: int) -> GrayscaleImage:
    """Return a sheet on a table, slightly rotated, under uneven light, with noise and JPEG."""
    page = corrupt_image(
        corrupt_image(corrupt_image(scan, "rotation", seed), "edge", seed), "light", seed
    )
    noisy = page + RandomState(seed).normal(0, 3, page.shape)
    return corrupt_image(noisy.clip(0, 255).astype(np.uint8), "jpeg", seed)


CLUTTER_GENERATORS: dict[str, Callable[[GrayscaleImage, int], GrayscaleImage]] = {
    "typed name": _make_clutter_generator(_draw_typed_name),
    "comb": _make_clutter_generator(_draw_comb_field),
    "staves": _make_clutter_generator(_draw_staves),
    "dot grid": _make_clutter_generator(_draw_dot_grid),
    "QR code": _make_clutter_generator(_draw_qr_code),
    "watermark": _make_clutter_generator(_draw_watermark),
    "photo": _simulate_photo,
}


def _paste_signature(
    page: GrayscaleImage, scan: GrayscaleImage, size: float, centre: tuple[float, float]
) -> None:
    """Paste the ink of `scan` on `page`. `size` is the square root of its area in pixels."""
    ink = find_ink(scan)
    ink = scale_image(ink, min(size / ink.size**0.5, 1.8 * size / ink.shape[1]))
    layer = np.zeros_like(page)
    paste_patch(layer, ink, centre[0] - ink.shape[1] / 2, centre[1] - len(ink) / 2)
    cv2.multiply(page, 255 - layer, dst=page, scale=1 / 255)


def render_letter(scans: list[GrayscaleImage], seed: int) -> GrayscaleImage:
    """Return a typed A4 letter at 300 dpi, generated from `seed`, signed with up to two `scans`."""
    rng, layer = RandomState(seed), np.zeros(A4, np.uint8)
    font, size, rows = choose_option(rng, HELD_OUT_FONTS), rng.uniform(40, 54), rng.randint(6, 26)
    paste_patch(layer, render_words(rng, choose_option(rng, HELD_OUT_FONTS), 110, 1400), 300, 180)
    layer[360:364, 250:2230] = 255
    for row in range(rows):
        paste_patch(layer, render_words(rng, font, size, 1900), 280, 520 + 1.5 * size * row)
    closing = 620 + 1.5 * size * rows
    for top in (closing, closing + 290):
        paste_patch(layer, render_words(rng, font, size, 500), 1400, top)
    page = 255 - layer
    for scan, x in zip(scans, (1680, 560), strict=False):
        _paste_signature(page, scan, rng.uniform(230, 340), (x, closing + 180))
    return corrupt_image(page, "jpeg", seed)


def render_specimen_sheet(scans: list[GrayscaleImage], seed: int) -> GrayscaleImage:
    """Return a 300 dpi A4 sheet of up to 15 `scans`; `seed` determines whether it has a grid."""
    rng, page = RandomState(seed), np.full(A4, 255, np.uint8)
    columns, pitch = rng.randint(1, 4), rng.randint(380, 600)
    if rng.rand() < 0.5:
        page[250::pitch], page[251::pitch], page[:, 70::780], page[:, 71::780] = 0, 0, 0, 0
    for index, scan in enumerate(scans[: 5 * columns]):
        row, column = divmod(index, columns)
        centre = np.array([460 + 780 * column, 250 + (row + 0.5) * pitch]) + rng.normal(0, 20, 2)
        _paste_signature(page, scan, rng.uniform(240, 320), tuple(centre))
    return corrupt_image(page, "jpeg", seed)
