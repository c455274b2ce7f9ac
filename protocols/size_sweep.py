"""The training sizes of Table 9 in Masoudnia et al. 2019."""

from collections.abc import Sequence
from typing import override

from bench.folds import Protocol, ProtocolGroup, RunInfo

from .wd import WriterDependent


class SizeSweep(ProtocolGroup):
    """Four `wd` experiments that learn on 4, 6, 8 and 10 signatures, with 4 more references."""

    @override
    def expand_protocols(self, run: RunInfo) -> Sequence[Protocol]:
        return [WriterDependent(learn=learn, references=learn + 4) for learn in (4, 6, 8, 10)]
