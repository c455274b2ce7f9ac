"""Batch samplers. A batch is a tensor of indices into `writers`.

Batches are of nearly equal size, since batch normalisation suffers on a small last one.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.interfaces import Indices, group_indices

WRITER_GROUP_SIZE = 6  # consecutive images of one writer in a batch


def make_shuffled_batches(writers: Indices, size: int) -> Sequence[Tensor]:
    """Shuffle the indices of `writers` into batches of at most `size`."""
    return _split_evenly(torch.randperm(len(writers)), size)


def batches_with_pairs(
    writers: Indices, size: int, together: int = WRITER_GROUP_SIZE
) -> Sequence[Tensor]:
    """Shuffle into batches of at most `size`, in groups of `together` images of one writer."""
    writer_groups: list[Tensor] = []
    for _, rows in group_indices(writers):
        writer_groups += torch.from_numpy(rows)[torch.randperm(len(rows))].split(together)
    return _split_evenly(
        torch.cat([writer_groups[n] for n in torch.randperm(len(writer_groups)).tolist()]), size
    )


def repeat_batches(
    min_count: int, make_batches: Callable[[], Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Concatenate the results of `make_batches` until there are at least `min_count`."""
    batches = list(make_batches())
    while len(batches) < min_count:
        batches += make_batches()
    return batches


def _split_evenly(order: Tensor, size: int) -> Sequence[Tensor]:
    return order.tensor_split(math.ceil(len(order) / size))
