"""`stroke-net` on the synthetic set, with a short training."""

import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import torch
from helpers import TINY_DATASET, WD, make_learning_set, make_signature, save_image
from scipy.stats import spearmanr

import bench
from bench import Context, Images, InputError
from bench.interfaces import Enrolment, Trials, group_indices
from bench.methods.stroke.method import Stroke
from bench.methods.stroke.verifier import StrokeSvm
from bench.methods.stroke_net import fitting, training
from bench.methods.stroke_net.cues import ShapeCue, _distort_batch, _sample_bilinear
from bench.methods.stroke_net.extractor import StrokeNetExtractor
from bench.methods.stroke_net.fusion_fit import fit_fusion
from bench.methods.stroke_net.held_out import HeldOutWriter, draw_references
from bench.methods.stroke_net.matching import PairCosts, compute_point_costs
from bench.methods.stroke_net.method import StrokeNet
from bench.methods.stroke_net.random_forgery import RandomForgeryCheck
from bench.methods.stroke_net.verifier import StrokeFusion
from bench.reports.report import Report

METHOD = StrokeNet(effort=0.15)
TEST_WRITERS = range(21, 25)
# The dtype and shape of each array that `state` returned at commit e544196 (release 0.1.0).
RELEASE_0_1_0_STATE = Path(__file__).with_name("state_0_1_0.json")


class Fit(NamedTuple):
    extractor: StrokeNetExtractor
    epochs: list
    events: list  # in order, the writers of each batch (sets) and of the fusion's fit (a list)


