"""import-linter's contracts, extended to the directories that are installed inside `bench`.

Its graph follows the directory tree, so it has the node `methods.hog` and attributes an import of
`bench.methods.hog` to `bench`. These contracts first add each such edge under the directory's name.
"""

import ast
from pathlib import Path

from importlinter.contracts.acyclic_siblings import AcyclicSiblingsContract
from importlinter.contracts.forbidden import ForbiddenContract
from importlinter.contracts.layers import LayersContract

MAPPED = ("methods", "protocols", "reports")


def iter_imported_names(module, file):
    """Yield each absolute name that `file` imports, with its AST node."""
    installed = ["bench"] * module.startswith(MAPPED) + module.split(".")
    package = installed if file.name == "__init__.py" else installed[:-1]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), node) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            parent += node.module.split(".") if node.module else []
            yield from (([*parent, alias.name], node) for alias in node.names)


def add_mapped_imports(graph):
    modules = {name for name in graph.modules if name.partition(".")[0] in ("bench", *MAPPED)}
    for module in modules:
        stem = Path(*module.split("."))
        file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        for (top, *parts), node in iter_imported_names(module, file):
            if top != "bench":
                continue
            parts = parts if parts and parts[0] in MAPPED else ["bench", *parts]
            while ".".join(parts) not in modules:
                parts.pop()
            imported = ".".join(parts)
            if not graph.direct_import_exists(importer=module, imported=imported):
                line = {"line_number": node.lineno, "line_contents": ast.unparse(node)}
                graph.add_import(importer=module, imported=imported, **line)


class MappedDirectoriesMixin:
    def check(self, graph, *arguments, **options):
        add_mapped_imports(graph)
        return super().check(graph, *arguments, **options)


class Layers(MappedDirectoriesMixin, LayersContract):
    pass


class Forbidden(MappedDirectoriesMixin, ForbiddenContract):
    pass


class Acyclic(MappedDirectoriesMixin, AcyclicSiblingsContract):
    pass
