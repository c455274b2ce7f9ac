"""The `sigbench.*` entry points of installed packages."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.resources import files
from pathlib import Path

from ..errors import InputError


@cache
def get_entry_points(group: str) -> dict[str, EntryPoint]:
    """Return the entry points of `sigbench.<group>`, by name."""
    entries: dict[str, EntryPoint] = {}
    for entry in sorted(entry_points(group=f"sigbench.{group}"), key=lambda entry: entry.name):
        if entries.setdefault(entry.name, entry).value != entry.value:
            raise InputError(
                f"two installed packages register {entry.name!r}: {entry.value} and "
                f"{entries[entry.name].value}; uninstall or rename one"
            )
    return entries


def find_study_files() -> dict[str, Path]:
    """Return the TOML file of each installed study, by name."""
    directories = [Path(str(files(entry.load()))) for entry in get_entry_points("studies").values()]
    return {file.stem: file for each in directories for file in sorted(each.glob("*.toml"))}
