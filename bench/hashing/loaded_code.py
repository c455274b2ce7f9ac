"""Hashes of in-memory objects, including the code that they reference.

A class from a notebook or a script has no reliable source file, so its bytecode is hashed. pickle
traverses lists, partials and instances; this module defines the substitutes for functions, classes
and modules. An unpicklable value raises CodeHashError.
"""

import dis
import hashlib
import pickle
import re
import sys
import types
from collections.abc import Iterator
from functools import cached_property, reduce
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any, override

from ..interfaces import Plugin
from .imports import is_library
from .source_files import (
    DYNAMIC_BUILTINS,
    DYNAMIC_LOADERS,
    CodeHashError,
    find_imported_files,
    hash_source_files,
    read_source,
)

HEAP_TYPE_FLAG = 1 << 9  # Py_TPFLAGS_HEAPTYPE, which every `class` statement sets
LAZY_IMPORT_TYPE = getattr(types, "LazyImportType", None)  # from Python 3.15

_SOURCE_HASHED_PACKAGES = {"bench"}


def register_source_package(module: str) -> None:
    """Hash the top-level package of `module`, which the harness loaded, by its source files."""
    _SOURCE_HASHED_PACKAGES.add(module.partition(".")[0])


def is_user_module(module: str) -> bool:
    """Return whether `module` is a notebook, a script, or a user's module that they import."""
    return not (is_source_hashed(module) or is_library(module))


def is_source_hashed(module: str) -> bool:
    """Return whether `module` is loaded, and belongs to a package that the harness loaded."""
    return module in sys.modules and module.partition(".")[0] in _SOURCE_HASHED_PACKAGES


def hash_object(value: object) -> str:
    """Hash `value` with all the code that it references. Raise CodeHashError on failure."""
    hasher = hashlib.sha256()
    try:
        _HashingPickler(SimpleNamespace(write=hasher.update)).dump(value)
    except CodeHashError:
        raise
    except Exception as error:  # the exception type depends on the unpicklable class
        raise CodeHashError(f"a plugin uses a value that cannot be hashed ({error})") from None
    return hasher.hexdigest()[:16]


class _HashingPickler(pickle.Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self._definition_ids: dict[Any, int] = {}  # breaks reference cycles

    @override
    def persistent_id(self, value: Any) -> object:
        """Return the substitute for `value` in the hash, or None to pickle it normally."""
        if type(value) is str:  # pickle's memo would distinguish equal strings by identity
            return b"text " + value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):  # their order depends on the process's hash seed
            return ["set", sorted(map(hash_object, value))]
        if isinstance(value, type | FunctionType | ModuleType):
            if value in self._definition_ids:
                return self._definition_ids[value]
            self._definition_ids[value] = len(self._definition_ids)
            return _decompose_definition(value)
        return _decompose_value(value)


def _decompose_value(value: Any) -> list[object] | None:
    """Return the parts of a `value` that pickle rejects, or identifies by name or address only."""
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
        return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, arguments]
    if isinstance(value, property):
        return ["property", value.fget, value.fset]
    if isinstance(value, cached_property):
        return ["cached property", value.func]
    if isinstance(value, MappingProxyType):
        return ["mapping", dict(value)]
    if callable(value) and type(value).__module__ == "functools" and hasattr(value, "__wrapped__"):
        return ["cached", value.__wrapped__]
    if isinstance(value, staticmethod | classmethod):
        return [type(value).__name__, value.__func__]
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return [str(value.dtype), list(value.shape), value.requires_grad, content]
    return None


def _decompose_definition(value: type | FunctionType | ModuleType) -> list[object]:
    if isinstance(value, ModuleType):
        if not is_user_module(value.__name__):
            return [value.__name__, _hash_module(value.__name__)]
        # After `lazy import package.child`, `child` becomes an attribute only on first access.
        for name in sorted(getattr(sys, "lazy_modules", ())):
            if name.startswith(f"{value.__name__}."):
                getattr(value, name.removeprefix(f"{value.__name__}.").partition(".")[0], None)
        return ["module", _get_attributes(value)]
    if is_importable(value) and not is_user_module(value.__module__):
        is_plugin = isinstance(value, type) and issubclass(value, Plugin)
        return [value.__qualname__, _hash_module(value.__module__, include_installed=is_plugin)]
    if isinstance(value, FunctionType):
        return _decompose_function(value)
    if not value.__flags__ & HEAP_TYPE_FLAG:
        return [value.__module__, value.__qualname__]
    return [value.__name__, type(value), value.__bases__, _get_attributes(value)]


