"""The method `features`: vectors that were computed elsewhere, read from a file.

No method receives the images' paths, so the harness matches the file's rows to the manifest itself.
"""

import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from ..errors import InputError, format_count, format_list
from ..interfaces import (
    Context,
    Extractor,
    Features,
    FloatArray,
    ImageSequence,
    LearningSet,
    Method,
)

if TYPE_CHECKING:
    import pandas as pd

# As features, these would leak the labels.
LABEL_COLUMNS = {"class", "forged", "genuine", "kind", "label", "target", "writer", "y"}


class FeatureFile(Method):
    """Features that were made anywhere, from an .npz or a Parquet file with a row per image."""

    process_safe = True
    threads = 1
    learns_from_data = False
    imports_features = True

    file: Path

    @override
    def check(self) -> None:
        self._read_features()

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        raise InputError("features from a file exist only for the images of a `bench run`")

    @override
    def import_features(self, rows: pd.DataFrame, directories: Sequence[str]) -> Extractor:
        """Raise InputError if an image of `rows` has no vector, several, or a non-finite one."""
        paths, vectors = self._read_features()
        rows_by_suffix = defaultdict(list)
        for index, path in enumerate(paths):
            parts = path.replace("\\", "/").removeprefix("./").split("/")
            rows_by_suffix["", "/".join(parts)].append(index)
            for depth, directory in enumerate(parts[:-1], 1):
                rows_by_suffix[directory, "/".join(parts[depth:])].append(index)

        # A longer path matches only if it contains the directory of that image's dataset.
        matches = [
            rows_by_suffix[directories[source], path]
            or rows_by_suffix["", path]
            or rows_by_suffix["images", f"{path}.png"]  # as exported by `bench trials`
            for source, path in zip(rows["source"], rows["path"], strict=True)
        ]
        counts = np.array(list(map(len, matches)))
        self._reject_rows(rows[counts == 0], f"no row for {{}}. Its first path is {paths[0]!r}")
        self._reject_rows(rows[counts > 1], "several rows for {}")
        indices = np.concatenate(matches)
        is_shared = rows.assign(row=indices).duplicated("row", keep=False)
        self._reject_rows(
            rows[is_shared], "one row for {} of two datasets. Prefix their directories"
        )
        is_finite = np.isfinite(vectors[indices]).all(axis=1)
        self._reject_rows(rows[~is_finite], "NaN or infinity for {}")
        return _LookupExtractor(dict(zip(rows["hash"], indices.tolist(), strict=True)), vectors)

    def _reject_rows(self, rows: pd.DataFrame, template: str) -> None:
        if len(rows):
            images = f"{format_count(len(rows), 'image')} ({format_list(rows['path'], 3)})"
            raise InputError(f"{self.file} has {template.replace('{}', images, 1)}")

    def _read_features(self) -> tuple[list[str], FloatArray]:
        read = _read_parquet if self.file.suffix.lower() in (".parquet", ".pq") else _read_npz
        try:
            paths, features = read(self.file)
            vectors = np.asarray(features, np.float32)
        except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(
                f"cannot read {self.file} ({error}). Give an .npz with the arrays `paths`, of "
                "strings, and `features`; or a Parquet table with the columns `path` and `features`"
            ) from None
        if vectors.ndim != 2 or not vectors.size or len(vectors) != len(paths):
            raise InputError(
                f"{self.file} has {format_count(len(paths), 'path')} and features of the shape "
                f"{list(vectors.shape)}; it needs one vector per path"
            )
        return paths, vectors


def _read_npz(file: Path) -> tuple[list[str], FloatArray]:
    with np.load(file) as arrays:
        return arrays["paths"].astype(str).ravel().tolist(), arrays["features"]


def _read_parquet(file: Path) -> tuple[list[str], FloatArray]:
    import pandas as pd

    table = pd.read_parquet(file)
    table = table.reset_index(drop=not any(table.index.names))
    columns = {str(name): column for name, column in table.items()}
    names = {name.lower(): name for name in columns}
    paths = columns.pop(names["paths" if "paths" in names else "path"]).astype(str).tolist()
    blocks, labels, invalid = [], [], []
    for name, column in columns.items():
        if name.lower() in LABEL_COLUMNS:
            labels.append(name)
        elif pd.api.types.is_numeric_dtype(column):
            blocks.append(column.to_numpy(np.float32, na_value=np.nan))
        elif name.lower() == "features":
            blocks.append(np.stack(column.tolist()))
        else:
            invalid.append(name)
    for rejected, reason in ((invalid, "are not numeric"), (labels, "are named like labels")):
        if rejected:
            raise InputError(
                f"{file} has columns that {reason} ({format_list(rejected)}). Every column but "
                "`path` is a feature, so drop or convert them"
            )
    return paths, np.column_stack(blocks)


@dataclass(frozen=True)
class _LookupExtractor(Extractor):
    row_by_hash: dict[str, int]
    vectors: FloatArray

    @override
    def extract(self, images: ImageSequence) -> Features:
        hashes = images.get_hashes()
        if not all(hash in self.row_by_hash for hash in hashes):
            raise InputError("a feature file has no rows for corrupted or distorted images")
        rows = [self.row_by_hash[hash] for hash in hashes]
        return np.asarray(self.vectors[np.newaxis, rows], np.float32)
