import numpy as np
import pytest
import torch
from helpers import SMALL_INPUT_SIZE, make_learning_set

from bench import Context, InputError, hardware
from bench.plugins import registry

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
NETWORKS = [
    f"mlse[{SMALL_INPUT_SIZE},trials=2,max_epochs=3]",
    "signet[epochs=2]",
    "siamese[epochs=2,steps=5]",
]


@pytest.mark.parametrize("name", [f"cnn-ce[{SMALL_INPUT_SIZE}]", "signet"])
@pytest.mark.slow
def test_training_step_runs_on_device_without_fused_kernels(name):
    """torch's `meta` device has neither fused optimisers nor foreach, and substitutes for `mps`."""
    method, learning = registry.resolve_method(name).plugin, make_learning_set()
    trainer = method.create_trainer(method.fit_canvas(learning), learning, Context(device="meta"))
    loss = trainer.step(torch.arange(4, device="meta"), method.schedule()[0])
    assert loss.device.type == "meta"


def test_select_resolves_auto_without_modifying_context():
    context = Context()
    selected = hardware.select(context)
    assert getattr(torch, selected.precision) == selected.dtype
    assert (context.device, context.precision) == ("auto", "auto")


CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
CUDA_12 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90a"


def mock_gpus(monkeypatch, build, *capabilities):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    stubs = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "device_count": lambda: len(capabilities),
        "get_arch_list": build.split,
        "get_device_capability": capabilities.__getitem__,
        "get_device_name": lambda index: f"Card {index}",
    }
    for name, stub in stubs.items():
        monkeypatch.setattr(torch.cuda, name, stub)


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
@pytest.mark.parametrize(
    ("build", "capability", "remedy"),
    [(CUDA_13, (7, 0), "cu126"), (CUDA_13, (6, 0), "cu126"), (CUDA_12, (12, 0), "--upgrade")],
)
def test_select_rejects_gpu_without_kernels_and_names_remedy(
    monkeypatch, device, build, capability, remedy
):
    mock_gpus(monkeypatch, build, capability)
    with pytest.raises(InputError, match=rf"no kernels for the GPU Card 0.*{remedy}.*--device cpu"):
        hardware.select(Context(device=device))
    assert hardware.select(Context(device="cpu")).device.type == "cpu"


@pytest.mark.parametrize(
    ("build", "capability"),
    [
        (CUDA_13, (7, 5)),
        (CUDA_13, (8, 9)),
        (CUDA_13, (13, 0)),
        (CUDA_12, (6, 1)),
        (CUDA_12, (9, 0)),
    ],
)
def test_check_kernels_checks_only_requested_gpu(monkeypatch, build, capability):
    mock_gpus(monkeypatch, build, capability, (3, 7))
    hardware.check_kernels("auto")
    with pytest.raises(InputError, match="Card 1"):
        hardware.check_kernels("cuda:1")


@cuda
def test_float32_on_cuda_does_not_use_tf32():
    device = hardware.select(Context(device="cuda", precision="float32")).device
    maps, weights = torch.randn(8, 64, 32, 32), torch.randn(64, 64, 3, 3)
    exact = torch.conv2d(maps.double(), weights.double())
    error = torch.conv2d(maps.to(device), weights.to(device)).cpu() - exact
    assert error.abs().mean() < 1e-5 * exact.abs().mean()


@cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.slow
def test_training_on_cuda_is_deterministic(name, precision):
    method, learning = registry.resolve_method(name).plugin, make_learning_set(8, 8)
    first, second = (method.fit(learning, Context(0, "cuda", precision)).state() for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)
