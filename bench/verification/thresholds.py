"""Selection of a model's thresholds from the scores of held-out writers."""

import math

import numpy as np

from ..errors import InputError
from ..interfaces import FloatArray, Indices
from ..model_format.operating_point import OperatingPoint
from ..model_format.schema import GENUINE, RANDOM, SKILLED, HeldOutScores
from ..stats import roc

KIND_BY_RATE = {"frr": GENUINE, "far_skilled": SKILLED, "far_random": RANDOM}
# In percent. The EER threshold against random forgeries would accept most skilled ones.
FRR_WITHOUT_FORGERIES = 15


def get_min_forgery_count(far: float) -> int:
    """Return the minimum number of skilled forgeries that can measure `far`, in percent."""
    if not 1e-6 <= far < 100:
        raise InputError(f"--far is a percentage above 0 and below 100, not {far:g}")
    return math.ceil(round(100 / far, 6))


def check_far(far: float, forgery_count: int) -> None:
    """Raise InputError unless `forgery_count` distinct skilled forgeries can measure `far`."""
    if forgery_count >= (min_count := get_min_forgery_count(far)):
        return
    advice = "Run `bench calibrate` on data with that many; it holds out every writer in turn"
    if forgery_count > 1:
        advice += f". Or use --far {math.ceil(1000 / forgery_count) / 10:g} or more"
    raise InputError(
        f"--far {far:g} needs at least {min_count:,} skilled forgeries of held-out writers, and "
        f"there are {forgery_count:,}. {advice}"
    )


def compute_operating_points(
    trials: HeldOutScores, far: float | None = None
) -> list[OperatingPoint]:
    """Return a threshold and its rates for each reference count in `trials`.

    With `far`, each threshold accepts at most that percentage of skilled forgeries, and the list
    ends at the last reference count that has enough forgeries.
    """
    points: list[OperatingPoint] = []
    for count in np.unique(trials.reference_counts).tolist():
        subset = trials.select_trials(trials.reference_counts == count)
        forgery_count = len(np.unique(subset.images[subset.kinds == SKILLED]))
        if far is not None:
            if points and forgery_count < get_min_forgery_count(far):
                break
            check_far(far, forgery_count)
        points.append(_measure_rates(subset, count, _select_threshold(subset, far, forgery_count)))
    return points


def _select_threshold(trials: HeldOutScores, far: float | None, forgery_count: int) -> float:
    genuine, skilled, random = (trials.scores[trials.kinds == k] for k in KIND_BY_RATE.values())
    if far is not None:
        # A new forgery may exceed every observed score, so one error fewer is allowed.
        max_errors = int(max(far / 100 - 1 / forgery_count, 0) * len(skilled) + 1e-9)
        return float(np.nextafter(np.sort(skilled)[-1 - max_errors], np.inf))
    if len(skilled):
        threshold = roc.compute_curve(genuine, skilled).find_eer_threshold()
    else:
        threshold = float(np.percentile(genuine, FRR_WITHOUT_FORGERIES))
    return max(threshold, roc.compute_curve(genuine, random).find_eer_threshold())


def _measure_rates(trials: HeldOutScores, reference_count: int, threshold: float) -> OperatingPoint:
    from ..stats.rates import (
        compute_rate_interval,  # imports SciPy, which `verify` needs only for --far
    )

    rates, counts, intervals = {}, {}, {}
    for name, kind in KIND_BY_RATE.items():
        errors, writers = _average_errors(trials.select_trials(trials.kinds == kind), threshold)
        counts[name] = len(errors)
        if len(errors):
            rates[name] = 100 * float(errors.mean())
            intervals[name] = list(compute_rate_interval(errors, writers))
    return OperatingPoint(
        references=reference_count,
        threshold=threshold,
        frr=rates["frr"],
        far_skilled=rates.get("far_skilled"),
        far_random=rates["far_random"],
        writers=len(np.unique(trials.writers)),
        genuine_trials=counts["frr"],
        skilled_trials=counts["far_skilled"],
        random_trials=counts["far_random"],
        intervals=intervals,
    )


def _average_errors(trials: HeldOutScores, threshold: float) -> tuple[FloatArray, Indices]:
    """Return the error rate and the writer of each distinct (writer, image) pair.

    Repeated scores of one image are not independent, so they count as one observation.
    """
    is_error = (trials.scores >= threshold) != (trials.kinds == GENUINE)
    claims = np.column_stack([trials.writers, trials.images])
    distinct, inverse = np.unique(claims, axis=0, return_inverse=True)
    return np.bincount(inverse, is_error) / np.bincount(inverse), distinct[:, 0]


def estimate_random_forgery_score(scores: FloatArray) -> float:
    """Return the upper quartile of `scores`, those of random forgeries against one reference."""
    return float(np.quantile(scores, 0.75))
