"""Synthetic signatures in several scripts, and the pens that write them.

A stroke is an array of complex points. The unit is the height of a small letter, and the
imaginary axis points down the page.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from bench.data.cursive import compute_trajectory, sample_action_plan

from .noise import (
    FloatArray,
    Shape,
    choose_option,
    sample_log_uniform,
    sample_noise_field,
    sample_smooth_curve,
)

type Stroke = NDArray[np.complex128]
OVERSAMPLING = 4

# Unjoined Latin letters and digits. Each digit is a point on a telephone's keypad, a comma lifts
# the pen, and a leading tilde rounds the stroke's corners.
BLOCK_LETTERS = """
    729,46 17,~1264,~4687 ~32489 17,~12687 3179,45 317,45 ~324896,56 17,39,46 28 28,13,79
    ~3687 17,349 179 71839 7193 ~248624 17,~12354 17,~1234,49 ~321597 13,28 ~147893 183
    17293 19,37 15,37 1379 ~3248,39 17,~4569 ~4632489 17,~4239 ~12357,79 28,46 ~1235,~5987 137
""".split()  # noqa: SIM905
# The bodies of Devanagari and Bengali letters, which hang from the headline.
DEVANAGARI_LETTERS = """
    ~1489,~46 ~6478 ~2486 ~3246,~147 147,46 ~1254,~5687 ~25479 ~2548963 ~146,159 ~62486 25,~5489
    ~1257,46 ~2547,~569 ~13578 ~2687,~45 17,~4569 ~6547,~47 2849 349 ~248624 ~1452,~486
""".split()  # noqa: SIM905


def _interpolate_curve(rng: RandomState, points: Stroke, rounded: bool, tremor: float) -> Stroke:
    """Return a stroke through `points`, optionally `rounded`, with noise of amplitude `tremor`."""
    pairs = np.column_stack([points.real, points.imag])[:, None].astype(np.float32)
    polygon = cv2.resize(pairs, (1, 9 * len(points)))
    blur = rng.uniform(2.2, 3.8) if rounded else rng.uniform(0.2, 1)
    x, y = cv2.GaussianBlur(polygon, (1, 0), 0, sigmaY=blur)[:, 0].T
    knots = len(points) + 2
    noise = sample_smooth_curve(rng, len(x), knots) + 1j * sample_smooth_curve(rng, len(x), knots)
    return np.asarray(x + 1j * y + tremor * noise, np.complex128)


def _sample_offsets(rng: RandomState, count: int) -> Stroke:
    return rng.randn(count) + 1j * rng.randn(count)


def _generate_line(
    rng: RandomState, start: complex, end: complex, max_curvature: float = 0.06
) -> Stroke:
    """Return a nearly straight stroke from `start` to `end`, as in fast handwriting."""
    along = np.linspace(0, 1, 48)
    arc = (
        4
        * along
        * (1 - along)
        * choose_option(rng, [-1, 1])
        * sample_log_uniform(rng, 0.003, max_curvature)
    )
    tremor = sample_smooth_curve(rng, 48, rng.randint(3, 12)) * sample_log_uniform(
        rng, 0.0007, 0.006
    )
    stroke = start + (end - start) * (along + 1j * (arc + tremor))
    if rng.rand() < 0.3:  # a hook where the pen lands
        stroke[:3] += np.array([1, 0.5, 0.15]) * _sample_offsets(rng, 1) * 0.015 * abs(end - start)
    return stroke


def _generate_oscillation(rng: RandomState, left: float, letter_count: float) -> Stroke:
    """Return a word as Hollerbach's two coupled oscillations, with varying amplitude and phase."""
    count = int(letter_count * 24) + 8
    phase = np.linspace(0, letter_count * 2 * np.pi, count) + rng.uniform(0, 6)
    phase += 0.9 * sample_smooth_curve(rng, count, letter_count + 1)
    envelope = 0.7 * np.exp(0.6 * sample_smooth_curve(rng, count, 1.5 * letter_count + 1))
    size = envelope * (1 + choose_option(rng, [0, 1, 2.5]) * np.exp(-np.arange(count) / 22))
    lag = 1.1 * sample_smooth_curve(rng, count, letter_count + 1) + rng.uniform(0, 2)
    x = left + np.linspace(0, letter_count * rng.uniform(0.4, 1.7), count)
    x += size * rng.uniform(0.2, 0.9) * np.sin(phase + lag)
    return np.asarray(
        x + 1j * (size * np.sin(phase) + 0.3 * sample_smooth_curve(rng, count, letter_count + 1)),
        np.complex128,
    )


