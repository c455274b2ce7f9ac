"""benchmark-v1 from the run to the shipped rows, on a miniature stand-in for CEDAR."""

from dataclasses import replace

import pytest
from helpers import TINY_DATASET, write_method_file, write_scans

import bench
from bench.benchmark import shipped, submission
from bench.benchmark.rows import RowInfo, get_row_info
from bench.benchmark.trials import (
    BENCHMARK_NAME,
    RUN_COUNT,
    SEED,
    compute_fold_digest,
    load_pinned_digests,
)
from bench.data.pinned_dataset import get_pinned_manifest
from bench.data.pins import PINNED_EDITIONS
from bench.execution import benchmark_plan
from bench.plugins import registry
from bench.plugins.studies import load_study
from bench.protocols.held_out import DEVELOPMENT_WRITERS
from bench.results.systems import load_systems
from bench.splitting.splits import make_splits

RUN = ["run", "--study", BENCHMARK_NAME]
FAST_RUN = [*RUN, "--verifier", "distance", "--data", "copy-a"]


def make_folds(dataset):
    return {
        protocol.label: make_splits(dataset, protocol, SEED, RUN_COUNT).folds
        for selector in load_study(BENCHMARK_NAME).experiment[0].protocols
        for protocol in registry.resolve_protocols(selector, (), dataset.record.edition)
    }


def compute_digests(manifest, folds_by_protocol):
    return {
        label: {name: compute_fold_digest(manifest, fold) for name, fold in folds.items()}
        for label, folds in folds_by_protocol.items()
    }


