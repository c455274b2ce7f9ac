"""Conversion of a fitted model to the records of `model_format`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..data.dataset import Dataset
from ..data.inspection import open_images
from ..errors import InputError
from ..folds import Writer, get_first_genuine_rows
from ..hashing.environment import get_library_versions
from ..interfaces import FloatArray
from ..io import selector
from ..model_format.operating_point import MAX_REFERENCES, OperatingPoint
from ..model_format.schema import (
    RANDOM,
    DatasetReference,
    HeldOutScores,
    ModelArrays,
    ModelDefinition,
    ModelRates,
    PluginReference,
)
from ..model_format.storage import write_model
from ..plugins.entry_points import get_entry_points
from ..plugins.registry import ResolvedPlugin
from ..plugins.saved_model import extract_probe_features
from ..splitting.sampling import get_writer_indices
from .domain_shift import measure_scan_traits
from .enroller import Enroller
from .model_card import format_model_card
from .thresholds import compute_operating_points, estimate_random_forgery_score

MAX_TRAIT_WRITERS = 100  # writers whose traits are stored


@dataclass(frozen=True)
class Trained:
    """A saved model, with its threshold and rates for each reference count."""

    directory: Path
    dataset: str
    operating: list[OperatingPoint]
    method: str


def make_plugin_reference(
    kind: Literal["method", "verifier"], resolved: ResolvedPlugin[Any]
) -> PluginReference:
    """Return the reference that a model stores for the plugin `resolved`.

    It lists every parameter, so that a later change of defaults does not affect the model. Path
    parameters are omitted: their content is in the extractor's state.
    """
    is_installed = resolved.name in get_entry_points(f"{kind}s")
    path = Path(
        selector.parse_selector(resolved.selector)[0] if isinstance(resolved.selector, str) else ""
    )
    if not is_installed and (kind != "method" or path.suffix != ".py"):
        raise InputError(
            f"a model holds no code, so its {kind} must be installed under an entry point"
            f"{' or be a Python file' * (kind == 'method')}, and {resolved.label} is not"
        )
    settings = {
        key: value
        for key, value in selector.get_parameter_values(resolved.plugin).items()
        if value is not None and not isinstance(value, Path)
    }
    file_name = None if is_installed else path.name
    pretraining = resolved.plugin.describe_pretraining() if kind == "method" else ""
    return PluginReference(
        resolved.label, selector.format_selector(resolved.name, settings), file_name, pretraining
    )


def save_model(
    directory: Path,
    definition: ModelDefinition,
    enroller: Enroller,
    dataset: Dataset,
    writers: list[Writer],
    trials: HeldOutScores,
    far: float | None,
    sketches: FloatArray | None,
) -> Trained:
    """Compute a model's thresholds, rates and scan traits, and write the model.

    Args:
        directory: The output directory, which must be new.
        definition: The plugins, the sizing and the training data.
        enroller: The fitted method and its negatives.
        dataset: The data that `trials` come from.
        writers: The writers of `dataset` whose scans are the baseline for domain shift.
        trials: The scores of held-out writers.
        far: As for `train`.
        sketches: Of the images that the method was fitted on, if any.
    """
    from ..data.synthetic import SyntheticSource  # slow to import

    source = dataset.record
    is_random = (trials.reference_counts == 1) & (trials.kinds == RANDOM)
    rates = ModelRates(
        DatasetReference(source.name, source.label, source.synthetic, source.hash),
        compute_operating_points(trials, far),
        estimate_random_forgery_score(trials.scores[is_random]),
    )
    rows = dataset.manifest.loc[get_first_genuine_rows(writers[:MAX_TRAIT_WRITERS], MAX_REFERENCES)]
    probe_image = SyntheticSource().read_image("1/genuine/1")
    arrays = ModelArrays(
        extractor_state=enroller.extractor.state(),
        negatives=enroller.negatives,
        negative_writers=enroller.negative_writers,
        probe_image=probe_image,
        probe_features=extract_probe_features(enroller.extractor, probe_image),
        traits=measure_scan_traits(open_images(rows, dataset.source), get_writer_indices(rows)),
        trials=trials,
        sketches=sketches,
    )
    card = format_model_card(definition, rates)
    write_model(directory, definition, rates, arrays, get_library_versions(), card)
    return Trained(directory, rates.dataset.label, rates.operating_points, definition.method.label)
