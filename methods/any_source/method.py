"""The method `any-source`: one fixed rule for signatures from any pen, scanner or script.

It learns nothing in a run and downloads nothing. Its shipped weights were fitted on the
development writers alone: UTSig 1-57, BHSig260 Hindi 1-80 and CEDAR 1-27. A run that would test
those writers is rejected, so select the others with --writers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self, override

import numpy as np
from safetensors.numpy import load_file

from bench.hashing.digests import hash_arrays
from bench.interfaces import (
    Context,
    Differences,
    Extractor,
    Features,
    FloatArray,
    GrayscaleImage,
    ImageSequence,
    LearningSet,
    Marked,
    Method,
    Rehearsal,
    StateDict,
    get_substate,
)

from .matching import RIGID, match_signatures
from .points import Points, find_points
from .projection import Projection, Signatures
from .regression import Regression

WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")  # training/any_source regenerates it


class AnySource(Method):
    """Shape and pen pressure along the line, with weights fitted on the development writers."""

    process_safe = True
    threads = 1
    learns_from_data = False
    pretrained_on: ClassVar[Mapping[str, str]] = {
        "utsig": "1-57",
        "bhsig260-hindi": "1-80",
        "cedar": "1-27",
    }

    @override
    def side_files(self) -> Iterable[Path]:
        return [WEIGHTS_PATH]

    @override
    def describe_pretraining(self) -> str:
        return "fitted on the writers UTSig 1-57, BHSig260-Hindi 1-80 and CEDAR 1-27"

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        return load_bundled_rule()

    @override
    def restore(self, state: StateDict, context: Context) -> Extractor:
        return AnySourceExtractor.from_state(state)

    @override
    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal:
        return Rehearsal(self.fit(sample, context))

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("likelihood-ratio",)

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        return [_quantise_ink(find_points(image)) for image in images]


@dataclass(frozen=True)
class _CacheKey:
    process_safe = True

    projection_digest: str


@dataclass(frozen=True)
class AnySourceExtractor(Extractor):
    """The projection, and the verifier's regression, so that a saved model stores both."""

    projection: Projection
    regression: Regression

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        """Rebuild the extractor from the result of `state`."""
        part = get_substate(state, "regression")
        regression = Regression(part["coefficients"], part["intercepts"], part["bounds"])
        part = get_substate(state, "projection")
        version = int(part["version"][0]) if "version" in part else 1
        return cls(Projection(part["mean"], part["axes"], version), regression)

    @override
    def extract(self, images: ImageSequence) -> Features:
        key = _CacheKey(hash_arrays(get_substate(self.state(), "projection")))
        return images.map(self._describe_image, key)[np.newaxis]

    def _describe_image(self, image: GrayscaleImage) -> FloatArray:
        return self.projection.build_vector(self.projection.find_points(image))

    @override
    def state(self) -> StateDict:
        version = self.projection.version
        return ({"projection/version": np.array([version])} if version > 1 else {}) | {
            "projection/mean": self.projection.mean,
            "projection/axes": self.projection.axes,
            "regression/coefficients": self.regression.coefficients,
            "regression/intercepts": self.regression.intercepts,
            "regression/bounds": self.regression.bounds,
        }

    @override
    def differences(self, references: ImageSequence, query: GrayscaleImage) -> Differences:
        points = [self.projection.find_points(image) for image in (*references, query)]
        vectors = np.stack(list(map(self.projection.build_vector, points)))
        costs = match_signatures(*map(Signatures.from_vectors, (vectors[-1:], vectors[:-1])))
        query_costs, reference_costs = costs.forward[RIGID, 0], costs.backward[RIGID, 0]
        nearest = int(query_costs.mean(axis=1).argmin())
        return Differences(
            nearest,
            Marked(
                _quantise_ink(points[nearest]), points[nearest].pixels, reference_costs[nearest]
            ),
            Marked(_quantise_ink(points[-1]), points[-1].pixels, query_costs[nearest]),
        )


def load_bundled_rule() -> AnySourceExtractor:
    """Load the rule with the weights that are bundled in the package."""
    return AnySourceExtractor.from_state(load_file(WEIGHTS_PATH))


def _quantise_ink(points: Points) -> GrayscaleImage:
    return np.asarray(255 * points.ink, np.uint8)
