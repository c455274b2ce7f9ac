"""Tolerant parsing of delimited text and workbooks. Every cell is returned as a string."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError, format_list
from .cells import SPREADSHEET_ERROR
from .files import check_regular_file
from .spreadsheet import strip_formula_escapes
from .workbooks import Rows, read_sheets

MAX_BYTES, MAX_ROWS = 2**30, 10_000_000  # ten runs on GPDS-synthetic give 5.6 million scores
HEADER_SEARCH_ROWS = 30  # from the top
CHUNK_ROWS = 50_000  # rows held as Python objects at once
DATAFRAME_PATH = Path("the table")  # the name in messages for a DataFrame, which has no file
SEPARATORS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


class MissingHeaderError(InputError):
    """The table lacks the columns that were requested."""

    def __init__(self, message: str, first_rows: list[list[str]]) -> None:
        super().__init__(message)
        self.first_rows = first_rows


def read_table(
    file: Path,
    headers: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    max_rows: int = MAX_ROWS,
) -> pd.DataFrame:
    """Read the named columns of a table. The index holds each row's line number.

    Args:
        file: Text with separated values, or a workbook. The header may follow a title. The
            separator, or the sheet, is the one that yields the header.
        headers: Alternative sets of column names, in lower case. The first set that the header
            has in full is read.
        optional: Further columns to read if the header has them.
        max_rows: The limit on the number of rows.
    """
    find_table = _find_workbook_table if _is_workbook(file) else _find_text_table
    if (table := find_table(file, headers)) is None:
        first_rows = [cells for _, cells in islice(_read_headerless_rows(file)[0], 3)]
        start = f"it starts {' '.join(first_rows[0])[:80]!r}" if first_rows else "it is empty"
        message = f"{file} needs a header with the columns {format_list(headers[0])}; {start}"
        raise MissingHeaderError(message, first_rows)
    header, rows = table
    columns = _select_columns(header, headers, optional, file)
    return _to_frame(_iter_data_rows(rows, header, columns, file), columns, file, max_rows)


def read_dataframe(
    frame: pd.DataFrame, headers: Sequence[Sequence[str]], optional: Sequence[str]
) -> pd.DataFrame:
    """Apply `read_table`'s column selection to a user's `frame`. Rows are numbered from 1."""
    header = _normalise_header(map(str, frame.columns))
    if frame.empty or not any(set(names) <= set(header) for names in headers):
        raise InputError(f"{DATAFRAME_PATH} needs rows, and the columns {format_list(headers[0])}")
    columns = _select_columns(header, headers, optional, DATAFRAME_PATH)
    table = frame.set_axis(header, axis=1).set_axis(range(1, len(frame) + 1))[columns]
    return table.map(str, na_action="ignore").astype("string[pyarrow]").fillna("")


def read_headerless_table(file: Path) -> tuple[pd.DataFrame, str]:
    """Read a `file` without a header. Lines that start with # are skipped.

    Returns the table, with its columns numbered from 0, and the separator of its values.
    """
    rows, separator = _read_headerless_rows(file)
    if (first := next(rows, None)) is None:
        raise InputError(f"{file} is empty")
    rows = _check_row_widths(chain([first], rows), file)
    return _to_frame(rows, range(len(first[1])), file, MAX_ROWS), separator


def read_text(file: Path) -> str:
    """Read a text `file`, detecting its encoding."""
    from bs4 import UnicodeDammit

    content = check_regular_file(file).read_bytes()
    text = (
        UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup if content else ""
    )
    if text is None or "\0" in text:
        raise InputError(f"{file} is not text; save it as plain text in UTF-8")
    return text.replace("\ufeff", "")


def _is_workbook(file: Path) -> bool:
    """Return whether `file` is a workbook. Raise InputError if it is missing or too large."""
    if not file.exists():
        raise InputError(f"no such file: {file}")
    if not file.is_file():
        raise InputError(f"{file} is not a regular file")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 2**30} GiB, the limit for a table")
    return file.suffix.lower() in WORKBOOK_SUFFIXES


def _find_workbook_table(
    file: Path, headers: Sequence[Sequence[str]]
) -> tuple[list[str], Rows] | None:
    """Return the header and the data rows of the one sheet that has one of the `headers`."""
    sheets = read_sheets(file)
    tables = [(header, rows) for rows in sheets if (header := _find_header(rows, headers))]
    if len(tables) > 1:
        raise InputError(f"{file} has such a table on several sheets; keep one")
    return tables[0] if tables else None


def _find_text_table(file: Path, headers: Sequence[Sequence[str]]) -> tuple[list[str], Rows] | None:
    """Return the header and the data rows under the first separator that yields a header."""
    text = read_text(file).encode()
    candidates = [_iter_csv_rows(_iter_lines(text), separator, file) for separator in SEPARATORS]
    # With spaces as separators an empty cell is undetectable, so every row must be complete.
    for rows in (*candidates, _check_row_widths(_split_rows(_iter_lines(text), " "), file)):
        with suppress(InputError):  # a wrong separator makes rows look malformed
            if header := _find_header(rows, headers):
                return header, rows
    return None


def _iter_lines(text: bytes) -> io.TextIOWrapper:
    """Iterate over the lines of UTF-8 `text`. A StringIO would take four times the memory."""
    return io.TextIOWrapper(io.BytesIO(text), "utf-8")


def _iter_csv_rows(lines: Iterable[str], separator: str, file: Path) -> Rows:
    # Unless the reader is strict, a stray quote silently swallows the rows that follow it.
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1  # where the next row starts
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: check the quotes in this row ({error})") from None


def _read_headerless_rows(file: Path) -> tuple[Rows, str]:
    """Return the rows of `file` and their separator, which is inferred from the first line."""
    if _is_workbook(file):
        rows = next(iter(read_sheets(file)), iter(()))
        return ((line, [cell for cell in cells if cell]) for line, cells in rows), ""
    text = read_text(file).encode()
    separator = _detect_separator(
        next((line for _, line in _iter_data_lines(_iter_lines(text))), "")
    )
    return _split_rows(_iter_lines(text), separator), separator


def _detect_separator(line: str) -> str:
    line = re.sub(r'"[^"]*"', "quoted", line)
    for separator in ";\t|":
        if separator in line:
            return separator
    # In `1 0,9` the comma is a decimal mark, and in `1, 0.9` it separates the values.
    has_decimal_comma = " " in line and all(re.findall(r"(\d,\d)|,", line))
    return "," if "," in line and not has_decimal_comma else " "


def _iter_data_lines(lines: Iterable[str]) -> Iterable[tuple[int, str]]:
    """Yield the numbered `lines` without comments, empty lines and empty cells at either end."""
    for line_number, line in enumerate(lines, 1):
        line = line.strip().strip(",;| ")
        if line and (line[0] != "#" or re.match(SPREADSHEET_ERROR, line)):
            yield line_number, line


def _split_rows(lines: Iterable[str], separator: str) -> Rows:
    for line_number, line in _iter_data_lines(lines):
        if '"' in line:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        elif separator == " ":  # split() would also split at the no-break space that groups digits
            cells = list(filter(None, line.replace("\t", " ").split(" ")))
        else:
            cells = line.split(separator)
        yield line_number, [cell.strip() for cell in cells]


def _check_row_widths(rows: Rows, file: Path) -> Rows:
    """Yield the `rows`. Raise InputError for one whose length differs from the first row's."""
    first_line = width = 0
    for line, cells in rows:
        first_line, width = first_line or line, width or len(cells)
        if len(cells) != width:
            raise InputError(
                f"{file}, line {line}: expected {width} values as in line {first_line}, "
                f"not {' '.join(cells)[:60]!r}"
            )
        yield line, cells


