"""`bench compare`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def compare_results(
    baseline: Annotated[Path, Argument(help="The results before a change.")],
    candidate: Annotated[Path, Argument(help="The results after a change.")],
    tolerance: Annotated[
        float | None, Option(min=0, help="The accepted rise in EER, in points. Default: 1.")
    ] = None,
    shared: Annotated[
        bool, Option("--shared", help="Compare only the rows that both sides have.")
    ] = False,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Also show single snapshots and smaller ensembles.")
    ] = False,
) -> None:
    """Show each change in EER. Exit 1 if a system is worse or missing, 3 if one is undecided."""
    from ..reports.comparison import TOLERANCE, compare
    from ..reports.render import render_markdown

    result = compare(baseline, candidate, TOLERANCE if tolerance is None else tolerance, shared)
    print(render_markdown([result.make_table(all_rows)]), end="")
    if result.regressed:
        raise typer.Exit(1)
    if result.undecided:
        raise typer.Exit(3)
