"""Scores whose true EER is known, in the shapes of the built-in protocols."""

from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
from scipy.special import ndtri

from bench.stats import roc
from bench.stats.bootstrap import resample_eer
from bench.stats.intervals import FoldEer, estimate_eer_change, estimate_mean_eer


@dataclass(frozen=True)
class Shape:
    writers: int
    runs: int
    tested: tuple[int, ...]  # writers in each fold of a run
    genuine: int = 10
    forged: int = 24
    references: int = 1  # under pairs, each query is scored once for each


SHAPES = {
    "wd": Shape(55, 10, (55,)),  # also cross, size-sweep and robustness
    "wd, one run of few writers": Shape(8, 1, (8,), 4, 3),
    "wi": Shape(55, 5, (11, 44)),
    "holdout": Shape(55, 5, (28,)),
    "pairs": Shape(115, 5, (55,), 12, 21, 4),
    "pairs on CEDAR": Shape(55, 1, (5,) * 11, 12, 24, 4),
}
# Standard deviations: of a writer's level and gap, and of what a run's training adds to the gap.
LEVEL_STD, GAP_STD, TRAINING_STD = 0.6, 0.8, 0.06
SHARED_VARIANCE = 0.8  # the share of every variance that two systems have in common


def compute_gap(eer):
    """Return the mean genuine minus mean forged score that gives the population this `eer`."""
    genuine, forged = np.hypot(1, LEVEL_STD), np.linalg.norm([1, LEVEL_STD, GAP_STD, TRAINING_STD])
    return -ndtri(eer / 100) * (genuine + forged)


def simulate_systems(shape, eers, seed):
    """Simulate the folds of one system per true EER in `eers`, on shared writers and splits."""
    random = np.random.default_rng(seed)
    images = shape.genuine + shape.forged

    def draw_normal(*size):
        common, independent = random.normal(size=size), random.normal(size=(len(eers), *size))
        return SHARED_VARIANCE**0.5 * common + (1 - SHARED_VARIANCE) ** 0.5 * independent

    is_genuine = np.arange(images)[:, None] < shape.genuine
    gaps = np.array([*map(compute_gap, eers)]).reshape(-1, 1, 1, 1)
    gaps = gaps + GAP_STD * draw_normal(shape.writers, 1, 1)
    image_effects = LEVEL_STD * draw_normal(shape.writers, 1, 1) + 0.8 * draw_normal(
        shape.writers, images, 1
    )
    systems = [[] for _ in eers]
    for run in range(shape.runs):
        order = random.permutation(shape.writers)
        noise = 0.6 * draw_normal(shape.writers, images, shape.references)
        for rows in np.split(order, np.cumsum(shape.tested))[:-1]:
            trained = TRAINING_STD * random.normal(size=(len(eers), 1, 1, 1))
            all_scores = (image_effects + noise - (gaps + trained) * ~is_genuine)[:, rows]
            for folds, scores in zip(systems, all_scores, strict=True):
                folds.append(
                    _make_fold(scores, is_genuine, [f"w{row}" for row in rows], run, shape)
                )
    return systems


def _make_fold(scores, is_genuine, names, run, shape):
    is_genuine = np.broadcast_to(is_genuine, scores.shape).ravel()
    writers, scores = np.repeat(np.arange(len(names)), scores[0].size), scores.ravel()
    value = roc.compute_eer(scores[is_genuine], scores[~is_genuine])
    draws = resample_eer(names, writers, is_genuine, scores)
    return FoldEer(value, draws, run, names, shape.forged * len(names))


def measure_coverage(shape, samples, eers=(0.1, 2, 10, 10)):
    """Return the true value, coverage and relative width for `eers` and their differences.

    A width of 1 is that of a normal interval whose standard deviation is known.
    """
    estimates = []
    for seed in range(samples):
        systems = simulate_systems(shape, eers, seed)
        changes = list(starmap(estimate_eer_change, pairwise(systems)))
        assert all((c.p_value < 0.05) == (c.low > 0 or c.high < 0) for c in changes)
        estimates.append([*map(estimate_mean_eer, systems), *(change[:3] for change in changes)])
    values, lows, highs = np.moveaxis(estimates, -1, 0)
    assert ((lows <= values) & (values <= highs)).all()
    truths = np.array([*eers, *np.diff(eers)])
    with np.errstate(divide="ignore"):
        widths = np.median(highs - lows, axis=0) / (2 * 1.96 * values.std(axis=0))
    return truths, 100 * ((lows <= truths) & (truths <= highs)).mean(axis=0), widths


if __name__ == "__main__":  # prints the table in docs/metrics.md
    for name, shape in SHAPES.items():
        _, covered, _ = measure_coverage(shape, samples=400)
        print(name, *(f"{percent:.1f}" for percent in covered), sep=" | ")
        assert covered.min() >= 92
