"""Scaling of feature vectors, and distances between them."""

import numpy as np

from bench.interfaces import FloatArray


def compute_inverse_std(vectors: FloatArray) -> FloatArray:
    """Return the factor that gives each column of `vectors` unit variance, or 1 if constant."""
    std = vectors.std(axis=0, dtype=np.float64)
    return np.asarray(1 / np.where(std > 1e-7, std, 1), np.float32)


def normalise_l2(vectors: FloatArray) -> FloatArray:
    """Scale `vectors` to unit length along the last axis."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


def compute_squared_distances(
    first: FloatArray, second: FloatArray, second_squared_norms: FloatArray | None = None
) -> FloatArray:
    """Return the squared distance between each row of `first` and each row of `second`.

    Pass `second_squared_norms` to avoid recomputing them if `second` is used repeatedly.
    """
    if second_squared_norms is None:
        second_squared_norms = np.einsum("ij,ij->i", second, second)
    distances: FloatArray = first @ second.T
    distances *= -2
    distances += second_squared_norms
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    return np.asarray(np.maximum(distances, 0, out=distances))
