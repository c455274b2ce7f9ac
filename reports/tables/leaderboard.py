"""Leaderboards: every system that ran on one dataset under one protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import pandas as pd
from natsort import natsorted

from bench.errors import format_list
from bench.io.files import make_slug
from bench.reports.published.mlse_results import (
    format_published_eer,
    get_dataset_rows,
    make_published_note,
)
from bench.reports.table import DASH, Table, collect_marks, format_interval, format_number
from bench.results.records import ExperimentRecord
from bench.results.stored_folds import compute_metrics
from bench.results.systems import System
from bench.stats.intervals import Change, apply_holm_correction
from bench.stats.metrics import METRICS, summarise_folds

from .. import notes
from ..cells import (
    format_dataset_title,
    format_method_name,
    format_metric_cell,
    format_system_name,
    get_caution,
)
from ..costs import add_cost_columns, get_available_cost_titles
from ..published.pairs import format_pairs_eer, make_pairs_notes
from ..views import SystemView

MAX_WRITERS = 5
MINOR_METRICS = ("eer_random", "frr", "far_skilled", "far_random")
LEADERBOARD_METRICS = ("eer", "eer_writer", *MINOR_METRICS)


@dataclass(frozen=True)
class Leaderboard:
    """The systems of one dataset and protocol, ranked by EER."""

    systems: Sequence[SystemView]  # best first; those without a complete run come last
    writers: str | None
    all_rows: bool = False  # include the verifiers that use a subset of an ensemble
    hidden: Sequence[SystemView] = ()  # omitted by the layout, in the same order

    @cached_property
    def shown(self) -> list[SystemView]:
        """The displayed rows. Ensemble subsets are omitted if the full ensemble is present."""
        full_methods = {s.method_label for s in self.systems if not s.is_ensemble_subset}
        return [
            system
            for system in self.systems
            if self.all_rows
            or not (system.is_ensemble_subset and system.method_label in full_methods)
        ]

    @property
    def completed(self) -> list[SystemView]:
        """The shown systems that have results."""
        return [system for system in self.shown if system.folds]

    @property
    def is_benchmark(self) -> bool:
        """Whether any row ran on the pinned trials of the benchmark."""
        return any(system.benchmark_info for system in self.completed)

    @cached_property
    def hidden_completed(self) -> list[SystemView]:
        """The systems with results that would be shown without the layout."""
        unfiltered = Leaderboard([*self.systems, *self.hidden], self.writers, self.all_rows)
        return [system for system in unfiltered.completed if system.is_hidden]

    @cached_property
    def selected_on_test(self) -> list[SystemView]:
        """The shown rows that are the best of a method's settings, hidden ones included."""
        ranked = sorted([*self.completed, *self.hidden_completed], key=_get_rank_key)
        return [s for s in notes.find_selected_on_test(ranked) if not s.is_hidden]

    def make_hidden_floor_notes(self) -> list[str]:
        """Return a note with the EER of a floor that the layout hides, if there is one."""
        if any(system.experiment.floor for system in self.completed):
            return []
        floors = [system for system in self.hidden if system.experiment.floor and system.folds]
        return [notes.format_hidden_floor(floor, self.completed) for floor in floors[:1]]

    @property
    def experiment(self) -> ExperimentRecord:
        """The first row's experiment, whose dataset and protocol all rows share."""
        return self.systems[0].experiment

    @property
    def title(self) -> str:
        """The dataset and the protocol, for a caption."""
        first = self.systems[0]
        return f"{format_dataset_title(first, self.writers)} under {first.protocol_label}"

    @property
    def name(self) -> str:
        """The dataset and the protocol, as a file name stem."""
        return "_".join(map(make_slug, self.systems[0].file_labels))

    @cached_property
    def unpaired(self) -> list[SystemView]:
        """The rows that share no split with the first."""
        return [system for system in self.completed if not self.completed[0].pair_folds(system)]

    @cached_property
    def _contenders(self) -> list[SystemView]:
        """The rows whose paired interval allows a lower EER than the first row's."""
        others = [*self.completed[1:], *self.hidden_completed]
        changes = ((system, self.completed[0].estimate_change_to(system)) for system in others)
        return [system for system, change in changes if change and change.low < 0]

    def compute_gap_to_best(self, system: SystemView) -> Change | None:
        """Return the EER of `system` minus the first row's, or None without a shared split.

        The interval is corrected for selecting the first row on the same scores.
        """
        if not system.folds:
            return None
        rivals = sum(contender is not system for contender in self._contenders)
        return self.shown[0].estimate_change_to(system, other_candidate_count=rivals)

    @cached_property
    def baseline(self) -> SystemView | None:
        """The system that a study's `[report]` compares the other rows with, if it has results."""
        return next((s for s in self.systems if s.is_baseline and s.folds), None)

    @cached_property
    def baseline_changes(self) -> dict[tuple[str, ...], Change]:
        """Each shown row's EER minus the baseline's, by the row's labels.

        The p-values are corrected for the number of rows. Rows that share no split are left out.
        """
        if self.baseline is None:
            return {}
        changes = {
            system.labels: change
            for system in self.completed
            if system is not self.baseline and (change := self.baseline.estimate_change_to(system))
        }
        corrected = apply_holm_correction([change.p_value for change in changes.values()])
        return {
            labels: change._replace(p_value=p_value)
            for (labels, change), p_value in zip(changes.items(), corrected, strict=True)
        }

    def get_marks(self, system: SystemView) -> list[str]:
        """Return the marks of `system` for fewer runs and for selection on test scores."""
        fewer_runs = system.run_count < max(other.run_count for other in self.completed)
        is_selected = any(system is other for other in self.selected_on_test)
        return [notes.FEWER_RUNS] * fewer_runs + [notes.SELECTED_ON_TEST] * is_selected

    def get_best_per_method(self) -> list[SystemView]:
        """Return the highest-ranked system of each method."""
        best: dict[str, SystemView] = {}
        for system in self.completed:
            best.setdefault(system.method_label, system)
        return list(best.values())

    def make_table(self, costs: Mapping[str, str] | None = None) -> Table:
        """Return the ranking with all columns and notes.

        `costs` maps cost names to column titles, and defaults to all available costs.
        """
        table, legend = self._make_ranking(), notes.make_legend(self.completed)
        if "Published" in table.header:
            pairs_notes = make_pairs_notes(self.systems[0], self.writers)
            legend += pairs_notes or [make_published_note(collect_marks(table.rows))]
        costs = get_available_cost_titles(self.completed) if costs is None else costs
        return add_cost_columns(replace(table, notes=[*legend, *table.notes]), costs)

    def make_brief_table(self) -> Table:
        """Return the main columns of the ranking, with only the caveats as notes."""
        table = self._make_ranking()
        unmeasured = ["EER", "95% interval", "EER per writer"] * (
            self.shown[0].primary_metric != "eer"
        )
        return table.drop_columns([*table.optional_columns, "Behind best", *unmeasured])

    def _make_ranking(self) -> Table:
        first = self.shown[0]
        header = ["Method", "Verifier", "EER", "95% interval", "FTA", "EER per writer"]
        header += [
            "Published",
            "Behind best",
            *(METRICS[name].title for name in MINOR_METRICS),
            "Caution",
        ]
        table = Table(
            name=f"leaderboard_{self.name}",
            title=f"Leaderboard: {self.title}",
            header=header,
            rows=[self._make_row(system) for system in self.shown],
            text_column_count=2,
            lower_is_better=[*map(header.index, ("EER", "EER per writer", "EER random"))],
            notes=self._make_caveats(),
            optional_columns=[
                METRICS[name].title for name in MINOR_METRICS if name != first.primary_metric
            ],
            systems=[[system] for system in self.shown],
        )
        any_published = set(self._published_cells.values()) - {DASH}
        any_caution = any(map(get_caution, self.completed))
        any_skipped = notes.get_failure_to_acquire(first) > 0
        is_filled = {"Published": any_published, "Caution": any_caution, "FTA": any_skipped}
        return table.drop_columns([name for name in is_filled if not is_filled[name]])

    def _make_caveats(self) -> list[str]:
        caveats = notes.make_caveats(self.shown, self.hidden, self.unpaired)
        caveats += [notes.SELECTED_ON_TEST_NOTE] * bool(self.selected_on_test)
        caveats += self.make_hidden_floor_notes()
        if better := [
            f"{format_system_name(system)} ({system.primary_rate:.2f})"
            for system in self.hidden_completed
            if system.primary_rate < self.shown[0].primary_rate and not system.experiment.floor
        ]:
            caveats.append(
                f"Not shown, with a lower EER than the first row: {format_list(better)}."
            )
        return caveats + notes.make_subset_notes(len(self.systems) - len(self.shown), "report")

    def _format_gap_to_best(self, system: SystemView) -> str:
        if system is not self.shown[0]:
            return _format_gap(self.compute_gap_to_best(system))
        others = [*self.systems, *self.hidden]
        return "best shown" if any(s.primary_rate < system.primary_rate for s in others) else "best"

    @cached_property
    def _published_cells(self) -> dict[tuple[str, ...], str]:
        """The published EER of each row, by its labels."""
        if self.experiment.pairs:
            return {s.labels: format_pairs_eer(s, self.writers) for s in self.completed}
        published_rows = get_dataset_rows(self.systems[0], bool(self.writers))
        return {
            system.labels: format_published_eer(published_rows, system) for system in self.completed
        }

    def _make_row(self, system: SystemView) -> list[str]:
        if not system.folds:
            reason = system.experiment.declined or "unfinished"
            return [format_method_name(system), f"not run: {reason}"]
        summary = system.summary
        return [
            format_method_name(system),
            system.verifier.label,
            format_metric_cell(system).with_marks(*self.get_marks(system)),
            format_interval(summary["eer_low"], summary["eer_high"]),
            format_number(notes.get_failure_to_acquire(system)),
            format_number(summary["eer_writer"]),
            self._published_cells[system.labels],
            self._format_gap_to_best(system),
            *(format_number(summary[name]) for name in MINOR_METRICS),
            get_caution(system),
        ]

    def make_directions_table(self) -> Table | None:
        """Return the EERs per direction, or None unless there are two to four directions."""
        names = sorted({fold.direction for system in self.completed for fold in system.folds})
        if not 2 <= len(names) <= 4:
            return None
        rows = []
        for system in self.completed:
            row = [format_method_name(system), system.verifier.label]
            for name in names:
                summary = summarise_folds([f.metrics for f in system.folds if f.direction == name])
                row += [format_number(summary["eer"]), format_number(summary["eer_writer"])]
            rows.append(row)
        header = ["Method", "Verifier"]
        header += [f"{name}: {rate}" for name in names for rate in ("EER", "per writer")]
        title, systems = f"By direction: {self.title}", [[system] for system in self.completed]
        table = Table(f"directions_{self.name}", title, header, rows, 2, systems=systems)
        if share := self.experiment.protocol.get_parameter("share"):
            note = (
                f"In the forward direction, the method learns on {share:.0%} of the writers and is "
                "tested on the rest. In the swapped direction, the two groups change places."
            )
            return replace(table, notes=[note])
        return table

    def make_hardest_writers_table(self) -> Table:
        """Return each method's writers with the highest per-writer EER."""
        rows = []
        for system in self.get_best_per_method():
            rates = pd.DataFrame([fold.metrics.writer_eer for fold in system.folds]).mean().dropna()
            worst = [
                f"{writer} ({rate:.1f})" for writer, rate in rates.nlargest(MAX_WRITERS).items()
            ]
            rows.append([format_system_name(system), *worst, *[DASH] * (MAX_WRITERS - len(worst))])
        header = ["System", "Hardest", *map(str, range(2, MAX_WRITERS + 1))]
        note = f"The {MAX_WRITERS} writers with the highest EER of their own, which is in brackets."
        return Table(
            f"hardest_{self.name}", f"Hardest writers: {self.title}", header, rows, 1, [note]
        )


def _get_rank_key(system: SystemView) -> tuple[float, tuple[str, ...]]:
    return 200 if pd.isna(system.primary_rate) else system.primary_rate, system.labels


def _format_gap(change: Change | None) -> str:
    if change is None:
        return DASH
    points = format_number(change.value, sign="+")
    if pd.isna(change.low):
        return points
    tied = f"{notes.TIED} " if change.low <= 0 else ""
    return f"{tied}{points} ({format_interval(change.low, change.high, '+')})"


def make_leaderboards(
    systems: Sequence[System], writers: str | None = None, all_rows: bool = False
) -> list[Leaderboard]:
    """Group `systems` by dataset and protocol. `writers` and `all_rows` are passed on."""
    compute_metrics(fold for system in systems for fold in system.folds)
    ordered = natsorted(map(SystemView.from_system, systems), lambda system: system.labels[:2])
    leaderboards = []
    for _, group in groupby(ordered, lambda system: system.labels[:2]):
        ranked = sorted(group, key=_get_rank_key)
        if selected := [system for system in ranked if not system.is_hidden]:
            hidden = [system for system in ranked if system.is_hidden]
            leaderboards.append(Leaderboard(selected, writers, all_rows, hidden))
    return leaderboards
