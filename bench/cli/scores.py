"""`bench scores`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Results
from .printing import print_output


def export_score_files(
    to: Annotated[Path, Option(help="A new directory.")], results: Results = Path("results")
) -> None:
    """Export the stored scores, one CSV file per system."""
    from ..reports.report import export_scores

    for file in export_scores(results, to):
        print_output(str(file))
