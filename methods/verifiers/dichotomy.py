"""The dichotomy transformation, as in the `wi` directory of luizgh/sigver.

One classifier serves all writers. It learns from the negatives whether the absolute difference of
two vectors is within one writer or between two.
"""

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
from .pairing import score_best_reference


class Dichotomy(SingleMemberVerifier):
    """One RBF SVM for all writers on |reference - query|; the best score over the references."""

    process_safe = True
    threshold = 0.0
    writers_are_independent = True

    cost: PositiveFloat = 1.0
    pairs: PositiveInt = 1000  # training pairs within a writer, and as many between two writers

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        from sklearn.svm import SVC

        vectors, rows = self.select_member(enrolment.features), enrolment.negatives
        rng = np.random.RandomState(enrolment.seed)
        within, between = _sample_pairs(enrolment.writer_ids[rows], self.pairs, rng)
        negatives = vectors[rows]
        impostors = self.select_impostors(negatives, enrolment.writer_ids[rows], between, rng)
        first = negatives[np.concatenate([within[0], between[0]])]
        partners = negatives[within[1]]
        second = np.concatenate([partners, impostors])
        differences = np.abs(first - second)
        mean = differences.mean(axis=0)
        factor = compute_inverse_std(differences) / np.float32(len(mean) ** 0.5)
        points = (differences - mean) * factor
        is_within_writer = np.arange(len(points)) < within.shape[1]
        svm = SVC(C=self.cost, kernel="precomputed")
        svm.fit(np.exp(-compute_squared_distances(points, points)), is_within_writer)
        support, weights = points[svm.support_], svm.dual_coef_[0].astype(np.float32)
        squared_norms = np.square(support).sum(axis=1)

        def score_pairs(references: FloatArray, queries: FloatArray) -> FloatArray:
            inputs = (np.abs(references - queries) - mean) * factor
            kernel = np.exp(-compute_squared_distances(inputs, support, squared_norms))
            return np.asarray(kernel @ weights + svm.intercept_[0])

        def score_trials(trials: Trials) -> FloatArray:
            queries = self.select_member(trials.features)
            return score_best_reference(score_pairs, vectors, queries, enrolment, trials)

        return score_trials

    def select_impostors(
        self, vectors: FloatArray, owners: Indices, pairs: Indices, rng: np.random.RandomState
    ) -> FloatArray:
        """Return the vector to contrast with the first of each of `pairs`: here, the second.

        `pairs` holds indices into the negatives' `vectors` and `owners`, as [2, pairs].
        """
        _, second = pairs
        return np.asarray(vectors[second])


def _sample_pairs(
    owners: Indices, count: int, rng: np.random.RandomState
) -> tuple[Indices, Indices]:
    """Sample `count` index pairs into `owners` within a writer, and as many between two.

    Where no writer has two images, an image is paired with itself.
    """
    order = np.argsort(owners, kind="stable")
    _, starts, writer, sizes = np.unique(
        owners[order], return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < 2:
        raise ValueError("the dichotomy needs negatives from at least two writers")
    first = rng.choice(np.flatnonzero(sizes[writer] >= min(int(sizes.max()), 2)), count)
    start, size = starts[writer[first]], sizes[writer[first]]
    same_writer = start + (first - start + rng.randint(1, size.clip(2))) % size
    other_writer = (start + size + rng.randint(0, len(owners) - size)) % len(owners)
    return order[np.stack([first, same_writer])], order[np.stack([first, other_writer])]