def generate_scrawl(rng: RandomState) -> list[Stroke]:
    """Return fast, illegible Latin writing."""
    strokes, left, max_letters = [], 0.0, choose_option(rng, [1.6, 4, 7])
    for _ in range(rng.randint(1, 3 + int(12 / max_letters))):
        strokes.append(_generate_oscillation(rng, left, rng.uniform(0.6, max_letters)))
        left = strokes[-1][-1].real + choose_option(rng, [0.2, 0.6, 2])
    return strokes


def generate_cursive(rng: RandomState) -> list[Stroke]:
    """Return joined Latin letters, as in the synthetic set."""
    points, pen_down = compute_trajectory(
        sample_action_plan(rng).perturb(rng, rng.uniform(0, 2.5)), 10
    )
    if rng.rand() < 0.4:
        pen_down &= sample_smooth_curve(rng, len(points), len(points) / 8) < 1.1
    runs = np.split(np.arange(len(points)), np.flatnonzero(np.diff(pen_down)) + 1)
    return [points[run].conj() for run in runs if pen_down[run[0]] and len(run) > 1]


def _generate_letter(
    rng: RandomState, code: str, corner: complex, size: complex, jitter: float
) -> list[Stroke]:
    """Return the strokes of a keypad code. `size` is the width plus the height times 1j."""
    strokes = []
    for part in code.split(","):
        key_row, key_column = np.divmod([int(key) - 1 for key in part.lstrip("~")], 3)
        bulge = 1.25 if part[0] == "~" else 1  # rounding pulls a stroke inwards
        row, column = 1 + bulge * (key_row - 1), 1 + bulge * (key_column - 1)
        points = corner + (column * size.real + 1j * row * size.imag) / 2
        points += jitter * size.imag * _sample_offsets(rng, len(points))
        strokes.append(_interpolate_curve(rng, points, part[0] == "~", jitter / 3))
    return strokes


def generate_block_letters(rng: RandomState) -> list[Stroke]:
    """Return a name in unjoined letters, which must not be taken for type."""
    strokes, left, jitter = [], 0.0, rng.uniform(0.03, 0.11)
    lowercase_height, slope = choose_option(rng, [1.0, 1.0, 1.7]), rng.normal(0, 0.02)
    for _ in range(rng.randint(1, 4)):
        for index in range(rng.randint(2, 7)):
            height = (lowercase_height if index else 2) * np.exp(rng.normal(0, 1.5 * jitter))
            width = height * rng.uniform(0.45, 0.9)
            corner = left + 1j * (slope * left + rng.normal(0, jitter) - height)
            strokes += _generate_letter(
                rng, choose_option(rng, BLOCK_LETTERS), corner, width + 1j * height, jitter
            )
            left += width + rng.uniform(0.05, 0.4)
        left += rng.uniform(0.5, 2)
    return strokes


def generate_devanagari(rng: RandomState, jitter: float | None = None) -> list[Stroke]:
    """Return curls and stems that hang from a headline, as in Hindi and Bengali.

    They are drawn from `rng`. `jitter` is the positional noise, and zero gives printed letters.
    """
    jitter = sample_log_uniform(rng, 0.02, 0.1) if jitter is None else jitter
    strokes, left, headlines = [], 0.0, choose_option(rng, [0, 0.7, 1, 1, 1])
    for _ in range(choose_option(rng, [1, 2, 2, 2, 3])):
        start = left
        for _ in range(rng.randint(2, 7)):
            size = complex(rng.uniform(0.7, 1.3), rng.uniform(0.8, 1.3))
            corner = left + 1j * choose_option(rng, [0, 0.3])
            strokes += _generate_letter(
                rng, choose_option(rng, DEVANAGARI_LETTERS), corner, size, 1.5 * jitter
            )
            left += size.real + 0.1
            for _ in range(choose_option(rng, [0, 1, 1, 1, 2])):
                strokes += _generate_letter(rng, "17", left, 1.5j, jitter)
                left += rng.uniform(0.35, 0.65)
            if rng.rand() < 0.35:  # a vowel sign above or below
                corner = left - 1.3 + choose_option(rng, [-0.75j, -0.75j, 1.5j])
                sign = choose_option(rng, ["~7239", "~159", "~4239", "~2687"])
                strokes += _generate_letter(rng, sign, corner, 1 + 0.7j, 2 * jitter)
        ends = np.array([start - 0.2, left]) + jitter * _sample_offsets(rng, 2)
        if not jitter:
            strokes.append(ends)
        elif rng.rand() < headlines:
            strokes.append(_generate_line(rng, ends[0], ends[1], max_curvature=0.025))
        left += rng.uniform(0.6, 2.5)
    return strokes


