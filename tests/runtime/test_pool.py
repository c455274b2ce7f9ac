"""The worker pool and the fold scheduler: placement, determinism and worker lifetime."""

import json
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    DESCRIPTOR_SOURCE,
    QUICK_OPTIONS,
    SMALL_DATASET,
    SMALL_INPUT_SIZE,
    TINY_DATASET,
    WD,
    start_cli_process,
    write_method_file,
)

import bench
from bench.data import images as images_module
from bench.data.inspection import open_images
from bench.errors import WorkerLostError
from bench.execution import local
from bench.execution.job import FoldResult
from bench.execution.plan import ExperimentSpec, RunOptions, make_plan
from bench.methods.hog import Hog
from bench.runtime import cache, pool, resources

USABLE_CORE_COUNT = resources._count_usable_cores()
LONG_SECONDS = 100  # seconds per item, above the threshold for using the pool


@pytest.fixture(autouse=True)
def _use_two_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(resources, "_count_usable_cores", lambda: 16)


def read_scores(results):
    return pd.read_parquet(sorted(results.rglob("scores/*.parquet")))


@pytest.mark.slow
def test_process_map_uses_pool_above_threshold_and_preserves_order():
    def get_pid(item):
        return item, os.getpid()

    assert pool.process_map(get_pid, range(40), 0) == list(map(get_pid, range(40)))
    items, pids = zip(*pool.process_map(get_pid, range(40), LONG_SECONDS), strict=True)
    assert items == tuple(range(40))
    assert os.getpid() not in pids


@pytest.mark.slow
def test_image_map_uses_pool_only_for_built_in_code(empty_cache, monkeypatch):
    monkeypatch.setattr(images_module, "SECONDS_PER_IMAGE", LONG_SECONDS)
    dataset = bench.load_dataset(SMALL_DATASET)
    images = open_images(dataset.manifest[:12], dataset.source)

    def collect_pids(images, cache_as):
        with cache.disable_cache():
            return set(images.map(lambda image: np.array(os.getpid()), cache_as).tolist())

    exec(DESCRIPTOR_SOURCE.format(on_fit="pass"), user := {"__name__": "__main__"})
    assert os.getpid() not in collect_pids(images, Hog())
    assert collect_pids(images, None) == collect_pids(images, user["Mine"]()) == {os.getpid()}
    assert collect_pids(images.with_transform(Mirrored()), Hog()) == {os.getpid()}


class Mirrored(bench.interfaces.Plugin):
    def __call__(self, image):
        return image[:, ::-1]


@pytest.mark.slow
def test_worker_uses_current_cache_settings(tmp_path, monkeypatch):
    def store_entry(key):
        return cache.get_or_compute([key], lambda _: [{"value": np.ones(1)}])

    for name in ("first", "second"):
        monkeypatch.setenv("BENCH_CACHE", str(tmp_path / name))
        with cache.disable_cache():
            pool.process_map(store_entry, "abcdefgh", LONG_SECONDS)
        assert not (tmp_path / name).exists()
        pool.process_map(store_entry, "abcdefgh", LONG_SECONDS)
        assert (tmp_path / name).exists()


@pytest.mark.slow
def test_parallel_folds_give_identical_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "MIN_PARALLEL_SECONDS", 0)
    local_calls, run_fold = [], local.run_fold
    monkeypatch.setattr(local, "run_fold", lambda *a: local_calls.append(1) or run_fold(*a))
    for jobs, expected_count in ((1, 3), (None, 1), (2, 0)):
        local_calls.clear()
        bench.run(
            "hog", WD, "rbf-svm", data=TINY_DATASET, runs=3, out=tmp_path / str(jobs), jobs=jobs
        )
        assert len(local_calls) == expected_count
        assert read_scores(tmp_path / str(jobs)).equals(read_scores(tmp_path / "1"))


@dataclass(frozen=True)
class FakeJob:
    fit_key: int
    uses_gpu: bool
    workload_key = "mlse"
    device = "auto"
    is_process_safe = True
    max_threads = 1


