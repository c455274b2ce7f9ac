"""Atomic writes: a file or directory gets its final name only once it is complete."""

import errno
import json
import os
import re
import shutil
import stat
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError

STALE_AFTER_SECONDS = 3600  # seconds; a write takes a few
type Record = dict[str, Any]


def make_slug(text: str) -> str:
    """Convert `text` to a form that is valid in a file name on any system."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40] or "x"


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".draft-{uuid.uuid4().hex}")


def _write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`. Readers see the old file or the new one, never a partial one."""
    temporary = _make_temporary_path(path)
    try:
        _write_synced(temporary, content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def try_create_directory(path: Path, files: dict[str, bytes]) -> bool:
    """Atomically create the directory `path` with `files`, keyed by relative path.

    Returns False if the directory exists and is not empty.
    """
    temporary = _make_temporary_path(path)
    try:
        for name, content in files.items():
            (temporary / name).parent.mkdir(parents=True, exist_ok=True)
            _write_synced(temporary / name, content)
        with suppress(OSError):  # Windows cannot rename onto a directory, even an empty one
            path.rmdir()
        try:
            temporary.rename(path)
        except OSError:
            if not path.is_dir():
                raise
            return False
        return True
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def remove_stale_temporaries(directory: Path) -> None:
    """Delete the temporary directories that a killed process left in `directory`."""
    for temporary in directory.glob(".draft-*/"):
        with suppress(FileNotFoundError):  # another process has just finished it
            if temporary.stat().st_mtime < time.time() - STALE_AFTER_SECONDS:
                shutil.rmtree(temporary)


def check_writable_directory(directory: Path) -> None:
    """Raise InputError unless files can be created in `directory`, which need not exist yet.

    It creates a file, since `os.access` is wrong for root and on some network file systems.
    """
    try:
        for ancestor in (directory, *directory.parents):
            with suppress(FileNotFoundError):
                ancestor.lstat()
                break
        probe = _make_temporary_path(ancestor / "probe")
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"cannot write to the directory {directory}: {error.strerror}") from None


def check_output_directory(path: Path) -> Path:
    """Check early that `create_new_directory` will succeed for `path`, and return it."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists; remove it or choose another name")
    check_writable_directory(path.resolve().parent if path.exists() else path.resolve())
    return path


def create_new_directory(path: Path, files: dict[str, bytes]) -> None:
    """Call `try_create_directory`, and raise InputError if `path` is not empty."""
    if not try_create_directory(path.resolve(), files):
        raise InputError(f"{path} already exists; remove it or choose another name")


def encode_json(value: Any) -> bytes:
    """Serialise `value` as the content of a JSON file."""
    return json.dumps(value, indent=1).encode() + b"\n"


def check_regular_file(path: Path) -> Path:
    """Return `path`, or raise OSError unless it is a regular file. A FIFO or device can block."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    return path


def read_json(path: Path) -> Record:
    """Read the JSON object in the file `path`. Raise InputError if there is none."""
    try:
        return dict(json.loads(check_regular_file(path).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
