"""The index of a dataset: every image with its writer and kind, before any is decoded."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pandas as pd
from natsort import natsorted

from ..errors import InputError, format_count, format_list
from ..io import selector
from ..io.tables import WORKBOOK_SUFFIXES
from .duplicates.writer_identity import check_writer_identities
from .editions import Edition, count_images_per_writer
from .inspection import Inspection, inspect_images
from .layouts.definitions import parse_subset_name
from .layouts.detection import list_by_layout
from .layouts.errors import LAYOUT_HELP, make_layout_error
from .layouts.listing import Listing, fold_name, normalise_writer_name, strip_common_directory
from .layouts.patterns import list_by_pattern
from .layouts.traversal import filter_image_paths, iter_files
from .manifests import list_frame, list_manifest
from .recognition import find_named_edition, find_pinned_edition
from .record_notes import UNMATCHED_REASON
from .sigver import SigverArchive
from .sources import DirectorySource, Source, ZipSource
from .synthetic import SyntheticSource

type DataSpec = str | Path | pd.DataFrame | None  # the value of `--data`, or the rows of a manifest
MAX_UNMATCHED_FRACTION = 0.1  # a layout that leaves more images unmatched is rejected


@dataclass(frozen=True)
class Identity:
    """Which dataset a catalogue is."""

    name: str  # the edition's if it is complete, otherwise the catalogue's
    edition: Edition | None = None  # the public dataset that its images are from
    is_complete: bool = False  # whether it has exactly the edition's writers and counts


@dataclass(frozen=True)
class Catalogue:
    """Every image that a dataset lists, before any is decoded or excluded."""

    name: str
    source: Source
    listing: Listing
    table: pd.DataFrame  # path, writer, kind, key, part, source

    @property
    def layout(self) -> str:
        return self.listing.layout

    def inspect_rows(self, rows: pd.DataFrame, skip_bad: bool) -> Inspection:
        """Decode the images in `rows`. An unusable file is an InputError unless `skip_bad`."""
        edition = find_named_edition(self.layout, count_images_per_writer(self.table))
        skip_preprocessing = edition is not None or isinstance(self.source, SyntheticSource)
        inspection = inspect_images(self.source, rows, skip_preprocessing)
        unmatched_reason = f"the layout {self.layout} {UNMATCHED_REASON}"
        errors = dict.fromkeys(self.listing.unmatched_paths, unmatched_reason) | inspection.errors
        if inspection.table.empty or (errors and not skip_bad):
            raise InputError(
                f"{format_count(len(errors), 'file')} in {self.name} cannot be used:\n"
                + "".join(f"  {path}: {cause}\n" for path, cause in errors.items())
                + "Repair or remove them, or pass --skip-bad to exclude them."
                + (f"\n{LAYOUT_HELP}" if self.listing.unmatched_paths else "")
            )
        if self.listing.parent_directories:
            check_writer_identities(inspection, self.listing.parent_directories, self.name)
        return replace(inspection, errors=errors)

    def identify_edition(self, inspected_rows: pd.DataFrame) -> Identity:
        """Identify a pinned edition by `inspected_rows`, and any other by names and counts."""
        counts = count_images_per_writer(self.table)
        edition = find_named_edition(self.layout, counts) or find_pinned_edition(
            inspected_rows, counts
        )
        if edition and edition.has_published_counts(counts):
            return Identity(edition.name, edition, is_complete=True)
        return Identity(self.name, edition)


def open_catalogue(data: DataSpec, pattern: str | None = None) -> Catalogue:
    """List `data`: a directory, a manifest, an archive, or None for the synthetic set.

    `pattern` specifies how to parse the paths in a directory or a zip archive.
    """
    name, source, labels = _resolve_source(data, pattern)
    return Catalogue(name, source, labels, _build_table(labels))


def format_dataset_summary(catalogue: Catalogue, rows: pd.DataFrame) -> str:
    """Summarise the layout, writers and image counts of `rows` in one sentence."""
    writers = natsorted(rows["writer"].unique())
    kinds = " + ".join(f"{n:,} {kind}" for kind, n in sorted(rows["kind"].value_counts().items()))
    return (
        f"read as {catalogue.layout}: {format_count(len(writers), 'writer')} "
        f"({format_list(writers, 4)}), {kinds} images"
    )


def _build_table(labels: Listing) -> pd.DataFrame:
    """Build the catalogue table, merging writer names that differ only in case or spacing."""
    # Splits use `key`, so that letter case and a nested root directory do not change them.
    keys = map(fold_name, strip_common_directory([path for path, _, _ in labels.rows]))
    first_spelling: dict[str, str] = {}
    rows = []

    @cache
    def find_subset(directory: str) -> str:
        return next(filter(None, map(parse_subset_name, directory.split("/")[::-1])), "")

    for (path, writer, kind), key in zip(labels.rows, keys, strict=True):
        if re.search("[\ud800-\udfff]", path):
            raise InputError(f"the name {path!a} is not UTF-8; rename the file")
        writer = normalise_writer_name(writer)
        subset = labels.subsets.get(path) or find_subset(posixpath.dirname(path))
        rows.append((path, first_spelling.setdefault(fold_name(writer), writer), kind, key, subset))
    table = pd.DataFrame(rows, columns=["path", "writer", "kind", "key", "part"])
    return table.sort_values(["key", "path"], ignore_index=True).assign(source=False)


def _resolve_source(data: DataSpec, pattern: str | None) -> tuple[str, Source, Listing]:
    if isinstance(data, pd.DataFrame):
        return data.attrs.get("name", "table"), DirectorySource(Path.cwd()), list_frame(data)
    is_synthetic = data is None or (
        isinstance(data, str) and re.fullmatch(r"synthetic(\[.*)?", data)
    )
    path = Path("." if is_synthetic else str(data)).expanduser().resolve()
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"no such directory or file: {data}. Omit --data for the synthetic set")
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{data} is not a regular file or a directory")
    if pattern and (is_synthetic or not (path.is_dir() or suffix == ".zip")):
        raise InputError("--pattern needs --data to be a directory or a zip archive")
    if is_synthetic:
        synthetic = selector.build_instance(
            SyntheticSource, *selector.parse_selector(str(data or "synthetic"))
        )
        return "synthetic", synthetic, synthetic.list_images()
    if path.is_dir():
        return path.name, DirectorySource(path), _list_by_path(iter_files(path), path, pattern)
    if suffix == ".zip":
        return (
            path.stem,
            ZipSource(path),
            _list_by_path(ZipSource(path).list_paths(), path, pattern),
        )
    if suffix == ".npz":
        return path.stem, SigverArchive(path), SigverArchive(path).list_images()
    if suffix not in (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES):
        raise InputError(
            f"{data} is not a directory or a .csv, .tsv, .txt, .xlsx, .zip or .npz file"
        )
    name = path.parent.name if fold_name(path.stem) == "manifest" else path.stem
    return name, DirectorySource(path.parent), list_manifest(path)


def _list_by_path(paths: Iterable[str], location: Path, pattern: str | None) -> Listing:
    images = filter_image_paths(paths, location)
    if pattern:
        return list_by_pattern(pattern, images, str(location))
    labels = list_by_layout(images, str(location))
    # --skip-bad must not hide a layout that matches only half of a dataset.
    if len(labels.unmatched_paths) > max(3, MAX_UNMATCHED_FRACTION * len(images)):
        reason = f"the layout {labels.layout} matches only {len(labels.rows):,} of its images"
        raise make_layout_error(str(location), images, reason)
    return labels