def is_importable(definition: type | FunctionType) -> bool:
    """Return whether the module and qualified name of `definition` resolve to that object."""
    module = sys.modules.get(definition.__module__)
    path = definition.__qualname__.split(".")
    resolved: object = reduce(lambda parent, name: getattr(parent, name, None), path, module)
    return resolved is definition


def _hash_module(name: str, include_installed: bool = False) -> str:
    """Return the name of a library, and the hash of the source files of any other module."""
    if not (include_installed or is_source_hashed(name)):
        return name
    module = sys.modules[name]
    if (spec := module.__spec__) and (spec.origin or spec.submodule_search_locations):
        return hash_source_files(find_imported_files([name], spec.parent or name)) + name
    file = Path(module.__file__ or "")  # a plugin file, whose name and location are not hashed
    return hash_source_files({"": file} | find_imported_files(read_source(file).imports, ""))


def _resolve_lazy_import(value: Any) -> object:
    return value.resolve() if type(value) is LAZY_IMPORT_TYPE else value


def _get_attributes(owner: type | ModuleType) -> dict[str, object]:
    """Return the attributes of `owner` without metadata: docstrings, file names, annotations."""
    return {
        name: _resolve_lazy_import(value)
        for name, value in list(vars(owner).items())
        if not re.fullmatch(r"__\w+__|_abc_impl", name)
        or (isinstance(value, FunctionType | staticmethod | classmethod) and "annotate" not in name)
    }


def _decompose_function(function: FunctionType) -> list[object]:
    code, namespace = function.__code__, function.__globals__
    # The docstring is constant 0, which the compiler shares with an equal literal in the body.
    loads_first_constant = any(
        instruction.opname == "LOAD_CONST" and instruction.arg == 0
        for instruction in dis.get_instructions(code)
    )
    if function.__doc__ and code.co_consts[:1] == (function.__doc__,) and not loads_first_constant:
        code = code.replace(co_consts=(None, *code.co_consts[1:]))
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = [code, function.__defaults__, function.__kwdefaults__, cells, vars(function)]
    module = namespace.get("__name__", "")
    if not is_user_module(module):  # such as the wrapper from a library's decorator
        return [*parts, _hash_module(module)]

    instructions = list(_iter_instructions(code))
    names = _get_operands(instructions, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    attributes = _get_operands(instructions, "LOAD_ATTR", "IMPORT_FROM")
    builtins = names - namespace.keys()
    dynamic = builtins & {*DYNAMIC_BUILTINS, "globals"} | (names | attributes) & DYNAMIC_LOADERS
    if dynamic:
        raise CodeHashError(f"{function.__qualname__} may load code dynamically ({min(dynamic)})")
    referenced = {name: _resolve_lazy_import(namespace[name]) for name in sorted(names - builtins)}

    # A module that the function imports is either loaded already, or will be read from disk.
    files = find_imported_files(_iter_imports(instructions), namespace.get("__package__") or "")
    loaded = [sys.modules.get(name) for name in sorted(files) if is_user_module(name)]
    return [*parts, referenced, hash_source_files(files, check_unchanged=False), loaded]


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _get_operands(instructions: list[dis.Instruction], *opnames: str) -> set[str]:
    return {instruction.argval for instruction in instructions if instruction.opname in opnames}


def _iter_imports(instructions: list[dis.Instruction]) -> Iterator[str]:
    """Yield imported names. The two instructions before IMPORT_NAME load its level and fromlist."""
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, fromlist = instructions[index - 2 : index]
            for name in fromlist.argval if isinstance(fromlist.argval, tuple) else [""]:
                yield "." * level.argval + ".".join(filter(None, (instruction.argval, name)))


def pickle_with_loaded_code(value: object) -> bytes:
    """Pickle `value` for a worker, with the user's modules as loaded rather than as on disk."""
    import cloudpickle

    from .pickling import pickle_by_value

    modules = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and module.__name__ == name and is_user_module(name)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return pickle_by_value(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