def _normalise_header(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"\s+", "_", cell.lstrip("# ").strip().casefold()) for cell in cells]


def _find_header(rows: Rows, headers: Sequence[Sequence[str]]) -> list[str] | None:
    """Consume `rows` up to and including the header, and return its column names."""
    for _, cells in islice(rows, HEADER_SEARCH_ROWS):
        header = _normalise_header(cells)
        if any(set(names) <= set(header) for names in headers):
            return header
    return None


def _select_columns(
    header: list[str], headers: Sequence[Sequence[str]], optional: Sequence[str], file: Path
) -> list[str]:
    required = next(names for names in headers if set(names) <= set(header))
    columns = [*required, *(name for name in optional if name in header and name not in required)]
    for name in columns:
        if header.count(name) > 1:
            raise InputError(f"{file} has two columns named {name!r}; remove one")
    return columns


def _iter_data_rows(rows: Rows, header: list[str], columns: list[str], file: Path) -> Rows:
    """Yield the cells of the `columns` in each of the `rows` below the `header`."""
    indices = [header.index(name) for name in columns]
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in rows:
        if len(cells) != width:
            if any(cells[width:]):
                raise InputError(
                    f"{file}, line {line}: more cells than the header has; "
                    "put quotes around a value that holds the separator"
                )
            cells += [""] * (width - len(cells))
        values = [cells[index] for index in indices]
        # Concatenated files repeat their header.
        if values[0].casefold() != columns[0] or _normalise_header(values) != columns:
            yield line, values


def _to_frame(rows: Rows, columns: Sequence[Any], file: Path, max_rows: int) -> pd.DataFrame:
    chunks, row_count = [], 0
    while chunk := dict(islice(rows, CHUNK_ROWS)):
        if (row_count := row_count + len(chunk)) > max_rows:
            raise InputError(f"{file} has over {max_rows:,} rows, the limit")
        table = pd.DataFrame(list(chunk.values()), list(chunk), list(columns), "string[pyarrow]")
        chunks.append(strip_formula_escapes(table))
    if not chunks:
        raise InputError(f"{file} has a header but no rows")
    return pd.concat(chunks)
