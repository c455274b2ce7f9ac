import json

import pandas as pd
import pytest
from helpers import (
    QUICK_OPTIONS,
    SMALL_DATASET,
    SMALL_INPUT_SIZE,
    TINY_DATASET,
    WD,
    WI,
    get_modification_times,
    make_signature,
    save_image,
    write_method_file,
    write_scans,
)

import bench
from bench.execution import fold_evaluation
from bench.methods.cnn import SingleLoss
from bench.methods.hog import Hog
from bench.reports.report import Report

HOG = ["run", "--method", "hog", *QUICK_OPTIONS, "--data", TINY_DATASET]


def test_run_stores_format_3_and_prints_leaderboard(tmp_path, cli):
    finished = cli(*HOG)
    assert "not real signatures" in finished.out
    assert "fold 1/1" in finished.err
    (experiment,) = (tmp_path / "results").iterdir()
    record = json.loads((experiment / "experiment.json").read_text())
    assert (record["format"], record["seed"], record["method"]["bins"]) == (3, 0, 16)
    assert all({"name", "hash"} <= set(record[part]) for part in ("dataset", "method", "protocol"))
    split = pd.read_csv(experiment / "run01/split.csv.gz")
    assert list(split) == ["dataset", "path", "writer", "kind", "role"]
    assert split["role"].value_counts().to_dict() == {
        "query": 24,
        "learn": 12,
        "reference": 12,
        "negative": 12,
    }
    scores = pd.read_parquet(experiment / "run01/scores")
    assert list(scores) == ["verifier", "writer", "path", "kind", "score"]
    assert scores["kind"].value_counts().to_dict() == {"genuine": 12, "skilled": 12, "random": 12}
    log = json.loads((experiment / "run01/log.json").read_text())
    assert set(log["seconds"]) == {"fit", "extract", "verify"}
    assert (log["device"], log["precision"], log["epochs"]) == ("cpu", "float32", [])


@pytest.mark.slow
def test_rerun_computes_only_missing_results(tmp_path, cli):
    cli(*HOG)
    before = get_modification_times(tmp_path / "results")
    assert "fold" not in cli(*HOG).err
    assert get_modification_times(tmp_path / "results") == before
    cli(*HOG, "--runs", 2, "--verifier", "linear-svm")
    after = get_modification_times(tmp_path / "results")
    assert all(after[path] == before[path] for path in before if path.name != "experiment.json")
    assert Report().leaderboard()["folds"].tolist() == [2, 2]


@pytest.mark.slow
def test_new_verifier_reuses_cached_fit(tmp_path, monkeypatch):
    method = f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs=2]"
    bench.run(method, WD, "distance", data=TINY_DATASET, out=tmp_path)
    monkeypatch.setattr(SingleLoss, "fit", None)
    assert not bench.run(method, WD, "distance[member=1]", data=TINY_DATASET, out=tmp_path).failures
    first, second = (pd.read_parquet(file)["score"] for file in tmp_path.rglob("*.parquet"))
    assert first.equals(second)


@pytest.mark.slow
def test_edited_plugin_gets_new_scores_and_report_shows_last_run(tmp_path, cli):
    file = tmp_path / "mine.py"
    command = ["run", "--method", write_method_file(file), *QUICK_OPTIONS, "--data", SMALL_DATASET]
    cli(*command)
    first, before, source = (
        Report().leaderboard()["eer"][0],
        get_modification_times(tmp_path / "results"),
        file.read_text(),
    )
    file.write_text(source.replace("2 * self.side", "1"))
    cli(*command)
    assert before.items() <= get_modification_times(tmp_path / "results").items()
    assert Report().leaderboard()["eer"].tolist() != [first]
    assert "older ones exist of mine" in cli("report").out
    file.write_text(source)
    assert "fold" not in cli(*command).err
    assert Report().leaderboard()["eer"].tolist() == [first]


@pytest.mark.slow
def test_changed_data_creates_new_experiment(tmp_path, cli):
    write_scans(tmp_path / "scans")
    command = ["run", "--method", "blind", *QUICK_OPTIONS, "--data", "scans", "--runs", 1]
    cli(*command)
    save_image(make_signature(9), tmp_path / "scans/1/genuine/1.png")
    cli(*command)
    assert len(list((tmp_path / "results").iterdir())) == 2


@pytest.mark.slow
def test_scores_are_independent_of_block_size(tmp_path, monkeypatch):
    bench.run("hog", WI, "rbf-svm", data=SMALL_DATASET, out=tmp_path / "a")
    monkeypatch.setattr(fold_evaluation, "BLOCK_SIZE", 7)
    monkeypatch.setattr(fold_evaluation, "THROUGHPUT_SAMPLE_SIZE", 3)
    bench.run("hog", WI, "rbf-svm", data=SMALL_DATASET, out=tmp_path / "b")
    expected, actual = (pd.read_parquet(sorted((tmp_path / n).rglob("*.parquet"))) for n in "ab")
    pd.testing.assert_frame_equal(expected, actual, atol=1e-4)


@pytest.mark.slow
def test_only_first_run_measures_throughput(tmp_path, monkeypatch, empty_cache):
    bench.run("hog", WD, "distance", data=TINY_DATASET, runs=3, out=tmp_path / "a")
    calls, describe = [], Hog.describe
    monkeypatch.setattr(Hog, "describe", lambda *both: calls.append(1) or describe(*both))
    monkeypatch.setattr(fold_evaluation, "THROUGHPUT_SAMPLE_SIZE", 3)
    bench.run("hog", WD, "distance", data=TINY_DATASET, runs=3, out=tmp_path / "b", jobs=1)
    assert len(calls) == 3
    logs = [json.loads(file.read_text()) for file in sorted(tmp_path.glob("b/*/*/log.json"))]
    assert [log["images_per_second"] is not None for log in logs] == [True, False, False]


