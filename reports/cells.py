"""Names and metric cells of systems, shared by all tables and plots."""

import math
from collections.abc import Callable
from itertools import groupby

from bench.reports.table import DASH, Cell, format_run_values
from bench.results.stored_folds import StoredFold
from bench.results.systems import System
from bench.stats.metrics import METRICS, average_available_values

from .views import SystemView

MAX_PERFECT_EER, MIN_CHANCE_EER = 0.05, 45  # percent EER


def get_caution(system: SystemView) -> str:
    """Return "perfect" or "chance" if the EER of `system` suggests a bug, else ""."""
    eer = system.primary_rate
    if eer < MAX_PERFECT_EER:
        return "perfect"
    at_chance = eer >= MIN_CHANCE_EER or system.summary["eer_high"] >= 50
    return "chance" if at_chance and not system.experiment.floor else ""


def compute_run_means(
    system: System | None, get_value: Callable[[StoredFold], float]
) -> list[float]:
    """Return the mean of `get_value` over the folds of each run; a `wi` run has two folds."""
    folds = sorted(system.folds if system else [], key=lambda fold: fold.run)
    return [
        average_available_values([*map(get_value, run)])
        for _, run in groupby(folds, lambda fold: fold.run)
    ]


def format_metric_cell(system: System | None, metric: str = "eer") -> Cell:
    """Format `metric` of `system` as mean ± standard deviation (runs), or a dash."""
    if system is None or math.isnan(system.summary[metric]):
        return Cell(DASH)
    values = compute_run_means(system, lambda fold: fold.metrics.values[metric])
    return format_run_values(values, METRICS[metric].decimals)


def format_method_name(system: SystemView) -> str:
    """Return the method's display name. Warning suffixes also follow a study's custom name."""
    experiment = system.experiment
    default = (system.benchmark_info and system.benchmark_info.title) or system.method_label
    name = system.method_display.name or default + " (floor)" * experiment.floor
    warnings = {
        "external": experiment.external,
        "imported features": experiment.imported_features,
        "older code": system.has_older_code,
    }
    return name + "".join(f" ({warning})" for warning, applies in warnings.items() if applies)


def format_system_name(system: SystemView) -> str:
    """Return the display name of `system`. A custom name gets the verifier only if it is shared."""
    display = system.method_display
    omits_verifier = system.experiment.external or (display.name and not display.is_shared)
    return append_verifier(system, "" if omits_verifier else system.verifier.label)


def append_verifier(system: SystemView, verifier: str) -> str:
    """Return the method name of `system`, followed by `verifier` unless that is empty."""
    suffix = f" ({verifier})" if system.method_display.name else f" + {verifier}"
    return format_method_name(system) + suffix * bool(verifier)


def format_dataset_title(system: SystemView, writers: str | None) -> str:
    """Return the display name of the dataset of `system`, with any `writers` selection."""
    name = system.dataset_display.name or system.dataset_label
    synthetic = " (not real signatures)" if system.experiment.dataset.synthetic else ""
    return name + synthetic + (f", writers {writers}" if writers else "")
