import os
from collections import Counter, OrderedDict

import numpy as np
import pytest
import timm
import torch
from helpers import SMALL_INPUT_SIZE, WD, make_learning_set, make_signature
from safetensors.torch import save_file
from scipy import stats
from torch import nn

import bench
from bench import Context, Images, InputError
from bench.methods.networks import architectures
from bench.methods.networks.architectures import build_mlse_trunk, fuse_for_inference
from bench.methods.networks.batches import batches_with_pairs
from bench.methods.networks.canvas import Canvas
from bench.methods.networks.layers import InputDropout, RandomLeakyRelu
from bench.methods.networks.trainer import Trainer
from bench.plugins import registry
from bench.reports.report import Report


@pytest.fixture
def narrow_trunk(monkeypatch):
    """Shrinks the dense layers, for tests of the training loop."""
    monkeypatch.setattr(architectures, "FEATURE_DIM", 64)


def make_float32_context():
    return Context(device="cpu", precision="float32")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pooled_rrelu_matches_torch_slope_distribution(dtype):
    torch.manual_seed(0)
    layer = RandomLeakyRelu()
    inputs = -torch.ones(8, 16, 12, 12, dtype=dtype).contiguous(memory_format=torch.channels_last)
    outputs = layer(inputs.requires_grad_())
    outputs.sum().backward()
    slopes = -outputs.detach().float().flatten()
    assert stats.kstest(slopes, stats.uniform(1 / 8, 1 / 3 - 1 / 8).cdf).statistic < 0.02
    assert torch.equal(inputs.grad, -outputs)
    next_slopes = -layer(inputs).detach().float().flatten()
    assert abs(np.corrcoef(slopes, next_slopes)[0, 1]) < 0.03
    assert abs(np.corrcoef(slopes[1:], slopes[:-1])[0, 1]) < 0.03
    assert torch.equal(layer(-inputs / 64), -inputs / 64)
    assert torch.equal(layer.eval()(inputs), nn.RReLU().eval()(inputs))


def test_input_dropout_drops_expected_fraction_and_preserves_mean():
    torch.manual_seed(0)
    outputs = InputDropout(0.1)(torch.ones(4, 1, 150, 220))
    assert [(outputs == 0).float().mean(), outputs.mean()] == pytest.approx([0.1, 1], abs=0.01)


