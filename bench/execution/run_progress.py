"""The progress display of a run."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..io.text import format_duration
from ..runtime.progress import ProgressReporter, RemainingTime
from .job import Job, Outcome


class RunProgress:
    """Reports the progress of `jobs` to a `reporter` whose total is 1.

    Each job is weighted by the measured time of the latest job of its workload. A workload's first
    job fills the cache, and may take ten times as long as the others. So the time left is for the
    current fold until each workload has a finished job, and is then measured on the later jobs.
    """

    def __init__(self, jobs: Sequence[Job], reporter: ProgressReporter) -> None:
        self.reporter, self.start_time = reporter, time.monotonic()
        self.job_counts = Counter(job.workload_key for job in jobs)
        self.finished_counts: Counter[tuple[str, str]] = Counter()
        self.seconds: dict[tuple[str, str], float] = {}
        self.fold_times: dict[Job, RemainingTime] = defaultdict(RemainingTime)
        self.run_time = RemainingTime()
        self.later_counts: Counter[tuple[str, str]] = Counter()  # the jobs under `run_time`

    def report_progress(self, job: Job, text: str, fraction: float) -> None:
        """Show that `fraction` of `job` is complete, with `text` as its status."""
        prefix = self._format_prefix(job, self.finished_counts.total() + 1)
        self._update_reporter(job, fraction, f"{prefix}: {text}")

    def report_outcome(self, job: Job, outcome: Outcome) -> None:
        """Count `job` as finished, and print a line with its `outcome`."""
        self.finished_counts[job.workload_key] += 1
        finished_count = self.finished_counts.total()
        prefix = self._format_prefix(job, finished_count)
        if isinstance(outcome, str):
            self.reporter.print_line(f"{prefix} failed:\n{outcome}")
        else:
            log, epochs = outcome.log, outcome.log.epochs
            self.seconds[job.workload_key] = sum(filter(None, log.seconds.values()))
            elapsed = format_duration(time.monotonic() - self.start_time)
            selected_epochs = "".join(
                f"; kept epoch {number} of {len(epochs)}, with a validation EER of {eer:.2f}"
                for number in log.selected_epochs
                if (eer := epochs[number - 1].validation_eer) is not None
            )
            self.reporter.print_line(f"{prefix}: done at {elapsed}{selected_epochs}")
        if not self.later_counts and self.finished_counts.keys() == self.job_counts.keys():
            self.later_counts = self.job_counts - self.finished_counts
            self.run_time.start_at_zero()
        self._update_reporter(job, 0, f"{finished_count} of {self.job_counts.total()} folds")

    def _update_reporter(self, job: Job, job_fraction: float, text: str) -> None:
        if self.later_counts:
            fraction = self._compute_fraction(self.later_counts, job, job_fraction)
            eta = self.run_time.format_estimate(fraction)
        else:
            eta = self.fold_times[job].format_estimate(job_fraction, " in this fold")
        self.reporter.update(self._compute_fraction(self.job_counts, job, job_fraction), text, eta)

    def _format_prefix(self, job: Job, number: int) -> str:
        return f"fold {number}/{self.job_counts.total()} {job.title}"

    def _compute_fraction(
        self, counts: Counter[tuple[str, str]], job: Job, job_fraction: float
    ) -> float:
        """Return the completed fraction of the jobs in `counts`, which include all pending ones."""
        default = sum(self.seconds.values()) / len(self.seconds) if self.seconds else 1
        weights = {key: self.seconds.get(key) or default or 1 for key in self.job_counts}
        total = sum(count * weights[key] for key, count in counts.items())
        completed = sum(
            (counts[key] - count + self.finished_counts[key]) * weights[key]
            for key, count in self.job_counts.items()
        )
        return (completed + job_fraction * weights[job.workload_key]) / total
