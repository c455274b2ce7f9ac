"""Simulation of paper, illumination, cameras and scanners. Brightness is in [0, 1]."""

import cv2
import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from .noise import (
    FloatArray,
    Shape,
    choose_option,
    compute_ramp,
    sample_log_uniform,
    sample_noise_field,
)


def sample_warp_maps(
    rng: RandomState, shape: Shape, is_photo: bool
) -> tuple[FloatArray, FloatArray]:
    """Return `cv2.remap` maps: a rotation and, if `is_photo`, curvature and perspective."""
    angle = rng.normal(0, choose_option(rng, [0.02, 0.06, 0.25] if is_photo else [0, 0.006, 0.03]))
    x, y = compute_ramp(shape, angle), compute_ramp(shape, angle + np.pi / 2)
    if is_photo:
        depth = 1 + compute_ramp(shape, rng.uniform(0, 7)) * rng.uniform(0, 7e-4)
        displacement = sample_noise_field(rng, shape, rng.uniform(90, 300)) * choose_option(
            rng, [0, 0.7, 1.5, 3.5]
        )
        x, y = x / depth, y / depth + displacement
    return x + shape[1] / 2, y + shape[0] / 2 + rng.rand()


def render_security_pattern(rng: RandomState, shape: Shape) -> FloatArray:
    """Return the fine waves, guilloches or halftone of a cheque, or the moiré of a screen."""
    pattern = np.zeros(shape, np.float32)
    period, amplitude = sample_log_uniform(rng, 2.5, 16), choose_option(rng, [0, 2, 6, 14])
    for _ in range(rng.randint(1, 3)):
        along = compute_ramp(shape, rng.uniform(0, 7))
        across = np.sin(compute_ramp(shape, rng.uniform(0, 7)) / rng.uniform(5, 40))
        crest = np.sin((along + amplitude * across) * (2 * np.pi / period))
        pattern = np.maximum(pattern, (1 + (crest - 1) * max(1, period**2 / 25)).clip(0, 1))
    if rng.rand() < 0.4:
        pattern *= (4 * sample_noise_field(rng, shape, 120) + 0.5).clip(0, 1)
    return pattern


def render_background(rng: RandomState, shape: Shape) -> tuple[FloatArray, FloatArray]:
    """Return the mask of the area outside the sheet, in [0, 1], and its brightness."""
    background_mask, tilt = (
        np.zeros(shape, np.float32),
        rng.normal(0, choose_option(rng, [0.01, 0.05, 0.3])),
    )
    for side in rng.permutation(4)[: choose_option(rng, [1, 1, 2, 3, 4])]:
        angle = side * np.pi / 2 + tilt + rng.normal(0, 0.02)
        edge_distance = shape[(side + 1) % 2] / 2 * (1 - sample_log_uniform(rng, 0.015, 0.4))
        edge_noise = sample_noise_field(rng, shape, choose_option(rng, [6, 150])) * choose_option(
            rng, [0, 0, 1, 2]
        )
        background_mask = np.maximum(
            background_mask, (compute_ramp(shape, angle) - edge_distance + edge_noise).clip(0, 1)
        )
    if rng.rand() < 0.25:  # punched holes, a spiral binding, a finger or a pen
        step, radius = choose_option(rng, [18, 30, 200, 999]), rng.randint(4, 13)
        x = choose_option(rng, [0, shape[1]]) + rng.randint(-25, 25)
        axes = (radius * rng.randint(1, 4), radius) if step < 999 else (70, 2 * radius)
        for y in range(rng.randint(min(step, shape[0])), shape[0], step):
            cv2.ellipse(background_mask, (x, y), axes, 60 * tilt, 0, 360, (1,), -1)
    background = np.full(
        shape, choose_option(rng, [0.05, 0.15, 0.35, 0.65]) * rng.uniform(0.3, 1.3), np.float32
    )
    for _ in range(choose_option(rng, [0, 1, 2, 3])):  # wood, cloth or stone
        stretch, transposed = choose_option(rng, [1, 1, 8, 30]), rng.rand() < 0.5
        grain = sample_noise_field(
            rng, shape[::-1] if transposed else shape, sample_log_uniform(rng, 1.2, 25), stretch
        )
        grain = grain.T if transposed else grain
        veins = np.exp(-25 * grain**2) * -2.5 if rng.rand() < 0.2 else grain
        background *= np.exp(veins * rng.uniform(0.03, 0.3))
    return background_mask, background.clip(0, 1.1)


def render_paper_texture(rng: RandomState, shape: Shape) -> FloatArray:
    """Return the grain, the scanner's streaks and the creases of a sheet."""
    sheet = np.ones(shape, np.float32)
    for cell, stretch in ((1.5, 1), (4, 1), (15, 1), (60, 0.03)):
        if rng.rand() < 0.35:
            sheet += sample_noise_field(rng, shape, cell, stretch) * sample_log_uniform(
                rng, 0.003, 0.03
            )
    for _ in range(choose_option(rng, [0] * 7 + [1, 1, 4])):
        across = compute_ramp(shape, rng.uniform(0, 7)) + rng.normal(0, 60)
        across += sample_noise_field(rng, shape, 50) * choose_option(rng, [0.5, 3])
        sheet -= np.exp(-abs(across) / rng.uniform(0.7, 3)) * rng.uniform(0, 0.15)
        sheet -= np.exp(-abs(across) / 30) * (across > 0) * rng.uniform(0, 0.12)
    return sheet


def render_illumination(rng: RandomState, shape: Shape) -> FloatArray:
    """Return uneven light, with the shadows of a hand or a phone."""
    brightness = np.exp(sample_noise_field(rng, shape, 200) * rng.uniform(0, 0.25))
    for _ in range(choose_option(rng, [0, 0, 1, 1, 2])):
        edge = compute_ramp(shape, rng.uniform(0, 7)) + rng.normal(0, 70)
        edge += sample_noise_field(rng, shape, 90) * choose_option(rng, [0, 8, 30])
        if rng.rand() < 0.25:
            edge = rng.uniform(6, 40) - abs(edge)
        shade = 0.5 + 0.5 * np.tanh(edge / sample_log_uniform(rng, 1.5, 40))
        brightness *= 1 - rng.uniform(0.1, 0.7) * shade
    return brightness / brightness.max() * rng.uniform(0.35, 1.05)


def simulate_capture(rng: RandomState, page: FloatArray, pen_width: float) -> NDArray[np.uint8]:
    """Apply blur, sharpening, noise and JPEG to `page`, keeping strokes of `pen_width` visible."""
    shape = page.shape
    if rng.rand() < 0.6:
        page = np.asarray(
            cv2.GaussianBlur(
                page, (0, 0), sample_log_uniform(rng, 0.3, min(0.6 + pen_width / 3, 2))
            ),
            np.float32,
        )
    downsample = pen_width > 1.5 and rng.rand() < 0.25  # a small image, which the stage enlarges
    if downsample:
        factor = rng.uniform(0.5, 0.9)
        page = np.asarray(
            cv2.resize(page, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA), np.float32
        )
    if rng.rand() < 0.2:
        page = page + rng.uniform(0.3, 1.5) * (page - cv2.GaussianBlur(page, (0, 0), 1.5))
    if rng.rand() < 0.65:
        page = page + sample_noise_field(rng, page.shape, 1) * sample_log_uniform(rng, 0.001, 0.02)
    image = (255 * page).clip(0, 255).astype(np.uint8)
    if rng.rand() < 0.4:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, rng.randint(35, 96)])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.uint8)
    return np.asarray(cv2.resize(image, shape[::-1], interpolation=cv2.INTER_LINEAR), np.uint8)
