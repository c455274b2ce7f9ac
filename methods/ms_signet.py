"""MS-SigNet: Huang and Lu 2023, "Multiscale Feature Learning Using Co-Tuplet Loss".

One global and six regional embeddings are each trained to bring a writer's genuine signatures
closer together than any forgery. docs/methods.md has our departures, which make CPU training
feasible.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, override

from annotated_types import Ge

from bench.interfaces import Indices, LearningSet, PositiveFloat, PositiveInt

from .networks.canvas import Canvas
from .networks.cycles import Cycle
from .networks.method import TrainedNetwork
from .signet import INPUT_SIZE

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

TUPLET_SIZE = 11  # images of one writer; the paper takes an anchor, five genuine and five forgeries


class MsSigNet(TrainedNetwork):
    """Multi-scale SigNet, trained with the co-tuplet loss (Huang and Lu 2023)."""

    process_safe = True
    forgeries = "required"
    fast_weights = True
    keeps_best_epoch = True

    epochs: PositiveInt = 10
    rate: PositiveFloat = 1e-3  # halved after three eighths and after three quarters of the epochs
    batch: Annotated[int, Ge(TUPLET_SIZE)] = 3 * TUPLET_SIZE
    margin: PositiveFloat = 0.3  # a pair that is correctly ordered by more than this is ignored

    @override
    def network(self) -> nn.Module:
        from .networks.multiscale import MultiScaleNetwork

        return MultiScaleNetwork()

    @override
    def head(self, dim: int, writers: int) -> nn.Module:
        from torch import nn

        from .networks.multiscale import EMBEDDING_DIM

        return nn.Unflatten(1, (-1, EMBEDDING_DIM))

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        return Canvas.from_images(learning.images, *INPUT_SIZE)

    @override
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        from torch.optim import Adam

        return Adam(parameters, self.rate, fused=True)

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .networks.batches import batches_with_pairs

        return batches_with_pairs(writers, self.batch, together=TUPLET_SIZE)

    @override
    def schedule(self) -> Sequence[Cycle]:
        from .networks.losses import compute_co_tuplet_loss

        def get_rate(epoch: float) -> float:
            return self.rate * 0.5 ** int(epoch / self.epochs * 8 / 3)

        return [Cycle(partial(compute_co_tuplet_loss, margin=self.margin), self.epochs, get_rate)]

    @override
    def members(self) -> int:
        return 1

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("distance",)
