"""Matching the points of queries and references, in both directions."""

from typing import NamedTuple

import numpy as np

from bench.interfaces import FloatArray, Indices

from ..common.point_matching import COMPONENT_COUNT, POSITION_COST
from .elastic import compute_elastic_costs, find_matches
from .points import POINT_COUNT, TARGET_RADIUS
from .projection import Signatures

PAIR_BATCH_SIZE = 16  # the cost matrices of a batch fit in the CPU's cache
RIGID, PRESSURE, ELASTIC = range(3)  # the kinds of cost


class MatchCosts(NamedTuple):
    """The costs of each point's best match, as [kinds of cost, queries, references, points]."""

    forward: FloatArray  # of the query's points
    backward: FloatArray  # of the reference's points


def match_signatures(queries: Signatures, references: Signatures) -> MatchCosts:
    """Match each of `queries` with each of `references`.

    If both are the same object, a signature is not matched with itself, and has a cost of 0.
    """
    is_pair = np.ones((len(queries.points), len(references.points)), bool)
    if queries is references:
        np.fill_diagonal(is_pair, False)
    costs = np.zeros((2, 3, *is_pair.shape, POINT_COUNT), np.float32)
    rows, columns = np.nonzero(is_pair)
    for start in range(0, len(rows), PAIR_BATCH_SIZE):
        row, column = (indices[start : start + PAIR_BATCH_SIZE] for indices in (rows, columns))
        costs[:, :, row, column] = _match_pairs(queries, references, row, column)
    return MatchCosts(*costs)


def _match_pairs(
    queries: Signatures, references: Signatures, rows: Indices, columns: Indices
) -> FloatArray:
    """Match `queries[rows]` with `references[columns]`. Return [directions, kinds, pairs, points].

    Each query is used at the rotation with the lowest total cost.
    """
    rotated, gallery = queries.points[rows], references.points[columns, :1]
    shape_costs = rotated[..., :COMPONENT_COUNT] @ -gallery[..., :COMPONENT_COUNT].mT
    shape_costs += 1
    positions = rotated[..., COMPONENT_COUNT:], gallery[..., COMPONENT_COUNT:]
    costs, matches = find_matches(shape_costs, *positions)
    best = np.arange(len(rows)), costs.sum(axis=2).argmin(axis=1)
    forward = shape_costs[best]
    backward = np.ascontiguousarray(forward.mT)
    backward_matches = find_matches(backward, positions[1][:, 0], positions[0][best])
    query, reference = _select_points(queries, rows), _select_points(references, columns)
    return np.stack(
        [
            _compute_costs(query, reference, forward, costs[best], matches[best]),
            _compute_costs(reference, query, backward, *backward_matches),
        ]
    )


class _PointSets(NamedTuple):
    """One side of a batch of pairs."""

    positions: FloatArray  # in units of the ink's radius along both axes
    pressures: FloatArray
    weights: FloatArray


def _select_points(signatures: Signatures, rows: Indices) -> _PointSets:
    spreads = np.column_stack([signatures.get_trait(f"{axis}_spread") for axis in "xy"])
    factors = spreads[rows, np.newaxis] / (TARGET_RADIUS * (2 * POSITION_COST) ** 0.5)
    positions = signatures.points[rows, 0, :, COMPONENT_COUNT:] * factors
    return _PointSets(positions, signatures.pressures[rows], signatures.weights[rows])


def _compute_costs(
    source: _PointSets,
    target: _PointSets,
    shape_costs: FloatArray,
    rigid_costs: FloatArray,
    matches: Indices,
) -> FloatArray:
    """Return [kinds of cost, pairs, points], given the rigid `matches` of `source` in `target`."""
    pairs = np.arange(len(matches))[:, np.newaxis]
    differences = np.abs(target.pressures[pairs, matches] - source.pressures)
    pressure_costs = (differences[..., 0] + differences[..., 1]) / 2
    elastic_costs = compute_elastic_costs(shape_costs, source.positions, target.positions, matches)
    return np.stack([rigid_costs * source.weights, pressure_costs, elastic_costs * source.weights])