@pytest.fixture(scope="module")
def fit():
    events, learning, context = [], make_learning_set(10, 5, forged=3), Context(device="cpu")
    compute_loss = training._compute_batch_loss

    def record_batch(cue, features, writers, forged):
        events.append(set(writers.tolist()))
        return compute_loss(cue, features, writers, forged)

    def record_fusion_fit(scored, *arguments):
        events.append([learning.writers[draw.writer.rows[0]] for draw, _ in scored])
        return fit_fusion(scored, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_compute_batch_loss", record_batch)
        patch.setattr(fitting, "fit_fusion", record_fusion_fit)
        return Fit(METHOD.fit(learning, context), context.epochs, events)


@pytest.fixture(scope="module")
def get_inputs(fit):
    """`make_inputs` for the fitted extractor, memoised."""
    return cache(partial(make_inputs, fit.extractor))


def make_inputs(extractor, references, transform=np.asarray):
    """Unseen writers, each against two more genuine signatures and two forgeries."""
    gallery = Images.of(
        transform(make_signature(w, n + 1)) for w in TEST_WRITERS for n in range(references)
    )
    kinds = [(9, "genuine"), (10, "genuine"), (1, "skilled"), (2, "skilled")]
    queries = Images.of(transform(make_signature(w, *kind)) for w in TEST_WRITERS for kind in kinds)
    negatives = make_learning_set(10, 5)
    owners = np.arange(len(TEST_WRITERS)).repeat(references)
    enrolment = Enrolment(
        features=extractor.extract(gallery + negatives.images),
        writer_ids=np.concatenate([owners, negatives.writers + len(TEST_WRITERS)]),
        references=[rows for _, rows in group_indices(owners)],
        negatives=len(gallery) + np.arange(len(negatives.writers)),
        images=gallery + negatives.images,
        extractor=extractor,
        seed=0,
    )
    rows = np.arange(len(queries))
    return enrolment, Trials(extractor.extract(queries), queries, rows // 4, rows)


@pytest.mark.slow
def test_fusion_is_fitted_on_writers_held_out_from_cue_training(fit):
    events = fit.events
    (fusion_index,) = (number for number, event in enumerate(events) if isinstance(event, list))
    held_out = set(events[fusion_index])
    assert len(held_out) == 2
    assert set().union(*events[:fusion_index]) == set(range(10)) - held_out
    assert set().union(*events[fusion_index + 1 :]) == set(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("references", [1, 2, 8])
def test_fusion_verifies_unseen_writers_independently(get_inputs, references):
    enrolment, trials = get_inputs(references)
    scores = StrokeFusion().enrol(enrolment)(trials).reshape(-1, 2, 2)
    assert (scores[:, 0].mean(axis=1) > scores[:, 1].mean(axis=1)).all()
    scorer = StrokeFusion().enrol(replace(enrolment, references=enrolment.references[:1]))
    one = replace(trials, writers=np.array([0]), queries=np.array([1]))
    assert scorer(one)[0] == pytest.approx(scores[0, 0, 1], abs=1e-2)


@pytest.mark.slow
def test_every_cue_reduces_loss_and_ranks_unseen_forgeries(fit, get_inputs):
    extractor = fit.extractor
    for cue in range(1, 5):
        losses = [epoch["loss"] for epoch in fit.epochs if epoch["trial"] == cue]
        assert losses[-1] < 0.6 * losses[0]
    enrolment, trials = get_inputs(4)
    gallery, queries = (
        extractor.unpack_vectors(part.features[0]).cues[:16] for part in (enrolment, trials)
    )
    by_writer = zip(np.split(gallery, 4), np.split(queries, 4), strict=True)
    costs = [extractor.learned.compute_costs(*pair).total for pair in by_writer]
    genuine, forged = np.split(np.array(costs), 2, axis=3)
    assert (genuine < forged).mean() > 0.8


@pytest.mark.slow
def test_fusion_falls_back_to_stroke_ranking_on_novel_scans(fit, get_inputs):
    def simulate_marker_pen(image):
        thick = cv2.erode(cv2.resize(image, None, fx=2, fy=2), np.ones((5, 5), np.uint8))
        return np.where(thick < 150, 0, 255).astype(np.uint8)

    def compute_rank_correlation(verifier, transform):
        enrolment, trials = get_inputs(3, transform)
        stroke = StrokeSvm().enrol(replace(enrolment, extractor=fit.extractor.stroke))
        return spearmanr(verifier.enrol(enrolment)(trials), stroke(trials)).statistic

    assert compute_rank_correlation(StrokeFusion(), simulate_marker_pen) == pytest.approx(
        1, abs=1e-9
    )
    assert compute_rank_correlation(StrokeFusion(guard=False), simulate_marker_pen) < 0.999
    assert compute_rank_correlation(StrokeFusion(), np.asarray) < 0.999


@pytest.mark.slow
def test_differences_assigns_highest_cost_to_added_stroke(fit):
    reference = make_signature(21, 1)
    query = cv2.circle(reference.copy(), (180, 28), 18, 40, 2)
    differences = fit.extractor.differences(Images.of([make_signature(22, 1), reference]), query)
    assert differences.nearest == 1
    x, y = differences.query.points[differences.query.costs.argmax()]
    rows, columns = np.nonzero(query < 128)
    assert np.hypot(x - 8 + columns.min() - 180, y - 8 + rows.min() - 28) < 24


def make_scored_draws(skilled_effects, random_effects):
    """Draws of 12 writers. Each cue's cost is noise plus its given effect for the query's kind."""
    rng = np.random.default_rng(0)
    kinds = np.repeat(["genuine", "skilled", "random"], 10)
    effects = np.outer(skilled_effects, kinds == "skilled") + np.outer(
        random_effects, kinds == "random"
    )
    tables = effects[:, None] + rng.normal(size=(12, len(effects), 10, 30))
    writers = [HeldOutWriter(np.arange(30), kinds, PairCosts(table, table)) for table in tables]
    return [(draw, rng.normal(0, 0.3, len(draw.queries))) for draw in draw_references(writers, 0)]


@pytest.mark.parametrize(
    ("effect", "far", "frr"), [(10.5, 0.02, 0.02), (30, 0, 0), (0, 0.95, 0.05)]
)
def test_random_forgery_check_meets_far_and_frr_targets(effect, far, frr):
    scored = make_scored_draws(skilled_effects=[0], random_effects=[effect])
    check = RandomForgeryCheck.fit(["parts"], scored)
    singles = [(draw, stroke) for draw, stroke in scored if len(draw.references) == 1]
    kinds = np.concatenate([draw.kinds for draw, _ in singles])
    penalties = np.hstack(
        [check.compute_penalties(s, draw.costs.matching, gate=1) for draw, s in singles]
    )
    assert (penalties[kinds == "random"] == 0).mean() == pytest.approx(far, abs=0.015)
    assert (penalties[kinds == "genuine"] > 0).mean() == pytest.approx(frr, abs=0.012)


def test_restore_migrates_state_of_release_0_1_0():
    rng = np.random.default_rng(0)
    state = {
        key: rng.uniform(1, 2, shape).astype(dtype)
        for key, (dtype, shape) in json.loads(RELEASE_0_1_0_STATE.read_text()).items()
    }
    restored = METHOD.restore(state, Context(device="cpu"))
    assert restored.random_forgery_check is None
    assert restored.learned.preprocessing.canvas_scale == 1
    assert all(cue.comparison.image_gain == 1 for cue in restored.learned.cues.values())
    np.testing.assert_array_equal(restored.fusion.median_novelty, state["fusion/usual_strangeness"])
    head_weight = restored.learned.cues["drift"].head[1].weight.detach()
    np.testing.assert_array_equal(head_weight, state["cues/drift.judge.1.weight"])


@pytest.mark.slow
def test_restored_extractor_gives_same_scores(fit, get_inputs):
    restored = METHOD.restore(fit.extractor.state(), Context(device="cpu"))
    scores = []
    for enrolment, trials in (get_inputs(1), make_inputs(restored, 1)):
        random_forgeries = replace(trials, writers=trials.writers[::-1])
        scores.append(StrokeFusion().enrol(enrolment)(random_forgeries))
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_fit_fusion_downweights_noise_and_zeroes_inverted_cue():
    scored = make_scored_draws(skilled_effects=[2, 0, -2], random_effects=[-9, 9, 9])
    fusion = fit_fusion(scored, 12, np.ones((5, 2)))
    assert fusion.weights[1] > 0.7
    assert fusion.weights[2] < fusion.weights[1] / 4
    assert fusion.weights[3] == 0
    assert fusion.reference_counts.tolist() == [1, 2, 3, 5, 7]


@pytest.mark.parametrize("gradient", [False, True])
def test_point_costs_equal_half_minimum_squared_distances(gradient):
    references, queries = torch.randn(2, 7, 3, requires_grad=gradient), torch.randn(4, 7, 3)
    table = (references[:, None, :, None] - queries[None, :, None]).square().sum(dim=4) / 2
    actual, expected = compute_point_costs(references, queries), (table.amin(3), table.amin(2))
    torch.testing.assert_close(actual, expected)
    if gradient:
        gradients = (
            torch.autograd.grad(sum(costs).sum(), references) for costs in (actual, expected)
        )
        torch.testing.assert_close(*gradients)


def test_distort_batch_transforms_points_with_ink():
    torch.manual_seed(0)
    ink, points = torch.zeros(8, 48, 96), torch.tensor([[[70.0, 18]]]).repeat(8, 1, 1)
    ink[:, 17:20, 69:72] = 1
    moved_ink, moved = _distort_batch(ink, points, writer_count=4)
    assert (moved - points).abs().max() > 3
    assert _sample_bilinear(moved_ink[:, None], moved).min() > 0.95


@pytest.mark.slow
def test_shape_cue_creates_tensors_on_input_device():
    canvases = torch.zeros(8, 32, 64, dtype=torch.uint8, device="meta")
    points = torch.zeros(8, 96, 2, device="meta")
    cue = ShapeCue().to("meta")
    features = cue(canvases, points, points)
    assert training._compute_batch_loss(cue, features, None, None)[0].device.type == "meta"


@pytest.mark.slow
def test_insufficient_forgeries_error_suggests_stroke(tmp_path):
    summary = bench.run("stroke-net", WD, data=TINY_DATASET, out=tmp_path)
    assert set(summary.folds["status"]) == {"declined"}
    assert "use stroke" in Report(tmp_path).render_text("md")
    with pytest.raises(InputError, match=r"has 3; use stroke"):
        METHOD.fit(make_learning_set(3, 4, forged=2), Context())
    with pytest.raises(InputError, match="is stroke"):
        StrokeNet(drift=False, parts=False, pen=False, shape=False).check()


@pytest.mark.slow
def test_query_only_score_is_independent_of_claimed_writer(get_inputs):
    enrolment, trials = get_inputs(1)
    scorer = StrokeFusion(query_only=True).enrol(enrolment)
    assert (scorer(trials) == scorer(replace(trials, writers=trials.writers[::-1]))).all()
    assert len(set(scorer(trials))) == len(trials.queries)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("writers", "skilled", "verifier", "expected"),
    [
        (57, 1, None, StrokeNet),
        (56, 1, None, Stroke),
        (57, 0, None, Stroke),
        (57, 1, "stroke-svm", Stroke),
    ],
)
def test_train_selects_stroke_net_from_forty_learning_writers_with_forgeries(
    tmp_path, monkeypatch, writers, skilled, verifier, expected
):
    def raise_method_name(method, learning, context):
        raise InterruptedError(type(method).__name__)

    monkeypatch.setattr(Stroke, "fit", raise_method_name)
    monkeypatch.setattr(StrokeNet, "fit", raise_method_name)
    data = f"synthetic[writers={writers},genuine=2,skilled={skilled}]"
    with pytest.raises(InterruptedError, match=f"^{expected.__name__}$"):
        bench.train(data=data, out=tmp_path / "model", verifier=verifier)


@pytest.mark.slow
def test_saved_model_verifies_explains_and_runs_as_method(cli, tmp_path):
    data = "synthetic[writers=9,genuine=4,skilled=2]"
    cli("train", "--method", "stroke-net[effort=0.05]", "--data", data, "--out", "model")
    for number in (1, 2, 3):
        save_image(make_signature(30, number), tmp_path / f"ann/{number}.png")
    save_image(make_signature(30, 4), tmp_path / "genuine.png")
    save_image(make_signature(31, 1), tmp_path / "other.png")
    command = ["verify", "--model", "model", "--reference", "ann", "--why", "why.png"]
    lines = cli(*command, "genuine.png", "other.png", code=1).out.splitlines()
    assert float(lines[0].split()[1]) > float(lines[1].split()[1])
    assert lines[1].startswith("reject")
    picture = cv2.imread("why.png").astype(int)
    assert (picture[..., 2] - picture[..., 1] > 100).sum() > 500, "no red rings"
    unseen = ["--data", "synthetic[writers=14,genuine=4,skilled=2]", "--writers", "11-14"]
    assert "stroke-fusion" in cli("run", "--method", "model", "--protocol", WD, *unseen).out
