"""The four learned cues. Each maps an image's inputs to the rows that `Embedding` unpacks.

Saved models store the attribute names of submodules, parameters and buffers as keys.
"""

from typing import ClassVar, NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..networks.winograd import SameConvolution
from ..stroke.layout import CHANNEL_COUNT
from .frozen import PATCH_SIZE
from .matching import Comparison, pack_features, scale_parameter

TRAINING_POINT_COUNT = 64  # a prefix of an image's points, which is evenly distributed too


class Hyperparameters(NamedTuple):
    """The training settings of one cue."""

    passes: float  # mean number of times that a learning image is sampled
    learning_rate: float
    weight_decay: float
    writers_per_batch: int = 4
    genuine_per_writer: int = 4  # in a batch, which has as many forgeries
    random_forgeries: bool = False  # whether another writer's signature is also a query


class Cue(nn.Module):
    """A learned cue. `forward` takes the fields of `CueInputs` in `input_names`."""

    input_names: ClassVar[tuple[str, ...]]
    hyperparameters: ClassVar[Hyperparameters]
    comparison: Comparison


class DriftCue(Cue):
    """Learns how a forgery differs from its original, in the global principal components."""

    input_names = ("components",)
    hyperparameters = Hyperparameters(9, 1e-2, 1, writers_per_batch=8, genuine_per_writer=8)

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.comparison = Comparison(dim)
        self.log_weights = nn.Parameter(torch.zeros(dim))
        self.head = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(dim, 64), nn.GELU(), nn.Dropout(0.3), nn.Linear(64, 2)
        )

    @override
    def forward(self, components: Tensor) -> Tensor:
        forged, difficulty = (0.2 * self.head(8 * components).float()).unbind(dim=1)
        return pack_features((components * self.log_weights.exp())[:, None], forged, difficulty)


class _PointCue(Cue):
    """Maps `channel_count` values at each point to a descriptor of `dim` values."""

    scores_images: ClassVar[bool] = True  # whether it also outputs `forged` and `difficulty`

    def __init__(self, channel_count: int, hidden_dim: int, dim: int) -> None:
        super().__init__()
        self.comparison = Comparison(dim + 2)
        self.standardise = nn.BatchNorm1d(channel_count, affine=False)
        self.direct = nn.Linear(channel_count, dim + 2)
        self.deep = None
        if hidden_dim:
            self.deep = nn.Sequential(
                nn.Linear(channel_count, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, dim + 2)
            )
        self.log_place_cost = nn.Parameter(torch.zeros(()))  # the position cost

    def select_points(self, per_point: Tensor) -> Tensor:
        return per_point[:, :TRAINING_POINT_COUNT] if self.training else per_point

    def embed_points(self, channels: Tensor, positions: Tensor, dropout: float = 0) -> Tensor:
        """Return the cue's output from `channels` at the selected points, and all `positions`."""
        inputs = self.standardise(channels.flatten(0, 1)).view_as(channels)
        if dropout and self.training:  # all points of an image share one dropout mask
            inputs = inputs * functional.dropout(torch.ones_like(inputs[:, :1]), dropout)
        outputs = (self.direct(inputs) + (self.deep(inputs) if self.deep else 0)).float()
        forged, difficulty = (self.scores_images * outputs[..., :2].mean(dim=1)).unbind(dim=1)
        position_weight = (2 * scale_parameter(self.log_place_cost, -1.9).exp()).sqrt()
        descriptors = functional.normalize(outputs[..., 2:], dim=2)
        points = torch.cat([descriptors, self.select_points(positions) * position_weight], dim=2)
        return pack_features(points, 0.3 * forged, 0.1 * difficulty)


class PartsCue(_PointCue):
    """Loops, hooks and corners, from the frozen ResNet's activations at each point."""

    input_names = ("channels", "positions")
    hyperparameters = Hyperparameters(4, 2e-3, weight_decay=0.5, random_forgeries=True)

    def __init__(self) -> None:
        super().__init__(CHANNEL_COUNT, hidden_dim=256, dim=32)

    @override
    def forward(self, channels: Tensor, positions: Tensor) -> Tensor:
        return self.embed_points(self.select_points(channels).float(), positions, dropout=0.2)


class PenCue(_PointCue):
    """The line's texture at each point, from patches at the scan's resolution."""

    input_names = ("patches", "positions")
    hyperparameters = Hyperparameters(14, 2e-3, weight_decay=0.05)

    def __init__(self) -> None:
        super().__init__(2 * PATCH_SIZE**2, hidden_dim=128, dim=16)

    @override
    def forward(self, patches: Tensor, positions: Tensor) -> Tensor:
        return self.embed_points(self.select_points(patches).float(), positions)


