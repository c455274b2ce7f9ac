"""The network and the parameters that `mlse`, `snapshot` and the `cnn-*` methods share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, override

from annotated_types import Ge, Gt, Le

from bench.errors import InputError
from bench.interfaces import Indices, LearningSet, PositiveFloat, PositiveInt, group_indices

from .backbone_network import BackboneNetwork, SideLength
from .canvas import DEFAULT_COVERAGE, Canvas, Centre, Sizing
from .cycles import Cycle, Loss

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

HEIGHT, WIDTH = 150, 220
LossName = Literal["ce", "hinge", "csd"]
# Equation 1 sums over the classes, and without this limit it diverges at the paper's rate.
HINGE_GRADIENT_LIMIT = 10.0


def make_weighted_loss(weights: Mapping[str, float], csd_norm: str = "softmax") -> Loss:
    """Bind `weights` and `csd_norm` to `compute_multi_loss`, without importing torch yet."""

    def compute_loss(
        outputs: Mapping[str, Tensor], writers: Tensor, _: Tensor
    ) -> tuple[Tensor, Tensor]:
        from .losses import compute_multi_loss

        return compute_multi_loss(outputs, writers, weights, csd_norm)

    return compute_loss


class PaperNetwork(BackboneNetwork):
    """Tables 4 and 5 of Masoudnia et al. 2019; docs/reproduction.md lists what they omit."""

    default_size = HEIGHT, WIDTH

    backbone: str | None = None  # a pretrained timm model, in place of the paper's network
    weights: Path | None = None  # the backbone's, if they do not come from the Hugging Face hub
    height: SideLength = HEIGHT
    width: SideLength = WIDTH
    sizing: Sizing = "shared"
    cover: Annotated[float, Gt(0), Le(1)] = DEFAULT_COVERAGE
    centre: Centre = "mass"
    second_stride: Annotated[int, Ge(1), Le(2)] = 2
    rate: PositiveFloat = 0.01  # of SGD, on the paper's network
    backbone_rate: PositiveFloat = 1e-3  # of AdamW, since the paper's SGD hardly moves a backbone
    batch: Annotated[int, Ge(4)] = 48

    @abstractmethod
    def get_loss_weights(self) -> list[dict[str, float]]:
        """Return the weight of each loss in each cycle. Every loss has a separate head."""

    @property
    @override
    def backbone_name(self) -> str | None:
        return self.backbone or None

    @override
    def check(self) -> None:
        unused = ("second_stride", "rate") if self.backbone else ("weights", "backbone_rate")
        for name in unused:
            if getattr(self, name) != getattr(type(self), name):
                raise InputError(
                    f"{name} has no effect on a backbone, which trains at backbone_rate"
                    if self.backbone
                    else f"{name} has no effect without backbone=NAME"
                )
        super().check()

    def get_learning_rate(self) -> float:
        """Return `backbone_rate` if there is a `backbone`, and `rate` otherwise."""
        return self.backbone_rate if self.backbone else self.rate

    @override
    def network(self) -> nn.Module:
        from .architectures import build_mlse_trunk

        if self.backbone:
            return super().network()
        return build_mlse_trunk(self.height, self.width, self.second_stride)

    @override
    def head(self, dim: int, writers: int) -> nn.Module:
        from torch import nn

        from .architectures import apply_he_initialisation
        from .layers import Heads

        heads = {name: nn.Linear(dim, writers) for name in self.get_loss_weights()[0]}
        return apply_he_initialisation(Heads(heads))

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        canvas = Canvas.from_images(learning.images, *self.get_input_size(), self.cover)
        return replace(canvas, sizing=self.sizing, centre=self.centre)

    @override
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        from torch.optim import SGD, AdamW

        if self.backbone:
            return AdamW(parameters, self.backbone_rate, fused=True)
        return SGD(parameters, self.rate, momentum=0.9, nesterov=True, fused=True)

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .batches import make_shuffled_batches

        return make_shuffled_batches(writers, self.batch)

    @override
    def create_snapshot(self, network: nn.Module) -> nn.Module:
        from .architectures import fuse_for_inference

        return super().create_snapshot(network) if self.backbone else fuse_for_inference(network)


class EarlyStoppedNetwork(PaperNetwork):
    """Each cycle ends after `patience` epochs without an increase in accuracy."""

    patience: PositiveInt = 5
    max_epochs: PositiveInt = 200  # per cycle
    watch: Literal["running", "held-out"] = "running"
    csd_norm: Literal["softmax", "logits"] = "softmax"

    @override
    def schedule(self) -> Sequence[Cycle]:
        return [
            Cycle(
                loss=make_weighted_loss(weights, self.csd_norm),
                epochs=self.max_epochs,
                rate=lambda epoch: self.get_learning_rate(),
                patience=self.patience,
                gradient_limit=HINGE_GRADIENT_LIMIT if weights.get("hinge", 0) > 0.5 else None,
            )
            for weights in self.get_loss_weights()
        ]

    @override
    def select_held_out(self, learning: LearningSet) -> Sequence[int]:
        if self.watch == "running":
            return ()
        return [int(rows[-1]) for _, rows in group_indices(learning.writers) if len(rows) > 1]
