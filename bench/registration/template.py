"""Comparison of an outline with the references: coarse at every rotation, and fine at one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from ..interfaces import FloatArray, Indices
from .outline import Outline, Points, normalise_points, sample_evenly

# The coarse descriptor: angular harmonics of the ink and of its direction, on concentric rings.
# All lengths are in RMS radii of the outline.
COARSE_POINT_COUNT = 160
RING_RADII, RING_WIDTH = np.array([0.2, 0.55, 0.9, 1.25, 1.65], np.float32), 0.25
MAX_ORDER = 7
WHITENING = 0.9  # the fraction of a signature's elongation to remove, so that it fills the rings
ANGLES = np.radians(np.arange(-180, 180, 5))
_PHASES = np.exp(-1j * np.outer(np.arange(-MAX_ORDER, MAX_ORDER + 1), ANGLES))

# The fine descriptor: stroke directions on two rings around each point, and its position.
POINT_COUNT = 72
GRID_RADIUS, GRID_SIZE = 14, 68  # cells per RMS radius, and per side
DIRECTION_COUNT = 4
RINGS = ((0.14, 6, 0.07), (0.36, 8, 0.14))  # radius, sample count, blur
POSITION_WEIGHT = 0.45
NEAREST_REFERENCE_COUNT = 3
MAX_SAMPLE_COUNT = 5  # references from which the writer's variation is estimated
ANGLE_STEP_GAIN = 1.5  # the position term biases each estimate towards the current angle
MAX_DENSITY_RATIO = 1.6  # a finer pen alone explains no more
MIN_THICKNESS = 0.12
# The distance between two signatures of one writer, over their thickness.
TYPICAL_VARIATION, VARIATION_RANGE = 0.42, (0.24, 0.6)


# Costs of `Template.match_outline`.
GOOD_COST = 0.55  # no search is likely to find a better match
MAX_ADJUSTED_COST = 0.8  # for a part of a clean scan, or of a reference
MAX_COST = 1.0  # above this, ink does not resemble the references


class Match(NamedTuple):
    """The cost of an outline after a clockwise rotation by `angle` radians."""

    cost: float
    angle: float

    @property
    def degrees(self) -> int:
        """The angle in whole degrees, from -179 to 180."""
        return 180 - (180 - round(np.degrees(self.angle))) % 360


@dataclass(frozen=True)
class Template:
    """The descriptors of a writer's references. The first axis of each array is the reference."""

    harmonics: Points
    features: FloatArray
    thicknesses: FloatArray  # the standard deviation across the principal axis
    densities: FloatArray  # the stroke length over the RMS radius

    @classmethod
    def from_outlines(cls, outlines: Sequence[Outline]) -> Self:
        """Describe the references with these `outlines`."""
        elongations = [np.square(normalise_points(each.points)).mean() for each in outlines]
        return cls(
            np.concatenate([compute_harmonics(o, [np.arange(len(o))]) for o in outlines]),
            np.stack([_describe_points(outline) for outline in outlines]),
            np.sqrt((1 - np.abs(elongations)).clip(0) / 2).clip(MIN_THICKNESS),
            np.array([outline.length / outline.radius for outline in outlines]),
        )

    def select_references(self, indices: Sequence[int]) -> Template:
        """Return the template of the references at `indices`."""
        rows = list(indices)
        return Template(
            self.harmonics[rows], self.features[rows], self.thicknesses[rows], self.densities[rows]
        )

    def correlate_references(self) -> FloatArray:
        """Return the coarse similarity [i, j, ANGLES] of the rotated reference i to reference j."""
        spectra = np.einsum("ifk,jfk->ijk", self.harmonics.conj(), self.harmonics)
        return np.asarray((spectra @ _PHASES).real)

    def correlate_harmonics(self, harmonics: Points) -> FloatArray:
        """Return the coarse similarity, at most 1, of each row of `harmonics` at ANGLES."""
        spectra = (harmonics.conj() * self.harmonics.mean(axis=0)).sum(axis=1)
        return np.asarray((spectra @ _PHASES).real)

    def match_outline(self, outline: Outline, angle: float, step_count: int = 0) -> Match:
        """Match `outline` at `angle`, which is first refined in `step_count` steps.

        The cost is the mean distance of each point to its nearest neighbour, in both directions, so
        that extra ink costs as much as missing ink. It is about 0.5 for a genuine signature, and
        above 1 for unrelated writing.
        """
        for _ in range(step_count):
            angle += ANGLE_STEP_GAIN * self._estimate_rotation(outline.rotate(angle))
        costs = np.sort(self._compute_costs(_describe_points(outline.rotate(angle))))
        # The blurred descriptors cannot tell a dense signature from text or wood grain.
        excess = outline.length / outline.radius / (MAX_DENSITY_RATIO * self.densities.max())
        cost = costs[:NEAREST_REFERENCE_COUNT].mean() * max(float(excess), 1) / self._cost_unit
        return Match(float(cost), angle)

    @cached_property
    def _cost_unit(self) -> float:
        """Flat signatures are close to each other, and some writers vary more than others."""
        thickness, variation = float(self.thicknesses.mean()), TYPICAL_VARIATION
        if len(self.features) > 2:
            costs = np.sort(
                [self._compute_costs(each) for each in self.features[:MAX_SAMPLE_COUNT]]
            )
            variation = np.median(costs[:, 1 : NEAREST_REFERENCE_COUNT + 1]) / thickness
        return float(thickness * np.clip(variation, *VARIATION_RANGE) ** 0.5)

    def _compute_costs(self, features: FloatArray) -> FloatArray:
        """Return the two-directional distance of `features` to each reference."""
        distances = self._compute_distances(features)
        return (
            np.asarray(distances.min(axis=1).mean(axis=1) + distances.min(axis=2).mean(axis=1)) / 2
        )

    def _compute_distances(self, features: FloatArray) -> FloatArray:
        """Return the squared distances [references, their points, rows of `features`]."""
        distances = self.features @ (-2 * features.T)
        distances += np.square(self.features).sum(axis=2, keepdims=True)
        return np.asarray(distances + np.square(features).sum(axis=1))

    def _estimate_rotation(self, outline: Outline) -> float:
        """Return the median angle that aligns the matched points of `outline` to a reference's."""
        features = _describe_points(outline)
        distances = self._compute_distances(features)
        matched = (features[:, -2] + 1j * features[:, -1]).take(distances.argmin(axis=2))
        targets = self.features[..., -2] + 1j * self.features[..., -1]
        weights = 1 / np.square(distances.min(axis=2) + 0.1)
        matched -= np.average(matched, axis=1, weights=weights, keepdims=True)
        return float(np.median(np.angle((weights * targets * matched.conj()).sum(axis=1))))


