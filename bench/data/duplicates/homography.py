"""Fitting a homography between two centre lines, by iterative closest points (ICP)."""

from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ...interfaces import FloatArray
from .alignment import NORMALISED_RADIUS
from .centre_line import CentreLine, ComplexArray, to_coordinates

ICP_POINT_COUNT = 128
# Per iteration: the scale of the robust loss in pixels, and the inlier fraction to continue from.
ICP_SCHEDULE = ((3, 0.15), (2, 0.4), (1.5, 0.5), (1, 0.5), (0.7, 0.5), (0.5, 0.5))
INLIER_DISTANCE = 1.2  # pixels
MAX_ANGLE_SINE = 0.45  # between two strokes that correspond
MAX_DISTORTION = 2.6  # a homography's largest local scale over its smallest

# Bases of the updates, as [parameters, 9]: flattened matrices for points in units of the radius.
PROJECTIVE_BASIS = np.eye(8, 9)
SIMILARITY_BASIS = np.array(
    [
        [1.0, 0, 0, 0, 1, 0, 0, 0, 0],
        [0, -1, 0, 1, 0, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 1, 0, 0, 0],
    ]
)


class Correspondences(NamedTuple):
    """Points of one line, transformed and paired with their nearest points on a target line."""

    points: ComplexArray
    normals: ComplexArray  # of the target
    residuals: ComplexArray  # the real part is across the target's stroke, the imaginary along it
    is_parallel: NDArray[np.bool_]


def find_correspondences(
    source: CentreLine, target: CentreLine, homography: FloatArray, count: int
) -> Correspondences:
    """Map the first `count` points of `source` onto `target` with `homography`."""
    points = _transform_points(homography, source.points[:count])
    ahead = _transform_points(homography, source.points[:count] + 1j * source.normals[:count])
    nearest = target.find_nearest(points)
    normals, tangents = target.normals[nearest], ahead - points
    is_parallel = abs((tangents / normals).real) < MAX_ANGLE_SINE * abs(tangents)
    return Correspondences(
        points, normals, (target.points[nearest] - points) / normals, is_parallel
    )


def fit_homography(
    source: CentreLine,
    target: CentreLine,
    matches: tuple[FloatArray, FloatArray],
    is_projective: bool,
) -> FloatArray | None:
    """Return the 3 x 3 transform from `source` onto `target`, or None if no plausible one fits.

    `matches` has coordinates in both lines, for the first estimate. Without `is_projective`, the
    transform is a similarity. Most distinct signatures are rejected within two iterations.
    """
    homography = _estimate_with_ransac(*matches, is_projective)
    if homography is None:
        return None
    basis = PROJECTIVE_BASIS if is_projective else SIMILARITY_BASIS
    for loss_scale, min_inlier_fraction in ICP_SCHEDULE:
        pairs = find_correspondences(source, target, homography, ICP_POINT_COUNT)
        distances = abs(pairs.residuals)
        if np.mean(pairs.is_parallel & (distances < INLIER_DISTANCE)) < min_inlier_fraction:
            return None
        weights = pairs.is_parallel / (1 + (distances / loss_scale) ** 2) ** 2
        homography = _solve_update(pairs, weights, basis) @ homography
    points = source.points[:ICP_POINT_COUNT]
    neighbours = points + np.exp(1j * np.arange(len(points)))  # a pixel away, in every direction
    scales = abs(_transform_points(homography, neighbours) - _transform_points(homography, points))
    return homography if scales.max() < MAX_DISTORTION * scales.min() else None


def _estimate_with_ransac(
    source: FloatArray, target: FloatArray, is_projective: bool
) -> FloatArray | None:
    if len(source) < 4:
        return None
    if is_projective:
        homography = cv2.findHomography(source, target, cv2.RHO, 5.0, maxIters=100)[0]
        return cast(FloatArray | None, homography)
    affine = cv2.estimateAffinePartial2D(source, target, maxIters=40)[0]
    return None if affine is None else np.vstack([affine, [0, 0, 1]])


def _solve_update(pairs: Correspondences, weights: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the damped Gauss-Newton step that minimises the distances across the strokes."""
    points, normals = pairs.points / NORMALISED_RADIUS, pairs.normals
    homogeneous = np.array([points.real, points.imag, np.ones(len(points))])
    lines = np.array([normals.real, normals.imag, -(points * normals.conj()).real])
    jacobian = basis @ (lines[:, None] * homogeneous).reshape(9, -1)
    weighted = jacobian * weights
    hessian = weighted @ jacobian.T + 0.01 * np.eye(len(basis))
    step = np.linalg.solve(hessian, weighted @ pairs.residuals.real / NORMALISED_RADIUS)
    units = np.array([NORMALISED_RADIUS, NORMALISED_RADIUS, 1])
    return np.asarray(np.eye(3) + (step @ basis).reshape(3, 3) * units[:, None] / units)


def _transform_points(homography: FloatArray, points: ComplexArray) -> ComplexArray:
    return cv2.perspectiveTransform(to_coordinates(points)[None], homography).view(complex).ravel()
