"""`bench verify --claims`: verify each claim in a table against its writer's references."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from ..data.layouts.listing import MAX_IMAGES, fold_name, normalise_writer_name
from ..errors import InputError, convert_system_exit
from ..io import cells, outputs, spreadsheet, tables
from ..io.files import Record
from ..registration.scan import Registration
from ..registration.template import Template
from ..runtime.progress import ProgressReporter
from .input_files import check_signatures, format_error, list_reference_files
from .verification import Model, Signer

COLUMNS = [
    "writer",
    "path",
    "verdict",
    "score",
    "likelihood_ratio",
    "references",
    "reasons",
    "box",
    "rotation",
]
QUERY_BATCH_SIZE = 64  # bounds the memory of one writer's decoded pages
PREFETCH_COUNT = 2  # batches: a writer's references, and the first queries


@dataclass(frozen=True, eq=False)
class _References:
    """The arguments of one writer's `Signer`."""

    signatures: dict[str, Registration]
    template: Template | None
    exclusions: dict[str, str]


class _Batch(NamedTuple):
    """Some claims of one writer, by line number."""

    references: _References | None  # None if they cannot be read
    paths: dict[int, str]
    results: dict[int, Registration | str]  # each signature, or an error message


@convert_system_exit()
def verify_claims(
    people: str | Path,
    claims: str | Path,
    to: str | Path | None = None,
    model: str | Path | Model | None = None,
) -> pd.DataFrame:
    """Verify every claim in a table, and return one row per claim, in the same order.

    A claim that cannot be verified gets the verdict `error` with the reason. The others continue.

    Args:
        people: A directory with a subdirectory of references for each writer.
        claims: A CSV file or workbook with the columns `writer` and `path`. A relative path is
            resolved against the table's directory.
        to: A .csv file to write the rows to.
        model: What `train` or `calibrate` wrote, or a loaded `Model`. Default: the built-in rule.
    """
    if to:
        _check_output_file(Path(to))
    loaded = model if isinstance(model, Model) else Model(model)
    directories, claims = _list_writer_directories(Path(people)), Path(claims)
    table = tables.read_table(claims, [("writer", "path")], max_rows=MAX_IMAGES)
    loaded.enroller  # noqa: B018 (a model error must abort the batch, not repeat in each row)
    rows: dict[int, Record] = {}
    paths_by_writer = {
        str(writer): {
            line: str(claims.parent / spreadsheet.normalise_path(path)) if path else ""
            for line, path in zip(raw_paths.index, raw_paths, strict=True)
        }
        for writer, raw_paths in table["path"].groupby(table["writer"], sort=False)
    }
    batches = _prefetch_batches(_iter_batches(loaded, directories, paths_by_writer))
    with ProgressReporter("verifying", len(table)) as progress, threadpool_limits(1, "blas"):
        for line, row in _iter_rows(loaded, batches):
            rows[line] = row
            progress.update(len(rows))
    results = pd.DataFrame.from_dict(rows, orient="index")
    verdicts = table.join(results).reindex(columns=COLUMNS).reset_index(drop=True)
    verdicts = verdicts.astype(
        {"score": float, "likelihood_ratio": float, "references": "Int64", "rotation": "Int64"}
    )
    if to:
        content = spreadsheet.to_csv(verdicts, decimals=4).encode("utf-8-sig")  # for Excel
        outputs.write_outputs(Path(to).parent, {Path(to).name: content})
    return verdicts


def _check_output_file(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path} must end in .csv")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    outputs.check_replaceable(path.parent, [path.name])


def _list_writer_directories(root: Path) -> dict[str, Path]:
    """Return the subdirectories of `root` by name."""
    if not root.is_dir():
        raise InputError(f"no such directory: {root}")
    directories = {path.name: path for path in root.iterdir() if path.is_dir()}
    if not directories:
        raise InputError(f"{root} must contain a directory of references per writer, and has none")
    return directories


