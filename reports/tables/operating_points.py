"""The table of secondary metrics, each with its threshold."""

from bench.reports.table import DASH, Cell, Table, format_number
from bench.stats.metrics import METRICS

from ..cells import format_method_name
from ..notes import make_metric_notes, make_name_notes
from ..views import SystemView
from .leaderboard import LEADERBOARD_METRICS, Leaderboard

THRESHOLDS = {metric.threshold_of: name for name, metric in METRICS.items() if metric.threshold_of}
NOTES = (
    "Each number is a mean over folds, and rates are in percent. Accuracy counts genuine and "
    "forged trials equally. min Cllr is in bits: 0 is perfect and 1 is guessing.",
    "The second number in a cell is the threshold. It was chosen on the test scores of each fold, "
    "so the rate is optimistic.",
    "Cllr: the cost in bits of the scores as they stand, where they are log likelihood ratios. Its "
    "excess over min Cllr is the loss from poor calibration.",
    f"{METRICS['min_hter_writer'].title}: the mean of each writer's lowest (FAR + FRR) / 2.",
)


def make_operating_point_table(leaderboard: Leaderboard) -> Table | None:
    """Return the table for `leaderboard`, or None if no system has results."""
    if not leaderboard.completed:
        return None
    excluded = (*LEADERBOARD_METRICS, "pooled_random_share")  # a note states the share
    names = [n for n, m in METRICS.items() if n not in excluded and not m.threshold_of]
    names.sort(key=THRESHOLDS.__contains__)
    cells = {
        name: [_format_cell(system, name) for system in leaderboard.completed] for name in names
    }
    measured = [name for name in names if name != "eer_pooled" or set(cells[name]) != {DASH}]
    is_increasing = [METRICS[name].higher_is_better for name in names]
    table = Table(
        name=f"points_{leaderboard.name}",
        title=f"Operating points: {leaderboard.title}",
        header=["Method", "Verifier", *(METRICS[name].title for name in names)],
        rows=[
            [format_method_name(system), system.verifier.label, *row]
            for system, *row in zip(leaderboard.completed, *cells.values(), strict=True)
        ],
        text_column_count=2,
        notes=[
            *NOTES,
            *make_metric_notes(leaderboard.completed, measured),
            *make_name_notes(leaderboard.completed),
        ],
        lower_is_better=[n for n, increasing in enumerate(is_increasing, 2) if not increasing],
        higher_is_better=[n for n, increasing in enumerate(is_increasing, 2) if increasing],
        systems=[[system] for system in leaderboard.completed],
    )
    return table.drop_columns([METRICS[name].title for name in names if set(cells[name]) == {DASH}])


def _format_cell(system: SystemView, metric: str) -> Cell:
    cell = format_number(system.summary[metric], METRICS[metric].decimals)
    if cell == DASH or metric not in THRESHOLDS:
        return cell
    return Cell(f"{cell} at {system.summary[THRESHOLDS[metric]]:.3g}", cell.value)
