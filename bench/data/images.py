"""Lazily decoded grayscale images, with parallel and cached mapping."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..hashing.digests import hash_values
from ..hashing.fingerprint import compute_fingerprint, is_reproducible_hash
from ..hashing.input_states import (
    SAME_HARDWARE_TOLERANCE,
    compute_sketch,
    find_changed_inputs,
    is_similar_sketch,
)
from ..hashing.input_tracking import InputScope, declares_all_inputs, track_inputs
from ..interfaces import GrayscaleImage, Indices, StateDict, is_process_safe
from ..preprocessing.decoding import hash_pixels
from ..runtime import cache
from ..runtime.pool import process_map, thread_map
from ..runtime.resources import get_core_count, limit_threads

SECONDS_PER_IMAGE = 0.01  # estimated time to decode and describe one image
PROBE_IMAGE_COUNT = 2


def get_block_size() -> int:
    """Return the image count per cache transaction, large enough to saturate all cores."""
    return 128 * min(max(get_core_count(), 4), 32)


@dataclass(frozen=True, slots=True)
class LazyImage:
    """One image: a callable that returns its pixels, and their hash."""

    read: Callable[[], GrayscaleImage]
    hash: str
    is_transferable: bool = False  # another process can read it


class Images:
    """The harness's `bench.interfaces.ImageSequence`, which documents the methods."""

    def __init__(self, scans: Iterable[LazyImage]) -> None:
        self._scans = list(scans)

    @classmethod
    def of(cls, arrays: Iterable[GrayscaleImage]) -> Self:
        """Wrap `arrays` that are already in memory, such as distorted references."""
        return cls(LazyImage(partial(np.asarray, array), hash_pixels(array)) for array in arrays)

    def __len__(self) -> int:
        return len(self._scans)

    def __getitem__(self, index: int) -> GrayscaleImage:
        return self._scans[index].read()

    def __iter__(self) -> Iterator[GrayscaleImage]:
        return (scan.read() for scan in self._scans)

    def __add__(self, other: Images) -> Images:
        return Images(self._scans + other._scans)

    def get_hashes(self) -> list[str]:
        return [scan.hash for scan in self._scans]

    def select_subset(self, indices: Sequence[int] | Indices) -> Images:
        return Images(self._scans[index] for index in indices)

    def iter_blocks(self, size: int) -> Iterator[Images]:
        """Iterate over consecutive blocks of `size` images."""
        return (Images(self._scans[start : start + size]) for start in range(0, len(self), size))

    def with_transform(self, step: Callable[[GrayscaleImage], GrayscaleImage]) -> Self:
        key = compute_fingerprint(step)

        def transform_scan(scan: LazyImage) -> LazyImage:
            read = partial(_read_and_apply, step, scan.read)
            return LazyImage(
                read, hash_values(key, scan.hash), scan.is_transferable and is_process_safe(step)
            )

        return type(self)(map(transform_scan, self._scans))

    def map(
        self, function: Callable[[GrayscaleImage], NDArray[Any]], cache_as: Any = None
    ) -> NDArray[Any]:
        def map_block(block: Images) -> NDArray[Any]:
            task, readers = partial(_read_and_apply, function), [scan.read for scan in block._scans]
            if is_process_safe(cache_as) and all(scan.is_transferable for scan in block._scans):
                return np.stack(process_map(task, readers, SECONDS_PER_IMAGE))
            with limit_threads(1):
                return np.stack(thread_map(task, readers))

        return self.map_blocks(map_block, cache_as)

    def map_blocks(
        self, function: Callable[[Images], NDArray[Any]], cache_as: Any = None
    ) -> NDArray[Any]:
        if cache_as is None or not cache.get_access() or not len(self):
            return self._stack_blocks(function)
        prefix = compute_fingerprint(cache_as, reuse_weights=True)
        if not is_reproducible_hash(prefix):
            return self._stack_blocks(function)
        if declares_all_inputs(cache_as):
            return self._stack_blocks(lambda block: block._map_cached(function, prefix))
        if cache.get_access() != cache.Access.ALL:  # a generation is both read and written
            return self._stack_blocks(function)
        with track_inputs(cache_as) as scope:
            generation = _CacheGeneration(prefix, function, scope, self)
            return self._stack_blocks(
                lambda block: block._map_cached(function, generation.prefix, generation.confirm)
            )

    def _stack_blocks(self, function: Callable[[Images], NDArray[Any]]) -> NDArray[Any]:
        result, offset = np.empty(0), 0
        for block in self.iter_blocks(get_block_size()):
            rows = function(block)
            if not offset:
                result = np.empty((len(self), *rows.shape[1:]), rows.dtype)
            result[offset : offset + len(block)] = rows
            offset += len(block)
        return result

    def _map_cached(
        self,
        function: Callable[[Images], NDArray[Any]],
        prefix: str,
        may_store: Callable[[], bool] = lambda: True,
    ) -> NDArray[Any]:
        computed: dict[int, NDArray[Any]] = {}

        def compute_entries(missing: list[int]) -> Sequence[StateDict | None]:
            rows = np.ascontiguousarray(function(self.select_subset(missing)))
            computed.update(zip(missing, rows, strict=True))
            return [{"row": row} for row in rows] if may_store() else [None] * len(rows)

        keys = [f"{prefix}/{scan.hash}" for scan in self._scans]
        entries = enumerate(cache.get_or_compute(keys, compute_entries))
        return np.stack([entry["row"] if entry else computed[index] for index, entry in entries])


class _CacheGeneration:
    """The cached rows of a user's `function` for one state of its undeclared inputs.

    The header under `key` has those inputs, and a few probe images with a sketch of their rows.
    If either no longer holds, a new generation starts, with probes from `images`.
    """

    def __init__(
        self,
        key: str,
        function: Callable[[Images], NDArray[Any]],
        scope: InputScope,
        images: Images,
    ) -> None:
        self._key, self._function, self._scope = key, function, scope
        self._header = scope.validate_entry(cache.read_entry(key)) or {}
        if not (self._header and self._reproduces_probes()):
            probes = images.select_subset(np.arange(PROBE_IMAGE_COUNT) % len(images))
            self._header = {str(index): image for index, image in enumerate(probes)}
            self._header["sketch"] = np.array(self._compute_sketch())
            self._header["id"] = np.frombuffer(uuid.uuid4().bytes, np.uint8)
        self.prefix = f"{key}/{self._header['id'].tobytes().hex()}"

    def _compute_sketch(self) -> list[float]:
        probes = Images.of(self._header[str(index)] for index in range(PROBE_IMAGE_COUNT))
        return compute_sketch(self._function(probes))

    def _reproduces_probes(self) -> bool:
        expected = self._header["sketch"].tolist()
        return is_similar_sketch(expected, self._compute_sketch(), SAME_HARDWARE_TOLERANCE)

    def confirm(self) -> bool:
        """Return whether rows that were just computed belong to this generation, and record it."""
        if find_changed_inputs(self._scope.collect_inputs()) or not self._reproduces_probes():
            return False
        cache.write_entry(self._key, self._scope.attach_inputs(self._header))
        return True


def _read_and_apply[T](
    function: Callable[[GrayscaleImage], T], read: Callable[[], GrayscaleImage]
) -> T:
    return function(read())
