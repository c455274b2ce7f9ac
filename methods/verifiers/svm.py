"""Balanced per-writer SVMs on kernel values that all writers share."""

from dataclasses import dataclass

import numpy as np

from bench.interfaces import FloatArray, Indices

MAX_POOL_SIZE = 2000  # negatives; bounds the shared kernel's size for any number of writers
INITIAL_WORKING_SET_SIZE = 192  # negatives
TOLERANCE = 1e-3  # libsvm's default


@dataclass(frozen=True)
class WriterSvm:
    """One writer's dual coefficients. `support` holds the pool indices of its support vectors."""

    reference_weights: FloatArray
    support: Indices
    support_weights: FloatArray
    bias: float

    def score(self, reference_kernel: FloatArray, support_kernel: FloatArray) -> FloatArray:
        """Score queries from their kernel values with the references and the support vectors."""
        positive = reference_kernel @ self.reference_weights
        return np.asarray(positive + support_kernel @ self.support_weights + self.bias)


def fit_writer_svm(
    reference_kernel: FloatArray,
    cross_kernel: FloatArray,
    pool: FloatArray,
    negatives: Indices,
    cost: float,
) -> WriterSvm:
    """Solve SVC(C=cost, class_weight="balanced") for a writer's references and `negatives`.

    The kernels are `reference_kernel` [references, references], `cross_kernel` [references, pool]
    and `pool` [pool, pool]. `negatives` holds pool indices. Most negatives lie far outside the
    margin, so this solves on the nearest ones, adds any others that violate it, and repeats.
    """
    from sklearn import config_context
    from sklearn.svm import SVC

    count = len(reference_kernel)
    if not len(negatives):
        raise ValueError("an SVM needs negatives from at least one other writer")
    half = (count + len(negatives)) / 2
    class_weight = {1: half / count, 0: half / len(negatives)}
    svm = SVC(C=cost, kernel="precomputed", class_weight=class_weight)
    similarity = 2 * cross_kernel.mean(axis=0)[negatives] - pool.diagonal()[negatives]
    ranked = negatives[np.argsort(-similarity, kind="stable")]
    working, remaining = ranked[:INITIAL_WORKING_SET_SIZE], ranked[INITIAL_WORKING_SET_SIZE:]
    while True:
        kernel = np.empty((count + len(working),) * 2)
        kernel[:count, :count] = reference_kernel
        kernel[:count, count:] = cross_kernel[:, working]
        kernel[count:, :count] = kernel[:count, count:].T
        kernel[count:, count:] = pool.take(working, axis=0).take(working, axis=1)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svm.fit(kernel, (np.arange(len(kernel)) < count).astype(int))
        weights = np.zeros(len(kernel), np.float32)
        weights[svm.support_] = svm.dual_coef_[0]
        support = np.flatnonzero(weights[count:])
        fitted = WriterSvm(
            weights[:count], working[support], weights[count:][support], float(svm.intercept_[0])
        )
        if not len(remaining):
            return fitted
        scores = fitted.score(cross_kernel.T, pool[fitted.support].T)[remaining]
        if scores.max() <= -1 + TOLERANCE:
            return fitted
        # Also adding those just outside the margin usually saves an iteration.
        near = scores > -1.02
        working, remaining = np.concatenate([working, remaining[near]]), remaining[~near]
