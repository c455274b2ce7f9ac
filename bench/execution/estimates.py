"""Runtime estimates of the missing folds, for `--dry-run`.

Each method is timed on a sample of the dataset's images. Only its epoch count and the time of its
verifiers are assumed.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..data.images import Images
from ..folds import Fold
from ..hashing.input_tracking import declares_all_inputs
from ..interfaces import Context, Extractor, Rehearsal
from ..plugins.seeding import seed_global_generators
from ..runtime import cache
from ..runtime.resources import get_core_count
from ..splitting.sampling import build_learning_set, build_trial_list, get_test_rows
from .fold_evaluation import THROUGHPUT_SAMPLE_SIZE
from .job import Job
from .local import plan_parallel_batches, split_pilot_jobs

LEARNING_SAMPLE_SIZE, QUERY_SAMPLE_SIZE = 32, 16  # images
FOLD_OVERHEAD_SECONDS = 0.2  # to check the plugins, store the scores and compute the metrics
# Assumed where nothing is measured: for each verifier, and for a method without `rehearse`.
WRITERS_PER_SECOND, TRIALS_PER_SECOND, IMAGES_PER_SECOND = 250, 50_000, 200


@dataclass(frozen=True)
class _Profile:
    """A method's measured speed on one dataset."""

    rehearsal: Rehearsal
    cold_seconds: float  # per image, on a cache miss
    warm_seconds: float  # per image, with a full cache

    def estimate_method_seconds(self, job: Job, uncached_count: int) -> tuple[float, float]:
        """Return the time to fill the cache, which uses all cores, and the remaining time."""
        image_count = sum(len(get_test_rows(f)) for f in (job.fold, job.fold.validation) if f)
        if job.measures_throughput:
            uncached_count = max(uncached_count, min(THROUGHPUT_SAMPLE_SIZE, len(job.fold.queries)))
        return (
            uncached_count * max(self.cold_seconds - self.warm_seconds, 0),
            self.rehearsal.fit_seconds(len(job.fold.learn)) + image_count * self.warm_seconds,
        )


def estimate_default_seconds(fold: Fold) -> float:
    """Estimate a method's time on `fold`, if neither a rehearsal nor a log is available."""
    return len(get_test_rows(fold)) / IMAGES_PER_SECOND


def estimate_seconds(
    jobs: Sequence[Job],
    finished: Sequence[Job],
    logged_seconds: Mapping[Job, float | None],
    on_cluster: bool,
) -> dict[Job, float]:
    """Estimate the wall time that each of the `jobs` adds to the run.

    Args:
        jobs: The missing folds, in execution order.
        finished: The stored folds, whose images are assumed to be cached.
        logged_seconds: For each job, the mean time of comparable stored folds, or None.
        on_cluster: Logs then have priority, rehearsals run on this machine's CPU, and no
            parallelism across folds is assumed.
    """
    cached_hashes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for job in finished:
        cached_hashes[job.workload_key] |= _get_image_hashes(job)
    profiles: dict[tuple[str, str], _Profile | None] = {}
    cache_seconds, seconds = dict.fromkeys(jobs, 0.0), {}
    for job in jobs:
        key, logged = job.workload_key, logged_seconds[job]
        uncached = _get_image_hashes(job) - cached_hashes[key]
        cached_hashes[key] |= uncached
        prefer_log = on_cluster and logged is not None
        if key not in profiles and not prefer_log:
            profiles[key] = _measure_profile(job, on_cluster)
        if not prefer_log and (profile := profiles[key]):
            cache_seconds[job], method_seconds = profile.estimate_method_seconds(job, len(uncached))
            seconds[job] = method_seconds + _estimate_verifier_seconds(job)
        else:
            seconds[job] = logged or (
                estimate_default_seconds(job.fold) + _estimate_verifier_seconds(job)
            )
        seconds[job] += FOLD_OVERHEAD_SECONDS

    others = [] if on_cluster else split_pilot_jobs(jobs)[1]
    for batch, worker_count in plan_parallel_batches({job: seconds[job] for job in others}):
        for job in batch:
            seconds[job] /= worker_count
    return {job: cache_seconds[job] + seconds[job] for job in jobs}


def _get_image_hashes(job: Job) -> set[str]:
    return set(job.manifest.loc[[*job.fold.learn, *get_test_rows(job.fold)], "hash"])


def _estimate_verifier_seconds(job: Job) -> float:
    writer_count = job.manifest.loc[list(job.fold.references), "writer"].nunique()
    trial_count = len(build_trial_list(job.manifest, job.fold))
    seconds = writer_count / WRITERS_PER_SECOND + trial_count / TRIALS_PER_SECOND
    return len(job.verifiers) * seconds


def _measure_profile(job: Job, on_cpu: bool) -> _Profile | None:
    method = job.method.load_plugin()
    context = Context(job.seed, "cpu") if on_cpu else Context(job.seed, job.device, job.precision)
    rows = job.manifest.loc[_sample_rows(job.fold.learn, LEARNING_SAMPLE_SIZE, run_length=4)]
    with seed_global_generators(job.seed):
        rehearsal = method.rehearse(build_learning_set(rows, job.get_images(rows)), context)
    if rehearsal is None:
        return None
    queries = job.get_images(job.manifest.loc[_sample_rows(job.fold.queries, QUERY_SAMPLE_SIZE)])
    queries = method.prepare_inputs(queries)
    rehearsal.extractor.extract(queries)  # imports libraries and fills the cache
    warm_seconds, _ = _measure_extraction(rehearsal.extractor, queries)
    if not (declares_all_inputs(method) or method.learns_from_data):
        # Each call recomputes a few probe images, however many cached images it has.
        call_seconds, _ = _measure_extraction(rehearsal.extractor, queries.select_subset([0]))
        warm_seconds = max(warm_seconds - call_seconds / len(queries), 0)
    with cache.disable_cache():
        _, cpu_seconds = _measure_extraction(rehearsal.extractor, queries)
    # The sample is extracted in this process, but a run distributes its images over all cores.
    return _Profile(rehearsal, cpu_seconds / get_core_count(), warm_seconds)


def _sample_rows(rows: Sequence[int], count: int, run_length: int = 1) -> list[int]:
    """Return about `count` of the `rows`, in evenly spaced runs of `run_length`."""
    step = max(run_length, len(rows) * run_length // count)
    return [row for start in range(0, len(rows), step) for row in rows[start : start + run_length]]


def _measure_extraction(extractor: Extractor, images: Images) -> tuple[float, float]:
    """Return the wall time and the CPU time per image, in seconds."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    extractor.extract(images)
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    return wall_seconds / len(images), cpu_seconds / len(images)
