"""The harness's part of a fold: the writer order, the seeds and the trials.

Orders are derived from hashes of names, so they are equal for every method, machine and library.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import format_count, format_list
from ..folds import Fold, Writer
from ..hashing.digests import hash_values
from ..interfaces import ImageSequence, Indices, LearningSet, Method

ROLES = ("learn", "validation", "reference", "negative", "query")  # of the images in a split
MAX_RANDOM_FORGERIES = 100  # per writer


def shuffle_writers(manifest: pd.DataFrame, seed: int, run: int) -> list[Writer]:
    """Return the writers of `manifest` and their images, shuffled by `seed` and `run`."""
    names = sorted(
        set(manifest["writer"]), key=lambda name: hash_values(seed, run, name.casefold())
    )
    parts = manifest[manifest["part"] != ""].groupby("writer")["part"].agg(frozenset)
    writers = {name: Writer(name, [], [], frozenset(parts.get(name, ()))) for name in names}
    order = [hash_values(seed, run, key) for key in manifest["key"].tolist()]
    columns = (manifest.index.tolist(), manifest["writer"].tolist(), manifest["kind"].tolist())
    for _, row, name, kind in sorted(zip(order, *columns, strict=True)):
        writer_rows = writers[name].genuine if kind == "genuine" else writers[name].skilled
        writer_rows.append(row)
    return list(writers.values())


def derive_fold_seed(seed: int, fold: str) -> int:
    """Derive the plugins' seed for the fold named `fold` from the user's `seed`."""
    return int(hash_values(seed, fold), 16) % 2**31


def filter_learning_rows(manifest: pd.DataFrame, fold: Fold, method: Method) -> Fold:
    """Return `fold`, without learning forgeries if `method.forgeries` is "never"."""
    if method.forgeries != "never":
        return fold
    learn = manifest.loc[list(fold.learn)]
    return replace(fold, learn=learn.index[learn["kind"] == "genuine"].tolist())


def get_writer_indices(rows: pd.DataFrame) -> Indices:
    """Return a 0-based writer index for each of `rows`, in order of first appearance."""
    return np.asarray(rows.groupby(["source", "writer"], sort=False).ngroup(), np.intp)


def build_learning_set(rows: pd.DataFrame, images: ImageSequence) -> LearningSet:
    """Build the learning set from manifest `rows` and their `images`."""
    return LearningSet(images, get_writer_indices(rows), (rows["kind"] != "genuine").to_numpy())


def get_validation_rows(fold: Fold) -> list[int]:
    """Return the rows of the validation writers of `fold`, if it has any."""
    validation = fold.validation
    return sorted({*validation.references, *validation.queries}) if validation else []


def get_feature_rows(fold: Fold) -> list[int]:
    """Return every row whose features `fold` needs, including validation."""
    return sorted({*fold.references, *fold.negatives, *fold.queries, *get_validation_rows(fold)})


def get_test_rows(fold: Fold) -> set[int]:
    """Return the rows whose features `fold` needs, excluding validation."""
    return {*fold.references, *fold.negatives, *fold.queries}


def shuffle_negatives(manifest: pd.DataFrame, fold: Fold, seed: int) -> list[int]:
    """Return the negative rows of `fold`, shuffled by `seed`."""
    keys = manifest.loc[list(fold.negatives), "key"]
    order = zip((hash_values(seed, key) for key in keys), keys.index.tolist(), strict=True)
    return [row for _, row in sorted(order)]


def build_trial_list(manifest: pd.DataFrame, fold: Fold) -> pd.DataFrame:
    """Build the trials of `fold`, with the columns `writer` (claimed), `row`, `kind` and `path`.

    Each query claims its true writer. Each writer also gets one genuine query from each of the
    next writers in the fold's order as a random forgery. Pairs add the columns `reference_row` and
    `reference` (its path).
    """
    queries = manifest.loc[list(fold.queries)]
    claims = pd.DataFrame(
        {"writer": queries["writer"], "row": queries.index, "kind": queries["kind"]}
    )
    genuine = claims[claims["kind"] == "genuine"].groupby("writer", sort=False)["row"].agg(list)
    names, rows = genuine.index.tolist(), genuine.tolist()
    random = []
    for index, name in enumerate(names):
        for step in range(1, min(len(names), MAX_RANDOM_FORGERIES + 1)):
            impostor_rows = rows[(index + step) % len(names)]
            random.append((name, impostor_rows[step % len(impostor_rows)], "random"))
    parts = [claims, pd.DataFrame(random, columns=claims.columns)] if random else [claims]
    trials = pd.concat(parts, ignore_index=True)
    if fold.pairs:
        trials = _expand_to_pairs(trials, manifest.loc[list(fold.references)])
    return trials.assign(path=manifest.loc[trials["row"], "path"].to_numpy())


def _expand_to_pairs(trials: pd.DataFrame, references: pd.DataFrame) -> pd.DataFrame:
    """Pair genuine signatures once each, and random forgeries with the first reference only."""
    enrolled = references[["writer"]].assign(
        reference_row=references.index, reference=references["path"]
    )
    enrolled["rank"] = enrolled.groupby("writer").cumcount()
    random = trials["kind"] == "random"
    claims = trials[~random].merge(enrolled, on="writer")
    claims = claims[~(claims["rank"] >= claims["row"].map(enrolled["rank"]))]
    random_trials = trials[random].merge(enrolled[enrolled["rank"] == 0], on="writer")
    return pd.concat([claims, random_trials], ignore_index=True).drop(columns="rank")


def select_trial_columns(trials: pd.DataFrame) -> pd.DataFrame:
    """Select the columns of `trials` that are stored or exported."""
    return trials[[name for name in ("writer", "reference", "path", "kind") if name in trials]]


def format_excluded_writers(left_out: dict[str, str]) -> str:
    """Format the writers in `left_out` with the reason for each exclusion."""
    reasons = format_list((f"{writer} {reason}" for writer, reason in left_out.items()), 20)
    return f"{format_count(len(left_out), 'writer')} left out: {reasons}"
