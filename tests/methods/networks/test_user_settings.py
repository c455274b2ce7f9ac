"""User settings on a network or an optimiser either take effect or raise a specific error."""

from copy import deepcopy
from dataclasses import replace

import pytest
import timm
import torch
from helpers import make_learning_set
from safetensors.torch import save_file
from torch import nn

from bench import Context, InputError
from bench.methods.networks import Cycle, NetworkMethod
from bench.methods.networks.architectures import (
    build_mlse_trunk,
    build_siamese_trunk,
    build_signet_trunk,
)
from bench.methods.networks.trainer import get_group_rates
from bench.methods.signet import SigNet
from bench.methods.timm_backbone import Timm


class SmallNetwork(NetworkMethod):
    """Twelve images make one batch, so an epoch is one step."""

    height: int = 16
    width: int = 32
    epochs: int = 2

    def network(self):
        layers = nn.Conv2d(1, 2, 5, 4), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(0.2)
        return nn.Sequential(*layers, nn.Linear(42, 8))


class TwoGroups(SmallNetwork):
    def optimiser(self, parameters):
        *body, weight, bias = parameters
        return torch.optim.SGD([{"params": body, "lr": 1e-6}, {"params": [weight, bias]}], 1e-2)


class OneGroup(SmallNetwork):
    def optimiser(self, parameters):
        return torch.optim.SGD(parameters, 0.05)


class ScaledRate(SmallNetwork):
    def optimiser(self, parameters):
        return torch.optim.SGD(parameters, self.rate / 10)


def make_trainer(method):
    learning = make_learning_set()
    context = Context(device="cpu", precision="float32")
    return method.create_trainer(method.fit_canvas(learning), learning, context)


def record_step_rates(method, cycles=None):
    trainer, rates = make_trainer(method), []
    trainer.optimiser.register_step_pre_hook(
        lambda optimiser, *_: rates.append(get_group_rates(optimiser))
    )
    list(trainer.train(cycles or method.schedule()))
    return rates


@pytest.mark.parametrize(
    ("method", "peaks"),
    [
        (SmallNetwork(), [1e-3]),
        (SmallNetwork(rate=0.02), [0.02]),
        (TwoGroups(), [1e-6, 1e-2]),
        (OneGroup(), [0.05]),
        (ScaledRate(rate=0.02), [0.002]),
    ],
)
def test_parameter_groups_decay_from_initial_rates(method, peaks):
    first, halfway = record_step_rates(method)
    assert first == pytest.approx(peaks)
    assert halfway == pytest.approx([peak / 2 for peak in peaks])


def test_rate_ignored_by_optimiser_is_rejected():
    with pytest.raises(InputError, match=r"rate=0\.02 would have no effect.*OneGroup\.optimiser"):
        make_trainer(OneGroup(rate=0.02))


def test_absolute_cycle_rate_is_rejected_for_groups_with_different_rates():
    cycle = Cycle(SmallNetwork().loss, 1, lambda epoch: 0.5)
    assert record_step_rates(OneGroup(), [cycle]) == [[0.5]]
    assert record_step_rates(TwoGroups(), [replace(cycle, relative=True)]) == [[5e-7, 5e-3]]
    with pytest.raises(InputError, match="relative=True"):
        record_step_rates(TwoGroups(), [cycle])


def train_one_step(monkeypatch, prepare_network, pretrained=True):
    """Train for one step, on a network whose running mean is 5 if it is `pretrained`."""
    network = SmallNetwork().network()
    network[1].running_mean.fill_(5 * pretrained)
    prepare_network(network)
    monkeypatch.setattr(SmallNetwork, "network", lambda self: network)
    list(make_trainer(SmallNetwork()).train(SmallNetwork(epochs=1).schedule()))
    return network


@pytest.mark.parametrize(
    "freeze",
    [
        lambda network: network[1].eval(),
        lambda network: network.eval(),
        lambda network: network[:2].requires_grad_(False),
        lambda network: setattr(network[1], "momentum", 0.0),
    ],
    ids=["eval", "all in eval", "requires_grad", "momentum"],
)
def test_frozen_batch_norm_preserves_statistics(monkeypatch, freeze):
    norm = train_one_step(monkeypatch, freeze)[1]
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([5, 5], [1, 1])


@pytest.mark.parametrize(
    ("pretrained", "momentum", "expected_momentum"),
    [(True, 0.1, 0.1), (False, 0.01, 0.01), (False, 0.1, 1)],
)
def test_momentum_warm_up_applies_only_to_untrained_default_batch_norm(
    monkeypatch, pretrained, momentum, expected_momentum
):
    means = []

    def prepare_network(network):
        network[1].momentum = momentum
        network[1].register_forward_pre_hook(lambda _, maps: means.append(maps[0].mean((0, 2, 3))))

    norm = train_one_step(monkeypatch, prepare_network, pretrained)[1]
    torch.testing.assert_close(
        norm.running_mean, (1 - expected_momentum) * 5 * pretrained + expected_momentum * means[-1]
    )


def test_eval_mode_is_preserved_for_submodule_but_not_for_untrained_network(monkeypatch):
    with monkeypatch.context() as patch:
        network = train_one_step(patch, lambda network: network[3].eval(), pretrained=False)
    assert [network[1].training, network[3].training] == [True, False]
    network = train_one_step(monkeypatch, nn.Module.eval, pretrained=False)
    assert all(layer.training for layer in network.modules())


def test_built_in_trunks_are_in_training_mode():
    architectures = build_mlse_trunk(67, 97, 2), build_signet_trunk(), build_siamese_trunk(67, 97)
    assert all(layer.training for trunk in architectures for layer in trunk.modules())


def test_gradient_clipping_ignores_parameters_outside_optimiser():
    class HeadOnly(SmallNetwork):
        def optimiser(self, parameters):
            return torch.optim.SGD(list(parameters)[-1:], 1)

    trainer = make_trainer(HeadOnly())
    before = deepcopy(trainer.head.bias)
    list(trainer.train([Cycle(SmallNetwork().loss, 1, lambda epoch: 1, gradient_limit=1e-3)]))
    assert (trainer.head.bias - before).norm().item() == pytest.approx(1e-3, rel=0.01)


def test_pretrained_weights_include_batch_norm_statistics(monkeypatch):
    network = SmallNetwork().network()
    network[1].running_mean.fill_(5)
    monkeypatch.setattr(SmallNetwork, "network", lambda self: deepcopy(network))
    assert SmallNetwork().pretrained_weights()["1.running_mean"].tolist() == [5, 5]


def test_fixed_size_backbone_rejects_other_input_size(tmp_path):
    save_file(timm.create_model("test_vit_relpos").state_dict(), tmp_path / "w.safetensors")
    method = Timm(model="test_vit_relpos", weights=tmp_path / "w.safetensors")
    method.check()
    with pytest.raises(
        InputError, match=r"takes only inputs of \d+ x \d+; leave out height and width"
    ):
        replace(method, height=96).check()


def test_signet_with_weights_rejects_epochs(tmp_path):
    with pytest.raises(InputError, match="leave out epochs"):
        SigNet(weights=tmp_path / "signet.pth", epochs=5).check()
