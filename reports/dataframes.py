"""The metrics as DataFrames, with a row for every system or fold."""

from collections.abc import Sequence
from math import nan

import pandas as pd

from bench.stats.intervals import Change
from bench.stats.metrics import METRICS

from .cells import compute_run_means, format_system_name, get_caution
from .costs import COSTS
from .notes import get_failure_to_acquire, get_shortcuts
from .tables.leaderboard import Leaderboard
from .views import LABEL_COLUMNS, SystemView


def make_leaderboard_frame(leaderboards: Sequence[Leaderboard]) -> pd.DataFrame:
    """Return one row per system; docs/metrics.md defines the columns."""
    return pd.DataFrame(
        _make_system_row(leaderboard, s)
        for leaderboard in leaderboards
        for s in leaderboard.systems
    )


def _make_system_row(leaderboard: Leaderboard, system: SystemView) -> dict[str, object]:
    behind = leaderboard.compute_gap_to_best(system) or Change(nan)
    change = leaderboard.baseline_changes.get(system.labels, Change(nan))
    return {
        **dict(zip(LABEL_COLUMNS, system.labels, strict=True)),
        "folds": len(system.folds),
        "runs": system.run_count,
        **system.summary,
        "eer_sd": pd.Series(
            compute_run_means(system, lambda fold: fold.metrics.values["eer"])
        ).std(),
        "behind_best": behind.value,
        "behind_low": behind.low,
        "behind_high": behind.high,
        "fit_seconds": COSTS["fit_seconds"].get_mean(system),
        "images_per_second": COSTS["images_per_second"].get_mean(system),
        "writers": leaderboard.writers or "all",
        "writers_left_out": len(system.experiment.excluded_writers),
        "synthetic": system.experiment.dataset.synthetic,
        "external": system.experiment.external,
        "older_versions": system.older_version_count,
        "older_code": system.has_older_code,
        "declined": system.experiment.declined,
        "caution": get_caution(system),
        "shortcuts": "; ".join(get_shortcuts([*leaderboard.systems, *leaderboard.hidden])),
        "imported_features": system.experiment.imported_features,
        "parameters": COSTS["parameters"].get_mean(system),
        "baseline": format_system_name(leaderboard.baseline) if leaderboard.baseline else "",
        "change": change.value,
        "change_low": change.low,
        "change_high": change.high,
        "p_value": change.p_value,
        "failure_to_acquire": get_failure_to_acquire(system),
        "shipped": system.is_shipped,
        "pretrained_on": system.benchmark_info.training_data if system.benchmark_info else None,
    }


def make_folds_frame(leaderboards: Sequence[Leaderboard]) -> pd.DataFrame:
    """Return one row per fold of each system, with its hardware and library versions."""
    return pd.DataFrame(
        {
            **dict(zip(LABEL_COLUMNS, system.labels, strict=True)),
            "seed": fold.seed,
            "fold": fold.name,
            **{name: fold.metrics.values.get(name, nan) for name in METRICS},
            "epochs": len(fold.log.epochs),
            "fit_seconds": fold.log.seconds["fit"],
            "device": fold.log.device,
            "precision": fold.log.precision,
            "hardware": fold.log.hardware,
            "versions": " ".join(f"{name}=={v}" for name, v in fold.log.versions.items()),
            "kept_epoch": max(fold.log.selected_epochs, default=nan),
            "validation_eer": fold.verifier.validation_eer,
        }
        for leaderboard in leaderboards
        for system in leaderboard.systems
        for fold in system.folds
    )
