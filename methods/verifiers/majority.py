"""Majority vote over the members' SVMs."""

from typing import override

import numpy as np

from bench.interfaces import Enrolment, Scorer

from .linear import LinearEnsemble, score_members


class MajorityVote(LinearEnsemble):
    """Majority vote of the members' linear SVMs, scored as their median.

    The median passes a threshold when most members do. A count of votes has too few levels for
    an EER.
    """

    process_safe = True

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        members = self.fit_members(enrolment)
        return lambda trials: np.median(score_members(members, trials), axis=0)
