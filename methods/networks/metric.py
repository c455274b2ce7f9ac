"""A network that is trained on pairs, so that the distance between features is the score."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, override

from annotated_types import Ge

from bench.interfaces import Indices, PositiveInt

from .canvas import Sizing
from .cycles import Cycle, HalfCosine
from .method import TrainedNetwork

if TYPE_CHECKING:
    from torch import Tensor, nn


class MetricNetwork(TrainedNetwork):
    """It learns from all pairs within a batch, with forgeries where the protocol offers them."""

    forgeries = "optional"
    keeps_best_epoch = True

    epochs: PositiveInt = 10
    batch: Annotated[int, Ge(8)] = 32
    steps: PositiveInt = 60  # the minimum per epoch, so a small set is repeated within one
    sizing: Sizing = "shared"
    loss: Literal["logistic", "contrastive"] = "logistic"

    @abstractmethod
    def get_peak_rate(self) -> float:
        """Return the learning rate after the warm-up."""

    @override
    def head(self, dim: int, writers: int) -> nn.Module:
        from torch import nn

        return nn.Identity()

    @override
    def augmentation(self) -> Callable[[Tensor], Tensor]:
        from .augmentation import Jitter

        return Jitter()

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .batches import batches_with_pairs, repeat_batches

        return repeat_batches(self.steps, lambda: batches_with_pairs(writers, self.batch))

    @override
    def schedule(self) -> Sequence[Cycle]:
        from . import losses

        loss = losses.logistic_pairs if self.loss == "logistic" else losses.contrastive
        return [
            Cycle(loss, self.epochs, HalfCosine(self.get_peak_rate(), self.epochs, warm_up=0.5))
        ]

    @override
    def members(self) -> int:
        return 1

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("distance",)

    @override
    def estimate_processed_images(self, image_count: int) -> int:
        return super().estimate_processed_images(max(image_count, self.steps * self.batch))
