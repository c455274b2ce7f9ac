"""A result is reused if and only if none of its inputs has changed."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    QUICK_OPTIONS,
    SMALL_DATASET,
    SMALL_INPUT_SIZE,
    TINY_DATASET,
    WD,
    make_signature,
    save_image,
    write_method_file,
    write_scans,
)
from safetensors.torch import load_file, save_file

import bench
from bench.methods.stroke.weights import fetch_weights_file
from bench.plugins import registry, saved_model
from bench.reports.report import Report

SINGLE_RUN = [*QUICK_OPTIONS, "--runs", 1]


def has_computed_folds(finished):
    return "fold 1/" in finished.err


def read_eers():
    return Report().leaderboard().set_index(["dataset", "method"])["eer"]


@pytest.mark.slow
def test_datasets_with_equal_names_get_separate_leaderboards(tmp_path, cli):
    write_scans(tmp_path / "a/scans")
    write_scans(tmp_path / "b/scans", first=11)
    cli("run", "--method", "hog", "lbp", *SINGLE_RUN, "--data", "a/scans")
    first = read_eers()["scans"].to_dict()
    cli("run", "--method", "hog", "drt", *SINGLE_RUN, "--data", "b/scans")
    leaderboards = [
        leaderboard.droplevel(0).to_dict() for _, leaderboard in read_eers().groupby("dataset")
    ]
    assert sorted(map(sorted, leaderboards)) == [["blind", "drt", "hog"], ["blind", "hog", "lbp"]]
    assert first in leaderboards
    output = cli("report").out
    assert output.count("Leaderboard: scans #") == output.count("Other data has the same") == 2
    assert "older ones" not in output


@pytest.mark.slow
def test_moved_and_renamed_dataset_reuses_results(tmp_path, cli):
    write_scans(tmp_path / "scans")
    cli("run", "--method", "hog", "lbp", *SINGLE_RUN, "--data", "scans")
    shutil.copytree(tmp_path / "results", tmp_path / "before")
    os.renames(tmp_path / "scans", tmp_path / "archive/bank")
    assert not has_computed_folds(
        cli("run", "--method", "hog", *SINGLE_RUN, "--data", "archive/bank")
    )
    assert sorted(read_eers().index) == [("bank", name) for name in ("blind", "hog", "lbp")]
    assert cli("compare", "before", "results").out.count("| same |") == 3


@pytest.mark.slow
def test_learning_data_is_identified_by_content(tmp_path, cli):
    def run_cross(source):
        protocol = f"cross[source={source},references=3]"
        return cli("run", "--method", "hog", "--protocol", protocol, "--data", TINY_DATASET)

    write_scans(tmp_path / "source", first=50)
    run_cross("source")
    shutil.move(tmp_path / "source", tmp_path / "moved")
    assert not has_computed_folds(run_cross("moved"))
    write_scans(tmp_path / "moved", first=60)
    assert has_computed_folds(run_cross("moved"))
    assert Report().leaderboard()["protocol"].nunique() == 2


@pytest.mark.slow
def test_file_named_like_a_parameter_value_is_not_hashed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = [registry.resolve_method(name).hash for name in ("mlse", "signet")]
    for name in ("shared", "fitted"):
        (tmp_path / name).write_text("notes")
    assert [registry.resolve_method(name).hash for name in ("mlse", "signet")] == before


@pytest.mark.parametrize("annotation", ["str", "Path"])
def test_parameter_file_is_hashed_by_content_not_location(tmp_path, annotation):
    file = tmp_path / "mine.py"
    write_method_file(file)
    file.write_text(
        "from pathlib import Path"
        + file.read_text().replace("side: int = 8", f"table: {annotation}")
    )
    hashes = []
    for directory, content in (("a", "one"), ("b", "one"), ("b", "two")):
        (tmp_path / directory).mkdir(exist_ok=True)
        (tmp_path / directory / "table.txt").write_text(content)
        hashes.append(
            registry.resolve_method(f"{file}[table={tmp_path / directory / 'table.txt'}]").hash
        )
    assert hashes[0] == hashes[1] != hashes[2]


SIDE_FILE_PLUGIN = """
from pathlib import Path
import numpy as np
import bench
from bench.ink import resized

class Masked(bench.Descriptor):
    def side_files(self):
        return ["mask.npy"]

    def describe(self, image):
        mask = np.load(Path(__file__).with_name("mask.npy"))
        return resized(bench.find_ink(image), 8, 16).ravel() * mask
"""


@pytest.mark.slow
def test_side_file_change_invalidates_results_and_cached_features(tmp_path, cli):
    (directory := tmp_path / "plugin").mkdir()
    (directory / "masked.py").write_text(SIDE_FILE_PLUGIN)
    command = [
        "run",
        "--method",
        "plugin/masked.py",
        *QUICK_OPTIONS,
        "--data",
        SMALL_DATASET,
        "--runs",
        1,
    ]
    assert "side file that is absent" in cli(*command, code=2).err
    np.save(directory / "mask.npy", np.ones(128))
    cli(*command)
    assert read_eers().item() < 40
    assert not has_computed_folds(cli(*command))
    np.save(directory / "mask.npy", np.zeros(128))
    assert has_computed_folds(cli(*command))
    assert read_eers().item() == 50


PRETRAINED = """
import timm
from bench.methods.networks import NetworkMethod

