"""The view types of reports: stored systems with the presentation that a study's layout adds."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self, override

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from bench.benchmark.rows import RowInfo, get_row_info
from bench.results.systems import System

LABEL_COLUMNS = ("dataset", "protocol", "method", "verifier")  # the order of `System.labels`


class LatexText(str):
    """Plain text with an alternative LaTeX form. Concatenation with `+` preserves both."""

    segments: tuple[tuple[str, bool], ...]  # (text, whether it is LaTeX source)

    def __new__(cls, text: str, *segments: tuple[str, bool]) -> Self:
        instance = super().__new__(cls, text)
        instance.segments = segments
        return instance

    @override
    def __add__(self, other: str) -> LatexText:
        return LatexText(f"{self}{other}", *self.segments, *get_segments(other))

    def __radd__(self, other: str) -> LatexText:
        return LatexText(f"{other}{self}", *get_segments(other), *self.segments)


def get_segments(text: str) -> tuple[tuple[str, bool], ...]:
    """Split `text` into (text, whether it is LaTeX source) pairs."""
    return text.segments if isinstance(text, LatexText) else ((text, False),)


class RowName(BaseModel):
    """A name in a study: a string, or a table with the keys `name` and `latex`."""

    model_config = ConfigDict(extra="forbid")

    name: str = ""
    latex: str = ""

    @model_validator(mode="before")
    @classmethod
    def _convert_string(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("latex")
    @classmethod
    def _check_latex(cls, latex: str) -> str:
        if not latex.isprintable():
            raise ValueError("has a control character; in TOML, write LaTeX in single quotes")
        markup = re.sub(r"\\.", "", latex)
        if markup.count("{") != markup.count("}") or markup.count("$") % 2 or "%" in markup:
            raise ValueError("has an unbalanced brace or $, or an unescaped %")
        return latex

    def to_text(self, default: str) -> str:
        """Return the name. `default` is the plain form of a name that has only `latex`."""
        return LatexText(self.name or default, (self.latex, True)) if self.latex else self.name


@dataclass(frozen=True)
class DisplayOptions:
    """The sort index and the custom name, if any, of a method or a dataset."""

    index: int = 0
    name: str = ""  # a LatexText if the study gives a LaTeX name
    is_shared: bool = False  # the name covers several verifiers on one leaderboard


@dataclass(frozen=True)
class SystemView(System):
    """A system as a row of a report."""

    dataset_display: DisplayOptions = DisplayOptions()
    method_display: DisplayOptions = DisplayOptions()
    is_baseline: bool = False  # the other rows are compared with it
    is_hidden: bool = False  # the layout omits the row, but statements about ranks still count it

    @classmethod
    def from_system(cls, system: System) -> Self:
        """Return `system` if it is a view, else a view of it with the default presentation."""
        if isinstance(system, cls):
            return system
        return cls(**{field.name: getattr(system, field.name) for field in fields(system)})

    @cached_property
    def benchmark_info(self) -> RowInfo | None:
        """The training data and the authorship, or None outside the benchmark."""
        return get_row_info(self.experiment)

    @property
    def is_shipped(self) -> bool:
        """Whether the results come from the package, and not from a results directory."""
        return bool(self.benchmark_info and self.benchmark_info.is_shipped)

    @property
    def is_ensemble_subset(self) -> bool:
        """Whether the verifier uses only some members of an ensemble."""
        return bool(self.verifier.get_parameter("member") or self.verifier.get_parameter("members"))

    @property
    def primary_rate(self) -> float:
        """The EER that determines the rank."""
        return self.summary[self.primary_metric]

    @property
    def dataset_label(self) -> str:
        """The dataset's name with its options."""
        return self.experiment.dataset.label

    @property
    def protocol_label(self) -> str:
        """The protocol's name with its non-default parameters."""
        return self.experiment.protocol.label

    @property
    def method_label(self) -> str:
        """The method's name with its non-default parameters."""
        return self.experiment.method.label
