"""The verifier of a method that scores a pair of images jointly."""

from typing import override

from bench.interfaces import Enrolment, FloatArray, Method, Scorer, Trials, Verifier

from .pairing import score_best_reference


class Pairwise(Verifier):
    """The method's score for a reference and a query; the maximum over the references."""

    process_safe = True
    writers_are_independent = True

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        def score_trials(trials: Trials) -> FloatArray:
            gallery, queries = enrolment.features[-1], trials.features[-1]
            compare = enrolment.extractor.compare
            return score_best_reference(compare, gallery, queries, enrolment, trials)

        return score_trials

    @override
    def declines(self, method: Method) -> str | None:
        return None if method.compares_pairs else "needs a method that compares pairs itself"
