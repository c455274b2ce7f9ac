"""`bench train`: fit a method, set its thresholds on held-out writers, and save it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .. import defaults
from ..data.catalogue import DataSpec
from ..data.dataset import Dataset, load_dataset
from ..data.duplicates.search import compute_sketches
from ..data.inspection import open_images
from ..data.size_normalisation import (
    FixedRadiusNormaliser,
    ResolutionNormaliser,
    fit_size_normaliser,
)
from ..errors import InputError, convert_system_exit
from ..folds import Writer, get_first_genuine_rows, make_unseen_writer_fold
from ..interfaces import Context, Method, Verifier, group_indices
from ..io import files
from ..model_format.schema import HeldOutScores, ModelDefinition, PluginReference
from ..plugins import registry
from ..plugins.calls import can_restore, check_hardware, fit_method
from ..runtime.progress import ProgressReporter
from ..splitting.sampling import (
    build_learning_set,
    filter_learning_rows,
    get_writer_indices,
    shuffle_writers,
)
from .enroller import Enroller
from .held_out import HeldOutGroup, count_forgeries, extract_writers, load_resized, score_held_out
from .negative_filtering import (
    SAMPLES_PER_WRITER,
    compute_similarities,
    get_group_count,
    get_group_mask,
)
from .persistence import Trained, make_plugin_reference, save_model
from .thresholds import check_far

GENUINE_PER_WRITER = 10  # learning signatures, as under `wi`
GENUINE_PER_FORGED_WRITER = 25  # and as many forgeries, for a method that requires them
TARGET_NEGATIVE_COUNT = 500
HELD_OUT_FRACTION, MAX_HELD_OUT = 0.3, 30
# With fewer held-out genuine signatures, a threshold is mostly noise. If the method has learned
# nothing, the writers of the negatives are then scored too.
MIN_HELD_OUT_GENUINE = 60
MIN_FORGED_WRITERS = 40  # learning writers from which learning on forgeries was measured to help


class _ModelPlugins(NamedTuple):
    method: Method
    verifier: Verifier
    method_reference: PluginReference
    verifier_reference: PluginReference


@convert_system_exit()
def train(
    method: str | None = None,
    data: DataSpec = None,
    out: str | Path = "model",
    verifier: str | None = None,
    writers: str | None = None,
    seed: int = 0,
    device: str = "auto",
    skip_bad: bool = False,
    pattern: str | None = None,
    far: float | None = None,
) -> Trained:
    """Fit a method, and save it as a model for `verify`.

    Args:
        method: An installed method or a Python file. Default: the best built-in one for `data`.
        data: A directory of scans, a manifest or a sigver archive. Default: the synthetic set.
        out: A new directory for the model.
        verifier: The selector of an installed verifier. Default: the method's first.
        writers: The writers to use, as in `1-57` or `3,8,alice`.
        seed: Seeds the selection of held-out writers and the training.
        device: `auto`, which selects CUDA if available, or `cpu`, `cuda:1` and so on.
        skip_bad: Skip unusable files instead of raising InputError.
        pattern: The pattern of the image paths, as in `{writer}/{kind}_{n}.png`.
        far: The percentage of skilled forgeries to accept. Default: equal to the FRR.
    """
    out = files.check_output_directory(Path(out))
    check_hardware(device, "auto")
    plugins = _resolve_plugins(method or defaults.TRAIN_METHOD, verifier)

    dataset = load_dataset(data, writers, skip_bad, pattern=pattern)
    all_writers = select_usable_writers(dataset, seed)
    held_out_count = min(max(round(HELD_OUT_FRACTION * len(all_writers)), 2), MAX_HELD_OUT)
    held_out, learning_writers = all_writers[:held_out_count], all_writers[held_out_count:]
    if far is not None:
        check_far(far, count_forgeries(held_out))
    forged_writer_count = sum(bool(writer.skilled) for writer in learning_writers)
    if not (method or verifier) and forged_writer_count >= MIN_FORGED_WRITERS:
        plugins = _resolve_plugins(defaults.TRAIN_METHOD_WITH_FORGERIES, None)
    check_hardware(device, "auto", plugins.method.uses_device)
    learning_rows = _select_learning_rows(dataset.manifest, learning_writers, plugins.method)
    if reason := plugins.method.declines(True, bool((learning_rows["kind"] != "genuine").any())):
        raise InputError(f"{plugins.method_reference.label} {reason}")

    negatives = select_negative_rows(dataset, learning_writers)
    negative_writers = get_writer_indices(negatives)
    sizing, ink_radius = fit_size_normaliser(
        open_images(negatives, dataset.source), negative_writers
    )
    with ProgressReporter("fitting", 1) as progress:
        context = Context(
            seed, device, report_progress=lambda text, fraction: progress.update(fraction, text)
        )
        images = open_images(learning_rows, dataset.source).with_transform(sizing)
        learning = build_learning_set(learning_rows, images)
        extractor = fit_method(plugins.method, learning, context)
    no_negatives = np.empty((plugins.method.members(), 0, 0), np.float32), np.empty(0, np.intp)
    enroller = Enroller(sizing, extractor, plugins.verifier, *no_negatives, seed)
    enroller = enroller.with_negatives(load_resized(dataset, negatives, enroller), negative_writers)
    extra_writers = []
    if (
        sum(len(w.genuine) for w in held_out) < MIN_HELD_OUT_GENUINE
        and not plugins.method.learns_from_data
    ):
        extra_writers = learning_writers[: negative_writers.max() + 1]
    trials = _score_writers(dataset, held_out, extra_writers, enroller)

    names, manifest = sorted(writer.name for writer in learning_writers), dataset.manifest
    definition = ModelDefinition(
        method=plugins.method_reference,
        verifier=plugins.verifier_reference,
        seed=seed,
        ink_radius=ink_radius,
        normalises_size=isinstance(sizing, FixedRadiusNormaliser),
        typical_scale=sizing.training_scale if isinstance(sizing, ResolutionNormaliser) else None,
        learned_writers=tuple(names),
        learned_image_hashes=tuple(learning_rows["hash"]),
        writer_image_hashes=tuple(manifest["hash"][manifest["writer"].isin(names)]),
    )
    learned = None
    if dataset.image_metadata is not None:
        learned = compute_sketches(dataset.image_metadata["thumbnail"][learning_rows.index])
    return save_model(out, definition, enroller, dataset, all_writers, trials, far, learned)


def _score_writers(
    dataset: Dataset, held_out: list[Writer], extra_writers: list[Writer], enroller: Enroller
) -> HeldOutScores:
    """Score each writer without the negatives that `verify` would exclude for that writer.

    `extra_writers` is empty, or lists the writers of the negatives in order to score them too.
    """
    writers = held_out + extra_writers
    batch, rows = extract_writers(dataset, writers, enroller)
    if not len(enroller.negative_writers):
        return score_held_out([HeldOutGroup(writers, writers, enroller)], batch, rows)
    reference_sets = [rows.get_indexer(pd.Index(w.genuine[:SAMPLES_PER_WRITER])) for w in held_out]
    similarities = compute_similarities(enroller, batch, reference_sets)
    nearest = np.append(similarities.argmax(axis=1), np.arange(len(extra_writers)))
    by_group = []
    for group, members in group_indices(nearest % get_group_count(similarities.shape[1])):
        filtered = enroller.drop_negatives(get_group_mask(enroller, group))
        by_group.append(HeldOutGroup([writers[index] for index in members], held_out, filtered))
    return score_held_out(by_group, batch, rows)


def _resolve_plugins(method_selector: str, verifier_selector: str | None) -> _ModelPlugins:
    """Resolve the selectors, and raise InputError unless a model can store both plugins."""
    method = registry.resolve_method(method_selector).validate_parameters()
    verifier = registry.resolve_verifiers(method, [verifier_selector] if verifier_selector else [])[
        0
    ]
    references = (
        make_plugin_reference("method", method),
        make_plugin_reference("verifier", verifier),
    )
    if not can_restore(method.plugin):
        raise InputError(
            f"{method.label} cannot be saved: it has no `restore`; see docs/plugins.md"
        )
    return _ModelPlugins(method.plugin, verifier.plugin, *references)


def _select_learning_rows(
    manifest: pd.DataFrame, writers: list[Writer], method: Method
) -> pd.DataFrame:
    count = GENUINE_PER_FORGED_WRITER if method.forgeries == "required" else GENUINE_PER_WRITER
    fold = make_unseen_writer_fold(writers, tested=[], learn=count, references=0, queries=0)
    return manifest.loc[list(filter_learning_rows(manifest, fold, method).learn)]


def select_negative_rows(dataset: Dataset, writers: list[Writer]) -> pd.DataFrame:
    """Return the first genuine rows of the first `writers`, about TARGET_NEGATIVE_COUNT at most."""
    counts = np.cumsum([len(writer.genuine[:GENUINE_PER_WRITER]) for writer in writers])
    writer_count = int(np.searchsorted(counts, TARGET_NEGATIVE_COUNT)) + 1
    return dataset.manifest.loc[get_first_genuine_rows(writers[:writer_count], GENUINE_PER_WRITER)]


def select_usable_writers(dataset: Dataset, seed: int) -> list[Writer]:
    """Return the writers that can be enrolled, shuffled by `seed`, those with forgeries first."""
    writers = shuffle_writers(dataset.manifest, seed, 0)
    usable = [writer for writer in writers if len(writer.genuine) >= 2]
    if len(usable) < 4:
        raise InputError(
            "a model needs 4 writers with at least 2 genuine signatures each, two as negatives "
            f"and two to set the threshold on; found {len(usable)}"
        )
    return sorted(usable, key=lambda writer: not writer.skilled)
