"""Selection of the candidate references to enrol."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..interfaces import Features, FloatArray
from ..plugins.calls import FeatureBatch
from .enroller import Enroller, MissingPixelsError, WriterTrials, wrap_features

# A reference is dropped below this fraction of the range from random forgeries to other references.
MIN_AGREEMENT = 0.4
# The same fraction if no random forgery can be scored, so that their score is only an estimate.
MIN_ESTIMATED_AGREEMENT = 0.15


class ReferenceSelection(NamedTuple):
    """A partition of the candidate references, as indices."""

    selected: list[int]
    inconsistent: list[int]
    redundant: list[int]  # over the limit, and best represented by `selected`
    has_consensus: bool = True  # if not, no candidate stands out as inconsistent


@dataclass(frozen=True)
class ReferenceSelector:
    """Compares one writer's references with each other. Their order does not affect the result."""

    enroller: Enroller
    random_forgeries: Features  # of writers that are not among the enroller's negatives
    threshold: float  # the model's, for one reference
    random_forgery_score: float  # the estimate to use if `random_forgeries` is empty
    reject_below: float | None  # the model's, if it gives a likelihood ratio

    def select_references(self, candidates: FeatureBatch, max_count: int) -> ReferenceSelection:
        """Select up to `max_count` of `candidates`, which must be distinct signatures."""
        consistent = list(range(len(candidates.images)))
        if len(consistent) == 1:
            return ReferenceSelection(consistent, [], [])
        pair_scores, min_score = self._score_pairs(candidates)
        inconsistent = []
        while len(consistent) > 1:
            medians = np.nanmedian(pair_scores[np.ix_(consistent, consistent)], axis=1)
            if medians.min() >= min_score:
                break
            inconsistent.append(consistent.pop(int(medians.argmin())))
        has_consensus = len(consistent) > len(inconsistent)
        if has_consensus and self.reject_below is not None:
            median = np.nanmedian(pair_scores[np.ix_(consistent, consistent)])
            has_consensus = bool(median >= self.reject_below)
        if not has_consensus:
            consistent, inconsistent = sorted(consistent + inconsistent), []
        selected = _select_representatives(pair_scores, consistent, max_count)
        redundant = sorted(set(consistent) - set(selected))
        return ReferenceSelection(selected, sorted(inconsistent), redundant, has_consensus)

    def _score_pairs(self, candidates: FeatureBatch) -> tuple[FloatArray, float]:
        """Return the score of each pair of `candidates`, and the minimum for a consistent pair."""
        count = len(candidates.images)

        def score_queries(queries: FeatureBatch) -> FloatArray:
            indices = np.arange(len(queries.images))
            trials = [WriterTrials(np.array([index]), indices) for index in range(count)]
            return np.array(self.enroller.score_trials(queries, trials))

        if self.random_forgeries.shape[1]:
            with suppress(MissingPixelsError):
                scores = score_queries(candidates + wrap_features(self.random_forgeries))
                pairs, baseline = _make_symmetric(scores[:, :count]), np.median(scores[:, count:])
                genuine_score = max(self.threshold, float(np.nanmedian(pairs)))
                min_score = float(baseline + MIN_AGREEMENT * (genuine_score - baseline))
                return pairs, min(self.threshold, min_score)
        pairs = _make_symmetric(score_queries(candidates))
        margin = max(float(np.nanmedian(pairs)) - self.random_forgery_score, 0)
        min_score = self.random_forgery_score + MIN_ESTIMATED_AGREEMENT * margin
        return pairs, min(self.threshold, min_score)


def _make_symmetric(scores: FloatArray) -> FloatArray:
    """Return the mean of `scores` and its transpose, with NaN on the diagonal."""
    pairs = (scores + scores.T) / 2
    np.fill_diagonal(pairs, np.nan)
    return np.asarray(pairs)


def _select_representatives(
    pair_scores: FloatArray, candidates: list[int], max_count: int
) -> list[int]:
    """Greedily select up to `max_count` of `candidates`, so that each is near a selected one.

    Selecting the most similar ones would underestimate the writer's variance.
    """
    if len(candidates) <= max_count:
        return candidates
    scores = pair_scores[np.ix_(candidates, candidates)]
    scores = np.where(np.isnan(scores), np.nanmax(scores), scores)
    coverage = np.full(len(candidates), scores.min())
    selected: list[int] = []
    for _ in range(max_count):
        gains = np.maximum(scores, coverage).sum(axis=1)
        gains[selected] = -np.inf
        selected.append(int(gains.argmax()))
        coverage = np.maximum(coverage, scores[selected[-1]])
    return sorted(candidates[index] for index in selected)
