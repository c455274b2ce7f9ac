"""`bench compact`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import format_count
from ..io.files import check_writable_directory
from .options import Results
from .printing import print_output


def compact_results(
    to: Annotated[Path, Option(help="A new directory, or compact results to add to.")],
    results: Results = Path("results"),
    writers: Annotated[
        list[str] | None, Option(help="Keep metrics for these writers too, to report on them.")
    ] = None,
) -> None:
    """Keep each fold's metrics without its scores: the same tables, small enough to commit."""
    from ..results import compaction

    check_writable_directory(to)
    experiments = compaction.compact(results, to, writers or ())
    print_output(f"Wrote the metrics of {format_count(len(experiments), 'experiment')} to {to}")
