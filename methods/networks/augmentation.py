"""Random augmentations of a training batch, computed on the batch's device.

Each takes and returns float[images, 1, height, width], with bright ink on zero.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class RandomCrop:
    """Translates each image by integer offsets of at most `rows` and `columns` pixels."""

    rows: int = 10
    columns: int = 11

    def __call__(self, ink: Tensor) -> Tensor:
        image_count, _, height, width = ink.shape
        padded = functional.pad(ink[:, 0], (self.columns, self.columns, self.rows, self.rows))
        windows = padded.unfold(1, height, 1).unfold(2, width, 1)
        top = torch.randint(2 * self.rows + 1, (image_count,), device=ink.device)
        left = torch.randint(2 * self.columns + 1, (image_count,), device=ink.device)
        cropped: Tensor = windows[torch.arange(image_count, device=ink.device), top, left]
        return cropped.unsqueeze(1)


@dataclass(frozen=True)
class Jitter:
    """Applies a random rotation and scaling about the centre, and a random translation."""

    degrees: float = 4  # maximum absolute rotation
    scale: float = 0.05  # maximum relative change of size
    shift: float = 0.03  # maximum translation, as a fraction of each edge

    def __call__(self, ink: Tensor) -> Tensor:
        image_count, _, height, width = ink.shape
        rotation, zoom, shift_x, shift_y = 2 * torch.rand(4, image_count, device=ink.device) - 1
        angle, size = rotation * math.radians(self.degrees), 1 + zoom * self.scale
        cos, sin = angle.cos() / size, angle.sin() / size
        # The grid spans [-1, 1] on both axes, so a rotation must correct for the aspect ratio.
        first_row = torch.stack([cos, -sin * height / width, 2 * self.shift * shift_x], dim=1)
        second_row = torch.stack([sin * width / height, cos, 2 * self.shift * shift_y], dim=1)
        matrices = torch.stack([first_row, second_row], dim=1)
        grid = functional.affine_grid(matrices, list(ink.shape), align_corners=False)
        return functional.grid_sample(ink, grid, align_corners=False)
