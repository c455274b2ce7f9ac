"""A classifier that detects forgeries from the query alone, without references."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..data.image_metadata import THUMBNAIL_SIZE
from ..interfaces import FloatArray
from ..preprocessing.stage import Artefact
from ..runtime.resources import get_core_count
from ..stats.roc import compute_eer

QUERY_ONLY = "a classifier on the query"
FOLD_COUNT = 5
MAX_IMAGES = 10_000
GRID_SIZE = 8  # cells along each side of the ink


def compute_query_only_eer(table: pd.DataFrame, metadata: NDArray[np.void]) -> float | None:
    """Return the classifier's EER in percent, cross-validated over writers.

    `metadata` describes the genuine and skilled images in `table`. The result is None if fewer
    than two writers have both kinds.
    """
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.model_selection import GroupKFold, cross_val_predict

    rows = np.flatnonzero(table.groupby("writer")["kind"].transform("nunique") == 2)
    writers, names = pd.factorize(table["writer"].iloc[rows])
    if len(names) < 2:
        return None
    within_limit = writers < max(2, MAX_IMAGES * len(names) // len(rows))
    rows, writers = rows[within_limit], writers[within_limit]
    genuine = (table["kind"].iloc[rows] == "genuine").to_numpy()
    trees = ExtraTreesClassifier(
        min_samples_leaf=3, max_features=0.5, n_jobs=get_core_count(), random_state=0
    )
    folds = GroupKFold(min(FOLD_COUNT, writers.max() + 1))
    features = _build_features(metadata[rows])
    probabilities = cross_val_predict(
        trees, features, genuine, groups=writers, cv=folds, method="predict_proba"
    )
    return compute_eer(probabilities[genuine, 1], probabilities[~genuine, 1])


def _build_features(metadata: NDArray[np.void]) -> FloatArray:
    measures = [metadata[name] for name in ("height", "width", "paper", "tone", "pen", "extent")]
    marks = [metadata["removed"] & kind > 0 for kind in Artefact]
    cells = (
        metadata["thumbnail"]
        .reshape(len(metadata), *(GRID_SIZE, THUMBNAIL_SIZE // GRID_SIZE) * 2)
        .mean(axis=(2, 4))
    )
    return np.column_stack([*measures, *marks, cells.reshape(len(metadata), -1)])
