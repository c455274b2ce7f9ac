import runpy
import shutil

import pandas as pd
import pytest
from helpers import (
    ROOT,
    SMALL_DATASET,
    STORED_RESULTS,
    TINY_DATASET,
    WD,
    WI,
    get_modification_times,
)

import bench
from bench.cli import main
from bench.reports.report import Report
from bench.results.systems import load_systems
from bench.stats.metrics import METRICS, SUMMARY_KEYS, Metric

RUN = ["run", "--method", "hog", "lbp", "signet-f", "--protocol", "wd[references=3]"]
RUN += ["--verifier", "rbf-svm", "distance", "--data", SMALL_DATASET]
RATES = ["eer", "eer_writer", "eer_random", "frr", "far_skilled", "far_random", "behind_best"]
INTERVALS = ["eer_low", "eer_high", "behind_low", "behind_high"]


@pytest.fixture(scope="module")
def two_run_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two-runs") / "results"
    with pytest.raises(SystemExit) as exit_info:
        main([*RUN, "--runs", "2", "--out", str(directory)])
    assert not exit_info.value.code
    return directory


def assert_same_report(first, second, writers=None):
    expected, actual = (Report(results, writers).leaderboard() for results in (first, second))
    exact = ["method", "verifier", "runs", "declined", *RATES]
    pd.testing.assert_frame_equal(expected[exact], actual[exact], check_exact=True)
    pd.testing.assert_frame_equal(expected[INTERVALS], actual[INTERVALS], atol=0.011)


@pytest.mark.slow
def test_compact_results_give_same_report_without_scores_or_paths(tmp_path, cli, two_run_results):
    shutil.copytree(two_run_results, "results")
    cli("run", "--method", "hog", "--protocol", WI, "--data", SMALL_DATASET, "--seed", 3)
    before = get_modification_times(tmp_path / "results")
    cli("compact", "--to", "compact", "--writers", "1-6")
    assert get_modification_times(tmp_path / "results") == before
    assert {file.name for file in get_modification_times(tmp_path / "compact")} == {
        "experiment.json",
        "figures.parquet",
    }
    assert not any('"command"' in file.read_text() for file in tmp_path.glob("compact/*/*.json"))
    assert_same_report("results", "compact")
    assert_same_report("results", "compact", "1-6")
    assert any(file.name.startswith("det_") for file in Report("compact").write("report"))
    assert "| worse |" not in cli("compare", "compact", "results").out
    assert "give the same --writers" in cli("report", "compact", "--writers", "2-4", code=2).err
    assert "no scores" in cli("scores", "compact", "--to", "exported", code=2).err
    assert not (tmp_path / "exported").exists()


@pytest.mark.slow
def test_run_extends_compact_results_without_recomputation(tmp_path, cli, two_run_results):
    shutil.copytree(two_run_results, "results")
    cli("compact", "--to", "compact", "--writers", "1-6")
    shutil.copytree(tmp_path / "compact", tmp_path / "work")
    assert "fold 2/2" in cli(*RUN, "--runs", 3, "--out", "work").err
    cli("compact", "work", "--to", "compact")
    cli(*RUN, "--runs", 3)
    assert Report("compact").leaderboard()["runs"].max() == 3
    assert_same_report("results", "compact")
    assert_same_report("results", "compact", "1-6")


@pytest.mark.slow
def test_compact_preserves_existing_folds_in_destination(tmp_path):
    for verifier in ("distance", "rbf-svm"):
        bench.run("hog", WI, verifier, data=TINY_DATASET, out=tmp_path / verifier)
        bench.compact(tmp_path / verifier, tmp_path / "compact")
    assert set(Report(tmp_path / "compact").leaderboard()["verifier"]) == {"distance", "rbf-svm"}


def test_corrupt_compact_file_error_names_the_file(tmp_path):
    (directory,) = bench.compact(ROOT / "tests/formats/results-1", tmp_path / "compact")
    (directory / "figures.parquet").write_bytes((directory / "figures.parquet").read_bytes()[:500])
    with pytest.raises(bench.InputError, match=r"figures\.parquet is damaged"):
        Report(tmp_path / "compact")


