"""The sparse first layers against torch's dense ones."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from bench.methods.networks.stem import FirstConvolution, FusedSequential


def make_ink(shape=(67, 98)):
    """Isolated pixels, so that every position in a patch is its only nonzero one somewhere."""
    ink = torch.rand(4, 1, *shape) * (torch.rand(4, 1, *shape) < 0.002)
    ink[0] = 0
    ink[1, 0, 0, 0] = ink[1, 0, -1, -1] = -1
    return ink


def make_stem(has_norm):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(8, momentum=0.3)
    nn.init.normal_(norm.weight)  # negative scales reverse the order within a pooling window
    nn.init.normal_(norm.bias)
    layers = FirstConvolution(8, bias=not has_norm), *[norm] * has_norm, nn.MaxPool2d(3, 2)
    return FusedSequential(nn.Identity(), *layers, nn.Tanh())


def run_training_step(network, ink):
    output = network(ink)
    output.square().sum().backward()
    return [output, *(weights.grad for weights in network.parameters()), *network.buffers()]


@pytest.mark.parametrize("shape", [(150, 220), (155, 221), (67, 98), (68, 99)])
def test_first_convolution_matches_conv2d(shape):
    layer, inputs = FirstConvolution(8), torch.randn(2, 1, *shape)
    expected = nn.functional.conv2d(inputs, layer.weight, stride=4)
    torch.testing.assert_close(layer(inputs), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("has_norm", [False, True])
@pytest.mark.parametrize("shape", [(67, 98), (68, 99), (70, 100)])
@pytest.mark.parametrize("contrast", [0, 1])
def test_sparse_stem_matches_dense_outputs_gradients_and_statistics(has_norm, shape, contrast):
    stem, ink = make_stem(has_norm), make_ink(shape) * contrast
    expected = run_training_step(nn.Sequential(*deepcopy(stem)).double(), ink.double())
    stem[1].register_forward_hook(lambda *_: pytest.fail("the dense convolution ran"))
    actual = run_training_step(stem, ink)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4, check_dtype=False)
    # `NoiseLayer` assigns its random numbers to activations in memory order.
    assert actual[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("case", ["dense input", "input gradient", "frozen statistics", "bfloat16"])
def test_stem_falls_back_to_the_dense_layers(case):
    stem = make_stem(has_norm=True).train(case != "frozen statistics")
    ink = (make_ink() + (case == "dense input")).requires_grad_(case == "input gradient")
    calls = []
    stem[1].register_forward_hook(lambda *_: calls.append(case))
    with torch.autocast("cpu", enabled=case == "bfloat16"):
        stem(ink)
    assert calls
