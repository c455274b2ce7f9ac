"""`bench report`"""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..errors import InputError
from ..io.files import check_writable_directory
from .options import Writers
from .printing import print_output

if TYPE_CHECKING:
    from ..reports.table import Table


def write_report(
    results: Annotated[
        list[Path] | None, Argument(help="Results directories, read as one. Default: results.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        Option("--format", help="md, csv, latex or html. Default: md, or all of them with --to."),
    ] = None,
    to: Annotated[
        Path | None, Option(help="Write every table and plot into this directory.")
    ] = None,
    writers: Writers = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Also rank single snapshots and smaller ensembles.")
    ] = False,
    study: Annotated[
        Path | None, Option(help="A TOML file whose [report] picks, orders and renames.")
    ] = None,
    pictures: Annotated[
        list[str] | None,
        Option(help="A dataset whose scans the HTML shall show beside the errors."),
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Report the shipped rows of benchmark-v1 alone.")
    ] = False,
) -> None:
    """Print the leaderboards, or write every table and plot."""
    from ..reports.render import print_tables
    from ..reports.report import FORMATS, Report, check_format

    for format in formats or ():
        check_format(format)
    if baselines and (results or writers):
        raise InputError("--baselines takes neither a results directory nor --writers")
    if to:
        check_writable_directory(to)
    report = Report(
        None if baselines else results or "results", writers, all_rows, study, pictures or ()
    )
    if to:
        print_output(f"Wrote {len(report.write(to, formats or FORMATS))} files to {to}")
    elif formats or not sys.stdout.isatty():
        print_output("\n".join(map(report.render_text, formats or ["md"])).removesuffix("\n"))
    else:
        print_tables([*map(_fit_to_terminal, report.make_main_tables(all_costs=False))])


def _fit_to_terminal(table: Table) -> Table:
    narrow = shutil.get_terminal_size().columns < 120
    return table.drop_columns([*table.optional_columns, *["Behind best"] * narrow])
