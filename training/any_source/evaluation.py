"""Evaluation of a fitted rule on unseen writers."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bench.interfaces import FloatArray
from bench.methods.any_source.cues import Comparison
from bench.methods.any_source.regression import Regression
from bench.model_format.operating_point import OperatingPoint
from bench.stats import roc

from .samples import FORGED_COUNT, GENUINE_COUNT, MIXED_CONDITIONS, Condition
from .trials import RANDOM_FORGERY_COUNT, Trials, draw_trials

# The acceptance threshold gives a FAR of about 2% on the development writers.
ACCEPT_THRESHOLD, REJECT_THRESHOLD = float(np.log(3)), float(np.log(1 / 3))


def select_scenarios(
    comparisons: Mapping[Condition, list[Comparison]], reference_count: int
) -> dict[str, Trials]:
    """Return the trials of each condition, split by whether any reference is like the query."""
    scenarios = {}
    for condition, writers in comparisons.items():
        trials = draw_trials(writers, condition, reference_count)
        scenarios[f"{condition}"] = trials.select_trials(~trials.is_changed)
        if condition in MIXED_CONDITIONS:
            scenarios[f"{condition}, unlike all references"] = trials.select_trials(
                trials.is_changed
            )
    return scenarios


def score_by_kind(regression: Regression, trials: Trials, reference_count: int) -> list[FloatArray]:
    """Return the genuine, skilled and random scores of `trials`."""
    scores = regression.compute_log_ratios(trials.cues, reference_count)
    return [scores[trials.kinds == kind] for kind in ("genuine", "skilled", "random")]


def compute_metrics(
    genuine: FloatArray, skilled: FloatArray, random: FloatArray
) -> dict[str, float]:
    """Return Cllr and the error rates in percent of the scores."""
    undecided = [
        roc.compute_acceptance_rate(of_kind, REJECT_THRESHOLD)
        - roc.compute_acceptance_rate(of_kind, ACCEPT_THRESHOLD)
        for of_kind in (genuine, skilled)
    ]
    return {
        "eer": roc.compute_eer(genuine, skilled),
        "cllr": roc.compute_cllr(genuine, skilled),
        "min_cllr": roc.compute_curve(genuine, skilled).compute_min_cllr(),
        "accepted": roc.compute_acceptance_rate(genuine, ACCEPT_THRESHOLD),
        "frr": 100 - roc.compute_acceptance_rate(genuine, REJECT_THRESHOLD),
        "far_skilled": roc.compute_acceptance_rate(skilled, ACCEPT_THRESHOLD),
        "far_random": roc.compute_acceptance_rate(random, ACCEPT_THRESHOLD),
        "undecided": float(np.mean(undecided)),
    }


def make_operating_point(
    reference_count: int, collections: pd.DataFrame, writer_count: int
) -> OperatingPoint:
    """Return the operating point that `verify` reports for `reference_count` references.

    `collections` has a row from `compute_metrics` per collection, over `writer_count` writers.
    """
    rates = collections[["frr", "far_skilled", "far_random", "undecided"]]
    means = rates.mean().round(2)
    return OperatingPoint(
        references=reference_count,
        threshold=ACCEPT_THRESHOLD,
        reject_below=REJECT_THRESHOLD,
        frr=float(means["frr"]),
        far_skilled=float(means["far_skilled"]),
        far_random=float(means["far_random"]),
        writers=writer_count,
        genuine_trials=writer_count * GENUINE_COUNT,
        skilled_trials=writer_count * FORGED_COUNT,
        random_trials=writer_count * RANDOM_FORGERY_COUNT,
        ranges={name: rates[name].agg(["min", "max"]).round(2).tolist() for name in rates.columns},
    )
