"""Calls into plugins, with validation of their results. `run`, `train` and `verify` share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.images import Images
from ..errors import InputError
from ..hashing.input_states import InputStates
from ..hashing.input_tracking import record_parameter_directories, track_inputs
from ..interfaces import (
    Context,
    Descriptor,
    Enrolment,
    Extractor,
    Features,
    FloatArray,
    Indices,
    LearningSet,
    Method,
    Scorer,
    Trials,
    Verifier,
    group_indices,
    is_process_safe,
)
from .seeding import seed_global_generators


@dataclass(frozen=True)
class FeatureBatch:
    """Images with their features."""

    images: Images
    features: Features

    def select_rows(self, indices: Indices) -> FeatureBatch:
        """Return the images and features at `indices`."""
        return FeatureBatch(self.images.select_subset(indices), self.features[:, indices])

    def __add__(self, other: FeatureBatch) -> FeatureBatch:
        features = np.concatenate([self.features, other.features], axis=1)
        return FeatureBatch(self.images + other.images, features)


def check_hardware(device: str, precision: str, uses_device: bool = False) -> None:
    """Raise InputError for an unusable `device` or `precision`.

    torch is slow to import, so the device `auto` is checked only if `uses_device` is True.
    """
    if precision not in ("auto", "float32", "bfloat16"):
        raise InputError(f"--precision must be auto, float32 or bfloat16, not {precision!r}")
    if device != "cpu" and (uses_device or device != "auto"):
        from .. import hardware

        hardware.select(Context(device=device))


def fit_method(method: Method, learning: LearningSet, context: Context) -> Extractor:
    """Fit `method` on `learning`, with the global generators seeded from `context.seed`."""
    context.on_epoch = partial(method.on_epoch, context=context)
    is_trainable = type(method).fit is not Descriptor.fit
    with seed_global_generators(
        context.seed, load_torch=is_trainable and not is_process_safe(method)
    ):
        record_parameter_directories(method)
        return method.fit(learning, context)


def can_restore(method: Method) -> bool:
    """Return whether `method` overrides `restore`."""
    return type(method).restore is not Method.restore


def extract_feature_batch(extractor: Extractor, images: Images, member_count: int) -> FeatureBatch:
    """Extract the features of `images`, and check their shape and that they are finite."""
    features = np.asarray(extractor.extract(images), np.float32)
    prefix = f"{type(extractor).__name__}.extract returned"
    if features.ndim != 3 or features.shape[:2] != (member_count, len(images)):
        raise ValueError(
            f"{prefix} features of shape {features.shape}, not ({member_count}, {len(images)}, dim)"
        )
    if len(invalid := np.flatnonzero(~np.isfinite(features).all(axis=(0, 2)))):
        raise ValueError(
            f"{prefix} features that are not finite for {len(invalid)} of {len(images)} images "
            f"(first index: {invalid[0]})"
        )
    features.flags.writeable = False  # all verifiers share the array
    return FeatureBatch(images, features)


@dataclass(frozen=True)
class EnrolledVerifier:
    """A verifier with its writers enrolled."""

    scorer: Scorer
    verifier: Verifier
    inputs: InputStates  # what the verifier has read so far

    def score_trials(
        self, queries: FeatureBatch, writers: Indices, query_indices: Indices
    ) -> FloatArray:
        """For each i, score the claim that `writers[i]` signed the query at `query_indices[i]`."""
        trials = Trials(queries.features, queries.images, writers, query_indices)
        with track_inputs(self.verifier, is_isolated=True) as scope:
            scores = np.asarray(self.scorer(trials), float)
        self.inputs.update(scope.collect_inputs() | self.inputs)
        if scores.shape != writers.shape or not np.isfinite(scores).all():
            raise ValueError(
                f"scorer returned shape {scores.shape} with {(~np.isfinite(scores)).sum()} "
                f"non-finite values; expected one finite score per trial, shape {writers.shape}"
            )
        return scores


def enrol_verifiers(
    verifiers: Sequence[Verifier],
    extractor: Extractor,
    gallery: FeatureBatch,
    writer_ids: Indices,
    reference_count: int,
    negatives: Indices,
    seed: int,
) -> list[EnrolledVerifier]:
    """Enrol the same writers with each of the `verifiers`.

    Args:
        verifiers: Each gets the same enrolment.
        extractor: The source of the features, for a verifier that extracts further images.
        gallery: The references, followed by any other negatives.
        writer_ids: The writer of each gallery image, from 0, with the enrolled ones first.
        reference_count: The number of gallery images that are references.
        negatives: The gallery indices of the negatives, in random order.
        seed: For the verifiers' random generators.
    """
    enrolment = Enrolment(
        features=gallery.features,
        writer_ids=writer_ids,
        references=[rows for _, rows in group_indices(writer_ids[:reference_count])],
        negatives=negatives,
        images=gallery.images,
        extractor=extractor,
        seed=seed,
    )
    enrolled = []
    for verifier in verifiers:
        with (
            seed_global_generators(seed, load_torch=not is_process_safe(verifier)),
            track_inputs(verifier, is_isolated=True) as scope,
        ):
            record_parameter_directories(verifier)
            scorer = verifier.enrol(enrolment)
        enrolled.append(EnrolledVerifier(scorer, verifier, scope.collect_inputs()))
    return enrolled
