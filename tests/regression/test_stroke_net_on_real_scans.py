"""`stroke-net` with one reference on development writers of BHSig260 Hindi, briefly trained."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from regression.baseline import PRECISION

from bench import Context, Images
from bench.interfaces import Enrolment, LearningSet, Trials
from bench.methods.stroke_net import training
from bench.methods.stroke_net.method import StrokeNet
from bench.methods.stroke_net.verifier import StrokeFusion
from bench.preprocessing.decoding import read_grayscale
from bench.stats.roc import compute_eer

pytestmark = pytest.mark.slow

LEARNING_WRITERS, TEST_WRITERS = range(1, 25), range(25, 45)
PER_KIND = 5  # genuine signatures of a writer, and as many forgeries
# The maximum EERs, in percent. Two seeds gave up to 5.6, 0.6 and 17.2. The second was 2.8
# without the random forgery check, and the third was 20.3 with untrained cues.
BOUNDS = {"skilled": 6.4, "random": 1.6, "single cue": 18.8}


@cache
def load_scans(directory, writers):
    paths = [
        path
        for writer in writers
        for kind in "GF"
        for path in sorted(directory.glob(f"BHSig260-Hindi/{writer:03}/*-{kind}-*"))[:PER_KIND]
    ]
    rows, images = np.arange(len(paths)), Images.of(map(read_grayscale, paths))
    return LearningSet(images, rows // (2 * PER_KIND), rows // PER_KIND % 2 == 1)


def fit_and_extract(directory, effort):
    """Return an enrolment of each genuine test signature, the test set, and its features."""
    learning, test = load_scans(directory, LEARNING_WRITERS), load_scans(directory, TEST_WRITERS)
    extractor = StrokeNet(effort=effort).fit(learning, Context(device="cpu", precision=PRECISION))
    references, negatives = np.flatnonzero(~test.forged), np.flatnonzero(~learning.forged)
    features, negative_images = (
        extractor.extract(test.images),
        learning.images.select_subset(negatives),
    )
    rows = np.arange(len(references) + len(negatives))
    enrolment = Enrolment(
        features=np.hstack([features[:, references], extractor.extract(negative_images)]),
        writer_ids=np.concatenate(
            [rows[: len(references)], len(rows) + learning.writers[negatives]]
        ),
        references=list(rows[: len(references), None]),
        negatives=rows[len(references) :],
        images=test.images.select_subset(references) + negative_images,
        extractor=extractor,
        seed=0,
    )
    return enrolment, test, features


def find_exceeded_bounds(enrolment, test, features, **overrides):
    """Score skilled and random forgeries, with `overrides` for fields of the extractor."""
    extractor = replace(enrolment.extractor, **overrides)
    references, queries = np.flatnonzero(~test.forged), np.arange(len(test.images))
    same_writer = test.writers[references, None] == test.writers
    genuine = same_writer & ~test.forged & (references[:, None] != queries)
    skilled, random = same_writer & test.forged, ~same_writer & (queries % (2 * PER_KIND) == 0)
    compared = genuine | skilled | random
    scores = np.zeros(compared.shape)
    trials = Trials(features, test.images, *np.nonzero(compared))
    scores[compared] = StrokeFusion().enrol(replace(enrolment, extractor=extractor))(trials)
    rates = {
        "skilled": compute_eer(scores[genuine], scores[skilled]),
        "random": compute_eer(scores[genuine], scores[random]),
    }
    return {name: rate for name, rate in rates.items() if not rate <= BOUNDS[name]}


def compute_mean_cue_eer(extractor, vectors):
    by_writer = extractor.unpack_vectors(vectors).cues.reshape(len(TEST_WRITERS), 2 * PER_KIND, -1)
    costs = [extractor.learned.compute_costs(rows[:PER_KIND], rows).total for rows in by_writer]
    distinct = np.tile(~np.eye(PER_KIND, dtype=bool), (len(TEST_WRITERS), 1))
    return np.mean(
        [
            compute_eer(-cue[:, :PER_KIND][distinct], -cue[:, PER_KIND:].ravel())
            for cue in np.hstack(costs)
        ]
    )


def test_eers_are_within_bounds_and_exceed_them_under_ablation(real_data):
    enrolment, _, features = inputs = fit_and_extract(real_data, effort=0.15)
    assert not find_exceeded_bounds(*inputs)
    assert compute_mean_cue_eer(enrolment.extractor, features[0]) <= BOUNDS["single cue"]
    assert list(find_exceeded_bounds(*inputs, random_forgery_check=None)) == ["random"]
    # stroke alone (5.0) is within the skilled bound, so untrained cues are no negative control for
    # it. Removing the score of stroke is.
    fusion = enrolment.extractor.fusion
    without_stroke = replace(fusion, weights=np.array([0, *fusion.weights[1:]]))
    assert "skilled" in find_exceeded_bounds(*inputs, fusion=without_stroke)


def test_untrained_cues_exceed_single_cue_bound(real_data, monkeypatch):
    monkeypatch.setattr(training, "_compute_batch_loss", lambda cue, rows, *_: 0 * rows.sum())
    enrolment, _, features = fit_and_extract(real_data, effort=0.01)
    assert compute_mean_cue_eer(enrolment.extractor, features[0]) > BOUNDS["single cue"]
