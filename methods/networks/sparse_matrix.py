"""Sparse matrices that transform one axis of feature maps, which are stored as a row per position.

Gathering, padding, cropping and transposing are then part of the product, and copy nothing.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bench.interfaces import FloatArray


def make_row_indices(*shape: int) -> NDArray[np.int32]:
    """Return the index of each row of a contiguous array [*shape, channels]."""
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


class SparseMatrix(NamedTuple):
    """A matrix in compressed sparse row format."""

    columns: NDArray[np.int32]
    offsets: NDArray[np.int32]
    weights: FloatArray

    @classmethod
    def from_axis_transform(
        cls, transform: FloatArray, row_indices: NDArray[np.int32], axes: tuple[int, ...]
    ) -> Self:
        """Contract the last axes of `transform` and of the input rows at `row_indices`.

        The output rows have the other axes of `row_indices` and then those of `transform`,
        transposed by `axes`.
        """
        max_count = np.count_nonzero(transform, axis=-1).max()
        nonzero = np.argsort(transform == 0, axis=-1, kind="stable")[..., :max_count]
        columns, weights = np.broadcast_arrays(
            row_indices.take(nonzero, axis=-1), np.take_along_axis(transform, nonzero, axis=-1)
        )
        columns, weights = columns.transpose(*axes, -1), weights.transpose(*axes, -1)
        is_stored = weights != 0
        offsets = np.append(0, is_stored.sum(axis=-1).cumsum()).astype(np.int32)
        return cls(columns[is_stored], offsets, weights[is_stored])

    def __matmul__(self, rows: Tensor) -> Tensor:
        # `embedding_bag` computes this product two to three times as fast as `torch.sparse`.
        columns, offsets, weights = map(torch.from_numpy, self)
        return functional.embedding_bag(
            columns,
            rows.detach(),
            offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
