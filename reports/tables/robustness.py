"""The robustness table: each system's EER under every corruption of the queries."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from bench.folds import Corruption
from bench.io import selector
from bench.io.files import make_slug
from bench.reports.table import DASH, Cell, Table, format_number
from bench.stats.metrics import average_available_values

from ..cells import format_dataset_title, format_method_name, format_metric_cell
from ..notes import make_acquisition_notes
from .leaderboard import Leaderboard

CLEAN = "as scanned"
NOTE = (
    "Cells show the EER in percent as the mean ± the standard deviation, with the number of runs "
    "in brackets. Only the queries are spoiled. They then pass the page stage, and one that it "
    "refuses counts as rejected."
)


def has_corrupted_queries(leaderboard: Leaderboard) -> bool:
    """Return whether `leaderboard` is reported in a robustness table instead of separately."""
    return bool(leaderboard.experiment.protocol.get_parameter("spoil"))


def make_robustness_tables(leaderboards: Sequence[Leaderboard]) -> list[Table]:
    """Return one table per dataset and protocol that ran with corrupted queries."""
    settings: dict[tuple[str, str], dict[str, Leaderboard]] = defaultdict(dict)
    for leaderboard in leaderboards:
        dataset, label, *_ = leaderboard.systems[0].labels
        condition = leaderboard.experiment.protocol.get_parameter("spoil") or CLEAN
        if condition != CLEAN:
            name, parameters = selector.parse_selector(label)
            label = selector.format_selector(
                name, {k: v for k, v in parameters.items() if k != "spoil"}
            )
        settings[dataset, label][condition] = leaderboard
    return [
        _make_table(protocol, by_condition)
        for (_, protocol), by_condition in settings.items()
        if set(by_condition) != {CLEAN}
    ]


def _make_table(protocol: str, leaderboards: dict[str, Leaderboard]) -> Table:
    conditions = [name for name in (CLEAN, *get_args(Corruption)) if name in leaderboards]
    cells: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for condition in conditions:
        for system in leaderboards[condition].completed:
            rate = format_metric_cell(system, system.primary_metric)
            cells[format_method_name(system), system.verifier.label][condition] = rate
    rows = [
        [*names, *(rates.get(condition, DASH) for condition in conditions)]
        for names, rates in cells.items()
        if set(rates) != {CLEAN}
    ]
    rejected_counts = [
        average_available_values(
            [f.log.invalid_query_count for s in leaderboards[name].completed for f in s.folds]
        )
        for name in conditions
    ]
    rows.append(
        ["Queries refused per fold", "", *(format_number(count, 0) for count in rejected_counts)]
    )
    first = leaderboards[conditions[0]]
    name = f"robustness_{make_slug(first.systems[0].file_labels[0])}_{make_slug(protocol)}"
    title = f"Robustness: {format_dataset_title(first.systems[0], first.writers)} under {protocol}"
    notes = [NOTE, *make_acquisition_notes(first.systems[0])]
    return Table(name, title, ["Method", "Verifier", *conditions], rows, 2, notes)
