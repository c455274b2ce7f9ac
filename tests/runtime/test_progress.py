from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bench.execution.run_progress import RunProgress
from bench.runtime import progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_remaining_time_excludes_start_up(clock, capsys):
    with progress.ProgressReporter("folds", 10) as reporter:
        clock.seconds = 60
        reporter.update(1)
        clock.seconds = 70
        reporter.update(2)
    assert capsys.readouterr().err == "folds: 1 of 10\nfolds: 2 of 10; about 0:01:20 left\n"


def test_remaining_time_of_run_does_not_extrapolate_cold_folds(clock):
    durations = [("slow", 160), ("fast", 16), *[("slow", 20), ("fast", 2)] * 3]
    jobs = [Mock(workload_key=method) for method, _ in durations]
    run_progress, estimates = RunProgress(jobs, reporter := Mock()), []
    for job, (_, seconds) in zip(jobs, durations, strict=True):
        for fraction in (0.25, 0.5):
            clock.seconds += seconds / 4
            run_progress.report_progress(job, "scoring", fraction)
        estimates.append(reporter.update.call_args.args[2])
        clock.seconds += seconds / 2
        log = Mock(seconds={"extract": seconds}, selected_epochs=[])
        run_progress.report_outcome(job, Mock(log=log))
    assert estimates[0] == "about 0:01:20 left in this fold"
    assert estimates[2] == "about 0:00:56 left"
    assert estimates[-2] == "about 0:00:12 left"


def test_log_repeats_status_during_step_without_progress(monkeypatch):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.01)
    reporter, lines = progress.ProgressReporter("folds", 1), SimpleQueue()
    monkeypatch.setattr(reporter, "print_line", lines.put)
    reporter.update(0, "enrolling")
    with reporter:
        assert lines.get(timeout=10) == "enrolling; still running"
