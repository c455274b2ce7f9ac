"""Copies between two datasets. Thumbnails rank candidate pairs, and `pairwise` decides."""

from functools import lru_cache
from itertools import batched

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import rotate

from ...hashing.digests import hash_values
from ...hashing.source_files import get_harness_digest
from ...ink import find_ink
from ...interfaces import Indices
from ...runtime import cache
from ...runtime.pool import thread_map
from ..image_metadata import make_thumbnail
from ..images import Images
from ..inspection import open_images
from ..sources import Source
from .alignment import scale_to_radius
from .nearest import find_nearest_rows
from .pairwise import NormalisedInk
from .thumbnail_descriptors import BLOCK_SIZE, compute_ink_moments, describe_thumbnails

MIN_BATCH_SIZE, BATCH_FRACTION = 128, 0.02  # candidate pairs tested at once; of all images
MAX_AXIS_CORRELATION = 0.7  # of the ink's x and y; diagonal ink fills little of its thumbnail


def find_duplicates_between(
    sources: tuple[Source, Source], rows: pd.DataFrame, thumbnails: NDArray[np.uint8]
) -> Indices:
    """Return the copies across two `sources`, as indices into `rows` of shape [pairs, 2].

    The column `source` selects the source of a row, and a pair's column. `thumbnails` has one
    entry per row.
    """
    images, is_second = open_images(rows, *sources), rows["source"].to_numpy(bool)

    def search_pairs() -> Indices:
        candidates = _rank_candidates(_level_thumbnails(images, thumbnails), is_second)
        return _confirm_candidates(images, candidates)

    key = f"{get_harness_digest()}/copies/{hash_values(images.get_hashes(), is_second.tolist())}"
    return cache.get_or_compute([key], lambda _: [{"pairs": search_pairs()}])[0]["pairs"]


def _level_thumbnails(images: Images, thumbnails: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return `thumbnails`, with those of diagonal ink redrawn along its principal axis."""

    def redraw_thumbnail(index: int) -> NDArray[np.uint8]:
        ink = scale_to_radius(find_ink(images[index]))
        moments = cv2.moments(ink)
        angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
        return make_thumbnail(rotate(ink, np.degrees(angle), order=1)).ravel()

    thumbnails = thumbnails.copy()
    for start in range(0, len(thumbnails), BLOCK_SIZE):
        (xx, xy), (_, yy) = compute_ink_moments(thumbnails[start : start + BLOCK_SIZE])[1].T
        diagonal = (start + np.flatnonzero(xy**2 > MAX_AXIS_CORRELATION**2 * xx * yy)).tolist()
        if diagonal:
            thumbnails[diagonal] = thread_map(redraw_thumbnail, diagonal)
    return thumbnails


def _rank_candidates(thumbnails: NDArray[np.uint8], is_second: NDArray[np.bool_]) -> Indices:
    """Pair each crop of each image with its most similar image in the other set, best first."""
    descriptors = describe_thumbnails(thumbnails)
    image_count, crop_count, dim = descriptors.shape
    owners = np.repeat(np.arange(image_count), crop_count)
    similarity, partners = np.zeros(len(owners)), np.zeros_like(owners)
    for side in (False, True):
        is_query, gallery = is_second[owners] == side, np.flatnonzero(is_second != side)
        similarity[is_query], nearest = find_nearest_rows(
            descriptors.reshape(-1, dim)[is_query], descriptors[gallery, 0]
        )
        partners[is_query] = gallery[nearest]
    pairs = np.where(is_second[owners], [partners, owners], [owners, partners]).T
    best_first = np.argsort(-similarity, kind="stable")
    return pd.DataFrame(pairs[best_first]).drop_duplicates().to_numpy()


def _confirm_candidates(images: Images, candidates: Indices) -> Indices:
    """Return the copies among the ranked `candidates`, up to the first batch that has none."""

    @lru_cache(2 * MIN_BATCH_SIZE)
    def load_ink(index: int) -> NormalisedInk:
        return NormalisedInk.from_image(images[index])

    def is_copy(pair: list[int]) -> bool:
        return load_ink(pair[1]).is_duplicate_of(load_ink(pair[0]))

    batch_size = max(MIN_BATCH_SIZE, round(BATCH_FRACTION * len(images)))
    confirmed: list[bool] = []
    for batch in batched(candidates.tolist(), batch_size, strict=False):
        confirmed += thread_map(is_copy, batch)
        if not any(confirmed[-len(batch) :]):
            break
    return candidates[np.flatnonzero(confirmed)]
