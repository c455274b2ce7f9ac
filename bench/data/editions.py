"""The public datasets, with their published writer and image counts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Edition:
    """A public dataset as it was released."""

    name: str
    writer_count: int
    genuine_count: int  # per writer
    skilled_count: int
    pins: str | None = None  # the edition in the pin table that has its images
    is_pinned: bool = False  # whether `pins` has all of its images

    def find_mismatched_writers(self, counts: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `counts`, with one row per writer, that differ from the edition."""
        return counts[
            (counts["genuine"] != self.genuine_count) | (counts["skilled"] != self.skilled_count)
        ]

    def has_published_counts(self, counts: pd.DataFrame) -> bool:
        """Return whether `counts` has exactly the edition's writers and images."""
        return len(counts) == self.writer_count and self.find_mismatched_writers(counts).empty


EDITIONS = {  # by layout
    "utsig": Edition("utsig", 115, 27, 42, "utsig", is_pinned=True),
    "utsig-flat": Edition("utsig-flat", 115, 27, 45, "utsig", is_pinned=True),
    "bhsig260": Edition("bhsig260", 260, 24, 30, "bhsig260-hindi"),
    "bhsig260-hindi": Edition("bhsig260-hindi", 160, 24, 30, "bhsig260-hindi", is_pinned=True),
    "bhsig260-bengali": Edition("bhsig260-bengali", 100, 24, 30),
    "cedar": Edition("cedar", 55, 24, 24, "cedar", is_pinned=True),
    "mcyt": Edition("mcyt", 75, 15, 15),
    "gpds": Edition("gpds-synthetic", 4000, 24, 30),
}


# Under `pairs`, by the edition's name. CEDAR has eleven folds instead.
LEARNING_WRITER_COUNTS = {
    "utsig": 60,
    "utsig-flat": 60,
    "bhsig260-hindi": 100,
    "bhsig260-bengali": 50,
}


def count_images_per_writer(manifest: pd.DataFrame) -> pd.DataFrame:
    """Count the images in `manifest`, with a row per writer and a column per kind."""
    counts = manifest.groupby(["writer", "kind"], sort=False).size().unstack(fill_value=0)
    return counts.reindex(columns=counts.columns.union(["genuine", "skilled"]), fill_value=0)
