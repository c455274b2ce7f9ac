"""The subsets of a page's marks that could be a signature, at any size and rotation."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np

from ..interfaces import Indices
from .outline import MIN_POINT_COUNT, Outline, Points

type Part = frozenset[int]  # labels of marks

GAP_GROWTH = 1.5  # the ratio of the gap limits of successive clusterings
MAX_NEIGHBOUR_GAP = 1.2  # between two clusters of one part, in diagonals of the larger
MIN_CLUSTER_FRACTION = 0.1  # of a union's points, in each of its clusters
MAX_FLOURISH_LENGTH_RATIO = 1.5  # stroke length over the diagonal of its box
MAX_MARK_COUNT = 80  # in one part
MAX_PART_COUNT = 3000  # the finest clusterings of a dense page are omitted


class MarkGraph:
    """The marks of an `outline`, and the gap between each two that no other mark separates."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        order = np.argsort(outline.marks, kind="stable")
        labels, starts = np.unique(outline.marks[order], return_index=True)
        self._indices: dict[int, Indices] = dict(
            zip(labels.tolist(), np.split(order, starts[1:]), strict=True)
        )

    @cached_property
    def edges(self) -> list[tuple[float, int, int]]:
        """The gap in pixels and the labels of each two adjacent marks, by ascending gap."""
        return _find_gaps(self.outline) if len(self._indices) > 1 else []

    @property
    def marks(self) -> Part:
        """The labels of all marks."""
        return frozenset(self._indices)

    def get_indices(self, part: Part) -> Indices:
        """Return the indices of the points of `part`."""
        return np.concatenate([self._indices[mark] for mark in sorted(part)])

    def get_outline(self, part: Part) -> Outline:
        """Return the outline of `part`."""
        return self.outline.select_points(self.get_indices(part))

    def is_flourish(self, part: Part) -> bool:
        """Return whether `part` has as little ink for its size as an underline, not as a word."""
        outline = self.get_outline(part)
        return outline.length < MAX_FLOURISH_LENGTH_RATIO * _measure_extent(outline.points)

    def list_parts(self, min_gap: float = 0) -> list[Part]:
        """Return the clusters at each gap limit, and the unions of two or three neighbours.

        Marks that are closer than `min_gap` pixels are never separated.
        """
        parts: dict[Part, None] = {}
        for clusters in reversed(
            list(self._iter_clusterings(max(min_gap, 1.5 * self.outline.spacing)))
        ):
            parts |= dict.fromkeys(self._iter_unions(clusters))
            if len(parts) > MAX_PART_COUNT:
                break
        return list(parts)[:MAX_PART_COUNT]

    def _iter_clusterings(self, gap_limit: float) -> Iterator[dict[int, Part]]:
        """Yield the single-linkage cluster of each mark, at limits that grow from `gap_limit`."""
        clusters = {mark: frozenset([mark]) for mark in self._indices}
        for gap, first, second in self.edges:
            if second in clusters[first]:
                continue
            if gap > gap_limit:
                yield clusters.copy()
                gap_limit = max(GAP_GROWTH * gap_limit, gap)
            merged = clusters[first] | clusters[second]
            clusters |= dict.fromkeys(merged, merged)
        yield clusters

    def _iter_unions(self, clusters: dict[int, Part]) -> Iterator[Part]:
        """Yield each of `clusters`, and each connected union of two or three, if large enough."""
        sizes, diagonals = {}, {}
        for cluster in set(clusters.values()):
            if len(cluster) <= MAX_MARK_COUNT:
                points = self.outline.points.take(self.get_indices(cluster))
                sizes[cluster] = len(points)
                diagonals[cluster] = _measure_extent(points)
        neighbours: dict[Part, dict[Part, None]] = defaultdict(dict)
        for gap, *marks in self.edges:
            first, second = (clusters[mark] for mark in marks)
            is_pair = first is not second and first in sizes and second in sizes
            if is_pair and gap < MAX_NEIGHBOUR_GAP * max(diagonals[first], diagonals[second]):
                neighbours[first][second] = neighbours[second][first] = None
        for cluster in sizes:
            for count in range(3):
                for others in combinations(neighbours[cluster], count):
                    counts = [sizes[each] for each in (cluster, *others)]
                    if MIN_POINT_COUNT <= sum(counts) <= min(counts) / MIN_CLUSTER_FRACTION:
                        yield cluster.union(*others)


def _measure_extent(points: Points) -> float:
    return float(np.hypot(np.ptp(points.real), np.ptp(points.imag)))


def _find_gaps(outline: Outline) -> list[tuple[float, int, int]]:
    """Return (gap, mark, mark) for the marks whose Voronoi regions touch, by ascending gap."""
    coordinates = np.array([outline.points.imag, outline.points.real])
    rows, columns = ((coordinates - coordinates.min(1, keepdims=True)) / outline.spacing).astype(
        np.intp
    )
    grid = np.full((rows.max() + 1, columns.max() + 1), -1)
    grid[rows, columns] = np.arange(len(outline))
    labels = cv2.distanceTransformWithLabels(
        (grid < 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )[1]
    nearest = grid[grid >= 0].take(np.asarray(labels, np.intp) - 1)  # labels are in raster order
    marks = outline.marks.take(nearest)
    vertical, horizontal = marks[1:] != marks[:-1], marks[:, 1:] != marks[:, :-1]
    first = np.concatenate([nearest[1:][vertical], nearest[:, 1:][horizontal]])
    second = np.concatenate([nearest[:-1][vertical], nearest[:, :-1][horizontal]])
    gaps = np.abs(outline.points.take(first) - outline.points.take(second))
    order = gaps.argsort(kind="stable")
    low, high = np.sort(outline.marks.take([first.take(order), second.take(order)]), axis=0)
    kept = np.sort(np.unique(low * (marks.max() + 1) + high, return_index=True)[1])
    columns_of_edges = (values.take(kept).tolist() for values in (gaps.take(order), low, high))
    return list(zip(*columns_of_edges, strict=True))
