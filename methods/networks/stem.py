"""The first convolution, and its fusion with batch normalisation and max pooling.

A canvas is zero wherever there is no ink. In float32 on a CPU, only the patches with ink are
convolved and normalised, which are about a quarter of all.
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from .winograd import is_cpu_float32

STRIDE = 4
MAX_PATCH_DENSITY = 0.5  # above this fraction of nonzero patches, the dense layers are faster


class FirstConvolution(nn.Conv2d):
    """An 11 x 11 convolution at stride 4 on one channel, with the results of `nn.Conv2d`.

    It treats each 4 x 4 block of pixels as 16 channels and convolves those with a 3 x 3 kernel,
    which vectorises better.
    """

    def __init__(self, channels: int, bias: bool = False) -> None:
        super().__init__(1, channels, 11, stride=STRIDE, bias=bias)

    @override
    def forward(self, input: Tensor) -> Tensor:
        blocks = _split_blocks(input).flatten(3).permute(0, 3, 1, 2)
        return functional.conv2d(blocks, self._build_block_kernel(), self.bias)

    def convolve_patches(self, patches: Patches) -> Tensor:
        """Return the output at each of `patches`, as [patches, channels], without the bias."""
        return patches.pixels @ self._build_block_kernel().permute(0, 2, 3, 1).flatten(1).T

    def _build_block_kernel(self) -> Tensor:
        return functional.pixel_unshuffle(functional.pad(self.weight, (0, 1, 0, 1)), STRIDE)


class FusedSequential(nn.Sequential):
    """An `nn.Sequential` that runs a `FirstConvolution` sparsely, up to its max pooling."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        layers, maps = list(self), input
        while layers:
            match layers:
                case [FirstConvolution() as convolution, nn.MaxPool2d() as pool, *rest] if (
                    patches := _gather_nonzero_patches(maps)
                ):
                    values, shift = convolution.convolve_patches(patches), convolution.bias
                case [
                    FirstConvolution(bias=None) as convolution,
                    nn.BatchNorm2d(
                        training=True, affine=True, track_running_stats=True, momentum=float()
                    ) as norm,
                    nn.MaxPool2d() as pool,
                    *rest,
                ] if patches := _gather_nonzero_patches(maps):
                    values = convolution.convolve_patches(patches)
                    values, shift = _apply_batch_norm(norm, values, patches.shape.numel())
                case _:
                    maps = layers.pop(0)(maps)
                    continue
            layers, maps = rest, pool(patches.scatter_values(values))
            if shift is not None:  # it commutes with the maximum
                maps.add_(shift[:, None, None])
        return maps


class Patches(NamedTuple):
    """The inputs of a `FirstConvolution` at some of its output positions."""

    pixels: Tensor  # [patches, 3 * 3 blocks * STRIDE**2]
    indices: Tensor  # of the positions, into the flattened `shape`
    shape: torch.Size  # of the output: images, height, width

    def scatter_values(self, values: Tensor) -> Tensor:
        """Return channels-last maps with a row of `values` at each patch, and zero elsewhere."""
        rows = values.new_zeros(self.shape.numel(), values.shape[1])
        return rows.index_copy_(0, self.indices, values).view(*self.shape, -1).permute(0, 3, 1, 2)


def _split_blocks(ink: Tensor) -> Tensor:
    """Return the blocks of `ink`, as [images, block rows, block columns, STRIDE, STRIDE]."""
    # The twelfth row and column of the kernel are zero, so padding the image changes nothing.
    bottom, right = (STRIDE * ((size + 1) // STRIDE) - size for size in ink.shape[2:])
    padded = functional.pad(ink[:, 0], (0, right, 0, bottom)).contiguous()
    return padded.unfold(1, STRIDE, STRIDE).unfold(2, STRIDE, STRIDE)


def _gather_nonzero_patches(ink: Tensor) -> Patches | None:
    """Return the patches of `ink` with a nonzero pixel, or None if the dense layers must run."""
    if ink.requires_grad or not is_cpu_float32(ink):
        return None
    # Copying each row of a block as one 16-byte element is several times faster.
    blocks = _split_blocks(ink).view(torch.complex128).contiguous().view(ink.dtype).flatten(3)
    has_ink = blocks.abs().sum(dim=3) != 0
    block_indices = torch.arange(has_ink.numel(), device=ink.device).view(has_ink.shape)
    has_ink = has_ink[:, :-2] | has_ink[:, 1:-1] | has_ink[:, 2:]
    has_ink = has_ink[..., :-2] | has_ink[..., 1:-1] | has_ink[..., 2:]
    indices = has_ink.flatten().nonzero()[:, 0]
    if len(indices) > MAX_PATCH_DENSITY * has_ink.numel():
        return None
    corners, offsets = block_indices[:, :-2, :-2].take(indices), block_indices[0, :3, :3].flatten()
    pixels = blocks.flatten(0, 2).index_select(0, (corners[:, None] + offsets).flatten())
    return Patches(pixels.view(-1, len(offsets) * STRIDE**2), indices, has_ink.shape)


def _apply_batch_norm(norm: nn.BatchNorm2d, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Train `norm` on `count` rows, which are zero except for `values`.

    Returns the scaled `values`, and the shift that must still be added to all rows.
    """
    assert norm.momentum is not None
    mean = values.sum(dim=0) / count
    variance = (values.square().sum(dim=0) / count - mean.square()).clamp_min(0)
    with torch.no_grad():
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum)
        norm.get_buffer("running_var").lerp_(variance * count / (count - 1), norm.momentum)
        norm.get_buffer("num_batches_tracked").add_(1)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return values * scale, norm.bias - mean * scale
