"""The table of metrics, their values in one fold, and their means over folds."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..interfaces import FloatArray
from . import bootstrap, roc
from .intervals import FoldEer, estimate_mean_eer

KINDS = ("genuine", "skilled", "random")


@dataclass(frozen=True)
class FoldScores:
    """The input of a metric."""

    genuine: FloatArray
    skilled: FloatArray
    random: FloatArray
    writer_eers: FloatArray
    writer_min_hters: FloatArray
    threshold: float | None  # the verifier's decision threshold
    log_likelihood_ratios: bool

    @property
    def forged(self) -> FloatArray:
        """The scores of the skilled forgeries, or of the random ones if there are no others."""
        return self.skilled if len(self.skilled) else self.random

    @property
    def pooled(self) -> FloatArray:
        """The scores of both kinds of forgery, or an empty array unless there are both."""
        has_both = len(self.skilled) and len(self.random)
        return np.concatenate([self.skilled, self.random]) if has_both else np.empty(0)

    @cached_property
    def curve(self) -> roc.Curve | None:
        """The ROC of the genuine against the `forged` scores, if there are both."""
        has_both = len(self.genuine) and len(self.forged)
        return roc.compute_curve(self.genuine, self.forged) if has_both else None


@dataclass(frozen=True)
class Metric:
    """A number that is computed for each fold and then averaged."""

    title: str  # in a table's header
    description: str  # in the output of `bench metrics`
    compute: Callable[[FoldScores], float]
    unit: str = "%"
    higher_is_better: bool = False
    far: float | None = None  # the FAR in percent at which it is read off the ROC
    threshold_of: str | None = None  # if it is a threshold, the metric that is reached there

    @property
    def decimals(self) -> int:
        """The number of decimals in a table."""
        return 2 if self.unit == "%" else 3

    @property
    def min_forgery_count(self) -> int:
        """The distinct forgery count below which one false acceptance exceeds `far`."""
        return round(100 / self.far) if self.far else 0


def _make_curve_function(compute: Callable[[roc.Curve], float]) -> Callable[[FoldScores], float]:
    return lambda fold: compute(fold.curve) if fold.curve else np.nan


def _make_frr_metric(far: float) -> Metric:
    title = f"FRR at {far:g}% FAR"
    return Metric(
        title, title, _make_curve_function(lambda curve: curve.find_frr_at_far(far)[0]), far=far
    )


def _make_threshold_metric(
    metric: str,
    operating_point: str,
    compute: Callable[[roc.Curve], float],
    far: float | None = None,
) -> Metric:
    title = f"Threshold at {operating_point}"
    return Metric(
        title, title, _make_curve_function(compute), unit="", far=far, threshold_of=metric
    )


# A new entry appears in the CSV files, the compact results, the table of operating points and
# `bench metrics`. Stored results that lack it show a dash.
METRICS = {
    "eer": Metric(
        "EER", "EER, genuine against {against}", lambda f: roc.compute_eer(f.genuine, f.skilled)
    ),
    "eer_writer": Metric(
        "EER per writer",
        "EER per writer",
        lambda f: average_available_values(f.writer_eers.tolist()),
    ),
    "min_hter_writer": Metric(
        "min HTER per writer",
        "min HTER per writer",
        lambda f: average_available_values(f.writer_min_hters.tolist()),
    ),
    "eer_random": Metric(
        "EER random", "EER against random forgeries", lambda f: roc.compute_eer(f.genuine, f.random)
    ),
    "eer_pooled": Metric(
        "EER pooled",
        "EER against both kinds, pooled",
        lambda f: roc.compute_eer(f.genuine, f.pooled),
    ),
    "pooled_random_share": Metric(
        "Random in pool",
        "  random forgeries in that pool",
        lambda f: 100 * len(f.random) / count if (count := len(f.pooled)) else np.nan,
    ),
    "frr": Metric(
        "FRR",
        "FRR at the given threshold",
        lambda f: 100 - roc.compute_acceptance_rate(f.genuine, f.threshold),
    ),
    "far_skilled": Metric(
        "FAR skilled",
        "FAR skilled at the given threshold",
        lambda f: roc.compute_acceptance_rate(f.skilled, f.threshold),
    ),
    "far_random": Metric(
        "FAR random",
        "FAR random at the given threshold",
        lambda f: roc.compute_acceptance_rate(f.random, f.threshold),
    ),
    "auc": Metric(
        "AUC",
        "AUC against {against} forgeries",
        _make_curve_function(roc.Curve.compute_auc),
        higher_is_better=True,
    ),
    "accuracy": Metric(
        "Accuracy",
        "Accuracy, balanced, at its best threshold",
        _make_curve_function(lambda curve: curve.find_best_accuracy()[0]),
        higher_is_better=True,
    ),
    "min_cllr": Metric(
        "min Cllr", "min Cllr, in bits", _make_curve_function(roc.Curve.compute_min_cllr), "bits"
    ),
    "cllr": Metric(
        "Cllr",
        "Cllr, in bits",
        lambda f: roc.compute_cllr(f.genuine, f.forged) if f.log_likelihood_ratios else np.nan,
        "bits",
    ),
    "frr_at_far_1": _make_frr_metric(1),
    "frr_at_far_01": _make_frr_metric(0.1),
    "eer_threshold": _make_threshold_metric("eer", "the EER", roc.Curve.find_eer_threshold),
    "accuracy_threshold": _make_threshold_metric(
        "accuracy", "the best accuracy", lambda curve: curve.find_best_accuracy()[1]
    ),
    "far_1_threshold": _make_threshold_metric(
        "frr_at_far_1", "1% FAR", lambda curve: curve.find_frr_at_far(1)[1], 1
    ),
    "far_01_threshold": _make_threshold_metric(
        "frr_at_far_01", "0.1% FAR", lambda curve: curve.find_frr_at_far(0.1)[1], 0.1
    ),
}
SUMMARY_KEYS = tuple(dict.fromkeys(["eer", "eer_low", "eer_high", *METRICS]))


@dataclass(frozen=True)
class FoldMetrics:
    """The statistics of one fold that tables, paired comparisons and DET curves use."""

    run: Hashable  # equal for the folds of one run
    # By the names of METRICS. A value is NaN if the fold has no trials of that kind. It is absent
    # if it is unknown, because the fold has too few forgeries or was stored without it.
    values: dict[str, float]
    writer_eer: dict[str, float]
    forgeries: int  # distinct skilled ones, or random ones if there are no others
    draws: FloatArray  # the EER under each bootstrap draw of writers
    det: FloatArray  # at roc.DET_ANGLES

    @property
    def eer(self) -> FoldEer:
        """The EER against skilled forgeries, as input for the intervals."""
        return FoldEer(self.values["eer"], self.draws, self.run, self.writer_eer, self.forgeries)


def is_of_kind(scores: pd.DataFrame, kind: str) -> np.ndarray:
    """Return a mask of the rows in `scores` that have this `kind`."""
    return np.asarray(scores["kind"].array == kind, bool)  # faster than comparing the column


def split_scores_by_kind(scores: pd.DataFrame) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Split `scores` into genuine, skilled and random arrays."""
    values = scores["score"].to_numpy()
    genuine, skilled, random = (values[is_of_kind(scores, kind)] for kind in KINDS)
    return genuine, skilled, random


