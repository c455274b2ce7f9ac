"""Trials among the learning writers who are held out from the cues' first training stage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.interfaces import FloatArray, Indices

from .matching import PairCosts

REFERENCE_COUNTS = (1, 2, 3, 5, 7, 10)
DRAW_COUNT = 4  # for each reference count and writer; a single reference gets three times as many

type ScoredDraws = Sequence[tuple[ReferenceDraw, FloatArray]]  # with the scores from `stroke-svm`


class HeldOutWriter(NamedTuple):
    """The images that are compared with one writer's genuine signatures, which come first."""

    rows: Indices  # in the learning set
    kinds: NDArray[np.str_]  # genuine, skilled or random
    costs: PairCosts  # each as [cues, genuine signatures, images]


@dataclass(frozen=True)
class ReferenceDraw:
    """Some of a writer's genuine signatures as references, and all other images as queries."""

    writer: HeldOutWriter
    references: Indices  # into the writer's images, as `queries` is

    @property
    def queries(self) -> Indices:
        return np.setdiff1d(np.arange(len(self.writer.rows)), self.references)

    @property
    def kinds(self) -> NDArray[np.str_]:
        """The kind of each query."""
        return self.writer.kinds[self.queries]

    @property
    def costs(self) -> PairCosts:
        """The costs between the references and the queries."""
        rows, columns = self.references, self.queries
        return PairCosts(*(cost[:, rows][..., columns] for cost in self.writer.costs))

    @property
    def reference_costs(self) -> FloatArray:
        """The total costs between the references, as [cues, references, references]."""
        return self.writer.costs.total[:, self.references][..., self.references]


def draw_references(writers: Sequence[HeldOutWriter], seed: int) -> list[ReferenceDraw]:
    """Draw references for each of `writers`, in every count that leaves a genuine query."""
    rng, draws = np.random.default_rng(seed), []
    for writer in writers:
        genuine_count = int((writer.kinds == "genuine").sum())
        subsets = list(rng.permutation(genuine_count)[: 3 * DRAW_COUNT, None])
        for count in (count for count in REFERENCE_COUNTS[1:] if count < genuine_count):
            subsets += [rng.permutation(genuine_count)[:count] for _ in range(DRAW_COUNT)]
        draws += [ReferenceDraw(writer, subset) for subset in subsets]
    return draws


def group_by_reference_count(scored: ScoredDraws) -> dict[int, ScoredDraws]:
    """Group `scored` by the number of references, in ascending order."""
    groups = defaultdict(list)
    for draw, scores in scored:
        groups[len(draw.references)].append((draw, scores))
    return {count: groups[count] for count in sorted(groups)}
