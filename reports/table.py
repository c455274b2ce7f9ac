"""The `Table` and `Cell` types, and the number formats of cells."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import groupby
from typing import Self

import pandas as pd

from .views import SystemView

DASH = "\N{EN DASH}"
RUNS_NOTE = (
    "Cells show the mean ± the standard deviation, with the number of runs in brackets. A cell "
    "without ± is from a single run."
)


class Cell(str):
    """A formatted number that retains its numeric value."""

    value: float  # rounded as displayed, so that equal texts compare equal
    runs: int  # the run count of a measured value, else 0
    marks: tuple[str, ...]

    def __new__(
        cls, text: str, value: float = math.nan, runs: int = 0, marks: tuple[str, ...] = ()
    ) -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.runs, cell.marks = value, runs, marks
        return cell

    def with_marks(self, *marks: str) -> Cell:
        """Return the cell with `marks` appended."""
        return Cell(" ".join([self, *marks]), self.value, self.runs, (*self.marks, *marks))


class Heading(str):
    """A column heading with two levels. LaTeX and HTML print `group` once, above its columns."""

    group: str
    label: str

    def __new__(cls, group: str, label: str = "") -> Self:
        heading = super().__new__(cls, f"{group}: {label}" if label else group)
        heading.group, heading.label = group, label
        return heading


def collect_marks(rows: Sequence[Sequence[str]]) -> set[str]:
    """Return the marks of all cells in `rows`."""
    return {mark for row in rows for cell in row if isinstance(cell, Cell) for mark in cell.marks}


@dataclass(frozen=True)
class Table:
    """Cells and notes as plain text; render.py escapes them for each format."""

    name: str  # the file name stem
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # in a short row, the last cell spans the rest
    text_column_count: int  # leftmost columns; the others are numeric
    notes: Sequence[str] = ()
    optional_columns: Sequence[str] = ()  # columns omitted in LaTeX and on a terminal
    lower_is_better: Sequence[int] = ()  # columns whose best number is set in bold
    higher_is_better: Sequence[int] = ()
    pictures: Mapping[str, bytes] = field(default_factory=dict)  # a PNG for a cell's text, in HTML
    systems: Sequence[Sequence[SystemView]] = ()  # per row, if cost columns can be added
    commands: Sequence[str] = ()  # shown as code, between the rows and the notes
    row_groups: Sequence[str] = ()  # per row, if any: the kind of result, as a subheading
    is_wide: bool = False  # spans both columns of a LaTeX page

    def get_subheading(self, row_index: int) -> str:
        """Return the group of the row at `row_index` if it is the first in it, else ""."""
        groups = ["", *self.row_groups][row_index : row_index + 2]
        return groups[1] if len(set(groups)) == 2 else ""

    def get_column_groups(self) -> list[tuple[str, range]]:
        """Return each upper heading with its column indices, or [] if there is only one level."""
        groups = [name.group if isinstance(name, Heading) else "" for name in self.header]
        runs = ((group, [*run]) for group, run in groupby(range(len(groups)), groups.__getitem__))
        return [(group, range(run[0], run[-1] + 1)) for group, run in runs] if any(groups) else []

    def get_column_labels(self) -> list[str]:
        """Return the lower level of the header."""
        return [name.label if isinstance(name, Heading) else name for name in self.header]

    def find_best_cells(self) -> set[tuple[int, int]]:
        """Return (row, column) of each column's best values, if it has at least two values."""
        best = set()
        for column in (*self.lower_is_better, *self.higher_is_better):
            cells = enumerate(row[column] for row in self.get_padded_rows())
            values = {n: c.value for n, c in cells if isinstance(c, Cell) and pd.notna(c.value)}
            if len(values) > 1:
                best_value = (min if column in self.lower_is_better else max)(values.values())
                best |= {(n, column) for n, value in values.items() if value == best_value}
        return best

    def to_frame(self) -> pd.DataFrame:
        """Return the cells as a DataFrame of strings, with any row groups in the column Source."""
        frame = pd.DataFrame(
            [[*map(str, row)] for row in self.get_padded_rows()], columns=[*map(str, self.header)]
        )
        return frame.assign(Source=self.row_groups) if self.row_groups else frame

    def _repr_html_(self) -> str:
        notes = "".join(f"<br><small>{escape(note)}</small>" for note in self.notes)
        return f"<b>{escape(self.title)}</b>{self.to_frame().to_html(index=False)}{notes}"

    def get_padded_rows(self) -> list[list[str]]:
        """Return the rows, padded to the length of the header."""
        return [[*row, *[""] * (len(self.header) - len(row))] for row in self.rows]

    def to_print_layout(self) -> Table:
        """Return the table without its wide columns and without the count of a single run."""
        narrow = self.drop_columns(self.optional_columns)
        rows = [[*map(_strip_single_run_count, row)] for row in narrow.rows]
        has_multiple_runs = any(
            isinstance(cell, Cell) and cell.runs > 1 for row in rows for cell in row
        )
        runs = RUNS_NOTE if has_multiple_runs else "Each measured cell is from a single run."
        return replace(
            narrow, rows=rows, notes=[note.replace(RUNS_NOTE, runs) for note in narrow.notes]
        )

    def drop_columns(self, columns: Collection[str]) -> Table:
        """Return the table without `columns` and without their notes, which start `Name:`."""
        indices = [n for n, name in enumerate(self.header) if name not in columns]
        header, *rows = (
            [row[n] for n in indices] if len(row) == len(self.header) else row
            for row in [self.header, *self.rows]
        )
        return replace(
            self,
            header=header,
            rows=rows,
            text_column_count=sum(n < self.text_column_count for n in indices),
            notes=[note for note in self.notes if note.partition(":")[0] not in columns],
            lower_is_better=[indices.index(n) for n in self.lower_is_better if n in indices],
            higher_is_better=[indices.index(n) for n in self.higher_is_better if n in indices],
        )


def _strip_single_run_count(cell: str) -> str:
    if isinstance(cell, Cell) and cell.runs == 1:
        return Cell(cell.replace(" (1)", "", 1), cell.value, cell.runs, cell.marks)
    return cell


def format_number(value: float, decimals: int = 2, sign: str = "") -> Cell:
    """Format `value` with `decimals` digits, or NaN as a dash. `sign` is a format sign option."""
    if pd.isna(value):
        return Cell(DASH)
    return Cell(f"{value:{sign}.{decimals}f}", round(float(value), decimals))


def format_interval(low: float, high: float, sign: str = "") -> str:
    """Format the interval from `low` to `high`, or NaN as a dash, with a `sign` option."""
    return DASH if pd.isna(low) else f"{low:{sign}.2f} to {high:{sign}.2f}"


def format_mean_sd(mean: float, deviation: float | None, decimals: int = 2) -> Cell:
    """Format `mean` ± `deviation` with `decimals` digits, omitting a missing `deviation`."""
    cell = format_number(mean, decimals)
    return cell if pd.isna(deviation) else Cell(f"{cell} ± {deviation:.{decimals}f}", cell.value)


def format_run_values(values: Sequence[float], decimals: int = 2) -> Cell:
    """Format per-run `values` as mean ± standard deviation (runs), with `decimals` digits."""
    values = [value for value in values if not pd.isna(value)]
    if not values:
        return Cell(DASH)
    deviation = statistics.stdev(values) if len(values) > 1 else None
    cell = format_mean_sd(statistics.mean(values), deviation, decimals)
    return Cell(f"{cell} ({len(values)})", cell.value, len(values))