def select_trials(
    scores: pd.DataFrame, kind: str
) -> tuple[list[str], np.ndarray, np.ndarray, FloatArray]:
    """Select the genuine and `kind` trials of `scores`, as arguments for `resample_eer`."""
    is_genuine = is_of_kind(scores, "genuine")
    is_selected = is_genuine | is_of_kind(scores, kind)
    writers, names = scores["writer"].array[is_selected].factorize()
    values = scores["score"].to_numpy()[is_selected]
    return [*map(str, np.asarray(names))], writers, is_genuine[is_selected], values


def compute_fold_metrics(
    scores: pd.DataFrame,
    threshold: float | None,
    run: Hashable,
    log_likelihood_ratios: bool = False,
) -> FoldMetrics:
    """Compute one fold's metrics.

    Args:
        scores: Its trials, with the columns writer, kind and score. An optional path column
            identifies trials of the same image.
        threshold: The verifier's decision threshold, for FRR and FAR; None if it has none.
        run: A key that is equal for all folds of one run.
        log_likelihood_ratios: Whether the scores are natural logarithms of likelihood ratios.
    """
    names, *trials = select_trials(scores, "skilled")
    eers, min_hters = roc.compute_group_errors(*trials)
    writer_eer = dict(zip(names, eers.tolist(), strict=True))
    fold = FoldScores(
        *split_scores_by_kind(scores), eers, min_hters, threshold, log_likelihood_ratios
    )
    forgeries = len(fold.forged)
    if "path" in scores:
        is_forged = is_of_kind(scores, "skilled" if len(fold.skilled) else "random")
        forgeries = len(scores.loc[is_forged, ["writer", "path"]].drop_duplicates())
    values = filter_measurable_metrics(
        {name: metric.compute(fold) for name, metric in METRICS.items()}, forgeries
    )
    det = fold.curve.compute_det_radii() if fold.curve else np.full_like(roc.DET_ANGLES, np.nan)
    draws = bootstrap.resample_eer(names, *trials)
    return FoldMetrics(run, values, writer_eer, forgeries, draws, det)


