"""Behaviour specific to `stroke` and `stroke-svm`, on generated polylines."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from bench.data.images import Images
from bench.errors import InputError
from bench.interfaces import Context, Enrolment, Trials
from bench.methods.common.point_matching import PointSpace
from bench.methods.common.skeleton import thin_ink
from bench.methods.hog import Hog
from bench.methods.stroke.kernel import RIDGE, NegativePool, compute_kernel
from bench.methods.stroke.layout import PART_COLUMNS, get_points
from bench.methods.stroke.matching import compute_match_costs, prepare_points
from bench.methods.stroke.method import Stroke
from bench.methods.stroke.pen_line import MARGIN, MAX_STROKE_WIDTH, trace_line
from bench.methods.stroke.verifier import StrokeSvm, select_pool_rows

WRITER_COUNT, IMAGES_PER_WRITER = 4, 6


def draw_polyline(writer, sample=0, paper=250):
    knots = np.random.default_rng(writer).uniform((20, 20), (220, 120), (9, 2))
    knots += np.random.default_rng([writer, sample]).normal(0, 2, knots.shape)
    image = np.full((140, 240), paper, np.uint8)
    cv2.polylines(image, [knots.astype(np.int32)], False, paper // 5, 3)
    return image


def describe_images(extractor, *images):
    return np.stack([extractor.describe(image) for image in images])


@pytest.fixture(scope="module")
def extractor():
    return Stroke().fit(None, Context(device="cpu", precision="float32"))


@pytest.fixture(scope="module")
def features(extractor):
    images = [
        draw_polyline(writer, sample)
        for writer in range(WRITER_COUNT)
        for sample in range(IMAGES_PER_WRITER)
    ]
    return describe_images(extractor, *images)[np.newaxis]


def make_enrolment(extractor, features, writer_count, reference_count):
    """The references of the first `writer_count` are also the negatives."""
    rows = np.arange(WRITER_COUNT * IMAGES_PER_WRITER).reshape(WRITER_COUNT, IMAGES_PER_WRITER)[
        :writer_count, :reference_count
    ]
    return Enrolment(
        features=features,
        writer_ids=np.arange(WRITER_COUNT).repeat(IMAGES_PER_WRITER),
        references=list(rows),
        negatives=np.random.default_rng(0).permutation(rows.ravel()),
        images=Images([]),
        extractor=extractor,
        seed=0,
    )


def make_trials(features, writer_count):
    """Pair each writer with every writer's last sample, which is never a reference."""
    claimed, signed = np.indices((writer_count, writer_count)).reshape(2, -1)
    return Trials(
        features[:, IMAGES_PER_WRITER - 1 :: IMAGES_PER_WRITER], Images([]), claimed, signed
    )


@pytest.mark.slow
def test_resnet_stages_match_timm():
    import timm
    import torch

    from bench.methods.stroke.resnet import ResNetStages, load_grayscale_weights
    from bench.methods.stroke.weights import MODEL_NAME, fetch_weights_file

    options = {"in_chans": 1, "features_only": True, "out_indices": (1, 2, 3)}
    source = {"file": str(fetch_weights_file())}
    expected = timm.create_model(MODEL_NAME, True, pretrained_cfg_overlay=source, **options)
    actual, pixels = (
        ResNetStages(load_grayscale_weights(fetch_weights_file()), torch.float32),
        torch.randn(1, 1, 64, 96),
    )
    with torch.no_grad():
        torch.testing.assert_close(actual(pixels), expected.eval()(pixels), atol=1e-3, rtol=1e-3)


def test_background_cache_is_keyed_by_negatives(extractor, features):
    def score_query(features):
        return StrokeSvm().enrol(make_enrolment(extractor, features, WRITER_COUNT, 3))(
            make_trials(features, 1)
        )

    changed = features.copy()
    changed[:, IMAGES_PER_WRITER] = features[:, 5]  # a negative, now much like the query
    first, other, again = score_query(features), score_query(changed), score_query(features)
    assert first == again
    assert other < first


def test_thin_ink_matches_scikit_image():
    from skimage import morphology

    ink = trace_line(draw_polyline(0), binarise=False).ink
    assert np.array_equal(thin_ink(ink), np.flatnonzero(morphology.thin(ink)))


def test_features_are_invariant_to_paper_level_and_margins(extractor):
    original, darker, padded = describe_images(
        extractor,
        draw_polyline(0),
        draw_polyline(0, paper=180),
        np.pad(draw_polyline(0), ((70, 3), (9, 120)), mode="edge"),
    )
    np.testing.assert_allclose(darker, original, atol=1e-4)
    np.testing.assert_allclose(padded, original, atol=1e-4)


@pytest.mark.parametrize("binarise", [False, True])
def test_features_are_invariant_to_ink_tone_only_with_binarise(binarise):
    extractor = Stroke(network=False, binarise=binarise).restore({}, Context())
    dark, pale = describe_images(extractor, draw_polyline(0), draw_polyline(0).clip(120))
    assert len(dark) == PART_COLUMNS["turns"].stop
    assert np.array_equal(dark, pale) == binarise


def test_trace_line_downscales_wide_strokes():
    large = draw_polyline(0).repeat(10, axis=0).repeat(10, axis=1)
    assert MAX_STROKE_WIDTH / 2 < trace_line(large, binarise=False).width < 1.5 * MAX_STROKE_WIDTH


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (1, 40_000), (500, 1), (300, 300)])
def test_degenerate_ink_gives_finite_features(extractor, shape):
    vector = describe_images(extractor, np.pad(np.zeros(shape, np.uint8), 5, constant_values=255))[
        0
    ]
    assert len(vector) == PART_COLUMNS["points"].stop
    assert np.isfinite(vector).all()


