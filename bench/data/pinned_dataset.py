"""The canonical form of a pinned dataset, which is equal for every lossless copy of it."""

from collections import Counter

import numpy as np
import pandas as pd
from natsort import natsorted

from ..errors import InputError, format_count, format_list
from ..io.records import DatasetRecord
from .catalogue import Catalogue, DataSpec, open_catalogue
from .dataset import Dataset, hash_content
from .inspection import Inspection, inspect_images
from .pins import HASH_LENGTH, PINNED_EDITIONS, load_pins, match_pins

SAMPLE_SIZE = 64  # images decoded to identify the edition


def get_pinned_manifest(edition: str) -> pd.DataFrame:
    """Return the manifest of `edition` without images: paths are keys, and hashes are prefixes."""
    pins = load_pins()
    rows = pins[(pins["edition"] == edition) & (pins["status"] == "used")]
    rows = rows[["writer", "kind", "key", "scan_hash"]].reset_index(drop=True)
    return rows.assign(
        path=rows["key"], hash=rows["scan_hash"], part="", source=False, dataset=edition
    )


def load_pinned_dataset(data: DataSpec, pattern: str | None = None) -> Dataset:
    """Load a copy of a pinned dataset with the pins' writer names, keys and row order.

    The column `path` still names the copy's files. Duplicates and opposite-hand images are not
    used, so a copy may omit them. Any other difference from the pins is an InputError.
    """
    catalogue = open_catalogue(data, pattern)
    rows = catalogue.table[~catalogue.table["writer"].str.startswith("bengali/")]
    edition = _identify_edition(catalogue, rows)
    inspection = inspect_images(catalogue.source, rows)
    table = inspection.table.reset_index(drop=True)
    pins = load_pins()[load_pins()["edition"] == edition]
    if differences := _format_differences(catalogue, inspection, pins):
        raise InputError(f"{catalogue.name} differs from the pinned {edition}:\n{differences}")

    manifest = get_pinned_manifest(edition)
    # Of identical files, select one with the pin's kind.
    matches = match_pins(table).query("status == 'used'")
    matches["is_other_kind"] = matches["kind"] != matches["row"].map(table["kind"])
    matches = matches.sort_values(["is_other_kind", "row"]).drop_duplicates("scan_hash")
    files_by_hash = matches.set_index("scan_hash")["row"]
    indices = manifest["scan_hash"].map(files_by_hash).to_numpy()
    files = table.iloc[indices].reset_index(drop=True)
    manifest = manifest.assign(**{n: files[n] for n in ("path", "stamp", "scan_hash", "hash")})
    record = DatasetRecord(
        name=edition,
        label=edition,
        hash=hash_content(manifest),
        layout=catalogue.layout,
        options={},
        synthetic=False,
        is_complete=True,
        edition=edition,
        image_count=len(manifest),
        skipped_files={},
        excluded_duplicates=pins.loc[pins["status"] == "duplicate", "key"].tolist(),
        conflicts=pins.loc[pins["status"] == "conflict", "key"].tolist(),
        unused_image_counts=Counter(map(str, pins.loc[pins["status"] == "unused", "kind"])),
    )
    return Dataset(catalogue.source, manifest, record, inspection.image_metadata[indices])


def _identify_edition(catalogue: Catalogue, rows: pd.DataFrame) -> str:
    """Return the edition with the most matches in a sample of `rows`."""
    sample = rows.iloc[:: max(1, len(rows) // SAMPLE_SIZE)]
    matches = match_pins(inspect_images(catalogue.source, sample).table)
    if matches.empty:
        raise InputError(
            f"{catalogue.name} is not a copy of a pinned dataset ({format_list(PINNED_EDITIONS)}): "
            f"none of {format_count(len(sample), 'sampled image')} has pinned pixels. Resizing or "
            "saving as JPEG changes them; use the original files"
        )
    return str(matches["edition"].mode()[0])


def _format_differences(catalogue: Catalogue, inspection: Inspection, pins: pd.DataFrame) -> str:
    """Return a line for each kind of difference between the inspected images and `pins`."""
    rows = inspection.table.assign(scan_hash=inspection.table["scan_hash"].str[:HASH_LENGTH])
    matches = rows.merge(pins, on="scan_hash", suffixes=("", "_pin"))
    # Map the copy's writer names one-to-one to the pins', the most frequent pairs first.
    pairs = matches[["writer", "writer_pin"]].value_counts().reset_index()
    pairs = pairs.drop_duplicates("writer").drop_duplicates("writer_pin")
    writers = pairs.set_index("writer")["writer_pin"]
    is_correct = (matches["status"] == "unused") | (
        (matches["writer"].map(writers) == matches["writer_pin"])
        & (matches["kind"] == matches["kind_pin"])
    )
    is_pinned = rows["scan_hash"].isin(pins["scan_hash"])
    mislabelled = rows[is_pinned & ~rows["path"].isin(matches.loc[is_correct, "path"])]
    missing = pins[(pins["status"] == "used") & ~pins["scan_hash"].isin(rows["scan_hash"])]

    # An unknown image replaces a missing one if they have the same writer and kind.
    unknown = rows[~is_pinned]
    unknown_labels = list(zip(unknown["writer"].map(writers), unknown["kind"], strict=True))
    missing_labels = list(zip(missing["writer"], missing["kind"], strict=True))
    missing_counts = Counter(missing_labels)
    unreplaced_counts = missing_counts - Counter(unknown_labels)
    is_changed = np.array([label in missing_counts for label in unknown_labels], bool)
    is_missing = np.array([label in unreplaced_counts for label in missing_labels], bool)
    groups = {
        "missing (by the pinned names)": missing[is_missing].rename(columns={"key": "path"}),
        "changed": unknown[is_changed],
        "extra": unknown[~is_changed],
        "mislabelled": mislabelled,
        "unreadable": catalogue.table[catalogue.table["path"].isin(inspection.errors)],
    }
    lines = [
        f"  {format_count(len(group), 'file')} {name}: {format_list(group['path'])}; "
        f"writers: {format_list(natsorted(set(group['writer'])))}"
        for name, group in groups.items()
        if len(group)
    ]
    if paths := catalogue.listing.unmatched_paths:
        lines.append(f"  {format_count(len(paths), 'file')} without a label: {format_list(paths)}")
    return "\n".join(lines)
