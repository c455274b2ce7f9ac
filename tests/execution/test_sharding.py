"""`--shard`, a study's `writers`, and the GPU slots of `--jobs`."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers import TINY_DATASET, start_cli_process

import bench
from bench.cli.arguments import expand_multi_value_options
from bench.execution.gpu_slots import GpuSlots
from bench.results.systems import load_systems

SWEEP = "holdout[references=2|3]"
OPTIONS = {"data": TINY_DATASET, "runs": 3}


def run_shard(directory, shard):
    methods = ["blind", "lbp"]
    return bench.run(methods, SWEEP, "distance", out=directory, shard=shard, **OPTIONS).folds


@pytest.mark.slow
def test_shards_partition_the_fits_whatever_is_finished(tmp_path):
    shares = [run_shard(tmp_path, f"{number}/4").assign(shard=number) for number in (2, 4, 1, 3)]
    folds = pd.concat(shares)
    assert [len(share) for share in shares] == [4, 2, 4, 2]
    assert len(folds.drop_duplicates(["protocol", "method", "fold"])) == 12
    assert (folds.groupby(["method", "fold"])["shard"].nunique() == 1).all()
    assert [system.run_count for system in load_systems(tmp_path)] == [3] * 4
    columns = ["protocol", "method", "fold"]
    assert run_shard(tmp_path, "2/4")[columns].equals(shares[0][columns])
    assert run_shard(tmp_path, "9/9").empty


@pytest.mark.slow
def test_concurrent_shards_complete_one_directory(tmp_path):
    command = ["run", "--method", "blind", "--verifier", "distance", "--protocol", SWEEP]
    command += ["--data", TINY_DATASET, "--runs", 2]
    processes = [start_cli_process(*command, "--shard", f"{n}/2", cwd=tmp_path) for n in (1, 2)]
    for process in processes:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
        assert errors.count(": done at") == 2
    assert [system.run_count for system in load_systems(tmp_path / "results")] == [2, 2]


@pytest.mark.parametrize("shard", ["0/4", "5/4", "3", "a/b", "", "-1/4"])
def test_invalid_shard_is_refused(tmp_path, shard):
    with pytest.raises(bench.InputError, match="--shard must be K/N"):
        run_shard(tmp_path, shard)


@pytest.mark.parametrize(("override", "expected"), [(None, {"2", "3"}), ("1-3", {"1", "2", "3"})])
def test_study_selects_writers(tmp_path, override, expected):
    study = tmp_path / "study.toml"
    study.write_text(
        'writers = "2-3"\n[[experiment]]\nmethods = ["blind"]\nverifiers = ["distance"]\n'
        'protocols = ["wd[learn=3,references=3]"]'
    )
    bench.run(study=study, data=TINY_DATASET, writers=override, out=tmp_path / "results")
    (system,) = load_systems(tmp_path / "results")
    assert system.folds[0].writers == expected


def test_format_takes_several_values_before_a_directory():
    actual = expand_multi_value_options(["report", "--format", "latex", "md", "out", "--to", "x"])
    assert actual == ["report", "--format", "latex", "--format", "md", "out", "--to", "x"]


@pytest.mark.slow
def test_replacement_worker_gets_the_gpu_of_the_dead_one(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    slots = GpuSlots.create()
    script = (
        "import os; from pathlib import *; from bench.execution.gpu_slots import GpuSlots\n"
        f"for _ in range(2): {slots!r}.assign_gpu()\n"
        "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    )
    workers = []

    def start_worker():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen([sys.executable, "-c", script], **pipes))
        return workers[-1].stdout.readline().strip()

    try:
        assert [start_worker(), start_worker()] == ["4", "5"]
        workers[1].kill()
        workers[1].wait()
        assert start_worker() == "5"
    finally:
        for worker in workers:
            with worker:
                worker.kill()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5"
