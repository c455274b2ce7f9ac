"""Report assembly, as a single text or as a directory of files."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bench.benchmark.shipped import load_shipped_systems
from bench.errors import InputError, make_unknown_name_error
from bench.hashing.digests import hash_values
from bench.io import files, spreadsheet
from bench.io.outputs import check_replaceable, write_outputs
from bench.reports.table import Table
from bench.results.stored_folds import ScoredFold
from bench.results.systems import load_systems
from bench.runtime.pool import process_map
from bench.splitting.sampling import select_trial_columns

from . import render
from .cells import format_system_name
from .costs import add_cost_columns
from .dataframes import make_folds_frame, make_leaderboard_frame
from .layout import Layout, load_layout
from .published.mlse_tables import MlseTables, make_published_only_tables
from .tables.baseline import make_baseline_table
from .tables.benchmark import make_benchmark_tables, make_front_table
from .tables.error_analysis import ScanLoader, make_error_tables
from .tables.leaderboard import Leaderboard, make_leaderboards
from .tables.operating_points import make_operating_point_table
from .tables.overview import (
    find_sweeps,
    make_cross_matrices,
    make_overview_tables,
    make_published_table,
)
from .tables.rerun import make_rerun_table
from .tables.robustness import has_corrupted_queries, make_robustness_tables
from .views import LABEL_COLUMNS, SystemView

if TYPE_CHECKING:
    from bench.reports.plots.plot import Plot

MAIN_FILES = {
    "md": "report.md",
    "csv": "leaderboard.csv",
    "latex": "report.tex",
    "html": "report.html",
}
FORMATS = tuple(MAIN_FILES)
PLOT_FORMATS = {"md": "png", "latex": "pdf", "html": "svg"}
# The files of each format whose names depend on the results.
FILE_PATTERNS = {
    "md": ["plots/*.png"],
    "csv": ["tables/*.csv"],
    "latex": ["tables/*.tex", "plots/*.pdf"],
    "html": [],
}
DECIMALS = 4


@dataclass(frozen=True)
class _Section:
    """The part of a report on one dataset."""

    leaderboards: list[Leaderboard]
    paper: MlseTables
    layout: Layout

    @cached_property
    def tables(self) -> list[Table]:
        tables = _make_leaderboard_tables(self.leaderboards, self.layout)
        for leaderboard in _filter_uncorrupted(self.leaderboards):
            tables += filter(None, [make_operating_point_table(leaderboard)])
            # The paper's comparison table has the published figures for several references.
            has_paper_table = self.paper.has_paper_network and not leaderboard.experiment.pairs
            if not (leaderboard.is_benchmark or has_paper_table):
                tables += filter(None, [make_published_table(leaderboard, self.layout)])
        return tables + self.paper.make_tables()

    def make_analysis_tables(self, scans: ScanLoader) -> list[Table]:
        tables = []
        for leaderboard in _filter_uncorrupted(self.leaderboards):
            tables.append(leaderboard.make_hardest_writers_table())
            tables += make_error_tables(leaderboard, scans)
        return tables

    def make_plots(self) -> list[Plot]:
        from .plots.leaderboard_plots import make_leaderboard_plots
        from .plots.series_plots import make_paper_plots

        all_costs = bool(self.layout.get_cost_titles())
        plots = make_leaderboard_plots(_filter_uncorrupted(self.leaderboards), all_costs)
        return [*plots, *make_paper_plots(self.paper)]


def _filter_uncorrupted(leaderboards: list[Leaderboard]) -> list[Leaderboard]:
    return [leaderboard for leaderboard in leaderboards if not has_corrupted_queries(leaderboard)]


def _exclude_benchmark(leaderboards: list[Leaderboard]) -> list[Leaderboard]:
    return [leaderboard for leaderboard in leaderboards if not leaderboard.is_benchmark]


def _make_section(leaderboards: list[Leaderboard], layout: Layout) -> _Section:
    def make_paper_tables(with_hidden: bool) -> MlseTables:
        rows = [s for each in leaderboards for s in [*each.systems, *each.hidden]]
        rows = [replace(s, folds=[]) if s.is_shipped else s for s in rows]
        return MlseTables([s for s in rows if with_hidden or not s.is_hidden], writers)

    writers = leaderboards[0].writers
    # The paper's tables have fixed rows, and state that an empty one has no result.
    paper = make_paper_tables(with_hidden=make_paper_tables(False).has_paper_network)
    return _Section(leaderboards, paper, layout)


def _make_leaderboard_tables(
    leaderboards: list[Leaderboard], layout: Layout, all_costs: bool = True
) -> list[Table]:
    costs = layout.get_cost_titles() or (None if all_costs else {})
    tables = (
        table
        for leaderboard in _filter_uncorrupted(leaderboards)
        for table in (
            leaderboard.make_table(costs),
            make_baseline_table(leaderboard, layout.get_metric_titles()),
            leaderboard.make_directions_table(),
        )
    )
    return [*filter(None, tables), *make_robustness_tables(leaderboards)]


def _make_summary_tables(leaderboards: list[Leaderboard], layout: Layout) -> list[Table]:
    tables = make_benchmark_tables(leaderboards, layout)
    leaderboards = _filter_uncorrupted(_exclude_benchmark(leaderboards))
    tables += make_overview_tables(leaderboards, layout)
    tables += [sweep.make_table(layout) for sweep in find_sweeps(leaderboards)]
    return [*tables, *make_cross_matrices(leaderboards)]


def make_brief_tables(leaderboards: list[Leaderboard]) -> list[Table]:
    """Return the main tables of `leaderboards`, as printed after a run."""
    systems = [system for leaderboard in leaderboards for system in leaderboard.systems]
    leaderboards = make_leaderboards([*systems, *load_shipped_systems(systems)])
    others = _filter_uncorrupted(_exclude_benchmark(leaderboards))
    tables = [leaderboard.make_brief_table() for leaderboard in others]
    tables += make_robustness_tables(leaderboards)
    return tables + _make_summary_tables(leaderboards, Layout())


class Report:
    """All tables and plots of results directories. A notebook displays its main tables.

    Args:
        results: A results directory, or several to merge. None gives the benchmark's shipped rows.
        writers: Keep only the trials that claim these writers, as in `58-115`.
        all_rows: Rank single snapshots and smaller ensembles in the leaderboards too. The
            DataFrames always have them.
        study: A TOML file whose `[report]` selects, orders and renames rows and columns.
        pictures: Datasets whose scans the HTML shows with the worst errors.
    """

    def __init__(
        self,
        results: Sequence[str | Path] | str | Path | None = "results",
        writers: str | None = None,
        all_rows: bool = False,
        study: str | Path | None = None,
        pictures: Sequence[str | Path] | str | Path = (),
    ) -> None:
        self._layout = load_layout(study)
        stored = [] if results is None else load_systems(results, writers)
        systems = self._layout.apply_to([*stored, *load_shipped_systems(stored or None)])
        self.leaderboards = make_leaderboards(systems, writers, all_rows)
        sources = [pictures] if isinstance(pictures, str | Path) else pictures
        self._scans = ScanLoader(list(map(str, sources)), [s.experiment.dataset for s in systems])
        options = ["--study", Path(study).name] if study else []
        options += ["--writers", writers] if writers else []
        self._rerun = make_rerun_table(systems, options + ["--all-rows"] * all_rows)
        self._sections = [
            _make_section(list(group), self._layout)
            for _, group in groupby(self.leaderboards, attrgetter("experiment.dataset.label"))
        ]

    def leaderboard(self) -> pd.DataFrame:
        """Return one row per dataset, protocol, method and verifier."""
        return make_leaderboard_frame(self.leaderboards)

    def folds(self) -> pd.DataFrame:
        """Return one row per fold of each row of `leaderboard()`."""
        return make_folds_frame(self.leaderboards)

    def make_main_tables(self, all_costs: bool = True) -> list[Table]:
        """Return the overview tables, the leaderboards and any baseline tables.

        If `all_costs` is false, leaderboards have only the costs that the study selects.
        """
        tables = _make_summary_tables(self.leaderboards, self._layout)
        # The benchmark has one main table, unless the study names a baseline.
        others = [each for each in self.leaderboards if each.baseline or not each.is_benchmark]
        tables += _make_leaderboard_tables(others, self._layout, all_costs)
        return self._finalise_tables(tables)

    def tables(self) -> list[Table]:
        """Return every table for which there are results. The last has the rerun commands."""
        tables = _make_summary_tables(self.leaderboards, self._layout)
        tables += [table for section in self._sections for table in section.tables]
        return self._finalise_tables([*tables, *self._make_published_tables(), self._rerun])

    def plots(self) -> list[Plot]:
        """Return every plot. Each is drawn when it is displayed or saved."""
        plots = [plot for section in self._sections for plot in section.make_plots()]
        return self._apply_captions([*self._make_sweep_plots(), *plots])

    def _make_sweep_plots(self) -> list[Plot]:
        from .plots.series_plots import make_sweep_plot

        return list(map(make_sweep_plot, find_sweeps(_filter_uncorrupted(self.leaderboards))))

    def _make_published_tables(self) -> list[Table]:
        return make_published_only_tables([section.paper for section in self._sections])

    def _finalise_tables(self, tables: Sequence[Table]) -> list[Table]:
        cost_titles = self._layout.get_cost_titles()
        return self._apply_captions([add_cost_columns(table, cost_titles) for table in tables])

    def _apply_captions[Titled: (Table, Plot)](self, items: Sequence[Titled]) -> list[Titled]:
        """Return `items` with unique names and with the layout's captions."""
        names = deduplicate_names([(item.name, item.title) for item in items])
        return [
            replace(item, name=name, title=self._layout.captions.get(name, item.title))
            for item, name in zip(items, names, strict=True)
        ]

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.make_main_tables())

    def render_text(self, format: str) -> str:
        """Return the output of `bench report` in `format`: md, csv, latex or html."""
        check_format(format)
        if format == "csv":
            return spreadsheet.to_csv(self.leaderboard(), DECIMALS)
        if format == "md":
            return render.render_markdown(
                [*self.make_main_tables(), *self._finalise_tables([self._rerun])]
            )
        if format == "latex":
            return render.render_latex(self.tables(), document=True)
        return self._render_html([image["svg"] for image in _render_plots(self.plots(), ["svg"])])

    def _render_html(self, images: Iterable[bytes]) -> str:
        """Render the HTML page. `images` holds the SVG of each of `plots()`, in order."""
        summary_tables = _make_summary_tables(self.leaderboards, self._layout)
        uncorrupted = _filter_uncorrupted(self.leaderboards)
        if uncorrupted and not any(leaderboard.is_benchmark for leaderboard in uncorrupted):
            summary_tables.insert(0, make_front_table(uncorrupted, self._layout))
        sections = [
            ("Overview", summary_tables[:1], []),
            ("Comparisons", summary_tables[1:], self._make_sweep_plots()),
            *(
                (s.paper.title, s.tables + s.make_analysis_tables(self._scans), s.make_plots())
                for s in self._sections
            ),
            ("Published only", self._make_published_tables(), []),
            ("Sources", [self._rerun], []),
        ]
        svg, rendered = iter(images), []
        for title, tables, plots in sections:
            pictures = [(plot.title, next(svg)) for plot in self._apply_captions(plots)]
            rendered.append((title, self._finalise_tables(tables), pictures))
        return render.render_html(rendered)

    def write(self, to: str | Path, formats: Collection[str] = FORMATS) -> list[Path]:
        """Write the files of `formats` into the directory `to`, and return their paths.

        Nothing is written if that would replace a file that sigbench did not write. Tables
        and plots that an earlier report wrote in these formats, and this one lacks, are removed.
        """
        for format in formats:
            check_format(format)
        check_replaceable(Path(to), (MAIN_FILES[format] for format in formats))
        contents = {
            name: content.encode() if isinstance(content, str) else content
            for name, content in self._generate_files(formats)
        }
        outdated = [pattern for format in formats for pattern in FILE_PATTERNS[format]]
        return write_outputs(Path(to), contents, supersedes=outdated)

    def _generate_files(self, formats: Collection[str]) -> Iterator[tuple[str, str | bytes]]:
        plot_formats = [kind for format, kind in PLOT_FORMATS.items() if format in formats]
        tables, plots = self.tables(), self.plots() if plot_formats or self._layout.captions else []
        names = {table.name for table in tables} | {plot.name for plot in plots}
        for name in self._layout.captions.keys() - names:
            raise make_unknown_name_error("caption in [report]:", name, names)
        images = _render_plots(plots, plot_formats) if plot_formats else []
        for plot, image in zip(plots, images, strict=False):
            yield from ((f"plots/{plot.name}.{k}", image[k]) for k in image if k != "svg")
        if "md" in formats:
            links = (f"\n![{render.escape_markdown(p.title)}](plots/{p.name}.png)\n" for p in plots)
            results, rerun = (
                render.render_markdown(tables[:-1]),
                render.render_markdown(tables[-1:]),
            )
            yield "report.md", f"{results}{''.join(links)}\n{rerun}"
        if "csv" in formats:
            yield "leaderboard.csv", self.render_text("csv")
            yield "folds.csv", spreadsheet.to_csv(self.folds(), DECIMALS)
            yield from ((f"tables/{t.name}.csv", spreadsheet.to_csv(t.to_frame())) for t in tables)
        if "latex" in formats:
            yield "report.tex", render.render_latex(tables, document=True)
            for table in tables:
                yield f"tables/{table.name}.tex", render.render_latex([table], document=False)
        if "html" in formats:
            yield "report.html", self._render_html([image["svg"] for image in images])