def make_dataset_without_images(edition):
    dataset = bench.load_dataset(TINY_DATASET)
    record = dataset.record.replace(edition=edition)
    return replace(dataset, manifest=get_pinned_manifest(edition), record=record)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edition", "first", "last"),
    [("utsig", 58, 115), ("bhsig260-hindi", 81, 160), ("cedar", 28, 55)],
)
def test_trials_have_not_moved(edition, first, last):
    """Never renew trials.json: other trials are another benchmark."""
    assert load_pinned_digests().keys() == set(PINNED_EDITIONS)
    dataset = make_dataset_without_images(edition)
    folds, writers = make_folds(dataset), dataset.manifest["writer"].astype(int)
    assert compute_digests(dataset.manifest, folds) == load_pinned_digests()[edition]
    for same_run in zip(*(by_name.values() for by_name in folds.values()), strict=True):
        assert len({tuple(fold.learn) for fold in same_run}) == 1
        for fold in same_run:
            assert set(writers[list(fold.learn)]) == set(range(1, first))
            assert set(writers[list(fold.queries)]) == set(range(first, last + 1))


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Load two copies with different file names, as the pixel pins would."""
    datasets = {}
    for name, prefix in ("copy-a", "a"), ("copy-b", "b"):
        root = tmp_path_factory.mktemp(name)
        patterns = (f"{{w}}/{kind}/{prefix}{{n}}.png" for kind in ("genuine", "forged"))
        write_scans(root, *patterns, writers=range(1, 7), counts=(12, 2))
        dataset = bench.load_dataset(root)
        datasets[name] = replace(
            dataset,
            manifest=dataset.manifest.assign(dataset="cedar", key=dataset.manifest["scan_hash"]),
            record=dataset.record.replace(name="cedar", label="cedar", edition="cedar"),
        )
    return datasets


@pytest.fixture
def pins(copies, monkeypatch, tmp_path):
    monkeypatch.setitem(DEVELOPMENT_WRITERS, "cedar", "1-3")
    digests = {"cedar": compute_digests(copies["copy-a"].manifest, make_folds(copies["copy-a"]))}
    monkeypatch.setattr(benchmark_plan, "load_pinned_dataset", lambda data, _: copies[data])
    for module in benchmark_plan, submission:
        monkeypatch.setattr(module, "load_pinned_digests", lambda: digests)
    (tmp_path / "archives").mkdir()
    monkeypatch.setattr(shipped, "ARCHIVE_DIRECTORY", tmp_path / "archives")
    return digests


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seed", 1], "--seed would change"),
        (["--writers", "1-9"], "--writers would change"),
        (["--keep-copies", "--skip-bad"], "--skip-bad, --keep-copies would change"),
        (["--opposite-hand"], "--opposite-hand would change"),
        (["--protocol", "wd"], "--protocol would change"),
        (["--runs", 4], "has 3 runs"),
        ([], "needs --data"),
        (["--data", "x", "--verifier", "distance"], "your own --method"),
    ],
)
def test_option_that_changes_the_trials_is_refused(cli, options, message):
    assert message in cli(*RUN, *options, code=2).err


@pytest.mark.slow
def test_user_method_runs_alone_with_one_fit_per_run(cli, pins, tmp_path, caplog):
    method = write_method_file(tmp_path / "mine.py", "print('fitting', len(learning.writers))")
    result = cli(*FAST_RUN, "--method", method)
    assert result.out.count("fitting 36") == 3
    systems = load_systems("results")
    assert [(s.labels[2], s.run_count) for s in systems] == [("mine", 3)] * 3
    assert all(fold.writers == {"4", "5", "6"} for s in systems for fold in s.folds)

    assert "mine: training data is not declared" in caplog.text
    assert "training data is not declared" in cli("check-submission", code=1).out
    assert "fitting" not in cli(*FAST_RUN, "--method", method, "--training-data", "MNIST").out
    cli(*FAST_RUN, "--method", method)
    assert cli("check-submission").out == "mine on cedar: ready\n"
    assert get_row_info(load_systems("results")[0].experiment) == RowInfo("MNIST", False, False)

    pins["cedar"]["pairs[train=development]"]["run02"] = "moved"
    assert "not on the pinned trials" in cli("check-submission", code=1).out
    assert "differs from the pinned trials" in cli(*FAST_RUN, "--method", method, code=2).err


@pytest.mark.slow
def test_incomplete_results_are_not_submitted(cli, pins, monkeypatch):
    cli(*FAST_RUN, "--method", "blind", "--shard", "2/3")
    assert "skipped: 0 of 1 runs" in cli("add-baselines", code=1).out
    assert not list(shipped.ARCHIVE_DIRECTORY.iterdir())
    cli(*FAST_RUN, "--method", "blind", "--runs", 1)
    assert "2 of 3 runs" in cli("check-submission", code=1).out
    monkeypatch.setattr(submission, "SLOW_FIT_SECONDS", 0)
    cli("check-submission")


@pytest.mark.slow
def test_shipped_rows_pair_with_the_results_on_another_copy(cli, pins, tmp_path):
    cli(*FAST_RUN, "--method", "blind", "lbp", "--out", "ours", "--runs", 1)
    cli("add-baselines", "ours")
    cli(*FAST_RUN, "--method", "lbp", "--out", "ours")
    cli("add-baselines", "ours")
    assert len(list(shipped.ARCHIVE_DIRECTORY.iterdir())) == 2

    cli(*FAST_RUN[:-1], "copy-b", "--method", "lbp")
    systems = load_systems("results")
    floors = shipped.load_shipped_systems(systems)
    assert [(s.experiment.floor, s.run_count) for s in floors] == [(True, 1)] * 6  # 2 verifiers
    assert get_row_info(floors[0].experiment) == RowInfo("none", False, True)
    rows = {s.labels: s for s in shipped.load_shipped_systems(systems, include_rerun=True)}
    for system in systems:
        assert len(system.pair_folds(rows[system.labels])) == 3
        assert system.estimate_change_to(rows[system.labels]).value == 0
    assert "differ from the shipped ones by 0.00" in cli("check-submission").out
    assert shipped.load_shipped_systems(load_systems("results", writers="4-5")) == []


@pytest.mark.slow
def test_ensemble_runs_without_its_members(pins, tmp_path):
    options = benchmark_plan.RunOptions(data="copy-a", out=tmp_path)
    plans = benchmark_plan.make_benchmark_plan(["mlse"], [], options, None, is_local=True)
    labels = [[verifier.label for verifier in plan.verifiers] for plan in plans]
    assert labels == [["dichotomy"], ["usmg", "mv"], ["usmg", "mv"]]


def test_development_writers_need_a_whole_public_dataset(tmp_path):
    with pytest.raises(bench.InputError, match="needs the whole of one of utsig"):
        bench.run("blind", "holdout[train=development]", out=tmp_path)
