"""Leak checks that the folds of every protocol must pass."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from ..data.dataset import Dataset
from ..data.duplicates.nearest import find_nearest_rows
from ..data.duplicates.search import MIN_SKETCH_SIMILARITY, compute_sketches
from ..data.editions import EDITIONS
from ..data.recognition import find_pinned_writers
from ..data.writer_selection import select_writers
from ..errors import InputError, LeakError, format_list
from ..folds import Fold
from ..interfaces import TrainingProvenance


def check_fold(manifest: pd.DataFrame, fold: Fold, unseen_writers: bool, fold_label: str) -> None:
    """Raise LeakError if a query of `fold` can influence anything that is fitted.

    Args:
        manifest: The table that the fold's row indices refer to.
        fold: A protocol's output.
        unseen_writers: Whether the protocol declares that no tested writer is learned.
        fold_label: The fold's name in the error message.
    """
    roles = (fold.learn, fold.references, fold.negatives, fold.queries)
    unknown_rows = set().union(*roles).difference(manifest.index.tolist())
    if unknown_rows:
        raise LeakError(
            f"{fold_label} names rows that the manifest lacks: {format_list(unknown_rows)}"
        )
    learn, references, negatives, queries = (manifest.loc[list(rows)] for rows in roles)

    def assert_no_rows(rows: pd.DataFrame, reason: str) -> None:
        if len(rows):
            raise LeakError(f"{fold_label} leaks: {reason} ({format_list(rows['path'], 3)})")

    def select_tested_writers(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[~rows["source"] & rows["writer"].isin(references["writer"])]

    # One pair's query is another's reference, and nothing is fitted across pairs.
    enrolled = references.drop(queries.index, errors="ignore") if fold.pairs else references
    for role, rows in (("learning", learn), ("reference", enrolled), ("negative", negatives)):
        assert_no_rows(
            queries[queries["hash"].isin(rows["hash"])], f"a query is also a {role} image"
        )
    assert_no_rows(references[references["kind"] != "genuine"], "a reference is a forgery")
    assert_no_rows(negatives[negatives["kind"] != "genuine"], "a negative is a forgery")
    assert_no_rows(queries[queries["hash"].duplicated()], "a query is counted twice")
    assert_no_rows(
        queries.drop(select_tested_writers(queries).index), "a query's writer has no references"
    )
    learned = select_tested_writers(learn)
    assert_no_rows(learned[learned["kind"] != "genuine"], "a forgery of a tested writer is learned")
    if fold.validation:
        check_fold(
            manifest,
            replace(fold.validation, learn=fold.learn),
            True,
            f"the validation of {fold_label}",
        )
        validation_images = manifest.loc[[*fold.validation.references, *fold.validation.queries]]
        assert_no_rows(
            select_tested_writers(validation_images), "a tested writer serves for validation"
        )
        assert_no_rows(
            queries[queries["hash"].isin(validation_images["hash"])],
            "a query serves for validation",
        )
    if unseen_writers or fold.pairs:
        assert_no_rows(learned, "a writer called unseen is learned")
        assert_no_rows(
            select_tested_writers(negatives), "a writer called unseen is among the negatives"
        )
        assert_no_rows(references[references["hash"].isin(learn["hash"])], "a reference is learned")
        sources = manifest[manifest["source"] & manifest["writer"].isin(learn["writer"])]
        tested = select_tested_writers(manifest)
        assert_no_rows(
            tested[tested["hash"].isin(sources["hash"])], "the learning set has these too"
        )
    if not (queries["kind"] == "genuine").any():
        raise LeakError(f"{fold_label} has no genuine query")


@dataclass(frozen=True)
class LearnedRows:
    """For each image of a dataset, whether a model has learned that image, and that writer."""

    images: pd.Series
    writers: pd.Series


def find_learned_rows(dataset: Dataset, learned: TrainingProvenance) -> LearnedRows:
    """Find the images and writers of `dataset` in `learned`, including rescaled copies.

    A writer is recognised by any one image, or by name if the dataset's name is the same too.
    """
    manifest = dataset.manifest
    hashes = manifest[["hash", "scan_hash"]]  # a format 1 model stores scan_hash
    images = hashes.isin(learned.image_hashes).any(axis=1)
    if learned.sketches is not None and dataset.image_metadata is not None:
        sketches = compute_sketches(dataset.image_metadata["thumbnail"])
        images |= find_nearest_rows(sketches, learned.sketches)[0] >= MIN_SKETCH_SIMILARITY
    same_name = (manifest["dataset"] == learned.dataset) & manifest["writer"].isin(learned.writers)
    is_learned = images | same_name | hashes.isin(learned.writer_image_hashes).any(axis=1)
    return LearnedRows(images, manifest["writer"].isin(manifest.loc[is_learned, "writer"]))


def find_pretrained_rows(dataset: Dataset, pretrained_on: Mapping[str, str]) -> LearnedRows:
    """Find the writers of `dataset` that `pretrained_on` lists by layout and number.

    Writers of a pinned edition are recognised by their images, and others by layout and name.
    """
    writers = dataset.manifest["writer"]
    learned: set[str] = set()
    pinned = pd.DataFrame(columns=["name", "edition", "writer"])
    if dataset.image_metadata is not None:
        pinned = find_pinned_writers(dataset.manifest, dataset.image_metadata["thumbnail"])
    for layout, selection in pretrained_on.items():
        edition = EDITIONS.get(layout)
        if edition and edition.pins:
            matches = pinned[pinned["edition"] == edition.pins]
            numbers = _select_present_writers(matches["writer"], selection)
            learned.update(matches.loc[matches["writer"].isin(numbers), "name"])
        if layout == dataset.record.layout and not (edition and edition.is_pinned):
            learned.update(_select_present_writers(writers, selection))
        elif (layout, dataset.record.layout) == ("bhsig260-bengali", "bhsig260"):
            bengali = writers[writers.str.startswith("bengali/")]
            learned.update(_select_present_writers(bengali, selection))
    return LearnedRows(writers.isin(learned), writers.isin(learned))


def _select_present_writers(writers: pd.Series, selection: str) -> set[str]:
    """Return the `writers` in `selection`, ignoring the items that match none."""
    selected = set()
    for item in selection.split(","):
        with suppress(InputError):
            selected.update(select_writers(set(writers), item))
    return selected


def check_learned_rows(
    manifest: pd.DataFrame, fold: Fold, unseen_writers: bool, seen: LearnedRows, method: str
) -> None:
    """Raise LeakError if `fold` tests `method` on the writers or images in `seen`.

    `manifest` and `unseen_writers` are as for `check_fold`.
    """
    queries = manifest.loc[list(fold.queries)]
    seen_writers = set(queries.loc[seen.writers, "writer"])
    seen_images = queries.loc[seen.images, "path"]
    if unseen_writers and seen_writers:
        reason = f"writers that the protocol calls unseen ({format_list(sorted(seen_writers))})"
    elif len(seen_images):
        reason = f"images that the protocol uses as queries ({format_list(seen_images, 3)})"
    else:
        return
    raise LeakError(f"{method} has learned {reason}; choose others with --writers")
