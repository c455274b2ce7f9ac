"""Planning the folds of a run. Invalid input is rejected here, before any computation."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

from .. import defaults
from ..auditing.shortcuts import with_shortcuts
from ..data.catalogue import DataSpec
from ..data.dataset import Dataset, load_dataset
from ..errors import InputError, convert_system_exit
from ..folds import Protocol
from ..hashing.digests import hash_values
from ..hashing.fingerprint import is_reproducible_hash, reset_random_hashes
from ..hashing.input_tracking import track_inputs
from ..interfaces import Descriptor, Method, Plugin, Verifier
from ..io.records import PluginRecord, VerifierRecord
from ..plugins import registry
from ..plugins.calls import can_restore, check_hardware
from ..plugins.registry import PluginSpec, ResolvedPlugin
from ..results.experiment import Experiment
from ..results.records import ExperimentRecord
from ..splitting.fold_names import FoldName
from ..splitting.leaks import check_learned_rows, find_learned_rows, find_pretrained_rows
from ..splitting.sampling import derive_fold_seed, filter_learning_rows, get_feature_rows
from ..splitting.splits import Splits, make_splits
from .extractor_store import EXTRACTOR_FILE
from .job import Job, get_directory_names
from .pinned_plugin import PinnedPlugin, Resolver
from .plugin_versions import VersionSelector

# Far above real use: the MLSE paper's whole study has 340 folds.
MAX_RUNS, MAX_COMBINATIONS, MAX_TOTAL_RUNS = 1000, 2000, 20_000


@dataclass(frozen=True)
class RunOptions:
    """The keyword arguments of `bench.run`, which documents them."""

    data: DataSpec | Sequence[DataSpec] = None
    pattern: str | None = None
    writers: str | None = None
    runs: int | None = None
    seed: int = 0
    out: str | Path = "results"
    device: str = "auto"
    precision: str = "auto"
    skip_bad: bool = False
    opposite_hand: bool = False
    keep_copies: bool = False
    keep_weights: bool = False

    def __post_init__(self) -> None:
        if self.runs is not None and not 1 <= self.runs <= MAX_RUNS:
            raise InputError(f"--runs must be 1 to {MAX_RUNS:,}, not {self.runs:,}")

    @property
    def datasets(self) -> list[DataSpec]:
        """The distinct datasets of the run."""
        if not isinstance(self.data, list | tuple):
            return [cast(DataSpec, self.data)]
        return list({_resolve_path(data) or id(data): data for data in self.data}.values()) or [
            None
        ]

    def load_test_data(self, data: DataSpec) -> Dataset:
        """Read one of the datasets that the run tests."""
        return with_shortcuts(self._read_dataset(data))

    def load_learning_data(self, protocol: ResolvedPlugin[Protocol]) -> Dataset | None:
        """Read the second dataset that a `protocol` learns from, if it has one."""
        if (data := protocol.plugin.learning_data()) is None:
            return None
        # A pattern describes the files of --data, and does not apply to any other directory.
        is_test_data = _resolve_path(data) in map(_resolve_path, self.datasets)
        try:
            return (self if is_test_data else replace(self, pattern=None))._read_dataset(data)
        except InputError as error:
            raise InputError(f"in the learning data of {protocol.label}: {error}") from None

    def _read_dataset(self, data: DataSpec) -> Dataset:
        return load_dataset(
            data, self.writers, self.skip_bad, self.opposite_hand, self.pattern, self.keep_copies
        )


def _resolve_path(data: DataSpec) -> Path | None:
    return Path(data).expanduser().resolve() if isinstance(data, str | Path) else None


class ExperimentSpec(NamedTuple):
    """Every method under every protocol. Empty `verifiers` means each method's defaults."""

    methods: Sequence[PluginSpec]
    protocols: Sequence[PluginSpec]
    verifiers: Sequence[PluginSpec]