def simulate_run(monkeypatch, jobs, fold_seconds, capacity=99):
    """Return (worker count, job count) of each pool, and the number of jobs run in process.

    A pool with more than `capacity` workers completes only `capacity` jobs.
    """
    result = FoldResult(
        None, [], SimpleNamespace(device="cuda" if jobs[0].uses_gpu else "cpu"), [], None
    )
    pools, local_jobs = [], []

    def run_in_pool(batch, worker_count):
        pools.append((worker_count, len(batch)))
        for index, job in enumerate(batch):
            yield job, result if worker_count <= capacity or index < capacity else "out of memory"

    clock = SimpleNamespace(monotonic=lambda: fold_seconds * len(local_jobs))
    monkeypatch.setattr(local, "time", clock)
    monkeypatch.setattr(local, "_run_in_pool", run_in_pool)
    monkeypatch.setattr(local, "run_fold", lambda job, *_: local_jobs.append(job) or result)
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    monkeypatch.setattr(pool, "get_available_bytes", lambda: 1e12)
    outcomes = list(local.run_locally(jobs, None, lambda *_: None))
    assert Counter(job for job, _ in outcomes) == Counter(jobs)
    assert all(outcome is result for _, outcome in outcomes)
    return pools, len(local_jobs)


@pytest.mark.parametrize(("fold_seconds", "expected"), [(1, ([], 11)), (3, ([(10, 10)], 1))])
def test_first_fold_duration_decides_pool_use(monkeypatch, fold_seconds, expected):
    jobs = [FakeJob(index, uses_gpu=False) for index in range(11)]
    assert simulate_run(monkeypatch, jobs, fold_seconds) == expected


@pytest.mark.parametrize(
    ("free_gb", "capacity", "expected_pools", "expected_local_count"),
    [
        (80, 99, [(16, 20)], 1),  # limited by the cores
        (12, 99, [(5, 20)], 1),  # limited by GPU memory
        (80, 5, [(16, 20), (8, 15), (4, 10)], 1),  # later folds need more memory than the first
        (5, 1, [(2, 20)], 20),
        (3, 99, [], 21),
    ],
)
def test_gpu_worker_count_is_limited_by_gpu_memory(
    free_gb, capacity, expected_pools, expected_local_count, monkeypatch
):
    monkeypatch.setattr("torch.cuda.max_memory_reserved", lambda device: 1e9)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (free_gb * 1e9, 80e9))
    jobs = [FakeJob(index, uses_gpu=True) for index in range(21)]
    assert simulate_run(monkeypatch, jobs, 100, capacity) == (expected_pools, expected_local_count)


@pytest.mark.parametrize(("device", "expected_count"), [("cuda", 1), ("cpu", 2)])
def test_built_in_network_gets_one_thread_on_gpu(tmp_path, device, expected_count):
    specs = [ExperimentSpec([f"cnn-ce[{SMALL_INPUT_SIZE}]"], [WD], ["distance"])]
    (plan,) = make_plan(
        specs, RunOptions(TINY_DATASET, out=tmp_path, device=device), is_local=False
    )
    assert local.get_job_thread_count(plan.create_job("run01")) == expected_count


@pytest.mark.slow
def test_incremental_runs_equal_single_run(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "MIN_PARALLEL_SECONDS", 0)
    method = f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs=1]"
    for name, counts in (("incremental", (2, 3)), ("single", (3,))):
        monkeypatch.setenv("BENCH_CACHE", str(tmp_path / f"{name}-cache"))
        for runs in counts:
            bench.run(method, WD, "distance", data=TINY_DATASET, runs=runs, out=tmp_path / name)
    assert read_scores(tmp_path / "incremental").equals(read_scores(tmp_path / "single"))
    assert {json.loads(log.read_text())["cores"] for log in tmp_path.rglob("log.json")} == {2}


UNSEEDED = """
import random
import numpy as np
import bench

class Noise(bench.Extractor):
    def __init__(self, gains):
        self.gains = gains

    def extract(self, images):
        return images.map(lambda image: image.mean() + self.gains)[None]

class Mine(bench.Method):
    def fit(self, learning, context):
        import torch
        return Noise(999 * np.array([random.random(), np.random.rand(), float(torch.rand(1))]))
"""


@pytest.mark.slow
def test_fit_is_seeded_if_plugin_imports_torch_lazily(tmp_path):
    (tmp_path / "mine.py").write_text(UNSEEDED)
    command = ["run", "--method", "mine.py", "--protocol", WD, "--verifier", "distance"]
    process = start_cli_process(*command, "--data", TINY_DATASET, "--out", "first", cwd=tmp_path)
    before = np.random.get_state()[1].tolist()
    bench.run(str(tmp_path / "mine.py"), WD, "distance", data=TINY_DATASET, out=tmp_path / "second")
    assert np.random.get_state()[1].tolist() == before
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert read_scores(tmp_path / "first")["score"].nunique() > 1
    assert read_scores(tmp_path / "first").equals(read_scores(tmp_path / "second"))


