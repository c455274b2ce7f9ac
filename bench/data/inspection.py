"""Validation of every image before a run, and verified re-reading of the same pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import InputError
from ..hashing.source_files import get_harness_digest
from ..interfaces import GrayscaleImage, StateDict
from ..preprocessing.decoding import InvalidImageError, hash_pixels
from ..preprocessing.stage import clean_page
from ..runtime import cache
from ..runtime.pool import process_map
from ..runtime.progress import ProgressReporter
from .image_metadata import METADATA_DTYPE, try_compute_metadata
from .images import Images, LazyImage, get_block_size
from .sources import Source


@dataclass(frozen=True)
class Inspection:
    """The usable rows of an image table, and the error of each unusable one."""

    table: (
        pd.DataFrame
    )  # with the file's `stamp`, and `scan_hash` and `hash` as in `METADATA_DTYPE`
    image_metadata: NDArray[np.void]  # one entry per row
    errors: dict[str, str]  # path: cause


def inspect_images(
    source: Source, table: pd.DataFrame, skip_preprocessing: bool = False
) -> Inspection:
    """Decode each image of `source` that the column `path` of `table` names.

    With `skip_preprocessing`, all images bypass the page stage, as pinned ones always do.
    """
    paths = table["path"].tolist()
    stamps = [source.get_stamp(path) for path in paths]
    metadata = np.zeros(len(paths), METADATA_DTYPE)
    errors: dict[str, str] = {}

    def inspect_block(start: int, missing: list[int]) -> list[StateDict | None]:
        names = [paths[start + offset] for offset in missing]
        readers = [partial(source.read_image, name) for name in names]
        compute_metadata = partial(try_compute_metadata, skip_preprocessing=skip_preprocessing)
        rows = process_map(compute_metadata, readers, 0.01 if skip_preprocessing else 0.025)
        errors.update({n: row for n, row in zip(names, rows, strict=True) if isinstance(row, str)})
        return [None if isinstance(row, str) else {"facts": row.view(np.uint8)} for row in rows]

    version = f"{get_harness_digest()}/{'released' if skip_preprocessing else 'cleaned'}"
    with ProgressReporter("reading images", len(paths)) as progress:
        for start in range(0, len(paths), get_block_size()):
            keys = [f"{version}/{stamp}" for stamp in stamps[start : start + get_block_size()]]
            entries = cache.get_or_compute(keys, partial(inspect_block, start))
            for index, entry in enumerate(entries, start):
                if entry:
                    metadata[index] = entry["facts"].view(METADATA_DTYPE)[0]
            progress.update(start + len(keys))
    hashes = {name: metadata[name].astype(str) for name in ("scan_hash", "hash")}
    table = table.assign(**hashes, stamp=stamps)
    is_usable = ~table["path"].isin(errors).to_numpy()
    return Inspection(table[is_usable], metadata[is_usable], dict(sorted(errors.items())))


def open_images(rows: pd.DataFrame, *sources: Source) -> Images:
    """Return the preprocessed images of inspected `rows`, decoded on demand.

    The second of `sources` serves the rows that a protocol's learning data added.
    """
    columns = (rows[name].tolist() for name in ("source", "path", "stamp", "scan_hash", "hash"))
    scans = []
    for source, path, stamp, scan_hash, page_hash in zip(*columns, strict=True):
        read = partial(_read_verified, sources[source], path, stamp, scan_hash)
        if page_hash != scan_hash:
            read = partial(_read_cleaned, read, page_hash)
        scans.append(LazyImage(read, page_hash, is_transferable=True))
    return Images(scans)


def _read_cleaned(read: Callable[[], GrayscaleImage], page_hash: str) -> GrayscaleImage:
    """Return the cleaned page from the cache: cleaning is slower than most methods."""
    key = f"page/{page_hash}"
    return cache.get_or_compute([key], lambda _: [{"page": clean_page(read()).image}])[0]["page"]


def _read_verified(source: Source, path: str, stamp: str, expected_hash: str) -> GrayscaleImage:
    """Read `path`, and raise InputError if it changed: its hash keys results and the cache."""
    try:
        image = source.read_image(path)
    except InvalidImageError as error:
        raise InputError(f"{path} changed during the run ({error}); run it again") from None
    if source.get_stamp(path) != stamp and hash_pixels(image) != expected_hash:
        raise InputError(f"{path} changed during the run; run it again")
    return image
