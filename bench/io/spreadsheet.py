"""Writing tables that are safe to open in a spreadsheet, and reading them back unchanged."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

FORMULA_PATTERN = r"'*[=+\-@\t\r]"


def to_csv(table: pd.DataFrame, decimals: int | None = None) -> str:
    """Format `table` as CSV, with numbers rounded to `decimals` if that is given.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe, even in a header.
    A path gets `./` instead, so that it still opens.
    """
    safe = table.copy(deep=False)
    for index, (name, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            cells = column.to_numpy(object, na_value="")
            if (escaped := _escape_formulas(cells, "./" if name == "path" else "'")) != [*cells]:
                safe.isetitem(index, np.array(escaped, object))
    header = _escape_formulas(table.columns, "'")
    number_format = None if decimals is None else f"%.{decimals}f"
    return safe.to_csv(header=header, index=False, float_format=number_format, lineterminator="\n")


def _escape_formulas(cells: Iterable[object], prefix: str) -> list[str]:
    is_formula = re.compile(FORMULA_PATTERN).match
    return [prefix + text if is_formula(text) else text for text in map(str, cells)]


def strip_formula_escapes(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the apostrophes that `to_csv` adds from a `table` of text."""
    result = table.copy(deep=False)
    for name, column in table.items():
        if column.str.startswith("'").any():
            result[name] = column.str.replace(rf"^'({FORMULA_PATTERN})", r"\1", regex=True)
    return result


def normalise_path(path: str) -> str:
    """Return a user-typed `path` with forward slashes and no leading `./`."""
    return re.sub(r"^(\./)+", "", path.replace("\\", "/"))
