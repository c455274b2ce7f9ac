"""`pairs` and `holdout`: writer splits, trials and parameter validation."""

import json
import shutil
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_DATASET, make_signature, save_image, write_method_file, write_scans
from hypothesis import given
from hypothesis import strategies as st

import bench
from bench.data.dataset import Dataset
from bench.errors import LeakError
from bench.io.records import DatasetRecord
from bench.plugins import registry
from bench.reports.report import Report
from bench.splitting.leaks import check_fold
from bench.splitting.sampling import build_trial_list
from bench.splitting.splits import make_splits


def build_splits(protocol, writers=8, genuine=5, skilled=3, edition=None, seed=0, runs=1):
    rows = [
        (f"{w}/{kind}/{n}", str(w), kind)
        for w in range(1, writers + 1)
        for kind, count in (("genuine", genuine), ("skilled", skilled))
        for n in range(count)
    ]
    table = pd.DataFrame(rows, columns=["path", "writer", "kind"])
    table = table.assign(hash=table["path"], key=table["path"], dataset="d", part="", source=False)
    dataset = Dataset(None, table, DatasetRecord.model_construct(edition=edition))
    return [
        make_splits(dataset, each, seed, runs)
        for each in registry.resolve_protocols(protocol, edition=edition)
    ]


def get_writers(splits, rows):
    return set(splits.manifest.loc[list(rows), "writer"])


@pytest.mark.slow
@given(st.integers(4, 9), st.integers(2, 6), st.integers(0, 4), st.integers(0, 99))
def test_pairs_lists_every_pair_once(writers, genuine, skilled, seed):
    (splits,) = build_splits("pairs", writers, genuine, skilled, seed=seed)
    (fold,) = splits.folds.values()
    tested, trials = get_writers(splits, fold.queries), build_trial_list(splits.manifest, fold)
    assert get_writers(splits, fold.learn).isdisjoint(tested)
    assert len(fold.learn) == writers // 2 * (genuine + skilled)
    expected = []
    for writer in tested:
        genuine_paths = [f"{writer}/genuine/{n}" for n in range(genuine)]
        expected += combinations(genuine_paths, 2)
        expected += [
            (path, f"{writer}/skilled/{n}") for path in genuine_paths for n in range(skilled)
        ]
    actual = trials.loc[trials["kind"] != "random", ["reference", "path"]].to_numpy().tolist()
    assert sorted(map(sorted, actual)) == sorted(map(sorted, expected))
    assert all(row.reference.startswith(f"{row.writer}/genuine") for row in trials.itertuples())


@pytest.mark.parametrize(
    ("edition", "writers", "folds", "learning"),
    [
        ("utsig", 115, 5, 60),
        ("bhsig260-hindi", 160, 5, 100),
        ("cedar", 55, 11, 50),
        (None, 9, 5, 4),
    ],
)
def test_pairs_uses_published_split_for_public_dataset(edition, writers, folds, learning):
    (splits,) = build_splits("pairs", writers, 2, 1, edition, runs=None)
    assert [len(get_writers(splits, fold.learn)) for fold in splits.folds.values()] == [
        learning
    ] * folds
    tested = [name for fold in splits.folds.values() for name in get_writers(splits, fold.queries)]
    assert (len(tested) == len(set(tested))) == (edition == "cedar")


@pytest.mark.parametrize("name", ["holdout", "wi", "wd"])
def test_reference_sweep_preserves_queries(name):
    folds = [
        next(iter(splits.folds.values()))
        for splits in build_splits(f"{name}[references=1|2|4]", genuine=6)
    ]
    assert folds[0].queries == folds[1].queries == folds[2].queries
    assert set(folds[0].references) < set(folds[1].references) < set(folds[2].references)


def test_train_range_selects_learning_and_validation_writers():
    (splits,) = build_splits("holdout[train=1-5,validation=2,references=2]")
    (fold,) = splits.folds.values()
    learning, validating = (
        get_writers(splits, fold.learn),
        get_writers(splits, fold.validation.queries),
    )
    assert (len(validating), learning | validating) == (2, set("12345"))
    assert get_writers(splits, fold.negatives) == learning
    assert get_writers(splits, fold.queries) == set("678")


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ("pairs[train=5-1]", "ascending range"),
        ("pairs[train=half]", "expected a count"),
        ("pairs[train=40-50]", "matches none"),
        ("pairs[train=1-8]", "0 to test"),
        ("pairs[train=1]", "1 to learn"),
        ("pairs[train=3,validation=2]", "1 to learn"),
        ("pairs[train=folders]", "are in none"),
        ("holdout[references=5]", "lower the count"),
    ],
)
def test_invalid_split_raises_input_error(protocol, message):
    with pytest.raises(bench.InputError, match=message):
        build_splits(protocol)


