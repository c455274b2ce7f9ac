"""Recording the files and environment variables that a plugin reads while it runs.

An audit hook reports Python's own file access. `sys.monitoring` reports reads of `os.environ`, and
calls of loaders that open a path in C, such as `safetensors.safe_open` and `cv2.imread`.
"""

import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import numpy as np

from ..interfaces import Method, StateDict
from .digests import hash_values, is_modified_since
from .fingerprint import get_plugin_directory, is_path_like, list_declared_paths
from .imports import is_library_path
from .input_states import (
    ORIGINAL_VARIABLES,
    InputStates,
    find_changed_inputs,
    get_input_state,
)
from .loaded_code import is_source_hashed
from .source_files import find_imported_files, read_source

INPUTS_KEY = ":inputs"  # in a cache entry
MAX_PATH_LENGTH = 4096
# The kind of access to the first argument, by the name of the called function.
ACCESS_BY_FUNCTION = re.compile(
    r"(?P<output>.*(?:write|save|dump))|(?P<file>.*(?:load|read|session))"
    r"|(?P<path>.*open|file$)|(?P<existence>exists$|is_?file$)",
    re.IGNORECASE,
)
# Code is hashed separately, and system files are no inputs.
IGNORED_PATH = re.compile(r"/(proc|sys|dev|etc)/|.*\.py[ci]?$")
# The harness sets these, and results are kept after a change of hardware or of --jobs.
IGNORED_VARIABLE = re.compile(r".*_NUM_THREADS|CUDA_VISIBLE_DEVICES|CUBLAS_WORKSPACE_CONFIG")
# Imports, and libraries that read only their own caches, locks and credentials.
IGNORED_READER = re.compile(
    r"importlib\._|_frozen_importlib|filelock|huggingface_hub|matplotlib|numba|triton"
    r"|torch\._(dynamo|inductor)"
)

# All reads in this process, by class and by top-level module. Code that memoises a file reads it
# only once, but all its later results depend on it.
_READS_BY_OWNER: dict[object, InputStates] = defaultdict(dict)
_SCOPES: list[InputScope] = []  # the active ones, innermost last


@dataclass(eq=False)
class InputScope:
    """The inputs of one plugin during a block of code."""

    owners: list[object]
    is_isolated: bool = False  # its reads do not count for the enclosing scopes
    location: str = ""  # a hash of the directories from which absolute paths may be derived
    declared: list[Path] = field(default_factory=list)  # the plugin's hash covers these
    reads: InputStates = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)  # absolute paths
    start_time: float = field(default_factory=time.time)

    def collect_inputs(self) -> InputStates:
        """Return the inputs so far, including those that the owners read before this scope."""
        reads = self.reads.copy()
        ambiguous = {
            key: state
            for key, state in reads.items()
            if key.startswith("path:") and key.replace("path", "file", 1) not in reads
        }
        for key in find_changed_inputs(ambiguous):
            _discard_output(key.partition(":")[2], [self])
        return {
            key: state
            for key, state in (get_reads(self.owners) | self.reads).items()
            if key.startswith("variable:") or not self._is_declared(key.partition(":")[2])
        }

    def _is_declared(self, name: str) -> bool:
        return any(map(Path(os.path.realpath(name)).is_relative_to, self.declared))

    def add_inputs(self, states: InputStates) -> None:
        """Count `states` as read, in this scope and those that enclose it."""
        for scope in _get_open_scopes() if self.owners else ():
            scope.reads = states | scope.reads

    def attach_inputs(self, entry: StateDict) -> StateDict:
        """Return the cache `entry` with the inputs so far."""
        encoded = json.dumps([self.location, self.collect_inputs()]).encode()
        return entry | {INPUTS_KEY: np.frombuffer(encoded, np.uint8)}

    def validate_entry(self, entry: StateDict | None) -> StateDict | None:
        """Undo `attach_inputs`, and count the inputs as read. Return None if one has changed."""
        if entry is None:
            return None
        location, states = json.loads(entry[INPUTS_KEY].tobytes())
        if find_changed_inputs(states) or (has_absolute_path(states) and location != self.location):
            return None
        self.add_inputs(states)
        return {name: array for name, array in entry.items() if name != INPUTS_KEY}


def has_absolute_path(keys: Iterable[str]) -> bool:
    """Return whether one of the input `keys` names an absolute path."""
    return any(Path(key.partition(":")[2]).is_absolute() for key in keys)


