"""Generated pages, each with the handwriting and the clutter that every pixel holds.

A page is either a close view of one signature or a distant view of part of a document, because
the stage shows the network both.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from . import camera, printing
from .handwriting import (
    Stroke,
    compute_bounds,
    generate_devanagari,
    generate_signature,
    render_strokes,
)
from .noise import FloatArray, Shape, choose_option, sample_log_uniform, sample_noise_field


@dataclass(frozen=True)
class Example:
    """A page and its labels, which are coverages from 0 to 1."""

    image: NDArray[np.uint8]
    handwriting: FloatArray
    clutter: list[FloatArray]  # in the order of the network's CLUTTER_CLASSES


def _generate_close_signature(rng: RandomState, shape: Shape) -> tuple[list[Stroke], float]:
    """Return the strokes in pixels, and the pen's width."""
    page = np.array(shape[::-1])
    strokes = generate_signature(rng)
    low, high = compute_bounds(strokes)
    extent = np.array([(high - low).real, (high - low).imag])
    max_scales = page / extent
    if rng.rand() < (
        0.55 if max_scales.max() < 2.2 * max_scales.min() else 0.2
    ):  # cropped to the ink
        scale = np.minimum(max_scales, 2.2 * max_scales.min()) * rng.uniform(0.93, 1.03)
    else:
        scale = np.minimum(max_scales, 1.1 * max_scales.min()) * rng.uniform(0.4, 0.97)
    corner = complex(*(page - extent * scale) * rng.uniform(0.15, 0.85, 2))
    strokes = [corner + (s - low).real * scale[0] + 1j * (s - low).imag * scale[1] for s in strokes]
    length = sum(np.abs(np.diff(stroke)).sum() for stroke in strokes)
    max_pen_width = np.prod(extent * scale) / length * 0.7  # a wider pen would fill the whole box
    pen_width = sample_log_uniform(
        rng, *choose_option(rng, [(0.6, 2), (1.2, 3), (1.2, 3), (2, 6), (4, 17)])
    )
    return strokes, float(max(0.6, min(pen_width, max_pen_width)))


def _generate_distant_signatures(rng: RandomState, shape: Shape) -> tuple[list[Stroke], float]:
    strokes, size = [], sample_log_uniform(rng, 40, 140)
    for _ in range(choose_option(rng, [1, 1, 2, 3, 4])):
        unit_strokes = generate_signature(rng)
        low, high = compute_bounds(unit_strokes)
        scale = size * rng.uniform(0.4, 0.7) / ((high - low).real * (high - low).imag) ** 0.5
        centre = complex(*rng.uniform(0.1, 0.9, 2) * shape[::-1])
        strokes += [centre + (stroke - (low + high) / 2) * scale for stroke in unit_strokes]
    return strokes, sample_log_uniform(rng, 0.5, 0.5 + size / 60)


def _draw_close_form(rng: RandomState, lines: printing.Layer, text: printing.Layer) -> None:
    height, width = lines.shape
    thickness, y = choose_option(rng, [1, 1, 1, 2, 2, 3, 4]), height * rng.uniform(0.45, 0.93)
    if rng.rand() < 0.3:
        printing.draw_ruled_paper(rng, lines, min(thickness, 3), sample_log_uniform(rng, 14, 110))
    elif rng.rand() < 0.5:
        printing.draw_signature_line(rng, lines, thickness, y)
    if rng.rand() < 0.22:
        printing.draw_box(rng, lines, thickness, choose_option(rng, [0.08, 0.22]))
    if rng.rand() < 0.06:
        printing.draw_table(rng, lines, thickness)
    for _ in range(choose_option(rng, [0, 0, 0, 1, 1, 2])):
        size = sample_log_uniform(rng, 9, choose_option(rng, [30, 45, 90]))
        top = choose_option(rng, [y, y, rng.uniform(-size, size), rng.uniform(0, height)])
        printing.draw_paragraph(rng, text, size, top, choose_option(rng, [1, 1, 2, 3]))
    if rng.rand() < 0.15:
        size = rng.randint(90, 260)
        left, top = rng.uniform(0.1, 0.9, 2) * (width, height) - size / 2
        printing.paste_patch(text, printing.render_stamp(rng, size), left, top)
    if rng.rand() < 0.05:
        patch = printing.render_logo(rng, rng.randint(25, 80))
        printing.paste_patch(text, patch, *rng.uniform(-0.1, 1, 2) * (width, height))


