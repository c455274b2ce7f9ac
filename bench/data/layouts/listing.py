"""The labelled image paths of a directory, manifest or archive."""

import posixpath
import re
import unicodedata
from dataclasses import dataclass, field

from ...errors import InputError

MAX_IMAGES = 1_000_000  # GPDS-synthetic has 216,000

type Row = tuple[str, str, str]  # path, writer, kind


@dataclass(frozen=True)
class Listing:
    """Labelled image paths, and the paths that no rule matches."""

    layout: str
    rows: list[Row]
    unmatched_paths: list[str]
    # The parent of each image's writer directory, such as `train`; empty if all are equal.
    parent_directories: dict[str, str] = field(default_factory=dict)
    subsets: dict[str, str] = field(default_factory=dict)  # a manifest's column `set`, by path


def fold_name(name: str) -> str:
    """Normalise the case and Unicode form of `name`, which vary between file systems."""
    return unicodedata.normalize("NFC", name).casefold()


def normalise_writer_name(name: str) -> str:
    """Apply NFKC to `name`, remove invisible characters and collapse whitespace."""
    visible = re.sub("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFKC", visible).split())


def strip_common_directory(paths: list[str]) -> list[str]:
    """Remove the longest common directory prefix from `paths`."""
    common = posixpath.commonpath([posixpath.dirname(f"/{path}") for path in paths])
    return [path.lstrip("/")[len(common) - 1 :].lstrip("/") for path in paths]


def check_image_count(image_count: int, location: object) -> None:
    """Raise InputError, naming `location`, if `image_count` exceeds MAX_IMAGES."""
    if image_count > MAX_IMAGES:
        raise InputError(f"{location} holds over {MAX_IMAGES:,} images, the limit; use a subset")
