"""The built-in rule, which `verify` and `calibrate` use when `model` is None."""

from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np

from .. import defaults
from ..data.images import Images
from ..errors import InputError
from ..interfaces import Context, Extractor, LearningSet
from ..model_format import storage
from ..model_format.schema import ModelArrays, ModelDefinition, ModelMetadata, PluginReference
from ..plugins.entry_points import get_entry_points
from ..plugins.saved_model import SavedModel

RATES_FILE = Path(__file__).with_name("built_in.json")  # written by training/any_source
INK_RADIUS = 25  # pixels: a signature about 90 pixels wide. Much coarser scans are rejected.


class BuiltInModel(SavedModel):
    """The default method with its bundled weights. It needs no negatives and no rescaling."""

    folder: Path = Path("the built-in rule")

    @cached_property
    @override
    def metadata(self) -> ModelMetadata:
        method = defaults.VERIFY_METHOD
        verifier = get_entry_points("methods")[method].load()().default_verifiers()[0]
        definition = ModelDefinition(
            method=PluginReference(method, method),
            verifier=PluginReference(verifier, verifier),
            seed=0,
            ink_radius=INK_RADIUS,
            normalises_size=False,
        )
        return ModelMetadata(definition, storage.read_rates(RATES_FILE))

    @cached_property
    @override
    def arrays(self) -> ModelArrays:
        no_features = np.empty((1, 0, 0), np.float32)
        return ModelArrays(
            extractor_state={},
            negatives=no_features,
            negative_writers=np.empty(0, np.intp),
            probe_image=np.empty((0, 0), np.uint8),
            probe_features=no_features,
            traits=None,
            trials=None,
            sketches=None,
        )

    @override
    def load_extractor(self, context: Context) -> Extractor:
        empty_set = LearningSet(Images([]), np.empty(0, np.intp), np.empty(0, bool))
        return self.get_feature_method().fit(empty_set, context)


def open_model(directory: str | Path | None, method_file: str | Path | None) -> SavedModel:
    """Return the model in `directory`, or the built-in rule if that is None.

    `method_file` defines the model's method, if that is not installed.
    """
    if directory is not None:
        return SavedModel(folder=Path(directory), code=Path(method_file) if method_file else None)
    if method_file:
        raise InputError("--method names the code of a saved model, so it needs --model")
    return BuiltInModel()