@pytest.mark.slow
def test_released_compact_results_report_far_only_with_enough_forgeries():
    def count_reported_rates(protocol_glob, writers=None):
        experiments = list(STORED_RESULTS.glob(f"cedar_{protocol_glob}_hog_*"))
        systems = load_systems(STORED_RESULTS, writers, experiments)
        rates = ("frr_at_far_1", "frr_at_far_01")
        return {s.labels[1]: sum(pd.notna(s.summary[rate]) for rate in rates) for s in systems}

    # CEDAR has 24 forgeries per writer. A fold of `pairs` scores 120 of them 2,880 times.
    assert count_reported_rates("pairs") == {"pairs": 1}
    assert count_reported_rates("w?") == {"wd": 2, "wi": 1}
    assert count_reported_rates("w?", "28-55")["wd"] == 1


@pytest.mark.slow
def test_pairs_count_each_forgery_once(tmp_path):
    bench.run("hog", "pairs", "distance", data=SMALL_DATASET, out=tmp_path / "results")
    bench.compact(tmp_path / "results", tmp_path / "compact")
    for results in ("results", "compact"):
        (system,) = load_systems(tmp_path / results)
        assert system.folds[0].metrics.forgeries == 5 * 8
        assert "fewer than 100 distinct forgeries" in str(Report(tmp_path / results).tables())


@pytest.mark.slow
def test_new_metric_needs_one_entry_and_is_missing_from_compact_results(tmp_path, monkeypatch):
    formats = ROOT / "tests/formats"
    monkeypatch.setitem(METRICS, "lowest", Metric("Lowest", "", lambda fold: fold.genuine.min()))
    monkeypatch.setattr("bench.stats.metrics.SUMMARY_KEYS", (*SUMMARY_KEYS, "lowest"))
    for name, is_available in (("results-1-mixed", True), ("results-2", False)):
        bench.compact(formats / name, tmp_path / name)
        report = Report(tmp_path / name)
        assert report.leaderboard()["lowest"].notna().any() == is_available
        assert any("Lowest" in table.header for table in report.tables()) == is_available


@pytest.mark.slow
def test_cllr_is_reported_only_for_log_likelihood_ratio_verifier(tmp_path):
    (file := tmp_path / "ratios.py").write_text(
        "from bench.methods.verifiers.distance import Distance\n"
        "class Ratios(Distance):\n    log_likelihood_ratios = True\n"
    )
    bench.run("hog", WI, [str(file), "distance"], data=SMALL_DATASET, out=tmp_path / "results")
    bench.compact(tmp_path / "results", tmp_path / "compact")
    for report in (Report(tmp_path / "results"), Report(tmp_path / "compact")):
        rows = report.leaderboard().set_index("verifier")
        assert rows.loc["ratios", "cllr"] > rows.loc["ratios", "min_cllr"]
        assert pd.isna(rows.loc["distance", "cllr"])
        assert any("Cllr" in table.header for table in report.tables())


@pytest.mark.slow
def test_renew_script_adds_results_without_outdating_reference_rows(tmp_path, monkeypatch):
    script = shutil.copy(ROOT / "docs/reference/renew.py", tmp_path)
    reference_results = shutil.copytree(ROOT / "tests/formats/results-2", tmp_path / "old/results")
    before = Report(reference_results).leaderboard()
    data = "synthetic[writers=6,genuine=6,skilled=4]"
    bench.run(["lbp", "blind"], WD, "rbf-svm", data=data, out=tmp_path / "new")
    monkeypatch.setattr("sys.argv", [script, "old", "--add", str(tmp_path / "new")])
    runpy.run_path(script, run_name="__main__")
    after = Report(reference_results).leaderboard()
    assert (
        after.query("method != 'lbp'")["eer"].dropna().tolist() == before["eer"].dropna().tolist()
    )
    assert not after["older_code"].any()
    text = (tmp_path / "old/report.md").read_text()
    assert "| lbp | rbf-svm |" in text
    assert "computed by the earlier release 0.1.0: " in text


@pytest.mark.slow
def test_stored_writer_selection_does_not_exclude_new_results(tmp_path):
    for name, data, writers in (("many", SMALL_DATASET, ["8-10"]), ("few", TINY_DATASET, [])):
        bench.run("blind", WD, "distance", data=data, out=tmp_path / name)
        bench.compact(tmp_path / name, tmp_path / "compact", writers)
    assert [len(Report(tmp_path / "compact", w).leaderboard()) for w in (None, "8-10")] == [2, 1]
