"""The short leaderboard that `bench run` and `bench import` end with."""

import shlex
import sys
from pathlib import Path

from .printing import print_output


def print_leaderboard(results: Path, experiments: list[Path]) -> None:
    """Print the main metrics of `experiments` in the directory `results`."""
    from ..reports.render import print_tables
    from ..reports.report import make_brief_tables
    from ..reports.tables.leaderboard import make_leaderboards
    from ..results.systems import load_systems

    leaderboards = make_leaderboards(load_systems(results, only=experiments))
    if not leaderboards:
        return
    print_tables(make_brief_tables(leaderboards))
    if not sys.stdout.isatty():
        print_output()
    print_output(
        "EER: the error rate in percent at which forgeries are accepted as often as genuine "
        "signatures are rejected. 50 is guessing."
    )
    if all(leaderboard.experiment.dataset.synthetic for leaderboard in leaderboards):
        print_output(
            "Next, on your own scans: bench run --method stroke hog --protocol wd --data DIRECTORY"
        )
    else:
        print_output(
            f"Next, for every table and plot: bench report {shlex.quote(str(results))} --to report"
        )
