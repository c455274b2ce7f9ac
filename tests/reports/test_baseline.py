"""Differences to a baseline, costs, the diagonal of `cross`, and the training curves."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, STORED_RESULTS
from matplotlib.figure import Figure

from bench.reports import render
from bench.reports.costs import format_short_count
from bench.reports.report import Report
from bench.stats.intervals import apply_holm_correction

SOURCES = STORED_RESULTS, ROOT / "docs/reference"


@pytest.fixture
def make_report(tmp_path):
    """Return a factory of reports from a `[report]` layout and globs of stored experiments."""

    def make_layout_report(layout, *patterns):
        for pattern in patterns:
            directories = [path for source in SOURCES for path in source.glob(pattern)]
            assert directories
            for path in directories:
                shutil.copytree(path, tmp_path / "results" / path.name, dirs_exist_ok=True)
        (tmp_path / "study.toml").write_text(f"[report]\n{layout}")
        return Report(tmp_path / "results", study=tmp_path / "study.toml")

    return make_layout_report


def find_table(report, prefix):
    return next(table for table in report.tables() if table.name.startswith(prefix))


def edit_records(files, **changes):
    for file in files:
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_holm_matches_hand_computed_values():
    corrected = apply_holm_correction([0.04, np.nan, 0.01, 0.011, 0.6])
    assert corrected == pytest.approx([0.08, np.nan, 0.04, 0.04, 0.6], nan_ok=True)
    assert apply_holm_correction([0.7, 0.9]) == [1, 1]


@pytest.mark.slow
def test_baseline_table_has_paired_difference_per_row(make_report, cli):
    report = make_report("baseline = 'lbp'", "utsig_pairs_[bdhl]*")
    text = cli("report", "--study", "study.toml", "--format", "csv").out
    rows = pd.read_csv(io.StringIO(text)).set_index("method")
    others = rows.drop("lbp")
    assert others["change"].tolist() == pytest.approx(others["eer"] - rows["eer"]["lbp"], abs=2e-4)
    assert others["change"].between(others["change_low"], others["change_high"]).all()
    assert rows.loc["lbp", ["change", "p_value"]].isna().all()
    (leaderboard,) = report.leaderboards
    uncorrected = [
        leaderboard.baseline.estimate_change_to(s).p_value
        for s in leaderboard.completed
        if s is not leaderboard.baseline
    ]
    assert others["p_value"].tolist() == pytest.approx(apply_holm_correction(uncorrected), abs=1e-4)
    assert apply_holm_correction(uncorrected) != uncorrected
    table = find_table(report, "baseline")
    assert table.to_frame().set_index("Method").loc["lbp", "Change in EER"] == "baseline"
    assert "corrected for 3 comparisons" in str(table.notes)
    assert "Differences to lbp" in cli("report", "--study", "study.toml").out


def test_report_without_baseline_has_no_p_values(make_report):
    report = make_report("", "utsig_pairs_[hl]*")
    assert report.leaderboard()["p_value"].isna().all()
    assert not [table for table in report.tables() if table.name.startswith("baseline")]


def test_layout_costs_add_columns_to_every_method_table(make_report):
    layout = "baseline = 'stroke'\nmetrics = {eer = '', fit_seconds = 'Training', parameters = ''}"
    report = make_report(layout, "cross/results/*", "bhs*_wi_stroke*")
    tables = [table for table in report.tables() if table.header[0] == "Method"]
    kinds = {table.name.partition("_")[0] for table in tables}
    assert kinds >= {"overview", "matrix", "leaderboard", "baseline", "directions", "points"}
    for table in tables:
        assert table.header[-2:] == ["Training", "Parameters"]
        assert table.header.count("Training") == 1
    seconds = report.folds().query("protocol == 'wi' and method == 'stroke'")["fit_seconds"].mean()
    overview = find_table(report, "overview_wi").to_frame().set_index("Method")
    assert overview.loc["stroke", "Training"] == f"{seconds:.0f}"


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0"), (999, "999"), (230_400, "230k"), (999_999, "1M"), (11.18e6, "11.2M")],
)
def test_format_short_count_uses_three_significant_digits(count, text):
    assert format_short_count(count) == text


@pytest.mark.slow
def test_cross_matrix_diagonal_requires_writer_independent_results(make_report):
    report = make_report("", "cross/results/*", "bhs*_stroke_*", "cedar_wd_stroke_*")
    table = find_table(report, "matrix")
    marked_cells = [
        (n, m) for n, row in enumerate(table.rows) for m, c in enumerate(row) if "*" in c
    ]
    ((row, column),) = marked_cells
    assert table.rows[row][:2] == ["stroke", "bhsig260-hindi"]
    assert table.header[column] == "Tested on bhsig260-hindi"
    (eer,) = report.leaderboard().query("protocol == 'wi'")["eer"]
    assert table.rows[row][column].startswith(f"{eer:.2f} ±")
    assert (row, column) not in table.find_best_cells()
    assert "under wi" in str(table.notes)


def test_latex_omits_run_count_for_single_runs(make_report):
    report = make_report("methods = {hog = 'Fig (1)', siamese = ''}", "bhs*_pairs_*")
    table = find_table(report, "overview")
    assert [render.render_markdown([table]).count(runs) for runs in ("(1)", "(5)")] == [2, 1]
    assert [render.render_latex([table], False).count(runs) for runs in ("(1)", "(5)")] == [1, 1]


def test_imported_features_are_marked_after_renaming_and_have_no_cost(make_report, tmp_path):
    make_report("", "utsig_pairs_[hl]*")
    edit_records(tmp_path.glob("results/*hog*/experiment.json"), imported_features=True)
    report = make_report("baseline = 'lbp'\nmethods = {hog = 'Theirs', lbp = ''}")
    for kind in ("overview", "leaderboard", "baseline", "points"):
        table = find_table(report, kind)
        assert "Theirs (imported features)" in [row[0] for row in table.rows]
        assert "cannot know what they were trained on" in str(table.notes)
    rows = report.leaderboard().set_index("method")
    assert rows["imported_features"].to_dict() == rows["images_per_second"].isna().to_dict()
    assert rows["imported_features"].to_dict() == {"hog": True, "lbp": False}


def draw_panels(report, prefix):
    figure = Figure()
    next(plot for plot in report.plots() if plot.name.startswith(prefix)).draw(figure)
    return figure.axes


def test_cost_plot_has_one_point_per_method_and_logged_cost(make_report):
    report = make_report("", "utsig_pairs_[hl]*")
    eer, fit, speed = draw_panels(report, "cost")
    assert (fit.get_xlabel(), speed.get_xlabel()) == ("Fit time (s)", "Images/s")
    eers, speeds = (axes.collections[-1].get_offsets().data[:, 0] for axes in (eer, speed))
    rows = report.leaderboard()
    assert 10**speeds - 1 == pytest.approx(rows["images_per_second"].tolist())
    assert eers == pytest.approx(rows["eer"].tolist())


def test_protocol_settings_share_one_cost_plot_unless_layout_selects_costs(make_report):
    def list_cost_plots(layout):
        report = make_report(layout, "utsig/results/*_wd_[bdh]*")
        return [plot.name for plot in report.plots() if plot.name.startswith("cost")]

    assert list_cost_plots("") == ["cost_utsig_wd"]
    assert list_cost_plots("metrics = ['fit_seconds']") == [
        "cost_utsig_wd",
        "cost_utsig_wd-references-12",
    ]


def test_training_plot_shows_logged_metrics_and_selected_epochs(tmp_path):
    results = shutil.copytree(ROOT / "tests/formats/results-1", tmp_path / "results")
    rows = [(1, 30, 1), (1, 20, 1), (1, 25, 0), (2, 10, 1), (2, 15, 0)]
    epochs = [
        {"trial": trial, "loss": 1 / n, "accuracy": None, "validation_eer": eer, "kept": selected}
        for n, (trial, eer, selected) in enumerate(rows, 1)
    ]
    epochs[2]["my $margin"] = 7
    edit_records(results.glob("*/*/log.json"), epochs=epochs)
    report = Report(results)
    panels = draw_panels(report, "training")
    assert [axes.get_title() for axes in panels] == ["Loss", "Validation EER (%)", "my $margin"]
    curve, selected = panels[1].lines
    assert curve.get_ydata().tolist() == [30, 20, 25, 10, 15]
    assert selected.get_xydata().tolist() == [[2, 20], [4, 10]]
    assert panels[2].lines[0].get_xydata().tolist() == [[3, 7]]
    assert report.folds()["kept_epoch"].tolist() == [4, 4]
