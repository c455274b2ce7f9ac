"""Tables that combine several leaderboards, with one row per system."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from bench.errors import format_list
from bench.reports.table import DASH, RUNS_NOTE, Cell, Table, collect_marks
from bench.stats.metrics import METRICS

from .. import notes
from ..cells import (
    append_verifier,
    format_dataset_title,
    format_method_name,
    format_metric_cell,
    format_system_name,
    get_caution,
)
from ..layout import Layout
from ..published.figures import OTHER_PROTOCOL_NOTE, PUBLISHED_NOTE, find_packaged_figures
from ..published.pairs import make_pairs_notes
from ..views import SystemView
from .leaderboard import Leaderboard

RowKey = tuple[str, str, bool]
MEASURED = "Measured here"
SHORT_MARKS = {"(chance)": "c", "(perfect)": "z"}  # for wide tables
MARK_NOTES = {
    notes.FEWER_RUNS: f"{notes.FEWER_RUNS} Fewer runs than others in its column.",
    notes.SELECTED_ON_TEST: notes.SELECTED_ON_TEST_NOTE,
    **{f"({word})": text for word, text in notes.CAUTIONS.items()},
    **{mark: f"({mark}) {notes.CAUTIONS[word[1:-1]]}" for word, mark in SHORT_MARKS.items()},
}


def get_row_key(system: SystemView) -> RowKey:
    """Return the method label, verifier label and `has_older_code` flag that identify a row."""
    return *system.labels[2:], system.has_older_code


@dataclass(frozen=True)
class Column:
    """One metric of every system on a leaderboard."""

    name: str
    leaderboard: Leaderboard
    metric: str = "eer"
    excluded_marks: Collection[str] = ()

    def find_system(self, key: RowKey) -> SystemView | None:
        """Return the system in the row `key`, if any."""
        return next(
            (system for system in self.leaderboard.completed if get_row_key(system) == key), None
        )

    def format_cell(self, key: RowKey) -> Cell:
        """Format the cell in the row `key`."""
        return self.format_system(self.find_system(key))

    def format_system(self, system: SystemView | None) -> Cell:
        """Format the cell of `system`, or a dash."""
        if system is None or self.metric != "eer":
            return format_metric_cell(system, self.metric)
        marks = [
            mark for mark in self.leaderboard.get_marks(system) if mark not in self.excluded_marks
        ]
        if word := get_caution(system):
            marks.append(f"({word})")
        return format_metric_cell(system, system.primary_metric).with_marks(*marks)


def get_row_names(leaderboards: Sequence[Leaderboard]) -> dict[RowKey, str]:
    """Map each row key to its display name, in layout order or else by rank."""
    systems: dict[RowKey, SystemView] = {}
    for system in (system for leaderboard in leaderboards for system in leaderboard.completed):
        systems.setdefault(get_row_key(system), system)
    ordered = sorted(systems.items(), key=lambda item: item[1].method_display.index)
    name_counts = Counter(map(format_method_name, systems.values()))
    return {
        key: append_verifier(system, key[1] * (name_counts[format_method_name(system)] > 1))
        for key, system in ordered
    }


def get_dataset_name(leaderboard: Leaderboard, group: Sequence[Leaderboard]) -> str:
    """Return the dataset name of `leaderboard`, with options only if ambiguous in `group`."""
    dataset = leaderboard.experiment.dataset
    labels = {
        b.experiment.dataset.label for b in group if b.experiment.dataset.name == dataset.name
    }
    default = dataset.name if len(labels) == 1 else dataset.label
    return leaderboard.systems[0].dataset_display.name or default


def sort_by_dataset_order(leaderboards: Sequence[Leaderboard]) -> list[Leaderboard]:
    """Sort `leaderboards` by the layout's dataset order."""
    return sorted(
        leaderboards, key=lambda leaderboard: leaderboard.systems[0].dataset_display.index
    )


def make_grid(
    name: str, title: str, columns: Sequence[Column], legend: Sequence[str] = ()
) -> Table:
    """Build a table from `columns`. `legend` precedes the generated notes."""
    leaderboards = [column.leaderboard for column in columns]
    names = get_row_names(leaderboards)
    rows = [[names[key], *(column.format_cell(key) for column in columns)] for key in names]
    is_increasing = [METRICS[column.metric].higher_is_better for column in columns]
    systems = [system for leaderboard in leaderboards for system in leaderboard.completed]
    unmeasurable = notes.make_metric_notes(systems, {column.metric for column in columns})
    return Table(
        name=name,
        title=title,
        header=["Method", *(column.name for column in columns)],
        rows=rows,
        text_column_count=1,
        notes=[*legend, *unmeasurable, *make_grid_notes(leaderboards, rows)],
        lower_is_better=[n for n, increasing in enumerate(is_increasing, 1) if not increasing],
        higher_is_better=[n for n, increasing in enumerate(is_increasing, 1) if increasing],
        systems=[get_row_systems(key, columns) for key in names],
    )


