"""The files of one stored fold: its split, log.json and one score file per verifier."""

import gzip
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from ..errors import InputError
from ..hashing.digests import hash_path, hash_values
from ..io import files, spreadsheet
from ..io.records import VerifierRecord, make_corrupt_result_error
from ..splitting.sampling import ROLES, select_trial_columns
from ..stats.metrics import is_of_kind
from .records import FoldLog


@dataclass(frozen=True)
class SplitSummary:
    """The digest, writers and query count of a fold's references and queries."""

    digest: str  # equal for folds that test the same images in the same roles
    writers: frozenset[str]
    query_count: int


LOG_FILE, SPLIT_FILE = "log.json", "split.csv.gz"
UNCOMPRESSED_SPLIT_FILE = "split.csv"  # in trial lists, and in results before format 3
SPLIT_COLUMNS = ["dataset", "path", "writer", "kind", "role"]
_SUMMARY_CACHE: dict[str, SplitSummary] = {}  # by file digest; most methods share a split


def get_score_file_name(verifier: VerifierRecord) -> str:
    """Return the path of the score file of `verifier`, relative to the fold's directory."""
    suffix = hash_values(verifier.label, verifier.hash)[:10]
    return f"scores/{files.make_slug(verifier.label)}_{suffix}.parquet"


def write_fold(
    directory: Path,
    split: pd.DataFrame,
    log: FoldLog,
    scores: Sequence[tuple[VerifierRecord, pd.DataFrame]],
) -> None:
    """Write a fold atomically, or add verifiers to a stored fold. Existing scores are preserved.

    Args:
        directory: The fold's directory.
        split: The role of each image.
        log: The content of log.json.
        scores: Each verifier's record and its table of writer, path, kind and score.
    """
    tables = {
        get_score_file_name(verifier): _serialise_scores(verifier, table)
        for verifier, table in scores
    }
    compressed_split = gzip.compress(spreadsheet.to_csv(split).encode(), 6, mtime=0)
    shared = {
        SPLIT_FILE: compressed_split,
        LOG_FILE: files.encode_json(log.as_stored()),
    }
    if not files.try_create_directory(directory, shared | tables):
        for name, content in tables.items():
            if not (directory / name).exists():
                files.replace_file(directory / name, content)


def _serialise_scores(verifier: VerifierRecord, scores: pd.DataFrame) -> bytes:
    columns = {"verifier": pa.repeat(verifier.label, len(scores))}
    columns |= {
        str(name): pa.array(cells, pa.string())
        for name, cells in select_trial_columns(scores).items()
    }
    table = pa.table(columns | {"score": pa.array(scores["score"], pa.float64())})
    metadata = json.dumps(verifier.replace(written_at=time.time()).as_stored())
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({"verifier": metadata}),
        sink,
        compression="zstd",
        # Paths and scores are mostly distinct, and compress better without a dictionary.
        use_dictionary=["verifier", "writer", "kind", "reference"],
        column_encoding={"score": "BYTE_STREAM_SPLIT"},
    )
    return bytes(sink.getvalue())


def read_log(directory: Path) -> FoldLog:
    """Read log.json in `directory`."""
    return FoldLog.parse(files.read_json(directory / LOG_FILE), directory / LOG_FILE)


def read_verifiers(directory: Path) -> dict[Path, VerifierRecord]:
    """Read the verifier record of each score file in a fold's `directory`."""
    verifiers = {}
    for file in sorted(directory.glob("scores/[!.]*.parquet")):
        try:
            stored = json.loads(pq.read_schema(file).metadata[b"verifier"])
        except pa.ArrowException, OSError, KeyError, TypeError:
            raise make_corrupt_result_error(file) from None
        verifiers[file] = VerifierRecord.parse(stored, file)
    return verifiers


def read_score_file(file: Path) -> pd.DataFrame:
    """Read the columns verifier, writer, path, kind and score from `file`."""
    try:
        return pd.read_parquet(file)
    except pa.ArrowException, OSError:
        raise make_corrupt_result_error(file) from None


def read_metric_columns(file: Path) -> pd.DataFrame:
    """Read only the columns of `file` that the metrics need, which is faster."""
    try:
        with pq.ParquetFile(file, read_dictionary=["writer", "kind"]) as reader:
            paths = ["path"] * ("reference" in reader.schema_arrow.names)
            table = reader.read(["writer", "kind", "score", *paths], use_threads=False)
        return cast(pd.DataFrame, table.to_pandas(use_threads=False))
    except pa.ArrowException, OSError, KeyError:
        raise make_corrupt_result_error(file) from None


def _find_split_file(directory: Path) -> Path:
    return directory / (
        SPLIT_FILE if (directory / SPLIT_FILE).exists() else UNCOMPRESSED_SPLIT_FILE
    )


def read_split(directory: Path, query_count: int | None = None) -> pd.DataFrame:
    """Read the split in a fold's `directory`, and check its `query_count` if that is given."""
    file = _find_split_file(directory)
    as_text = csv.ConvertOptions(
        column_types=dict.fromkeys(SPLIT_COLUMNS, pa.string()), include_columns=SPLIT_COLUMNS
    )
    try:
        table = csv.read_csv(
            file,
            csv.ReadOptions(use_threads=False),
            csv.ParseOptions(newlines_in_values=True),
            as_text,
        )
    except FileNotFoundError as error:
        raise InputError(f"cannot read {file}: {error}") from None
    except pa.ArrowException, OSError:
        raise make_corrupt_split_error(directory) from None
    split = spreadsheet.strip_formula_escapes(table.to_pandas(use_threads=False))
    # The queries come last, so a truncated file lacks some.
    actual_count = int((split["role"] == "query").sum())
    if (
        not actual_count
        or not split["role"].isin(ROLES).all()
        or query_count not in (None, actual_count)
    ):
        raise make_corrupt_split_error(directory)
    return split


def count_queries(trials: pd.DataFrame) -> int:
    """Count the distinct query images in `trials`. Only pairs score an image twice."""
    is_query = ~is_of_kind(trials, "random")
    return int(trials.loc[is_query, "path"].nunique() if "path" in trials else is_query.sum())


def make_corrupt_split_error(directory: Path) -> InputError:
    """Return the error for a fold's `directory` whose split is truncated or corrupt."""
    return InputError(
        f"{_find_split_file(directory)} is cut short or damaged; "
        f"delete {directory} and regenerate it"
    )


def read_split_summary(directory: Path) -> SplitSummary:
    """Summarise the references and queries of the split in a fold's `directory`."""
    file = _find_split_file(directory)
    content = hash_path(file) if file.is_file() else ""
    if content not in _SUMMARY_CACHE:
        split = read_split(directory)
        columns = (split[name].tolist() for name in ("role", "writer", "kind", "path"))
        test_rows = [row for row in zip(*columns, strict=True) if row[0] in ("reference", "query")]
        # Only lower-case file names count: a copy of the data may differ in nesting or case.
        rows = [f"{role}/{w}/{kind}/{path.rpartition('/')[2]}" for role, w, kind, path in test_rows]
        roles, writers, _, _ = zip(*test_rows, strict=True)
        hash = hash_values(sorted(map(str.lower, rows)))
        _SUMMARY_CACHE[content] = SplitSummary(hash, frozenset(writers), roles.count("query"))
    return _SUMMARY_CACHE[content]
