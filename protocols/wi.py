"""Writer-independent feature learning: section 6.5 of Masoudnia et al. 2019."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, override

from annotated_types import Gt, Lt

from bench.folds import Corruption, Fold, Writer, make_unseen_writer_fold, select_enrollable_writers
from bench.interfaces import NonNegativeInt, PositiveInt

from .reference_sweep import WithReferences


class WriterIndependent(WithReferences):
    """Features are learned on a share of the writers and tested on the rest; then the two swap."""

    runs = 5
    unseen_writers = True

    share: Annotated[float, Gt(0), Lt(1)] = 0.2
    learn: PositiveInt = 10
    references: PositiveInt = 10
    queries: PositiveInt = 10
    reserve: NonNegativeInt = 0
    spoil: Corruption | None = None

    @override
    def folds(self, writers: list[Writer], source_writers: list[Writer]) -> Iterator[Fold]:
        eligible, left_out = select_enrollable_writers(
            writers, self.reserved_count, min_writer_count=4
        )
        # Discriminative learning needs at least two writers on each side.
        split_index = min(max(round(self.share * len(eligible)), 2), len(eligible) - 2)
        sides = {
            "forward": (eligible[:split_index], eligible[split_index:]),
            "swapped": (eligible[split_index:], eligible[:split_index]),
        }
        for direction, (learning, tested) in sides.items():
            fold = make_unseen_writer_fold(
                learning, tested, self.learn, self.references, self.queries, self.reserve
            )
            yield replace(
                fold, direction=direction, excluded_writers=left_out, corruption=self.spoil
            )
