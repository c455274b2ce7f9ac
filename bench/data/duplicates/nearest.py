"""Nearest neighbours by cosine similarity, in near-linear time."""

import numpy as np

from ...interfaces import FloatArray, Indices, group_indices

CELL_SIZE = 2048  # mean number of gallery rows per cell of the index
PROBE_COUNT = 8  # cells that a query is compared with
MAX_PRODUCTS = 2**22  # per matrix multiplication


def find_nearest_rows(queries: FloatArray, gallery: FloatArray) -> tuple[FloatArray, Indices]:
    """Return the highest cosine similarity in `gallery` for each of `queries`, and its index.

    The result is exact for up to CELL_SIZE * PROBE_COUNT gallery rows. A larger gallery is
    partitioned into cells (an inverted file index), and a query searches only the nearest cells.
    """
    queries, gallery = (normalise_rows(rows.astype(np.float32)) for rows in (queries, gallery))
    if len(gallery) <= CELL_SIZE * PROBE_COUNT:
        return _search_exhaustively(queries, gallery)
    rng = np.random.RandomState(0)
    centres = gallery[rng.choice(len(gallery), -(-len(gallery) // CELL_SIZE), replace=False)]
    cells = _search_exhaustively(gallery, centres)[1]
    probes = np.argsort(-queries @ centres.T)[:, :PROBE_COUNT]
    similarity, nearest = np.full(len(queries), -1.0), np.zeros(len(queries), np.intp)
    for cell, members in group_indices(cells):
        rows = np.flatnonzero((probes == cell).any(axis=1))
        cell_similarity, cell_nearest = _search_exhaustively(queries[rows], gallery[members])
        is_better = cell_similarity > similarity[rows]
        rows, cell_nearest = rows[is_better], cell_nearest[is_better]
        similarity[rows], nearest[rows] = cell_similarity[is_better], members[cell_nearest]
    return similarity, nearest


def normalise_rows(rows: FloatArray) -> FloatArray:
    """Scale `rows` to unit length along the last axis."""
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-6))


def _search_exhaustively(queries: FloatArray, gallery: FloatArray) -> tuple[FloatArray, Indices]:
    similarity, nearest = np.zeros(len(queries)), np.zeros(len(queries), np.intp)
    batch_size = max(1, MAX_PRODUCTS // len(gallery))
    for start in range(0, len(queries), batch_size):
        products = queries[start : start + batch_size] @ gallery.T
        similarity[start : start + batch_size] = products.max(axis=1)
        nearest[start : start + batch_size] = products.argmax(axis=1)
    return similarity, nearest
