"""The pooled EER in the MLSE paper's tables, and in the page on its reproduction."""

import re

import pytest
from helpers import ROOT
from matplotlib.figure import Figure

from bench.reports.plots.series_plots import make_paper_plots
from bench.reports.published.mlse_results import filter_rows, format_wd_label
from bench.reports.published.mlse_tables import MlseTables, get_column_keys
from bench.results.systems import load_systems

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def paper():
    return MlseTables(load_systems(ROOT / "docs/reference/utsig/results"), None)


def test_tables_7_to_11_show_pooled_eer_with_its_mix(paper):
    def get_pooled_rows(table):
        return [(row[1], row[-1].split()[:1]) for row in table.rows if row[1].startswith("pooled")]

    wd, wi = "pooled, 70% random", "pooled, 51% random"
    losses = get_pooled_rows(paper.make_loss_table())
    assert losses == [(wd, ["7.87"]), (wd, ["7.73"]), (wd, ["7.77"])]
    assert len(get_pooled_rows(paper.make_ensemble_size_table())) == 5
    assert get_pooled_rows(paper.make_training_size_table())[1] == (wd, ["7.68"])
    assert get_pooled_rows(paper.make_protocol_table()) == [(wd, ["7.03"]), (wi, ["10.67"])]
    assert paper.make_comparison_table().rows[-1][-1] == "7.68 ± 0.31 (10) at 70% random"


def test_reproduction_page_matches_reference_results(paper):
    keys = [("wd", f"cnn-{loss}", "linear-svm") for loss in ("ce", "hinge", "csd")]
    keys += [get_column_keys(protocol)[0] for protocol in (*map(format_wd_label, (4, 8, 10)), "wi")]
    keys += [get_column_keys(protocol)[2] for protocol in ("wd", "wi")]
    keys.append(("wd", "snapshot", keys[-1][2]))
    expected = []
    for key in keys:
        summary = paper.find_system(key).summary
        published = filter_rows(paper.published_rows, key)["value"].iloc[0]
        values = [published, summary["eer"], summary["eer_pooled"]]
        expected.append(tuple(f"{value:.2f}" for value in values))
    text = (ROOT / "docs/reproduction.md").read_text()
    assert re.findall(r"\| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", text, re.M) == expected


def test_training_size_plot_draws_skilled_pooled_and_published_eers(paper):
    next(make_paper_plots(paper)).draw(figure := Figure())
    at_four_images = [line.get_ydata()[0] for line in figure.axes[0].lines[:3]]
    assert at_four_images == pytest.approx([15.90, 8.03, 9.78], abs=0.005)
    assert "Pooled, 70% random forgeries" in [t.get_text() for t in figure.legends[0].get_texts()]
