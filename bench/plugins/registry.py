"""Resolving a selector, such as `mlse[trials=3]` or `mine.py`, to a plugin with label and hash."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .. import defaults
from ..errors import InputError, format_list, make_unknown_name_error
from ..folds import Protocol, ProtocolGroup, RunInfo
from ..hashing.fingerprint import compute_fingerprint, get_plugin_directory, hash_code, is_path_like
from ..hashing.input_tracking import track_import, track_inputs
from ..hashing.loaded_code import register_source_package
from ..interfaces import Method, Plugin, Verifier
from ..io import selector
from ..io.records import PluginRecord
from ..model_format.storage import is_model_directory
from . import saved_model
from .entry_points import get_entry_points
from .plugin_files import get_plugin_file, load_class_from_file, unload_if_side_files_changed

type PluginSpec = str | Plugin | type[Plugin]  # a selector; from Python, also a plugin or its class
BASE_CLASS_BY_KIND: dict[str, type[Plugin]] = {
    "method": Method,
    "verifier": Verifier,
    "protocol": ProtocolGroup,
}

# For a data file that was passed as --method.
HINTS_BY_SUFFIX = {
    ".npy": "Save the features with their paths as an .npz, and write features[file=FILE]",
    **dict.fromkeys((".npz", ".parquet"), "If it holds features, write features[file=FILE]"),
    **dict.fromkeys(
        (".bin", ".ckpt", ".h5", ".keras", ".onnx", ".pt", ".pth", ".safetensors"),
        "Load the network in a bench.Descriptor of a few lines, or compute its features yourself "
        "and write features[file=FILE]. For SigNet's weights, write signet[weights=FILE]",
    ),
}


@dataclass(frozen=True)
class ResolvedPlugin[P: Plugin]:
    """A plugin with its parameters set."""

    plugin: P
    name: str
    label: str  # the name, with the parameters that differ from the defaults
    selector: PluginSpec  # resolves to the same plugin in any process
    hash: str  # of its code, parameters and files
    code_hash: str  # of its code only, so equal for all parameter values

    def to_record[R: PluginRecord](self, record_class: type[R]) -> R:
        """Return the plugin's entry in the stored results, as a `record_class`."""
        identity = {"name": self.name, "label": self.label, "hash": self.hash}
        identity["code_hash"] = self.code_hash
        if file := get_plugin_file(self.plugin):
            identity["source_file"] = file.name
        parameters = selector.serialise_parameters(self.plugin)
        return record_class.model_validate(parameters | identity, by_name=False)

    def validate_parameters(self) -> Self:
        """Call `plugin.check()`, and return self."""
        with track_inputs(self.plugin, is_isolated=True):
            self.plugin.check()
        return self


def resolve_method(spec: PluginSpec) -> ResolvedPlugin[Method]:
    """Resolve `spec` to a method: a registered name, a Python file, or a saved model."""
    if isinstance(spec, str):
        # The name of a model's directory may contain brackets.
        name, settings = (spec, {}) if Path(spec).is_dir() else selector.parse_selector(spec)
        directory = Path(name).expanduser().resolve()
        if name not in get_entry_points("methods") and is_model_directory(directory):
            return _resolve_saved_model(directory, settings)
    return _resolve_plugin("method", spec)


def _resolve_saved_model(directory: Path, settings: dict[str, str]) -> ResolvedPlugin[Method]:
    name = f"model:{directory.name}"
    model = selector.build_instance(
        saved_model.SavedModel, name, settings | {"folder": str(directory)}
    )
    method_class = type(model.get_feature_method())
    spec = selector.format_selector(str(directory), settings)
    model_hash = compute_fingerprint(model, method_class)
    return ResolvedPlugin(model, name, name, spec, model_hash, hash_code(method_class))


def resolve_verifier(spec: PluginSpec) -> ResolvedPlugin[Verifier]:
    """Resolve `spec` to a verifier: a registered name or a Python file."""
    return _resolve_plugin("verifier", spec)


def expand_sweeps(specs: Sequence[PluginSpec]) -> list[PluginSpec]:
    """Return the `specs`, with each sweep such as `hog[cells=3|5]` expanded."""
    return [
        expanded
        for spec in specs
        for expanded in (selector.expand_sweep(spec) if isinstance(spec, str) else [spec])
    ]


def resolve_verifiers(
    resolved_method: ResolvedPlugin[Method], specs: Sequence[PluginSpec], pairs: bool = False
) -> list[ResolvedPlugin[Verifier]]:
    """Resolve the verifier `specs`, or the method's default verifiers if `specs` is empty.

    Raises InputError for a verifier that is incompatible with `resolved_method`. If `pairs` is
    True, a verifier must also declare `writers_are_independent`.
    """
    plugin = resolved_method.plugin
    directory = get_plugin_directory(plugin)
    default_specs = [
        resolve_relative_paths("verifier", text, directory) for text in plugin.default_verifiers()
    ]
    verifiers = [
        resolve_verifier(spec).validate_parameters()
        for spec in expand_sweeps(specs or default_specs)
    ]
    if pairs and not specs:
        compatible = [each for each in verifiers if each.plugin.writers_are_independent]
        verifiers = compatible or [resolve_verifier(defaults.PAIRS_VERIFIER)]
    for each in verifiers:
        reason = each.plugin.declines(plugin.get_feature_method())
        if pairs and not each.plugin.writers_are_independent:
            reason = (
                "may fit on all references together, and in pairs those are queries too; use "
                f"{defaults.PAIRS_VERIFIER}, or one with writers_are_independent"
            )
        if reason:
            raise InputError(f"{each.label} cannot verify for {resolved_method.label}: it {reason}")
    return verifiers


