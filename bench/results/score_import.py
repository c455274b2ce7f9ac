"""Importing an external system's scores for exported trial lists."""

import io
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ..errors import InputError, format_count
from ..hashing.digests import hash_values
from ..io import cells, files, spreadsheet, tables
from ..io.records import PluginRecord, VerifierRecord
from ..plugins.entry_points import get_entry_points
from ..stats.score_files import orient_scores
from .experiment import Experiment
from .fold_files import count_queries, read_split, write_fold
from .records import ExperimentRecord, FoldLog

TRIALS_METADATA_FILE, EXPECTED_TRIALS_FILE = (
    "trials.json",
    "expected.parquet",
)  # written by `bench trials`
EMPTY_LOG = FoldLog(
    seconds=dict.fromkeys(("fit", "extract", "verify")),
    epochs=[],
    images_per_second=None,
    device=None,
    precision=None,
    versions={},
)


def import_scores(
    folder: str | Path,
    name: str,
    out: str | Path = "results",
    distances: bool | None = None,
    threshold: float | None = None,
) -> Path:
    """Add scored trial lists to the results, and return the experiment's directory.

    Args:
        folder: The output of `write_trials`, with a `score` column added to each trials.csv.
        name: The system's name in reports. Imports of several seeds under it are pooled.
        out: The results directory.
        distances: Whether a lower score is more genuine. If None, scores that appear
            to be distances raise InputError.
        threshold: The system's decision threshold, in the scores' units, for FRR and FAR.
    """
    directory = Path(folder)
    if not name.strip() or name in get_entry_points("methods"):
        raise InputError(f"--name {name!r} is empty or names an installed method; choose another")
    if (
        not (directory / TRIALS_METADATA_FILE).is_file()
        or not (directory / EXPECTED_TRIALS_FILE).is_file()
    ):
        raise InputError(
            f"{directory} lacks {TRIALS_METADATA_FILE} or {EXPECTED_TRIALS_FILE}; pass the "
            "directory that `bench trials` wrote"
        )
    try:
        expected = pd.read_parquet(io.BytesIO((directory / EXPECTED_TRIALS_FILE).read_bytes()))
    except ValueError as error:
        raise InputError(f"cannot read {directory / EXPECTED_TRIALS_FILE}: {error}") from None
    scores = pd.concat(
        _merge_scores(_find_trials_file(directory / str(fold)), trials)
        for fold, trials in expected.groupby("fold")
    )
    scores = orient_scores(scores, distances, directory)
    splits = {
        fold: read_split(directory / str(fold), count_queries(trials))
        for fold, trials in expected.groupby("fold")
    }
    if threshold is not None and distances:
        threshold = -threshold

    method = PluginRecord(
        name=name, label=name, hash=hash_values(scores["score"].tolist(), threshold)
    )
    verifier = VerifierRecord(name="external", label="external", hash="", threshold=threshold)
    record = files.read_json(directory / TRIALS_METADATA_FILE) | {
        "method": method.as_stored(),
        "external": True,
    }
    experiment = Experiment.from_record(
        Path(out), ExperimentRecord.parse(record, directory / TRIALS_METADATA_FILE)
    )
    experiment.declare_version([verifier])
    for fold, table in scores.groupby("fold"):
        write_fold(experiment.directory / str(fold), splits[fold], EMPTY_LOG, [(verifier, table)])
    return experiment.directory


def _find_trials_file(fold_directory: Path) -> Path:
    """Return trials.csv in `fold_directory`, or trials.xlsx if that has the scores."""
    workbook, csv_file = fold_directory / "trials.xlsx", fold_directory / "trials.csv"
    if not workbook.is_file():
        return csv_file
    if csv_file.is_file():
        with suppress(tables.MissingHeaderError):
            tables.read_table(csv_file, [("score",)])
            raise InputError(f"{csv_file} has scores, and {workbook.name} also exists; keep one")
    return workbook


def _merge_scores(file: Path, expected: pd.DataFrame) -> pd.DataFrame:
    """Add the scores in `file` to the `expected` trials. Kinds are never read from `file`."""
    table = tables.read_table(file, [("writer", "path", "score")], ("trial", "reference"))
    scores = cells.parse_numbers(table["score"], file)
    if "trial" in table:
        table["trial"] = table["trial"].map(cells.strip_number_format)
    paths = table["path"] = table["path"].map(spreadsheet.normalise_path)
    # A spreadsheet converts the writer 007 to 7, so match by trial number if that column exists.
    keys = ["trial" if "trial" in table else "writer", "path"]
    if "reference" in expected and "trial" not in table:
        if "reference" not in table:
            raise InputError(f"{file} needs the column trial or reference to identify each pair")
        table["reference"] = table["reference"].map(spreadsheet.normalise_path)
        keys.append("reference")
    index = pd.MultiIndex.from_frame(expected[keys].astype(str))
    row_indices = pd.Series(index.get_indexer(pd.MultiIndex.from_frame(table[keys])), table.index)
    cells.reject_first_invalid(paths, row_indices < 0, file, "that trial is not in the list")
    cells.reject_first_invalid(paths, row_indices.duplicated(), file, "that trial is there twice")
    if len(table) < len(expected):
        first = expected.drop(expected.index[row_indices]).iloc[0]
        raise InputError(
            f"{file} lacks {format_count(len(expected) - len(table), 'trial')}, such as number "
            f"{first['trial']}: {first['path']} claimed by writer {first['writer']}"
        )
    return expected.assign(score=scores.to_numpy()[row_indices.argsort()])
