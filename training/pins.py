"""Remake the pin table: `python -m training.pins UTSIG HINDI CEDAR`.

The directories' paths become the pins' keys, which determine the splits of the benchmark.
"""

from pathlib import Path

import pandas as pd
import typer

from bench.data.catalogue import open_catalogue
from bench.data.dataset import filter_duplicates
from bench.data.inspection import Inspection, inspect_images
from bench.data.pins import HASH_LENGTH, PIN_FILE
from bench.data.recognition import compute_perceptual_hashes


def build_pins(directory: Path, edition: str) -> pd.DataFrame:
    """Return the pins of `edition`, from its complete copy in `directory`."""
    catalogue = open_catalogue(directory)
    inspection = inspect_images(catalogue.source, catalogue.table, skip_preprocessing=True)
    if inspection.errors:
        raise typer.BadParameter(f"unreadable files in {directory}: {inspection.errors}")
    table, metadata = inspection.table, inspection.image_metadata
    is_used = (table["kind"] != "opposite-hand").to_numpy()
    retained, _, fields = filter_duplicates(
        catalogue.source, Inspection(table[is_used], metadata[is_used], {}), keep_copies=False
    )
    statuses = (
        dict.fromkeys(retained["path"], "used")
        | dict.fromkeys(fields["excluded_duplicates"], "duplicate")
        | dict.fromkeys(fields["conflicts"], "conflict")
    )
    perceptual_hashes = pd.Series(compute_perceptual_hashes(metadata["thumbnail"]), table.index)
    return table[["key", "writer", "kind"]].assign(
        edition=edition,
        status=table["path"].map(statuses).fillna("unused"),
        scan_hash=table["scan_hash"].str[:HASH_LENGTH],
        perceptual_hash=perceptual_hashes.where(table["kind"] == "genuine"),
    )


def write_pins(utsig: Path, hindi: Path, cedar: Path) -> None:
    """Write the pin table from the directories of the three datasets."""
    directories = {"utsig": utsig, "bhsig260-hindi": hindi, "cedar": cedar}
    pins = pd.concat(build_pins(directory, edition) for edition, directory in directories.items())
    compression = {"method": "gzip", "mtime": 0}
    pins.to_csv(PIN_FILE, index=False, lineterminator="\n", compression=compression)


if __name__ == "__main__":
    typer.run(write_pins)