@pytest.mark.slow
def test_pool_and_joblib_parallel_coexist():
    assert pool.process_map(abs, [-1, -2], LONG_SECONDS) == [1, 2]
    assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]
    assert pool.process_map(abs, [-3, -4], LONG_SECONDS) == [3, 4]


@pytest.mark.slow
def test_worker_is_not_restarted_after_its_memory_grows():
    def allocate_bytes(byte_count):
        if byte_count:
            pool.retained_bytes = b"x" * byte_count
            time.sleep(1.1)  # loky checks a worker's memory at most once per second
        return os.getpid()

    pids = {pid for _, pid in pool.map_unordered(allocate_bytes, [0, 350_000_000, 0], 1, 1)}
    pool._discard_pool(pool._pool)
    assert len(pids) == 1


def test_process_map_restores_user_thread_count():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        counts = pool.process_map(lambda _: torch.get_num_threads(), range(4), 0)
        assert (counts, torch.get_num_threads()) == ([1] * 4, 3)
    finally:
        torch.set_num_threads(before)


@pytest.mark.slow
def test_lost_worker_is_retried_and_then_raises(tmp_path, caplog):
    def exit_on_first_call(item):
        with suppress(FileExistsError):
            (tmp_path / "died").touch(exist_ok=False)
            os._exit(9)
        return item

    assert pool.process_map(exit_on_first_call, range(6), LONG_SECONDS) == list(range(6))
    assert caplog.text.count("a worker process died") == 1
    with pytest.raises(WorkerLostError, match="too little memory"):
        pool.process_map(os._exit, [9, 9], LONG_SECONDS)


def test_process_map_runs_in_process_if_pool_cannot_start(monkeypatch, caplog):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pool, "_pool", None)
    monkeypatch.setattr(pool, "_pool_size", 0)
    monkeypatch.setattr("loky.ProcessPoolExecutor", raise_disk_full)
    assert pool.process_map(abs, [-1, -2], LONG_SECONDS) == [1, 2]
    assert "continuing in this process" in caplog.text


@pytest.mark.slow
def test_worker_gets_thread_count_and_gpu_and_can_start_data_loader(tmp_path):
    thread_count = max(1, min(4, USABLE_CORE_COUNT) // 2)
    checks = (
        "import torch, threadpoolctl; "
        "counts = {pool['num_threads'] for pool in threadpoolctl.threadpool_info()}; "
        f"assert counts | {{torch.get_num_threads()}} == {{{thread_count}}}; "
        "loader = torch.utils.data.DataLoader([7], num_workers=1, collate_fn=lambda b: b[0]); "
        "assert list(loader) == [7]; "
        "open(os.environ['CUDA_VISIBLE_DEVICES'] + '.gpu', 'w'); "
        "[time.sleep(0.1) for _ in range(600) if len([f for f in os.listdir() if '.gpu' in f]) < 2]"
    )
    method = write_method_file(tmp_path / "mine.py", checks)
    command = ["run", "--method", method, *QUICK_OPTIONS, "--data", TINY_DATASET, "--runs", 2]
    environment = os.environ | {"OMP_NUM_THREADS": "4", "CUDA_VISIBLE_DEVICES": "4,5"}
    process = start_cli_process(*command, "--jobs", 2, cwd=tmp_path, env=environment)
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "Warning" not in errors
    assert sorted(file.stem for file in tmp_path.glob("*.gpu")) == ["4", "5"]


@pytest.mark.parametrize(
    ("cgroup_line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("0::/", "memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
        ("", None),
    ],
)
def test_worker_count_is_limited_by_cgroup_or_slurm_memory(
    tmp_path, monkeypatch, cgroup_line, file
):
    (tmp_path / "own").write_text(cgroup_line)
    monkeypatch.setattr(resources, "PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(pool, "_pool_size", 0)
    assert pool.limit_workers_by_memory(8, 2**20) == 8
    if file:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(f"{2**20}\n")
    else:
        monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert pool.limit_workers_by_memory(8, 2**20) == 1
