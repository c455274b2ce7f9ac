"""Size normalisation, with which a saved model handles scans of different resolutions.

Signature size and pen width help to detect forgeries, but only among scans of one resolution. A
model trained on such scans therefore rescales only those whose resolution clearly differs. Any
other model scales all ink to one size.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self, override

import cv2
import numpy as np

from ..ink import compute_centroid_and_radius, compute_ink_threshold, find_ink, scale_image
from ..interfaces import FloatArray, GrayscaleImage, ImageSequence, Indices, group_indices
from ..preprocessing.contours import measure_pen_width

MAX_ENLARGEMENT = 4
# A change of resolution scales ink radius and pen width equally, which a forger rarely does. A scan
# is rescaled if both log ratios have the same sign and exceed these tolerances.
RADIUS_TOLERANCE, PEN_TOLERANCE = 0.2, 0.15
# The standard deviation of one writer's log radius is 0.07 to 0.12 in the public collections.
MAX_LOG_RADIUS_STD = 0.16


def measure_ink_radius(image: GrayscaleImage) -> float:
    """Return the RMS distance in pixels of the ink in `image` from its centroid."""
    return max(compute_centroid_and_radius(find_ink(image))[2], 1)


class InkScale(NamedTuple):
    """The two measurements of a signature, in pixels, that are proportional to the resolution."""

    radius: float
    pen: float

    @classmethod
    def from_median(cls, measurements: FloatArray) -> Self:
        """Return the median, in log space, of `measurements`, which has a row per image."""
        return cls(*np.exp(np.median(np.log(measurements), axis=0)).tolist())

    def compute_factor_to(self, other: Self) -> float:
        """Return the factor from this scale to `other`; 1 unless the resolutions clearly differ."""
        radius, pen = np.log(np.divide(other, self))
        differs = abs(radius) > RADIUS_TOLERANCE and pen * np.sign(radius) > PEN_TOLERANCE
        return float(np.exp((radius + pen) / 2)) if differs else 1.0


def measure_ink_scale(image: GrayscaleImage) -> FloatArray:
    """Return the ink radius and the pen width of `image`, in pixels."""
    ink = find_ink(image)
    return np.array(
        [max(compute_centroid_and_radius(ink)[2], 1), measure_pen_width((ink > 0).view(np.uint8))]
    )


@dataclass(frozen=True)
class SizeNormaliser:
    """The identity transform, and the base class of the size normalisers."""

    process_safe = True

    def __call__(self, image: GrayscaleImage) -> GrayscaleImage:
        return image

    def fit_to_references(self, references: ImageSequence) -> SizeNormaliser:
        """Return the transform for `references` and the queries that are compared with them."""
        return self


@dataclass(frozen=True)
class FixedRadiusNormaliser(SizeNormaliser):
    """Crops a scan to its ink, and scales the ink to `radius`."""

    process_safe = True

    radius: float

    @override
    def __call__(self, image: GrayscaleImage) -> GrayscaleImage:
        radius = measure_ink_radius(image)
        left, top, width, height = cv2.boundingRect(
            (image <= compute_ink_threshold(image)).astype(np.uint8)
        )
        margin = round(radius / 10)
        crop = image[
            max(top - margin, 0) : top + height + margin,
            max(left - margin, 0) : left + width + margin,
        ]
        return _rescale_image(crop, self.radius / radius)


@dataclass(frozen=True)
class ResolutionNormaliser(SizeNormaliser):
    """Rescales scans to the resolution of the training set."""

    process_safe = True

    training_scale: InkScale

    @override
    def fit_to_references(self, references: ImageSequence) -> SizeNormaliser:
        reference_scale = InkScale.from_median(references.map(measure_ink_scale))
        return _ReferenceNormaliser(
            reference_scale, reference_scale.compute_factor_to(self.training_scale)
        )


@dataclass(frozen=True)
class _ReferenceNormaliser(SizeNormaliser):
    """Rescales a scan to the resolution of a person's references, and then to the model's."""

    process_safe = True

    references: InkScale
    model_factor: float

    @override
    def __call__(self, image: GrayscaleImage) -> GrayscaleImage:
        factor = (
            InkScale(*measure_ink_scale(image)).compute_factor_to(self.references)
            * self.model_factor
        )
        return image if factor == 1 else _rescale_image(image, factor)


def fit_size_normaliser(images: ImageSequence, writers: Indices) -> tuple[SizeNormaliser, float]:
    """Return a normaliser for the genuine `images`, and a radius below nearly all of theirs.

    A fixed-radius normaliser uses that radius, since upscaling a scan would blur it.
    """
    measurements = images.map(measure_ink_scale)
    radii = measurements[:, 0]
    radius = min(0.8 * float(np.quantile(radii, 0.05)), float(radii.min()))
    variances = [np.log(radii[rows]).var(ddof=1) for _, rows in group_indices(writers)]
    if np.mean(variances) ** 0.5 < MAX_LOG_RADIUS_STD:
        return ResolutionNormaliser(InkScale.from_median(measurements)), radius
    return FixedRadiusNormaliser(radius), radius


def _rescale_image(image: GrayscaleImage, factor: float) -> GrayscaleImage:
    return scale_image(image, min(factor, MAX_ENLARGEMENT)).view(type(image))
