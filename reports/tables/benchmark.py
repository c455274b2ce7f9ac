"""Tables with one row per method across protocols: the benchmark's, and the HTML overview."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from bench.benchmark.trials import BENCHMARK_NAME
from bench.io.files import make_slug
from bench.reports.table import Cell, Heading, Table, format_number
from bench.stats.intervals import Change, apply_holm_correction

from .. import notes
from ..cells import append_verifier
from ..layout import Layout
from ..published.figures import get_reference_count
from ..views import SystemView
from .baseline import format_change
from .grids import (
    MEASURED,
    SHORT_MARKS,
    Column,
    add_published_rows,
    get_dataset_name,
    make_grid_notes,
)
from .leaderboard import Leaderboard

DATASET_TITLES = {"utsig": "UTSig", "bhsig260-hindi": "BHSig260 Hindi", "cedar": "CEDAR"}
GROUPS = {  # by (is_shipped, is_ours), in display order
    (False, False): MEASURED,
    (False, True): f"{MEASURED}: ours (sigbench's own methods)",
    (True, False): "Shipped baselines",
    (True, True): "Shipped: ours (sigbench's own methods)",
}
LEGEND = (
    "EER in percent of genuine signatures against skilled forgeries, with one threshold for all "
    "writers, as the mean over the runs."
)
BENCHMARK_NOTE = (
    "All measured rows learn on the same development writers, and are tested on the same trials of "
    "the other writers."
)
VERIFIERS_NOTE = "In a name such as m + a / b, the verifier is a or b, depending on the column."
DIFFERENCES_NOTE = (
    "The change is the EER of the method in the title minus that of the row, in points, on the "
    "runs that both have. A negative change favours the method in the title. Each interval holds "
    "for its row alone. The two-sided p-values are corrected for the rows of a column by Holm's "
    "method."
)


@dataclass(frozen=True)
class _Row:
    """One method's systems, by column. It has several rows if it has several verifiers."""

    systems: Sequence[SystemView | None]
    shows_verifier: bool

    @property
    def completed(self) -> list[SystemView]:
        return [system for system in self.systems if system]

    @property
    def name(self) -> str:
        verifiers = dict.fromkeys(system.verifier.label for system in self.completed)
        return append_verifier(self.completed[0], " / ".join(verifiers) * self.shows_verifier)

    @property
    def group(self) -> str:
        info = self.completed[0].benchmark_info
        return GROUPS[bool(info and info.is_shipped), bool(info and info.is_ours)]

    def format_training_data(self) -> str:
        infos = (system.benchmark_info for system in self.completed)
        return "; ".join({(info and info.training_data) or "undeclared": 0 for info in infos})

    def format_run_count(self) -> str:
        counts = [system.run_count for system in self.completed]
        return f"{min(counts)}" + f" to {max(counts)}" * (min(counts) < max(counts))


def _make_rows(leaderboards: Sequence[Leaderboard]) -> list[_Row]:
    """Return the rows by group, then in layout order, then by mean rank of the EER.

    No verifier is selected on test scores: each of a method's alternatives gets a row.
    """
    methods: dict[tuple[object, ...], list[dict[str, SystemView]]] = defaultdict(
        lambda: [{} for _ in leaderboards]
    )
    ranks = {}
    for index, leaderboard in enumerate(leaderboards):
        for rank, system in enumerate(leaderboard.completed):
            name = system.method_display.name
            key = system.method_label, name, system.has_older_code, system.is_shipped
            methods[key][index][system.verifier.label] = system
            ranks[system.labels] = rank / len(leaderboard.completed)
    rows = []
    for columns in methods.values():
        alternatives = sorted({label for column in columns if len(column) > 1 for label in column})
        # A column with a single verifier that is no alternative applies to each row.
        common = [
            next((system for label, system in column.items() if label not in alternatives), None)
            for column in columns
        ]
        rows += [
            _Row([c.get(label, s) for c, s in zip(columns, common, strict=True)], bool(label))
            for label in alternatives or [""]
        ]

    def get_sort_key(row: _Row) -> tuple[int, int, float]:
        mean_rank = sum(ranks[system.labels] for system in row.completed) / len(row.completed)
        return [*GROUPS.values()].index(row.group), row.completed[0].method_display.index, mean_rank

    return sorted(rows, key=get_sort_key)


def _make_table(name: str, title: str, columns: Sequence[Column], rows: Sequence[_Row]) -> Table:
    cells = [[*map(_format_mean, columns, row.systems, strict=True)] for row in rows]
    leaderboards = [column.leaderboard for column in columns]
    has_verifiers = any(" / " in row.name and row.shows_verifier for row in rows)
    has_floor = any(row.completed[0].experiment.floor for row in rows)
    legend = [LEGEND, *[VERIFIERS_NOTE] * has_verifiers, *[notes.FLOOR] * has_floor]
    return Table(
        name=name,
        title=title,
        header=["Method", "Pretrained on", "Runs", *(column.name for column in columns)],
        rows=[
            [row.name, row.format_training_data(), row.format_run_count(), *row_cells]
            for row, row_cells in zip(rows, cells, strict=True)
        ],
        text_column_count=2,
        notes=[*legend, *make_grid_notes(leaderboards, cells)],
        lower_is_better=range(3, 3 + len(columns)),
        is_wide=True,
    )


