"""Elastic matching: fit a smooth displacement field to tentative matches, and match again."""

import numpy as np

from bench.interfaces import FloatArray, Indices

# Lengths are in units of the ink's radius. The field is a Gaussian process, with an affine kernel
# plus a Gaussian one. The latter is approximated at the first points, which are evenly spread.
CENTRE_COUNT, KERNEL_WIDTH, KERNEL_VARIANCE = 20, 0.35, 0.02
POSITION_COSTS = (4, 12)  # per squared distance after the displacement, in each round
MAX_COST = 1.2  # of a point without a counterpart


def find_matches(
    shape_costs: FloatArray, sources: FloatArray, targets: FloatArray, position_cost: float = 0.5
) -> tuple[FloatArray, Indices]:
    """Return the cost and the index of each source point's best target.

    Args:
        shape_costs: [..., source points, target points].
        sources: Positions, as [..., points, 2].
        targets: Likewise.
        position_cost: The cost per squared distance.
    """
    # Of the three terms of a squared distance, the source's own does not affect the choice.
    x, y = targets[..., 0], targets[..., 1]
    factors = position_cost * np.stack([-2 * x, -2 * y, x * x + y * y], axis=-2)
    costs = np.concatenate([sources, np.ones_like(sources[..., :1])], axis=-1) @ factors
    costs += shape_costs
    matches = costs.argmin(axis=-1)
    lowest = costs.reshape(matches.size, -1)[np.arange(matches.size), matches.ravel()]
    return lowest.reshape(matches.shape) + position_cost * _compute_squared_lengths(
        sources
    ), matches


def compute_elastic_costs(
    shape_costs: FloatArray, sources: FloatArray, targets: FloatArray, matches: Indices
) -> FloatArray:
    """Return the cost of each source point's best match after the displacement, as [pairs, points].

    `matches` has the tentative target of each source point. See `find_matches` for the rest.
    """
    basis, prior = _build_basis(sources)
    pairs = np.arange(len(matches))[:, np.newaxis]
    variances: FloatArray = np.full(matches.shape, 0.02, np.float32)
    for position_cost in POSITION_COSTS:
        offsets = targets[pairs, matches] - sources
        for _ in range(2):  # reweighting suppresses the wrong matches
            weighted = basis / variances[:, np.newaxis]
            field = basis.mT @ np.linalg.solve(weighted @ basis.mT + prior, weighted @ offsets)
            variances = 0.004 + 1.5 * _compute_squared_lengths(offsets - field)
        costs, matches = find_matches(shape_costs, sources + field, targets, position_cost)
    return costs.clip(0, MAX_COST)


def _compute_squared_lengths(vectors: FloatArray) -> FloatArray:
    return np.asarray(np.square(vectors[..., 0]) + np.square(vectors[..., 1]))


def _build_basis(positions: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the basis functions as [pairs, functions, points], and their prior precision."""
    x, y = positions[:, np.newaxis, :, 0], positions[:, np.newaxis, :, 1]
    squares = np.square(x - x.mT[:, :CENTRE_COUNT]) + np.square(y - y.mT[:, :CENTRE_COUNT])
    # The limit avoids subnormal numbers, which make the products several times slower.
    kernel = np.exp(-(squares / (2 * KERNEL_WIDTH**2)).clip(max=15))
    prior = np.tile(np.eye(CENTRE_COUNT + 3, dtype=np.float32), (len(positions), 1, 1))
    prior[:, :CENTRE_COUNT, :CENTRE_COUNT] += kernel[..., :CENTRE_COUNT] / KERNEL_VARIANCE
    return np.concatenate([kernel, x, y, np.ones_like(x)], axis=1), prior
