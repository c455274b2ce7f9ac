"""The verifier of `stroke`. It sums three cues, each normalised by the writer's references.

The constants were tuned on the development writers. docs/stroke.md explains the cues.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, pairwise
from typing import Annotated, override

import numpy as np
from annotated_types import Ge

from bench.errors import InputError
from bench.interfaces import (
    Enrolment,
    FloatArray,
    Indices,
    Method,
    PositiveInt,
    Scorer,
    Trials,
    Verifier,
)

from ..common.point_matching import average_nearest
from ..common.vectors import compute_squared_distances
from ..verifiers.svm import MAX_POOL_SIZE
from .background import fit_background
from .extractor import StrokeExtractor
from .kernel import LeastSquaresSvm, compute_kernel, embed_blocks
from .layout import PART_SIZES, StrokeFeatures
from .matching import compute_match_costs, prepare_points
from .method import Stroke

Weight = Annotated[float, Ge(0)]

TEXTURE_PARTS = ("fine", "coarse", "aligned")
TEXTURE_DIM = sum(PART_SIZES[name] for name in TEXTURE_PARTS)
PRIOR_WEIGHT = 3  # the prior of each cue counts as this many references
POINT_SAMPLE_SIZE = 200  # the points of this many negatives are used for whitening
WRITER_BATCH_SIZE = 64
SCORE_OFFSET = 0.45  # the score of a query whose cues equal their expected values


class StrokeSvm(Verifier):
    """A least-squares SVM, a texture distance and point matching, normalised per writer."""

    process_safe = True
    writers_are_independent = True

    # The SVM's inputs.
    textures: bool = True
    quarters: bool = True
    turns: bool = True
    pooled: bool = True
    # The cues' weights.
    svm: Weight = 1.0
    distance: Weight = 0.3
    matching: Weight = 1.5

    whiten: bool = True
    normalise: bool = True
    pool: PositiveInt = MAX_POOL_SIZE

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        if not isinstance(enrolment.extractor, StrokeExtractor):
            raise TypeError("stroke-svm needs the extractor of stroke")
        return Gallery(self, enrolment.extractor, enrolment).score

    @override
    def get_threshold(self, references: int, other_writers: int) -> float:
        """Raise the threshold for few `references` or `other_writers`: forgeries score higher."""
        return float(-0.21 + (0.39 + 0.96 / references**0.5) / max(other_writers, 1) ** 0.5)

    def list_input_parts(self, network: bool) -> list[str]:
        """Return the parts that the SVM reads, of a vector extracted with or without `network`."""
        enabled = dict.fromkeys(TEXTURE_PARTS, self.textures)
        enabled |= {"quarters": self.quarters, "turns": self.turns}
        enabled["pooled"] = self.pooled and network
        return [name for name in enabled if enabled[name]]

    def get_cue_weights(self, network: bool) -> FloatArray:
        """Return the weights of the three cues. A cue whose features are missing gets 0."""
        return np.array([self.svm, self.distance * self.textures, self.matching * network])

    @override
    def check(self) -> None:
        if not (self.list_input_parts(True) and self.get_cue_weights(True).any()):
            raise InputError("stroke-svm needs at least one input and one cue with a weight")

    @override
    def declines(self, method: Method) -> str | None:
        if not isinstance(method, Stroke):
            return "reads the features of stroke only"
        if self.list_input_parts(method.network) and self.get_cue_weights(method.network).any():
            return None
        return "has no enabled input or weighted cue with network=false"


@dataclass(frozen=True)
class WriterModel:
    """The fitted state of one enrolled writer."""

    reference_rows: Indices
    svm: LeastSquaresSvm
    expected_cues: FloatArray  # the value of each cue for a genuine signature


class Gallery:
    """The writers of `enrolment`, with vectors from `extractor` and the cues in `settings`.

    Each is fitted against the negatives alone, so the cost is linear in the number of writers.
    """

    def __init__(
        self, settings: StrokeSvm, extractor: StrokeExtractor, enrolment: Enrolment
    ) -> None:
        self.settings, self.extractor = settings, extractor
        self.features = vectors, points = extractor.unpack_vectors(enrolment.features[0])
        self.weights = settings.get_cue_weights(network=points is not None)
        parts = settings.list_input_parts(network=points is not None)
        rows = select_pool_rows(enrolment, settings.pool)
        owners, sample = enrolment.writer_ids[rows], enrolment.negatives[:POINT_SAMPLE_SIZE]
        points = points[sample] if points is not None and settings.matching else None
        self.background = fit_background(vectors[rows], owners, points, parts, settings.whiten)
        self.writers: list[WriterModel] = []
        for batch in self._iter_reference_batches(enrolment.references):
            start = len(self.writers)
            excluded = [np.flatnonzero(owners == start + index) for index in range(len(batch))]
            references = [writer.global_vectors for writer in batch]
            svms = self.background.pool.fit_writers(references, excluded)
            batch_rows = enrolment.references[start : start + len(batch)]
            self.writers += map(self._enrol_writer, batch_rows, batch, svms, strict=True)

    def score(self, trials: Trials) -> FloatArray:
        """Return the weighted sum of the cues for each of the `trials`."""
        all_queries = self._embed_features(self.extractor.unpack_vectors(trials.features[0]))
        pool_kernel = self.background.pool.compute_kernel(all_queries.global_vectors)
        # `Trials.per_writer` visits the claimed writers in this same, ascending order.
        claimed = [self.writers[index].reference_rows for index in np.unique(trials.writers)]
        all_references = chain.from_iterable(self._iter_reference_batches(claimed))

        def score_writer(index: int, rows: Indices) -> FloatArray:
            writer = self.writers[index]
            references, queries = next(all_references), all_queries.select_rows(rows)
            kernel = compute_kernel(queries.global_vectors, references.global_vectors)
            output = kernel @ writer.svm.reference_weights
            output += pool_kernel[rows] @ writer.svm.pool_weights
            values = np.stack([output, *self._compute_distances(queries, references)])
            ratios = values / writer.expected_cues[:, None]
            # The clip keeps the score finite for a copy of a reference, which is at distance 0.
            cues = np.vstack([ratios[0] - 1, -np.log(ratios[1:].clip(0.01))])
            return np.asarray(self.weights @ cues + SCORE_OFFSET)

        return trials.score_per_writer(score_writer)

    def _embed_features(self, features: StrokeFeatures) -> StrokeFeatures:
        """Whiten `features`. The points are dropped if the matching cue is disabled."""
        space, (vectors, points) = self.background.point_space, features
        points = prepare_points(space, points) if space and points is not None else None
        return StrokeFeatures(embed_blocks(self.background.blocks, vectors), points)

    def _iter_reference_batches(self, writers: Sequence[Indices]) -> Iterator[list[StrokeFeatures]]:
        """Embed the reference rows of `writers` in batches, to bound the memory use."""
        for batch in batched(writers, WRITER_BATCH_SIZE, strict=False):
            embedded = self._embed_features(self.features.select_rows(np.concatenate(batch)))
            offsets = np.cumsum([0, *map(len, batch)])
            yield [embedded.select_rows(slice(*bounds)) for bounds in pairwise(offsets)]

    def _enrol_writer(
        self, rows: Indices, references: StrokeFeatures, svm: LeastSquaresSvm
    ) -> WriterModel:
        count = len(rows)
        # The prior: the three cues of a typical writer's genuine signature with `count` references.
        expected = np.array([0.88 * count / (count + 1.4), 0.45, 0.5 / count**0.1])
        if self.settings.normalise and count > 1:
            distances = self._compute_distances(references, references, leave_one_out=True)
            observed = np.mean([svm.leave_one_out.clip(0), *distances], axis=1)
            expected += (observed - expected) * (count - 1) / (count - 1 + PRIOR_WEIGHT)
        return WriterModel(rows, svm, expected)

    def _compute_distances(
        self, queries: StrokeFeatures, references: StrokeFeatures, leave_one_out: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Return each query's texture distance and matching cost to one writer's `references`."""
        texture: FloatArray = np.ones(len(queries.global_vectors))
        matching = texture
        if self.settings.textures:
            first, second = (side.global_vectors[:, :TEXTURE_DIM] for side in (queries, references))
            distances = compute_squared_distances(first, second)
            distances *= len(self.background.blocks) / len(TEXTURE_PARTS)
            texture = average_nearest(distances, leave_one_out)
        if queries.points is not None and references.points is not None:
            costs = compute_match_costs(queries.points, references.points)
            matching = average_nearest(costs, leave_one_out)
        return texture, matching


def select_pool_rows(enrolment: Enrolment, max_count: int) -> Indices:
    """Return up to `max_count` negatives of `enrolment`, grouped by writer for the whitening."""
    owners = enrolment.writer_ids[enrolment.negatives]
    if not len(owners):
        raise ValueError("an SVM needs negatives from at least one other writer")
    _, first_indices, writers = np.unique(owners, return_index=True, return_inverse=True)
    return enrolment.negatives[np.argsort(first_indices[writers], kind="stable")[:max_count]]
