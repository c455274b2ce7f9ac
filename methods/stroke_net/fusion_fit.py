"""Fitting the fusion's weights and thresholds on the held-out writers' skilled forgeries."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bench.interfaces import FloatArray
from bench.stats.roc import compute_curve

from .fusion import Fusion, compute_writer_offset, fuse_scores
from .held_out import ReferenceDraw, ScoredDraws, group_by_reference_count

# A Gaussian prior on the weights, for stroke and for each cue. It matters with few writers.
PRIOR_MEANS = (1.5, 0.25)
PRIOR_PRECISIONS = (0.1, 2.0)  # in units of one writer's loss


def fit_fusion(scored: ScoredDraws, writer_count: int, novelty: FloatArray) -> Fusion:
    """Fit the weights on the draws with one reference, and thresholds for each reference count.

    `novelty` is that of the genuine signatures of the `writer_count` held-out writers.
    """
    groups = group_by_reference_count(scored)
    weights = _fit_weights(groups[1], writer_count)
    thresholds = [_fit_thresholds(weights, group) for group in groups.values()]
    median_novelty = np.median(novelty, axis=0).clip(1e-9)
    return Fusion(weights, median_novelty, np.array(list(groups)), np.array(thresholds))


def _fit_thresholds(weights: FloatArray, scored: ScoredDraws) -> list[float]:
    """Return the EER thresholds of the fused score and of `stroke` alone."""

    def score_draw(draw: ReferenceDraw, stroke: FloatArray) -> FloatArray:
        offset = compute_writer_offset(weights, draw.reference_costs)
        return fuse_scores(weights, stroke, draw.costs.total, offset)

    kinds = np.concatenate([draw.kinds for draw, _ in scored])
    rows = np.hstack([[score_draw(draw, stroke), stroke] for draw, stroke in scored])
    return [
        compute_curve(row[kinds == "genuine"], row[kinds == "skilled"]).find_eer_threshold()
        for row in rows
    ]


def _fit_weights(scored: ScoredDraws, writer_count: int) -> FloatArray:
    """Fit a class-balanced logistic regression with non-negative weights."""
    kinds = np.concatenate([draw.kinds for draw, _ in scored])
    inputs = np.hstack(
        [[stroke, *-draw.costs.total[:, 0], np.ones_like(stroke)] for draw, stroke in scored]
    )
    inputs, forged = inputs[:, kinds != "random"], kinds[kinds != "random"] == "skilled"
    signed = inputs * np.where(forged, -1, 1)
    sample_weights = writer_count / 2 / np.where(forged, forged.sum(), (~forged).sum())
    cue_count = len(inputs) - 2
    means, precisions = (
        np.array([stroke, *[cue] * cue_count, 0]) for stroke, cue in (PRIOR_MEANS, PRIOR_PRECISIONS)
    )

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        margins, deviations = weights @ signed, weights - means
        loss = sample_weights @ np.logaddexp(0, -margins) + precisions @ deviations**2 / 2
        return loss, precisions * deviations - signed @ (sample_weights * expit(-margins))

    bounds = [(0.5, None), *[(0, None)] * cue_count, (None, None)]
    return np.asarray(minimize(compute_loss_and_gradient, means, jac=True, bounds=bounds).x[:-1])
