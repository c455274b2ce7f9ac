"""Random numbers, curves and fields that the page generator draws from."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

type FloatArray = NDArray[np.float32]
type Shape = tuple[int, int]  # height and width


def choose_option[Option](rng: RandomState, options: Sequence[Option]) -> Option:
    """Return one of the `options`, drawn from `rng`. Repeat an option to make it likelier."""
    return options[rng.randint(len(options))]


def sample_log_uniform(rng: RandomState, low: float, high: float) -> float:
    """Return a number from `rng` between `low` and `high`, uniform on a logarithmic scale."""
    return float(low * (high / low) ** rng.rand())


def sample_smooth_curve(rng: RandomState, length: int, knot_count: float) -> FloatArray:
    """Return a unit-amplitude curve of `length` samples through `knot_count` values from `rng`."""
    values = rng.randn(1, max(2, int(knot_count))).astype(np.float32)
    return np.asarray(cv2.resize(values, (length, 1), interpolation=cv2.INTER_CUBIC)[0], np.float32)


def sample_noise_field(
    rng: RandomState, shape: Shape, cell_size: float, stretch: float = 1
) -> FloatArray:
    """Return unit-amplitude noise in cells `cell_size` pixels tall and `stretch` times as wide."""
    rows, columns = int(shape[0] / cell_size) + 2, int(shape[1] / cell_size / stretch) + 2
    values = np.empty((rows, columns), np.float32)
    cv2.setRNGSeed(rng.randint(2**31))
    cv2.randn(values, np.zeros(1), np.ones(1))
    return np.asarray(cv2.resize(values, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def compute_ramp(shape: Shape, angle: float) -> FloatArray:
    """Return each pixel's signed distance from the centre of `shape`, in direction `angle`."""
    y, x = (np.arange(side, dtype=np.float32) - side / 2 for side in shape)
    return y[:, None] * float(np.sin(angle)) + x * float(np.cos(angle))
