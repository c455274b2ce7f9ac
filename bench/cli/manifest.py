"""`bench manifest`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import format_count
from ..io.files import check_writable_directory
from .options import Pattern
from .printing import print_output


def write_manifest(
    directory: Annotated[Path, Argument(help="A directory of scans.")],
    to: Annotated[Path, Option(help="A new CSV file.")],
    pattern: Pattern = None,
) -> None:
    """Draft a manifest to correct: each image's path, with its writer and kind where they show."""
    from ..data.manifests import draft_manifest

    check_writable_directory(to.parent)
    table = draft_manifest(directory, to, pattern)
    blank = int((table == "").any(axis=1).sum())
    print_output(
        f"Wrote {format_count(len(table), 'row')} to {to}, {blank:,} with a blank to fill in. "
        f"Check them all, then pass --data {to}"
    )
