"""The simplest verifier, which fits nothing."""

from typing import override

import numpy as np

from bench.interfaces import Enrolment, FloatArray, Indices, Scorer, Trials

from .members import SingleMemberVerifier


class Distance(SingleMemberVerifier):
    """Minus the mean Euclidean distance to the writer's references."""

    process_safe = True
    writers_are_independent = True

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        from scipy.spatial.distance import cdist

        def score_trials(trials: Trials) -> FloatArray:
            def score_writer(writer: int, rows: Indices) -> FloatArray:
                references = self.select_member(enrolment.features)[enrolment.references[writer]]
                queries = self.select_member(trials.features)[rows]
                return np.asarray(-cdist(queries, references).mean(axis=1))

            return trials.score_per_writer(score_writer)

        return score_trials
