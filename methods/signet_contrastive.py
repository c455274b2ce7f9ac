"""Contrastive SigNet: Viana et al., as in tallesbrito/contrastive_sigver.

SigNet first learns to classify the writers. Then a contrastive loss on its features draws each
writer's signatures together. It sees no forgery. docs/methods.md has our departures.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, override

from bench.interfaces import Indices, PositiveFloat, PositiveInt

from .networks.cycles import Cycle
from .signet import SigNetTraining

if TYPE_CHECKING:
    from torch import Tensor

    from .networks.layers import Heads


class ContrastiveSigNet(SigNetTraining):
    """SigNet, trained further with NT-Xent or with semi-hard triplets (Viana et al.)."""

    process_safe = True

    contrastive_epochs: PositiveInt = 60  # after the `epochs` of writer classification
    loss: Literal["nt-xent", "triplet"] = "nt-xent"
    temperature: PositiveFloat = 0.01  # of NT-Xent
    margin: PositiveFloat = 0.1  # of the triplets

    @override
    def head(self, dim: int, writers: int) -> Heads:
        from torch import nn

        heads = super().head(dim, writers)
        heads["features"] = nn.Identity()
        return heads

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .networks.batches import batches_with_pairs

        return batches_with_pairs(writers, self.batch, together=2)

    @override
    def schedule(self) -> Sequence[Cycle]:
        from .networks.losses import compute_nt_xent, compute_triplet_loss

        def compute_loss(outputs: Mapping[str, Tensor], writers: Tensor, _: Tensor) -> Tensor:
            if self.loss == "triplet":
                return compute_triplet_loss(outputs["features"], writers, self.margin)
            return compute_nt_xent(outputs["features"], writers, self.temperature)

        epochs = self.contrastive_epochs
        return [*super().schedule(), Cycle(compute_loss, epochs, self.make_step_schedule(epochs))]
