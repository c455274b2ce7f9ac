"""Loading a plugin from a user's Python file, and reloading it after an edit."""

import pickle
import sys
import traceback
import uuid
from contextlib import suppress
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source, module_from_spec
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ..errors import InputError, format_list
from ..hashing.digests import hash_path, is_modified_since
from ..hashing.fingerprint import resolve_side_files
from ..hashing.input_states import find_changed_inputs
from ..hashing.input_tracking import forget_reads, get_reads, track_import
from ..hashing.loaded_code import is_importable, register_source_package
from ..hashing.source_files import (
    find_imported_files,
    is_unchanged_since_import,
    read_source,
    record_import,
)
from ..interfaces import Plugin

_PLUGIN_MODULES: dict[Path, ModuleType] = {}  # of the loaded plugin files
_HELPER_NAMES: set[str] = set()  # of the user's modules that those import
_PLUGIN_DIRECTORIES: set[Path] = set()  # of every plugin file loaded so far
_SIDE_FILE_DIGESTS: dict[Path, str] = {}  # as of the last check


def load_class_from_file(path: Path, base: type[Plugin], kind: str = "method") -> Any:
    """Return the one leaf subclass of `base` in the file `path`. `kind` is used in messages."""
    if not path.is_file():
        raise InputError(f"no such {kind} file: {path}")
    module = _load_module(path)
    classes = {
        cls
        for cls in vars(module).values()  # unlike getattr, this resolves no lazy import
        if isinstance(cls, type) and issubclass(cls, base) and cls.__module__ == module.__name__
    }
    leaves = [cls for cls in classes if not any(cls in other.__mro__[1:] for other in classes)]
    if len(leaves) != 1:
        raise InputError(
            f"{path} must define one subclass of bench.{kind.capitalize()}; "
            f"found {format_list(sorted(cls.__name__ for cls in leaves)) or 'none'}"
        )
    return leaves[0]


def get_plugin_file(plugin: Plugin) -> Path | None:
    """Return the file that `plugin` was loaded from; None if it is installed or an object."""
    return _find_module_file(type(plugin).__module__)


def _find_module_file(name: str) -> Path | None:
    return next((path for path, module in _PLUGIN_MODULES.items() if module.__name__ == name), None)


def find_plugin_sources(plugin: Plugin) -> dict[str, Path]:
    """Return the file of `plugin` and its helper modules, keyed by path from the import root."""
    if (path := get_plugin_file(plugin)) is None:
        return {}
    # The last parts of a helper's path are its packages and its file name.
    return {path.name: path} | {
        "/".join(file.parts[-1 - name.count(".") - (file.stem == "__init__") :]): file
        for name, file in _find_helpers(path).items()
    }


def unload_if_side_files_changed(path: Path, plugin: Plugin) -> bool:
    """Unload the file `path` and return True if a side file of its `plugin` has changed.

    The module may have read the side file at import time, and would keep the stale content.
    """
    current = {file: hash_path(file) for file in resolve_side_files(plugin)}
    changed = any(_SIDE_FILE_DIGESTS.get(file, hash) != hash for file, hash in current.items())
    _SIDE_FILE_DIGESTS.update(current)
    if changed:
        _unload_modules(_find_helpers(path))
    return changed


def _load_module(path: Path) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for its sibling modules
    _PLUGIN_DIRECTORIES.add(path.parent)
    invalidate_caches()
    try:
        helpers = _find_helpers(path)
        _check_not_shadowed(path, helpers)
        packages = {name.partition(".")[0] for name in helpers}
        loaded = [_PLUGIN_MODULES[path].__name__] if path in _PLUGIN_MODULES else []
        # A module may hold the content of a file or variable that it has read.
        if _has_stale_helper(helpers) or find_changed_inputs(get_reads([*loaded, *packages])):
            _unload_modules(helpers)
        is_loaded = path in _PLUGIN_MODULES and helpers.keys() <= _HELPER_NAMES
        if not (is_loaded and is_unchanged_since_import(path)):
            _execute_file(path, f"bench_plugin_{uuid.uuid4().hex}")
        return _PLUGIN_MODULES[path]
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        location = f"{path}{lines[-1] if lines else ''}"
        raise InputError(f"cannot load {location}: {type(error).__name__}: {error}") from error


