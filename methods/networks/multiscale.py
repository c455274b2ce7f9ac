"""The network of MS-SigNet."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from .stem import FirstConvolution, FusedSequential
from .winograd import SameConvolution

EMBEDDING_DIM = 1024
CHANNELS = 256


def _build_block(convolution: nn.Conv2d, pooled: bool = False) -> nn.Sequential:
    pooling = [nn.MaxPool2d(3, 2)] if pooled else []
    return FusedSequential(
        convolution, *pooling, nn.ReLU(), nn.BatchNorm2d(convolution.out_channels)
    )


class MultiScaleNetwork(nn.Module):
    """Returns seven concatenated embeddings: one global, and three strips along each axis."""

    def __init__(self) -> None:
        super().__init__()
        self.early = nn.Sequential(
            _build_block(FirstConvolution(96), pooled=True),
            _build_block(SameConvolution(96, 256, 5), pooled=True),
        )
        self.middle = _build_block(SameConvolution(256, 384, 3))
        self.late = _build_block(SameConvolution(384, 384, 3))
        self.from_early = _build_block(SameConvolution(256, CHANNELS, 3))
        self.from_middle = _build_block(SameConvolution(384, CHANNELS, 3))
        self.branches = _build_block(SameConvolution(384, 2 * CHANNELS, 3))  # global, then regional
        self.squeeze, self.excite = nn.Linear(CHANNELS, 32), nn.Linear(32, CHANNELS)
        self.embed = nn.Linear(CHANNELS, EMBEDDING_DIM)

    @override
    def forward(self, ink: Tensor) -> Tensor:
        early = self.early(ink)
        middle = self.middle(early)
        detail = self.from_early(early) * self.from_middle(middle)
        branches = self.branches(self.late(middle)).chunk(2, 1)
        global_maps, regional = (maps * detail for maps in branches)
        parts = global_maps, *_split_strips(regional)
        means = torch.stack([maps.mean((2, 3)) for maps in parts], dim=1)
        # The channel attention depends on both branches.
        summaries = self.squeeze(means[:, 0]).relu() * self.squeeze(regional.mean((2, 3))).relu()
        attention = self.excite(summaries).sigmoid()
        embeddings: Tensor = self.embed(functional.normalize(means * attention[:, None], dim=2))
        return embeddings.flatten(1)


def _split_strips(maps: Tensor) -> list[Tensor]:
    """Return three overlapping halves of `maps` along the height, and three along the width."""
    return [
        maps.narrow(axis, quarter * maps.shape[axis] // 4, maps.shape[axis] // 2)
        for axis in (2, 3)
        for quarter in range(3)
    ]
