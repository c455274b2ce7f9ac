"""Registration on drawn documents: the ink and rotation that it finds, and what it leaves alone."""

import json
import math
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import make_signature, save_image
from PIL import Image

import bench
from bench.data.size_normalisation import measure_ink_radius
from bench.ink import find_ink, scale_image
from bench.model_format.operating_point import OperatingPoint
from bench.preprocessing.decoding import read_grayscale
from bench.preprocessing.stage import RefusedPage, clean_page
from bench.registration.line_stubs import erase_line_stubs
from bench.registration.references import register_references
from bench.registration.registration import register_scan
from bench.registration.scan import Registration, Scan
from bench.verification.input_files import SignatureReader
from bench.verification.verdicts import NO_RESEMBLANCE, DecisionRule

SCANS = Path(__file__).with_name("scans")  # drawn; every page holds the ink of upright.png
REFERENCES = [read_grayscale(path) for path in sorted(SCANS.glob("references/*"))]
UPRIGHT = read_grayscale(SCANS / "upright.png")
OTHER_SIGNATURES = [255 - find_ink(make_signature(writer)) for writer in (2, 3)]


@pytest.fixture(scope="module")
def template():
    return register_references([Scan.from_image(image) for image in REFERENCES])[1]


@pytest.fixture(scope="module")
def signer():
    return bench.Model().enrol(SCANS / "references")


def rotate_image(image, degrees):
    picture = Image.fromarray(image).rotate(degrees, Image.BICUBIC, expand=True, fillcolor=255)
    return np.array(picture)


def make_page(*images):
    page = np.full((700, 900), 255, np.uint8)
    for image, (x, y) in zip(images, [(60, 40), (560, 440), (60, 440)], strict=False):
        page[y : y + len(image), x : x + image.shape[1]] = image
    return page


@pytest.mark.parametrize(
    ("name", "box", "rotation"),
    [
        ("cheque-genuine.png", (1316, 774, 200, 140), 0),
        ("letter-sideways.png", (1236, 1334, 140, 200), 90),
        ("neighbour.jpg", (26, 36, 200, 140), 0),
        ("table.jpg", (206, 186, 200, 140), 0),
    ],
)
@pytest.mark.slow
def test_signature_on_document_is_located_and_accepted(signer, name, box, rotation):
    (query,) = signer.verify(SCANS / name).queries
    assert (query.verdict, query.rotation) == ("accept", rotation)
    assert query.box == pytest.approx(box, abs=8)


@pytest.mark.slow
def test_page_without_the_writer_is_rejected_with_that_reason(signer):
    (query,) = signer.verify(SCANS / "cheque-impostor.png").queries
    assert (query.verdict, query.reasons[-1]) == ("reject", NO_RESEMBLANCE)


@pytest.mark.parametrize("degrees", [20, 90, 137, 180, -60])
def test_rotation_is_measured_and_undone(template, degrees):
    found = register_scan(Scan.from_image(rotate_image(UPRIGHT, degrees)), template)
    assert found.rotation == pytest.approx(degrees, abs=4)
    if degrees % 90 == 0:
        assert np.array_equal(found.page.image[found.page.image < 255], UPRIGHT[UPRIGHT < 255])
    assert find_ink(found.page.image).shape == pytest.approx(find_ink(UPRIGHT).shape, abs=8)


def test_clean_crops_reach_the_model_unchanged():
    for writer in (1, 2, 3):
        scans = [Scan.from_image(make_signature(writer, number)) for number in range(3)]
        references, template = register_references(scans)
        assert all(found.page is scan.page for found, scan in zip(references, scans, strict=True))
        for query in (make_signature(writer, 9, "skilled"), make_signature(writer + 1)):
            assert register_scan(Scan.from_image(query), template).page.image is query


def test_slight_rotation_and_extra_stroke_are_not_corrected(template):
    underlined = np.pad(UPRIGHT, ((0, 40), (0, 0)), constant_values=255)
    cv2.ellipse(underlined, (115, 205), (95, 25), 0, 200, 340, 20, 3, cv2.LINE_AA)
    for query in (rotate_image(UPRIGHT, 8), underlined):
        assert register_scan(Scan.from_image(query), template).page.image is query


def test_line_stubs_are_erased_and_strokes_kept():
    scan = np.pad(UPRIGHT, ((0, 0), (90, 90)), constant_values=255)
    strokes = scan < 100
    scan[78:80] = 0
    cleaned = np.where(cv2.dilate(strokes.view(np.uint8), np.ones((13, 13))), scan, np.uint8(255))
    result = erase_line_stubs(scan, cleaned)
    stub_areas = [np.count_nonzero((image < 50) & ~strokes) for image in (cleaned, result)]
    assert stub_areas[1] < stub_areas[0] / 2
    assert np.mean(result[strokes] < 100) > 0.99


