"""One hash of everything that determines the output of a plugin or another frozen dataclass."""

import dataclasses
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from ..errors import InputError
from ..interfaces import Plugin
from .digests import hash_arrays, hash_path, hash_values
from .loaded_code import hash_object
from .source_files import RANDOM_HASH_PREFIX, CodeHashError, hash_harness_files, make_random_hash

_RANDOM_CODE_HASHES: dict[tuple[type, ...], str] = {}
_WEIGHT_HASHES: dict[int, str] = {}  # by the id of a live plugin, which may be unhashable


def hash_code(*classes: type) -> str:
    """Hash the code of the `classes`, including the harness and their other dependencies.

    Unhashable code gets a random hash, which is valid until `reset_random_hashes`.
    """
    code_hash = _hash_with_harness(classes)
    if is_reproducible_hash(code_hash):
        return code_hash
    return _RANDOM_CODE_HASHES.setdefault(classes, code_hash)


def reset_random_hashes() -> None:
    """Discard the random hashes, so that unhashable code differs from that of earlier runs."""
    _RANDOM_CODE_HASHES.clear()


def compute_fingerprint(instance: Any, *other_classes: type, reuse_weights: bool = False) -> str:
    """Hash the code and the fields of a dataclass `instance`, and the files that it reads.

    `other_classes` are those whose code it runs without importing them. With `reuse_weights`,
    `pretrained_weights`, which may build a network, is called only if `instance` is new.
    """
    fields = {
        field.name: _normalise_field(getattr(instance, field.name))
        for field in dataclasses.fields(instance)
    }
    parts = [type(instance), other_classes, fields]
    if isinstance(instance, Plugin):
        parts.append([hash_path(path) for path in resolve_side_files(instance)])
        if not (reuse_weights and id(instance) in _WEIGHT_HASHES):
            _WEIGHT_HASHES[id(instance)] = hash_arrays(instance.pretrained_weights())
            weakref.finalize(instance, _WEIGHT_HASHES.pop, id(instance), None)
        parts.append(_WEIGHT_HASHES[id(instance)])
    return _hash_with_harness(parts)


def is_reproducible_hash(hash: str) -> bool:
    """Return False if `hash` is the random substitute for unhashable code."""
    return not hash.startswith(RANDOM_HASH_PREFIX)


def _hash_with_harness(value: object) -> str:
    try:
        return hash_values(hash_harness_files(), hash_object(value))
    except CodeHashError as error:
        return make_random_hash(error)


def _normalise_field(value: object) -> object:
    """Replace each path in `value` by its content hash, so that its location has no effect."""
    if isinstance(value, list | tuple):
        return [type(value), *map(_normalise_field, value)]
    if _is_file_name(value):
        value = Path(value)
    if not isinstance(value, Path):
        return value
    if not value.exists():
        return str(value)
    return hash_path(value) if value.is_dir() else [value.name, hash_path(value)]


def list_declared_paths(instance: Any) -> list[Path]:
    """Return the paths of the dataclass `instance` whose content is part of its fingerprint."""
    paths = [getattr(instance, field.name) for field in dataclasses.fields(instance)]
    with suppress(InputError):  # side files cannot be located once their module is unloaded
        paths += resolve_side_files(instance) if isinstance(instance, Plugin) else []
    return [Path(path) for path in paths if isinstance(path, Path) or _is_file_name(path)]


def _is_file_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and is_path_like(value) and Path(value).is_file()


def is_path_like(text: str) -> bool:
    """Return whether `text` has a suffix or a separator. `shared` is a setting, not a file."""
    path = Path(text)
    return bool(path.suffix) or path.name != text


def get_plugin_directory(plugin: Plugin) -> Path:
    """Return the directory of the `plugin`'s source file; for a notebook, the working directory."""
    module = sys.modules.get(type(plugin).__module__)
    return Path(getattr(module, "__file__", None) or "").parent


def resolve_side_files(plugin: Plugin) -> list[Path]:
    """Resolve the paths of `plugin.side_files()`. Raise InputError if one does not exist."""
    declared = plugin.side_files()
    paths = []
    for name in [declared] if isinstance(declared, str | Path) else declared:
        path = get_plugin_directory(plugin) / Path(name).expanduser()
        if not path.exists():
            raise InputError(f"{type(plugin).__name__} declares a side file that is absent: {path}")
        paths.append(path)
    return paths
