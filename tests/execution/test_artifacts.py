"""Run artifacts other than scores: weights, source snapshots, epoch logs and checkpoints."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import (
    QUICK_OPTIONS,
    SMALL_INPUT_SIZE,
    TINY_DATASET,
    WD,
    start_cli_process,
    write_method_file,
)

import bench
from bench.data.synthetic import SyntheticSource
from bench.plugins import registry

RANDOM_AXES = """
import os
import numpy as np
import bench
from bench.ink import resized

class Projection(bench.Extractor):
    def __init__(self, axes):
        self.axes = axes

    def extract(self, images):
        return (images.map(lambda image: resized(image, 4, 8).ravel()) @ self.axes)[None]

    def state(self):
        return {"axes": self.axes}

class Mine(bench.Method):
    shape: tuple[int, int] = (32, 3)

    def fit(self, learning, context):
        return Projection(np.random.rand(*self.shape) + getattr(np, "drift", 0))

    def restore(self, state, context):
        assert state["axes"].shape == self.shape
        return Projection(state["axes"])
"""


@pytest.mark.slow
def test_stored_extractor_reproduces_scores(tmp_path, cli):
    method = f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs=1]"
    cli("run", "--method", method, "hog", *QUICK_OPTIONS, "--data", TINY_DATASET, "--keep-weights")
    (file,) = tmp_path.rglob("extractor.safetensors")
    extractor = bench.load_extractor(file.parent)
    split = pd.read_csv(file.with_name("split.csv.gz")).query("role == 'reference' and writer == 1")
    trials = pd.read_parquet(file.with_name("scores")).query("writer == '1'")
    images = bench.Images.of(map(SyntheticSource().read_image, [*split["path"], *trials["path"]]))
    features, rows = extractor.extract(images), np.arange(len(images))
    references = bench.interfaces.Enrolment(
        features, 0 * rows, [rows[:3]], rows[:0], images, extractor, 0
    )
    scorer = registry.resolve_verifier("distance").plugin.enrol(references)
    scores = scorer(bench.interfaces.Trials(features, images, 0 * rows[3:], rows[3:]))
    assert np.corrcoef(scores, trials["score"])[0, 1] > 0.999


@pytest.mark.slow
def test_weights_are_added_only_if_refit_matches_stored_scores(tmp_path, cli, monkeypatch):
    (tmp_path / "mine.py").write_text(RANDOM_AXES)
    command = ["run", "--method", "mine.py[shape=[32,5]]", *QUICK_OPTIONS, "--data", TINY_DATASET]
    cli(*command)
    monkeypatch.setattr("numpy.drift", 1, raising=False)  # no tracked input, like other hardware
    assert "a new fit gives different scores" in cli(*command, "--keep-weights", code=1).err
    monkeypatch.setattr("numpy.drift", 0)
    cli(*command, "--keep-weights")
    assert "fold 1/" not in cli(*command, "--keep-weights").err
    (fold,) = tmp_path.glob("results/*/run01")
    with pytest.raises(bench.InputError, match="pass its file or class"):
        bench.load_extractor(fold)
    assert bench.load_extractor(fold, "mine.py").axes.shape == (32, 5)


def test_keep_weights_rejects_method_without_restore(tmp_path, cli):
    (tmp_path / "mine.py").write_text(RANDOM_AXES.replace("def restore", "def other"))
    error = cli("run", "--method", "mine.py", *QUICK_OPTIONS, "--keep-weights", code=2).err
    assert "needs `state` and `restore`" in error


@pytest.mark.slow
def test_source_snapshot_resolves_to_same_experiment(tmp_path, cli):
    (package := tmp_path / "alice/own_package").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "layers.py").write_text("GAIN = 1")
    method = write_method_file(package.parent / "mine.py", "from own_package.layers import GAIN")
    study = f"data = '{TINY_DATASET}'\n[[experiment]]\nmethods = ['{method}']\nprotocols = ['{WD}']"
    (tmp_path / "study.toml").write_text(study + "\nverifiers = ['distance']")
    cli("run", "--study", "study.toml")
    (code,) = tmp_path.glob("results/*/code")
    names = sorted(file.relative_to(code).as_posix() for file in code.rglob("*.*"))
    assert names == ["mine.py", "own_package/__init__.py", "own_package/layers.py", "study.toml"]
    assert "alice" not in (code / "study.toml").read_text()
    process = start_cli_process("run", "--study", code / "study.toml", "--dry-run", cwd=tmp_path)
    assert "1 done, 0 to do" in process.communicate()[0]


def test_extra_epoch_values_are_logged_printed_and_passed_to_on_epoch(tmp_path, cli):
    fit = "context.log_epoch(1, 2, None, 1, validation_eer=np.float32(7.5), kept=1)"
    method = write_method_file(tmp_path / "mine.py", fit)
    with (tmp_path / "mine.py").open("a") as file:
        file.write("    def on_epoch(self, epoch, context):\n        print(context.fold, epoch)\n")
    finished = cli("run", "--method", method, *QUICK_OPTIONS, "--data", TINY_DATASET)
    (log,) = tmp_path.glob("results/*/run01/log.json")
    (epoch,) = json.loads(log.read_text())["epochs"]
    assert epoch == {"trial": 1, "loss": 2, "accuracy": None, "validation_eer": 7.5, "kept": 1}
    assert f"{log.parents[1].name}/run01 {epoch}" in finished.out
    assert "kept epoch 1 of 1, with a validation EER of 7.50" in finished.err


def test_checkpoint_survives_failed_fit_and_is_deleted_after_success(tmp_path, cli, empty_cache):
    fit = (
        "resumed = context.checkpoints.load('fit'); "
        "context.checkpoints.save('fit', {'step': np.ones(1)}); "
        "assert resumed, 'interrupted'"
    )
    command = [
        "run",
        "--method",
        write_method_file(tmp_path / "mine.py", fit),
        *QUICK_OPTIONS,
        "--data",
        TINY_DATASET,
    ]
    assert "interrupted" in cli(*command, code=1).err
    cli(*command)
    assert "interrupted" in cli(*command, "--out", "again", code=1).err
