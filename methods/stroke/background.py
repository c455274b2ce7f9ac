"""The background model: everything that `stroke-svm` fits on the negatives before enrolment."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from bench.hashing.digests import hash_arrays
from bench.interfaces import FloatArray, Indices, StateDict

from ..common.point_matching import PointSpace
from .kernel import BlockWhitening, NegativePool, embed_blocks
from .layout import PART_COLUMNS


@dataclass(frozen=True)
class BackgroundModel:
    """The whitening of each block, the negatives, and the embedding for point matching."""

    blocks: list[BlockWhitening]
    pool: NegativePool
    point_space: PointSpace | None


@dataclass(frozen=True)
class _FitArguments:
    """The arguments of a fit as a cache key. `arrays` are compared by their `digest`."""

    digest: str
    parts: tuple[str, ...]
    whiten: bool
    arrays: StateDict = field(compare=False)


def fit_background(
    negatives: FloatArray,
    owners: Indices,
    points: FloatArray | None,
    parts: list[str],
    whiten: bool,
) -> BackgroundModel:
    """Fit the background model, or reuse a cached fit with the same arguments.

    A saved model enrols every person against the same negatives, so it fits only once.

    Args:
        negatives: The global features of the negatives.
        owners: The writer of each negative.
        points: The points on which to fit a `PointSpace`, or None if points are not matched.
        parts: The keys of PART_COLUMNS that become blocks.
        whiten: Whether the blocks are whitened within writers.
    """
    # Each writer is labelled by their first row, so the key is invariant to renumbering.
    _, first_rows, writers = np.unique(owners, return_index=True, return_inverse=True)
    arrays: StateDict = {"negatives": negatives, "writers": first_rows[writers]}
    if points is not None:
        arrays["points"] = points
    return _fit_cached(_FitArguments(hash_arrays(arrays), tuple(parts), whiten, arrays))


@lru_cache(maxsize=8)  # `verify` enrols people against several subsets of a model's negatives
def _fit_cached(arguments: _FitArguments) -> BackgroundModel:
    # The cache retains the key, so the large arrays are removed from it.
    negatives, writers = arguments.arrays.pop("negatives"), arguments.arrays.pop("writers")
    points = arguments.arrays.pop("points", None)
    columns = (PART_COLUMNS[name] for name in arguments.parts)
    blocks = [BlockWhitening.fit(negatives, writers, part, arguments.whiten) for part in columns]
    point_space = None if points is None else PointSpace.fit(points[..., 2:])
    return BackgroundModel(blocks, NegativePool(embed_blocks(blocks, negatives)), point_space)
