"""The convolutional Siamese network of Dey et al. 2017, arXiv 1707.02131.

The paper passes both images of every pair through the network. We pass a batch once and form all
pairs within it. Batch normalisation stands in for local response normalisation, and the first
convolution has SigNet's stride of 4, at a sixteenth of the cost. docs/methods.md has the
departures in its training.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, override

from annotated_types import Ge

from bench.interfaces import Context, Extractor, LearningSet, PositiveFloat, StateDict

from .networks.canvas import Canvas
from .networks.metric import MetricNetwork

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

INPUT_SIZE = (155, 220)


class Siamese(MetricNetwork):
    """The Siamese network of Dey et al. 2017, trained on pairs."""

    process_safe = True
    fast_weights = True

    rate: PositiveFloat = 1e-3
    batch: Annotated[int, Ge(8)] = 48

    @override
    def get_peak_rate(self) -> float:
        return self.rate

    @override
    def network(self) -> nn.Module:
        from .networks.architectures import build_siamese_trunk

        return build_siamese_trunk(*INPUT_SIZE)

    @override
    def head(self, dim: int, writers: int) -> nn.Module:
        """Create a learned scale, since feature distances soon exceed the loss's threshold."""
        from .networks.layers import LearnedScale

        return LearnedScale()

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        return replace(Canvas.from_images(learning.images, *INPUT_SIZE), sizing=self.sizing)

    @override
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        from torch.optim import RMSprop

        return RMSprop(parameters, self.rate, alpha=0.9, weight_decay=5e-4)

    @override
    def create_snapshot(self, network: nn.Module) -> nn.Module:
        from .networks.architectures import fuse_for_inference

        return fuse_for_inference(network)

    @override
    def restore(self, state: StateDict, context: Context) -> Extractor:
        if "members.0.fc2.weight" not in state:
            return super().restore(state, context)
        # A model of format 1 calls its last layer fc2, and projects the features onto a sphere.
        from .networks.extractor import load_members
        from .networks.layers import SphereProjection

        migrated_state = {key.replace(".fc2.", ".out."): value for key, value in state.items()}
        network = self.create_blank_snapshot()
        network.add_module("sphere", SphereProjection())
        return self.create_extractor(
            Canvas.restore(state), load_members(migrated_state, [network]), context
        )
