"""Fitting a fold's method, or loading an identical fit from the cache."""

import json
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np
import pandas as pd

from ..hashing.digests import hash_values
from ..hashing.environment import get_hardware_name, get_library_versions
from ..hashing.input_states import InputStates
from ..hashing.input_tracking import InputScope, track_inputs
from ..interfaces import Context, Extractor, LearningSet, Method, StateDict
from ..plugins import calls
from ..results.records import Epoch, FoldLog
from ..runtime import cache
from ..runtime.resources import HardwareSelection, get_thread_count, record_hardware_selections
from ..splitting.sampling import build_learning_set, get_feature_rows, get_validation_rows
from .job import Job, get_directory_names

LOG_KEY = ":log"  # stored in the cache entry, with the keys of the extractor's state


@dataclass(frozen=True)
class Fit:
    """A fitted method. `log` describes the original training, even on a cache hit."""

    extractor: Extractor
    log: FoldLog  # without the values of extraction and scoring
    inputs: InputStates = field(default_factory=dict)


class _ValidatedCheckpoints(cache.Checkpoints):
    """Checkpoints that are loaded only while the inputs that the fit had read are unchanged."""

    def __init__(self, key: str, scope: InputScope) -> None:
        super().__init__(key)
        self._scope = scope

    @override
    def save(self, name: str, state: StateDict) -> None:
        super().save(name, self._scope.attach_inputs(state))

    @override
    def load(self, name: str) -> StateDict | None:
        start_time = self._start_time
        if (state := self._scope.validate_entry(super().load(name))) is None:
            self._start_time = start_time
        return state


def load_or_fit(method: Method, job: Job, context: Context, last_fit: dict[str, Fit]) -> Fit:
    """Fit `method` on the learning set of `job`, unless an identical fit is cached.

    `last_fit` holds the previous fit by its key, since the folds of a sweep share their fit.
    """
    if method.imports_features:
        rows = job.manifest.loc[get_feature_rows(job.fold)]
        return Fit(
            method.import_features(rows, get_directory_names(job.sources)),
            _build_log(context, [], 0),
        )
    rows = job.manifest.loc[list(job.fold.learn)]
    held_out = job.manifest.loc[get_validation_rows(job.fold)]
    learning = build_learning_set(rows, job.get_images(rows))
    inputs = [_get_key_parts(rows, learning)]
    if len(held_out):
        validation = build_learning_set(held_out, job.get_images(held_out))
        learning = replace(learning, validation=validation)
        inputs.append(_get_key_parts(held_out, validation))
    key = "fit/" + hash_values(
        job.method.hash, inputs, job.seed, job.device, job.precision, get_library_versions()
    )
    with track_inputs(method) as scope:
        if key not in last_fit:
            last_fit.clear()
            last_fit[key] = _fit_with_cache(method, learning, context, key, scope)
        scope.add_inputs(last_fit[key].inputs)
    return last_fit[key]


def _get_key_parts(rows: pd.DataFrame, learning: LearningSet) -> list[object]:
    return [rows["hash"].tolist(), learning.writers.tolist(), learning.forged.tolist()]


def _fit_with_cache(
    method: Method, learning: LearningSet, context: Context, key: str, scope: InputScope
) -> Fit:
    if state := scope.validate_entry(cache.read_entry(key)):
        log = FoldLog.model_validate(json.loads(state.pop(LOG_KEY).tobytes()))
        # `restore` selects this machine's hardware, so a fit from a GPU loads without one.
        return Fit(method.restore(state, context), log, scope.collect_inputs())
    # The key includes the thread count, which changes the floating-point reduction order.
    checkpoints = _ValidatedCheckpoints(f"{key}/{get_thread_count()}", scope)
    fit_context = replace(context, checkpoints=checkpoints)
    with record_hardware_selections() as selections:
        extractor = calls.fit_method(method, learning, fit_context)
    checkpoints.delete_all()
    log = _build_log(fit_context, selections, checkpoints.get_elapsed_seconds())
    if log.epochs and calls.can_restore(method):  # only trained models are cached
        encoded = np.frombuffer(json.dumps(log.as_stored()).encode(), np.uint8)
        cache.write_entry(key, scope.attach_inputs(extractor.state() | {LOG_KEY: encoded}))
    return Fit(extractor, log, scope.collect_inputs())


def _build_log(context: Context, selections: list[HardwareSelection], seconds: float) -> FoldLog:
    """Build the fit's part of log.json from the `selections` made during the fit.

    A selection for `context` itself has priority over one that a component made with a context of
    its own. A method that selects no hardware runs on NumPy, unless `context` names a device.
    """
    default = HardwareSelection(
        context,
        "cpu" if context.device == "auto" else context.device,
        "float32" if context.precision == "auto" else context.precision,
    )
    primary = [selection for selection in selections if selection.context is context]
    _, device, precision = (primary or selections or [default])[-1]
    return FoldLog(
        seconds={"fit": seconds},
        images_per_second=None,
        epochs=[Epoch.model_validate(epoch, by_name=False) for epoch in context.epochs],
        device=device,
        hardware=get_hardware_name(device),
        precision=precision,
        versions=dict(get_library_versions()),
    )
