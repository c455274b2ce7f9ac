"""Exceptions that the command line prints as messages, and helpers to format those messages."""

import errno
import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from typing import override

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(Exception):
    """Invalid usage or input. The command line prints the message and exits with code 2."""


class LeakError(InputError):
    """A fold would expose test data to a method."""


class WorkerLostError(RuntimeError):
    """A worker process died twice on the same task. The command line exits with code 1."""

    @override
    def __str__(self) -> str:
        return "a worker process died, even when it ran alone; the usual cause is too little memory"


@contextmanager
def convert_system_exit() -> Iterator[None]:
    """Convert a plugin's `sys.exit` to InputError, since exit code 0 would signal success."""
    try:
        yield
    except SystemExit as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{frame.filename}, line {frame.lineno}"
        raise InputError(f"a plugin called sys.exit({error.code!r}) in {location}") from None


@cache
def warn_once(message: str) -> None:
    """Log `message` as a warning, at most once per process."""
    logging.getLogger("bench").warning("%s", message)


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for an unknown `name` in `category`, with the closest of `valid_names`."""
    names = sorted(valid_names)
    if not names:
        return InputError(f"unknown {category} {name!r}; there are none")
    closest = get_close_matches(name.lower(), names, n=1, cutoff=0)[0]
    return InputError(
        f"unknown {category} {name!r}; closest is {closest!r}. Known: {format_list(names, 30)}"
    )


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` of `items` with commas, and append the count of the rest."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular `noun`, pluralised if needed, as in "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
