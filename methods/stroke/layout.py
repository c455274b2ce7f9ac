"""The layout of a `stroke` feature vector. Saved models store such vectors."""

from itertools import accumulate
from typing import NamedTuple

from bench.interfaces import FloatArray, Indices

PATCH_SIZE = 5  # samples along each edge of a texture patch
COVARIANCE_DIM = PATCH_SIZE**2 * (PATCH_SIZE**2 + 1) // 2
TURN_SCALES = (0.5, 1, 2, 4, 8)  # distances along the contour, in stroke widths
DIRECTION_COUNT = 12
TURN_BIN_EDGES = (-1.5, -0.6, -0.25, -0.08, 0.08, 0.25, 0.6, 1.5)  # radians
CHANNEL_COUNT = 64 + 128 + 256  # of the network's three stages
POINT_COUNT = 96
POINT_DIM = 2 + 64  # a position, followed by a descriptor

# The network's two parts come last, so the other parts have the same columns without it.
PART_SIZES = {
    "fine": COVARIANCE_DIM,
    "coarse": COVARIANCE_DIM,
    "aligned": COVARIANCE_DIM,
    "quarters": 4 * COVARIANCE_DIM,
    "turns": len(TURN_SCALES) * DIRECTION_COUNT * (len(TURN_BIN_EDGES) + 1),
    "pooled": 2 * CHANNEL_COUNT,
    "points": POINT_COUNT * POINT_DIM,
}
PART_COLUMNS = {
    name: slice(end - size, end)
    for (name, size), end in zip(PART_SIZES.items(), accumulate(PART_SIZES.values()), strict=True)
}
GLOBAL_DIM, VECTOR_DIM = PART_COLUMNS["points"].start, PART_COLUMNS["points"].stop


class StrokeFeatures(NamedTuple):
    """The feature vectors of several images, split into global and per-point features."""

    global_vectors: FloatArray  # [images, columns]: all parts before "points"
    points: FloatArray | None  # [images, POINT_COUNT, POINT_DIM], or None without the network

    def select_rows(self, rows: Indices | slice) -> StrokeFeatures:
        """Return the features of the images at `rows`."""
        points = None if self.points is None else self.points[rows]
        return StrokeFeatures(self.global_vectors[rows], points)


def get_points(vectors: FloatArray) -> FloatArray:
    """Return the part "points" of `vectors`, as [images, POINT_COUNT, POINT_DIM]."""
    return vectors[:, PART_COLUMNS["points"]].reshape(-1, POINT_COUNT, POINT_DIM)
