"""Parsing text columns as kinds, names and numbers. An error names the line and the value."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError, format_list

KIND_WORDS = {
    "genuine": ("genuine", "real", "original", "target"),
    "skilled": (
        *("skilled", "forged", "forg", "forgery", "fake", "skilled forgery"),
        *("nontarget", "non target", "impostor", "imposter"),
    ),
    "random": ("random", "random forgery"),
}
NUMBER_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
FAILURE_PATTERN = r"[+-]?[nN][aA][nN]|None"  # bob writes None where it could not score
SPREADSHEET_ERROR = r"#(?:N/A|[A-Z/0]+[!?])"


def reject_first_invalid(column: pd.Series, is_invalid: pd.Series, file: Path, hint: str) -> None:
    """Raise InputError for the first cell of `column` where `is_invalid` is True, if there is one.

    The message names the `file`, the line and the value, and ends with `hint`.
    """
    if is_invalid.any():
        line = is_invalid.idxmax()
        cell = column[column.index == line].iloc[0]
        value = f"is {cell!r}" if cell else "is missing"
        raise InputError(f"{file}, line {line}: the {column.name} {value}; {hint}")


def map_distinct_values(column: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """Apply a `function` once per distinct value in a `column`. The result is categorical."""
    codes, values = pd.factorize(column)
    results = pd.Categorical([function(value) for value in values])
    return pd.Series(results.take(codes), column.index, name=column.name)


def parse_kind(word: str) -> str | None:
    """Return the kind that `word` denotes (genuine, skilled or random), or None."""
    normalised = " ".join(word.casefold().replace("_", " ").replace("-", " ").split())
    return next((kind for kind, words in KIND_WORDS.items() if normalised in words), None)


def parse_kinds(column: pd.Series, allowed: Sequence[str], file: Path) -> pd.Series:
    """Parse each cell of `column`, from `file`, as one of the `allowed` kinds."""
    kinds = map_distinct_values(column, parse_kind)
    reject_first_invalid(column, ~kinds.isin(allowed), file, f"write one of {format_list(allowed)}")
    return kinds


def strip_number_format(text: str) -> str:
    """Remove a spreadsheet's number format from `text`: 7.0 becomes 7, and 1,024 becomes 1024."""
    formatted = re.fullmatch(r"(\d+|[1-9]\d{0,2}(?:[.,'\s]\d{3})+)(?:[.,]00?)?", text)
    return re.sub(r"\D", "", formatted[1]) if formatted else text


def parse_names(column: pd.Series, file: Path) -> pd.Series:
    """Parse a `column` of names or ids from `file`. No cell may be empty."""
    names = column.drop_duplicates()
    reject_first_invalid(names, names == "", file, "every row needs one")
    # Both forms give different writers the same name.
    is_mangled = names.str.fullmatch(rf"(?:{SPREADSHEET_ERROR}|\d(?:[.,]\d+)?E\+[1-9]\d)")
    reject_first_invalid(
        names, is_mangled, file, "a spreadsheet has replaced it; save that column as text"
    )
    return map_distinct_values(column, strip_number_format)


def parse_number(text: str) -> float | None:
    """Parse one cell's `text`. Return NaN for a failure to score, and None for a non-number."""
    normalised = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(FAILURE_PATTERN, normalised):
        return np.nan
    return float(normalised) if re.fullmatch(NUMBER_PATTERN, normalised) else None


def _replace_pattern(column: pd.Series, pattern: str, text: str) -> pd.Series:
    """Replace only if the `pattern` occurs, since replacing copies the entire column."""
    occurs = column.str.contains(pattern).any()
    return column.str.replace(pattern, text, regex=True) if occurs else column


def parse_numbers(column: pd.Series, file: Path, allow_failures: bool = False) -> pd.Series:
    """Parse a `column` from `file` as finite numbers, with one decimal mark throughout.

    With `failures`, a cell may also be nan or None, which gives NaN.
    """
    text = _replace_pattern(column, "[\N{MINUS SIGN}\N{EN DASH}]", "-")
    commas, points = (text.str.contains(mark, regex=False) for mark in ",.")
    if points.any():
        reject_first_invalid(
            column, commas, file, "use one decimal mark and no thousands separator"
        )
    has_mark, mark = commas | points, "point" if points.any() else "comma"
    # In a column that also has 950, both 1,234 and 1.234 may mean 1234.
    if text[has_mark].str.fullmatch(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+").all():
        has_integers = text[~has_mark].str.fullmatch(r"[+-]?\d+").any()
        hint = f"is that a decimal {mark}? If so add a 0 at its end, or else remove the {mark}"
        reject_first_invalid(column, has_mark & bool(has_integers), file, hint)
    text = _replace_pattern(text, ",", ".")
    hint = "every row needs a finite number"
    is_valid = text.str.fullmatch(
        f"(?:{NUMBER_PATTERN}|{FAILURE_PATTERN})" if allow_failures else NUMBER_PATTERN
    )
    reject_first_invalid(column, ~is_valid, file, hint)
    # Arrow's parser is exact, unlike pandas', so ties are preserved.
    exact = pa.array(_replace_pattern(_replace_pattern(text, r"^\+", ""), "None", "nan")).cast(
        pa.float64()
    )
    numbers = pd.Series(exact.to_numpy(zero_copy_only=False), column.index)
    reject_first_invalid(column, np.isinf(numbers), file, hint)
    return numbers