def _render_printed_devanagari(rng: RandomState, size: float) -> printing.Layer:
    """Render Devanagari text, which Indian forms and cheques use and no font in FONTS has."""
    shape = int(2.2 * size) + 2, int(12 * size)
    strokes = [(stroke + 0.5 + 1j) * size * 0.6 for stroke in generate_devanagari(rng, jitter=0)]
    return (255 * render_strokes(rng, strokes, shape, size * rng.uniform(0.12, 0.2))[1]).astype(
        np.uint8
    )


def _draw_document(rng: RandomState, lines: printing.Layer, text: printing.Layer) -> None:
    height, width = lines.shape
    size, thickness = sample_log_uniform(rng, 3, 20), choose_option(rng, [1, 1, 1, 2])
    top = rng.uniform(-0.2, 0.5) * height
    while top < height and rng.rand() < 0.85:
        rows, font_size = (
            choose_option(rng, [1, 1, 2, 4, 7, 14]),
            size * choose_option(rng, [1, 1, 1, 0.7, 1.8]),
        )
        printing.draw_paragraph(rng, text, font_size, top, rows)
        top += rows * font_size * 1.5 + rng.uniform(0, 70)
    for _ in range(choose_option(rng, [0] * 8 + [1, 3])):
        label = _render_printed_devanagari(rng, min(size, 14))
        printing.paste_patch(text, label, *rng.uniform(0, 0.9, 2) * (width, height))
    if rng.rand() < 0.2:
        printing.draw_box(rng, lines, thickness, 0.45)
    if rng.rand() < 0.15:
        printing.draw_ruled_paper(rng, lines, 1, sample_log_uniform(rng, 6, 40))
    for _ in range(choose_option(rng, [0, 0, 1, 3])):
        printing.draw_signature_line(rng, lines, thickness, rng.uniform(0, height))
    for _ in range(choose_option(rng, [0, 0, 1, 3])):
        printing.draw_table(rng, lines, thickness)
    for _ in range(choose_option(rng, [0, 0, 1, 2])):
        draw, max_size = choose_option(
            rng,
            [(printing.render_stamp, 130), (printing.render_logo, 60), (printing.render_logo, 35)],
        )
        patch = draw(rng, rng.randint(max_size // 3, max_size))
        printing.paste_patch(text, patch, *rng.uniform(-0.1, 0.9, 2) * (width, height))


def _render_dirt(rng: RandomState, shape: Shape) -> FloatArray:
    """Return dust, a copier's noise and smudges."""
    dirt = np.zeros(shape, np.float32)
    if rng.rand() < 0.3:
        max_radius = choose_option(rng, [1, 2, 2, 3])
        for x, y in rng.rand(choose_option(rng, [8, 30, 60, 250]), 2) * shape[::-1]:
            cv2.circle(dirt, (int(x), int(y)), rng.randint(max_radius), (rng.uniform(0.3, 1),), -1)
    if rng.rand() < 0.1:
        smudge, centre = np.zeros_like(dirt), (rng.rand(2) * shape[::-1]).astype(int).tolist()
        axes = rng.randint(4, 28, 2).tolist()
        cv2.ellipse(smudge, centre, axes, rng.uniform(0, 180), 0, 360, (1,), -1)
        smudge = np.asarray(
            cv2.GaussianBlur(smudge, (0, 0), sample_log_uniform(rng, 0.7, 5)), np.float32
        )
        smudge *= 1 + sample_noise_field(
            rng, shape, sample_log_uniform(rng, 1.5, 10)
        ) * rng.uniform(0, 0.4)
        dirt = np.maximum(dirt, (smudge * rng.uniform(0.3, 0.9)).clip(0, 1))
    return dirt


def _binarise_layer(
    rng: RandomState, layer: FloatArray, noise: FloatArray, factor: float
) -> FloatArray:
    """Threshold `layer` as a fax does, at `factor` times the page's resolution."""
    if not layer.any():
        return layer
    threshold = float(layer.max()) * rng.uniform(0.25, 0.5)
    noisy = cv2.GaussianBlur(layer, (0, 0), 0.5) * noise
    resampled = cv2.resize(noisy, None, fx=factor, fy=factor)
    interpolation = cv2.INTER_AREA if factor > 1 else cv2.INTER_LINEAR
    black = (resampled > threshold).astype(np.float32)
    return np.asarray(cv2.resize(black, layer.shape[::-1], interpolation=interpolation), np.float32)


def generate_example(seed: int, shape: Shape) -> Example:
    """Return the page of a given `seed` and `shape`."""
    rng = RandomState(seed)
    is_close_up, is_photo = rng.rand() < 0.7, rng.rand() < 0.45
    zeros = np.zeros(shape, np.float32)

    strokes, pen_width = (
        _generate_close_signature if is_close_up else _generate_distant_signatures
    )(rng, shape)
    signed = rng.rand() < (0.93 if is_close_up else 0.75)
    ink, handwriting = render_strokes(rng, strokes, shape, pen_width) if signed else (zeros, zeros)

    layers = np.zeros((2, *shape), np.uint8)
    if not (signed and rng.rand() < (0.22 if is_close_up else 0.1)):
        (_draw_close_form if is_close_up else _draw_document)(rng, *layers)
    maps = camera.sample_warp_maps(rng, shape, is_photo)
    lines, text = (
        np.asarray(
            cv2.remap(layer / np.float32(255), *maps, cv2.INTER_LINEAR, borderMode=border),
            np.float32,
        )
        for layer, border in zip(layers, (cv2.BORDER_REFLECT, cv2.BORDER_CONSTANT), strict=True)
    )
    if rng.rand() < 0.3:  # worn print
        wear = (
            0.85 + 0.25 * sample_noise_field(rng, shape, sample_log_uniform(rng, 1.5, 40))
        ).clip(0.1, 1)
        lines, text = lines * wear, text * wear**0.5
    dirt = _render_dirt(rng, shape)

    if not is_photo and rng.rand() < 0.35:
        noise = 1 + sample_noise_field(rng, shape, rng.uniform(1, 2.5)) * rng.uniform(0, 0.35)
        factor = choose_option(rng, [0.6, 0.8, 1, 2, 2] if pen_width > 1.5 else [1, 2, 2])
        ink, lines, text, dirt = (
            _binarise_layer(rng, layer, noise, factor) for layer in (ink, lines, text, dirt)
        )
        handwriting, page = ink, (1 - ink) * (1 - lines) * (1 - text) * (1 - dirt)
    else:
        strength = min(1, rng.uniform(0.22 if pen_width > 1.5 else 0.4, 1.15))
        page = (1 - strength * ink) * (1 - lines * min(1, sample_log_uniform(rng, 0.12, 1.3)))
        page *= (1 - text * min(1, rng.uniform(0.3, 1.2))) * (1 - dirt)
        page *= camera.render_paper_texture(rng, shape)
        if rng.rand() < 0.13:
            page *= (
                1 - camera.render_security_pattern(rng, shape) * rng.uniform(0.04, 0.4) * strength
            )
        if rng.rand() < 0.1:  # the other side of the sheet shows through
            reverse = cv2.GaussianBlur(np.maximum(ink, text)[::-1, ::-1].copy(), (0, 0), 1.3)
            page *= 1 - reverse * strength * rng.uniform(0.04, 0.18)

    background_mask = zeros
    if rng.rand() < (0.35 if is_photo else 0.14):
        background_mask, background = camera.render_background(rng, shape)
        page = page * (1 - background_mask) + background * background_mask
        handwriting, lines, text, dirt = (
            x * (1 - background_mask) for x in (handwriting, lines, text, dirt)
        )
    if rng.rand() < 0.03:  # light ink is for the stage to invert, so it is not labelled
        page, handwriting, lines, text, dirt, background_mask = 1.1 - page, *[zeros] * 5
    page = page * (camera.render_illumination(rng, shape) if is_photo else rng.uniform(0.8, 1.12))
    return Example(
        camera.simulate_capture(rng, page, pen_width),
        handwriting,
        [lines, text, background_mask, dirt],
    )
