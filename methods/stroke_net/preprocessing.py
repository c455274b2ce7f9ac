"""The transform from frozen features to the cues' inputs. It is fitted on the learning images."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from bench.ink import scale_image
from bench.interfaces import FloatArray, Indices, LearningSet

from ..stroke.kernel import BlockWhitening, embed_blocks
from ..stroke.layout import CHANNEL_COUNT, GLOBAL_DIM, PART_COLUMNS
from .frozen import FrozenFeatures

MAX_COMPONENTS = 400
BLOCKS = [columns for columns in PART_COLUMNS.values() if columns.stop <= GLOBAL_DIM]
BLOCKS.append(slice(GLOBAL_DIM, GLOBAL_DIM + CHANNEL_COUNT))
CANVAS_STDS = 2.1  # the canvas covers this many standard deviations around most images' centres
MIN_CANVAS_STDS = 1.95  # an image is downscaled if the canvas would cover fewer
CANVAS_SCALE = 0.7  # the runtime of `shape` is quadratic in this
TEXTURE = PART_COLUMNS["aligned"]  # the part that depends most on the pen and the scanner


class CueInputs(NamedTuple):
    """The arrays that `Cue.input_names` refers to, each with one row per image."""

    components: FloatArray
    channels: NDArray[np.uint8]
    patches: NDArray[np.uint8]
    positions: FloatArray
    canvases: NDArray[np.uint8]
    canvas_points: FloatArray  # in pixels


@dataclass(frozen=True)
class Preprocessing:
    """The projection for `drift`, the canvas for `shape`, and the statistics for the novelty."""

    mean: FloatArray
    projection: FloatArray  # within-writer whitening, followed by PCA
    canvas_size: Indices  # width and height
    canvas_scale: FloatArray  # one value, by which each view is scaled before it is drawn
    texture_whitening: FloatArray

    @classmethod
    def fit(cls, frozen: FrozenFeatures, learning: LearningSet, rows: Indices) -> Self:
        """Fit on the images at `rows`. `frozen` has a record for each image of `learning`."""
        vectors, genuine = _build_global_vectors(frozen)[rows], ~learning.forged[rows]
        pool, owners = vectors[genuine], learning.writers[rows][genuine]
        blocks = [BlockWhitening.fit(pool, owners, columns, whiten=True) for columns in BLOCKS]
        embedded = torch.from_numpy(embed_blocks(blocks, vectors))
        axes = torch.pca_lowrank(embedded, min(MAX_COMPONENTS, len(rows) - 1))[2].numpy()
        projection = np.vstack([block.matrix @ axes[block.columns] for block in blocks])
        std = CANVAS_SCALE * np.quantile(frozen["std"][rows], 0.8, axis=0)
        variances, texture_axes = np.linalg.eigh(np.cov(vectors[:, TEXTURE].T))
        whitening = texture_axes / np.sqrt(variances + 0.03 * variances.mean() + 1e-9)
        return cls(
            mean=pool.mean(axis=0),
            projection=projection / len(blocks) ** 0.5,
            canvas_size=(np.ceil(std * CANVAS_STDS / 8) * 16).clip(32, 768).astype(np.intp),
            canvas_scale=np.array([CANVAS_SCALE]),
            texture_whitening=whitening.astype(np.float32),
        )

    def prepare_inputs(self, frozen: FrozenFeatures) -> CueInputs:
        """Return the cues' inputs for the records in `frozen`."""
        canvases, canvas_points = map(np.stack, zip(*map(self._draw_canvas, frozen), strict=True))
        components = (_build_global_vectors(frozen) - self.mean) @ self.projection
        channels, patches, positions = frozen["channels"], frozen["patches"], frozen["positions"]
        return CueInputs(components, channels, patches, positions, canvases, canvas_points)

    def compute_novelty(self, frozen: FrozenFeatures, components: FloatArray) -> FloatArray:
        """Return the squared distances from the learning mean, in texture and in `components`."""
        texture = (frozen["vector"][:, TEXTURE] - self.mean[TEXTURE]) @ self.texture_whitening
        return np.stack([np.square(part).sum(axis=1) for part in (texture, components)], axis=1)

    def _draw_canvas(self, record: np.void) -> tuple[NDArray[np.uint8], FloatArray]:
        size, scale, shape = self.canvas_size, self.canvas_scale.item(), record["view_shape"]
        view = scale_image(record["view"][: shape.prod()].reshape(shape), scale)
        shape, std = np.array(view.shape), record["std"] * scale
        factor = min(1, *(size / (2 * MIN_CANVAS_STDS * std)))
        transform = np.column_stack([np.eye(2) * factor, (size - factor * shape[::-1]) / 2])
        points = size / 2 + record["positions"] * std * factor
        canvas = cv2.warpAffine(view, transform, size.tolist())
        return np.asarray(canvas, np.uint8), points.astype(np.float32)


def _build_global_vectors(frozen: FrozenFeatures) -> FloatArray:
    mean_channels = frozen["channels"].mean(axis=1, dtype=np.float32) / 48
    return np.hstack([frozen["vector"][:, :GLOBAL_DIM], mean_channels])
