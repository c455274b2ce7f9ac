"""Evaluating one fold: fit, extract, enrol and score. It reads images and writes no result."""

import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..data.corrupted_pages import CorruptedPageTransform
from ..data.images import Images
from ..errors import DISK_FULL_ERRNOS, InputError, convert_system_exit
from ..folds import Fold
from ..hashing.input_tracking import track_inputs
from ..interfaces import Context, Extractor, FloatArray
from ..plugins.calls import EnrolledVerifier, FeatureBatch, enrol_verifiers, extract_feature_batch
from ..plugins.seeding import seed_global_generators
from ..results.records import FoldLog
from ..runtime import cache
from ..runtime.resources import get_thread_count
from ..splitting.sampling import (
    build_trial_list,
    get_writer_indices,
    select_trial_columns,
    shuffle_negatives,
)
from ..stats.metrics import compute_primary_eer
from .fitting import Fit, load_or_fit
from .job import FoldResult, Job, Outcome, ProgressCallback

BLOCK_SIZE = 2048  # images whose features are in memory at once
THROUGHPUT_SAMPLE_SIZE = 128  # queries extracted without the cache, if `Job.measures_throughput`
FIT_PROGRESS_FRACTION = 0.9  # of the fold's progress bar, if the fit reports progress


def run_fold(
    job: Job,
    on_progress: ProgressCallback = lambda text, fraction: None,
    last_fit: dict[str, Fit] | None = None,
) -> Outcome:
    """Compute `job`, and report its progress to `on_progress`. A failure is returned, not raised.

    Only a full disk raises an error, OSError.
    Pass the same `last_fit` to consecutive jobs, so that they can share a fit.
    """
    try:
        with convert_system_exit():
            evaluator = _FoldEvaluator(job, on_progress)
            return evaluator.compute_result({} if last_fit is None else last_fit)
    except InputError as error:
        return str(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            # Raised, since the other folds would train and then fail in the same way.
            location = error.filename or tempfile.gettempdir()
            raise OSError(error.errno, f"{error.strerror} in {location}") from None
        return traceback.format_exc()


class _Gallery(NamedTuple):
    rows: pd.Index  # manifest rows of the references, and then of the other negatives
    batch: FeatureBatch  # the images and features of `rows`
    scorers: list[EnrolledVerifier]  # one per verifier


class _FoldEvaluator:
    def __init__(self, job: Job, on_progress: ProgressCallback) -> None:
        self.job, self.on_progress = job, on_progress
        self.method, self.verifiers = job.load_plugins()
        self.seconds = {"extract": 0.0, "verify": 0.0}
        self.images_per_second: float | None = None
        self.rejected_query_count = 0
        self.fit_fraction = 0.0
        self.enrolled: list[EnrolledVerifier] = []  # of the last evaluation

    def compute_result(self, last_fit: dict[str, Fit]) -> FoldResult:
        job = self.job
        name = "/".join(job.output_directory.parts[-2:])
        context = Context(job.seed, job.device, job.precision, self._report_fit_progress, fold=name)
        with track_inputs(self.method, is_isolated=True) as scope:
            fit, validation_eers = load_or_fit(self.method, job, context, last_fit), []
            if job.fold.validation:
                trials, scores = self._evaluate_fold(fit.extractor, job.fold.validation)
                validation_eers = [
                    compute_primary_eer(trials.assign(score=column)) for column in scores
                ]
            trials, scores = self._evaluate_fold(fit.extractor, job.fold)
        # These fail the fold if a plugin's code, files or features changed during it.
        job.load_plugins()
        method_inputs = job.method.version.record_inputs(self.method, scope.collect_inputs())
        verifier_inputs = [
            verifier.version.record_inputs(enrolled.verifier, enrolled.inputs)
            for verifier, enrolled in zip(job.verifiers, self.enrolled, strict=True)
        ]
        weights = fit.extractor.state() if job.keep_weights else None
        log = self._build_log(fit)
        if method_inputs:
            log = log.replace(observed_inputs=method_inputs)
        return FoldResult(
            select_trial_columns(trials), scores, log, validation_eers, weights, verifier_inputs
        )

    def _evaluate_fold(
        self, extractor: Extractor, fold: Fold
    ) -> tuple[pd.DataFrame, list[FloatArray]]:
        self.on_progress("enrolling", self.fit_fraction)
        trials = build_trial_list(self.job.manifest, fold)
        with seed_global_generators(self.job.seed):
            gallery = self._enrol_writers(extractor, fold)
            self.enrolled = gallery.scorers
            return trials, self._score_trials(extractor, fold, gallery, trials)

    def _report_fit_progress(self, text: str, fraction: float) -> None:
        self.fit_fraction = FIT_PROGRESS_FRACTION
        self.on_progress(text, fraction * self.fit_fraction)

    @contextmanager
    def _measure_stage(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start_time

    def _enrol_writers(self, extractor: Extractor, fold: Fold) -> _Gallery:
        job = self.job
        rows = job.manifest.loc[list(dict.fromkeys([*fold.references, *fold.negatives]))]
        with self._measure_stage("extract"):
            images = self.method.prepare_inputs(job.get_images(rows))
            batch = _extract_to_memmap(extractor, images, self.method.members())
        owners, count = get_writer_indices(rows), len(set(fold.references))
        if fold.pairs:
            owners = np.concatenate([np.arange(count), count + get_writer_indices(rows[count:])])
        negatives = rows.index.get_indexer(
            pd.Index(shuffle_negatives(job.manifest, fold, job.seed))
        )
        with self._measure_stage("verify"):
            scorers = enrol_verifiers(
                self.verifiers, extractor, batch, owners, count, negatives, job.seed
            )
        return _Gallery(rows.index, batch, scorers)

    def _score_trials(
        self, extractor: Extractor, fold: Fold, gallery: _Gallery, trials: pd.DataFrame
    ) -> list[FloatArray]:
        """Extract each query once, in blocks, and score all trials of a block together."""
        manifest = self.job.manifest
        writers = pd.Index(manifest.loc[list(fold.references), "writer"].unique())
        # Sort by writer, so that a block has few writers; then by hash, which hides the label.
        queries = manifest.loc[list(fold.queries)]
        queries = queries.assign(owner=writers.get_indexer(pd.Index(queries["writer"])))
        queries = queries.sort_values(["owner", "hash"])

        if fold.pairs:
            claimed = gallery.rows.get_indexer(pd.Index(trials["reference_row"]))
        else:
            claimed = writers.get_indexer(pd.Index(trials["writer"]))
        query_indices = queries.index.get_indexer(pd.Index(trials["row"]))
        order, count = np.lexsort((claimed, query_indices)), len(queries)
        edges = [0, *range(min(THROUGHPUT_SAMPLE_SIZE, count), count, BLOCK_SIZE), count]
        trials_per_block = np.split(order, np.searchsorted(query_indices[order], edges[1:-1]))

        scores: list[FloatArray] = [np.empty(len(trials)) for _ in gallery.scorers]
        rejected = self._find_rejected_queries(queries)[query_indices]
        for (start, stop), block_trials in zip(pairwise(edges), trials_per_block, strict=True):
            fraction = self.fit_fraction + (1 - self.fit_fraction) * start / count
            self.on_progress(f"scoring {stop:,} of {count:,}", fraction)
            timed = start == 0 and self.job.measures_throughput and fold is self.job.fold
            block = self._extract_block(extractor, queries.iloc[start:stop], gallery, timed)
            with self._measure_stage("verify"):
                for scorer, column in zip(gallery.scorers, scores, strict=True):
                    column[block_trials] = scorer.score_trials(
                        block, claimed[block_trials], query_indices[block_trials] - start
                    )
        for column in scores:  # a rejected page scores below every other trial
            column[rejected] = min(float(column.min()), 0) - 1
        return scores

    def _find_rejected_queries(self, queries: pd.DataFrame) -> NDArray[np.bool_]:
        """Return a mask of the `queries` that the page stage rejects after their corruption."""
        if not self.job.fold.corruption:
            return np.zeros(len(queries), bool)
        self.on_progress("corrupting the queries", self.fit_fraction)
        rejected = self.job.get_images(queries).map(
            CorruptedPageTransform(self.job.fold.corruption).is_rejected
        )
        self.rejected_query_count = int(rejected.sum())
        return rejected

    def _extract_block(
        self, extractor: Extractor, rows: pd.DataFrame, gallery: _Gallery, timed: bool
    ) -> FeatureBatch:
        """Extract the queries in `rows`, reusing the features of those that are in `gallery`."""
        gallery_indices = gallery.rows.get_indexer(rows.index)
        is_new = gallery_indices < 0  # under `pairs`, genuine queries are references too
        if is_new.all():
            return self._extract_queries(extractor, rows, timed)
        block = gallery.batch.select_rows(gallery_indices[~is_new])
        if is_new.any():
            block += self._extract_queries(extractor, rows[is_new], timed)
        return block.select_rows(np.argsort(np.argsort(is_new, kind="stable")))

    def _extract_queries(
        self, extractor: Extractor, rows: pd.DataFrame, timed: bool
    ) -> FeatureBatch:
        previous_seconds, images = self.seconds["extract"], self.job.get_images(rows)
        if self.job.fold.corruption:
            images = images.with_transform(CorruptedPageTransform(self.job.fold.corruption))
        images = self.method.prepare_inputs(images)
        cache_scope = cache.restrict_access(cache.Access.WRITE) if timed else nullcontext()
        with self._measure_stage("extract"), cache_scope:
            block = extract_feature_batch(extractor, images, self.method.members())
        if timed:
            self.images_per_second = len(rows) / (self.seconds["extract"] - previous_seconds)
        return block

    def _build_log(self, fit: Fit) -> FoldLog:
        return fit.log.replace(
            seconds=fit.log.seconds | self.seconds,
            images_per_second=self.images_per_second,
            parameter_count=fit.extractor.parameter_count(),
            invalid_query_count=self.rejected_query_count,
            thread_count=get_thread_count(),
        )


def _extract_to_memmap(extractor: Extractor, images: Images, member_count: int) -> FeatureBatch:
    """Extract features into a memory-mapped file, since GPDS's references take 2 GB under MLSE."""
    with tempfile.TemporaryFile() as file:
        for block in images.iter_blocks(BLOCK_SIZE):
            by_image = extract_feature_batch(extractor, block, member_count).features.transpose(
                1, 0, 2
            )
            file.write(by_image.tobytes())
        file.flush()
        mapped = np.asarray(np.memmap(file, np.float32, "r"))
    return FeatureBatch(images, mapped.reshape(len(images), member_count, -1).transpose(1, 0, 2))
