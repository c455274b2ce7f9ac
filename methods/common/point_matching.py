"""Nearest-neighbour matching of points that have a position and a descriptor."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bench.interfaces import FloatArray

from .vectors import normalise_l2

COMPONENT_COUNT = 64
WHITENING = 0.75  # 1 would give full weight to the noisiest components
POSITION_COST = 0.15  # per squared distance between two points, in standard deviations of the ink
NEIGHBOUR_COUNT = 3  # a query's distance is averaged over this many references


@dataclass(frozen=True)
class PointSpace:
    """An embedding in which the cost of matching two points is half their squared distance.

    That equals the cosine distance of their whitened descriptors, plus the position cost.
    """

    mean: FloatArray
    axes: FloatArray

    @classmethod
    def fit(cls, descriptors: FloatArray) -> Self:
        """Fit partly whitened principal components on `descriptors`, of shape [..., dim]."""
        rows = descriptors.reshape(-1, descriptors.shape[-1])
        variances, axes = np.linalg.eigh(np.cov(rows.T))
        variances = variances[-COMPONENT_COUNT:].clip(1e-4 * variances[-1] + 1e-6)
        axes = axes[:, -COMPONENT_COUNT:] / variances ** (WHITENING / 2)
        return cls(rows.mean(axis=0), axes.astype(np.float32))

    def embed_points(self, descriptors: FloatArray, positions: FloatArray) -> FloatArray:
        """Concatenate the whitened, normalised `descriptors` and the weighted `positions`."""
        whitened = normalise_l2((descriptors - self.mean) @ self.axes)
        return np.concatenate([whitened, positions * (2 * POSITION_COST) ** 0.5], axis=-1)


def augment_points(points: FloatArray) -> FloatArray:
    """Append half the squared norm and 1 to embedded `points`, so a cost is one dot product."""
    half_squares = np.square(points).sum(axis=-1, keepdims=True) / 2
    return np.concatenate([points, half_squares, np.ones_like(half_squares)], axis=-1)


def compute_cost_matrix(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the cost of matching each point of `first` (rows) to each of `second` (columns).

    Both come from `augment_points`. Their leading axes are flattened.
    """
    dim = first.shape[-1]
    factors = np.concatenate([-first[..., :-2], first[..., :-3:-1]], axis=-1)
    return np.asarray(factors.reshape(-1, dim) @ second.reshape(-1, dim).T)


def average_nearest(distances: FloatArray, leave_one_out: bool = False) -> FloatArray:
    """Return each query's mean distance to its nearest references.

    Args:
        distances: Of shape [queries, references, ...]. Any further axis is averaged last.
        leave_one_out: True if the queries are the references, to exclude self-matches.
    """
    reference_count = distances.shape[1]
    if leave_one_out:
        distances = distances.copy()
        distances[np.diag_indices(reference_count)] = np.inf
    # A query uses no more neighbours than a left-out reference has, so the means are comparable.
    nearest = np.sort(distances, axis=1)[:, : min(NEIGHBOUR_COUNT, max(reference_count - 1, 1))]
    return np.asarray(nearest.reshape(len(distances), -1).mean(axis=1))
