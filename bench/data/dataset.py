"""Dataset loading: one row per usable image, with its writer, kind and content hash."""

import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..hashing.digests import hash_values
from ..io import selector
from ..io.files import Record
from ..io.records import DatasetRecord
from .catalogue import (
    DataSpec,
    Identity,
    format_dataset_summary,
    open_catalogue,
)
from .duplicates.search import find_label_conflicts, group_duplicates
from .editions import EDITIONS
from .inspection import Inspection
from .layouts.listing import fold_name
from .record_notes import format_dataset_notes
from .sources import Source
from .synthetic import GENERATOR_VERSION, SyntheticSource
from .writer_selection import select_writers


@dataclass(frozen=True)
class Dataset:
    """The images that a run may use."""

    source: Source
    manifest: pd.DataFrame  # dataset, path, writer, kind, scan_hash, hash, stamp, key, source
    record: DatasetRecord  # its entry in experiment.json
    image_metadata: NDArray[np.void] | None = None  # for each row; the synthetic set has none

    @property
    def synthetic(self) -> bool:
        """Whether the signatures are generated ones."""
        return isinstance(self.source, SyntheticSource)


def load_dataset(
    data: DataSpec = None,
    writers: str | None = None,
    skip_bad: bool = False,
    opposite_hand: bool = False,
    pattern: str | None = None,
    keep_copies: bool = False,
) -> Dataset:
    """Decode every image once. Duplicates count once; those with conflicting labels are dropped.

    Args:
        data: A directory of scans, a manifest or a sigver archive. None is the synthetic set.
        writers: The writers to select, as in `1-57` or `3,8,alice`.
        skip_bad: Skip unusable files instead of raising InputError.
        opposite_hand: Count UTSig's opposite-hand images as skilled forgeries.
        pattern: How to parse the image paths, as in `{writer}/{kind}_{n}.png`.
        keep_copies: Keep duplicates with a consistent label, as most papers do.
    """
    catalogue = open_catalogue(data, pattern)
    table, source = catalogue.table, catalogue.source
    if writers:
        table = table[table["writer"].isin(select_writers(set(table["writer"]), writers))]
    opposite_hand = opposite_hand and "opposite-hand" in set(table["kind"])
    if opposite_hand:
        table = table.replace({"kind": {"opposite-hand": "skilled"}})
    used = table["kind"].isin(["genuine", "skilled"])
    unused_counts = Counter(table.loc[~used, "kind"])
    table, metadata = table[used], None
    logging.getLogger("bench").warning(
        "%s: %s", catalogue.name, format_dataset_summary(catalogue, table)
    )

    if isinstance(source, SyntheticSource):  # stamps identify the images, so none is rendered
        identity, label = Identity(catalogue.name), selector.format_label(catalogue.name, source)
        stamps = list(map(source.get_stamp, table["path"]))
        table = table.assign(scan_hash=stamps, hash=stamps, stamp=stamps)
        fields: Record = selector.serialise_parameters(source) | {"version": GENERATOR_VERSION}
        fields |= {"skipped_files": {}, "excluded_duplicates": [], "conflicts": []}
    else:
        inspection = catalogue.inspect_rows(table, skip_bad)
        identity = catalogue.identify_edition(inspection.table)
        label = identity.name
        table, metadata, fields = filter_duplicates(source, inspection, keep_copies)
        if catalogue.layout in EDITIONS and not identity.edition:
            logging.getLogger("bench").warning(
                "%s: has the file names of %s but differs from it, so it counts as private data",
                label,
                catalogue.layout,
            )

    options = {"writers": writers, "opposite_hand": opposite_hand}
    options["keep_copies"] = bool(fields.get("retained_duplicate_count"))
    options = {key: value for key, value in options.items() if value}
    is_complete = identity.is_complete and not fields["skipped_files"]
    record = DatasetRecord(
        name=identity.name,
        label=selector.format_selector(label, options),
        hash=hash_content(table),
        layout=catalogue.layout,
        options=options,
        synthetic=isinstance(source, SyntheticSource),
        is_complete=is_complete and not options,
        edition=identity.name if is_complete and not writers else None,
        image_count=len(table),
        unused_image_counts={str(kind): count for kind, count in unused_counts.items()},
        **fields,
    )
    for note in format_dataset_notes(record):
        logging.getLogger("bench").warning("%s: %s", record.label, note)
    manifest = table.assign(dataset=identity.name).reset_index(drop=True)
    return Dataset(source, manifest, record, metadata)


def filter_duplicates(
    source: Source, inspection: Inspection, keep_copies: bool
) -> tuple[pd.DataFrame, NDArray[np.void], Record]:
    """Return the usable, distinct rows, their metadata, and the `DatasetRecord` fields."""
    table = inspection.table.assign(copy=group_duplicates(source, inspection))
    conflicts = find_label_conflicts(table)
    is_duplicate = table["copy"].duplicated() & ~conflicts
    is_dropped = is_duplicate & (not keep_copies)
    fields = {
        "retained_duplicate_count": int((is_duplicate & keep_copies).sum()),
        "skipped_files": inspection.errors,
        "excluded_duplicates": table.loc[is_dropped, "path"].tolist(),
        "conflicts": table.loc[conflicts, "path"].tolist(),
        "cleaned_count": int(np.count_nonzero(inspection.image_metadata["removed"])),
    }
    is_retained = ~(is_dropped | conflicts).to_numpy()
    return table[is_retained].drop(columns="copy"), inspection.image_metadata[is_retained], fields


def hash_content(table: pd.DataFrame) -> str:
    """Hash all that determines splits and pixels, which excludes the root directory's path."""
    keys, kinds, pixels = (table[name].tolist() for name in ("key", "kind", "scan_hash"))
    return hash_values(
        keys, kinds, pixels, [fold_name(writer) for writer in table["writer"].tolist()]
    )
