"""Measuring a network on the validation writers during training."""

import numpy as np

from bench.interfaces import Extractor, FloatArray, Indices, LearningSet, group_indices
from bench.stats.roc import compute_eer

MAX_REFERENCES = 8  # per writer


def compute_validation_eer(
    extractor: Extractor, validation: LearningSet, compares_pairs: bool
) -> float:
    """Compute the EER of `extractor` on single-reference pairs of the `validation` writers.

    The score is minus the distance, unless the extractor `compares_pairs` itself. For a writer
    without forgeries, another writer's signatures serve as random forgeries.
    """
    vectors = extractor.extract(validation.images)[-1]
    writer_rows = [rows for _, rows in group_indices(validation.writers)]

    def score_queries(reference: int, queries: Indices) -> FloatArray:
        references = vectors[np.full(len(queries), reference)]
        if compares_pairs:
            return extractor.compare(references, vectors[queries])
        return np.asarray(-np.linalg.norm(references - vectors[queries], axis=1))

    genuine_scores, forged_scores = [], []
    for writer, rows in enumerate(writer_rows):
        genuine, forged = rows[~validation.forged[rows]], rows[validation.forged[rows]]
        negatives = forged if len(forged) else writer_rows[writer - 1]
        for index, reference in enumerate(genuine[:-1][:MAX_REFERENCES]):
            genuine_scores.append(score_queries(reference, genuine[index + 1 :]))
            forged_scores.append(score_queries(reference, negatives))
    return compute_eer(np.concatenate(genuine_scores), np.concatenate(forged_scores))
