"""A copy is a leak, both in another dataset and in a saved model's training data."""

import shutil

import pytest
from helpers import WD, WI, save_image, write_scans

import bench
from bench.errors import LeakError
from bench.ink import scale_image
from bench.preprocessing.decoding import read_grayscale


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in write_scans(tmp_path / "scans"):
        copy = tmp_path / "copies" / f"w{path}"
        save_image(
            scale_image(read_grayscale(tmp_path / "scans" / path), 1.6), copy.with_suffix(".jpg")
        )
    write_scans(tmp_path / "others", first=50)


@pytest.mark.slow
def test_cross_rejects_source_with_rescaled_copies(datasets):
    with pytest.raises(LeakError, match="leaks"):
        bench.run("hog", "cross[source=copies,references=3]", data="scans", dry_run=True)
    assert len(
        bench.run("hog", "cross[source=others,references=3]", data="scans", dry_run=True).folds
    )


@pytest.mark.slow
def test_model_detects_rescaled_training_images_before_and_after_calibration(datasets):
    bench.train("hog", "scans", "model")
    bench.calibrate("model", "others", "calibrated")
    for model in ("model", "calibrated"):
        for protocol, message in ((WI, "calls unseen"), (WD, "uses as queries")):
            with pytest.raises(LeakError, match=message):
                bench.run(model, protocol, data="copies", dry_run=True)
        assert len(bench.run(model, WI, data="others", dry_run=True).folds)
    with pytest.raises(LeakError, match="has learned"):
        bench.calibrate("model", "copies", "leaked")


@pytest.mark.slow
def test_built_in_rule_rejects_its_training_writers_in_any_layout(tmp_path, real_data):
    write_scans(tmp_path, writers=("ann", "bob", "eve", "joe"))
    for writer, directory in ((1, "ann"), (2, "bob"), (3, "eve")):
        scan = real_data / f"CEDAR-sample/full_org/original_{writer}_1.png"
        shutil.copy(scan, tmp_path / directory / "genuine/1.png")
    with pytest.raises(LeakError, match=r"calls unseen \((ann|bob|eve)"):
        bench.run("any-source", WI, data=tmp_path, dry_run=True)
