"""figures.parquet: an experiment's fold metrics without the scores.

It has one row per fold, verifier and view. A view is all writers or one writer selection.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..interfaces import FloatArray
from ..io.files import Record
from ..io.records import VerifierRecord, make_corrupt_result_error
from ..splitting.fold_names import FoldName
from ..stats.metrics import METRICS, FoldMetrics, filter_measurable_metrics
from .migrations import migrate_compact_rows
from .records import ExperimentRecord, FoldLog
from .stored_folds import CompactFold

COMPACT_FILE = "figures.parquet"
# Quantisation steps, both finer than a report's precision. Integers compress better than floats.
DRAW_STEP, DET_STEP = 0.01, 0.0001


def serialise_folds(folds: Iterable[CompactFold]) -> bytes:
    """Serialise `folds` as the content of figures.parquet."""
    rows = [
        {
            "fold": fold.name,
            "verifier": json.dumps(fold.verifier.as_stored()),
            "log": json.dumps(fold.log.as_stored()),
            "split": fold.split,
            **{name: view.values.get(name) for name in METRICS},  # null where it is unknown
            "forgeries": view.forgeries,
            "writers": list(view.writer_eer),
            "writer_eer": list(view.writer_eer.values()),
            "draws": _quantise_floats(view.draws, DRAW_STEP),
            "random_draws": _quantise_floats(fold.random_draws, DRAW_STEP)[
                : None if index == 0 else 0
            ],
            "det": np.diff(_quantise_floats(view.det, DET_STEP), prepend=0),
        }
        for fold in folds
        for index, view in enumerate(fold.views)
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink, compression="zstd", compression_level=19)
    return bytes(sink.getvalue())


def read_folds(file: Path, experiment: ExperimentRecord) -> list[CompactFold]:
    """Read the folds of `experiment` from its figures.parquet `file`."""
    try:
        with pq.ParquetFile(file) as reader:  # half the time of `read_table` on a small file
            table = reader.read(use_threads=False)
    except pa.ArrowException, OSError:
        raise make_corrupt_result_error(file) from None
    frame = table.to_pandas(use_threads=False)
    rows = migrate_compact_rows(frame.to_dict("records"), experiment.dataset)
    # pandas would convert null to NaN.
    metrics = table.select([name for name in METRICS if name in table.column_names]).to_pylist()
    by_fold = defaultdict(list)
    for row, values in zip(rows, metrics, strict=True):
        row["values"] = {name: value for name, value in values.items() if value is not None}
        by_fold[row["fold"], row["verifier"]].append(row)
    return [_parse_fold(views, experiment.seed, file) for views in by_fold.values()]


def _parse_fold(rows: list[Record], seed: int, file: Path) -> CompactFold:
    first_row = rows[0]  # the view of all writers comes first
    views = [
        FoldMetrics(
            run=(seed, FoldName.parse(row["fold"]).run),
            values=filter_measurable_metrics(row["values"], row["forgeries"]),
            writer_eer=dict(zip(row["writers"], row["writer_eer"].tolist(), strict=True)),
            forgeries=row["forgeries"],
            draws=_restore_floats(row["draws"], DRAW_STEP),
            det=_restore_floats(np.cumsum(row["det"]), DET_STEP),
        )
        for row in rows
    ]
    return CompactFold(
        seed=seed,
        name=first_row["fold"],
        verifier=VerifierRecord.parse(json.loads(first_row["verifier"]), file),
        log=FoldLog.parse(json.loads(first_row["log"]), file),
        split=first_row["split"],
        writers=frozenset(first_row["writers"]),
        views=views,
        random_draws=_restore_floats(first_row["random_draws"], DRAW_STEP),
    )


def _quantise_floats(values: FloatArray, step: float) -> np.ndarray:
    """Round `values` to multiples of `step`. They are non-negative, so -1 encodes NaN."""
    return np.asarray(np.nan_to_num(np.rint(values / step), nan=-1), np.int16)


def _restore_floats(steps: np.ndarray, step: float) -> FloatArray:
    return np.asarray(np.where(steps < 0, np.nan, steps * step))
