"""Migrations that supply, at load, what earlier releases did not store.

They test for the missing key instead of the `format` number, because `bench run` and
`bench compact` write the current number into directories that hold older folds.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from ..data.editions import EDITIONS
from ..errors import InputError
from ..io.files import Record
from ..io.records import DatasetRecord, VerifierRecord
from ..plugins.entry_points import get_entry_points
from .records import ExperimentRecord
from .stored_folds import StoredFold

# Format 2 adds figures.parquet, pairs and validation writers. Format 3 compresses the splits.
CURRENT_FORMAT = 3


def migrate_experiment(stored: Record, file: Path) -> ExperimentRecord:
    """Parse the content `stored` in an experiment.json `file` of any released format.

    Each format only adds keys to that file, and the schema has their defaults.
    """
    if (number := stored.get("format")) not in range(1, CURRENT_FORMAT + 1):
        raise InputError(
            f"{file.parent} has format {number}, and this release reads formats up to "
            f"{CURRENT_FORMAT}; upgrade sigbench"
        )
    return ExperimentRecord.parse(stored, file)


def migrate_verifier(verifier: VerifierRecord) -> VerifierRecord:
    """Flag an installed `verifier` that release 0.1.0 stored without `code_hash`.

    It cannot have been edited, so a newer run must not mark its rows as "older code". The
    leaderboard names their release instead.
    """
    if verifier.code_hash or verifier.name not in get_entry_points("verifiers"):
        return verifier
    return verifier.replace(is_unhashed_release=True)


def migrate_compact_rows(rows: list[Record], dataset: DatasetRecord) -> list[Record]:
    """Add the `forgeries` count to `rows` of a figures.parquet that release 0.1.0 wrote.

    The count is exact for the public and synthetic datasets. For any other `dataset` it is an
    upper bound: the mean image count of as many writers as the row has.
    """
    total_writer_count = len({writer for row in rows for writer in row["writers"]})

    def estimate_forgery_count(row: Record) -> int:
        writer_count = len(row["writers"])
        image_count = round(dataset.image_count / total_writer_count * writer_count)
        if math.isnan(row["eer"]):  # no skilled forgeries, so the random ones are counted
            return max(image_count * (writer_count - 1), 1)
        if dataset.synthetic:
            return writer_count * int(dataset.get_parameter("skilled"))
        for edition in EDITIONS.values():
            if edition.name == dataset.name:
                return min(writer_count * edition.skilled_count, image_count)
        return image_count

    return [
        row if "forgeries" in row else row | {"forgeries": estimate_forgery_count(row)}
        for row in rows
    ]


# The last two need all seeds of an experiment, so they run when the seeds are pooled.


def infer_verifier_hash(records: Sequence[ExperimentRecord], folds: Sequence[StoredFold]) -> str:
    """Return the newest verifier hash of `folds`, for `records` without `verifier_requests`."""
    label = folds[0].verifier.label
    requested = {record.verifiers.get(label, ""): record.declared_at for record in records}
    requested.pop("", None)
    written = {fold.verifier.hash: fold.verifier.written_at for fold in folds}
    return max(requested or written, key=(requested | written).__getitem__)


def select_newest_split(record: ExperimentRecord, folds: list[StoredFold]) -> list[StoredFold]:
    """Return the `folds` that test as many writers as the newest fold.

    In release 0.1.0, `pairs` used the published split only for a recognised public dataset, but
    had the same hash in both cases. One version of `record` can therefore hold two splits.
    """
    protocol = record.protocol
    if protocol.code_hash or protocol.name != "pairs" or record.excluded_writers or not folds:
        return folds
    newest = max(folds, key=lambda fold: fold.verifier.written_at)
    return [fold for fold in folds if len(fold.writers) == len(newest.writers)]
