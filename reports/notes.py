"""The notes under a leaderboard. They are plain text, without any markup.

A note that starts with a column's name and a colon is dropped when that column is.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date

from natsort import natsorted

from bench.data.record_notes import compute_failure_to_acquire_rate, format_dataset_notes
from bench.errors import format_count, format_list
from bench.reports.table import RUNS_NOTE
from bench.results.labels import strip_hash_suffix
from bench.splitting.sampling import format_excluded_writers
from bench.stats.metrics import METRICS, format_pooled_note

from .cells import format_dataset_title, format_system_name, get_caution
from .costs import format_hardware
from .views import SystemView

TIED, FEWER_RUNS, SELECTED_ON_TEST = "≈", "‡", "§"
SELECTED_ON_TEST_NOTE = (
    f"{SELECTED_ON_TEST} This is the best of several settings on these test scores, so its EER is "
    "optimistic. With validation writers, as in holdout[validation=10], a further row shows the "
    "setting that was chosen on them."
)
SINGLE_THRESHOLD = f"The EER is in percent and uses one threshold for all writers. {RUNS_NOTE}"
CAUTIONS = {
    "perfect": "Caution, perfect: an EER of zero usually means a shortcut, a leak or few trials.",
    "chance": "Caution, chance: this result cannot be told from guessing.",
}
OLDER_CODE = (
    "Older code: the method or its verifier has been run with other code since this row was made. "
    "Run it again to bring it up to date."
)
EXTERNAL = "External: these scores were imported, so nothing checked what that system learned on."
IMPORTED_FEATURES = (
    "Imported features: they were computed elsewhere, so we cannot know what they were trained on. "
    "If that included the tested writers, the result is too good."
)
FLOOR = (
    "Floor: this row sees only the size and tone of the ink, so a method that does no better has "
    "not shown that it reads the signature."
)
SINGLE_RUN = "From a single run, an interval says nothing of training noise."


def make_legend(completed: Sequence[SystemView]) -> list[str]:
    """Return the notes that explain the leaderboard columns of the `completed` systems."""
    notes = [
        "Rates are in percent. The EER is of genuine signatures against skilled forgeries, with "
        f"one threshold for all writers. {RUNS_NOTE}",
        "EER per writer: each writer gets the threshold that is best on the test scores, so this "
        "rate is optimistic.",
    ]
    if len(completed) > 1:
        notes.append(
            "Behind best: the EER minus that of the first row on the same trials, with its 95% "
            f"interval. {TIED} marks a row that cannot be told from the first."
        )
    if completed and completed[0].experiment.protocol.name == "wi":
        notes.append("The two directions count equally, although one tests more writers.")
    return notes + [SINGLE_RUN] * any(system.run_count == 1 for system in completed)


def make_caveats(
    shown: Sequence[SystemView], hidden: Sequence[SystemView], unpaired: Sequence[SystemView]
) -> list[str]:
    """Return the caveats for the rows of a leaderboard.

    Args:
        shown: The rows, best first.
        hidden: The rows that the layout omits.
        unpaired: The rows that share no split with the best.
    """
    experiment, completed = shown[0].experiment, [system for system in shown if system.folds]
    notes = [text for word, text in CAUTIONS.items() if word in map(get_caution, completed)]
    if shortcuts := get_shortcuts([*shown, *hidden]):
        notes.append(
            f"Shortcut in this data: {'; '.join(shortcuts)}. A method may owe its result to that. "
            "The command bench audit shows more."
        )
    if len({system.run_count for system in completed}) > 1:
        max_runs = max(system.run_count for system in completed)
        notes.append(f"{FEWER_RUNS} Fewer runs than {max_runs}, so its rank is less certain.")
    if completed and completed[0].primary_metric != "eer":
        notes.append("There are no skilled forgeries, so the ranking is by random ones.")
    notes += make_acquisition_notes(shown[0]) + make_name_notes(shown)
    if any(system.experiment.floor for system in shown):
        notes.append(FLOOR)
    elif not (
        experiment.dataset.synthetic
        or shown[0].benchmark_info  # its floor is shipped, and no run adds one
        or any(system.experiment.floor and system.folds for system in hidden)
    ):
        notes.append(
            "There is no floor here, which is the EER from the size and tone of the ink alone. "
            "Any new run on this data and protocol adds it."
        )
    notes += _make_version_notes(shown, unpaired) + make_release_notes(completed)
    if any(label != strip_hash_suffix(label) for label in shown[0].labels[:2]):
        last = date.fromtimestamp(max(system.experiment.declared_at for system in shown))
        notes.append(
            "Other data has the same name, so each is followed by the start of its hash. "
            f"{experiment.dataset.label} has "
            f"{format_count(experiment.dataset.image_count, 'image')}, and "
            f"this table last got a new experiment on {last}."
        )
    left_out = (
        [format_excluded_writers(experiment.excluded_writers)]
        if experiment.excluded_writers
        else []
    )
    notes += [f"{note}." for note in left_out + format_dataset_notes(experiment.dataset)]
    return notes


def make_subset_notes(row_count: int, command: str) -> list[str]:
    """Return a note on `row_count` ensemble subsets that the CLI `command` omits, if any."""
    note = (
        f"Not shown: {format_count(row_count, 'row')} for parts of an ensemble. The option "
        f"--all-rows of bench {command} shows them."
    )
    return [note] * bool(row_count)


def format_hidden_floor(floor: SystemView, completed: Sequence[SystemView]) -> str:
    """Return the note on a `floor` that is not among the shown rows `completed`."""
    names = [format_system_name(s) for s in completed if s.primary_rate >= floor.primary_rate]
    verdict = "Every row is below it."
    if names:
        listed = "any row" if len(names) == len(completed) else format_list(names)
        verdict = f"It is not beaten by {listed}."
    return (
        f"The floor on {format_dataset_title(floor, None)} under {floor.protocol_label}, from the "
        f"size and tone of the ink alone, has an EER of {floor.primary_rate:.2f}. {verdict}"
    )


def get_failure_to_acquire(system: SystemView) -> float:
    """Return the percentage of unusable images in the dataset of `system`."""
    return 100 * compute_failure_to_acquire_rate(system.experiment.dataset)


def make_acquisition_notes(system: SystemView) -> list[str]:
    """Return the failure-to-acquire rate on the dataset of `system`, if it skipped any image."""
    rate = get_failure_to_acquire(system)
    note = (
        f"The failure-to-acquire rate (FTA) on {format_dataset_title(system, None)} is {rate:.2f}%."
        " These images were unusable and are in no trial, so the other rates are optimistic."
    )
    return [note] * (rate > 0)


def make_name_notes(systems: Sequence[SystemView]) -> list[str]:
    """Return the notes that explain the warning suffixes in the names of `systems`."""
    notes = [EXTERNAL] * any(system.experiment.external for system in systems)
    notes += [IMPORTED_FEATURES] * any(system.experiment.imported_features for system in systems)
    return notes + [OLDER_CODE] * any(system.has_older_code for system in systems)


def _make_version_notes(shown: Sequence[SystemView], unpaired: Sequence[SystemView]) -> list[str]:
    systems_by_note = {
        "The newest version is shown; older ones exist of": [
            system for system in shown if system.older_version_count and system.folds
        ],
        "The newest version has no result, because its run failed or has not finished. The results "
        "of older versions are not shown for": [
            system for system in shown if system.older_version_count and not system.folds
        ],
        "A run counts only once all its folds are done. Run again:": [
            system for system in shown if system.unfinished_run_count
        ],
        "These were tested on other splits, and cannot be compared with the first row:": unpaired,
        "These mix hardware or library versions:": [*filter(_has_mixed_environments, shown)],
    }
    return [
        f"{text} {format_list(map(format_system_name, systems))}."
        for text, systems in systems_by_note.items()
        if systems
    ]


def make_release_notes(completed: Sequence[SystemView]) -> list[str]:
    """Return one note per earlier sigbench release that computed any of `completed`."""
    by_release = defaultdict(list)
    for system in (system for system in completed if not system.is_shipped):
        for release in {fold.log.versions.get("sigbench") for fold in system.folds} - {None}:
            by_release[release].append(system)
    return [
        f"These were computed by the earlier release {release}: "
        f"{format_list(dict.fromkeys(map(format_system_name, by_release[release])))}."
        for release in natsorted(by_release)[:-1]
    ]


def make_metric_notes(completed: Sequence[SystemView], metrics: Collection[str]) -> list[str]:
    """Return the mix of a pooled EER in `metrics`, and notes on folds with too few forgeries."""
    min_forgery_count = min(
        (fold.metrics.forgeries for s in completed for fold in s.folds), default=math.inf
    )
    return [
        f"{metric.title} is not shown where a fold has fewer than {metric.min_forgery_count:,} "
        "distinct forgeries, because it cannot be measured there."
        for name, metric in METRICS.items()
        if name in metrics and min_forgery_count < metric.min_forgery_count
    ] + ([format_pooled_note(s.summary for s in completed)] if "eer_pooled" in metrics else [])


def find_selected_on_test(ranked: Sequence[SystemView]) -> list[SystemView]:
    """Return the best of each method that has several settings among `ranked`."""
    families = defaultdict(list)
    for system in ranked:
        if not (system.is_selected_on_validation or system.is_shipped):
            families[system.experiment.method.name, system.has_older_code].append(system)
    return [family[0] for family in families.values() if len({s.method_label for s in family}) > 1]


def get_shortcuts(systems: Sequence[SystemView]) -> list[str]:
    """Return the distinct dataset shortcuts that the runs of `systems` recorded."""
    return list(dict.fromkeys(text for s in systems for text in s.experiment.dataset.shortcuts))


def _has_mixed_environments(system: SystemView) -> bool:
    return (
        len({(format_hardware(f.log), *sorted(f.log.versions.items())) for f in system.folds}) > 1
    )