def filter_measurable_metrics(values: Mapping[str, float], forgeries: int) -> dict[str, float]:
    """Drop the `values` whose FAR cannot be resolved with `forgeries` distinct forgeries."""
    return {
        name: value
        for name, value in values.items()
        if forgeries >= METRICS[name].min_forgery_count
    }


def format_random_share(summaries: Iterable[Mapping[str, float]]) -> str:
    """Format the range of `pooled_random_share` in `summaries`, or return "" if all are NaN."""
    shares = [summary["pooled_random_share"] for summary in summaries]
    rounded = sorted(round(share) for share in shares if not math.isnan(share))
    return " to ".join(f"{share}%" for share in dict.fromkeys(rounded[:1] + rounded[-1:]))


def format_pooled_note(summaries: Iterable[Mapping[str, float]]) -> str:
    """Return the note that states the mix of forgeries behind `eer_pooled` in `summaries`."""
    if not (share := format_random_share(summaries)):
        return "EER pooled needs the scores of both skilled and random forgeries."
    return (
        f"EER pooled counts skilled and random forgeries together, and {share} of them are random. "
        "It depends on that share, so it is comparable only at an equal one."
    )


def compute_primary_eer(scores: pd.DataFrame) -> float:
    """Return the EER of `scores` against skilled forgeries, or random ones if there are none."""
    genuine, skilled, random = split_scores_by_kind(scores)
    return roc.compute_eer(genuine, skilled if len(skilled) else random)


def average_available_values(values: Sequence[float | None]) -> float:
    """Return the mean of `values`, ignoring None and NaN."""
    available = [value for value in values if value is not None and not math.isnan(value)]
    return math.fsum(available) / len(available) if available else math.nan


def summarise_folds(folds: Sequence[FoldMetrics]) -> dict[str, float]:
    """Return each metric's mean over `folds`, and the EER's interval, keyed by SUMMARY_KEYS.

    A metric that is unknown in any fold is NaN, since a mean of the others would be of other data.
    """
    available = {
        name: average_available_values([fold.values[name] for fold in folds])
        for name in METRICS
        if all(name in fold.values for fold in folds)
    }
    _, available["eer_low"], available["eer_high"] = estimate_mean_eer([fold.eer for fold in folds])
    return {name: float(available.get(name, np.nan)) for name in SUMMARY_KEYS}
