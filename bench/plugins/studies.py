"""Study files: a TOML list of experiments."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from ..errors import InputError, make_unknown_name_error
from ..io.tables import read_text
from . import registry
from .entry_points import find_study_files


class StudyEntry(BaseModel):
    """An `[[experiment]]` table: every method under every protocol."""

    model_config = ConfigDict(extra="forbid")

    methods: list[str] = Field(min_length=1)
    protocols: list[str] = Field(min_length=1)
    verifiers: list[str] = []  # if empty, each method uses its default

    def resolve_paths(self, directory: Path) -> StudyEntry:
        """Return a copy whose relative paths are resolved against `directory`."""
        return StudyEntry(
            methods=[
                registry.resolve_relative_paths("method", text, directory) for text in self.methods
            ],
            protocols=[
                registry.resolve_relative_paths("protocol", text, directory)
                for text in self.protocols
            ],
            verifiers=[
                registry.resolve_relative_paths("verifier", text, directory)
                for text in self.verifiers
            ],
        )


class Study(BaseModel):
    """The content of a study file."""

    model_config = ConfigDict(extra="forbid")

    description: str = ""
    experiment: list[StudyEntry] = Field(min_length=1)
    runs: PositiveInt | None = None
    data: list[str] = []
    writers: str | None = None
    keep_copies: bool = False
    opposite_hand: bool = False
    report: dict[str, Any] = {}  # for `bench report --study`

    @field_validator("data", mode="before")
    @classmethod
    def _wrap_in_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


def read_toml(file: Path) -> dict[str, Any]:
    """Parse a TOML `file`. Raise InputError if it is malformed."""
    try:
        return tomllib.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not TOML: {error}") from None


def format_validation_error(error: ValidationError) -> str:
    """Format `error` as `key: message` for each invalid key."""
    return "; ".join(
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
    )


def load_study(name: str | Path) -> Study:
    """Load the installed study `name`, or else the file at that path."""
    studies = find_study_files()
    file = studies.get(str(name), Path(name))
    if not file.is_file():
        if file.suffix:
            raise InputError(f"no such study file: {file}")
        raise make_unknown_name_error("study", str(name), studies)
    try:
        study = Study.model_validate(read_toml(file))
    except ValidationError as error:
        raise InputError(f"{file}: {format_validation_error(error)}") from None
    entries = [entry.resolve_paths(file.parent) for entry in study.experiment]
    paths = [Path(name).expanduser() for name in study.data]
    data = [
        str(file.parent / path) if (file.parent / path).exists() else name
        for name, path in zip(study.data, paths, strict=True)
    ]
    return study.model_copy(update={"experiment": entries, "data": data})
