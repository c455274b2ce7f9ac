"""The plot of each system's EER beside its costs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..cells import format_system_name
from ..costs import COSTS, format_hardware, format_short_count
from ..views import SystemView
from .labels import set_name
from .plot import COLUMN_WIDTH


def draw_costs(systems: Sequence[SystemView], costs: Sequence[str], figure: Figure) -> None:
    """Draw a panel for the EER, and one per name in `costs`.

    Each of `systems` has a row of its own, so markers cannot overlap even at equal costs.
    """
    eer_axes, *cost_axes = panels = figure.subplots(1, 1 + len(costs))
    rows = np.arange(len(systems))
    colours = ["0.35" if system.is_shipped else "C0" for system in systems]
    eers = [system.summary[system.primary_metric] for system in systems]
    lows, highs = ([s.summary[name] for s in systems] for name in ("eer_low", "eer_high"))
    eer_axes.hlines(rows, lows, highs, colours, linewidth=1)
    eer_axes.scatter(eers, rows, 16, colours, clip_on=False)
    eer_axes.set(xlabel="EER (%)" + "\nwith 95% interval" * bool(np.isfinite(lows).any()))
    eer_axes.set_xlim(0, None)
    eer_axes.locator_params(axis="x", nbins=4)
    for axes, name in zip(cost_axes, costs, strict=True):
        values = _to_log_scale(np.array([COSTS[name].get_mean(system) for system in systems]))
        axes.scatter(values, rows, 16, colours)
        axes.set_xlabel(COSTS[name].title)
        _set_log_ticks(axes)
    for axes in panels:
        axes.set_ylim(len(systems) - 0.5, -0.5)
        axes.yaxis.set_visible(False)
        axes.grid(axis="x", alpha=0.25)
        axes.tick_params(labelsize=8)
        axes.barh(rows[::2], 1, 1, color="0.95", zorder=0, transform=axes.get_yaxis_transform())
    transform = eer_axes.get_yaxis_transform()
    labels = [
        eer_axes.text(-0.05, row, "", size=8, ha="right", va="center", transform=transform)
        for row in rows
    ]
    for label, system in zip(labels, systems, strict=True):
        set_name(label, format_system_name(system), 52)
    # All lengths are in inches.
    sizes = np.array([label.get_window_extent().size for label in labels]) / figure.dpi
    label_width, label_height = sizes.max(axis=0)
    bottom_margin = 0.6
    if len({format_hardware(fold.log) for s in systems for fold in s.folds} - {""}) > 1:
        figure.text(
            0.98,
            0.005,
            "The rows were timed on different hardware.",
            size=8,
            ha="right",
            va="bottom",
        )
        bottom_margin += 0.15
    width, height = 2 * COLUMN_WIDTH, bottom_margin + len(systems) * (label_height + 0.06) + 0.05
    figure.set_layout_engine(None)
    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        (label_width + 0.2) / width, bottom_margin / height, 0.98, 1 - 0.05 / height, 0.2
    )


def _to_log_scale(costs: np.ndarray) -> np.ndarray:
    """Return log10(1 + `costs`): they span orders of magnitude, and may be 0."""
    return np.asarray(np.log10(1 + costs))


def _set_log_ticks(axes: Axes) -> None:
    """Put up to four ticks at powers of ten on a `_to_log_scale` x axis, and enclose its data."""
    first, last = int(axes.dataLim.xmin), int(axes.dataLim.xmax) + 1
    ticks = [10**power if power else 0 for power in range(first, last + 1, 1 + (last - first) // 4)]
    axes.set_xticks(_to_log_scale(np.array(ticks)), [*map(format_short_count, ticks)])
    margin = (last - first) / 12
    axes.set_xlim(first - margin, last + margin)
