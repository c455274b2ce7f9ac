"""Selecting the device and precision for a method that runs on torch."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from .errors import InputError
from .interfaces import Context
from .runtime.determinism import enable_determinism
from .runtime.resources import HardwareSelection, report_hardware_selection, reuse_freed_memory


@dataclass(frozen=True)
class Hardware:
    """The device and the compute dtype of a network."""

    device: torch.device
    dtype: torch.dtype

    @property
    def precision(self) -> str:
        """The name of `dtype`, as in `Context.precision`."""
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context manager in which a network with float32 weights computes in `dtype`."""
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)


def select(context: Context) -> Hardware:
    """Return the hardware that `context` requests, without modifying `context`.

    "auto" selects CUDA if there is a GPU, and bfloat16 if the device supports it natively. A
    selection made during a fit is recorded in the fold's log.
    """
    name, precision = context.device, context.precision
    check_kernels(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot use --device {name}: {reason}") from None
    if precision == "auto":
        precision = "bfloat16" if _has_native_bfloat16(device) else "float32"
    if device.type == "cpu":
        reuse_freed_memory()
    if device.type == "cuda":
        enable_determinism()
    report_hardware_selection(HardwareSelection(context, name, precision))
    return Hardware(device, getattr(torch, precision))


def check_kernels(device: str) -> None:
    """Raise InputError if `device` means an NVIDIA GPU that the installed torch cannot run on.

    torch reports such a GPU as available, and fails only in the first computation.
    """
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", device)
    if not (match and torch.version.cuda and torch.cuda.is_available()):
        return
    index = int(match[1]) if match[1] else torch.cuda.current_device()
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not targets or index >= torch.cuda.device_count():
        return
    capability = torch.cuda.get_device_capability(index)
    built = [(kind, (int(major), int(minor))) for kind, major, minor in targets]
    # A binary ("sm") runs within its major version. PTX ("compute") runs on any later GPU too.
    if any(
        target <= capability and (kind == "compute" or target[0] == capability[0])
        for kind, target in built
    ):
        return
    if capability < min(target for _, target in built):
        remedy = (
            "Install a build for CUDA 12.6, which supports capability 5.0 and later "
            "(pip install --force-reinstall torch torchvision "
            "--index-url https://download.pytorch.org/whl/cu126)"
        )
    else:
        remedy = "Install a newer build (pip install --upgrade torch torchvision)"
    raise InputError(
        f"torch {torch.__version__} has no kernels for the GPU {torch.cuda.get_device_name(index)} "
        f"(compute capability {capability[0]}.{capability[1]}). {remedy}, "
        "or pass --device cpu"
    )


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Emulated bfloat16 is several times slower than float32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
