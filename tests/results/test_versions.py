"""A report never presents a result of older code, or of another split, as current."""

import json
import shutil

import pandas as pd
import pytest
from helpers import (
    QUICK_OPTIONS,
    ROOT,
    SMALL_DATASET,
    TINY_DATASET,
    WD,
    write_method_file,
    write_scans,
)

import bench
from bench.reports.report import Report

VALIDATED = "pairs[train=6,validation=2]"
VERIFIER = """
from bench.methods.verifiers.distance import Distance

class Shifted(Distance):
    offset: float = 0

    def enrol(self, enrolment):
        score = super().enrol(enrolment)
        return lambda trials: score(trials) + self.offset
"""


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def read_column(name, by="method", results="results"):
    return Report(results).leaderboard().set_index(by)[name].to_dict()


@pytest.mark.slow
def test_older_code_settings_are_marked_and_excluded_from_validation_selection(tmp_path):
    def run_sweep(sides, out="results"):
        bench.run(f"mine.py[side={sides}]", VALIDATED, "distance", data=SMALL_DATASET, out=out)

    selected_label = "mine (chosen on validation)"
    write_method_file(tmp_path / "mine.py")
    run_sweep("12|16")
    first = read_column("eer")[selected_label]
    replace_text(tmp_path / "mine.py", "self.side, 2 * self.side", "1, self.side // 4")
    for out in ("results", "fresh"):
        run_sweep("4|6", out)
    assert (
        read_column("eer")[selected_label]
        == read_column("eer", results="fresh")[selected_label]
        != first
    )
    older = [name for name, is_older in read_column("older_code").items() if is_older]
    assert sorted(older) == ["mine[side=12]", "mine[side=16]"]
    assert "| mine[side=12] (older code) |" in Report().render_text("md")
    assert "Older code: " in Report().render_text("md")

    write_method_file(
        tmp_path / "mine.py"
    )  # reverting reuses the results and makes them the newest
    run_sweep("12|16")
    assert read_column("eer")[selected_label] == first
    assert (read_column("older_code")["mine[side=4]"], read_column("older_code")[older[0]]) == (
        True,
        False,
    )


@pytest.mark.slow
def test_older_code_has_separate_row_in_overview(tmp_path):
    bench.run(
        write_method_file(tmp_path / "mine.py"), WD, "distance", data=[TINY_DATASET, SMALL_DATASET]
    )
    replace_text(tmp_path / "mine.py", "2 * self.side", "3")
    bench.run("mine.py", WD, "distance", data=TINY_DATASET)
    overview = Report().tables()[0].to_frame().set_index("Method")
    assert sorted(overview.index) == ["mine", "mine (older code)"]
    assert overview.map(lambda cell: "(1)" in cell).sum(axis=1).tolist() == [1, 1]


@pytest.mark.slow
def test_older_verifier_code_is_marked_across_methods(tmp_path):
    def run_method(method):
        assert not bench.run(method, WD, "shifted.py", data=TINY_DATASET).failures
        return read_column("older_code")

    (tmp_path / "shifted.py").write_text(VERIFIER)
    run_method("hog")
    replace_text(tmp_path / "shifted.py", "+ self", "- self")
    assert run_method("lbp") == {"hog": True, "lbp": False}
    (tmp_path / "shifted.py").write_text(VERIFIER)
    assert run_method("hog") == {"hog": False, "lbp": True}


@pytest.mark.parametrize(
    ("file", "old", "new"), [("mine.py", "pass", "1 / 0"), ("shifted.py", "self.offset", "1 / 0")]
)
@pytest.mark.slow
def test_failed_run_after_edit_hides_previous_result(tmp_path, cli, file, old, new):
    write_method_file(tmp_path / "mine.py")
    (tmp_path / "shifted.py").write_text(VERIFIER)
    command = ["run", "--method", "mine.py", "--protocol", WD, "--verifier", "shifted.py"]
    command += ["--data", TINY_DATASET]
    cli(*command)
    shutil.copytree("results", "before")
    replace_text(tmp_path / file, old, new)
    cli(*command, code=1)
    cli("compact", "--to", "compact")
    for results in ("results", "compact"):
        assert pd.isna(read_column("eer", results=results)["mine"])
        output = cli("report", results).out
        assert "| mine | not run: unfinished |" in output
        assert "its run failed" in output
    (tmp_path / "layout.toml").write_text("[report]\nmetrics = ['auc']")
    assert "failed or is unfinished: mine" in str(Report(study="layout.toml").tables()[0].notes)
    assert "| missing |" in cli("compare", "before", "results", code=1).out
    assert Report().write("report", ["csv", "html"])
    replace_text(tmp_path / file, new, old)
    cli(*command)
    assert read_column("eer") == read_column("eer", results="before")


@pytest.mark.slow
def test_version_with_two_splits_reports_only_the_newer(tmp_path):
    """Release 0.1.0 stored this after `pairs` on a public set with and without --pattern."""
    for seed, train in enumerate((4, 6)):
        summary = bench.run(
            "hog", f"pairs[train={train}]", "distance", data=SMALL_DATASET, seed=seed
        )
        file = summary.experiments[0] / "experiment.json"
        record = json.loads(file.read_text())
        record["protocol"] = {"name": "pairs", "label": "pairs", "hash": "one", "train": ""}
        file.write_text(json.dumps(record))
    assert Report().folds()["seed"].tolist() == [1]
    assert read_column("older_versions") == {"hog": 1}


@pytest.mark.slow
def test_tables_note_rows_on_different_splits(tmp_path):
    for method, train in (("hog", 4), ("lbp", 6)):
        (tmp_path / "split.py").write_text(
            f"from bench.protocols.pairs import Pairs\nclass Split(Pairs):\n train: str = '{train}'"
        )
        bench.run(
            method, "split.py", "distance", data=[SMALL_DATASET, "synthetic[writers=9,genuine=4]"]
        )
    overview, leaderboard, _ = Report().make_main_tables()
    assert "tested on other splits" in str(overview.notes)
    assert "tested on other splits" in str(leaderboard.notes)


@pytest.mark.slow
def test_newest_dataset_gets_unsuffixed_file_name(tmp_path, cli):
    def run_dataset(first):
        write_scans(tmp_path / "scans", first=first)
        cli("run", "--method", "hog", *QUICK_OPTIONS, "--data", "scans", "--runs", 1)
        Report().write("paper", ["csv"])
        table = pd.read_csv(
            "paper/tables/leaderboard_scans_wd-learn-3-references-3.csv", index_col="Method"
        )
        return table.loc["hog", ["EER", "EER random", "95% interval"]].tolist()

    first, second = run_dataset(1), run_dataset(11)
    assert first != second
    assert run_dataset(1) == first


def test_corrupt_experiment_record_error_names_the_file(tmp_path):
    shutil.copytree(ROOT / "tests/formats/results-1", "results")
    (file,) = tmp_path.glob("results/*/experiment.json")
    replace_text(file, '"seed"', '"sed"')
    with pytest.raises(bench.InputError, match=r"experiment\.json is damaged"):
        Report()
