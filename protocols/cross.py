"""Feature learning on another dataset, as for the published SigNet figures on MCYT."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self, override

from bench.errors import InputError
from bench.folds import (
    DatasetName,
    Fold,
    RunInfo,
    Writer,
    make_unseen_writer_fold,
    select_enrollable_writers,
)
from bench.interfaces import NonNegativeInt, PositiveInt

from .reference_sweep import WithReferences


class Cross(WithReferences):
    """Features are learned on the dataset `source`, which also gives the negatives."""

    unseen_writers = True

    source: DatasetName = ""  # if empty, each other dataset of the run in turn
    learn: PositiveInt = 10
    references: PositiveInt = 10
    queries: PositiveInt = 10
    reserve: NonNegativeInt = 0

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Self]:
        (protocol,) = super().expand_protocols(run)
        sources = [self.source] if self.source else run.other_datasets
        if not sources:
            raise InputError(
                "cross needs a source: write cross[source=PATH], or give several --data"
            )
        return [replace(protocol, source=source) for source in sources]

    @override
    def learning_data(self) -> str:
        return self.source

    @override
    def folds(self, writers: list[Writer], source_writers: list[Writer]) -> Iterator[Fold]:
        learning = [writer for writer in source_writers if writer.genuine]
        if len(learning) < 2:
            raise InputError(f"{self.source} needs two writers with genuine signatures")
        tested, left_out = select_enrollable_writers(
            writers, self.reserved_count, min_writer_count=1
        )
        fold = make_unseen_writer_fold(
            learning, tested, self.learn, self.references, self.queries, self.reserve
        )
        yield replace(fold, excluded_writers=left_out)
