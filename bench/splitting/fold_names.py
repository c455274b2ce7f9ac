"""Fold names: `run01`, or `run01-forward` if a run has several folds."""

import re
from typing import NamedTuple, Self, override


class FoldName(NamedTuple):
    """The two parts of a fold's name."""

    run: str
    direction: str

    @classmethod
    def from_run(cls, run: int, direction: str) -> Self:
        """Build the name of the fold with `direction` in the 1-based `run`."""
        return cls(f"run{run:02}", direction)

    @classmethod
    def parse(cls, name: str) -> Self:
        """Split `name`. A name in another format, from a score file, is a separate run."""
        match = re.fullmatch(r"(.*?run\d+)-(.+)", name)
        return cls(match[1], match[2]) if match else cls(name, "")

    @override
    def __str__(self) -> str:
        return f"{self.run}-{self.direction}" if self.direction else self.run
