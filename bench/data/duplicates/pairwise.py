"""The copy test: does a homography map one signature onto another, stroke for stroke?

docs/data.md gives its recall and false positives.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...ink import find_ink
from ...interfaces import FloatArray, GrayscaleImage
from .alignment import scale_to_radius
from .centre_line import SAMPLE_SIZE, CentreLine
from .homography import find_correspondences, fit_homography
from .keypoints import Keypoints

MIN_POINT_COUNT = 16  # of a centre line; fewer are a dot or a blank image
# Simple strokes coincide by chance: a homography maps any two straight lines onto any others.
# Below the first segment count, a copy may be neither distorted nor cropped. Below the second,
# it may be one of the two.
SIMPLE_SEGMENT_COUNT, DETAILED_SEGMENT_COUNT = 14, 25
MIN_NEAR_DISTANCE, NEAR_DISTANCE_PER_WIDTH = 1.5, 0.6  # pixels, and stroke widths
EXACT_DISTANCE = 0.3  # pixels, across the stroke
MIN_NEAR_FRACTION, MIN_NEAR_FRACTION_IN_HULL = 0.95, 0.9
MIN_EXACT_FRACTION = 0.45
MIN_SHARED_FRACTION = 0.5  # of a signature, that a cropped copy retains


class _Coverage(NamedTuple):
    """Fractions of one centre line, after it is mapped onto another."""

    near: float  # on a stroke of the other line, weighted by detail
    shared: float  # inside the other line's convex hull, which a crop reduces
    near_in_hull: float  # as `near`, of the shared points
    exact_in_hull: float  # within EXACT_DISTANCE of a parallel stroke, of the shared points


@dataclass(frozen=True)
class NormalisedInk:
    """A signature's centre line at a standard size."""

    line: CentreLine

    @classmethod
    def from_image(cls, image: GrayscaleImage) -> Self:
        """Extract the strokes of `image`, which is dark ink on clean paper."""
        return cls(CentreLine.from_ink(scale_to_radius(find_ink(image))))

    @cached_property
    def _keypoints(self) -> Keypoints:
        return Keypoints.from_line(self.line)

    def is_duplicate_of(self, other: Self) -> bool:
        """Return whether this shows the same writing as `other`. Either may be cropped."""
        source, target = self.line, other.line
        if min(len(source.points), len(target.points)) < MIN_POINT_COUNT:
            return False
        matches = self._keypoints.match_points(other._keypoints)

        def is_copy(is_projective: bool, allow_crop: bool) -> bool:
            homography = fit_homography(source, target, matches, is_projective)
            return homography is not None and _has_mutual_coverage(
                source, target, homography, allow_crop
            )

        segment_count = min(source.segment_count, target.segment_count)
        if segment_count < SIMPLE_SEGMENT_COUNT:
            return is_copy(is_projective=False, allow_crop=False)
        if segment_count < DETAILED_SEGMENT_COUNT:
            return is_copy(is_projective=True, allow_crop=False) or is_copy(
                is_projective=False, allow_crop=True
            )
        return is_copy(is_projective=True, allow_crop=True)


def find_duplicate_originals(inks: Mapping[str, NormalisedInk]) -> dict[str, str]:
    """Map the name of each duplicate in `inks` to the name of its first occurrence."""
    duplicates: dict[str, str] = {}
    originals: list[str] = []
    for name, strokes in inks.items():
        if first := next(
            (other for other in originals if strokes.is_duplicate_of(inks[other])), None
        ):
            duplicates[name] = first
        else:
            originals.append(name)
    return duplicates


def _has_mutual_coverage(
    source: CentreLine, target: CentreLine, homography: FloatArray, allow_crop: bool
) -> bool:
    """Return whether both lines cover each other. With `allow_crop`, one may extend further."""
    forward = _measure_coverage(source, target, homography)
    backward = _measure_coverage(target, source, np.linalg.pinv(homography))
    return (
        (max if allow_crop else min)(forward.near, backward.near) >= MIN_NEAR_FRACTION
        and min(forward.shared, backward.shared) >= MIN_SHARED_FRACTION
        and min(forward.near_in_hull, backward.near_in_hull) >= MIN_NEAR_FRACTION_IN_HULL
        and (forward.exact_in_hull + backward.exact_in_hull) / 2 >= MIN_EXACT_FRACTION
    )


def _measure_coverage(source: CentreLine, target: CentreLine, homography: FloatArray) -> _Coverage:
    pairs = find_correspondences(source, target, homography, SAMPLE_SIZE)
    in_hull, weights = target.is_inside_hull(pairs.points), source.detail_weights
    if not in_hull.any():
        return _Coverage(0, 0, 0, 0)
    stroke_width = max(source.stroke_width, target.stroke_width)
    is_near = abs(pairs.residuals) < max(MIN_NEAR_DISTANCE, NEAR_DISTANCE_PER_WIDTH * stroke_width)
    is_exact = is_near & pairs.is_parallel & (abs(pairs.residuals.real) < EXACT_DISTANCE)
    return _Coverage(
        near=float(np.average(is_near, weights=weights)),
        shared=float(in_hull.mean()),
        near_in_hull=float(np.average(is_near, weights=weights * in_hull)),
        exact_in_hull=float(is_exact[in_hull].mean()),
    )
