"""Fitting `stroke-net`: train the cues, and fit their weights on held-out writers."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from bench import hardware
from bench.folds import MAX_NEGATIVES
from bench.interfaces import Context, Enrolment, FloatArray, Indices, LearningSet, score_claims

from ..stroke.extractor import StrokeExtractor
from ..stroke.verifier import Gallery, StrokeSvm
from .cues import create_cue
from .extractor import LearnedCues, StrokeNetExtractor
from .frozen import extract_frozen_features
from .fusion import Fusion
from .fusion_fit import fit_fusion
from .held_out import HeldOutWriter, ReferenceDraw, draw_references
from .preprocessing import CueInputs, Preprocessing
from .random_forgery import RandomForgeryCheck
from .training import train_cue

HELD_OUT_FRACTION, MAX_HELD_OUT = 0.2, 24  # of the learning writers
MAX_PER_KIND = 50  # genuine signatures of one writer, and as many forgeries
RANDOM_FORGERY_COUNT = 44  # per held-out writer, from the other held-out writers
MAX_IMAGES = 8000  # each takes 150 KB
EXTRACTION_FRACTION = 0.3  # approximate fraction of the fit's time spent on the frozen features


def select_eligible_writers(learning: LearningSet) -> LearningSet:
    """Keep the writers with a forgery and two genuine signatures, up to MAX_IMAGES images."""
    selected: list[int] = []
    for writer in np.unique(learning.writers).tolist():
        genuine, forged = _get_writer_rows(learning, writer)
        if len(genuine) > 1 and len(forged) and len(selected) < MAX_IMAGES:
            selected += [*genuine, *forged]
    rows = np.array(selected, np.intp)
    return LearningSet(
        learning.images.select_subset(rows), learning.writers[rows], learning.forged[rows]
    )


def _get_writer_rows(learning: LearningSet, writer: int) -> tuple[Indices, Indices]:
    """Return the genuine rows and the forged rows of `writer`."""
    rows = np.flatnonzero(learning.writers == writer)
    forged = learning.forged[rows]
    return rows[~forged][:MAX_PER_KIND], rows[forged][:MAX_PER_KIND]


class StrokeNetFitter:
    """One fit of the cues `names` on `learning`, which comes from `select_eligible_writers`."""

    def __init__(
        self, stroke: StrokeExtractor, names: Sequence[str], learning: LearningSet, context: Context
    ) -> None:
        self.stroke, self.learning, self.context = stroke, learning, context
        hardware.select(context)  # fails before the extraction if the device is unusable
        torch.manual_seed(context.seed)
        context.report_progress("reading the learning images", 0)
        self.frozen = extract_frozen_features(stroke, learning.images)
        order = np.random.default_rng(context.seed).permutation(np.unique(learning.writers))
        count = min(max(round(HELD_OUT_FRACTION * len(order)), 2), MAX_HELD_OUT)
        self.held_out, self.first_stage_writers = order[:count].tolist(), order[count:].tolist()
        self.is_held_out = np.isin(learning.writers, self.held_out)
        preprocessing = Preprocessing.fit(self.frozen, learning, np.flatnonzero(~self.is_held_out))
        self.inputs = preprocessing.prepare_inputs(self.frozen)
        cues = {name: create_cue(name, self.inputs.components.shape[1]) for name in names}
        self.learned = LearnedCues(preprocessing, cues, context)

    def fit(self, images_per_pass: float) -> StrokeNetExtractor:
        """Train the cues and fit the fusion. `images_per_pass` sets each cue's step count."""
        cues, writers = self.learned.cues, (self.first_stage_writers, self.held_out)
        # The cues' stages interleave, so each logs to a separate context, merged at the end.
        context = self.context
        cue_contexts = [Context(context.seed, context.device, context.precision) for _ in cues]
        runs = {
            name: train_cue(cue, self.inputs, self.learning, writers, images_per_pass, cue_context)
            for (name, cue), cue_context in zip(cues.items(), cue_contexts, strict=True)
        }
        self._train_stage(runs, EXTRACTION_FRACTION, 0.7)
        fusion, check = self._fit_on_held_out()
        weights = zip(cues, fusion.weights[1:], strict=True)
        self._train_stage({name: runs[name] for name, weight in weights if weight}, 0.75, 1)
        for cycle, cue_context in enumerate(cue_contexts, 1):
            for epoch in cue_context.epochs:
                context.epochs.append(epoch | {"trial": cycle})
                context.on_epoch(context.epochs[-1])
        return StrokeNetExtractor(self.stroke, self.learned, fusion, check)

    def _train_stage(self, runs: dict[str, Iterator[None]], start: float, end: float) -> None:
        """Advance each of `runs` by one stage, and report progress from `start` to `end`."""
        for index, (name, run) in enumerate(runs.items()):
            self.context.report_progress(
                f"training the cue {name}", start + (end - start) * index / len(runs)
            )
            next(run)

    def _fit_on_held_out(self) -> tuple[Fusion, RandomForgeryCheck]:
        draws = draw_references(self._compare_held_out_images(), self.context.seed)
        genuine = self.is_held_out & ~self.learning.forged
        components = self.inputs.components[genuine]
        novelty = self.learned.preprocessing.compute_novelty(self.frozen[genuine], components)
        scored = list(zip(draws, self._score_with_stroke(draws), strict=True))
        fusion = fit_fusion(scored, len(self.held_out), novelty)
        return fusion, RandomForgeryCheck.fit(list(self.learned.cues), scored)

    def _compare_held_out_images(self) -> list[HeldOutWriter]:
        """Compare each writer's genuine signatures with their images and with random forgeries."""
        learning, rng = self.learning, np.random.default_rng(self.context.seed)
        held_out = np.flatnonzero(self.is_held_out)
        inputs = CueInputs._make(array[held_out] for array in self.inputs)
        features, writers = self.learned.compute_features(inputs), []
        for writer in self.held_out:
            genuine, forged = _get_writer_rows(learning, writer)
            others = held_out[(learning.writers[held_out] != writer) & ~learning.forged[held_out]]
            by_kind = genuine, forged, rng.permutation(others)[:RANDOM_FORGERY_COUNT]
            rows = np.concatenate(by_kind)
            kinds = np.repeat(["genuine", "skilled", "random"], [len(part) for part in by_kind])
            queries = features[np.searchsorted(held_out, rows)]
            costs = self.learned.compute_costs(queries[: len(genuine)], queries)
            writers.append(HeldOutWriter(rows, kinds, costs))
        return writers

    def _score_with_stroke(self, draws: Sequence[ReferenceDraw]) -> list[FloatArray]:
        """Score each draw's queries with `stroke-svm`. The first-stage writers are negatives."""
        learning, seed = self.learning, self.context.seed
        others = np.flatnonzero(~self.is_held_out & ~learning.forged)
        enrolment = Enrolment(
            features=self.frozen["vector"][None],
            writer_ids=learning.writers + len(draws),
            references=[draw.writer.rows[draw.references] for draw in draws],
            negatives=np.random.default_rng(seed).permutation(others[:MAX_NEGATIVES]),
            images=learning.images,
            extractor=self.stroke,
            seed=seed,
        )
        queries = [draw.writer.rows[draw.queries] for draw in draws]
        scorer = Gallery(StrokeSvm(), self.stroke, enrolment).score
        return score_claims(scorer, enrolment.features, learning.images, queries)