def compute_harmonics(outline: Outline, parts: Sequence[Indices]) -> Points:
    """Describe the `parts` of `outline` as [parts, channels, orders], with unit norm.

    A rotation shifts only the phase of each order.
    """
    indices = np.stack([part.take(sample_evenly(len(part), COARSE_POINT_COUNT)) for part in parts])
    points, directions = normalise_points(outline.points[indices]), outline.directions[indices]
    elongation = np.square(points).mean(axis=1, keepdims=True)
    shear = WHITENING * elongation / (1 + np.sqrt((1 - np.square(np.abs(elongation))).clip(0)))
    points = normalise_points(points - shear * points.conj())
    radii = np.abs(points)
    units = points / (radii + 1e-6)
    rings = np.exp(-0.5 * np.square((radii[:, None] - RING_RADII[:, None]) / RING_WIDTH))
    relative = (directions * np.square(units.conj()))[:, None]
    powers = np.cumprod(np.repeat(units[..., None], MAX_ORDER, axis=2), axis=2)
    waves = np.concatenate([powers[..., ::-1].conj(), np.ones_like(units)[..., None], powers], 2)
    channels = np.concatenate([0.7 * rings, rings * relative.real, rings * relative.imag], axis=1)
    harmonics = (channels @ waves.view(np.float32)).view(np.complex64)
    harmonics[:, : len(RING_RADII), MAX_ORDER] *= 0.3  # the ink per ring is alike in all writing
    return np.asarray(harmonics / np.linalg.norm(harmonics, axis=(1, 2), keepdims=True))


def _describe_points(outline: Outline) -> FloatArray:
    """Return POINT_COUNT rows: the directions around a point, and then its weighted x and y."""
    points = normalise_points(outline.points)
    cells = points * GRID_RADIUS + GRID_SIZE / 2 * (1 + 1j)
    columns, rows = np.rint([cells.real, cells.imag]).astype(np.intp).clip(0, GRID_SIZE - 1)
    fractions, bins = np.modf((np.angle(outline.directions) / (2 * np.pi) + 1) * DIRECTION_COUNT)
    offsets = (rows * GRID_SIZE + columns) * DIRECTION_COUNT
    grid = np.zeros((GRID_SIZE, GRID_SIZE, DIRECTION_COUNT), np.float32)
    for step, weights in enumerate((1 - fractions, fractions)):
        np.add.at(grid.ravel(), offsets + (bins.astype(np.intp) + step) % DIRECTION_COUNT, weights)
    indices = sample_evenly(len(points), POINT_COUNT)
    samples = []
    for radius, count, blur in RINGS:
        ring = radius * GRID_RADIUS * np.exp(2j * np.pi / count * np.arange(count))
        positions = (cells[indices, None] + ring).astype(np.complex64)[..., None].view(np.float32)
        sigma = blur * GRID_RADIUS
        blurred = cv2.GaussianBlur(grid, (2 * round(2 * sigma) + 1,) * 2, sigma)
        sampled = cv2.remap(blurred, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR)
        samples.append(blur * sampled.reshape(POINT_COUNT, -1))
    shapes = np.hstack(samples).clip(0)
    shapes = np.sqrt(shapes / (shapes.sum(axis=1, keepdims=True) + 1e-9))
    return np.hstack([shapes, POSITION_WEIGHT * points[indices, None].view(np.float32)])
