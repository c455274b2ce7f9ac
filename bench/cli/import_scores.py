"""`bench import`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..io.files import check_writable_directory
from .leaderboard import print_leaderboard
from .options import Distances, Out, Threshold


def import_scores(
    directory: Annotated[Path, Argument(help="What `bench trials` wrote, with scores added.")],
    name: Annotated[str, Option(help="The system's name in reports.")],
    out: Out = Path("results"),
    distances: Distances = None,
    threshold: Threshold = None,
) -> None:
    """Add an external system's scores to the results."""
    from ..results import score_import

    check_writable_directory(out)
    print_leaderboard(out, [score_import.import_scores(directory, name, out, distances, threshold)])
