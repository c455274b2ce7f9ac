"""The built-in synthetic signatures.

A writer is an action plan from `cursive.py`. A genuine signature perturbs the plan slightly. A
forger adds a larger perturbation that is constant across that forger's images. Paper, pen and size
have the same distribution for both, so only the writing discriminates.
"""

import zlib
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, override

import cv2
import numpy as np
from annotated_types import Ge, Le
from numpy.random import RandomState  # its streams are frozen, unlike Generator's

from ..hashing.digests import hash_values
from ..interfaces import FloatArray, GrayscaleImage, NonNegativeInt, PositiveInt
from .cursive import ActionPlan, compute_trajectory, sample_action_plan
from .layouts.listing import Listing, check_image_count
from .sources import Source

GENERATOR_VERSION = 1  # increment with any change to the generated pixels
HEIGHT, WIDTH = 160, 360
FORGER_COUNT = 5  # per writer


def _make_random_state(*seed_parts: object) -> RandomState:
    return RandomState(zlib.crc32(repr(seed_parts).encode()))


@lru_cache(maxsize=1024)
def _sample_writer_plan(seed: int, writer: int) -> ActionPlan:
    return sample_action_plan(_make_random_state(seed, writer))


@lru_cache(maxsize=1024)
def _sample_forger_plan(seed: int, writer: int, forger: int, error: float) -> ActionPlan:
    random = _make_random_state(seed, writer, "forger", forger)
    return _sample_writer_plan(seed, writer).perturb(random, error)


@cache
def _make_paper_noise() -> GrayscaleImage:
    return _make_random_state("grain").randint(0, 7, (2 * HEIGHT, 2 * WIDTH)).astype(np.uint8)


def _render_plan(plan: ActionPlan, size: FloatArray, random: RandomState) -> GrayscaleImage:
    points, pen_down = compute_trajectory(plan)
    path = np.stack([points.real, -points.imag], axis=1)
    path -= path[pen_down].min(axis=0)
    image_size = np.array([WIDTH, HEIGHT])
    size = np.minimum(size * np.exp(0.05 * random.standard_normal(2)), image_size - 12)
    path = path * size / path[pen_down].max(axis=0) + 5 + (image_size - 10 - size) * random.rand(2)
    segments = np.split(np.arange(len(path)), np.flatnonzero(np.diff(pen_down)) + 1)
    lines = [(path[segment] * 16).astype(np.int32) for segment in segments if pen_down[segment[0]]]
    top, left = random.randint(HEIGHT), random.randint(WIDTH)
    image = random.randint(232, 250) + _make_paper_noise()[top : top + HEIGHT, left : left + WIDTH]
    cv2.polylines(image, lines, False, (random.randint(15, 80),), 2, cv2.LINE_AA, shift=4)
    return image


@lru_cache(maxsize=1024)
def _sample_base_size(seed: int, writer: int) -> FloatArray:
    points, _ = compute_trajectory(_sample_writer_plan(seed, writer))
    extent = np.array([np.ptp(points.real), np.ptp(points.imag)])
    scale = (np.array([WIDTH - 50, HEIGHT - 30]) / extent).min()
    return np.asarray(extent * scale * _make_random_state(seed, writer, "size").uniform(0.85, 1))


@dataclass(frozen=True)
class SyntheticSource(Source):
    """A source that generates each image from its path, `writer/kind/number`."""

    writers: Annotated[int, Ge(1), Le(100_000)] = 20
    genuine: PositiveInt = 24
    skilled: NonNegativeInt = 30
    error: Annotated[float, Ge(0), Le(10)] = 2.2  # a forger's, in units of natural variation
    seed: NonNegativeInt = 0

    def list_images(self) -> Listing:
        """List every image with its writer and kind."""
        check_image_count(self.writers * (self.genuine + self.skilled), "the synthetic set")
        rows = [
            (f"{writer}/{kind}/{number}", str(writer), kind)
            for writer in range(1, self.writers + 1)
            for kind, count in (("genuine", self.genuine), ("skilled", self.skilled))
            for number in range(1, count + 1)
        ]
        return Listing("synthetic", rows, [])

    @override
    def get_stamp(self, path: str) -> str:
        return hash_values("synthetic", GENERATOR_VERSION, self.seed, self.error, path)

    @override
    def read_image(self, path: str) -> GrayscaleImage:
        name, kind, number = path.split("/")
        writer, random = int(name), _make_random_state(self.seed, path)
        if kind == "genuine":
            plan = _sample_writer_plan(self.seed, writer)
        else:
            plan = _sample_forger_plan(self.seed, writer, int(number) % FORGER_COUNT, self.error)
        return _render_plan(plan.perturb(random, 1), _sample_base_size(self.seed, writer), random)
