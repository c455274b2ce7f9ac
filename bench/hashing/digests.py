"""Platform-independent hashes of values, arrays and files."""

import hashlib
import json
import stat
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..interfaces import StateDict


def hash_values(*parts: Any) -> str:
    """Return a short hash of the JSON-serialisable `parts`. The split order depends on it."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def hash_arrays(arrays: StateDict) -> str:
    """Hash the names, shapes and values of the `arrays`."""
    return hash_values(
        {
            name: [array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()]
            for name, array in arrays.items()
        }
    )


def hash_path(path: Path) -> str:
    """Hash the content of the file or directory at `path`, independently of its location."""
    status = path.stat()
    if stat.S_ISREG(status.st_mode):
        # Two quick edits can share a coarse timestamp, so a recent file bypasses the cache.
        is_recent = time.time() - max(status.st_mtime, status.st_ctime) < 2
        stat_key = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _hash_file(path) if is_recent else _hash_file_cached(path.absolute(), stat_key)
    if not stat.S_ISDIR(status.st_mode):
        return ""  # reading a FIFO or a device may never end
    files = (file for file in path.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return hash_values({file.relative_to(path).as_posix(): hash_path(file) for file in files})


def is_modified_since(path: Path, start_time: float) -> bool:
    """Return whether `path` changed between `start_time` and now.

    `st_ctime` reveals a copy that preserves `st_mtime`, but is the creation time on Windows.
    """
    status = path.stat()
    return any(start_time < each <= time.time() for each in (status.st_mtime, status.st_ctime))


@lru_cache(maxsize=4096)
def _hash_file_cached(path: Path, stat_key: tuple[int, ...]) -> str:
    return _hash_file(path)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
