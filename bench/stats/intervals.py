"""95% intervals of a mean EER over folds, and of a paired difference between two systems.

The bootstrap draws give a variance and a bias, but not the interval itself: their percentiles are
too low for folds of few writers, and degenerate with zero errors. docs/metrics.md explains the
method, and tests/stats/test_intervals.py checks its coverage by simulation.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtr, stdtrit

from ..interfaces import FloatArray

TAIL_PROBABILITY = 0.025
# Errors are clustered, so an error-free writer counts as at most this many independent trials.
MAX_TRIALS_PER_WRITER = 10


@dataclass(frozen=True)
class FoldEer:
    """One fold's EER in percent, with the inputs of its interval."""

    value: float
    draws: FloatArray  # the EER under each bootstrap draw of writers
    run: Hashable  # equal for the folds of one run
    writers: Collection[str]
    forgeries: int


class Estimate(NamedTuple):
    """A value with its 95% interval. The interval is NaN without a fold of two writers."""

    value: float
    low: float = np.nan
    high: float = np.nan


class Change(NamedTuple):
    """A paired difference with its 95% interval, and the two-sided p-value of no difference.

    The p-value is under 0.05 exactly if the interval excludes zero. Both are NaN without a fold of
    two writers.
    """

    value: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan


class _Uncertainty(NamedTuple):
    variance: float
    degrees_of_freedom: float
    bias: float  # the mean of the draws minus the value
    resolution: float  # EER points per independent error


def estimate_mean_eer(folds: Sequence[FoldEer]) -> Estimate:
    """Estimate the mean EER of the `folds` whose value is not NaN."""
    folds = [fold for fold in folds if not np.isnan(fold.value)]
    value = float(np.mean([fold.value for fold in folds])) if folds else np.nan
    if (uncertainty := _estimate_uncertainty(folds)) is None:
        return Estimate(value)
    variance, degrees_of_freedom, bias, resolution = uncertainty
    trials = (value + resolution) * (100 - value + resolution) / (variance + resolution**2)
    trials *= (ndtri(TAIL_PROBABILITY) / stdtrit(degrees_of_freedom, TAIL_PROBABILITY)) ** 2
    low, high = compute_clopper_pearson(value / 100, trials)
    # A threshold fitted to few writers biases their EER below the population's.
    return Estimate(value, low, min(high + max(-bias, 0), 100))


def estimate_eer_change(
    before: Sequence[FoldEer], after: Sequence[FoldEer], other_candidate_count: int = 0
) -> Change:
    """Estimate the mean EER of the folds `after` minus that of the paired folds `before`.

    If one side was selected as the best of several systems, `other_candidate_count` is the number
    of further candidates. The interval and the p-value are corrected for that selection.
    """
    pairs = [pair for pair in zip(before, after, strict=True) if not np.isnan(pair[0].value)]
    changes = [
        replace(old, value=new.value - old.value, draws=new.draws - old.draws) for old, new in pairs
    ]
    value = float(np.mean([change.value for change in changes])) if changes else np.nan
    if (uncertainty := _estimate_uncertainty(changes)) is None:
        return Change(value)
    variance, degrees_of_freedom, bias, resolution = uncertainty
    # With almost no observed errors, the draws underestimate the variance.
    eers = np.mean([(old.value, new.value) for old, new in pairs], axis=0) + resolution
    variance += float(np.sum(resolution**3 / eers))
    standard_error, comparison_count = float(np.sqrt(variance)), 1 + other_candidate_count / 2
    half_width = (
        -float(stdtrit(degrees_of_freedom, TAIL_PROBABILITY / comparison_count)) * standard_error
    )
    # The variance grows with the EER, so the interval is wider on the side away from zero.
    skew = float(2 * variance * value / eers.sum() ** 2)
    lower = value + min(-bias, 0) + min(skew, 0)
    upper = value + max(-bias, 0) + max(skew, 0)
    tail = float(stdtr(degrees_of_freedom, -max(lower, -upper, 0) / standard_error))
    return Change(
        value,
        max(lower - half_width, -100),
        min(upper + half_width, 100),
        min(2 * tail * comparison_count, 1),
    )


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction to `p_values`. NaN is preserved and not counted as a test."""
    corrected = np.array(p_values, float)
    test_count = np.count_nonzero(~np.isnan(corrected))
    order = np.argsort(corrected)[:test_count]
    corrected[order] = np.maximum.accumulate(corrected[order] * np.arange(test_count, 0, -1))
    return [*map(float, corrected.clip(max=1))]


def compute_clopper_pearson(rate: float, trials: float) -> tuple[float, float]:
    """Return the 95% interval in percent of `rate` (0 to 1) over `trials` independent trials."""
    errors, correct = rate * trials, (1 - rate) * trials
    low = betaincinv(errors, correct + 1, TAIL_PROBABILITY) if rate > 0 else 0
    high = betaincinv(errors + 1, correct, 1 - TAIL_PROBABILITY) if rate < 1 else 1
    return 100 * float(low), 100 * float(high)


def _estimate_uncertainty(folds: Sequence[FoldEer]) -> _Uncertainty | None:
    """Estimate the uncertainty of the mean of `folds` from writer sampling and from runs."""
    folds = [fold for fold in folds if not np.isnan(fold.draws).all()]
    if not folds:
        return None
    shares: dict[str, float] = defaultdict(float)  # each writer's weight in the mean
    runs = defaultdict(list)
    for index, fold in enumerate(folds):
        runs[fold.run].append(index)
        for writer in fold.writers:
            shares[writer] += 1 / (len(folds) * len(fold.writers))
    squares = np.square(list(shares.values()))
    forgeries_per_writer = np.mean([fold.forgeries / len(fold.writers) for fold in folds])
    resolution = 100 * squares.sum() / min(MAX_TRIALS_PER_WRITER, forgeries_per_writer)

    values, draws = np.array([f.value for f in folds]), np.array([f.draws for f in folds])
    centres = np.nanmean(draws, axis=1)
    deviations = np.nan_to_num(draws - centres[:, None])  # [folds, draws]
    writer_variance = deviations.mean(axis=0).var()
    writer_freedom = max(squares.sum() ** 2 / np.square(squares).sum() - 1, 1)
    run_variance = 0.0
    if len(runs) > 1:
        # Runs differ partly by their writers and images, which the draws have counted already.
        observed = np.var([values[rows].mean() for rows in runs.values()], ddof=1)
        explained = np.var([deviations[rows].mean(axis=0) for rows in runs.values()], 0, ddof=1)
        run_variance = max(observed - explained.mean(), 0) / len(runs)
    variance = writer_variance + run_variance
    # Welch and Satterthwaite's degrees of freedom.
    parts = writer_variance**2 / writer_freedom + run_variance**2 / max(len(runs) - 1, 1)
    freedom = min(variance**2 / parts, writer_freedom) if parts else writer_freedom
    bias = (centres - values).mean()  # its square is added to the variance as its uncertainty
    return _Uncertainty(float(variance + bias**2), float(freedom), float(bias), resolution)
