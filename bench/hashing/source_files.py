"""Hashes of source files: the harness's, and a plugin's with its transitive imports.

A hash must describe the code that runs. Python reads a file only once, so a file that was edited
after its import cannot be hashed.
"""

import ast
import hashlib
import json
import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from .. import _IMPORTED_AT
from ..errors import warn_once
from .digests import hash_path, hash_values, is_modified_since
from .imports import is_library, iter_imports, iter_module_files, resolve_import_name

HARNESS_DIRECTORY = Path(__file__).parents[1]
# Subpackages of `bench` that are hashed only for a plugin that imports them.
NON_HARNESS_PACKAGES = ("api", "cli", "methods", "protocols", "reports", "verification")
RANDOM_HASH_PREFIX = "uncertain-"

# These load code that no import statement names.
DYNAMIC_BUILTINS = {"__import__", "eval", "exec"}
DYNAMIC_LOADERS = {
    "SourceFileLoader",
    "import_module",
    "run_module",
    "run_path",
    "spec_from_file_location",
}

_DIGESTS_AT_IMPORT: dict[Path, str | None] = {}  # None if unknown


class CodeHashError(Exception):
    """The code that will run cannot be determined. The message gives the reason."""


def make_random_hash(error: CodeHashError) -> str:
    """Warn about `error`, and return a unique hash, which prevents any reuse."""
    warn_once(f"{error}, so its results are computed again in every run")
    return RANDOM_HASH_PREFIX + uuid.uuid4().hex[:16]


@dataclass(frozen=True)
class SourceInfo:
    """The result of parsing one source file."""

    digest: str  # ignores comments, docstrings and formatting
    imports: tuple[str, ...] = ()
    dynamic_loading: str = ""  # how and where it loads code by a computed name, if it does


def read_source(file: Path) -> SourceInfo:
    """Parse the current content of `file`."""
    try:
        return _parse_source(file.read_bytes())
    except OSError:
        return SourceInfo("absent")


@lru_cache(maxsize=1024)
def _parse_source(content: bytes) -> SourceInfo:
    try:
        tree = ast.parse(content)
    except SyntaxError, ValueError:  # a compiled extension, or a file that is never imported
        return SourceInfo(hashlib.sha256(content).hexdigest())
    documented_types = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
    for node in ast.walk(tree):
        if isinstance(node, documented_types) and ast.get_docstring(node) is not None:
            del node.body[0]
    imports = tuple(iter_imports(tree))
    return SourceInfo(hash_values(ast.unparse(tree)), imports, _find_dynamic_loading(tree))


def _find_dynamic_loading(tree: ast.Module) -> str:
    # Many training scripts define a function named `eval`, which shadows the builtin.
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    dynamic_names = (DYNAMIC_BUILTINS - defined) | DYNAMIC_LOADERS
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in dynamic_names:
            return f"{node.id} in line {node.lineno}"
        if isinstance(node, ast.Attribute) and node.attr in DYNAMIC_LOADERS:
            return f"{node.attr} in line {node.lineno}"
        if isinstance(node, ast.FunctionDef):
            # A module-level change to sys.path has taken effect before imports are resolved.
            attributes = (child for child in ast.walk(node) if isinstance(child, ast.Attribute))
            if any(each.attr == "path" and ast.unparse(each) == "sys.path" for each in attributes):
                return f"sys.path in the function {node.name}"
    return ""


def find_imported_files(names: Iterable[str], package: str) -> dict[str, Path]:
    """Return the file of each module that importing `names` executes, directly or transitively.

    The harness and libraries are excluded. `package` is the importer's package: it anchors relative
    names, and is included even if it is installed.
    """
    included_packages = ("bench", package.partition(".")[0])
    files: dict[str, Path] = {}
    pending = {resolve_import_name(name, package) for name in names}
    while pending:
        name = pending.pop()
        if not name or (name.partition(".")[0] not in included_packages and is_library(name)):
            continue
        for module, file in iter_module_files(name):
            if module in files or _is_harness_module(module):
                continue
            files[module] = file
            imports = read_source(file).imports
            if file.stem == "__init__":  # a package that loads lazily lists its imports in a stub
                imports += read_source(file.with_suffix(".pyi")).imports
            if module.startswith("bench."):  # its other imports are all libraries
                imports = tuple(name for name in imports if name.startswith((".", "bench.")))
            parent = module if file.stem == "__init__" else module.rpartition(".")[0]
            pending |= {resolve_import_name(name, parent) for name in imports}
    return files


