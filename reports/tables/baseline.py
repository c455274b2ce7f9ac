"""The ablation table: each row's paired difference to the baseline of a study."""

import math
from collections.abc import Mapping
from dataclasses import replace

from bench.errors import format_count
from bench.reports.table import DASH, Table, format_interval, format_number
from bench.stats.intervals import Change

from .. import notes
from .grids import Column, get_row_key, get_row_names, make_grid, make_metric_legend
from .leaderboard import Leaderboard

MIN_PRINTED_P_VALUE = 0.001  # the coverage of the intervals is unverified below this level


def make_baseline_table(leaderboard: Leaderboard, metrics: Mapping[str, str]) -> Table | None:
    """Return the table, or None without a baseline. `metrics` maps metric names to titles."""
    if leaderboard.baseline is None:
        return None
    names, baseline = get_row_names([leaderboard]), get_row_key(leaderboard.baseline)
    # If every setting is in the table, none is selected on test scores.
    selected = {system.experiment.method.name for system in leaderboard.selected_on_test}
    hides_settings = any(s.experiment.method.name in selected for s in leaderboard.hidden_completed)
    excluded_marks = [notes.SELECTED_ON_TEST] * (not hides_settings)
    columns = [Column(title, leaderboard, name, excluded_marks) for name, title in metrics.items()]
    table = make_grid(
        f"baseline_{leaderboard.name}",
        "Differences to " + names[baseline] + f": {leaderboard.title}",
        columns,
        [make_metric_legend(metrics)],
    )
    changes = {
        get_row_key(s): leaderboard.baseline_changes.get(s.labels) for s in leaderboard.completed
    }
    rows = [
        [*row, *(["baseline", "", ""] if key == baseline else format_change(changes[key]))]
        for row, key in zip(table.rows, names, strict=True)
    ]
    comparison_count = sum(
        not math.isnan(change.p_value) for change in leaderboard.baseline_changes.values()
    )
    change_notes = [
        "The change is a row's EER minus the baseline's, on the trials that both were tested on. "
        "A negative change favours the row. Each interval holds for its row alone, and the "
        f"two-sided p-values are corrected for {format_count(comparison_count, 'comparison')} by "
        "Holm's method.",
        *[notes.SINGLE_RUN] * any(system.run_count == 1 for system in leaderboard.completed),
    ]
    return replace(
        table,
        header=[*table.header, "Change in EER", "95% interval", "p"],
        rows=rows,
        notes=[table.notes[0], *change_notes, *table.notes[1:]],
    )


def format_change(change: Change | None) -> list[str]:
    """Format the value, the interval and the p-value of `change`."""
    if change is None:
        return [DASH] * 3
    p_value = (
        f"< {MIN_PRINTED_P_VALUE}"
        if change.p_value < MIN_PRINTED_P_VALUE
        else format_number(change.p_value, 3)
    )
    return [
        format_number(change.value, sign="+"),
        format_interval(change.low, change.high, "+"),
        p_value,
    ]