def test_missing_weights_error_suggests_network_false(monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise OSError("no connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with pytest.raises(InputError, match=r"no connection.*network=false"):
        Stroke().side_files()


@pytest.mark.parametrize("in_pool", [False, True])
def test_shared_inverse_matches_per_writer_solution(in_pool):
    points = np.random.default_rng(0).normal(size=(20, 5))
    owners = np.arange(5).repeat(4)
    first = 0 if in_pool else 4
    pool = NegativePool(points[first:])
    excluded = np.flatnonzero(owners[first:] == 0)
    _, svm = pool.fit_writers([points[8:11], points[:4]], [np.arange(0), excluded])

    def refit_svm(rows):
        system = compute_kernel(points[rows], points[rows]) + RIDGE * np.eye(len(rows))
        return compute_kernel(points, points[rows]) @ np.linalg.solve(system, owners[rows] == 0)

    outputs = compute_kernel(points, points[:4]) @ svm.reference_weights
    outputs += pool.compute_kernel(points) @ svm.pool_weights
    np.testing.assert_allclose(outputs, refit_svm(np.arange(20)), atol=1e-5)
    leave_one_out = [refit_svm(np.delete(np.arange(20), row))[row] for row in range(4)]
    np.testing.assert_allclose(svm.leave_one_out, leave_one_out, atol=1e-5)


def test_match_costs_equal_half_minimum_squared_distances(features):
    points = get_points(features[0])
    points = prepare_points(PointSpace.fit(points[..., 2:]), points[:7])
    offsets = points[:5, None, :, None, :-2] - points[None, 5:, None, :, :-2]
    expected = np.square(offsets).sum(axis=4).min(axis=3) / 2
    np.testing.assert_allclose(compute_match_costs(points[:5], points[5:]), expected, atol=1e-4)


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("reference_count", [1, 2, 5])
@pytest.mark.parametrize("writer_count", [2, WRITER_COUNT])
def test_true_writer_scores_highest(extractor, features, writer_count, reference_count, network):
    if not network:
        extractor = Stroke(network=False).restore({}, Context())
        features = features[..., : PART_COLUMNS["turns"].stop]
    scorer = StrokeSvm().enrol(make_enrolment(extractor, features, writer_count, reference_count))
    scores = scorer(make_trials(features, writer_count)).reshape(writer_count, writer_count)
    assert scores.argmax(axis=1).tolist() == list(range(writer_count))


def test_scores_are_independent_of_other_enrolled_writers(extractor, features):
    enrolment = make_enrolment(extractor, features, WRITER_COUNT, 3)
    single_writer = replace(enrolment, references=enrolment.references[:1])
    expected = StrokeSvm().enrol(enrolment)(make_trials(features, WRITER_COUNT))
    np.testing.assert_allclose(
        StrokeSvm().enrol(single_writer)(make_trials(features, 1)), expected[:1], atol=1e-3
    )


def test_identical_images_give_finite_scores(extractor, features):
    copies = features[:, np.zeros(WRITER_COUNT * IMAGES_PER_WRITER, int)]
    scorer = StrokeSvm().enrol(make_enrolment(extractor, copies, 2, 3))
    assert np.isfinite(scorer(make_trials(features, 2))).all()
    assert np.isfinite(scorer(make_trials(copies, 2))).all()


def test_point_matching_depends_on_extractor_not_vector_width(features):
    without_network = Stroke(network=False).restore({}, Context())
    wide, narrow = (
        StrokeSvm().enrol(make_enrolment(without_network, vectors, WRITER_COUNT, 3))(
            make_trials(vectors, WRITER_COUNT)
        )
        for vectors in (features, features[..., : PART_COLUMNS["turns"].stop])
    )
    np.testing.assert_allclose(wide, narrow, atol=1e-6)


def test_differences_finds_nearest_reference_and_added_stroke(extractor):
    reference = draw_polyline(0)
    query = cv2.circle(np.pad(reference, ((0, 0), (0, 40)), mode="edge"), (245, 70), 18, 50, 3)
    differences = extractor.differences(
        Images.of([draw_polyline(1), reference, draw_polyline(2)]), query
    )
    assert differences.nearest == 1
    x, y = differences.query.points[differences.query.costs.argmax()] - MARGIN
    rows, columns = np.nonzero(query < 128)
    assert np.hypot(x + columns.min() - 245, y + rows.min() - 70) < 24


def test_differences_raises_without_network():
    with pytest.raises(NotImplementedError):
        Stroke(network=False).restore({}, Context()).differences(
            [draw_polyline(0)], draw_polyline(0)
        )


def test_select_pool_rows_keeps_complete_writers(extractor, features):
    enrolment = make_enrolment(extractor, features, WRITER_COUNT, 3)
    owners = enrolment.writer_ids[select_pool_rows(enrolment, 6)]
    assert np.unique(owners, return_counts=True)[1].tolist() == [3, 3]


def test_stroke_svm_rejects_settings_without_inputs_or_cues():
    assert StrokeSvm().declines(Stroke(network=False)) is None
    assert StrokeSvm().declines(Hog())
    assert StrokeSvm(svm=0, distance=0).declines(Stroke(network=False))
    with pytest.raises(InputError, match="at least one"):
        StrokeSvm(svm=0, distance=0, matching=0).check()
