"""The base of `pairs` and `holdout`: splitting writers into learning, validation and test."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from typing import NamedTuple, Self, override

from bench.data.writer_selection import select_writers
from bench.errors import InputError, format_count, format_list
from bench.folds import MAX_NEGATIVES, Fold, Protocol, RunInfo, Writer, get_first_genuine_rows
from bench.interfaces import NonNegativeInt

MIN_NEGATIVES_PER_WRITER = 10  # whitening and the dichotomy need within-writer variation
# The only writers on whom this project's settings were chosen, by the edition's name.
DEVELOPMENT_WRITERS = {"utsig": "1-57", "bhsig260-hindi": "1-80", "cedar": "1-27"}


class WriterSplit(NamedTuple):
    """The writers of one fold, by their role."""

    learning: list[Writer]
    validating: list[Writer]
    tested: list[Writer]
    direction: str = ""


class HeldOutWriters(Protocol):
    """A method may learn from all images of some writers, and is tested on the other writers."""

    runs = 5
    unseen_writers = True

    # A count, a range such as 1-100, `folders` or `development`; half of the writers if empty.
    train: str = ""
    validation: NonNegativeInt = 0  # how many of those writers are used for validation instead
    # The public dataset whose split is used. `expand_protocols` sets it, and the user cannot.
    edition: str | None = field(default=None, metadata={"parameter": False})

    @abstractmethod
    def build_test_fold(self, writers: list[Writer]) -> Fold:
        """Build a fold with the references and queries of `writers`."""

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Self]:
        return [replace(self, edition=run.edition) if self.train == "development" else self]

    @override
    def check(self) -> None:
        first, dash, last = (part.strip() for part in self.train.partition("-"))
        is_range = first.isdecimal() and last.isdecimal() and int(first) <= int(last)
        is_keyword = self.train in ("", "folders", "development")
        if not (is_range if dash else first.isdecimal() or is_keyword):
            raise InputError(
                f"invalid train={self.train}: expected a count, an ascending range such as 1-100, "
                "folders or development"
            )

    def split_writers(self, writers: list[Writer]) -> Iterator[WriterSplit]:
        """Split the `writers` once for each fold of a run."""
        if self.train == "folders":
            yield _split_by_directory(writers)
        elif "-" in (selection := self._get_learning_selection()):
            names = set(select_writers([writer.name for writer in writers], selection, "train="))
            learning = [writer for writer in writers if writer.name in names]
            yield WriterSplit(
                learning, [], [writer for writer in writers if writer.name not in names]
            )
        else:
            count = int(self.train or len(writers) // 2)
            yield WriterSplit(writers[:count], [], writers[count:])

    def _get_learning_selection(self) -> str:
        if self.train != "development":
            return self.train
        if self.edition not in DEVELOPMENT_WRITERS:
            raise InputError(
                f"train=development needs the whole of one of {format_list(DEVELOPMENT_WRITERS)}; "
                "give train a count or a range"
            )
        return DEVELOPMENT_WRITERS[self.edition]

    @override
    def folds(self, writers: list[Writer], source_writers: list[Writer]) -> Iterator[Fold]:
        for learning, validating, tested, direction in self.split_writers(writers):
            validating = validating + learning[: self.validation]
            learning = [writer for writer in learning[self.validation :] if writer.genuine]
            if len(learning) < 2 or not tested:
                raise InputError(
                    f"of {format_count(len(writers), 'writer')}, that leaves {len(learning)} to "
                    f"learn "
                    f"from and {len(tested)} to test, where 2 and 1 are needed; change `train`"
                )
            per_writer = max(MAX_NEGATIVES // len(learning), MIN_NEGATIVES_PER_WRITER)
            negatives = get_first_genuine_rows(learning, per_writer)[:MAX_NEGATIVES]
            fold = replace(
                self.build_test_fold(tested),
                learn=[row for writer in learning for row in writer.genuine + writer.skilled],
                negatives=negatives,
                direction=direction,
            )
            if validating:
                fold = replace(
                    fold, validation=replace(self.build_test_fold(validating), negatives=negatives)
                )
            yield fold


def _split_by_directory(writers: list[Writer]) -> WriterSplit:
    if unassigned := sorted(writer.name for writer in writers if not writer.parts):
        raise InputError(
            "train=folders needs every writer below train/, val/ or test/, or a manifest with "
            f"those words in a column `set`; these are in none: {format_list(unassigned)}"
        )
    if overlapping := sorted(writer.name for writer in writers if len(writer.parts) > 1):
        raise InputError(
            f"these writers are in more than one of train, val and test: "
            f"{format_list(overlapping)}. "
            "They would not be unseen; give train a count or a range"
        )
    learning, validating, tested = (
        [writer for writer in writers if part in writer.parts] for part in ("train", "val", "test")
    )
    return WriterSplit(learning, validating, tested)
