"""Shape features from the first three stages of a frozen ResNet-18."""

from dataclasses import dataclass
from typing import cast, override

import cv2
import numpy as np
import torch

from bench import hardware
from bench.ink import scale_image
from bench.interfaces import Context, FloatArray, StateDict

from ..common.skeleton import sample_farthest_points
from .layout import POINT_COUNT, POINT_DIM
from .pen_line import PenLine
from .resnet import STRIDES, ResNetStages

TARGET_STD = 46  # pixels: the geometric mean of the skeleton's two standard deviations in a view
WINDOW_STDS = 2.4  # standard deviations on either side of the centre


@dataclass(frozen=True)
class Activations:
    """The network's feature maps of a pen line, and the points at which they are sampled."""

    view: FloatArray  # the network's input: the ink at TARGET_STD, in [0, 1]
    maps: list[FloatArray]  # one for each stage, as [height, width, channels]
    points: FloatArray  # POINT_COUNT points of the skeleton, in the pixels of the line's ink
    view_points: FloatArray  # the same points in the view's pixels
    positions: FloatArray  # the same points in standard deviations from the skeleton's centre
    std: FloatArray  # those two standard deviations, in the view's pixels

    def sample_stage(self, stage: int) -> FloatArray:
        """Interpolate `maps[stage]` bilinearly at the clamped points, as [points, channels]."""
        channels, points = self.maps[stage], self.view_points / STRIDES[stage]
        points = points.clip(0, np.array(channels.shape[1::-1]) - 1.001)
        x, y = points.astype(int).T
        dx, dy = (points % 1).astype(np.float32).T[..., None]
        upper = channels[y, x] * (1 - dx) + channels[y, x + 1] * dx
        lower = channels[y + 1, x] * (1 - dx) + channels[y + 1, x + 1] * dx
        return np.asarray(upper * (1 - dy) + lower * dy)

    def describe_points(self) -> FloatArray:
        """Return the position and descriptor of each point, as [POINT_COUNT, POINT_DIM]."""
        # Summing adjacent channels reduces the dimension without fitting anything.
        shape = POINT_COUNT, (POINT_DIM - 2) // 2, -1
        descriptors = [self.sample_stage(stage).reshape(shape).sum(axis=2) for stage in (1, 2)]
        return np.hstack([self.positions, *descriptors])

    def compute_parts(self) -> dict[str, FloatArray]:
        """Return the parts "pooled" and "points" of the feature vector."""
        pooled = np.concatenate([_pool_channels(channels, self.view) for channels in self.maps])
        return {"pooled": pooled, "points": self.describe_points().ravel()}


class FrozenNetwork:
    """The frozen stages, with the weights in `state` and in the given `precision`.

    They run on the CPU, one scan at a time. A scan's features are cached, so their rounding must
    not depend on the other scans in a batch.
    """

    def __init__(self, state: StateDict, precision: str) -> None:
        selected = hardware.select(Context(device="cpu", precision=precision))
        self.stages = ResNetStages(state, selected.dtype)
        self.state, self.precision = state, selected.precision

    @override
    def __reduce__(self) -> tuple[type, tuple[StateDict, str]]:
        """Unpickle through `__init__`, so that another process also calls `hardware.select`."""
        return FrozenNetwork, (self.state, self.precision)

    @torch.inference_mode()
    def compute_activations(self, line: PenLine) -> Activations:
        """Normalise the size and position of `line`, and run the stages on it."""
        # Moments, unlike a bounding box, are robust to a speck or a long flourish.
        centre, std = line.skeleton.mean(axis=0), line.skeleton.std(axis=0) + 1
        scale = min(TARGET_STD / float(std.prod()) ** 0.5, 2048 / max(line.ink.shape))
        size = (np.ceil(std * scale * WINDOW_STDS / 16) * 32).clip(64, 768).astype(int)
        shift = np.rint(size / 2 - centre * scale)
        transform = np.column_stack([np.eye(2), shift])
        view = cv2.warpAffine(scale_image(line.ink, scale), transform, size.tolist()).astype(
            np.float32
        )
        view /= max(float(view.max()), 1)
        # Dark on white, with ImageNet's normalisation.
        outputs = self.stages(torch.from_numpy((0.55 - view) / 0.225)[None, None])
        maps = [output[0].permute(1, 2, 0).float().numpy() for output in outputs]
        points = sample_farthest_points(line.skeleton, POINT_COUNT)
        view_points = (points * scale + shift).astype(np.float32)
        return Activations(view, maps, points, view_points, (points - centre) / std, std * scale)


def _pool_channels(channels: FloatArray, view: FloatArray) -> FloatArray:
    """Return the mean and standard deviation of `channels`, weighted by the ink in `view`."""
    height, width, depth = channels.shape
    weights = cast(
        FloatArray, cv2.resize(view, (width, height), interpolation=cv2.INTER_AREA)
    ).ravel()
    weights /= max(float(weights.sum()), 1e-6)
    values = channels.reshape(-1, depth)
    mean = weights @ values
    return np.concatenate([mean, np.sqrt((weights @ values**2 - mean**2).clip(0))])
