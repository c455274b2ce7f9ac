"""Fitting the rule's weights on development writers."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from bench.interfaces import FloatArray
from bench.methods.any_source.points import Points
from bench.methods.any_source.projection import Projection
from bench.methods.any_source.regression import Regression
from bench.methods.common.point_matching import COMPONENT_COUNT
from bench.stats import roc

from .samples import Condition
from .trials import Trials

WHITENING = 0.85  # 1 would give full weight to the noisiest components
CANDIDATE_COUNT = 96  # principal components, within which the pen's effect is attenuated
PEN_COMPONENT_COUNT, PEN_ATTENUATION = 24, 3
L2_PENALTY = 1 / 1500  # on the coefficients, for sample weights that sum to 1
CONDITION_WEIGHTS: Mapping[Condition, float] = {
    "original": 0.5,
    "two pens": 0.25,
    "low resolution": 0.15,
    "two resolutions": 0.1,
}


def fit_projection(pairs: Sequence[tuple[Points, Points]]) -> Projection:
    """Fit the projection on `pairs` of a signature and its redrawing with a marker.

    The directions in which the marker moves the descriptors most are attenuated.
    """
    shapes = np.vstack([original.shapes[0] for original, _ in pairs])
    differences = shapes - np.vstack([_match_shapes(*pair) for pair in pairs])
    covariance = np.cov(shapes.T)
    variances, axes = np.linalg.eigh(covariance)
    axes = axes[:, -CANDIDATE_COUNT:] / variances[-CANDIDATE_COUNT:] ** (WHITENING / 2)
    effects, directions = np.linalg.eigh((differences @ axes).T @ (differences @ axes))
    excess = (effects / effects[-PEN_COMPONENT_COUNT - 1] - 1).clip(0)
    axes = axes @ directions / np.sqrt(1 + PEN_ATTENUATION * excess)
    components = np.linalg.eigh(axes.T @ covariance @ axes).eigenvectors[:, -COMPONENT_COUNT:]
    return Projection(shapes.mean(axis=0), (axes @ components).astype(np.float32))


def _match_shapes(original: Points, redrawn: Points) -> FloatArray:
    """Return the descriptor in `redrawn` that is nearest to each position of `original`."""
    offsets = original.positions[0][:, np.newaxis] - redrawn.positions[0]
    nearest = np.square(offsets).sum(axis=2).argmin(axis=1)
    return np.asarray(redrawn.shapes[0, nearest])


def fit_regression(
    collections: Sequence[Mapping[Condition, Trials]], writer_count: int
) -> Regression:
    """Fit a regression of one row on the trials of `collections`.

    Both classes have equal weight under each condition, so that the logit is a log ratio, and a
    condition alone is no evidence.
    """
    subsets, weights = [], []
    for collection in collections:
        for condition, trials in collection.items():
            for kind in ("genuine", "skilled"):
                subsets.append(trials.select_trials(trials.kinds == kind))
                count = len(subsets[-1].cues)
                weights.append(np.full(count, CONDITION_WEIGHTS[condition] / count))
    cues, kinds, _ = Trials.concatenate(subsets)
    genuine, weight = kinds == "genuine", np.hstack(weights)
    model = LogisticRegression(alpha=L2_PENALTY, solver="newton-cholesky", tol=1e-7)
    model.fit(cues.astype(float), genuine, weight / weight.sum())
    logits = model.decision_function(cues)
    bounds = _compute_bounds(logits[genuine], logits[~genuine], writer_count)
    return Regression(model.coef_, model.intercept_, bounds[np.newaxis])


def _compute_bounds(genuine: FloatArray, forged: FloatArray, writer_count: int) -> FloatArray:
    """Return the extreme ratios that the scores support, given one more misclassified writer.

    These are the empirical lower and upper bounds of forensic science, counted in writers instead
    of trials, since one writer's trials are not independent.
    """
    points = roc.compute_curve(genuine, forged)
    highest = ((1 - points.frr) / (points.far + 1 / writer_count)).max()
    lowest = 1 / ((1 - points.far) / (points.frr + 1 / writer_count)).max()
    return np.array([lowest, highest])
