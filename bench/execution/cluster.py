"""Running folds on several machines with Dask. Workers only compute, and the caller stores."""

import multiprocessing
import sys
import threading
from collections.abc import Iterator, Sequence

from ..errors import InputError
from ..runtime.resources import get_core_count, limit_threads
from .fitting import Fit
from .fold_evaluation import run_fold
from .job import Job, Outcome
from .local import group_by_fit

try:
    import distributed
except ModuleNotFoundError:
    raise InputError("--scheduler needs the extra: pip install '.[dask]'") from None

CONNECT_TIMEOUT_SECONDS = 15

# torch seeds one generator per process, so two folds must not run concurrently in one worker.
_FOLD_LOCK = threading.Lock()


def _run_group_exclusively(jobs: Sequence[Job]) -> list[Outcome]:
    with _FOLD_LOCK, limit_threads(get_core_count()):
        # A plugin's DataLoader starts child processes, which a daemonic Dask worker may not do.
        multiprocessing.current_process().daemon = False
        multiprocessing.set_start_method(None, force=True)
        last_fit: dict[str, Fit] = {}
        return [run_fold(job, last_fit=last_fit) for job in jobs]


def run_on_cluster(jobs: Sequence[Job], scheduler: str) -> Iterator[tuple[Job, Outcome]]:
    """Submit `jobs` to the Dask address `scheduler`, and yield each job with its outcome.

    Jobs that may share a fit form one task. If a worker dies, Dask retries its task.
    """
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            print(f"waiting for a worker to join {scheduler}", file=sys.stderr)
        pending = {
            client.submit(_run_group_exclusively, group, pure=False, priority=-index): group
            for index, group in enumerate(group_by_fit(jobs))
        }
        for future in distributed.as_completed(list(pending)):
            group = pending.pop(future)
            try:
                outcomes = future.result()
            except Exception as error:  # such as a fold that crashes every worker
                outcomes = [f"{type(error).__name__}: {error}"] * len(group)
            yield from zip(group, outcomes, strict=True)
            future.release()
