import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from helpers import (
    QUICK_OPTIONS,
    TINY_DATASET,
    WD,
    start_cli_process,
    wait_until,
    write_method_file,
)

import bench


def read_scores(results):
    files = sorted(results.rglob("*.parquet"))
    return [file.relative_to(results) for file in files], pd.read_parquet(files)


@pytest.fixture
def scheduler(tmp_path):
    """Start a scheduler and two worker processes on loopback, and yield its address."""
    file, processes = tmp_path / "scheduler.json", []

    def start_dask(program, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.{program}", "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--scheduler-file", str(file), *arguments]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))

    start_dask("dask_scheduler", "--port", "0")
    for _ in range(2):
        start_dask("dask_worker", "--nthreads", "1", "--no-nanny")
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_killed_dask_worker_loses_and_duplicates_no_fold(tmp_path, scheduler, write_descriptor):
    # The first fold to start records its worker's PID and blocks until that worker is killed.
    pid_link = tmp_path / "pid"
    on_extract = (
        f"if not os.path.lexists({str(pid_link)!r}): "
        f"os.system(f'ln -s {{os.getpid()}} {pid_link}') or time.sleep(600)"
    )
    method = write_descriptor(on_extract)
    command = ["run", "--method", method, *QUICK_OPTIONS, "--data", TINY_DATASET, "--runs", 3]
    process = start_cli_process(
        *command, "--scheduler", scheduler, "--out", "cluster", cwd=tmp_path
    )
    wait_until(lambda: pid_link.is_symlink() or process.poll() is not None)
    os.kill(int(str(pid_link.readlink())), signal.SIGKILL)
    _, errors = process.communicate(timeout=180)
    assert (process.returncode, errors.count(": done at")) == (0, 3), errors

    bench.run(method, WD, "distance", data=TINY_DATASET, runs=3, out=tmp_path / "serial")
    serial, cluster = read_scores(tmp_path / "serial"), read_scores(tmp_path / "cluster")
    assert serial[0] == cluster[0]
    pd.testing.assert_frame_equal(serial[1], cluster[1], atol=1e-5)


@pytest.mark.slow
def test_folds_of_a_sweep_share_one_fit_on_a_cluster(tmp_path, scheduler):
    on_fit = "context.epochs.append(dict(trial=1, loss=time.time(), accuracy=None)); time.sleep(1)"
    method = write_method_file(tmp_path / "mine.py", on_fit)
    options = {"data": TINY_DATASET, "out": tmp_path / "results", "scheduler": scheduler}
    summary = bench.run(method, "holdout[references=2|3]", "distance", **options)
    logs = [json.loads((path / "run01/log.json").read_text()) for path in summary.experiments]
    assert len(logs) == 2
    assert logs[0]["epochs"] == logs[1]["epochs"]
