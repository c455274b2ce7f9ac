"""Reports and compact results leak no absolute paths and no control characters."""

import json
import re
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, STORED_RESULTS, write_scans

import bench
from bench.reports import render
from bench.reports.report import Report
from bench.reports.table import Table
from bench.reports.tables.error_analysis import ScanLoader, make_error_tables
from bench.results.labels import strip_absolute_paths

PRIVATE_DIRECTORY = "/home/ada lovelace"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ada/UTSig", "UTSig"),
        ("cross[source=/home/ada l/UTSig/,references=3]", "cross[source=UTSig/,references=3]"),
        ("cross[source=~/a,b [old]/UTSig]", "cross[source=UTSig]"),
        ("cross[source=/home/o'neil/UTSig]", "cross[source=UTSig]"),
        ("cross[source=/home/ada/run=2/UTSig]", "cross[source=UTSig]"),
        (r"m[a=C:\Users\ada\a.npy,b=\\server\ada\b.npy]", "m[a=a.npy,b=b.npy]"),
        ("cross[source=/ada/A|/ada/B]", "cross[source=A|B]"),
        ("m[a=/ada/a.npy,b=timm/resnet18]", "m[a=a.npy,b=timm/resnet18]"),
        ("cannot open '/home/ada/a.png' or /home/ada/b.png", "cannot open 'a.png' or b.png"),
        *((text, text) for text in ("Forgery/22/15.tif", "{writer}/{n}.png", "either / or")),
    ],
)
def test_absolute_path_is_reduced_to_last_component(text, expected):
    assert strip_absolute_paths(text) == expected


@pytest.fixture
def stored_with_paths(tmp_path):
    """Return released results with absolute paths in protocol, method and verifier labels."""
    results = shutil.copytree(ROOT / "tests/formats/results-1-mixed", tmp_path / "results")
    verifier = f"rbf-svm[table={PRIVATE_DIRECTORY}/v.npy]"
    for index, file in enumerate(sorted(results.glob("*/experiment.json"))):
        record = json.loads(file.read_text())
        if record["protocol"]["name"] == "cross":
            source = f"{PRIVATE_DIRECTORY}/scans"
            record["protocol"] |= {"source": source, "label": f"cross[source={source}]"}
            record["verifiers"] = {verifier: record["verifiers"]["rbf-svm"]}
            (scores,) = file.parent.rglob("*.parquet")
            table = pq.read_table(scores)
            metadata = json.loads(table.schema.metadata[b"verifier"]) | {"label": verifier}
            pq.write_table(
                table.replace_schema_metadata({"verifier": json.dumps(metadata)}), scores
            )
        elif record["method"]["name"] in ("blind", "mlse"):
            mask = f"{PRIVATE_DIRECTORY}/{index}/mask.npy"
            record["method"] |= {"name": "mine", "mask": mask, "label": f"mine[mask={mask}]"}
        file.write_text(json.dumps(record))
    return results


@pytest.mark.slow
def test_reports_and_compact_results_omit_stored_absolute_paths(stored_with_paths, tmp_path, cli):
    out = tmp_path / "out"
    bench.compact(stored_with_paths, out / "kept")
    cli("scores", stored_with_paths, "--to", out / "scores")
    Report(stored_with_paths).write(out / "report", ["csv"])
    (out / "report.tex").write_text(Report(stored_with_paths).render_text("latex"))
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        content = pq.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_text()
        assert "lovelace" not in f"{file.name} {content}"
    before = Report(ROOT / "tests/formats/results-1-mixed").leaderboard()
    for results in (stored_with_paths, out / "kept"):
        after = Report(results).leaderboard()
        assert sorted(after["eer"].dropna()) == sorted(before["eer"].dropna())
        assert "cross[source=scans]" in set(after["protocol"])
        assert after["method"].str.extract(r"mine\[mask=mask.npy\] #(.+)")[0].nunique() == 2


def test_error_table_strips_only_common_root_of_absolute_paths(tmp_path):
    rows = [(tmp_path / path, *labels) for path, labels in write_scans(tmp_path).items()]
    manifest = pd.DataFrame(rows, columns=["path", "writer", "kind"])
    bench.run("blind", "pairs", data=manifest, runs=1, out=tmp_path / "out")
    (table,) = make_error_tables(Report(tmp_path / "out").leaderboards[0], ScanLoader([], []))
    assert all(re.fullmatch(r"\d/(genuine|forged)/\d\.png", row[3]) for row in table.rows)
    assert tmp_path.name not in str(table.rows)


@pytest.mark.slow
def test_notes_contain_no_markup():
    for directory in (STORED_RESULTS, ROOT / "tests/formats/results-1-mixed"):
        notes = [note for table in Report(directory).tables() for note in table.notes]
        assert notes
        assert not [note for note in notes if "`" in note]


@pytest.mark.slow
def test_escape_character_in_name_is_replaced_in_all_output(tmp_path, cli, capsys, monkeypatch):
    name = "red\x1b[31m"
    results = shutil.copytree(ROOT / "tests/formats/results-1", tmp_path / "results")
    (file,) = results.glob("*/experiment.json")
    record = json.loads(file.read_text())
    record["method"]["label"] = record["dataset"]["label"] = name
    file.write_text(json.dumps(record))
    outputs = [cli("report", "--format", format).out for format in ("md", "csv", "latex", "html")]
    outputs.append(cli("compare", "results", "results").out)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    render.print_tables([Table("t", name, [name], [[name]], 1, [name])])
    for text in [*outputs, capsys.readouterr().out]:
        assert "red\ufffd" in text
        assert name not in text
