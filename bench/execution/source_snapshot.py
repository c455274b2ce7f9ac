"""A copy of the user's plugin files and study in the results, for reproduction."""

from collections.abc import Iterable
from pathlib import Path

from ..interfaces import Plugin
from ..io import files
from ..io.tables import read_text
from ..plugins.plugin_files import find_plugin_sources
from ..results.labels import strip_absolute_paths

SNAPSHOT_DIRECTORY = "code"


def write_source_snapshot(directory: Path, plugins: Iterable[Plugin], study: Path | None) -> None:
    """Copy the files of `plugins`, and the `study` file, into an experiment's `directory`."""
    contents = {
        name: file.read_bytes() for p in plugins for name, file in find_plugin_sources(p).items()
    }
    if study:
        contents[study.name] = strip_absolute_paths(read_text(study)).encode()
    for name, content in contents.items():
        copy = directory / SNAPSHOT_DIRECTORY / name
        if not copy.is_file() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            files.replace_file(copy, content)
