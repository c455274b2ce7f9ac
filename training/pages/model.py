"""The page network, a small U-Net, and its export to a file that OpenCV can run."""

import copy
import tempfile
import warnings
from itertools import pairwise
from pathlib import Path
from typing import override

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.preprocessing.network import CLUTTER_CLASSES

CHANNEL_COUNTS = (
    16,
    32,
    48,
    64,
    64,
)  # channels at 1/2, 1/4, 1/8, 1/16 and 1/32 of the input's size


def _build_convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    """One convolution, added to its own input."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.convolution = _build_convolution(width, width, dilation=dilation)

    @override
    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.convolution(features)
        return features + residual


class PageNetwork(nn.Module):
    """A U-Net that outputs logits at half the input's size.

    The first four channels say whether each pixel of a 2 x 2 block is handwriting. The others
    say which kinds of CLUTTER_CLASSES the block holds.
    """

    def __init__(self) -> None:
        super().__init__()
        first = nn.Sequential(
            nn.Conv2d(3, CHANNEL_COUNTS[0], 4, 2, 1, bias=False),
            nn.BatchNorm2d(CHANNEL_COUNTS[0]),
            nn.ReLU(inplace=True),
        )
        self.down = nn.ModuleList([first])
        dilations = ([1], [1, 1], [1, 2], [1, 2])
        for (narrow, wide), rates in zip(pairwise(CHANNEL_COUNTS), dilations, strict=True):
            blocks = (Residual(wide, rate) for rate in rates)
            self.down.append(nn.Sequential(_build_convolution(narrow, wide, stride=2), *blocks))
        steps = list(pairwise(reversed(CHANNEL_COUNTS)))
        self.narrow = nn.ModuleList(nn.Conv2d(wide, narrow, 1) for wide, narrow in steps)
        self.up = nn.ModuleList(_build_convolution(narrow, narrow) for _, narrow in steps)
        self.head = nn.Conv2d(CHANNEL_COUNTS[0], 4 + len(CLUTTER_CLASSES), 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -2)

    @override
    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for level in self.down:
            features = level(features)
            skips.append(features)
        for narrow, up, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2) + skip)
        logits: Tensor = self.head(features)
        return logits


def export_onnx(network: PageNetwork, path: Path, description: str) -> None:
    """Write the `network` to `path` as ONNX, with a `description` of its training.

    The weights are stored as 16-bit floats, which keeps the file under 1 MB.
    """
    example = (torch.zeros(1, 3, 64, 64),)
    with (
        tempfile.TemporaryDirectory() as directory,
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
    ):
        float32_path = Path(directory) / "float32.onnx"
        torch.onnx.export(
            copy.deepcopy(network).to(memory_format=torch.contiguous_format).eval(),
            example,
            float32_path,
            input_names=["page"],
            output_names=["logits"],
            dynamic_axes={"page": {2: "height", 3: "width"}, "logits": {2: "rows", 3: "columns"}},
            opset_version=13,
            dynamo=False,
        )
        model = onnx.load(float32_path)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            name, half_precision = (
                tensor.name,
                onnx.numpy_helper.to_array(tensor).astype(np.float16),
            )
            tensor.CopyFrom(onnx.numpy_helper.from_array(half_precision, f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    model.doc_string = description
    onnx.save(model, path)
