"""`bench check-submission` and `bench add-baselines`"""

from pathlib import Path

from typer import Exit

from ..errors import format_count
from .options import Results
from .printing import print_output


def check_submission(results: Results = Path("results")) -> None:
    """Check results of benchmark-v1: complete, on the pinned trials, training data declared."""
    from ..benchmark.shipped import load_shipped_systems
    from ..benchmark.submission import read_submissions

    submissions = read_submissions(results)
    systems = [system for submission in submissions for system in submission.systems]
    shipped = {s.labels: s for s in load_shipped_systems(systems, include_rerun=True)}
    for submission in submissions:
        verdict = "; ".join(submission.list_problems()) or "ready"
        print_output(f"{submission.method} on {submission.dataset}: {verdict}")
        differences = [
            abs(fold.metrics.values["eer"] - shipped_fold.metrics.values["eer"])
            for system in submission.systems
            if system.labels in shipped
            for fold, shipped_fold in system.pair_folds(shipped[system.labels])
        ]
        if differences:
            print_output(
                f"  its EERs differ from the shipped ones by {max(differences):.2f} at most"
            )
    if any(submission.list_problems() for submission in submissions):
        raise Exit(1)


def add_baselines(results: Results = Path("results")) -> None:
    """Add or replace shipped rows of benchmark-v1 in this installation, as a contributor does."""
    from ..benchmark.shipped import write_archive
    from ..benchmark.submission import read_submissions

    submissions = read_submissions(results)
    for submission in submissions:
        if problems := submission.list_problems(required_run_count=1):
            outcome = f"skipped: {'; '.join(problems)}"
        else:
            outcome = f"{format_count(submission.run_count, 'run')} in {write_archive(submission)}"
        print_output(f"{submission.method} on {submission.dataset}: {outcome}")
    if any(submission.list_problems(required_run_count=1) for submission in submissions):
        raise Exit(1)
