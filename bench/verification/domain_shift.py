"""Detection of scans that differ from those on which a model's rates were measured.

It uses a few traits of script, pen and scanner, which do not depend on the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..ink import compute_centroid_and_radius, find_ink, scale_image
from ..interfaces import FloatArray, GrayscaleImage, ImageSequence, Indices, group_indices
from ..model_format.schema import ScanTraits
from ..preprocessing.contours import measure_contour_lengths

INK_RADIUS = 50  # pixels; coarser than nearly any scan, so that resolution affects no trait
# The assumed minimum standard deviation between writers of each trait.
MIN_TRAIT_STDS = {
    "pen width": 0.06,
    "length of line": 0.06,
    "ink tone": 0.05,
    "shades of grey": 0.03,
    "proportions": 0.1,
    "number of pieces": 0.15,
    "slant": 0.03,
    "curliness": 0.02,
}
LIMIT_QUANTILE = 0.95  # of the leave-one-out distances of the model's writers
LIMIT_RANGE = (5, 6)  # the limit is clipped to this range, in standard deviations
SHRINKAGE_WRITERS = 6  # up to this writer count, the covariance is diagonal


def measure_scan_traits(images: ImageSequence, writers: Indices) -> ScanTraits:
    """Measure the traits of `images`. `writers` has the writer index of each."""
    return ScanTraits(images.map(_measure_traits, _TraitsCacheKey()), writers)


def find_shifted_traits(baseline: ScanTraits, references: Sequence[GrayscaleImage]) -> list[str]:
    """Return the two traits of `references` farthest from `baseline`, or none within the limit."""
    count = len(references)
    writer_rows = [rows[:count] for _, rows in group_indices(baseline.writers)]
    writer_traits = [baseline.values[rows] for rows in writer_rows]
    medians = [np.median(traits, 0) for traits in writer_traits]
    population = np.array(medians)
    distances = [
        _compute_distance(row, np.delete(population, index, 0))
        for index, row in enumerate(population)
    ]
    limit = np.clip(np.quantile(distances, LIMIT_QUANTILE), *LIMIT_RANGE)
    traits = np.median([_measure_traits(image) for image in references], axis=0)
    if _compute_distance(traits, population) <= limit:
        return []
    stds = _estimate_covariance(population).diagonal() ** 0.5
    z_scores = np.abs(traits - population.mean(axis=0)) / stds
    return [list(MIN_TRAIT_STDS)[index] for index in np.argsort(-z_scores)[:2]]


@dataclass(frozen=True)
class _TraitsCacheKey:
    """The cache key of `_measure_traits`."""

    process_safe = True


def _estimate_covariance(population: FloatArray) -> FloatArray:
    covariance = np.cov(population.T)
    shrinkage = min(1, SHRINKAGE_WRITERS / len(population))
    covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())
    return np.asarray(covariance + np.diag(np.square(list(MIN_TRAIT_STDS.values()))))


def _compute_distance(traits: FloatArray, population: FloatArray) -> float:
    """Return the Mahalanobis distance of one writer's `traits` from `population`."""
    offset = traits - population.mean(axis=0)
    return float(np.sqrt(offset @ np.linalg.solve(_estimate_covariance(population), offset)))


def _measure_traits(image: GrayscaleImage) -> FloatArray:
    """Return the traits of the signature in `image`, in the order of MIN_TRAIT_STDS."""
    unscaled = find_ink(image)
    ink = np.pad(
        scale_image(unscaled, INK_RADIUS / max(compute_centroid_and_radius(unscaled)[2], 1)), 4
    )
    tones = unscaled[unscaled > 0].astype(float) if unscaled.any() else np.ones(1)
    tone = float(np.quantile(tones, 0.75))
    lengths = measure_contour_lengths((ink > 0.3 * ink.max()).view(np.uint8))
    length = max(float(lengths.sum()), 1)
    moments = cv2.moments(ink)
    blurred = cv2.GaussianBlur(ink.astype(np.float32), (0, 0), 1)
    gradient_y, gradient_x = np.gradient(blurred)
    doubled = (gradient_x + 1j * gradient_y) ** 2  # doubling the angle aligns a stroke's two edges
    energy = max(float(np.abs(doubled).sum()), 1e-6)
    parts = (doubled.real.astype(np.float32), doubled.imag.astype(np.float32))
    coherence = np.hypot(*(cv2.GaussianBlur(part, (0, 0), 4) for part in parts))
    return np.array(
        [
            np.log(max(float(ink.sum()), 1) / tone / length),
            np.log(length),
            np.log(tone),
            tones.std() / tones.mean(),
            np.log((moments["mu20"] + 1) / (moments["mu02"] + 1)) / 2,
            np.log(1 + np.count_nonzero(lengths > 20)),
            doubled.imag.sum() / energy,
            1 - coherence.sum() / energy,
        ]
    )
