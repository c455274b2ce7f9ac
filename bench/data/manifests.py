"""Manifests: tables with the columns path, writer and kind."""

import os
import re
from pathlib import Path, PurePosixPath

import pandas as pd

from ..errors import InputError
from ..io import cells, files, spreadsheet, tables
from .layouts.definitions import parse_subset_name
from .layouts.detection import list_by_layout
from .layouts.kind_names import GENUINE, is_forgery_directory, is_forgery_stem, split_camel_case
from .layouts.listing import MAX_IMAGES, Listing
from .layouts.patterns import list_by_pattern
from .layouts.traversal import IMAGE_FILE, filter_image_paths, iter_files

COLUMNS = ("path", "writer", "kind")


def list_manifest(file: Path) -> Listing:
    """List the rows of the manifest `file`. Their paths are relative to its directory."""
    try:
        table = tables.read_table(file, [COLUMNS], ["set"], max_rows=MAX_IMAGES)
    except tables.MissingHeaderError as error:
        if any(sum(bool(IMAGE_FILE.search(cell)) for cell in row) > 1 for row in error.first_rows):
            raise InputError(
                f"{file} is a list of pairs, and sigbench makes its own trials. Pass the directory "
                f"of the images, or a manifest with the columns {', '.join(COLUMNS)}"
            ) from None
        raise
    return _parse_manifest(table, file)


def list_frame(frame: pd.DataFrame) -> Listing:
    """List the rows of the manifest `frame`. Their paths are relative to the working directory."""
    return _parse_manifest(tables.read_dataframe(frame, [COLUMNS], ["set"]), tables.DATAFRAME_PATH)


def _parse_manifest(table: pd.DataFrame, file: Path) -> Listing:
    cells.reject_first_invalid(table["path"], table["path"] == "", file, "every row needs one")
    writers = cells.parse_names(table["writer"], file)
    kinds = cells.parse_kinds(table["kind"], ("genuine", "skilled"), file)
    paths, subsets = list(map(spreadsheet.normalise_path, table["path"])), {}
    if "set" in table:  # a value other than train, val or test is ignored
        subsets = dict(
            zip(paths, cells.map_distinct_values(table["set"], parse_subset_name), strict=True)
        )
    rows = zip(paths, writers, kinds, strict=True)
    return Listing("manifest", list(dict.fromkeys(rows)), [], subsets=subsets)


def draft_manifest(folder: str | Path, to: str | Path, pattern: str | None = None) -> pd.DataFrame:
    """Write a draft manifest with a row for each image, and return it.

    Labels that the paths do not determine are left blank, and a run rejects a manifest with blanks.

    Args:
        folder: The directory of the images.
        to: A new CSV file.
        pattern: How to parse the paths, as for `bench.run`.
    """
    directory, to = Path(folder), Path(to)
    if not directory.is_dir():
        raise InputError(f"no such directory: {directory}")
    if to.exists() or to.suffix.lower() != ".csv":
        raise InputError(f"{to} must be a new .csv file")
    paths = filter_image_paths(iter_files(directory), directory)
    if pattern:
        rows = list_by_pattern(pattern, paths, str(directory)).rows
    else:
        try:
            rows = list_by_layout(paths, str(directory)).rows
        except InputError:
            rows = []
    labels = {path: (writer, kind) for path, writer, kind in rows if kind != "opposite-hand"}
    prefix = PurePosixPath(Path(os.path.relpath(directory, to.parent)).as_posix())
    table = pd.DataFrame(
        [(str(prefix / path), *labels.get(path, ("", _infer_kind(path)))) for path in paths],
        columns=COLUMNS,
    )
    files.replace_file(to, spreadsheet.to_csv(table).encode("utf-8-sig"))  # Excel needs the BOM
    return table


def _infer_kind(path: str) -> str:
    name = PurePosixPath(path)
    if is_forgery_stem(name.stem, match_letters=False) or is_forgery_directory(name.parts[:-1]):
        return "skilled"
    return "genuine" if re.search(rf"(?<![a-z]){GENUINE}(?![a-z])", split_camel_case(path)) else ""
