"""The verifier of `any-source`."""

from typing import override

from bench.interfaces import Enrolment, FloatArray, Indices, Method, Scorer, Trials, Verifier

from .cues import Comparison, compute_cues
from .method import AnySource, AnySourceExtractor
from .projection import Signatures


class LikelihoodRatio(Verifier):
    """The natural log of a query's likelihood ratio: the writer against a skilled forger."""

    process_safe = True
    threshold = 0.0
    writers_are_independent = True
    uses_negatives = False
    log_likelihood_ratios = True

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        assert isinstance(enrolment.extractor, AnySourceExtractor)
        regression, gallery = enrolment.extractor.regression, enrolment.features[0]
        writers = (Signatures.from_vectors(gallery[rows]) for rows in enrolment.references)
        baselines = [Comparison.from_signatures(references, references) for references in writers]

        def score_trials(trials: Trials) -> FloatArray:
            def score_writer(writer: int, queries: Indices) -> FloatArray:
                rows = enrolment.references[writer]
                comparison = Comparison.from_signatures(
                    Signatures.from_vectors(trials.features[0, queries]),
                    Signatures.from_vectors(gallery[rows]),
                )
                cues = compute_cues(comparison, baselines[writer])
                return regression.compute_log_ratios(cues, len(rows))

            return trials.score_per_writer(score_writer)

        return score_trials

    @override
    def declines(self, method: Method) -> str | None:
        return None if isinstance(method, AnySource) else "reads the features of any-source only"
