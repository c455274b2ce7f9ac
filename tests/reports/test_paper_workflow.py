"""The workflow of docs/paper.md, from training curves to LaTeX tables."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    SMALL_DATASET,
    STORED_RESULTS,
    TINY_DATASET,
    WD,
    make_signature,
    save_image,
    write_method_file,
    write_scans,
)

import bench
from bench.reports.published.pairs import format_pairs_eer, has_published_split, make_pairs_notes
from bench.reports.render import render_latex
from bench.reports.report import Report
from bench.reports.views import SystemView
from bench.results.systems import load_systems

# Shorten the documented commands: fewer epochs, writers, datasets and baselines.
REPLACEMENTS = {
    "= 20": "= 2",
    "--data synthetic": "--data UTSig --runs 1",
    'data = "synthetic"': 'data = "UTSig"\nruns = 1',
    "_synthetic_": "_utsig_",
    "validation=4": "validation=2",
    "validation-4": "validation-2",
    '"stroke", "hog", ': "",
    'hog = "HOG"\n': "",
    'stroke = "Stroke"\n': "",
    ', "CEDAR"': "",
    ', cedar = "CEDAR"': "",
    "1|5|10": "1|10",
    "run --study study.toml": "run --study study.toml --runs 1",
    "--to curves": "--to curves --format md",
    "study.toml --to paper": "study.toml --to paper --format latex --format csv",
}


@pytest.fixture
def page(tmp_path):
    """Return the text of docs/paper.md, and write its files and datasets to `tmp_path`."""
    text = (ROOT / "docs/paper.md").read_text()
    for old, new in REPLACEMENTS.items():
        assert old in text
        text = text.replace(old, new)
    network, hook, *_ = find_code_blocks(text, "python")
    (tmp_path / "mine.py").write_text(f"{network}\n{hook}")
    for name, study in zip(("ablation", "study"), find_code_blocks(text, "toml"), strict=True):
        (tmp_path / f"{name}.toml").write_text(study)
    write_scans(tmp_path / "UTSig", writers=range(1, 9), counts=(11, 2))
    write_scans(tmp_path / "BHSig260-Hindi", counts=(11, 2), first=11)
    return text


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.fixture
def tensorboard(monkeypatch):
    """Mock TensorBoard, and return the mock of `add_scalar`."""
    module = MagicMock()
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", module)
    return module.SummaryWriter.return_value.__enter__.return_value.add_scalar


@pytest.mark.slow
def test_documented_workflow_writes_curves_and_tables(tmp_path, cli, page, tensorboard):
    output = [
        cli(*shlex.split(line)[1:], *["--jobs", 1] * line.startswith("bench run"))
        for line in "".join(find_code_blocks(page, "sh")).splitlines()
    ]
    for file in re.findall(r"`((?:curves|paper)/\S+)`", page):
        assert (tmp_path / file).is_file()
    assert "kept epoch" in output[0].err
    assert {"norm", "validation_eer"} <= {call.args[0] for call in tensorboard.call_args_list}
    assert "mine (chosen on validation)" in (tmp_path / "curves/report.md").read_text()

    ablation = pd.read_csv("paper/ablation/tables/baseline_utsig_pairs.csv", index_col=0)
    assert ablation.index.tolist()[:2] == ["Ours", "without augmentation"]
    assert ablation["Parameters"].tolist()[:3] == ["192k", "192k", "93.4k"]
    assert ablation["p"].notna().tolist() == [False, True, True, True]
    assert len(list(tmp_path.glob("ablation/*mine*/code/ablation.toml"))) == 3

    overview = pd.read_csv("paper/tables/overview_pairs.csv", index_col=0)
    assert overview.columns[:3].tolist() == ["UTSig: EER", "UTSig: AUC", "Hindi: EER"]
    assert overview.index.tolist() == ["Size and tone alone", "LBP", "Ours"]
    assert overview.map(lambda cell: "(1)" in cell).all(axis=None)
    assert [*pd.read_csv("paper/tables/references_utsig_holdout.csv")] == ["Method", "1", "10"]
    matrix = pd.read_csv("paper/tables/matrix_cross.csv").query("Method == 'Ours'").iloc[:, 2:]
    assert matrix.map(lambda cell: "(1)" in cell).all(axis=None)
    assert (matrix.map(lambda cell: "*" in cell) == np.eye(2, dtype=bool)).all(axis=None)
    assert not list(tmp_path.glob("paper/tables/table-*"))

    latex = "".join(Path(file).read_text() for file in re.findall(r"`(paper/\S+tex)`", page))
    assert r"\caption{Verification with one reference" in latex
    assert r"\label{tab:overview-pairs}" in latex
    lowest = min((cell.split()[0] for cell in overview["UTSig: EER"]), key=float)
    assert rf"\textbf{{{lowest}" in latex
    assert "(1)" not in latex

    for index, name in enumerate(("a.png", "b.png"), 1):
        save_image(make_signature(index), tmp_path / name)
    (example,) = (code for code in find_code_blocks(page, "python") if "embeddings" in code)
    exec(example, loaded := {})
    assert loaded["embeddings"].shape == (2, 64)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.slow
def test_table_files_compile_in_two_column_document(tmp_path):
    (tmp_path / "study.toml").write_text("[report]\nbaseline = 'lbp'\nmetrics = ['eer', 'auc']")
    tables = [
        *Report(STORED_RESULTS, study=tmp_path / "study.toml").tables()[:3],
        *Report(ROOT / "docs/reference/cross/results").tables()[:3],
    ]
    body = "".join(render_latex([table], document=False) for table in tables)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


@pytest.fixture(scope="module")
def hog_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hog")
    bench.run("hog", WD, ["distance", "rbf-svm"], data=TINY_DATASET, out=directory)
    return directory


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods = ['hgo']", "closest is 'hog'"),
        ("metrics = ['acuracy']", "closest is 'accuracy'"),
        ("captions = {rerum = 'x'}", "closest is 'rerun'"),
        ("rows = 1", "rows"),
        ("baseline = 'hgo'", "closest is 'hog'"),
        ("baseline = 'hog'", "write one of 'hog + distance', 'hog + rbf-svm'"),
    ],
)
def test_invalid_layout_reports_error_and_writes_nothing(tmp_path, cli, hog_results, text, message):
    (tmp_path / "layout.toml").write_text(f"[report]\n{text}")
    assert (
        message in cli("report", hog_results, "--study", "layout.toml", "--to", "paper", code=2).err
    )
    assert not (tmp_path / "paper").exists()


@pytest.mark.slow
def test_setting_is_selected_on_validation_and_test_best_is_marked(tmp_path, cli):
    method = write_method_file(
        tmp_path / "mine.py", "assert learning.validation.writers.max() == 1"
    )
    command = [
        "run",
        "--method",
        f"{method}[side=1|4|5]",
        "--verifier",
        "distance",
        "--data",
        SMALL_DATASET,
    ]
    output = cli(*command, "--protocol", "pairs[train=6,validation=2]", "--runs", 3).out
    assert len(re.findall(r"\(3\) §", output)) == 1
    *candidates, selected = load_systems("results")
    assert selected.labels[2] == "mine (chosen on validation)"
    for index, fold in enumerate(selected.folds):
        validated = [each.folds[index].verifier.validation_eer for each in candidates]
        assert fold.verifier.validation_eer == min(validated) < max(validated)


@pytest.mark.slow
def test_html_lists_errors_and_embeds_images_only_on_request(tmp_path, cli):
    write_scans(tmp_path / "scans", counts=(6, 4))
    write_scans(tmp_path / "others", first=20)
    bench.run("blind", ["pairs", "wd[references=2]"], data="scans", runs=1)
    without_pictures = cli("report", "--format", "html").out
    assert re.search(r"forgery accepted.*/forged/\d\.png.*/genuine/\d\.png", without_pictures)
    assert "genuine rejected" in without_pictures
    assert "image/png" not in without_pictures
    with_pictures = cli("report", "--format", "html", "--pictures", "scans").out
    assert with_pictures.count("image/png") == len(re.findall(r"/\d\.png", without_pictures))
    assert (
        "none of the datasets"
        in cli("report", "--format", "html", "--pictures", "others", code=2).err
    )


@pytest.mark.slow
def test_published_pairs_require_the_standard_protocol(tmp_path):
    bench.run("hog", "pairs", data=SMALL_DATASET, runs=1, out=tmp_path)
    (system,) = load_systems(tmp_path)

    def make_siamese_view(edition, **settings):
        dataset, protocol, method = system.experiment.parts
        experiment = system.experiment.replace(
            dataset=dataset.replace(edition=edition, excluded_duplicates=["a"]),
            method=method.replace(label="siamese"),
            protocol=protocol.replace(**settings),
        )
        return replace(SystemView.from_system(system), experiment=experiment)

    for settings in ({}, {"train": "100"}):
        assert format_pairs_eer(make_siamese_view("bhsig260-hindi", **settings), None) == "15.36"
    assert "1 duplicates left out" in make_pairs_notes(make_siamese_view("utsig"), None)[1]
    for other in (
        make_siamese_view(None),
        make_siamese_view("utsig", train="50"),
        make_siamese_view("cedar", name="wi"),
    ):
        assert not has_published_split(other, None)
    assert not has_published_split(make_siamese_view("utsig"), "58-115")


CELL = """
import numpy as np
import bench
SIDE = {side}
def small(image):
    return bench.ink.resized(bench.find_ink(image), SIDE, {width}).ravel()
