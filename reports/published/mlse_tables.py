"""Tables 7-13 of Masoudnia et al. 2019, with measured and published results."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from bench.io.files import make_slug
from bench.reports.published.mlse_results import (
    PaperKey,
    filter_rows,
    format_ensemble_label,
    format_first_row,
    format_wd_label,
    get_dataset_rows,
    get_paper_key,
    is_row_of_system,
    load_published_rows,
)
from bench.reports.table import (
    DASH,
    RUNS_NOTE,
    Cell,
    Table,
    format_interval,
    format_number,
    format_run_values,
)
from bench.results.stored_folds import StoredFold
from bench.results.systems import System
from bench.stats.metrics import METRICS, format_random_share

from ..cells import compute_run_means, format_dataset_title, format_metric_cell
from ..notes import SINGLE_RUN
from ..views import SystemView

SINGLE_LOSSES = {"Hinge": "cnn-hinge", "Cross-entropy": "cnn-ce", "CSD": "cnn-csd"}
COMBINERS = {"MLSE, majority vote": "mv", "MLSE, USMG": "usmg"}
BEST_SINGLE = "best single loss"
TRAINING_SIZES = (4, 6, 8, 10)
ENSEMBLE_SIZES = (3, 6, 9, 12)
COMPARISON_DATASETS = ("utsig", "gpds-synthetic", "mcyt")  # of Tables 11-13
SMALL_GAIN = 0.5  # points of EER
CELLS_NOTE = (
    f"Rates are in percent. {RUNS_NOTE} A dash means that the newest code has no result there. "
    "Measured EERs use one threshold for all writers, unless they are marked as per writer."
)
PUBLISHED_NOTE = (
    "Published results are the paper's, from ten runs. It does not say whether its EERs use one "
    "threshold for all writers."
)
POOLED_NOTE = (
    "A pooled EER counts random forgeries beside the skilled ones, and depends on their share. The "
    "paper says that it counted skilled forgeries only."
)
BEST_NOTE = (
    "The best single loss is picked on these test scores, as in the paper, which favours it."
)


class MlseTables:
    """Builds the paper's tables from one dataset's `systems`, for a `writers` selection."""

    def __init__(self, systems: Sequence[System], writers: str | None) -> None:
        views = [SystemView.from_system(system) for system in systems]
        self.systems = [view for view in views if view.folds and not view.has_older_code]
        self.title = format_dataset_title(views[0], writers)
        self.name = make_slug(views[0].file_labels[0])
        self.published_rows = get_dataset_rows(views[0], bool(writers))
        by_runs = sorted(self.systems, key=lambda system: len(system.folds))
        self.by_key = {get_paper_key(system): system for system in by_runs}

    def find_system(self, key: PaperKey) -> SystemView | None:
        """Return the system for `key`, whose method may be BEST_SINGLE, or None."""
        if key[1] != BEST_SINGLE:
            return self.by_key.get(key)
        systems = self._find_single_losses(key)
        return min(systems, key=lambda system: system.summary["eer"], default=None)

    def _find_single_losses(self, key: PaperKey) -> list[SystemView]:
        keys = ((key[0], name, key[2]) for name in SINGLE_LOSSES.values())
        return [self.by_key[single] for single in keys if single in self.by_key]

    def _format_selected_loss(self, system: SystemView, key: PaperKey) -> str:
        loss = system.method_label.removeprefix("cnn-")
        loss_count = len(self._find_single_losses(key))
        return loss if loss_count == len(SINGLE_LOSSES) else f"{loss}; {loss_count} of 3 losses run"

    def _make_rows(self, label: str, cells: Sequence[tuple[PaperKey, str]]) -> list[list[str]]:
        """Return the measured, per-writer, pooled and published rows of (key, metric) `cells`."""

        def format_measured(key: PaperKey, metric: str) -> str:
            system = self.find_system(key)
            if metric == "epochs":
                epoch_counts = compute_run_means(system, lambda fold: _count_epochs(fold, key[2]))
                return format_run_values(epoch_counts, 0)
            cell = format_metric_cell(system, metric)
            if system and key[1] == BEST_SINGLE and cell != DASH:
                return cell.with_marks(self._format_selected_loss(system, key))
            return cell

        def format_published(key: PaperKey, metric: str) -> str:
            if metric != "epochs":
                return format_first_row(filter_rows(self.published_rows, key, metric))
            snapshots = [(*key[:2], f"linear-svm[member={n}]") for n in _get_cycles(key[2])]
            rows = pd.concat(filter_rows(self.published_rows, k, metric) for k in snapshots)
            return format_number(rows["value"].sum(min_count=1), 0)

        def format_eers(metric: str) -> list[str]:
            return [format_measured(key, metric) if name == "eer" else "" for key, name in cells]

        share = format_random_share(s.summary for key, _ in cells if (s := self.find_system(key)))
        lines = {
            "per writer": format_eers("eer_writer"),
            f"pooled, {share} random": format_eers("eer_pooled"),
            "published": [format_published(*cell) for cell in cells],
        }
        return [
            [label, "measured", *(format_measured(*cell) for cell in cells)],
            *(["", source, *line] for source, line in lines.items() if set(line) - {DASH, ""}),
        ]

    def _make_table(
        self,
        table_number: int,
        subject: str,
        header: Sequence[str],
        rows: dict[str, list[tuple[PaperKey, str]]],
        notes: Sequence[str] = (),
    ) -> Table:
        return Table(
            f"table-{table_number:02}_{self.name}",
            f"{subject} (the paper's Table {table_number}): {self.title}",
            [header[0], "Source", *header[1:]],
            [line for label, cells in rows.items() for line in self._make_rows(label, cells)],
            2,
            [CELLS_NOTE, *[PUBLISHED_NOTE] * (not self.published_rows.empty), POOLED_NOTE, *notes],
        )

    def make_loss_table(self) -> Table:
        """Build Table 7."""
        metrics = ("frr", "far_random", "far_skilled", "eer")
        rows = {
            label: [(("wd", method, "linear-svm"), metric) for metric in metrics]
            for label, method in SINGLE_LOSSES.items()
        }
        header = ["Loss", *(METRICS[metric].title for metric in metrics)]
        return self._make_table(7, "Losses", header, rows, ["FRR and FAR are at a threshold of 0."])

    def make_ensemble_size_table(self) -> Table:
        """Build Table 8."""
        verifiers = {
            f"{loss} snapshot": [f"linear-svm[member={size - 2 + n}]" for size in ENSEMBLE_SIZES]
            for n, loss in enumerate(("Cross-entropy", "Hinge", "CSD"))
        } | {
            label: [format_ensemble_label(v, size) for size in ENSEMBLE_SIZES]
            for label, v in COMBINERS.items()
        }
        rows = {
            label: [(("wd", "mlse", v), metric) for v in labels for metric in ("eer", "epochs")]
            for label, labels in verifiers.items()
        }
        header = [f"{size}: {metric}" for size in ENSEMBLE_SIZES for metric in ("EER", "epochs")]
        note = (
            "Columns are ensemble sizes. An ensemble's epochs are those of its last three cycles."
        )
        return self._make_table(8, "Ensemble size", ["System", *header], rows, [note])

    def _make_combiner_table(
        self, table_number: int, subject: str, first: str, protocols: dict[str, str]
    ) -> Table:
        rows = {
            label: [(key, "eer") for key in get_column_keys(protocol)]
            for label, protocol in protocols.items()
        }
        return self._make_table(
            table_number, subject, [first, "Best single loss", *COMBINERS], rows, [BEST_NOTE]
        )

    def make_training_size_table(self) -> Table:
        """Build Table 9."""
        protocols = {str(size): format_wd_label(size) for size in TRAINING_SIZES}
        return self._make_combiner_table(9, "Training size", "Learning images", protocols)

    def make_protocol_table(self) -> Table:
        """Build Table 10."""
        protocols = {"WD (14 references)": format_wd_label(10), "WI (10 references)": "wi"}
        return self._make_combiner_table(10, "WD against WI", "Feature learning", protocols)

    def make_comparison_table(self) -> Table:
        """Build Table 11, 12 or 13; for other datasets, the implemented rows of Table 11."""
        if not self.published_rows.empty:
            return make_comparison_table(self.published_rows, self.systems, self.title)
        rows = load_published_rows().query("table == 11")
        rows = rows[rows["method"].isin(["drt", "hog", "signet", "signet-f", "snapshot", "mlse"])]
        table = make_comparison_table(rows, self.systems, self.title)
        table = table.drop_columns(["Source", "Published protocol", "Published EER"])
        notes = [note for note in table.notes if note in (CELLS_NOTE, POOLED_NOTE)]
        title = f"Comparison in the shape of Tables 11-13: {self.title}"
        return replace(table, name=f"comparison_{self.name}", title=title, notes=notes)

    def make_claims_table(self) -> Table | None:
        """Evaluate the paper's claims as paired differences, where both systems have results."""
        rows, has_single_run = [], False
        for protocol in ("wd", "wi"):
            single, vote, usmg = get_column_keys(protocol)
            has_all_losses = len(self._find_single_losses(single)) == len(SINGLE_LOSSES)
            snapshot, twelve = (
                (protocol, "snapshot", usmg[2]),
                (*usmg[:2], format_ensemble_label("usmg", 12)),
            )
            for claim, reference, claimed in (
                ("MLSE (USMG) beats the best single loss", single, usmg),
                ("MLSE (majority vote) beats the best single loss", single, vote),
                ("MLSE beats the Snapshot Ensemble", snapshot, usmg),
                ("USMG beats majority vote", vote, usmg),
                (f"12 snapshots gain under {SMALL_GAIN} on 6", usmg, twelve),
            ):
                if reference == single and not has_all_losses:
                    continue
                before, after = self.find_system(reference), self.find_system(claimed)
                rivals = len(SINGLE_LOSSES) - 1 if reference == single else 0
                if (
                    before
                    and after
                    and (change := before.estimate_change_to(after, other_candidate_count=rivals))
                ):
                    holds, fails = change.high < 0, change.low > 0
                    if claimed == twelve:
                        holds, fails = change.low > -SMALL_GAIN, change.high < -SMALL_GAIN
                    verdict = "holds" if holds else "fails" if fails else "undecided"
                    runs = len({fold.run for fold, _ in before.pair_folds(after)})
                    points = format_number(change.value, sign="+")
                    interval = format_interval(change.low, change.high, "+")
                    rows.append([claim, protocol, verdict, points, interval, str(runs)])
                    has_single_run |= runs == 1
        header = ["Claim", "Protocol", "Verdict", "Change in EER", "95% interval", "Runs"]
        notes = [
            "A negative change favours the system that is named first. Undecided means that the "
            "interval allows the claim to be true or false.",
            *[SINGLE_RUN] * has_single_run,
        ]
        title = f"The paper's claims: {self.title}"
        return Table(f"claims_{self.name}", title, header, rows, 3, notes) if rows else None

    def make_tables(self) -> list[Table]:
        """Return the paper's tables for which there are results."""
        if not self.has_paper_network:
            return []
        tables = [
            self.make_loss_table(),
            self.make_ensemble_size_table(),
            self.make_training_size_table(),
            self.make_protocol_table(),
            self.make_comparison_table(),
        ]
        # A single measured cell would only repeat the leaderboard.
        filled = [table for table in tables if _count_measured_rows(table) > 1]
        return [*filled, *filter(None, [self.make_claims_table()])]

    @property
    def has_paper_network(self) -> bool:
        """Whether any of the paper's networks has results."""
        networks = {"mlse", *SINGLE_LOSSES.values()}
        return any(system.experiment.method.name in networks for system in self.systems)


