"""Scoring held-out writers as `verify` would, with each reference count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.images import Images
from ..data.inspection import open_images
from ..folds import Writer
from ..model_format.operating_point import MAX_REFERENCES
from ..model_format.schema import GENUINE, RANDOM, SKILLED, HeldOutScores
from ..plugins.calls import FeatureBatch
from ..runtime.progress import ProgressReporter
from .enroller import Enroller, WriterTrials

MAX_QUERIES = 50  # of each kind, per held-out writer
TARGET_ENROLMENTS, MAX_DRAWS = 30, 4  # with fewer writers, each is enrolled up to MAX_DRAWS times


class HeldOutGroup(NamedTuple):
    """Writers to enrol, their random forgers, and an enroller whose negatives exclude both."""

    writers: list[Writer]
    random_forgers: list[Writer]
    enroller: Enroller


def count_forgeries(writers: list[Writer]) -> int:
    """Count the skilled forgeries that are scored if `writers` are held out."""
    return sum(len(writer.skilled[:MAX_QUERIES]) for writer in writers)


def extract_writers(
    dataset: Dataset, writers: list[Writer], enroller: Enroller
) -> tuple[FeatureBatch, pd.Index]:
    """Return the features of the signatures of `writers`, and their rows in `dataset`."""
    rows = pd.Index(
        [row for w in writers for row in w.genuine[:MAX_QUERIES] + w.skilled[:MAX_QUERIES]]
    )
    return enroller.extract_batch(load_resized(dataset, dataset.manifest.loc[rows], enroller)), rows


def load_resized(dataset: Dataset, rows: pd.DataFrame, enroller: Enroller) -> Images:
    """Return the images in `rows`, resized as in `verify`. A writer's rows must be consecutive."""
    resized = Images([])
    for _, writer_rows in rows.groupby("writer", sort=False):
        references = open_images(writer_rows[writer_rows["kind"] == "genuine"][:3], dataset.source)
        sizing = enroller.sizing.fit_to_references(references)
        resized += open_images(writer_rows, dataset.source).with_transform(sizing)
    return resized


def score_held_out(
    groups: Sequence[HeldOutGroup], batch: FeatureBatch, rows: pd.Index
) -> HeldOutScores:
    """Enrol each writer in `groups` independently, with every possible reference count.

    `batch` and `rows` come from `extract_writers`.
    """
    writers = [writer for group in groups for writer in group.writers]
    parts = []
    with ProgressReporter("setting thresholds", MAX_REFERENCES) as progress:
        for reference_count in range(1, MAX_REFERENCES + 1):
            eligible_count = sum(len(writer.genuine) > reference_count for writer in writers)
            if eligible_count < 2:
                break
            draw_count = min(math.ceil(TARGET_ENROLMENTS / eligible_count), MAX_DRAWS)
            for group in groups:
                parts += _score_group(group, batch, rows, reference_count, draw_count)
            progress.update(reference_count)
    return HeldOutScores(*map(np.concatenate, zip(*parts, strict=True)))


def _score_group(
    group: HeldOutGroup, batch: FeatureBatch, rows: pd.Index, reference_count: int, draw_count: int
) -> list[HeldOutScores]:
    """Return the scores of each enrolment, for `draw_count` draws of each writer's references."""
    trials, labels = [], []
    for writer in group.writers:
        writer_id = writer.genuine[0]  # unique per writer
        forgers = [w.genuine[:MAX_QUERIES] for w in group.random_forgers if w is not writer]
        genuine = np.random.RandomState(writer_id).permutation(writer.genuine[:MAX_QUERIES])
        # With up to MAX_DRAWS signatures, every rotation is used, so that each is a query.
        rotation_count = len(genuine) if len(genuine) <= MAX_DRAWS else draw_count
        for draw in range(rotation_count if len(genuine) > reference_count else 0):
            rotated = np.roll(genuine, draw * len(genuine) // rotation_count)
            by_kind = {
                GENUINE: rotated[reference_count:].tolist(),
                SKILLED: writer.skilled[:MAX_QUERIES],
                RANDOM: [forger[draw % len(forger)] for forger in forgers],
            }
            queries = rows.get_indexer(pd.Index([row for part in by_kind.values() for row in part]))
            references = rows.get_indexer(pd.Index(rotated[:reference_count]))
            trials.append(WriterTrials(references, queries))
            kinds = np.repeat(list(by_kind), list(map(len, by_kind.values())))
            counts, ids = np.full_like(queries, reference_count), np.full_like(queries, writer_id)
            labels.append((counts, ids, queries, kinds))
    scores = group.enroller.score_trials(batch, trials) if trials else []
    return [HeldOutScores(*label, values) for label, values in zip(labels, scores, strict=True)]