@pytest.mark.slow
def test_failed_fold_exits_1_and_other_folds_continue(tmp_path, cli):
    broken = write_method_file(
        tmp_path / "broken.py", "assert learning.writers.max() > 2, 'too few'"
    )
    finished = cli(
        "run", "--method", broken, "hog", "--protocol", WI, "--data", SMALL_DATASET, code=1
    )
    assert "too few" in finished.err
    assert [fold.name for fold in tmp_path.glob("results/*broken*/run*")] == ["run01-swapped"]
    folds = Report().leaderboard().groupby("method")["folds"].max()
    assert folds.to_dict() == {"broken": 0, "hog": 2}


@pytest.mark.slow
def test_declined_method_reports_reason(cli):
    assert "not run: needs forgeries" in cli("run", "--method", "signet-f", "--protocol", "wd").out
    assert "needs forgeries" in cli("report", "--format", "csv").out


@pytest.mark.slow
def test_learning_set_has_forgeries_only_if_method_requests_them(tmp_path):
    requesting = tmp_path / "requesting.py"
    write_method_file(requesting, "assert learning.forged.any()")
    requesting.write_text(
        requesting.read_text().replace("side: int = 8", "side: int = 8\n    forgeries = 'optional'")
    )
    default = write_method_file(tmp_path / "default.py", "assert not learning.forged.any()")
    summary = bench.run(
        [str(requesting), default], WI, "distance", data=TINY_DATASET, out=tmp_path / "out"
    )
    assert not summary.failures
    splits = [
        pd.read_csv(directory / "run01-forward/split.csv.gz") for directory in summary.experiments
    ]
    assert [set(s.query("role == 'learn'")["kind"]) for s in splits] == [
        {"genuine", "skilled"},
        {"genuine"},
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "hog"], "give --method and --protocol"),
        (
            ["--method", "mlse", "--protocol", "wd[references=30]"],
            "writer 1 has 24 distinct genuine",
        ),
        (["--method", "mlse", "--protocol", "wd[learn=12]"], "has only 10"),
        (["--method", "mlse", "--protocol", "wi", "--writers", "1-3"], "needs 4 writers"),
        (["--method", "mlse", "--protocol", "wd", "--verifier", "mv[members=9]"], "method has 6"),
        (["--method", "mlse", "--protocol", "wd", "--device", "cuda:99"], "cannot use --device"),
        (["--method", "mlse", "--protocol", "wd", "--data", "synthetic[riters=3]"], "'writers'"),
        pytest.param(
            ["--method", "timm[model=resnet81]", "--protocol", "wd"],
            "unknown timm model",
            marks=pytest.mark.slow,
        ),
        (["--study", "papr"], "closest is 'paper'"),
        (["--study", "paper", "--method", "hog"], "names its own"),
    ],
)
def test_invalid_input_exits_2_before_writing_results(tmp_path, cli, arguments, message):
    assert message in cli("run", *arguments, code=2).err
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_study_shares_folds_and_dry_run_writes_nothing(tmp_path, cli):
    (tmp_path / "study.toml").write_text(
        '[[experiment]]\nmethods = ["hog"]\nprotocols = ["size-sweep"]\nverifiers = ["distance"]\n'
        '[[experiment]]\nmethods = ["hog"]\nprotocols = ["wd"]\nverifiers = ["rbf-svm"]\n'
    )
    command = ["run", "--study", "study.toml", "--data", "synthetic[writers=3]"]
    assert "0 done, 4 to do" in cli(*command, "--dry-run").out
    assert not (tmp_path / "results").exists()
    verifiers = ["--verifier", "distance", "rbf-svm"]
    cli("run", "--method", "hog", "--protocol", "wd", *verifiers, *command[3:])
    assert "1 done, 3 to do" in cli(*command, "--dry-run").out
    assert "fold 3/3" in cli(*command).err
    (tmp_path / "study.toml").write_text('[[experiment]]\nmethod = ["hog"]\nprotocols = ["wd"]')
    assert "experiment.0.method" in cli(*command, code=2).err


@pytest.mark.parametrize(
    ("on_fit", "expected_precision"),
    [
        ("pass", "float32"),
        ("select(context)", "bfloat16"),
        ("select(bench.Context(device='cpu'))", "bfloat16"),
        ("select(context); select(bench.Context(precision='float32'))", "bfloat16"),
    ],
)
def test_log_records_selected_hardware(tmp_path, monkeypatch, on_fit, expected_precision):
    monkeypatch.setattr("bench.hardware._has_native_bfloat16", lambda device: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    method = write_method_file(tmp_path / "mine.py", f"from bench.hardware import select; {on_fit}")
    (experiment,) = bench.run(
        method, WD, "distance", data=TINY_DATASET, out=tmp_path / "out"
    ).experiments
    log = json.loads((experiment / "run01/log.json").read_text())
    assert (log["device"], log["precision"]) == ("cpu", expected_precision)


def test_newer_results_format_is_rejected(tmp_path, cli):
    cli(*HOG)
    file = next(tmp_path.glob("results/*/experiment.json"))
    file.write_text(file.read_text().replace('"format": 3', '"format": 4'))
    assert "upgrade sigbench" in cli("report", code=2).err