def _is_harness_module(module: str) -> bool:
    package, subpackage, *_ = [*module.split("."), ""]
    return package == "bench" and subpackage not in NON_HARNESS_PACKAGES


def hash_source_files(files: Mapping[str, Path], check_unchanged: bool = True) -> str:
    """Hash `files`, keyed by module name. Raise CodeHashError if one loads code dynamically.

    With `check_unchanged`, also raise it if a file has changed since its import.
    """
    digests = {}
    for module, file in files.items():
        source = read_source(file)
        if source.dynamic_loading:
            raise CodeHashError(f"{file} may load code dynamically ({source.dynamic_loading})")
        if check_unchanged:
            _check_unchanged(file, source.digest)
        digests[module] = source.digest
    return hash_values(digests)


def is_unchanged_since_import(file: Path) -> bool:
    """Return whether the loaded code of `file` is known to equal its content on disk."""
    current_digest = read_source(file).digest
    return _get_digest_at_import(file, current_digest) == current_digest


def record_import(file: Path) -> None:
    """Record the digest of a `file` that Python is about to import, with no cached version."""
    _DIGESTS_AT_IMPORT[file] = read_source(file).digest


def _get_digest_at_import(file: Path, current_digest: str) -> str | None:
    if file not in _DIGESTS_AT_IMPORT:
        is_modified = file.exists() and is_modified_since(file, _IMPORTED_AT)
        _DIGESTS_AT_IMPORT[file] = None if is_modified else current_digest
    return _DIGESTS_AT_IMPORT[file]


def _check_unchanged(file: Path, current_digest: str) -> None:
    if _get_digest_at_import(file, current_digest) != current_digest:
        raise CodeHashError(f"{file} has changed since Python started, and needs a restart")


def get_harness_digest() -> str:
    """Return `hash_harness_files()`, or a random hash if it fails. Cache keys include it."""
    try:
        return hash_harness_files()
    except CodeHashError as error:
        return make_random_hash(error)


def hash_harness_files() -> str:
    """Hash the harness's code and data files. Raise CodeHashError if one changed since import."""
    files = _list_harness_files()
    digests = _load_harness_digests(hash_values(*map(hash_path, files)))
    for file, file_digest in zip(files, digests, strict=True):
        _check_unchanged(file, file_digest)
    return hash_values(digests)


@lru_cache(maxsize=1)
def _load_harness_digests(content_key: str) -> list[str]:
    """Return a digest per harness file. `content_key` is the hash of their raw contents.

    Parsing them takes about a second, so the digests are cached in `__pycache__`, like bytecode.
    """
    cache_file = HARNESS_DIRECTORY / f"__pycache__/digests.{sys.implementation.cache_tag}.json"
    with suppress(OSError, ValueError, KeyError):
        return list(json.loads(cache_file.read_bytes())[content_key])
    files = _list_harness_files()
    digests = [
        read_source(file).digest if file.suffix in (".py", ".pyi") else hash_path(file)
        for file in files
    ]
    if hash_values(*map(hash_path, files)) == content_key:  # no file was edited meanwhile
        with suppress(OSError):  # a read-only installation
            cache_file.parent.mkdir(exist_ok=True)
            cache_file.write_text(json.dumps({content_key: digests}))
    return digests


@cache
def _list_harness_files() -> list[Path]:
    files = (file for file in HARNESS_DIRECTORY.rglob("[!.]*") if file.is_file())
    return [
        HARNESS_DIRECTORY / name
        for name in sorted(file.relative_to(HARNESS_DIRECTORY) for file in files)
        if name.parts[0] not in NON_HARNESS_PACKAGES and "__pycache__" not in name.parts
    ]
