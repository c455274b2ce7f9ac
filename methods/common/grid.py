"""The grid of cells in which `hog` and `lbp` compute their histograms."""

import numpy as np

from bench.ink import find_ink, scale_image
from bench.interfaces import GrayscaleImage, Indices


def scale_ink(image: GrayscaleImage, side: int) -> GrayscaleImage:
    """Return the ink of `image`, scaled so that its longer edge has `side` pixels."""
    ink = find_ink(image)
    return scale_image(ink, side / max(ink.shape))


def get_cell_indices(pixels: Indices, shape: tuple[int, ...], cells: int) -> Indices:
    """Return the cell of each flat index in `pixels`, on a `cells` x `cells` grid over `shape`."""
    rows, columns = np.divmod(pixels, shape[1])
    return np.asarray(rows * cells // shape[0] * cells + columns * cells // shape[1], np.intp)
