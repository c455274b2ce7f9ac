"""Any backbone of the timm library, frozen or fine-tuned on the learning writers.

Weights come from the Hugging Face hub by the model's name, or from the file `weights`. The
default learned from ImageNet-1k, which holds no signatures. Its pooled output is the feature.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, override

from bench.hashing.digests import hash_arrays
from bench.interfaces import Context, Extractor, Indices, LearningSet, NonNegativeInt, PositiveFloat

from .networks.backbone_network import BackboneNetwork, SideLength
from .networks.canvas import Canvas
from .networks.cycles import Cycle, HalfCosine

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

BATCH_SIZE = 32
HEIGHT, WIDTH = 160, 224


@dataclass(frozen=True)
class _FeatureCacheKey:
    """All inputs that determine the features of a frozen backbone."""

    process_safe = True

    model: str
    weights: str
    canvas: str
    hardware: str


class Timm(BackboneNetwork):
    """A pretrained timm backbone: frozen, or fine-tuned for `epochs`."""

    process_safe = True
    default_size = HEIGHT, WIDTH

    model: str = "resnet18.a1_in1k"
    weights: Path | None = None
    epochs: NonNegativeInt = 0
    rate: PositiveFloat = 5e-4  # AdamW's peak, which decays to 0 along a half cosine
    height: SideLength = HEIGHT  # a model with a fixed input size takes its own
    width: SideLength = WIDTH

    @property
    @override
    def backbone_name(self) -> str:
        return self.model

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        return Canvas.from_images(learning.images, *self.get_input_size())

    @override
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        from torch.optim import AdamW

        return AdamW(parameters, fused=True)

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .networks.batches import make_shuffled_batches

        return make_shuffled_batches(writers, BATCH_SIZE)

    @override
    def schedule(self) -> Sequence[Cycle]:
        from .networks.losses import compute_classification_loss

        decay = HalfCosine(self.rate, self.epochs)
        return [Cycle(compute_classification_loss, self.epochs, lambda epoch: decay(int(epoch)))]

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        if self.epochs:
            return super().fit(learning, context)
        from bench import hardware

        from .networks.extractor import NetworkExtractor

        canvas, weights = self.fit_canvas(learning), hash_arrays(self._backbone.export_weights())
        key = _FeatureCacheKey(self.model, weights, repr(canvas), repr(hardware.select(context)))
        return NetworkExtractor(canvas, [self.network()], context, cache_as=key)

    @override
    def members(self) -> int:
        return 1
