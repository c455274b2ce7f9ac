"""A sweep over the number of references keeps the same queries, so that its rows are paired."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, override

from bench.folds import Protocol, RunInfo


class WithReferences(Protocol):
    """The base of the protocols that have the parameters `references` and `reserve`."""

    if TYPE_CHECKING:  # each protocol declares them itself, in the order that its label shows
        references: int = 10
        reserve: int = 0

    @property
    def reserved_count(self) -> int:
        """The number of genuine signatures per writer that are never queries, enrolled or not."""
        return max(self.references, self.reserve)

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Self]:
        counts = [other.references for other in run.sweep if isinstance(other, WithReferences)]
        max_count = max(counts, default=0)
        return [replace(self, reserve=max_count) if max_count > self.reserved_count else self]