def test_box_overrides_the_search(template):
    image = read_grayscale(SCANS / "neighbour.jpg")
    whole = register_scan(Scan.from_image(image, (0, 0, 442, 212)), template)
    assert np.array_equal(whole.page.image, image)
    assert not register_scan(
        Scan.from_image(image, (250, 0, 192, 212)), template
    ).resembles_references


def test_references_are_brought_to_the_commonest_orientation():
    angles = [70, 0, 180, 0]
    scans = [Scan.from_image(rotate_image(*pair)) for pair in zip(REFERENCES, angles, strict=False)]
    scans.append(Scan.from_image(read_grayscale(SCANS / "neighbour.jpg")))
    references, _ = register_references(scans)
    assert [found.rotation for found in references] == pytest.approx([*angles, 0], abs=5)
    assert references[-1].page.box == pytest.approx((26, 36, 200, 140), abs=8)


@pytest.mark.slow
def test_recurring_piece_is_enrolled_and_only_similar_pieces_count_as_tries():
    pages = [
        make_page(OTHER_SIGNATURES[0], REFERENCES[0]),
        make_page(UPRIGHT, REFERENCES[1], OTHER_SIGNATURES[1]),
    ]
    (first, second), _ = register_references([Scan.from_image(page) for page in pages])
    assert first.page.box[:2] == pytest.approx((580, 455), abs=15)
    assert second.candidate_count == 2


@pytest.mark.slow
def test_unsigned_page_is_still_refused(template):
    page = cv2.putText(make_page()[:200], "Signature of the applicant", (40, 120), 0, 1.5, 0, 2)
    with pytest.raises(RefusedPage, match="unsigned"):
        register_scan(Scan.from_image(page), template)


@pytest.mark.slow
def test_rotated_copy_on_page_is_undecided(signer, tmp_path):
    page = make_page(OTHER_SIGNATURES[0], rotate_image(REFERENCES[0], 125)[:260])
    (query,) = signer.verify(save_image(page, tmp_path / "page.png")).queries
    assert (query.verdict, Path(query.copy_of).name) == ("undecided", "1.png")


def test_tries_weaken_only_evidence_for_the_writer():
    single = Registration(clean_page(UPRIGHT))
    several = single._replace(candidate_count=4)
    ratio_rule = DecisionRule(bench.Model().operating[4], -4, [])
    assert ratio_rule.make_verdict(
        "", several, math.log(20), None
    ).likelihood_ratio == pytest.approx(5)
    assert ratio_rule.make_verdict("", several, -0.5, None).score == -0.5
    threshold_rule = DecisionRule(OperatingPoint(5, 1.0, 0, 0, 0, 0, 0, 0, 0), -1, [])
    cases = [(single, 1.1), (several, 1.1), (several, 3.0)]
    verdicts = [threshold_rule.make_verdict("", *case, None) for case in cases]
    assert [each.verdict for each in verdicts] == ["accept", "undecided", "accept"]
    assert [each.score for each in verdicts] == [1.1, 1.1, 3.0]


def test_small_signature_is_too_coarse_only_with_a_thin_pen(tmp_path):
    reader = SignatureReader(1.2 * measure_ink_radius(UPRIGHT), 0.8 * clean_page(UPRIGHT).pen)
    coarse = save_image(scale_image(UPRIGHT, 0.5), tmp_path / "coarse.png")
    small, message = reader.read_queries([str(SCANS / "upright.png"), str(coarse)], None)
    assert isinstance(small, Registration)
    assert message.startswith("too coarse")


@pytest.mark.slow
def test_text_json_and_csv_name_box_and_rotation(cli):
    save_image(rotate_image(UPRIGHT, 90), Path("query.png"))
    save_image(REFERENCES[0], Path("people/ann/1.png"))
    command = ["verify", "query.png", "--reference", "people/ann"]
    (query,) = json.loads(cli(*command, "--json").out)["queries"]
    assert query["box"] == pytest.approx([16, 15, 140, 202], abs=4)
    assert query["rotation"] == pytest.approx(90, abs=5)
    box = ",".join(map(str, query["box"]))
    assert f"box {box}, rotation {query['rotation']}°" in cli(*command).out
    Path("claims.csv").write_text("writer,path\nann,query.png")
    cli("verify", "--people", "people", "--claims", "claims.csv", "--to", "out.csv")
    assert pd.read_csv("out.csv").loc[0, ["box", "rotation"]].tolist() == [box, query["rotation"]]
