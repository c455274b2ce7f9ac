"""Inference with the network that segments handwriting from the rest of a page.

The weights were trained on generated pages and on no real image, by `training/pages` in the
repository. OpenCV runs them, so reading a page never imports torch.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..ink import resized
from ..interfaces import GrayscaleImage

WEIGHTS_PATH = Path(__file__).with_name("network.onnx")
STRIDE = 32  # both sides of the network's input are multiples of this
CLUTTER_CLASSES = (
    "lines",
    "text",
    "edges",
    "specks",
)  # the network's outputs after the handwriting
MAX_UPSCALE_FACTOR = 2  # more upscaling adds only interpolation artefacts

PixelMap = NDArray[np.float32]
Mask = NDArray[np.bool_]
# An OpenCV network is not thread-safe, and loading one costs more than a pass. Threads are
# short-lived, so they borrow networks from this list.
_idle_networks: list[cv2.dnn.Net] = []


@dataclass(frozen=True)
class Segmentation:
    """The network's output for a scaled copy of an image. Every map has the size of that copy."""

    image: GrayscaleImage
    paper: PixelMap  # the image with its marks filled in
    handwriting: PixelMap  # a probability
    clutter: PixelMap  # a probability for each kind of CLUTTER, along the first axis

    def get_probability(self, kind: str) -> PixelMap:
        """Return the probability map of one `kind` of clutter."""
        return np.asarray(self.clutter[CLUTTER_CLASSES.index(kind)])

    @cached_property
    def darkness(self) -> PixelMap:
        """The relative darkness of each pixel against its paper, from 0 to 1."""
        return _compute_darkness(self.image, self.paper)


def _estimate_paper(image: GrayscaleImage) -> PixelMap:
    """Remove marks narrower than the kernel by morphological closing, which preserves shadows."""
    closed = cv2.morphologyEx(image, cv2.MORPH_CLOSE, np.ones((31, 31), np.uint8))
    return closed.astype(np.float32)


def _compute_darkness(image: GrayscaleImage, paper: PixelMap) -> PixelMap:
    return np.asarray((paper - image) / (paper + 4))  # the 4 damps the noise in deep shade


def make_network_input(image: GrayscaleImage) -> PixelMap:
    """Stack three channels for `image`: square-root darkness, linear darkness and lighting."""
    paper = _estimate_paper(image)
    darkness, lighting = _compute_darkness(image, paper), (paper + 4) / (paper.max() + 4)
    return np.stack([2 * np.sqrt(darkness + 0.004) - 0.5, 3 * darkness, lighting - 1])


def _run_network(channels: PixelMap) -> PixelMap:
    try:
        network = _idle_networks.pop()
    except IndexError:
        network = cv2.dnn.readNetFromONNX(np.fromfile(WEIGHTS_PATH, np.uint8))
    network.setInput(channels[None])
    logits = np.array(network.forward()[0], np.float32)  # a copy, since the next pass may reuse it
    _idle_networks.append(network)
    return logits


def segment_page(image: GrayscaleImage, area: int) -> Segmentation:
    """Run the network on `image`, scaled to about `area` pixels."""
    factor = min((area / image.size) ** 0.5, MAX_UPSCALE_FACTOR)
    height, width = (max(round(side * factor / STRIDE), 1) * STRIDE for side in image.shape)
    scaled_image = resized(image, height, width)
    probabilities = 0.5 + 0.5 * np.tanh(_run_network(make_network_input(scaled_image)) / 2)
    # The output has half the input's size. Its first four channels are the pixels of a 2 x 2 block.
    blocks = probabilities[:4].reshape(2, 2, height // 2, width // 2)
    handwriting = blocks.transpose(2, 0, 3, 1).reshape(height, width)
    clutter = np.stack([cv2.resize(kind, (width, height)) for kind in probabilities[4:]])
    return Segmentation(scaled_image, _estimate_paper(scaled_image), handwriting, clutter)
