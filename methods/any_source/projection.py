"""The feature vector of a signature."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bench.interfaces import FloatArray, GrayscaleImage

from ..common.point_matching import COMPONENT_COUNT, PointSpace
from .points import POINT_COUNT, POOLING, RINGS, ROTATIONS, Points, Traits, find_points

POINT_SHAPE = len(ROTATIONS), POINT_COUNT, COMPONENT_COUNT + 4  # with position and pressure
POINT_SIZE = int(np.prod(POINT_SHAPE))
NEIGHBOURHOOD_RADIUS = 15  # pixels, within which points share most of their descriptor's support


@dataclass(frozen=True)
class Projection(PointSpace):
    """The partly whitened components of the points' shape descriptors.

    In models of version 1, no ring is pooled, and a vector ends after the points.
    """

    version: int = 2

    def find_points(self, image: GrayscaleImage) -> Points:
        """Return the points of `image` as this projection expects them."""
        return find_points(image, POOLING if self.version > 1 else [1] * len(RINGS))

    def build_vector(self, points: Points) -> FloatArray:
        """Return the feature vector of a signature with these `points`."""
        embedded = self.embed_points(points.shapes, points.positions)
        pressures = np.broadcast_to(points.pressures, (*POINT_SHAPE[:2], 2))
        parts = [np.concatenate([embedded, pressures], axis=2).ravel()]
        if self.version > 1:
            weights = _compute_weights(embedded[0, :, :COMPONENT_COUNT], points.pixels)
            parts += [weights, np.array(points.traits)]
        return np.concatenate(parts, dtype=np.float32)


class Signatures(NamedTuple):
    """The parts of some feature vectors."""

    points: FloatArray  # [signatures, ROTATIONS, POINT_COUNT, dim]: shape, then position
    pressures: FloatArray  # [signatures, POINT_COUNT, 2]
    weights: FloatArray  # [signatures, POINT_COUNT]
    traits: FloatArray  # [signatures, the fields of Traits]

    @classmethod
    def from_vectors(cls, vectors: FloatArray) -> Self:
        """Split `vectors`. The weights and traits that version 1 lacks are 1."""
        points = vectors[:, :POINT_SIZE].reshape(-1, *POINT_SHAPE)
        tail = np.ones((len(vectors), POINT_COUNT + len(Traits._fields)), np.float32)
        tail[:, : vectors.shape[1] - POINT_SIZE] = vectors[:, POINT_SIZE:]
        weights, traits = np.hsplit(tail, [POINT_COUNT])
        return cls(points[..., :-2], points[:, 0, :, -2:], weights, traits)

    def get_trait(self, name: str) -> FloatArray:
        """Return the field `name` of each signature's Traits."""
        return self.traits[:, Traits._fields.index(name)]


def _compute_weights(shapes: FloatArray, pixels: FloatArray) -> FloatArray:
    """Weight each point by its distance in shape from the rest of its signature, with mean 1.

    A plain stretch of line recurs, and matches a forgery as well as a genuine signature.
    """
    x, y = pixels.T
    is_distant = np.hypot(x - x[:, np.newaxis], y - y[:, np.newaxis]) > NEIGHBOURHOOD_RADIUS
    distances = (1 - np.where(is_distant, shapes @ shapes.T, 0).max(axis=1)).clip(0.01)
    return np.asarray(distances / distances.mean())
