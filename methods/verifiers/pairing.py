"""Scoring trials with a function of one reference and one query."""

from collections.abc import Callable

import numpy as np

from bench.interfaces import Enrolment, FloatArray, Trials

MAX_BATCH_VALUES = 2**21  # in one batch of references


def score_best_reference(
    compare: Callable[[FloatArray, FloatArray], FloatArray],
    gallery: FloatArray,
    queries: FloatArray,
    enrolment: Enrolment,
    trials: Trials,
) -> FloatArray:
    """Return each trial's maximum `compare` score over the claimed writer's references.

    `gallery` and `queries` are the vectors of the `enrolment` and of the trials.
    """
    claimed = [enrolment.references[writer] for writer in trials.writers.tolist()]
    counts = np.array([len(rows) for rows in claimed])
    references, query_rows = np.concatenate(claimed), trials.queries.repeat(counts)
    batch_size = min(max(MAX_BATCH_VALUES // gallery.shape[1], 64), 2048)
    batches = (slice(start, start + batch_size) for start in range(0, len(query_rows), batch_size))
    scores = [compare(gallery[references[batch]], queries[query_rows[batch]]) for batch in batches]
    return np.asarray(np.maximum.reduceat(np.concatenate(scores), counts.cumsum() - counts))