def declares_all_inputs(instance: object) -> bool:
    """Return whether `instance` is of one of sigbench's classes, whose hashes are complete."""
    code = instance.get_feature_method() if isinstance(instance, Method) else instance
    return type(code).__module__.startswith("bench.")


def get_reads(owners: Iterable[object]) -> InputStates:
    """Return all that the `owners`, classes or names of top-level modules, have read."""
    return {key: state for owner in owners for key, state in _READS_BY_OWNER[owner].copy().items()}


def forget_reads(module: str) -> None:
    """Discard the reads of a `module` that is unloaded."""
    _READS_BY_OWNER.pop(module, None)


@contextmanager
def track_inputs(
    instance: Any, is_isolated: bool = False, force: bool = False
) -> Iterator[InputScope]:
    """Record the reads of `instance`, a plugin or a cache key, inside this block.

    The scope stays empty if `instance` declares all its inputs, unless `force` is True.
    """
    if declares_all_inputs(instance) and not force:
        yield InputScope([])
        return
    with _open_scope(create_scope(instance, is_isolated)) as scope:
        yield scope


def create_scope(instance: Any, is_isolated: bool = False) -> InputScope:
    """Return a scope for `instance` that is not open, and so has only its earlier reads."""
    code = instance.get_feature_method() if isinstance(instance, Method) else instance
    location = hash_values(str(Path.cwd()), str(get_plugin_directory(code)))
    declared = [path.resolve() for path in list_declared_paths(instance)]
    cls: type = type(code)
    return InputScope(_list_owners(cls), is_isolated, location, declared)


@contextmanager
def track_import(module: str) -> Iterator[None]:
    """Record the reads inside this block, which imports the top-level `module`."""
    with _open_scope(InputScope([module], is_isolated=True)):
        yield


def record_parameter_directories(plugin: Any) -> None:
    """Count each directory that a string parameter of `plugin` names as read.

    This covers readers that no hook sees, such as a subprocess.
    """
    for value in vars(plugin).values() if _SCOPES and not declares_all_inputs(plugin) else ():
        for text in value if isinstance(value, list | tuple) else [value]:
            # A single word is a setting, and an ancestor of the working directory is too large.
            is_path = isinstance(text, str) and is_path_like(text) and Path(text).is_dir()
            if is_path and not Path.cwd().is_relative_to(Path(text).resolve()):
                _record_read(f"path:{text}", None)


@cache
def _list_owners(cls: type) -> list[object]:
    """Return the module of `cls` with the user's modules that it imports, or else `cls`."""
    if not is_source_hashed(cls.__module__) or cls.__module__.startswith("bench."):
        return [cls]
    file = Path(sys.modules[cls.__module__].__file__ or "")
    modules = [cls.__module__, *find_imported_files(read_source(file).imports, "")]
    return [
        *{module.partition(".")[0]: None for module in modules if not module.startswith("bench.")}
    ]


@contextmanager
def _open_scope(scope: InputScope) -> Iterator[InputScope]:
    tool, events = _install_hooks(), sys.monitoring.events
    _SCOPES.append(scope)
    if tool is not None:
        sys.monitoring.set_events(tool, events.CALL)
    try:
        yield scope
    finally:
        scope.collect_inputs()  # discards its outputs from the enclosing scopes
        _SCOPES.remove(scope)
        if tool is not None and not _SCOPES:
            sys.monitoring.set_events(tool, events.NO_EVENTS)


def _get_open_scopes() -> list[InputScope]:
    """Return the scopes for which a read counts, outermost first."""
    scopes = _SCOPES.copy()
    return scopes[max((i for i, scope in enumerate(scopes) if scope.is_isolated), default=0) :]


@cache
def _install_hooks() -> int | None:
    """Install the hooks, and return their `sys.monitoring` tool id, unless none is free."""
    sys.addaudithook(_on_audit_event)
    monitoring, events = sys.monitoring, sys.monitoring.events
    tool = next((tool for tool in (4, 3) if monitoring.get_tool(tool) is None), None)
    if tool is not None:
        monitoring.use_tool_id(tool, "sigbench")
        monitoring.register_callback(tool, events.CALL, _on_call)
        monitoring.register_callback(tool, events.PY_START, _on_variable_read)
        monitoring.set_local_events(tool, type(os.environ).__getitem__.__code__, events.PY_START)
    return tool


