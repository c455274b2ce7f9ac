"""Writer-dependent feature learning: section 6.1 of Masoudnia et al. 2019."""

from collections.abc import Iterator
from typing import override

from bench.errors import InputError
from bench.folds import (
    Corruption,
    Fold,
    Writer,
    get_first_genuine_rows,
    get_query_rows,
    select_enrollable_writers,
)
from bench.interfaces import NonNegativeInt, PositiveInt

from .reference_sweep import WithReferences

DEFAULT_LEARN_COUNT = 6  # or all of the references, if there are fewer


class WriterDependent(WithReferences):
    """Features are learned on some of each tested writer's references."""

    learn: PositiveInt = DEFAULT_LEARN_COUNT
    references: PositiveInt = 10
    queries: PositiveInt = 10
    reserve: NonNegativeInt = 0
    spoil: Corruption | None = None

    @override
    def check(self) -> None:
        if self.learn > self.references and self.learn != DEFAULT_LEARN_COUNT:
            raise InputError(
                f"wd learns on {self.learn} of the references, but has only {self.references}; "
                f"write wd[learn={self.references},references={self.references}]"
            )

    @override
    def folds(self, writers: list[Writer], source_writers: list[Writer]) -> Iterator[Fold]:
        tested, left_out = select_enrollable_writers(
            writers, self.reserved_count, min_writer_count=2
        )
        references = get_first_genuine_rows(tested, self.references)
        yield Fold(
            learn=get_first_genuine_rows(tested, min(self.learn, self.references)),
            references=references,
            negatives=references,
            queries=get_query_rows(tested, self.reserved_count, self.queries),
            excluded_writers=left_out,
            corruption=self.spoil,
        )
