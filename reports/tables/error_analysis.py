"""Error analysis: a system's worst false accepts and false rejects, with their references."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

from bench.errors import InputError
from bench.io.records import DatasetRecord
from bench.reports.table import Table
from bench.results.fold_files import read_split
from bench.results.stored_folds import ScoredFold
from bench.stats.metrics import is_of_kind

from ..cells import format_system_name
from ..views import SystemView
from .leaderboard import Leaderboard

if TYPE_CHECKING:
    from bench.data.dataset import Dataset

MAX_SYSTEMS, MAX_ERRORS, MAX_REFERENCES = 3, 4, 3
THUMBNAIL_SIZE = 260  # pixels
NOTE = (
    "These errors are from the first fold, at the threshold of its EER. Each writer appears at "
    "most once for each kind of error."
)


@dataclass(frozen=True)
class ScanLoader:
    """Loads thumbnails from the datasets given with `--pictures`.

    The image libraries are imported only if there are any.
    """

    sources: Sequence[str]
    records: Sequence[DatasetRecord]  # of the datasets in the results

    @cached_property
    def by_hash(self) -> dict[str, Dataset]:
        """The datasets, loaded with the run's options. Each must match a hash in `records`."""
        hashes = {record.hash for record in self.records}
        datasets: dict[str, Dataset] = {}
        for source in self.sources:
            variants = {dataset.record.hash: dataset for dataset in self._load_variants(source)}
            if not variants.keys() & hashes:
                raise InputError(f"--pictures {source} is none of the datasets in these results")
            datasets |= variants
        return datasets

    def _load_variants(self, source: str) -> list[Dataset]:
        from bench.data.dataset import load_dataset
        from bench.data.pinned_dataset import load_pinned_dataset

        variants, failure = [], None
        load_options = {(r.pattern, tuple(r.options.items())) for r in self.records}
        for pattern, options in load_options:
            try:
                variants.append(
                    load_dataset(source, skip_bad=True, pattern=pattern, **dict(options))
                )
            except InputError as error:  # the options may belong to another dataset
                failure = error
        if not {dataset.record.hash for dataset in variants} & {r.hash for r in self.records}:
            with suppress(InputError):  # the benchmark gives any copy of a dataset one hash
                variants.append(load_pinned_dataset(source))
        if failure and not variants:
            raise failure
        return variants

    def load_thumbnails(self, system: SystemView, paths: Sequence[str]) -> dict[str, bytes]:
        """Map each of `paths` to a PNG thumbnail, if the dataset of `system` was given."""
        dataset = self.by_hash.get(system.experiment.dataset.hash)
        if dataset is None:
            return {}
        import cv2

        from bench.data.inspection import open_images
        from bench.ink import find_ink, scale_image

        rows = dataset.manifest[dataset.manifest["path"].isin(paths)]
        inks = map(find_ink, open_images(rows, dataset.source))
        thumbnails = (
            255 - scale_image(ink, min(1, THUMBNAIL_SIZE / max(ink.shape))) for ink in inks
        )
        return {
            path: cv2.imencode(".png", image)[1].tobytes()
            for path, image in zip(rows["path"], thumbnails, strict=True)
        }


def make_error_tables(leaderboard: Leaderboard, scans: ScanLoader) -> list[Table]:
    """Return one table for each of the best methods, with any thumbnails from `scans`."""
    tables = []
    systems = [system for system in leaderboard.get_best_per_method() if not system.is_shipped]
    for system in systems[:MAX_SYSTEMS]:
        fold = system.folds[0]
        if isinstance(fold, ScoredFold) and (rows := _make_error_rows(fold)):
            header = ["Error", "Writer", "Score", "Query", "References"]
            header += [""] * (max(map(len, rows)) - len(header))
            paths = [path for row in rows for path in row[3:]]
            display_paths = _strip_common_root(paths)
            rows = [[*row[:3], *(display_paths[path] for path in row[3:])] for row in rows]
            rows = [row + [""] * (len(header) - len(row)) for row in rows]
            thumbnails = scans.load_thumbnails(system, paths)
            pictures = {display_paths[path]: png for path, png in thumbnails.items()}
            title = f"Worst errors of {format_system_name(system)}: {leaderboard.title}"
            tables.append(
                Table("errors", title, header, rows, len(header), [NOTE], pictures=pictures)
            )
    return tables


def _strip_common_root(paths: Sequence[str]) -> dict[str, str]:
    """Map each of `paths` to its display form: absolute ones lose their common root.

    The directories below the root stay, since file names repeat between writers.
    """
    # PureWindowsPath accepts both separators.
    absolute = {path: PureWindowsPath(path) for path in paths if PureWindowsPath(path).root}
    levels = zip(*(path.parent.parts for path in absolute.values()), strict=False)
    shared = len([*takewhile(lambda directories: len(set(directories)) == 1, levels)])
    shortened = {text: "/".join(path.parts[shared:]) for text, path in absolute.items()}
    return {path: shortened.get(path, path) for path in paths}


def _make_error_rows(fold: ScoredFold) -> list[list[str]]:
    scores, threshold = fold.read_scores(), fold.metrics.values["eer_threshold"]
    forged = "skilled" if is_of_kind(scores, "skilled").any() else "random"
    values = scores["score"].to_numpy()
    accepted = scores[is_of_kind(scores, forged) & (values >= threshold)]
    rejected = scores[is_of_kind(scores, "genuine") & (values < threshold)]
    split, references = read_split(fold.file.parents[1]), defaultdict(list)
    for writer, path in split.loc[split["role"] == "reference", ["writer", "path"]].to_numpy():
        references[writer].append(path)

    rows = []
    for error, trials in (
        ("forgery accepted", accepted.sort_values("score", ascending=False)),
        ("genuine rejected", rejected.sort_values("score")),
    ):
        for trial in trials.drop_duplicates("writer").head(MAX_ERRORS).to_dict("records"):
            enrolled = references[trial["writer"]][:MAX_REFERENCES]
            paths = [trial["reference"]] if "reference" in trial else enrolled
            rows.append([error, trial["writer"], f"{trial['score']:.3g}", trial["path"], *paths])
    return rows
