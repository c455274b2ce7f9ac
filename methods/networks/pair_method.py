"""Methods defined by a module that takes a reference and a query together."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, override

from bench.interfaces import Context, Indices

from .canvas import Canvas
from .method import NetworkMethod

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .extractor import NetworkExtractor


class PairMethod(NetworkMethod):
    """Implement `pair_network`. It trains on pairs within each batch, by the logistic loss."""

    forgeries = "optional"
    compares_pairs = True

    @abstractmethod
    def pair_network(self) -> nn.Module:
        """Create a module from float[pairs, 2, height, width], reference first, to logits."""

    @override
    def network(self) -> nn.Module:
        from .pair_network import BatchPairNetwork

        return BatchPairNetwork(self.pair_network())

    @override
    def head(self, dim: int, writers: int) -> nn.Module:
        from torch import nn

        return nn.Identity()

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .batches import batches_with_pairs

        return batches_with_pairs(writers, self.batch)

    @override
    def loss(self, outputs: Any, writers: Tensor, forged: Tensor) -> tuple[Tensor, Tensor]:
        from .pair_network import compute_pair_loss

        return compute_pair_loss(outputs, writers, forged)

    @override
    def create_extractor(
        self, canvas: Canvas, members: Sequence[nn.Module], context: Context
    ) -> NetworkExtractor:
        from .pair_network import PairExtractor

        return PairExtractor(canvas, members, context, self.fast_weights)

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("pairwise",)
