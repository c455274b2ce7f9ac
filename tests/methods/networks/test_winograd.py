"""Winograd's convolution against torch's own."""

import runpy

import pytest
import torch
from torch import nn
from torch.nn import functional

from bench.methods.networks import winograd


@pytest.mark.parametrize("tile", [2, 3, 4])
@pytest.mark.parametrize("shape", [(1, 1), (7, 12)])
def test_convolution_with_fixed_tile_size_matches_conv2d(tile, shape):
    torch.manual_seed(0)
    weight, maps = torch.randn(5, 3, 3, 3), torch.randn(1, 3, *shape)
    axes = (winograd.Axis(3, tile),) * 2
    actual, _ = winograd.convolve_maps(maps, winograd.transform_kernels(weight, axes), axes)
    expected = functional.conv2d(maps, weight, padding=1)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("max_chunk_outputs", [winograd.MAX_CHUNK_OUTPUTS, 1000])
@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 8, 12), (20, 17, 26), (2, 90, 75)])
def test_same_convolution_matches_conv2d_outputs_and_gradients(
    size, shape, max_chunk_outputs, monkeypatch
):
    monkeypatch.setattr(winograd, "USE_WINOGRAD", True)
    monkeypatch.setattr(winograd.SameConvolution, "_is_winograd_faster", lambda *_: True)
    monkeypatch.setattr(winograd, "MAX_CHUNK_OUTPUTS", max_chunk_outputs)
    torch.manual_seed(0)
    layer = winograd.SameConvolution(6, 10, size)
    layer.bias = nn.Parameter(torch.randn(10))
    maps = torch.randn(shape[0], 6, *shape[1:], requires_grad=True)
    upstream = torch.randn(shape[0], 10, *shape[1:])
    results, reference = (
        [output, *torch.autograd.grad(output, [maps, *layer.parameters()], upstream)]
        for output in (layer(maps), nn.Conv2d.forward(layer, maps))
    )
    assert results[0].is_contiguous(memory_format=torch.channels_last)
    assert not torch.equal(results[0], reference[0]), "the layer fell back to conv2d"
    for actual, expected in zip(results, reference, strict=True):
        assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("AVX2", True), ("AVX512", True), ("DEFAULT", False), ("SVE256", False)],
)
def test_winograd_is_enabled_on_avx2_and_later(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    namespace = runpy.run_path(winograd.__file__, run_name=f"{winograd.__name__}_copy")
    assert namespace["USE_WINOGRAD"] is expected