@dataclass(frozen=True)
class ExperimentPlan:
    """One method under one protocol on one dataset. All its verifiers share each fold's fit."""

    experiment: Experiment
    splits: Splits
    options: RunOptions
    pinned_method: PinnedPlugin[Method]
    pinned_verifiers: list[PinnedPlugin[Verifier]]
    decline_reason: str | None  # why the method does not run under this protocol

    @property
    def method(self) -> ResolvedPlugin[Method]:
        """The resolved method."""
        return self.pinned_method.resolved

    @property
    def verifiers(self) -> list[ResolvedPlugin[Verifier]]:
        """The resolved verifiers."""
        return [verifier.resolved for verifier in self.pinned_verifiers]

    @property
    def keep_weights(self) -> bool:
        """Whether each fold stores its fitted extractor."""
        return self.options.keep_weights and _has_weights(self.method.plugin)

    def get_missing_verifiers(self, fold_name: str) -> list[PinnedPlugin[Verifier]]:
        """Return the verifiers without a result in the fold, or all if it lacks its weights."""
        if self.decline_reason:
            return []
        if (
            self.keep_weights
            and not (self.experiment.directory / fold_name / EXTRACTOR_FILE).exists()
        ):
            return self.pinned_verifiers
        return [
            verifier
            for verifier in self.pinned_verifiers
            if not self.experiment.has_result(
                fold_name, verifier.resolved.to_record(VerifierRecord)
            )
        ]

    def create_job(self, fold_name: str) -> Job:
        """Create the job of the fold `fold_name`. It has no verifiers if nothing is missing."""
        dataset, protocol, method = self.experiment.labels
        splits, options = self.splits, self.options
        suffix = f" on {dataset}" if len(options.datasets) > 1 else ""
        return Job(
            method=self.pinned_method,
            verifiers=self.get_missing_verifiers(fold_name),
            sources=splits.sources,
            manifest=splits.manifest,
            fold=filter_learning_rows(splits.manifest, splits.folds[fold_name], self.method.plugin),
            seed=derive_fold_seed(options.seed, fold_name),
            device=options.device,
            precision=options.precision,
            keep_weights=self.keep_weights,
            output_directory=self.experiment.directory / fold_name,
            title=f"{method} {protocol} {fold_name}{suffix}",
            workload_key=(dataset, method),
        )

    @cached_property
    def _logged_seconds(self) -> dict[FoldName, float]:
        return {
            FoldName.parse(name): sum(filter(None, log.seconds.values()))
            for name, log in self.experiment.read_logs().items()
        }

    def get_logged_seconds(self, job: Job) -> float | None:
        """Return the mean time of the stored folds with the direction of `job`, if any exist."""
        direction = FoldName.parse(job.output_directory.name).direction
        seconds = [s for name, s in self._logged_seconds.items() if name.direction == direction]
        return statistics.mean(seconds) if seconds else None


class _PluginResolver:
    """Resolves the methods and verifiers of one run, each once."""

    def __init__(self, options: RunOptions) -> None:
        self._versions = VersionSelector(Path(options.out), options.device, options.precision)
        self._methods: dict[object, PinnedPlugin[Method]] = {}
        self._verifiers: dict[object, list[PinnedPlugin[Verifier]]] = {}

    def resolve_method(self, choice: PluginSpec) -> PinnedPlugin[Method]:
        if (key := self._get_key(choice)) not in self._methods:
            method = registry.resolve_method(choice).validate_parameters()
            self._methods[key] = self._pin_plugin(method, registry.resolve_method)
        return self._methods[key]

    def _pin_plugin[P: Plugin](
        self, resolved: ResolvedPlugin[P], resolver: Resolver[P]
    ) -> PinnedPlugin[P]:
        return PinnedPlugin.from_resolved(
            resolved, resolver, self._versions.select_version(resolved)
        )

    @staticmethod
    def _get_key(choice: PluginSpec) -> str | int:
        """Key an instance by its identity, since its parameters may be unhashable."""
        return choice if isinstance(choice, str) else id(choice)

    def resolve_verifiers(
        self, method: PinnedPlugin[Method], choices: Sequence[PluginSpec], pairs: bool
    ) -> list[PinnedPlugin[Verifier]]:
        key = method, tuple(map(self._get_key, choices)), pairs
        if key not in self._verifiers:
            self._verifiers[key] = [
                self._pin_plugin(verifier, registry.resolve_verifier)
                for verifier in registry.resolve_verifiers(method.resolved, choices, pairs)
            ]
        return self._verifiers[key]