class Mine(NetworkMethod):
    def network(self):
        return timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=16)
"""


@pytest.mark.parametrize("name", ["stroke", f"timm[{SMALL_INPUT_SIZE}]", "mine.py"])
@pytest.mark.slow
def test_hub_weight_change_invalidates_results_and_cached_features(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PRETRAINED)
    original, served = load_file(fetch_weights_file()), tmp_path / "model.safetensors"
    for client in ("huggingface_hub", "timm.models._hub"):
        monkeypatch.setattr(f"{client}.hf_hub_download", lambda *_, **__: str(served))
    learning = bench.LearningSet(bench.Images.of([make_signature()]), None, None)
    hashes, features = [], []
    for sign in (1, 1, -1):
        save_file(original | {"conv1.weight": sign * original["conv1.weight"]}, served)
        torch.manual_seed(len(hashes))
        method = registry.resolve_method(name)
        hashes.append(method.hash)
        if name != "mine.py":
            features.append(method.plugin.fit(learning, bench.Context()).extract(learning.images))
    assert hashes[0] == hashes[1] != hashes[2]
    assert not features or not np.allclose(features[1], features[2])


@pytest.mark.slow
def test_scan_replaced_during_run_is_neither_scored_nor_cached(
    tmp_path, cli, empty_cache, monkeypatch
):
    write_scans(tmp_path / "scans")
    scan, other = (
        tmp_path / "scans/1/genuine/1.png",
        save_image(make_signature(9), tmp_path / "other.png"),
    )
    original = scan.read_bytes()
    swap = f"os.path.exists({str(other)!r}) and os.replace({str(other)!r}, {str(scan)!r})"
    # All five are references or queries in every run, so a poisoned cache would show.
    command = [
        "run",
        "--method",
        write_method_file(tmp_path / "mine.py", swap),
        *QUICK_OPTIONS,
        "--data",
        "scans",
    ]
    failed = cli(*command, "--runs", 3, code=1)
    assert "1/genuine/1.png changed during the run" in failed.err
    assert "Traceback" not in failed.err
    assert not list(tmp_path.glob("results/*/run*"))

    scan.write_bytes(original)
    cli(*command, "--runs", 3)
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "another-cache"))
    cli(*command, "--runs", 3, "--out", "fresh")
    after, fresh = (sorted(tmp_path.glob(f"{out}/*/*/scores/*")) for out in ("results", "fresh"))
    pd.testing.assert_frame_equal(pd.read_parquet(after), pd.read_parquet(fresh))


@pytest.mark.slow
def test_scan_with_changed_mtime_is_still_used(tmp_path, cli):
    write_scans(tmp_path / "scans")
    touch = write_method_file(tmp_path / "mine.py", "os.utime('scans/1/genuine/1.png', (0, 0))")
    assert has_computed_folds(cli("run", "--method", touch, *SINGLE_RUN, "--data", "scans"))


@pytest.mark.slow
def test_explicit_precision_is_part_of_result_identity(cli):
    command = [
        "run",
        "--method",
        f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs=1]",
        *QUICK_OPTIONS,
        "--data",
        TINY_DATASET,
    ]
    for precision, is_new in (("float32", True), ("bfloat16", True), ("float32", False)):
        assert has_computed_folds(cli(*command, "--precision", precision)) == is_new
        assert Report().folds()["precision"].tolist() == [precision]


@pytest.mark.slow
def test_saved_model_hash_covers_its_method_code(tmp_path, monkeypatch):
    model = str(bench.train("hog", TINY_DATASET, tmp_path / "model").directory)
    before = registry.resolve_method(model)
    monkeypatch.setattr(
        saved_model.SavedModel,
        "get_feature_method",
        lambda _: registry.resolve_method("lbp").plugin,
    )
    assert registry.resolve_method(model).hash != before.hash


@pytest.mark.slow
def test_imports_pool_seeds_and_replace_equal_seed(tmp_path, cli):
    def import_seed(seed, gap):
        directory = tmp_path / f"trials-{seed}-{gap}"
        trials = bench.write_trials(WD, directory, TINY_DATASET, seed=seed).drop(columns="fold")
        noise = np.random.default_rng(seed).random(len(trials))
        trials["score"] = noise + gap * (trials["kind"] == "genuine")
        trials.to_csv(directory / "run01/trials.csv", index=False)
        cli("import", directory, "--name", "theirs")
        return Report().folds().set_index("seed")["eer"].to_dict()

    first = import_seed(0, 0.5)
    both = import_seed(1, 0.5)
    assert (sorted(both), both[0]) == ([0, 1], first[0])
    assert Report().leaderboard()[["runs", "older_versions"]].values.tolist() == [[2, 0]]
    assert import_seed(0, 2) == {0: 0, 1: both[1]}
