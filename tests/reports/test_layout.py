"""Hidden rows, custom names, cited figures, merged directories and the HTML page."""

import pickle
import re
import shutil
import tomllib

import pandas as pd
import pytest
from helpers import ROOT, WD, write_method_file, write_scans
from PIL import Image

import bench
from bench.reports.cells import format_system_name
from bench.reports.layout import Layout
from bench.reports.render import escape_latex, render_latex
from bench.reports.report import Report
from bench.reports.table import RUNS_NOTE
from bench.reports.views import LatexText
from bench.results.systems import load_systems

pytestmark = pytest.mark.slow
CITED = """
[[report.cited]]
name = "Theirs"
latex = 'Theirs~\\cite{a_b}'
dataset = "scans"
references = 3
eer = 0.01
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Return results with a floor, two verifiers of hog, and two settings of mine."""
    root = tmp_path_factory.mktemp("layout")
    write_scans(root / "scans", writers=range(1, 7), counts=(8, 6))
    for file in root.glob("scans/*/forged/*.png"):  # smaller forgeries give a low floor
        Image.open(file).reduce(2).save(file)
    options = {"data": root / "scans", "out": root / "results", "runs": 1}
    method = write_method_file(root / "mine.py")
    bench.run([f"{method}[side=1|6]", "hog"], WD, "distance", **options)
    bench.run("hog", WD, "rbf-svm", **options)
    return root / "results"


@pytest.fixture
def make_report(results, tmp_path):
    def make_layout_report(layout):
        (tmp_path / "study.toml").write_text(f"[report]\n{layout}")
        return Report(results, study=tmp_path / "study.toml")

    return make_layout_report


def get_tables(report):
    return {table.name.partition("_")[0]: table for table in report.tables()}


def test_hidden_floor_and_better_rows_are_reported(results, make_report):
    rates = Report(results).leaderboard().set_index("method")["eer"]
    assert rates["blind"] < rates["mine[side=1]"]
    tables = get_tables(make_report("baseline = 'mine[side=1]'\nmethods = ['mine[side=1]']"))
    for name in ("overview", "leaderboard", "baseline"):
        notes = " ".join(tables[name].notes)
        assert f"has an EER of {rates['blind']:.2f}. It is not beaten by any row." in notes
        assert "no floor" not in notes
    assert tables["leaderboard"].to_frame()["Behind best"].tolist() == ["best shown"]
    assert f"mine[side=6] + distance ({rates['mine[side=6]']:.2f})" in str(
        tables["leaderboard"].notes
    )


def test_best_setting_keeps_its_mark_if_the_others_are_hidden(make_report):
    tables = get_tables(make_report("baseline = 'mine[side=6]'\nmethods = ['mine[side=6]']"))
    for name in ("overview", "leaderboard", "baseline"):
        assert "§" in str(tables[name].rows)


def test_selected_experiments_include_their_stored_floor(results):
    systems = load_systems(results, only=list(results.glob("*_hog_*")))
    assert {system.labels[2] for system in systems} == {"hog", "blind"}


def test_custom_name_gets_verifier_only_if_it_covers_several(make_report):
    report = make_report("methods = {'mine[side=6]' = 'Ours', hog = 'HOG', blind = ''}")
    names = {format_system_name(system) for system in report.leaderboards[0].completed}
    assert names == {"Ours", "HOG (distance)", "HOG (rbf-svm)", "blind (floor) + rbf-svm"}


def test_only_explicit_latex_is_left_unescaped(make_report):
    report = make_report(
        "baseline = 'mine[side=6]'\n[report.methods]\nblind = '$x$'\n"
        "'mine[side=6]' = {latex = '$\\lambda=0$'}"
    )
    table = get_tables(report)["baseline"]
    latex = render_latex([table], document=False)
    assert r"\caption{Differences to {$\lambda=0$}: scans" in latex
    assert "\n{$\\lambda=0$} & " in latex
    assert "\n\\$x\\$ & " in latex
    assert table.to_frame()["Method"].tolist() == ["$x$", "mine[side=6]"]


def test_latex_text_survives_concatenation_and_pickling():
    text = pickle.loads(pickle.dumps("1% " + LatexText("a", ("$a$", True)) + " b_c"))
    assert (text, escape_latex(text)) == ("1% a b_c", r"1\% {$a$} b\_c")


