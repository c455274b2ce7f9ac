"""Tables as Markdown, LaTeX, HTML and terminal output. Every cell is escaped here."""

import base64
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import jinja2
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from bench.io.text import replace_control_characters
from bench.reports.table import DASH, RUNS_NOTE, Cell, Table

from .views import get_segments

MAX_TEXT_WIDTH = 20  # characters per terminal column, before a table is split
# Brackets and underscores are escaped only where they are markup, to keep labels readable.
MARKDOWN_SPECIAL = re.compile(r"[\\`*|~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|#(?=\W*$)")
LATEX_ESCAPES = {
    **{character: "\\" + character for character in "{}$&#_%"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after \\ these two would be read as its arguments
    "*": "{*}",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    DASH: "--",
}


def _to_single_line(text: str) -> str:
    return re.sub(r"[\n\t]", " ", replace_control_characters(text))


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally."""
    text = _to_single_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return MARKDOWN_SPECIAL.sub(lambda match: "\\" + match[0], text)


def escape_latex(text: str) -> str:
    """Escape `text` so that LaTeX renders it literally. The source of a LatexText is retained."""
    return "".join(
        "{" + part + "}" if is_latex else _escape_latex_characters(part)
        for part, is_latex in get_segments(text)
    )


def _escape_latex_characters(text: str) -> str:
    escaped = (
        "-{}" if text[n : n + 2] == "--" else LATEX_ESCAPES.get(character, character)
        for n, character in enumerate(_to_single_line(text))
    )
    return "".join(escaped)


def _format_latex_cell(table: Table, cell: str, column: int) -> str:
    """Escape `cell`. Numbers get a minus sign, and marks in a wide table take no width."""
    if column < table.text_column_count:
        return escape_latex(cell)
    if table.is_wide and isinstance(cell, Cell) and cell.marks:
        number, marks = map(escape_latex, (cell.partition(" ")[0], "".join(cell.marks)))
        return rf"{number}\rlap{{\textsuperscript{{{marks}}}}}"
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", escape_latex(cell))


def render_markdown(tables: Sequence[Table]) -> str:
    """Render `tables` as Markdown, each with its title and notes."""
    blocks = []
    for table in tables:
        rule = ["---" if n < table.text_column_count else "--:" for n in range(len(table.header))]
        header, rows = [*map(escape_markdown, table.header)], []
        for index, row in enumerate(table.get_padded_rows()):
            if subheading := table.get_subheading(index):
                rows.append([f"*{escape_markdown(subheading)}*", *[""] * (len(header) - 1)])
            rows.append([*map(escape_markdown, row)])
        blocks += [
            f"## {escape_markdown(table.title)}",
            "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]),
            "\n".join(f"    {_to_single_line(command)}" for command in table.commands),
            "\n".join(f"- {escape_markdown(note)}" for note in table.notes),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


@cache
def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=name.startswith("report.html"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        block_start_string="<%",  # braces belong to LaTeX and CSS
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
    )
    environment.filters["tex"] = escape_latex
    environment.globals["format_latex_cell"] = _format_latex_cell
    environment.filters["straight_quotes"] = lambda text: text.replace("'", r"\textquotesingle{}")
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(name)


def render_latex(tables: Sequence[Table], document: bool) -> str:
    """Render `tables` as booktabs/graphicx floats, with a preamble if `document` is true."""
    printed = [table.to_print_layout() for table in tables]
    return _load_template("report.tex.jinja").render(tables=printed, document=document)


def render_html(
    sections: Sequence[tuple[str, Sequence[Table], Sequence[tuple[str, bytes]]]],
) -> str:
    """Render a self-contained page. Each of `sections` is a title, tables and SVG plots."""
    filled = [section for section in sections if section[1] or section[2]]
    numbers: dict[str, int] = {}

    def number_notes(table: Table) -> tuple[list[tuple[int, str]], list[int]]:
        """Return the notes of `table` that are new on the page, and the numbers of the others."""
        parts = (part.strip() for note in table.notes for part in note.partition(RUNS_NOTE))
        notes, known_count = [*dict.fromkeys(filter(None, parts))], len(numbers)
        numbered = sorted((numbers.setdefault(note, len(numbers) + 1), note) for note in notes)
        repeated = [number for number, _ in numbered if number <= known_count]
        return numbered[len(repeated) :], repeated

    page = _load_template("report.html.jinja").render(sections=filled, number_notes=number_notes)
    return replace_control_characters(page)


def _split_to_width(table: Table, width: int) -> list[Table]:
    """Split `table` between its column groups, so that each part fits `width` characters."""
    groups = [columns for group, columns in table.get_column_groups() if group]
    lines = [table.get_column_labels(), *table.get_padded_rows()]
    widths = [min(max(map(len, column)), MAX_TEXT_WIDTH) + 2 for column in zip(*lines, strict=True)]
    if len(groups) < 2 or sum(widths) <= width:
        return [table]
    last = [table.header[index] for index in groups[-1]]
    others = [table.header[index] for columns in groups[:-1] for index in columns]
    first_parts = _split_to_width(replace(table.drop_columns(last), notes=()), width)
    return [*first_parts, table.drop_columns(others)]


def print_tables(tables: Sequence[Table]) -> None:
    """Print `tables`: aligned if stdout is a terminal, otherwise as Markdown."""
    if not sys.stdout.isatty():
        print(render_markdown(tables), end="")
        return
    console = Console()
    for table in (part for whole in tables for part in _split_to_width(whole, console.width)):
        grid = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        header = [*map(_to_single_line, table.get_column_labels())]
        for group, columns in table.get_column_groups():
            header[columns.start] = "\n".join(
                [*_to_single_line(group).split(), header[columns.start]]
            )
        for index, name in enumerate(header):
            is_text = index < table.text_column_count
            alignment: JustifyMethod = "left" if is_text else "right"
            no_wrap = table.is_wide and not is_text
            grid.add_column(Text(name), justify=alignment, overflow="fold", no_wrap=no_wrap)
        for index, row in enumerate(table.get_padded_rows()):
            if subheading := table.get_subheading(index):
                grid.add_row(Text(subheading, "bold italic"))
            grid.add_row(*(Text(_to_single_line(cell)) for cell in row))
        console.print(Text(_to_single_line(table.title), "bold"), grid, sep="")
        for note in table.notes:
            console.print(Text(_to_single_line(note), "dim"))
        console.print()
