"""The examples in the docs run, and their figures match the reference results."""

import re
import shlex
import tomllib

import pytest
from helpers import ROOT

from bench.plugins.studies import Study
from bench.reports.report import Report


def read_code_block(page, language, heading=""):
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"{heading}\n.*?```{language}\n(.*?)```", text, re.S)[1]


@pytest.mark.slow
def test_method_example_runs_as_written(tmp_path, cli):
    (tmp_path / "eigen.py").write_text(read_code_block("plugins.md", "python"))
    cli(*shlex.split(read_code_block("plugins.md", "sh"))[1:])
    rates = Report().leaderboard().set_index("method")["eer"]
    assert rates["eigen"] != rates["eigen[components=20]"]
    assert rates["eigen"] < 30


@pytest.mark.slow
def test_verifier_and_protocol_examples_run_as_written(tmp_path, cli):
    (tmp_path / "centroid.py").write_text(read_code_block("plugins.md", "python", "## A verifier"))
    (tmp_path / "thirds.py").write_text(read_code_block("plugins.md", "python", "## A protocol"))
    cli(*shlex.split(read_code_block("plugins.md", "sh", "## A protocol"))[1:])
    rates = Report().leaderboard().set_index("protocol")["eer"]
    assert rates["thirds"] < rates["thirds[references=1]"] < 40


def test_study_example_validates():
    assert Study.model_validate(tomllib.loads(read_code_block("protocols.md", "toml"))).runs == 3


def list_table_lines(text):
    """Return the lines of the first table of methods in `text`, without its group headings."""
    table = text[text.index("| Method |") :].split("\n\n")[0].split("| *Published*")[0]
    return [line for line in table.splitlines() if not line.startswith("| *")]


@pytest.mark.slow
def test_benchmark_tables_match_the_shipped_rows(cli):
    expected = list_table_lines(cli("report", "--baselines").out)
    assert list_table_lines((ROOT / "docs/benchmark.md").read_text()) == expected
    headline = list_table_lines((ROOT / "README.md").read_text())
    assert len(headline) > 2
    assert set(headline) <= set(expected)


@pytest.mark.slow
def test_backbone_table_matches_reference_results():
    report = Report(ROOT / "docs/reference/backbone/results", study="backbone")
    (table,) = (table for table in report.tables() if table.title.startswith("Differences"))
    text = (ROOT / "docs/reproduction.md").read_text()
    assert len(table.rows) == 6
    for _, eer, change, interval, _ in table.rows:
        cells = [eer.removesuffix(" (3)"), *([change, interval] if interval else [])]
        assert " | ".join(cells) in text
