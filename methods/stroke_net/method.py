"""The method `stroke-net`. torch is imported only when it runs."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import override

from bench.errors import InputError
from bench.interfaces import (
    Context,
    Extractor,
    GrayscaleImage,
    ImageSequence,
    LearningSet,
    Method,
    PositiveFloat,
    Rehearsal,
    StateDict,
    get_substate,
)

from ..stroke.method import Stroke

CUE_NAMES = ("drift", "parts", "pen", "shape")
MIN_IMAGES = 1200  # a smaller learning set gets as many training steps as one of this size
MIN_WRITERS = 4  # two to train the cues on, and two to fit their weights on


class StrokeNet(Method):
    """`stroke`, with four cues that are learned from other writers' forgeries."""

    process_safe = True
    forgeries = "required"
    uses_device = True
    threads = 4  # the cues are small, so further cores are better used for other folds

    drift: bool = True
    parts: bool = True
    pen: bool = True
    shape: bool = True
    effort: PositiveFloat = 1.0  # multiplies every cue's training steps
    binarise: bool = False  # discards the ink's grey values

    @property
    def _stroke(self) -> Stroke:
        return Stroke(binarise=self.binarise)

    @property
    def _cue_names(self) -> list[str]:
        return [name for name in CUE_NAMES if getattr(self, name)]

    def _get_images_per_pass(self, image_count: int) -> float:
        return self.effort * max(image_count, MIN_IMAGES)

    @override
    def check(self) -> None:
        if not self._cue_names:
            raise InputError("stroke-net without any of its cues is stroke; use that")

    @override
    def side_files(self) -> Iterable[Path]:
        return self._stroke.side_files()

    @override
    def describe_pretraining(self) -> str:
        return self._stroke.describe_pretraining()

    @override
    def declines(self, unseen_writers: bool, has_forgeries: bool) -> str | None:
        reason = super().declines(unseen_writers, has_forgeries)
        return reason and f"{reason}; use stroke"

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        from . import fitting

        eligible = fitting.select_eligible_writers(learning)
        if (count := len(set(eligible.writers))) < MIN_WRITERS:
            raise InputError(
                f"stroke-net needs {MIN_WRITERS} learning writers with a forgery and two genuine "
                f"signatures each, and has {count}; use stroke"
            )
        stroke = self._stroke.fit(learning, _make_cpu_context(context))
        fitter = fitting.StrokeNetFitter(stroke, self._cue_names, eligible, context)
        return fitter.fit(self._get_images_per_pass(len(eligible.writers)))

    @override
    def restore(self, state: StateDict, context: Context) -> Extractor:
        from .extractor import StrokeNetExtractor

        stroke = self._stroke.restore(get_substate(state, "resnet"), _make_cpu_context(context))
        return StrokeNetExtractor.from_state(stroke, self._cue_names, state, context)

    @override
    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal:
        """Time `analyse_image`: on a CPU, training takes about as long per image."""
        stroke = self._stroke.fit(sample, _make_cpu_context(context))
        started = time.perf_counter()
        for image in sample.images:
            stroke.analyse_image(image)
        seconds_per_image = (time.perf_counter() - started) / max(len(sample.images), 1)
        return Rehearsal(stroke, lambda size: seconds_per_image * self._get_images_per_pass(size))

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        return self._stroke.preview_inputs(images)

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("stroke-fusion",)


def _make_cpu_context(context: Context) -> Context:
    """Make the frozen ResNet's context. It runs on the CPU, where bfloat16 may be slow."""
    return Context(precision="float32" if context.precision == "float32" else "auto")
