import csv
import html
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import (
    QUICK_OPTIONS,
    SMALL_DATASET,
    TINY_DATASET,
    WD,
    WI,
    write_method_file,
    write_scans,
)
from markdown_it import MarkdownIt

import bench
from bench.execution.plan import RunOptions, make_plan
from bench.plugins import calls, registry
from bench.plugins.studies import load_study
from bench.reports import render
from bench.reports.report import Report
from bench.reports.table import DASH, Table
from bench.stats import roc

SPECIAL_NAMES = ["=1+1", "a|b", "[red]", "007", "<b>", "*_x_$&%#{~^\\"]


def parse_html_cells(page):
    return [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", page)]


@pytest.mark.slow
def test_csv_has_documented_columns_computed_from_scores(tmp_path, cli):
    bench.run("hog", WI, ["distance", "rbf-svm"], data=SMALL_DATASET)
    table = pd.read_csv(io.StringIO(cli("report", "--format", "csv").out)).set_index("verifier")
    documented = "dataset protocol method folds eer eer_low eer_high eer_writer eer_random frr"
    assert {*documented.split(), "far_skilled", "far_random"} <= set(table)
    folds = [
        pd.read_parquet(file).groupby("kind")["score"] for file in tmp_path.rglob("rbf*.parquet")
    ]
    rates = [roc.compute_eer(f.get_group("genuine"), f.get_group("skilled")) for f in folds]
    assert table.loc["rbf-svm", ["folds", "eer"]].tolist() == pytest.approx(
        [2, np.mean(rates)], abs=1e-4
    )
    assert table["frr"].isna().to_dict() == {"distance": True, "rbf-svm": False}
    output = cli("report").out
    assert "forward: EER" in output
    assert "says nothing of training noise" in output


@pytest.mark.slow
def test_leaderboard_marks_statistical_ties_with_best(tmp_path):
    bench.run(["hog", "hog[side=290]", "blind"], "wd", "rbf-svm", out=tmp_path)
    table = Report(tmp_path).tables()[0]
    marks = [row[table.header.index("Behind best")][0] for row in table.rows]
    assert (marks, table.rows[2][0]) == (["b", "≈", "+"], "blind (floor)")


@pytest.mark.slow
def test_writer_selection_uses_only_their_trials(tmp_path, cli):
    cli("run", "--method", "hog", *QUICK_OPTIONS, "--data", SMALL_DATASET)
    scores = pd.read_parquet(next(tmp_path.rglob("*.parquet"))).query("writer in ['2', '3']")
    expected = roc.compute_eer(
        *(scores.query("kind == @k")["score"] for k in ("genuine", "skilled"))
    )
    assert Report(writers="2-3").leaderboard()["eer"][0] == pytest.approx(expected)
    assert "matches none" in cli("report", "--writers", "90-99", code=2).err
    assert "no results" in cli("report", "absent", code=2).err
    assert "closest is 'latex'" in cli("report", "--format", "tex", code=2).err


@pytest.mark.slow
def test_dataset_without_skilled_forgeries_is_ranked_by_random_eer(tmp_path, cli):
    data = "synthetic[writers=4,skilled=0]"
    assert (
        "no skilled forgeries"
        in cli("run", "--method", "hog", "blind", *QUICK_OPTIONS, "--data", data).out
    )
    cli("report", "--to", "out")
    assert Report().leaderboard()["eer"].isna().all()


@pytest.fixture(scope="module")
def paper_results(tmp_path_factory):
    """Run `--study paper` with every network replaced by a fast stub extractor."""
    out = tmp_path_factory.mktemp("paper")

    class StubExtractor(bench.Extractor):
        def __init__(self, members):
            self.members = members

        def extract(self, images):
            features = registry.resolve_method("hog").plugin.extract(images)
            return np.concatenate(
                [features[..., n :: self.members][..., :30] for n in range(self.members)]
            )

    def fit(self, learning, context):
        for trial in range(self.members()):
            context.log_epoch(trial + 1, 1 / (trial + 1), 0.5, 0)
        return StubExtractor(self.members())

    data = "synthetic[writers=4,genuine=16,skilled=3]"
    with pytest.MonkeyPatch.context() as patch:
        # Features are cached, but a stub's fit and a real one must never be exchanged.
        patch.setenv("BENCH_CACHE", str(tmp_path_factory.mktemp("paper-cache")))
        patch.setattr(calls, "can_restore", lambda method: False)
        for planned in make_plan(load_study("paper").experiment, RunOptions(data, out=out)):
            if not isinstance(planned.method.plugin, bench.Descriptor):
                patch.setattr(type(planned.method.plugin), "fit", fit)
        assert not bench.run(study="paper", data=data, out=out).failures
    return out


@pytest.fixture(scope="module")
def paper_report(paper_results):
    return Report(paper_results)


@pytest.mark.slow
def test_paper_study_fills_every_table_and_plot(paper_report, tmp_path):
    tables = [t for t in paper_report.tables() if re.match(r"(table-|c).*_synthetic", t.name)]
    names = [table.name.partition("_")[0] for table in tables]
    assert names == ["table-07", "table-08", "table-09", "table-10", "comparison", "claims"]
    for table in tables:
        assert not any(DASH in row or "published" in row for row in table.rows), table
    written = {file.name for file in paper_report.write(tmp_path, ["md", "csv", "html"])}
    drawn = {name.partition("_")[0] for name in written if name.endswith(".png")}
    assert drawn == {"det", "scores", "cost", "training", "training-size", "ensemble-size"}
    assert "folds.csv" in written
    assert not any(name.startswith(("table-11", "table-13")) for name in written)
    page = (tmp_path / "report.html").read_text()
    assert "Hardest writers" in page
    assert not re.search(r"(src|href)=\"(?!data:|#)", page)


@pytest.mark.slow
def test_leaderboard_hides_ensemble_subsets_by_default(paper_results, paper_report, cli):
    def get_mlse_rows(*options):
        leaderboard = (
            cli("report", paper_results, *options).out.split("under wd\n")[1].split("## ")[0]
        )
        return re.findall(r"^\| mlse\S* \| (\S+)", leaderboard, re.M), leaderboard

    verifiers, leaderboard = get_mlse_rows()
    assert sorted(verifiers) == ["mv", "usmg"]
    assert "Not shown: 18 rows" in leaderboard
    assert len(get_mlse_rows("--all-rows")[0]) == 20
    assert paper_report.leaderboard()["method"].value_counts()["mlse[trials=12]"] == 20
    comparison = cli("compare", paper_results, paper_results).out
    assert ("| usmg |" in comparison, "member" in comparison) == (True, False)


@pytest.mark.slow
def test_leaderboard_marks_rows_with_fewer_runs(tmp_path):
    for method, runs in (("hog", 1), ("lbp", 3)):
        bench.run(method, WI, "distance", data=SMALL_DATASET, runs=runs, out=tmp_path)
    table = Report(tmp_path).tables()[0]
    assert {row[0]: row[2].endswith("‡") for row in table.rows} == {"hog": True, "lbp": False}
    assert "‡ Fewer runs than 3" in str(table.notes)


@pytest.mark.slow
def test_leaderboard_notes_mixed_library_versions(tmp_path):
    bench.run(["hog", "lbp"], WI, "distance", data=SMALL_DATASET, out=tmp_path)
    assert "mix hardware" not in Report(tmp_path).render_text("md")
    file = next(tmp_path.glob("*hog*/run01-forward/log.json"))
    file.write_text(file.read_text().replace('"numpy": "', '"numpy": "0.'))
    assert "mix hardware or library versions: hog + distance." in Report(tmp_path).render_text("md")


@pytest.mark.slow
def test_run_prints_brief_table_explanation_and_next_command(cli):
    method = "mlse[height=67,width=97,trials=3,max_epochs=1]"
    output = cli("run", "--method", method, "--protocol", WI, "--data", TINY_DATASET).out
    assert output.count("| mlse") == 2
    assert "FAR" not in output
    *_, explanation, next_command = output.splitlines()
    assert explanation.startswith("EER: ")
    assert next_command.startswith("Next, on your own scans: bench run")


@pytest.mark.slow
def test_best_single_loss_claims_require_all_three_losses(paper_results, paper_report, tmp_path):
    ignore = shutil.ignore_patterns("*cnn-hinge*", "*cnn-csd*")
    partial_report = Report(shutil.copytree(paper_results, tmp_path / "one", ignore=ignore))
    one, three = (
        str([table.rows for table in report.tables()]) for report in (partial_report, paper_report)
    )
    assert ("ce; 1 of 3 losses run" in one, "losses run" in three) == (True, False)
    assert ("beats the best single" in one, "beats the best single" in three) == (False, True)


@pytest.mark.slow
def test_published_results_require_the_complete_dataset(paper_results, tmp_path):
    shutil.copytree(paper_results, tmp_path, dirs_exist_ok=True)

    def load_tables(complete, writers=None):
        for file in tmp_path.glob("*/experiment.json"):
            record = json.loads(file.read_text())
            record["dataset"] |= {"name": "utsig", "label": "utsig", "whole": complete}
            file.write_text(json.dumps(record))
        tables = [
            t
            for t in Report(tmp_path, writers, all_rows=True).tables()
            if "published only" not in t.title
        ]
        return {table.name: table.rows for table in tables}

    complete = load_tables(True)
    leaderboard = {tuple(row[:2]): row[5] for row in complete["leaderboard_utsig_wd"]}
    assert leaderboard["mlse[trials=12]", "usmg[members=6]"] == "6.17 ± 0.28"
    assert leaderboard["mlse[trials=12]", "usmg"] == "6.15 ± 0.22"
    assert leaderboard["hog", "dmml"] == DASH  # published with 12 references
    assert "17.45 †" in str(complete["leaderboard_utsig_wd-references-12"])
    assert complete["table-10_utsig"][-1] == [
        "",
        "published",
        "10.39 ± 1.64",
        "7.66 ± 0.52",
        "7.02 ± 0.39",
    ]
    assert "6.17 ± 0.28" not in str(load_tables(False)) + str(load_tables(True, "1-3"))


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_names_are_escaped_in_markdown_html_and_terminal(name, capsys, monkeypatch):
    table = Table("t", name, ["a", "b"], [[name, f"{name}(x)"]], 1, [name])
    page = (
        MarkdownIt("commonmark", {"html": True})
        .enable("table")
        .render(render.render_markdown([table]))
    )
    assert (
        parse_html_cells(page)
        == parse_html_cells(render.render_html([(name, [table], [])]))
        == [name, f"{name}(x)"]
    )
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    render.print_tables([table])
    assert capsys.readouterr().out.count(name) == 4


@pytest.fixture(scope="module")
def special_names_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("special_names")
    write_scans(directory / "=scans", writers=SPECIAL_NAMES[:5])
    methods = [write_method_file(directory / f"{name}.py") for name in SPECIAL_NAMES]
    bench.run(methods, WD, "distance", data=directory / "=scans", runs=1, out=directory / "results")
    Report(directory / "results").write(directory / "out")
    return directory / "out"


@pytest.mark.slow
def test_report_files_preserve_special_characters(special_names_report):
    values = parse_html_cells((special_names_report / "report.html").read_text())
    assert set(SPECIAL_NAMES) <= set(values)
    assert set(SPECIAL_NAMES[:5]) <= {
        cell.partition(" (")[0] for cell in values if cell.endswith(")")
    }
    rows = list(csv.DictReader(io.StringIO((special_names_report / "leaderboard.csv").read_text())))
    assert {row["method"] for row in rows} == {"'=1+1", *SPECIAL_NAMES[1:], "blind"}
    assert {row["dataset"] for row in rows} == {"'=scans"}


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no LaTeX")
@pytest.mark.slow
def test_latex_compiles_and_preserves_special_characters(special_names_report):
    subprocess.run(
        ["pdflatex", "-halt-on-error", "report.tex"],
        cwd=special_names_report,
        check=True,
        capture_output=True,
    )
    text = subprocess.check_output(
        ["pdftotext", "report.pdf", "-"], cwd=special_names_report, text=True
    )
    assert all(name in text for name in SPECIAL_NAMES[:5])


def test_det_curve_crosses_diagonal_at_eer():
    genuine, forged = np.array([0.9, 0.8, 0.6, 0.4]), np.array([0.7, 0.5, 0.3, 0.2, 0.1])
    radii = roc.compute_curve(genuine, forged).compute_det_radii(
        np.array([0, np.pi / 4, np.pi / 2])
    )
    assert radii == pytest.approx([0.4, 0.25 * 2**0.5, 0.5])


@pytest.mark.slow
def test_incomplete_run_is_excluded_until_finished(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench.run("hog", WI, "distance", data=SMALL_DATASET, runs=2)
    complete = Report().folds()
    shutil.rmtree(next(tmp_path.rglob("run02-swapped")))
    assert Report().leaderboard()["eer"].tolist() == pytest.approx([complete["eer"][:2].mean()])
    assert "Run again: hog + distance" in Report().render_text("md")
    shutil.rmtree(next(tmp_path.rglob("run01-swapped")))
    assert "| hog | not run: unfinished |" in Report().render_text("md")
    assert Report().write("report")
    bench.run("hog", WI, "distance", data=SMALL_DATASET, runs=2)
    assert Report().folds()["eer"].tolist() == complete["eer"].tolist()