def _render_plots(plots: Sequence[Plot], plot_formats: Sequence[str]) -> list[dict[str, bytes]]:
    render_plot = methodcaller("render_images", plot_formats)
    return process_map(render_plot, plots, seconds_each=0.5, thread_safe=False)


def deduplicate_names(titled: Sequence[tuple[str, str]]) -> list[str]:
    """Return a unique file name for each (name, title) in `titled`.

    Long or non-Latin labels can collide. Colliding names get a hash of the title, not a counter,
    so that a name never moves from one table to another.
    """
    counts, seen, names = Counter(name for name, _ in titled), Counter[str](), []
    for name, title in titled:
        seen[title] += 1  # two sweeps with different queries have one title
        names.append(name if counts[name] == 1 else f"{name}_{hash_values(title, seen[title])[:6]}")
    return names


def check_format(format: str) -> None:
    """Raise InputError for an unknown `format`."""
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)


def export_scores(results: str | Path, to: str | Path) -> list[Path]:
    """Write one CSV file per system in `results` into the new directory `to`."""
    to = files.check_output_directory(Path(to))
    systems = [SystemView.from_system(system) for system in load_systems(results) if system.folds]
    folds = [_get_scored_folds(system) for system in systems]
    to.mkdir(parents=True, exist_ok=True)
    names = deduplicate_names(
        [("_".join(map(files.make_slug, s.labels)), str(s.labels)) for s in systems]
    )
    written = []
    for system, scored, name in zip(systems, folds, names, strict=True):
        labels = dict(zip(LABEL_COLUMNS, system.labels, strict=True))
        scores = pd.concat(
            fold.read_scores().assign(fold=f"seed{fold.seed}-{fold.name}", **labels)
            for fold in scored
        )
        columns = [*LABEL_COLUMNS, "fold", *select_trial_columns(scores), "score"]
        file = to / f"{name}.csv"
        files.replace_file(file, spreadsheet.to_csv(scores[columns]).encode())
        written.append(file)
    return written


def _get_scored_folds(system: SystemView) -> list[ScoredFold]:
    scored = [fold for fold in system.folds if isinstance(fold, ScoredFold)]
    if len(scored) < len(system.folds):
        raise InputError(f"{format_system_name(system)} is compact: it has metrics, and no scores")
    return scored