def _format_mean(column: Column, system: SystemView | None) -> Cell:
    cell = replace(column, excluded_marks=[notes.FEWER_RUNS]).format_system(system)
    marks = (SHORT_MARKS.get(mark, mark) for mark in cell.marks)
    return format_number(cell.value).with_marks(*marks)


def make_front_table(leaderboards: Sequence[Leaderboard], layout: Layout) -> Table:
    """Return the EER of every method on each of `leaderboards`, by dataset and protocol."""
    columns = [
        Column(Heading(get_dataset_name(each, leaderboards), each.systems[0].protocol_label), each)
        for each in sorted(leaderboards, key=lambda each: each.systems[0].dataset_display.index)
    ]
    rows = _make_rows([column.leaderboard for column in columns])
    table = _make_table("overview", "EER by dataset and protocol", columns, rows)
    return add_published_rows(table.drop_columns(["Pretrained on"]), columns, layout)


def make_benchmark_tables(leaderboards: Sequence[Leaderboard], layout: Layout) -> list[Table]:
    """Return the main table of the benchmark and the user's paired differences, or []."""

    def get_sort_key(leaderboard: Leaderboard) -> tuple[object, ...]:
        first = leaderboard.systems[0]
        default_index = [*DATASET_TITLES].index(first.experiment.dataset.name)
        indices = first.dataset_display.index, default_index
        return *indices, first.dataset_label, get_reference_count(first)

    def make_heading(leaderboard: Leaderboard) -> Heading:
        name = get_dataset_name(leaderboard, ordered)
        count = get_reference_count(leaderboard.systems[0])
        return Heading(DATASET_TITLES.get(name, name), f"{count} ref.")

    ordered = sorted((each for each in leaderboards if each.is_benchmark), key=get_sort_key)
    if not ordered:
        return []
    columns, rows = [Column(make_heading(each), each) for each in ordered], _make_rows(ordered)
    title = f"EER on {BENCHMARK_NAME}, by dataset and number of references"
    table = _make_table(BENCHMARK_NAME, title, columns, rows)
    groups = [row.group for row in rows]
    table = replace(table, row_groups=groups, notes=[LEGEND, BENCHMARK_NOTE, *table.notes[1:]])
    return [add_published_rows(table, columns, layout), *_make_difference_tables(columns, rows)]


def _make_difference_tables(columns: Sequence[Column], rows: Sequence[_Row]) -> Iterator[Table]:
    """Yield a table per dataset and row of the user, if there are shipped rows to compare with."""
    user_rows = [row for row in rows if not row.completed[0].is_shipped]
    headings = [column.name for column in columns if isinstance(column.name, Heading)]
    for row in user_rows * (len(user_rows) < len(rows)):
        for dataset, group in groupby(range(len(columns)), lambda index: headings[index].group):
            indices = [index for index in group if row.systems[index]]
            others = [r for r in rows if r is not row and any(r.systems[n] for n in indices)]
            if not others:
                continue
            changes = [
                _estimate_changes([other.systems[n] for other in others], row.systems[n])
                for n in indices
            ]
            dataset_slug = make_slug(columns[indices[0]].leaderboard.systems[0].file_labels[0])
            method = row.completed[0].method_label
            verifier = f"_{row.completed[-1].verifier.label}" * row.shows_verifier
            has_single_run = any(s.run_count == 1 for r in [row, *others] for s in r.completed)
            header = [
                Heading(headings[n].label, label)
                for n in indices
                for label in ("Change", "95% interval", "p")
            ]
            yield Table(
                name=f"differences_{dataset_slug}_{make_slug(method + verifier)}",
                title="Paired differences in EER: " + row.name + f" on {dataset}",
                header=["Compared with", *header],
                rows=[
                    [other.name, *(cell for change in line for cell in format_change(change))]
                    for other, *line in zip(others, *changes, strict=True)
                ],
                text_column_count=1,
                notes=[DIFFERENCES_NOTE, *[notes.SINGLE_RUN] * has_single_run],
                row_groups=[other.group for other in others],
                is_wide=True,
            )


def _estimate_changes(
    baselines: Sequence[SystemView | None], system: SystemView | None
) -> list[Change | None]:
    """Return the EER of `system` minus that of each of `baselines`, with Holm's correction."""
    changes = {
        baseline.labels: change
        for baseline in baselines
        if baseline and system and baseline is not system
        if (change := baseline.estimate_change_to(system))
    }
    p_values = apply_holm_correction([change.p_value for change in changes.values()])
    corrected = {
        labels: change._replace(p_value=p_value)
        for (labels, change), p_value in zip(changes.items(), p_values, strict=True)
    }
    return [corrected.get(baseline.labels) if baseline else None for baseline in baselines]