@dataclass
class _Selection:
    """The plugins of one experiment. Several entries of a study may each add verifiers to it."""

    method: PinnedPlugin[Method]
    protocol: ResolvedPlugin[Protocol]
    verifiers: dict[str, PinnedPlugin[Verifier]] = field(default_factory=dict)

    def add_verifiers(self, choices: Sequence[PluginSpec], resolver: _PluginResolver) -> None:
        for new in resolver.resolve_verifiers(self.method, choices, self.protocol.plugin.pairs):
            existing = self.verifiers.setdefault(new.resolved.label, new)
            _check_name_collision(existing.resolved, new.resolved)


@convert_system_exit()
def make_plan(
    specs: Sequence[ExperimentSpec], options: RunOptions, is_local: bool = True
) -> list[ExperimentPlan]:
    """Plan the experiments of `specs` under `options`, and add the floor method to each protocol.

    `is_local` is False if the folds go to other machines, whose hardware cannot be checked.
    """
    _check_sweep_size(specs, options)
    reset_random_hashes()
    resolver = _PluginResolver(options)
    methods = [
        resolver.resolve_method(choice).resolved
        for spec in specs
        for choice in registry.expand_sweeps(spec.methods)
    ]
    for method in methods if options.keep_weights else ():
        if _has_weights(method.plugin) and not can_restore(method.plugin):
            raise InputError(
                f"--keep-weights needs `state` and `restore`, which {method.label} lacks; "
                "see docs/plugins.md"
            )
    for data in options.datasets:  # reject invalid selectors before any image is read
        _select_plugins(specs, options, resolver, data, None)
    uses_device = any(method.plugin.get_feature_method().uses_device for method in methods)
    check_hardware(options.device if is_local else "cpu", options.precision, uses_device)
    plans = []
    for data in options.datasets:
        dataset = options.load_test_data(data)
        selections = _select_plugins(specs, options, resolver, data, dataset.record.edition)
        plans += _plan_dataset(dataset, selections, options, resolver)
    # Two copies of one dataset make one experiment.
    return list({plan.experiment.directory: plan for plan in plans}.values())


def _has_weights(method: Method) -> bool:
    return not isinstance(method, Descriptor) and (method.learns_from_data or can_restore(method))


def _check_sweep_size(specs: Sequence[ExperimentSpec], options: RunOptions) -> None:
    combinations = len(options.datasets) * sum(
        math.prod(
            len(registry.expand_sweeps(choices)) or 1
            for choices in (spec.methods, spec.protocols, spec.verifiers)
        )
        for spec in specs
    )
    if combinations > MAX_COMBINATIONS:
        raise InputError(
            f"the request has {combinations:,} combinations of dataset, method, protocol and "
            f"verifier; the limit is {MAX_COMBINATIONS:,}"
        )
    if (run_count := combinations * (options.runs or 1)) > MAX_TOTAL_RUNS:
        raise InputError(f"the request has {run_count:,} runs; the limit is {MAX_TOTAL_RUNS:,}")


def _select_plugins(
    specs: Sequence[ExperimentSpec],
    options: RunOptions,
    resolver: _PluginResolver,
    data: DataSpec,
    edition: str | None,
) -> list[_Selection]:
    others = [
        str(other) for other in options.datasets if other is not data and _resolve_path(other)
    ]
    selections: dict[tuple[str, str, str | None], _Selection] = {}
    data_path = _resolve_path(data)
    for spec in specs:
        methods = map(resolver.resolve_method, registry.expand_sweeps(spec.methods))
        protocols = [
            protocol
            for choice in spec.protocols
            for protocol in registry.resolve_protocols(choice, others, edition)
            # `cross[source=A|B]` on A and B must skip the pairs whose source is the test data.
            if not (
                others and data_path and _resolve_path(protocol.plugin.learning_data()) == data_path
            )
        ]
        for method, protocol in product(methods, protocols):
            key = method.resolved.label, *_get_protocol_key(protocol)
            selection = selections.setdefault(key, _Selection(method, protocol))
            _check_name_collision(selection.method.resolved, method.resolved)
            _check_name_collision(selection.protocol, protocol)
            selection.add_verifiers(spec.verifiers, resolver)
    return list(selections.values())


