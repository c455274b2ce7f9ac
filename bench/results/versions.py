"""Version keys of stored experiments, and the newest version of each subject."""

from collections.abc import Iterable, Iterator
from operator import itemgetter

from ..hashing.digests import hash_values
from .records import ExperimentRecord

type VersionKey = tuple[str, ...]  # the key of a versioned entity, such as ("method", "hog")


def compute_version(record: ExperimentRecord) -> str:
    """Hash every input of `record` that determines the scores, except the seed."""
    return hash_values(
        [part.hash for part in record.parts], record.preprocessing_hash, record.precision
    )


def compute_experiment_id(record: ExperimentRecord) -> str:
    """Return the suffix of the directory name of `record`.

    A dataset is identified by its content alone. Plugin names are included, because two plugins
    with equal code and different names are separate report rows.
    """
    version = *(part.hash for part in record.parts), record.preprocessing_hash, record.precision
    return hash_values(version, (record.protocol.name, record.method.name), record.seed)[:10]


def get_row_key(record: ExperimentRecord) -> VersionKey:
    """Return the key that all versions and seeds of the report row of `record` share."""
    dataset, protocol, method = record.parts
    return dataset.hash, protocol.label, get_learning_data_hash(record), method.label


def get_learning_data_hash(record: ExperimentRecord) -> str:
    """Return the hash of the learning dataset of `record`, or "" if it has none."""
    return record.protocol.learning_data.hash if record.protocol.learning_data else ""


def iter_declarations(record: ExperimentRecord) -> Iterator[tuple[VersionKey, str, float]]:
    """Yield (subject, version, timestamp) for each subject that `record` uses."""
    yield ("row", *get_row_key(record)), compute_version(record), record.declared_at
    yield ("dataset", record.dataset.label), record.dataset.hash, record.declared_at
    yield (
        ("learning data", record.protocol.label),
        get_learning_data_hash(record),
        record.declared_at,
    )
    yield ("method", record.method.name), record.method.code_hash, record.declared_at
    for label, request in record.verifier_requests.items():
        yield ("verifier", request.name), request.code_hash, request.declared_at
        yield (
            ("verifier in row", label, *get_row_key(record)),
            record.verifiers[label],
            request.declared_at,
        )


def find_newest_versions(records: Iterable[ExperimentRecord]) -> dict[VersionKey, str]:
    """Return the most recently declared version of each subject in `records`."""
    declared = [declaration for record in records for declaration in iter_declarations(record)]
    return {subject: version for subject, version, _ in sorted(declared, key=itemgetter(2))}
