"""Printed matter: type, rules, boxes, stamps and logos. Each is drawn bright on a black layer."""

from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .noise import Shape, choose_option, sample_log_uniform, sample_noise_field

type Layer = NDArray[np.uint8]

FONT_DIRECTORY = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
FONTS = (
    *["STIXGeneral", "cmtt10", "pillow"] * 3,  # the nearest to Times, Courier and Helvetica
    *(f"STIXGeneral{style}" for style in ("Bol", "Italic", "BolIta")),
    *(f"DejaVuSans{style}" for style in ("", "", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique")),
    *(f"DejaVuSerif{style}" for style in ("", "", "-Bold", "-Italic", "-BoldItalic")),
)
HELD_OUT_FONTS = ("cmr10", "cmb10", "cmti10", "cmss10")  # for the evaluation alone
LETTERS = "eeeeeetttttaaaaooooiiiinnnnsssshhrrrrddlllccuummwffggyyppbvkjxqz"
BASE_FONT_SIZE = 48  # pixels; type is set at this size and then scaled


@cache
def _render_text_line(font: str, line_index: int) -> tuple[Layer, list[int]]:
    """Return a line of random words, and the column at which each word starts."""
    rng = RandomState([line_index, *font.encode()])
    if font == "pillow":
        face = ImageFont.load_default(BASE_FONT_SIZE)
    else:
        face = ImageFont.truetype(FONT_DIRECTORY / f"{font}.ttf", BASE_FONT_SIZE)
    case = [str.lower, str.lower, str.title, str.title, str.upper][line_index % 5]
    image, starts = Image.new("L", (110 * BASE_FONT_SIZE, BASE_FONT_SIZE * 5 // 4)), [0]
    while starts[-1] < 100 * BASE_FONT_SIZE:
        letters = list("0123456789/-$" if rng.rand() < 0.07 else LETTERS)
        word = case("".join(rng.choice(letters, rng.randint(1, 10))))
        word += choose_option(rng, ["", "", "", "", "", ",", ".", ":"])
        ImageDraw.Draw(image).text((starts[-1], 0), word, 255, face)
        starts.append(starts[-1] + int(face.getlength(word + " ")))
    return np.asarray(image), starts


def render_words(rng: RandomState, font: str, size: float, width: float, weight: int = 0) -> Layer:
    """Return words in a `font` of `size` pixels, about `width` pixels long, drawn from `rng`.

    A `weight` above zero thickens the letters, as a typewriter or a copier does.
    """
    line, starts = _render_text_line(font, rng.randint(20))
    first, scale = rng.randint(len(starts) // 2), size / BASE_FONT_SIZE
    last = int(np.searchsorted(starts, starts[first] + width / scale)) - 1
    strip = line[:, starts[first] : starts[max(last, first + 1)]]
    if weight:
        morphology = cv2.dilate if weight > 0 else cv2.erode
        strip = np.asarray(morphology(strip, np.ones((abs(weight) + 1,) * 2, np.uint8)), np.uint8)
    target = [max(2, round(side * scale)) for side in strip.shape[::-1]]
    while strip.shape[0] > 2 * target[1]:
        strip = np.asarray(
            cv2.resize(strip, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8
        )
    return np.asarray(cv2.resize(strip, target, interpolation=cv2.INTER_AREA), np.uint8)


def paste_patch(layer: Layer, patch: Layer, left: float, top: float) -> None:
    """Add a `patch` to a `layer` at `left` and `top`. Pixels outside `layer` are clipped."""
    x, y = int(left), int(top)
    target = layer[max(y, 0) : max(y + len(patch), 0), max(x, 0) : max(x + patch.shape[1], 0)]
    source = patch[max(-y, 0) :, max(-x, 0) :][: target.shape[0], : target.shape[1]]
    np.maximum(target, source, out=target)


def draw_paragraph(rng: RandomState, layer: Layer, size: float, top: float, rows: int) -> None:
    """Draw `rows` lines of text of font `size` on `layer`, from `top` down."""
    font, weight = choose_option(rng, FONTS), choose_option(rng, [0, 0, 0, 0, 1, 2, 3, -1])
    width = layer.shape[1]
    left, leading = rng.uniform(-0.1, 0.6 if rows < 5 else 0.25) * width, rng.uniform(1, 1.9)
    for row in range(rows):
        y = top + row * size * leading
        if -size < y < len(layer):
            fraction = rng.uniform(0.1, 0.8) if rows < 5 or rng.rand() < 0.2 else 0.9
            paste_patch(layer, render_words(rng, font, size, fraction * width, weight), left, y)


def _draw_rule(
    layer: Layer, start: tuple[float, float], end: tuple[float, float], width: int
) -> None:
    left, top, right, bottom = (int(value) for value in (*start, *end))
    layer[max(top, 0) : max(bottom + width, 0), max(left, 0) : max(right + width, 0)] = 255


def draw_ruled_paper(rng: RandomState, layer: Layer, thickness: int, spacing: float) -> None:
    """Rule a `layer` every `spacing` pixels, with a margin or with squares as `rng` decides."""
    height, width = layer.shape
    for y in np.arange(rng.uniform(0, spacing), height, spacing):
        _draw_rule(layer, (0, y), (width, y), thickness)
    margin = rng.uniform(0, width)
    squares = np.arange(margin % spacing, width, spacing)
    layouts: list[list[float]] = [[], [], [], [margin], [margin, margin + 6], list(squares)]
    for x in choose_option(rng, layouts):
        _draw_rule(layer, (x, 0), (x, height), thickness)


def draw_signature_line(rng: RandomState, layer: Layer, thickness: int, y: float) -> None:
    """Draw a solid, dashed or dotted line on a `layer`, at row `y`."""
    width = layer.shape[1]
    left, right = width * rng.uniform(-0.1, 0.25), width * rng.uniform(0.75, 1.1)
    if rng.rand() < 0.7:
        _draw_rule(layer, (left, y), (right, y), thickness)
        return
    step = rng.uniform(2.5, 9) * thickness**0.7 + 1
    dash = choose_option(rng, [0, 0, step / 2, step * 0.7])
    for x in np.arange(left, right, step):
        _draw_rule(layer, (x, y), (x + dash, y), thickness)


def draw_box(rng: RandomState, layer: Layer, thickness: int, inset: float) -> None:
    """Draw a box on a `layer`, at most a fraction `inset` in from each side; or a table's cell."""
    height, width = layer.shape
    left, right = np.array([0, width]) + rng.uniform(0.02, inset, 2) * (width, -width)
    top, bottom = np.array([0, height]) + rng.uniform(0.02, inset, 2) * (height, -height)
    overhang_x, overhang_y = choose_option(rng, [(0, 0), (0, 0), (width, 0), (width, height)])
    for y in (top, bottom):
        _draw_rule(layer, (left - overhang_x, y), (right + overhang_x, y), thickness)
    for x in (left, right):
        _draw_rule(layer, (x, top - overhang_y), (x, bottom + overhang_y), thickness)


def draw_table(rng: RandomState, layer: Layer, thickness: int) -> None:
    """Draw a small table, a field or a check box somewhere on a `layer`."""
    cell = np.array([sample_log_uniform(rng, 8, 200), sample_log_uniform(rng, 8, 70)])
    corner = rng.uniform(-0.1, 0.8, 2) * layer.shape[::-1]
    columns, rows = (
        corner[axis] + cell[axis] * np.arange(choose_option(rng, [2, 2, 3, 6])) for axis in (0, 1)
    )
    for y in rows:
        _draw_rule(layer, (columns[0], y), (columns[-1], y), thickness)
    for x in columns:
        _draw_rule(layer, (x, rows[0]), (x, rows[-1]), thickness)


def render_stamp(rng: RandomState, size: int) -> Layer:
    """Return a round, oval or rectangular rubber stamp on a square of `size` pixels."""
    side, centre, font = 256, 128, choose_option(rng, FONTS)
    layer, thickness = np.zeros((side, side), np.uint8), rng.randint(2, 7)
    if rng.rand() < 0.6:
        band = rng.randint(22, 40)
        for radius in (
            120,
            *choose_option(rng, [[112 - band], [112 - band], [113, 108 - band], []]),
        ):
            cv2.circle(layer, (centre, centre), radius, (255,), thickness, cv2.LINE_AA)
        polar = np.zeros((centre, 600), np.uint8)
        paste_patch(polar, render_words(rng, font, band * 0.8, 600), 0, 14)
        unrolled = np.ascontiguousarray(polar[::-1].T)
        flags = cv2.WARP_INVERSE_MAP | cv2.WARP_FILL_OUTLIERS | cv2.INTER_LINEAR
        layer |= np.asarray(
            cv2.warpPolar(unrolled, (side, side), (centre, centre), centre, flags), np.uint8
        )
        half_height, width, aspect_ratio = 30, 130, choose_option(rng, [1, 1, 0.65])
    else:
        half_height, width, aspect_ratio = rng.randint(20, 55), 195, 1
        for inset in choose_option(rng, [[0], [0], [0, 8]]):
            corner = np.array([105 - inset, half_height + 18 - inset])
            cv2.rectangle(
                layer, (centre - corner).tolist(), (centre + corner).tolist(), (255,), thickness
            )
    font_size = rng.uniform(16, 32)
    for y in np.arange(centre - half_height, centre + half_height - font_size / 2, font_size * 1.2):
        row = render_words(rng, font, font_size, width)
        paste_patch(layer, row, centre - row.shape[1] / 2, y)
    transform = np.asarray(
        cv2.getRotationMatrix2D((centre, centre), rng.normal(0, 15), 1), np.float64
    )
    transform[:, 2] += transform[:, 1] * centre * (1 - aspect_ratio)
    transform[:, 1] *= aspect_ratio
    rotated = cv2.warpAffine(layer, transform, (side, side))
    resized = cv2.resize(rotated, (size, size), interpolation=cv2.INTER_AREA)
    inking = 0.8 + 0.25 * sample_noise_field(rng, (size, size), sample_log_uniform(rng, 2, 40))
    return np.asarray(resized * inking.clip(0, 1), np.uint8)


def render_logo(rng: RandomState, size: int) -> Layer:
    """Return a bar code, a picture, a banner or an emblem that is `size` pixels tall."""
    shape: Shape = (size, int(size * choose_option(rng, [1, 1, 2, 4])))
    kind = rng.randint(5)
    if kind == 0:
        bars = (rng.rand(1, max(shape[1] // 2, 4)) < 0.5) * np.uint8(255)
        return np.asarray(cv2.resize(bars, shape[::-1], interpolation=cv2.INTER_NEAREST), np.uint8)
    if kind == 1:
        image = (
            140
            + 70 * sample_noise_field(rng, shape, size / 3)
            + 40 * sample_noise_field(rng, shape, 2)
        )
        return image.clip(0, 255).astype(np.uint8)
    layer = np.zeros((96, 96 * shape[1] // size), np.uint8)
    if kind == 2:
        paste_patch(layer, render_words(rng, choose_option(rng, FONTS), 55, layer.shape[1]), 8, 14)
        layer = 255 - layer
    else:
        for _ in range(rng.randint(1, 4)):
            corners = choose_option(rng, [3, 4, 5, 6, 40, 40])
            angles = np.arange(corners) * 2 * np.pi / corners * choose_option(rng, [1, 1, 2])
            outline = 48 + rng.uniform(15, 45) * np.column_stack([np.sin(angles), -np.cos(angles)])
            part = np.zeros_like(layer)
            cv2.fillPoly(part, [(outline + rng.normal(0, 4, 2)).astype(np.int32)], (255,))
            layer ^= part
        paste_patch(
            layer,
            render_words(rng, choose_option(rng, FONTS), 60, 300, 2),
            choose_option(rng, [20, 100]),
            10,
        )
    return np.asarray(cv2.resize(layer, shape[::-1], interpolation=cv2.INTER_AREA), np.uint8)
