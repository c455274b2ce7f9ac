"""The shared pool of worker processes, for images and for folds.

Workers start on first use and are reused. An item gets the same thread count in a worker as in the
calling process, so its result does not depend on where it runs.
"""

import logging
import multiprocessing
import os
import pickle
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ..errors import WorkerLostError, format_count, warn_once
from . import cache
from .resources import get_available_bytes, get_core_count, limit_threads, tune_process

WORKER_BYTES = 800_000_000  # a worker with torch loaded
MIN_POOL_SECONDS = 3  # of work; below it, worker start-up costs more than it saves
IDLE_TIMEOUT_SECONDS = 300  # after which a worker exits and frees its memory

_pool: Any = None
_pool_size = 0
_is_worker = False


def limit_workers_by_memory(requested_count: int, bytes_per_worker: float) -> int:
    """Return how many of `requested_count` workers fit into the available memory, at least 1."""
    available_bytes = get_available_bytes() + _pool_size * WORKER_BYTES
    return max(1, min(requested_count, int(available_bytes / bytes_per_worker)))


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` in this process, with one thread per core, preserving order."""
    if get_core_count() == 1:
        return list(map(function, items))
    context = copy_context()  # propagates the cache access mode to each thread
    with ThreadPoolExecutor(get_core_count()) as executor:
        return list(executor.map(lambda item: context.copy().run(function, item), items))


def process_map[T, R](
    function: Callable[[T], R], items: Sequence[T], seconds_each: float, thread_safe: bool = True
) -> list[R]:
    """Apply `function` to `items` on all cores, preserving order.

    Args:
        function: It must be picklable, as must the items and the results.
        items: The argument of each call.
        seconds_each: The estimated time per item. A short workload runs in this process.
        thread_safe: Whether a workload in this process may use several threads.
    """
    use_pool = len(items) * seconds_each > MIN_POOL_SECONDS / (10 if _pool_size else 1)
    worker_count = (
        limit_workers_by_memory(get_core_count(), WORKER_BYTES)
        if use_pool and not _is_worker
        else 1
    )
    if worker_count == 1 or len(items) == 1:
        with limit_threads(1):
            return thread_map(function, items) if thread_safe else list(map(function, items))
    chunks = list(_split_into_chunks(items, worker_count))
    results: dict[int, list[R]] = {}
    for index, outcome in map_unordered(partial(_map_chunk, function), chunks, worker_count, 1):
        if isinstance(outcome, WorkerLostError):
            raise outcome
        results[index] = outcome
    return [result for index in sorted(results) for result in results[index]]


def _split_into_chunks[T](items: Sequence[T], worker_count: int) -> Iterator[Sequence[T]]:
    """Yield chunks of decreasing size: large ones save messages, small ones balance the load."""
    start, min_size = 0, max(1, len(items) // (64 * worker_count))
    while start < len(items):
        size = max(min_size, (len(items) - start) // (2 * worker_count))
        yield items[start : start + size]
        start += size


def _map_chunk[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return list(map(function, items))


def map_unordered[T, R](
    function: Callable[[T], R], items: Sequence[T], worker_count: int, cores_per_worker: int
) -> Iterator[tuple[int, R | WorkerLostError]]:
    """Apply `function` to `items` in the pool, and yield (index, result) in completion order.

    A worker usually dies for lack of memory, so the items in progress are retried with half the
    `worker_count`. If a single worker dies too, its item's result is a `WorkerLostError`.
    """
    import cloudpickle

    call = _RemoteCall(
        cloudpickle.dumps(function),
        cores_per_worker,
        Path.cwd(),
        sys.path,
        dict(os.environ),
        cache.get_access(),
    )
    pending = deque(range(len(items)))
    while pending:
        try:
            pool = _get_pool(worker_count)
        except OSError as error:  # its locks are in /dev/shm, which may be full or absent
            warn_once(f"cannot start worker processes ({error}); continuing in this process")
            with limit_threads(cores_per_worker):
                yield from ((index, function(items[index])) for index in pending)
            return
        lost = yield from _run_until_broken(pool, call, items, pending, worker_count)
        if lost and worker_count == 1:
            yield lost[0], WorkerLostError()
        elif lost:
            worker_count //= 2
            pending.extendleft(lost)
            logging.getLogger("bench").warning(
                "a worker process died, possibly out of memory; retrying with %s",
                format_count(worker_count, "worker"),
            )


def _run_until_broken(
    pool: Any, call: _RemoteCall, items: Sequence[Any], pending: deque[int], worker_count: int
) -> Generator[tuple[int, Any], None, list[int]]:
    """Yield the results of the `pending` indices. Return those in progress if `pool` breaks."""
    running: dict[Future[Any], int] = {}
    try:
        while pending or running:
            while pending and len(running) < worker_count:
                future = pool.submit(call, items[pending[0]])
                running[future] = pending.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                result = future.result()
                yield running.pop(future), result
    except BrokenExecutor:
        _discard_pool(pool)
        return list(running.values())
    except BaseException:  # after an error or an interrupt, no caller collects the running items
        if running:
            _discard_pool(pool, kill_workers=True)
        raise
    return []


def _get_pool(worker_count: int) -> Any:
    """Return the pool, which is replaced if it does not have `worker_count` workers."""
    from loky import ProcessPoolExecutor  # joblib's copy lacks LOKY_MAX_MEMORY_LEAK_SIZE

    global _pool, _pool_size
    # loky replaces a worker that exits when idle, and loses no work.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    if _pool_size != worker_count:
        if _pool:
            _discard_pool(_pool)
        _pool = ProcessPoolExecutor(
            worker_count,
            timeout=IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            # By default loky restarts a worker that grows by 300 MB, as importing torch makes it.
            env={"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)},
        )
        _pool_size = worker_count
    return _pool


def _discard_pool(pool: Any, kill_workers: bool = False) -> None:
    global _pool, _pool_size
    if pool is _pool:
        _pool, _pool_size = None, 0
    pool.shutdown(kill_workers=kill_workers)


def _initialize_worker(parent_pid: int) -> None:
    global _is_worker
    _is_worker = True
    tune_process()
    threading.Thread(target=_watch_parent, args=(parent_pid,), daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # for a plugin's DataLoader


def _watch_parent(parent_pid: int) -> None:
    """Exit when the parent does, since a killed parent cannot stop its workers."""
    import psutil

    # On Windows `getppid` keeps returning a dead parent's PID; elsewhere the process is reparented.
    while psutil.pid_exists(parent_pid) and (os.name == "nt" or os.getppid() == parent_pid):
        time.sleep(0.5)
    os._exit(1)


@dataclass(frozen=True)
class _RemoteCall:
    """A function with the caller's process state, which may change after the workers start."""

    pickled_function: bytes
    core_count: int
    working_directory: Path
    import_path: list[str]
    environment: dict[str, str]
    cache_access: cache.Access

    def __call__(self, item: Any) -> Any:
        os.chdir(self.working_directory)
        sys.path[:] = self.import_path
        os.environ.clear()
        os.environ.update(self.environment, OMP_NUM_THREADS=str(self.core_count))
        with limit_threads(self.core_count), cache.restrict_access(self.cache_access):
            return _unpickle_function(self.pickled_function)(item)


@lru_cache(maxsize=1)
def _unpickle_function(content: bytes) -> Any:
    """Unpickle once per worker and not per item, since the function may hold a network."""
    return pickle.loads(content)
