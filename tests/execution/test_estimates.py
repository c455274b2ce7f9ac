"""The estimates of `--dry-run`, under a fake clock that the plugin advances."""

import json

import numpy as np
import pytest
from helpers import SMALL_DATASET, SMALL_INPUT_SIZE, TINY_DATASET, WD

import bench
from bench.execution import estimates
from bench.methods.networks import Trainer, method


class Clock:
    now = 0.0

    def perf_counter(self):
        return Clock.now

    process_time = perf_counter


@pytest.fixture(autouse=True)
def _use_fake_clock(monkeypatch, empty_cache):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(estimates, "time", Clock())
    monkeypatch.setattr(method, "time", Clock())


def estimate_seconds(selector, tmp_path, runs):
    summary = bench.run(
        selector, WD, "distance", data=SMALL_DATASET, runs=runs, out=tmp_path, dry_run=True
    )
    return summary.folds.query("status == 'to do'")["rough_seconds"].sum()


def test_descriptor_estimate_counts_each_image_once(tmp_path, monkeypatch):
    def describe(self, image):
        Clock.now += 10
        return np.array([image.mean()])

    monkeypatch.setattr("bench.methods.hog.Hog.describe", describe)
    for runs in (1, 3):  # the second time, the cache has every image
        estimate = estimate_seconds("hog", tmp_path, runs)
        before = Clock.now
        bench.run("hog", WD, "distance", data=SMALL_DATASET, runs=runs, out=tmp_path, jobs=1)
        assert estimate == pytest.approx(Clock.now - before, rel=0.15, abs=1)


@pytest.mark.slow
def test_network_estimate_scales_with_measured_step_time(tmp_path, monkeypatch):
    step = Trainer.step

    def run_timed_step(self, batch, cycle):
        Clock.now += len(batch)
        return step(self, batch, cycle)

    monkeypatch.setattr(Trainer, "step", run_timed_step)
    selector = f"snapshot[{SMALL_INPUT_SIZE},cycles=2,epochs=1000]"
    assert estimate_seconds(selector, tmp_path, 2) == pytest.approx(2 * 1000 * 30, rel=0.01)


@pytest.mark.slow
def test_cluster_dry_run_requires_no_local_gpu(tmp_path):
    cluster = {"scheduler": "never-contacted", "device": "cuda:99"}
    summary = bench.run(
        f"cnn-ce[{SMALL_INPUT_SIZE}]", WD, data=TINY_DATASET, out=tmp_path, dry_run=True, **cluster
    )
    assert summary.folds["status"].tolist() == ["to do"]


def test_estimate_without_rehearsal_uses_logged_seconds(tmp_path, monkeypatch):
    bench.run("hog", WD, "distance", data=TINY_DATASET, out=tmp_path)
    (file,) = tmp_path.rglob("log.json")
    seconds = {"fit": 100, "extract": 20, "verify": 3}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"seconds": seconds}))
    monkeypatch.setattr("bench.methods.hog.Hog.rehearse", lambda *_: None)
    summary = bench.run(
        "hog", WD, "distance", data=TINY_DATASET, runs=2, out=tmp_path, dry_run=True
    )
    expected = [123, 123 + estimates.FOLD_OVERHEAD_SECONDS]
    assert summary.folds["rough_seconds"].tolist() == pytest.approx(expected)
