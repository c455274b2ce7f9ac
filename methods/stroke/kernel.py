"""Least-squares SVMs on whitened blocks of features. All writers share one matrix inverse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bench.interfaces import FloatArray, Indices, group_indices

from ..common.vectors import compute_squared_distances

SHRINKAGE = 3.0  # added to the diagonal of the within-writer scatter, in mean eigenvalues
GAMMA = 0.25  # of the Gaussian kernel, where the mean squared distance between negatives is 1
RIDGE = 0.02


@dataclass(frozen=True)
class BlockWhitening:
    """An affine map of `columns`, after which the pool's mean squared distance is 1."""

    columns: slice
    mean: FloatArray
    matrix: FloatArray

    @classmethod
    def fit(cls, pool: FloatArray, owners: Indices, columns: slice, whiten: bool) -> Self:
        """Fit on `columns` of `pool`. With `whiten`, whiten the scatter within `owners`."""
        from scipy.linalg import cholesky, lapack

        mean = pool[:, columns].mean(axis=0)
        centred = pool[:, columns] - mean
        residuals = centred.copy()
        for _, rows in group_indices(owners):
            residuals[rows] -= residuals[rows].mean(axis=0)
        matrix: FloatArray = np.eye(len(mean), dtype=np.float32)
        # The within-writer scatter is zero if each writer has one image.
        if whiten and (trace := float(np.square(residuals).sum())) > 1e-6:
            rank = min(len(mean), len(pool) - len(np.unique(owners)))
            scatter = residuals.T @ residuals * (rank / trace) + SHRINKAGE * matrix
            matrix = lapack.strtri(cholesky(scatter))[0]
        mean_square = 2 * float(np.square(centred @ matrix).sum()) / max(len(pool) - 1, 1)
        return cls(columns, mean, matrix / (mean_square**0.5 if mean_square > 1e-6 else 1))


def embed_blocks(blocks: Sequence[BlockWhitening], vectors: FloatArray) -> FloatArray:
    """Map `vectors` through all `blocks`. A squared distance is then the mean over the blocks."""
    parts = [(vectors[:, block.columns] - block.mean) @ block.matrix for block in blocks]
    return np.asarray(np.hstack(parts) / len(blocks) ** 0.5)


def compute_kernel(
    first: FloatArray, second: FloatArray, squared_norms: FloatArray | None = None
) -> FloatArray:
    """Return the Gaussian kernel matrix. The arguments are those of `compute_squared_distances`."""
    return np.asarray(np.exp(-GAMMA * compute_squared_distances(first, second, squared_norms)))


@dataclass(frozen=True)
class LeastSquaresSvm:
    """One writer's dual coefficients."""

    reference_weights: FloatArray
    pool_weights: FloatArray
    leave_one_out: FloatArray  # the output for each reference when it is excluded from the fit


class NegativePool:
    """The embedded negatives. Their kernel matrix is inverted once; each writer adds a few rows."""

    def __init__(self, vectors: FloatArray) -> None:
        self.vectors = vectors
        self.squared_norms = np.square(vectors).sum(axis=1)
        self.inverse = np.linalg.inv(self.compute_kernel(vectors) + RIDGE * np.eye(len(vectors)))

    def compute_kernel(self, vectors: FloatArray) -> FloatArray:
        """Return the kernel matrix between embedded `vectors` and the negatives."""
        return compute_kernel(vectors, self.vectors, self.squared_norms)

    def fit_writers(
        self, references: Sequence[FloatArray], excluded: Sequence[Indices]
    ) -> list[LeastSquaresSvm]:
        """For each writer, fit a kernel ridge regression to 1 on `references` and 0 on the pool.

        `excluded` holds the pool indices of each writer's images, which that writer's fit omits.
        The large products are batched over all writers, which is several times faster.
        """
        cross_kernel = self.compute_kernel(np.concatenate(references)).astype(np.float64)
        ends = np.cumsum(list(map(len, references)))[:-1]
        parts = np.split(cross_kernel, ends), np.split(cross_kernel @ self.inverse, ends)
        return list(map(self._fit_writer, references, excluded, *parts, strict=True))

    def _fit_writer(
        self,
        references: FloatArray,
        excluded: Indices,
        cross_kernel: FloatArray,
        solved: FloatArray,
    ) -> LeastSquaresSvm:
        # Downdate the inverse by the excluded rows.
        excluded_rows = self.inverse[excluded]
        excluded_block = excluded_rows[:, excluded]
        correction = np.linalg.solve(excluded_block, excluded_rows)
        solved -= solved[:, excluded] @ correction
        system = compute_kernel(references, references) + RIDGE * np.eye(len(references))
        inverse = np.linalg.inv(system - solved @ cross_kernel.T)
        weights = inverse.sum(axis=1)
        pool_weights = (-weights @ solved).astype(np.float32)
        return LeastSquaresSvm(weights, pool_weights, 1 - weights / inverse.diagonal())
