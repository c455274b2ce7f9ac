"""`bench show`, and the table of `--study robustness`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import make_signature, save_image, write_scans
from PIL import Image

import bench
from bench.preprocessing.corruptions import corrupt_image, pad_with_paper
from bench.reports.report import Report


@pytest.mark.parametrize("method", [[], ["--method", "cnn-ce"]])
@pytest.mark.slow
def test_show_prints_result_per_scan_and_caches_nothing(tmp_path, cli, empty_cache, method):
    save_image(make_signature(), tmp_path / "scans/clean.png")
    save_image(corrupt_image(make_signature(2), "box", 0), tmp_path / "scans/form.png")
    save_image(np.full((50, 90), 255, np.uint8), tmp_path / "scans/white.png")
    lines = cli("show", "scans", *method, "--to", "shown.png").out.splitlines()
    assert [line.split()[:3] for line in lines[:3]] == [
        ["white.png", "refused:", "blank:"],
        ["form.png", "removed", "lines"],
        ["clean.png", "as", "scanned"],
    ]
    assert np.asarray(Image.open("shown.png").convert("L")).std() > 10
    assert not empty_cache.exists()


@pytest.mark.slow
def test_show_lists_regions_as_json_and_box_selects_one(tmp_path, cli):
    sheets = [pad_with_paper(make_signature(writer)) for writer in (1, 2, 3)]
    save_image(np.vstack(sheets), tmp_path / "three.png")
    (page,) = json.loads(cli("show", "three.png", "--json").out)["pages"]
    assert (page["path"], page["box"], len(page["boxes"])) == ("three.png", None, 3)
    assert "3 pieces of handwriting" in page["refused"]
    box = ",".join(map(str, page["boxes"][1]))
    (page,) = json.loads(cli("show", "three.png", "--json", "--box", box).out)["pages"]
    assert (page["refused"], page["removed"]) == (None, [])
    assert page["box"][1] + page["box"][3] / 2 == pytest.approx(375, abs=50)


@pytest.mark.slow
def test_show_audit_and_hog_do_not_import_torch(tmp_path):
    write_scans(tmp_path / "scans", counts=(4, 0))
    code = """
import sys, bench
from bench.reports.pages import show_pages
assert not any(page.refused for page in show_pages("scans/1").pages)
assert not bench.audit("scans").unusable
bench.run("hog", "wd[references=2]", "linear-svm", data="scans", runs=1)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_robustness_table_has_one_column_per_corruption_on_same_splits(tmp_path):
    data = "synthetic[writers=5,genuine=9,skilled=4]"
    bench.run("hog", "robustness[references=5]", "linear-svm", data=data, runs=1, out=tmp_path)
    report = Report(tmp_path)
    (table,) = [table for table in report.tables() if table.name.startswith("robustness")]
    rates = dict(
        zip(table.header[2:], (float(c.split()[0]) for c in table.rows[0][2:]), strict=True)
    )
    assert len(rates) == 9
    assert len(set(rates.values())) > 1
    # There are 20 genuine and 20 skilled trials, so one trial moves an error rate by 5 points.
    # The bound allows two: cleaning does not restore the exact pixels, which reorders near ties.
    for corruption in ("box", "line", "specks", "light", "edge"):
        assert rates[corruption] == pytest.approx(rates["as scanned"], abs=10), rates
    assert (
        len(
            {
                system.folds[0].split
                for leaderboard in report.leaderboards
                for system in leaderboard.systems
            }
        )
        == 1
    )
