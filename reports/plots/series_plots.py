"""Plots of the EER against the reference count, training size or ensemble size."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bench.reports.plots.plot import Plot, add_legend_below, get_line_style
from bench.reports.published.mlse_results import (
    PaperKey,
    filter_rows,
    format_ensemble_label,
    format_wd_label,
)
from bench.stats.metrics import SUMMARY_KEYS, format_random_share

from ..published.mlse_tables import (
    COMBINERS,
    ENSEMBLE_SIZES,
    TRAINING_SIZES,
    MlseTables,
    get_column_keys,
)
from ..tables.grids import get_row_key, get_row_names
from ..tables.overview import Sweep
from .leaderboard_plots import select_plotted

type Series = Mapping[str, Mapping[int, PaperKey]]


def _draw_sweep(sweep: Sweep, figure: Figure) -> None:
    leaderboards = list(sweep.leaderboards.values())
    axes, names, legend = figure.add_subplot(), get_row_names(leaderboards), {}
    by_key = {get_row_key(s): s for leaderboard in leaderboards for s in leaderboard.completed}
    systems, legend_title = select_plotted([by_key[key] for key in names])
    for index, key in enumerate(map(get_row_key, systems)):
        rates = {
            count: system.summary[system.primary_metric]
            for count, leaderboard in sweep.leaderboards.items()
            for system in leaderboard.completed
            if get_row_key(system) == key
        }
        style = get_line_style(index, linewidth=1.2, clip_on=False, zorder=3)  # an EER may be 0
        legend[names[key]] = axes.plot([*rates], [*rates.values()], **style)[0]
    axes.set(xlabel="References", ylabel="EER (%)", xticks=[*sweep.leaderboards], ylim=(0, None))
    axes.grid(alpha=0.25)
    add_legend_below(figure, legend, 2.3, legend_title)


def make_sweep_plot(sweep: Sweep) -> Plot:
    """Return the plot of EER against the reference count in `sweep`."""
    return Plot(sweep.name, sweep.title, partial(_draw_sweep, sweep))


def _draw_series(paper: MlseTables, series: Series, label: str, figure: Figure) -> None:
    """Draw each of `series` in one colour, with one line style per source of its EERs."""
    axes, sources = figure.add_subplot(), {}
    legend = {
        name: Line2D([], [], **get_line_style(n, linestyle="")) for n, name in enumerate(series)
    }
    for index, keys in enumerate(series.values()):
        summaries = {x: s.summary for x, key in keys.items() if (s := paper.find_system(key))}
        measured = pd.DataFrame.from_dict(
            summaries, orient="index", dtype=float, columns=list(SUMMARY_KEYS)
        )
        published = {
            x: filter_rows(paper.published_rows, key)["value"].mean() for x, key in keys.items()
        }
        share, style = format_random_share(summaries.values()), get_line_style(index)
        for source, eers, dashes in (
            ("Skilled forgeries, with 95% interval", measured["eer"], "-"),
            (f"Pooled, {share} random forgeries", measured["eer_pooled"], ":"),
            ("Published", pd.Series(published), "--"),
        ):
            if eers.notna().any():
                line_style: dict[str, Any] = {"linewidth": 1.2, "linestyle": dashes}
                axes.plot(eers.dropna(), **style | line_style)
                sources[source] = Line2D([], [], color="black", **line_style)
        interval = measured["eer_low"], measured["eer_high"]
        axes.fill_between(measured.index, *interval, color=style["color"], alpha=0.1, linewidth=0)
    axes.set(xlabel=label, ylabel="EER (%)", xticks=[*keys], ylim=(0, None))
    axes.grid(alpha=0.25)
    add_legend_below(figure, legend | sources, 2.3)


def make_paper_plots(paper: MlseTables) -> Iterator[Plot]:
    """Yield EER against training size and ensemble size, given at least two points."""
    by_size = {
        name: {size: get_column_keys(format_wd_label(size))[column] for size in TRAINING_SIZES}
        for column, name in enumerate(["Best single loss", *COMBINERS])
    }
    by_members = {
        name: {
            size: ("wd", "mlse", format_ensemble_label(verifier, size)) for size in ENSEMBLE_SIZES
        }
        for name, verifier in COMBINERS.items()
    }
    for subject, label, series in (
        ("training size", "Learning images per writer", by_size),
        ("ensemble size", "Snapshots", by_members),
    ):
        if any(
            sum(paper.find_system(k) is not None for k in keys.values()) > 1
            for keys in series.values()
        ):
            name, title = subject.replace(" ", "-"), f"EER against {subject}: {paper.title}"
            yield Plot(f"{name}_{paper.name}", title, partial(_draw_series, paper, series, label))
