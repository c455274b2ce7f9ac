"""The pair protocol of most papers since 2017, as in SigDiffuser (arXiv 2611.07810)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self, override

from bench.data.editions import LEARNING_WRITER_COUNTS
from bench.folds import Fold, RunInfo, Writer, select_enrollable_writers

from .held_out import HeldOutWriters, WriterSplit

CEDAR_WRITERS_PER_FOLD = 5  # in each of eleven folds


class Pairs(HeldOutWriters):
    """One reference, unseen writers, every pair. A public set takes the literature's split."""

    pairs = True

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Self]:
        return super().expand_protocols(run) if self.train else [replace(self, edition=run.edition)]

    @override
    def get_default_run_count(self) -> int:
        return 1 if self.edition == "cedar" and not self.train else self.runs

    @override
    def split_writers(self, writers: list[Writer]) -> Iterator[WriterSplit]:
        edition = None if self.train else self.edition
        if edition == "cedar":  # every writer is tested once
            for number, start in enumerate(range(0, len(writers), CEDAR_WRITERS_PER_FOLD), 1):
                stop = start + CEDAR_WRITERS_PER_FOLD
                learning = writers[stop:] + writers[:start]
                yield WriterSplit(learning, [], writers[start:stop], f"fold{number:02}")
        elif count := LEARNING_WRITER_COUNTS.get(edition or ""):
            yield WriterSplit(writers[:count], [], writers[count:])
        else:
            yield from super().split_writers(writers)

    @override
    def build_test_fold(self, writers: list[Writer]) -> Fold:
        tested, left_out = select_enrollable_writers(writers, references=1, min_writer_count=1)
        references = [row for writer in tested for row in writer.genuine]
        queries = [row for writer in tested for row in writer.genuine[1:] + writer.skilled]
        return Fold((), references, (), queries, excluded_writers=left_out)
