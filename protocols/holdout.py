"""Unseen writers in one direction. With 12 references it is that of Hafemann et al. 2017."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self, override

from bench.folds import (
    Fold,
    RunInfo,
    Writer,
    get_first_genuine_rows,
    get_query_rows,
    select_enrollable_writers,
)
from bench.interfaces import NonNegativeInt, PositiveInt

from .held_out import HeldOutWriters
from .reference_sweep import WithReferences


class Holdout(HeldOutWriters, WithReferences):
    """Learn on all images of the writers `train`, and enrol and test the others."""

    references: PositiveInt = 10
    queries: PositiveInt = 10
    reserve: NonNegativeInt = 0

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Self]:
        (protocol,) = HeldOutWriters.expand_protocols(self, run)
        return WithReferences.expand_protocols(protocol, run)

    @override
    def folds(self, writers: list[Writer], source_writers: list[Writer]) -> Iterator[Fold]:
        # All members of a sweep validate with the maximum reference count, so they share a fit.
        largest = replace(self, references=self.reserved_count)
        largest_folds = HeldOutWriters.folds(largest, writers, source_writers)
        for fold, other in zip(super().folds(writers, source_writers), largest_folds, strict=True):
            yield replace(fold, validation=other.validation)

    @override
    def build_test_fold(self, writers: list[Writer]) -> Fold:
        tested, left_out = select_enrollable_writers(
            writers, self.reserved_count, min_writer_count=1
        )
        references = get_first_genuine_rows(tested, self.references)
        queries = get_query_rows(tested, self.reserved_count, self.queries)
        return Fold((), references, (), queries, excluded_writers=left_out)
