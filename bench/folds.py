"""The interface of protocols, which assign images to roles."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, override

from .errors import InputError, format_count, format_list
from .interfaces import Plugin

# Not a `type` statement, which would hide the values from `typing.get_args`.
Corruption = Literal[
    "box", "line", "specks", "light", "edge", "jpeg", "rotation", "half-resolution"
]
type DatasetName = Annotated[str, "path"]  # in a study, resolved relative to the study file
MAX_NEGATIVES = 2000  # from the learning writers; no verifier would use more


@dataclass(frozen=True)
class Writer:
    """One writer's images as row numbers of the manifest, in the run's order."""

    name: str
    genuine: list[int]
    skilled: list[int]
    parts: frozenset[str] = frozenset()  # of train, val and test, where the dataset has them


@dataclass(frozen=True)
class Fold:
    """Row numbers of the manifest, by role. Writers are enrolled in the order of `references`."""

    learn: Sequence[int]  # forgeries among them reach only the methods that request forgeries
    references: Sequence[int]
    negatives: Sequence[int]
    queries: Sequence[int]
    direction: str = ""  # distinguishes the folds of one run
    excluded_writers: Mapping[str, str] = field(default_factory=dict)  # writer: reason
    corruption: Corruption | None = None  # the harness applies it to each query
    validation: Fold | None = None  # a test on other writers, for early stopping and selection
    pairs: bool = False  # the harness sets it from the protocol


@dataclass(frozen=True)
class RunInfo:
    """The properties of the enclosing run that a protocol may depend on."""

    sweep: Sequence[ProtocolGroup] = ()  # all alternatives, as in `wd[references=1|5]`
    other_datasets: Sequence[str] = ()  # the run's `--data`, without the one that is tested
    edition: str | None = None  # the public set that is tested, if the data is that complete set


class ProtocolGroup(Plugin, ABC):
    """A name for one or more protocols, such as a sweep over training sizes."""

    @abstractmethod
    def expand_protocols(self, run: RunInfo) -> Sequence[Protocol]:
        """Return the protocols that run under this name. Each becomes a separate experiment."""


class Protocol(ProtocolGroup):
    """Decides which images are learned from, enrolled and queried.

    It receives neither pixels nor random numbers. The writers and their images are already shuffled
    for the run, so it only has to slice lists.
    """

    runs: ClassVar[int] = 10
    # True declares that no tested writer is learned from. The harness checks every fold for that.
    unseen_writers: ClassVar[bool] = False
    # If True, each reference is enrolled alone. It is compared with every query of its writer,
    # except itself and the references before it.
    pairs: ClassVar[bool] = False

    @abstractmethod
    def folds(self, writers: list[Writer], source_writers: list[Writer]) -> Iterable[Fold]:
        """Return the folds of one run over the dataset's `writers`.

        `source_writers` are those of `learning_data`, if the protocol has any.
        """

    def get_default_run_count(self) -> int:
        """Return the default number of runs. Override it if that depends on the parameters."""
        return self.runs

    def learning_data(self) -> str | None:
        """Return a second dataset to learn from, in the syntax of `--data`, or None."""
        return None

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Protocol]:
        """Return `[self]`. Override this to adapt the protocol's parameters to the `run`."""
        return [self]


def select_enrollable_writers(
    writers: list[Writer], references: int, min_writer_count: int
) -> tuple[list[Writer], dict[str, str]]:
    """Return the writers with a genuine signature left to query, and why the others are excluded.

    Args:
        writers: The candidates.
        references: The number of genuine signatures to enrol per writer.
        min_writer_count: InputError is raised if fewer writers than this are eligible.
    """
    eligible = [writer for writer in writers if len(writer.genuine) > references]
    excluded = {
        writer.name: f"has {format_count(len(writer.genuine), 'distinct genuine signature')}"
        for writer in sorted(writers, key=lambda writer: writer.name)
        if len(writer.genuine) <= references
    }
    if len(eligible) < min_writer_count:
        reasons = format_list((f"writer {name} {reason}" for name, reason in excluded.items()), 3)
        hint = (
            f" ({reasons}); lower the count, as in [references=5]" if excluded else "; add writers"
        )
        raise InputError(
            f"the protocol needs {min_writer_count} writers with {references} references and a "
            f"genuine signature left to query, but found {len(eligible)}{hint}"
        )
    return eligible, excluded


def get_first_genuine_rows(writers: list[Writer], count: int) -> list[int]:
    """Return the rows of the first `count` genuine signatures of each of the `writers`."""
    return [row for writer in writers for row in writer.genuine[:count]]


def get_query_rows(writers: list[Writer], references: int, queries: int) -> list[int]:
    """Return per writer up to `queries` genuine rows after the `references`, and all forgeries."""
    return [
        row
        for writer in writers
        for row in writer.genuine[references : references + queries] + writer.skilled
    ]


def make_unseen_writer_fold(
    learning: list[Writer],
    tested: list[Writer],
    learn: int,
    references: int,
    queries: int,
    reserved_count: int = 0,
) -> Fold:
    """Learn on one set of writers and test on another.

    Args:
        learning: The writers to learn from, who also provide the negatives.
        tested: The writers to enrol and query.
        learn: Genuine signatures per learning writer.
        references: Genuine signatures enrolled per tested writer.
        queries: Genuine queries per tested writer, at most.
        reserved_count: This many genuine signatures are never queried, even if fewer are enrolled.
    """
    genuine = get_first_genuine_rows(learning, learn)
    # As many forgeries as genuine signatures, so that the classes are balanced.
    forged = [row for writer in learning for row in writer.skilled[:learn]]
    return Fold(
        learn=genuine + forged,
        references=get_first_genuine_rows(tested, references),
        negatives=genuine[:MAX_NEGATIVES],
        queries=get_query_rows(tested, max(references, reserved_count), queries),
    )
