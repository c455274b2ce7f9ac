"""The search among the marks of one outline for the part and rotation that match a template."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from ..interfaces import FloatArray
from .outline import Outline, Points
from .parts import MarkGraph, Part
from .template import ANGLES, MAX_COST, Match, Template, compute_harmonics

PART_BATCH_SIZE = 256  # bounds the memory of the coarse descriptors
MAX_HYPOTHESES_PER_POSITION = 8
REFINEMENT_STEP_COUNT = 2

# A rotation must divide the cost by these margins.
ROTATION_MARGIN, SLIGHT_ROTATION_MARGIN = 1.15, 1.25
MAX_SLIGHT_ANGLE = math.radians(45)
MAX_SLIGHT_ROTATION_COST = 0.7  # on a clean scan, where a poorer match is likelier a forger's slant
RIGHT_ANGLE_TOLERANCE = math.radians(4)  # such an angle is rounded, which needs no interpolation

# Ink next to a part is dropped only if it multiplies the cost by this.
CUT_MARGIN = 1.25
# Gaps to a part, in its RMS radii. A dot or a flourish within its limit always belongs to the part.
MAX_DOT_GAP, MAX_FLOURISH_GAP, MAX_WORD_GAP = 0.4, 0.6, 1.0
MAX_DOT_FRACTION = 0.04  # of the part's points


class Hypothesis(NamedTuple):
    """A `part` of the marks in `graph`, and its best match."""

    graph: MarkGraph
    part: Part
    match: Match

    @property
    def outline(self) -> Outline:
        """The outline of the part."""
        return self.graph.get_outline(self.part)


class PartIndex:
    """Some `parts` of the marks in `graph`, with their coarse descriptors."""

    def __init__(self, graph: MarkGraph, parts: Sequence[Part]) -> None:
        self.graph, self.parts = graph, parts
        batches = batched(map(graph.get_indices, parts), PART_BATCH_SIZE, strict=False)
        self._harmonics = [compute_harmonics(graph.outline, batch) for batch in batches]

    def correlate(self, template: Template) -> FloatArray:
        """Return the coarse similarity of each part to `template` at each of ANGLES."""
        empty = np.empty((0, len(ANGLES)))
        return np.concatenate([empty, *map(template.correlate_harmonics, self._harmonics)])


def rank_parts(
    template: Template, index: PartIndex, count: int, min_similarity: float = 0
) -> list[Hypothesis]:
    """Return up to `count` parts of `index`, each at a rotation, by ascending cost.

    They are shortlisted by their coarse similarity, which must exceed `min_similarity`.
    """
    graph, parts, similarities = index.graph, index.parts, index.correlate(template)
    hypotheses: list[Hypothesis] = []
    centres: list[complex] = []
    for row, column in _list_peaks(similarities, min_similarity):
        outline = graph.get_outline(parts[row])
        centre, radius = complex(outline.points.mean()), outline.radius
        if sum(abs(centre - other) < radius for other in centres) < MAX_HYPOTHESES_PER_POSITION:
            centres.append(centre)
            match = template.match_outline(outline, float(ANGLES[column]))
            hypotheses.append(Hypothesis(graph, parts[row], match))
            if len(hypotheses) == count:
                break
    return sorted(hypotheses, key=lambda each: each.match)


def _list_peaks(similarities: FloatArray, min_similarity: float) -> list[list[int]]:
    """Return the row and column of each local maximum over the angles, in descending order."""
    neighbours = np.maximum(np.roll(similarities, 1, axis=1), np.roll(similarities, -1, axis=1))
    is_peak = (similarities >= neighbours) & (similarities > min_similarity)
    order = np.argsort(-similarities[is_peak], kind="stable")
    return list(np.argwhere(is_peak).take(order, axis=0).tolist())


def refine_hypothesis(
    template: Template, hypothesis: Hypothesis, min_angle: float = 0
) -> Hypothesis:
    """Return `hypothesis` with the adjacent ink that belongs to it, and with its final angle.

    That is 0 unless the best angle exceeds `min_angle` radians, and clearly lowers the cost.
    """
    graph, part, match = hypothesis
    part = complete_part(template, graph, part, match.angle)
    outline = graph.get_outline(part)
    cost, angle = template.match_outline(outline, match.angle, REFINEMENT_STEP_COUNT)
    angle, level = math.remainder(angle, math.tau), template.match_outline(outline, 0)
    if abs(angle) < MAX_SLIGHT_ANGLE:
        max_cost = min(
            level.cost / SLIGHT_ROTATION_MARGIN, MAX_SLIGHT_ROTATION_COST if min_angle else MAX_COST
        )
    else:
        max_cost = min(level.cost / ROTATION_MARGIN, MAX_COST if min_angle else math.inf)
    if abs(remainder := math.remainder(angle, math.pi / 2)) < RIGHT_ANGLE_TOLERANCE:
        angle -= remainder
    is_rotated = abs(angle) > min_angle and cost < max_cost
    return Hypothesis(graph, part, Match(cost, angle) if is_rotated else level)


def complete_part(template: Template, graph: MarkGraph, part: Part, angle: float) -> Part:
    """Add to `part` each adjacent cluster of marks, unless it is clearly other writing.

    Otherwise the search would improve a forgery by dropping its worst strokes.
    """
    if part == graph.marks:
        return part
    outline = graph.get_outline(part)
    radius, hull = outline.radius, _compute_hull(outline.points)
    max_cost = CUT_MARGIN * template.match_outline(outline, angle).cost

    def is_attached(cluster: Part, gap: float) -> bool:
        points = graph.get_outline(cluster).points
        if _is_inside(points, hull):
            return True
        if len(points) < MAX_DOT_FRACTION * len(outline):
            return gap < MAX_DOT_GAP * radius
        if gap < MAX_FLOURISH_GAP * radius and graph.is_flourish(cluster):
            return True
        return template.match_outline(graph.get_outline(part | cluster), angle).cost < max_cost

    # Single linkage, so that each mark goes with its nearest neighbour.
    clusters: dict[int, Part] = {}
    dropped: set[int] = set()
    for gap, first, second in graph.edges:
        if gap > MAX_WORD_GAP * radius:
            break
        if first in part and second in part:
            continue
        if first in part or second in part:
            mark = second if first in part else first
            cluster = clusters.get(mark, frozenset([mark]))
            if dropped.isdisjoint(cluster) and is_attached(cluster, gap):
                part |= cluster
            else:
                dropped.add(mark)
        elif second not in (cluster := clusters.get(first, frozenset([first]))):
            cluster |= clusters.get(second, {second})
            clusters |= dict.fromkeys(cluster, cluster)
    return part


def _compute_hull(points: Points) -> FloatArray:
    return np.asarray(cv2.convexHull(points[:, None].view(np.float32)))


def _is_inside(points: Points, hull: FloatArray) -> bool:
    """Return whether most of `points` lie within the convex `hull`."""
    sample = points[:: len(points) // 9 + 1].tolist()
    count = sum(cv2.pointPolygonTest(hull, (p.real, p.imag), False) > 0 for p in sample)
    return 2 * count > len(sample)