@pytest.mark.parametrize(("protocol", "cell"), [("", "0.01 †"), (WD, "0.01")])
def test_cited_figure_is_marked_and_never_bold(make_report, protocol, cell):
    table = get_tables(make_report(f"{CITED}protocol = '{protocol}'"))["overview"]
    assert table.to_frame().iloc[-1].tolist() == ["Theirs", cell, "Published"]
    assert len(table.rows) - 1 not in {row for row, _ in table.find_best_cells()}
    assert r"{Theirs~\cite{a_b}} & 0.01" in render_latex([table], document=False)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (CITED.replace("scans", "scan"), "closest is 'scans'"),
        (CITED.replace("= 3", "= 4"), "references = 4, but the results on scans have 3"),
        (CITED.replace("0.01", "101"), "cited.0.eer"),
        ("methods = {hog = {latex = '$x'}}", "unbalanced"),
        ('methods = {hog = {latex = "\\beta"}}', "single quotes"),
    ],
)
def test_invalid_names_and_figures_are_rejected(make_report, layout, message):
    with pytest.raises(bench.InputError, match=message):
        make_report(layout)


def test_directories_merge_without_counting_a_fold_twice(results, tmp_path, cli):
    for name, omitted in (("a", "*_hog_*"), ("b", "*_mine_*")):  # both have the floor
        shutil.copytree(results, tmp_path / name, ignore=shutil.ignore_patterns(omitted))
    merged = Report([tmp_path / "a", tmp_path / "b"]).leaderboard()
    pd.testing.assert_frame_equal(merged, Report(results).leaderboard())
    assert cli("report", "a", "b").out == cli("report", results).out
    assert "no results in absent" in cli("report", "a", "absent", code=2).err


def test_compare_can_be_limited_to_shared_rows(results, tmp_path, cli):
    shutil.copytree(results, tmp_path / "new", ignore=shutil.ignore_patterns("*_mine_*"))
    assert cli("compare", results, "new", code=1).out.count("| missing |") == 2
    assert cli("compare", results, "new", "--shared").out.count("| same |") == 3
    shutil.copytree(results, tmp_path / "other", ignore=shutil.ignore_patterns("*_hog_*"))
    assert "no method in common" in cli("compare", "other", "new", "--shared", code=2).err


def test_html_opens_with_one_overview_and_gives_each_note_once(results):
    page = Report(results)._render_html([b""] * 9)
    overview = page.split("<h2")[1]
    assert (overview.count("<table>"), overview.count("<tr><td")) == (1, 5)
    notes = re.findall(r'<li id="note-(\d+)" value="\d+">(.*?)</li>', page)
    assert len({text for _, text in notes}) == len(notes)
    assert page.count(RUNS_NOTE) == 1
    links = set(re.findall(r'href="#note-(\d+)"', page))
    assert links
    assert links <= {number for number, _ in notes}


def test_documented_names_and_cited_figures_validate():
    text = (ROOT / "docs/reports.md").read_text().split("```toml")[1].split("```")[0]
    layout = Layout.model_validate(tomllib.loads(text)["report"])
    assert layout.methods["mine[penalty=0]"].latex == r"$\lambda=0$"
    assert layout.cited[0].eer == 3.24


def test_failure_to_acquire_rate_is_shown_beside_the_eer(results, tmp_path, cli):
    write_scans(tmp_path / "scans", counts=(7, 3))
    (tmp_path / "scans/1/forged/1.png").write_bytes(b"damaged")
    options = ["--method", "blind", "--protocol", WD, "--runs", 1, "--skip-bad"]
    header, _, row = re.findall(r"^\|.*", cli("run", *options, "--data", "scans").out, re.M)
    assert (header.split(" | ")[4], row.split(" | ")[4]) == ("FTA", "2.50")
    (tmp_path / "study.toml").write_text("[report]\nmethods = ['blind']")
    report = Report(study="study.toml")
    assert report.leaderboard()["failure_to_acquire"].tolist() == pytest.approx([2.5])
    assert "(FTA) on scans is 2.50%" in str(get_tables(report)["overview"].notes)
    assert "FTA" not in Report(results).render_text("md")
