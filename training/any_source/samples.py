"""A seeded sample of each writer's signatures from the three public collections."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np

from bench.data.catalogue import open_catalogue
from bench.interfaces import GrayscaleImage
from bench.methods.any_source.points import Points, find_points
from bench.preprocessing.decoding import hash_pixels, read_grayscale
from bench.runtime.pool import thread_map

from .simulation import MARKER_WIDTHS, redraw_with_marker, simulate_coarse_scans

type Condition = Literal["original", "two pens", "low resolution", "two resolutions"]
# Under these conditions, only the scans at odd indices are altered.
MIXED_CONDITIONS = ("two pens", "two resolutions")

LAST_DEVELOPMENT_WRITER = {"UTSig": 57, "BHSig260-Hindi": 80, "CEDAR": 27}
GENUINE_COUNT, FORGED_COUNT = 14, 10  # signatures per writer


@dataclass(frozen=True)
class Sample:
    """The files of one writer, in random order."""

    is_development: bool  # whether anything may be fitted on this writer
    genuine: list[Path]
    forged: list[Path]
    seed: int  # of the simulated conditions

    def read_scans(self) -> list[GrayscaleImage]:
        """Read GENUINE_COUNT distinct genuine scans, then FORGED_COUNT skilled forgeries."""
        return [
            *islice(_read_distinct(self.genuine), GENUINE_COUNT),
            *islice(_read_distinct(self.forged), FORGED_COUNT),
        ]

    def extract_points(self) -> dict[Condition, list[Points]]:
        """Extract the points of each scan, under three conditions.

        To save time, the two conditions of resolution alternate between writers.
        """
        scans, random = self.read_scans(), np.random.default_rng(self.seed)
        original = _extract_points(scans)
        width, two_pens = random.uniform(*MARKER_WIDTHS), original.copy()
        two_pens[1::2] = _extract_points(
            [redraw_with_marker(s, width * random.uniform(0.9, 1.1), random) for s in scans[1::2]]
        )
        radius = median(points.traits.scan_radius for points in original[:GENUINE_COUNT])
        coarse = _extract_points(simulate_coarse_scans(scans, radius, random))
        if self.seed % 2:
            coarse[::2] = original[::2]
        condition: Condition = "two resolutions" if self.seed % 2 else "low resolution"
        return {"original": original, "two pens": two_pens, condition: coarse}


def _extract_points(scans: list[GrayscaleImage]) -> list[Points]:
    """Extract the points of `scans`, without the ink image, to bound memory."""
    return thread_map(lambda scan: find_points(scan)._replace(ink=np.empty(0)), scans)


def draw_samples(collection: str, directory: Path) -> list[Sample]:
    """Draw a sample of every writer of `collection`, whose scans are in `directory`."""
    random, samples = np.random.RandomState(0), list[Sample]()
    for writer, rows in open_catalogue(directory).table.groupby("writer", sort=False):
        genuine, forged = (
            [
                directory / path
                for path in random.permutation(sorted(rows[rows["kind"] == kind]["path"]))
            ]
            for kind in ("genuine", "skilled")
        )
        is_development = int(str(writer)) <= LAST_DEVELOPMENT_WRITER[collection]
        samples.append(Sample(is_development, genuine, forged, len(samples)))
    return samples


def _read_distinct(files: list[Path]) -> Iterator[GrayscaleImage]:
    seen = set()
    for scan in map(read_grayscale, files):
        if (pixels := hash_pixels(scan)) not in seen:
            seen.add(pixels)
            yield scan