def _find_writer_directory(writer: str, directories: dict[str, Path]) -> Path:
    """Return the directory named `writer`, or the only match up to a spreadsheet's conversions."""

    def normalise_name(name: str) -> str:
        normalised = cells.strip_number_format(fold_name(normalise_writer_name(name)))
        return normalised.lstrip("0") if normalised.isdecimal() else normalised

    if not writer:
        raise InputError("this row names no writer")
    if writer in directories:
        return directories[writer]
    matches = [name for name in directories if normalise_name(name) == normalise_name(writer)]
    if len(matches) != 1:
        raise InputError(f"unknown person: there is no directory {writer!r}")
    return directories[matches[0]]


def _read_references(model: Model, directory: Path) -> _References:
    """Read as `Model.enrol` does, but skip unusable references if at least one is usable."""
    paths, exclusions = list_reference_files(directory)
    results, template = model.reader.read_references(paths)
    by_path = dict(zip(paths, results, strict=True))
    usable = {path: each for path, each in by_path.items() if isinstance(each, Registration)}
    if not usable:
        check_signatures(paths, results)  # raises one InputError for all of them
    errors = {path: each for path, each in by_path.items() if isinstance(each, str)}
    return _References(usable, template, exclusions | errors)


def _iter_batches(
    model: Model, directories: dict[str, Path], paths_by_writer: dict[str, dict[int, str]]
) -> Iterator[_Batch]:
    """Read the scans of each writer in turn. `paths_by_writer` has the queries by line number."""
    for writer, paths in paths_by_writer.items():
        try:
            references = _read_references(model, _find_writer_directory(writer, directories))
        except (Exception, SystemExit) as error:
            yield _Batch(None, paths, dict.fromkeys(paths, format_error(error)))
            continue
        yield _Batch(
            references, paths, {n: "this row names no file" for n in paths if not paths[n]}
        )
        for lines in batched(filter(paths.get, paths), QUERY_BATCH_SIZE, strict=False):
            results = model.reader.read_queries([paths[n] for n in lines], references.template)
            yield _Batch(references, paths, dict(zip(lines, results, strict=True)))


def _prefetch_batches(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """Yield `batches`, while a thread reads ahead. The model stays in the caller's thread."""
    with ThreadPoolExecutor(1) as executor:
        futures = deque(executor.submit(next, batches, None) for _ in range(PREFETCH_COUNT))
        while batch := futures.popleft().result():
            futures.append(executor.submit(next, batches, None))
            yield batch


def _iter_rows(model: Model, batches: Iterator[_Batch]) -> Iterator[tuple[int, Record]]:
    """Yield the line number and output row of each claim in `batches`."""
    for references, writer_batches in groupby(batches, lambda batch: batch.references):
        try:
            signer = references and Signer(
                model, references.signatures, references.template, references.exclusions
            )
        except (Exception, SystemExit) as error:
            row = _make_error_row(format_error(error))
            yield from ((line, row) for batch in writer_batches for line in batch.results)
            continue
        for _, paths, results in writer_batches:
            found = {n: each for n, each in results.items() if isinstance(each, Registration)}
            yield from ((n, _make_error_row(str(results[n]))) for n in results if n not in found)
            if signer and found:
                rows = _verify_queries(signer, [paths[n] for n in found], list(found.values()))
                yield from zip(found, rows, strict=True)


def _verify_queries(
    signer: Signer, paths: list[str], signatures: list[Registration]
) -> list[Record]:
    """Return the output row of each of `signatures`. If the batch fails, each is retried alone."""
    try:
        result = signer.verify_signatures(paths, signatures, check_rejected_copies=False)
    except (Exception, SystemExit) as error:
        if len(paths) == 1:
            return [_make_error_row(format_error(error))]
        queries = zip(paths, signatures, strict=True)
        return [_verify_queries(signer, [path], [signature])[0] for path, signature in queries]
    notes = [f"{path} was not used: {reason}" for path, reason in signer.why_unused.items()]
    return [
        {
            "verdict": query.verdict,
            "score": query.score,
            "likelihood_ratio": query.likelihood_ratio,
            "references": len(result.references),
            "reasons": "; ".join(query.reasons + notes),
            "box": str(query.box),
            "rotation": query.rotation,
        }
        for query in result.queries
    ]


def _make_error_row(reason: str) -> Record:
    return {"verdict": "error", "reasons": " ".join(reason.split())}
