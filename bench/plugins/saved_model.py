"""A saved model as a method."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast, override

import numpy as np

from ..data.images import Images
from ..data.size_normalisation import (
    FixedRadiusNormaliser,
    InkScale,
    ResolutionNormaliser,
    SizeNormaliser,
)
from ..errors import InputError, make_unknown_name_error
from ..ink import find_ink
from ..interfaces import (
    Context,
    Extractor,
    Features,
    GrayscaleImage,
    ImageSequence,
    LearningSet,
    Method,
    Rehearsal,
    TrainingProvenance,
    Verifier,
)
from ..io import selector
from ..model_format import storage
from ..model_format.schema import ModelArrays, ModelMetadata, PluginReference
from ..runtime import cache
from .entry_points import get_entry_points
from .plugin_files import load_class_from_file

PROBE_TOLERANCE = 0.1  # relative; the difference between bfloat16 and float32 is far smaller


def extract_probe_features(extractor: Extractor, probe_image: GrayscaleImage) -> Features:
    """Return the features of `probe_image` from `extractor`, bypassing the cache."""
    with cache.disable_cache():
        return np.asarray(extractor.extract(Images.of([probe_image])), np.float32)


class SavedModel(Method):
    """The folder that `bench train` wrote, as a method that learns nothing more."""

    learns_from_data = False

    folder: Path
    code: Path | None = None  # the file of a method that is not installed

    @cached_property
    def metadata(self) -> ModelMetadata:
        """The model's definition and error rates."""
        return storage.read_metadata(self.folder)

    @cached_property
    def arrays(self) -> ModelArrays:
        """The model's weights, negatives and held-out scores."""
        return storage.read_arrays(self.folder)

    @property
    def sizing(self) -> SizeNormaliser:
        """The transform that is applied to every image before the extractor."""
        definition = self.metadata.definition
        if definition.typical_scale:
            return ResolutionNormaliser(InkScale(*definition.typical_scale))
        return (
            FixedRadiusNormaliser(definition.ink_radius)
            if definition.normalises_size
            else SizeNormaliser()
        )

    @override
    def prepare_inputs[T: ImageSequence](self, images: T) -> T:
        return images.with_transform(self.sizing)

    @override
    def get_feature_method(self) -> Method:
        """Instantiate the method that was trained.

        An untrusted model must not be able to run code, so only the user can name a method file.
        """
        reference = self.metadata.definition.method
        if not (file_name := reference.file_name):
            method = self._load_installed_plugin("method", reference)
        elif self.code:
            method_class = load_class_from_file(self.code.resolve(), Method)
            method = selector.build_instance(
                method_class, *selector.parse_selector(reference.selector)
            )
        else:
            raise InputError(
                f"{self.folder} was trained with the method in {file_name}, and holds no code. "
                f"Pass --method {file_name}, or to `bench run` --method "
                f"'{self.folder}[code={file_name}]'"
            )
        return cast(Method, method)

    def load_verifier(self) -> Verifier:
        """Instantiate the model's verifier, which must be installed."""
        reference = self.metadata.definition.verifier
        verifier: Verifier = self._load_installed_plugin("verifier", reference)
        return verifier

    def _load_installed_plugin(
        self, kind: Literal["method", "verifier"], reference: PluginReference
    ) -> Any:
        name, settings = selector.parse_selector(reference.selector)
        installed = get_entry_points(f"{kind}s")
        if name not in installed:
            raise make_unknown_name_error(f"{kind} in {self.folder}:", name, installed)
        return selector.build_instance(installed[name].load(), name, settings)

    def load_extractor(self, context: Context) -> Extractor:
        """Restore the extractor in `context`, and check that it reproduces the probe features."""
        extractor = self.get_feature_method().restore(self.arrays.extractor_state, context)
        expected = self.arrays.probe_features
        actual = extract_probe_features(extractor, self.arrays.probe_image)
        tolerance = PROBE_TOLERANCE * np.linalg.norm(expected)
        if actual.shape != expected.shape or np.linalg.norm(actual - expected) > tolerance:
            raise InputError(
                f"{self.metadata.definition.method.label} no longer gives the features that "
                f"{self.folder} was trained with, so its thresholds are invalid; train it again"
            )
        return extractor

    @override
    def get_training_provenance(self) -> TrainingProvenance:
        definition = self.metadata.definition
        return TrainingProvenance(
            image_hashes=definition.learned_image_hashes,
            writer_image_hashes=definition.writer_image_hashes,
            writers=definition.learned_writers,
            dataset=(definition.training_dataset or self.metadata.rates.dataset).name,
            sketches=self.arrays.sketches,
        )

    @override
    def check(self) -> None:
        self.load_extractor(Context(device="cpu"))

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        return self.load_extractor(context)

    @override
    def members(self) -> int:
        return len(self.arrays.negatives)

    @override
    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal:
        return Rehearsal(self.fit(sample, context))

    @override
    def default_verifiers(self) -> Sequence[str]:
        self.load_verifier()  # raises InputError if it is not installed
        return (self.metadata.definition.verifier.selector,)

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        resized = self.prepare_inputs(images)
        return self.get_feature_method().preview_inputs(resized) or list(map(find_ink, resized))
