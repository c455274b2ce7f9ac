import math

import pytest
import torch
from helpers import SMALL_INPUT_SIZE

from bench.methods.networks import losses
from bench.plugins import registry

TARGET = torch.tensor([0])


def compute_value_and_gradient(loss, outputs, **options):
    outputs = torch.tensor([outputs], requires_grad=True)
    value = loss(outputs, TARGET, **options)
    value.backward()
    return [value.item(), *outputs.grad[0].tolist()]


def test_cross_entropy_value_and_gradient():
    # The softmax is (3/4, 1/4), and the gradient is the softmax minus the target.
    def compute_loss(outputs, writers):
        return losses.compute_classification_loss(outputs, writers, torch.tensor([False]))[0]

    actual = compute_value_and_gradient(compute_loss, [math.log(3), 0.0])
    assert actual == pytest.approx([math.log(4 / 3), -0.25, 0.25])


def test_squared_hinge_value_and_gradient():
    # The margins fall short by 0.3 and 0.6, and the third is met.
    actual = compute_value_and_gradient(losses.compute_squared_hinge, [0.2, 0.1, -2.0])
    assert actual == pytest.approx([0.09 + 0.36, -0.6, 1.2, 0])


def test_cauchy_schwarz_equals_negative_log_cosine():
    # cos = 3 / sqrt(10), and the gradient is p^2 / |p|^2 minus the target.
    actual = compute_value_and_gradient(losses.compute_cauchy_schwarz, [math.log(3), 0.0])
    assert actual == pytest.approx([-math.log(3 / math.sqrt(10)), -0.1, 0.1], abs=1e-6)


def test_cauchy_schwarz_with_logit_norm():
    # Cross-entropy's terms, plus log |o| and o / |o|^2.
    actual = compute_value_and_gradient(losses.compute_cauchy_schwarz, [2.0, 2.0], norm_of="logits")
    assert actual == pytest.approx([math.log(2) + math.log(8) / 2, -0.5 + 0.25, 0.5 + 0.25])


def test_multi_loss_weights_three_separate_heads():
    method = registry.resolve_method(f"mlse[{SMALL_INPUT_SIZE}]").plugin
    weights = method.get_loss_weights()
    assert [max(w, key=w.get) for w in weights] == ["ce", "hinge", "csd"] * 2
    head = method.head(dim=8, writers=2)
    biases = {"ce": [math.log(3), 0], "hinge": [0.2, 0.1], "csd": [math.log(3), 0]}
    for name, bias in biases.items():
        head[name].bias.data = torch.tensor(bias)
    loss, _ = method.schedule()[1].loss(head(torch.zeros(1, 8)), TARGET, None)
    minor_losses = math.log(4 / 3) - math.log(3 / math.sqrt(10))
    assert loss.item() == pytest.approx(0.98 * 0.45 + 0.02 * minor_losses)


def test_contrastive_loss_value_and_accuracy():
    # One matching pair at 0.4, random pairs at 2 and 1.6, and skilled pairs at 0.7 and 0.3.
    features = torch.tensor([[0.0], [0.4], [2.0], [0.7]])
    writers, forged = torch.tensor([0, 0, 1, 0]), torch.tensor([False, False, False, True])
    loss, accuracy = losses.contrastive(features, writers, forged)
    assert loss.item() == pytest.approx(0.16 / 2 + (0.09 + 0.49) / 2 / 4, abs=1e-5)
    assert accuracy.item() == pytest.approx(1 - 1 / 8)


def test_logistic_pair_loss_value_and_accuracy():
    features = torch.tensor([[0.0], [0.4], [2.0], [0.7]])
    writers, forged = torch.tensor([0, 0, 1, 0]), torch.tensor([False, False, False, True])

    def compute_negative_loss(*distances):
        return sum(math.log1p((0.5 / distance) ** 6) for distance in distances) / len(distances)

    loss, accuracy = losses.logistic_pairs(features, writers, forged)
    expected = (
        math.log1p(0.8**6) + compute_negative_loss(0.7, 0.3) + 0.3 * compute_negative_loss(2, 1.6)
    )
    assert loss.item() == pytest.approx(expected, abs=1e-4)
    assert accuracy.item() == pytest.approx(1 - 0.5 / 2.3)


def test_signet_f_writer_loss_ignores_forgeries():
    outputs = {"writer": torch.tensor([[math.log(3), 0], [-50, 50]]), "forgery": torch.zeros(2, 1)}
    (cycle,) = registry.resolve_method("signet-f").plugin.schedule()
    loss, accuracy = cycle.loss(outputs, torch.tensor([0, 0]), torch.tensor([False, True]))
    assert loss.item() == pytest.approx(0.05 * math.log(4 / 3) + 0.95 * math.log(2))
    assert accuracy == 1


def test_co_tuplet_loss_value_and_gradient_support():
    # Two genuine at 0 and 1, their forgeries at 1.1 and 5, and another writer without forgeries.
    points = torch.tensor([0, 1, 1.1, 5, 0.5, 0.6]).view(6, 1, 1).repeat(1, 2, 1).requires_grad_()
    writers, forged = torch.tensor([0, 0, 0, 0, 1, 1]), torch.tensor([0, 0, 1, 1, 0, 0]).bool()
    loss = losses.compute_co_tuplet_loss(points, writers, forged, margin=0.3)
    first, second = (math.log(1 + 2 * math.exp(1 - nearest)) for nearest in (1.21, 0.01))
    assert loss.item() == pytest.approx(2 * (first + second) / 2, abs=1e-5)
    loss.backward()
    assert points.grad[:3].all()
    assert not points.grad[3:].any()
    assert losses.compute_co_tuplet_loss(points[4:], writers[4:], forged[4:], 0.3) == 0


def make_circle_points(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return 3 * torch.stack([angles.cos(), angles.sin()], dim=1)


def test_nt_xent_value():
    # The pair's cosine is 1/2. Those to the other writer are -1 and -1/2.
    loss = losses.compute_nt_xent(
        make_circle_points(0.0, 60, 180), torch.tensor([0, 0, 1]), temperature=0.5
    )
    assert loss.item() == pytest.approx((math.log1p(math.exp(-3)) + math.log1p(math.exp(-2))) / 2)


def test_triplet_loss_counts_only_semi_hard_triplets():
    # From 0 the pair is 1 apart and the other writer sqrt(2). From 60 the other writer is nearer.
    features, writers = make_circle_points(0.0, 60, 90), torch.tensor([0, 0, 1])
    loss = losses.compute_triplet_loss(features, writers, margin=0.5)
    assert loss.item() == pytest.approx(0.5 - (2**0.5 - 1), abs=1e-6)
    assert losses.compute_triplet_loss(features, writers, margin=0.4) == 0
