"""Cost columns (parameters, fit time, throughput) for tables with one row per system."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bench.reports.table import DASH, Cell, Table, format_number
from bench.results.records import FoldLog
from bench.stats.metrics import average_available_values

from .views import SystemView

POOLED_NOTE = "Each cost is the mean over the results in its row."


def format_short_count(count: float) -> str:
    """Format `count` with three significant digits, as in 230k or 11.2M."""
    rounded = float(f"{count:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


@dataclass(frozen=True)
class Cost:
    """A cost metric in each fold's log."""

    title: str
    get_value: Callable[[FoldLog], float | None]
    format_value: Callable[[float], str] = "{:.0f}".format

    def get_mean(self, system: SystemView) -> float:
        """Return the mean over the folds of `system`, or NaN if it is unknown."""
        if system.experiment.imported_features:  # extraction ran outside sigbench
            return math.nan
        return average_available_values([self.get_value(fold.log) for fold in system.folds])

    def format_cell(self, systems: Sequence[SystemView]) -> Cell:
        """Format the mean over `systems` as a table cell."""
        value = average_available_values([self.get_mean(system) for system in systems])
        return format_number(value) if math.isnan(value) else Cell(self.format_value(value), value)


COSTS = {
    "parameters": Cost("Parameters", lambda log: log.parameter_count, format_short_count),
    "fit_seconds": Cost("Fit time (s)", lambda log: log.seconds["fit"]),
    "images_per_second": Cost("Images/s", lambda log: log.images_per_second),
}
COST_TITLES = {name: cost.title for name, cost in COSTS.items()}


def get_available_cost_titles(systems: Sequence[SystemView]) -> dict[str, str]:
    """Map the name of each cost that any of `systems` logged to its title."""
    return {
        name: title
        for name, title in COST_TITLES.items()
        if COSTS[name].format_cell(systems) != DASH
    }


def format_hardware(log: FoldLog) -> str:
    """Return the device and precision in `log`, or "" for an imported fold."""
    device = log.hardware or (log.device or "").upper()
    return f"{device} in {log.precision}" if device else ""


def make_hardware_notes(systems: Sequence[SystemView]) -> list[str]:
    """Return a note on the hardware on which the timings of `systems` were measured."""
    setups = {format_hardware(fold.log) for system in systems for fold in system.folds} - {""}
    return [f"Ran on {'; '.join(sorted(setups))}."] if setups else []


def add_cost_columns(table: Table, titles: Mapping[str, str]) -> Table:
    """Append cost columns to `table`, if `table.systems` is set.

    `titles` maps cost names to column titles.
    """
    if not (table.systems and titles):
        return table
    rows = [
        [*row, *(COSTS[name].format_cell(systems) for name in titles)]
        if len(row) == len(table.header)
        else row
        for row, systems in zip(table.rows, table.systems, strict=True)
    ]
    notes = [*table.notes, *[POOLED_NOTE] * any(len(systems) > 1 for systems in table.systems)]
    notes += make_hardware_notes([system for systems in table.systems for system in systems])
    header = [*table.header, *titles.values()]
    return replace(table, header=header, rows=rows, notes=notes, systems=())
