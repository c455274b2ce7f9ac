"""Refit the built-in rule's weights, and the error rates that `bench verify` reports for it.

    python -m training.any_source.fit UTSIG HINDI CEDAR

The arguments are the directories of the three full collections. The weights are fitted on the
development writers. To measure the rule, each collection is left out of the fit in turn, and its
other writers are tested. The tables in docs/verify.md are printed.
"""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from safetensors.numpy import save

from bench.io import files
from bench.methods.any_source.cues import Comparison
from bench.methods.any_source.method import WEIGHTS_PATH, AnySourceExtractor
from bench.methods.any_source.projection import Projection
from bench.methods.any_source.regression import Regression
from bench.model_format.operating_point import MAX_REFERENCES
from bench.model_format.schema import DatasetReference, ModelRates
from bench.model_format.storage import write_rates
from bench.verification.built_in import RATES_FILE
from bench.verification.thresholds import estimate_random_forgery_score

from .evaluation import compute_metrics, make_operating_point, score_by_kind, select_scenarios
from .fitting import fit_projection, fit_regression
from .samples import LAST_DEVELOPMENT_WRITER, Condition, Sample, draw_samples
from .trials import compare_writers, draw_trials

REFERENCE_COUNTS = range(1, MAX_REFERENCES + 1)
type Comparisons = Mapping[Condition, list[Comparison]]


def fit_rules(development: Mapping[str, list[Sample]]) -> dict[str | None, AnySourceExtractor]:
    """Fit a rule without each collection of `development`, and one without None on all of them."""
    projections, comparisons = _compare_development_writers(development)
    rows: dict[str | None, list[Regression]] = {left_out: [] for left_out in projections}
    for count in REFERENCE_COUNTS:
        trials = {
            name: {key: draw_trials(writers, key, count) for key, writers in conditions.items()}
            for name, conditions in comparisons.items()
        }
        for left_out, regressions in rows.items():
            names = [name for name in development if name != left_out]
            writer_count = sum(len(development[name]) for name in names)
            regressions.append(fit_regression([trials[name] for name in names], writer_count))
    return {
        left_out: AnySourceExtractor(
            projections[left_out],
            Regression(*map(np.concatenate, zip(*map(astuple, regressions), strict=True))),
        )
        for left_out, regressions in rows.items()
    }


def _compare_development_writers(
    development: Mapping[str, list[Sample]],
) -> tuple[dict[str | None, Projection], dict[str, Comparisons]]:
    """Fit the projections, and compare each collection under the one that has not seen it.

    The regressions then learn the distances of an unseen collection.
    """
    points = {name: [s.extract_points() for s in samples] for name, samples in development.items()}
    pairs = [(name, (w["original"][1], w["two pens"][1])) for name in points for w in points[name]]
    projections = {
        left_out: fit_projection([pair for name, pair in pairs if name != left_out])
        for left_out in (*points, None)
    }
    return projections, {name: compare_writers(projections[name], points[name]) for name in points}


def main(utsig: Path, hindi: Path, cedar: Path) -> None:
    """Fit and measure the rule on the directories of UTSig, BHSig260 Hindi and CEDAR."""
    directories = dict(zip(LAST_DEVELOPMENT_WRITER, (utsig, hindi, cedar), strict=True))
    samples = {name: draw_samples(name, directory) for name, directory in directories.items()}
    rules = fit_rules({name: [s for s in samples[name] if s.is_development] for name in samples})
    fitted_on = ", ".join(f"{name} 1-{last}" for name, last in LAST_DEVELOPMENT_WRITER.items())
    files.replace_file(WEIGHTS_PATH, save(rules[None].state(), {"fitted_on": fitted_on}))

    scores, scenarios, writer_count = {}, {}, 0
    for name in samples:
        points = [s.extract_points() for s in samples[name] if not s.is_development]
        comparisons = compare_writers(rules[name].projection, points)
        writer_count += len(points)
        for count in REFERENCE_COUNTS:
            trials = draw_trials(comparisons["original"], "original", count)
            scores[count, name] = score_by_kind(rules[name].regression, trials, count)
        for label, trials in select_scenarios(comparisons, 5).items():
            by_kind = score_by_kind(rules[name].regression, trials, 5)
            scenarios[label, name] = compute_metrics(*by_kind)

    table = pd.DataFrame({key: compute_metrics(*by_kind) for key, by_kind in scores.items()}).T
    rates = ModelRates(
        DatasetReference("built-in", ", ".join(directories), is_synthetic=False),
        [make_operating_point(n, table.loc[[n]], writer_count) for n in REFERENCE_COUNTS],
        estimate_random_forgery_score(np.concatenate([scores[1, name][2] for name in samples])),
    )
    write_rates(RATES_FILE, rates)
    print(table.loc[[1, 3, 5, 12]].round(2).to_string())
    print(pd.DataFrame(scenarios).T.groupby(level=0, sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    typer.run(main)
