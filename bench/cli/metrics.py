"""`bench metrics`"""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .options import AsJson, Distances, Threshold
from .printing import print_columns, print_json, print_output

if TYPE_CHECKING:
    from ..stats.score_metrics import ScoreMetrics


def compute_metrics(
    file: Annotated[Path, Argument(help="A table with kind and score, or bob's or Kaldi's file.")],
    impostors: Annotated[
        Path | None, Argument(help="The forgeries' scores, if FILE has only the genuine ones.")
    ] = None,
    as_json: AsJson = False,
    distances: Distances = None,
    genuine_label: Annotated[
        int | None, Option(min=-1, max=1, help="Which of the labels 0 and 1 means genuine.")
    ] = None,
    threshold: Threshold = None,
    log_likelihood_ratios: Annotated[
        bool,
        Option(
            "--log-likelihood-ratios",
            help="The scores are natural logarithms of likelihood ratios. Adds Cllr.",
        ),
    ] = False,
    plot: Annotated[Path | None, Option(help="Draw the DET curve to a .png, .svg or .pdf.")] = None,
) -> None:
    """Compute the report's metrics for any file of scores."""
    from ..stats.score_files import read_scores
    from ..stats.score_metrics import check_unambiguous_labels, compute_score_metrics

    if plot:
        from ..reports.plots.leaderboard_plots import draw_det
        from ..reports.plots.plot import Plot, check_plot_file

        check_plot_file(plot)
    scores = read_scores(file, distances, impostors, genuine_label)
    if plot:
        check_unambiguous_labels(scores, "the curve's axes")
    result, folds = compute_score_metrics(scores, distances, threshold, log_likelihood_ratios)
    if plot:
        Plot("det", "DET curve", partial(draw_det, {file.name: folds}, result.against)).save(plot)
    (print_json if as_json else _print_metrics)(result)


def _print_metrics(result: ScoreMetrics) -> None:
    from ..stats.metrics import METRICS

    rows = []
    for name, metric in METRICS.items():
        if not math.isnan(value := getattr(result, name)):
            text = {"%": f"{value:6.2f}%", "bits": f"{value:7.4f}"}.get(metric.unit, f"{value:.6g}")
            rows.append((metric.description.format(against=result.against), text))
        if name == "eer" and not math.isnan(result.eer_low):
            rows.append(("  95% interval over writers, from", f"{result.eer_low:6.2f}%"))
            rows.append(("  to", f"{result.eer_high:6.2f}%"))
    print_columns(rows)
    for metric in METRICS.values():
        if result.forgeries < metric.min_forgery_count and not metric.threshold_of:
            print_output(
                f"{metric.title} needs {metric.min_forgery_count:,} distinct forgeries in each "
                f"fold, and one has {result.forgeries:,}."
            )
    if result.failures_to_score:
        print_output(
            f"Failures to score: {result.failures_to_score:,}. No metric above counts them."
        )
    if result.ambiguous_labels:
        print_output(
            "The label 1 is taken as genuine. For FRR at a FAR, confirm it: --genuine-label 1"
        )
    if result.folds > 1:
        print_output(f"Each metric is a mean over {result.folds} folds.")
    if math.isnan(result.eer_low):
        print_output("An interval needs a writer column with at least two writers.")
