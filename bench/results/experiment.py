"""The directory of one dataset, protocol, method and seed, each at one version."""

import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

from ..hashing.digests import hash_values
from ..io import files
from ..io.records import VerifierRecord
from . import compact_file
from .fold_files import LOG_FILE, get_score_file_name, read_log, read_split_summary, read_verifiers
from .labels import strip_absolute_paths
from .migrations import CURRENT_FORMAT, migrate_experiment, migrate_verifier
from .records import ExperimentRecord, FoldLog, VerifierRequest
from .stored_folds import CompactFold, ScoredFold, StoredFold
from .versions import compute_experiment_id, find_newest_versions

EXPERIMENT_FILE = "experiment.json"


@dataclass(frozen=True)
class Experiment:
    """An experiment's directory, which need not exist yet, and its record."""

    directory: Path
    record: ExperimentRecord

    @classmethod
    def from_record(cls, results_directory: Path, record: ExperimentRecord) -> Self:
        """Locate the experiment of `record` in `results_directory` by its id, under any name."""
        suffix = compute_experiment_id(record)
        name = "_".join([*(files.make_slug(part.name) for part in record.parts), suffix])
        existing = results_directory.glob(f"[!.]*_{suffix}")
        return cls(min(existing, default=results_directory / name), record)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the dataset, the protocol and the method."""
        return tuple(part.label for part in self.record.parts)

    @cached_property
    def _compact_folds(self) -> list[CompactFold]:
        file = self.directory / compact_file.COMPACT_FILE
        return compact_file.read_folds(file, self.record) if file.exists() else []

    def _list_fold_directories(self) -> list[Path]:
        return sorted(path.parent for path in self.directory.glob(f"[!.]*/{LOG_FILE}"))

    @property
    def has_folds(self) -> bool:
        """Whether any fold is finished."""
        is_compact = (self.directory / compact_file.COMPACT_FILE).exists()
        return is_compact or bool(self._list_fold_directories())

    def read_logs(self) -> dict[str, FoldLog]:
        """Read the log of each finished fold, keyed by fold name."""
        logs = {fold.name: fold.log for fold in self._compact_folds}
        return logs | {path.name: read_log(path) for path in self._list_fold_directories()}

    def read_verifiers(self) -> list[VerifierRecord]:
        """Read the record of each verifier in each finished fold."""
        stored = (read_verifiers(path).values() for path in self._list_fold_directories())
        return [*(fold.verifier for fold in self._compact_folds), *chain(*stored)]

    def has_result(self, fold_name: str, verifier: VerifierRecord) -> bool:
        """Return whether the fold `fold_name` has a stored result of `verifier`."""
        key = fold_name, verifier.label, verifier.hash
        has_scores = (self.directory / fold_name / get_score_file_name(verifier)).exists()
        return has_scores or any(fold.key == key for fold in self._compact_folds)

    def read_folds(self) -> list[StoredFold]:
        """Read one result per fold and verifier. Scores take precedence over compact results."""
        folds: list[StoredFold] = list(self._compact_folds)
        for directory in self._list_fold_directories():
            log, summary = read_log(directory), read_split_summary(directory)
            folds += [
                ScoredFold(
                    seed=self.record.seed,
                    name=directory.name,
                    verifier=verifier,
                    log=log,
                    split=hash_values(self.record.dataset.hash, summary.digest),
                    writers=summary.writers,
                    file=file,
                    split_summary=summary,
                )
                for file, verifier in read_verifiers(directory).items()
            ]
        by_key = {f.key: replace(f, verifier=migrate_verifier(f.verifier)) for f in folds}
        return [by_key[key] for key in sorted(by_key)]

    def declare_version(self, verifiers: Sequence[VerifierRecord]) -> None:
        """Write experiment.json, which marks this version and `verifiers` as the newest.

        The file is not rewritten if only its timestamps would change and it is already the newest.
        """
        file, now = self.directory / EXPERIMENT_FILE, time.time()
        hashes = {verifier.label: verifier.hash for verifier in verifiers}
        requests = {
            v.label: VerifierRequest(name=v.name, code_hash=v.code_hash, declared_at=now)
            for v in verifiers
        }
        record = self.record.replace(
            format=CURRENT_FORMAT, command=_format_command_line(), verifiers=hashes, declared_at=now
        )
        is_unchanged, stored_requests = False, {}
        if file.exists():
            stored = _read_record(file)
            preserved = stored.model_dump(include={"command", "selections"}, exclude_unset=True)
            record = record.replace(**preserved, verifiers=stored.verifiers | hashes)
            old, new = (
                stored.as_stored(),
                record.replace(declared_at=stored.declared_at).as_stored(),
            )
            is_unchanged, stored_requests = (
                hash_values(old | new) == hash_values(old),
                stored.verifier_requests,
            )
        if not is_unchanged or not self._is_newest(record.replace(verifier_requests=requests)):
            record = record.replace(verifier_requests=stored_requests | requests)
            self.directory.mkdir(parents=True, exist_ok=True)
            files.replace_file(file, files.encode_json(record.as_stored()))
        files.remove_stale_temporaries(self.directory)

    def _is_newest(self, record: ExperimentRecord) -> bool:
        """Return whether every version in `record` is the newest in the results directory."""
        newest = find_newest_versions(
            other.record for other in read_experiments(self.directory.parent)
        )
        return find_newest_versions([record]).items() <= newest.items()


def _format_command_line() -> str:
    return shlex.join([Path(sys.argv[0]).name, *map(strip_absolute_paths, sys.argv[1:])])


def _read_record(file: Path) -> ExperimentRecord:
    return migrate_experiment(files.read_json(file), file)


def read_experiments(results_directory: Path) -> list[Experiment]:
    """Read every experiment in `results_directory`."""
    paths = sorted(results_directory.glob(f"[!.]*/{EXPERIMENT_FILE}"))
    return [Experiment(file.parent, _read_record(file)) for file in paths]
