"""The EER under bootstrap draws of writers.

In each draw, each writer gets a Poisson(1) weight that is seeded by the writer's name. So the same
draws serve all folds and methods, and any two systems are paired without being read together.
Compact results store the draws, so changing them would break pairing with stored results.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..hashing.digests import hash_values
from ..interfaces import FloatArray, Indices
from .roc import interpolate_crossing

DRAW_COUNT = 1000
MAX_KNOTS = 512  # thresholds between which the ROC is interpolated linearly
COARSE_STEP = 16  # knots per step of the coarse search for the crossing


@lru_cache(maxsize=8192)
def _draw_weights(writer: str) -> FloatArray:
    random = np.random.RandomState(int(hash_values(writer.casefold()), 16) % 2**32)
    return random.poisson(1, DRAW_COUNT).astype(np.float32)


@lru_cache(maxsize=4)  # the folds of one experiment mostly have the same writers
def _stack_weights(writers: tuple[str, ...]) -> FloatArray:
    return np.stack([_draw_weights(writer) for writer in writers], axis=1)


def resample_eer(
    names: Sequence[str], writers: Indices, is_genuine: np.ndarray, scores: FloatArray
) -> FloatArray:
    """Return the EER in percent per draw, or NaN if a draw has no genuine or no forged trial.

    Args:
        names: The writers' names.
        writers: The claimed writer of each trial, as an index into `names`.
        is_genuine: Whether each trial is a genuine one.
        scores: Each trial's score.
    """
    if len(names) < 2:
        return np.full(DRAW_COUNT, np.nan)
    cumulative_counts = _count_trials_below_knots(len(names), writers, is_genuine, scores)
    last = cumulative_counts.shape[1] - 1
    weights = _stack_weights(tuple(names))  # [draws, writers]
    totals = (weights @ cumulative_counts[:, last, :, None]).astype(float)
    totals[totals == 0] = np.nan

    def compute_rates(knots: Indices, draws: Indices | slice) -> tuple[FloatArray, FloatArray]:
        counts = weights[draws] @ cumulative_counts[:, knots.clip(0, last)].transpose(0, 2, 1)
        true_rejection_rate, frr = counts / totals[:, draws]
        return 1 - true_rejection_rate, frr

    # A coarse search finds the step in which each draw crosses, and only that step is searched.
    crossed = np.less_equal(
        *compute_rates(np.arange(0, last + COARSE_STEP, COARSE_STEP), slice(None))
    )
    starts = COARSE_STEP * (crossed.argmax(axis=1) - 1)
    rates = np.empty((2, DRAW_COUNT, COARSE_STEP + 1))
    for start in np.unique(starts):
        draws = np.flatnonzero(starts == start)
        rates[:, draws] = compute_rates(start + np.arange(COARSE_STEP + 1), draws)
    return 100 * interpolate_crossing(*rates)


def _count_trials_below_knots(
    writer_count: int, writers: Indices, is_genuine: np.ndarray, scores: FloatArray
) -> FloatArray:
    """Count forged and genuine trials per writer below each knot: shape [2, knots, writers].

    The knots are evenly spaced among the distinct scores. The last lies above all of them.
    """
    distinct, ranks = np.unique(scores, return_inverse=True)
    step = math.ceil(len(distinct) / MAX_KNOTS)
    shape = 2, math.ceil(len(distinct) / step) + 1, writer_count
    cells = (is_genuine * shape[1] + ranks // step + 1) * writer_count + writers
    counts = np.zeros(shape, np.float32)
    np.add.at(counts.ravel(), cells, np.float32(1))
    return counts.cumsum(axis=1, out=counts)
