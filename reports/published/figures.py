"""Published EERs as table rows: those in the package, and those that a study cites."""

from collections.abc import Iterator, Sequence
from functools import cache

import pandas as pd
from pydantic import Field, PositiveInt

from bench.errors import InputError, format_list, make_unknown_name_error
from bench.reports.table import Cell, format_mean_sd

from ..views import RowName, SystemView
from .mlse_results import CITED_PROTOCOL, DAGGER, load_published_rows
from .pairs import has_published_split, load_pairs_rows

PUBLISHED_NOTE = "Published figures were not measured here, and are never set in bold."
OTHER_PROTOCOL_NOTE = (
    f"{DAGGER} Published under another protocol, so it is not directly comparable: the tested "
    "writers, the training data and the definition of the EER may differ."
)
MLSE_PAPER = "Masoudnia et al. 2019"


class PublishedFigure(RowName):
    """An EER from a paper. A study lists these as `[[report.cited]]`."""

    name: str = Field(min_length=1)
    dataset: str
    references: PositiveInt
    eer: float = Field(ge=0, le=100)
    sd: float | None = Field(None, ge=0, le=100)
    pretrained_on: str = ""
    protocol: str = ""  # the label of the protocol, if the paper follows one of sigbench's

    def matches_dataset(self, system: SystemView) -> bool:
        """Return whether the figure is on the dataset of `system`."""
        keys = get_dataset_key(system), system.dataset_label
        return self.dataset.casefold() in map(str.casefold, keys)

    def matches_column(self, system: SystemView) -> bool:
        """Return whether the figure has the dataset and the reference count of `system`."""
        return self.matches_dataset(system) and self.references == get_reference_count(system)

    def check_against(self, systems: Sequence[SystemView]) -> None:
        """Raise InputError unless the figure matches a column of `systems`."""
        counts = {get_reference_count(s) for s in systems if self.matches_dataset(s)}
        if not counts:
            names = set(map(get_dataset_key, systems))
            raise make_unknown_name_error("dataset in [[report.cited]]:", self.dataset, names)
        if self.references not in counts:
            raise InputError(
                f"[[report.cited]] gives {self.name!r} references = {self.references}, but the "
                f"results on {self.dataset} have {format_list(sorted(map(str, counts)))}"
            )

    def format_cell(self, system: SystemView, writers: str | None, with_sd: bool) -> Cell:
        """Format the figure for the column of `system`. The cell has no value, so is never bold."""
        protocol = "pairs" if has_published_split(system, writers) else system.protocol_label
        text = format_mean_sd(self.eer, self.sd if with_sd else None)
        return Cell(text).with_marks(*[DAGGER] * bool(self.protocol != protocol or writers))


def get_dataset_key(system: SystemView) -> str:
    """Return the name of the dataset of `system` in published figures."""
    return system.experiment.dataset.name.removesuffix("-flat")


def get_reference_count(system: SystemView) -> int | None:
    """Return the number of references per claim, or None if the protocol does not declare it."""
    return 1 if system.experiment.pairs else system.experiment.protocol.get_parameter("references")


def _read_pairs_figures() -> Iterator[PublishedFigure]:
    for row in load_pairs_rows().to_dict("records"):
        is_measured = pd.notna(row["sd"])
        yield PublishedFigure(
            name=f"{row['method']}, {row['year']}",
            dataset=row["dataset"],
            references=1,
            eer=row["eer"],
            sd=row["sd"] if is_measured else None,
            pretrained_on="none" * ("without pretraining" in row["method"]),
            protocol="pairs" * is_measured,
        )


def _read_mlse_figures() -> Iterator[PublishedFigure]:
    for row in load_published_rows().query("table >= 11").to_dict("records"):
        method, _, handwriting = row["method"].partition(" pretrained on ")
        source = row["note"].removesuffix(", run by the MLSE authors") or MLSE_PAPER
        source, _, training_data = source.partition(", trained on ")
        protocol = "" if row["protocol"] == CITED_PROTOCOL else row["protocol"]
        yield PublishedFigure(
            name=f"{method} + {row['verifier']}{f', {protocol}' * bool(protocol)} ({source})",
            dataset=row["dataset"],
            references=row["references"],
            eer=row["value"],
            sd=row["sd"] if pd.notna(row["sd"]) else None,
            pretrained_on=handwriting or training_data,
            protocol=protocol,
        )


@cache
def _load_packaged_figures() -> dict[str, list[PublishedFigure]]:
    return {
        "Published figures for one reference are as listed in arXiv 2611.07810.": [
            *_read_pairs_figures()
        ],
        f"Published figures for several references are as listed in {MLSE_PAPER}, who ran SigNet "
        "on UTSig and GPDS, and the Snapshot Ensemble, themselves.": [*_read_mlse_figures()],
    }


def find_packaged_figures(
    system: SystemView, writers: str | None
) -> list[tuple[PublishedFigure, str]]:
    """Return the figures for the column of `system`, each with a note that names its source.

    There are none for a subset of a dataset, or for a method that learns on another dataset.
    """
    dataset, protocol, _ = system.experiment.parts
    is_public = dataset.is_complete or dataset.edition or system.benchmark_info
    if writers or protocol.learning_data or not is_public:
        return []
    return [
        (figure, note)
        for note, figures in _load_packaged_figures().items()
        for figure in figures
        if figure.matches_column(system)
    ]
