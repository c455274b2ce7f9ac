"""`bench compact`: results without their scores, small enough to commit or to publish."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ..data.writer_selection import select_writers
from ..errors import InputError
from ..io import files
from . import compact_file
from .experiment import EXPERIMENT_FILE, read_experiments
from .labels import PathRemover
from .migrations import CURRENT_FORMAT
from .records import ExperimentRecord
from .stored_folds import CompactFold, StoredFold


def compact(results: str | Path, to: str | Path, writers: Sequence[str] = ()) -> list[Path]:
    """Store each fold's metrics, which give the same tables as its scores. Nothing is deleted.

    Compact results are for sharing, so they contain neither the command nor an absolute path.

    Args:
        results: The results directory to read.
        to: The results directory to write. Its existing folds are preserved.
        writers: Selections, such as `58-115`, that `bench report --writers` must support.
            The selections already stored in `to` are preserved.

    Returns:
        The directory of each written experiment.
    """
    experiments = read_experiments(Path(results))
    if not experiments:
        raise InputError(f"no results in {results}; make some with `bench run`")
    existing = {experiment.directory.name: experiment for experiment in read_experiments(Path(to))}
    selections = {writers} if isinstance(writers, str) else set(writers)
    selections.update(*(experiment.record.selections for experiment in existing.values()))
    folds = {experiment.directory.name: experiment.read_folds() for experiment in experiments}
    old_folds = {name: experiment.read_folds() for name, experiment in existing.items()}
    writer_names = set().union(
        *(fold.writers for fold in chain(*folds.values(), *old_folds.values()))
    )
    subsets = [
        frozenset(select_writers(writer_names, selection)) for selection in sorted(selections)
    ]
    remove_paths = PathRemover(experiment.record for experiment in experiments)

    contents: dict[Path, bytes] = {}
    for experiment in experiments:
        name, record = experiment.directory.name, remove_paths(experiment.record)
        if name in existing:
            folds[name] = old_folds[name] + folds[name]
            old = remove_paths(existing[name].record)
            record = record.replace(
                verifiers=old.verifiers | record.verifiers,
                verifier_requests=old.verifier_requests | record.verifier_requests,
            )
        cleaned = [replace(fold, verifier=remove_paths(fold.verifier)) for fold in folds[name]]
        encoded = encode_experiment(record.replace(selections=sorted(selections)), cleaned, subsets)
        contents |= {Path(to, name, file_name): data for file_name, data in encoded.items()}
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        files.replace_file(file, content)
    return [Path(to, name) for name in folds]


def encode_experiment(
    record: ExperimentRecord, folds: Sequence[StoredFold], subsets: Collection[frozenset[str]] = ()
) -> dict[str, bytes]:
    """Return the files of a compact experiment, by name. Of equal `folds`, the last one counts.

    `subsets` are the writer selections that get metrics of their own.
    """
    stored = record.replace(format=CURRENT_FORMAT).as_stored()
    stored.pop("command", None)
    contents = {EXPERIMENT_FILE: files.encode_json(stored)}
    if by_key := {fold.key: fold for fold in folds}:
        compact_folds = [_compact_fold(by_key[key], subsets) for key in sorted(by_key)]
        contents[compact_file.COMPACT_FILE] = compact_file.serialise_folds(compact_folds)
    return contents


def _compact_fold(fold: StoredFold, subsets: Collection[frozenset[str]]) -> CompactFold:
    writer_sets = dict.fromkeys([fold.writers, *(fold.writers & subset for subset in subsets)])
    views = [replace(fold, writers=writers).metrics for writers in writer_sets if writers]
    random_draws = fold.get_eer("eer_random").draws
    return CompactFold(
        fold.seed, fold.name, fold.verifier, fold.log, fold.split, fold.writers, views, random_draws
    )
