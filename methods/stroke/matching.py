"""Point matching for `stroke`. Points are [images, POINT_COUNT, POINT_DIM]."""

import numpy as np

from bench.interfaces import FloatArray

from ..common.point_matching import PointSpace, augment_points, compute_cost_matrix
from .layout import POINT_COUNT

QUERY_BATCH_SIZE = 4  # the cost matrix then fits in the CPU cache


def prepare_points(space: PointSpace, points: FloatArray) -> FloatArray:
    """Embed `points` in `space`, and augment them for `compute_match_costs`."""
    return augment_points(space.embed_points(points[..., 2:], points[..., :2]))


def compute_match_costs(queries: FloatArray, references: FloatArray) -> FloatArray:
    """Return the minimum cost of each query point, as [queries, references, POINT_COUNT]."""
    costs = np.empty((len(queries), len(references), POINT_COUNT), np.float32)
    for start in range(0, len(queries), QUERY_BATCH_SIZE):
        batch = slice(start, start + QUERY_BATCH_SIZE)
        matrix = compute_cost_matrix(references, queries[batch])
        minima = matrix.reshape(len(references), POINT_COUNT, -1).min(axis=1)
        costs[batch] = minima.reshape(len(references), -1, POINT_COUNT).swapaxes(0, 1)
    return costs
