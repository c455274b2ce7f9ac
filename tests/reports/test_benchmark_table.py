"""The benchmark's main table and paired differences, on generated shipped rows."""

import json
import re
import shutil
import subprocess

import pytest
from helpers import write_method_file

import bench
from bench.cli.leaderboard import print_leaderboard
from bench.reports.render import print_tables, render_latex
from bench.reports.report import Report
from bench.reports.tables.error_analysis import ScanLoader, make_error_tables
from bench.results.systems import load_systems
from bench.stats.intervals import apply_holm_correction

pytestmark = pytest.mark.slow
MEASURED, SHIPPED = "Measured here", "Shipped baselines"


@pytest.fixture(scope="module")
def benchmark_directory(tmp_path_factory):
    """Return a directory with the user's `results` and the `shipped` ones, labelled as UTSig."""
    root = tmp_path_factory.mktemp("benchmark")
    methods = [write_method_file(root / f"{name}.py") for name in ("mine", "other")]
    options = {"data": "synthetic[writers=6,genuine=12,skilled=4]", "out": root / "shipped"}
    methods = [methods[0], f"{methods[1]}[side=3]", "hog"]
    bench.run(methods, "pairs", "dichotomy", **options)
    bench.run(methods, "holdout[references=5|10]", "distance", **options)
    bench.run("hog", "holdout[references=5|10]", "rbf-svm", **options)
    for file in list(root.glob("shipped/*/experiment.json")):
        record = json.loads(file.read_text())
        is_shipped = record["method"]["name"] != "mine"
        record["dataset"] |= {"name": "utsig", "label": "utsig", "synthetic": False}
        if record["method"]["name"] == "other":
            record["method"] |= {"name": "stroke", "label": "stroke"}
        digests = {"run01": record["protocol"]["label"]}
        record["benchmark"] = {"name": "benchmark-v1", "digests": digests, "shipped": is_shipped}
        record["benchmark"]["training_data"] = "none" if is_shipped else "100% ImageNet_1k"
        file.write_text(json.dumps(record))
        if not is_shipped:
            shutil.move(file.parent, root / "results" / file.parent.name)
    return root


@pytest.fixture
def results(benchmark_directory, monkeypatch):
    shipped = load_systems(benchmark_directory / "shipped")
    monkeypatch.setattr("bench.benchmark.shipped._read_archives", lambda *_: shipped)
    return benchmark_directory / "results"


def test_main_table_holds_user_shipped_and_published_rows(results):
    report = Report(results)
    main, differences = report.make_main_tables()
    assert differences.name == "differences_utsig_mine"
    frame = main.to_frame().set_index("Method")
    columns = ["UTSig: 1 ref.", "UTSig: 5 ref.", "UTSig: 10 ref."]
    assert [*frame] == ["Pretrained on", "Runs", *columns, "Source"]
    assert frame.loc["mine", ["Pretrained on", "Source"]].tolist() == ["100% ImageNet_1k", MEASURED]
    assert "ours" in frame.loc["stroke", "Source"]
    for verifier in ("distance", "rbf-svm"):
        rows = report.leaderboard().query(
            "method == 'hog' and verifier in ('dichotomy', @verifier)"
        )
        expected = rows.sort_values("protocol", key=lambda s: s.str.len().replace(7, 99))["eer"]
        row = frame.loc[f"hog + dichotomy / {verifier}"]
        assert [cell.split()[0] for cell in row[columns]] == [f"{eer:.2f}" for eer in expected]
        assert row["Source"] == SHIPPED
    assert frame.loc["HTCSigNet, 2025", columns[0]] == "28.93 †"
    mersa = frame.loc["ResNet + SVM (Mersa et al. 2019)"]
    assert mersa[["Pretrained on", *columns[1:]]].tolist() == ["handwriting", "11.16 †", "9.80 †"]
    assert {main.row_groups[row] for row, _ in main.find_best_cells()} <= set(main.row_groups[:4])
    assert "another protocol" in str(main.notes)
    assert report.tables()[-1].commands == [
        "bench run --study benchmark-v1 --method mine.py --data utsig --runs 1 "
        "--training-data '100% ImageNet_1k'",
        "bench report",
    ]


def test_differences_are_user_minus_baseline_with_holm_correction(results):
    report = Report(results)
    frame = report.make_main_tables()[1].to_frame().set_index("Compared with")
    (leaderboard,) = (each for each in report.leaderboards if each.experiment.pairs)
    systems = {system.method_label: system for system in leaderboard.completed}
    mine = systems.pop("mine")
    changes = {name: system.estimate_change_to(mine) for name, system in systems.items()}
    p_values = apply_holm_correction([change.p_value for change in changes.values()])
    expected_change = mine.summary["eer"] - systems["stroke"].summary["eer"]
    assert frame.loc["stroke"].tolist()[:3] == [
        f"{expected_change:+.2f}",
        f"{changes['stroke'].low:+.2f} to {changes['stroke'].high:+.2f}",
        f"{p_values[[*changes].index('stroke')]:.3f}",
    ]
    assert len(frame) == 3


def test_error_analysis_covers_user_rows_behind_shipped_ones(results, monkeypatch):
    monkeypatch.setattr("bench.reports.tables.error_analysis.MAX_SYSTEMS", 1)
    (leaderboard,) = (each for each in Report(results).leaderboards if each.experiment.pairs)
    assert leaderboard.completed[0].is_shipped
    (table,) = make_error_tables(leaderboard, ScanLoader([], []))
    assert "mine" in table.title


def test_report_run_and_baselines_print_one_main_table(results, cli, capsys):
    def get_titles(text):
        return [title.split()[0] for title in re.findall(r"^## (.*)", text, re.M)]

    assert get_titles(cli("report", results).out) == ["EER", "Paired", "How"]
    print_leaderboard(results, list(results.iterdir()))
    assert get_titles(capsys.readouterr().out) == ["EER", "Paired"]
    baselines = cli("report", "--baselines").out
    assert get_titles(baselines) == ["EER", "How"]
    assert ("| stroke |" in baselines, "mine" in baselines) == (True, False)
    assert "neither" in cli("report", results, "--baselines", code=2).err


@pytest.mark.parametrize(("methods", "row_count"), [("['mine']", 4), ("['mine', 'stroke']", 2)])
def test_layout_selects_shipped_rows_only_if_it_names_one(results, tmp_path, methods, row_count):
    (tmp_path / "study.toml").write_text(f"[report]\nmethods = {methods}\npublished = false")
    assert len(Report(results, study=tmp_path / "study.toml").tables()[0].rows) == row_count


@pytest.mark.parametrize(("width", "table_count"), [(200, 1), (70, 3)])
def test_narrow_terminal_splits_table_between_column_groups(
    results, capsys, monkeypatch, width, table_count
):
    table = Report(results).make_main_tables()[1]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(width))
    print_tables([table])
    output = capsys.readouterr().out
    assert output.count(table.title) == table_count
    assert all(cell in output for row in table.rows for cell in row[1:])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_tables_compile_within_page_width(results, tmp_path):
    body = render_latex(Report(results).make_main_tables(), document=False)
    assert r"\begin{table*}" in body
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path)
    assert b"Overfull" not in log
