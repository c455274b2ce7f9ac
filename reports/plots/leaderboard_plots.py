"""The plots of one leaderboard: DET curves, score distributions, training curves and costs."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.special import ndtri

from bench.interfaces import FloatArray
from bench.reports.plots.plot import (
    COLUMN_WIDTH,
    Plot,
    add_legend_below,
    add_panels,
    get_line_style,
)
from bench.results.records import FoldLog
from bench.results.stored_folds import ScoredFold
from bench.stats.metrics import FoldMetrics, split_scores_by_kind
from bench.stats.roc import DET_ANGLES

from ..cells import format_method_name, format_system_name
from ..costs import COSTS
from ..tables.leaderboard import Leaderboard
from ..views import SystemView
from .cost_plot import draw_costs

MAX_SYSTEMS = 12
DET_TICKS = (0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)
MIN_DET_TICK_COUNT = 6
HISTOGRAM_STYLES: dict[str, dict[str, Any]] = {  # in the order of `split_scores_by_kind`
    "Genuine": {"color": "C0", "fill": True, "alpha": 0.6, "linewidth": 0},
    "Skilled forgeries": {"color": "C3", "fill": False, "linewidth": 1.2, "zorder": 2},
    "Random forgeries (scaled to fit)": {"color": "0.85", "fill": True, "zorder": 0},
}
THRESHOLD_STYLE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
CURVE_TITLES = {"loss": "Loss", "accuracy": "Accuracy (%)", "validation_eer": "Validation EER (%)"}
RING_STYLE: dict[str, Any] = {"marker": "o", "markersize": 9, "fillstyle": "none", "linestyle": ""}


def make_leaderboard_plots(leaderboards: Sequence[Leaderboard], all_costs: bool) -> Iterator[Plot]:
    """Yield the plots of one dataset's `leaderboards`, each method with its best verifier.

    The settings of one protocol give nearly identical cost plots, so only the setting with the
    most rows gets one, unless `all_costs` is true.
    """
    by_size = sorted(
        leaderboards, key=lambda leaderboard: (len(leaderboard.completed), -len(leaderboard.title))
    )
    largest_by_protocol = {
        leaderboard.experiment.protocol.name: leaderboard for leaderboard in by_size
    }
    for leaderboard in leaderboards:
        yield from _make_plots(
            leaderboard,
            all_costs or leaderboard is largest_by_protocol[leaderboard.experiment.protocol.name],
        )


def select_plotted(systems: Sequence[SystemView]) -> tuple[list[SystemView], str]:
    """Return up to MAX_SYSTEMS of `systems`, and a legend title if any is omitted.

    The user's systems precede shipped ones, and otherwise the order is preserved.
    """
    selected = sorted(systems, key=lambda system: system.is_shipped)[:MAX_SYSTEMS]
    return selected, f"{len(selected)} of {len(systems)} methods" * (len(systems) > MAX_SYSTEMS)


def _make_plots(leaderboard: Leaderboard, include_costs: bool) -> Iterator[Plot]:
    ranked = leaderboard.get_best_per_method()
    if not ranked:
        return
    systems, legend_title = select_plotted(ranked)
    metrics = {
        format_system_name(system): [fold.metrics for fold in system.folds] for system in systems
    }
    forgery_kind = "skilled" if systems[0].primary_metric == "eer" else "random"
    draw = partial(draw_det, metrics, forgery_kind, legend_title=legend_title)
    yield Plot(f"det_{leaderboard.name}", f"DET curves: {leaderboard.title}", draw)
    first_folds = {format_system_name(system): system.folds[0] for system in systems}
    if scored := {name: fold for name, fold in first_folds.items() if isinstance(fold, ScoredFold)}:
        title = f"Scores in the first fold: {leaderboard.title}"
        yield Plot(f"scores_{leaderboard.name}", title, partial(_draw_distributions, scored))
    # The index preserves each system's colour and marker from the DET plot.
    if trained := {
        index: system
        for index, system in enumerate(systems)
        if system.folds[0].log.epochs
        and not (system.is_shipped or system.is_selected_on_validation)
    }:
        title = f"Training in the first fold: {leaderboard.title}"
        yield Plot(f"training_{leaderboard.name}", title, partial(_draw_training, trained))
    settings = [system for system in ranked if not system.is_selected_on_validation]
    costs = [
        name
        for name, cost in COSTS.items()
        if np.isfinite([cost.get_mean(system) for system in settings]).sum() > 1
    ]
    if costs and include_costs:
        title = f"EER and costs: {leaderboard.title}"
        yield Plot(f"cost_{leaderboard.name}", title, partial(draw_costs, settings, costs))


def draw_det(
    systems: Mapping[str, Sequence[FoldMetrics]],
    forgery_kind: str,
    figure: Figure,
    legend_title: str = "",
) -> None:
    """Draw one DET curve per entry of `systems`, against skilled or random forgeries.

    Folds are averaged along rays through the origin, so a curve crosses the diagonal at the
    reported EER.
    """
    axes, legend, max_eer = figure.add_subplot(), {}, 0.0
    for index, (name, folds) in enumerate(systems.items()):
        radii = pd.DataFrame([fold.det for fold in folds]).mean().to_numpy()
        far, frr = radii * np.cos(DET_ANGLES), radii * np.sin(DET_ANGLES)
        max_eer = max(max_eer, eer := 100 * far[len(far) // 2])
        deviates = ndtri(np.clip([far, frr], 1e-5, 1 - 1e-5))
        style = get_line_style(index, linewidth=1.2, markevery=(4 * index % 14, 14))
        # A curve without errors lies outside the axes.
        suffix = f" (EER below {DET_TICKS[0]}%)" * bool(eer < DET_TICKS[0])
        legend[name + suffix] = axes.plot(*deviates, zorder=3 - index / 100, **style)[0]
    percentages = DET_TICKS[: max(bisect(DET_TICKS, 3 * max_eer) + 1, MIN_DET_TICK_COUNT)]
    ticks, labels = ndtri(np.array(percentages) / 100), [f"{tick:g}" for tick in percentages]
    limits = (ticks[0], ticks[-1])
    axes.plot(limits, limits, ":", color="grey", linewidth=0.8)
    axes.set(xlim=limits, ylim=limits, aspect="equal", ylabel="Genuine signatures rejected (%)")
    axes.set_xlabel(f"{forgery_kind.capitalize()} forgeries accepted (%)")
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.grid(alpha=0.25)
    add_legend_below(figure, legend, 0.79 * COLUMN_WIDTH, legend_title)


def compute_histograms(
    genuine: FloatArray, skilled: FloatArray, random: FloatArray
) -> tuple[FloatArray, list[FloatArray]]:
    """Return common bin edges, and each kind's fraction of trials per bin.

    Random forgeries often form a distant, narrow peak. So they extend the range of the other
    scores by at most half per side, and are scaled down to the others' highest bin.
    """
    main = np.concatenate([genuine, skilled if len(skilled) else random])
    low, high = np.quantile(main, [0.001, 0.999], method="nearest")
    margin = (high - low) / 2
    low, high = np.clip(
        [random.min(initial=low), random.max(initial=high)], low - margin, high + margin
    )
    edges = np.histogram_bin_edges(main, int(np.clip(2 * len(main) ** 0.5, 10, 50)), (low, high))
    kinds = genuine, skilled, random
    heights: list[FloatArray] = [np.histogram(v, edges)[0] / max(len(v), 1) for v in kinds]
    if heights[2].max() > (peak := np.max(heights[:2])):
        heights[2] *= peak / heights[2].max()
    return edges, heights


def _draw_distributions(folds: Mapping[str, ScoredFold], figure: Figure) -> None:
    histograms = [
        compute_histograms(*split_scores_by_kind(fold.read_metric_columns()))
        for fold in folds.values()
    ]
    legend: dict[str, Artist] = {
        label: Patch(**style) if style["fill"] else Line2D([], [], color=style["color"])
        for index, (label, style) in enumerate(HISTOGRAM_STYLES.items())
        if any(heights[index].any() for _, heights in histograms)
    }
    if any(fold.verifier.threshold is not None for fold in folds.values()):
        legend["Verifier's threshold"] = Line2D([], [], **THRESHOLD_STYLE)
    grid = add_panels(figure, list(folds), "Score", legend)
    for axes, fold, (edges, heights) in zip(grid, folds.values(), histograms, strict=True):
        for values, style in zip(heights, HISTOGRAM_STYLES.values(), strict=True):
            if values.any():
                axes.stairs(values, edges, **style)
        if (threshold := fold.verifier.threshold) is not None:
            axes.axvline(threshold, **THRESHOLD_STYLE)
        axes.set(ylim=(0, None), yticks=[], ylabel="Frequency")


def _get_epoch_metrics(log: FoldLog) -> pd.DataFrame:
    """Return the values in `log.epochs`: one column per metric, one row per 1-based epoch."""
    curves = pd.DataFrame([epoch.as_stored() for epoch in log.epochs], dtype=float)
    curves.index += 1
    curves["accuracy"] *= 100
    return curves.drop(columns=["trial", "kept"], errors="ignore").dropna(axis=1, how="all")


def _draw_training(systems: Mapping[int, SystemView], figure: Figure) -> None:
    """Draw one panel per logged metric. The keys of `systems` are line style indices."""
    logs = {index: system.folds[0].log for index, system in systems.items()}
    curves = {index: _get_epoch_metrics(log) for index, log in logs.items()}
    logged = dict.fromkeys(name for table in curves.values() for name in table.columns)
    names = [name for name in CURVE_TITLES | logged if name in logged] or ["loss"]
    legend = {
        format_method_name(system): Line2D([], [], **get_line_style(n))
        for n, system in systems.items()
    }
    if any(log.selected_epochs for log in logs.values()):
        legend["Selected epoch"] = Line2D([], [], color="black", **RING_STYLE)
    titles = [CURVE_TITLES.get(name, name) for name in names]
    has_cycles = any(log.epochs[0].trial != log.epochs[-1].trial for log in logs.values())
    grid = add_panels(figure, titles, "Epoch" + " (a marker ends a cycle)" * has_cycles, legend)
    for axes, name in zip(grid, names, strict=True):
        for index, log in logs.items():
            if name not in curves[index]:
                continue
            values, style = curves[index][name].dropna(), get_line_style(index)
            trials = [log.epochs[epoch - 1].trial for epoch in values.index]
            axes.plot(values, linewidth=1, markevery=np.diff(trials, append=-1) != 0, **style)
            if selected_epochs := log.selected_epochs:
                axes.plot(values.reindex(selected_epochs), color=style["color"], **RING_STYLE)
        axes.locator_params(axis="x", integer=True)
        if name == "loss" and 0 < 100 * axes.dataLim.ymin < axes.dataLim.ymax:
            axes.set_yscale("log", subs=[])
            axes.yaxis.set_major_formatter("{x:g}")
