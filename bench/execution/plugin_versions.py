"""Versions of a user's plugin that differ only in inputs which its base hash does not cover.

Each fold stores the files and variables that the plugin read and, if the method needs no fit, a
sketch of its features. A stored version is reused only while all of these still hold.
"""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..data.images import Images
from ..data.synthetic import SyntheticSource
from ..errors import InputError, format_list
from ..hashing.digests import hash_values
from ..hashing.environment import get_library_versions
from ..hashing.fingerprint import is_reproducible_hash
from ..hashing.input_states import (
    ABSENT,
    OTHER_HARDWARE_TOLERANCE,
    SAME_HARDWARE_TOLERANCE,
    InputStates,
    compute_sketch,
    find_changed_inputs,
    get_input_state,
    is_similar_sketch,
)
from ..hashing.input_tracking import (
    create_scope,
    declares_all_inputs,
    has_absolute_path,
    track_inputs,
)
from ..interfaces import Context, LearningSet, Method, Plugin
from ..io.records import InputRecord
from ..plugins.calls import extract_feature_batch, fit_method
from ..plugins.registry import ResolvedPlugin
from ..plugins.seeding import seed_global_generators
from ..results.experiment import Experiment, read_experiments
from ..runtime import cache

PROBE_PATHS = ("1/genuine/1", "2/skilled/1")  # in the synthetic dataset
# The path of a file in Hugging Face's cache includes its revision, and differs between machines.
HUB_FILE = re.compile(r"models--[^/\\]+[/\\](snapshots|blobs|\.no_exist)[/\\]")


@dataclass
class PluginVersion:
    """The `hash` under which a run stores a plugin's results, and the inputs that it stands for."""

    hash: str
    label: str
    states: InputStates = field(default_factory=dict)  # of all folds so far
    stale_digests: Collection[str] = ()  # of inputs that only an earlier run may have read
    template: InputRecord | None = None  # None if the plugin declares all its inputs
    device: str = "auto"
    precision: str = "auto"

    def check_files(self, states: InputStates | None = None) -> None:
        """Raise InputError if a file in `states`, by default those of the version, was replaced."""
        self._reject_changes(
            [
                key
                for key, state in (self.states if states is None else states).items()
                # On another machine, the file may be absent.
                if key.startswith("file:")
                and state not in self.stale_digests
                and get_input_state(key) not in (state, ABSENT)
            ]
        )

    def record_inputs(self, plugin: Plugin, states: InputStates) -> InputRecord | None:
        """Return the record of a finished fold, in which `plugin` read `states`.

        Raise InputError if those files or the method's features have changed in the meantime.
        """
        if self.template is None:
            return None
        self.check_files(states)
        if expected := self.template.probe:
            actual = _probe_method(plugin, self.device, self.precision)
            if not is_similar_sketch(expected, actual, OTHER_HARDWARE_TOLERANCE):
                raise InputError(f"the features of {self.label} differ from when the run began")
        states = {key: state for key, state in states.items() if not HUB_FILE.search(key)}
        location = self.template.location if has_absolute_path(states) else ""
        return self.template.replace(states=_make_relative(states), location=location)

    def accept_inputs(self, record: InputRecord | None) -> None:
        """Add the inputs of a fold's `record`. Raise InputError if an earlier fold's differ."""
        states = record.states if record else {}
        self._reject_changes(
            [
                key
                for key, state in states.items()
                if self.states.get(key, state) != state and not key.startswith("listing:")
            ]
        )
        self.states |= states

    def _reject_changes(self, keys: list[str]) -> None:
        if keys:
            names = format_list([key.partition(":")[2] for key in keys], 3)
            raise InputError(f"inputs of {self.label} differ from when the run began ({names})")


