"""Features from one or more trained networks."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from bench import hardware
from bench.interfaces import Context, Extractor, Features, ImageSequence, StateDict

from .canvas import Canvas
from .trainer import to_network_input


class NetworkExtractor(Extractor):
    """Draws images on a canvas, and runs each member on them.

    Args:
        canvas: The canvas that the members were trained on.
        members: The networks. They are moved to the device in place.
        context: The hardware.
        fast_weights: Convert the weights to channels-last and to the precision that they run in.
        cache_as: A key under which to cache the features of fixed weights, as in `images.map`.
    """

    def __init__(
        self,
        canvas: Canvas,
        members: Sequence[nn.Module],
        context: Context,
        fast_weights: bool = True,
        cache_as: Any = None,
    ) -> None:
        self.canvas, self.fast_weights, self.cache_as = canvas, fast_weights, cache_as
        self.hardware = hardware.select(context)
        self.members = nn.ModuleList(members).eval().to(self.hardware.device)
        if fast_weights:
            self.members.to(  # type: ignore[call-overload]
                self.hardware.dtype, memory_format=torch.channels_last
            )

    @override
    def extract(self, images: ImageSequence) -> Features:
        rows = images.map_blocks(
            lambda block: self.run(self.canvas.draw_images(block)), self.cache_as
        )
        return rows.transpose(1, 0, 2)

    @torch.inference_mode()
    def run(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Compute the features [images, members, dim] of the canvases `pixels`."""
        device = self.hardware.device
        inputs = to_network_input(torch.from_numpy(pixels).to(device), self.hardware.dtype)
        batches = inputs.split(64 if device.type == "cpu" else 256)
        with nullcontext() if self.fast_weights else self.hardware.autocast():
            outputs = [torch.cat([member(batch) for batch in batches]) for member in self.members]
        return torch.stack(outputs, dim=1).float().cpu().numpy()

    @override
    def parameter_count(self) -> int:
        return sum(weights.numel() for weights in self.members.parameters())

    @override
    def state(self) -> StateDict:
        arrays = self.canvas.state()
        for key, value in self.members.state_dict().items():
            arrays[f"members.{key}"] = value.float().cpu().contiguous().numpy()
        return arrays


def load_members(state: StateDict, members: Sequence[nn.Module]) -> Sequence[nn.Module]:
    """Load the weights in an extractor's `state` into `members`, and return `members`."""
    weights = {key: torch.tensor(value) for key, value in state.items() if key != "canvas"}
    nn.ModuleDict({"members": nn.ModuleList(members)}).load_state_dict(weights)
    return members
