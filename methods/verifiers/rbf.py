"""Per-writer RBF SVMs, as in Hafemann et al. 2017.

They fit a scaler for each writer. We fit one on the negatives and references together, so that the
kernel can be computed once.
"""

from itertools import batched
from typing import override

import numpy as np

from bench.interfaces import (
    Enrolment,
    FloatArray,
    Indices,
    PositiveFloat,
    PositiveInt,
    Scorer,
    Trials,
)

from ..common.vectors import compute_inverse_std, compute_squared_distances
from .members import SingleMemberVerifier
from .svm import MAX_POOL_SIZE, WriterSvm, fit_writer_svm

WRITER_BATCH_SIZE = 128


class RbfSvm(SingleMemberVerifier):
    """A balanced RBF SVM per writer on standardised features, against a pool of negatives."""

    process_safe = True
    threshold = 0.0

    cost: PositiveFloat = 1.0
    gamma: PositiveFloat | None = None  # 1 / dim if not given, which is 2^-11 for SigNet
    pool: PositiveInt = MAX_POOL_SIZE

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        vectors = self.select_member(enrolment.features)
        pool_rows = enrolment.negatives[: self.pool]
        sample = vectors[np.union1d(pool_rows, np.concatenate(enrolment.references)[: self.pool])]
        mean = sample.mean(axis=0)
        gamma = self.gamma or 1 / len(mean)
        factor = compute_inverse_std(sample) * np.float32(gamma**0.5)

        def scale_vectors(rows: FloatArray) -> FloatArray:
            return np.asarray((rows - mean) * factor)

        def compute_kernel(first: FloatArray, second: FloatArray) -> FloatArray:
            distances = compute_squared_distances(first, second)
            return np.asarray(np.exp(np.negative(distances, out=distances), out=distances))

        pool = scale_vectors(vectors[pool_rows])
        pool_kernel = compute_kernel(pool, pool)
        svms: list[WriterSvm] = []
        for batch in batched(enrolment.references, WRITER_BATCH_SIZE, strict=False):
            by_writer = [scale_vectors(vectors[rows]) for rows in batch]
            ends = np.cumsum([*map(len, batch)])[:-1]
            cross_kernels = np.split(compute_kernel(np.concatenate(by_writer), pool), ends)
            for references, cross_kernel in zip(by_writer, cross_kernels, strict=True):
                negatives = enrolment.others(len(svms), pool_rows)
                kernel = compute_kernel(references, references)
                svms.append(fit_writer_svm(kernel, cross_kernel, pool_kernel, negatives, self.cost))

        def score_trials(trials: Trials) -> FloatArray:
            queries = scale_vectors(self.select_member(trials.features))

            def score_writer(writer: int, rows: Indices) -> FloatArray:
                references, svm = scale_vectors(vectors[enrolment.references[writer]]), svms[writer]
                support_vectors = np.concatenate([references, pool[svm.support]])
                values = compute_kernel(queries[rows], support_vectors)
                return svm.score(values[:, : len(references)], values[:, len(references) :])

            return trials.score_per_writer(score_writer)

        return score_trials
