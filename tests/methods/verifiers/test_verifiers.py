import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_clusters
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bench.methods.verifiers.distance import Distance
from bench.methods.verifiers.linear import LinearSvm
from bench.methods.verifiers.majority import MajorityVote
from bench.methods.verifiers.metric_learning import (
    Ddml,
    Dmml,
    Layer,
    Pairs,
    descend_gradient,
    fit_principal_axes,
)
from bench.methods.verifiers.protosig import ProtoSig
from bench.methods.verifiers.rbf import RbfSvm
from bench.methods.verifiers.usmg import Usmg
from bench.stats.roc import compute_eer


def score_with_svc(features, queries, enrolment, writer, negatives, **options):
    rows = np.concatenate([enrolment.references[writer], negatives])
    svc = SVC(class_weight="balanced", **options).fit(
        features[rows], enrolment.writer_ids[rows] == writer
    )
    return svc.decision_function(queries)


def test_rbf_svm_matches_sklearn_svc():
    # Enough negatives that the working set must grow.
    enrolment, trials = make_clusters(writers=90, each=8, dim=60, noise=1.2)
    scores = RbfSvm().enrol(enrolment)(trials).reshape(90, 90)
    scaler = StandardScaler().fit(enrolment.features[0])
    features, queries = (scaler.transform(part.features[0]) for part in (enrolment, trials))
    for writer in range(0, 90, 9):
        negatives = np.flatnonzero(enrolment.writer_ids != writer)
        expected = score_with_svc(features, queries, enrolment, writer, negatives, gamma=1 / 60)
        np.testing.assert_allclose(scores[writer], expected, atol=5e-3)


@pytest.mark.parametrize("negatives", [10, 0])
def test_linear_svm_matches_sklearn_svc(negatives):
    enrolment, trials = make_clusters(writers=60, each=5)
    verifier = LinearSvm(negatives=negatives, scale="none")
    scores = verifier.enrol(enrolment)(trials).reshape(60, 60)
    for writer in range(0, 60, 9):
        sampled = enrolment.negatives[verifier.sample_negatives(enrolment, writer)]
        assert len(set(sampled)) == (50 if negatives else 295)
        assert writer not in enrolment.writer_ids[sampled]
        features, queries = enrolment.features[0], trials.features[0]
        expected = score_with_svc(features, queries, enrolment, writer, sampled, kernel="linear")
        np.testing.assert_allclose(scores[writer], expected, atol=2e-2)


def score_member(enrolment, trials, member):
    return LinearSvm(member=member).enrol(enrolment)(trials)


def test_majority_vote_accepts_when_majority_of_selected_members_accept():
    enrolment, trials = make_clusters(members=5, noise=2)
    votes = sum(score_member(enrolment, trials, member) >= 0 for member in (1, 2, 3))
    assert {1, 2} <= set(votes)
    assert ((MajorityVote(members=3).enrol(enrolment)(trials) >= 0) == (votes >= 2)).all()


def test_usmg_selects_best_member_per_writer():
    enrolment, trials = make_clusters(writers=8, members=4, dim=64, noise=4)
    features, best_members = enrolment.features.copy(), np.arange(8) % 4
    for writer, rows in enumerate(enrolment.references):
        features[best_members[writer], rows] += 6 * np.random.default_rng(writer).normal(size=64)
    enrolment = replace(enrolment, features=features)
    members = np.stack([score_member(enrolment, trials, member) for member in (1, 2, 3, 4)])
    expected = members[best_members[trials.writers], np.arange(64)]
    assert (Usmg().enrol(enrolment)(trials) == expected).all()


def test_usmg_breaks_ties_by_margin():
    enrolment, trials = make_clusters(members=4, dim=800, noise=0.3)
    first = score_member(enrolment, trials, 1)
    assert (Usmg(ties="first").enrol(enrolment)(trials) == first).all()
    assert (Usmg().enrol(enrolment)(trials) != first).any()


