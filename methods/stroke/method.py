"""The method `stroke`, which describes the texture of the pen line and the signature's shape.

The method learns nothing from signatures; `stroke-svm` does all the fitting. The network's
weights are timm's, trained on ImageNet-1k.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import override

from bench.hashing.digests import hash_arrays
from bench.interfaces import (
    Context,
    GrayscaleImage,
    ImageSequence,
    LearningSet,
    Method,
    Rehearsal,
    StateDict,
)

from .extractor import FeatureSettings, StrokeExtractor
from .pen_line import trace_line
from .weights import MODEL_NAME, fetch_weights_file


class Stroke(Method):
    """Texture along the pen line, turns of its outline, and local features of a frozen ResNet."""

    process_safe = True
    threads = 1  # extraction is already parallel over images
    learns_from_data = False

    network: bool = True  # false needs no downloaded weights
    binarise: bool = False  # true discards the ink's grey values

    @cached_property
    def _weights_path(self) -> Path:
        return fetch_weights_file()

    @override
    def side_files(self) -> Iterable[Path]:
        return [self._weights_path] if self.network else []

    @override
    def describe_pretraining(self) -> str:
        return f"timm's {MODEL_NAME}, trained on ImageNet-1k" if self.network else ""

    @override
    def fit(self, learning: LearningSet, context: Context) -> StrokeExtractor:
        if not self.network:
            return self.restore({}, context)
        from .resnet import load_grayscale_weights

        return self.restore(load_grayscale_weights(self._weights_path), context)

    @override
    def restore(self, state: StateDict, context: Context) -> StrokeExtractor:
        if not self.network:
            return StrokeExtractor(FeatureSettings(self.binarise), None)
        from .network import FrozenNetwork

        network = FrozenNetwork(state, context.precision)
        settings = FeatureSettings(self.binarise, hash_arrays(state), network.precision)
        return StrokeExtractor(settings, network)

    @override
    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal:
        return Rehearsal(self.fit(sample, context))

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        return [trace_line(image, self.binarise).ink for image in images]

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("stroke-svm",)
