"""`bench run`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from ..io.text import format_duration
from .leaderboard import print_leaderboard
from .options import Device, KeepCopies, OppositeHand, Out, Pattern, Runs, Seed, SkipBad, Writers
from .printing import print_columns, print_error, print_output

if TYPE_CHECKING:
    import pandas as pd


def run_benchmark(
    method: Annotated[
        list[str] | None, Option(help="Names, name[key=value], Python files or saved models.")
    ] = None,
    protocol: Annotated[list[str] | None, Option(help="Such as wd, wi or wd[learn=4].")] = None,
    verifier: Annotated[list[str] | None, Option(help="Default: each method's own.")] = None,
    study: Annotated[
        str | None, Option(help="A built-in study, such as benchmark-v1, or a TOML file.")
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(help="Directories or .zips of scans, manifests or sigver .npz. Default: synthetic."),
    ] = None,
    pattern: Pattern = None,
    writers: Writers = None,
    runs: Runs = None,
    seed: Seed = 0,
    out: Out = Path("results"),
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    jobs: Annotated[
        int | None, Option(min=1, help="The number of concurrent folds. Default: automatic.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    shard: Annotated[
        str | None, Option(help="Run only this share of the folds, as in 3/16.")
    ] = None,
    training_data: Annotated[
        str | None, Option(help="For benchmark-v1: what --method was pretrained on, or none.")
    ] = None,
    skip_bad: SkipBad = False,
    opposite_hand: OppositeHand = False,
    keep_copies: KeepCopies = False,
    keep_weights: Annotated[
        bool, Option("--keep-weights", help="Store each fold's fitted network with its scores.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the folds and an estimated time.")
    ] = False,
) -> None:
    """Run methods under a protocol, or a study. Only what is missing is computed."""
    from ..execution import runner

    summary = runner.run(
        method or (),
        protocol or (),
        verifier or (),
        study=study,
        dry_run=dry_run,
        jobs=jobs,
        scheduler=scheduler,
        shard=shard,
        training_data=training_data,
        data=data,
        pattern=pattern,
        writers=writers,
        runs=runs,
        seed=seed,
        out=out,
        device=device,
        precision=precision,
        skip_bad=skip_bad,
        opposite_hand=opposite_hand,
        keep_copies=keep_copies,
        keep_weights=keep_weights,
    )
    if dry_run:
        _print_folds(summary.folds)
    else:
        print_leaderboard(summary.out, summary.experiments)
    if summary.failures:
        print_error(f"these folds failed: {', '.join(summary.failures)}")
        raise Exit(1)


def _print_folds(folds: pd.DataFrame) -> None:
    is_pending = folds["status"] == "to do"
    times = folds["rough_seconds"].map(format_duration).where(is_pending, "")
    table = folds.drop(columns="rough_seconds").assign(**{"rough time": times})
    print_columns([list(table.columns), *table.itertuples(index=False)])
    print_output(
        f"\n{(folds['status'] == 'done').sum()} done, {is_pending.sum()} to do: roughly "
        f"{format_duration(folds.loc[is_pending, 'rough_seconds'].sum())}."
    )
