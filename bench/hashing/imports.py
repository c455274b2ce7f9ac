"""Static resolution of import statements to files. No module is executed."""

import ast
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def iter_imports(tree: ast.AST) -> Iterator[str]:
    """Yield the dotted name of every import in `tree`. A relative one keeps its leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (parent + alias.name for alias in node.names)


def resolve_import_name(name: str, package: str) -> str | None:
    """Return the absolute form of `name` as imported from `package`, or None if it is invalid."""
    try:
        return resolve_name(name, package)
    except ImportError:
        return None


def iter_module_files(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each module that importing `name` executes, outermost first."""
    parent, search_path = "", None
    for part in name.split("."):
        if part == "*":
            for child in pkgutil.iter_modules(search_path):
                yield from iter_module_files(f"{parent}.{child.name}")
            return
        module = f"{parent}.{part}" if parent else part
        # `find_spec` supports editable installs, but would import a parent that is not loaded yet.
        is_parent_loaded = not parent or parent in sys.modules
        spec = _find_spec(module) if is_parent_loaded else PathFinder.find_spec(part, search_path)
        if spec and spec.has_location and spec.origin:
            yield module, Path(spec.origin)
        if not (spec and spec.submodule_search_locations):
            return
        parent, search_path = module, list(spec.submodule_search_locations)


def _find_spec(module: str) -> ModuleSpec | None:
    try:
        return find_spec(module)
    except ValueError, ImportError:  # a module that was created in memory has no spec
        return None


def is_library(module: str) -> bool:
    """Return whether `module` belongs to the standard library or to an installed distribution."""
    package = module.partition(".")[0]
    spec = _find_spec(package) if package not in ("", "__main__") else None
    if spec is None:
        return False
    if spec.origin in ("built-in", "frozen"):
        return True
    return all(map(_is_installed, spec.submodule_search_locations or [spec.origin or ""]))


@lru_cache(maxsize=4096)
def is_library_path(location: str) -> bool:
    """Return whether `location` is in the standard library or in a directory of packages."""
    path = Path(location)
    is_package = bool({"site-packages", "dist-packages"} & set(path.parts))
    return is_package or path.resolve().is_relative_to(STANDARD_LIBRARY)


@cache
def _is_installed(location: str) -> bool:
    """Return whether an installer created `location`, a top-level module's directory or file."""
    if is_library_path(location):
        return True
    path = Path(location)
    # `pip install --target` writes to any directory, and lists each file in a RECORD there.
    prefixes = (f"\n{path.name}/", f"\n{path.name},")
    records = ("\n" + file.read_text("utf-8") for file in path.parent.glob("*.dist-info/RECORD"))
    return any(prefix in record for record in records for prefix in prefixes)
