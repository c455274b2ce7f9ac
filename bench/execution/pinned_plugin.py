"""A plugin that each process resolves and hashes once, and then only checks for edits."""

import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, override

from ..errors import InputError
from ..hashing.fingerprint import compute_fingerprint, is_reproducible_hash, resolve_side_files
from ..hashing.loaded_code import pickle_with_loaded_code
from ..interfaces import Method, Plugin
from ..plugins.registry import PluginSpec, ResolvedPlugin
from .plugin_versions import PluginVersion

MAX_WORKER_PINS = 16  # an instance may hold a network

type Resolver[P: Plugin] = Callable[[PluginSpec], ResolvedPlugin[P]]


@dataclass(eq=False)
class PinnedPlugin[P: Plugin]:
    """A `selector` with the base `hash` that its plugin must have in every process of the run."""

    resolver: Resolver[P]
    selector: PluginSpec
    hash: str
    version: PluginVersion
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)  # identifies it in a worker
    _resolved: ResolvedPlugin[P] | None = None
    _files_hash: str = ""

    @classmethod
    def from_resolved(
        cls, resolved: ResolvedPlugin[P], resolver: Resolver[P], version: PluginVersion
    ) -> Self:
        """Pin a plugin that has just been `resolved`. Workers resolve it with `resolver`."""
        pinned = cls(resolver, resolved.selector, resolved.hash, version)
        pinned._set_resolved(resolved)
        return pinned

    @property
    def resolved(self) -> ResolvedPlugin[P]:
        """The plugin with its label and its version's hash, without a check for edits."""
        return self._resolved or self._resolve_selector()

    def load_plugin(self) -> P:
        """Return the plugin. Raise InputError if its code or files no longer match `hash`."""
        self.version.check_files()
        plugin = self.resolved.plugin
        with suppress(InputError):  # side files cannot be located once their module is unloaded
            if not self._is_monitored or _hash_files(plugin) == self._files_hash:
                return plugin
        # Unloading a module changes its hash too, so only a new resolution is conclusive.
        return self._resolve_selector().plugin

    @property
    def _is_monitored(self) -> bool:
        """False for an instance, which is hashed in memory, and for a hash that is never reused."""
        return isinstance(self.selector, str) and is_reproducible_hash(self.hash)

    def _resolve_selector(self) -> ResolvedPlugin[P]:
        resolved = self.resolver(self.selector)
        if self._is_monitored and resolved.hash != self.hash:
            raise InputError(f"the code or files of {self.selector} differ from when the run began")
        return self._set_resolved(resolved)

    def _set_resolved(self, resolved: ResolvedPlugin[P]) -> ResolvedPlugin[P]:
        self._resolved = replace(resolved, hash=self.version.hash)
        if self._is_monitored:
            self._files_hash = _hash_files(resolved.plugin)
        return self._resolved

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle an instance with its loaded code, since the file on disk may have been edited."""
        is_text = isinstance(self.selector, str)
        source = self.selector if is_text else pickle_with_loaded_code(self.resolved)
        return _restore_pin, (self._token, self.resolver, source, self.hash, self.version)


_WORKER_PINS: dict[str, PinnedPlugin[Any]] = {}  # by token, oldest first


def _restore_pin(
    token: str, resolver: Resolver[Any], source: str | bytes, hash: str, version: PluginVersion
) -> PinnedPlugin[Any]:
    """Return one instance for all jobs of a run in this worker, so that it is resolved once."""
    if token not in _WORKER_PINS:
        if len(_WORKER_PINS) == MAX_WORKER_PINS:
            del _WORKER_PINS[next(iter(_WORKER_PINS))]
        resolved = None if isinstance(source, str) else pickle.loads(source)
        selector = resolved.selector if resolved else str(source)
        _WORKER_PINS[token] = PinnedPlugin(resolver, selector, hash, version, token, resolved)
    _WORKER_PINS[token].version = version  # it has the inputs of the folds stored since
    return _WORKER_PINS[token]


@dataclass(frozen=True)
class _PluginInputs:
    values: list[object]


def _hash_files(plugin: Plugin) -> str:
    """Hash the source files, file parameters and side files of `plugin`.

    Unlike `fingerprint(plugin)`, this omits `pretrained_weights`, which may build a network.
    """
    parameters = [getattr(plugin, field.name) for field in fields(plugin)]  # type: ignore[arg-type]
    trained = plugin.get_feature_method() if isinstance(plugin, Method) else plugin
    inputs = _PluginInputs([*parameters, *resolve_side_files(plugin)])
    return compute_fingerprint(inputs, type(plugin), type(trained))