def resolve_protocols(
    spec: PluginSpec, other_datasets: Sequence[str] = (), edition: str | None = None
) -> list[ResolvedPlugin[Protocol]]:
    """Resolve `spec` to the protocols that it expands to.

    `other_datasets` and `edition` are the fields of `bench.folds.RunInfo`.
    """
    sweep = [
        _resolve_plugin("protocol", each).validate_parameters() for each in expand_sweeps([spec])
    ]
    run = RunInfo([group.plugin for group in sweep], other_datasets, edition)
    expanded = []
    for group in sweep:
        for protocol in group.plugin.expand_protocols(run):
            is_same_class = type(protocol) is type(group.plugin)
            name = group.name if is_same_class else _get_plugin_name("protocol", type(protocol))
            expanded.append(_make_resolved(protocol, name, protocol).validate_parameters())
    return expanded


def resolve_relative_paths(kind: str, text: str, directory: Path) -> str:
    """Resolve the relative paths in the selector `text` of a `kind` of plugin against `directory`.

    A study or a method file names other files relative to itself.
    """
    installed = get_entry_points(f"{kind}s")
    if text not in installed and (directory / text).is_dir():
        return str(directory / text)
    name, settings = selector.parse_selector(text)
    if name not in installed and (directory / name).exists():
        name = str(directory / name)

    def resolve_value(key: str, value: str) -> str:
        is_path = (directory / value).exists() and (
            is_path_like(value) or selector.is_path_parameter(load_plugin_class(kind, name), key)
        )
        return str(directory / value) if is_path else value

    for key, value in settings.items():
        settings[key] = "|".join(resolve_value(key, each) for each in selector.split_sweep(value))
    return selector.format_selector(name, settings)


def load_plugin_class(kind: str, name: str) -> Any:
    """Load the class of a `kind` of plugin. `name` is a registered name or a Python file."""
    installed = get_entry_points(f"{kind}s")
    if name.endswith(".py"):
        return load_class_from_file(
            Path(name).expanduser().resolve(), BASE_CLASS_BY_KIND[kind], kind
        )
    if kind == "method" and (hint := HINTS_BY_SUFFIX.get(Path(name).suffix.lower())):
        raise InputError(f"{name} is a data file, not a method. {hint}; see docs/plugins.md")
    if name not in installed:
        raise make_unknown_name_error(kind, name, installed)
    package = installed[name].module.partition(".")[0]
    register_source_package(package)
    with nullcontext() if package == "bench" else track_import(package):
        cls = installed[name].load()
    register_source_package(cls.__module__)
    return cls


def _get_plugin_name(kind: str, cls: type) -> str:
    names = {entry.value: name for name, entry in get_entry_points(f"{kind}s").items()}
    return names.get(f"{cls.__module__}:{cls.__qualname__}", cls.__name__)


def _resolve_plugin(kind: str, spec: PluginSpec) -> ResolvedPlugin[Any]:
    if not isinstance(spec, str):
        plugin = spec() if isinstance(spec, type) else spec
        if not isinstance(plugin, BASE_CLASS_BY_KIND[kind]):
            raise InputError(f"{spec!r} is not a bench.{kind.capitalize()}")
        return _make_resolved(plugin, _get_plugin_name(kind, type(plugin)), plugin)
    name, settings = selector.parse_selector(spec)
    cls, path = load_plugin_class(kind, name), None
    if name.endswith(".py"):
        path = Path(name).expanduser().resolve()
        spec = selector.format_selector(str(path), settings)
        # A file named hog.py must not be reported as a newer version of `hog`.
        name = path.name if path.stem in get_entry_points(f"{kind}s") else path.stem
    if inspect.isabstract(cls):
        raise InputError(
            f"{kind} {name} must implement {format_list(sorted(cls.__abstractmethods__))}"
        )
    plugin = selector.build_instance(cls, name, settings)
    if path and unload_if_side_files_changed(path, plugin):
        return _resolve_plugin(kind, spec)
    return _make_resolved(plugin, name, spec)


def _make_resolved(plugin: Plugin, name: str, spec: PluginSpec) -> ResolvedPlugin[Any]:
    # Reports disambiguate datasets of equal name, so a protocol's label needs no directory hash.
    label = selector.format_label(
        name, plugin, hash_directories=not isinstance(plugin, ProtocolGroup)
    )
    # The files behind `pretrained_weights` are tracked, to detect a replacement during the run.
    has_weights = type(plugin).pretrained_weights is not Plugin.pretrained_weights
    with track_inputs(plugin, is_isolated=True, force=has_weights):
        fingerprint = compute_fingerprint(plugin)
    return ResolvedPlugin(plugin, name, label, spec, fingerprint, hash_code(type(plugin)))
