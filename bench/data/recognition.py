"""Recognition of the public datasets, and of their writers, by the images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.fft import dctn

from .duplicates.nearest import find_nearest_rows
from .editions import EDITIONS, Edition
from .pins import load_pins, match_pins
from .writer_selection import parse_writer_number

MIN_PINNED_FRACTION = 0.99  # of the images, for a dataset to be a pinned edition
HASH_SIDE = 11  # a perceptual hash has the signs of HASH_SIDE ** 2 DCT coefficients
MIN_HASH_SIMILARITY = 0.8  # the cosine of two perceptual hashes that differ in 12 bits


def find_named_edition(layout: str, counts: pd.DataFrame) -> Edition | None:
    """Return the unpinned edition that has this `layout`, and the `counts` of most writers."""
    edition = EDITIONS.get(layout)
    if edition is None or edition.is_pinned:
        return None
    return edition if len(edition.find_mismatched_writers(counts)) <= len(counts) / 2 else None


def find_pinned_edition(rows: pd.DataFrame, counts: pd.DataFrame) -> Edition | None:
    """Return the edition that has the pixels, kinds and writer numbers of the inspected `rows`.

    `counts` selects between editions that share their pins.
    """
    matches = match_pins(rows).join(rows[["writer", "kind"]].add_suffix("_given"), on="row")
    is_same_writer = matches["writer"].map(int) == matches["writer_given"].map(parse_writer_number)
    is_same_kind = (matches["kind"] == matches["kind_given"]) | (matches["status"] == "unused")
    match_counts = matches[is_same_writer & is_same_kind].groupby("edition")["row"].nunique()
    candidates = [
        edition
        for edition in EDITIONS.values()
        if edition.is_pinned
        and match_counts.get(edition.pins, 0) >= MIN_PINNED_FRACTION * len(rows)
    ]
    return min(candidates, key=lambda each: len(each.find_mismatched_writers(counts)), default=None)


def compute_perceptual_hashes(thumbnails: NDArray[np.uint8]) -> list[str]:
    """Return a hexadecimal hash of each thumbnail, which rescaling and JPEG change in few bits."""
    side = round(thumbnails.shape[1] ** 0.5)
    spectra = dctn(thumbnails.reshape(-1, side, side).astype(np.float32), axes=(1, 2))
    signs = spectra[:, :HASH_SIDE, :HASH_SIDE].reshape(len(thumbnails), -1) > 0
    return [row.tobytes().hex() for row in np.packbits(signs, axis=1)]


def find_pinned_writers(manifest: pd.DataFrame, thumbnails: NDArray[np.uint8]) -> pd.DataFrame:
    """Match the writers of `manifest`, as `name`, to the pins' `edition` and `writer`.

    One identical image is a match. So are re-encoded copies of half of a writer's genuine images.
    """
    columns = ["name", "edition", "writer"]
    exact = match_pins(manifest).join(manifest["writer"].rename("name"), on="row")
    is_genuine = (manifest["kind"] == "genuine").to_numpy()
    if not is_genuine.any():
        return exact[columns]
    pins = load_pins().dropna(subset="perceptual_hash")
    similarity, nearest = find_nearest_rows(
        _unpack_signs(compute_perceptual_hashes(thumbnails[is_genuine])),
        _unpack_signs(pins["perceptual_hash"].tolist()),
    )
    names = manifest.loc[is_genuine, "writer"]
    near = pins.iloc[nearest].assign(name=names.to_numpy())[similarity >= MIN_HASH_SIMILARITY]
    votes = near[columns].value_counts().reset_index()
    votes = votes[2 * votes["count"] >= votes["name"].map(names.value_counts()).astype(int)]
    return pd.concat([exact[columns], votes[columns]]).drop_duplicates()


def _unpack_signs(hashes: list[str]) -> NDArray[np.float32]:
    packed = np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(len(hashes), -1)
    return np.asarray(2.0 * np.unpackbits(packed, axis=1, count=HASH_SIDE**2) - 1, np.float32)
