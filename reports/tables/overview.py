"""Overview tables: methods by datasets, by reference count, and source by target dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from bench.io import selector
from bench.io.files import make_slug
from bench.io.records import DatasetRecord
from bench.reports.table import DASH, Cell, Table
from bench.results.labels import HASH_SUFFIX_LENGTH, strip_hash_suffix

from ..cells import format_dataset_title
from ..layout import Layout
from ..notes import SINGLE_THRESHOLD
from ..published.figures import get_dataset_key
from .grids import (
    Column,
    RowKey,
    add_published_rows,
    get_dataset_name,
    get_row_key,
    get_row_names,
    get_row_systems,
    make_grid,
    make_grid_notes,
    make_metric_legend,
    sort_by_dataset_order,
)
from .leaderboard import Leaderboard

# Protocols that test unseen writers of one dataset, in order of similarity to `cross`.
WITHIN_DATASET_PROTOCOLS = ("wi", "holdout")
DIAGONAL_MARK = "*"


def _format_protocol_without(leaderboard: Leaderboard, *keys: str) -> str:
    name, settings = selector.parse_selector(
        strip_hash_suffix(leaderboard.experiment.protocol.label)
    )
    return selector.format_selector(
        name, {key: value for key, value in settings.items() if key not in keys}
    )


@dataclass(frozen=True)
class Sweep:
    """Leaderboards with the same queries that differ only in the reference count."""

    protocol: str
    leaderboards: dict[int, Leaderboard]  # by reference count, ascending

    @property
    def title(self) -> str:
        """The title of its table and its plot."""
        first = next(iter(self.leaderboards.values()))
        dataset = format_dataset_title(first.systems[0], first.writers)
        return f"EER by the number of references: {dataset} under {self.protocol}"

    @property
    def name(self) -> str:
        """The file name stem of its table and its plot."""
        dataset = next(iter(self.leaderboards.values())).systems[0].file_labels[0]
        return f"references_{make_slug(dataset)}_{make_slug(self.protocol)}"

    def make_table(self, layout: Layout) -> Table:
        """Return the table, with one column per reference count."""
        columns = [
            Column(str(count), leaderboard) for count, leaderboard in self.leaderboards.items()
        ]
        legend = [SINGLE_THRESHOLD, "Every column has the same queries."]
        return add_published_rows(
            make_grid(self.name, self.title, columns, legend), columns, layout
        )


def find_sweeps(leaderboards: Sequence[Leaderboard]) -> list[Sweep]:
    """Group `leaderboards` into sweeps over the reference count."""
    groups: dict[tuple[str, str, int], dict[int, Leaderboard]] = defaultdict(dict)
    for leaderboard in sort_by_dataset_order(leaderboards):
        dataset, protocol, _ = leaderboard.experiment.parts
        if count := protocol.get_parameter("references"):
            base_protocol = _format_protocol_without(leaderboard, "references", "reserve")
            unqueried = max(count, protocol.get_parameter("reserve") or 0)
            groups[base_protocol, dataset.label, unqueried][count] = leaderboard
    return [
        Sweep(key[0], dict(sorted(group.items())))
        for key, group in groups.items()
        if len(group) > 1
    ]


def make_overview_tables(leaderboards: Sequence[Leaderboard], layout: Layout) -> Iterator[Table]:
    """Yield a methods-by-datasets table for each protocol that ran on several datasets.

    With a non-default `layout`, a single dataset gets one too.
    """
    by_protocol = defaultdict(list)
    for leaderboard in sort_by_dataset_order(leaderboards):
        protocol = leaderboard.experiment.protocol
        if not (protocol.learning_data or protocol.get_parameter("reserve")):
            by_protocol[protocol.label].append(leaderboard)
    metrics = layout.get_metric_titles()
    suffixes = {name: f": {title}" if len(metrics) > 1 else "" for name, title in metrics.items()}
    for label, group in by_protocol.items():
        if len(group) > 1 or layout != Layout():
            columns = [
                Column(get_dataset_name(leaderboard, group) + suffix, leaderboard, metric)
                for leaderboard in group
                for metric, suffix in suffixes.items()
            ]
            name, title = (
                f"overview_{make_slug(label)}",
                f"{', '.join(metrics.values())} under {label}",
            )
            table = make_grid(name, title, columns, [make_metric_legend(metrics)])
            yield add_published_rows(table, columns, layout)


def make_published_table(leaderboard: Leaderboard, layout: Layout) -> Table | None:
    """Return the EERs of `leaderboard` above the published ones, or None if there are none."""
    first = leaderboard.systems[0]
    dataset, protocol = make_slug(get_dataset_key(first)), make_slug(first.file_labels[1])
    columns, title = [Column("EER", leaderboard)], f"Measured and published: {leaderboard.title}"
    table = make_grid(f"published-{protocol}_{dataset}", title, columns, [SINGLE_THRESHOLD])
    table = add_published_rows(table, columns, layout)
    return table if table.row_groups else None


def make_cross_matrices(leaderboards: Sequence[Leaderboard]) -> Iterator[Table]:
    """Yield a source-by-target matrix for each protocol with several dataset pairs."""
    by_protocol = defaultdict(list)
    for leaderboard in sort_by_dataset_order(leaderboards):
        protocol = leaderboard.experiment.protocol
        if protocol.learning_data and not protocol.get_parameter("reserve"):
            label = _format_protocol_without(leaderboard, "source")
            by_protocol[label].append((protocol.learning_data, leaderboard))
    for label, group in by_protocol.items():
        if len(group) > 1:
            yield _make_matrix(label, group, leaderboards)


def _make_matrix(
    protocol: str,
    pairs: Sequence[tuple[DatasetRecord, Leaderboard]],
    all_leaderboards: Sequence[Leaderboard],
) -> Table:
    leaderboards = [leaderboard for _, leaderboard in pairs]
    targets = [get_dataset_name(leaderboard, leaderboards) for leaderboard in leaderboards]
    tested = dict(zip(targets, leaderboards, strict=True))
    dataset_names = (leaderboard.experiment.dataset.name for leaderboard in leaderboards)
    display_names = dict(zip(dataset_names, targets, strict=True))
    by_source: dict[str, dict[str, Column]] = {name: {} for name in tested}
    for (source, leaderboard), target in zip(pairs, targets, strict=True):
        name = display_names.get(source.name, source.name)
        if any(other.name == source.name and other.hash != source.hash for other, _ in pairs):
            name = f"{source.label} #{source.hash[:HASH_SUFFIX_LENGTH]}"
        by_source.setdefault(name, {})[target] = Column(target, leaderboard)
    by_source = {source: columns for source, columns in by_source.items() if columns}
    diagonal = {
        name: Column(name, within)
        for name, leaderboard in tested.items()
        if name in by_source
        and name not in by_source[name]
        and (within := _find_within_dataset(leaderboard, all_leaderboards))
    }

    def format_cell(key: RowKey, source: str, target: str) -> str:
        if target in by_source[source]:
            return by_source[source][target].format_cell(key)
        if source != target or target not in diagonal or not diagonal[target].find_system(key):
            return DASH
        text = diagonal[target].format_cell(key).with_marks(DIAGONAL_MARK)
        return Cell(text, runs=text.runs, marks=text.marks)  # without a value, never bold

    names = get_row_names(leaderboards)
    lines = list(product(names, by_source))
    rows = [
        [names[k], source, *(format_cell(k, source, name) for name in tested)]
        for k, source in lines
    ]
    diagonal_leaderboards = [column.leaderboard for column in diagonal.values()]
    return Table(
        name=f"matrix_{make_slug(protocol)}",
        title=f"EER across datasets, under {protocol}",
        header=["Method", "Learned on", *(f"Tested on {name}" for name in tested)],
        rows=rows,
        text_column_count=2,
        notes=[
            SINGLE_THRESHOLD,
            *_make_diagonal_notes(diagonal_leaderboards),
            *make_grid_notes([*leaderboards, *diagonal_leaderboards], rows),
        ],
        lower_is_better=range(2, 2 + len(tested)),
        systems=[get_row_systems(key, by_source[source].values()) for key, source in lines],
    )


def _find_within_dataset(
    cross: Leaderboard, leaderboards: Sequence[Leaderboard]
) -> Leaderboard | None:
    """Return the leaderboard that trains and tests on the target dataset of `cross`.

    It has equal reference and query counts. Of several, the one with most shared rows is used.
    """

    def get_setting(leaderboard: Leaderboard) -> tuple[object, ...]:
        dataset, protocol, _ = leaderboard.experiment.parts
        return dataset.hash, protocol.get_parameter("references"), protocol.get_parameter("queries")

    def count_shared_rows(leaderboard: Leaderboard) -> int:
        return len(
            {*map(get_row_key, leaderboard.completed)} & {*map(get_row_key, cross.completed)}
        )

    candidates = [
        leaderboard
        for name in WITHIN_DATASET_PROTOCOLS
        for leaderboard in leaderboards
        if leaderboard.experiment.protocol.name == name
        and get_setting(leaderboard) == get_setting(cross)
    ]
    return max(filter(count_shared_rows, candidates), key=count_shared_rows, default=None)


def _make_diagonal_notes(leaderboards: Sequence[Leaderboard]) -> list[str]:
    protocols = " or ".join(
        dict.fromkeys(leaderboard.experiment.protocol.label for leaderboard in leaderboards)
    )
    note = (
        f"{DIAGONAL_MARK} Learned on some writers of this dataset and tested on its others, under "
        f"{protocols}. These cells test fewer writers than the rest, and are never set in bold."
    )
    return [note] if leaderboards else []
