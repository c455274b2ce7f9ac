"""Enrolment of one writer against a model's negatives.

`train` sets its thresholds with this same code, so they are valid for `verify`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..data.images import Images, LazyImage
from ..data.size_normalisation import SizeNormaliser
from ..errors import InputError
from ..interfaces import Context, Extractor, Features, FloatArray, GrayscaleImage, Indices, Verifier
from ..plugins.calls import EnrolledVerifier, FeatureBatch, enrol_verifiers, extract_feature_batch
from ..plugins.saved_model import SavedModel


class MissingPixelsError(InputError):
    """A verifier requested the image of a negative."""


def _raise_missing_pixels() -> GrayscaleImage:
    raise MissingPixelsError("this verifier needs the negatives' images, which no model stores")


def wrap_features(features: Features) -> FeatureBatch:
    """Return a batch of stored `features` whose images raise MissingPixelsError when read."""
    return FeatureBatch(
        Images([LazyImage(_raise_missing_pixels, "")] * features.shape[1]), features
    )


class WriterTrials(NamedTuple):
    """One enrolment and its queries, as indices into a feature batch."""

    references: Indices
    queries: Indices


@dataclass(frozen=True)
class Enroller:
    """A fitted method and its verifier, with other writers' features as negatives."""

    sizing: SizeNormaliser
    extractor: Extractor
    verifier: Verifier
    negatives: Features  # empty if the verifier uses none
    negative_writers: Indices  # the writer of each negative, numbered from 0 without gaps
    seed: int

    @classmethod
    def from_model(cls, model: SavedModel, context: Context) -> Self:
        """Load `model` onto the device of `context`."""
        arrays, verifier = model.arrays, model.load_verifier()
        extractor, seed = model.load_extractor(context), model.metadata.definition.seed
        return cls(
            model.sizing, extractor, verifier, arrays.negatives, arrays.negative_writers, seed
        )

    def extract_batch(self, images: Images) -> FeatureBatch:
        """Extract the features of `images`, to which `sizing` has already been applied."""
        return extract_feature_batch(self.extractor, images, len(self.negatives))

    def with_negatives(self, images: Images, writers: Indices) -> Self:
        """Return a copy with the resized `images` as negatives, if the verifier uses any."""
        if not self.verifier.uses_negatives:
            return replace(self, negatives=self.negatives[:, :0], negative_writers=writers[:0])
        features = self.extract_batch(images).features
        return replace(self, negatives=features, negative_writers=writers)

    def drop_negatives(self, mask: np.ndarray) -> Self:
        """Return a copy without the negatives where `mask` is true."""
        writers = np.unique(self.negative_writers[~mask], return_inverse=True)[1]
        return replace(self, negatives=self.negatives[:, ~mask], negative_writers=writers)

    def score_trials(self, batch: FeatureBatch, trials: Sequence[WriterTrials]) -> list[FloatArray]:
        """Enrol each entry of `trials` independently from `batch`, and score its queries."""
        if len(trials) > 1 and not self.verifier.writers_are_independent:
            return [self.score_trials(batch, [entry])[0] for entry in trials]
        enrolled = self.enrol_writers(batch, [entry.references for entry in trials])
        query_counts = [len(entry.queries) for entry in trials]
        queries = np.concatenate([entry.queries for entry in trials])
        distinct, indices = np.unique(queries, return_inverse=True)
        claimed_writers = np.arange(len(trials)).repeat(query_counts)
        scores = enrolled.score_trials(batch.select_rows(distinct), claimed_writers, indices)
        return np.split(scores, np.cumsum(query_counts)[:-1])

    def enrol_writers(
        self, batch: FeatureBatch, reference_sets: Sequence[Indices]
    ) -> EnrolledVerifier:
        """Enrol one writer per entry of `reference_sets`, which index `batch`, in one gallery."""
        references = batch.select_rows(np.concatenate(reference_sets))
        reference_count, negative_count = len(references.images), len(self.negative_writers)
        writers = np.arange(len(reference_sets)).repeat(list(map(len, reference_sets)))
        (enrolled,) = enrol_verifiers(
            [self.verifier],
            self.extractor,
            references + wrap_features(self.negatives) if negative_count else references,
            np.concatenate([writers, self.negative_writers + len(reference_sets)]),
            reference_count,
            reference_count + np.random.RandomState(self.seed).permutation(negative_count),
            self.seed,
        )
        return enrolled
