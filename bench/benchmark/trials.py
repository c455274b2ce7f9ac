"""The pinned trials of `benchmark-v1`: one digest per dataset, protocol and run."""

from functools import cache
from pathlib import Path

import pandas as pd

from ..folds import Fold
from ..hashing.digests import hash_values
from ..io.files import read_json
from ..splitting.sampling import build_trial_list

BENCHMARK_NAME = "benchmark-v1"  # of its study
DATA_DIRECTORY = Path(__file__).with_name("v1")
SEED, RUN_COUNT = 0, 3

type FoldDigests = dict[str, str]  # by fold name


@cache
def load_pinned_digests() -> dict[str, dict[str, FoldDigests]]:
    """Return the pinned digests by dataset name, and then by protocol label."""
    return read_json(DATA_DIRECTORY / "trials.json")


def compute_fold_digest(manifest: pd.DataFrame, fold: Fold) -> str:
    """Hash the pixels in each role of `fold`, and its trials. File names do not count."""
    images = manifest["writer"] + "/" + manifest["kind"] + "/" + manifest["scan_hash"].str[:12]
    trials = build_trial_list(manifest, fold)
    row_lists = [fold.learn, fold.references, fold.negatives, fold.queries]
    row_lists += [trials[name].tolist() for name in ("row", "reference_row") if name in trials]
    return hash_values(
        [images.loc[list(rows)].tolist() for rows in row_lists],
        trials["writer"].tolist(),
        trials["kind"].tolist(),
    )
