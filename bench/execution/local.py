"""Running folds on this machine, in the calling process or in the worker pool.

A fold's thread count depends only on the options and the machine, never on the number of folds or
their durations, so its scores are the same in any run that includes it.
"""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ..errors import WorkerLostError, format_count
from ..runtime.pool import WORKER_BYTES, limit_workers_by_memory, map_unordered
from ..runtime.resources import get_core_count, limit_threads
from .fitting import Fit
from .fold_evaluation import run_fold
from .gpu_slots import GpuSlots
from .job import FoldResult, Job, Outcome

MIN_PARALLEL_SECONDS = 20  # of remaining folds; below it, worker start-up cancels the gain
GPU_MEMORY_MARGIN = 1.5  # later folds may have a larger learning set than the first
GPU_CONTEXT_BYTES = 800_000_000  # CUDA's overhead per process, in addition to its tensors

type Outcomes = Iterator[tuple[Job, Outcome]]
type JobProgressCallback = Callable[[Job, str, float], None]


def run_locally(
    jobs: Sequence[Job], worker_count: int | None, on_progress: JobProgressCallback
) -> Outcomes:
    """Compute `jobs`, and yield each with its outcome. `worker_count` is the value of `--jobs`."""
    if worker_count is None:
        return _run_adaptively(jobs, on_progress)
    if worker_count == 1:
        return _run_in_process(jobs, on_progress)
    return _run_in_pool(jobs, worker_count, partition_count=worker_count)


