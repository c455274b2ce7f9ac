"""Runs that are killed, run out of disk space, lose workers or share a results directory."""

import json
import resource
import signal
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from helpers import (
    QUICK_OPTIONS,
    TINY_DATASET,
    WD,
    get_modification_times,
    start_cli_process,
    wait_until,
)

from bench.reports.report import Report

pytestmark = pytest.mark.slow


def check_complete_folds(results):
    folds = [path for path in results.glob("*/[!.]*") if path.is_dir() and path.name != "code"]
    for fold in folds:
        assert json.loads((fold / "log.json").read_text())
        assert len(pd.read_csv(fold / "split.csv.gz")) and len(pd.read_parquet(fold / "scores"))  # noqa: PT018
    return folds


def test_killed_run_keeps_folds_and_resumes(tmp_path, cli, write_descriptor):
    slow = write_descriptor("time.sleep(0.1)")
    command = ["run", "--method", slow, *QUICK_OPTIONS, "--data", TINY_DATASET, "--runs", 8]
    process = start_cli_process(*command, cwd=tmp_path)
    while process.poll() is None and len(list(tmp_path.glob("results/*/run*"))) < 2:
        time.sleep(0.01)
    process.kill()
    process.communicate()
    stored_count = len(check_complete_folds(tmp_path / "results"))
    assert 2 <= stored_count < 8
    assert f"fold {8 - stored_count}/{8 - stored_count}" in cli(*command).err
    assert len(check_complete_folds(tmp_path / "results")) == 8


def test_full_disk_leaves_no_partial_fold(tmp_path, cli):
    command = ["run", "--method", "blind", "--protocol", "wd", "--verifier", "distance"]
    cli(*command, "--runs", 2, "--out", "warms-the-cache")
    cli(*command)
    before = get_modification_times(tmp_path / "results")

    def limit_file_size():  # large enough for the features and the log, but not the scores
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    process = start_cli_process(*command, "--runs", 2, cwd=tmp_path, preexec_fn=limit_file_size)
    _, errors = process.communicate()
    assert process.returncode == 1, errors
    assert "free disk space" in errors
    assert get_modification_times(tmp_path / "results") == before


def test_concurrent_runs_lose_and_duplicate_no_result(tmp_path, write_descriptor):
    slow = write_descriptor("time.sleep(0.05)")
    command = ["run", "--method", slow, "--protocol", WD, "--data", TINY_DATASET, "--runs", 6]
    extras = ("distance[member=1]", "linear-svm")
    processes = [
        start_cli_process(*command, "--verifier", "distance", v, cwd=tmp_path) for v in extras
    ]
    for process in processes:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert len(check_complete_folds(tmp_path / "results")) == 6
    assert Report(tmp_path / "results").leaderboard()["folds"].tolist() == [6, 6, 6]
    assert not list((tmp_path / "results").rglob(".*"))


def test_worker_crash_fails_only_its_fold(tmp_path, cli, write_descriptor):
    method = write_descriptor("os._exit(9)")
    command = ["run", "--method", method, "hog", "--protocol", WD, "--verifier", "distance"]
    finished = cli(*command, "--data", TINY_DATASET, "--jobs", 2, code=1)
    assert "even when it ran alone" in finished.err
    assert "Traceback" not in finished.err
    assert len(list(tmp_path.glob("results/*hog*/run01"))) == 1


@pytest.mark.parametrize("kill", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_parent(tmp_path, kill, write_descriptor):
    method = write_descriptor("open(f'{os.getpid()}.busy', 'w'); time.sleep(600)")
    command = ["run", "--method", method, *QUICK_OPTIONS, "--data", TINY_DATASET, "--runs", 2]
    process = start_cli_process(*command, "--jobs", 2, "--device", "cpu", cwd=tmp_path)
    wait_until(lambda: len(list(tmp_path.glob("*.busy"))) == 2 or process.poll() is not None)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(kill)
    process.communicate(timeout=120)  # returns only when no worker holds the pipe
    wait_until(lambda: all(not child.is_running() or is_zombie(child) for child in children))


def is_zombie(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_full_disk_during_a_fold_stops_the_run_with_a_message(cli, write_descriptor):
    method = write_descriptor("import errno; raise OSError(errno.ENOSPC, 'No space left', '/big')")
    command = ["run", "--method", method, *QUICK_OPTIONS, "--data", TINY_DATASET, "--runs", 2]
    errors = cli(*command, code=1).err
    assert errors.count("No space left in /big") == 1
    assert "free disk space" in errors
    assert "Traceback" not in errors