class VersionSelector:
    """Selects the version of each plugin of a run into `results_directory`."""

    def __init__(self, results_directory: Path, device: str, precision: str) -> None:
        self._directory, self._device, self._precision = results_directory, device, precision
        self._versions: dict[tuple[str, str], PluginVersion] = {}

    def select_version[P: Plugin](self, resolved: ResolvedPlugin[P]) -> PluginVersion:
        """Return the newest stored version of `resolved` that still holds, or else a new one."""
        if (key := (resolved.label, resolved.hash)) not in self._versions:
            self._versions[key] = self._find_version(resolved)
        return self._versions[key]

    def _find_version[P: Plugin](self, resolved: ResolvedPlugin[P]) -> PluginVersion:
        plugin, base_hash = resolved.plugin, resolved.hash
        is_tracked = is_reproducible_hash(base_hash) and not declares_all_inputs(plugin)
        probe = _probe_method(plugin, self._device, self._precision) if is_tracked else []
        scope = create_scope(plugin)
        states = scope.collect_inputs()  # read while the plugin was imported, hashed and probed
        stale_digests = [states.pop(key) for key in find_changed_inputs(states)]
        version = PluginVersion(base_hash, resolved.label, _make_relative(states), stale_digests)
        if not is_tracked:
            return version
        hardware = hash_values(
            platform.node(), self._device, self._precision, get_library_versions()
        )
        current = InputRecord(
            base_hash=base_hash, states={}, location=scope.location, probe=probe, hardware=hardware
        )
        version = replace(version, template=current, device=self._device, precision=self._precision)

        stored = defaultdict(list)
        for stored_hash, record in self._iter_records(resolved):
            if record and record.base_hash == base_hash:
                stored[stored_hash].append(record)
        keys = {key for records in stored.values() for record in records for key in record.states}
        current = current.replace(states={key: get_input_state(key) for key in keys})
        for stored_hash, records in stored.items():
            if all(_is_reusable(record, current) for record in records):
                for record in records:
                    version.accept_inputs(record)
                return replace(version, hash=stored_hash)
        # Concurrent runs get the same hash only if they agree on all the inputs known so far.
        if known := sorted((version.states | current.states).values()):
            version.hash = hash_values(base_hash, known)
        while version.hash in stored:
            version.hash = hash_values(version.hash)
        return version

    @cached_property
    def _experiments(self) -> list[Experiment]:
        return sorted(read_experiments(self._directory), key=lambda e: -e.record.declared_at)

    def _iter_records[P: Plugin](
        self, resolved: ResolvedPlugin[P]
    ) -> Iterator[tuple[str, InputRecord | None]]:
        """Yield the hash and the inputs of each stored fold that may be of `resolved`."""
        for experiment in self._experiments:
            method, requests = experiment.record.method, experiment.record.verifier_requests
            if method.code_hash == resolved.code_hash:
                logs = experiment.read_logs().values()
                yield from ((method.hash, log.observed_inputs) for log in logs)
            elif any(request.name == resolved.name for request in requests.values()):
                yield from ((v.hash, v.observed_inputs) for v in experiment.read_verifiers())


def _is_reusable(stored: InputRecord, current: InputRecord) -> bool:
    is_same_hardware = stored.hardware == current.hardware
    tolerance = SAME_HARDWARE_TOLERANCE if is_same_hardware else OTHER_HARDWARE_TOLERANCE
    # In another location the plugin may read other files, which only a probe would reveal.
    return (
        stored.states.items() <= current.states.items()
        and (bool(stored.probe) or stored.location in ("", current.location))
        and is_similar_sketch(stored.probe, current.probe, tolerance)
    )


def _make_relative(states: InputStates) -> InputStates:
    """Make the paths in `states` relative to the working directory, since results are shared."""
    relative = {}
    for key, state in states.items():
        kind, _, name = key.partition(":")
        if Path(name).is_absolute():
            with suppress(ValueError):  # on another drive
                name = os.path.relpath(name)
        relative[f"{kind}:{name}"] = state
    return relative


@cache.disable_cache()
def _probe_method(plugin: Plugin, device: str, precision: str) -> list[float]:
    """Return a sketch of the features of the probe images.

    It is empty if `plugin` needs a fit, fails on these images, or is not deterministic.
    """
    if not isinstance(plugin, Method) or plugin.learns_from_data or plugin.imports_features:
        return []
    images = plugin.prepare_inputs(Images.of(map(SyntheticSource().read_image, PROBE_PATHS)))
    no_data = LearningSet(Images([]), np.empty(0, np.intp), np.empty(0, bool))
    with suppress(Exception, SystemExit), track_inputs(plugin, is_isolated=True):
        extractor, sketches = fit_method(plugin, no_data, Context(0, device, precision)), []
        with seed_global_generators(0):
            for _ in range(2):
                batch = extract_feature_batch(extractor, images, plugin.members())
                sketches.append(compute_sketch(batch.features))
        if is_similar_sketch(sketches[0], sketches[1], SAME_HARDWARE_TOLERANCE):
            return sketches[0]
    return []
