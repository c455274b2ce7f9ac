"""The installed plugins and studies, for `bench list`."""

import tomllib
from dataclasses import MISSING, dataclass
from typing import Any

from ..io import selector
from .entry_points import find_study_files, get_entry_points


@dataclass(frozen=True)
class Listed:
    """One installed plugin or study."""

    kind: str  # methods, verifiers, protocols or studies
    name: str
    summary: str
    defaults: dict[str, Any]  # "?" for a required parameter


def list_plugins() -> list[Listed]:
    """List every registered method, verifier, protocol and study."""
    entries = []
    for kind in ("methods", "verifiers", "protocols"):
        for name, entry in get_entry_points(kind).items():
            cls = entry.load()
            summary = (cls.__doc__ or "").partition("\n")[0]
            defaults = {
                key: "?" if value is MISSING else value
                for key, value in selector.get_defaults(cls).items()
            }
            entries.append(Listed(kind, name, summary, defaults))
    for name, file in find_study_files().items():
        description = tomllib.loads(file.read_text("utf-8")).get("description", "")
        entries.append(Listed("studies", name, description, {}))
    return entries