def test_leak_checks_cover_pairs_and_validation():
    (splits,) = build_splits("pairs[validation=1]")
    (fold,) = splits.folds.values()
    leaks = {
        "serves for validation": {"validation": replace(fold, validation=None)},
        "is also a negative": {"negatives": fold.references},
        "validation of here leaks": {"learn": [*fold.learn, fold.validation.references[0]]},
        "unseen is learned": {"learn": [*fold.learn, fold.references[0]]},
    }
    for message, change in leaks.items():
        with pytest.raises(LeakError, match=message):
            check_fold(splits.manifest, replace(fold, **change), True, "here")


@pytest.mark.slow
def test_train_from_directories_or_manifest_rejects_overlap(tmp_path, cli):
    rows = []
    for part, writers, first in (("Train", "abc", 1), ("validation", "de", 4), ("test", "fg", 6)):
        written = write_scans(tmp_path / "scans" / part, writers=writers, first=first)
        rows += [(f"scans/{part}/{path}", *labels, part) for path, labels in written.items()]
    pd.DataFrame(rows, columns=["path", "writer", "kind", "Set"]).to_csv("list.csv")
    for data in ("scans", "list.csv"):
        cli("trials", "--protocol", "pairs[train=folders]", "--data", data, "--to", f"of-{data}")
        roles = pd.read_csv(f"of-{data}/run01/split.csv").groupby("role")["writer"].agg(set)
        assert roles[["learn", "validation", "query"]].tolist() == [{*"abc"}, {*"de"}, {*"fg"}]
    save_image(make_signature(1, 30), tmp_path / "scans/test/a/genuine/30.png")
    with pytest.raises(bench.InputError, match="more than one of train, val and test: a"):
        bench.run("hog", "pairs[train=folders]", data="scans")


def test_pairs_extracts_each_image_once(tmp_path):
    extracted = []

    class Ink(bench.Method, bench.Extractor):
        def fit(self, learning, context):
            return self

        def extract(self, images):
            extracted.extend(image.tobytes() for image in images)
            return images.map(lambda image: np.array([image.mean()]))[None]

    bench.run(Ink, "pairs", "distance", data=SMALL_DATASET, out=tmp_path)
    assert len(extracted) == len(set(extracted))
    scores = pd.read_parquet(next(tmp_path.glob("*/*/scores/*")))
    source = bench.load_dataset(SMALL_DATASET).source
    means = scores[["reference", "path"]].map(cache(lambda path: source.read_image(path).mean()))
    assert scores["score"].tolist() == pytest.approx(
        -(means["path"] - means["reference"]).abs(), abs=1e-4
    )


@pytest.mark.slow
def test_pairs_rejects_verifier_that_fits_across_references(tmp_path, pairs_template):
    with pytest.raises(bench.InputError, match="those are queries too"):
        bench.run("hog", "pairs", "dmml", data=SMALL_DATASET, out=tmp_path)
    assert Report(pairs_template / "results").leaderboard()["verifier"].tolist() == ["dichotomy"]


@pytest.mark.slow
def test_reference_sweep_fits_once_per_run(tmp_path, cli):
    method = write_method_file(tmp_path / "mine.py", "open('fits', 'a').write('x')")
    cli(
        "run",
        "--method",
        method,
        "--protocol",
        "holdout[references=1|2|3,validation=2]",
        "--data",
        SMALL_DATASET,
        "--runs",
        2,
    )
    assert (tmp_path / "fits").read_text() == "xx"


@pytest.fixture(scope="module")
def pairs_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pairs")
    bench.run("hog", "pairs", data=SMALL_DATASET, out=directory / "results")
    bench.write_trials("pairs", directory / "trials", data=SMALL_DATASET)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [[], ["trial"], ["reference"]])
def test_pair_trials_round_trip_through_export_and_import(tmp_path, cli, pairs_template, dropped):
    shutil.copytree(pairs_template, tmp_path, dirs_exist_ok=True)
    scores = pd.read_parquet(next(tmp_path.glob("results/*/*/scores/*")))
    trials = pd.read_csv("trials/run01/trials.csv").assign(score=scores["score"])
    trials.drop(columns=dropped)[::-1].to_csv("trials/run01/trials.csv", index=False)
    cli("import", "trials", "--name", "theirs")
    assert Report().leaderboard()[["eer", "behind_high"]].nunique().tolist() == [1, 1]


@pytest.mark.slow
def test_duplicates_are_retained_only_with_option(tmp_path, cli):
    write_scans(tmp_path / "scans")
    for writer in range(1, 5):
        save_image(make_signature(writer, 1), tmp_path / f"scans/{writer}/genuine/again.png")
    command = ["run", "--method", "hog", "--protocol", "pairs", "--data", "scans", "--runs", 1]
    assert "4 duplicates left out" in cli(*command).out
    assert "4 duplicates kept" in cli(*command, "--keep-copies").out
    sizes = {
        json.loads(f.read_text())["dataset"]["images"] for f in tmp_path.glob("results/*/*.json")
    }
    assert sizes == {28, 32}
