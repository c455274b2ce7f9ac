"""Reading a results directory: the newest version of each system, with its folds.

A system is one method and one verifier on one dataset under one protocol.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..data.writer_selection import select_writers
from ..errors import InputError
from ..io.records import PluginRecord, VerifierRecord
from ..stats.intervals import Change, estimate_eer_change
from ..stats.metrics import summarise_folds
from .experiment import Experiment, read_experiments
from .labels import PathRemover, normalise_labels, strip_hash_suffix
from .migrations import infer_verifier_hash, select_newest_split
from .records import ExperimentRecord
from .stored_folds import ScoredFold, StoredFold
from .versions import VersionKey, compute_version, find_newest_versions, get_row_key

# If these agree in every fold, two systems have equal scores up to rounding.
FINGERPRINT_METRICS = ("eer", "eer_random", "auc", "eer_threshold")


@dataclass(frozen=True)
class System:
    """The newest version of a system, with its folds from all seeds and runs."""

    experiment: ExperimentRecord
    verifier: VerifierRecord
    folds: list[StoredFold]  # of complete runs; empty if the method declined or has not finished
    older_version_count: int = 0
    unfinished_run_count: int = 0
    has_older_code: bool = False  # its method or verifier has been run with newer code since
    is_selected_on_validation: bool = (
        False  # each fold uses the setting with the best validation EER
    )
    # The dataset and protocol labels in file names. Of several datasets with one name, the newest
    # has no hash suffix, so that a paper always includes the current table.
    file_labels: tuple[str, str] = ("", "")
    directory: Path = Path()  # of `experiment`

    @property
    def labels(self) -> tuple[str, str, str, str]:
        """The labels of the dataset, the protocol, the method and the verifier."""
        dataset, protocol, method = self.experiment.parts
        return dataset.label, protocol.label, method.label, self.verifier.label

    @property
    def run_count(self) -> int:
        """The number of complete runs."""
        return len({fold.run for fold in self.folds})

    @cached_property
    def summary(self) -> dict[str, float]:
        """Each metric's mean over the folds, and the EER's interval."""
        return summarise_folds([fold.metrics for fold in self.folds])

    @property
    def primary_metric(self) -> str:
        """The metric to rank by: eer, or eer_random if there are no skilled forgeries."""
        return "eer_random" if np.isnan(self.summary["eer"]) else "eer"

    def pair_folds(self, other: System) -> list[tuple[StoredFold, StoredFold]]:
        """Pair each fold with the fold of `other` that has identical trials, if any."""
        other_folds = {fold.pairing_key: fold for fold in other.folds}
        return [
            (fold, other_folds[fold.pairing_key])
            for fold in self.folds
            if fold.pairing_key in other_folds
        ]

    def estimate_change_to(
        self, other: System, metric: str = "", other_candidate_count: int = 0
    ) -> Change | None:
        """Return the EER of `other` minus this system's on their shared folds, or None.

        Args:
            other: The system to compare with.
            metric: "eer" or "eer_random". Defaults to the primary metric.
            other_candidate_count: The number of further candidates, if one system was the best.
        """
        metric, pairs = metric or self.primary_metric, self.pair_folds(other)
        if not pairs:
            return None
        before, after = (
            [fold.get_eer(metric) for fold in side] for side in zip(*pairs, strict=True)
        )
        change = estimate_eer_change(before, after, other_candidate_count)
        # Equal scores give a zero difference for any writers, so there is no sampling error.
        if change.value == 0 and all(_has_equal_scores(*pair) for pair in pairs):
            return Change(0, 0, 0, 1)
        return change


def _has_equal_scores(*folds: StoredFold) -> bool:
    first, second = ([fold.metrics.values[name] for name in FINGERPRINT_METRICS] for fold in folds)
    return np.allclose(first, second, rtol=1e-4, equal_nan=True)


@dataclass(frozen=True)
class _SeedExperiment:
    """One seed's experiment, and its record with the report's labels."""

    stored: Experiment
    record: ExperimentRecord


def load_systems(
    results: Sequence[str | Path] | str | Path,
    writers: str | None = None,
    only: Collection[Path] | None = None,
) -> list[System]:
    """Read the newest version of each system.

    Args:
        results: A results directory, or several to read as one.
        writers: A selection of claimed writers, such as `58-115`, to restrict the trials to.
        only: The experiment directories to include, with their floors. Defaults to all.
    """
    experiments = []
    for directory in [results] if isinstance(results, str | Path) else results:
        experiments += (found := read_experiments(Path(directory)))
        if only is None and not any(e.record.declined or e.has_folds for e in found):
            raise InputError(f"no results in {directory}; make some with `bench run`")
    remove_paths = PathRemover(experiment.record for experiment in experiments)
    records = normalise_labels([remove_paths(experiment.record) for experiment in experiments])
    rows = defaultdict(list)
    seeds = [*map(_SeedExperiment, experiments, records, strict=True)]
    selected = [seed for seed in seeds if only is None or seed.stored.directory in only]
    has_floor = {get_row_key(seed.record)[:-1] for seed in selected if seed.record.floor}
    lacks_floor = {get_row_key(seed.record)[:-1] for seed in selected} - has_floor
    selected += [s for s in seeds if s.record.floor and get_row_key(s.record)[:-1] in lacks_floor]
    for seed in selected:
        rows[get_row_key(seed.record)].append(seed)
    newest, file_labels = find_newest_versions(records), _make_file_labels(records)
    systems = [
        replace(system, file_labels=(file_labels[system.labels[0]], file_labels[system.labels[1]]))
        for versions in rows.values()
        if any(seed.record.declined or seed.stored.has_folds for seed in versions)
        for system in _build_systems(versions, newest, remove_paths)
    ]
    systems += _select_by_validation(systems)
    return _filter_writers(systems, writers) if writers else systems


def _make_file_labels(records: list[ExperimentRecord]) -> dict[str, str]:
    """Map each dataset and protocol label to its file label: the newest has no hash suffix."""
    oldest_first = sorted(records, key=lambda record: record.declared_at)
    labels = [part.label for record in oldest_first for part in record.parts[:2]]
    newest = {strip_hash_suffix(label): label for label in labels}
    return {label: label for label in labels} | {
        label: base_label for base_label, label in newest.items()
    }


def _select_newest_seeds(versions: list[_SeedExperiment]) -> tuple[list[_SeedExperiment], int]:
    """Return the seeds of the newest version, and the count of older versions with results."""
    oldest_first = sorted(versions, key=lambda seed: seed.record.declared_at)
    last = oldest_first[-1].record
    if last.external:
        # An import's version is a hash of its scores, which differ from seed to seed.
        current = [*{s.record.seed: s for s in oldest_first if s.record.external}.values()]
    else:
        current = [
            seed for seed in oldest_first if compute_version(seed.record) == compute_version(last)
        ]
    finished = {compute_version(seed.record) for seed in versions if seed.stored.has_folds}
    return current, len(finished - {compute_version(seed.record) for seed in current})


def _build_systems(
    versions: list[_SeedExperiment], newest: Mapping[VersionKey, str], remove_paths: PathRemover
) -> list[System]:
    """Build one system per verifier from the newest of a row's `versions`."""
    seeds, older_versions = _select_newest_seeds(versions)
    records = [seed.record for seed in seeds]
    record = records[-1]
    # Merged directories may repeat a fold. The newest counts, and scores precede compact results.
    stored = [fold for seed in seeds for fold in seed.stored.read_folds()]
    stored.sort(key=lambda fold: isinstance(fold, ScoredFold))
    by_verifier = defaultdict(list)
    for _, fold in sorted({(fold.seed, fold.key): fold for fold in stored}.items()):
        verifier = remove_paths(fold.verifier)
        by_verifier[verifier.label].append(replace(fold, verifier=verifier))
    if not by_verifier:
        return [System(record, VerifierRecord(name="", label="", hash=""), [], older_versions)]

    def is_older(kind: str, plugin: PluginRecord) -> bool:
        return plugin.code_hash != newest.get((kind, plugin.name), plugin.code_hash)

    systems = []
    for label, folds in by_verifier.items():
        hash = newest.get(("verifier in row", label, *get_row_key(record)))
        hash = hash or infer_verifier_hash(records, folds)
        scored = [fold for fold in folds if fold.verifier.hash == hash]
        current = select_newest_split(record, scored)
        # The directions of `wi` differ by points, so an incomplete run would bias the mean.
        fold_counts = Counter(fold.run for fold in current)
        unfinished = {run for run, count in fold_counts.items() if count < record.folds_per_run}
        verifier = (current or folds)[-1].verifier
        older = len({fold.verifier.hash for fold in folds} - {hash}) + (len(current) < len(scored))
        has_older_code = is_older("method", record.method) or (
            is_older("verifier", verifier) and not verifier.is_unhashed_release
        )
        systems.append(
            System(
                experiment=record,
                verifier=verifier,
                folds=[fold for fold in current if fold.run not in unfinished],
                older_version_count=older_versions + older,
                unfinished_run_count=len(unfinished),
                has_older_code=bool(current) and has_older_code,
                directory=seeds[-1].stored.directory,
            )
        )
    return systems


