"""`verify` never accepts a query if its inputs are unreliable."""

import json

import cv2
import numpy as np
import pytest
from helpers import make_signature, save_image, write_scans

import bench
from bench.ink import estimate_paper_level, scale_image
from bench.methods.stroke.verifier import StrokeSvm
from bench.preprocessing.corruptions import corrupt_image
from bench.results.systems import load_systems

WRITER = 101
EXPECTED_VERDICTS = ["accept"] * 4 + ["reject"] * 4  # of the fixture `queries`

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    data = "synthetic[writers=16,genuine=7,skilled=4]"
    return bench.train("stroke[network=false]", data, tmp_path_factory.mktemp("m") / "m").directory


def save_signatures(
    directory, numbers, writer=WRITER, kind="genuine", transform=lambda image: image
):
    return [
        save_image(transform(make_signature(writer, n, kind)), directory / f"{writer}-{n}.png")
        for n in numbers
    ]


@pytest.fixture
def references(tmp_path):
    return save_signatures(tmp_path / "references", range(1, 6))


@pytest.fixture
def queries(tmp_path):
    return save_signatures(tmp_path / "a", range(20, 24)) + save_signatures(
        tmp_path / "b", range(4), kind="skilled"
    )


def get_verdicts(model, references, queries):
    return [query.verdict for query in bench.verify(model, references, queries).queries]


def test_exit_code_is_0_only_if_all_queries_are_accepted(model, references, queries, cli):
    command = ["verify", "--model", model, "--reference", "references", "--json"]
    (good,) = json.loads(cli(*command, queries[0]).out)["queries"]
    assert (good["verdict"], good["accepted"], len(good["reasons"])) == ("accept", True, 1)
    for other, verdict in ((queries[-1], "reject"), (references[0], "undecided")):
        _, bad = json.loads(cli(*command, queries[0], other, code=1).out)["queries"]
        assert (bad["verdict"], bad["accepted"]) == (verdict, False)


def test_unmarked_queries_get_expected_verdicts(model, references, queries):
    assert get_verdicts(model, references, queries) == EXPECTED_VERDICTS


@pytest.mark.parametrize("corruption", ["box", "line", "edge", "light"])
def test_form_marks_do_not_change_verdicts(model, tmp_path, references, queries, corruption):
    def add_form_marks(image):
        return corrupt_image(image, corruption, 1)

    save_signatures(tmp_path / "references", range(1, 6), transform=add_form_marks)
    save_signatures(tmp_path / "a", range(20, 24), transform=add_form_marks)
    save_signatures(tmp_path / "b", range(4), kind="skilled", transform=add_form_marks)
    assert get_verdicts(model, references, queries) == EXPECTED_VERDICTS


@pytest.mark.parametrize(
    "name", ["forged-01.png", "H-S-1-F-01.png", "cf-001-01.png", "AnnFake.png"]
)
@pytest.mark.usefixtures("no_copy_search")
def test_file_named_as_forgery_is_never_enrolled(model, tmp_path, references, queries, name):
    forgery = save_image(make_signature(WRITER, 9, "skilled"), tmp_path / "references" / name)
    result = bench.verify(model, tmp_path / "references", queries)
    assert result.why_unused == {str(forgery): "its name says forged"}
    with pytest.raises(bench.InputError, match="says that it is forged"):
        bench.verify(model, forgery, queries)


@pytest.mark.usefixtures("no_copy_search")
def test_reference_of_another_writer_is_reported_and_does_not_change_verdicts(
    model, tmp_path, references, queries
):
    random_forgeries = [
        save_signatures(tmp_path / "references", [1], writer)[0] for writer in (102, 103, 104)
    ]
    mixed = bench.verify(model, [random_forgeries[0], *references[:4]], queries)
    assert mixed.why_unused == {str(random_forgeries[0]): "it disagrees with the other references"}
    assert mixed.queries == bench.verify(model, references[:4], queries).queries
    with pytest.raises(bench.InputError, match="do not agree"):
        bench.verify(model, [*random_forgeries, references[0]], queries)


@pytest.mark.usefixtures("no_copy_search")
def test_reference_selection_is_independent_of_input_order(model, tmp_path, queries):
    files = save_signatures(tmp_path / "many", range(1, 15))
    used = bench.verify(model, files, queries[0]).references
    assert len(used) == 12
    assert set(used) == set(bench.verify(model, files[::-1], queries[0]).references)


def rotate_image(image, degrees):
    sheet = np.pad(image, 60, constant_values=estimate_paper_level(image))
    rotation = cv2.getRotationMatrix2D((sheet.shape[1] / 2, len(sheet) / 2), degrees, 1)
    return cv2.warpAffine(sheet, rotation, sheet.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def crop_image(image):
    columns = np.flatnonzero((image < 150).any(axis=0))
    return image[:, columns[0] + len(columns) // 10 :]


def test_copy_of_reference_is_never_accepted(model, tmp_path, references):
    image = make_signature(WRITER, 2)
    copies = [
        image,
        rotate_image(image, 6),
        rotate_image(image, -15),
        scale_image(image, 1.7),
        crop_image(image),
    ]
    files = [save_image(copy, tmp_path / f"{n}.jpg", quality=85) for n, copy in enumerate(copies)]
    for query in bench.verify(model, references, files).queries:
        assert (query.accepted, query.copy_of) == (False, str(references[1]))


def simulate_felt_pen(image):
    thick = cv2.erode(scale_image(image, 2), np.ones((7, 7), np.uint8))
    return np.where(thick < 160, 0, 255).astype(np.uint8)


@pytest.mark.usefixtures("no_copy_search")
def test_domain_shift_gives_undecided_until_model_is_calibrated(model, tmp_path, cli):
    references = save_signatures(tmp_path / "references", range(1, 5), transform=simulate_felt_pen)
    queries = save_signatures(tmp_path / "queries", range(20, 24), transform=simulate_felt_pen)
    output = cli("verify", "--model", model, "--reference", "references", "queries", code=1).out
    assert "accept" not in output
    assert "undecided" in output
    assert "bench calibrate" in output
    assert "%" not in output

    for writer in range(201, 209):
        for kind, count in (("genuine", 6), ("skilled", 2)):
            save_signatures(
                tmp_path / f"source/{writer}/{kind}", range(count), writer, kind, simulate_felt_pen
            )
    cli("calibrate", "--model", model, "--data", "source", "--out", "calibrated")
    result = bench.verify("calibrated", references, queries)
    assert (result.familiar, result.dataset) == (True, "source")
    assert sum(query.accepted for query in result.queries) >= 3


@pytest.mark.usefixtures("no_copy_search")
def test_rates_lie_within_their_intervals(model, references, queries):
    point = bench.verify(model, references, queries).operating
    assert set(point.intervals) == {"frr", "far_skilled", "far_random"}
    for name, (low, high) in point.intervals.items():
        assert low <= getattr(point, name) < high


def test_stroke_svm_threshold_decreases_with_reference_count(tmp_path):
    thresholds = [StrokeSvm().get_threshold(references, 20) for references in (1, 3, 10)]
    assert thresholds == sorted(set(thresholds), reverse=True)
    write_scans(tmp_path / "scans")
    bench.run(
        "stroke[network=false]",
        "wd[learn=1,references=1]",
        data=tmp_path / "scans",
        runs=1,
        out=tmp_path,
    )
    (system,) = [s for s in load_systems(tmp_path) if s.labels[3] == "stroke-svm"]
    assert system.verifier.threshold == StrokeSvm().get_threshold(1, 3)
