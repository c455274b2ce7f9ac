"""`bench trials`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Data, KeepCopies, OppositeHand, Pattern, Runs, Seed, SkipBad, Writers
from .printing import print_output


def write_trial_lists(
    protocol: Annotated[str, Option(help="Such as wd, wi or wd[learn=4].")],
    to: Annotated[Path, Option(help="A new directory.")],
    data: Data = None,
    pattern: Pattern = None,
    writers: Writers = None,
    runs: Runs = None,
    seed: Seed = 0,
    skip_bad: SkipBad = False,
    opposite_hand: OppositeHand = False,
    keep_copies: KeepCopies = False,
) -> None:
    """Write a protocol's splits and trial lists as CSV, for a system in any language."""
    from ..execution.trial_lists import write_trials

    trials = write_trials(
        protocol, to, data, writers, runs, seed, skip_bad, opposite_hand, pattern, keep_copies
    )
    print_output(
        f"Wrote {len(trials):,} trials to {to}. Add a `score` column to each fold's trials.csv, "
        f"then run: bench import {to} --name NAME"
    )