def _find_reader(hook_depth: int, through_libraries: bool) -> str | None:
    """Return the top-level module of the plugin code that caused the current event, if any did.

    `hook_depth` is the number of this module's frames above this function's. The standard library
    may be in between. So may other libraries, with `through_libraries`.
    """
    frame: Any = sys._getframe(hook_depth + 1)
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__")
        package = module.partition(".")[0]
        if IGNORED_READER.match(module):
            return None
        if package == "bench":
            return "" if module.startswith("bench.methods.") and through_libraries else None
        if package not in sys.stdlib_module_names:
            if is_source_hashed(module) or not (file and is_library_path(file)):
                return package
            if not through_libraries:
                return None
        frame = frame.f_back
    return "" if through_libraries else None  # a thread that the plugin or its library started


def _record_read(key: str, module: str | None) -> None:
    if not (scopes := _get_open_scopes()) or key in scopes[-1].reads:
        return
    kind, _, name = key.partition(":")
    if kind != "variable":
        path = Path(name).absolute()
        if any(str(path) in scope.outputs for scope in scopes):
            return
        is_new = kind == "file" and key not in get_reads(scopes[-1].owners)
        if is_new and is_modified_since(
            path, scopes[0].start_time
        ):  # such as a subprocess's output
            return
    state = get_input_state(key)
    for scope in scopes:
        scope.reads.setdefault(key, state)
    for owner in (scopes[-1].owners[0], module):
        _READS_BY_OWNER[owner][key] = state


def _discard_output(name: str, scopes: list[InputScope]) -> None:
    """Treat the path `name` as an output of the plugin, and not as an input."""
    path = str(Path(name).absolute())
    for scope in (scopes := [*scopes, *_get_open_scopes()]):
        scope.outputs.add(path)
    for reads in [*(scope.reads for scope in scopes), *_READS_BY_OWNER.values()]:
        for key in (f"{kind}:{each}" for kind in ("file", "path") for each in (name, path)):
            reads.pop(key, None)


def _record_access(access: str | None, argument: object) -> None:
    is_path = issubclass(type(argument), str | Path)
    if not is_path or len(name := str(argument)) > MAX_PATH_LENGTH or IGNORED_PATH.match(name):
        return
    if (module := _find_reader(2, access not in ("existence", "listing"))) is None:
        return
    with suppress(OSError, ValueError):  # `argument` need not be a valid path
        path = Path(name)
        is_plugin_data = any(map(is_source_hashed, path.parts[:-1]))
        if is_library_path(name) and not is_plugin_data:
            return
        if access == "output":
            _discard_output(name, [])
        elif access in ("opened", "existence") and not path.exists():
            _record_read(f"path:{name}", module)
        elif access == "listing" or (access != "existence" and path.is_file()):
            _record_read(f"{'file' if access == 'opened' else access}:{name}", module)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _SCOPES:
        return
    if event == "open":
        is_write = arguments[2] & (os.O_WRONLY | os.O_RDWR)
        _record_access("output" if is_write else "opened", arguments[0])
    elif event in ("os.remove", "os.rename"):
        _record_access("output", arguments[event == "os.rename"])
    elif event in ("os.listdir", "os.scandir"):
        _record_access("listing", arguments[0] or ".")
    elif event == "os.putenv" and _find_reader(1, through_libraries=False):
        name, value = map(os.fsdecode, arguments)
        previous = os.environ.get(name)
        ORIGINAL_VARIABLES[name, value] = ORIGINAL_VARIABLES.get((name, previous), previous)


def _on_call(code: CodeType, offset: int, function: Any, first_argument: object) -> object:
    # A proxy's `__getattr__` may have side effects, so only plain callables are inspected.
    is_plain = issubclass(type(function), type | FunctionType | BuiltinFunctionType)
    is_plain = is_plain and function is not open  # the audit hook knows its mode
    if not (is_plain and (match := ACCESS_BY_FUNCTION.match(function.__name__))):
        return sys.monitoring.DISABLE  # for this call site
    _record_access(match.lastgroup, first_argument)
    return None


def _on_variable_read(code: CodeType, offset: int) -> None:
    if _SCOPES and (module := _find_reader(1, through_libraries=False)):
        name = os.fsdecode(sys._getframe(1).f_locals["key"])
        if not IGNORED_VARIABLE.fullmatch(name):
            _record_read(f"variable:{name}", module)
