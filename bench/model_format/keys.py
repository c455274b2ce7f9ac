"""Conversion between the schema and the stored keys of the current format.

Every key here is part of the format. Changing one needs a new format version and a migration.
"""

import numpy as np

from ..interfaces import StateDict, get_substate
from ..io.files import Record
from .operating_point import OperatingPoint
from .schema import (
    DatasetReference,
    HeldOutScores,
    ModelArrays,
    ModelDefinition,
    ModelRates,
    PluginReference,
    ScanTraits,
)


def encode_definition(definition: ModelDefinition) -> Record:
    """Return the entries of model.json for `definition`."""
    record: Record = {
        "method": _encode_plugin(definition.method),
        "verifier": _encode_plugin(definition.verifier),
        "seed": definition.seed,
        "radius": definition.ink_radius,
        "same_size": definition.normalises_size,
        "learned": {
            "writers": definition.learned_writers,
            "images": definition.learned_image_hashes,
            "writers_images": definition.writer_image_hashes,
        },
    }
    if scale := definition.typical_scale:
        record["usual_scale"] = {"radius": scale[0], "pen": scale[1]}
    if definition.training_dataset:
        record["trained_on"] = _encode_dataset(definition.training_dataset)
    return record


def decode_definition(record: Record) -> ModelDefinition:
    """Return the definition in `record`, the content of model.json."""
    scale, learned = record.get("usual_scale"), record["learned"]
    return ModelDefinition(
        method=_decode_plugin(record["method"]),
        verifier=_decode_plugin(record["verifier"]),
        seed=record["seed"],
        ink_radius=record["radius"],
        # Absent in formats 1 and 2, and in the calibrated copies that 0.2.0 wrote of them.
        normalises_size=record.get("same_size", True),
        typical_scale=(scale["radius"], scale["pen"]) if scale else None,
        learned_writers=tuple(learned["writers"]),
        learned_image_hashes=tuple(learned["images"]),
        writer_image_hashes=tuple(learned["writers_images"]),
        training_dataset=_decode_dataset(record["trained_on"]) if "trained_on" in record else None,
    )


def encode_rates(rates: ModelRates) -> Record:
    """Return the entries of model.json for `rates`."""
    return {
        "dataset": _encode_dataset(rates.dataset),
        "stranger_score": rates.random_forgery_score,
        "operating": list(map(_encode_operating_point, rates.operating_points)),
    }


def decode_rates(record: Record) -> ModelRates:
    """Return the rates in `record`, the content of model.json."""
    points = list(map(_decode_operating_point, record["operating"]))
    return ModelRates(_decode_dataset(record["dataset"]), points, record["stranger_score"])


def encode_arrays(arrays: ModelArrays) -> StateDict:
    """Return the content of arrays.safetensors for `arrays`."""
    stored = {f"extractor/{key}": array for key, array in arrays.extractor_state.items()}
    stored |= {"negatives": arrays.negatives, "owners": arrays.negative_writers}
    stored |= {"probe": arrays.probe_image, "probe_features": arrays.probe_features}
    if traits := arrays.traits:
        stored |= {"traits": traits.values, "traits_writers": traits.writers}
    if trials := arrays.trials:
        stored |= {
            "trials/references": trials.reference_counts,
            "trials/writers": trials.writers,
            "trials/images": trials.images,
            "trials/kinds": trials.kinds,
            "trials/scores": trials.scores,
        }
    if arrays.sketches is not None:
        stored["sketches"] = arrays.sketches.astype(np.float16)
    return {key: np.ascontiguousarray(array) for key, array in stored.items()}


def decode_arrays(stored: StateDict) -> ModelArrays:
    """Return the arrays in `stored`, the content of arrays.safetensors."""
    traits, trials = None, None
    if "traits" in stored:
        traits = ScanTraits(stored["traits"], stored["traits_writers"])
    if "trials/scores" in stored:
        trials = HeldOutScores(
            reference_counts=stored["trials/references"],
            writers=stored["trials/writers"],
            images=stored["trials/images"],
            kinds=stored["trials/kinds"],
            scores=stored["trials/scores"],
        )
    return ModelArrays(
        extractor_state=get_substate(stored, "extractor"),
        negatives=stored["negatives"],
        negative_writers=stored["owners"],
        probe_image=stored["probe"],
        probe_features=stored["probe_features"],
        traits=traits,
        trials=trials,
        sketches=stored.get("sketches"),
    )


def _encode_plugin(plugin: PluginReference) -> Record:
    record = {"label": plugin.label, "selector": plugin.selector}
    optional = {"file": plugin.file_name, "pretraining": plugin.pretraining}
    return record | {key: value for key, value in optional.items() if value}


def _decode_plugin(record: Record) -> PluginReference:
    return PluginReference(
        record["label"], record["selector"], record.get("file"), record.get("pretraining", "")
    )


def _encode_dataset(dataset: DatasetReference) -> Record:
    record: Record = {"name": dataset.name, "label": dataset.label}
    if dataset.hash:
        record["hash"] = dataset.hash
    return record | {"synthetic": dataset.is_synthetic}


def _decode_dataset(record: Record) -> DatasetReference:
    return DatasetReference(
        record["name"], record["label"], record["synthetic"], record.get("hash")
    )


def _encode_operating_point(point: OperatingPoint) -> Record:
    return {
        "references": point.references,
        "threshold": point.threshold,
        "frr": point.frr,
        "far_skilled": point.far_skilled,
        "far_random": point.far_random,
        "writers": point.writers,
        "genuine_trials": point.genuine_trials,
        "skilled_trials": point.skilled_trials,
        "random_trials": point.random_trials,
        "intervals": point.intervals,
        "reject_below": point.reject_below,
        "ranges": point.ranges,
    }


def _decode_operating_point(record: Record) -> OperatingPoint:
    return OperatingPoint(
        references=record["references"],
        threshold=record["threshold"],
        frr=record["frr"],
        far_skilled=record["far_skilled"],
        far_random=record["far_random"],
        writers=record["writers"],
        genuine_trials=record["genuine_trials"],
        skilled_trials=record["skilled_trials"],
        random_trials=record["random_trials"],
        intervals=record["intervals"],
        reject_below=record["reject_below"],
        ranges=record["ranges"],
    )
