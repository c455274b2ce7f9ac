"""Deterministic training on CUDA, without refusing any operation.

torch's strict mode raises on an operation that has no deterministic kernel, and its `warn_only`
mode leaves attention non-deterministic. This uses `warn_only`, and replaces both kinds of kernel.
"""

import os
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

# These are deterministic in strict mode only.
STRICT_OPERATORS = (
    "_scaled_dot_product_flash_attention_backward",
    "_scaled_dot_product_efficient_attention_backward",
)
# These accumulate with atomic additions on CUDA. Their first argument is the output's gradient.
CPU_OPERATORS = (
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "avg_pool3d_backward",
    "fractional_max_pool2d_backward",
    "fractional_max_pool3d_backward",
    "grid_sampler_2d_backward",
    "grid_sampler_3d_backward",
    "reflection_pad1d_backward",
    "reflection_pad2d_backward",
    "reflection_pad3d_backward",
    "upsample_linear1d_backward",
    "upsample_bicubic2d_backward",
    "upsample_trilinear3d_backward",
    "_upsample_bicubic2d_aa_backward",
    "_upsample_bilinear2d_aa_backward",
)


def enable_determinism() -> None:
    """Disable TF32 and non-deterministic kernels on CUDA, for the whole process."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    torch.backends.cuda.enable_cudnn_sdp(False)  # as strict mode does
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    _replace_kernels()


@cache  # the kernels stay registered while the library exists
def _replace_kernels() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # torch warns of the first replacement
        for name in STRICT_OPERATORS:
            kernel = torch.library.get_kernel(f"aten::{name}", "CUDA").call_boxed
            library.impl(name, partial(run_in_strict_mode, kernel), "CUDA", with_keyset=True)
        for name in CPU_OPERATORS:
            library.impl(name, partial(run_on_cpu, getattr(torch.ops.aten, name).default), "CUDA")
    return library


def run_in_strict_mode(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `kernel` with `warn_only` off, and restore the mode."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        return kernel(*args, **kwargs)
    finally:
        torch.set_deterministic_debug_mode(mode)


def run_on_cpu(operator: Callable[..., Any], gradient: Tensor, *args: Any) -> Any:
    """Call `operator` on the CPU in at least float32, and convert its results like `gradient`."""

    def to_cpu(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.cpu().float() if value.dtype in (torch.half, torch.bfloat16) else value.cpu()

    result = operator(*map(to_cpu, (gradient, *args)))
    if isinstance(result, Tensor):
        return result.to(gradient)
    return tuple(None if tensor is None else tensor.to(gradient) for tensor in result)
