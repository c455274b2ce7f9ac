"""Checking a results directory for submission to the benchmark."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError, format_list
from ..results.systems import System, load_systems
from .rows import BenchmarkRecord
from .trials import BENCHMARK_NAME, RUN_COUNT, SEED, load_pinned_digests

SLOW_FIT_SECONDS = 600  # from this fit time on, one run is complete


@dataclass(frozen=True)
class Submission:
    """One method's results on one dataset."""

    dataset: str
    method: str
    systems: list[System]  # one per protocol and verifier, with only the benchmark's folds

    @property
    def run_count(self) -> int:
        """The number of leading runs that every protocol and verifier has finished."""
        pinned = load_pinned_digests()[self.dataset]
        if {system.experiment.protocol.label for system in self.systems} != pinned.keys():
            return 0
        finished = set.intersection(*({fold.name for fold in s.folds} for s in self.systems))
        return [*(name in finished for name in self.fold_names), False].index(False)

    @property
    def fold_names(self) -> list[str]:
        """The names of the benchmark's folds, in the order of the runs."""
        return sorted(set().union(*load_pinned_digests()[self.dataset].values()))

    @property
    def required_run_count(self) -> int:
        """The run count of a complete submission."""
        seconds = [fold.log.seconds.get("fit") or 0 for s in self.systems for fold in s.folds]
        return 1 if max(seconds, default=0) >= SLOW_FIT_SECONDS else RUN_COUNT

    def list_problems(self, required_run_count: int | None = None) -> list[str]:
        """Return why the results cannot be submitted. `required_run_count` overrides the rule."""
        pinned, problems = load_pinned_digests()[self.dataset], []
        for system in self.systems:
            experiment = system.experiment
            record = BenchmarkRecord.from_experiment(experiment)
            if not record or record.digests != pinned.get(experiment.protocol.label):
                problems.append(f"{experiment.protocol.label} is not on the pinned trials")
            if not record or not record.training_data:
                problems.append("its training data is not declared; run again with --training-data")
        if len({system.experiment.method.hash for system in self.systems}) > 1:
            problems.append("its protocols ran different versions of the method; run again")
        if self.run_count < (required := required_run_count or self.required_run_count):
            problems.append(
                f"{self.run_count} of {required} runs are finished under all of "
                f"{format_list(pinned)}; run again"
            )
        return list(dict.fromkeys(problems))


def group_submissions(systems: Iterable[System]) -> list[Submission]:
    """Group those of the `systems` that ran the benchmark by dataset and method."""
    groups = defaultdict(list)
    for system in systems:
        experiment = system.experiment
        record = BenchmarkRecord.from_experiment(experiment)
        if record and record.name == BENCHMARK_NAME:
            folds = [f for f in system.folds if f.seed == SEED and f.name in record.digests]
            key = experiment.dataset.name, experiment.method.label
            groups[key].append(replace(system, folds=folds))
    return [Submission(*key, groups[key]) for key in sorted(groups)]


def read_submissions(results: str | Path) -> list[Submission]:
    """Read the newest version of each method that ran the benchmark in the directory `results`."""
    if not (submissions := group_submissions(load_systems(results))):
        raise InputError(
            f"{results} has no results of {BENCHMARK_NAME}; "
            f"make some with `bench run --study {BENCHMARK_NAME}`"
        )
    return submissions