def test_distance_returns_negative_mean_distance():
    enrolment, trials = make_clusters(writers=2, each=2, dim=2)
    enrolment = replace(enrolment, features=np.array([[[3, 4], [0, 1], [6, 8], [6, 8]]], "f4"))
    trials = replace(trials, features=np.zeros((1, 2, 2), "f4"))
    assert Distance().enrol(enrolment)(trials).tolist() == [-3, -3, -10, -10]


def test_metric_learning_step_matches_autograd_of_paper_loss():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(6, 5))  # three references and three negatives
    layers = [Layer(rng.normal(size=(n, 4)) / 2, rng.normal(size=4) / 2) for n in (5, 4)]
    arrays = [array for layer in layers for array in (layer.weights, layer.bias)]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    outputs = (
        (torch.tensor(inputs) @ tensors[0] + tensors[1]).tanh() @ tensors[2] + tensors[3]
    ).tanh()
    distances = (outputs[[0, 0, 1, 0, 1, 2]] - outputs[[1, 2, 2, 3, 4, 5]]).square().sum(dim=1)
    violations = 1 - torch.tensor([1, 1, 1, -1, -1, -1]) * (3 - distances)
    (torch.nn.functional.softplus(violations).sum() / 2 / math.sqrt(6)).backward()
    torch.optim.SGD(tensors, lr=0.5, weight_decay=0.01).step()

    descend_gradient(layers, inputs, Pairs(3), tau=3, step=0.5)
    for actual, expected in zip(arrays, tensors, strict=True):
        np.testing.assert_allclose(actual, expected.detach())


def test_pca_drops_weak_components():
    stds = np.array([10, 2, 0.5])
    _, axes = fit_principal_axes(np.random.default_rng(0).normal(size=(500, 3)) * stds)
    assert axes.shape == (3, 2)


@pytest.mark.slow
@pytest.mark.parametrize("verifier", [Dmml(), Ddml(), Ddml(shared=False)], ids=repr)
def test_metric_learning_suppresses_within_writer_noise(verifier):
    enrolment, trials = make_clusters(writers=20, each=12, dim=8, noise=0.25)
    rng = np.random.default_rng(1)

    def append_noise(part):
        noise = rng.normal(size=(*part.features.shape[:2], 12)).astype("f4")
        return replace(part, features=np.concatenate([part.features * 0.4, noise * 0.6], axis=2))

    enrolment, trials = append_noise(enrolment), append_noise(trials)
    genuine = trials.writers == trials.queries
    trained = verifier.enrol(enrolment)(trials)
    untrained = replace(verifier, step=1e-12, passes=1).enrol(enrolment)(trials)
    untrained_eer = compute_eer(untrained[genuine], untrained[~genuine])
    assert compute_eer(trained[genuine], trained[~genuine]) < 0.7 * untrained_eer


def test_rbf_svm_handles_feature_with_near_zero_variance_among_negatives():
    enrolment, trials = make_clusters()
    rows = np.arange(len(enrolment.writer_ids))
    enrolment.features[0, 10:, 0] *= 1e-4
    unseen = replace(enrolment, references=enrolment.references[:2], negatives=rows[10:])
    trials = replace(trials, writers=np.array([0, 1, 0, 1]), queries=np.array([0, 1, 1, 0]))
    scores = RbfSvm().enrol(unseen)(trials)
    assert scores[:2].min() > 0 > scores[2:].max()


def test_protosig_selects_nearest_prototypes_as_impostors():
    vectors = np.array([[0], [2], [100], [102], [1000], [1002]], np.float32)
    owners, pairs = np.array([7, 7, 3, 3, 5, 5]), np.array([[0, 3, 4] * 20, [2, 0, 0] * 20])
    verifier = ProtoSig(prototypes=3, nearest=2)
    impostors = (
        verifier.select_impostors(vectors, owners, pairs, np.random.RandomState(0)).round().ravel()
    )
    assert [set(impostors[n::3]) for n in range(3)] == [{1, 101}, {1, 101}, {101, 1001}]
