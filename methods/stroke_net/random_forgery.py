"""The random forgery check, which lowers the score of another writer's genuine signature.

The fused score targets skilled forgeries, and depends strongly on the line's fluency. A random
forgery is fluent too, so this second test measures only the similarity of the shapes.
The constants were tuned on the development writers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bench.interfaces import FloatArray, Indices

from .fusion import combine_costs, interpolate_row
from .held_out import ScoredDraws, group_by_reference_count

STROKE_WEIGHT = 3.0
CUE_WEIGHTS = {"drift": 0.0, "parts": 0.4, "pen": 0.0, "shape": 0.2}
TARGET_FAR = 0.02  # the fraction of held-out random forgeries above the threshold
MAX_FRR = 0.05  # caps the threshold, since a few held-out writers may resemble each other
MIN_THRESHOLD = -3.0  # since a few held-out writers may be highly variable
PENALTY = 6.0  # logits for each unit of similarity below the threshold


@dataclass(frozen=True)
class RandomForgeryCheck:
    """The weights of a query's similarity to the references, and the thresholds on it."""

    cue_weights: FloatArray
    reference_counts: Indices  # ascending
    thresholds: FloatArray  # [reference_counts, 2]: for the similarity with and without the cues

    @classmethod
    def fit(cls, cue_names: Sequence[str], scored: ScoredDraws) -> Self:
        """Fit the thresholds for the cues `cue_names` on the held-out draws in `scored`."""
        weights = np.array([CUE_WEIGHTS[name] for name in cue_names])
        groups, thresholds = group_by_reference_count(scored), []
        for group in groups.values():
            kinds = np.concatenate([draw.kinds for draw, _ in group])
            inputs = ((stroke, draw.costs.matching) for draw, stroke in group)
            similarity = np.hstack([_compute_similarity(weights, *pair) for pair in inputs])
            at_far = np.quantile(similarity[:, kinds == "random"], 1 - TARGET_FAR, axis=1)
            at_frr = np.quantile(similarity[:, kinds == "genuine"], MAX_FRR, axis=1)
            thresholds.append(np.minimum(at_far, at_frr).clip(MIN_THRESHOLD))
        return cls(weights, np.array(list(groups)), np.array(thresholds))

    def compute_penalties(
        self, stroke: FloatArray, matching: FloatArray, gate: float
    ) -> FloatArray:
        """Return the amount to subtract from each score of one writer; 0 above the threshold.

        Args:
            stroke: The queries' scores from `stroke-svm`.
            matching: The cues' point matching costs, as [cues, references, queries].
            gate: The result of `Fusion.compute_gate`.
        """
        thresholds = interpolate_row(matching.shape[1], self.reference_counts, self.thresholds)
        similarity = _compute_similarity(self.cue_weights, stroke, matching)
        deficits = (np.array(thresholds)[:, None] - similarity).clip(0)
        return np.asarray(PENALTY * (gate * deficits[0] + (1 - gate) * deficits[1]))


def _compute_similarity(
    cue_weights: FloatArray, stroke: FloatArray, matching: FloatArray
) -> FloatArray:
    """Return each query's similarity with and without the cues, as [2, queries]."""
    without_cues = STROKE_WEIGHT * stroke
    return np.stack([without_cues - combine_costs(cue_weights, matching), without_cues])
