"""Detection of training state that a checkpoint does not hold, such as a layer's plain counter."""

import gc
import hashlib
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

MAX_OBJECT_COUNT = 1_000_000
CACHE_PREFIXES = "__", "_abc_"  # of attributes that Python fills lazily, such as `__slotnames__`
LIBRARY_NAMES = {"bench", *sys.stdlib_module_names}


def hash_hidden_state(
    roots: Iterable[object], saved_tensors: Iterable[object], ignored: Iterable[object]
) -> bytes | None:
    """Hash every value that `roots` can reach, or return None if that is infeasible.

    This follows attributes and closures, and the globals and classes of code outside libraries.
    It omits the values of `saved_tensors`, the `ignored` objects and the global random generators.
    Hashes are comparable only within one process.
    """
    saved = {id(tensor): tensor for tensor in saved_tensors if isinstance(tensor, Tensor)}
    generators = random._inst, np.random.mtrand._rand, torch.default_generator
    # Holding each visited object keeps the id of a temporary one from being reused.
    visited = {id(value): value for value in (*ignored, *generators)}
    digest, pending = hashlib.sha256(), list(roots)
    while pending and len(visited) < MAX_OBJECT_COUNT:
        value: Any = pending.pop()
        if isinstance(value, str | bytes | bytearray | int | float | complex | None):
            digest.update(ascii(value).encode() + b",")
        elif id(value) in visited:
            digest.update(b"visited,")
        else:
            visited[id(value)] = value
            try:
                children = [value.requires_grad] if id(value) in saved else _get_children(value)
            except Exception:  # an arbitrary object may raise any type
                return None
            digest.update(f"{type(value).__qualname__}/{len(children)},".encode())
            pending += children
    return None if pending else digest.digest()


def _get_children(value: Any) -> list[object]:
    """Return the objects that make up the state of `value`."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) is dict:
        return [] if "__spec__" in value and _is_library(value) else [*value, *value.values()]
    if isinstance(value, Tensor) and value.layout == torch.strided:
        content = value.detach().cpu().flatten().clone().view(torch.uint8).numpy()
        return [hashlib.sha256(content).digest(), value.requires_grad]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, FunctionType):
        names = () if _is_library(value.__globals__) else _get_names(value.__code__)
        used_globals = [value.__globals__.get(name) for name in names]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__qualname__, value.__closure__, defaults, vars(value), used_globals]
    if isinstance(value, type | ModuleType):
        module = sys.modules.get(value.__module__) if isinstance(value, type) else value
        if module and _is_library(vars(module)):
            return [id(value)]
        attributes = vars(value).items()
        items = [
            item
            for name, item in attributes
            if callable(item) or not name.startswith(CACHE_PREFIXES)
        ]
        return [*items, *getattr(value, "__mro__", ())]
    if isinstance(value, nn.Module):  # the trainer sets `training` before each epoch
        return [type(value), value.__getstate__() | {"training": None}]
    if isinstance(value, CellType | CodeType):
        return gc.get_referents(value)
    with suppress(Exception):  # an unpicklable object may raise any type
        if not isinstance(parts := value.__reduce_ex__(4), str):
            return [*parts[:3], *(list(items or ()) for items in parts[3:5])]
    return [type(value), repr(value), *gc.get_referents(value)]


def _get_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _get_names(constant)


def _is_library(namespace: Mapping[str, Any]) -> bool:
    """Return whether `namespace` holds the globals of an installed or a standard module."""
    package = str(namespace.get("__name__")).partition(".")[0]
    file = str(namespace.get("__file__"))
    return package in LIBRARY_NAMES or "site-packages" in file or "dist-packages" in file
