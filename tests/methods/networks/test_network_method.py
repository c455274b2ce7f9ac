"""`NetworkMethod` with a user-defined module."""

import numpy as np
import pytest
import torch
from helpers import TINY_DATASET, WD, make_learning_set, start_cli_process
from torch import nn

from bench import Context
from bench.hashing.fingerprint import compute_fingerprint
from bench.methods.networks import Jitter, NetworkMethod, batches_with_pairs, losses

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
LINEAR_METHOD = """
from torch import nn
from bench.methods.networks import NetworkMethod

class Linear(NetworkMethod):
    epochs = 1

    def network(self):
        return nn.Sequential(nn.Flatten(), nn.Linear(self.height * self.width, 4))
"""


class LayoutSensitiveNetwork(nn.Module):
    """`view` fails on channels-last maps, and a plain tensor does not follow `.to(dtype)`."""

    def __init__(self):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(1, 4, 5, 4), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, 2))
        self.out = nn.LazyLinear(8)

    def forward(self, ink):
        maps = self.maps(ink)
        flat = maps.view(len(maps), -1)
        return self.out(flat * torch.ones(flat.shape[1], device=ink.device))


class Classifier(NetworkMethod):
    height: int = 32
    width: int = 64
    epochs: int = 12

    def network(self):
        return LayoutSensitiveNetwork()


class Pairs(Classifier):
    forgeries = "optional"

    def head(self, dim, writers):
        return nn.Identity()

    def batches(self, writers):
        return batches_with_pairs(writers, self.batch)

    def augmentation(self):
        return Jitter()

    def loss(self, outputs, writers, forged):
        return losses.contrastive(outputs, writers, forged)[0]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", [Classifier(), Pairs()], ids=["classifier", "pairs"])
def test_user_module_trains_and_restores(method, precision, device):
    learning = make_learning_set(forged=0 if method.forgeries == "never" else 2)
    context = Context(device=device, precision=precision)
    extractor = method.fit(learning, context)
    first, *_, last = context.epochs
    assert (len(context.epochs), last["accuracy"] is None) == (12, isinstance(method, Pairs))
    assert last["loss"] < 0.8 * first["loss"]
    features = extractor.extract(learning.images)
    assert features.shape == (1, len(learning.images), 8)
    restored = method.restore(extractor.state(), Context(device=device, precision=precision))
    np.testing.assert_allclose(restored.extract(learning.images), features, atol=1e-6)


def test_fingerprint_ignores_random_weights_and_preserves_rng_state():
    torch.manual_seed(0)
    before, first = torch.get_rng_state(), compute_fingerprint(Classifier())
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(1)
    assert compute_fingerprint(Classifier()) == first


def test_network_with_4d_output_is_rejected(monkeypatch):
    monkeypatch.setattr(Classifier, "network", lambda self: nn.Conv2d(1, 2, 3))
    with pytest.raises(ValueError, match="flatten it"):
        Classifier().fit(make_learning_set(), Context())


def test_jitter_rotates_without_shear_on_wide_canvas():
    torch.manual_seed(0)
    ink = torch.zeros(200, 1, 61, 201)
    ink[:, 0, 29:32, 119:122] = 1  # 20 pixels right of the centre
    rotated = Jitter(degrees=30, scale=0, shift=0)(ink)[:, 0]
    weights = rotated / rotated.sum(dim=(1, 2), keepdim=True)
    offset_y = (weights.sum(2) * (torch.arange(61) - 30)).sum(1)
    offset_x = (weights.sum(1) * (torch.arange(201) - 100)).sum(1)
    assert offset_y.hypot(offset_x).numpy() == pytest.approx(20, abs=0.2)
    assert offset_y.atan2(offset_x).rad2deg().abs().max().item() == pytest.approx(30, abs=1)


@pytest.mark.slow
def test_network_run_prints_no_leak_warnings_at_exit(tmp_path):
    (tmp_path / "linear.py").write_text(LINEAR_METHOD)
    arguments = "--method", "linear.py", "--protocol", WD, "--verifier", "distance", "--runs", 1
    process = start_cli_process("run", *arguments, "--data", TINY_DATASET, cwd=tmp_path)
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert "nanobind" not in stderr
