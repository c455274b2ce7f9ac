"""Convolution with a fraction of the arithmetic, for float32 on x86 CPUs with AVX2 or later.

Winograd's minimal filtering (Lavin and Gray 2016) treats a tile and a kernel as polynomials, and
multiplies their values at a few points. 4 x 6 outputs of a 3 x 3 kernel then take 48 products per
pair of channels in place of 216. 6 x 6 outputs of a 5 x 5 kernel take 100 in place of 900.

One sparse matrix for each axis pads the maps, cuts them into tiles and evaluates those.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from bench.interfaces import FloatArray

from .sparse_matrix import SparseMatrix, make_row_indices

MAX_TILE_SIZE = 6  # rounding errors grow with it, here to about 0.00002 of an output
MIN_BATCH_POSITIONS = 400  # with fewer, transforming the kernels costs more than it saves
MIN_CHANNELS = 64  # with fewer, transforming the maps costs more than it saves
MAX_CACHED_SHAPES = 128  # the matrices of one shape take up to a few MB
MAX_CHUNK_OUTPUTS = 2**22  # larger chunks exceed the CPU cache


def has_avx2() -> bool:
    """Return whether torch uses AVX2 or AVX-512, with which this convolution beats torch's own."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


USE_WINOGRAD = has_avx2()


def is_cpu_float32(maps: Tensor) -> bool:
    """Return whether a layer would compute on `maps` in float32 on the CPU."""
    return maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


class Axis(NamedTuple):
    """The kernel size and the number of outputs in a tile, along one axis."""

    size: int
    tile: int

    @classmethod
    def from_length(cls, size: int, length: int) -> Self:
        """Choose the smallest of the tiles that cover `length` in the fewest steps."""
        return cls(size, math.ceil(length / math.ceil(length / MAX_TILE_SIZE)))

    def compute_vandermonde(self, term_count: int) -> FloatArray:
        """Return the matrix that evaluates a polynomial at each point, as [points, term_count]."""
        point_count = self.tile + self.size - 1
        # The last point is infinity. Even angles, biased towards 1 and -1, minimise rounding.
        slopes = np.tan(np.pi * (np.arange(1, point_count) / point_count - 0.5))
        points = np.sign(slopes) * np.abs(slopes) ** 0.8
        return np.vstack([np.vander(points, term_count, increasing=True), np.eye(term_count)[-1:]])

    def compute_transform(self, length: int, side: Side) -> FloatArray:
        """Return the transform of the inputs or outputs of `length`, as [points, tiles, length]."""
        if side == "inputs":
            block = np.linalg.inv(self.compute_vandermonde(self.tile + self.size - 1)).T
        else:
            block = self.compute_vandermonde(self.tile)
        starts, width = range(0, length, self.tile), block.shape[1]
        padded = np.zeros((len(block), len(starts), starts[-1] + width), np.float32)
        for index, start in enumerate(starts):
            padded[:, index, start : start + width] = np.where(abs(block) > 1e-12, block, 0)
        padding = (width - self.tile) // 2
        return padded[..., padding : padding + length]


type Axes = tuple[Axis, Axis]  # y and x
type Side = Literal["inputs", "outputs"]


def transform_kernels(weight: Tensor, axes: Axes) -> Tensor:
    """Evaluate the `weight` of an `nn.Conv2d` at the points, as [points, inputs, outputs]."""
    to_points = torch.from_numpy(np.kron(*(axis.compute_vandermonde(axis.size) for axis in axes)))
    taps = weight.permute(0, 2, 3, 1).flatten(1, 2)  # [outputs, taps, inputs]
    return torch.bmm(to_points.float().expand(len(taps), -1, -1), taps).permute(1, 2, 0)


