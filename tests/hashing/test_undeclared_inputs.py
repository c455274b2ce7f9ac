"""Files, variables and other state that a plugin uses without declaring them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_INPUT_SIZE, WD
from safetensors.numpy import load_file, save_file

import bench
from bench.execution import fold_evaluation, plugin_versions, runner
from bench.hashing.input_tracking import track_inputs
from bench.methods.stroke.weights import fetch_weights_file
from bench.reports.report import Report

DATA = "synthetic[writers=2,genuine=4,skilled=1]"
HEAD = "import os, pathlib, cv2, numpy as np, bench\nfrom safetensors import safe_open\n"
# The feature of an image is its mean times `gain`.
DESCRIPTOR = """
class Mine(bench.Descriptor):
    process_safe = True
    checkpoint: str = "runs/best"

    def describe(self, image):
        return np.array([image.mean() * {gain}])
"""
FITTED = """
class Scaled(bench.Extractor):
    def __init__(self, gain):
        self.gain = gain

    def extract(self, images):
        return images.map(lambda image: [image.mean() * self.gain])[None]

class Mine(bench.Method):
    process_safe = True
    checkpoint: str = "runs/best"

    def fit(self, learning, context):
        {statement}
        return Scaled({gain})
"""
VERIFIER = """
class Raw(bench.Verifier):
    process_safe = True

    def enrol(self, enrolment):
        return lambda trials: trials.features[0, trials.queries, 0] * {gain}
