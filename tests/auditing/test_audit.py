import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from helpers import QUICK_OPTIONS, make_signature, save_image, write_scans

import bench
from bench.auditing.query_only import QUERY_ONLY
from bench.data.editions import EDITIONS, Edition
from bench.ink import scale_image
from bench.preprocessing.corruptions import corrupt_image
from bench.preprocessing.decoding import read_grayscale
from bench.reports.report import Report


def write_scans_with_copies(root):
    write_scans(root, counts=(6, 3))
    shutil.copy(root / "1/genuine/1.png", root / "1/genuine/same.png")
    save_image(make_signature(2, 1), root / "2/genuine/resaved.jpg", quality=60)
    save_image(scale_image(make_signature(3, 1), 1.7), root / "3/genuine/larger.png")
    shutil.copy(root / "4/genuine/1.png", root / "4/forged/relabelled.png")
    save_image(make_signature(4, 2), root / "1/genuine/misfiled.jpg", quality=80)
    return root


@pytest.mark.slow
def test_audit_finds_exact_and_near_duplicates_and_label_conflicts(tmp_path, cli):
    result = json.loads(cli("audit", write_scans_with_copies(tmp_path / "scans"), "--json").out)
    relabelled, misfiled = (
        ["4/forged/relabelled.png", "4/genuine/1.png"],
        ["1/genuine/misfiled.jpg", "4/genuine/2.png"],
    )
    assert result["exact_duplicates"] == [["1/genuine/1.png", "1/genuine/same.png"], relabelled]
    assert result["near_duplicates"] == [
        misfiled,
        ["2/genuine/1.png", "2/genuine/resaved.jpg"],
        ["3/genuine/1.png", "3/genuine/larger.png"],
    ]
    assert result["label_conflicts"] == [misfiled, relabelled]
    assert "3 near duplicates" in cli("audit", "scans").out


@pytest.mark.slow
def test_load_dataset_drops_duplicates_and_conflicts_without_audit(tmp_path):
    record = bench.load_dataset(write_scans_with_copies(tmp_path)).record
    assert record.excluded_duplicates == [
        "1/genuine/same.png",
        "2/genuine/resaved.jpg",
        "3/genuine/larger.png",
    ]
    assert len(record.conflicts) == 4
    assert record.image_count == 4 * 9 - 2


@pytest.mark.slow
def test_load_dataset_deduplicates_train_and_test_directories(tmp_path):
    for part in ("train", "test"):
        write_scans(tmp_path / part, "{w}/{n}.png", "{w}_forg/{n}.png")
    assert bench.load_dataset(tmp_path).record.image_count == 4 * 7


@pytest.mark.slow
def test_audit_finds_shortcuts_and_none_in_synthetic_set(tmp_path):
    write_scans(tmp_path, skilled="{w}/forged/{n}.jpg", counts=(8, 0))
    for writer in range(1, 5):
        for n in range(8):
            darker = (make_signature(writer, n, "skilled") * 0.8).astype(np.uint8)
            save_image(darker, tmp_path / f"{writer}/forged/{n}.jpg")
    result = bench.audit(tmp_path).shortcuts
    assert (result["paper brightness"], result["file format"], result["image size"]) == (0, 0, 50)
    clean = bench.audit("synthetic")
    assert clean.shortcuts.pop(QUERY_ONLY) > 40
    assert min(clean.shortcuts.values()) > 45
    assert clean.findings == []


def test_audit_compares_counts_with_edition(tmp_path, monkeypatch):
    monkeypatch.setitem(EDITIONS, "mcyt", Edition("mcyt", 75, 5, 2))
    write_scans(tmp_path, "{w}v{n}.png", "9_{w}f{n}.png", writers=[1, 2])
    (tmp_path / "1v5.png").unlink()
    findings = " ".join(bench.audit(tmp_path).findings)
    assert "2 writers, where mcyt has 75" in findings
    assert "1 has 4 + 2" in findings


@pytest.mark.slow
def test_run_on_scans_adds_blind_baseline(tmp_path, cli):
    write_scans(tmp_path / "scans")
    assert (
        "blind (floor)"
        in cli("run", "--method", "hog", *QUICK_OPTIONS, "--data", "scans", "--runs", 1).out
    )
    assert set(Report().leaderboard()["method"]) == {"hog", "blind"}


@pytest.mark.slow
def test_audit_finds_paper_shortcut_in_cedar(real_data):
    assert bench.audit(real_data / "CEDAR-sample").shortcuts["paper brightness"] < 1


