"""The description of one fold's computation, and its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from ..data.images import Images
from ..data.inspection import open_images
from ..data.sources import Source
from ..folds import Fold
from ..interfaces import FloatArray, Method, StateDict, Verifier, is_process_safe
from ..io.records import InputRecord
from ..results.records import FoldLog
from ..splitting.fold_names import FoldName
from .pinned_plugin import PinnedPlugin

type ProgressCallback = Callable[[str, float], None]  # status text, and the completed fraction


@dataclass(frozen=True, eq=False)
class Job:
    """One fold, with all that is needed to schedule it, compute it in any process and store it."""

    method: PinnedPlugin[Method]
    verifiers: Sequence[PinnedPlugin[Verifier]]  # those that lack a result
    sources: tuple[Source, ...]
    manifest: pd.DataFrame
    fold: Fold
    seed: int
    device: str
    precision: str
    keep_weights: bool
    output_directory: Path  # <results>/<experiment>/<fold name>
    title: str  # identifies the job in progress and error messages
    workload_key: tuple[str, str]  # the labels of the dataset and of the method

    @property
    def fit_key(self) -> tuple[str, str, str]:
        """Equal for jobs that may share a fit, such as those of a protocol sweep."""
        return *self.workload_key, self.output_directory.name

    @property
    def run_name(self) -> str:
        """The name of the fold's run, such as `run01`."""
        return FoldName.parse(self.output_directory.name).run

    @property
    def measures_throughput(self) -> bool:
        """Whether some queries are extracted without the cache, to measure images per second."""
        return self.run_name == FoldName.from_run(1, "").run

    @cached_property
    def is_process_safe(self) -> bool:
        """False if a plugin may rely on running in the calling process."""
        verifiers = (verifier.resolved.plugin for verifier in self.verifiers)
        return all(map(is_process_safe, [self._get_feature_method(), *verifiers]))

    @cached_property
    def uses_gpu(self) -> bool:
        """Whether the method gets a CUDA device on this machine."""
        if not self._get_feature_method().uses_device:
            return False
        if self.device != "auto":
            return self.device.startswith("cuda")
        import torch

        return torch.cuda.is_available()

    @cached_property
    def max_threads(self) -> int:
        """The number of CPU threads that the method can use."""
        return 1 if self.uses_gpu else self._get_feature_method().threads

    def _get_feature_method(self) -> Method:
        return self.method.resolved.plugin.get_feature_method()

    def load_plugins(self) -> tuple[Method, list[Verifier]]:
        """Return the method and the verifiers. Raise InputError if one changed after planning."""
        return self.method.load_plugin(), [verifier.load_plugin() for verifier in self.verifiers]

    def accept_inputs(self, result: FoldResult) -> None:
        """Raise InputError if `result` read other inputs than earlier folds, in any process."""
        self.method.version.accept_inputs(result.log.observed_inputs)
        for verifier, record in zip(self.verifiers, result.verifier_inputs, strict=True):
            verifier.version.accept_inputs(record)

    def get_images(self, rows: pd.DataFrame) -> Images:
        """Return the images of `rows`, a subset of the manifest."""
        return open_images(rows, *self.sources)


def get_directory_names(sources: Sequence[Source]) -> list[str]:
    """Return the name of the root directory of each of the `sources`, or "" if it has none."""
    return [getattr(source, "root", Path()).name for source in sources]


@dataclass(frozen=True)
class FoldResult:
    """A fold that is computed, but not yet stored."""

    trials: pd.DataFrame  # writer, path, kind, and for pairs the reference
    scores: Sequence[FloatArray]  # one array per verifier of the job
    log: FoldLog
    validation_eers: list[float]  # one per verifier, if the fold has validation writers
    weights: StateDict | None  # the extractor's state, if `Job.keep_weights`
    verifier_inputs: Sequence[InputRecord | None] = ()  # one per verifier


type Outcome = FoldResult | str  # a failure is its message or traceback
