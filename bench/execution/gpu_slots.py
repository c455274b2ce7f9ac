"""Assigning GPUs to the pool's workers, round-robin by slot.

A worker cannot change its GPU once CUDA is initialised, so it holds one slot until it exits. The
slot is a file lock, which the system releases for the worker's replacement even after a crash.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout


@dataclass(frozen=True)
class GpuSlots:
    """The parent's GPUs, and the directory of the locks that all its workers share."""

    gpus: list[str]
    lock_directory: Path

    @classmethod
    def create(cls) -> Self:
        """Create the slots in the parent process."""
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
            import torch

            visible = ",".join(map(str, range(torch.cuda.device_count())))
        return cls(visible.split(","), Path(_get_directory().name))

    def assign_gpu(self) -> None:
        """Set `CUDA_VISIBLE_DEVICES` in this worker to the GPU of its slot."""
        slot, _ = _acquire_slot(self.lock_directory)
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]


@cache
def _get_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="sigbench-gpus-", ignore_cleanup_errors=True)


@cache  # the cache retains the lock, which would be released when collected
def _acquire_slot(lock_directory: Path) -> tuple[int, BaseFileLock]:
    for slot in count():
        with suppress(Timeout):
            lock = FileLock(lock_directory / f"{slot}.lock")
            lock.acquire(blocking=False)
            break
    return slot, lock
