"""A protocol applied to a dataset: its folds, checked for leaks."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.duplicates.between_datasets import find_duplicates_between
from ..data.sources import Source
from ..errors import InputError
from ..folds import Fold, Protocol
from ..hashing.digests import hash_values
from ..hashing.fingerprint import compute_fingerprint
from ..io import selector
from ..io.records import ProtocolRecord, SplitRecord
from ..plugins.registry import ResolvedPlugin
from .fold_names import FoldName
from .leaks import check_fold
from .sampling import ROLES, format_excluded_writers, get_validation_rows, shuffle_writers


@dataclass(frozen=True)
class Splits:
    """The folds that all methods share under one protocol."""

    manifest: pd.DataFrame  # the dataset's rows, then those of the protocol's learning data
    sources: tuple[Source, ...]
    folds: dict[str, Fold]  # by name
    protocol: ResolvedPlugin[Protocol]
    record: SplitRecord


def make_splits(
    dataset: Dataset,
    protocol: ResolvedPlugin[Protocol],
    seed: int,
    runs: int | None,
    learning_data: Dataset | None = None,
) -> Splits:
    """Apply a `protocol` to a `dataset`.

    Args:
        dataset: The tested writers' images.
        protocol: Assigns each image its role.
        seed: Determines the order of the writers and images in each run.
        runs: The run count. None selects the protocol's default, or 1 for the synthetic dataset.
        learning_data: The second dataset that the protocol learns from, if it names one.
    """
    plugin, record = protocol.plugin, protocol.to_record(ProtocolRecord)
    manifest, sources = dataset.manifest, [dataset.source]
    check_manifest = _make_duplicate_hashes_unique(manifest)
    if learning_data:
        name = f"source:{learning_data.record.name}"
        added = learning_data.manifest.assign(source=True, dataset=name)
        manifest = pd.concat([manifest, added], ignore_index=True)
        sources.append(learning_data.source)
        tested_hashes = check_manifest["hash"]
        check_manifest = _merge_copy_hashes(manifest, tested_hashes, dataset, learning_data)
        protocol_hash = hash_values(_hash_without_data_path(plugin), learning_data.record.hash)
        record = record.replace(learning_data=learning_data.record, hash=protocol_hash)
    runs = runs or (1 if dataset.synthetic else plugin.get_default_run_count())
    folds = _build_folds(check_manifest, protocol, seed, runs)

    left_out = {
        writer: reason
        for fold in folds.values()
        for writer, reason in fold.excluded_writers.items()
    }
    if left_out:
        logging.getLogger("bench").warning(
            "%s: %s", protocol.label, format_excluded_writers(left_out)
        )
    preprocessing_hash = hash_values(manifest["hash"].tolist())
    if (manifest["part"] != "").any():  # a protocol may split by the directories train and test
        preprocessing_hash = hash_values(preprocessing_hash, manifest["part"].tolist())
    shared = SplitRecord(
        dataset=dataset.record,
        protocol=record,
        seed=seed,
        excluded_writers=left_out,
        preprocessing_hash=preprocessing_hash,
        pairs=plugin.pairs,
        folds_per_run=min(Counter(FoldName.parse(name).run for name in folds).values()),
    )
    return Splits(manifest, tuple(sources), folds, protocol, shared)


def _make_duplicate_hashes_unique(manifest: pd.DataFrame) -> pd.DataFrame:
    """Give each duplicate retained by `--keep-copies` a distinct hash, for the leak checks."""
    repeats = manifest.groupby("hash").cumcount()
    return manifest.assign(hash=manifest["hash"] + repeats.astype(str).where(repeats > 0, ""))


def _merge_copy_hashes(
    manifest: pd.DataFrame, tested_hashes: pd.Series, tested: Dataset, other: Dataset
) -> pd.DataFrame:
    """Give each copy of a tested image that image's hash, for the leak checks."""
    if tested.image_metadata is None or other.image_metadata is None:
        return manifest
    thumbnails = np.concatenate(
        [tested.image_metadata["thumbnail"], other.image_metadata["thumbnail"]]
    )
    originals, copies = find_duplicates_between(
        (tested.source, other.source), manifest, thumbnails
    ).T
    hashes = np.array([*tested_hashes, *other.manifest["hash"]], object)
    hashes[copies] = hashes[originals]
    return manifest.assign(hash=hashes)


def _hash_without_data_path(protocol: Protocol) -> str:
    """Hash `protocol` without the learning data's path, since that data is hashed by content."""
    data_path = protocol.learning_data()
    path_parameters = [
        key
        for key, value in selector.get_parameter_values(protocol).items()
        if str(value) == data_path
    ]
    return compute_fingerprint(replace(protocol, **dict.fromkeys(path_parameters, "")))


def _build_folds(
    manifest: pd.DataFrame, protocol: ResolvedPlugin[Protocol], seed: int, runs: int
) -> dict[str, Fold]:
    folds: dict[str, Fold] = {}
    for run in range(1, runs + 1):
        writers = shuffle_writers(manifest[~manifest["source"]], seed, run)
        source_writers = shuffle_writers(manifest[manifest["source"]], seed, run)
        for fold in protocol.plugin.folds(writers, source_writers):
            name = str(FoldName.from_run(run, fold.direction))
            if name in folds or not name.replace("-", "").isalnum():
                raise InputError(
                    f"{protocol.label} needs a unique alphanumeric direction per fold, not {name!r}"
                )
            fold = _set_pairs(fold, protocol.plugin.pairs)
            fold_label = f"{name} of {protocol.label}"
            check_fold(manifest, fold, protocol.plugin.unseen_writers, fold_label)
            folds[name] = fold
    if not folds:
        raise InputError(f"{protocol.label} gives no folds")
    return folds


def _set_pairs(fold: Fold, pairs: bool) -> Fold:
    validation = fold.validation and replace(fold.validation, pairs=pairs)
    return replace(fold, pairs=pairs, validation=validation)


def get_enrolment_size(manifest: pd.DataFrame, fold: Fold) -> tuple[int, int]:
    """Return the median reference count per writer of `fold`, and its negative writer count."""
    references = manifest.loc[sorted(set(fold.references)), "writer"].value_counts()
    negative_writers = manifest.loc[list(fold.negatives), ["source", "writer"]].drop_duplicates()
    includes_claimed_writer = not set(fold.references).isdisjoint(fold.negatives)
    return 1 if fold.pairs else round(references.median()), len(
        negative_writers
    ) - includes_claimed_writer


def build_split_table(manifest: pd.DataFrame, fold: Fold) -> pd.DataFrame:
    """Build the content of split.csv: one row per image and role in `fold`."""
    columns = ["dataset", "path", "writer", "kind"]
    rows = (fold.learn, get_validation_rows(fold), fold.references, fold.negatives, fold.queries)
    parts = [
        manifest.loc[sorted(set(role_rows)), columns].assign(role=role)
        for role, role_rows in zip(ROLES, rows, strict=True)
    ]
    return pd.concat(parts, ignore_index=True)
