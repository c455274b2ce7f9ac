"""Error rates from scores. A higher score is more genuine, and a score at the threshold passes.

Throughout, `genuine` and `forged` are the scores of the two kinds of trial.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..interfaces import FloatArray, Indices

# The rays along which DET curves are averaged: closer together near the axes, which the plot
# stretches. The middle one is the diagonal, where the EER lies.
DET_ANGLES = (1 - np.cos(np.linspace(0, np.pi, 181))) * np.pi / 4


@dataclass(frozen=True)
class Curve:
    """The ROC's points, from accepting all to rejecting all. Rates are fractions."""

    thresholds: FloatArray  # ascending; the last is infinite
    far: FloatArray
    frr: FloatArray

    def find_eer_threshold(self) -> float:
        """Return the threshold at which FAR and FRR are nearest, halfway between two scores."""
        nearest = int(np.abs(self.far - self.frr)[:-1].argmin())
        return float(self.thresholds[max(nearest - 1, 0) : nearest + 1].mean())

    def compute_auc(self) -> float:
        """Return P(genuine score > forged score) in percent, counting a tie as half."""
        return -100 * float(np.trapezoid(1 - self.frr, self.far))

    def find_frr_at_far(self, far_percent: float) -> tuple[float, float]:
        """Return the minimum FRR in percent with FAR <= `far_percent`, and its threshold."""
        first = int(np.argmax(self.far <= far_percent / 100 + 1e-12))
        return 100 * float(self.frr[first]), self._get_finite_threshold(first)

    def find_best_accuracy(self) -> tuple[float, float]:
        """Return the maximum balanced accuracy in percent, and its threshold."""
        best = int((self.far + self.frr).argmin())
        return 100 - 50 * float(self.far[best] + self.frr[best]), self._get_finite_threshold(best)

    def _get_finite_threshold(self, index: int) -> float:
        """Return the threshold at `index`, with infinity replaced by a value above every score."""
        return float(min(self.thresholds[index], np.nextafter(self.thresholds[-2], np.inf)))

    def compute_min_cllr(self) -> float:
        """Return the log likelihood ratio cost in bits after optimal monotonic calibration.

        It is 0 for perfectly separated scores, and 1 for uninformative scores.
        """
        from scipy.optimize import isotonic_regression
        from scipy.special import entr

        far, frr = self._find_corners()
        genuine_mass, forged_mass = np.diff(frr), -np.diff(far)  # per segment
        weights = (genuine_mass + forged_mass) / 2
        posterior = isotonic_regression(genuine_mass / (2 * weights), weights=weights).x.clip(0, 1)
        return float(weights @ (entr(posterior) + entr(1 - posterior)) / np.log(2))

    def _find_corners(self) -> tuple[FloatArray, FloatArray]:
        """Return FAR and FRR without the interior points of horizontal and vertical segments."""
        inside = (self.far[:-2] == self.far[2:]) | (self.frr[:-2] == self.frr[2:])
        is_corner = np.pad(~inside, 1, constant_values=True)
        return self.far[is_corner], self.frr[is_corner]

    def compute_det_radii(self, angles: FloatArray = DET_ANGLES) -> FloatArray:
        """Return the distance from the origin to the curve along a ray at each of `angles`."""
        if not (self.far + self.frr).all():  # no error at some threshold
            return np.zeros_like(angles)
        point_angles = np.arctan2(self.frr, self.far)
        after = np.searchsorted(point_angles, angles.clip(1e-9, np.pi / 2 - 1e-9))
        far0, frr0 = self.far[after - 1], self.frr[after - 1]
        far1, frr1 = self.far[after], self.frr[after]
        spanned = np.cos(angles) * (frr1 - frr0) - np.sin(angles) * (far1 - far0)
        return np.asarray((far0 * frr1 - far1 * frr0) / np.maximum(spanned, 1e-12))


def compute_curve(genuine: FloatArray, forged: FloatArray) -> Curve:
    """Compute FAR and FRR at every distinct value of the `genuine` and `forged` scores."""
    genuine, forged = np.sort(genuine), np.sort(forged)
    thresholds = np.append(np.unique(np.concatenate([genuine, forged])), np.inf)
    far = 1 - np.searchsorted(forged, thresholds) / len(forged)
    frr = np.searchsorted(genuine, thresholds) / len(genuine)
    return Curve(thresholds, far, frr)


