"""Regression check between two results directories, paired fold by fold."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bench.errors import InputError, format_count
from bench.reports.table import DASH, Table, format_interval, format_number
from bench.results.systems import load_systems
from bench.stats.intervals import Change
from bench.stats.metrics import average_available_values

from .cells import format_method_name
from .notes import make_subset_notes
from .views import LABEL_COLUMNS, SystemView

TOLERANCE = 1.0  # points of EER
COLUMNS = ("baseline", "candidate", "change", "low", "high")
RANDOM_PREFIX = "random_"  # of the columns for random forgeries
VERDICTS_BY_SEVERITY = ("worse", "undecided", "better", "same")
PASSING_VERDICTS = ("better", "same", "new")
UNDECIDED_NOTE = (
    "Undecided: there is too little evidence to rule out such a rise. Test more writers, add "
    "--runs to both sides, or accept a larger --tolerance."
)


@dataclass(frozen=True)
class Comparison:
    """Each system's change in EER, with a verdict."""

    changes: pd.DataFrame  # the four labels, folds, COLUMNS, prefixed COLUMNS, and verdict
    tolerance: float
    subset_rows: Collection[int] = ()  # indices in `changes` of the parts of an ensemble

    @property
    def regressed(self) -> bool:
        """Whether any system is worse or missing."""
        return bool(self.changes["verdict"].isin(["worse", "missing"]).any())

    @property
    def undecided(self) -> bool:
        """Whether any system's interval is too wide for a verdict."""
        return bool((self.changes["verdict"] == "undecided").any())

    def make_table(self, all_rows: bool = False) -> Table:
        """Return the table that `bench compare` prints.

        Unless `all_rows` is true, a part of an ensemble is shown only if it has a failing verdict
        that the full ensemble lacks, so that the table always explains the exit code.
        """
        records = self.changes.to_dict("records")
        methods = [tuple(row[name] for name in LABEL_COLUMNS[:3]) for row in records]
        full_verdicts: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        for index, row in enumerate(records):
            if index not in self.subset_rows:
                full_verdicts[methods[index]] |= {row["verdict"], *PASSING_VERDICTS}
        shown = [
            row
            for index, row in enumerate(records)
            if all_rows
            or index not in self.subset_rows
            or row["verdict"] not in full_verdicts[methods[index]]
        ]
        rows = [
            [
                *(row[name] for name in (*LABEL_COLUMNS, "verdict")),
                str(row["folds"] or DASH),
                format_number(row["baseline"]),
                format_number(row["candidate"]),
                format_number(row["change"], sign="+"),
                format_interval(row["low"], row["high"], "+"),
                format_number(row["random_change"], sign="+"),
                format_interval(row["random_low"], row["random_high"], "+"),
            ]
            for row in shown
        ]
        header = ["Dataset", "Protocol", "Method", "Verifier", "Verdict", "Folds", "Baseline"]
        header += ["Candidate", "Change", "95% interval", "Change, random", "Its interval"]
        note = (
            "EERs are in percent, on the folds that both sides have. The last two columns are "
            "against random forgeries. Worse means that either EER rose by more than "
            f"{self.tolerance:g} points and that its paired interval lies above zero. Same means "
            "that both intervals rule out such a rise."
        )
        title = (
            "Regression" if self.regressed else "Undecided" if self.undecided else "No regression"
        )
        notes = [note, *[UNDECIDED_NOTE] * self.undecided]
        notes += make_subset_notes(len(records) - len(shown), "compare")
        return Table("comparison", title, header, rows, 5, notes)


