"""Gradients on CUDA are equal between runs, and close to those of the CPU."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from helpers import make_learning_set
from safetensors.torch import save_file
from torch.nn import functional

from bench import Context, hardware
from bench.plugins import registry
from bench.runtime import determinism

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
pytestmark = pytest.mark.filterwarnings("error:.*deterministic")


def sample_grid(maps):
    grid = torch.linspace(-0.9, 0.9, 2 * 90 * 90 * 2).view(2, 90, 90, 2)
    return functional.grid_sample(maps, grid.to(maps), align_corners=False)


OPERATIONS = {
    "attention": lambda maps: functional.scaled_dot_product_attention(maps, maps, maps),
    "average_pool": partial(functional.adaptive_avg_pool2d, output_size=7),
    "max_pool": partial(functional.adaptive_max_pool2d, output_size=7),
    "bicubic": partial(functional.interpolate, size=90, mode="bicubic"),
    "antialias": partial(functional.interpolate, size=20, mode="bicubic", antialias=True),
    "reflection": partial(functional.pad, pad=(3, 3, 3, 3), mode="reflect"),
    "grid_sample": sample_grid,
}


def compute_gradient(name, device, dtype=torch.float32):
    maps = torch.randn(2, 2, 1024, 32, generator=torch.Generator().manual_seed(0))
    maps = maps.bfloat16().to(device, dtype).requires_grad_()
    OPERATIONS[name](maps).float().square().sum().backward()
    return maps.grad.float().cpu()


@cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", OPERATIONS)
def test_gradient_on_cuda_is_deterministic_and_correct(name, dtype):
    hardware.select(Context(device="cuda"))
    first, *others = (compute_gradient(name, "cuda", dtype) for _ in range(5))
    assert all(first.equal(other) for other in others)
    if dtype == torch.float32:
        expected = compute_gradient(name, "cpu")
        assert (first - expected).norm() < 1e-3 * expected.norm()


@cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_transformer_training_on_cuda_is_deterministic(precision, tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), weights := tmp_path / "w.safetensors")
    selector = f"timm[model=test_vit,weights={weights},epochs=2,height=384,width=512]"
    method, learning = registry.resolve_method(selector).plugin, make_learning_set(4, 4)
    first, second = (method.fit(learning, Context(0, "cuda", precision)).state() for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
def test_cuda_kernels_are_replaced():
    determinism._replace_kernels()
    for name in determinism.STRICT_OPERATORS + determinism.CPU_OPERATORS:
        table = torch._C._dispatch_dump(f"aten::{name}").splitlines()
        assert any(line.startswith("CUDA:") and "determinism.py" in line for line in table)


def test_cpu_fallback_returns_gradient_in_input_dtype():
    operator = torch.ops.aten._adaptive_avg_pool2d_backward.default
    gradient, maps = (torch.ones(1, 1, side, side).bfloat16() for side in (2, 4))
    actual = determinism.run_on_cpu(operator, gradient, maps)
    assert actual.dtype == torch.bfloat16
    assert actual.equal(maps / 4)


def test_strict_mode_lasts_for_one_call():
    mode = torch.get_deterministic_debug_mode()
    assert determinism.run_in_strict_mode(torch.get_deterministic_debug_mode) == 2
    assert torch.get_deterministic_debug_mode() == mode
