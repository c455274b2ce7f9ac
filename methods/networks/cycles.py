"""Training cycles: phases with one loss and one rate schedule, which each end in a snapshot."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

# A batch's mean loss: alone, with an accuracy, or under the name "loss" among other metrics.
type LossValue = Tensor | tuple[Tensor, Tensor] | Mapping[str, Tensor]
type Loss = Callable[[Any, Tensor, Tensor], LossValue]  # (head outputs, writers, forged)


@dataclass(frozen=True)
class Cycle:
    """Most methods train in one cycle. An ensemble has one cycle for each member."""

    loss: Loss
    epochs: int  # the maximum
    rate: Callable[[float], float]  # the learning rate, given the fractional epoch in the cycle
    patience: int | None = None  # stop after this many epochs without an increase in accuracy
    gradient_limit: float | None = None  # the maximum global gradient norm
    relative: bool = False  # true: `rate` multiplies each parameter group's initial rate

    def estimate_epoch_count(self, is_first: bool) -> int:
        """Estimate the cycle's length. With early stopping, the first cycle is the longest."""
        if self.patience is None:
            return self.epochs
        return min(self.epochs, self.patience + (20 if is_first else 7))

    def estimate_progress(self, epochs: int) -> float:
        """Estimate the cycle's progress after `epochs` epochs, from 0 to 1."""
        if self.patience is None:
            return epochs / self.epochs
        return epochs / (epochs + 2 * self.patience)


@dataclass(frozen=True)
class HalfCosine:
    """Cosine annealing: the rate decays from `peak` to 0 over `epochs`."""

    peak: float
    epochs: int
    warm_up: float = 0  # epochs of linear warm-up

    def __call__(self, epoch: float) -> float:
        warm_up_factor = min(1, 0.05 + epoch / self.warm_up) if self.warm_up else 1
        return warm_up_factor * self.peak * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
