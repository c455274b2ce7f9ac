"""Reading the sheets of an .xlsx workbook as rows of text, with size limits."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError

MAX_UNPACKED_BYTES = 2**29  # a full sheet of five columns takes about half of this
MAX_SHEET_ROWS = 2**20  # Excel's own limit
MAX_SHEET_CELLS = 20_000_000  # counting the empty ones to the left of a row's last cell
type Rows = Iterator[tuple[int, list[str]]]  # the line number and cells of each non-empty row


def read_sheets(file: Path) -> list[Rows]:
    """Return a lazy row iterator for each sheet of the workbook `file`."""
    import openpyxl

    content = io.BytesIO(file.read_bytes())
    with _convert_parse_errors(file):
        with zipfile.ZipFile(content) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise _make_limit_error(file, f"{MAX_UNPACKED_BYTES // 2**20} MiB when unpacked")
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs write wrong ones, which would truncate the rows
    return [_iter_rows(sheet.iter_rows(values_only=True), file) for sheet in workbook.worksheets]


def _iter_rows(sheet: Iterable[Sequence[object]], file: Path) -> Rows:
    cell_count = 0
    with _convert_parse_errors(file):
        for line, values in enumerate(sheet, 1):
            if line > MAX_SHEET_ROWS:
                raise _make_limit_error(file, f"{MAX_SHEET_ROWS:,} rows in a sheet")
            if (cell_count := cell_count + len(values)) > MAX_SHEET_CELLS:
                raise _make_limit_error(file, f"{MAX_SHEET_CELLS:,} cells in a sheet")
            cells = ["" if value is None else str(value).strip() for value in values]
            if any(cells):
                yield line, cells


def _make_limit_error(file: Path, limit: str) -> InputError:
    return InputError(f"{file} is over the limit of {limit}; save the table as CSV")


@contextmanager
def _convert_parse_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the zip, XML and workbook readers raise different types
        raise InputError(f"{file} is not a workbook that can be read: {error}") from None