@pytest.mark.slow
def test_mlse_trunk_matches_table_4_and_fusion_preserves_features():
    trunk = build_mlse_trunk(150, 220, 2)
    shapes = [tuple(m.weight.shape) for m in trunk if isinstance(m, nn.Conv2d | nn.Linear)]
    convolutions = [
        (96, 1, 11, 11),
        (256, 96, 5, 5),
        (384, 256, 3, 3),
        (384, 384, 3, 3),
        (256, 384, 3, 3),
    ]
    assert shapes == [*convolutions, (2048, 3840), (2048, 2048)]
    assert trunk.conv4.weight.std().item() == pytest.approx((2 / (384 * 9)) ** 0.5, rel=0.02)
    inputs = torch.rand(4, 1, 150, 220)
    trunk(inputs)  # moves the running statistics
    copy = fuse_for_inference(trunk)
    assert trunk.training
    assert not any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in copy)
    torch.testing.assert_close(copy(inputs), trunk.eval()(inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("narrow_trunk")
def test_cycle_stops_after_patience_epochs_without_improvement(monkeypatch):
    accuracies = iter([0.1, 0.5, 0.4, 0.6, 0.6, 0.5, 0.6, 0.2, 0.6] + [0.3] * 6)
    monkeypatch.setattr(
        Trainer, "train_epoch", lambda *_: {"loss": 1.0, "accuracy": next(accuracies)}
    )
    context = Context()
    registry.resolve_method(f"mlse[{SMALL_INPUT_SIZE},trials=2]").plugin.fit(
        make_learning_set(), context
    )
    assert Counter(epoch["trial"] for epoch in context.epochs) == {1: 9, 2: 6}


@pytest.mark.slow
@pytest.mark.usefixtures("narrow_trunk")
def test_held_out_images_are_excluded_from_training(monkeypatch):
    trained_indices = set()

    def step(self, batch, cycle):
        trained_indices.update(batch.tolist())
        return torch.ones(2)

    monkeypatch.setattr(Trainer, "step", step)
    registry.resolve_method(f"cnn-ce[{SMALL_INPUT_SIZE},watch=held-out]").plugin.fit(
        make_learning_set(), Context()
    )
    assert set(range(12)) - trained_indices == {3, 7, 11}


@pytest.mark.slow
@pytest.mark.usefixtures("narrow_trunk")
def test_mlse_snapshots_are_prefix_of_longer_run():
    learning = make_learning_set()
    short, long = (
        registry.resolve_method(f"mlse[{SMALL_INPUT_SIZE},max_epochs=1,trials={trials}]")
        .plugin.fit(learning, Context(device="cpu"))
        .extract(learning.images)
        for trials in (2, 3)
    )
    assert (long[:2] == short).all()
    assert not np.allclose(long[1], long[2])


@pytest.mark.slow
def test_trained_network_halves_eer_of_untrained_network(tmp_path):
    # A negligible rate leaves the initial weights, but still updates batch normalisation.
    methods = [
        f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs={epochs},patience=12,rate={rate}]"
        for epochs, rate in ((12, 0.01), (2, 1e-12))
    ]
    bench.run(methods, WD, data="synthetic[writers=24,genuine=9,skilled=0]", out=tmp_path)
    rates = Report(tmp_path).leaderboard().sort_values("method")["eer_random"].tolist()
    trained, untrained = rates
    assert trained < untrained / 2


def record_step_rates(monkeypatch, text):
    rates = []

    def step(self, batch, cycle):
        rates.append(self.optimiser.param_groups[0]["lr"])
        return torch.ones(2)

    monkeypatch.setattr(Trainer, "step", step)
    registry.resolve_method(text).plugin.fit(make_learning_set(), Context())
    return rates


@pytest.mark.slow
@pytest.mark.usefixtures("narrow_trunk")
def test_snapshot_rate_follows_half_cosine_per_cycle(monkeypatch):
    rates = record_step_rates(
        monkeypatch, f"snapshot[{SMALL_INPUT_SIZE},cycles=2,epochs=4,rate=1,batch=6]"
    )
    assert rates == pytest.approx([1, (1 + 0.5**0.5) / 2, 0.5, (1 - 0.5**0.5) / 2] * 2)


@pytest.mark.slow
@pytest.mark.usefixtures("narrow_trunk")
def test_signet_step_schedule_and_random_crop_range(monkeypatch):
    rates = record_step_rates(monkeypatch, "signet")
    assert rates == pytest.approx([1e-3] * 20 + [1e-4] * 20 + [1e-5] * 20)
    torch.manual_seed(0)
    dots = torch.zeros(400, 1, 150, 220)
    dots[:, 0, 75, 110] = 1
    crops = registry.resolve_method("signet").plugin.augmentation()(dots)
    assert crops.shape == dots.shape
    _, _, rows, columns = crops.nonzero(as_tuple=True)
    assert (set(rows.tolist()), set(columns.tolist())) == ({*range(65, 86)}, {*range(99, 122)})


def build_sigver_network():
    """A network with the names and shapes that sigver's checkpoints hold."""

    def build_sequential(**layers):
        return nn.Sequential(OrderedDict(layers))

    def build_conv(inputs, outputs, *shape):
        layer = nn.Conv2d(inputs, outputs, *shape, bias=False)
        return build_sequential(conv=layer, bn=nn.BatchNorm2d(outputs), act=nn.ReLU())

    def build_dense(inputs):
        return build_sequential(
            fc=nn.Linear(inputs, 2048, bias=False), bn=nn.BatchNorm1d(2048), act=nn.ReLU()
        )

    pool = nn.MaxPool2d(3, 2)
    early = {
        "conv1": build_conv(1, 96, 11, 4),
        "a": pool,
        "conv2": build_conv(96, 256, 5, 1, 2),
        "b": pool,
    }
    late = {"conv3": build_conv(256, 384, 3, 1, 1), "conv4": build_conv(384, 384, 3, 1, 1)}
    convolutions = build_sequential(
        **early, **late, conv5=build_conv(384, 256, 3, 1, 1), c=pool, d=nn.Flatten()
    )
    return build_sequential(
        conv_layers=convolutions,
        fc_layers=build_sequential(fc1=build_dense(3840), fc2=build_dense(2048)),
    )


@pytest.mark.slow
def test_sigver_checkpoint_reproduces_reference_features(tmp_path):
    reference, learning = build_sigver_network(), make_learning_set()
    pixels = Canvas(150, 220, 242 / 484).draw_images(learning.images)
    inputs = torch.from_numpy(pixels)[:, None] / 255
    reference(inputs)
    torch.save((reference.state_dict(), {}, None), tmp_path / "signet.pth")
    method = registry.resolve_method(
        f"signet[weights={tmp_path / 'signet.pth'},canvas=340x484]"
    ).plugin
    features = method.fit(learning, make_float32_context()).extract(learning.images)
    np.testing.assert_allclose(features[0], reference.eval()(inputs).detach(), atol=1e-5)


def test_sigver_checkpoint_rejects_code_and_wrong_keys(tmp_path):
    class CodePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, message in (((CodePayload(),), "plain weights"), (({},), "not a SigNet")):
        torch.save(content, tmp_path / "bad.pth")
        with pytest.raises(InputError, match=message):
            registry.resolve_method(f"signet[weights={tmp_path / 'bad.pth'}]").plugin.check()
    assert not (tmp_path / "ran").exists()


def test_pair_batches_group_writers_and_cover_each_image_once():
    writers = np.repeat(np.arange(200), 6)
    batches = batches_with_pairs(writers, 48)
    assert sorted(torch.cat(batches).tolist()) == list(range(1200))
    assert all(len(set(writers[batch])) == 8 for batch in batches)


@pytest.mark.slow
def test_timm_matches_backbone_when_frozen_and_differs_when_fine_tuned(tmp_path):
    model, learning = timm.create_model("resnet10t").eval(), make_learning_set()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    text = (
        f"timm[{SMALL_INPUT_SIZE},model=resnet10t,weights={tmp_path / 'w.safetensors'},epochs={{}}]"
    )
    fixed, tuned = (
        registry.resolve_method(text.format(n)).plugin.fit(learning, make_float32_context())
        for n in (0, 1)
    )
    page = 1 - torch.from_numpy(fixed.canvas.draw_images(learning.images))[:, None] / 255
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model.forward_head(model.forward_features((page - mean) / std), pre_logits=True)
    np.testing.assert_allclose(fixed.extract(learning.images)[0], expected.detach(), atol=1e-4)
    assert not np.allclose(tuned.extract(learning.images)[0], expected.detach(), atol=1e-2)


def test_canvas_uses_shared_scale_and_downscales_oversize_ink_without_cropping():
    def draw_frame(height, width):
        page = np.full((height + 40, width + 40), 255, np.uint8)
        page[20:-20, 20:-20] = 0
        page[21:-21, 21:-21] = 255  # a hairline
        return page

    small, huge = Canvas(150, 220, 0.5).draw_images(
        Images.of([draw_frame(100, 200), draw_frame(600, 2200)])
    )
    assert [np.ptp(axis) + 1 for axis in np.nonzero(small)] == [50, 100]
    assert [np.ptp(axis) + 1 for axis in np.nonzero(huge)] == [60, 220]
    ink = huge[huge.any(axis=1)]
    assert all(edge.all() for edge in (ink[0], ink[-1], ink[:, 0], ink[:, -1]))
    rows, columns = np.nonzero(Canvas(150, 220, 0.3)(make_signature()))
    assert [rows.mean(), columns.mean()] == pytest.approx([74.5, 109.5], abs=1.5)


@pytest.mark.slow
def test_batch_norm_statistics_are_usable_after_few_steps():
    learning = make_learning_set()
    method = registry.resolve_method(f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs=4]").plugin
    features = method.fit(learning, Context()).extract(learning.images)[0]
    # Normalised features vary between images by about a half; unnormalised ones hardly at all.
    assert 0.3 < features.std(axis=0).mean() < 2


@pytest.mark.slow
def test_mlse_trains_and_restores_timm_backbone(tmp_path):
    model, learning = timm.create_model("resnet10t"), make_learning_set()
    save_file(model.state_dict(), file := tmp_path / "w.safetensors")
    text = f"mlse[{SMALL_INPUT_SIZE},backbone=resnet10t,weights={file},trials=2,max_epochs=1]"
    method = registry.resolve_method(text).plugin
    assert method.network().model.layer1[0].conv1.weight.equal(model.layer1[0].conv1.weight)
    extractor = method.fit(learning, make_float32_context())
    features = extractor.extract(learning.images)
    assert features.shape == (2, 12, 512)
    assert not np.allclose(features[0], features[1])
    assert (
        method.restore(extractor.state(), make_float32_context()).extract(learning.images)
        == features
    ).all()
    for selector, message in (
        (f"snapshot[weights={file}]", "backbone=NAME"),
        ("cnn-ce[backbone=resnet18,rate=0.1]", "backbone_rate"),
        ("mlse[backbone=resnet81]", "resnet18"),
    ):
        with pytest.raises(InputError, match=message):
            registry.resolve_method(selector).plugin.check()
