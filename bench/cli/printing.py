"""Output helpers of the commands. User-supplied text is never interpreted as markup."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ..io.text import replace_control_characters


def print_output(text: str = "") -> None:
    """Print `text` to stdout, with control characters replaced."""
    print(replace_control_characters(text))


def print_error(text: str) -> None:
    """Print `text` to stderr as an error."""
    print(replace_control_characters(f"error: {text}"), file=sys.stderr)


def print_columns(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print `rows` in aligned columns, each prefixed with `indent`."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_output(indent + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def print_json(result: Any) -> None:
    """Print a dataclass `result`, with null for NaN."""

    def replace_nan(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in pairs}

    print(json.dumps(dataclasses.asdict(result, dict_factory=replace_nan), indent=1))
