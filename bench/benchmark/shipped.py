"""The baselines' results in the package: one archive per dataset and method.

An archive holds a compact results directory. No code hash decides whether it is valid:
tests/protocols/test_benchmark_rows.py ties each row to its method's behaviour instead.
"""

import io
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..hashing.digests import hash_values
from ..io import files
from ..results.compaction import encode_experiment
from ..results.experiment import Experiment
from ..results.stored_folds import StoredFold
from ..results.systems import System, load_systems
from .rows import BenchmarkRecord
from .submission import Submission
from .trials import DATA_DIRECTORY, SEED, FoldDigests

ARCHIVE_DIRECTORY = DATA_DIRECTORY


def write_archive(submission: Submission) -> Path:
    """Add or replace the shipped results of `submission`, and return the archive's path."""
    fold_names = submission.fold_names[: submission.run_count]
    records = {}
    folds: dict[str, list[StoredFold]] = defaultdict(list)
    for system in submission.systems:
        label = system.experiment.protocol.label
        records[label] = system.experiment
        folds[label] += [
            replace(fold, log=fold.log.replace(epochs=[]))
            for fold in system.folds
            if fold.name in fold_names
        ]
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        for label, record in sorted(records.items()):
            benchmark = record.as_stored()["benchmark"] | {"shipped": True}
            experiment = Experiment.from_record(Path(), record.replace(benchmark=benchmark))
            for name, data in encode_experiment(experiment.record, folds[label]).items():
                member = tarfile.TarInfo(f"{experiment.directory.name}/{name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    slug, suffix = files.make_slug(submission.method), hash_values(submission.method)[:6]
    path = ARCHIVE_DIRECTORY / f"{submission.dataset}_{slug}_{suffix}.tar.xz"
    files.replace_file(path, content.getvalue())
    return path


def _read_archives(dataset: str) -> list[System]:
    systems = []
    for path in sorted(ARCHIVE_DIRECTORY.glob(f"{dataset}_*.tar.xz")):
        with tempfile.TemporaryDirectory() as directory, tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
            systems += load_systems(directory)
    return [
        replace(
            system,
            has_older_code=False,
            # The rows may come from copies with different file names, which a split key covers.
            folds=[replace(fold, split=_get_digests(system)[fold.name]) for fold in system.folds],
        )
        for system in systems
    ]


def _get_digests(system: System) -> FoldDigests:
    record = BenchmarkRecord.from_experiment(system.experiment)
    return record.digests if record else {}


def load_shipped_systems(
    systems: Sequence[System] | None, include_rerun: bool = False
) -> list[System]:
    """Return the shipped systems on the trials of `systems`, with folds that pair with theirs.

    Args:
        systems: The user's systems. Those outside the benchmark are ignored. None selects all.
        include_rerun: Also return the rows that `systems` has too.
    """
    if systems is None:
        return _read_archives("*")
    by_trials = defaultdict(list)
    for system in systems:
        if system.folds and _get_digests(system):
            by_trials[_get_trials_key(system)].append(system)
    user_labels = {system.labels for system in systems if system.folds and not include_rerun}
    shipped = [
        _align_system(system, by_trials[key])
        for dataset in sorted({group[0].experiment.dataset.name for group in by_trials.values()})
        for system in _read_archives(dataset)
        if (key := _get_trials_key(system)) in by_trials
        # Compact results have no metrics for a selection of writers.
        and system.folds[0].writers == by_trials[key][0].folds[0].writers
    ]
    return [system for system in shipped if system.labels not in user_labels]


def _get_trials_key(system: System) -> str:
    return hash_values(_get_digests(system))


def _align_system(shipped: System, user_systems: list[System]) -> System:
    """Give `shipped` the records and split keys of `user_systems`, which have its trials."""
    splits = {f.name: f.split for s in user_systems for f in s.folds if f.seed == SEED}
    user_system = user_systems[0]
    dataset, protocol, _ = user_system.experiment.parts
    return replace(
        shipped,
        experiment=shipped.experiment.replace(dataset=dataset, protocol=protocol),
        folds=[replace(fold, split=splits.get(fold.name, fold.split)) for fold in shipped.folds],
        file_labels=user_system.file_labels,
    )