def audit_subset(source, paths, directory):
    for path in paths:
        target = directory / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return bench.audit(directory)


@pytest.mark.slow
def test_audit_finds_duplicate_and_label_conflict_in_utsig(real_data, tmp_path):
    source = real_data / "UTSig-sample"
    paths = [path for path in source.rglob("*.tif") if path.parent.name in ("15", "21")]
    result = audit_subset(source, paths, tmp_path)
    assert ["Genuine/21/23.tif", "Genuine/21/24.tif"] in result.exact_duplicates
    assert ["Forgery/Opposite Hand/15/3.tif", "Genuine/15/24.tif"] in result.label_conflicts


@pytest.mark.slow
def test_audit_finds_all_duplicates_in_bhsig_hindi(real_data, tmp_path):
    """Audit writer 7 and every file with a byte-identical twin, instead of all 8,640 files."""
    source, by_content = real_data / "BHSig260-Hindi", defaultdict(list)
    for path in source.glob("*/*.png"):
        by_content[path.read_bytes()].append(path)
    groups = [paths for paths in by_content.values() if len(paths) > 1]
    result = audit_subset(source, set(source.glob("007/*")).union(*groups), tmp_path)
    expected = {frozenset(path.relative_to(source).as_posix() for path in g) for g in groups}
    assert set(map(frozenset, result.exact_duplicates)) == expected
    assert sum(len(group) - 1 for group in result.exact_duplicates) == 34
    assert ["007/H-S-7-G-19.png", "007/H-S-7-G-23.png"] in result.near_duplicates


PAPER_METHOD_SOURCE = """
import numpy as np
import bench

class Paper(bench.Descriptor):
    def describe(self, image):
        return np.array([np.median(image), 255 - np.median(image)])
"""


@pytest.mark.slow
def test_run_flags_shortcut_and_perfect_and_chance_rows(tmp_path, cli):
    write_scans(tmp_path / "scans", counts=(8, 0))
    for writer in range(1, 5):
        for n in range(8):
            darker = (make_signature(writer, n, "skilled") * 0.8).astype(np.uint8)
            save_image(darker, tmp_path / f"scans/{writer}/forged/{n}.png")
    (tmp_path / "paper.py").write_text(PAPER_METHOD_SOURCE)
    (tmp_path / "idle.py").write_text(PAPER_METHOD_SOURCE.replace("np.median(image)", "1"))
    command = [
        "run",
        "--method",
        "paper.py",
        "idle.py",
        *QUICK_OPTIONS,
        "--data",
        "scans",
        "--runs",
        1,
    ]
    for output in (cli(*command).out, cli("report").out):
        assert "Shortcut in this data" in output
        assert "paper brightness alone tells genuine from forged" in output
        assert "| perfect |" in output
    cautions = Report().leaderboard().set_index("method")["caution"]
    assert cautions.to_dict() == {"paper": "perfect", "idle": "chance", "blind": cautions["blind"]}


@pytest.mark.slow
def test_small_dataset_has_no_spurious_shortcut(tmp_path, cli):
    write_scans(tmp_path / "scans")
    assert (
        "Shortcut"
        not in cli("run", "--method", "hog", *QUICK_OPTIONS, "--data", "scans", "--runs", 1).out
    )


@pytest.mark.slow
def test_query_only_classifier_finds_shortcut_that_no_single_property_shows(tmp_path):
    write_scans(tmp_path, writers=range(1, 13), counts=(8, 0))
    for writer in range(1, 13):
        for n in range(8):
            save_image(
                make_signature(writer, n, "skilled")[:, ::-1], tmp_path / f"{writer}/forged/{n}.png"
            )
    rates = bench.audit(tmp_path).shortcuts
    assert rates.pop(QUERY_ONLY) < 30 < min(rates.values())


@pytest.mark.parametrize(
    ("transform", "finding"),
    [
        (
            lambda image: corrupt_image(image, "box", 0),
            "0% of genuine and 100% of forged scans have lines",
        ),
        (lambda image: scale_image(image, 2), "forged scans are at another resolution"),
    ],
)
@pytest.mark.slow
def test_audit_reports_marks_or_resolution_exclusive_to_forgeries(tmp_path, transform, finding):
    for path, (_, kind) in write_scans(tmp_path, counts=(5, 4)).items():
        if kind == "skilled":
            save_image(transform(read_grayscale(tmp_path / path)), tmp_path / path)
    assert finding in " ".join(bench.audit(tmp_path).findings)
