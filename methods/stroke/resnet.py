"""The first three stages of a frozen ResNet-18, from its weights under timm's keys.

Importing timm would take longer than all the rest of `bench verify`.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

from bench.interfaces import StateDict

from ..networks import winograd

STAGES = ("layer1", "layer2", "layer3")
STRIDES = (4, 8, 16)
# The Winograd tile size of each stage. The last stage has small maps, so loading its
# kernels takes most of its time, and smaller tiles have smaller kernels.
WINOGRAD_AXES = [winograd.Axis(size=3, tile=tile) for tile in (4, 4, 3)]


def load_grayscale_weights(path: Path) -> StateDict:
    """Read the stages' weights from `path`, and adapt the first layer to one channel."""
    prefixes = ("conv1", "bn1", *STAGES)
    state = {key: value for key, value in load_file(path).items() if key.startswith(prefixes)}
    state["conv1.weight"] = state["conv1.weight"].sum(axis=1, keepdims=True)
    return {key: np.asarray(value) for key, value in state.items()}


class ResNetStages:
    """The stages for inference in `dtype`, with batch normalisation folded into the weights."""

    def __init__(self, state: StateDict, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.layers = {
            key.removesuffix(".weight"): self._fuse_batch_norm(state, key.removesuffix(".weight"))
            for key, value in state.items()
            if value.ndim == 4
        }
        self.tiled = {
            name: (winograd.transform_kernels(weight, (axis, axis)).contiguous(), (axis, axis))
            for stage, axis in zip(STAGES, WINOGRAD_AXES, strict=True)
            for name, (weight, _) in self.layers.items()
            if winograd.USE_WINOGRAD and dtype == torch.float32
            if name.startswith(stage) and weight.shape[0] == weight.shape[1]  # these have stride 1
        }

    def _fuse_batch_norm(self, state: StateDict, name: str) -> tuple[Tensor, Tensor]:
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        mean, variance, scale, shift = (
            torch.tensor(state[f"{norm}.{part}"])
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        weight, bias = fuse_conv_bn_weights(
            torch.tensor(state[f"{name}.weight"]), None, mean, variance, 1e-5, scale, shift
        )
        kernel = weight.data.to(self.dtype, memory_format=torch.channels_last)
        return kernel, bias.data.to(self.dtype)

    def _apply_convolution(self, name: str, maps: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self.layers[name]
        if name in self.tiled:
            return winograd.convolve_maps(maps, *self.tiled[name])[0].add_(bias[:, None, None])
        return functional.conv2d(maps, weight, bias, stride, weight.shape[-1] // 2)

    def _apply_block(self, name: str, maps: Tensor) -> Tensor:
        downsamples = f"{name}.downsample.0" in self.layers
        inner = self._apply_convolution(f"{name}.conv1", maps, 1 + downsamples).relu_()
        shortcut = self._apply_convolution(f"{name}.downsample.0", maps, 2) if downsamples else maps
        return self._apply_convolution(f"{name}.conv2", inner).add_(shortcut).relu_()

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Return each stage's feature map for `pixels`, of shape [1, 1, height, width]."""
        maps = self._apply_convolution("conv1", pixels.to(self.dtype), 2)
        maps = functional.max_pool2d(maps, 3, 2, 1).relu_()
        outputs = []
        for stage in STAGES:
            maps = self._apply_block(f"{stage}.1", self._apply_block(f"{stage}.0", maps))
            outputs.append(maps)
        return outputs