def _find_helpers(path: Path) -> dict[str, Path]:
    """Return the user's modules that the file `path` imports, directly or transitively."""
    files = find_imported_files(read_source(path).imports, "")
    return {name: file for name, file in files.items() if not name.startswith("bench.")}


def _has_stale_helper(helpers: dict[str, Path]) -> bool:
    """Return whether a loaded module among `helpers` may be older than its file."""
    import psutil

    if not all(is_unchanged_since_import(helpers[name]) for name in helpers.keys() & _HELPER_NAMES):
        return True
    # A notebook may have imported a helper itself, at any time since the process started.
    start_time = psutil.Process().create_time()
    is_preloaded = any(name in sys.modules for name in helpers.keys() - _HELPER_NAMES)
    return is_preloaded and any(is_modified_since(file, start_time) for file in helpers.values())


def _unload_modules(helpers: dict[str, Path]) -> None:
    """Unload the `helpers` and every module loaded here, since any of them may reference one."""
    for name in [*helpers, *_HELPER_NAMES, *(each.__name__ for each in _PLUGIN_MODULES.values())]:
        sys.modules.pop(name, None)
        forget_reads(name.partition(".")[0])
    _HELPER_NAMES.clear()
    _PLUGIN_MODULES.clear()


def _execute_file(path: Path, module_name: str) -> None:
    if previous := _PLUGIN_MODULES.pop(path, None):
        del sys.modules[previous.__name__]
    preloaded = set(sys.modules)
    _register_helpers(_find_helpers(path))
    record_import(path)
    # Tracebacks need a loader. The spec has no origin, since the file is not importable by name.
    spec = ModuleSpec(module_name, SourceFileLoader(module_name, str(path)))
    module = sys.modules[module_name] = module_from_spec(spec)
    module.__file__ = str(path)
    register_source_package(module_name)
    code = compile(path.read_bytes(), path, "exec")
    with track_import(module_name):
        exec(code, module.__dict__)
    # The file may have extended sys.path, which makes more of its imports resolvable.
    helpers = _find_helpers(path)
    _register_helpers({name: helpers[name] for name in helpers.keys() - preloaded})
    _PLUGIN_MODULES[path] = module


def _register_helpers(helpers: dict[str, Path]) -> None:
    for name in helpers.keys() - _HELPER_NAMES:
        with suppress(OSError):  # a .pyc stays valid after a same-size edit in the same second
            Path(cache_from_source(str(helpers[name]))).unlink()
        record_import(helpers[name])
        _HELPER_NAMES.add(name)


def _check_not_shadowed(path: Path, helpers: dict[str, Path]) -> None:
    """Raise ImportError if a sibling module of `path` resolves to another plugin's directory."""
    for name, file in helpers.items():
        directory = file.parents[1] if file.stem == "__init__" else file.parent
        has_sibling = (path.parent / file.relative_to(directory)).is_file()
        if "." not in name and has_sibling and directory in _PLUGIN_DIRECTORIES - {path.parent}:
            raise ImportError(f"{name} was already found in {directory}; run the two separately")


def _reduce_definition(pickler: ForkingPickler, value: object) -> Any:
    """Reduce a class or function that a child process could not import by name.

    Under spawn and forkserver, a DataLoader's worker unpickles its dataset in a fresh interpreter.
    That has neither the module of a plugin file, nor a notebook's code, nor the code that a pool
    worker received by value. Every other `value` is pickled as usual.
    """
    if not isinstance(value, type | FunctionType):
        return NotImplemented
    path = _find_module_file(value.__module__)
    has_main_file = hasattr(sys.modules["__main__"], "__file__")
    is_interactive = value.__module__ == "__main__" and not has_main_file
    if not (path or is_interactive) and is_importable(value):
        return NotImplemented
    from ..hashing.pickling import pickle_by_value

    return _restore_definition, (pickle_by_value(value), value.__module__, path)


def _restore_definition(pickled: bytes, module_name: str, path: Path | None) -> Any:
    if path and module_name not in sys.modules:
        _execute_file(path, module_name)
    return pickle.loads(pickled)


ForkingPickler.reducer_override = _reduce_definition  # type: ignore[method-assign, assignment]
