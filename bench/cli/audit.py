"""`bench audit`"""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ..errors import format_count, format_list
from .options import AsJson, Pattern
from .printing import print_columns, print_json, print_output

if TYPE_CHECKING:
    from ..auditing.audit import Audit

MAX_PRINTED_GROUPS = 12  # groups of duplicates; --json has them all


def audit_dataset(
    path: Annotated[
        str, Argument(help="A directory or .zip of scans, a manifest or a sigver .npz.")
    ],
    pattern: Pattern = None,
    as_json: AsJson = False,
) -> None:
    """Check a dataset for odd counts, duplicates, label conflicts and shortcuts."""
    from ..auditing.audit import audit

    (print_json if as_json else _print_audit)(audit(path, pattern))


def _print_audit(result: Audit) -> None:
    edition = f", the whole of {result.edition}" if result.matches_edition else ""
    size = f"{format_count(result.images, 'image')} of {format_count(len(result.counts), 'writer')}"
    print_output(f"{result.name}: {size} in the layout {result.layout}{edition}")
    _print_counts(result.counts)
    if result.unusable:
        print_output("\nUnusable files")
        print_columns(result.unusable.items(), "  ")
    _print_groups("Exact duplicates", result.exact_duplicates)
    _print_groups("Near duplicates (re-saved, rescaled or scanned again)", result.near_duplicates)
    _print_groups("Label conflicts", result.label_conflicts)
    if result.removed:
        print_output("\nRemoved from the pages; `bench show` draws them")
        print_columns(
            ((name, _format_counts(kinds)) for name, kinds in result.removed.items()), "  "
        )
    if result.shortcuts:
        print_output(
            "\nShortcuts: EER without reading the signature (50% means that it tells nothing)"
        )
        print_columns(((name, f"{rate:5.1f}%") for name, rate in result.shortcuts.items()), "  ")
    print_output("\nFindings")
    for finding in result.findings or ["none"]:
        print_output(f"  - {finding}")


def _format_counts(kinds: dict[str, int]) -> str:
    return " + ".join(f"{count} {kind}" for kind, count in kinds.items())


def _print_counts(counts: dict[str, dict[str, int]]) -> None:
    writers_by_counts = defaultdict(list)
    for writer, kinds in counts.items():
        writers_by_counts[_format_counts(kinds)].append(writer)
    print_output("\nImages per writer")
    rows = [
        (images, f"{format_count(len(writers), 'writer')}: {format_list(writers)}")
        for images, writers in writers_by_counts.items()
    ]
    print_columns(rows, "  ")


def _print_groups(title: str, groups: list[list[str]]) -> None:
    print_output(f"\n{title}: {format_count(len(groups), 'group') if groups else 'none'}")
    for group in groups[:MAX_PRINTED_GROUPS]:
        print_output(f"  {' = '.join(group)}")
    if len(groups) > MAX_PRINTED_GROUPS:
        print_output(f"  and {len(groups) - MAX_PRINTED_GROUPS} more; --json lists them all")
