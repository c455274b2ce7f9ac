"""`bench verify`: enrol a writer from a few scans, and verify queries."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from ..data.duplicates.pairwise import NormalisedInk, find_duplicate_originals
from ..data.images import Images
from ..errors import InputError, convert_system_exit, format_count, format_list
from ..interfaces import Context, Differences
from ..model_format.operating_point import MAX_REFERENCES, OperatingPoint
from ..plugins.calls import FeatureBatch, check_hardware
from ..plugins.saved_model import SavedModel
from ..preprocessing.stage import Page
from ..registration.scan import Registration
from ..registration.template import Template
from ..runtime import cache
from ..runtime.pool import thread_map
from .built_in import open_model
from .domain_shift import find_shifted_traits
from .enroller import Enroller
from .input_files import (
    Paths,
    SignatureReader,
    check_signatures,
    list_image_files,
    list_reference_files,
)
from .negative_filtering import compute_similarities, get_group_mask, has_outlier
from .reference_selection import ReferenceSelector
from .thresholds import compute_operating_points, get_min_forgery_count
from .verdicts import DecisionRule, Position, Verification

MAX_RANDOM_FORGERIES = 20  # negatives that are scored against each candidate reference


class Model:
    """A model that stays loaded, to enrol any number of writers.

    Args:
        directory: What `train` or `calibrate` wrote. Default: the built-in rule.
        device: `auto`, which selects CUDA if available, or `cpu`, `cuda:1` and so on.
        method: The Python file of the model's method, if that is not installed.
        far: The percentage of skilled forgeries to accept. Default: the model's thresholds.
    """

    def __init__(
        self,
        directory: str | Path | None = None,
        device: str = "auto",
        method: str | Path | None = None,
        far: float | None = None,
    ) -> None:
        self.saved, self._device = open_model(directory, method), device
        self.operating = _load_operating_points(self.saved, far)
        self.reader = SignatureReader.from_definition(self.saved.metadata.definition)
        check_hardware(device, "auto")

    @cached_property
    def enroller(self) -> Enroller:
        """The fitted method, loaded lazily so that errors in the input files are reported first."""
        return Enroller.from_model(self.saved, Context(device=self._device))

    @convert_system_exit()
    def enrol(self, references: Paths) -> Signer:
        """Enrol the writer of `references`: genuine scans, as image files or directories."""
        paths, exclusions = list_reference_files(references)
        results, template = self.reader.read_references(paths)
        signatures = dict(zip(paths, check_signatures(paths, results), strict=True))
        return Signer(self, signatures, template, exclusions)


class Signer:
    """A writer who is enrolled in `model` from `signatures`. Nothing derived from them is cached.

    Queries are registered to `template`. `exclusions` has the reason for each reference path that
    was already excluded.
    """

    @cache.disable_cache()
    def __init__(
        self,
        model: Model,
        signatures: dict[str, Registration],
        template: Template | None,
        exclusions: dict[str, str],
    ) -> None:
        self._model, self._template = model, template
        pages = {path: signature.page for path, signature in signatures.items()}
        images = [page.image for page in pages.values()]
        self._strokes = dict(zip(pages, thread_map(NormalisedInk.from_image, images), strict=True))
        with ThreadPoolExecutor(1) as executor:  # overlaps with loading the model
            copy_search = executor.submit(find_duplicate_originals, self._strokes)
            unscaled = Images.of(images)
            self._sizing = model.saved.sizing.fit_to_references(unscaled)
            batch = model.enroller.extract_batch(unscaled.with_transform(self._sizing))
        copies = {copy: f"a copy of {first}" for copy, first in copy_search.result().items()}
        paths = [path for path in pages if path not in copies]
        candidates = batch.select_rows(np.flatnonzero([path not in copies for path in pages]))

        with threadpool_limits(1, "blas"):  # the thread pools of NumPy and SciPy would contend
            enroller, selector = _filter_negatives(model, candidates)
        measured_count = len(model.operating)
        max_count = measured_count if model.saved.metadata.uses_legacy_enrolment else MAX_REFERENCES
        selected, inconsistent, redundant, has_consensus = selector.select_references(
            candidates, max_count
        )
        self._signer_count = 1 if has_consensus else len(selected)
        # A ratio can be weakened, and a threshold cannot. Two references show no variability.
        if not has_consensus and (model.operating[0].reject_below is None or len(paths) == 2):
            raise InputError(
                f"the {format_count(len(paths), 'reference')} do not agree on one signature "
                f"({format_list(paths)}); check that all are this person's, or add more"
            )
        self.references = [paths[index] for index in selected]
        self._positions = {
            path: Position(box=signature.page.box, rotation=signature.rotation)
            for path, signature in signatures.items()
            if signature.is_searched
        }
        self.why_unused = exclusions | copies
        self.why_unused |= {
            paths[n]: "it disagrees with the other references" for n in inconsistent
        }
        self.why_unused |= {paths[n]: _explain_reference_limit(max_count) for n in redundant}

        self._point = model.operating[min(len(selected), measured_count) - 1]
        subsets = [selected]
        if len(selected) > measured_count:
            by_hash = sorted(selected, key=candidates.images.get_hashes().__getitem__)
            subsets = _make_cyclic_windows(by_hash, measured_count)
        self._enrolments = [enroller.enrol_writers(candidates, [np.array(s)]) for s in subsets]
        self._images = [pages[path].image for path in self.references]
        baseline = model.saved.arrays.traits
        self._shifted_traits = find_shifted_traits(baseline, self._images) if baseline else None

    @convert_system_exit()
    def verify(self, queries: Paths, box: Sequence[int] | None = None) -> Verification:
        """Verify `queries`, image files or directories, against this writer's references.

        If `box` gives X, Y, width and height in pixels, only that region of each query is read.
        """
        paths = list_image_files(queries, "query")
        results = self._model.reader.read_queries(paths, self._template, box)
        return self.verify_signatures(paths, check_signatures(paths, results))

    @cache.disable_cache()
    def verify_signatures(
        self, paths: list[str], signatures: list[Registration], check_rejected_copies: bool = True
    ) -> Verification:
        """Verify `signatures`, which were read from `paths`.

        If `check_rejected_copies` is false, the copy search skips the queries that their score
        already rejects.
        """
        pages, rows = [each.page for each in signatures], np.arange(len(signatures))
        # Idle BLAS threads of NumPy would spin on the cores that torch needs.
        with threadpool_limits(1, "blas"):
            images = Images.of(page.image for page in pages).with_transform(self._sizing)
            batch = self._model.enroller.extract_batch(images)
            by_subset = [
                each.score_trials(batch, np.zeros_like(rows), rows) for each in self._enrolments
            ]
        scores = np.mean(by_subset, axis=0).tolist()

        def find_copied_reference(row: int) -> str | None:
            if not check_rejected_copies and self._point.is_rejected(scores[row]):
                return None
            query = NormalisedInk.from_image(pages[row].image)
            return next(
                (path for path, ink in self._strokes.items() if query.is_duplicate_of(ink)), None
            )

        copies = thread_map(find_copied_reference, rows.tolist())
        rates = self._model.saved.metadata.rates
        rule = DecisionRule(
            self._point, rates.random_forgery_score, self._shifted_traits or [], self._signer_count
        )
        return Verification(
            queries=[
                rule.make_verdict(*query)
                for query in zip(paths, signatures, scores, copies, strict=True)
            ],
            references=self.references,
            unused_references=list(self.why_unused),
            why_unused=self.why_unused,
            registered_references=self._positions,
            familiar=None if self._shifted_traits is None else not self._shifted_traits,
            operating=self._point,
            dataset=rates.dataset.label,
            synthetic=rates.dataset.is_synthetic,
        )

    @cache.disable_cache()
    def find_differences(self, page: Page) -> Differences:
        """Locate where the query in `page` differs from the nearest reference."""
        references = Images.of(self._images).with_transform(self._sizing)
        try:
            return self._model.enroller.extractor.differences(references, self._sizing(page.image))
        except NotImplementedError:
            label = self._model.saved.metadata.definition.method.label
            raise InputError(f"a model of {label} cannot show why; drop --why") from None


def _load_operating_points(model: SavedModel, far: float | None) -> list[OperatingPoint]:
    """Return the stored points of `model`, or those that accept `far` percent of forgeries."""
    metadata = model.metadata
    if far is None:
        return metadata.rates.operating_points
    if trials := model.arrays.trials:
        return compute_operating_points(trials, far)
    if metadata.uses_legacy_enrolment:
        cause = f"{model.folder} is too old to store the held-out scores that --far needs"
    else:
        cause = "the built-in rule's rates differ between collections, so it does not support --far"
    raise InputError(
        f"{cause}. Run `bench calibrate` on your own data, with at least "
        f"{get_min_forgery_count(far):,} skilled forgeries, and pass the result as --model"
    )


def _filter_negatives(model: Model, candidates: FeatureBatch) -> tuple[Enroller, ReferenceSelector]:
    """Return an enroller without negatives by the writer of `candidates`, and their selector."""
    enroller, writers = model.enroller, model.enroller.negative_writers
    point, rates = model.operating[0], model.saved.metadata.rates
    levels = point.threshold, rates.random_forgery_score, point.reject_below
    if not len(writers):
        return enroller, ReferenceSelector(enroller, enroller.negatives, *levels)
    rows = np.arange(len(candidates.images))
    (similarities,) = compute_similarities(enroller, candidates, [rows])
    nearest = int(similarities.argmax())
    if model.saved.metadata.uses_legacy_enrolment:
        # The thresholds were set with all negatives, so drop as few as possible.
        if has_outlier(similarities, model.operating[: len(rows)][-1].threshold):
            enroller = enroller.drop_negatives(writers == nearest)
        mask = enroller.negative_writers < (2 if enroller.negative_writers.max() >= 4 else 1)
        forgeries = enroller.negatives[:, mask]
        return enroller, ReferenceSelector(enroller.drop_negatives(mask), forgeries, *levels)
    mask = get_group_mask(enroller, nearest)
    filtered = enroller.drop_negatives(mask)
    forgery_rows = np.flatnonzero(mask & (writers != nearest))[:MAX_RANDOM_FORGERIES]
    forgeries = enroller.negatives[:, forgery_rows]
    return filtered, ReferenceSelector(filtered, forgeries, *levels)


def _make_cyclic_windows(rows: list[int], size: int) -> list[list[int]]:
    """Return subsets of length `size`, in which each of `rows` occurs equally often.

    A model has no threshold above the reference count that its data could measure. The mean score
    over these subsets uses all references, and has the measured scale.
    """
    return [(rows + rows)[start : start + size] for start in range(len(rows))]


def _explain_reference_limit(max_count: int) -> str:
    if max_count == MAX_REFERENCES:
        return f"at most {max_count} are used, and the others cover it"
    return (
        f"this model's data had too few signatures per person to measure more than {max_count} "
        "references; train or calibrate it again to use them all"
    )
