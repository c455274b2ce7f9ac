"""`--shard`: a share of a run's folds, for one task of a job array."""

import re
from collections.abc import Collection
from typing import NamedTuple, Self

from ..errors import InputError
from .job import Job


class Shard(NamedTuple):
    """One of several disjoint shares."""

    number: int  # from 1
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a `text` such as `3/16`."""
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(text).strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard must be K/N with K from 1 to N, as in 3/16, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def select_jobs(self, jobs: Collection[Job]) -> set[Job]:
        """Return this shard's `jobs`, which must include the finished ones for a stable result.

        Jobs that may share a fit get the same shard. The fits of one method and dataset cost about
        the same, so they are assigned round-robin.
        """
        fit_keys = set(sorted({job.fit_key for job in jobs})[self.number - 1 :: self.total])
        return {job for job in jobs if job.fit_key in fit_keys}
