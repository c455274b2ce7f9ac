"""Computing and storing the folds that a results directory lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
from natsort import natsorted

from ..benchmark.trials import BENCHMARK_NAME
from ..errors import InputError, convert_system_exit
from ..interfaces import Plugin
from ..io.files import check_writable_directory
from ..io.records import VerifierRecord
from ..plugins.registry import PluginSpec
from ..plugins.studies import Study, load_study
from ..results.fold_files import write_fold
from ..runtime.progress import ProgressReporter
from ..splitting.splits import build_split_table, get_enrolment_size
from .benchmark_plan import make_benchmark_plan
from .estimates import estimate_default_seconds, estimate_seconds
from .extractor_store import store_extractor
from .job import FoldResult, Job
from .local import group_by_fit, run_locally
from .plan import ExperimentSpec, RunOptions, make_plan
from .run_progress import RunProgress
from .sharding import Shard
from .source_snapshot import write_source_snapshot

MAX_JOBS = 512

type Choices = PluginSpec | Sequence[PluginSpec]


@dataclass(frozen=True)
class RunSummary:
    """The outcome of a run. `bench.reports.report.Report(summary.out)` gives its metrics."""

    out: Path
    experiments: list[Path]
    folds: pd.DataFrame  # dataset, protocol, method, fold, status, rough_seconds
    failures: dict[str, str]  # fold: its message or traceback


def run(
    method: Choices = (),
    protocol: Choices = (),
    verifier: Choices = (),
    *,
    study: str | Path | None = None,
    dry_run: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    shard: str | None = None,
    training_data: str | None = None,
    **settings: Any,
) -> RunSummary:
    """Run every method under every protocol, or a study.

    Only missing results are computed, and a failed fold does not stop the others.

    Args:
        method: One selector or several: names, `name[key=value]`, Python files or saved models.
            `name[key=a|b]` runs both. A plugin's class or an instance of it will do too.
        protocol: One protocol or several, in the same forms, such as `wd` or `wi[share=0.5]`.
        verifier: One verifier or several, in the same forms. Default: each method's own.
        study: A built-in study's name or a TOML file, instead of the three above. Only
            `benchmark-v1` takes a `method` and a `verifier`, in place of its baselines.
        dry_run: Only list the folds, with an estimated time for each.
        jobs: The number of concurrent folds in worker processes, which divide the cores equally.
            1 keeps every fold in this process. By default, `process_safe` plugins use idle cores.
        scheduler: The address of a Dask scheduler to run them on.
        shard: Run only this share of the folds, as in `3/16`.
        training_data: For `benchmark-v1`, what `method` was pretrained on, such as `ImageNet-1k`.
        **settings: Any of the following.

    Keyword Args:
        data: A directory of scans, a manifest, a DataFrame of its rows or a sigver archive; or a
            list of those. Default: the study's, or else the synthetic set.
        pattern: The template of the image paths, as in `{writer}/{kind}_{n}.png`.
        writers: Only these writers of every dataset, as in `1-57` or `3,8,alice`.
        runs: The number of splits. Default: the protocol's count, or one on the synthetic set.
        seed: Seeds the splits and the training.
        out: The results directory. Default: `results`.
        device: `auto`, which takes CUDA if there is one, or `cpu`, `cuda:1` and so on.
        precision: `auto`, `float32` or `bfloat16`.
        skip_bad: Skip unusable files instead of raising an error.
        opposite_hand: Count UTSig's opposite-hand images as skilled forgeries.
        keep_copies: Keep duplicates, as most papers do.
        keep_weights: Store each fold's fitted extractor, for `bench.load_extractor`.
    """
    options = RunOptions(**settings)
    methods, protocols, verifiers = map(_to_list, (method, protocol, verifier))
    # A built-in study has a name, and needs no copy in the results.
    study_file = Path(study) if study and Path(study).is_file() else None
    if scheduler and jobs not in (None, 1):
        raise InputError("give --jobs or --scheduler, not both")
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs must be 1 to {MAX_JOBS}, not {jobs}")
    parsed_shard = Shard(1, 1) if shard is None else Shard.parse(shard)
    if not dry_run:
        check_writable_directory(Path(options.out))

    if study == BENCHMARK_NAME:
        if protocols:
            raise InputError(f"{BENCHMARK_NAME} has frozen trials, which --protocol would change")
        plans = make_benchmark_plan(methods, verifiers, options, training_data, not scheduler)
    elif training_data is not None:
        raise InputError(f"--training-data applies only to --study {BENCHMARK_NAME}")
    elif study is not None:
        if methods or protocols or verifiers:
            raise InputError("a study names its own methods, protocols and verifiers; drop those")
        plans = make_plan(*_apply_study(load_study(study), options), is_local=not scheduler)
    elif methods and protocols:
        specs = [ExperimentSpec(methods, protocols, verifiers)]
        plans = make_plan(specs, options, is_local=not scheduler)
    else:
        raise InputError("give --method and --protocol, or --study; `bench list` shows the names")

    plan_by_job = {plan.create_job(name): plan for plan in plans for name in plan.splits.folds}
    shard_jobs = parsed_shard.select_jobs(plan_by_job)
    plan_by_job = {job: plan for job, plan in plan_by_job.items() if job in shard_jobs}
    pending = _sort_jobs([job for job in plan_by_job if job.verifiers])
    failures: dict[str, str] = {}
    if not dry_run:
        for plan in plans:
            plan.experiment.declare_version(
                [verifier.to_record(VerifierRecord) for verifier in plan.verifiers]
            )
            plugins: list[Plugin] = [plan.method.plugin, plan.splits.protocol.plugin]
            plugins += [verifier.plugin for verifier in plan.verifiers]
            write_source_snapshot(plan.experiment.directory, plugins, study_file)
        if pending:
            failures = _execute_jobs(pending, jobs, scheduler)

    def get_status(job: Job) -> str:
        if plan_by_job[job].decline_reason:
            return "declined"
        if job.title in failures:
            return "failed"
        return "to do" if dry_run and job.verifiers else "done"

    seconds = {job: plan.get_logged_seconds(job) for job, plan in plan_by_job.items()}
    if dry_run:
        finished = [job for job in plan_by_job if get_status(job) == "done"]
        with convert_system_exit():
            seconds |= estimate_seconds(pending, finished, seconds, on_cluster=bool(scheduler))
    table = pd.DataFrame(
        [
            (
                *plan.experiment.labels,
                job.output_directory.name,
                get_status(job),
                seconds[job] or estimate_default_seconds(job.fold),
            )
            for job, plan in plan_by_job.items()
        ],
        columns=["dataset", "protocol", "method", "fold", "status", "rough_seconds"],
    )
    return RunSummary(
        Path(options.out), [plan.experiment.directory for plan in plans], table, failures
    )


def _to_list(choices: Choices) -> list[PluginSpec]:
    return [choices] if isinstance(choices, str | Plugin | type) else list(choices)


def _apply_study(study: Study, options: RunOptions) -> tuple[list[ExperimentSpec], RunOptions]:
    """Return the experiments of `study`, and `options` with the study's values as defaults."""
    specs = [
        ExperimentSpec(entry.methods, entry.protocols, entry.verifiers)
        for entry in study.experiment
    ]
    return specs, replace(
        options,
        data=study.data if options.data is None else options.data,
        writers=options.writers or study.writers,
        runs=options.runs or study.runs,
        opposite_hand=options.opposite_hand or study.opposite_hand,
        keep_copies=options.keep_copies or study.keep_copies,
    )


