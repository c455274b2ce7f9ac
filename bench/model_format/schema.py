"""The typed content of a saved model. `keys.py` maps these fields to the stored keys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..interfaces import Features, FloatArray, GrayscaleImage, Indices, StateDict
from .operating_point import OperatingPoint

GENUINE, SKILLED, RANDOM = range(3)  # the stored values of `HeldOutScores.kinds`


class PluginReference(NamedTuple):
    """The method or the verifier of a model."""

    label: str
    selector: str
    file_name: str | None = None  # of a method that is not installed
    pretraining: str = ""  # the source of a method's pretrained weights


class DatasetReference(NamedTuple):
    """A dataset that a model was trained or calibrated on."""

    name: str
    label: str
    is_synthetic: bool
    hash: str | None = None  # None for the built-in rule


class ModelRates(NamedTuple):
    """What was measured on the held-out writers of `dataset`."""

    dataset: DatasetReference
    operating_points: list[OperatingPoint]
    random_forgery_score: float  # most random forgeries score less against one reference


@dataclass(frozen=True, kw_only=True)
class ModelDefinition:
    """The metadata that training sets and calibration preserves."""

    method: PluginReference
    verifier: PluginReference
    seed: int
    ink_radius: float  # in pixels; below that of nearly all training scans
    normalises_size: bool  # all ink is scaled to `ink_radius`
    # The training scans' ink radius and pen width in pixels, if they share one resolution.
    typical_scale: tuple[float, float] | None = None
    learned_writers: tuple[str, ...] = ()
    learned_image_hashes: tuple[str, ...] = ()  # of the images that the method was fitted on
    writer_image_hashes: tuple[str, ...] = ()  # of every image of `learned_writers`
    training_dataset: DatasetReference | None = None  # None unless the model was calibrated


class ModelMetadata(NamedTuple):
    """The content of model.json."""

    definition: ModelDefinition
    rates: ModelRates
    # The thresholds were set with all negatives, and hold only for the measured reference counts.
    uses_legacy_enrolment: bool = False


class HeldOutScores(NamedTuple):
    """One entry per trial. A model stores them, so that `verify --far` can select a threshold."""

    reference_counts: Indices
    writers: Indices
    images: Indices  # an image is scored once for each draw of the references
    kinds: Indices
    scores: FloatArray

    def select_trials(self, mask: np.ndarray) -> HeldOutScores:
        """Return the trials where `mask` is true."""
        return HeldOutScores(*(column[mask] for column in self))


class ScanTraits(NamedTuple):
    """The traits of genuine signatures of the writers that a model's rates were measured on."""

    values: FloatArray  # [images, traits]
    writers: Indices


@dataclass(frozen=True, kw_only=True)
class ModelArrays:
    """The content of arrays.safetensors."""

    extractor_state: StateDict
    negatives: Features
    negative_writers: Indices
    probe_image: GrayscaleImage  # synthetic; its features show whether the method has changed
    probe_features: Features
    traits: ScanTraits | None  # None in format 1
    trials: HeldOutScores | None  # None in formats 1 and 2
    sketches: FloatArray | None  # of the learned images; None in format 1 or if there are none