def generate_chinese(rng: RandomState) -> list[Stroke]:
    """Return two to four dense characters of bars, stems, hooks and running strokes."""
    strokes, left, cursiveness = [], 0.0, rng.rand()
    for _ in range(rng.randint(2, 5)):
        tilt = np.exp(-1j * rng.uniform(0, 0.3))
        for _ in range(rng.randint(4, 11)):
            centre = left + rng.uniform(0.6, 2.4) + 1j * rng.uniform(0.5, 3)
            if rng.rand() < cursiveness * 0.6:
                points = centre + 0.7 * _sample_offsets(rng, rng.randint(3, 7))
            else:
                form = choose_option(
                    rng, [[-1, 1], [-1j, 1j], [0.6 - 1j, -0.7 + 1j], [-1, 1, 0.8 + 1j]]
                )
                points = centre + np.array(form) * tilt * rng.uniform(0.25, 1.4)
                points += 0.1 * _sample_offsets(rng, len(points))
            strokes.append(_interpolate_curve(rng, points, rng.rand() < cursiveness, 0.04))
        left += rng.uniform(2.6, 4.4)
    return strokes


def _generate_loop(rng: RandomState) -> Stroke:
    turns = rng.uniform(0.4, choose_option(rng, [1.3, 3]))
    count = int(turns * 90)
    phase = np.linspace(0, turns * 2 * np.pi, count) + rng.uniform(0, 7)
    size = np.exp(
        sample_smooth_curve(rng, count, turns + 2) * rng.uniform(0.05, 0.4)
    ) * rng.uniform(2, 7)
    flatness = sample_log_uniform(rng, 0.03, 0.8)
    loop = size * (np.cos(phase) + 1j * flatness * np.sin(phase + rng.normal(0, 0.5)))
    loop += np.linspace(0, 1, count) * _sample_offsets(rng, 1) * choose_option(rng, [0.5, 2.5])
    angle = choose_option(rng, [rng.normal(0, 0.1), rng.normal(-0.3, 0.3), rng.uniform(0, 3.2)])
    return loop * np.exp(1j * angle) + _sample_offsets(rng, 1)


def _generate_hairpins(rng: RandomState) -> Stroke:
    """Return long, nearly straight runs that are joined by bends, without lifting the pen."""
    turns: list[NDArray[np.floating]] = []
    steps: list[NDArray[np.floating]] = []
    for _ in range(rng.randint(1, 5)):
        bend = choose_option(rng, [-1, 1]) * choose_option(rng, [np.pi, np.pi, np.pi / 2, 4.5, 2.3])
        bend += rng.normal(0, 0.12)
        run, radius = rng.uniform(2, 12), sample_log_uniform(rng, 0.07, 2.2)
        drift = rng.normal(0, choose_option(rng, [0.03, 0.1, 0.4]))
        turns += [drift / 28 + 0.004 * sample_smooth_curve(rng, 28, 6), np.hanning(16) * bend / 7.5]
        steps += [np.full(28, run / 28), np.full(16, radius * abs(bend) / 16)]
    heading = choose_option(rng, [0, 0, 0, np.pi / 2, 0.8]) + rng.normal(0, 0.08)
    path = np.cumsum(
        np.concatenate(steps) * np.exp(1j * (heading + np.concatenate(turns).cumsum()))
    )
    path *= choose_option(rng, [-1, 1])
    return np.asarray(path - path.mean() + _sample_offsets(rng, 1))


def generate_persian(rng: RandomState) -> list[Stroke]:
    """Return wide loops, long straight strokes and hatching round a few small letters."""
    strokes = [
        choose_option(rng, [_generate_loop, _generate_loop, _generate_hairpins])(rng)
        for _ in range(rng.randint(1, 4))
    ]
    for _ in range(choose_option(rng, [0, 0, 1, 1, 2])):
        corners = 2.5 * _sample_offsets(rng, rng.randint(3, 7))
        strokes.append(_interpolate_curve(rng, corners, rng.rand() < 0.6, 0.12))
    for _ in range(choose_option(rng, [0, 1, 1, 2])):
        word = _generate_oscillation(rng, rng.uniform(-3, 1), rng.uniform(0.5, 4))
        strokes.append(word * rng.uniform(0.4, 1))
    for _ in range(choose_option(rng, [0, 0, 1, 2])):
        angle = choose_option(rng, [0, 0, np.pi / 2, -0.8]) + rng.normal(0, 0.12)
        half_extent, centre = (
            rng.uniform(1, 6.5) * np.exp(1j * angle),
            1.5 * _sample_offsets(rng, 1)[0],
        )
        for _ in range(choose_option(rng, [1, 1, 1, 2, 3, 6]) if abs(half_extent) < 4 else 1):
            strokes.append(_generate_line(rng, centre - half_extent, centre + half_extent))
            centre += 0.5j * np.exp(1j * angle) + 0.15 * _sample_offsets(rng, 1)[0]
    return strokes


