"""Check from the signatures whether `train/1` and `test/1` are the same person."""

import numpy as np
import pandas as pd

from ...errors import InputError, format_list
from ..inspection import Inspection
from .search import normalise_thumbnails

MAX_WRITERS, MAX_IMAGES = 200, 6  # writers compared, and images per writer and directory


def check_writer_identities(inspection: Inspection, parents: dict[str, str], location: str) -> None:
    """Raise InputError if writer names denote different people in different directories.

    `parents` maps each path in `inspection` to the parent of its writer directory. `location` names
    the dataset in the message.
    """
    table = inspection.table.reset_index(drop=True)
    table = table[table["kind"] == "genuine"].assign(part=table["path"].map(parents))
    is_repeated = table.groupby("writer")["part"].transform("nunique") > 1
    names = table.loc[is_repeated, "writer"].unique()[:MAX_WRITERS]
    if not len(names):
        return
    compared = [*names, *table.loc[~is_repeated, "writer"].unique()[:20]]
    sample = table[table["writer"].isin(compared)].groupby(["writer", "part"]).head(MAX_IMAGES)
    sample = sample.groupby("writer").head(3 * MAX_IMAGES)
    units = normalise_thumbnails(inspection.image_metadata["thumbnail"][sample.index])
    similarity = units @ units.T
    writers, directories = (pd.factorize(sample[name])[0] for name in ("writer", "part"))
    same_name, same_directory = writers[:, None] == writers, directories[:, None] == directories
    within = similarity[same_name & same_directory & ~np.eye(len(sample), dtype=bool)]
    between_mean = float(similarity[~same_name].mean()) if not same_name.all() else 0.2
    # A name is ambiguous if its similarity across directories is near that between writers.
    threshold = (between_mean + (float(within.mean()) if len(within) else between_mean + 0.2)) / 2
    ambiguous_names = []
    for name in names:
        rows = np.flatnonzero(sample["writer"] == name)
        across = similarity[np.ix_(rows, rows)][~same_directory[np.ix_(rows, rows)]]
        if len(across) and across.mean() < threshold and across.max() < 0.95:
            ambiguous_names.append(name)
    # Some writers have high variability, so a few ambiguous names are expected.
    if len(ambiguous_names) > 0.35 * len(names):
        example = table[table["writer"] == ambiguous_names[0]].drop_duplicates("part")["path"]
        raise InputError(
            f"in {location}, {len(ambiguous_names)} of the {len(names)} writers' names in several "
            f"directories seem to be different people, as in {format_list(example, 2)}. To "
            f"separate "
            "them, use both directories as the writer: --pattern '{writer}/{writer}/...'. To "
            "merge them, match the parent with *: --pattern '*/{writer}/...'"
        )
