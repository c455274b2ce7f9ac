"""Fusion of the learned cues with the score of `stroke`, gated by the references' novelty."""

from dataclasses import dataclass

import numpy as np

from bench.interfaces import FloatArray, Indices

from ..common.point_matching import average_nearest

OFFSET_FRACTION = 0.7  # this fraction of the cost among the references is subtracted from a query's
STROKE_GAIN = 0.75  # the weight of stroke rises by this times the log of the reference count
FALLBACK_SCALE = 4.0  # logits per unit of stroke's score, where the gate is 0
NOVELTY_RANGE = (2.0, 2.6)  # multiples of the median novelty, over which the gate falls from 1 to 0


@dataclass(frozen=True)
class Fusion:
    """The weights and thresholds, fitted on writers held out from the cues' training."""

    weights: FloatArray  # of stroke's score, and then of each cue's cost
    median_novelty: FloatArray
    reference_counts: Indices  # ascending
    thresholds: FloatArray  # [reference_counts, 2]: at the EER of the fused score, and of stroke's

    def compute_gate(self, novelty: FloatArray) -> float:
        """Return the weight of the fused score, in [0, 1], for references with this `novelty`."""
        relative = np.median((novelty / self.median_novelty).mean(axis=1))
        return float(np.interp(relative, NOVELTY_RANGE, (1, 0)))

    def score_queries(
        self, stroke: FloatArray, costs: FloatArray, offset: float, gate: float
    ) -> FloatArray:
        """Score one writer's queries, with the threshold at 0.

        Args:
            stroke: The queries' scores from `stroke-svm`.
            costs: The cues' costs, as [cues, references, queries].
            offset: The result of `compute_writer_offset`.
            gate: Interpolates between the score of `stroke` (0) and the fused score (1).
        """
        thresholds = interpolate_row(costs.shape[1], self.reference_counts, self.thresholds)
        fused = fuse_scores(self.weights, stroke, costs, offset) - thresholds[0]
        return np.asarray(gate * fused + (1 - gate) * FALLBACK_SCALE * (stroke - thresholds[1]))


def interpolate_row(count: int, counts: Indices, table: FloatArray) -> list[float]:
    """Interpolate at `count` in `table`, which has a row for each of `counts`."""
    return [float(np.interp(count, counts, column)) for column in table.T]


def fuse_scores(
    weights: FloatArray, stroke: FloatArray, costs: FloatArray, offset: float
) -> FloatArray:
    """Return the weighted sum of `stroke` and `costs`; see `Fusion.score_queries`.

    `weights` apply to one reference. `stroke` gains more from further references than the cues
    do, so its weight grows with their number.
    """
    stroke_weight = weights[0] + STROKE_GAIN * np.log(costs.shape[1])
    return np.asarray(stroke_weight * stroke - combine_costs(weights[1:], costs) + offset)


def compute_writer_offset(weights: FloatArray, reference_costs: FloatArray) -> float:
    """Return the score offset of a writer, which grows with the variability of the references.

    `reference_costs` holds the cues' costs, as [cues, references, references].
    """
    count = reference_costs.shape[1]
    if count == 1:
        return 0
    mean_cost = combine_costs(weights[1:], reference_costs, leave_one_out=True).mean()
    return float(OFFSET_FRACTION * (count - 1) / count * mean_cost)


def combine_costs(
    cue_weights: FloatArray, costs: FloatArray, leave_one_out: bool = False
) -> FloatArray:
    """Return the weighted sum of each query's `costs`, averaged over its nearest references."""
    return average_nearest(np.tensordot(cue_weights, costs, 1).T, leave_one_out)