def _count_measured_rows(table: Table) -> int:
    rows = (row for row in table.rows if not row[1].startswith(("per writer", "pooled")))
    return sum(any(isinstance(cell, Cell) and cell.runs for cell in row) for row in rows)


def get_column_keys(protocol: str) -> list[PaperKey]:
    """Return the keys of the columns of Tables 9 and 10 for the label `protocol`."""
    mlse = [(protocol, "mlse", format_ensemble_label(verifier)) for verifier in COMBINERS.values()]
    return [(protocol, BEST_SINGLE, "linear-svm"), *mlse]


def _get_cycles(verifier: str) -> range:
    """Return the training cycles whose epochs Table 8 counts for `verifier`."""
    last = int(verifier.rstrip("]").rpartition("=")[2])
    return range(last if verifier.startswith("linear-svm") else last - 2, last + 1)


def _count_epochs(fold: StoredFold, verifier: str) -> int:
    return sum(epoch.trial in _get_cycles(verifier) for epoch in fold.log.epochs)


def make_comparison_table(
    published_rows: pd.DataFrame, systems: Sequence[SystemView], title: str
) -> Table:
    """Build Table 11, 12 or 13, with one row per system that matches a published row.

    `title` is the display name of the dataset.
    """
    published_rows = published_rows[published_rows["table"] >= 11]
    rows = []
    for index, row in enumerate(published_rows.to_dict("records")):
        measured: list[SystemView | None] = [s for s in systems if is_row_of_system(row, s)]
        for system in measured or [None]:
            pooled = format_metric_cell(system, "eer_pooled")
            if system and pooled != DASH:
                pooled = pooled.with_marks(f"at {format_random_share([system.summary])} random")
            rows.append(
                [
                    row["method"],
                    row["verifier"],
                    str(row["references"]),
                    row["note"] or "Masoudnia et al. 2019",
                    row["protocol"],
                    system.protocol_label if system else DASH,
                    format_first_row(published_rows.iloc[[index]]),
                    format_metric_cell(system),
                    format_metric_cell(system, "eer_writer"),
                    pooled,
                ]
            )
    header = ["Features", "Verifier", "References", "Source", "Published protocol", "Our protocol"]
    header += ["Published EER", "Measured EER", "Measured per writer", "Measured pooled"]
    table_number, dataset = published_rows.iloc[0][["table", "dataset"]]
    notes = [
        CELLS_NOTE,
        "† This result is under the cited work's own protocol, which differs from ours.",
        "Where the paper names an SVM, ours is rbf-svm.",
    ]
    caption = f"Comparison (the paper's Table {table_number}): {title}"
    table = Table(f"table-{table_number}_{dataset}", caption, header, rows, 6, notes)
    if all(row[-1] == DASH for row in rows):
        return table.drop_columns(header[-1:])
    return replace(table, notes=[*notes, POOLED_NOTE])


def make_published_only_tables(papers: Sequence[MlseTables]) -> list[Table]:
    """Return Tables 11-13 of the datasets not run, if any of `papers` has published rows."""
    if not any(paper.has_paper_network and not paper.published_rows.empty for paper in papers):
        return []
    measured_datasets = {name for paper in papers for name in paper.published_rows["dataset"]}
    table = load_published_rows()
    return [
        make_comparison_table(table[table["dataset"] == name], [], f"{name}, published only")
        for name in COMPARISON_DATASETS
        if name not in measured_datasets
    ]
