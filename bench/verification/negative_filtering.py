"""Exclusion of a writer's signatures from the negatives that the same writer is enrolled against.

A model may be trained on the writers that it later verifies. A verifier with their signatures
among its negatives would learn to reject them. New scans have no writer label, so the writer is
identified by score: the negatives' writers are partitioned into a few groups, and enrolment
excludes the group of the most similar writer. Excluding a group instead of one writer lets many
enrolments share what the verifier has fitted on the negatives.
"""

from collections.abc import Sequence

import numpy as np

from ..interfaces import FloatArray, Indices, group_indices
from ..plugins.calls import FeatureBatch
from .enroller import Enroller, MissingPixelsError, WriterTrials, wrap_features

MAX_GROUPS = 4
MIN_OUTLIER_WRITERS = 5  # with fewer writers, one always appears to be an outlier
SAMPLES_PER_WRITER = 3  # negatives of each writer that are scored against the references


def get_group_count(writer_count: int) -> int:
    """Return the number of groups for `writer_count` writers. Writer n is in group n modulo it."""
    return min(max(writer_count // 2, 2), MAX_GROUPS)


def get_group_mask(enroller: Enroller, writer: int) -> np.ndarray:
    """Return a mask of the negatives in the group of `writer`."""
    group_count = get_group_count(len(np.unique(enroller.negative_writers)))
    return np.asarray(enroller.negative_writers % group_count == writer % group_count)


def compute_similarities(
    enroller: Enroller, batch: FeatureBatch, reference_sets: Sequence[Indices]
) -> FloatArray:
    """Return the mean score of each negative writer against each of `reference_sets`.

    `reference_sets` index `batch`. The result has the shape [reference sets, negative writers].
    """
    by_writer = group_indices(enroller.negative_writers)
    samples = np.concatenate([rows[:SAMPLES_PER_WRITER] for _, rows in by_writer])
    writers = enroller.negative_writers[samples]
    scores = np.empty((len(reference_sets), len(samples)))
    references = batch.select_rows(np.concatenate(reference_sets))
    boundaries = np.cumsum(list(map(len, reference_sets)))[:-1]
    index_sets = np.split(np.arange(len(references.images)), boundaries)
    for group in range(get_group_count(int(writers.max()) + 1)):
        mask = get_group_mask(enroller, group)
        in_group: np.ndarray = mask[samples]
        query_rows: Indices = samples[in_group]
        queries = enroller.negatives[:, query_rows]
        combined = references + wrap_features(queries)
        query_indices = np.arange(len(references.images), len(combined.images))
        trials = [WriterTrials(rows, query_indices) for rows in index_sets]
        try:
            values = enroller.drop_negatives(mask).score_trials(combined, trials)
        except MissingPixelsError:  # the verifier reads query images; use feature distances
            means = (references.features[:, r].mean(axis=1, keepdims=True) for r in index_sets)
            values = [-np.square(queries - mean).sum(axis=(0, 2)) for mean in means]
        scores[:, in_group] = values
    return np.stack([scores[:, rows].mean(axis=1) for _, rows in group_indices(writers)], axis=1)


def has_outlier(similarities: FloatArray, threshold: float) -> bool:
    """Return whether the maximum of `similarities` reaches `threshold` and is an outlier."""
    if len(similarities) < MIN_OUTLIER_WRITERS:
        return False
    *_, second, best = np.sort(similarities)
    return bool(best >= threshold and best - second > second - np.median(similarities))