def add_published_rows(table: Table, columns: Sequence[Column], layout: Layout) -> Table:
    """Append the published figures for the EER `columns`, which are the last ones in `table`."""
    rows: dict[str, list[str]] = {}
    texts: list[str] = []
    marks: set[str] = set()
    for index, column in enumerate(columns, len(table.header) - len(columns)):
        if column.metric != "eer":
            continue
        system, writers = column.leaderboard.systems[0], column.leaderboard.writers
        packaged = find_packaged_figures(system, writers) if layout.published else []
        cited = [figure for figure in layout.cited if figure.matches_column(system)]
        for figure in [*(figure for figure, _ in packaged), *cited]:
            name = figure.to_text(figure.name)
            labels = [name, figure.pretrained_on or "see its paper"][: table.text_column_count]
            row = rows.setdefault(name, [*labels, *[DASH] * (len(table.header) - len(labels))])
            row[index] = cell = figure.format_cell(system, writers, with_sd=not table.is_wide)
            marks.update(cell.marks)
        texts += [note for _, note in packaged]
        texts += make_pairs_notes(system, writers)[1:] * bool(packaged)
    if not rows:
        return table
    texts = [PUBLISHED_NOTE, *[OTHER_PROTOCOL_NOTE] * bool(marks), *dict.fromkeys(texts)]
    return replace(
        table,
        rows=[*table.rows, *rows.values()],
        row_groups=[
            *(table.row_groups or [MEASURED] * len(table.rows)),
            *["Published"] * len(rows),
        ],
        systems=[*table.systems, *[[]] * len(rows)] if table.systems else (),
        notes=[*table.notes, *texts],
    )


def get_row_systems(key: RowKey, columns: Iterable[Column]) -> list[SystemView]:
    """Return the distinct systems that `columns` show in the row `key`."""
    systems = filter(None, (column.find_system(key) for column in columns))
    return [*{system.labels: system for system in systems}.values()]


def make_metric_legend(metrics: Collection[str]) -> str:
    """Return the note that explains columns of `metrics`."""
    if set(metrics) == {"eer"}:
        return notes.SINGLE_THRESHOLD
    accuracy = " Accuracy counts genuine and forged trials equally, at the best threshold."
    text = f"Rates are in percent. {RUNS_NOTE} The EER uses one threshold for all writers."
    return text + accuracy * ("accuracy" in metrics)


def make_grid_notes(
    leaderboards: Sequence[Leaderboard], rows: Sequence[Sequence[str]]
) -> list[str]:
    """Return the caveats for `rows`, whose cells come from `leaderboards`."""
    texts = [text for mark, text in MARK_NOTES.items() if mark in collect_marks(rows)]
    for leaderboard in leaderboards:
        dataset, name = leaderboard.experiment.dataset, get_dataset_name(leaderboard, leaderboards)
        texts += notes.make_acquisition_notes(leaderboard.systems[0])
        texts += notes.make_name_notes(leaderboard.completed)
        if dataset.synthetic or leaderboard.writers:
            texts.append(
                f"Measured on {format_dataset_title(leaderboard.systems[0], leaderboard.writers)}."
            )
        if leaderboard.completed and leaderboard.completed[0].primary_metric != "eer":
            texts.append(f"{name} has no skilled forgeries, so its EER is against random ones.")
        if leaderboard.unpaired:
            others = format_list(map(format_system_name, leaderboard.unpaired))
            texts.append(
                f"On {name}, these were tested on other splits than the best row: {others}."
            )
        if unfinished := [s for s in leaderboard.shown if not (s.folds or s.experiment.declined)]:
            others = format_list(map(format_system_name, unfinished))
            texts.append(f"On {name}, the newest run of these failed or is unfinished: {others}.")
        if dataset.retained_duplicate_count:
            texts.append(f"Duplicates in {name} are kept.")
        texts += leaderboard.make_hidden_floor_notes()
        if shortcuts := notes.get_shortcuts([*leaderboard.systems, *leaderboard.hidden]):
            texts.append(f"Shortcut in {name}: {shortcuts[0]}.")
    texts += notes.make_release_notes(
        [system for leaderboard in leaderboards for system in leaderboard.completed]
    )
    return list(dict.fromkeys(texts))
