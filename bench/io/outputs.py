"""Writing output files without ever replacing or removing a file that the user created or edited.

A hidden ledger in the directory holds a hash of each file that sigbench wrote there.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError, format_list
from ..hashing.digests import hash_path
from . import files

LEDGER_NAME = ".sigbench.json"
LOCK_NAME = ".sigbench.lock"


def _hash_unmodified_files(directory: Path) -> dict[str, str]:
    """Return the hash of each file that still matches the ledger, by relative path."""
    ledger = files.read_json(directory / LEDGER_NAME) if (directory / LEDGER_NAME).is_file() else {}
    names = [name for name in ledger if (directory / name).is_file()]
    current = {name: hash_path(directory / name) for name in names}
    return {name: hash for name, hash in current.items() if hash in str(ledger[name]).split()}


def find_generated_files(directory: Path) -> set[Path]:
    """Return the files under `directory` that sigbench wrote and that are unmodified."""
    return {directory / name for name in _hash_unmodified_files(directory)}


def check_replaceable(directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if `directory` is unwritable, or one of its `names` is a user's file."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, where a directory is needed")
    files.check_writable_directory(directory)
    generated, conflicts = find_generated_files(directory), []
    for file in (directory / name for name in names):
        with suppress(FileNotFoundError):  # any other error, as for a long name, must propagate
            file.lstat()
            conflicts += [] if file in generated else [file]
    if conflicts:
        raise InputError(
            f"{format_list(conflicts, 3)} would be replaced, but sigbench did not write it, or it "
            f"has been edited since; move it away or write elsewhere"
        )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`: concurrent writers would lose each other's ledger entries."""
    from filelock import FileLock

    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK_NAME):
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows this fails, and filelock deletes the file
                (directory / LOCK_NAME).unlink()


def write_outputs(
    directory: Path, contents: Mapping[str, bytes], supersedes: Iterable[str] = ()
) -> list[Path]:
    """Write all the files, or none if one would replace a user's file.

    Args:
        directory: The output directory.
        contents: Each file's content, by its path within the directory.
        supersedes: Patterns such as `tables/*.tex`. Files that sigbench wrote earlier and that
            match one are removed, unless they are written again or have been edited.
    """
    with _lock_directory(directory):
        check_replaceable(directory, contents)
        _write_files_and_ledger(directory, contents, supersedes)
    return [directory / name for name in contents]


def _write_files_and_ledger(
    directory: Path, contents: Mapping[str, bytes], supersedes: Iterable[str]
) -> None:
    old = _hash_unmodified_files(directory)
    new = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    # Until all are written, the ledger accepts both versions, so that a kill orphans no file.
    both = {name: f"{old.get(name, '')} {hash}" for name, hash in new.items()}
    files.replace_file(directory / LEDGER_NAME, files.encode_json(old | both))
    for file in [file for pattern in supersedes for file in directory.glob(pattern)]:
        name = file.relative_to(directory).as_posix()
        if name in old and name not in new:
            del old[name]
            file.unlink()
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        files.replace_file(directory / name, content)
    files.replace_file(directory / LEDGER_NAME, files.encode_json(old | new))
