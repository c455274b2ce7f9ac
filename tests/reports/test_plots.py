"""Plots that can go into a paper unedited."""

from dataclasses import replace
from itertools import combinations

import matplotlib
import numpy as np
import pypdfium2
import pytest
from helpers import ROOT
from matplotlib.figure import Figure

from bench.reports.plots.font_subset import SUBSET_FONT, get_font_families
from bench.reports.plots.labels import set_name
from bench.reports.plots.leaderboard_plots import compute_histograms, make_leaderboard_plots
from bench.reports.plots.plot import Plot
from bench.reports.tables.leaderboard import make_leaderboards
from bench.reports.views import DisplayOptions, LatexText, SystemView
from bench.results.systems import load_systems


@pytest.fixture(scope="module")
def system():
    return SystemView.from_system(load_systems(ROOT / "tests/formats/results-1")[0])


def copy_system(system, name):
    experiment = system.experiment.replace(method=system.experiment.method.replace(label=str(name)))
    return replace(system, experiment=experiment, method_display=DisplayOptions(0, name))


def find_plot(systems, prefix):
    plots = make_leaderboard_plots(make_leaderboards(systems, None), all_costs=True)
    return next(plot for plot in plots if plot.name.startswith(prefix))


def draw_figure(systems, prefix):
    find_plot(systems, prefix).draw(figure := Figure())
    return figure


def get_legend_texts(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.slow
def test_pdf_has_no_title_and_no_type_3_font():
    def draw(figure):
        figure.add_subplot(xticks=[], yticks=[], xlabel="content")

    plot = Plot("name", "utsig[opposite_hand=true]", draw)
    images = plot.render_images(["pdf", "svg"])
    assert pypdfium2.PdfDocument(images["pdf"])[0].get_textpage().get_text_bounded() == "content"
    assert b"/Type3" not in images["pdf"]
    assert b">utsig[opposite_hand=true]<" in images["svg"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("configured", "expected"), [("sans-serif", SUBSET_FONT), ("serif", "serif")]
)
def test_font_subset_does_not_change_pixels(monkeypatch, configured, expected):
    def draw(figure):
        figure.add_subplot(xticks=[-1], yticks=[], xlabel="AVATAR off fit, é λ")

    plot = Plot("name", "title", draw)
    with matplotlib.rc_context({"font.family": configured}):
        assert get_font_families()[0] == expected
        actual = plot.render_image("png")
        monkeypatch.setattr("bench.reports.plots.plot.get_font_families", lambda: [configured])
        assert actual == plot.render_image("png")


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (r"$\lambda=0$", r"$\lambda=0$"),
        (r"LBP~\cite[p.~3]{ojala}", "LBP"),
        (r"A \& B, 1--5\% \citep{a,b}", "A & B, 1\N{EN DASH}5%"),
        (r"\textbf{Our net} \textsc{Large}", r"$\mathbf{Our}$ $\mathbf{net}$ Large"),
        (r"\ourmethod", "plain"),
        (r"$\unknown$", "plain"),
        (r"$x", "plain"),
    ],
)
def test_latex_name_converts_to_mathtext_or_falls_back_to_plain_name(latex, expected):
    set_name(label := Figure().text(0, 0, ""), LatexText("plain", (latex, True)), 40)
    assert label.get_text() == expected


def test_wrapping_does_not_split_formula():
    name = LatexText("plain", (r"first $a + b = c$ last", True))
    set_name(label := Figure().text(0, 0, ""), name, 7)
    assert label.get_text() == "first\n$a + b = c$\nlast"


@pytest.mark.slow
def test_legend_renders_latex_name_and_keeps_other_text_literal(system):
    names = [LatexText("first", (r"$\lambda$", True)) + " $x$", r"$\beta$"]
    pdf = find_plot([copy_system(system, name) for name in names], "det").render_image("pdf")
    text = pypdfium2.PdfDocument(pdf)[0].get_textpage().get_text_bounded()
    assert "\N{GREEK SMALL LETTER LAMDA} $x$" in text
    assert r"$\beta$" in text


def test_narrow_distant_random_scores_do_not_dominate_histogram():
    genuine, skilled = np.linspace(1, 2, 100), np.linspace(0, 1, 100)
    edges, heights = compute_histograms(genuine, skilled, np.repeat([-0.5, -500], [9000, 1000]))
    assert (edges[0], edges[-1]) == (-1, 2)
    assert heights[2].max() == pytest.approx(np.max(heights[:2]))
    assert [values.sum() for values in heights[:2]] == pytest.approx([1, 1])


def test_histogram_legend_labels_threshold_line(system):
    figure = draw_figure([system], "scores")
    assert figure.axes[0].lines[0].get_xdata()[0] == system.folds[0].verifier.threshold
    assert get_legend_texts(figure)[-1] == "Verifier's threshold"


@pytest.mark.slow
def test_cost_plot_separates_25_rows_with_equal_values(system):
    figure = draw_figure([copy_system(system, f"method {n}") for n in range(25)], "cost")
    eer_axes, fit_axes = figure.axes[:2]
    assert fit_axes.get_xlabel() == "Fit time (s)"
    eers, costs = (axes.collections[-1].get_offsets().data for axes in (eer_axes, fit_axes))
    fit_seconds = np.mean([fold.log.seconds["fit"] for fold in system.folds])
    assert eers[:, 0] == pytest.approx([system.summary["eer"]] * 25)
    assert 10 ** costs[:, 0] - 1 == pytest.approx([fit_seconds] * 25)
    marker_diameter = fit_axes.collections[-1].get_sizes()[0] ** 0.5 * figure.dpi / 72
    assert np.abs(np.diff(fit_axes.transData.transform(costs)[:, 1])).min() > marker_diameter
    boxes = [label.get_window_extent() for label in eer_axes.texts]
    assert len(boxes) == 25
    assert all(box.x0 > 0 for box in boxes)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


@pytest.mark.slow
def test_det_plot_includes_user_row_among_many_shipped_rows(system, monkeypatch):
    monkeypatch.setattr(SystemView, "is_shipped", property(lambda s: s.method_label != "user"))
    shipped = [copy_system(system, f"baseline {n}") for n in range(24)]
    figure = draw_figure([*shipped, copy_system(system, "user")], "det")
    assert get_legend_texts(figure)[0].startswith("user")
    assert figure.legends[0].get_title().get_text() == "12 of 25 methods"
    assert figure.legends[0].get_window_extent().y1 < figure.axes[0].get_tightbbox().y0
