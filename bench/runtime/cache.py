"""The disk cache shared between runs. Only its owner can read it, and it is safe to delete."""

import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Flag
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import diskcache
import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save, save_file

from ..errors import InputError, warn_once
from ..interfaces import StateDict

DEFAULT_GIGABYTES = 10
CACHE_FILE_NAME = re.compile(r"cache\.db.*|[0-9a-f]{2}")  # the names that diskcache creates
ELAPSED_KEY = ":seconds"  # the entry for a checkpoint's elapsed time


class Access(Flag):
    """The permitted cache operations."""

    NONE, READ, WRITE, ALL = 0, 1, 2, 3


_ACCESS = ContextVar("access", default=Access.ALL)


def get_or_compute[Entry: StateDict | None](
    keys: Sequence[str], compute: Callable[[list[int]], Sequence[Entry]]
) -> list[Entry]:
    """Return an entry for each of the `keys`: from the cache, or else computed and stored.

    `compute` receives the indices of the missing keys, and returns an entry for each.
    An entry of None is not stored.
    """
    entries = cast(list[Entry], _read_entries(keys))
    if missing := [index for index, entry in enumerate(entries) if entry is None]:
        for index, entry in zip(missing, compute(missing), strict=True):
            entries[index] = entry
        _write_entries(
            {keys[index]: state for index in missing if (state := entries[index]) is not None}
        )
    return entries


def read_entry(key: str) -> StateDict | None:
    """Return the entry under `key`, if there is one."""
    return _read_entries([key])[0]


def write_entry(key: str, state: StateDict) -> None:
    """Store `state` under `key`, replacing any earlier entry."""
    _write_entries({key: state})


@dataclass
class Checkpoints:
    """The harness's `bench.interfaces.Checkpoints`, for the fit with this `key`."""

    key: str
    _names: set[str] = field(default_factory=set)
    _start_time: float = field(default_factory=time.perf_counter)

    def get_elapsed_seconds(self) -> float:
        """Return the fit's elapsed time, including earlier attempts up to the loaded checkpoint."""
        return time.perf_counter() - self._start_time

    def save(self, name: str, state: StateDict) -> None:
        self._names.add(name)
        _write_entries(
            {f"{self.key}/{name}": state | {ELAPSED_KEY: np.array([self.get_elapsed_seconds()])}}
        )

    def load(self, name: str) -> StateDict | None:
        self._names.add(name)
        state = read_entry(f"{self.key}/{name}")
        if state is not None:
            self._start_time = min(
                self._start_time, time.perf_counter() - state.pop(ELAPSED_KEY).item()
            )
        return state

    def delete_all(self) -> None:
        """Delete the cache entries of all checkpoints under `key`."""
        with _suppress_cache_errors():
            for name in self._names if Access.WRITE in get_access() else ():
                _get_store().delete(f"{self.key}/{name}", retry=True)


def _get_size_limit() -> int:
    text = os.environ.get("BENCH_CACHE_GB") or str(DEFAULT_GIGABYTES)
    try:
        return int(float(text) * 1e9)
    except ValueError:
        raise InputError(f"BENCH_CACHE_GB must be a number, not {text!r}") from None


def _get_store() -> diskcache.Cache:
    directory = os.environ.get("BENCH_CACHE") or platformdirs.user_cache_dir("sigbench")
    return _open_store(Path(directory).expanduser(), _get_size_limit())


class _StateDisk(diskcache.Disk):  # type: ignore[misc]
    """Stores a `StateDict` in safetensors format, followed by its CRC-32."""

    def store(self, value: StateDict, read: bool, key: object = None) -> Any:
        arrays = {name: np.ascontiguousarray(array) for name, array in value.items()}
        if sum(array.nbytes for array in arrays.values()) < self.min_file_size:
            content = save(arrays)
            return super().store(content + zlib.crc32(content).to_bytes(4), read)
        # Serialising an ensemble in memory would copy its hundreds of MB three times.
        name, path = self.filename()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        try:
            save_file(arrays, path)
        except SafetensorError as error:  # such as a full disk
            self.remove(name)
            raise OSError(error) from None
        with Path(path).open("r+b") as file:
            checksum = 0
            for chunk in iter(partial(file.read, 2**20), b""):
                checksum = zlib.crc32(chunk, checksum)
            file.write(checksum.to_bytes(4))
            return file.tell(), diskcache.core.MODE_BINARY, name, None

    def fetch(self, mode: int, filename: str, value: object, read: bool) -> object:
        # diskcache would unpickle an entry that is marked as a pickle, whoever wrote it.
        is_bytes = mode in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY)
        return super().fetch(mode, filename, value, read) if is_bytes else None


@cache
def _open_store(directory: Path, size_limit: int) -> diskcache.Cache:
    """Open the cache. It holds signatures, so its directory gets mode 0o700."""
    if not all(CACHE_FILE_NAME.fullmatch(child.name) for child in directory.glob("*")):
        directory /= "sigbench"  # the directory has other uses, so its mode must not change
    directory.mkdir(0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)
    # A file costs far more time than a database row, so only large entries go to files.
    return diskcache.Cache(
        str(directory),
        disk=_StateDisk,
        size_limit=size_limit,
        disk_min_file_size=2**20,
        cull_limit=0,
    )


def _deserialise_state(value: object) -> StateDict | None:
    """Return None for a missing or corrupt entry, so that it is recomputed."""
    if not isinstance(value, bytes) or value[-4:] != zlib.crc32(content := value[:-4]).to_bytes(4):
        return None
    try:
        return load(content)
    except SafetensorError:
        return None


@contextmanager
def restrict_access(allowed: Access) -> Iterator[None]:
    """Restrict the cache to the `allowed` operations, within those that outer blocks permit."""
    token = _ACCESS.set(get_access() & allowed)
    try:
        yield
    finally:
        _ACCESS.reset(token)


@contextmanager
def disable_cache() -> Iterator[None]:
    """Disable cache reads and writes inside this block."""
    with restrict_access(Access.NONE):
        yield


def get_access() -> Access:
    """Return the cache operations that the current context permits."""
    return _ACCESS.get()


@contextmanager
def _suppress_cache_errors() -> Iterator[None]:
    """Log I/O errors as warnings: a full or corrupt cache must not fail a fold."""
    try:
        yield
    except (OSError, sqlite3.DatabaseError) as error:
        warn_once(f"going on without the cache: {error}")


def _read_entries(keys: Collection[str]) -> list[StateDict | None]:
    with _suppress_cache_errors():
        if Access.READ in get_access():
            return list(map(_deserialise_state, map(_get_store().get, keys)))
    return [None] * len(keys)


def _write_entries(entries: Mapping[str, StateDict]) -> None:
    if Access.WRITE not in get_access() or not entries:
        return
    with _suppress_cache_errors():
        store = _get_store()
        with store.transact(retry=True):
            for key, state in entries.items():
                if sum(array.nbytes for array in state.values()) < store.size_limit / 2:
                    store.set(key, state)
        store.cull(retry=True)
