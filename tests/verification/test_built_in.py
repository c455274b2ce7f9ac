"""The rule that `verify` uses when `model` is None."""

import json
import math
import subprocess
import sys

import cv2
import numpy as np
import pytest
from helpers import ROOT, make_signature, save_image, write_scans

import bench
from bench.ink import estimate_paper_level, scale_image
from bench.methods.any_source.method import load_bundled_rule
from bench.preprocessing.corruptions import corrupt_image
from bench.stats import roc
from bench.verification.verdicts import VARIABLE_REFERENCES

WRITER = 101


@pytest.fixture
def references(tmp_path):
    for number in range(5):
        save_image(make_signature(WRITER, number), tmp_path / f"ann/{number}.png")
    return tmp_path / "ann"


@pytest.mark.slow
def test_cli_prints_verdict_and_ratio_and_writes_plot_without_importing_torch(references, tmp_path):
    save_image(make_signature(WRITER, 20), tmp_path / "query.jpg")
    arguments = ["verify", "--reference", "ann", "--why", "why.png", "--", "query.jpg"]
    code = "import atexit, sys, bench.cli; atexit.register(lambda: print('torch' in sys.modules))"
    code += f"; bench.cli.main({arguments})"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.endswith("False\n")
    assert output.startswith("accept  likelihood ratio ")
    for fragment in ("With 5 references", "bench calibrate", "no proof of authorship"):
        assert fragment in output
    assert (tmp_path / "why.png").stat().st_size > 10_000


@pytest.mark.slow
def test_likelihood_ratio_is_bounded_and_weak_evidence_is_undecided(references, tmp_path):
    images = [
        make_signature(WRITER, n, kind) for kind in ("genuine", "skilled") for n in range(20, 26)
    ]
    images += [make_signature(102), make_signature(WRITER, 0)]
    files = [save_image(image, tmp_path / f"{n}.png") for n, image in enumerate(images)]
    *queries, random_forgery, copy = bench.Model().enrol(references).verify(files).queries
    assert (random_forgery.verdict, copy.verdict, copy.likelihood_ratio) == (
        "reject",
        "undecided",
        None,
    )
    assert 1 / 200 < math.exp(random_forgery.score) < math.exp(copy.score) < 200
    point = bench.Model().operating[4]
    for query in queries:
        assert query.likelihood_ratio == pytest.approx(math.exp(query.score))
        level = (query.score >= point.reject_below) + (query.score >= point.threshold)
        assert query.verdict == ["reject", "undecided", "accept"][level]
    assert len({query.verdict for query in queries}) == 3
    assert not any(query.accepted for query in queries[6:])


def rotate_image(image):
    sheet = np.pad(image, 60, constant_values=estimate_paper_level(image))
    rotation = cv2.getRotationMatrix2D((sheet.shape[1] / 2, len(sheet) / 2), 8, 1)
    return cv2.warpAffine(sheet, rotation, sheet.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


@pytest.mark.parametrize(
    "alter",
    [
        lambda image: scale_image(image, 3),
        lambda image: image // 2 + 120,
        rotate_image,
        lambda image: corrupt_image(corrupt_image(image, "light", 1), "jpeg", 1),
    ],
    ids=["resolution", "tone", "tilt", "photo"],
)
@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_likelihood_ratio_is_robust_to_query_alteration(references, tmp_path, alter):
    images = [make_signature(WRITER, 20), make_signature(WRITER, 20, "skilled")]
    files = [
        save_image(i, tmp_path / f"{n}.png") for n, i in enumerate([*images, *map(alter, images)])
    ]
    scores = [query.score for query in bench.verify(references=references, queries=files).queries]
    assert scores[2:] == pytest.approx(scores[:2], abs=(scores[0] - scores[1]) / 4)


@pytest.mark.slow
def test_enrol_excludes_reference_of_another_writer(references, tmp_path):
    random_forgery = save_image(make_signature(102), references / "other.png")
    assert list(bench.Model().enrol(references).why_unused) == [str(random_forgery)]


@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_references_without_consensus_are_enrolled_and_accept_no_stranger(tmp_path):
    files = [save_image(make_signature(102 + n), tmp_path / f"{n}.png") for n in range(7)]
    member = save_image(make_signature(102, 1), tmp_path / "member.png")
    model = bench.Model()
    result = model.enrol(files[:4]).verify([*files[4:], member])
    assert len(result.references) == 4
    assert not any(query.accepted for query in result.queries[:-1])
    upper_bound = load_bundled_rule().regression.bounds[3, 1]
    assert 1 < result.queries[-1].likelihood_ratio < upper_bound / 4
    assert all(VARIABLE_REFERENCES in query.reasons for query in result.queries)
    with pytest.raises(bench.InputError, match="do not agree"):
        model.enrol(files[2:4])


@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_change_of_pen_weakens_evidence_without_rejecting_writer(references, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from training.any_source.simulation import redraw_with_marker

    random = np.random.default_rng(0)
    images = [make_signature(WRITER, 20), make_signature(WRITER, 20, "skilled")]
    images += [redraw_with_marker(image, 7, random) for image in images]
    files = [save_image(image, tmp_path / f"{n}.png") for n, image in enumerate(images)]
    genuine, _, marker, forged_marker = bench.verify(None, references, files).queries
    assert 0 < marker.score < genuine.score
    assert not forged_marker.accepted


@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_calibrate_defaults_to_built_in_rule(references, tmp_path, cli):
    write_scans(tmp_path / "local", writers=range(6), counts=(4, 2))
    assert "a model of any-source" in cli("calibrate", "--data", "local", "--out", "calibrated").out
    save_image(make_signature(WRITER, 20), tmp_path / "query.png")
    command = ["verify", "--model", "calibrated", "--reference", references, "--json", "query.png"]
    result = json.loads(cli(*command).out)
    assert (result["dataset"], result["operating"]["writers"]) == ("local", 6)
    assert result["operating"]["intervals"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_box_selects_one_signature_on_page(references, tmp_path, cli):
    genuine_image, other_image = make_signature(WRITER, 20), make_signature(102)
    page = np.full((1400, 1400), np.median(genuine_image), np.uint8)
    for image, start in ((genuine_image, 100), (other_image, 800)):
        page[start : start + len(image), start : start + image.shape[1]] = image
    save_image(page, tmp_path / "page.png")
    command = ["verify", "page.png", "--reference", references]
    assert cli(*command).out.startswith("accept")
    assert cli(*command, "--box", "100,100,{1},{0}".format(*genuine_image.shape)).out.startswith(
        "accept"
    )
    assert cli(*command, "--box", "750,750,650,650", code=1).out.startswith("reject")
    assert "X,Y,W,H" in cli(*command, "--box", "1,2", code=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_bundled_weights_generalise_to_unseen_real_writers(real_data):
    model, scores = bench.Model(), []
    for writer in range(81, 87):
        directory = real_data / f"BHSig260-Hindi/{writer:03}"
        genuine, forged = (sorted(directory.glob(f"*-{kind}-*")) for kind in "GF")
        result = model.enrol(genuine[:5]).verify(genuine[5:9] + forged[:4])
        scores.append([query.score for query in result.queries])
    genuine, forged = (half.ravel() for half in np.hsplit(np.array(scores), 2))
    assert roc.compute_eer(genuine, forged) < 9
    assert roc.compute_cllr(genuine, forged) < 0.4


@pytest.mark.slow
def test_run_rejects_development_writers(real_data, cli):
    command = ["run", "--method", "any-source", "--protocol", "wd", "--writers", "1-3"]
    assert "has learned" in cli(*command, "--data", real_data / "CEDAR-sample", code=2).err