def compare(
    baseline: str | Path, candidate: str | Path, tolerance: float = TOLERANCE, shared: bool = False
) -> Comparison:
    """Pair the systems of two results directories, fold by fold.

    Raises InputError if their data or splits differ.

    Args:
        baseline: The results before a change.
        candidate: The results after a change.
        tolerance: The largest accepted increase in EER, in points.
        shared: Compare only the systems that both directories have.
    """
    before = [SystemView.from_system(system) for system in load_systems(baseline) if system.folds]
    after = [SystemView.from_system(system) for system in load_systems(candidate) if system.folds]
    if not before:
        raise InputError(f"{baseline} has no scores to compare with")
    pairs = [(old, _find_counterpart(old, after, before)) for old in before]
    matched = {id(new) for _, new in pairs}
    results = [
        (old, _make_paired_row(old, new, tolerance) if new else _make_unpaired_row(old, "missing"))
        for old, new in pairs
        if new or not shared
    ]
    if not shared:
        results += [
            (new, _make_unpaired_row(new, "new")) for new in after if id(new) not in matched
        ]
    elif all(system.experiment.floor for system, _ in results):  # every run adds the floor
        raise InputError(f"{baseline} and {candidate} have no method in common, besides any floor")
    rows = [_get_labels(system) | row for system, row in results]
    subset_rows = {index for index, (system, _) in enumerate(results) if system.is_ensemble_subset}
    columns = [
        *_get_labels(before[0]),
        "folds",
        *COLUMNS,
        *(RANDOM_PREFIX + name for name in COLUMNS),
    ]
    return Comparison(pd.DataFrame(rows, columns=[*columns, "verdict"]), tolerance, subset_rows)


def _get_labels(system: SystemView) -> dict[str, object]:
    labels = dict(zip(LABEL_COLUMNS, system.labels, strict=True))
    return {**labels, "method": format_method_name(system)}


def _make_unpaired_row(system: SystemView, verdict: str) -> dict[str, object]:
    side = "baseline" if verdict == "missing" else "candidate"
    return {"folds": 0, side: system.summary[system.primary_metric], "verdict": verdict}


def _find_counterpart(
    old: SystemView, after: list[SystemView], before: list[SystemView]
) -> SystemView | None:
    """Return the candidate on the same data and splits as `old`, matched by dataset hash."""

    def get_setting(system: SystemView) -> tuple[str, str]:
        return system.experiment.dataset.hash, system.protocol_label

    same_system = [new for new in after if new.labels[2:] == old.labels[2:]]
    same = [new for new in same_system if get_setting(new) == get_setting(old)]
    baseline_settings = set(map(get_setting, before))
    mismatched = [
        new
        for new in same_system
        if get_setting(new) not in baseline_settings
        and new.experiment.protocol.name == old.experiment.protocol.name
    ]
    if not same and not mismatched:
        return None
    for new in same or mismatched:
        shared = {(f.seed, f.name) for f in old.folds} & {(f.seed, f.name) for f in new.folds}
        if shared and len(old.pair_folds(new)) == len(shared):
            return new
    data_differ = new.experiment.dataset.hash != old.experiment.dataset.hash
    raise InputError(
        f"the {'data' if data_differ else 'splits'} differ for {old.method_label}: "
        f"the baseline has {_format_setting(old)}, the candidate {_format_setting(new)}. "
        "Use the same data, protocol and seed"
    )


def _format_setting(system: SystemView) -> str:
    seeds = ", ".join(map(str, sorted({fold.seed for fold in system.folds})))
    dataset = system.experiment.dataset
    details = f"{format_count(dataset.image_count, 'image')}, hash {dataset.hash[:8]}"
    return f"{system.dataset_label} ({details}) under {system.protocol_label} with seed {seeds}"


def _make_paired_row(old: SystemView, new: SystemView, tolerance: float) -> dict[str, object]:
    pairs = old.pair_folds(new)
    row: dict[str, object] = {"folds": len(pairs)}
    verdicts = []
    # Without skilled forgeries, the main columns also show random forgeries.
    for metric, prefix in ((old.primary_metric, ""), ("eer_random", RANDOM_PREFIX)):
        change = old.estimate_change_to(new, metric)
        assert change is not None
        if pd.isna(change.value):  # a single writer has no random forgeries
            continue
        baseline = average_available_values([fold.metrics.values[metric] for fold, _ in pairs])
        values = baseline, baseline + change.value, change.value, change.low, change.high
        row |= {prefix + name: value for name, value in zip(COLUMNS, values, strict=True)}
        verdicts.append(get_verdict(change, tolerance))
    # Fewer runs may be intended, but an incomplete run means that a fold failed.
    if new.unfinished_run_count > old.unfinished_run_count:
        return row | {"verdict": "missing"}
    return row | {"verdict": min(verdicts, key=VERDICTS_BY_SEVERITY.index, default="undecided")}


def get_verdict(change: Change, tolerance: float) -> str:
    """Classify an EER `change` as worse, better, same or undecided, given `tolerance`."""
    if change.value > tolerance and change.low > 0:
        return "worse"
    if change.value < -tolerance and change.high < 0:
        return "better"
    return "same" if change.high <= tolerance else "undecided"
