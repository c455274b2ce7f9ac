"""What a dataset's record says was excluded. Reports import it without the image libraries."""

from ..errors import format_count, format_list
from ..io.records import DatasetRecord
from .layouts.definitions import NOTES_BY_LAYOUT
from .pins import PINNED_EDITIONS

UNMATCHED_REASON = "gives it no writer or kind"  # stored in `DatasetRecord.skipped_files`


def compute_failure_to_acquire_rate(record: DatasetRecord) -> float:
    """Return the fraction of the selected writers' labelled images that were unusable."""
    failure_count = sum(not e.endswith(UNMATCHED_REASON) for e in record.skipped_files.values())
    usable_count = record.image_count + len(record.excluded_duplicates) + len(record.conflicts)
    return failure_count / (failure_count + usable_count)


def format_dataset_notes(record: DatasetRecord) -> list[str]:
    """Describe what was excluded from, or changed in, the dataset with this `record`."""
    notes = [
        f"{format_count(len(paths), noun)} {action} ({format_list(paths, 3)})"
        for paths, noun, action in (
            (record.skipped_files, "unusable file", "left out"),
            (record.excluded_duplicates, "duplicate", "left out"),
            (record.conflicts, "image", "dropped for appearing under two labels"),
        )
        if paths
    ]
    notes += [
        f"{format_count(n, f'{kind} image')} not used"
        for kind, n in record.unused_image_counts.items()
    ]
    if count := record.retained_duplicate_count:
        notes.append(
            f"{format_count(count, 'duplicate')} kept, so a query may be a copy of a reference"
        )
    if count := record.cleaned_count:
        notes.append(f"{format_count(count, 'page')} cleaned of lines, specks, edges or shade")
    if record.edition in PINNED_EDITIONS:  # the pins determine the kinds, in any layout
        return notes
    return notes + NOTES_BY_LAYOUT.get(record.layout, [])