def interpolate_crossing(far: FloatArray, frr: FloatArray) -> FloatArray:
    """Interpolate linearly, along the last axis, the rate at which `far` equals `frr`."""
    after = (far <= frr).argmax(axis=-1)
    curves = np.indices(after.shape, sparse=True)
    far_before, far_after = far[*curves, after - 1], far[*curves, after]
    gap_before, gap_after = far_before - frr[*curves, after - 1], far_after - frr[*curves, after]
    share_of_segment = gap_before / (gap_before - gap_after)
    return np.asarray(far_before + share_of_segment * (far_after - far_before))


def compute_eer(genuine: FloatArray, forged: FloatArray) -> float:
    """Return the equal error rate in percent, or NaN if `genuine` or `forged` is empty."""
    if not len(genuine) or not len(forged):
        return np.nan
    # Between two genuine scores only the FAR moves, so the other points lie on straight segments.
    genuine, forged = np.sort(genuine), np.sort(forged)
    distinct = np.unique(genuine)

    def compute_cumulative_rates(scores: FloatArray) -> FloatArray:
        below = [np.searchsorted(scores, distinct, side) for side in ("left", "right")]
        counts = np.concatenate([[0], np.stack(below, axis=1).ravel(), [len(scores)]])
        return np.asarray(counts / len(scores))

    return 100 * float(
        interpolate_crossing(
            1 - compute_cumulative_rates(forged), compute_cumulative_rates(genuine)
        )
    )


def compute_group_errors(
    groups: Indices, genuine: NDArray[np.bool_], scores: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute each group's EER, and its minimum mean of FAR and FRR, in percent.

    All three arrays have one entry per trial. `groups` holds consecutive 0-based group indices,
    and `genuine` is the mask of genuine `scores`. A group with one kind of trial gives NaN.
    """
    if not len(groups):
        return np.empty(0), np.empty(0)
    by_score = np.argsort(scores)  # these two sorts take a fifth of the time of np.lexsort
    narrow = groups[by_score].astype(np.min_scalar_type(groups.max()))
    order = by_score[np.argsort(narrow, kind="stable")]
    groups, genuine, scores = groups[order], genuine[order], scores[order]
    sizes, genuine_counts = np.bincount(groups), np.bincount(groups, genuine)
    starts = sizes.cumsum() - sizes
    # Each group's points, but for the last, at which all are rejected.
    points = np.flatnonzero((np.diff(scores, prepend=np.nan) != 0) | np.diff(groups, prepend=-1))
    group, genuine_before = groups[points], genuine.cumsum() - genuine
    rejected = genuine_before[points] - genuine_before[starts[group]]
    with np.errstate(invalid="ignore"):
        frr = rejected / genuine_counts[group]
        far = 1 - (points - starts[group] - rejected) / (sizes - genuine_counts)[group]
        above, count = np.bincount(group, far > frr).astype(np.intp), np.bincount(group)
        first_points = count.cumsum() - count
        before = first_points + (above - 1).clip(0)
        after, is_last = (before + 1).clip(max=len(points) - 1), above == count
        far_around = np.stack([far[before], np.where(is_last, 0, far[after])], axis=1)
        frr_around = np.stack([frr[before], np.where(is_last, 1, frr[after])], axis=1)
        eers = np.where(above > 0, 100 * interpolate_crossing(far_around, frr_around), np.nan)
        return eers, 50 * np.minimum.reduceat(far + frr, first_points)


def compute_acceptance_rate(scores: FloatArray, threshold: float | None) -> float:
    """Return the percentage of `scores` >= `threshold`, or NaN if either is missing."""
    if threshold is None or not len(scores):
        return np.nan
    return 100 * float(np.mean(scores >= threshold))


def compute_cllr(genuine: FloatArray, forged: FloatArray) -> float:
    """Return the cost in bits of natural-log likelihood ratios, without recalibration.

    It is never below the minimum Cllr, and above 1 it is worse than a constant ratio of 1.
    """
    if not len(genuine) or not len(forged):
        return np.nan
    nats = np.logaddexp(0, -genuine).mean() + np.logaddexp(0, forged).mean()
    return float(nats / (2 * np.log(2)))
