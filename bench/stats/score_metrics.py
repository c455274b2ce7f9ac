"""The report's metrics for an external score file."""

from dataclasses import dataclass, make_dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..splitting.fold_names import FoldName
from .metrics import METRICS, SUMMARY_KEYS, FoldMetrics, compute_fold_metrics, summarise_folds
from .score_files import Scores, ScoreSource, read_scores

_Summary: Any = make_dataclass("_Summary", [(name, float) for name in SUMMARY_KEYS], frozen=True)


@dataclass(frozen=True)
class ScoreMetrics(_Summary):  # type: ignore[misc]
    """Has a field for each metric of docs/metrics.md, such as `eer`, `eer_low` and `auc`.

    Each is a mean over folds, and NaN where the file cannot give it. Rates are in percent, and
    thresholds in the file's own units.
    """

    folds: int
    against: str  # the forgeries behind `eer` and the ROC: skilled, or else random
    forgeries: int  # distinct ones of that kind, in the fold with the fewest
    failures_to_score: int  # rows with nan for a score; no metric counts them
    ambiguous_labels: bool  # 1 may mean genuine or forged, so nothing that depends on it is given


def check_unambiguous_labels(scores: Scores, swapped: str) -> None:
    """Raise InputError if the labels of `scores` are ambiguous, naming the `swapped` values."""
    if scores.ambiguous:
        raise InputError(
            f"the labels in {scores.origin} are ambiguous: 1 may mean genuine or forged, which "
            f"swaps {swapped}. Pass --genuine-label 1, or --genuine-label 0 with --distances"
        )


def score_metrics(
    file: ScoreSource,
    distances: bool | None = None,
    threshold: float | None = None,
    impostors: ScoreSource | None = None,
    genuine_label: int | None = None,
    log_likelihood_ratios: bool = False,
) -> ScoreMetrics:
    """Compute the report's metrics for a file of scores.

    Args:
        file: A table with the columns kind and score, as a file or a DataFrame, or another of the
            formats in docs/score-files.md.
        distances: Whether a lower score is more genuine. If None, reversed scores raise InputError.
        threshold: The system's decision threshold, in the file's units, for FRR and FAR.
        impostors: The forgeries' scores, as a file or an array. `file` is then the genuine ones.
        genuine_label: Which of the labels 0 and 1 means genuine.
        log_likelihood_ratios: Whether the scores are natural logarithms of likelihood ratios.
            If so, `cllr` is computed too.
    """
    scores = read_scores(file, distances, impostors, genuine_label)
    return compute_score_metrics(scores, distances, threshold, log_likelihood_ratios)[0]


def compute_score_metrics(
    scores: Scores, distances: bool | None, threshold: float | None, log_likelihood_ratios: bool
) -> tuple[ScoreMetrics, list[FoldMetrics]]:
    """Compute `score_metrics` for parsed `scores`, and return each fold's metrics too."""
    table, sign = scores.table, -1 if distances else 1
    if threshold is not None:
        check_unambiguous_labels(scores, "FRR and FAR")
        threshold *= sign
    against = "skilled" if (table["kind"] == "skilled").any() else "random"
    if against == "random":  # they replace skilled ones for the EER and its interval
        table = table.assign(kind=np.where(table["kind"] == "genuine", "genuine", "skilled"))
    folds = [
        compute_fold_metrics(fold, threshold, FoldName.parse(str(name)).run, log_likelihood_ratios)
        for name, fold in table.groupby("fold", observed=True)
    ]
    summary = summarise_folds(folds)
    if against == "random":
        summary |= {"eer_random": summary["eer"], "far_random": summary["far_skilled"]}
        summary["far_skilled"] = np.nan
    if (table["writer"] == "").all():
        summary["eer_writer"] = summary["min_hter_writer"] = np.nan
    for name, metric in METRICS.items():
        if metric.threshold_of:
            summary[name] *= sign
        if metric.far and scores.ambiguous:
            summary[name] = np.nan
    result = ScoreMetrics(
        folds=len(folds),
        against=against,
        forgeries=min(fold.forgeries for fold in folds),
        failures_to_score=scores.failures,
        ambiguous_labels=scores.ambiguous,
        **summary,
    )
    return result, folds
