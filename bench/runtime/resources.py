"""The core and memory limits of this process, and the thread counts of its libraries."""

import atexit
import ctypes
import gc
import math
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS = Path("/proc/self/cgroup")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# Inside `limit_threads`: the thread limit, and the core count outside the block.
_LIMIT: ContextVar[tuple[int, int] | None] = ContextVar("thread_limit", default=None)


def get_core_count() -> int:
    """Return the number of usable cores, or OMP_NUM_THREADS if that is lower."""
    if limit := _LIMIT.get():
        return limit[1]
    usable_count = _count_usable_cores()
    return min(usable_count, _read_count_variable("OMP_NUM_THREADS") or usable_count)


def get_thread_count() -> int:
    """Return the current thread count of the numerical libraries."""
    return limit[0] if (limit := _LIMIT.get()) else get_core_count()


@cache
def _count_usable_cores() -> int:
    """Return the lowest of the CPU affinity, the cgroup quotas and the SLURM allocation."""
    quotas = [
        *_read_cgroup_values("cpu", "cpu.max"),  # version 2
        *_read_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    limits = [math.ceil(quota / period) for quota, period in quotas]
    return min(filter(None, [os.process_cpu_count(), _get_slurm_core_count(), *limits]), default=1)


def _read_count_variable(name: str) -> int:
    """Return the environment variable `name` as an integer, or 0 if it is unset or invalid."""
    text = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP allows a list
    return int(text) if text.isdecimal() else 0


def _get_slurm_core_count() -> int:
    """Return the cores of this SLURM job on this node, or 0 outside a job."""
    return _read_count_variable("SLURM_CPUS_ON_NODE") or _read_count_variable("SLURM_CPUS_PER_TASK")


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Set BLAS, OpenMP, OpenCV and torch to `count` threads each, inside the `with` block.

    The thread count changes the floating-point reduction order, and therefore the scores.
    """
    if (limit := _LIMIT.get()) and limit[0] == count:
        yield
        return
    default_count = get_thread_count()
    previous_counts = {name: library.get() for name, library in _find_libraries().items()}
    with ExitStack() as stack:
        stack.callback(_LIMIT.reset, _LIMIT.set((count, get_core_count())))
        for name in THREAD_VARIABLES:  # a library that is loaded later reads these
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, str(count))
        stack.callback(_set_threads, default_count, previous_counts)  # restores user settings
        _set_threads(count, {})
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _set_threads(count: int, overrides: dict[str, int]) -> None:
    for name, library in _find_libraries().items():
        library.set(overrides.get(name, count))


class _ThreadControl(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], object]


def _find_libraries() -> dict[str, _ThreadControl]:
    """Return the thread-count getter and setter of each loaded numerical library."""
    import cv2

    libraries = {
        pool.filepath: _ThreadControl(pool.get_num_threads, pool.set_num_threads)
        for pool in _find_thread_pools(len(sys.modules))
    }
    libraries["cv2"] = _ThreadControl(cv2.getNumThreads, cv2.setNumThreads)
    if torch := sys.modules.get("torch"):
        libraries["torch"] = _ThreadControl(torch.get_num_threads, torch.set_num_threads)
    return libraries


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> list[Any]:
    """Cache the search by `module_count`: it takes milliseconds, and only imports add pools."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().lib_controllers)


def tune_process() -> None:
    """Tune garbage collection and allocation, for the `bench` program or a worker only."""
    # Importing torch creates a million long-lived objects. Scanning them in repeated collections,
    # and again at exit, would take a second.
    gc.set_threshold(100_000)
    atexit.register(_freeze_heap)
    reuse_freed_memory()


def _freeze_heap() -> None:
    """Skip the final garbage collection, unless triton would then report its types as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


@cache
def reuse_freed_memory() -> None:
    """Stop glibc from returning each large array to the kernel, which costs page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 2**26)
        mallopt(trim_threshold, 2**29)


def get_available_bytes() -> int:
    """Return the memory that this process and its workers may still allocate.

    A container or a SLURM job usually gets far less than the host has free.
    """
    import psutil

    used_bytes = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):  # the process has exited
            used_bytes += process.memory_info().rss
    limits = _read_memory_limits()
    return int(min([psutil.virtual_memory().available, *(limit - used_bytes for limit in limits)]))


def _read_memory_limits() -> Iterator[int]:
    """Yield the cgroups' limits in bytes, and SLURM's, which may be enforced without a cgroup."""
    for name in ("memory.max", "memory.limit_in_bytes"):  # versions 2 and 1
        yield from (limit for (limit,) in _read_cgroup_values("memory", name))
    job_core_count = _get_slurm_core_count() or _count_usable_cores()
    for name, multiplier in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", job_core_count)):
        if mebibytes := _read_count_variable(name):
            yield mebibytes * multiplier * 2**20


def _read_cgroup_values(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the integers in `file_names`, for this process's cgroup and for each ancestor.

    A cgroup without a limit, which has `max` or -1 in its file, is skipped.
    """
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # empty in version 2
            continue
        # A joint hierarchy, such as cpu,cpuacct, is also linked under each controller's name.
        has_joint_mount = (CGROUP_ROOT / controllers).is_dir()
        mount = CGROUP_ROOT / (controllers if has_joint_mount else controller)
        group = Path(path.lstrip("/"))
        for directory in (mount / level for level in (group, *group.parents)):
            with suppress(OSError):
                values = " ".join((directory / name).read_text() for name in file_names).split()
                if values and all(map(str.isdecimal, values)):
                    yield list(map(int, values))


class HardwareSelection(NamedTuple):
    """The `device` and `precision` that `bench.hardware.select` returned for a `context`."""

    context: object
    device: str
    precision: str


# Not a ContextVar, since a fit may select its hardware in another thread.
_HARDWARE_RECORDERS: dict[int, list[HardwareSelection]] = {}


@contextmanager
def record_hardware_selections() -> Iterator[list[HardwareSelection]]:
    """Collect the results of `bench.hardware.select` in the block, without importing torch."""
    selections: list[HardwareSelection] = []
    _HARDWARE_RECORDERS[id(selections)] = selections
    try:
        yield selections
    finally:
        del _HARDWARE_RECORDERS[id(selections)]


def report_hardware_selection(selection: HardwareSelection) -> None:
    """Append `selection` to every active recorder."""
    for selections in list(_HARDWARE_RECORDERS.values()):
        selections.append(selection)
