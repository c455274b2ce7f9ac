"""`bench calibrate`: recompute a model's negatives and thresholds on scans from another source."""

from dataclasses import replace
from pathlib import Path

from ..data.catalogue import DataSpec
from ..data.dataset import load_dataset
from ..errors import LeakError, convert_system_exit, format_list
from ..interfaces import Context
from ..io import files
from ..plugins.calls import check_hardware
from ..splitting.leaks import find_learned_rows
from ..splitting.sampling import get_writer_indices
from .built_in import open_model
from .enroller import Enroller
from .held_out import HeldOutGroup, count_forgeries, extract_writers, load_resized, score_held_out
from .negative_filtering import get_group_count, get_group_mask
from .persistence import Trained, save_model
from .thresholds import check_far, get_min_forgery_count
from .training import select_negative_rows, select_usable_writers

MAX_WRITERS = 60  # exceeded only if `far` requires more forgeries


@convert_system_exit()
def calibrate(
    model: str | Path | None = None,
    data: DataSpec = None,
    out: str | Path = "model",
    writers: str | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    pattern: str | None = None,
    method: str | Path | None = None,
    far: float | None = None,
) -> Trained:
    """Save a copy of a model, calibrated for another script, pen or scanner. Nothing is retrained.

    `data` may be too small for a fixed hold-out set, so each group of writers is held out in turn.

    Args:
        model: The directory that `train` or `calibrate` wrote. It is not modified. Default: the
            built-in rule.
        data: Signatures of four or more writers from the new source, in any layout that `train`
            accepts, and their forgeries if there are any.
        out: A new directory for the model.
        writers: The writers to use, as in `1-57` or `3,8,alice`.
        device: `auto`, which selects CUDA if available, or `cpu`, `cuda:1` and so on.
        skip_bad: Skip unusable files instead of raising InputError.
        pattern: The pattern of the image paths, as in `{writer}/{kind}_{n}.png`.
        method: The Python file of the model's method, if that is not installed.
        far: The percentage of skilled forgeries to accept. Default: equal to the FRR.
    """
    out, source_model = files.check_output_directory(Path(out)), open_model(model, method)
    check_hardware(device, "auto")
    enroller = Enroller.from_model(source_model, Context(device=device))
    dataset = load_dataset(data, writers, skip_bad, pattern=pattern)
    candidates, writer_count = select_usable_writers(dataset, enroller.seed), MAX_WRITERS
    if far is not None:
        check_far(far, count_forgeries(candidates))
        while count_forgeries(candidates[:writer_count]) < get_min_forgery_count(far):
            writer_count += 1
    selected = candidates[:writer_count]
    provenance = source_model.get_training_provenance()
    if len(leaked := dataset.manifest[find_learned_rows(dataset, provenance).images]):
        raise LeakError(
            f"{model} has learned from some of these scans ({format_list(leaked['path'], 3)}), so "
            "rates measured on them would be optimistic; select other writers with --writers"
        )

    negatives = select_negative_rows(dataset, selected)
    images = load_resized(dataset, negatives, enroller)
    enroller = enroller.with_negatives(images, get_writer_indices(negatives))
    groups = [HeldOutGroup(selected, selected, enroller)]
    if len(enroller.negative_writers):  # the same groups that `verify` excludes
        group_count, groups = get_group_count(int(enroller.negative_writers.max()) + 1), []
        for group in range(group_count):
            members = selected[group::group_count]
            filtered = enroller.drop_negatives(get_group_mask(enroller, group))
            groups.append(HeldOutGroup(members, members, filtered))
    trials = score_held_out(groups, *extract_writers(dataset, selected, enroller))
    definition, rates, _ = source_model.metadata
    definition = replace(definition, training_dataset=definition.training_dataset or rates.dataset)
    return save_model(
        out, definition, enroller, dataset, selected, trials, far, provenance.sketches
    )
