"""One verifier's result in one fold, stored as scores or as metrics only."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import override

import numpy as np
import pandas as pd

from ..errors import InputError
from ..interfaces import FloatArray
from ..io.records import VerifierRecord
from ..runtime.pool import process_map
from ..splitting.fold_names import FoldName
from ..stats.bootstrap import resample_eer
from ..stats.intervals import FoldEer
from ..stats.metrics import FoldMetrics, compute_fold_metrics, select_trials
from .fold_files import (
    SplitSummary,
    count_queries,
    make_corrupt_split_error,
    read_metric_columns,
    read_score_file,
)
from .records import FoldLog


@dataclass(frozen=True)
class StoredFold(ABC):
    """The fields and metrics that both stored forms provide."""

    seed: int
    name: str
    verifier: VerifierRecord
    log: FoldLog
    split: str  # equal for folds with the same data, references and queries
    writers: frozenset[str]  # the claimed writers, or a selection of them

    @property
    def key(self) -> tuple[str, str, str]:
        """The key that is unique within its experiment."""
        return self.name, self.verifier.label, self.verifier.hash

    @property
    def pairing_key(self) -> tuple[int, str, str]:
        """The key shared with other systems' results on identical trials."""
        return self.seed, self.name, self.split

    @property
    def direction(self) -> str:
        """The name part that is unique within its run."""
        return FoldName.parse(self.name).direction

    @property
    def run(self) -> tuple[int, str]:
        """The seed and the run's name."""
        return self.seed, FoldName.parse(self.name).run

    @cached_property
    def metrics(self) -> FoldMetrics:
        """The metrics of the trials that claim `writers`."""
        return self._load_metrics()

    def get_eer(self, metric: str) -> FoldEer:
        """Return `metric`, which is "eer" or "eer_random", with its bootstrap draws."""
        if metric == "eer":
            return self.metrics.eer
        value = self.metrics.values["eer_random"]
        return replace(self.metrics.eer, value=value, draws=self._random_draws)

    @cached_property
    def _random_draws(self) -> FloatArray:
        return self._load_random_draws()

    @abstractmethod
    def _load_metrics(self) -> FoldMetrics: ...

    @abstractmethod
    def _load_random_draws(self) -> FloatArray: ...


@dataclass(frozen=True)
class ScoredFold(StoredFold):
    """A fold with its scores."""

    file: Path
    split_summary: SplitSummary  # of the entire fold, regardless of `writers`

    def read_scores(self) -> pd.DataFrame:
        """Read the trials that claim `writers`."""
        return self._select_writers(read_score_file(self.file))

    def read_metric_columns(self) -> pd.DataFrame:
        """Read the same trials faster. Only the columns writer, kind and score are guaranteed."""
        return self._select_writers(read_metric_columns(self.file))

    def _select_writers(self, scores: pd.DataFrame) -> pd.DataFrame:
        if count_queries(scores) != self.split_summary.query_count:
            raise make_corrupt_split_error(self.file.parents[1])
        if self.writers == self.split_summary.writers:
            return scores
        return scores[scores["writer"].isin(self.writers)]

    @override
    def _load_metrics(self) -> FoldMetrics:
        threshold, are_ratios = self.verifier.threshold, self.verifier.log_likelihood_ratios
        return compute_fold_metrics(self.read_metric_columns(), threshold, self.run, are_ratios)

    @override
    def _load_random_draws(self) -> FloatArray:
        return resample_eer(*select_trials(self.read_metric_columns(), "random"))


def compute_metrics(folds: Iterable[StoredFold]) -> None:
    """Compute and cache, in parallel, the `metrics` of the `folds` that have scores."""
    scored = [f for f in folds if isinstance(f, ScoredFold) and "metrics" not in vars(f)]
    # Epoch logs are dropped to reduce the pickling cost.
    payloads = [replace(fold, log=fold.log.replace(epochs=[])) for fold in scored]
    for fold, metrics in zip(
        scored, process_map(attrgetter("metrics"), payloads, 0.02), strict=True
    ):
        vars(fold)["metrics"] = metrics  # fills the cached_property


@dataclass(frozen=True)
class CompactFold(StoredFold):
    """A fold reduced to its metrics by `bench compact`."""

    views: Sequence[FoldMetrics]  # for all writers, then for each writer selection
    random_draws: FloatArray  # for all writers only

    @override
    def _load_random_draws(self) -> FloatArray:
        has_all_writers = self.writers == self.views[0].writer_eer.keys()
        return self.random_draws if has_all_writers else np.full_like(self.random_draws, np.nan)

    @override
    def _load_metrics(self) -> FoldMetrics:
        for view in self.views:
            if view.writer_eer.keys() == self.writers:
                return view
        raise InputError(
            "these results are compact, and hold no metrics for that writer selection; "
            "give the same --writers to `bench compact`, on results that have their scores"
        )