def _select_by_validation(systems: list[System]) -> list[System]:
    """Build, per method with several settings, a system of each fold's best-validated setting.

    Only settings that ran with the newest code are candidates.
    """
    settings = defaultdict(list)
    for system in sorted(systems, key=lambda system: system.labels):
        if system.folds and all(fold.verifier.validation_eer is not None for fold in system.folds):
            dataset, protocol, _, verifier = system.labels
            settings[dataset, protocol, system.experiment.method.name, verifier].append(system)

    def get_code_version(system: System) -> tuple[str, str]:
        return system.experiment.method.code_hash, system.verifier.hash

    selected = []
    for candidates in settings.values():
        newest = max(candidates, key=lambda s: (not s.has_older_code, s.experiment.declared_at))
        same_code_systems = [
            system for system in candidates if get_code_version(system) == get_code_version(newest)
        ]
        by_pairing = defaultdict(list)
        for fold in (fold for system in same_code_systems for fold in system.folds):
            by_pairing[fold.pairing_key].append(fold)
        folds = [
            min(results, key=lambda fold: fold.verifier.validation_eer or 0)
            for results in by_pairing.values()
            if len(results) == len(same_code_systems)
        ]
        if len(same_code_systems) > 1 and folds:
            first, name = same_code_systems[0], same_code_systems[0].experiment.method.name
            method = PluginRecord(name=name, label=f"{name} (chosen on validation)", hash="")
            selected.append(
                System(
                    experiment=first.experiment.replace(method=method),
                    verifier=first.verifier,
                    folds=folds,
                    has_older_code=first.has_older_code,
                    is_selected_on_validation=True,
                    file_labels=first.file_labels,
                )
            )
    return selected


def _filter_writers(systems: list[System], selection: str) -> list[System]:
    names = set().union(*(fold.writers for system in systems for fold in system.folds))
    selected = frozenset(select_writers(names, selection))
    filtered = []
    for system in systems:
        folds = [
            replace(f, writers=f.writers & selected) for f in system.folds if f.writers & selected
        ]
        if folds or not system.folds:
            filtered.append(replace(system, folds=folds))
    return filtered
