"""Thinning of an ink mask, and sampling of points on the skeleton."""

import numpy as np
from numpy.typing import NDArray

from bench.interfaces import FloatArray, GrayscaleImage, Indices


def _build_deletion_tables() -> NDArray[np.bool_]:
    """Tabulate Guo and Hall's two thinning rules over the 256 neighbourhoods of a pixel.

    The bits of a neighbourhood's code run anticlockwise, starting from the east.
    """
    ring = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool)
    sides, corners, next_sides = ring[::2], ring[1::2], np.roll(ring[::2], -1, axis=0)
    crossings = (~sides & (corners | next_sides)).sum(axis=0)
    filled = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    retained = [ring[n] & (ring[n + 1] | ring[n + 2] | ~ring[n - 1]) for n in (0, 4)]
    return np.asarray((crossings == 1) & (filled >= 2) & (filled <= 3) & ~np.stack(retained))


DELETION_TABLES = _build_deletion_tables()


def thin_ink(ink: GrayscaleImage) -> Indices:
    """Return the flat indices of the skeleton. `ink` must be zero on the border.

    scikit-image's `thin` gives the same pixels, but visits the background in every pass.
    """
    width = ink.shape[1]
    ring = (1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1)
    mask = ink.ravel() > 0
    remaining = np.flatnonzero(mask)
    codes = np.zeros(ink.size, np.uint8)
    codes[remaining] = sum(
        mask.take(remaining + offset) * np.uint8(1 << bit) for bit, offset in enumerate(ring)
    )
    # A deleted pixel is cleared from the codes of its neighbours, so no code is recomputed.
    offsets, bits = np.array(ring)[:, None], (1 << np.arange(8)).astype(np.uint8)
    while True:
        previous_count = len(remaining)
        for table in DELETION_TABLES:
            is_deleted = table.take(codes.take(remaining))
            deleted, remaining = remaining.compress(is_deleted), remaining.compress(~is_deleted)
            np.subtract.at(codes, (deleted - offsets).ravel(), bits.repeat(len(deleted)))
        if len(remaining) == previous_count:
            return remaining


def sample_farthest_points(skeleton: FloatArray, count: int) -> FloatArray:
    """Select `count` points of `skeleton`, each as far as possible from those before it."""
    candidates = skeleton[:: max(1, len(skeleton) // 800)]
    positions = candidates[:, 0] + 1j * candidates[:, 1]
    distances = np.full(len(positions), np.inf, np.float32)
    selected = [0]
    while len(selected) < count:
        distances = np.minimum(distances, np.abs(positions - positions[selected[-1]]))
        selected.append(int(distances.argmax()))
    return candidates[selected]