class ShapeCue(_PointCue):
    """The neighbourhood of each point, from a small CNN that learns the script."""

    input_names = ("canvases", "canvas_points", "positions")
    hyperparameters = Hyperparameters(7, 4e-3, weight_decay=0.05, random_forgeries=True)
    scores_images = False  # learning those scores would degrade its descriptors
    TILE_SIZE = 4  # pixels; the first layer takes a tile's pixels as channels

    def __init__(self) -> None:
        super().__init__(32 + 64 + 96, hidden_dim=0, dim=64)
        stages = [
            nn.Sequential(*_build_block(self.TILE_SIZE**2, 32)),
            nn.Sequential(*_build_block(32, 64, stride=2), *_build_block(64, 64)),
            nn.Sequential(*_build_block(64, 96, stride=2), *_build_block(96, 96)),
        ]
        self.stages = nn.ModuleList(stages).to(memory_format=torch.channels_last)

    @override
    def forward(self, canvases: Tensor, canvas_points: Tensor, positions: Tensor) -> Tensor:
        ink, points, size = canvases / 255, self.select_points(canvas_points), self.TILE_SIZE
        if self.training:
            with torch.autocast("cuda" if ink.is_cuda else "cpu", enabled=False):
                ink, points = _distort_batch(ink, points, self.hyperparameters.writers_per_batch)
        maps = ink.unfold(1, size, size).unfold(2, size, size).flatten(3).permute(0, 3, 1, 2)
        points, channels = (points - (size - 1) / 2) / size, []
        for depth, stage in enumerate(self.stages):
            maps = stage(maps)
            channels.append(_sample_bilinear(maps, points / 2**depth))
        return self.embed_points(torch.cat(channels, dim=2), positions)


def _build_block(in_channels: int, out_channels: int, stride: int = 1) -> list[nn.Module]:
    if stride == 1:
        convolution: nn.Module = SameConvolution(in_channels, out_channels, 3)
    else:
        convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


def _sample_bilinear(maps: Tensor, points: Tensor) -> Tensor:
    """Sample `maps` as [images, points, channels]. `grid_sample` has a slow backward pass."""
    count, channels, height, width = maps.shape
    x, y = points[..., 0].clamp(0, width - 1.001), points[..., 1].clamp(0, height - 1.001)
    image_index = torch.arange(count, device=maps.device)[:, None]
    top_left = (image_index * height + y.long()) * width + x.long()
    corners = torch.stack([top_left, top_left + 1, top_left + width, top_left + width + 1])
    values = maps.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, corners.flatten())
    dx, dy = x % 1, y % 1
    weights = torch.stack([(1 - dx) * (1 - dy), dx * (1 - dy), (1 - dx) * dy, dx * dy])
    return (values.view(*corners.shape, channels) * weights[..., None]).sum(dim=0)


def _distort_batch(ink: Tensor, points: Tensor, writer_count: int) -> tuple[Tensor, Tensor]:
    """Apply a random affine transform to each image of `ink`, and to its `points`.

    The images of one writer share most of the transform, so every batch simulates new writers.
    """
    count, height, width = ink.shape
    per_writer = torch.randn(writer_count, 2, 2, device=ink.device) * 0.05
    per_writer[:, 0, 1] *= 3  # slant has the largest variance
    matrices = per_writer.repeat_interleave(count // writer_count, dim=0)
    matrices = matrices + torch.randn_like(matrices) * 0.04 + torch.eye(2, device=ink.device)
    shifts = torch.randn(count, 2, device=ink.device) * 3
    x, y = (torch.arange(size, device=ink.device) - (size - 1) / 2 for size in (width, height))
    x_terms = matrices[:, None, :, 0] * x[:, None] + shifts[:, None]
    y_terms = matrices[:, None, :, 1] * y[:, None]
    centre = torch.stack([x[-1], y[-1]])
    grid = (x_terms / centre)[:, None] + (y_terms / centre)[:, :, None]
    points = (points - centre - shifts[:, None]) @ torch.linalg.inv_ex(matrices)[0].mT + centre
    return functional.grid_sample(ink[:, None], grid, align_corners=True)[:, 0], points


def create_cue(name: str, component_count: int) -> Cue:
    """Create the untrained cue `name`, for inputs with `component_count` principal components."""
    if name == "drift":
        return DriftCue(component_count)
    return {"parts": PartsCue, "pen": PenCue, "shape": ShapeCue}[name]()
