"""User-based Selection of the Most Generalizable SVM: pseudo-code 1 of Masoudnia et al. 2019."""

from typing import Literal, override

import numpy as np

from bench.interfaces import Enrolment, FloatArray, Scorer, Trials
from bench.runtime.resources import limit_threads

from .linear import Hyperplanes, LinearEnsemble, score_members
from .svm import MAX_POOL_SIZE

ITERATION_COUNT = 5
DROPOUT = 0.5


class Usmg(LinearEnsemble):
    """For each writer, the member whose linear SVM is most robust to feature dropout."""

    process_safe = True

    # Accuracy often ties, and "first" would then favour the least trained snapshot.
    ties: Literal["margin", "first"] = "margin"

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        members = self.fit_members(enrolment)
        writers = range(len(enrolment.references))
        with limit_threads(1):  # as in `fit_member`
            best = np.array([self.select_best_member(members, enrolment, n) for n in writers])

        def score_trials(trials: Trials) -> FloatArray:
            scores = score_members(members, trials)
            return np.asarray(scores[best[trials.writers], np.arange(len(trials.writers))])

        return score_trials

    def select_best_member(
        self, members: list[Hyperplanes], enrolment: Enrolment, writer: int
    ) -> int:
        """Return the index in `members` of the SVM to use for `writer`."""
        rng = np.random.default_rng([enrolment.seed, writer])
        references = enrolment.references[writer]
        correct, margin = np.zeros((2, len(members)))
        for iteration in range(1, ITERATION_COUNT + 1):
            forgeries = self.sample_negatives(enrolment, writer, iteration)
            rows = np.concatenate([references, enrolment.negatives[:MAX_POOL_SIZE][forgeries]])
            signs = np.where(np.arange(len(rows)) < len(references), 1, -1)
            uniform = rng.random((len(rows), enrolment.features.shape[2]), np.float32)
            mask = (uniform >= DROPOUT) / np.float32(1 - DROPOUT)
            for index, member in enumerate(members):
                inputs = member.scale_inputs(enrolment.features[index][rows]) * mask
                margins = signs * (inputs @ member.weights[writer] + member.biases[writer])
                correct[index] += np.count_nonzero(margins > 0)
                margin[index] += margins[signs > 0].mean() + margins[signs < 0].mean()
        best = np.flatnonzero(correct == correct.max())
        return int(best[margin[best].argmax()] if self.ties == "margin" else best[0])