"""
LOAD = "np.load('runs/best/w.npy')"
# No hook sees the size of a file, as none sees what a subprocess reads.
UNSEEN = "os.stat(self.checkpoint + '/w.bin').st_size"


def write_gain(gain):
    (directory := Path("runs/best")).mkdir(parents=True, exist_ok=True)
    np.save(directory / "w.npy", gain)
    save_file({"w": np.array([gain])}, directory / "w.safetensors")
    (directory / "w.bin").write_bytes(bytes(gain))


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, empty_cache):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_gain(1)


def write_plugins(template, gain, statement="pass", verifier_gain=1):
    Path("mine.py").write_text(HEAD + template.format(gain=gain, statement=statement))
    Path("raw.py").write_text(HEAD + VERIFIER.format(gain=verifier_gain))


def run_plugins(protocol=WD, **options):
    return bench.run("mine.py", protocol, "raw.py", data=DATA, **options)


def measure_gain(**options):
    """Run the plugins, and return the gains in the newest scores. Paper is nearly white."""
    summary = run_plugins(**options)
    assert not summary.failures
    files = summary.experiments[0].glob("*/scores/*")
    scores = pd.read_parquet(max(files, key=lambda file: file.stat().st_mtime_ns))["score"]
    return set(np.ceil(scores / 255))


def is_reused(**options):
    return set(run_plugins(dry_run=True, **options).folds["status"]) == {"done"}


@pytest.mark.parametrize(
    ("template", "gain", "verifier_gain"),
    [
        (DESCRIPTOR, "np.load(self.checkpoint + '/w.npy')", 1),
        (DESCRIPTOR, UNSEEN, 1),
        (FITTED, UNSEEN, 1),
        (FITTED, "safe_open('runs/best/w.safetensors', 'np').get_tensor('w')[0]", 1),
        (DESCRIPTOR, 1, LOAD),
    ],
    ids=["descriptor", "probe", "parameter directory", "safetensors", "verifier"],
)
@pytest.mark.slow
def test_changed_input_gives_a_new_version(template, gain, verifier_gain):
    write_plugins(template, gain, verifier_gain=verifier_gain)
    assert measure_gain() == {1}
    assert is_reused()
    write_gain(2)
    assert measure_gain() == measure_gain(out="other") == {2}
    assert is_reused()
    write_gain(1)
    assert is_reused()


@pytest.mark.slow
def test_workers_reload_a_plugin_after_a_change():
    write_plugins(f"GAIN = {LOAD}\n{FITTED}", "GAIN")
    for gain, out in ((1, "first"), (2, "second")):
        write_gain(gain)
        assert measure_gain(out=out, runs=2, jobs=2) == {gain}
    assert is_reused(out="second", runs=2)


@pytest.mark.slow
def test_seeds_with_different_inputs_are_not_pooled():
    write_plugins(FITTED, LOAD)
    run_plugins(seed=0)
    write_gain(2)
    run_plugins(seed=1)
    assert Report("results").folds()["seed"].tolist() == [1]


@pytest.mark.parametrize(
    ("template", "gain"),
    [(FITTED, LOAD), (DESCRIPTOR, UNSEEN), (FITTED, UNSEEN)],
    ids=["file", "probe", "parameter directory"],
)
@pytest.mark.slow
def test_input_replaced_between_folds_fails_the_later_fold(monkeypatch, template, gain):
    write_plugins(template, gain)
    write_fold = runner.write_fold
    with monkeypatch.context() as patch:
        patch.setattr(runner, "write_fold", lambda *a: write_fold(*a) or write_gain(2))
        summary = run_plugins(runs=2, jobs=1)
    assert summary.folds["status"].tolist() == ["done", "failed"]
    assert "differ from when the run began" in summary.failures.popitem()[1]
    write_gain(1)
    assert measure_gain(runs=2) == {1}


@pytest.mark.slow
def test_file_replaced_within_a_fold_fails_it(monkeypatch):
    write_plugins(FITTED, "len(pathlib.Path('runs/best/w.bin').open('rb').read())")
    build_trial_list = fold_evaluation.build_trial_list

    def replace_file(*arguments):
        os.truncate("runs/best/w.bin", 2)  # unseen by the hooks, like another process
        return build_trial_list(*arguments)

    monkeypatch.setattr(fold_evaluation, "build_trial_list", replace_file)
    (message,) = run_plugins().failures.values()
    assert "differ from when the run began (runs/best/w.bin)" in message


@pytest.mark.slow
def test_built_in_weights_replaced_after_planning_fail_the_fold(monkeypatch):
    served = shutil.copy(fetch_weights_file(), Path("model.safetensors").absolute())
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, **__: str(served))
    weights = load_file(served)
    weights["conv1.weight"] = -weights["conv1.weight"]
    monkeypatch.setattr(runner, "write_source_snapshot", lambda *_: save_file(weights, served))
    summary = bench.run(f"timm[{SMALL_INPUT_SIZE}]", WD, "distance", data=DATA)
    (message,) = summary.failures.values()
    assert "differ from when the run began (model.safetensors)" in message


@pytest.mark.slow
def test_pretrained_weights_replaced_after_planning_fail_the_fold(monkeypatch):
    write_plugins(FITTED, LOAD)
    with Path("mine.py").open("a") as file:
        file.write(f"    def pretrained_weights(self):\n        return dict(w={LOAD})\n")
    monkeypatch.setattr(runner, "write_source_snapshot", lambda *_: write_gain(2))
    (message,) = run_plugins().failures.values()
    assert "differ from when the run began (runs/best/w.npy)" in message


@pytest.mark.slow
def test_checkpoint_is_resumed_only_with_unchanged_inputs():
    resume = (
        "state = context.checkpoints.load('last'); "
        f"gain = state['gain'][0] + 2 if state else {LOAD}; "
        "context.checkpoints.save('last', dict(gain=np.array([gain]))); "
        "assert not os.stat('killed').st_size"
    )
    write_plugins(FITTED, "gain", resume)
    for out, new_gain, expected in (("resumed", 1, 3), ("restarted", 2, 2)):
        Path("killed").write_text("yes")
        assert run_plugins(out=out).failures
        Path("killed").write_text("")
        write_gain(new_gain)
        assert measure_gain(out=out) == {expected}


@pytest.mark.slow
def test_own_outputs_and_variables_do_not_prevent_reuse():
    outputs = (
        "os.environ.setdefault('MY_DEFAULT', '1'); "
        "log = pathlib.Path(self.checkpoint, 'log.txt'); "
        "log.write_text((log.read_text() if log.exists() else '') + 'x'); "
        "cv2.imwrite('scratch.png', np.full((1, 1), context.seed % 256, np.uint8)); "
        "cv2.imread('scratch.png')"
    )
    write_plugins(FITTED, 1, outputs)
    assert measure_gain(runs=3) == {1}
    del os.environ["MY_DEFAULT"]
    assert is_reused(runs=3)


@pytest.mark.parametrize(("error", "expected"), [(0.01, True), (0.2, False)])
@pytest.mark.slow
def test_other_hardware_is_reused_within_tolerance(monkeypatch, error, expected):
    write_plugins(DESCRIPTOR, "getattr(np, 'hardware_gain', 1)")
    run_plugins()
    monkeypatch.setattr(np, "hardware_gain", 1 + error, raising=False)
    assert not is_reused()
    monkeypatch.setattr(plugin_versions.platform, "node", lambda: "another machine")
    assert is_reused() == expected


@pytest.mark.slow
def test_copied_project_does_not_trust_the_files_of_the_original(tmp_path):
    write_plugins(FITTED, "np.load(pathlib.Path(__file__).parent / 'runs/best/w.npy')")
    (log,) = run_plugins().experiments[0].glob("*/log.json")
    assert str(tmp_path) not in log.read_text()
    copy = shutil.copytree(Path.cwd(), tmp_path / "copy")
    np.save(copy / "runs/best/w.npy", 2)
    summary = bench.run(str(copy / "mine.py"), WD, "raw.py", data=DATA, dry_run=True)
    assert summary.folds["status"].tolist() == ["to do"]


@pytest.mark.slow
def test_variable_that_a_protocol_reads_gives_a_new_version(monkeypatch):
    write_plugins(DESCRIPTOR, 1)
    Path("split.py").write_text(
        f"{HEAD}class Split(bench.Protocol):\n"
        "    def folds(self, writers, source_writers):\n"
        "        count = int(os.environ['MY_COUNT'])\n"
        "        references = [row for w in writers for row in w.genuine[:count]]\n"
        "        queries = [row for w in writers for row in w.genuine[count:] + w.skilled]\n"
        "        yield bench.Fold(learn=[], negatives=[], references=references, queries=queries)\n"
    )
    monkeypatch.setenv("MY_COUNT", "1")
    assert not run_plugins("split.py").failures
    assert is_reused(protocol="split.py")
    monkeypatch.setenv("MY_COUNT", "2")
    assert not is_reused(protocol="split.py")


@pytest.mark.slow
def test_torch_load_is_tracked():
    import torch

    class Mine(bench.interfaces.Plugin):
        pass

    torch.save(torch.ones(1), "w.pt")
    with track_inputs(Mine()) as scope:
        torch.load("w.pt", mmap=True)
    assert "file:w.pt" in scope.collect_inputs()