def convolve_maps(maps: Tensor, kernels: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """Convolve `maps` with `transform_kernels(weight, axes)`, without gradients.

    Returns the channels-last output, and the values of `maps` at the points.
    """
    values = _convert_to_points(maps, axes, "inputs")
    return _convert_to_maps(values @ kernels, maps.shape, axes, "outputs"), values


class SameConvolution(nn.Conv2d):
    """A 3 x 3 or 5 x 5 convolution that keeps the map's size. Its weights are nn.Conv2d's."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, bias=False)

    @override
    def forward(self, input: Tensor) -> Tensor:
        # bfloat16 is too coarse for the transforms, and CUDA picks its own algorithm.
        if not (USE_WINOGRAD and is_cpu_float32(input) and self._is_winograd_faster(input)):
            return super().forward(input)
        y_axis, x_axis = (Axis.from_length(self.kernel_size[0], n) for n in input.shape[2:])
        axes = y_axis, x_axis
        output: Tensor = _Convolution.apply(input, transform_kernels(self.weight, axes), axes)
        return output if self.bias is None else output.add_(self.bias[:, None, None])

    def _is_winograd_faster(self, maps: Tensor) -> bool:
        """Return False for a small batch, and for few channels."""
        count, channels, height, width = maps.shape
        return count * height * width >= MIN_BATCH_POSITIONS and channels >= MIN_CHANNELS


class _Convolution(torch.autograd.Function):
    """`convolve_maps` with gradients, in chunks of images."""

    @staticmethod
    @override
    def forward(ctx: Any, maps: Tensor, kernels: Tensor, axes: Axes) -> Tensor:
        output_count = maps[:, 0].numel() * kernels.shape[2]
        chunks = maps.tensor_split(min(math.ceil(output_count / MAX_CHUNK_OUTPUTS), len(maps)))
        outputs, values = zip(
            *(convolve_maps(chunk, kernels, axes) for chunk in chunks), strict=True
        )
        ctx.save_for_backward(kernels, *values)
        ctx.axes = axes
        return _concatenate_chunks(outputs)

    @staticmethod
    @override
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        kernels, *values = ctx.saved_tensors
        map_gradients, kernel_gradient = [], kernels.new_empty(kernels.mT.shape)
        for index, chunk in enumerate(gradient.tensor_split(len(values))):
            upstream = _convert_to_points(chunk, ctx.axes, "outputs")
            kernel_gradient.baddbmm_(upstream.mT, values[index], beta=min(index, 1))
            map_gradients.append(
                _convert_to_maps(upstream @ kernels.mT, chunk.shape, ctx.axes, "inputs")
            )
        return _concatenate_chunks(map_gradients), kernel_gradient.mT, None


def _concatenate_chunks(chunks: Sequence[Tensor]) -> Tensor:
    # Autograd forbids in-place operations on a function's output that is a view.
    return chunks[0].detach() if len(chunks) == 1 else torch.cat(list(chunks))


def _convert_to_points(maps: Tensor, axes: Axes, side: Side) -> Tensor:
    """Transform `maps` along both axes. The result is [points, tiles of all images, channels]."""
    count, channels, height, width = maps.shape
    along_y, along_x = _build_transforms(count, height, width, axes, side)
    values = along_x @ (along_y @ maps.permute(0, 2, 3, 1).contiguous().view(-1, channels))
    return values.view(math.prod(axis.tile + axis.size - 1 for axis in axes), -1, channels)


def _convert_to_maps(values: Tensor, shape: torch.Size, axes: Axes, side: Side) -> Tensor:
    """Apply the transpose of `_convert_to_points` for maps of `shape`, with any channel count."""
    count, _, height, width = shape
    along_x, along_y = _build_transposes(count, height, width, axes, side)
    rows = along_y @ (along_x @ values.flatten(0, 1))
    return rows.view(count, height, width, -1).permute(0, 3, 1, 2)


@lru_cache(MAX_CACHED_SHAPES)
def _build_transforms(
    count: int, height: int, width: int, axes: Axes, side: Side
) -> tuple[SparseMatrix, SparseMatrix]:
    """Return the matrices along y and x. Their rows are ordered for locality of the reads."""
    y, x = axes[0].compute_transform(height, side), axes[1].compute_transform(width, side)
    maps = make_row_indices(count, height, width).transpose(0, 2, 1)
    strips = make_row_indices(count, y.shape[1], width, len(y)).transpose(0, 1, 3, 2)
    return (
        SparseMatrix.from_axis_transform(y, maps, (0, 3, 1, 2)),
        SparseMatrix.from_axis_transform(x, strips, (2, 3, 0, 1, 4)),
    )


@lru_cache(MAX_CACHED_SHAPES)
def _build_transposes(
    count: int, height: int, width: int, axes: Axes, side: Side
) -> tuple[SparseMatrix, SparseMatrix]:
    """Return the matrices along x and y whose product is the transpose of `_build_transforms`'."""
    y, x = axes[0].compute_transform(height, side), axes[1].compute_transform(width, side)
    values = make_row_indices(len(y), len(x), count * y.shape[1], x.shape[1]).transpose(0, 2, 1, 3)
    values = values.reshape(*values.shape[:2], -1)
    strips = make_row_indices(len(y), count, y.shape[1], width).transpose(1, 3, 0, 2)
    strips = strips.reshape(count, width, -1)
    return (
        SparseMatrix.from_axis_transform(x.reshape(-1, width).T, values, (0, 1, 2)),
        SparseMatrix.from_axis_transform(y.reshape(-1, height).T, strips, (0, 2, 1)),
    )
