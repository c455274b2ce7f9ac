"""The inputs of the regression: distances, and the conditions under which they were measured."""

from typing import NamedTuple, Self

import numpy as np

from bench.interfaces import FloatArray, Indices

from ..common.point_matching import average_nearest
from .matching import ELASTIC, PRESSURE, RIGID, match_signatures
from .projection import Signatures

MIN_DISTANCE = 0.01  # keeps the logarithm finite for a copy of a reference
# Typical distances of each kind and a typical line length in pixels. Cues are centred on them.
TYPICAL_DISTANCES = {RIGID: 0.27, PRESSURE: 0.6, ELASTIC: 0.33}
TYPICAL_LENGTH = 1000
# Each condition rises from 0 to 1 between these two values, on a log scale.
PEN_RATIOS = (1.15, 1.9)  # of two pen widths. One pen varies by up to the first.
WIDE_PENS = (5, 11)  # pixels of the scaled ink
COARSE_RADII = (80, 28)  # pixels of the scan


class Comparison(NamedTuple):
    """What the cues need to know of some queries and references."""

    point_costs: FloatArray  # [kinds of cost, queries, references, points of the query]
    backward_costs: FloatArray  # [kinds of cost, queries, references]: the mean over the points
    changes: FloatArray  # [2, queries, references]: from 0 to 1, of the pen and of the resolution
    levels: FloatArray  # [3, references]: line length, pen width and coarseness

    @classmethod
    def from_signatures(cls, queries: Signatures, references: Signatures) -> Self:
        """Compare each of `queries` with each of `references`."""
        forward, backward = match_signatures(queries, references)
        widths, coarseness = references.get_trait("pen_width"), _get_coarseness(references)
        ratios = queries.get_trait("pen_width")[:, np.newaxis] / widths
        changes = [
            _interpolate_log(np.maximum(ratios, 1 / ratios), PEN_RATIOS),
            np.abs(_get_coarseness(queries)[:, np.newaxis] - coarseness),
        ]
        lengths = np.log(references.get_trait("line_length") / TYPICAL_LENGTH)
        levels = [lengths, _interpolate_log(widths, WIDE_PENS), coarseness]
        return cls(forward, backward.mean(axis=3), np.stack(changes), np.stack(levels))

    def select_pairs(self, queries: Indices, references: Indices) -> Self:
        """Return the comparison of a subset of the queries with a subset of the references."""
        rows = queries[:, np.newaxis]
        return type(self)(
            self.point_costs[:, rows, references],
            self.backward_costs[:, rows, references],
            self.changes[:, rows, references],
            self.levels[:, references],
        )


def compute_cues(queries: Comparison, references: Comparison) -> FloatArray:
    """Return the inputs of the regression, as [queries, cues].

    The basic cues are the log distances of each kind in each direction, their excess over those
    among the references (0 for a single one), and the references' line length. They are repeated
    times each condition, so that the regression can weight them by the pen and the resolution.
    The last cue is the larger of the query's changes in those two, from 0 to 1.

    Args:
        queries: The comparison of the queries with one writer's references.
        references: That of the references with each other.
    """
    distances = baseline = _compute_log_distances(queries, leave_one_out=False)
    if references.levels.shape[1] > 1:
        baseline = _compute_log_distances(references, leave_one_out=True).mean(axis=0)
    changes = np.column_stack([average_nearest(table) for table in queries.changes])
    ones = np.ones((len(distances), 1), np.float32)
    length, *levels = (ones * level for level in references.levels.mean(axis=1))
    excess = distances - baseline
    centred = distances - np.log([*TYPICAL_DISTANCES.values()] * 2, dtype=np.float32)
    basic = np.hstack([centred[:, 2:], excess[:, 2:], length])
    conditions = np.hstack([changes, *levels])
    factors = np.hstack([ones, centred[:, :2], excess[:, :2], basic])
    products = conditions[:, :, np.newaxis] * factors[:, np.newaxis]
    # The first four are the only cues of version 1, which does not centre them.
    leading = distances[:, :2], excess[:, :2]
    largest_change = changes.max(axis=1, keepdims=True)
    return np.hstack([*leading, basic, products.reshape(len(ones), -1), largest_change])


def _compute_log_distances(comparison: Comparison, leave_one_out: bool) -> FloatArray:
    """Return each query's log distances of each kind, averaged over its nearest references."""
    tables = *comparison.point_costs, *comparison.backward_costs
    means = np.column_stack([average_nearest(table, leave_one_out) for table in tables])
    return np.asarray(np.log(means.clip(MIN_DISTANCE)))


def _get_coarseness(signatures: Signatures) -> FloatArray:
    return _interpolate_log(signatures.get_trait("scan_radius"), COARSE_RADII)


def _interpolate_log(values: FloatArray, limits: tuple[float, float]) -> FloatArray:
    """Map `values` from `limits` to 0 and 1 on a log scale, and clip them there."""
    start, stop = limits
    return np.asarray((np.log(values / start) / np.log(stop / start)).clip(0, 1), np.float32)
