"""How much a form, a photo or a poor scanner adds to a method's error."""

from collections.abc import Sequence
from typing import Literal, get_args, override

from bench.folds import Corruption, Protocol, ProtocolGroup, RunInfo
from bench.interfaces import PositiveInt

from .wd import WriterDependent
from .wi import WriterIndependent


class Robustness(ProtocolGroup):
    """The protocol `base` with clean queries, and once per query corruption."""

    base: Literal["wd", "wi"] = "wd"
    references: PositiveInt = 10

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Protocol]:
        base = WriterDependent if self.base == "wd" else WriterIndependent
        corruptions = (None, *get_args(Corruption))
        return [base(references=self.references, spoil=corruption) for corruption in corruptions]
