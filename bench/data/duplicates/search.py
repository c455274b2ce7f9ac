"""Duplicate detection in a dataset, in subquadratic time.

Pairs with similar thumbnails are aligned, and the overlap of their strokes decides. docs/data.md
describes how the thresholds were set.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from ...hashing.source_files import get_harness_digest
from ...interfaces import FloatArray, Indices, StateDict, group_indices
from ...runtime import cache
from ...runtime.pool import thread_map
from ..inspection import Inspection, open_images
from ..sources import Source
from .alignment import compute_aligned_overlap
from .nearest import normalise_rows

MIN_CANDIDATE_SIMILARITY = 0.85  # thumbnail correlation from which a pair is aligned
MIN_SKETCH_SIMILARITY = 0.93  # duplicate threshold if the pixels are unavailable
MIN_DUPLICATE_OVERLAP = 0.95  # of the aligned strokes
MAX_CANDIDATES = 3  # pairs aligned per image
SHORT_SKETCH_SIZE = 64  # a third of a sketch; the search across writers compares this prefix
SORT_COUNT, NEIGHBOUR_COUNT = 24, 8  # of the search across writers
BLOCK_SIZE = 2048  # thumbnails converted to float per batch


def group_duplicates(source: Source, inspection: Inspection) -> Indices:
    """Return a duplicate group id for each image of `source` in `inspection`.

    Identical, re-encoded, rescaled and rescanned copies share an id.
    """
    hash_ids = pd.factorize(inspection.table["hash"])[0]
    first_indices = np.unique(hash_ids, return_index=True)[1]
    distinct = inspection.table.iloc[first_indices]
    writers = pd.factorize(distinct["writer"])[0]
    candidates = _find_candidate_pairs(
        inspection.image_metadata["thumbnail"][first_indices], writers
    )
    confirmed = _confirm_pairs(source, distinct, candidates)
    shape = (len(distinct), len(distinct))
    adjacency = coo_matrix((np.ones(len(confirmed)), tuple(confirmed.T)), shape=shape)
    components = connected_components(adjacency, directed=False)[1]
    return np.asarray(components[hash_ids], np.intp)


def compute_sketches(
    thumbnails: NDArray[np.uint8], random: np.random.RandomState | None = None
) -> FloatArray:
    """Project `thumbnails` randomly, so that cosines approximate their correlations.

    The projection is drawn from `random`, by default with a fixed seed.
    """
    random = random or np.random.RandomState(0)
    planes = random.standard_normal((thumbnails.shape[1], 3 * SHORT_SKETCH_SIZE)).astype(np.float32)
    starts = range(0, len(thumbnails), BLOCK_SIZE)
    return np.concatenate(
        [normalise_thumbnails(thumbnails[n : n + BLOCK_SIZE]) @ planes for n in starts]
    )


def _confirm_pairs(source: Source, rows: pd.DataFrame, pairs: Indices) -> Indices:
    """Return the `pairs` of `rows` whose aligned overlap reaches MIN_DUPLICATE_OVERLAP."""
    images, hashes = open_images(rows, source), rows["hash"].tolist()

    def compute_entry(index: int) -> StateDict:
        first, second = images.select_subset(pairs[index])
        return {"overlap": np.array([compute_aligned_overlap(first, second)])}

    version = get_harness_digest()
    keys = [f"{version}/{hashes[first]}/{hashes[second]}" for first, second in pairs]
    entries = cache.get_or_compute(keys, lambda missing: thread_map(compute_entry, missing))
    return pairs[np.array([entry["overlap"][0] for entry in entries]) >= MIN_DUPLICATE_OVERLAP]


def normalise_thumbnails(thumbnails: NDArray[np.uint8]) -> FloatArray:
    """Return `thumbnails` as zero-mean unit rows, whose dot products are correlations."""
    return normalise_rows(thumbnails - thumbnails.mean(axis=1, keepdims=True, dtype=np.float32))


def _find_candidate_pairs(thumbnails: NDArray[np.uint8], writers: Indices) -> Indices:
    """Pair each image with its most similar ones, as indices of shape [pairs, 2]."""
    batches = [*_pair_within_writers(thumbnails, writers), *_pair_across_writers(thumbnails)]
    pairs = np.unique(np.concatenate([np.empty((0, 2), np.intp), *batches]), axis=0)
    similarity = np.zeros(len(pairs))
    for start in range(0, len(pairs), BLOCK_SIZE):
        first, second = map(normalise_thumbnails, thumbnails[pairs[start : start + BLOCK_SIZE].T])
        similarity[start : start + BLOCK_SIZE] = np.einsum("ij,ij->i", first, second)
    candidate_count = np.count_nonzero(similarity >= MIN_CANDIDATE_SIMILARITY)
    best_first = np.argsort(-similarity, kind="stable")[:candidate_count]
    ranked = pd.DataFrame(pairs[best_first])
    return np.asarray(ranked.groupby(1).head(MAX_CANDIDATES), np.intp)


def _pair_within_writers(thumbnails: NDArray[np.uint8], writers: Indices) -> Iterator[Indices]:
    for _, rows in group_indices(writers):
        for block in np.array_split(rows, -(-len(rows) // BLOCK_SIZE)):
            units = normalise_thumbnails(thumbnails[block])
            yield block[np.argwhere(np.triu(units @ units.T, 1) >= MIN_CANDIDATE_SIMILARITY)]


def _pair_across_writers(thumbnails: NDArray[np.uint8]) -> Iterator[Indices]:
    """Sort by the signs of random projections, and compare neighbours only."""
    # A frozen stream, so splits are independent of the NumPy version.
    random = np.random.RandomState(0)
    projected = compute_sketches(thumbnails, random)
    signs = projected > np.median(projected, axis=0)
    short_sketches = normalise_rows(projected[:, :SHORT_SKETCH_SIZE])
    for _ in range(SORT_COUNT):
        bits = random.permutation(signs.shape[1])[:32]
        order = np.argsort(signs[:, bits] @ 2 ** np.arange(32), kind="stable")
        ordered = short_sketches[order]
        for offset in range(1, min(NEIGHBOUR_COUNT + 1, len(order))):
            similarity = np.einsum("ij,ij->i", ordered[:-offset], ordered[offset:])
            near = similarity >= MIN_CANDIDATE_SIMILARITY
            yield np.sort([order[:-offset][near], order[offset:][near]], axis=0).T


def find_label_conflicts(table: pd.DataFrame) -> pd.Series:
    """Flag each image in `table` that shares its `copy` group with another writer or kind."""
    return table.groupby("copy")[["writer", "kind"]].transform("nunique").max(axis=1) > 1
