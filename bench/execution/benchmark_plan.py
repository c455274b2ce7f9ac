"""Planning `benchmark-v1`: pinned datasets and trials, for the baselines or a user's methods."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

from .. import defaults
from ..auditing.shortcuts import with_shortcuts
from ..benchmark.rows import BenchmarkRecord, load_baseline_manifest
from ..benchmark.trials import (
    BENCHMARK_NAME,
    RUN_COUNT,
    SEED,
    compute_fold_digest,
    load_pinned_digests,
)
from ..data.catalogue import DataSpec
from ..data.dataset import Dataset
from ..data.pinned_dataset import load_pinned_dataset
from ..errors import InputError, format_list
from ..plugins.registry import PluginSpec
from ..plugins.studies import load_study
from ..results.experiment import read_experiments
from ..splitting.splits import Splits
from .plan import ExperimentPlan, ExperimentSpec, RunOptions, make_plan

# The options that would change the trials, with the only values allowed.
FROZEN_OPTIONS = {
    "seed": SEED,
    "writers": None,
    "skip_bad": False,
    "opposite_hand": False,
    "keep_copies": False,
}


@dataclass(frozen=True)
class _BenchmarkOptions(RunOptions):
    @override
    def load_test_data(self, data: DataSpec) -> Dataset:
        return with_shortcuts(load_pinned_dataset(data, self.pattern))


def make_benchmark_plan(
    methods: Sequence[PluginSpec],
    verifiers: Sequence[PluginSpec],
    options: RunOptions,
    training_data: str | None,
    is_local: bool,
) -> list[ExperimentPlan]:
    """Plan the benchmark for `methods`, or for the baselines if there are none.

    `training_data` overrides what `methods` declare. The other arguments are as for `make_plan`.
    """
    _check_options(options)
    if not methods and (verifiers or training_data):
        raise InputError("--verifier and --training-data describe your own --method; give one")
    (entry,) = load_study(BENCHMARK_NAME).experiment
    spec = ExperimentSpec(methods or entry.methods, entry.protocols, verifiers)
    options = replace(_BenchmarkOptions(**vars(options)), runs=options.runs or RUN_COUNT)
    plans = make_plan([spec], options, is_local)
    if defaults.FLOOR_METHOD not in spec.methods:  # its results ship
        plans = [plan for plan in plans if plan.method.label != defaults.FLOOR_METHOD] or plans
    for splits in {id(plan.splits): plan.splits for plan in plans}.values():
        _check_trials(splits)
    if not verifiers:
        plans = [_drop_member_verifiers(plan) for plan in plans]
    return _add_benchmark_records(plans, Path(options.out), training_data)


def _check_options(options: RunOptions) -> None:
    if changed := [key for key, value in FROZEN_OPTIONS.items() if getattr(options, key) != value]:
        names = format_list(f"--{key.replace('_', '-')}" for key in changed)
        raise InputError(f"{BENCHMARK_NAME} has frozen trials, which {names} would change")
    if (options.runs or 0) > RUN_COUNT:
        raise InputError(f"{BENCHMARK_NAME} has {RUN_COUNT} runs, not {options.runs}")
    if any(data is None for data in options.datasets):
        raise InputError(
            f"{BENCHMARK_NAME} needs --data with one or more of UTSig, BHSig260 Hindi and CEDAR"
        )


def _check_trials(splits: Splits) -> None:
    dataset, protocol = splits.manifest["dataset"].iloc[0], splits.protocol.label
    pinned = load_pinned_digests()[dataset][protocol]
    for name, fold in splits.folds.items():
        if compute_fold_digest(splits.manifest, fold) != pinned.get(name):
            raise InputError(
                f"{name} of {protocol} on {dataset} differs from the pinned trials of "
                f"{BENCHMARK_NAME}; reinstall sigbench"
            )


def _drop_member_verifiers(plan: ExperimentPlan) -> ExperimentPlan:
    """Drop the default verifiers that score one member of an ensemble, if there are others."""
    main = [v for v in plan.pinned_verifiers if not getattr(v.resolved.plugin, "member", 0)]
    return replace(plan, pinned_verifiers=main or plan.pinned_verifiers)


def _add_benchmark_records(
    plans: list[ExperimentPlan], results_directory: Path, training_data: str | None
) -> list[ExperimentPlan]:
    stored = {
        experiment.record.method.hash: previous.training_data
        for experiment in sorted(
            read_experiments(results_directory), key=lambda each: each.record.declared_at
        )
        if (previous := BenchmarkRecord.from_experiment(experiment.record))
        and previous.training_data
    }
    updated, undeclared = [], set()
    for plan in plans:
        method, record = plan.method, plan.experiment.record
        declaration = (
            load_baseline_manifest().get(method.label, {}).get("training_data")
            or (training_data or "").strip()
            or stored.get(method.hash)
            or method.plugin.training_data
        )
        if not declaration:
            undeclared.add(method.label)
        benchmark = BenchmarkRecord(
            name=BENCHMARK_NAME,
            digests=load_pinned_digests()[record.dataset.name][record.protocol.label],
            training_data=str(declaration) if declaration else None,
        )
        record = record.replace(benchmark=benchmark.as_stored())
        updated.append(replace(plan, experiment=replace(plan.experiment, record=record)))
    if undeclared:
        logging.getLogger("bench").warning(
            "%s: training data is not declared; give --training-data, as in 'ImageNet-1k' or none",
            format_list(sorted(undeclared)),
        )
    return updated
