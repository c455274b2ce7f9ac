"""The trials of sampled writers, with the cues that the rule weighs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from bench.interfaces import FloatArray, Indices
from bench.methods.any_source.cues import Comparison, compute_cues
from bench.methods.any_source.points import Points
from bench.methods.any_source.projection import Projection, Signatures

from .samples import FORGED_COUNT, GENUINE_COUNT, MIXED_CONDITIONS, Condition

DRAW_COUNT = 4  # of the references, for each writer and each number of references
RANDOM_FORGERY_COUNT = 2  # genuine signatures of the previous writer, as random forgeries
KINDS = np.repeat(
    ["genuine", "skilled", "random"], [GENUINE_COUNT, FORGED_COUNT, RANDOM_FORGERY_COUNT]
)


class Trials(NamedTuple):
    """One entry per trial."""

    cues: FloatArray
    kinds: np.ndarray
    is_changed: np.ndarray  # no reference has the query's pen and resolution

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return all the trials of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_trials(self, mask: np.ndarray) -> Self:
        """Return the trials where `mask` is true."""
        return type(self)(self.cues[mask], self.kinds[mask], self.is_changed[mask])


def compare_writers(
    projection: Projection, writers: Sequence[Mapping[Condition, list[Points]]]
) -> dict[Condition, list[Comparison]]:
    """Compare each writer's queries with their genuine signatures, under each condition."""
    groups = defaultdict(list)
    for writer in writers:
        for condition, points in writer.items():
            groups[condition].append(points)
    return {
        condition: [
            _compare_queries(projection, points + group[index - 1][:RANDOM_FORGERY_COUNT])
            for index, points in enumerate(group)
        ]
        for condition, group in groups.items()
    }


def _compare_queries(projection: Projection, queries: list[Points]) -> Comparison:
    vectors = np.stack(list(map(projection.build_vector, queries)))
    return Comparison.from_signatures(
        Signatures.from_vectors(vectors), Signatures.from_vectors(vectors[:GENUINE_COUNT])
    )


def draw_trials(
    writers: Sequence[Comparison], condition: Condition, reference_count: int
) -> Trials:
    """Enrol each of `writers` DRAW_COUNT times with `reference_count` references; query the rest.

    Under MIXED_CONDITIONS, one draw prefers the original scans, and one the altered ones.
    """
    random, parts = np.random.RandomState(reference_count), []
    is_altered = (np.arange(len(KINDS)) % 2 == 1) & (condition in MIXED_CONDITIONS)
    for comparison in writers:
        for draw in range(DRAW_COUNT):
            order = random.permutation(GENUINE_COUNT)
            if draw < 2:
                order = order[np.argsort(is_altered[order] != draw, kind="stable")]
            references = order[:reference_count]
            queries = np.setdiff1d(np.arange(len(KINDS)), references)
            is_changed = ~np.isin(is_altered[queries], is_altered[references])
            cues = _compute_subset_cues(comparison, queries, references)
            parts.append(Trials(cues, KINDS[queries], is_changed))
    return Trials.concatenate(parts)


def _compute_subset_cues(
    comparison: Comparison, queries: Indices, references: Indices
) -> FloatArray:
    return compute_cues(
        comparison.select_pairs(queries, references),
        comparison.select_pairs(references, references),
    )
