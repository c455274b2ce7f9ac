"""Descriptors of thumbnails that are invariant to rotation, stretch and shear.

The ink is whitened and sampled on rings. A rotation shifts the phase of an angular harmonic equally
on all rings, so its products between rings are invariant.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...interfaces import FloatArray
from ..image_metadata import THUMBNAIL_SIZE
from .nearest import normalise_rows

# Each crop retains the half plane `normal . pixel < offset`, in pixels from the centre.
CROPS = [((0, 0), 1)] + [
    (normal, offset) for offset in (11, 9, 7, 5) for normal in ((1, 0), (-1, 0), (0, 1), (0, -1))
]
RING_RADII = np.linspace(0.15, 2.1, 10)  # in standard deviations of the whitened ink
ANGLE_COUNT, HARMONIC_COUNT = 32, 8
DESCRIPTOR_DIM = 64
BLOCK_SIZE = 512  # thumbnails per batch, and in the sample that the projection is fitted on
CENTRE = (THUMBNAIL_SIZE - 1) / 2
PIXELS = np.indices((THUMBNAIL_SIZE,) * 2, np.float32)[::-1].reshape(2, -1) - CENTRE  # x and y


def describe_thumbnails(thumbnails: NDArray[np.uint8]) -> NDArray[np.float16]:
    """Return descriptors as [images, CROPS, DESCRIPTOR_DIM]. The first crop removes nothing.

    A regularised PCA whitening on `thumbnails` suppresses what all of them have in common.
    """
    sample = np.vstack(list(_describe_block(thumbnails[:: -(-len(thumbnails) // BLOCK_SIZE)])))
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    projection = (axes / np.sqrt(variances + 0.5 * variances.mean() + 1e-9))[:, -DESCRIPTOR_DIM:]
    mean, starts = sample.mean(axis=0), range(0, len(thumbnails), BLOCK_SIZE)
    blocks = (_describe_block(thumbnails[start : start + BLOCK_SIZE]) for start in starts)
    return np.concatenate([((block - mean) @ projection).astype(np.float16) for block in blocks])


def compute_ink_moments(thumbnails: NDArray[np.uint8]) -> tuple[FloatArray, FloatArray]:
    """Return the centroids, as [images, 2], and covariances, as [images, 2, 2], in x and y."""
    weights = thumbnails + np.float32(1e-6)
    weights /= weights.sum(axis=1, keepdims=True)
    centroids = weights @ PIXELS.T
    moments = (weights @ (PIXELS[:, None] * PIXELS).reshape(4, -1).T).reshape(-1, 2, 2)
    return centroids, moments - centroids[:, None] * centroids[..., None]


def _describe_block(thumbnails: NDArray[np.uint8]) -> FloatArray:
    """Return the raw descriptors of `thumbnails`, as [images, CROPS, dim]."""
    # One tall image holds all thumbnails, with empty rows between them, for one call of OpenCV.
    count, pitch = len(thumbnails), THUMBNAIL_SIZE + 4
    images = thumbnails.reshape(count, THUMBNAIL_SIZE, -1).astype(np.float32)
    stacked = np.pad(images, ((0, 0), (0, 4), (0, 0))).reshape(count * pitch, -1)
    blurred = cv2.GaussianBlur(stacked, (0, 0), 0.8, borderType=cv2.BORDER_CONSTANT)
    first_rows = pitch * np.arange(count, dtype=np.float32)[:, None]
    rings = np.outer(RING_RADII, np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT)).ravel()
    ring_points = np.array([rings.real, rings.imag], np.float32)
    descriptors = []
    for normal, offset in CROPS:
        centroids, covariances = compute_ink_moments(thumbnails * (normal @ PIXELS < offset))
        roots = np.linalg.cholesky(covariances + np.eye(2, dtype=np.float32) / 10)
        x, y = (roots @ ring_points + centroids[..., None]).swapaxes(0, 1)
        rows = (y + CENTRE).clip(-2, THUMBNAIL_SIZE + 1) + first_rows
        samples = np.asarray(cv2.remap(blurred, x + CENTRE, rows, cv2.INTER_LINEAR), np.float32)
        samples *= normal[0] * x + normal[1] * y < offset
        descriptors.append(_compute_invariants(samples.reshape(count, -1, ANGLE_COUNT)))
    return np.stack(descriptors, axis=1)


def _compute_invariants(samples: FloatArray) -> FloatArray:
    """Return a unit row for each image in `samples`, of shape [images, rings, angles]."""
    weighted = samples * np.sqrt(RING_RADII[:, None], dtype=np.float32)
    ring_pairs = weighted[:, ::2] + weighted[:, 1::2]
    spectra = np.fft.rfft(ring_pairs)
    harmonics = spectra[..., 1 : HARMONIC_COUNT + 1].mT
    harmonics /= np.sqrt(np.linalg.norm(harmonics, axis=2, keepdims=True)) + 1e-6
    products = harmonics[..., None] * harmonics[..., None, :].conj()
    # The matrices are Hermitian, so this sum loses nothing.
    return normalise_rows((products.real + products.imag).reshape(len(samples), -1))