def _sort_jobs(jobs: list[Job]) -> list[Job]:
    """Sort `jobs` by run, so that an interrupted study has a result in every table cell.

    Within a run, jobs that may share a fit are consecutive.
    """
    return list(chain(*group_by_fit(natsorted(jobs, key=lambda job: job.run_name))))


def _execute_jobs(
    jobs: list[Job], worker_count: int | None, scheduler: str | None
) -> dict[str, str]:
    """Compute and store `jobs`. Return the error message of each failed job, by its title."""
    failures = {}
    with ProgressReporter("running", 1) as reporter:
        progress = RunProgress(jobs, reporter)
        if scheduler:
            from .cluster import run_on_cluster

            outcomes = run_on_cluster(jobs, scheduler)
        else:
            outcomes = run_locally(jobs, worker_count, progress.report_progress)
        for job, outcome in outcomes:
            if isinstance(outcome, FoldResult):
                try:
                    _store_result(job, outcome)
                except InputError as error:
                    outcome = str(error)
            if isinstance(outcome, str):
                failures[job.title] = outcome
            progress.report_outcome(job, outcome)
    return failures


def _store_result(job: Job, result: FoldResult) -> None:
    job.accept_inputs(result)
    scores = []
    verifiers = [verifier.resolved for verifier in job.verifiers]
    for verifier, column, validation_eer, inputs in zip_longest(
        verifiers, result.scores, result.validation_eers, result.verifier_inputs
    ):
        threshold = verifier.plugin.get_threshold(*get_enrolment_size(job.manifest, job.fold))
        record = verifier.to_record(VerifierRecord).replace(threshold=threshold)
        if verifier.plugin.log_likelihood_ratios:
            record = record.replace(log_likelihood_ratios=True)
        if inputs:
            record = record.replace(observed_inputs=inputs)
        if not pd.isna(validation_eer):
            record = record.replace(validation_eer=validation_eer)
        scores.append((record, result.trials.assign(score=column)))
    write_fold(job.output_directory, build_split_table(job.manifest, job.fold), result.log, scores)
    if result.weights is not None:
        store_extractor(job.output_directory, job.method.resolved, result.weights, scores)
