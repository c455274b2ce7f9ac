"""Labels for reports and compact results: unique, and free of absolute paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..hashing.digests import hash_values
from ..io.records import NamedRecord, StoredRecord
from .records import ExperimentRecord
from .versions import get_learning_data_hash

# The directory prefix of an absolute path in a value, a selector, a message or a TOML string.
DIRECTORY_PREFIX = re.compile(
    r"""
    (?<![^=|\s'"(]) (?:[A-Za-z]:|~\w*)? [\\/] (?!\s)           # the root
    (?: (?:(?!,\s*\w+=|\||['"]?\s['"]?[\\/]|['"][\s,\]}]).)* [\\/] )?  # up to the last slash
    (?=[^\\/,\]\s'"])                                         # the last component
    """,
    re.VERBOSE,
)
HASH_SUFFIX_LENGTH = 6


def strip_absolute_paths(text: str) -> str:
    """Reduce each absolute path in `text` to its last component."""
    return DIRECTORY_PREFIX.sub("", text)


def strip_hash_suffix(label: str) -> str:
    """Remove the disambiguating hash suffix from `label`."""
    return re.sub(rf" #[0-9a-f]{{{HASH_SUFFIX_LENGTH}}}$", "", label)


class PathRemover:
    """Removes absolute paths from experiment records and their verifier records.

    A record can hold a file parameter verbatim. Labels of different files that differ only in
    their directories stay distinct through a hash suffix.
    """

    def __init__(self, records: Iterable[ExperimentRecord]) -> None:
        hashes: dict[str, dict[str, str]] = defaultdict(dict)  # by short label, then by label
        for record in sorted(records, key=lambda record: record.declared_at):
            labelled = {record.method.label: record.method.hash, **record.verifiers}
            if not record.protocol.learning_data:  # `normalise_labels` disambiguates those
                labelled[record.protocol.label] = record.protocol.hash
            for label, hash in labelled.items():
                hashes[strip_absolute_paths(label)][label] = hash
        self._disambiguated_labels = {
            label: f"{short} #{hash_values(label)[:HASH_SUFFIX_LENGTH]}"
            for short, by_label in hashes.items()
            for label in by_label
            if label != short and len(set(by_label.values())) > 1
        }

    def __call__[R: StoredRecord](self, record: R) -> R:
        fields = record.model_fields_set
        return record.replace(
            **{key: self._strip_paths(item) for key, item in record if key in fields}
        )

    def _strip_paths(self, value: Any) -> Any:
        if isinstance(value, StoredRecord):
            return self(value)
        if isinstance(value, dict):
            return {self._strip_paths(key): self._strip_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._strip_paths(item) for item in value]
        if isinstance(value, str):
            return self._disambiguated_labels.get(value) or strip_absolute_paths(value)
        return value


def normalise_labels(records: Sequence[ExperimentRecord]) -> list[ExperimentRecord]:
    """Relabel `records` so that each dataset and plugin has exactly one distinct label.

    A moved dataset or file takes its most recent label. Different datasets with the same name
    get a hash suffix.
    """

    def get_key(part: NamedRecord) -> tuple[str, str]:
        return part.hash, part.name

    oldest_first = sorted(records, key=lambda record: record.declared_at)
    datasets = {record.dataset.hash: record.dataset for record in oldest_first}
    protocols = {get_key(record.protocol): record.protocol for record in oldest_first}
    methods = {get_key(record.method): record.method for record in oldest_first}
    renamed = [
        record.replace(
            # `edition` determined the split, so it stays with the experiment.
            dataset=datasets[record.dataset.hash].replace(edition=record.dataset.edition),
            protocol=protocols[get_key(record.protocol)],
            method=methods[get_key(record.method)],
        )
        for record in records
    ]
    dataset_hashes, learning_hashes = defaultdict(set), defaultdict(set)  # by label
    for record in renamed:
        dataset_hashes[record.dataset.label].add(record.dataset.hash)
        learning_hashes[record.protocol.label].add(get_learning_data_hash(record))

    def add_hash_suffix(part: NamedRecord, data_hash: str, label_hashes: set[str]) -> NamedRecord:
        label = f"{part.label} #{data_hash[:HASH_SUFFIX_LENGTH]}"
        return part.replace(label=label) if data_hash and len(label_hashes) > 1 else part

    return [
        r.replace(
            dataset=add_hash_suffix(r.dataset, r.dataset.hash, dataset_hashes[r.dataset.label]),
            protocol=add_hash_suffix(
                r.protocol, get_learning_data_hash(r), learning_hashes[r.protocol.label]
            ),
        )
        for r in renamed
    ]
