"""The commands at the end of a report reproduce that report."""

import html
import re
import shlex
import shutil

import pandas as pd
import pytest
from helpers import ROOT, TINY_DATASET, WD, write_method_file, write_scans

import bench
from bench.reports.report import Report

COLUMNS = ["dataset", "protocol", "method", "verifier", "runs", "eer", "eer_random"]


@pytest.mark.slow
def test_rerun_commands_and_source_snapshot_reproduce_results(tmp_path, cli, monkeypatch):
    home = tmp_path / "ada lovelace"
    write_scans(home / "scans", "{w}_real_{n}.png", "{w}_fake_{n}.png", writers=range(1, 6))
    data = {"data": home / "scans", "pattern": "{writer}_{kind}_{n}.png", "writers": "1-4"}
    method = f"{write_method_file(home / 'mine.py')}[side=4|6]"
    monkeypatch.setattr("sys.argv", ["bench", "run", "--data", str(home / "scans")])
    bench.run(method, WD, "distance", runs=1, **data)
    bench.run(method, WD, "distance", runs=2, **data)
    bench.run(method, WD, "rbf-svm", runs=1, seed=7, **data)
    bench.run("hog", "holdout[references=1|2]", "distance", data=TINY_DATASET, writers="1-4")

    text = cli("report").out
    stored = "".join(file.read_text() for file in tmp_path.glob("results/*/experiment.json"))
    assert "lovelace" not in text + stored
    last_section = text.rpartition("\n## ")[2]
    assert f"| {bench.load_dataset(**data).record.hash} | 28 | 0, 7 |" in last_section
    assert re.search(r"Versions: python 3\S+, sigbench \S+, numpy", last_section)
    assert "under code/: mine.py." in last_section

    reviewer_directory = shutil.copytree(
        next(tmp_path.glob("results/*mine*/code")), tmp_path / "reviewer"
    )
    shutil.move(home / "scans", reviewer_directory)
    shutil.rmtree(home)
    monkeypatch.chdir(reviewer_directory)
    for command in re.findall(r"^    bench (.*)", last_section, re.M):
        cli(*shlex.split(command))
    actual, expected = (
        Report(directory / "results").leaderboard() for directory in (reviewer_directory, tmp_path)
    )
    pd.testing.assert_frame_equal(actual[COLUMNS], expected[COLUMNS])


@pytest.mark.slow
def test_every_format_ends_with_rerun_commands_including_compact_results(tmp_path):
    results = ROOT / "tests/formats/results-2"
    report = Report(results, "1-4")
    table = report.tables()[-1]
    assert table.commands[-1] == "bench report --writers 1-4"
    assert (
        table.commands == Report(results.with_name("results-1-mixed"), "1-4").tables()[-1].commands
    )
    assert "no command here makes them: theirs (external)." in str(table.notes)
    assert "theirs" not in str(table.commands)
    small = Report(results.with_name("results-1"))
    small.write(tmp_path)
    command = small.tables()[-1].commands[0]
    assert command.startswith("bench run --method hog --protocol 'wi[")
    for file, heading in (("report.md", "\n## "), ("report.html", "<h3>")):
        last_section = html.unescape((tmp_path / file).read_text().rpartition(heading)[2])
        assert command in last_section
        assert "plots/" not in last_section
    assert (
        "bench run -{}-method hog" in (tmp_path / "report.tex").read_text().rpartition("label")[2]
    )


@pytest.mark.slow
def test_each_version_of_a_method_file_gets_its_own_command(tmp_path, cli):
    file = tmp_path / "mine.py"
    write_method_file(file)
    bench.run("mine.py[side=4]", WD, "distance", data=TINY_DATASET)
    file.write_text(file.read_text().replace("2 * self.side", "1"))
    bench.run("mine.py[side=6]", WD, "distance", data=TINY_DATASET)
    report = Report()
    for command in report.tables()[-1].commands[:-1]:
        cli(*shlex.split(command)[1:], "--out", "again")
    columns = [*COLUMNS, "older_code"]
    pd.testing.assert_frame_equal(
        Report("again").leaderboard()[columns], report.leaderboard()[columns]
    )
