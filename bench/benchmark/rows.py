"""What a row of the benchmark states about itself: its trials, training data and authorship."""

import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from ..io.records import StoredRecord
from ..results.records import ExperimentRecord
from .trials import DATA_DIRECTORY, FoldDigests


class BenchmarkRecord(StoredRecord):
    """The key `benchmark` of experiment.json. A run writes it after checking the trials."""

    name: str
    digests: FoldDigests
    training_data: str | None = None  # all data besides the learning writers; None if undeclared
    shipped: bool = False

    @classmethod
    def from_experiment(cls, experiment: ExperimentRecord) -> Self | None:
        """Return the record in `experiment`, or None if it is not part of the benchmark."""
        stored = (experiment.model_extra or {}).get("benchmark")
        return cls.model_validate(stored) if stored else None


@dataclass(frozen=True)
class RowInfo:
    """The notes that a table shows beside a row of the benchmark."""

    training_data: str | None  # None if undeclared
    is_ours: bool  # the method was developed in this project
    is_shipped: bool
    title: str = ""  # a short name in place of the method's label, if that is long


@cache
def load_baseline_manifest() -> dict[str, dict[str, Any]]:
    """Return the entries of baselines.toml, by method label."""
    return tomllib.loads((DATA_DIRECTORY / "baselines.toml").read_text("utf-8"))


def get_row_info(experiment: ExperimentRecord) -> RowInfo | None:
    """Return the notes for the row of `experiment`, or None if it is not part of the benchmark."""
    if (record := BenchmarkRecord.from_experiment(experiment)) is None:
        return None
    manifest, method = load_baseline_manifest(), experiment.method
    is_ours = manifest.get(method.name, {}).get("ours", False)
    title = manifest.get(method.label, {}).get("title", "")
    return RowInfo(record.training_data, is_ours, record.shipped, title)
