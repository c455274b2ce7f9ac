"""Inferring the label and score columns of a file without a header.

Column order differs between tools, so it is inferred from the values. An ambiguous file raises
InputError.
"""

import re
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..io import cells, tables

CLAIMED, REAL, ATTACK = "bio_ref_subject_id", "probe_subject_id", "probe_attack_type"  # as in bob
BOOLEAN_LABELS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MISSING_SCORE_TOKENS = (
    "nan",
    "none",
    "na",
    "null",
    "inf",
    "infinity",
    "error",
    "failed",
)  # never a header


def parse_label(text: str) -> float | None:
    """Parse the label `text` as a number, or return None if it is not numeric or boolean."""
    return BOOLEAN_LABELS.get(text.casefold(), cells.parse_number(text))


def read_labelled_columns(file: Path) -> pd.DataFrame:
    """Read the score column of `file`, with either a label column or bob's two identities."""
    table, _ = _read_table(file)
    if table.shape[1] == 1:
        raise InputError(f"{file} has no labels; give two files: bench metrics GENUINE IMPOSTOR")
    names = _infer_column_names(table)
    if names is None:
        raise InputError(
            f"cannot tell which columns of {file} hold the labels and the scores; "
            "add a header that names them `label` and `score`"
        )
    table = table[list(names)].rename(columns=names)
    if REAL in table and (attacks := table[REAL].str.fullmatch("attack|spoof")).any():
        table[ATTACK] = table[REAL].where(attacks, "")
    return table


def read_score_column(file: Path) -> pd.Series:
    """Read the scores of a pyeer `file`: the last value of each line."""
    table, separator = _read_table(file)
    first, column = table.iloc[0].str.casefold().tolist(), table.shape[1] - 1
    is_name = re.fullmatch(r"[^\W\d]\w*(?: \D+)?", first[-1])
    if "score" in first or (is_name and first[-1] not in MISSING_SCORE_TOKENS):
        table, column = table[1:], first.index("score") if "score" in first else column
    elif separator == "," and _can_parse_as_one_number(table[column - 1] + "," + table[column]):
        raise InputError(
            f"{file}: is the comma part of the scores? If so, write them with a decimal point "
            "and no thousands separator. If it follows an id, put a space in its place"
        )
    if column:
        ids = table[0].rename("id")
        summaries = ids.str.fullmatch("(?i)(?:total|sum|mean|average):?")
        cells.reject_first_invalid(ids, summaries, file, "remove that row, which is no trial")
    return table[column].rename("score")


def _can_parse_as_one_number(last_two_values: pd.Series) -> bool:
    return bool(last_two_values.str.fullmatch(r"\W?\d+,(?:\d+|\d{3}\.\d+)(?:[eE].+)?").all())


def _read_table(file: Path) -> tuple[pd.DataFrame, str]:
    table, separator = tables.read_headerless_table(file)
    # pandas names a table's columns 0, 1 and so on, which would parse as a trial.
    numbered = table.iloc[0].tolist() == [str(number) for number in table.columns]
    if numbered and any(table[name][1:].str.contains(r"[.,]").all() for name in table):
        raise InputError(
            f"{file}, line {table.index[0]}: is this a header of column numbers? If so, remove "
            "it. If it is a trial, write its score with a decimal point"
        )
    return table, separator


def _infer_column_names(table: pd.DataFrame) -> dict[int, str] | None:
    """Map the index of each relevant column to its name, or return None if ambiguous."""
    first, last = table.iloc[0].tolist(), table.shape[1] - 1
    columns = range(last + 1)
    numeric = [index for index in columns if cells.parse_number(first[index]) is not None]
    binary = [index for index in columns if _is_binary(table[index])]
    text_labels = [
        index
        for index in columns
        if cells.parse_kind(first[index]) or first[index].casefold() in BOOLEAN_LABELS
    ]
    trailing_labels = [index for index in text_labels if index >= last - 1]
    labels = trailing_labels or sorted({*text_labels, *binary})
    if last == 1:  # the caller reports an invalid label with its line number
        label = labels[0] if labels else int(table[0].nunique() > 3 >= table[1].nunique())
        return {label: "label", 1 - label: "score"}
    if last in (3, 4) and last in set(numeric) - set(binary) and last - 1 not in text_labels:
        same_ids = table[0] == table[last - 2]
        if same_ids.any():
            return _infer_pair_columns(table, same_ids, binary)
    scores = [index for index in numeric if index not in labels]
    if len(scores) > 1:  # the others are then ids, which are integers
        scores = [
            index for index in scores if table[index].str.contains(r"[.,]\d*[1-9]|[eE]-").any()
        ]
    return {labels[0]: "label", scores[0]: "score"} if len(labels) == len(scores) == 1 else None


def _infer_pair_columns(
    table: pd.DataFrame, same_ids: pd.Series, binary: list[int]
) -> dict[int, str] | None:
    """Distinguish bob's `claimed real probe score` from SpeechBrain's `file file label score`.

    Equal ids do not decide it, since a list of pairs may pair a file with itself.
    """
    real, probe, score = range(table.shape[1])[-3:]
    if (0 in binary) != (real in binary):  # either two writers, or a label
        return None
    if probe in binary:  # a file paired with itself always has the same label
        return {probe: "label", score: "score"} if table[probe][same_ids].nunique() == 1 else None
    # A probe belongs to one writer, whereas the few label values recur across writers.
    if 1 < table[probe].nunique() <= 3 and table.groupby(probe)[real].nunique().max() > 1:
        return None
    return {0: CLAIMED, real: REAL, score: "score"}


def _is_binary(column: pd.Series) -> bool:
    values = column.unique()
    return len(values) < 5 and set(map(parse_label, values)) in ({0, 1}, {-1, 1})