def _get_protocol_key(protocol: ResolvedPlugin[Protocol]) -> tuple[str, str | None]:
    """Include the learning data's path, since the label has only its base name."""
    return protocol.label, protocol.plugin.learning_data()


def _check_name_collision[P: Plugin](first: ResolvedPlugin[P], second: ResolvedPlugin[P]) -> None:
    certain = is_reproducible_hash(first.hash) and is_reproducible_hash(second.hash)
    if first.hash != second.hash and (certain or first.selector != second.selector):
        raise InputError(f"two different plugins have the name {first.label}; rename one")


def _plan_dataset(
    dataset: Dataset, selections: list[_Selection], options: RunOptions, resolver: _PluginResolver
) -> list[ExperimentPlan]:
    protocols = {
        _get_protocol_key(selection.protocol): selection.protocol for selection in selections
    }
    by_key = {(s.method.resolved.label, _get_protocol_key(s.protocol)): s for s in selections}
    for key, protocol in () if dataset.synthetic else protocols.items():
        floor = _Selection(resolver.resolve_method(defaults.FLOOR_METHOD), protocol)
        by_key.setdefault((defaults.FLOOR_METHOD, key), floor).add_verifiers((), resolver)
    splits = {
        key: _make_tracked_splits(dataset, protocol, options) for key, protocol in protocols.items()
    }
    return [
        _plan_experiment(selection, dataset, splits[key], options)
        for (_, key), selection in by_key.items()
    ]


def _make_tracked_splits(
    dataset: Dataset, protocol: ResolvedPlugin[Protocol], options: RunOptions
) -> Splits:
    """Apply `protocol`, and add the files and variables that it reads to its hash."""
    learning_data = options.load_learning_data(protocol)
    with track_inputs(protocol.plugin, is_isolated=True) as scope:
        splits = make_splits(dataset, protocol, options.seed, options.runs, learning_data)
    if not (inputs := scope.collect_inputs()):
        return splits
    record = splits.record.protocol
    record = record.replace(hash=hash_values(record.hash, sorted(inputs.values())))
    return replace(splits, record=splits.record.replace(protocol=record))


def _plan_experiment(
    selection: _Selection, dataset: Dataset, splits: Splits, options: RunOptions
) -> ExperimentPlan:
    method = selection.method.resolved
    provenances = []
    if learned := method.plugin.get_training_provenance():
        provenances.append(find_learned_rows(dataset, learned))
    if pretrained_on := method.plugin.get_feature_method().pretrained_on:
        provenances.append(find_pretrained_rows(dataset, pretrained_on))
    unseen_writers = splits.protocol.plugin.unseen_writers
    for provenance, fold in product(provenances, splits.folds.values()):
        check_learned_rows(dataset.manifest, fold, unseen_writers, provenance, method.label)
    record = ExperimentRecord(
        **splits.record.get_set_fields(),
        method=method.to_record(PluginRecord),
        precision=options.precision,
    )
    if method.plugin.imports_features:
        required_rows = sorted(
            {row for fold in splits.folds.values() for row in get_feature_rows(fold)}
        )
        method.plugin.import_features(
            splits.manifest.loc[required_rows], get_directory_names(splits.sources)
        )
        record = record.replace(imported_features=True)
    if method.name == defaults.FLOOR_METHOD:
        record = record.replace(floor=True)
    forged = splits.manifest["kind"] != "genuine"
    has_forgeries = all(forged[list(fold.learn)].any() for fold in splits.folds.values())
    decline_reason = method.plugin.declines(unseen_writers, has_forgeries)
    if method.plugin.imports_features and any(f.corruption for f in splits.folds.values()):
        decline_reason = "has no features of spoiled queries"
    if decline_reason:
        record = record.replace(declined=decline_reason)
    stored = Experiment.from_record(Path(options.out), record)
    verifiers = list(selection.verifiers.values())
    return ExperimentPlan(stored, splits, options, selection.method, verifiers, decline_reason)