def get_job_thread_count(job: Job, partition_count: int = 1) -> int:
    """Return the thread count of `job`, if the cores are divided into `partition_count` parts."""
    core_count = max(1, get_core_count() // partition_count)
    return min(core_count, job.max_threads) if job.is_process_safe else core_count


def split_pilot_jobs(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """Split `jobs` into those that share the first fit of their workload, and the others.

    The former run in the calling process. They fill the cache, and measure time and memory.
    """
    pilot_fits = set({job.workload_key: job.fit_key for job in reversed(jobs)}.values())
    pilots = [job for job in jobs if job.fit_key in pilot_fits]
    return pilots, [job for job in jobs if job.fit_key not in pilot_fits]


def plan_parallel_batches(seconds: dict[Job, float]) -> Iterator[tuple[list[Job], int]]:
    """Yield each batch of jobs that gains from the pool, with its worker count.

    `seconds` is each job's expected duration. The worker count ignores memory limits.
    """
    batches = defaultdict(list)
    for job in seconds:
        if job.is_process_safe:
            batches[job.uses_gpu, get_job_thread_count(job)].append(job)
    for (_, thread_count), batch in batches.items():
        worker_count = min(get_core_count() // thread_count, len({job.fit_key for job in batch}))
        if worker_count > 1 and sum(seconds[job] for job in batch) > MIN_PARALLEL_SECONDS:
            yield batch, worker_count


def _run_in_process(jobs: Sequence[Job], on_progress: JobProgressCallback) -> Outcomes:
    last_fit: dict[str, Fit] = {}
    for job in jobs:
        on_progress(job, "starting", 0)
        with limit_threads(get_job_thread_count(job)):
            outcome = run_fold(job, partial(on_progress, job), last_fit)
        yield job, outcome


def _run_adaptively(jobs: Sequence[Job], on_progress: JobProgressCallback) -> Outcomes:
    """Run the pilot jobs in this process, and schedule the others from their measurements."""
    import psutil

    pilots, others = split_pilot_jobs(jobs)
    pilot_seconds = defaultdict(list)
    resident_bytes, start_time = WORKER_BYTES, time.monotonic()
    for job, outcome in _run_in_process(pilots, on_progress):
        resident_bytes = max(resident_bytes, psutil.Process().memory_info().rss)
        # A workload stays in this process if its pilot failed, or used a device such as `mps`.
        if isinstance(outcome, FoldResult) and (job.uses_gpu or outcome.log.device == "cpu"):
            pilot_seconds[job.workload_key].append(time.monotonic() - start_time)
        yield job, outcome
        start_time = time.monotonic()

    mean_seconds = {key: sum(values) / len(values) for key, values in pilot_seconds.items()}
    seconds = {j: mean_seconds[j.workload_key] for j in others if j.workload_key in mean_seconds}
    pending = dict.fromkeys(others)
    for batch, worker_count in plan_parallel_batches(seconds):
        uses_gpu = batch[0].uses_gpu
        if uses_gpu:
            worker_count = min(worker_count, _get_gpu_worker_limit(batch[0].device))
        # A fold's peak memory exceeds what stays resident after it.
        worker_count = limit_workers_by_memory(worker_count, 2 * resident_bytes)
        if worker_count > 1:
            for job, outcome in (_run_on_gpu if uses_gpu else _run_in_pool)(batch, worker_count):
                del pending[job]
                yield job, outcome
    yield from _run_in_process(list(pending), on_progress)


def _run_on_gpu(jobs: Sequence[Job], worker_count: int) -> Outcomes:
    """Run `jobs` concurrently on one GPU, and yield only the successful outcomes.

    An out-of-memory GPU raises many different errors, so every failed job is retried with half the
    `worker_count`. The caller runs those that remain.
    """
    while jobs and worker_count > 1:
        failed = []
        for job, outcome in _run_in_pool(jobs, worker_count):
            if isinstance(outcome, FoldResult):
                yield job, outcome
            else:
                failed.append(job)
        jobs, worker_count = failed, worker_count // 2
        if failed:
            logging.getLogger("bench").warning(
                "%s failed on a shared GPU, possibly out of memory; retrying with %s",
                format_count(len(failed), "fold"),
                format_count(worker_count, "worker"),
            )


def _get_gpu_worker_limit(device: str) -> int:
    """Return how many workers fit on the GPU, if each needs this process's peak memory."""
    import torch

    device = "cuda" if device == "auto" else device
    peak_bytes = torch.cuda.max_memory_reserved(device)
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return int(free_bytes // (GPU_MEMORY_MARGIN * peak_bytes + GPU_CONTEXT_BYTES))


def group_by_fit(jobs: Sequence[Job]) -> list[list[Job]]:
    """Group the `jobs` that may share a fit, in order of first occurrence."""
    groups = defaultdict(list)
    for job in jobs:
        groups[job.fit_key].append(job)
    return list(groups.values())


def _run_in_pool(jobs: Sequence[Job], worker_count: int, partition_count: int = 1) -> Outcomes:
    groups = group_by_fit(jobs)
    items = [[(job, get_job_thread_count(job, partition_count)) for job in g] for g in groups]
    may_use_gpu = any(job.uses_gpu or not job.is_process_safe for job in jobs)
    assigns_gpus = partition_count > 1 and may_use_gpu and jobs[0].device in ("auto", "cuda")
    function = partial(_run_group, gpu_slots=GpuSlots.create() if assigns_gpus else None)
    cores_per_worker = max(1, get_core_count() // worker_count)
    for group_index, outcomes in map_unordered(function, items, worker_count, cores_per_worker):
        for index, job in enumerate(groups[group_index]):
            yield job, str(outcomes) if isinstance(outcomes, WorkerLostError) else outcomes[index]


def _run_group(jobs: Sequence[tuple[Job, int]], gpu_slots: GpuSlots | None) -> list[Outcome]:
    """Run `jobs`, each paired with its thread count, in a worker."""
    if gpu_slots:
        gpu_slots.assign_gpu()
    last_fit: dict[str, Fit] = {}
    outcomes = []
    for job, thread_count in jobs:
        with limit_threads(thread_count):
            outcomes.append(run_fold(job, last_fit=last_fit))
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # an idle worker must not hold GPU memory
    return outcomes
