"""`bench audit`: check a dataset's counts, duplicates, label conflicts and shortcuts."""

from dataclasses import dataclass

import pandas as pd
from natsort import natsorted

from ..data.catalogue import DataSpec, open_catalogue
from ..data.duplicates.search import find_label_conflicts, group_duplicates
from ..data.editions import Edition, count_images_per_writer
from ..data.layouts.definitions import NOTES_BY_LAYOUT
from ..errors import format_count, format_list
from .pages import count_removed_marks, list_page_findings
from .query_only import QUERY_ONLY, compute_query_only_eer
from .shortcuts import compute_shortcut_rates, list_shortcut_findings


@dataclass(frozen=True)
class Audit:
    """The result of `audit`. The field names are the keys of `bench audit --json`."""

    name: str
    layout: str
    images: int
    counts: dict[str, dict[str, int]]  # writer: kind: images
    edition: str | None
    matches_edition: bool
    unusable: dict[str, str]  # path: cause
    exact_duplicates: list[list[str]]  # groups of paths
    near_duplicates: list[list[str]]
    label_conflicts: list[list[str]]
    removed: dict[str, dict[str, int]]  # removed mark: image kind: image count
    shortcuts: dict[str, float]  # EER in percent without reading the signature
    findings: list[str]


def audit(data: DataSpec, pattern: str | None = None) -> Audit:
    """Check `data`, parsed with `pattern` if given. Both are as for `bench.run`.

    Opposite-hand and simple forgeries, which runs exclude, are searched for copies too.
    """
    catalogue = open_catalogue(data, pattern)
    inspection = catalogue.inspect_rows(catalogue.table, skip_bad=True)
    table = inspection.table.assign(copy=group_duplicates(catalogue.source, inspection))
    unusable = inspection.errors

    def group_paths(rows: pd.DataFrame, column: str) -> list[list[str]]:
        repeated = rows[rows[column].duplicated(keep=False)]
        return natsorted(natsorted(paths) for _, paths in repeated.groupby(column)["path"])

    exact = group_paths(table, "scan_hash")
    near = group_paths(table.drop_duplicates("scan_hash"), "copy")
    conflicts = group_paths(table[find_label_conflicts(table)], "copy")
    used = (table["kind"].isin(["genuine", "skilled"]) & ~table["copy"].duplicated()).to_numpy()
    shortcuts = compute_shortcut_rates(
        catalogue.source, table[used], inspection.image_metadata[used]
    )
    if (rate := compute_query_only_eer(table[used], inspection.image_metadata[used])) is not None:
        shortcuts[QUERY_ONLY] = rate
    counts = count_images_per_writer(catalogue.table)
    counts = counts.loc[natsorted(counts.index)]

    identity = catalogue.identify_edition(inspection.table)
    findings = _list_count_findings(catalogue.layout, identity.edition, counts)
    if unusable:
        findings.append(
            f"{format_count(len(unusable), 'file')} cannot be used; runs need --skip-bad"
        )
    for groups, noun in ((exact, "exact duplicate"), (near, "near duplicate")):
        if groups:
            duplicate_count = sum(len(group) - 1 for group in groups)
            findings.append(
                f"{format_count(duplicate_count, noun)}; runs count each signature once"
            )
    if conflicts:
        findings.append(
            f"{format_count(len(conflicts), 'signature')} with two labels; runs drop them"
        )
    findings += list_shortcut_findings(shortcuts, table[used])
    findings += list_page_findings(inspection)
    return Audit(
        name=identity.name,
        layout=catalogue.layout,
        images=len(catalogue.table),
        counts={
            str(writer): dict(zip(counts.columns, row, strict=True))
            for writer, row in zip(counts.index, counts.to_numpy().tolist(), strict=True)
        },
        edition=identity.edition.name if identity.edition else None,
        matches_edition=identity.is_complete,
        unusable=unusable,
        exact_duplicates=exact,
        near_duplicates=near,
        label_conflicts=conflicts,
        removed=count_removed_marks(inspection),
        shortcuts=shortcuts,
        findings=findings,
    )


def _list_count_findings(layout: str, edition: Edition | None, counts: pd.DataFrame) -> list[str]:
    findings = list(NOTES_BY_LAYOUT.get(layout, []))
    if edition:
        if len(counts) != edition.writer_count:
            findings.append(
                f"{len(counts)} writers, where {edition.name} has {edition.writer_count}"
            )
        if len(mismatched := edition.find_mismatched_writers(counts)):
            examples = (f"{w.Index} has {w.genuine} + {w.skilled}" for w in mismatched.itertuples())
            findings.append(
                f"{format_count(len(mismatched), 'writer')} without the {edition.genuine_count} "
                f"genuine + "
                f"{edition.skilled_count} skilled images of {edition.name}: {format_list(examples)}"
            )
    if not counts["skilled"].any():
        findings.append("no skilled forgeries, so only random forgeries can be measured")
    return findings
