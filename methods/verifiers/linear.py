"""Per-writer linear SVMs, as in section 6.1 of Masoudnia et al. 2019."""

from dataclasses import dataclass
from typing import Literal, override

import numpy as np

from bench.interfaces import (
    Enrolment,
    FloatArray,
    Indices,
    Method,
    NonNegativeInt,
    PositiveFloat,
    Scorer,
    Trials,
    Verifier,
)
from bench.runtime.resources import limit_threads

from ..common.vectors import compute_inverse_std, normalise_l2
from .members import SingleMemberVerifier, check_member_count
from .svm import MAX_POOL_SIZE, fit_writer_svm


@dataclass(frozen=True)
class Hyperplanes:
    """One hyperplane for each writer, on the features of one member."""

    weights: FloatArray  # [writers, dim]; a scaling per feature is folded in
    biases: FloatArray
    normalises_inputs: bool

    def scale_inputs(self, vectors: FloatArray) -> FloatArray:
        """Scale `vectors` in the same way as for the fit."""
        return normalise_l2(vectors) if self.normalises_inputs else vectors

    def score(self, vectors: FloatArray, trials: Trials) -> FloatArray:
        """Score the `trials`, given one member's `vectors` of the queries."""
        inputs = self.scale_inputs(vectors)
        return trials.score_per_writer(
            lambda writer, rows: inputs[rows] @ self.weights[writer] + self.biases[writer]
        )


class LinearVerifier(Verifier):
    """The parameters and the fit that the linear verifiers share."""

    threshold = 0.0

    cost: PositiveFloat = 1.0
    negatives: NonNegativeInt = 10  # per reference; 0 takes the entire pool
    scale: Literal["none", "standard", "unit"] = "none"

    def sample_negatives(self, enrolment: Enrolment, writer: int, draw: int = 0) -> Indices:
        """Sample the negatives of `writer`, as indices into the pool of `enrolment`.

        Every member and every linear verifier gets the same ones. Another `draw` gives others.
        """
        others = enrolment.others(writer, enrolment.negatives[:MAX_POOL_SIZE])
        count = self.negatives * len(enrolment.references[writer]) or len(others)
        return np.random.default_rng([enrolment.seed, writer, draw]).permutation(others)[:count]

    def fit_member(self, vectors: FloatArray, enrolment: Enrolment) -> Hyperplanes:
        """Fit an SVM for each writer of `enrolment`, on one member's `vectors`."""
        if self.scale == "unit":
            vectors = normalise_l2(vectors)
        pool = vectors[enrolment.negatives[:MAX_POOL_SIZE]]
        # The bias absorbs a shift, and centring keeps float32 products accurate.
        mean = pool.mean(axis=0)
        factor = compute_inverse_std(pool) if self.scale == "standard" else np.ones_like(mean)
        pool = (pool - mean) * factor
        kernel = pool @ pool.T
        weights = np.empty((len(enrolment.references), len(mean)), np.float32)
        biases = np.empty(len(weights))
        with limit_threads(1):  # BLAS threads busy-wait on small products if cores are shared
            for writer, rows in enumerate(enrolment.references):
                references = (vectors[rows] - mean) * factor
                negatives = self.sample_negatives(enrolment, writer)
                cross_kernel = np.zeros((len(references), len(pool)), np.float32)
                cross_kernel[:, negatives] = references @ pool[negatives].T
                reference_kernel = references @ references.T
                svm = fit_writer_svm(reference_kernel, cross_kernel, kernel, negatives, self.cost)
                weights[writer] = factor * (
                    svm.reference_weights @ references + svm.support_weights @ pool[svm.support]
                )
                biases[writer] = svm.bias - weights[writer] @ mean
        return Hyperplanes(weights, biases, self.scale == "unit")


class LinearSvm(LinearVerifier, SingleMemberVerifier):
    """A balanced linear SVM per writer, against sampled signatures of other writers."""

    process_safe = True

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        hyperplanes = self.fit_member(self.select_member(enrolment.features), enrolment)
        return lambda trials: hyperplanes.score(self.select_member(trials.features), trials)


class LinearEnsemble(LinearVerifier):
    """A linear SVM per writer and member."""

    members: NonNegativeInt = 0  # use the first this many members; 0 selects all

    def fit_members(self, enrolment: Enrolment) -> list[Hyperplanes]:
        """Fit the SVMs of each selected member, for the writers of `enrolment`."""
        selected = enrolment.features[: self.members or None]
        return [self.fit_member(vectors, enrolment) for vectors in selected]

    @override
    def declines(self, method: Method) -> str | None:
        return check_member_count(method, self.members)


def score_members(members: list[Hyperplanes], trials: Trials) -> FloatArray:
    """Score `trials` with each of `members`, as [members, trials]."""
    return np.stack([member.score(trials.features[i], trials) for i, member in enumerate(members)])
