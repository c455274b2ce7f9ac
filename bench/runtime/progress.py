"""Progress on stderr: a live bar on a terminal, plain lines anywhere else."""

import sys
import threading
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from ..io.text import format_duration, replace_control_characters

LINE_INTERVAL_SECONDS = 10
HEARTBEAT_SECONDS = 60  # without a line, after which a log gets the current status


class RemainingTime:
    """Extrapolates the rate since the first progress. The time before it is mostly imports."""

    def __init__(self) -> None:
        self._first_progress: tuple[float, float] | None = None  # its time, and its fraction

    def start_at_zero(self) -> None:
        """Measure the rate from now, for work that has no start-up time."""
        self._first_progress = time.monotonic(), 0

    def format_estimate(self, fraction: float, suffix: str = "") -> str:
        """Return the time left at `fraction` with `suffix`, or "" if the rate is still unknown."""
        if fraction and not self._first_progress:
            self._first_progress = time.monotonic(), fraction
        if not self._first_progress or fraction <= self._first_progress[1]:
            return ""
        first_time, first_fraction = self._first_progress
        seconds = (time.monotonic() - first_time) * (1 - fraction) / (fraction - first_fraction)
        return f"about {format_duration(seconds)} left{suffix}"


class ProgressReporter:
    """Shows progress towards `total` under a `title`, inside a `with` block."""

    def __init__(self, title: str, total: float) -> None:
        self.title, self.total = title, total
        self.last_line_time, self.status = time.monotonic(), title
        self.is_finished = threading.Event()
        self.remaining_time = RemainingTime()
        console = Console(stderr=True)
        self.is_live = console.is_terminal and sys.stderr.isatty()
        self.bar = Progress(
            BarColumn(bar_width=14),
            TimeElapsedColumn(),
            TextColumn("{task.fields[eta]}"),
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1)),
            console=console,
            transient=True,
            expand=True,
            redirect_stdout=False,
            disable=not self.is_live,
        )
        self.task = self.bar.add_task(title, total=total, eta="")

    def __enter__(self) -> Self:
        self.bar.start()
        if not self.is_live:
            threading.Thread(target=self._print_heartbeats, daemon=True).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.is_finished.set()
        if self.is_live:
            self.bar.stop()

    def _print_heartbeats(self) -> None:
        """Repeat the status during a long step that reports no progress, such as an enrolment."""
        while not self.is_finished.wait(HEARTBEAT_SECONDS / 4):
            if time.monotonic() - self.last_line_time >= HEARTBEAT_SECONDS:
                self.print_line(f"{self.status}; still running")

    def update(self, completed: float, text: str = "", eta: str | None = None) -> None:
        """Show `completed` out of `total`.

        A non-empty `text` replaces the count, and `eta` replaces the estimate of the time left.
        """
        self.status = text = replace_control_characters(
            text or f"{self.title}: {completed:,.0f} of {self.total:,.0f}"
        )
        if eta is None:
            eta = self.remaining_time.format_estimate(completed / (self.total or 1))
        if self.is_live:
            self.bar.update(self.task, completed=completed, description=text, eta=eta)
        elif time.monotonic() - self.last_line_time >= LINE_INTERVAL_SECONDS:
            self.print_line(f"{text}; {eta}" if eta else text)

    def print_line(self, text: str) -> None:
        """Print `text` on a line of its own, which the bar does not overwrite."""
        self.last_line_time = time.monotonic()
        print(replace_control_characters(text), file=sys.stderr, flush=True)
