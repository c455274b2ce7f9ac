"""The shipped hashes of the images of three public datasets. `training/pins.py` writes them."""

from functools import cache
from pathlib import Path

import pandas as pd

PIN_FILE = Path(__file__).with_name("pins.csv.gz")
PINNED_EDITIONS = ("utsig", "bhsig260-hindi", "cedar")
HASH_LENGTH = 12  # hexadecimal digits of `scan_hash` that a pin retains


@cache
def load_pins() -> pd.DataFrame:
    """Return one row per pinned image. The table is shared, so callers must not modify it.

    The columns are `edition`, `key`, `writer`, `kind`, `scan_hash`, `status` (used, duplicate,
    conflict or unused) and, for genuine images, `perceptual_hash`.
    """
    return pd.read_csv(PIN_FILE, dtype=str)


@cache
def _load_hashes() -> frozenset[str]:
    return frozenset(load_pins()["scan_hash"])


def is_pinned(scan_hash: str) -> bool:
    """Return whether the image with `scan_hash` belongs to a pinned dataset."""
    return scan_hash[:HASH_LENGTH] in _load_hashes()


def match_pins(rows: pd.DataFrame) -> pd.DataFrame:
    """Join `rows` to the pins with equal pixels.

    The result has a row per match: the index into `rows` as `row`, and the pin's columns.
    """
    prefixes = pd.DataFrame({"row": rows.index, "scan_hash": rows["scan_hash"].str[:HASH_LENGTH]})
    return prefixes.merge(load_pins(), on="scan_hash")
