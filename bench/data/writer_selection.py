"""Writer selection by name, number or range."""

import re
from collections.abc import Collection

from natsort import natsorted

from ..errors import InputError, format_list
from .layouts.listing import fold_name, normalise_writer_name


def parse_writer_number(name: str) -> int | None:
    """Return the first number in the last component of `name`, if there is one."""
    match = re.search(r"\d+", name.rpartition("/")[2])
    return int(match[0]) if match else None


def select_writers(names: Collection[str], selection: str, option: str = "--writers ") -> list[str]:
    """Return the `names` that match a `selection` such as `1-57,60,alice`.

    A number also matches the first number in a name, so 1 selects `writer_001`. Error messages
    prefix the selection with `option`.
    """
    numbers = {name: n for name in names if (n := parse_writer_number(name)) is not None}
    selected: set[str] = set()
    for item in filter(None, map(normalise_writer_name, selection.split(","))):
        matches = [name for name in names if fold_name(name) == fold_name(item)]
        if not matches and (span := re.fullmatch(r"(\d+)(?: *- *(\d+))?", item)):
            low, high = int(span[1]), int(span[2] or span[1])
            matches = [name for name, number in numbers.items() if low <= number <= high]
        if not matches:
            raise InputError(f"{option}{item} matches none of {format_list(natsorted(names))}")
        selected.update(matches)
    return natsorted(selected)
