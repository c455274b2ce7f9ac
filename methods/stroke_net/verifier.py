"""The verifier of `stroke-net`."""

from typing import override

import numpy as np

from bench.interfaces import (
    Enrolment,
    FloatArray,
    Indices,
    Method,
    Scorer,
    Trials,
    Verifier,
    group_indices,
)

from ..stroke.verifier import Gallery, StrokeSvm
from .fusion import compute_writer_offset
from .method import StrokeNet


class StrokeFusion(Verifier):
    """The score of stroke-svm plus the cues of stroke-net, for in-distribution references."""

    process_safe = True
    threshold = 0.0
    writers_are_independent = True

    guard: bool = True  # false applies the learned cues regardless of the references' novelty
    query_only: bool = False  # true ignores the references, to measure what queries alone reveal

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        from .extractor import StrokeNetExtractor

        extractor = enrolment.extractor
        if not isinstance(extractor, StrokeNetExtractor):
            raise TypeError("stroke-fusion needs the extractor of stroke-net")
        fusion, learned = extractor.fusion, extractor.learned

        def score_queries_only(trials: Trials) -> FloatArray:
            costs = learned.compute_query_costs(extractor.unpack_vectors(trials.features[0]).cues)
            return np.asarray(-fusion.weights[1:] @ costs[:, trials.queries])

        if self.query_only:
            return score_queries_only
        novelty, cues = extractor.unpack_vectors(enrolment.features[0])
        gallery = Gallery(StrokeSvm(), extractor.stroke, enrolment)
        references = enrolment.references
        gates = [fusion.compute_gate(novelty[rows]) if self.guard else 1 for rows in references]

        def compute_offset(rows: Indices) -> float:
            reference_costs = learned.compute_costs(cues[rows], cues[rows]).total
            return compute_writer_offset(fusion.weights, reference_costs)

        offsets = [compute_offset(rows) if len(rows) > 1 else 0 for rows in references]

        def score_trials(trials: Trials) -> FloatArray:
            scores, queries = gallery.score(trials), extractor.unpack_vectors(trials.features[0])
            for writer, indices in group_indices(trials.writers):
                query_cues = queries.cues[trials.queries[indices]]
                costs = learned.compute_costs(cues[references[writer]], query_cues)
                stroke, gate = scores[indices], gates[writer]
                scores[indices] = fusion.score_queries(stroke, costs.total, offsets[writer], gate)
                if check := extractor.random_forgery_check:
                    scores[indices] -= check.compute_penalties(stroke, costs.matching, gate)
            return scores

        return score_trials

    @override
    def declines(self, method: Method) -> str | None:
        return None if isinstance(method, StrokeNet) else "reads the features of stroke-net only"
