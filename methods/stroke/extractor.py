"""The feature extractor of `stroke`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from bench.interfaces import (
    Differences,
    Extractor,
    Features,
    FloatArray,
    GrayscaleImage,
    ImageSequence,
    Marked,
    StateDict,
)

from ..common.point_matching import PointSpace
from .layout import GLOBAL_DIM, PART_COLUMNS, StrokeFeatures, get_points
from .matching import compute_match_costs, prepare_points
from .pen_line import PenLine, compute_textures, compute_turn_histograms, trace_line

if TYPE_CHECKING:
    from .network import Activations, FrozenNetwork


@dataclass(frozen=True)
class FeatureSettings:
    """The cache key of an image's vector: everything besides the code that determines it."""

    process_safe = True

    binarise: bool
    weights_digest: str = ""
    precision: str = ""


class Analysis(NamedTuple):
    """One scan's pen line, and the network's activations on it."""

    line: PenLine
    activations: Activations

    def build_vector(self) -> FloatArray:
        """Return the scan's feature vector."""
        return _build_vector(self.line, self.activations.compute_parts())


@dataclass(frozen=True)
class StrokeExtractor(Extractor):
    """Computes the vectors that layout.py defines."""

    settings: FeatureSettings
    network: FrozenNetwork | None

    @override
    def extract(self, images: ImageSequence) -> Features:
        return images.map(self.describe, self.settings)[np.newaxis]

    def describe(self, image: GrayscaleImage) -> FloatArray:
        """Return the feature vector of one `image`."""
        if self.network:
            return self.analyse_image(image).build_vector()
        return _build_vector(trace_line(image, self.settings.binarise), {})

    def analyse_image(self, image: GrayscaleImage) -> Analysis:
        """Trace the pen line in `image`, and run the network on it."""
        if not self.network:
            raise NotImplementedError("stroke[network=false] has no points")
        line = trace_line(image, self.settings.binarise)
        return Analysis(line, self.network.compute_activations(line))

    def unpack_vectors(self, vectors: FloatArray) -> StrokeFeatures:
        """Split `vectors`, of shape [images, dim], into views."""
        points = get_points(vectors) if self.network else None
        return StrokeFeatures(vectors[:, :GLOBAL_DIM], points)

    @override
    def differences(self, references: ImageSequence, query: GrayscaleImage) -> Differences:
        """Match the points in a `PointSpace` that is fitted on `references` and `query`."""
        analyses = [self.analyse_image(image) for image in (*references, query)]
        points = np.stack([analysis.activations.describe_points() for analysis in analyses])
        points = prepare_points(PointSpace.fit(points[..., 2:]), points)
        query_costs = compute_match_costs(points[-1:], points[:-1])[0]
        reference_costs = compute_match_costs(points[:-1], points[-1:])[:, 0]
        nearest = int((query_costs + reference_costs).mean(axis=1).argmin())
        return mark_points(analyses, nearest, reference_costs[nearest], query_costs[nearest])

    @override
    def state(self) -> StateDict:
        return self.network.state if self.network else {}

    @override
    def parameter_count(self) -> int:
        layers = self.network.stages.layers.values() if self.network else ()
        return sum(weight.numel() + bias.numel() for weight, bias in layers)


def mark_points(
    analyses: Sequence[Analysis], nearest: int, reference_costs: FloatArray, query_costs: FloatArray
) -> Differences:
    """Attach per-point costs to the reference `analyses[nearest]` and the query `analyses[-1]`."""
    reference, query = analyses[nearest], analyses[-1]
    return Differences(
        nearest,
        Marked(reference.line.ink, reference.activations.points, reference_costs),
        Marked(query.line.ink, query.activations.points, query_costs),
    )


def _build_vector(line: PenLine, network_parts: dict[str, FloatArray]) -> FloatArray:
    parts = compute_textures(line) | {"turns": compute_turn_histograms(line)} | network_parts
    return np.concatenate([parts[name] for name in PART_COLUMNS if name in parts], dtype=np.float32)