class Mine(bench.Descriptor):
    scale: float = 1
    def describe(self, image):
        return small(image) * self.scale
"""


@pytest.mark.slow
def test_notebook_class_edit_invalidates_results(tmp_path, monkeypatch):
    written = write_scans(tmp_path)
    table = pd.DataFrame(
        [(tmp_path / p, *labels) for p, labels in written.items()],
        columns=["Path", "Writer", "Kind"],
    )
    notebook = type(sys)("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run_cell(side, width):
        exec(CELL.format(side=side, width=width), vars(notebook))
        return bench.run(
            notebook.Mine(scale=2), "pairs", "distance", data=table, runs=1, out=tmp_path / "out"
        )

    summaries = [run_cell(*sizes) for sizes in ((4, 8), (4, 8), (5, 8), (4, 9))]
    first, same, *edited = (summary.experiments[0] for summary in summaries)
    assert first == same
    assert len({first, *edited}) == 3
    assert "<td>Mine[scale=2]</td>" in summaries[-1]._repr_html_()
    report = Report(tmp_path / "out")
    assert "<td>Mine[scale=2]</td>" in report._repr_html_()
    assert report.plots()[0]._repr_png_().startswith(b"\x89PNG")


def test_score_metrics_accepts_arrays_and_dataframe():
    genuine, forged = [0.9, 0.8, 0.6, 0.4], np.array([0.7, 0.5, 0.3, 0.2, 0.1, np.nan])
    frame = pd.DataFrame({"kind": ["genuine"] * 4 + ["forged"] * 6, "score": [*genuine, *forged]})
    for metrics in (bench.score_metrics(genuine, impostors=forged), bench.score_metrics(frame)):
        assert (metrics.eer, metrics.accuracy, metrics.failures_to_score) == pytest.approx(
            (25, 80, 1)
        )
        assert metrics.accuracy_threshold == 0.4
