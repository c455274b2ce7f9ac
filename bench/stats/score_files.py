"""Reading external score files in the formats of common biometric tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.layouts.listing import fold_name, normalise_writer_name
from ..errors import InputError, format_list
from ..interfaces import FloatArray
from ..io import cells, tables
from . import roc
from .headerless_scores import (
    ATTACK,
    CLAIMED,
    REAL,
    parse_label,
    read_labelled_columns,
    read_score_column,
)
from .metrics import split_scores_by_kind

SYSTEM_COLUMNS = ["dataset", "protocol", "method", "verifier"]
# Label column names, each with the label value for genuine if the name implies it.
LABEL_COLUMNS = {
    "kind": None,
    "label": None,
    "genuine": 1,
    "is_genuine": 1,
    "target": 1,
    "forged": 0,
    "is_forged": 0,
}
HEADERS = (
    *((name, "score") for name in LABEL_COLUMNS),
    (CLAIMED, REAL, "score"),
    ("bio_ref_reference_id", "probe_reference_id", "score"),  # from earlier releases of bob
)
type ScoreSource = str | Path | pd.DataFrame | FloatArray | Sequence[float]


@dataclass(frozen=True)
class Scores:
    """The trials in a file. A higher score is more genuine."""

    table: pd.DataFrame  # fold, writer, kind, score, and path if the file names every query
    failures: int  # rows with nan for a score, which are not in the table
    # Whether the labels are 0 and 1 and nothing says which is genuine. Swapping both the labels
    # and the scores' direction keeps the EER and the AUC, but exchanges FRR and FAR.
    ambiguous: bool
    origin: Path


def read_scores(
    source: ScoreSource,
    distances: bool | None = None,
    impostors: ScoreSource | None = None,
    genuine_label: int | None = None,
) -> Scores:
    """Read the scores in `source`. The arguments are those of `bench.score_metrics`."""
    file = Path(source) if isinstance(source, str | Path) else tables.DATAFRAME_PATH
    if impostors is not None:
        sides = (_read_single_kind(source, "genuine"), _read_single_kind(impostors, "skilled"))
        table, ambiguous = pd.concat(sides, ignore_index=True), False
    else:
        table, ambiguous = _parse_trials(_read_cells(source), file, genuine_label)
    for name in ("fold", "writer"):
        if name in table and (table[name] != "").any():
            table[name] = _parse_ids(table[name], file)
        else:
            table[name] = pd.Series("", table.index, "category")
    pa.default_memory_pool().release_unused()  # Arrow would otherwise keep the cells' text
    failed = table["score"].isna()
    columns = ["fold", "writer", "kind", "score", *table.columns.intersection(["path"])]
    table = table.loc[~failed, columns].reset_index(drop=True)
    sides_per_fold = (table["kind"] == "genuine").groupby(table["fold"], observed=True).nunique()
    if table.empty or (sides_per_fold < 2).any():
        fold = "" if table.empty else sides_per_fold.idxmin()
        location = f" in the fold {fold!r}" if fold else ""
        raise InputError(f"{file} needs both genuine and forged scores{location}")
    if ambiguous and _is_reversed(table) != bool(distances):
        raise InputError(
            f"the labels in {file} are ambiguous: with 1 for genuine, the scores look reversed. "
            "Say which label is genuine, as in --genuine-label 0, and pass --distances if a lower "
            "score is more genuine, or else --similarities"
        )
    table = orient_scores(table, distances, file)
    return Scores(table, int(failed.sum()), ambiguous and distances is None, file)


def _parse_ids(column: pd.Series, file: Path) -> pd.Series:
    """Parse `column` as categories, normalising letter case and spacing."""
    return cells.map_distinct_values(
        cells.parse_names(column, file), lambda name: fold_name(normalise_writer_name(name))
    )


def _read_cells(source: ScoreSource) -> pd.DataFrame:
    """Read `source` as text, with the labels or the claimed and real identity first."""
    optional = ("writer", "fold", "path", ATTACK, *SYSTEM_COLUMNS)
    if isinstance(source, pd.DataFrame):
        table = tables.read_dataframe(source, HEADERS, optional)
        return table.assign(score=table["score"].replace("", "nan"))
    if not isinstance(source, str | Path):
        raise InputError("an array has no labels; pass the forgeries' scores as `impostors`")
    try:
        return tables.read_table(Path(source), HEADERS, optional)
    except tables.MissingHeaderError as error:
        first_row = error.first_rows[0] if error.first_rows else []
        if all(cells.parse_number(cell) is None for cell in first_row):
            raise
        return read_labelled_columns(Path(source))


def _parse_trials(
    table: pd.DataFrame, file: Path, genuine_label: int | None
) -> tuple[pd.DataFrame, bool]:
    """Parse the kinds and scores of `table`, and return whether the label 1 is ambiguous."""
    for name in table.columns.intersection(SYSTEM_COLUMNS):
        if table[name].nunique() > 1:
            values = format_list(table[name].unique())
            raise InputError(f"{file} mixes more than one {name} ({values}); give one at a time")
    scores = cells.parse_numbers(table.pop("score"), file, allow_failures=True)
    labels = table.iloc[:, 0]
    if labels.name in LABEL_COLUMNS:
        genuine = LABEL_COLUMNS[labels.name] if genuine_label is None else genuine_label
        kinds, ambiguous = _infer_kinds_from_labels(labels, genuine, file)
    else:
        kinds, ambiguous = _infer_kinds_from_ids(table, file), False
        table["writer"] = labels
    trials = table[table.columns.intersection(["fold", "writer"])].assign(kind=kinds, score=scores)
    if "path" in table and (table["path"] != "").all():
        trials["path"] = table["path"].astype("category")
    return trials, ambiguous


def _infer_kinds_from_ids(table: pd.DataFrame, file: Path) -> pd.Series:
    """Apply bob's rule: an attack is a skilled forgery, another person's sample a random one."""
    claimed, real = (_parse_ids(table[name], file) for name in table.columns[:2])
    kinds = pd.Series("random", table.index, pd.CategoricalDtype(list(cells.KIND_WORDS)))
    kinds[claimed == real.cat.set_categories(claimed.cat.categories)] = "genuine"
    if ATTACK in table:
        kinds[~table[ATTACK].str.lower().isin(["", "none", "nan", "na"])] = "skilled"
    return kinds


def _infer_kinds_from_labels(
    labels: pd.Series, genuine: int | None, file: Path
) -> tuple[pd.Series, bool]:
    """Return the kinds, and whether 1 is ambiguous. `genuine` is the genuine label, if given."""
    if parse_label(labels.iloc[0]) is None:
        return cells.parse_kinds(labels, list(cells.KIND_WORDS), file), False
    other = -1 if -1 in map(parse_label, labels.unique()) else 0
    if genuine not in (None, 1, other):
        raise InputError(f"{file} has the labels 1 and {other}, so {genuine} cannot mean genuine")
    genuine_as, forged_as = (other, 1) if genuine == other else (1, other)
    names: dict[float | None, str] = {genuine_as: "genuine", forged_as: "skilled"}
    kinds = cells.map_distinct_values(labels, lambda text: names.get(parse_label(text)))
    advice = f"expected {genuine_as} (genuine) or {forged_as} (forged)"
    cells.reject_first_invalid(labels, kinds.isna(), file, advice)
    return kinds, genuine is None and other == 0


def _read_single_kind(source: ScoreSource, kind: str) -> pd.DataFrame:
    """Read trials of one `kind` from `source`, which is an array or a pyeer file."""
    if isinstance(source, str | Path):
        column = cells.parse_numbers(
            read_score_column(Path(source)), Path(source), allow_failures=True
        )
        return pd.DataFrame({"kind": kind, "score": column})
    if np.isinf(scores := np.asarray(source, float).ravel()).any():
        raise InputError(f"a {kind} score is infinite")
    return pd.DataFrame({"kind": kind, "score": scores})


def _is_reversed(scores: pd.DataFrame) -> bool:
    genuine, skilled, random = split_scores_by_kind(scores)
    forged = np.concatenate([skilled, random])
    return bool(len(forged)) and roc.compute_curve(genuine, forged).compute_auc() < 50 - 1e-9


def orient_scores(scores: pd.DataFrame, distances: bool | None, file: Path) -> pd.DataFrame:
    """Return the `scores` from `file`, negated if `distances` is true.

    If `distances` is None, scores with an AUC below 50% raise InputError.
    """
    if distances is None and _is_reversed(scores):
        raise InputError(
            f"the scores in {file} look reversed: forgeries mostly score higher than genuine "
            "signatures. Pass --distances if lower means more genuine, or else --similarities"
        )
    return scores.assign(score=-scores["score"]) if distances else scores
