import shutil
from math import nan

import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import QUICK_OPTIONS, SMALL_DATASET, WD, WI, write_method_file

import bench
from bench.reports.comparison import COLUMNS, Comparison, get_verdict
from bench.stats.intervals import Estimate


@pytest.fixture(scope="module")
def baseline_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("baseline")
    bench.run(write_method_file(directory / "mine.py"), WD, "distance", out=directory / "old")
    return directory / "old"


@pytest.fixture
def run_method(tmp_path, cli, baseline_results):
    shutil.copytree(baseline_results, tmp_path / "old")
    write_method_file(tmp_path / "mine.py")

    def run_into(output_directory, *arguments, method="mine.py"):
        cli("run", "--method", method, *QUICK_OPTIONS, "--out", output_directory, *arguments)

    return run_into


def corrupt_method(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(file.read_text().replace("self.side, 2 * self.side", "1, 1"))


@pytest.mark.slow
def test_compare_passes_for_identical_results(run_method, cli):
    run_method("new", "--runs", 2)
    run_method("new", method="blind")
    output = cli("compare", "old", "new").out
    assert "| same | 1 |" in output
    assert "+0.00 to +0.00" in output
    assert "| new |" in output


@pytest.mark.slow
def test_compare_fails_for_regression_above_tolerance(run_method, cli, tmp_path):
    corrupt_method(tmp_path)
    run_method("new")
    assert "| worse |" in cli("compare", "old", "new", code=1).out
    assert "| same |" in cli("compare", "old", "new", "--tolerance", 60).out
    assert "| better |" in cli("compare", "new", "old").out


@pytest.mark.slow
def test_compare_reports_undecided_for_wide_interval_with_hint(run_method, cli, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(file.read_text().replace("2 * self.side", "13"))
    run_method("new")
    output = cli("compare", "old", "new", "--tolerance", 0, code=3).out
    assert "| undecided |" in output
    assert "--runs" in output


@pytest.mark.slow
def test_compare_fails_for_missing_system_or_incomplete_run(run_method, cli, tmp_path):
    run_method("new", method="blind")
    assert "| missing |" in cli("compare", "old", "new", code=1).out
    bench.run("blind", WI, data=SMALL_DATASET, runs=2, out="complete")
    for partial, missing_folds in (("first", "*swapped"), ("second", "run02-swapped")):
        shutil.copytree(
            tmp_path / "complete", tmp_path / partial, ignore=shutil.ignore_patterns(missing_folds)
        )
        assert "| missing |" in cli("compare", "complete", partial, code=1).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--seed", 1], "splits differ"), (["--data", SMALL_DATASET], "data differ")],
)
@pytest.mark.slow
def test_compare_rejects_different_data_or_splits(run_method, cli, arguments, message):
    run_method("new", *arguments)
    assert message in cli("compare", "old", "new", code=2).err


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ((-3, -10, 4), "undecided"),
        ((0.8, 0.2, 1.4), "undecided"),
        ((5, nan, nan), "undecided"),
        ((0.2, -0.5, 0.9), "same"),
        ((-3, -7, 0.5), "same"),
        ((2, 0.1, 4), "worse"),
        ((-2, -4, -0.1), "better"),
    ],
)
def test_verdict_is_same_only_if_interval_excludes_regression(change, verdict):
    assert get_verdict(Estimate(*change), tolerance=1) == verdict


@pytest.mark.slow
def test_compare_fails_for_regression_on_random_forgeries_only(run_method, cli, tmp_path):
    shutil.copytree("old", "new")
    for file in tmp_path.glob("new/*/*/scores/*.parquet"):
        table = pq.read_table(file)
        scores = table.to_pandas()
        raised = scores["score"] + 100 * (scores["kind"] == "random")
        pq.write_table(table.set_column(table.num_columns - 1, "score", [raised]), file)
    assert "| worse |" in cli("compare", "old", "new", code=1).out


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["missing", "missing", "missing"], ["usmg"]),
        (["same", "better", "same"], ["usmg"]),
        (["same", "worse", "same"], ["usmg", "svm[member=1]"]),
    ],
)
def test_table_hides_ensemble_parts_unless_they_decide_the_outcome(verdicts, expected):
    verifiers = ["usmg", "svm[member=1]", "svm[member=2]"]
    numbers = {prefix + name: nan for name in COLUMNS for prefix in ("", "random_")}
    labels = {"dataset": "d", "protocol": "p", "method": "m", "verifier": verifiers}
    comparison = Comparison(
        pd.DataFrame(labels | numbers | {"folds": 1, "verdict": verdicts}), 1, {1, 2}
    )
    assert [row[3] for row in comparison.make_table().rows] == expected
    assert len(comparison.make_table(all_rows=True).rows) == 3