SCRIPTS: list[Callable[[RandomState], list[Stroke]]] = [
    *[generate_scrawl, generate_cursive, generate_persian] * 3,
    *[generate_block_letters, generate_devanagari, generate_chinese, generate_persian] * 2,
    *[generate_devanagari] * 2,
]


def generate_signature(rng: RandomState) -> list[Stroke]:
    """Return the strokes of a signature in a script drawn from `rng`, with underlines and dots."""
    script = choose_option(rng, SCRIPTS)
    strokes = script(rng) or generate_scrawl(rng)
    if rng.rand() < 0.1:  # an initial in another style
        strokes.append(choose_option(rng, [_generate_loop, _generate_hairpins])(rng) * 0.6)
    low, high = compute_bounds(strokes)
    width, height = (high - low).real, (high - low).imag
    upright = script in (generate_devanagari, generate_block_letters) and rng.rand() < 0.6
    for _ in range(0 if upright else choose_option(rng, [0, 0, 0, 0, 1, 1, 2])):
        start = low + width * rng.uniform(-0.1, 0.35) + 1j * height * rng.uniform(0.45, 1.2)
        end = start + width * rng.uniform(0.4, 1.1) * np.exp(1j * rng.normal(-0.03, 0.07))
        strokes.append(_generate_line(rng, start, end))
    for _ in range(choose_option(rng, [0, 0, 1, 2, 4])):
        position = low + width * rng.uniform(0, 1.05) + 1j * height * rng.rand()
        strokes.append(position + np.linspace(0, 0.15, 4) * _sample_offsets(rng, 1))
    slant, y_scale = rng.normal(0.1, 0.25), sample_log_uniform(rng, 0.7, 1.35)
    rotation = np.exp(1j * rng.normal(0, choose_option(rng, [0.03, 0.03, 0.12, 0.45])))
    if upright:
        slant, rotation = rng.normal(0, 0.06), np.exp(1j * rng.normal(0, 0.02))
    return [(s.real - slant * s.imag + 1j * y_scale * s.imag) * rotation for s in strokes]


def compute_bounds(strokes: list[Stroke]) -> tuple[complex, complex]:
    """Return the top left and bottom right corners of the box round the `strokes`."""
    points = np.concatenate(strokes)
    low = complex(points.real.min(), points.imag.min())
    return low, complex(points.real.max(), points.imag.max()) + 0.01 + 0.01j


def render_strokes(
    rng: RandomState, strokes: list[Stroke], shape: Shape, pen_width: float
) -> tuple[FloatArray, FloatArray]:
    """Return the darkness and the coverage, from 0 to 1, of `strokes` that are given in pixels.

    The page has the given `shape`. `pen_width` is in pixels, and `rng` varies the
    pressure and grain.
    """
    canvas = np.zeros((shape[0] * OVERSAMPLING, shape[1] * OVERSAMPLING), np.uint8)
    width_gain, intensity_gain = (
        choose_option(rng, [0, 1, 1]) * rng.uniform(0, 0.3) for _ in range(2)
    )
    taper = choose_option(rng, [0, 0.3, 0.7])
    for stroke in strokes:
        points = (np.column_stack([stroke.real, stroke.imag]) * OVERSAMPLING).astype(np.int32)
        starts = range(0, len(points) - 1, 4)
        pressure = sample_smooth_curve(rng, len(starts), len(starts) / 3 + 2)
        lift = 1 - taper * np.exp(-np.arange(len(starts))[::-1] / 1.5)
        widths = (
            (pen_width * OVERSAMPLING * (1 + width_gain * pressure) * lift)
            .clip(2)
            .astype(int)
            .tolist()
        )
        tones = (255 * (1 + intensity_gain * (pressure - 0.7)) * lift**0.5).clip(70, 255).tolist()
        for start, width, tone in zip(starts, widths, tones, strict=True):
            cv2.polylines(canvas, [points[start : start + 5]], False, (tone,), width)
    covered = np.asarray(cv2.threshold(canvas, 0, 255, cv2.THRESH_BINARY)[1], np.uint8)
    darkness, coverage = (
        np.asarray(_downsample_canvas(layer) / np.float32(255), np.float32)
        for layer in (canvas, covered)
    )
    if rng.rand() < 0.5:  # a ballpoint or a pencil skips over the paper's grain
        grain = sample_noise_field(rng, shape, rng.uniform(1.2, 4)) * rng.uniform(0.05, 0.3)
        darkness *= (0.9 + grain).clip(0.2, 1)
    return darkness, coverage


def _downsample_canvas(canvas: NDArray[np.uint8]) -> NDArray[np.uint8]:
    for _ in range(2):  # OpenCV halves an image much faster than it quarters one
        canvas = np.asarray(
            cv2.resize(canvas, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8
        )
    return canvas
